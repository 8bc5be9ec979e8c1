//! How many runs got to each step, branch and handler of a scenario file.

use std::collections::HashMap;

use locklab_models::flow::SiteId;
use locklab_properties::{Coverage, Mark, Marks};
use serde::Serialize;

use crate::design::scenario::{Outline, ScenarioFile, Site};

/// What the runs did at one step, branch or handler. Each count is of runs.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StepCoverage {
    /// Its line in the file. A branch or a handler has that of its step.
    pub line: usize,
    /// The request, consumer or job in which it first stands.
    pub kind: String,
    /// The key that makes the step or holds the list, as `sql`, `else` or `catch deadlock`.
    pub step: String,
    /// How many steps and lists are around it.
    pub depth: usize,
    /// Whether it writes data, sends a message or has an effect.
    pub writes: bool,
    /// The runs in which a thread got to it.
    pub reached: u64,
    /// Those in which another request was under way meanwhile.
    pub raced: u64,
    /// Those in which a fault struck there.
    pub struck: u64,
}

/// A method's step has a site for each call, and is counted once.
#[derive(Clone, Default)]
pub(super) struct Counts {
    /// For each site, the first that has its place in the file.
    firsts: Vec<SiteId>,
    parents: Vec<Option<SiteId>>,
    /// For each first site: all that has happened there, and the runs that reached, raced and struck it.
    totals: Vec<(Marks, [u64; 3])>,
}

impl Counts {
    pub fn new(outline: &Outline) -> Counts {
        let mut known = HashMap::new();
        let first = |(id, site): (SiteId, &Site)| {
            *known
                .entry((site.bytes.start, site.key.clone(), site.is_step))
                .or_insert(id)
        };
        Counts {
            firsts: outline.all().map(first).collect(),
            parents: outline.sites.iter().map(|site| site.parent).collect(),
            totals: vec![Default::default(); outline.sites.len()],
        }
    }

    /// Takes in one run.
    pub fn add(&mut self, coverage: &Coverage) {
        let mut marks = coverage.clone();
        // Each site comes after those around it, and after the first that has its place.
        for site in (0..marks.len()).rev() {
            let own = marks[site];
            for mark in [Mark::Raced, Mark::Struck]
                .into_iter()
                .filter(|mark| own.has(*mark))
            {
                self.parents[site]
                    .inspect(|SiteId(parent)| marks[*parent] = marks[*parent].with(mark));
            }
        }
        for site in (0..marks.len()).rev() {
            let (own, SiteId(first)) = (marks[site], self.firsts[site]);
            marks[first] = marks[first].union(own);
            let (all, counts) = &mut self.totals[site];
            *all = all.union(own);
            for (count, mark) in counts
                .iter_mut()
                .zip([Mark::Reached, Mark::Raced, Mark::Struck])
            {
                *count += u64::from(own.has(mark));
            }
        }
    }

    fn has(&self, SiteId(site): SiteId, mark: Mark) -> bool {
        self.totals[self.firsts[site].0].0.has(mark)
    }

    /// The first write that MySQL refused each time that it was sent.
    pub fn always_rejected<'o>(&self, outline: &'o Outline) -> Option<&'o Site> {
        let is_stuck =
            |(id, _): &(SiteId, _)| self.has(*id, Mark::Rejected) && !self.has(*id, Mark::Passed);
        outline.all().find(is_stuck).map(|(_, site)| site)
    }

    /// The writes that should have been reached, and were not.
    pub fn unreached<'o>(&self, outline: &'o Outline) -> impl Iterator<Item = &'o Site> {
        let is_expected = |site: &Site| {
            site.writes() && !site.is_said_unreachable && outline.are_started[site.routine]
        };
        let sites = outline.all().take(self.totals.len());
        let missed =
            sites.filter(move |(id, site)| is_expected(site) && !self.has(*id, Mark::Reached));
        missed.map(|(_, site)| site)
    }

    /// In the order in which the steps run.
    pub fn rows(
        &self,
        outline: &Outline,
        file: &ScenarioFile,
        kinds: &[impl ToString],
    ) -> Vec<StepCoverage> {
        let row = |(id, site): (SiteId, &Site)| {
            let (_, [reached, raced, struck]) = self.totals[id.0];
            StepCoverage {
                line: file.line_of(&site.bytes),
                kind: kinds[site.routine].to_string(),
                step: match &*site.key {
                    "then" if site.is_step => "if".to_owned(),
                    key => key.to_owned(),
                },
                depth: outline.ancestors(id).count() - 1,
                writes: site.writes(),
                reached,
                raced,
                struck,
            }
        };
        // These lists would only repeat the counts of their steps.
        let is_shown = |(id, site): &(SiteId, &Site)| {
            self.firsts[id.0] == *id && (site.is_step || !["try", "do"].contains(&&*site.key))
        };
        outline.all().filter(is_shown).map(row).collect()
    }
}

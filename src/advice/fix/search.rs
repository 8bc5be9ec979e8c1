//! A beam search over changes, the fewest first.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use locklab_models::servers::mysql::TableInfo;
use locklab_properties::ONE_AT_A_TIME;

use super::draft::{Draft, Edit, Edits};
use super::rewrites::{is_a_last_resort, proposals};
use super::sites::{Flow, Site};
use super::trial::{self, Damage, Work};
use super::{Attempt, Change};
use crate::check::Progress;
use crate::design::scenario::Outline;
use crate::design::{Built, Design};

/// Every candidate gets these seeds, by which it is ranked. One that passes gets the further rounds.
const ROUNDS: [u64; 4] = [64, 256, 1024, 2048];
/// How many candidates with one change get a second, and how many of any other size get one more. Two
/// changes may each be of no use alone, so the first beam is the wider.
const BEAMS: [usize; 2] = [12, 6];

/// A file with some changes.
#[derive(Clone)]
pub(super) struct Candidate {
    pub draft: Draft,
    pub design: Design,
    pub changes: Vec<Change>,
    /// The sum of its changes' places in the order of preference.
    pub rank: usize,
    pub damage: Damage,
    outline: Outline,
    tables: Vec<TableInfo>,
}

pub(super) struct Search<'a> {
    original: &'a Design,
    work: Work,
    progress: &'a Progress,
    seen: HashSet<String>,
    /// The candidates that get one more change next.
    beam: Vec<Candidate>,
    /// What is tried with the next size, each with its rank.
    postponed: Vec<(usize, Draft, Vec<Change>)>,
    /// How each single change fared.
    pub attempts: Vec<Attempt>,
    pub candidates: u64,
    /// The least broken candidate so far, if it is better than the original.
    pub closest: Option<Candidate>,
    start: Damage,
    /// The methods that the original calls, and the reads that it does not use.
    called: BTreeSet<String>,
    unused: BTreeSet<String>,
}

fn called_by(flow: &Flow<'_>) -> BTreeSet<String> {
    flow.sites()
        .filter_map(|site| site.text("call").map(str::to_lowercase))
        .collect()
}

fn read_of(site: &Site) -> String {
    site.text("sql")
        .map_or_else(|| site.words().join(" "), str::to_owned)
}

/// `None` if the runs show a mistake.
fn damage(built: &Built, progress: &Progress) -> Option<Damage> {
    let mut start = 0;
    for (round, end) in ROUNDS.into_iter().enumerate() {
        let damage = trial::screen(built, start..end, progress)?;
        if damage.failing_runs > 0 {
            // What only a later round finds is rarer than anything in the first.
            return Some(Damage {
                failing_runs: if round == 0 {
                    damage.failing_runs + 1
                } else {
                    1
                },
                ..damage
            });
        }
        start = end;
    }
    Some(Damage::default())
}

impl<'a> Search<'a> {
    pub fn new(
        original: &'a Design,
        draft: Draft,
        built: &Built,
        progress: &'a Progress,
    ) -> Search<'a> {
        let start = damage(built, progress).unwrap_or_default();
        let tables = built.blueprint.database.mysql.tables();
        let (flow, unused) = (
            Flow::of(&draft, &built.outline, &[]),
            built.outline.unused_reads(),
        );
        let reads = flow
            .iter()
            .flat_map(Flow::sites)
            .filter(|site| unused.contains(&site.id));
        Search {
            unused: reads.map(read_of).collect(),
            called: flow.as_ref().map(called_by).unwrap_or_default(),
            original,
            work: Work::of(built),
            progress,
            seen: HashSet::from([draft.text()]),
            beam: vec![Candidate {
                draft,
                design: original.clone(),
                changes: Vec::new(),
                rank: 0,
                damage: start.clone(),
                outline: built.outline.clone(),
                tables,
            }],
            postponed: Vec::new(),
            attempts: Vec::new(),
            candidates: 0,
            closest: None,
            start,
        }
    }

    /// Clears up after a change, if there is anything to: it removes the methods that are no longer called,
    /// and says of each read whose result is no longer used that it is not.
    fn tidied(&self, draft: &Draft, built: &Built) -> Option<Draft> {
        let (flow, unused) = (
            Flow::of(draft, &built.outline, &[])?,
            built.outline.unused_reads(),
        );
        let mut edits = Edits::default();
        // Only where `one-at-a-time` decides would they leave the verdict open.
        if built.properties.iter().any(|own| own.name == ONE_AT_A_TIME) {
            let is_new =
                |site: &&Site| unused.contains(&site.id) && !self.unused.contains(&read_of(site));
            for site in flow.sites().filter(is_new) {
                edits.add(&site.place, Edit::Set("unused", "true".to_owned()));
            }
        }
        let (mut tidied, called) = (draft.edited(&edits)?, called_by(&flow));
        tidied.retain_methods(|name| {
            called.contains(&name.to_lowercase()) || !self.called.contains(&name.to_lowercase())
        });
        (tidied.text() != draft.text()).then_some(tidied)
    }

    /// Why it is no fix, if that is plain before any race; or else the candidate.
    fn evaluate(
        &mut self,
        mut draft: Draft,
        changes: Vec<Change>,
        rank: usize,
    ) -> Result<Candidate, String> {
        self.candidates += 1;
        let does_not_load =
            |error: crate::base::Error| format!("does not apply: {}", error.message());
        let load = |draft: &Draft| {
            let design = self
                .original
                .with_text(&draft.text())
                .map_err(does_not_load)?;
            Ok::<_, String>((trial::build(&design).map_err(does_not_load)?, design))
        };
        let (mut built, mut design) = load(&draft)?;
        if let Some(tidied) = self.tidied(&draft, &built) {
            (built, design) = load(&tidied)?;
            draft = tidied;
        }
        if !Work::of(&built).matches(&self.work) {
            return Err("no longer does the same work".to_owned());
        }
        let damage = damage(&built, self.progress).ok_or("has a run that does not end")?;
        Ok(Candidate {
            draft,
            design,
            changes,
            rank,
            damage,
            tables: built.blueprint.database.mysql.tables(),
            outline: built.outline,
        })
    }

    /// Gives each candidate of the beam one more change. `accept` is shown those that nothing broke, in the
    /// order of preference, and tells whether to go on.
    pub fn deepen(&mut self, mut accept: impl FnMut(&Candidate) -> Decision) {
        let mut next = std::mem::take(&mut self.postponed);
        for parent in std::mem::take(&mut self.beam) {
            let flow = Flow::of(&parent.draft, &parent.outline, &parent.tables);
            for proposal in flow.iter().flat_map(proposals) {
                let Some(draft) = parent.draft.edited(&proposal.edits) else {
                    continue;
                };
                // A last resort must not win merely by being one change, so it counts as two.
                let list = if is_a_last_resort(&proposal.change) {
                    &mut self.postponed
                } else {
                    &mut next
                };
                if self.seen.insert(draft.text()) {
                    list.push((
                        parent.rank + proposal.rank,
                        draft,
                        [&parent.changes[..], &[proposal.change]].concat(),
                    ));
                }
            }
        }
        next.sort_by_key(|(rank, _, changes)| (changes.iter().any(is_a_last_resort), *rank));
        let mut broken = Vec::new();
        for (rank, draft, changes) in next {
            if self.progress.is_stopped() {
                return;
            }
            let only = Some(changes[0].clone()).filter(|_| changes.len() == 1);
            let outcome = match self.evaluate(draft, changes, rank) {
                Err(reason) => reason,
                Ok(candidate) if candidate.damage.failing_runs > 0 => {
                    let outcome = format!(
                        "still breaks {}",
                        crate::base::text::listed(&candidate.damage.broken)
                    );
                    broken.push(candidate);
                    outcome
                }
                Ok(candidate) => match accept(&candidate) {
                    Decision::Enough => return,
                    Decision::Accepted => continue,
                    Decision::Rejected => {
                        broken.push(Candidate {
                            damage: Damage {
                                failing_runs: 1,
                                ..self.start.clone()
                            },
                            ..candidate
                        });
                        "does not hold in the full check".to_owned()
                    }
                },
            };
            // What was cut short shows nothing.
            if self.progress.is_stopped() {
                return;
            }
            self.attempts
                .extend(only.map(|change| Attempt { change, outcome }));
        }
        self.keep_the_best(broken);
    }

    fn keep_the_best(&mut self, mut broken: Vec<Candidate>) {
        broken.sort_by_key(|candidate| (candidate.damage.weight(), candidate.rank));
        // One change may mend one property and another the rest, so each kind of damage gets a place first.
        let mut alike = BTreeMap::<_, usize>::new();
        let mut ranked: Vec<_> = broken
            .into_iter()
            .map(|candidate| {
                let earlier = alike
                    .entry((
                        candidate.damage.broken.clone(),
                        candidate.damage.without_faults.clone(),
                    ))
                    .or_default();
                *earlier += 1;
                (earlier.div_ceil(2), candidate)
            })
            .collect();
        ranked.sort_by_key(|(earlier, _)| *earlier);
        let is_first = ranked
            .iter()
            .all(|(_, candidate)| candidate.changes.len() == 1);
        self.beam = ranked
            .into_iter()
            .map(|(_, candidate)| candidate)
            .take(BEAMS[usize::from(!is_first)])
            .collect();

        let lost = |damage: &Damage| (damage.without_faults.len(), damage.broken.len());
        let to_beat = lost(
            self.closest
                .as_ref()
                .map_or(&self.start, |closest| &closest.damage),
        );
        let better = self
            .beam
            .iter()
            .filter(|candidate| lost(&candidate.damage) < to_beat);
        if let Some(best) = better.min_by_key(|candidate| (lost(&candidate.damage), candidate.rank))
        {
            self.closest = Some(best.clone());
        }
    }
}

/// What the full check says of a candidate.
pub(super) enum Decision {
    Rejected,
    Accepted,
    /// Accepted, and no more are wanted.
    Enough,
}

//! Enters each step, branch and handler in the [`Outline`](super::super::outline::Outline).

use std::ops::Range;

use locklab_models::flow::{Action, Block, SiteId, Step};

use super::super::flaw::Flaw;
use super::super::outline::Site;
use super::Compiler;

impl Compiler<'_, '_> {
    /// The one that is being compiled.
    pub(super) fn site_id(&self) -> SiteId {
        self.site.expect("a step is being compiled")
    }

    pub(super) fn site(&mut self) -> &mut Site {
        let SiteId(nth) = self.site_id();
        &mut self.needs.outline.sites[nth]
    }

    /// Says that the current step closes what another has opened.
    pub(super) fn close(&mut self, SiteId(opener): SiteId) {
        self.needs.outline.sites[opener].end = self.site;
    }

    /// A built-in workload's visits are not counted.
    pub(super) fn counted_site(&self) -> Option<SiteId> {
        self.site.filter(|_| !self.source.is_built_in)
    }

    /// How many locks may be held here, and how many `begin`s may be open.
    fn open(&self) -> (usize, usize) {
        let open = &self.pairs.open;
        (open.locks.len(), open.transactions.len())
    }

    /// Compiles something under a new site, inside the current one.
    fn under<T>(&mut self, site: Site, compile: impl FnOnce(&mut Self) -> T) -> T {
        let (parent, (locks, transactions)) = (self.site, self.open());
        let is_said_unreachable = parent.is_some() && self.site().is_said_unreachable;
        let sites = &mut self.needs.outline.sites;
        self.site = Some(SiteId(sites.len()));
        sites.push(Site {
            routine: self.needs.routines,
            is_said_unreachable,
            parent,
            locks,
            transactions,
            transaction: self.pairs.transaction(),
            ..site
        });
        let compiled = compile(self);
        self.site = parent;
        compiled
    }

    pub(super) fn step_site(
        &mut self,
        (key, nth): (&str, usize),
        bytes: Range<usize>,
        compile: impl FnOnce(&mut Self) -> Result<Step, Flaw>,
    ) -> Result<Step, Flaw> {
        let site = Site {
            key: key.to_owned(),
            is_step: true,
            nth,
            bytes,
            ..Site::default()
        };
        self.under(site, |own| {
            let step = compile(own)?;
            let (open, site) = (own.open(), own.site());
            if let Action::Lock(_) | Action::Begin(_) = step.action {
                (site.locks, site.transactions) = open;
            }
            (site.dataflow, site.is_conditional) = (step.dataflow(), step.condition.is_some());
            Ok(step)
        })
    }

    /// For what stands under this key of the current step.
    pub(super) fn list_site<T>(&mut self, key: &str, compile: impl FnOnce(&mut Self) -> T) -> T {
        let site = Site {
            key: key.to_owned(),
            bytes: self.site().bytes.clone(),
            ..Site::default()
        };
        self.under(site, compile)
    }

    /// The step that counts the visits of the current site, if that is a list.
    pub(super) fn entrance(&mut self) -> Block {
        let site = self.counted_site().filter(|_| !self.site().is_step);
        let enter = |site| Step {
            action: Action::Enter,
            condition: None,
            shape: 0,
            bytes: 0..0,
            site: Some(site),
        };
        site.map(enter).into_iter().collect()
    }
}

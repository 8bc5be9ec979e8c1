//! Which of a flow's steps, branches and handlers a run has got to.

use locklab_models::flow::{SiteId, Visit};
use locklab_sim::{Event, NodeId};
use smallvec::SmallVec;

use crate::{Ledger, Status};

/// What has happened at a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// A thread has got to it.
    Reached,
    /// Another request was under way while it was there.
    Raced,
    /// A fault struck that thread, its process or a server while it was there.
    Struck,
    /// See [`Visit::Passes`].
    Passed,
    /// See [`Visit::IsRejected`].
    Rejected,
}

/// A set of [`Mark`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(u8);

impl Marks {
    /// Whether it has this one.
    pub fn has(self, mark: Mark) -> bool {
        self.0 >> mark as u8 & 1 == 1
    }

    /// With one more.
    pub fn with(self, mark: Mark) -> Marks {
        Marks(self.0 | 1 << mark as u8)
    }

    /// Those of both.
    pub fn union(self, other: Marks) -> Marks {
        Marks(self.0 | other.0)
    }
}

/// The [`Marks`] of each site, up to the last that has any.
pub type Coverage = SmallVec<[Marks; 32]>;

/// Follows one run. No property turns on it, so it is no part of a state's fingerprint.
#[derive(Clone, Default)]
pub(crate) struct Tracker {
    pub coverage: Coverage,
    /// Where each request is, and which site was reached last.
    places: SmallVec<[Option<(NodeId, u32)>; 6]>,
    last: Option<SiteId>,
}

impl Tracker {
    fn mark(&mut self, SiteId(site): SiteId, mark: Mark) {
        if self.coverage.len() <= site {
            self.coverage.resize(site + 1, Marks::default());
        }
        self.coverage[site] = self.coverage[site].with(mark);
    }

    pub fn visit(&mut self, visit: Visit, event: &Event<'_>, ledger: &Ledger) {
        let site = match visit {
            Visit::Passes(site) => return self.mark(site, Mark::Passed),
            Visit::IsRejected(site) => return self.mark(site, Mark::Rejected),
            Visit::Reaches(site) => site,
        };
        self.mark(site, Mark::Reached);
        self.last = Some(site);
        self.arrival(ledger);
        if let Some(by) = event.by.map(|by| by.index()) {
            self.places.resize(self.places.len().max(by + 1), None);
            self.places[by] = Some((event.node, site.0 as u32));
        }
    }

    /// Whoever was alone until now is raced where it stands.
    pub fn arrival(&mut self, ledger: &Ledger) {
        if let Some(site) = self.last.filter(|_| ledger.is_racing()) {
            self.mark(site, Mark::Raced);
        }
    }

    pub fn fault(&mut self, event: &Event<'_>, ledger: &Ledger, is_of_a_server: bool) {
        for (request, _) in ledger
            .statuses()
            .filter(|(_, status)| *status == Status::Running)
        {
            if let Some(&Some((node, site))) = self.places.get(request.index())
                && event
                    .by
                    .map_or(is_of_a_server || node == event.node, |victim| {
                        victim == request
                    })
            {
                self.mark(SiteId(site as usize), Mark::Struck);
            }
        }
    }
}

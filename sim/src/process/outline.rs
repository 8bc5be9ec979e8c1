//! All that a kernel can ask of a process at rest, as a value that outlives it.

use std::hash::Hash;

use smallvec::SmallVec;

use super::links::Purpose;
use super::{Process, Ticket};
use crate::fingerprint::{digest, fingerprint};
use crate::ids::RequestId;

pub(crate) struct Outline {
    /// Equal only for processes that will behave alike.
    pub fingerprint: u128,
    /// In the order of [`Process::pending_waits`].
    pub waits: Box<[PendingWait]>,
    pub serving: SmallVec<[RequestId; 4]>,
    pub calls: SmallVec<[OpenCall; 2]>,
    /// The serials of the connections that are spare, with nothing more to come.
    pub spare: SmallVec<[u32; 4]>,
}

pub(crate) struct PendingWait {
    /// Names it in a way that does not depend on what other families did.
    pub identity: u128,
    pub family: u128,
    pub by: Option<RequestId>,
}

pub(crate) struct OpenCall {
    /// The serials of its connection, and of itself.
    pub serials: (u32, u32),
    pub is_awaited: bool,
    pub is_tidying: bool,
}

impl Process {
    /// In an order that depends only on the state, and not on the way to it.
    pub(super) fn pending_waits(&self) -> SmallVec<[Ticket; 8]> {
        let waits = &self.core.state.borrow().waits;
        let mut tickets: SmallVec<[_; 8]> = waits.all_pending().map(|(own, _)| own).collect();
        tickets.sort_unstable_by_key(|ticket| (waits.identity(*ticket), ticket.serial()));
        tickets
    }

    /// Equal only if a kernel can take one process for the other, tickets and all.
    pub(crate) fn exact_state(&self) -> u128 {
        let pending = self.pending_waits();
        fingerprint((self.outline(&pending).1, pending))
    }

    /// The second hash tells apart even those
    /// processes that differ only in the serials that their next connections will get.
    pub(super) fn outline(&self, pending: &[Ticket]) -> (Outline, u128) {
        let state = self.core.state.borrow();
        let fingerprint = digest(|digest| {
            (state.life, state.families.fingerprint()).hash(digest);
            self.core.cells.fingerprint().hash(digest);
            state.links.hash_state(&state.waits, digest);
            for permits in &state.semaphores {
                permits.hash_state(&state.waits, digest);
            }
        });
        let waits = pending.iter().filter_map(|ticket| {
            let wait = state.waits.pending(*ticket)?;
            Some(PendingWait {
                identity: state.waits.identity(*ticket)?,
                family: state.families.origin(wait.family),
                by: wait.by,
            })
        });
        let calls = state.links.all().flat_map(|(conn, link)| {
            let waits = &state.waits;
            link.unanswered.iter().map(move |open| OpenCall {
                serials: (conn, open.serial),
                is_awaited: waits.pending(open.ticket).is_some(),
                is_tidying: open.purpose == Purpose::Tidy,
            })
        });
        let spare = state.links.all().filter(|(_, link)| link.is_spare());
        let outline = Outline {
            fingerprint,
            waits: waits.collect(),
            serving: self.tasks.requests().collect(),
            calls: calls.collect(),
            spare: spare.map(|(conn, _)| conn).collect(),
        };
        let exact = digest(|digest| {
            (self.core.node, fingerprint, outline.waits.len()).hash(digest);
            outline
                .waits
                .iter()
                .for_each(|wait| wait.identity.hash(digest));
            for (_, link) in state.links.all() {
                (link.server, link.open, link.spare).hash(digest);
            }
        });
        (outline, exact)
    }
}

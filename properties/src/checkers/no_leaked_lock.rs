//! After healing and every TTL, no lock is held.

use crate::{Breach, Checker, Custodies, Ledger, Scene, Topic};

#[derive(Clone, Hash)]
pub(crate) struct NoLeakedLock;

impl Checker for NoLeakedLock {
    fn heeds(&self) -> &'static [Topic] {
        &[]
    }

    fn needs_all_requests(&self) -> bool {
        false
    }

    fn finish(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        let Some(entry) = scene.custodies.taken().next() else {
            return Ok(());
        };
        let holder = scene
            .custodies
            .holder(entry)
            .map(|request| format!(" in {request}'s name"));
        Err(Breach(format!(
            "{entry} is still held{}, and nothing will free it",
            holder.unwrap_or_default()
        )))
    }

    fn witnessed(&self, ledger: &Ledger, custodies: &Custodies) -> bool {
        ledger.overlapped && custodies.seen
    }
}

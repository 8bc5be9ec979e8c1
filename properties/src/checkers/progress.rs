//! Once all faults have healed, every request ends.

use crate::{Breach, Checker, Scene, Status, Topic};

#[derive(Clone, Hash)]
pub(crate) struct Progress;

impl Checker for Progress {
    fn heeds(&self) -> &'static [Topic] {
        &[]
    }

    fn needs_all_requests(&self) -> bool {
        false
    }

    fn finish(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        match scene
            .ledger
            .statuses()
            .find(|(_, status)| *status == Status::Running)
        {
            Some((request, _)) => Err(Breach(format!(
                "{request} is still waiting, long after every fault and deadline"
            ))),
            None => Ok(()),
        }
    }
}

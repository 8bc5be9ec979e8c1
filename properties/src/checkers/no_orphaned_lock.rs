//! No lock outlives its request, in a live process, until its TTL or for ever.

use locklab_models::custody::Change;
use smol_str::SmolStr;

use crate::{Breach, Checker, Custodies, Fact, Ledger, Scene, Topic};

#[derive(Clone, Hash)]
pub(crate) struct NoOrphanedLock;

fn check(entry: &SmolStr, scene: &Scene<'_>, until: &str) -> Result<(), Breach> {
    match scene
        .custodies
        .holder(entry)
        .filter(|holder| scene.ledger.is_done(*holder))
    {
        Some(holder) => Err(Breach(format!(
            "{holder} had ended, but its lock {entry} kept others out {until}"
        ))),
        None => Ok(()),
    }
}

impl Checker for NoOrphanedLock {
    fn heeds(&self) -> &'static [Topic] {
        &[Topic::Handover, Topic::Answer, Topic::End, Topic::Death]
    }

    fn observe(&mut self, fact: Fact<'_>, scene: &Scene<'_>) -> Result<(), Breach> {
        match fact {
            Fact::Handover(handover) if handover.change == Change::Expired => {
                check(&handover.entry, scene, "until its TTL")
            }
            _ => Ok(()),
        }
    }

    fn needs_all_requests(&self) -> bool {
        false
    }

    fn finish(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        scene
            .custodies
            .taken()
            .try_for_each(|entry| check(entry, scene, "for ever"))
    }

    fn witnessed(&self, ledger: &Ledger, custodies: &Custodies) -> bool {
        ledger.overlapped && custodies.seen && custodies.has_an_exclusive_entry()
    }
}

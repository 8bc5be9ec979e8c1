//! No request frees another's lock.

use locklab_models::custody::Change;

use crate::{Breach, Checker, Custodies, Fact, Handover, Ledger, Scene, Topic};

#[derive(Clone, Hash)]
pub(crate) struct NoForeignRelease;

impl Checker for NoForeignRelease {
    fn heeds(&self) -> &'static [Topic] {
        &[Topic::Handover]
    }

    fn observe(&mut self, fact: Fact<'_>, scene: &Scene<'_>) -> Result<(), Breach> {
        match fact {
            Fact::Handover(Handover {
                entry,
                change: Change::Released(Some(by)),
                from: Some(holder),
                ..
            }) if !scene.ledger.acts_for(*by, *holder) => Err(Breach(format!(
                "{by} has freed {entry}, which was {holder}'s"
            ))),
            _ => Ok(()),
        }
    }

    fn witnessed(&self, ledger: &Ledger, custodies: &Custodies) -> bool {
        ledger.overlapped && custodies.seen && custodies.has_an_exclusive_entry()
    }
}

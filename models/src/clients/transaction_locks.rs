//! The locks that end with a transaction, and what their holder believes of them.

use locklab_sim::Host;
use smol_str::SmolStr;

use crate::notes::{Life, Locking, Phase};

pub(super) struct TransactionLocks {
    host: Host,
    /// Each key, with the number of the last savepoint before it.
    held: Vec<(SmolStr, u32)>,
    /// A statement is under way, or has failed. The server frees the locks before the client hears of that.
    are_at_risk: bool,
}

impl TransactionLocks {
    pub fn new(host: &Host) -> TransactionLocks {
        TransactionLocks {
            host: host.clone(),
            held: Vec::new(),
            are_at_risk: false,
        }
    }

    pub fn add(&mut self, key: SmolStr, savepoint: u32) {
        self.held.push((key, savepoint));
    }

    pub fn set_at_risk(&mut self, are_at_risk: bool) {
        if std::mem::replace(&mut self.are_at_risk, are_at_risk) != are_at_risk {
            let note = if are_at_risk {
                Life::Risks
            } else {
                Life::Keeps
            };
            for (key, _) in &self.held {
                self.host.note(note(key.clone()));
            }
        }
    }

    /// Ends those that were taken after this savepoint. All come after the savepoint 0.
    pub fn end_from(&mut self, savepoint: u32) {
        while let Some((key, _)) = self.held.pop_if(|(_, since)| *since >= savepoint) {
            for phase in [Phase::Releasing, Phase::Released] {
                let key = key.clone();
                self.host.note(Locking { key, phase });
            }
        }
    }
}

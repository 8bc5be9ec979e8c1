//! After every commit, no user has two live rows.

use super::RowCount;
use crate::{Breach, Checker, Custodies, Fact, Ledger, Scene, Topic};

#[derive(Clone, Hash)]
pub(crate) struct Uniqueness {
    pub rows: RowCount,
    /// Whether users send more than one request.
    pub repeats: bool,
}

impl Checker for Uniqueness {
    fn heeds(&self) -> &'static [Topic] {
        &[Topic::Commit]
    }

    fn observe(&mut self, fact: Fact<'_>, _: &Scene<'_>) -> Result<(), Breach> {
        if let Fact::Committed(commit) = fact
            && let Some((user, live)) = self.rows.apply(commit, 1)
        {
            let (table, column) = (self.rows.of.table, self.rows.of.by);
            return Err(Breach(format!(
                "{table} has {live} live rows with {column} {user}"
            )));
        }
        Ok(())
    }

    fn witnessed(&self, ledger: &Ledger, _: &Custodies) -> bool {
        if self.repeats {
            ledger.user_overlapped
        } else {
            ledger.overlapped
        }
    }
}

//! Finds the reads that an old snapshot may have misled.

use std::collections::BTreeMap;

use locklab_models::servers::mysql::Query;
use locklab_sim::{ConnId, Message, View};

use super::exchange::{Exchange, Sort};

#[derive(Default)]
pub(super) struct Snapshots {
    commits: u64,
    /// The open transactions that have written nothing, each with the commits before its first read.
    readers: BTreeMap<ConnId, Option<u64>>,
}

impl Snapshots {
    pub fn committed(&mut self) {
        self.commits += 1;
    }

    /// Follows a call that is about to run. For a plain read whose transaction first read before
    /// another's commit, it returns what committed data would answer now.
    pub fn fresher(
        &mut self,
        exchange: &Exchange,
        message: &dyn Message,
        view: &dyn View,
    ) -> Option<String> {
        let statement = message.downcast::<Query>()?.statement;
        if exchange.sort == Sort::Opening {
            self.readers.insert(exchange.conn, None);
        } else if exchange.sort == Sort::Closing || statement.writes() {
            self.readers.remove(&exchange.conn);
        }
        let text = statement.text().to_uppercase();
        let locks = ["FOR UPDATE", "FOR SHARE", "SHARE MODE"]
            .iter()
            .any(|clause| text.contains(clause));
        if !statement.uses_tables() || locks {
            return None;
        }
        let snapshot = *self
            .readers
            .get_mut(&exchange.conn)?
            .get_or_insert(self.commits);
        (snapshot < self.commits)
            .then(|| Some(view.peek_any(exchange.server, message)?.to_string()))?
    }
}

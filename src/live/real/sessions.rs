//! What a run asks of a real database, of either kind.

use locklab_models::servers::database::{Query, Reply};

use super::Error;

/// A statement that has ended.
pub(super) struct Finished {
    pub session: u32,
    pub reply: Reply,
    /// Whether it left a transaction open. An error does not say.
    pub in_transaction: bool,
}

/// Sessions are numbered by the caller, and open at their first statement.
pub(super) trait Sessions: Send {
    /// Sends a statement. Its reply comes from [`Sessions::finish`].
    fn submit(&mut self, session: u32, query: &Query) -> Result<(), Error>;
    /// Closes a session, after the statements that it has sent.
    fn close(&mut self, session: u32) -> Result<(), Error>;
    /// Waits until every statement has finished or waits for a lock, and every closed session is
    /// gone. Returns the replies since the last time, in the order in which they came.
    fn finish(&mut self) -> Result<Vec<Finished>, Error>;
    /// Reads committed state, outside every session.
    fn peek(&mut self, query: &Query) -> Result<Reply, Error>;
}

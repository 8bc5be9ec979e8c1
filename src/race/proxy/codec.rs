//! What the proxy asks of a protocol: to cut both directions into calls and replies.

use std::io;

use bytes::BytesMut;

use crate::race::call::{Content, Reply};

/// A reply keeps so many of its rows, for stories and for finding stale reads.
pub(super) const ROWS_MAX: usize = 1000;

pub(super) enum Sent {
    /// The server will answer it, once and in order.
    Call(BytesMut, Content),
    /// It gets no answer, and keeps its place among the calls.
    Unanswered(BytesMut),
    /// Part of a login or of a call that is under way.
    Relayed(BytesMut),
    /// The proxy answers it with this.
    Declined(&'static [u8]),
}

pub(super) enum Received {
    Reply(BytesMut, Reply),
    Relayed(BytesMut),
    /// A message on a channel, which may wake a request.
    Pushed(BytesMut),
}

/// Each method takes whole messages off its input. An error closes the connection.
pub(super) trait Codec: Send {
    fn read_client(&mut self, input: &mut BytesMut) -> io::Result<Option<Sent>>;

    fn read_server(&mut self, input: &mut BytesMut) -> io::Result<Option<Received>>;

    /// The number by which a database knows this connection.
    fn session(&self) -> u64 {
        0
    }

    fn is_logging_in(&self) -> bool {
        false
    }
}

/// Any other account may have rights to data that are not the run's.
pub(super) fn refuse_another(given: &str, own: &str) -> io::Result<()> {
    match given == own {
        true => Ok(()),
        false => Err(io::Error::other(
            "it logged in with an account or a database of its own. Give it {db_user}, {db_password} and {db_name}",
        )),
    }
}

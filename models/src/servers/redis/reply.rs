//! What Redis sends back.

use std::fmt;
use std::sync::Arc;

use locklab_sim::Message;
use smol_str::{SmolStr, format_smolstr};

use super::word::{Quoted, Word};

/// A reply, or a pushed message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reply {
    /// The status `OK`.
    Ok,
    /// Any other status, such as `QUEUED` or the reply to TYPE.
    Status(SmolStr),
    /// No value.
    Nil,
    /// An integer.
    Int(i64),
    /// A string that is valid UTF-8.
    Text(SmolStr),
    /// A value that is not UTF-8.
    Bytes(Arc<[u8]>),
    /// An array.
    List(Vec<Reply>),
    /// The whole line, such as `ERR syntax error`.
    Error(SmolStr),
    /// Pushed to a subscriber; it answers no call.
    Message {
        /// Where it was published.
        channel: SmolStr,
        /// What was published.
        payload: Word,
    },
}

/// An error reply on its way out of a command or a script.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub SmolStr);

/// The kind of error that no real Redis sends.
const BEYOND_THE_MODEL: &str = "LOCKLAB ";

/// What a command or a script comes to.
pub type Answer = Result<Reply, Refusal>;

impl Refusal {
    pub(super) const WRONG_TYPE: Refusal =
        Refusal::new("WRONGTYPE Operation against a key holding the wrong kind of value");
    pub(super) const SYNTAX: Refusal = Refusal::new("ERR syntax error");
    pub(super) const NO_SUCH_KEY: Refusal = Refusal::new("ERR no such key");
    pub(super) const OVERFLOW: Refusal = Refusal::new("ERR increment or decrement would overflow");

    /// `line` starts with the error's kind, such as `ERR`.
    pub const fn new(line: &'static str) -> Refusal {
        Refusal(SmolStr::new_static(line))
    }

    /// See [`Reply::beyond_the_model`].
    pub(crate) fn beyond_the_model(reason: impl fmt::Display) -> Refusal {
        Refusal(format_smolstr!("{BEYOND_THE_MODEL}{reason}"))
    }

    #[cfg(feature = "lua")]
    pub(crate) fn is_beyond_the_model(&self) -> bool {
        self.0.starts_with(BEYOND_THE_MODEL)
    }

    pub(super) fn arity(command: &str) -> Refusal {
        let command = command.to_ascii_lowercase();
        Refusal(format_smolstr!(
            "ERR wrong number of arguments for '{command}' command"
        ))
    }
}

impl Reply {
    /// Why the model could not give a true reply, if that is what this error or one in this list
    /// says: a script ran away or needed what the model lacks, or Redis is full. Such a run proves nothing.
    pub fn beyond_the_model(&self) -> Option<&str> {
        match self {
            Reply::Error(line) => line.strip_prefix(BEYOND_THE_MODEL),
            Reply::List(items) => items.iter().find_map(Reply::beyond_the_model),
            _ => None,
        }
    }

    pub(super) fn count(count: usize) -> Reply {
        Reply::Int(count as i64)
    }

    pub(super) fn flag(yes: bool) -> Reply {
        Reply::Int(i64::from(yes))
    }

    pub(super) fn word(word: Option<&Word>) -> Reply {
        word.map_or(Reply::Nil, Reply::from)
    }

    pub(super) fn words<'a>(words: impl IntoIterator<Item = &'a Word>) -> Reply {
        Reply::List(words.into_iter().map(Some).map(Reply::word).collect())
    }
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Reply {
        answer.unwrap_or_else(|Refusal(line)| Reply::Error(line))
    }
}

impl Message for Reply {
    fn shape(&self) -> u32 {
        match self {
            Reply::Ok => 1,
            Reply::Nil => 2,
            Reply::Int(0) => 3,
            Reply::Int(_) => 4,
            Reply::Status(_) | Reply::Text(_) | Reply::Bytes(_) => 5,
            // A script that answers with a list says in its last place whether it won.
            Reply::List(items) if items.last() == Some(&Reply::Int(0)) => 6,
            Reply::List(_) => 7,
            Reply::Error(_) => 8,
            Reply::Message { .. } => 9,
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reply::Ok => f.write_str("OK"),
            Reply::Nil => f.write_str("nil"),
            Reply::Int(number) => write!(f, "{number}"),
            Reply::Status(text) | Reply::Text(text) => Quoted(text).fmt(f),
            Reply::Bytes(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Reply::List(items) => {
                let items: Vec<_> = items.iter().map(Reply::to_string).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Reply::Error(line) => f.write_str(line),
            Reply::Message { channel, payload } => {
                write!(
                    f,
                    "message {} on {}",
                    Quoted(&payload.text()),
                    Quoted(channel)
                )
            }
        }
    }
}

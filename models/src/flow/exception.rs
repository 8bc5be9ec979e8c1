//! Errors as `catch`, `retry` and rollback rules see them.

use locklab_sim::Failure;
use smol_str::SmolStr;

use crate::error::Error;
use crate::servers::database::ErrorClass;

/// A class of errors: one of [`ErrorKind::BUILT_IN`], or a name that the flow throws.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorKind(pub SmolStr);

impl ErrorKind {
    /// Those that need no `throw`.
    pub const BUILT_IN: [&str; 15] = [
        "duplicate-key",
        "deadlock",
        "serialization",
        "lock-wait-timeout",
        "optimistic",
        "pool-timeout",
        "transaction-timeout",
        "sql",
        "redis",
        "lock-not-acquired",
        "lock-not-held",
        "unexpected-rollback",
        "interrupted",
        "refused",
        "any",
    ];
}

/// What the step that failed was talking to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Mysql,
    Redis,
    Application,
}

#[derive(Clone)]
pub(super) struct Exception {
    pub error: Error,
    pub source: Source,
}

/// Why a block is being left before its end.
pub(super) enum Exit {
    Return,
    Throw(Exception),
}

pub(super) type Ended = Result<(), Exit>;

impl Source {
    pub fn throws(self, error: impl Into<Error>) -> Exit {
        let (error, source) = (error.into(), self);
        Exit::Throw(Exception { error, source })
    }
}

impl From<Error> for Exit {
    fn from(error: Error) -> Exit {
        Source::Application.throws(error)
    }
}

impl From<Failure> for Exit {
    fn from(failure: Failure) -> Exit {
        Source::Application.throws(failure)
    }
}

impl Exception {
    /// Its kinds, from the widest to the narrowest.
    fn kinds(&self) -> [Option<&str>; 3] {
        let own = match &self.error {
            Error::Sql(code) => match code.class() {
                ErrorClass::DuplicateKey => Some("duplicate-key"),
                ErrorClass::Deadlock => Some("deadlock"),
                ErrorClass::LockNotAvailable => Some("lock-wait-timeout"),
                ErrorClass::SerializationFailure => Some("serialization"),
                ErrorClass::Mistake | ErrorClass::Other => None,
            },
            Error::VersionConflict => Some("optimistic"),
            Error::PoolTimeout => Some("pool-timeout"),
            Error::TransactionTimeout => Some("transaction-timeout"),
            Error::LockTimeout => Some("lock-not-acquired"),
            Error::LockNotHeld => Some("lock-not-held"),
            Error::UnexpectedRollback => Some("unexpected-rollback"),
            Error::Host(Failure::Interrupted) => Some("interrupted"),
            Error::Refused(_) => Some("refused"),
            Error::Thrown { name, .. } => Some(name.as_str()),
            _ => None,
        };
        let is_from_the_wire = matches!(
            self.error,
            Error::Host(Failure::Reset | Failure::TimedOut) | Error::Other(_)
        );
        let family = match (&self.error, self.source) {
            (Error::Sql(_) | Error::PoolTimeout, _) => Some("sql"),
            (_, Source::Mysql) if is_from_the_wire => Some("sql"),
            (_, Source::Redis) if is_from_the_wire => Some("redis"),
            _ => None,
        };
        [Some("any"), family, own]
    }

    /// What goes with the narrowest of these kinds that it belongs to.
    pub fn nearest<'r, T>(&self, rules: &'r [(ErrorKind, T)]) -> Option<&'r T> {
        let rule = |kind| rules.iter().find(|(ErrorKind(name), _)| name == kind);
        let found = self.kinds().into_iter().rev().flatten().find_map(rule);
        found.map(|(_, value)| value)
    }

    pub fn is_any_of(&self, kinds: &[ErrorKind]) -> bool {
        let own = self.kinds();
        kinds
            .iter()
            .any(|ErrorKind(name)| own.contains(&Some(name)))
    }

    /// Spring's rule: the nearest of `rules` decides, and else only a checked exception commits.
    pub fn rolls_back(&self, rules: &[(ErrorKind, bool)], declares_interrupts: bool) -> bool {
        let is_checked = match self.error {
            Error::Thrown { is_checked, .. } => is_checked,
            // The clients of Redis and SQL wrap theirs.
            Error::Host(Failure::Interrupted) => {
                declares_interrupts && self.source == Source::Application
            }
            _ => false,
        };
        self.nearest(rules).copied().unwrap_or(!is_checked)
    }
}

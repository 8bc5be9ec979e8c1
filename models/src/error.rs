//! How a request can end other than in success: the exceptions of the modelled application.

use locklab_sim::Failure;
use smol_str::SmolStr;

use crate::servers::database::{ErrorCode, sqlstate};

/// The result of any step of a request.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An exception. Unless it is checked, it rolls back the transaction that it leaves, as in Spring.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Error {
    /// The application's own, orderly "no".
    #[error("{0}")]
    Refused(Refusal),
    /// An interrupt, a time-out, a reset connection or the `throw` fault.
    #[error(transparent)]
    Host(#[from] Failure),
    /// The database answered with an error.
    #[error("{} error {}", .0.dialect(), .0.number())]
    Sql(ErrorCode),
    /// The lock was not won within the wait.
    #[error("no lock within the wait")]
    LockTimeout,
    /// An unlock found that the lock had expired, or was another's.
    #[error("it no longer holds the lock")]
    LockNotHeld,
    /// No connection came free in time.
    #[error("no connection within the pool's time-out")]
    PoolTimeout,
    /// The database has seen a higher fencing token.
    #[error("its fencing token is stale")]
    StaleToken,
    /// A versioned write matched no row.
    #[error("the row's version has changed")]
    VersionConflict,
    /// An inner transaction that had joined this one failed.
    #[error("UnexpectedRollbackException")]
    UnexpectedRollback,
    /// MANDATORY without a transaction, NEVER with one, or NESTED in one that must roll back.
    #[error("IllegalTransactionStateException")]
    IllegalTransactionState,
    /// A statement began, or was still under way, after the transaction's time-out.
    #[error("TransactionTimedOutException")]
    TransactionTimeout,
    /// A flow's `throw`.
    #[error("{name}")]
    Thrown {
        /// The user's name for it.
        name: SmolStr,
        /// A checked exception does not roll back.
        is_checked: bool,
    },
    /// Any other error, by its text.
    #[error("{0}")]
    Other(SmolStr),
}

/// Why a request was turned away.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Refusal {
    /// No seat is left.
    #[error("no seat is left")]
    Full,
    /// This user already has one.
    #[error("it is a duplicate")]
    Duplicate,
    /// Any other reason, by its text.
    #[error("{0}")]
    Other(SmolStr),
}

impl Error {
    /// Whether it comes of having waited too long, which a fault elsewhere can cause.
    pub(crate) fn is_from_waiting(&self) -> bool {
        use Error::*;
        matches!(
            self,
            LockTimeout
                | PoolTimeout
                | TransactionTimeout
                | StaleToken
                | Sql(ErrorCode::LOCK_WAIT_TIMEOUT
                    | sqlstate::LOCK_NOT_AVAILABLE
                    | sqlstate::QUERY_CANCELED)
        )
    }

    /// A failure with this text.
    pub fn other(what: &str) -> Error {
        Error::Other(what.into())
    }

    /// A refusal for this reason.
    pub fn refused(why: &str) -> Error {
        Error::Refused(Refusal::Other(why.into()))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Error {
        Error::Refused(refusal)
    }
}

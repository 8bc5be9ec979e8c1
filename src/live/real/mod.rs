//! Real MySQL, PostgreSQL and Redis servers, used without touching anything else on them.
//!
//! Every run gets a database, and a prefix for keys, channels and named locks, that no other has.
//! Dropping the run removes them. The API blocks; tokio runs only inside it.

mod commits;
mod confine;
pub(crate) mod database;
mod engine;
mod expiries;
mod keys;
pub(crate) mod mysql;
mod packing;
pub(crate) mod postgresql;
pub(crate) mod redis;
mod redis_node;
mod replay;
mod servers;
mod sessions;
mod shared;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use locklab_models::servers::database::SqlServer;
use tokio::runtime::{Builder, Runtime};

use crate::check::Progress;
use crate::live::script::{Case, CaseError, Line};

pub use database::Database;
pub use keys::Keys;
pub use postgresql::PostgresqlDatabase;

/// A server that takes longer to connect, or over a trivial command, counts as unreachable.
pub(crate) const PROMPT: Duration = Duration::from_secs(5);
/// How long an interrupt can go unnoticed.
const TICK: Duration = Duration::from_millis(50);

/// The kinds of real server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A MySQL server.
    Mysql,
    /// A PostgreSQL server.
    Postgresql,
    /// A Redis server.
    Redis,
}

impl Kind {
    pub(crate) fn how_to_name(self) -> &'static str {
        match self {
            Kind::Mysql => "--mysql or LOCKLAB_MYSQL takes mysql://USER:PASSWORD@HOST:PORT",
            Kind::Postgresql => {
                "--postgresql or LOCKLAB_POSTGRESQL takes postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
            }
            Kind::Redis => "--redis or LOCKLAB_REDIS takes redis://[USER:PASSWORD@]HOST:PORT[/DB]",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Kind::Mysql => "MySQL",
            Kind::Postgresql => "PostgreSQL",
            Kind::Redis => "Redis",
        })
    }
}

/// Why a live run could not go on. None of these quotes a URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No server of this kind was named.
    #[error("this needs a {0} server, and there is no default: {how}", how = .0.how_to_name())]
    NoUrl(Kind),
    /// Its URL cannot be read.
    #[error("the {0} URL cannot be read: {how}, with special characters percent-encoded", how = .0.how_to_name())]
    BadUrl(Kind),
    /// No connection could be made: the address, and the cause.
    #[error("cannot connect to {0} at {1}: {2}")]
    Unreachable(Kind, String, String),
    /// The server answered with an error that ends the run.
    #[error("{0} failed: {1}")]
    Server(Kind, String),
    /// Something that cannot be done on real servers, or not safely.
    #[error("{0}")]
    Refused(String),
    /// The case itself is wrong.
    #[error(transparent)]
    Case(#[from] CaseError),
    /// Ctrl-C was pressed.
    #[error("interrupted")]
    Interrupted,
    /// tokio's runtime did not start.
    #[error("cannot start the I/O runtime: {0}")]
    Runtime(#[from] std::io::Error),
}

impl Error {
    pub(crate) fn at(self, host: &str, port: u16) -> Error {
        match self {
            Error::Server(kind, why) => Error::Unreachable(kind, format!("{host}:{port}"), why),
            other => other,
        }
    }
}

impl From<Error> for crate::base::Error {
    fn from(error: Error) -> crate::base::Error {
        crate::base::Error::new(error)
    }
}

/// The servers that a user has named. It is also an [`Engine`](crate::Engine).
#[derive(Clone)]
pub struct Live {
    runtime: Arc<Runtime>,
    mysql: Option<mysql::Address>,
    postgresql: Option<postgresql::Address>,
    redis: Option<redis::Address>,
    progress: Option<&'static Progress>,
}

impl Live {
    /// Reads the URLs. Nothing connects until a run needs it.
    pub fn new(mysql: Option<&str>, redis: Option<&str>) -> Result<Live, Error> {
        Ok(Live {
            mysql: mysql.map(mysql::Address::parse).transpose()?,
            redis: redis.map(redis::Address::parse).transpose()?,
            runtime: Arc::new(Builder::new_current_thread().enable_all().build()?),
            postgresql: None,
            progress: None,
        })
    }

    /// Names a PostgreSQL too. Its account must be able to create databases.
    pub fn with_postgresql(self, url: &str) -> Result<Live, Error> {
        let postgresql = Some(postgresql::Address::parse(url)?);
        Ok(Live { postgresql, ..self })
    }

    /// Once `progress` is stopped, a run cleans up and ends with [`Error::Interrupted`].
    pub fn stopped_by(self, progress: &'static Progress) -> Live {
        let progress = Some(progress);
        Live { progress, ..self }
    }

    /// Runs a case on the server of its kind, and sets each step against what it expects.
    pub fn play(&self, case: &Case) -> Result<Vec<Line>, Error> {
        Ok(match case {
            Case::Mysql(case) if let SqlServer::Postgresql(model) = case.server() => {
                case.judge(&case.play_on(&mut self.postgresql_database(model, &case.setup)?)?)
            }
            Case::Mysql(case) => case.judge(&case.play_on(&mut self.database(&case.setup)?)?),
            Case::Redis(case) => case.judge(&case.play_on(&mut self.keys()?)?),
        })
    }

    fn go_on(&self) -> Result<(), Error> {
        match self.progress.is_some_and(Progress::is_stopped) {
            true => Err(Error::Interrupted),
            false => Ok(()),
        }
    }

    /// Lets real time pass, while connections go on working.
    pub fn sleep(&self, duration: Duration) -> Result<(), Error> {
        let start = Instant::now();
        while let Some(left) = duration.checked_sub(start.elapsed()) {
            self.go_on()?;
            self.runtime
                .block_on(async { tokio::time::sleep(left.min(TICK)).await });
        }
        Ok(())
    }
}

/// A name that no other run has, on any machine.
pub(crate) fn fresh_name() -> String {
    format!(
        "locklab_{:016x}",
        RandomState::new().hash_one(std::process::id())
    )
}

pub(crate) async fn within<T>(
    limit: Duration,
    kind: Kind,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = |_| Error::Server(kind, format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

async fn promptly<T>(kind: Kind, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    within(PROMPT, kind, work).await
}

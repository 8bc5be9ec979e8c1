//! Spring's transaction manager over JDBC: propagation, rollback-only and savepoints.

use std::cell::{Cell, RefCell};

use locklab_sim::ConnId;
use smol_str::SmolStr;

use super::fence::Fence;
use super::lent::Lent;
use super::pool::{Connection, Pool};
use super::transaction_locks::TransactionLocks;
use crate::app::App;
use crate::error::{Error, Result};
use crate::servers::database::{Dialect, Query, Reply, Statement};
use crate::settings::one_of;
use crate::sql;

/// What `@Transactional` does when a transaction is, or is not, already open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    /// Joins the open transaction, or begins one.
    Required,
    /// Suspends the open transaction, and begins one on another connection.
    RequiresNew,
    /// Sets a savepoint in the open transaction, or begins one.
    Nested,
    /// Joins the open transaction, or runs without one.
    Supports,
    /// Suspends the open transaction, and runs without one.
    NotSupported,
    /// Joins the open transaction, or throws.
    Mandatory,
    /// Throws if a transaction is open.
    Never,
}

impl Propagation {
    /// Takes Spring's spelling too: `REQUIRES_NEW` as well as `requires-new`.
    pub fn parse(text: &str) -> Result<Propagation, String> {
        let names = [
            ("required", Propagation::Required),
            ("requires-new", Propagation::RequiresNew),
            ("nested", Propagation::Nested),
            ("supports", Propagation::Supports),
            ("not-supported", Propagation::NotSupported),
            ("mandatory", Propagation::Mandatory),
            ("never", Propagation::Never),
        ];
        one_of(&kebab(text), &names)
    }
}

/// A transaction's isolation level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Each statement reads a fresh snapshot, and few gaps are locked. It is PostgreSQL's default.
    ReadCommitted,
    /// All plain reads share the first one's snapshot. It is MySQL's default.
    RepeatableRead,
    /// MySQL has plain reads take shared locks. PostgreSQL fails a transaction that might not be serializable.
    Serializable,
}

impl Isolation {
    /// Takes Spring's and SQL's spellings too: `READ_COMMITTED`, `READ COMMITTED`.
    pub fn parse(text: &str) -> Result<Isolation, String> {
        one_of(
            &kebab(text),
            &Isolation::ALL.map(|level| (level.name(), level)),
        )
    }

    /// From the weakest on.
    pub const ALL: [Isolation; 3] = [
        Isolation::ReadCommitted,
        Isolation::RepeatableRead,
        Isolation::Serializable,
    ];

    /// As the setting takes it.
    pub fn name(self) -> &'static str {
        match self {
            Isolation::ReadCommitted => "read-committed",
            Isolation::RepeatableRead => "repeatable-read",
            Isolation::Serializable => "serializable",
        }
    }

    /// That of a transaction which names none.
    pub fn default_of(database: Dialect) -> Isolation {
        match database {
            Dialect::Mysql => Isolation::RepeatableRead,
            Dialect::Postgresql => Isolation::ReadCommitted,
        }
    }

    /// What begins a transaction at this level. MySQL is told the level before, and PostgreSQL inside.
    fn opening(self, database: Dialect, is_read_only: bool) -> impl Iterator<Item = Statement> {
        let begin = if is_read_only {
            sql!("START TRANSACTION READ ONLY")
        } else {
            sql!("BEGIN")
        };
        let level = match self {
            _ if self == Isolation::default_of(database) => None,
            Isolation::ReadCommitted => {
                Some(sql!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED"))
            }
            Isolation::RepeatableRead => {
                Some(sql!("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
            }
            Isolation::Serializable => Some(sql!("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")),
        };
        let both = if database == Dialect::Mysql {
            [level, Some(begin)]
        } else {
            [Some(begin), level]
        };
        both.into_iter().flatten()
    }
}

fn kebab(text: &str) -> String {
    text.to_lowercase().replace(['_', ' '], "-")
}

/// What Spring and HikariCP keep in thread-locals.
#[derive(Default)]
pub(crate) struct ThreadLocals {
    pub(super) transaction: Cell<Option<Transaction>>,
    /// Set in a scope that has no transaction. It keeps the connection of its first statement.
    pub(super) kept: Cell<Option<Option<Connection>>>,
    /// A transaction then takes the kept connection, and gives it back.
    keeps_one_connection: Cell<bool>,
    pub(super) last_connection: [Cell<Option<ConnId>>; 2],
    pub(super) fences: RefCell<Vec<Fence>>,
    /// The reply to a commit of the request's work was lost.
    pub in_doubt: Cell<bool>,
    /// It is in a `finally`, or in code with the same job.
    pub is_cleaning_up: Cell<bool>,
}

impl ThreadLocals {
    pub(super) fn with_transaction<T>(
        &self,
        with: impl FnOnce(&mut Transaction) -> T,
    ) -> Option<T> {
        Lent::from(&self.transaction).value.as_mut().map(with)
    }
}

pub(super) struct Transaction {
    connection: Connection,
    locks: TransactionLocks,
    pub has_work: bool,
    /// Whether the fences raised so far have been checked in this transaction.
    pub fenced: bool,
    /// A deadlock has rolled it back. With autocommit off, the next statement begins another.
    pub undone: bool,
    rollback_only: bool,
    /// It has ended, and only its callbacks still use its connection.
    is_completed: bool,
    savepoints: u32,
}

/// One `@Transactional` call, from [`App::begin`] to [`App::finish`].
#[must_use = "a transaction ends only by `App::finish`"]
pub struct Scope(Kind);

impl Scope {
    pub(crate) fn starts_a_transaction(&self) -> bool {
        matches!(self.0, Kind::New { .. })
    }
}

/// A scope that has ended. If it started a transaction, that is still bound to the thread.
#[must_use = "the connection goes back only by `App::clean_up`"]
pub(crate) struct Completed(Option<Suspended>);

/// What a new transaction has put aside.
struct Suspended {
    transaction: Option<Transaction>,
    keeps_a_connection: bool,
}

enum Kind {
    New {
        suspended: Suspended,
    },
    Joined,
    Savepoint(u32),
    Without {
        suspended: Option<Transaction>,
        /// Whether it is the one that keeps a connection, and not inside another such scope.
        is_outermost: bool,
    },
}

impl Transaction {
    pub(super) async fn run(&mut self, query: Box<Query>) -> Result<Reply> {
        self.locks.set_at_risk(true);
        let reply = self.connection.run_boxed(query).await;
        self.locks.set_at_risk(reply.is_err());
        reply
    }

    pub(super) async fn control(&mut self, statement: Statement) -> Result<()> {
        (self.run(Box::new(Query::new(statement, []))).await).map(drop)
    }

    /// Runs a statement that ends what was begun at this savepoint, or with 0 the whole transaction.
    async fn end_from(&mut self, savepoint: u32, statement: Statement) -> Result<()> {
        self.locks.set_at_risk(true);
        let reply = self.connection.run(Query::new(statement, [])).await;
        self.locks.end_from(savepoint);
        self.locks.set_at_risk(reply.is_err());
        reply.map(drop)
    }

    /// A failure here means that the connection is gone or that the statement is on its way.
    async fn roll_back(&mut self) -> Result<()> {
        self.end_from(0, sql!("ROLLBACK")).await
    }
}

fn on_savepoint(verb: &str, number: u32) -> Statement {
    Statement::parse(&format!("{verb} nested_{number}"))
        .expect("savepoint statements are in the subset")
}

impl App {
    /// Runs `body` as a `@Transactional` method. Any error rolls it back.
    pub async fn transaction<T>(
        &self,
        propagation: Propagation,
        body: impl AsyncFnOnce() -> Result<T>,
    ) -> Result<T> {
        let scope = self.begin(propagation, None).await?;
        let mut result = body().await;
        if result.is_ok() && self.thread.with_transaction(|open| open.has_work) == Some(true) {
            result = self.end_work().await.and(result);
        }
        self.finish(scope, result).await
    }

    /// Enters a `@Transactional` method. As in Spring, a joined transaction ignores `isolation`.
    pub async fn begin(
        &self,
        propagation: Propagation,
        isolation: Option<Isolation>,
    ) -> Result<Scope> {
        self.begin_with(propagation, isolation, false).await
    }

    pub(crate) async fn begin_with(
        &self,
        propagation: Propagation,
        isolation: Option<Isolation>,
        is_read_only: bool,
    ) -> Result<Scope> {
        use Propagation::*;
        let propagation = if self.stack().handles_errors {
            propagation
        } else {
            NotSupported
        };
        let mut current = Lent::from(&self.thread.transaction);
        Ok(Scope(match (propagation, &mut current.value) {
            (Mandatory, None) | (Never, Some(_)) => return Err(Error::IllegalTransactionState),
            (Nested, Some(outer)) if outer.rollback_only => {
                return Err(Error::IllegalTransactionState);
            }
            (Required | Supports | Mandatory, Some(_)) => Kind::Joined,
            (Nested, Some(outer)) => {
                outer.savepoints += 1;
                outer
                    .control(on_savepoint("SAVEPOINT", outer.savepoints))
                    .await?;
                Kind::Savepoint(outer.savepoints)
            }
            (Required | Nested, None) | (RequiresNew, _) => {
                let kept = self.thread.kept.take();
                let keeps_a_connection = kept.is_some();
                // One of Spring's scopes with no transaction gives its connection back first.
                let connection = kept.flatten().filter(|_| self.keeps_one_connection());
                let opened = self
                    .open(
                        connection,
                        self.stack()
                            .forced_isolation
                            .or(isolation)
                            .unwrap_or(self.stack().isolation),
                        is_read_only,
                    )
                    .await;
                let new = opened
                    .inspect_err(|_| self.thread.kept.set(keeps_a_connection.then_some(None)))?;
                let transaction = current.value.replace(new);
                Kind::New {
                    suspended: Suspended {
                        transaction,
                        keeps_a_connection,
                    },
                }
            }
            (Supports | Never, None) | (NotSupported, _) => {
                let mut kept = Lent::from(&self.thread.kept);
                let is_outermost = kept.value.is_none() && self.stack().handles_errors;
                if is_outermost {
                    kept.value = Some(None);
                }
                Kind::Without {
                    suspended: current.value.take(),
                    is_outermost,
                }
            }
        }))
    }

    /// The connection is taken here, before any of the method's own SQL.
    async fn open(
        &self,
        kept: Option<Connection>,
        isolation: Isolation,
        is_read_only: bool,
    ) -> Result<Transaction> {
        let mut transaction = Transaction {
            connection: match kept {
                Some(connection) => connection,
                None => self.borrow(Pool::Work).await?,
            },
            locks: TransactionLocks::new(self.host()),
            has_work: false,
            fenced: false,
            undone: false,
            rollback_only: false,
            is_completed: false,
            savepoints: 0,
        };
        for statement in isolation.opening(self.stack().database, is_read_only) {
            if let Err(error) = transaction.control(statement).await {
                let _either_way_undone = transaction.roll_back().await;
                return Err(error);
            }
        }
        Ok(transaction)
    }

    /// Leaves a `@Transactional` method with `result`, and returns what its caller sees.
    pub async fn finish<T>(&self, scope: Scope, result: Result<T>) -> Result<T> {
        let (ended, completed) = self.complete(scope, result.is_ok()).await;
        self.clean_up(completed).await;
        ended.and(result)
    }

    /// The first half of [`App::finish`], after which callbacks run. Its error takes the place of the method's own.
    pub(crate) async fn complete(&self, scope: Scope, commits: bool) -> (Result<()>, Completed) {
        let mut current = Lent::from(&self.thread.transaction);
        let mut result = Ok(());
        match (scope.0, &mut current.value) {
            (
                Kind::Without {
                    suspended,
                    is_outermost,
                },
                _,
            ) => {
                if is_outermost {
                    self.thread.kept.set(None);
                }
                current.value = suspended;
            }
            (Kind::New { suspended }, Some(ending)) => {
                return (self.end(ending, commits).await, Completed(Some(suspended)));
            }
            (Kind::Joined, Some(outer)) => outer.rollback_only |= !commits,
            (Kind::Savepoint(number), Some(outer)) => {
                let is_marked = outer.rollback_only;
                if !commits || is_marked {
                    let undone = outer
                        .end_from(number, on_savepoint("ROLLBACK TO SAVEPOINT", number))
                        .await;
                    outer.rollback_only = undone.is_err();
                }
                if commits && is_marked {
                    result = Err(Error::UnexpectedRollback);
                }
            }
            (_, None) => unreachable!("scopes end in the reverse order of their beginnings"),
        }
        (result, Completed(None))
    }

    async fn end(&self, transaction: &mut Transaction, commits: bool) -> Result<()> {
        let result = if commits && !transaction.rollback_only {
            let committed = transaction.end_from(0, sql!("COMMIT")).await;
            if transaction.has_work && matches!(committed, Err(Error::Host(_))) {
                self.thread.in_doubt.set(true);
            }
            committed
        } else {
            match transaction.roll_back().await {
                Ok(()) if commits => Err(Error::UnexpectedRollback),
                undone => undone,
            }
        };
        (transaction.is_completed, transaction.undone) = (true, true);
        result
    }

    /// Returns the connection. Turning autocommit on again commits what callbacks have run on it.
    pub(crate) async fn clean_up(&self, Completed(suspended): Completed) {
        let Some(suspended) = suspended else {
            return;
        };
        self.thread
            .kept
            .set(suspended.keeps_a_connection.then_some(None));
        let mut ended = self
            .thread
            .transaction
            .replace(suspended.transaction)
            .expect("it is still bound");
        assert!(ended.is_completed);
        if !ended.undone {
            let _only_logged = Box::pin(ended.end_from(0, sql!("COMMIT"))).await;
        }
        if suspended.keeps_a_connection && self.keeps_one_connection() {
            self.thread.kept.set(Some(Some(ended.connection)));
        }
    }

    pub(crate) fn is_in_transaction(&self) -> bool {
        self.thread.with_transaction(|_| ()).is_some()
    }

    /// Has the end of the open transaction release a lock, if one is open.
    pub(crate) fn release_with_transaction(&self, key: &SmolStr) -> bool {
        let add = |open: &mut Transaction| open.locks.add(key.clone(), open.savepoints);
        self.thread.with_transaction(add).is_some()
    }

    /// Whether its statements and its outermost transactions all use one connection.
    pub(crate) fn keeps_one_connection(&self) -> bool {
        self.thread.keeps_one_connection.get()
    }

    /// From now on it keeps the next connection that it borrows, or else it returns the one that it has kept.
    pub(crate) fn keep_one_connection(&self, keeps: bool) {
        self.thread.keeps_one_connection.set(keeps);
        self.thread.kept.set(keeps.then_some(None));
    }

    pub(crate) fn is_rollback_only(&self) -> bool {
        self.thread.with_transaction(|open| open.rollback_only) == Some(true)
    }

    pub(crate) fn set_rollback_only(&self) {
        self.thread
            .with_transaction(|open| open.rollback_only = true);
    }
}

//! The database of a design, whichever the setting `database` names.

use locklab_sim::{
    AnyServer, Call, ConnId, Context, Deadline, Erased, Fault, FaultEffect, Faults, Now, Server,
    Span, StateLine, Wait,
};
use smol_str::SmolStr;

use super::{Dialect, Query, Reply, SqlError, Statement, TableInfo};
use crate::servers::mysql::Mysql;
use crate::servers::postgresql::Postgresql;
use crate::sql::tree::{Command, Expr};

/// A model of MySQL or of PostgreSQL.
#[derive(Clone, Hash)]
pub enum SqlServer {
    /// MySQL 8.4 with InnoDB.
    Mysql(Box<Mysql>),
    /// PostgreSQL 18.
    Postgresql(Box<Postgresql>),
}

macro_rules! either {
    ($self:expr, $server:ident => $body:expr) => {
        match $self {
            SqlServer::Mysql($server) => $body,
            SqlServer::Postgresql($server) => $body,
        }
    };
}

impl From<Mysql> for SqlServer {
    fn from(server: Mysql) -> SqlServer {
        SqlServer::Mysql(Box::new(server))
    }
}

impl From<Postgresql> for SqlServer {
    fn from(server: Postgresql) -> SqlServer {
        SqlServer::Postgresql(Box::new(server))
    }
}

impl SqlServer {
    /// See [`Mysql::with_setup`] and [`Postgresql::with_setup`].
    pub fn with_setup(
        dialect: Dialect,
        texts: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<SqlServer, SqlError> {
        match dialect {
            Dialect::Mysql => Mysql::with_setup(texts).map(Into::into),
            Dialect::Postgresql => Postgresql::with_setup(texts).map(Into::into),
        }
    }

    /// Which it is.
    pub fn dialect(&self) -> Dialect {
        match self {
            SqlServer::Mysql(_) => Dialect::Mysql,
            SqlServer::Postgresql(_) => Dialect::Postgresql,
        }
    }

    /// A copy for an engine to run.
    pub fn erased(&self) -> Box<dyn AnyServer> {
        either!(self, server => Box::new(Erased((**server).clone())))
    }

    /// The same tables and rows, with nothing that refuses a row.
    pub fn unguarded(&self) -> SqlServer {
        either!(self, server => server.unguarded().into())
    }

    /// Finds unknown tables and columns before any run.
    pub fn check(&self, statement: Statement) -> Result<(), SqlError> {
        self.column_names(statement).map(drop)
    }

    /// The names of a result's columns, with wildcards expanded.
    pub fn column_names(&self, statement: Statement) -> Result<&'static [SmolStr], SqlError> {
        either!(self, server => server.column_names(statement))
    }

    /// All tables, in the order of their definitions.
    pub fn tables(&self) -> Vec<TableInfo> {
        either!(self, server => server.tables())
    }

    /// A table and its place. Letter case counts only where two names differ in nothing else.
    fn table(&self, name: &str) -> Option<(usize, TableInfo)> {
        let tables = self.tables().into_iter().enumerate();
        tables
            .filter(|(_, table)| table.name.eq_ignore_ascii_case(name))
            .min_by_key(|(_, table)| table.name != name)
    }

    /// A column's place in its table's rows.
    pub fn column(&self, table: &str, column: &str) -> Option<usize> {
        self.table(table)?.1.column(column)
    }

    /// Whether a default, or an ON UPDATE, reads the clock.
    pub fn has_timestamps(&self) -> bool {
        either!(self, server => server.has_timestamps())
    }

    /// The columns in which an INSERT stores a parameter as it is. `None` if the parameter has any other
    /// use, or if a key, a check or a generated column may look at it there.
    pub fn only_stores(&self, statement: Statement, parameter: usize) -> Option<Vec<SmolStr>> {
        let Command::Insert(insert) = statement.command() else {
            return None;
        };
        let (id, table) = self.table(&insert.table)?;
        let values = insert.rows.iter().flat_map(|row| row.iter().enumerate());
        let stored = values.filter(|(_, value)| **value == Expr::Param(parameter));
        let column = |(nth, _): (usize, _)| {
            insert
                .columns
                .get(nth)
                .map_or(Some(nth), |name| table.column(&name.column))
        };
        let stored: Vec<usize> = stored.map(column).collect::<Option<_>>()?;
        let is_looked_at = |column: &usize| either!(self, server => server.looks_at(id, *column));
        let is_all = stored.len() == statement.count(|expr| *expr == Expr::Param(parameter));
        let name = |column: &usize| Some(table.columns.get(*column)?.name.clone());
        (is_all && !stored.iter().any(is_looked_at)).then(|| stored.iter().map(name).collect())?
    }

    /// See [`Mysql::watch_as_locks`].
    pub fn watch_as_locks(&mut self, table: &str) {
        either!(self, server => server.watch_as_locks(table))
    }

    /// Says which of a design's set-ups it has, from 1.
    pub(crate) fn number_set_up(&mut self, number: u64) {
        either!(self, server => server.number_set_up(number))
    }

    /// See [`Mysql::expect_no_probes`].
    pub fn expect_no_probes(&mut self) {
        either!(self, server => server.expect_no_probes())
    }

    /// Whether a statement is held up midway. It goes on by itself at a deadline of the server.
    pub fn is_midway(&self) -> bool {
        either!(self, server => server.is_midway())
    }

    /// Who waits for which lock, in the order of the connections.
    pub fn lock_waits(&self) -> Vec<Wait> {
        either!(self, server => server.lock_waits())
    }
}

impl Server for SqlServer {
    type Request = Query;
    type Reply = Reply;

    const IMPARTIAL: bool = true;

    fn handle(&mut self, call: Call, query: Query, cx: &mut Context<'_, Self>) {
        either!(self, server => server.handle(call, query, &mut cx.lend()))
    }

    fn start(&mut self, cx: &mut Context<'_, Self>) {
        either!(self, server => server.start(&mut cx.lend()))
    }

    fn disconnected(&mut self, conn: ConnId, cx: &mut Context<'_, Self>) {
        either!(self, server => server.disconnected(conn, &mut cx.lend()))
    }

    fn deadline(&self) -> Option<Deadline> {
        either!(self, server => server.deadline())
    }

    fn wake(&mut self, cx: &mut Context<'_, Self>) {
        either!(self, server => server.wake(&mut cx.lend()))
    }

    fn has_work(&self) -> bool {
        either!(self, server => server.has_work())
    }

    fn service_time(query: &Query) -> Span {
        query.service_time()
    }

    fn peek(&self, query: &Query, now: Now) -> Option<Reply> {
        either!(self, server => server.peek(query, now))
    }

    fn faults(&self) -> Faults {
        either!(self, server => server.faults())
    }

    fn strike(&mut self, fault: Fault, cx: &mut Context<'_, Self>) -> FaultEffect {
        either!(self, server => server.strike(fault, &mut cx.lend()))
    }

    fn show(&self, now: Now) -> Vec<StateLine> {
        either!(self, server => server.show(now))
    }
}

//! Statements as JdbcTemplate runs them: in the thread's transaction, or else each by itself.

use locklab_sim::Message;

use super::lent::Lent;
use super::pool::Pool;
use crate::app::App;
use crate::error::{Error, Result};
use crate::notes::Life;
use crate::servers::mysql::{ErrorCode, Query, Reply, Statement, Value};
use crate::sql;

impl App {
    /// Runs a statement that is not part of the work, such as a lock's own.
    pub fn sql(
        &self,
        statement: Statement,
        params: impl IntoIterator<Item = Value>,
    ) -> impl Future<Output = Result<Reply>> {
        self.run(Box::new(Query::new(statement, params)))
    }

    /// Runs a statement of the work. `slow` and `throw` can strike before it, and a write first
    /// shows the tokens of the fenced locks that the thread holds.
    pub fn execute(
        &self,
        statement: Statement,
        params: impl IntoIterator<Item = Value>,
    ) -> impl Future<Output = Result<Reply>> {
        self.execute_boxed(Box::new(Query::new(statement, params)))
    }

    /// A query is boxed at once, or each future on its way would carry room for it.
    async fn execute_boxed(&self, mut query: Box<Query>) -> Result<Reply> {
        let statement = query.statement;
        self.point(query.shape()).await?;
        query.work = statement.writes();
        if self.stack().is_unprotected {
            if statement.locks_tables() {
                return Ok(Reply::OK);
            }
            let of_the_flow = self
                .stack()
                .unguarded
                .iter()
                .find(|(own, _)| *own == statement);
            query.statement = of_the_flow.map_or_else(|| statement.unguarded(), |(_, bare)| *bare);
            // That a write is one step, and stays, is a protection too. Without it one can be lost.
            if query.work
                && statement.column_names().is_empty()
                && self.host().random("lost write", 8) == 1
            {
                self.host().note(crate::notes::LOST_WRITE);
                return Ok(Reply::Done {
                    changed: 1,
                    matched: 1,
                    generated_key: None,
                });
            }
        }
        if query.work {
            self.check_fences().await?;
        }
        let reply = self.run(query).await?;
        if matches!(reply, Reply::Done { changed: 1.., .. })
            || matches!(reply, Reply::Rows(_)) && statement.has_written(&reply)
        {
            self.host().note(Life::Wrote);
        }
        Ok(reply)
    }

    /// Runs a SELECT of the work, and returns the first `N` columns of its first row as integers.
    pub async fn read<const N: usize>(
        &self,
        statement: Statement,
        params: impl IntoIterator<Item = Value>,
    ) -> Result<Option<[i64; N]>> {
        let Reply::Rows(rows) = self.execute(statement, params).await? else {
            return Err(Error::other("the statement returns no rows"));
        };
        let Some(row) = rows.first() else {
            return Ok(None);
        };
        let mut integers = [0; N];
        for (column, integer) in integers.iter_mut().enumerate() {
            let value = row.get(column).and_then(Value::as_int);
            *integer = value.ok_or_else(|| Error::other("the column is not an integer"))?;
        }
        Ok(Some(integers))
    }

    /// As [`App::read`], for a row that must exist.
    pub async fn read_one<const N: usize>(
        &self,
        statement: Statement,
        params: impl IntoIterator<Item = Value>,
    ) -> Result<[i64; N]> {
        let row = self.read(statement, params).await?;
        row.ok_or_else(|| Error::other("EmptyResultDataAccessException"))
    }

    /// Runs a write of the work, and returns the rows matched, as JDBC counts them.
    pub async fn write(
        &self,
        statement: Statement,
        params: impl IntoIterator<Item = Value>,
    ) -> Result<u64> {
        Ok(self.execute(statement, params).await?.count())
    }

    async fn run(&self, query: Box<Query>) -> Result<Reply> {
        let is_work = query.work;
        let mut current = Lent::from(&self.thread.transaction);
        let Some(transaction) = &mut current.value else {
            let mut kept = Lent::from(&self.thread.kept);
            let mut connection = match kept.value.as_mut().and_then(Option::take) {
                Some(connection) => connection,
                None => self.borrow(Pool::Work).await?,
            };
            let reply = connection.run_boxed(query).await;
            if let Some(slot) = &mut kept.value {
                *slot = Some(connection);
            }
            if is_work && matches!(reply, Err(Error::Host(_))) {
                self.thread.in_doubt.set(true);
            }
            return reply;
        };
        if std::mem::take(&mut transaction.undone) {
            transaction.control(sql!("BEGIN")).await?;
        }
        transaction.has_work |= is_work;
        let reply = transaction.run(query).await;
        // PostgreSQL keeps a failed transaction open, and refuses its statements.
        transaction.undone = matches!(reply, Err(Error::Sql(ErrorCode::DEADLOCK)));
        reply
    }
}

//! The steps `begin` and `commit`, and what hangs on a transaction: Hibernate's session, callbacks
//! and the time-out. Which `begin` starts a transaction is for [`App::begin`](crate::App::begin) to say.

use locklab_sim::Wall;

use super::entity::EntityStep;
use super::exception::{Ended, Exit, Source};
use super::interpreter::{CleaningUp, Interpreter};
use super::notes::{DropsWrite, Visit};
use super::session::{Session, Write};
use super::tree::{Begin, Callback, Moment, SqlStep, Step};
use super::variables::Variables;
use crate::Approximation;
use crate::clients::Scope;
use crate::error::Error;
use crate::notes::{Life, Remark};
use crate::servers::mysql::{Params, Query, Rows, Statement, Value};

/// A `begin` whose `commit` has not come.
pub(super) struct OpenScope<'a> {
    frame: u32,
    step: &'a Begin,
    /// `None` while its callbacks run.
    scope: Option<Scope>,
    /// If it has started a transaction.
    work: Option<UnitOfWork<'a>>,
}

#[derive(Default)]
pub(super) struct UnitOfWork<'a> {
    pub has_written: bool,
    pub deadline: Option<Wall>,
    is_read_only: bool,
    session: Session<'a>,
    /// Whether its session is the request's, and goes back to that.
    has_the_view: bool,
    /// Each with the variables that it has captured.
    callbacks: Vec<(&'a Callback, Variables)>,
}

/// How a transaction has ended, as `afterCompletion` is told.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Committed,
    RolledBack,
    Unknown,
}

impl Status {
    fn name(self) -> &'static str {
        match self {
            Status::Committed => "committed",
            Status::RolledBack => "rolled-back",
            Status::Unknown => "unknown",
        }
    }
}

impl<'a> Interpreter<'a> {
    pub(super) async fn begin(&mut self, step: &'a Begin) -> Ended {
        let begun = self
            .app
            .begin_with(step.propagation, step.isolation, step.is_read_only)
            .await;
        let scope = begun.map_err(|error| Source::Mysql.throws(error))?;
        let work = scope.starts_a_transaction().then(|| UnitOfWork {
            deadline: step
                .timeout
                .map(|timeout| self.app.host().now().wall + timeout),
            is_read_only: step.is_read_only,
            has_the_view: self.view.is_some(),
            session: self.view.take().unwrap_or_default(),
            ..UnitOfWork::default()
        });
        self.scopes.push(OpenScope {
            frame: self.frame,
            step,
            scope: Some(scope),
            work,
        });
        Ok(())
    }

    /// That of the transaction which the thread is in, if the flow began it.
    pub(super) fn unit_of_work(&mut self) -> Option<&mut UnitOfWork<'a>> {
        let innermost = self
            .scopes
            .iter_mut()
            .rev()
            .find_map(|open| open.work.as_mut());
        innermost.filter(|_| self.app.is_in_transaction())
    }

    /// Whether the innermost frame has a scope open at this depth or deeper.
    pub(super) fn has_scope(&self, depth: usize) -> bool {
        self.scopes
            .last()
            .is_some_and(|open| open.frame == self.frame && open.step.depth >= depth)
    }

    pub(super) async fn commit(&mut self, step: &Step, depth: usize, mut ended: Ended) -> Ended {
        if ended.is_ok() && self.has_scope(depth) {
            ended = self.point(step).await;
        }
        self.close_scopes(depth, ended).await
    }

    pub(super) async fn close_scopes(&mut self, depth: usize, mut ended: Ended) -> Ended {
        while self.has_scope(depth) {
            ended = self.close_scope(ended).await;
        }
        ended
    }

    /// Leaves a `@Transactional` method. An error in doing so takes the place of what was under way.
    async fn close_scope(&mut self, mut ended: Ended) -> Ended {
        let open = self.scopes.last().expect("a scope is open");
        let mut commits = true;
        if let Err(Exit::Throw(thrown)) = &ended {
            let rules = &open.step.rules;
            commits = !thrown.rolls_back(rules, self.app.stack().declares_interrupts);
            if !commits && !thrown.rolls_back(rules, true) {
                self.app.host().note(Approximation::Interrupt);
            }
        }
        let has_deferred = open
            .work
            .as_ref()
            .is_some_and(|work| work.session.is_dirty());
        if commits
            && has_deferred
            && !self.app.is_rollback_only()
            && let Err(exit) = Box::pin(self.flush()).await
        {
            (ended, commits) = (Err(exit), false);
        }
        let open = self.scopes.last_mut().expect("a scope is open");
        let scope = open.scope.take().expect("a scope closes once");
        let (result, completed) = self.app.complete(scope, commits).await;
        let status = match &result {
            Ok(()) if commits => Status::Committed,
            Ok(()) | Err(Error::UnexpectedRollback) => Status::RolledBack,
            Err(_) => Status::Unknown,
        };
        let has_committed = status == Status::Committed;
        if let Err(error) = result {
            ended = Err(Source::Mysql.throws(error));
        }
        // What is deferred or registered from here on is lost, as it is in Spring.
        let mut callbacks = Vec::new();
        if let Some(work) = &mut open.work {
            self.took_effect |= std::mem::take(&mut work.has_written) && has_committed;
            (callbacks, work.deadline) = (std::mem::take(&mut work.callbacks), None);
            work.session.end_transaction(has_committed);
        }
        if !callbacks.is_empty() {
            ended = Box::pin(self.run_callbacks(callbacks, status))
                .await
                .and(ended);
        }
        if let Some(mut late) = self.scopes.pop().and_then(|open| open.work) {
            self.took_effect |= late.has_written;
            if late.session.is_dirty() {
                let reason = "the transaction that it joined has already ended";
                self.drop_writes(late.session.take_writes(), reason);
            }
            if late.has_the_view {
                late.session.end_transaction(has_committed);
                self.view = Some(late.session);
            }
        }
        self.app.clean_up(completed).await;
        ended
    }

    /// An error after the commit reaches the caller, and skips the other callbacks of that moment. One
    /// after the completion is only logged.
    async fn run_callbacks(
        &mut self,
        mut all: Vec<(&'a Callback, Variables)>,
        status: Status,
    ) -> Ended {
        all.sort_by_key(|(callback, _)| callback.moment == Moment::AfterCompletion);
        let mut ended = Ok(());
        for (callback, captured) in all {
            let moment = callback.moment;
            if moment == Moment::AfterCommit && !(status == Status::Committed && ended.is_ok()) {
                continue;
            }
            let own = std::mem::replace(&mut self.variables, captured);
            if let Some(variable) = callback.status {
                self.set(variable, status.name().into());
            }
            let _marked = (moment == Moment::AfterCompletion).then(|| CleaningUp::new(self.app));
            let result = self.call(&callback.frame).await;
            self.variables = own;
            if moment == Moment::AfterCommit {
                ended = result;
            }
        }
        ended
    }

    pub(super) fn register(&mut self, callback: &'a Callback) -> Ended {
        let captured = self.variables.clone();
        let work = if !self.app.stack().handles_errors {
            // With no transactions, each `begin` still has an end.
            self.scopes
                .last_mut()
                .map(|open| open.work.get_or_insert_default())
        } else {
            self.unit_of_work()
        };
        work.ok_or(Error::IllegalTransactionState)?
            .callbacks
            .push((callback, captured));
        Ok(())
    }

    /// Shows the rows of a read to the session of the transaction, or else to that of the request.
    pub(super) fn load(
        &mut self,
        step: &'a EntityStep,
        params: &[Value],
        rows: &Rows,
    ) -> Result<Rows, Exit> {
        let mut own = Session::default();
        let session = match self.view.is_some() {
            true => self.view.as_mut(),
            false => self.unit_of_work().map(|work| &mut work.session),
        };
        let Some(seen) = session.unwrap_or(&mut own).load(step, params, rows) else {
            self.app.set_rollback_only();
            return Err(Error::VersionConflict.into());
        };
        if (rows.iter().zip(seen.iter())).any(|(read, seen)| !read.starts_with(seen)) {
            let stale =
                Remark("gets the entity as it loaded it before, and not what it has just read");
            self.app.host().note(stale);
        }
        Ok(seen)
    }

    /// Keeps a write for the flush. With no transaction to keep it in, it is sent at once.
    pub(super) async fn defer(&mut self, step: &'a SqlStep, params: Params) -> Ended {
        if let Some(work) = self.unit_of_work() {
            work.session.change(step, params);
            // A read-only transaction never flushes.
            if work.is_read_only {
                let writes = work.session.take_writes();
                self.drop_writes(writes, "its transaction is read-only");
            }
            return Ok(());
        }
        let mut own = Session::default();
        let session = self.view.as_mut().unwrap_or(&mut own);
        session.change(step, params);
        let writes = session.take_writes();
        self.send_all(writes).await
    }

    fn drop_writes(&self, writes: Vec<Write<'a>>, reason: &'static str) {
        for write in writes {
            if let Ok(statement) = write.statement {
                self.app.host().note(Life::LosesWrite);
                self.app.host().note(DropsWrite {
                    site: write.steps[0].site,
                    query: Query::new(statement, write.params),
                    reason,
                });
            }
        }
    }

    /// Whether Hibernate would flush before this statement.
    pub(super) fn must_flush_before(&mut self, statement: Statement) -> bool {
        self.unit_of_work()
            .is_some_and(|work| work.session.has_changed(statement.tables()))
    }

    pub(super) async fn flush(&mut self) -> Ended {
        let writes = self.unit_of_work().map(|work| work.session.take_writes());
        let ended = self.send_all(writes.unwrap_or_default()).await;
        if ended.is_err() {
            // A session whose flush has failed is of no further use.
            self.app.set_rollback_only();
        }
        ended
    }

    async fn send_all(&mut self, writes: Vec<Write<'a>>) -> Ended {
        for Write {
            steps,
            statement,
            params,
        } in writes
        {
            let statement = statement.map_err(|code| Source::Mysql.throws(Error::Sql(code)))?;
            self.send(steps[0], statement, params).await?;
            for joined in &steps[1..] {
                self.visit(joined.site, Visit::Passes);
            }
        }
        Ok(())
    }
}

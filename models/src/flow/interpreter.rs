//! Control flow: blocks, branches, loops and error handling.
//!
//! `begin` and `commit`, and `lock` and `unlock`, are steps that may cross. So a block that is left
//! early still passes its remaining steps, in the order written, to close what is open.

use std::sync::Arc;

use futures::future::LocalBoxFuture;
use locklab_sim::{Failure, Host, Span};

use super::Native;
use super::exception::{Ended, Exception, Exit};
use super::locking::HeldLock;
use super::notes::{Defect, LeavesEffect, Responds, Results, Visit};
use super::scopes::OpenScope;
use super::session::Session;
use super::tree::{Action, Destination, Flow, Frame, Retry, SiteId, Step, TURNS_MAX, Try};
use super::variables::{Bound, ListSlot, Variable, Variables};
use crate::app::App;
use crate::error::{Error, Result};
use crate::notes::Life;
use crate::servers::mysql::Value;
use crate::settings::DURATION_MAX;

/// The most steps of one thread. Loops within loops would otherwise never seem to end.
const STEPS_MAX: u32 = 1_000_000;

/// While it lives, `throw` spares the thread.
pub(super) struct CleaningUp<'a> {
    app: &'a App,
    was_before: bool,
}

impl CleaningUp<'_> {
    pub fn new(app: &App) -> CleaningUp<'_> {
        let was_before = app.thread.is_cleaning_up.replace(true);
        CleaningUp { app, was_before }
    }
}

impl Drop for CleaningUp<'_> {
    fn drop(&mut self) {
        self.app.thread.is_cleaning_up.set(self.was_before);
    }
}

/// One thread that follows a flow.
pub(super) struct Interpreter<'a> {
    pub flow: &'a Arc<Flow>,
    pub app: &'a App,
    pub variables: Variables,
    natives: &'a [Native<'a>],
    /// How many frames are open.
    pub frame: u32,
    pub scopes: Vec<OpenScope<'a>>,
    /// The request's Hibernate session, under `open-in-view`. An open transaction has borrowed it.
    pub view: Option<Session<'a>>,
    pub held: Vec<HeldLock<'a>>,
    /// Inside MULTI: where the reply to each queued command goes.
    pub queued: Option<Vec<&'a Destination>>,
    /// Its Redis connection may be left in a WATCH or a MULTI.
    pub redis_is_primed: bool,
    /// Something that it did may be there to stay.
    pub took_effect: bool,
    pub results: Results,
    /// The errors that the `catch` blocks under way have caught.
    handling: Vec<Exception>,
    steps: u32,
    /// Once it is set, no error is caught.
    has_defect: bool,
}

impl<'a> Interpreter<'a> {
    pub fn new(
        flow: &'a Arc<Flow>,
        app: &'a App,
        variables: Variables,
        natives: &'a [Native<'a>],
    ) -> Self {
        Interpreter {
            flow,
            app,
            variables,
            natives,
            frame: 0,
            scopes: Vec::new(),
            view: None,
            held: Vec::new(),
            queued: None,
            redis_is_primed: false,
            took_effect: false,
            results: Results::default(),
            handling: Vec::new(),
            steps: 0,
            has_defect: false,
        }
    }

    /// Runs a thread's outermost frame.
    pub async fn run(&mut self, frame: &'a Frame) -> Result<()> {
        let keeps_one_connection = self.app.stack().has_connection_per_request;
        if keeps_one_connection {
            self.app.keep_one_connection(true);
        }
        let ended = self.call(frame).await;
        if keeps_one_connection {
            self.app.keep_one_connection(false);
        }
        let host = self.app.host();
        self.reset_redis();
        if self.held.iter().any(HeldLock::is_held) {
            host.note(Life::LeavesLocks);
        }
        if self.results != Results::default() {
            host.note(std::mem::take(&mut self.results));
        }
        let Err(Exit::Throw(Exception { error, .. })) = ended else {
            return Ok(());
        };
        match error {
            Error::Host(_) if self.took_effect => self.app.leave_in_doubt(),
            Error::Refused(_) | Error::Thrown { .. } if self.took_effect => host.note(LeavesEffect),
            _ if self.took_effect => host.note(Life::PartlyDone),
            _ => {}
        }
        Err(error)
    }

    #[inline]
    pub fn place(&self) -> (&'a Flow, &'a Host) {
        (self.flow, self.app.host())
    }

    pub fn evaluate(&self, expression: &Bound) -> Result<Value> {
        self.variables.evaluate(self.place(), expression)
    }

    pub fn set(&mut self, variable: Variable, value: Value) {
        self.variables.set(self.place(), variable, value);
    }

    #[inline]
    pub fn visit(&self, site: Option<SiteId>, how: fn(SiteId) -> Visit) {
        if let Some(site) = site {
            self.app.host().note(how(site));
        }
    }

    /// Where `slow` and `throw` can strike. Statements have such a place of their own.
    pub async fn point(&self, step: &Step) -> Ended {
        Ok(self.app.point(step.shape).await?)
    }

    /// Reports wrong input, and ends the thread.
    pub fn defect(&mut self, step: &Step, message: impl ToString) -> Exit {
        let (message, bytes) = (message.to_string(), step.bytes.clone());
        let error = Error::other(&message);
        self.app.host().note(Defect { message, bytes });
        self.has_defect = true;
        error.into()
    }

    fn handles_errors(&self) -> bool {
        !self.has_defect && self.app.stack().handles_errors
    }

    /// Runs a method, a callback or a routine. It never ends in [`Exit::Return`].
    pub async fn call(&mut self, frame: &'a Frame) -> Ended {
        self.frame += 1;
        let mut ended = self.block(&frame.steps).await;
        // An unlock or a commit may stand in a branch that was never entered.
        if ended.is_err() && !self.held.is_empty() {
            ended = Box::pin(self.release_all(&frame.unlocks, ended)).await;
        }
        if self.has_scope(0) {
            ended = Box::pin(self.close_scopes(0, ended)).await;
        }
        self.frame -= 1;
        match ended {
            Err(Exit::Return) => Ok(()),
            ended => ended,
        }
    }

    fn block<'s>(&'s mut self, steps: &'a [Step]) -> LocalBoxFuture<'s, Ended> {
        Box::pin(async move {
            let mut ended = Ok(());
            for step in steps {
                if let (Some(condition), Ok(())) = (&step.condition, &ended) {
                    match self.evaluate(condition) {
                        Ok(value) if value.is_true() => {}
                        Ok(_) => continue,
                        Err(error) => ended = Err(error.into()),
                    }
                }
                if ended.is_ok()
                    || matches!(step.action, Action::Commit { .. } | Action::Unlock { .. })
                {
                    self.visit(step.site, Visit::Reaches);
                }
                ended = match &step.action {
                    Action::Commit { depth } => self.commit(step, *depth, ended).await,
                    // As in a `finally`, its error takes the place of what was under way.
                    Action::Unlock { pair, key } => self.unlock(*pair, key).await.and(ended),
                    _ if ended.is_err() => ended,
                    _ => self.act(step).await,
                };
            }
            ended
        })
    }

    /// The rarer steps are boxed, or every block would carry room for the largest.
    async fn act(&mut self, step: &'a Step) -> Ended {
        self.steps += 1;
        if self.steps > STEPS_MAX {
            return Err(self.defect(step, format!("a request takes at most {STEPS_MAX} steps")));
        }
        match &step.action {
            Action::Enter => {}
            Action::Sql(sql) => {
                // Nothing is sent yet, but the code that changes an entity can fail as any work can.
                if sql.deferred.is_some() {
                    self.point(step).await?;
                }
                self.sql(sql).await?
            }
            Action::Flush => Box::pin(self.flush()).await?,
            Action::Redis { words, into } => self.redis(step, words, into).await?,
            Action::Lua(script, into) => Box::pin(self.lua(step, script, into)).await?,
            Action::Lock(lock) => self.lock(lock).await?,
            Action::Begin(begin) => self.begin(begin).await?,
            Action::Callback(callback) => self.register(callback)?,
            Action::Work(span) => {
                self.point(step).await?;
                self.app.spend(*span).await?;
            }
            Action::Set(assignments) => {
                if assignments
                    .iter()
                    .any(|(variable, _)| matches!(variable, Variable::Process(_)))
                {
                    // Another thread may get in between an earlier look at the variable and this.
                    self.app.host().hold_up().await?;
                }
                for (variable, expression) in assignments {
                    self.set(*variable, self.evaluate(expression)?);
                }
            }
            Action::RefuseIf(condition, refusal, site) => {
                if !self.app.stack().is_unprotected && self.evaluate(condition)?.is_true() {
                    self.visit(*site, Visit::Reaches);
                    return Err(Error::Refused(refusal.clone()).into());
                }
            }
            Action::Respond(value) => {
                let value = self.evaluate(value)?;
                self.app.host().note(Responds(value.clone()));
                self.results.responses.push(value);
            }
            Action::Branch {
                condition,
                then,
                otherwise,
            } => {
                let is_true = self.evaluate(condition)?.is_true();
                self.block(if is_true { then } else { otherwise }).await?;
            }
            Action::ForEach {
                list,
                columns,
                body,
            } => self.for_each(step, *list, columns, body).await?,
            Action::Call(frame) => Box::pin(self.call(frame)).await?,
            Action::Return => return Err(Exit::Return),
            Action::Throw { name, is_checked } => {
                let (name, is_checked) = (name.clone(), *is_checked);
                return Err(Error::Thrown { name, is_checked }.into());
            }
            Action::Rethrow => {
                let caught = self.handling.last().expect("`rethrow` stands in a catch");
                return Err(Exit::Throw(caught.clone()));
            }
            Action::Try(blocks) => Box::pin(self.attempt(blocks)).await?,
            Action::Retry(retry) => Box::pin(self.retry(retry)).await?,
            Action::Async(frame, locks) => self.fork(step, frame, locks)?,
            Action::Publish(publish) => Box::pin(self.publish(step, publish)).await?,
            Action::Effect { name, subject } => {
                Box::pin(self.effect(step, name, subject.as_ref())).await?
            }
            Action::Asks { user, place } => {
                let number =
                    |bound| Ok::<_, Error>(self.evaluate(bound)?.as_int().expect("ids are whole"));
                self.app.asks(number(user)?, number(place)?);
            }
            Action::Native(nth) => self.natives[*nth]().await?,
            Action::Commit { .. } | Action::Unlock { .. } => {
                unreachable!("a block runs these itself")
            }
        }
        Ok(())
    }

    async fn for_each(
        &mut self,
        step: &Step,
        list: ListSlot,
        columns: &[Variable],
        body: &'a [Step],
    ) -> Ended {
        let rows = self.variables.list(list).clone();
        if rows.len() > TURNS_MAX as usize {
            return Err(self.defect(step, format!("a loop has at most {TURNS_MAX} turns")));
        }
        for row in rows.iter() {
            for (column, value) in columns.iter().zip(row.iter()) {
                self.set(*column, value.clone());
            }
            self.block(body).await?;
        }
        Ok(())
    }

    async fn attempt(
        &mut self,
        Try {
            body,
            catches,
            finally,
        }: &'a Try,
    ) -> Ended {
        let mut ended = self.block(body).await;
        if let Err(Exit::Throw(exception)) = &ended
            && let Some(handler) = exception.nearest(catches).filter(|_| self.handles_errors())
        {
            self.caught(exception);
            self.handling.push(exception.clone());
            // Once `throw` has failed the work, its handler is the clean-up.
            let is_clean_up = exception.error == Error::Host(Failure::Thrown);
            let _marked = is_clean_up.then(|| CleaningUp::new(self.app));
            ended = self.block(handler).await;
            self.handling.pop();
        }
        let _marked = CleaningUp::new(self.app);
        self.block(finally).await.and(ended)
    }

    fn caught(&mut self, exception: &Exception) {
        self.reset_redis();
        self.app.host().note(Life::Catches(exception.error.clone()));
    }

    async fn retry(&mut self, retry: &'a Retry) -> Ended {
        let mut backoff = retry.backoff;
        let before = (self.results.responses.len(), self.results.unused.len());
        for tries in 1.. {
            self.results.responses.truncate(before.0);
            self.results.unused.truncate(before.1);
            let ended = self.block(&retry.body).await;
            if tries == retry.tries || !self.handles_errors() {
                return ended;
            }
            match (&ended, &retry.until) {
                (Err(Exit::Throw(exception)), _) if exception.is_any_of(&retry.on) => {
                    self.caught(exception)
                }
                (Ok(()), Some(until)) if !self.evaluate(until)?.is_true() => {}
                _ => return ended,
            }
            if !backoff.max.is_zero() {
                let host = self.app.host();
                host.sleep(host.jitter("backoff", backoff)).await?;
            }
            let longer = |pause: std::time::Duration| {
                pause.saturating_mul(retry.multiplier).min(DURATION_MAX)
            };
            backoff = Span {
                min: longer(backoff.min),
                max: longer(backoff.max),
            };
        }
        unreachable!("the tries are counted")
    }
}

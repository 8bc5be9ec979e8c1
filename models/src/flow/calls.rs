//! The steps that call MySQL and Redis.

use std::pin::pin;

use locklab_sim::Failure;

use super::exception::{Ended, Exit, Source};
use super::interpreter::Interpreter;
use super::notes::{Visit, WritesKey};
use super::tree::{Destination, Script, SiteId, SqlStep, Step};
use super::variables::{ListSlot, Template, Variable};
use crate::error::{Error, Result};
use crate::lua::Progress;
use crate::notes::Hazard;
use crate::servers::database::{ErrorClass, sqlstate};
use crate::servers::mysql::{self, Params, Row, Rows, Statement, Value};
use crate::servers::redis::{Command, Reply, Word, command};

impl<'a> Interpreter<'a> {
    pub(super) async fn sql(&mut self, step: &'a SqlStep) -> Ended {
        let params = self.variables.params(self.place(), &step.query);
        if step.deferred.is_some() {
            return Box::pin(self.defer(step, params)).await;
        }
        if self.must_flush_before(step.query.statement) {
            Box::pin(self.flush()).await?;
        }
        let entity = step
            .entity
            .as_deref()
            .map(|entity| (entity, params.clone()));
        let statement = step.entity.as_ref().and_then(|entity| entity.whole_row());
        match self
            .send(step, statement.unwrap_or(step.query.statement), params)
            .await?
        {
            mysql::Reply::Rows(mut rows) => {
                if let Some((entity, params)) = entity {
                    rows = self.load(entity, &params, &rows)?;
                }
                if let Some(changed) = step.changed {
                    self.set(changed, Value::Int(rows.len() as i64));
                }
                for (nth, variable) in step.results.iter().enumerate() {
                    self.set(
                        *variable,
                        rows.first().map_or(Value::Null, |row| row[nth].clone()),
                    );
                }
                if step.takes_named_lock && rows[0][0] == Value::Int(0) {
                    self.app.host().note(Hazard::LockTimeout);
                }
                self.note_if_unused(step.site, || rows.clone());
                self.keep(step.rows, || rows);
            }
            mysql::Reply::Done {
                matched,
                generated_key,
                ..
            } => {
                let values = [
                    Value::Int(matched as i64),
                    generated_key.map_or(Value::Null, Value::Int),
                ];
                for (variable, value) in step.results.iter().zip(values) {
                    self.set(*variable, value);
                }
            }
            mysql::Reply::Error(_) => unreachable!("the client turns an error into an exception"),
        }
        Ok(())
    }

    fn note_if_unused(&mut self, site: Option<SiteId>, rows: impl FnOnce() -> Rows) {
        if let Some(site) = site.filter(|site| self.flow.unused_reads.contains(site)) {
            self.results.unused.push((site, rows()));
        }
    }

    fn keep(&mut self, destination: Option<(ListSlot, Variable)>, rows: impl FnOnce() -> Rows) {
        if let Some((list, count)) = destination {
            let rows = rows();
            self.set(count, Value::Int(rows.len() as i64));
            *self.variables.list(list) = rows;
        }
    }

    pub(super) async fn send(
        &mut self,
        step: &SqlStep,
        statement: Statement,
        params: Params,
    ) -> Result<mysql::Reply, Exit> {
        let reply = match self.unit_of_work().and_then(|work| work.deadline) {
            Some(deadline) => Box::pin(self.execute_by(deadline, statement, params)).await,
            None => self.app.execute(statement, params).await,
        };
        match &reply {
            Ok(reply) if step.is_versioned && reply.count() == 0 => {
                return Err(Error::VersionConflict.into());
            }
            Ok(reply) if statement.writes() || matches!(reply, mysql::Reply::Done { .. }) => {
                self.visit(step.site, Visit::Passes);
                let has_written = statement.has_written(reply);
                match self.unit_of_work() {
                    Some(work) => work.has_written |= has_written,
                    None => self.took_effect |= has_written && !self.app.is_in_transaction(),
                }
            }
            Err(Error::Sql(code))
                if !matches!(code.class(), ErrorClass::Mistake | ErrorClass::Other)
                    || *code == sqlstate::TRANSACTION_ABORTED => {}
            Err(error @ Error::Sql(_)) if statement.writes() && !error.is_from_waiting() => {
                self.visit(step.site, Visit::IsRejected);
            }
            _ => {}
        }
        reply.map_err(|error| Source::Mysql.throws(error))
    }

    /// Spring runs no timer. It looks at the deadline before each statement, and gives that what is left.
    async fn execute_by(
        &self,
        deadline: locklab_sim::Wall,
        statement: Statement,
        params: Params,
    ) -> Result<mysql::Reply> {
        let host = self.app.host();
        let left = (deadline - host.now().wall).as_millis().div_ceil(1000) as u64;
        let execute = pin!(async { Ok(self.app.execute(statement, params).await) });
        let reply = match left {
            0 => Err(Failure::TimedOut),
            _ => {
                host.timeout(std::time::Duration::from_secs(left), execute)
                    .await
            }
        };
        reply.unwrap_or_else(|_| {
            self.app.set_rollback_only();
            Err(Error::TransactionTimeout)
        })
    }

    fn words(&self, templates: &[Template]) -> Result<Vec<Word>> {
        let word = |template| Ok(self.variables.fill(self.place(), template)?.into());
        templates.iter().map(word).collect()
    }

    pub(super) async fn redis(
        &mut self,
        step: &Step,
        words: &[Template],
        into: &'a Destination,
    ) -> Ended {
        self.point(step).await?;
        let command = Box::new(Command::new(self.words(words)?));
        command.check().map_err(|error| self.defect(step, error))?;
        let name = command.name();
        self.redis_is_primed |= matches!(name, Some("WATCH" | "MULTI"));
        let reply = self.call_redis(step, command).await?;
        match name {
            Some("MULTI") => self.queued = Some(Vec::new()),
            Some("EXEC" | "DISCARD") => {
                self.redis_is_primed = false;
                let replies = if let Reply::List(replies) = &reply {
                    &replies[..]
                } else {
                    &[]
                };
                for (nth, into) in self.queued.take().into_iter().flatten().enumerate() {
                    match replies.get(nth) {
                        Some(Reply::Error(line)) => {
                            return Err(Source::Redis.throws(Error::Other(line.clone())));
                        }
                        own => self.store(into, own.unwrap_or(&Reply::Nil)),
                    }
                }
                self.store(into, &reply);
            }
            _ => {
                self.note_if_unused(step.site, || rows_of(&reply));
                self.store_or_queue(into, &reply);
            }
        }
        Ok(())
    }

    pub(super) async fn lua(
        &mut self,
        step: &Step,
        script: &Script,
        into: &'a Destination,
    ) -> Ended {
        self.point(step).await?;
        let (keys, args) = (self.words(&script.keys)?, self.words(&script.args)?);
        if !self.app.stack().is_unprotected || self.queued.is_some() {
            let reply = self
                .call_redis(step, Box::new(script.lua.command(keys, args)))
                .await?;
            self.store_or_queue(into, &reply);
            return Ok(());
        }
        // A script's protection is that nothing comes between its calls.
        let mut replies = Vec::new();
        loop {
            match script.lua.step(&keys, &args, &replies) {
                Progress::Calls(command) => {
                    replies.push(self.call_redis(step, Box::new(command)).await?)
                }
                Progress::Returns(reply) => {
                    self.store(into, &reply);
                    return Ok(());
                }
            }
        }
    }

    async fn call_redis(&mut self, step: &Step, command: Box<Command>) -> Result<Reply, Exit> {
        if self.app.stack().shares_redis_connection {
            // One connection answers in order, so only this lets a thread fall behind another.
            self.app.host().hold_up().await?;
        }
        if !command.is_read() {
            self.took_effect = true;
            let first = command.words().get(1..2).unwrap_or_default();
            for key in command.lua_script().map_or(first, |(_, keys, _)| keys) {
                self.app.host().note(WritesKey(key.clone()));
            }
        }
        let reply = self
            .app
            .lettuce_on(self.app.client_of_steps(), command)
            .await;
        let seen = match &reply {
            Err(Error::Other(line)) => &Reply::Error(line.clone()),
            Err(_) => &Reply::Nil,
            Ok(reply) => reply,
        };
        if let Some(reason) = seen.beyond_the_model() {
            return Err(self.defect(step, reason));
        }
        reply.map_err(|error| Source::Redis.throws(error))
    }

    /// Inside MULTI a command's reply comes with that of the EXEC.
    fn store_or_queue(&mut self, into: &'a Destination, reply: &Reply) {
        match &mut self.queued {
            Some(queued) => queued.push(into),
            None => self.store(into, reply),
        }
    }

    fn store(&mut self, into: &Destination, reply: &Reply) {
        let elements = elements_of(reply);
        for (nth, variable) in into.variables.iter().enumerate() {
            self.set(*variable, elements.get(nth).map_or(Value::Null, value_of));
        }
        self.keep(into.rows, || rows_of(reply));
    }

    /// As Spring's template does, before a connection goes back to its pool.
    pub(super) fn reset_redis(&mut self) {
        if std::mem::take(&mut self.redis_is_primed) {
            self.queued = None;
            self.app.client_of_steps().post(command!["DISCARD"]);
            self.app.client_of_steps().post(command!["UNWATCH"]);
        }
    }
}

fn elements_of(reply: &Reply) -> &[Reply] {
    match reply {
        Reply::List(items) => items,
        Reply::Nil => &[],
        single => std::slice::from_ref(single),
    }
}

fn rows_of(reply: &Reply) -> Rows {
    let row = |element| Row::from_iter([value_of(element)]);
    elements_of(reply).iter().map(row).collect()
}

/// A reply as a variable. Whole numbers become numbers, so that "9" is less than "10". A list gives its
/// first element.
pub fn value_of(reply: &Reply) -> Value {
    match reply {
        Reply::Ok => "OK".into(),
        Reply::Int(number) => (*number).into(),
        Reply::Status(text) | Reply::Text(text) => Word::from(text)
            .as_int()
            .map_or_else(|| text.clone().into(), Value::Int),
        Reply::Bytes(bytes) => bytes.escape_ascii().to_string().as_str().into(),
        Reply::List(items) => items.first().map_or(Value::Null, value_of),
        Reply::Nil | Reply::Error(_) | Reply::Message { .. } => Value::Null,
    }
}

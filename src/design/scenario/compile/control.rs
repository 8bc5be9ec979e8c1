//! Blocks, and the steps that steer: branches, loops, methods, errors, callbacks and async work.

use std::sync::Arc;

use locklab_models::flow::{
    Action, Block, Callback, ErrorKind, Frame, Moment, Publish, Retry, Step, TURNS_MAX, Try,
};
use locklab_models::nearest::suggest;
use locklab_models::{Refusal, settings};
use locklab_sim::{Span, shape_of};

use super::super::flaw::{At, Flaw, at_most};
use super::super::outline::Access;
use super::super::syntax::{self, Steps, Text, in_order};
use super::super::unconfirmed::Doubt;
use super::Compiler;

pub(crate) const STEPS_MAX: usize = 1000;
/// Of the whole file, with a method's steps counted at each call.
const ALL_STEPS_MAX: usize = 20_000;
/// Of blocks and calls.
const DEPTH_MAX: usize = 24;

/// Whether no step after these is reached.
fn exits(steps: &Steps) -> bool {
    let leaves = |step: &syntax::Step| {
        step.returns.is_some() || step.throw.is_some() || step.rethrow.is_some()
    };
    steps
        .iter()
        .any(|step| step.condition.is_none() && leaves(step))
}

fn only_true(flag: &At<bool>, action: Action) -> Result<Action, Flaw> {
    if !**flag {
        return Err(flag.flaw("this key is always true. To skip a step, give it an `if`"));
    }
    Ok(action)
}

impl<'a> Compiler<'a, '_> {
    /// `path` names the steps, each of which adds its own place to it.
    pub(super) fn frame(&mut self, steps: &'a Steps, path: &str) -> Result<Frame, Flaw> {
        let (scopes, unlocks) = (
            std::mem::take(&mut self.pairs.open.scopes),
            std::mem::take(&mut self.unlocks),
        );
        let transactions = self.pairs.open.transactions.clone();
        let steps = self.block(steps, path)?;
        (self.pairs.open.scopes, self.pairs.open.transactions) = (scopes, transactions);
        let unlocks = std::mem::replace(&mut self.unlocks, unlocks);
        Ok(Frame { steps, unlocks })
    }

    fn block(&mut self, steps: &'a Steps, path: &str) -> Result<Block, Flaw> {
        at_most(STEPS_MAX, "steps in a list", steps)?;
        let mut block = self.entrance();
        self.depth += 1;
        for (nth, written) in steps.iter().enumerate() {
            self.needs.steps += 1;
            if self.depth > DEPTH_MAX {
                return Err(written.flaw(format!("steps and calls nest at most {DEPTH_MAX} deep")));
            }
            if self.needs.steps > ALL_STEPS_MAX {
                return Err(written.flaw(format!(
                    "a file has at most {ALL_STEPS_MAX} steps, a method's counted at each call"
                )));
            }
            let kind = written
                .kind()
                .map_err(|complaint| written.flaw(complaint))?;
            let path = format!("{path} {nth}");
            let step =
                self.step_site((kind, nth), written.bytes(), |own| own.step(written, &path))?;
            if let Some(span) = self.extra_work_before(&step.action)? {
                block.push(Step {
                    action: Action::Work(span),
                    condition: None,
                    shape: step.shape,
                    bytes: written.bytes(),
                    site: None,
                });
            }
            let mut place = block.len();
            if matches!(&step.action, Action::Unlock { pair, .. } if self.released_inside.contains(pair))
            {
                place -= block
                    .iter()
                    .rev()
                    .take_while(|step| matches!(step.action, Action::Commit { .. }))
                    .count();
            }
            block.insert(place, step);
        }
        self.depth -= 1;
        Ok(block)
    }

    fn step(&mut self, written: &'a At<syntax::Step>, path: &str) -> Result<Step, Flaw> {
        self.site().is_said_unreachable |= written.unreachable == Some(true);
        self.site().has_unknown_values = written.doubt() == Some(Doubt::Values);
        // It is read first, since it cannot see what its own step sets.
        let condition = written
            .condition
            .as_ref()
            .filter(|_| written.then.is_none());
        Ok(Step {
            condition: condition.map(|text| self.expression(text)).transpose()?,
            action: self.action(written, path)?,
            shape: shape_of(path),
            bytes: written.bytes(),
            site: self.counted_site(),
        })
    }

    fn action(&mut self, written: &'a At<syntax::Step>, path: &str) -> Result<Action, Flaw> {
        use syntax::Step as S;
        match &**written {
            _ if written.kind() == Ok("unconfirmed") => Ok(Action::Enter),
            S {
                sql: Some(text), ..
            } => self.sql(written, text),
            S {
                redis: Some(words), ..
            } => self.redis(written, words),
            S { lua: Some(_), .. }
            | S {
                lua_file: Some(_), ..
            } => self.lua(written),
            S {
                lock: Some(name), ..
            } => self.lock(written, name),
            S {
                unlock: Some(key), ..
            } => self.unlock(key),
            S {
                begin: Some(text), ..
            } => self.begin(written, text),
            S {
                commit: Some(flag), ..
            } => self.commit(written, flag),
            S {
                flush: Some(flag), ..
            } => only_true(flag, Action::Flush),
            S {
                after_commit: Some(steps),
                ..
            } => self.callback(written, Moment::AfterCommit, steps, path),
            S {
                after_completion: Some(steps),
                ..
            } => self.callback(written, Moment::AfterCompletion, steps, path),
            S {
                work: Some(span), ..
            } => {
                let span = self.source.params.parse(span, settings::span)?;
                self.plan.allow_for(span.max);
                Ok(Action::Work(span))
            }
            S {
                set: Some(table), ..
            } => {
                let mut assignments = Vec::new();
                for (name, text) in in_order(table) {
                    let value = self.expression(text)?;
                    assignments.push((
                        self.names
                            .declare(name)
                            .map_err(|complaint| name.flaw(complaint))?,
                        value,
                    ));
                }
                Ok(Action::Set(assignments))
            }
            S {
                refuse_if: Some(text),
                because,
                ..
            } => {
                let reason = because.as_deref().unwrap_or(text.trim());
                let known = [Refusal::Full, Refusal::Duplicate]
                    .into_iter()
                    .find(|known| known.to_string() == reason);
                Ok(Action::RefuseIf(
                    self.expression(text)?,
                    known.unwrap_or(Refusal::Other(reason.into())),
                    self.list_site("refuses", |own| own.counted_site()),
                ))
            }
            S {
                respond: Some(text),
                ..
            } if self.has_a_caller => Ok(Action::Respond(self.expression(text)?)),
            S {
                respond: Some(text),
                ..
            } => Err(text.flaw(
                "only a request's own thread has a caller to respond to. Write an `effect` here",
            )),
            S {
                then: Some(then), ..
            } => self.branch(written, then, path),
            S {
                for_each: Some(name),
                ..
            } => {
                let (list, columns) = self
                    .names
                    .list(name)
                    .map_err(|complaint| name.flaw(complaint))?;
                Ok(Action::ForEach {
                    list,
                    columns,
                    body: self.body(written, path)?,
                })
            }
            S {
                call: Some(name), ..
            } => self.call(name, path),
            S {
                returns: Some(flag),
                ..
            } => only_true(flag, Action::Return),
            S {
                throw: Some(name),
                checked,
                ..
            } => self.throw(name, *checked == Some(true)),
            S {
                rethrow: Some(flag),
                ..
            } if self.is_in_a_catch => only_true(flag, Action::Rethrow),
            S {
                rethrow: Some(flag),
                ..
            } => Err(flag.flaw("`rethrow` stands in a `catch`")),
            S {
                attempt: Some(body),
                ..
            } => self.attempt(written, body, path),
            S {
                retry: Some(tries), ..
            } => self.retry(written, tries, path),
            S {
                forked: Some(steps),
                ..
            } => self.fork(steps, path),
            S {
                publish: Some(topic),
                ..
            } => self.publish(written, topic),
            S {
                effect: Some(name),
                subject,
                ..
            } => {
                self.site().access = Access::Sends;
                let subject = subject
                    .as_ref()
                    .map(|text| self.expression(text))
                    .transpose()?;
                Ok(Action::Effect {
                    name: name.as_str().into(),
                    subject,
                })
            }
            _ => unreachable!("the keys have been checked"),
        }
    }

    fn body(&mut self, written: &'a At<syntax::Step>, path: &str) -> Result<Block, Flaw> {
        let body = written
            .body
            .as_ref()
            .ok_or_else(|| written.flaw("this step needs `do = [...]`"))?;
        self.list_site("do", |own| own.block(body, path))
    }

    /// Compiles blocks of which one runs, each from what is open now. With no steps, nothing changes.
    fn alternatives(
        &mut self,
        blocks: &[(String, Option<&'a Steps>)],
        path: &str,
    ) -> Result<Vec<Block>, Flaw> {
        let (before, mut after, mut compiled) = (
            self.pairs.open.clone(),
            None::<super::pairs::Open>,
            Vec::new(),
        );
        for (nth, (key, steps)) in blocks.iter().enumerate() {
            self.pairs.open = before.clone();
            compiled.push(steps.map_or(Ok(Block::new()), |steps| {
                self.list_site(key, |own| own.block(steps, &format!("{path}/{nth}")))
            })?);
            if !steps.is_some_and(exits) {
                after.get_or_insert_default().merge(self.pairs.open.clone());
            }
        }
        self.pairs.open = after.unwrap_or(before);
        Ok(compiled)
    }

    fn branch(
        &mut self,
        written: &'a At<syntax::Step>,
        then: &'a Steps,
        path: &str,
    ) -> Result<Action, Flaw> {
        let condition = written
            .condition
            .as_ref()
            .ok_or_else(|| written.flaw("`then` needs an `if`"))?;
        let condition = self.expression(condition)?;
        let blocks = [
            ("then".into(), Some(then)),
            ("else".into(), written.otherwise.as_ref()),
        ];
        let mut blocks = self.alternatives(&blocks, path)?;
        Ok(Action::Branch {
            condition,
            otherwise: blocks.remove(1),
            then: blocks.remove(0),
        })
    }

    fn call(&mut self, name: &Text, path: &str) -> Result<Action, Flaw> {
        let methods = &self.source.file.method;
        let named = |(_, method): &(_, &At<syntax::Method>)| method.name.eq_ignore_ascii_case(name);
        let Some((nth, method)) = methods.iter().enumerate().find(named) else {
            let hint = suggest(name, methods.iter().map(|method| method.name.as_str()));
            return Err(name.flaw(format!("there is no [[method]] of this name.{hint}")));
        };
        if self.callers.contains(&method.name.as_str()) {
            return Err(name.flaw("a method cannot call itself, directly or through others. For a loop, use `retry` or `for_each`"));
        }
        self.site().method = Some(nth);
        self.callers.push(&method.name);
        let frame = self.frame(&method.steps, path)?;
        self.callers.pop();
        Ok(Action::Call(frame))
    }

    fn throw(&mut self, name: &Text, is_checked: bool) -> Result<Action, Flaw> {
        if name.trim().is_empty() || name.eq_ignore_ascii_case("any") {
            return Err(name.flaw("an error needs a name of its own"));
        }
        Ok(Action::Throw {
            name: self.error_kind(name)?.0,
            is_checked,
        })
    }

    /// A name that nothing throws would never match, and is a misspelling.
    pub(super) fn error_kind(&self, name: &Text) -> Result<ErrorKind, Flaw> {
        let all = self.source.file.all_steps();
        let thrown = all
            .iter()
            .filter_map(|step| Some(step.throw.as_ref()?.as_str()));
        let known = ErrorKind::BUILT_IN.into_iter().chain(thrown);
        let found = known.clone().find(|known| known.eq_ignore_ascii_case(name));
        found.map(|known| ErrorKind(known.into())).ok_or_else(|| {
            let (hint, own) = (suggest(name, known), ErrorKind::BUILT_IN.join(", "));
            name.flaw(format!("no step throws an error of this kind.{hint} Beside those of `throw` there are: {own}"))
        })
    }

    fn attempt(
        &mut self,
        written: &'a At<syntax::Step>,
        body: &'a Steps,
        path: &str,
    ) -> Result<Action, Flaw> {
        if written.catch.is_none() && written.finally.is_none() {
            return Err(written.flaw("`try` needs a `catch` or a `finally`"));
        }
        let body = self.list_site("try", |own| own.block(body, path))?;
        let handlers = written.catch.as_ref().map(in_order).unwrap_or_default();
        let kinds = handlers
            .iter()
            .map(|(kind, _)| self.error_kind(kind))
            .collect::<Result<Vec<_>, _>>()?;
        let paths: Vec<_> = handlers
            .iter()
            .map(|(kind, steps)| (format!("catch {}", kind.as_str()), Some(*steps)))
            .chain([(String::new(), None)])
            .collect();
        let was_in_a_catch = std::mem::replace(&mut self.is_in_a_catch, true);
        let catches = kinds
            .into_iter()
            .zip(self.alternatives(&paths, path)?)
            .collect();
        self.is_in_a_catch = was_in_a_catch;
        let finally = written.finally.as_ref().map(|steps| {
            self.list_site("finally", |own| {
                own.block(steps, &format!("{path} finally"))
            })
        });
        Ok(Action::Try(Try {
            body,
            catches,
            finally: finally.transpose()?.unwrap_or_default(),
        }))
    }

    fn retry(
        &mut self,
        written: &'a At<syntax::Step>,
        tries: &At<syntax::Scalar>,
        path: &str,
    ) -> Result<Action, Flaw> {
        let on = written
            .on
            .iter()
            .flatten()
            .map(|kind| self.error_kind(kind))
            .collect::<Result<Vec<_>, _>>()?;
        if on.is_empty() && written.until.is_none() {
            return Err(
                written.flaw("`retry` needs `on = [\"KIND\"]`, or `until = \"EXPRESSION\"`")
            );
        }
        let backoff = self
            .optional(&written.backoff, settings::span)?
            .unwrap_or(Span::ZERO);
        let tries = self
            .source
            .params
            .parse(tries, settings::count::<1, TURNS_MAX>)?;
        self.plan.allow_for(backoff.max.saturating_mul(tries));
        let outer = self.tries;
        self.tries = outer.saturating_mul(if on.is_empty() { 1 } else { tries });
        self.plan.expect_tries(self.tries);
        let body = self.body(written, path)?;
        self.tries = outer;
        Ok(Action::Retry(Retry {
            tries,
            on,
            backoff,
            multiplier: self
                .optional(&written.multiplier, settings::count::<1, 100>)?
                .unwrap_or(1),
            body,
            until: written
                .until
                .as_ref()
                .map(|text| self.expression(text))
                .transpose()?,
        }))
    }

    fn callback(
        &mut self,
        written: &At<syntax::Step>,
        moment: Moment,
        steps: &'a Steps,
        path: &str,
    ) -> Result<Action, Flaw> {
        if self.pairs.open.transactions.is_empty() {
            return Err(written.flaw("a callback is registered inside its transaction: put it between `begin` and `commit`"));
        }
        // It runs later, when the error that a `catch` around it has caught is gone.
        let was_in_a_catch = std::mem::take(&mut self.is_in_a_catch);
        let key = self.site().key.clone();
        // Its transaction is over by then, though its `begin` is still open.
        let transactions = self.pairs.open.transactions.clone();
        self.pairs.open.transactions.fill(None);
        let status = self.only_variable(written, "a callback sets one variable: the status")?;
        let frame = self.list_site(&key, |own| own.frame(steps, path))?;
        self.pairs.open.transactions = transactions;
        self.is_in_a_catch = was_in_a_catch;
        Ok(Action::Callback(Callback {
            moment,
            frame,
            status,
        }))
    }

    fn fork(&mut self, steps: &'a Steps, path: &str) -> Result<Action, Flaw> {
        use std::mem::take;
        let own = self.pairs.fork();
        let mut pairs = std::mem::replace(&mut self.pairs, own);
        let outer = (
            take(&mut self.released_inside),
            take(&mut self.is_in_a_catch),
            take(&mut self.has_a_caller),
        );
        let frame = self.list_site("async", |own| own.frame(steps, path))?;
        let handed_over = pairs.join(take(&mut self.pairs))?;
        self.pairs = pairs;
        (self.released_inside, self.is_in_a_catch, self.has_a_caller) = outer;
        Ok(Action::Async(Arc::new(frame), handed_over))
    }

    fn publish(&mut self, written: &syntax::Step, topic: &Text) -> Result<Action, Flaw> {
        self.site().access = Access::Sends;
        let topic = topic.to_lowercase().into();
        let mut values = Vec::new();
        for (name, text) in written.with.as_ref().map(in_order).unwrap_or_default() {
            values.push((name.to_lowercase().into(), self.expression(text)?));
        }
        let key = written.key.as_ref().map(|text| self.expression(text));
        Ok(Action::Publish(Publish {
            topic,
            key: key.transpose()?,
            values,
            waits: self
                .optional(&written.wait, settings::flag)?
                .unwrap_or(true),
        }))
    }
}

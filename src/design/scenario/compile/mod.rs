//! Checks a file's steps and resolves their names, into the tree that the interpreter runs.

mod calls;
mod control;
mod locking;
mod pairs;
mod sites;

use std::collections::BTreeMap;
use std::sync::Arc;

use locklab_models::flow::{self, Ack, Draw, PairId, Routine, SiteId, Trigger};
use locklab_models::nearest::suggest;
use locklab_models::servers::mysql::{SqlServer, Statement};
use locklab_models::settings::{self, one_of};
use locklab_models::{AnyLock, Plan};
use locklab_sim::{Span, shape_of};

pub(crate) use self::control::STEPS_MAX;
use self::pairs::Pairs;
use super::flaw::{At, Flaw};
use super::names::Names;
use super::outline::Outline;
use super::params::Params;
use super::syntax::{self, File, Scalar, Steps, Text};

const DRAWS_MAX: usize = 64;

/// A lock, or the strategy `none`.
pub(crate) type Strategy = Option<Arc<dyn AnyLock>>;

/// What compiling reads.
pub(super) struct Source<'a> {
    pub file: &'a File,
    /// The texts of the files that it names.
    pub includes: &'a BTreeMap<String, String>,
    pub mysql: &'a SqlServer,
    pub params: &'a Params,
    pub process_variables: &'a [String],
    /// If set, it takes the place of every lock step's lock.
    pub strategy: Option<Strategy>,
    /// A built-in workload's steps have had their settings applied already.
    pub is_built_in: bool,
    /// Whether any step is `deferred`, so that the order of loading matters.
    pub defers: bool,
    /// The writes that say `versioned`.
    pub versioned: Vec<Statement>,
}

/// What all routines have asked for.
#[derive(Default)]
pub(super) struct Needs {
    /// In the order of the lock steps' `locker`.
    pub locks: Vec<(&'static str, Arc<dyn AnyLock>)>,
    pub outline: Outline,
    steps: usize,
    routines: usize,
}

/// Compiles one routine.
pub(super) struct Compiler<'a, 'p> {
    source: &'a Source<'a>,
    plan: &'a mut Plan<'p>,
    needs: &'a mut Needs,
    names: Names<'a>,
    pairs: Pairs<'a>,
    /// The pairs that the innermost frame unlocks.
    unlocks: Vec<PairId>,
    /// Those of locks that are released inside the transaction, wherever the unlock is written.
    released_inside: Vec<PairId>,
    /// The methods under way.
    callers: Vec<&'a str>,
    depth: usize,
    /// How often the step that is being compiled is tried if it keeps failing.
    tries: u32,
    /// The step or the list that is being compiled.
    site: Option<SiteId>,
    /// Whether its thread answers a request from outside.
    has_a_caller: bool,
    is_in_a_catch: bool,
    has_a_shared_lock: bool,
    /// Whether the time of the `work` setting is still to be placed, and whether that waits for a lock.
    extra_work: Option<bool>,
    /// The variables that are named after a function.
    implicit: Vec<String>,
}

impl<'a, 'p> Compiler<'a, 'p> {
    pub fn new(source: &'a Source<'a>, plan: &'a mut Plan<'p>, needs: &'a mut Needs) -> Self {
        Compiler {
            source,
            plan,
            needs,
            names: Names::new(source.params, source.process_variables),
            pairs: Pairs::default(),
            unlocks: Vec::new(),
            released_inside: Vec::new(),
            callers: Vec::new(),
            depth: 0,
            tries: 1,
            site: None,
            has_a_caller: false,
            is_in_a_catch: false,
            has_a_shared_lock: false,
            extra_work: None,
            implicit: Vec::new(),
        }
    }

    pub fn request(
        mut self,
        written: &'a syntax::Request,
        asks: Option<(&str, &str)>,
    ) -> Result<Routine, Flaw> {
        let mut draws = Vec::<Draw>::new();
        for ((name, values), is_tied) in in_groups(written)? {
            if is_tied && draws.last().map(|last| last.values.len()) != Some(values.len()) {
                return Err(values.flaw("lists that go `together` must be of one length"));
            }
            if draws.len() == DRAWS_MAX {
                return Err(name.flaw(format!("`with` has at most {DRAWS_MAX} variables")));
            }
            let slot = self
                .names
                .input(name)
                .map_err(|complaint| name.flaw(complaint))?;
            let held = values.iter().map(Scalar::value).collect::<Option<Vec<_>>>();
            let held = held.filter(|held| !held.is_empty());
            let values =
                held.ok_or_else(|| values.flaw("expected one or more values that SQL can hold"))?;
            draws.push(Draw {
                name: name.as_str().into(),
                slot,
                values,
                is_tied,
            });
        }
        let mut routine = self.routine(&written.name, Trigger::Request(draws), &written.steps)?;
        if let Some((user, place)) = asks {
            let (user, place) = (
                self.expression(&user.into())?,
                self.expression(&place.into())?,
            );
            let steps = &mut routine.frame.steps;
            let known = steps
                .iter()
                .take_while(|step| matches!(step.action, flow::Action::Set(_)))
                .count();
            steps.insert(
                known,
                flow::Step {
                    action: flow::Action::Asks { user, place },
                    condition: None,
                    shape: 0,
                    bytes: 0..0,
                    site: None,
                },
            );
        }
        Ok(routine)
    }

    pub fn consumer(mut self, written: &'a syntax::Consumer, group: u16) -> Result<Routine, Flaw> {
        let (topic, all) = (&written.topic, self.source.file.all_steps());
        let topics = || {
            all.iter()
                .filter_map(|step| Some((step.publish.as_ref()?, step)))
        };
        let publishers: Vec<_> = topics()
            .filter(|(own, _)| own.eq_ignore_ascii_case(topic))
            .collect();
        if publishers.is_empty() {
            let hint = suggest(topic, topics().map(|(own, _)| own.as_str()));
            return Err(topic.flaw(format!("no step publishes to this topic.{hint}")));
        }
        let mut fields = Vec::<(_, _)>::new();
        for name in publishers
            .iter()
            .flat_map(|(_, step)| step.with.iter().flat_map(BTreeMap::keys))
        {
            let key = name.to_lowercase().into();
            if fields.iter().all(|(known, _)| *known != key) {
                let slot = match self
                    .names
                    .declare(name)
                    .map_err(|complaint| name.flaw(complaint))?
                {
                    flow::Variable::Local(slot) => slot,
                    _ => return Err(name.flaw("a variable of [process] has this name")),
                };
                fields.push((key, slot));
            }
        }
        let ack = |text: &str| match text {
            // The default's earlier name.
            "after" => Ok(Ack::Batch),
            _ => one_of(
                text,
                &[
                    ("batch", Ack::Batch),
                    ("record", Ack::Record),
                    ("before", Ack::Before),
                ],
            ),
        };
        let attempts = |text: &str| match text {
            "forever" => Ok(None),
            _ => settings::count::<1, 100>(text).map(Some),
        };
        let attempts = self
            .optional(&written.attempts, attempts)?
            .unwrap_or(Some(10));
        self.tries = attempts.unwrap_or(1);
        self.plan.expect_tries(self.tries);
        let consumer = flow::Consumer {
            group,
            fields,
            attempts,
            ack: self.optional(&written.ack, ack)?.unwrap_or(Ack::Batch),
        };
        self.routine(&written.name, Trigger::Consumer(consumer), &written.steps)
    }

    pub fn job(mut self, written: &'a syntax::Job) -> Result<Routine, Flaw> {
        let on = |text: &str| one_of(text, &[("every-process", true), ("one-process", false)]);
        let job = flow::Job {
            every: self
                .source
                .params
                .parse(&written.every, settings::positive_duration)?,
            ticks: self
                .optional(&written.ticks, settings::count::<1, 1000>)?
                .unwrap_or(3),
            tick: self.names.input("tick").map_err(|_| {
                written
                    .name
                    .flaw("a job has the variable `tick`, so [params] cannot")
            })?,
            is_in_every_process: self.optional(&written.on, on)?.unwrap_or(true),
        };
        self.plan.allow_for(job.every.saturating_mul(job.ticks));
        self.routine(&written.name, Trigger::Job(job), &written.steps)
    }

    fn routine(
        &mut self,
        name: &Text,
        trigger: Trigger,
        steps: &'a At<Steps>,
    ) -> Result<Routine, Flaw> {
        if steps.is_empty() {
            return Err(steps.flaw("there must be at least one step"));
        }
        let all = self.source.file.steps_under(steps);
        let mut locks = all.iter().filter_map(|step| step.lock.as_ref()).peekable();
        self.extra_work = Some(locks.peek().is_some()).filter(|_| !self.source.is_built_in);
        self.has_a_shared_lock =
            locks.any(|name| locking::entry(name).is_ok_and(|entry| entry.is_shared));
        self.has_a_caller = matches!(trigger, Trigger::Request(_));
        self.names.clock = shape_of(name);
        let frame = self.frame(steps, name)?;
        std::mem::take(&mut self.pairs).finish()?;
        self.needs.routines += 1;
        Ok(Routine {
            name: name.as_str().into(),
            trigger,
            variables: self.names.first_values(),
            lists: self.names.list_count(),
            frame,
        })
    }

    fn optional<T>(
        &self,
        written: &Option<At<impl ToString>>,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Flaw> {
        written
            .as_ref()
            .map(|written| self.source.params.parse(written, parse))
            .transpose()
    }

    /// The `work` setting's time falls between the read and the write: before the first write under the
    /// first lock, or failing that before its unlock.
    fn extra_work_before(&mut self, action: &flow::Action) -> Result<Option<Span>, Flaw> {
        match (action, self.extra_work) {
            (flow::Action::Lock(_), Some(true)) => self.extra_work = Some(false),
            (flow::Action::Sql(sql), _) if !sql.query.statement.writes() => {}
            (flow::Action::Sql(_) | flow::Action::Unlock { .. }, Some(false)) => {
                self.extra_work = None;
                return Ok(Some(self.plan.work()?).filter(|span| !span.max.is_zero()));
            }
            _ => {}
        }
        Ok(None)
    }
}

type Listed<'a> = (&'a Text, &'a At<Vec<Scalar>>);

/// The lists of `with`, each with whether it goes together with the one before it.
fn in_groups(written: &syntax::Request) -> Result<Vec<(Listed<'_>, bool)>, Flaw> {
    let (mut loose, mut grouped) = (Vec::from_iter(&written.with), Vec::new());
    for (nth, name) in (written.together.iter()).flat_map(|group| group.iter().enumerate()) {
        let place = (loose.iter()).position(|(own, _)| own.eq_ignore_ascii_case(name));
        let place =
            place.ok_or_else(|| name.flaw("expected a variable of `with`, and each once"))?;
        grouped.push((loose.remove(place), nth > 0));
    }
    let loose = loose.into_iter().map(|listed| (listed, false));
    Ok(loose.chain(grouped).collect())
}

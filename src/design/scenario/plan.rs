//! From a scenario file and the settings to a flow, with all that it needs added to a plan.

use std::collections::BTreeMap;

use locklab_models::flow::{BROKER, EFFECT_TABLE, EFFECTS, Flow};
use locklab_models::promise::{Input, Promise};
use locklab_models::servers::broker::Broker;
use locklab_models::servers::mysql::Statement;
use locklab_models::servers::redis::{Command, Word};
use locklab_models::settings::{self, REQUESTS_MAX, Rate, Setting, Settings, Size, share_out};
use locklab_models::{Plan, PlanError, database_after};
use smol_str::SmolStr;

use super::compile::{Compiler, Needs, Source, Strategy};
use super::flaw::Flaw;
use super::invariant::{self, Vocabulary};
use super::names::constant;
use super::outline::Outline;
use super::params::Params;
use super::symmetry::are_interchangeable;
use super::syntax::{File, Request, Text, check_variable_name};

/// A file that is about to become a flow.
pub(crate) struct Planning<'a> {
    pub file: &'a File,
    /// Its set-up, one statement each.
    pub setup: &'a [Text],
    /// The texts of the files that it names.
    pub includes: &'a BTreeMap<String, String>,
    /// If set, it takes the place of every lock step's lock.
    pub strategy: Option<Strategy>,
    /// More requests of these kinds, which come one by one after all else.
    pub spare: &'a BTreeMap<String, u32>,
    /// Set for a built-in workload, which has had its settings applied already and states its promises
    /// itself. It holds the expressions for who asks and for what, if the flow is to say that.
    pub built_in: Option<Option<(&'static str, &'static str)>>,
}

impl Planning<'_> {
    pub fn plan(self, plan: &mut Plan<'_>) -> Result<(Flow, Outline), Flaw> {
        let (file, given) = (
            self.file,
            Some(plan.settings).filter(|_| self.built_in.is_none()),
        );
        let params = Params::read(&file.params, given)?;
        let counts = counts(file, &params, given)?;
        let all_steps = file.all_steps();

        let mut setup: Vec<String> = self.setup.iter().map(|text| params.in_sql(text)).collect();
        // One that does not parse is refused further down, with its line.
        let judges: Vec<_> = (file.invariant.iter().flat_map(|one| one.expressions()))
            .filter_map(|(text, _)| Some(invariant::parse(text, plan.database()).ok()?.0))
            .collect();
        let mut judged = judges.iter().flat_map(|judge| judge.tables());
        if all_steps.iter().any(|step| step.effect.is_some())
            || judged.any(|table| table.eq_ignore_ascii_case(EFFECTS))
        {
            setup.push(EFFECT_TABLE.to_owned());
        }
        let mysql = database_after(plan.database(), &setup).map_err(|error| {
            let statement = error.setup_index.and_then(|nth| self.setup.get(nth));
            Flaw::new(statement.map(Text::bytes).unwrap_or_default(), error)
        })?;
        for request in &file.request {
            self.add_setup_of(request, &setup, &params, plan)?;
        }
        for sql in setup {
            plan.setup(sql);
        }
        self.fill_redis(plan, &params)?;

        let (mut flow, mut process_variables) = (Flow::default(), Vec::new());
        for (name, first) in &file.process {
            check_variable_name(name).map_err(|complaint| name.flaw(complaint))?;
            if params.get(name).is_some()
                || ["n", "now", "changed"].contains(&name.to_lowercase().as_str())
            {
                return Err(name.flaw("there is already a variable of this name"));
            }
            process_variables.push(name.to_lowercase());
            flow.process_variables.push(
                first
                    .value()
                    .ok_or_else(|| first.flaw("expected a value that SQL can hold"))?,
            );
        }
        let source = Source {
            file,
            includes: self.includes,
            mysql: &mysql,
            params: &params,
            process_variables: &process_variables,
            strategy: self.strategy.clone(),
            is_built_in: self.built_in.is_some(),
            versioned: (all_steps.iter().filter(|step| step.versioned == Some(true)))
                .filter_map(|step| mysql.dialect().statement(step.sql.as_ref()?).ok())
                .collect(),
            defers: all_steps.iter().any(|step| step.deferred == Some(true)),
        };
        let mut needs = Needs::default();
        for request in &file.request {
            flow.routines.push(
                Compiler::new(&source, plan, &mut needs)
                    .request(request, self.built_in.flatten())?,
            );
        }
        for (group, consumer) in (0..).zip(&file.consumer) {
            flow.routines
                .push(Compiler::new(&source, plan, &mut needs).consumer(consumer, group)?);
        }
        for job in &file.job {
            flow.routines
                .push(Compiler::new(&source, plan, &mut needs).job(job)?);
        }
        let mut outline = needs.outline;
        outline.has_timestamps = mysql.has_timestamps();
        let judges = if given.is_some() { &judges[..] } else { &[] };
        let are_impartial = needs.locks.iter().all(|(_, lock)| lock.is_impartial());
        plan.set_interchangeable(are_impartial && are_interchangeable(&outline, &mysql, judges));
        let locks = Vec::from_iter(needs.locks.iter().map(|(_, lock)| &**lock));
        super::traits::declare(plan, file, &outline, &locks);
        for (_, lock) in needs.locks {
            flow.lockers.push(plan.install(lock)?);
        }
        flow.is_introduced = self.built_in.is_none();
        flow.requests = self.order_of_requests(&counts);
        let (kinds, spare) = (
            flow.requests.iter().map(|(kind, _)| *kind),
            self.spare.values().sum(),
        );
        plan.set_kinds(
            flow.routines
                .iter()
                .map(|routine| routine.name.clone())
                .collect(),
            kinds.collect(),
            spare,
        );
        if all_steps.iter().any(|step| step.publish.is_some()) {
            let topics = file
                .consumer
                .iter()
                .map(|consumer| consumer.topic.to_lowercase().into());
            plan.add_server(BROKER, Broker::new(topics, flow.requests.len() as u32));
        }
        plan.set_statements(&Vec::from_iter(
            outline.all().filter_map(|(_, site)| site.statement),
        ));
        plan.set_probes_locks(
            outline.has(|site| site.statement.is_some_and(Statement::probes_locks)),
        );
        let reads_clock = outline.has(|site| site.dataflow.reads_clock);
        let may_read_it = outline.has_timestamps || outline.has(|site| site.may_read_clock);
        plan.set_reads_clock(Some(reads_clock).filter(|reads| *reads || !may_read_it));
        outline.are_started = self.started(&flow);

        if let Some(settings) = given {
            let count_of = |nth| {
                flow.requests
                    .iter()
                    .filter(|(kind, _)| usize::from(*kind) == nth)
                    .count() as u32
            };
            let kind = |(nth, routine): (usize, &locklab_models::flow::Routine)| {
                (routine.name.clone(), counts.get(nth).map(|_| count_of(nth)))
            };
            let kinds: Vec<_> = flow.routines.iter().enumerate().map(kind).collect();
            let vocabulary = Vocabulary {
                mysql: &mysql,
                params: &params,
                kinds: &kinds,
            };
            for written in &file.invariant {
                let invariant = vocabulary.read(written)?;
                if invariant
                    .inputs
                    .iter()
                    .any(|input| matches!(input, Input::Redis(_)))
                {
                    plan.watch_redis()?;
                }
                plan.promise(Promise::Invariant(invariant));
            }
            params.offer_sizes(settings)?;
            flow.unused_reads = outline.unused_reads();
        }
        Ok((flow, outline))
    }

    /// For each routine, whether anything starts it: a count may be 0, and so leave a consumer idle.
    fn started(&self, flow: &Flow) -> Vec<bool> {
        let file = self.file;
        let has_requests = |kind| flow.requests.iter().any(|(own, _)| *own == kind);
        let requests = (0..)
            .zip(&file.request)
            .map(|(kind, one)| (has_requests(kind), &one.steps));
        let consumers = file.consumer.iter().map(|one| (false, &one.steps));
        let jobs = file.job.iter().map(|one| (true, &one.steps));
        let (mut started, bodies): (Vec<_>, Vec<_>) = requests.chain(consumers).chain(jobs).unzip();
        let mut pending: Vec<_> = (0..started.len()).filter(|nth| started[*nth]).collect();
        while let Some(sender) = pending.pop() {
            let steps = file.steps_under(bodies[sender]);
            for (nth, consumer) in (file.request.len()..).zip(&file.consumer) {
                let mut topics = steps.iter().filter_map(|step| step.publish.as_ref());
                if !started[nth] && topics.any(|topic| topic.eq_ignore_ascii_case(&consumer.topic))
                {
                    started[nth] = true;
                    pending.push(nth);
                }
            }
        }
        started
    }

    /// `common` is the file's set-up.
    fn add_setup_of(
        &self,
        request: &Request,
        common: &[String],
        params: &Params,
        plan: &mut Plan<'_>,
    ) -> Result<(), Flaw> {
        let meaning = format!("the `setup` of {} has run", *request.name);
        let (mut all, mut scripts) = (common.to_vec(), Vec::new());
        for script in &request.setup {
            for statement in plan.database().split(script) {
                all.push(params.in_sql(statement));
                scripts.push(script);
            }
        }
        if !scripts.is_empty() {
            database_after(plan.database(), &all).map_err(|error| {
                let nth = error.setup_index.unwrap_or(0).saturating_sub(common.len());
                scripts[nth.min(scripts.len() - 1)].flaw(error)
            })?;
        }
        for sql in all.split_off(common.len()) {
            plan.sometimes(&meaning, sql);
        }
        Ok(())
    }

    fn fill_redis(&self, plan: &mut Plan<'_>, params: &Params) -> Result<(), Flaw> {
        let mut commands = Vec::new();
        for words in &self.file.redis_setup {
            let mut filled = Vec::new();
            for word in words.iter() {
                let text = constant(params, &word.to_string())
                    .map_err(|complaint| word.flaw(complaint))?;
                filled.push(Word::from(SmolStr::from(text)));
            }
            commands.push(Command::new(filled));
        }
        if commands.is_empty() {
            return Ok(());
        }
        plan.redis_setup(commands).map_err(|error| match error {
            PlanError::RedisSetup(error) => self.file.redis_setup[error.index].flaw(error),
            error => error.into(),
        })
    }

    /// Each request's kind and `:n`. A file's kinds take turns, so that they meet under a steady load too.
    fn order_of_requests(&self, counts: &[u32]) -> Vec<(u16, i64)> {
        let mut turns = Vec::new();
        for (kind, count) in (0..).zip(counts) {
            for nth in 0..u64::from(*count) {
                let turn = if self.built_in.is_some() {
                    0
                } else {
                    ((2 * nth + 1) << 32) / u64::from(*count)
                };
                turns.push((turn, kind, turns.len() as i64 + 1));
            }
        }
        turns.sort_unstable();
        for (kind, request) in (0..).zip(&self.file.request) {
            for _ in 0..self
                .spare
                .get(&count_key(&request.name))
                .copied()
                .unwrap_or(0)
            {
                turns.push((0, kind, turns.len() as i64 + 1));
            }
        }
        turns.into_iter().map(|(_, kind, n)| (kind, n)).collect()
    }
}

pub(super) fn count_key(kind: &str) -> String {
    format!("count.{kind}")
}

/// `requests`, or a ramp's total, is shared among the kinds as their counts are. `count.NAME` sets one.
fn counts(file: &File, params: &Params, given: Option<&Settings>) -> Result<Vec<u32>, Flaw> {
    let parse = settings::count::<0, REQUESTS_MAX>;
    let mut counts = file
        .request
        .iter()
        .map(|request| params.parse(&request.count, parse))
        .collect::<Result<Vec<_>, _>>()?;
    if let Some(given) = given.filter(|_| !counts.is_empty()) {
        let of_the_ramp = given
            .optional(&settings::RATE)?
            .as_ref()
            .and_then(Rate::total);
        if let Some(total) = given.optional(&settings::REQUESTS)?.or(of_the_ramp) {
            counts = share_out(total, &counts);
        }
        for (request, count) in file.request.iter().zip(&mut counts) {
            let setting = Setting {
                name: &count_key(&request.name),
                about: "How many requests of this kind arrive",
                parse,
            };
            *count = given.size(&setting, *count, Size::Load)?;
        }
    }
    let (requests, least) = (counts.iter().sum::<u32>(), u32::from(file.job.is_empty()));
    if !(least..=REQUESTS_MAX).contains(&requests) {
        let complaint =
            format!("the counts add up to {requests} requests; expected 1 to {REQUESTS_MAX}");
        return Err(PlanError::Conflict(complaint).into());
    }
    Ok(counts)
}

//! The search of one set of kinds: two requests with few preemptions first, then three, then limits and faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use locklab_models::promise::OutcomeKind;
use locklab_models::servers::database::Dialect;
use locklab_properties::{NO_UNUSED_STALE_READ, ONE_AT_A_TIME};
use locklab_sim::{Fault, Faults};

use super::call::{Call, Role};
use super::frontier::{Frontier, PREEMPTIONS_MAX, Plan};
use super::judge::{Breach, Court, Judge, StaleRead};
use super::schedule::{Exchange, Lineup, Member, Move, Run, Stage};
use super::terms::Terms;
use super::wording::short;
use crate::base::Error;

/// A lineup's schedules with two preemptions are run if there are no more than this.
const DEEP_MAX: usize = 120;
/// A run that goes another way than planned is tried so often.
const TRIES: usize = 4;

/// A violation that has been replayed.
pub(super) struct Finding {
    pub breach: Breach,
    pub stage: Stage,
    pub run: Run,
    pub stale: Option<StaleRead>,
}

/// What a search has done and found.
#[derive(Default)]
pub(super) struct Searched {
    pub findings: Vec<Finding>,
    /// While there is any, nothing has held.
    pub doubts: Vec<String>,
    pub caveats: Vec<String>,
    /// For each size and number of earlier requests, the preemptions up to which all its schedules were run.
    pub covered: BTreeMap<(u64, usize), usize>,
    pub schedules: u64,
    pub calls: u64,
    /// The schedules in which two requests were at the servers at once, or a fault struck.
    pub contended: u64,
    pub struck: Faults,
    /// How the requests ended, with their kinds and statuses.
    pub ends: Vec<(usize, OutcomeKind, Option<u16>)>,
}

struct Trial {
    judge: Judge,
    frontier: Frontier,
    /// All its schedules with up to so many preemptions have been run.
    depth: usize,
}

pub(super) struct Search<'a, 'b> {
    court: &'a mut Court<'b>,
    terms: &'a Terms,
    /// The kinds, each with the most of its requests that may race.
    kinds: &'a [(usize, u32)],
    /// Each lineup has all the kinds.
    is_mixed: bool,
    trials: Vec<Trial>,
    /// The reads that have gone stale with no harm, each with its reader.
    stale: Vec<(Member, Arc<Call>)>,
    searched: Searched,
    is_over: bool,
}

impl Court<'_> {
    /// Whether one kind writes or locks what the other uses.
    pub fn meet(&self, one: usize, other: usize) -> bool {
        let (habits, tables) = (&self.harness.habits, &self.harness.stores.catalog.tables);
        let is_indirect = |call: &Call| {
            tables
                .iter()
                .any(|table| table.is_indirect && call.names.contains(&table.name))
        };
        let affects = |one, other| {
            habits
                .calls_of(one)
                .filter(|own| own.role >= Role::Lock)
                .any(|write| {
                    habits.calls_of(other).any(|call| {
                        write.overlaps(call)
                            || is_indirect(call)
                            || write.names.is_empty() && call.role == Role::Lock
                    })
                })
        };
        affects(one, other) || affects(other, one)
    }
}

impl<'a, 'b> Search<'a, 'b> {
    pub fn run(
        court: &'a mut Court<'b>,
        terms: &'a Terms,
        kinds: &'a [(usize, u32)],
        is_mixed: bool,
    ) -> Result<Searched, Error> {
        let (trials, stale, searched) = Default::default();
        let mut search = Search {
            court,
            terms,
            kinds,
            is_mixed,
            trials,
            stale,
            searched,
            is_over: false,
        };
        match search.all() {
            Err(_) if search.court.harness.progress.is_stopped() => {
                search.doubt("the search was interrupted".to_owned())
            }
            other => other?,
        }
        for trial in &search.trials {
            let lineup = &trial.judge.stage.lineup;
            let size = (
                lineup.earlier.len() as u64 + lineup.leap,
                lineup.racers.len(),
            );
            let depth = search.searched.covered.entry(size).or_insert(trial.depth);
            *depth = trial.depth.min(*depth);
        }
        Ok(search.searched)
    }

    fn all(&mut self) -> Result<(), Error> {
        for size in [2, 3] {
            for racers in self.lineups(size) {
                self.add(Lineup {
                    racers,
                    ..Lineup::default()
                })?;
            }
        }
        if self.trials.is_empty() {
            return Err(Error::new(
                "a race takes two requests. Give one a `count` of 2",
            ));
        }
        self.near_limits()?;
        let pairs = Vec::from_iter(
            (0..self.trials.len()).filter(|nth| self.trials[*nth].judge.stage.callers.len() == 2),
        );
        for &nth in &pairs {
            if self.trials[nth].frontier.plans[PREEMPTIONS_MAX].len() <= DEEP_MAX {
                self.explore(nth, PREEMPTIONS_MAX)?;
            }
        }
        for fault in [Fault::Drop, Fault::Slow, Fault::Pause, Fault::Crash]
            .into_iter()
            .filter(|own| self.terms.faults.contains(*own))
        {
            for &nth in &pairs {
                for plan in self.trials[nth]
                    .frontier
                    .with_fault(fault, self.terms.named_faults)
                {
                    self.attempt(nth, &plan)?;
                }
            }
        }
        if self.is_over { Ok(()) } else { self.weigh() }
    }

    fn doubt(&mut self, doubt: String) {
        if !self.searched.doubts.contains(&doubt) {
            self.searched.doubts.push(doubt);
        }
    }

    /// Each set of so many requests, with each combination of their values.
    fn lineups(&self, size: usize) -> Vec<Vec<Member>> {
        let file = self.court.harness.file;
        let variants = self.kinds.iter().flat_map(|(kind, most)| {
            (0..file.kinds[*kind].draws.len()).map(move |draw| (*kind, draw, *most))
        });
        let mut lineups = vec![Vec::<Member>::new()];
        for _ in 0..size {
            let longer = |racers: &Vec<Member>| {
                let added = variants.clone().filter_map(|(kind, draw, most)| {
                    let taken = racers.iter().filter(|own| own.kind == kind).count() as u32;
                    let is_in_order = racers
                        .last()
                        .is_none_or(|last| (last.kind, last.draw) <= (kind, draw));
                    let member = Member {
                        kind,
                        draw,
                        n: file.kinds[kind].first + taken,
                    };
                    (taken < most && is_in_order).then(|| [&racers[..], &[member]].concat())
                });
                Vec::from_iter(added)
            };
            lineups = lineups.iter().flat_map(longer).collect();
        }
        lineups.retain(|racers| {
            let meets_another = |own: &Member| {
                racers.iter().any(|other| {
                    other != own
                        && (other.kind == own.kind || self.court.meet(own.kind, other.kind))
                })
            };
            (!self.is_mixed || racers.iter().any(|own| own.kind != racers[0].kind))
                && (self.kinds.len() < 3 && size == 2 || racers.iter().all(meets_another))
        });
        lineups
    }

    fn add(&mut self, lineup: Lineup) -> Result<(), Error> {
        if self.is_over {
            return Ok(());
        }
        let kinds = &self.court.harness.file.kinds;
        let is_extra = |own: &Member| own.n >= kinds[own.kind].first + kinds[own.kind].count;
        let stage = match self.court.harness.stage_of(&lineup) {
            // The set-up need not provide for more requests than the file sends.
            Err(_) if lineup.racers.iter().any(is_extra) || lineup.leap > 0 => {
                return self.court.harness.go_on();
            }
            other => other?,
        };
        self.trials.push(Trial {
            judge: Judge::new(stage),
            frontier: Frontier::new(),
            depth: 0,
        });
        self.explore(self.trials.len() - 1, 1)
    }

    fn near_limits(&mut self) -> Result<(), Error> {
        let file = self.court.harness.file;
        for &(kind, most) in self.kinds {
            let draws = self
                .stale
                .iter()
                .filter(|(own, _)| own.kind == kind)
                .map(|(own, _)| own.draw);
            for draw in BTreeSet::from_iter(draws.chain([0])) {
                if self.is_over {
                    break;
                }
                let own = self
                    .stale
                    .iter()
                    .filter(|(own, _)| (own.kind, own.draw) == (kind, draw));
                let stale = Vec::from_iter(
                    own.filter(|_| !self.terms.tolerates(NO_UNUSED_STALE_READ))
                        .map(|(_, read)| read.clone()),
                );
                let limits = self.court.harness.limits(
                    Member {
                        kind,
                        n: file.kinds[kind].first,
                        draw,
                    },
                    stale,
                )?;
                limits.doubt.into_iter().for_each(|doubt| self.doubt(doubt));
                for lineup in limits.lineups {
                    let rivals = self
                        .kinds
                        .iter()
                        .filter(|(other, _)| *other != kind && self.court.meet(kind, *other));
                    let rivals = Vec::from_iter(rivals.map(|(other, _)| Member {
                        kind: *other,
                        n: file.kinds[*other].first,
                        draw: 0,
                    }));
                    for second in (!self.is_mixed && most > 1)
                        .then_some(lineup.racers[1])
                        .into_iter()
                        .chain(rivals)
                    {
                        self.add(Lineup {
                            racers: vec![lineup.racers[0], second],
                            ..lineup.clone()
                        })?;
                    }
                }
            }
        }
        Ok(())
    }

    fn explore(&mut self, nth: usize, depth: usize) -> Result<(), Error> {
        while !self.is_over {
            let Some((level, plan)) =
                self.trials[nth]
                    .frontier
                    .next(&self.court.harness, depth, self.terms.seed)
            else {
                self.trials[nth].depth = depth;
                break;
            };
            if let Some(run) = self.attempt(nth, &plan)? {
                let trial = &mut self.trials[nth];
                trial
                    .frontier
                    .extend(&self.court.harness, &trial.judge.stage.lineup, level, &run);
            }
        }
        Ok(())
    }

    /// Runs a plan and judges it. Returns the run if it went as planned.
    fn attempt(&mut self, nth: usize, plan: &Plan) -> Result<Option<Run>, Error> {
        if self.is_over {
            return Ok(None);
        } else if self.searched.schedules >= self.terms.schedules {
            self.is_over = true;
            self.doubt(format!(
                "{} schedules were not enough. Use --each, or raise --schedules",
                self.terms.schedules
            ));
            return Ok(None);
        }
        let mut last = None;
        for _ in 0..TRIES {
            let spins = self.court.harness.habits.spins.len();
            let run = self.court.race(&self.trials[nth].judge.stage, plan)?;
            // Once it is known to spin, a request makes fewer moves.
            let is_as_planned =
                run.divergence.is_none() && spins == self.court.harness.habits.spins.len();
            let doubt = self.take_in(nth, &run)?;
            if is_as_planned && doubt.is_none() || self.is_over {
                return Ok(Some(run));
            }
            let strayed = run.divergence.and_then(|at| Some(&plan.get(at)?.shape)).map(|shape| {
                let mut calls = self.court.harness.habits.all_calls();
                let call = calls.find(|call| call.shape == *shape).map_or("one step".to_owned(), |call| short(call));
                format!("the application does not repeat itself: an order that had come to {call} once did not again")
            });
            last = doubt.or(strayed);
            if run.ends.iter().any(Option::is_none) {
                self.is_over = true;
                break;
            }
        }
        last.into_iter().for_each(|doubt| self.doubt(doubt));
        Ok(None)
    }

    /// Returns why the run shows nothing, if so.
    fn take_in(&mut self, nth: usize, run: &Run) -> Result<Option<String>, Error> {
        let (judge, searched) = (&mut self.trials[nth].judge, &mut self.searched);
        let mut judgement = judge.judge(self.court, run)?;
        let racers = judge.stage.lineup.racers.clone();
        searched.schedules += 1;
        searched.calls += run
            .trace
            .iter()
            .filter_map(|entry| entry.exchange())
            .count() as u64;
        searched.contended += u64::from(run.has_overlap || run.fault().is_some());
        searched.struck = run
            .fault()
            .map_or(searched.struck, |(fault, _)| searched.struck.with(fault));
        let ends = racers
            .iter()
            .zip(&run.ends)
            .filter_map(|(member, end)| Some((member.kind, end.as_ref()?)));
        searched
            .ends
            .extend(ends.map(|(kind, (outcome, response))| (kind, *outcome, response.status)));
        if let Some(entry) = judgement.stale.as_ref().map(|stale| &run.trace[stale.read]) {
            let read = entry
                .exchange()
                .map(|read| (racers[entry.racer], read.call.clone()));
            let is_new = |(reader, read): &(Member, Arc<Call>)| {
                !self.stale.iter().any(|(own, known)| {
                    (own.kind, own.draw, &known.shape) == (reader.kind, reader.draw, &read.shape)
                })
            };
            self.stale.extend(read.filter(is_new));
        }
        let has_fault = run.fault().is_some();
        judgement.breaches.retain(|own| {
            searched
                .findings
                .iter()
                .all(|known| known.breach.property != own.property)
        });
        judgement
            .breaches
            .sort_by_key(|own| !self.terms.decides(&own.property, has_fault));
        if judgement.breaches.is_empty() {
            return Ok(judgement.doubt);
        }
        let mut wanted = Vec::from_iter(judgement.breaches.into_iter().map(|own| own.property));
        if wanted.iter().any(|own| own == ONE_AT_A_TIME) {
            let doubt = judge.look_again(self.court)?;
            let is_still_broken = judge
                .judge(self.court, run)?
                .breaches
                .iter()
                .any(|own| own.property == ONE_AT_A_TIME);
            wanted.retain(|own| own != ONE_AT_A_TIME || is_still_broken && doubt.is_none());
            judgement.doubt = judgement.doubt.or(doubt);
        }
        for _ in 0..TRIES {
            if wanted.is_empty() {
                break;
            }
            let again = self.court.race(&judge.stage, &run.moves())?;
            let confirmed = judge.judge(self.court, &again)?;
            for breach in confirmed.breaches {
                if wanted.extract_if(.., |own| *own == breach.property).count() > 0 {
                    self.is_over |= self.terms.decides(&breach.property, has_fault);
                    let (stage, run, stale) =
                        (judge.stage.clone(), again.clone(), confirmed.stale.clone());
                    searched.findings.push(Finding {
                        breach,
                        stage,
                        run,
                        stale,
                    });
                }
            }
        }
        // What was seen once is not made good by a later try.
        if let Some(property) = wanted.iter().find(|own| self.terms.decides(own, has_fault)) {
            self.doubt(format!(
                "a run broke {property}, and did not when it was replayed"
            ));
        }
        Ok(judgement.doubt)
    }

    /// Nothing has broken. This asks whether anything could have.
    fn weigh(&mut self) -> Result<(), Error> {
        let harness = &mut self.court.harness;
        let (file, mut doubts) = (harness.file, Vec::new());
        for (kind, _) in self.kinds {
            let ends = || self.searched.ends.iter().filter(|(own, ..)| own == kind);
            if let Some((.., status)) = ends()
                .next()
                .filter(|_| ends().all(|(_, outcome, _)| *outcome != OutcomeKind::Succeeded))
            {
                let (name, status) = (&file.kinds[*kind].name, status.unwrap_or_default());
                doubts.push(format!("{name} never succeeded: it gets {status}. See that its login and the set-up let it"));
            }
        }
        if !self.trials.is_empty()
            && self
                .trials
                .iter()
                .all(|trial| !trial.frontier.has_overlap())
        {
            match harness.serves_two_at_once(&self.trials[0].judge.stage)? {
                true => self.searched.caveats.push(
                    "something in the process, such as a mutex, lets only one request at its servers at a time. Set `instances = 2` if you run more than one".to_owned(),
                ),
                false => doubts.push("the application serves one request at a time, so nothing raced. Give it threads, or set `instances = 2`".to_owned()),
            }
        }
        let habits = &harness.habits;
        let calls = || {
            self.kinds
                .iter()
                .flat_map(|(kind, _)| habits.calls_of(*kind))
        };
        if !calls().any(|call| call.role == Role::Write) {
            doubts.push("no request wrote anything".to_owned());
        }
        let exchanges = || {
            self.trials
                .iter()
                .flat_map(|trial| trial.frontier.exchanges())
        };
        let races_within = |own: &&Exchange| {
            own.call.is_opaque
                || own.call.has_plain_subquery
                    && own.publishes
                    && file.database == Dialect::Postgresql
        };
        doubts.extend(exchanges().find(races_within).map(|own| {
            format!("{} reads and writes in one go, and no proxy can stop it in between. `--out` and `check` look inside a statement", short(&own.call))
        }));
        let is_read = |write: &&Arc<Call>| {
            calls().any(|call| call.role != Role::Write && call.overlaps(write))
        };
        let mut writes = habits
            .background
            .values()
            .filter(|own| own.role == Role::Write && !habits.is_on_a_lease(own));
        doubts.extend(writes.find(is_read).map(|write| {
            format!("{} comes from no request, and changes what the requests read. Turn that background work off", short(write))
        }));
        let background = habits
            .background
            .values()
            .find(|own| calls().any(|call| call.overlaps(own)));
        self.searched.caveats.extend(background.map(|call| {
            format!(
                "background work, such as {}, was kept out of the race",
                short(call)
            )
        }));
        if habits.shares_a_connection && file.instances == 1 {
            self.searched.caveats.push(
                "the requests share a connection to Redis, which keeps their commands in order. Set `instances = 2` if you run more than one".to_owned(),
            );
        }
        let idle = self.terms.named_faults.difference(self.searched.struck);
        doubts.extend((!idle.is_empty()).then(|| format!("the fault {idle} never struck")));
        doubts.into_iter().for_each(|doubt| self.doubt(doubt));
        Ok(())
    }
}

impl Court<'_> {
    /// Runs a plan. After a fault, pools mend at their next use, which should not be in the next run.
    pub fn race(&mut self, stage: &Stage, plan: &[Move]) -> Result<Run, Error> {
        let mut run = self.harness.race(stage, plan)?;
        if let Some((fault @ (Fault::Drop | Fault::Crash), racer)) = run.fault() {
            let mut has_recovered = false;
            for _ in 0..TRIES {
                has_recovered = has_recovered
                    || self
                        .harness
                        .one_by_one(stage, &[racer])?
                        .last_write(racer)
                        .is_some();
            }
            if !has_recovered {
                run.doubt = Some(format!(
                    "after a {fault}, the application no longer serves the request. Leave that fault out with --faults"
                ));
            }
        }
        Ok(run)
    }
}

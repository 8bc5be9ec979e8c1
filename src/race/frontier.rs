//! The schedules of one lineup that are still to be run, by their number of preemptions.

use std::collections::VecDeque;
use std::sync::Arc;

use locklab_models::servers::database::Dialect;
use locklab_sim::{Fault, Faults};

use super::call::{Call, Role, Server};
use super::harness::Harness;
use super::schedule::{Action, Entry, Exchange, Lineup, Member, Move, Point, Run};

pub(super) const PREEMPTIONS_MAX: usize = 2;

pub(super) type Plan = Vec<Move>;

/// What must be so for a plan to differ from the others.
#[derive(Clone)]
enum Need {
    Nothing,
    /// Somebody writes what this reads.
    Writer(Arc<Call>),
    SharedConnection,
}

#[derive(Default)]
pub(super) struct Frontier {
    pub plans: [VecDeque<Plan>; PREEMPTIONS_MAX + 1],
    /// Those that are of no use for all that is known so far, each with its preemptions.
    needless: Vec<(usize, Plan, Need)>,
    /// The runs with no preemption, into which faults are put.
    plain: Vec<Run>,
    has_overlap: bool,
}

impl Harness<'_> {
    fn meets(&self, need: &Need) -> bool {
        match need {
            Need::Nothing => true,
            Need::SharedConnection => self.habits.shares_a_connection,
            Need::Writer(read) => self.is_written(read),
        }
    }

    /// Whether two requests differ in nothing but, if `roughly`, their numbers.
    fn are_alike(&self, one: Member, other: Member, roughly: bool) -> bool {
        let kind = &self.file.kinds[one.kind];
        let is_plain = kind.before.is_empty() && !kind.uses(true, |name| name == "n");
        (one.kind, one.draw) == (other.kind, other.draw) && (roughly || is_plain)
    }
}

/// A plan that goes as a run has up to a point, and makes another move there.
fn branch(run: &Run, at: usize, other: Move) -> Plan {
    run.points[..at]
        .iter()
        .map(|point| point.taken.clone())
        .chain([other])
        .collect()
}

fn exchange_at<'a>(run: &'a Run, point: &Point) -> Option<&'a Exchange> {
    let mut own = run.exchanges(point.taken.racer);
    own.find(|(nth, _)| *nth >= point.entry)
        .map(|(_, own)| own)
        .filter(|_| point.taken.action == Action::Call)
}

impl Frontier {
    pub fn new() -> Frontier {
        let mut frontier = Frontier::default();
        frontier.plans[0].push_back(Plan::new());
        frontier
    }

    /// Whether two requests were ever at the servers at once.
    pub fn has_overlap(&self) -> bool {
        self.has_overlap
    }

    /// The calls of the runs with no preemption.
    pub fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.plain
            .iter()
            .flat_map(|run| &run.trace)
            .filter_map(Entry::exchange)
    }

    /// The next plan with at most so many preemptions, and how many it has.
    pub fn next(&mut self, harness: &Harness<'_>, most: usize, seed: u64) -> Option<(usize, Plan)> {
        for (level, plan, _) in self
            .needless
            .extract_if(.., |(.., need)| harness.meets(need))
        {
            self.plans[level].push_back(plan);
        }
        let level = (0..=most).find(|level| !self.plans[*level].is_empty())?;
        let plans = &mut self.plans[level];
        Some((level, plans.remove((seed % plans.len() as u64) as usize)?))
    }

    /// Adds the plans that leave a run after its own plan has ended.
    pub fn extend(&mut self, harness: &Harness<'_>, lineup: &Lineup, level: usize, run: &Run) {
        for (at, point) in run.points.iter().enumerate().skip(run.planned) {
            let (exchange, cost) = (
                exchange_at(run, point),
                level + usize::from(point.is_mid_turn),
            );
            let mut others = Vec::from_iter(
                point
                    .enabled
                    .iter()
                    .filter(|own| own.racer != point.taken.racer)
                    .cloned(),
            );
            // A command that waits on a shared connection would keep all others from Redis. So the racer
            // is stopped one reply earlier.
            let next = run
                .points
                .get(at + 1)
                .filter(|next| next.taken.racer == point.taken.racer);
            let servers = [exchange, next.and_then(|next| exchange_at(run, next))]
                .map(|own| own.map(|own| own.call.server()));
            if servers == [Some(Server::Database), Some(Server::Redis)] && level < PREEMPTIONS_MAX {
                self.add(
                    harness,
                    lineup,
                    level + 1,
                    branch(
                        run,
                        at,
                        Move {
                            action: Action::CallOnly,
                            ..point.taken.clone()
                        },
                    ),
                    Need::SharedConnection,
                );
            }
            // To stop before a call that no rival can feel is the same as to stop after it. MySQL's first read
            // fixes what all later ones see.
            let exchange = exchange.filter(|_| point.is_mid_turn);
            let fixes_a_snapshot =
                |own: &&Exchange| own.opens && harness.file.database == Dialect::Mysql;
            let read = exchange
                .filter(|own| own.call.role == Role::Read && !fixes_a_snapshot(own))
                .map(|own| &own.call);
            if cost > PREEMPTIONS_MAX
                || exchange.is_some_and(|own| own.call.ends_a_transaction() && !own.had_locks)
            {
                others.clear();
            }
            for other in others {
                self.add(
                    harness,
                    lineup,
                    cost,
                    branch(run, at, other),
                    read.cloned().map_or(Need::Nothing, Need::Writer),
                );
            }
        }
        self.has_overlap |= run.has_overlap;
        if level == 0 {
            self.plain.push(run.clone());
        }
    }

    /// Of requests that are alike, the first always starts first.
    fn add(
        &mut self,
        harness: &Harness<'_>,
        lineup: &Lineup,
        level: usize,
        plan: Plan,
        need: Need,
    ) {
        let (racers, roughly) = (&lineup.racers, level > 1 || lineup.racers.len() > 2);
        let starts = Vec::from_iter(
            plan.iter()
                .filter(|own| own.action == Action::Start)
                .map(|own| own.racer),
        );
        let jumps_the_queue = starts.iter().enumerate().any(|(nth, racer)| {
            (0..*racer).any(|other| {
                !starts[..nth].contains(&other)
                    && harness.are_alike(racers[*racer], racers[other], roughly)
            })
        });
        match harness.meets(&need) {
            _ if jumps_the_queue => {}
            true => self.plans[level].push_back(plan),
            false => self.needless.push((level, plan, need)),
        }
    }

    /// The plans in which one fault strikes the request that comes first.
    pub fn with_fault(&self, fault: Fault, named: Faults) -> Vec<Plan> {
        let mut plans = Vec::new();
        for run in &self.plain {
            let first = run.points[0].taken.racer;
            let own = run
                .points
                .iter()
                .enumerate()
                .take_while(|(_, point)| point.taken.racer == first);
            let mut has_written = false;
            for (at, point, exchange) in
                own.filter_map(|(at, point)| Some((at, point, exchange_at(run, point)?)))
            {
                // A crash before the first write is like a reset there, and costs a restart.
                let crashes = has_written || named.contains(Fault::Crash);
                let actions: &[Action] = match fault {
                    Fault::Pause if point.holds_a_lease => &[Action::Pause],
                    Fault::Slow if point.holds_a_lease => &[Action::Slow],
                    Fault::Drop if exchange.publishes => &[Action::DropBefore, Action::DropAfter],
                    Fault::Crash if exchange.publishes && crashes => &[Action::Crash],
                    _ => &[],
                };
                plans.extend(actions.iter().map(|action| {
                    branch(
                        run,
                        at,
                        Move {
                            action: *action,
                            ..point.taken.clone()
                        },
                    )
                }));
                has_written |= exchange.publishes;
            }
        }
        plans
    }
}

//! Compares a run with the one-by-one orders of its requests, which are found by running them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use locklab_models::promise::OutcomeKind;
use locklab_properties::{NO_RACE_ERROR, ONE_AT_A_TIME};

use super::call::{Reply, Role};
use super::harness::Harness;
use super::invariant::NO_DEADLOCK;
use super::likeness::{Likeness, does_not_repeat};
use super::record::Record;
use super::schedule::{Racer, Run, Stage, What, letter};
use super::wording::short;
use crate::base::Error;
use crate::base::text::listed;

/// Two runs must lie so far apart to show a clock that counts seconds.
pub(super) const TICK: Duration = Duration::from_millis(1100);

/// A read that a rival's write had overtaken by the time that its reader wrote. Each number is a place in the trace.
#[derive(Clone)]
pub(super) struct StaleRead {
    pub read: usize,
    pub write: usize,
    /// What it gives when the requests come one by one.
    pub fresh: Reply,
}

#[derive(Clone)]
pub(super) struct Breach {
    pub property: String,
    pub sentence: String,
    /// The length of the trace when it broke. None if that showed only in the end.
    pub cut: Option<usize>,
}

#[derive(Default)]
pub(super) struct Judgement {
    pub breaches: Vec<Breach>,
    pub stale: Option<StaleRead>,
    pub doubt: Option<String>,
}

/// The judge of one stage.
pub(super) struct Judge {
    pub stage: Stage,
    /// The run of each order that has been needed, and whether it has been seen to repeat.
    references: BTreeMap<Vec<Racer>, (Rc<Run>, bool)>,
}

/// All that a judge works with, beside its stage.
pub(super) struct Court<'a> {
    pub harness: Harness<'a>,
    pub likeness: Likeness,
}

/// The most that a clock can differ between two runs.
fn apart(one: &Run, other: &Run) -> Duration {
    let between =
        (one.began.duration_since(other.began)).unwrap_or_else(|earlier| earlier.duration());
    between + one.length + other.length + 2 * TICK
}

/// Each order of each set of racers that has all of `required`.
fn orders(all: &[Racer], required: &[Racer]) -> Vec<Vec<Racer>> {
    let mut orders = Vec::from_iter(required.is_empty().then(Vec::new));
    for first in all {
        let rest =
            |racers: &[Racer]| Vec::from_iter(racers.iter().copied().filter(|own| own != first));
        let tails = self::orders(&rest(all), &rest(required));
        orders.extend(tails.into_iter().map(|tail| [vec![*first], tail].concat()));
    }
    orders
}

impl Court<'_> {
    /// The data and the responses of `own` that could differ from those of `other`.
    fn records(
        &self,
        stage: &Stage,
        [own, other]: [&Run; 2],
        told: &[Racer],
        minds_ttl_keys: bool,
    ) -> Vec<Record> {
        let data = [&stage.data, &own.data, &other.data];
        let mut records = Record::of_data(&self.harness.stores.catalog, data, minds_ttl_keys);
        for racer in told {
            let kind = &self.harness.file.kinds[stage.lineup.racers[*racer].kind].name;
            records.extend(
                own.ends[*racer]
                    .iter()
                    .map(|(_, response)| Record::of_response(*racer, kind, response)),
            );
        }
        records
    }

    /// Takes in two runs of one order. It fails with what does not repeat.
    pub fn learn(&mut self, stage: &Stage, one: &Run, other: &Run) -> Result<(), String> {
        let all = Vec::from_iter(0..stage.callers.len());
        for racer in &all {
            let reads =
                |run| Run::exchanges(run, *racer).filter(|(_, own)| own.call.role == Role::Read);
            for ((_, own), (_, twin)) in reads(one).zip(reads(other)) {
                // A read that does not repeat is only taken for stale, which is safe.
                let _ = self.likeness.learn(
                    [&[Record::of_read(own)], &[Record::of_read(twin)]],
                    apart(one, other),
                );
            }
        }
        let records =
            [[one, other], [other, one]].map(|runs| self.records(stage, runs, &all, true));
        self.likeness
            .learn([&records[0], &records[1]], apart(one, other))
    }
}

impl Judge {
    pub fn new(stage: Stage) -> Judge {
        Judge {
            stage,
            references: BTreeMap::new(),
        }
    }

    fn reference(&mut self, court: &mut Court<'_>, order: &[Racer]) -> Result<Rc<Run>, Error> {
        if !self.references.contains_key(order) {
            let run = court.harness.one_by_one(&self.stage, order)?;
            self.references
                .insert(order.to_vec(), (Rc::new(run), order.is_empty()));
        }
        Ok(self.references[order].0.clone())
    }

    /// Runs each order again that has run only once, to learn what differs by itself on its path.
    /// Returns what does not repeat.
    fn repeat_references(&mut self, court: &mut Court<'_>) -> Result<Option<String>, Error> {
        let mut doubt = None;
        for (order, (first, is_repeated)) in
            self.references.iter_mut().filter(|(_, (_, done))| !*done)
        {
            let again = court.harness.one_by_one(&self.stage, order)?;
            let learnt = court.learn(&self.stage, first, &again);
            doubt = doubt.or(again.doubt.clone()).or(learnt
                .err()
                .map(|what| does_not_repeat("a one-by-one order", &what)));
            (*first, *is_repeated) = (Rc::new(again), true);
        }
        Ok(doubt)
    }

    /// The same after a second, since a time in seconds may have been equal by chance.
    pub fn look_again(&mut self, court: &mut Court<'_>) -> Result<Option<String>, Error> {
        let newest = self
            .references
            .values()
            .map(|(run, _)| run.began + run.length)
            .max();
        let age = newest.and_then(|at| SystemTime::now().duration_since(at).ok());
        std::thread::sleep(TICK.saturating_sub(age.unwrap_or_default()));
        self.references
            .iter_mut()
            .for_each(|(order, (_, is_repeated))| *is_repeated = order.is_empty());
        self.repeat_references(court)
    }

    /// What a run has that an order has not, and the reverse. Both are empty if it fits.
    fn differences(
        &mut self,
        court: &mut Court<'_>,
        run: &Run,
        order: &[Racer],
        refused: &[Racer],
    ) -> Result<[Vec<String>; 2], Error> {
        let reference = self.reference(court, order)?;
        let struck = run
            .fault()
            .filter(|(fault, _)| *fault == locklab_sim::Fault::Drop)
            .map(|(_, racer)| racer);
        let is_told = |racer: &Racer| {
            Some(*racer) != struck
                && !refused.contains(racer)
                && matches!(
                    run.outcome(*racer),
                    Some(OutcomeKind::Succeeded | OutcomeKind::Refused)
                )
        };
        let (served, turned_away): (Vec<_>, Vec<_>) = (order.iter().copied().filter(is_told))
            .partition(|racer| run.outcome(*racer) == Some(OutcomeKind::Succeeded));
        let records = [[run, &reference], [&reference, run]]
            .map(|runs| court.records(&self.stage, runs, &served, run.fault().is_none()));
        let mut differences = court
            .likeness
            .unmatched([&records[0], &records[1]], apart(run, &reference));
        let told = |run: &Run, racer: Racer| {
            (run.ends[racer].as_ref()).map_or(String::new(), |(_, own)| {
                Record::of_response(racer, "", own).shown
            })
        };
        for racer in turned_away
            .into_iter()
            .filter(|racer| reference.outcome(*racer) != Some(OutcomeKind::Refused))
        {
            differences[0].push(told(run, racer));
            differences[1].push(told(&reference, racer));
        }
        if differences.iter().any(|side| !side.is_empty()) {
            return Ok(differences);
        }
        // One that wrote and was refused, as by a count of failed logins, is left out only if the order
        // would have told it something else.
        for racer in (0..run.ends.len()).filter(|racer| {
            !order.contains(racer) && is_told(racer) && run.last_write(*racer).is_some()
        }) {
            let longer = [order, &[racer]].concat();
            let with_it = self.reference(court, &longer)?;
            let wording = |run: &Run| {
                (run.ends[racer].as_ref()).map(|(_, own)| {
                    (
                        own.status,
                        format!("{:?}", Record::of_response(racer, "", own).wording()),
                    )
                })
            };
            if wording(run) == wording(&with_it) {
                return self.differences(court, run, &longer, refused);
            }
        }
        Ok(differences)
    }

    /// The orders that a run could stand for. The first is that in which its requests wrote.
    fn candidates(run: &Run, refused: &[Racer]) -> Vec<Vec<Racer>> {
        let mut all =
            Vec::from_iter((0..run.ends.len()).filter(|racer| run.ends[*racer].is_some()));
        let responds = |racer: Racer| {
            run.trace
                .iter()
                .position(|own| own.racer == racer && matches!(own.what, What::Responds))
        };
        all.sort_by_key(|racer| run.last_write(*racer).or(responds(*racer)));
        let is_required = |racer: &Racer| {
            run.outcome(*racer) == Some(OutcomeKind::Succeeded) && !refused.contains(racer)
        };
        let mut orders = orders(
            &all,
            &Vec::from_iter(all.iter().copied().filter(is_required)),
        );
        let likeliest = Vec::from_iter(
            all.iter()
                .copied()
                .filter(|racer| is_required(racer) || run.last_write(*racer).is_some()),
        );
        orders.sort_by_key(|order| (*order != likeliest, order.len()));
        orders
    }

    /// The first stale read that a writer has made, as against an order.
    fn stale_read(
        &mut self,
        court: &mut Court<'_>,
        run: &Run,
        order: &[Racer],
    ) -> Result<Option<StaleRead>, Error> {
        let reference = self.reference(court, order)?;
        let mut found = Vec::new();
        for (&racer, acts) in order
            .iter()
            .filter_map(|racer| Some((racer, run.last_write(*racer)?)))
        {
            let reads = |run| {
                Run::exchanges(run, racer)
                    .rev()
                    .filter(|(_, own)| [Role::Read, Role::Lock].contains(&own.call.role))
            };
            // From the end, so that a try that was given up meets no twin.
            let mut twins = Vec::from_iter(reads(&reference).map(|(_, own)| own));
            for (read, own) in reads(run).filter(|(read, _)| *read < acts) {
                let Some(twin) = twins
                    .iter()
                    .position(|twin| twin.call.shape == own.call.shape)
                    .map(|nth| twins.remove(nth))
                else {
                    continue;
                };
                let records = [own, twin].map(|exchange| [Record::of_read(exchange)]);
                let is_stale = !court
                    .likeness
                    .unmatched([&records[0], &records[1]], apart(run, &reference))
                    .concat()
                    .is_empty();
                let mut writes = run.trace[..acts].iter().enumerate().filter(|(_, entry)| {
                    entry.racer != racer
                        && entry.exchange().is_some_and(|write| {
                            write.call.role == Role::Write && write.call.overlaps(&own.call)
                        })
                });
                let write = writes
                    .clone()
                    .find(|(write, _)| *write > read)
                    .or_else(|| writes.next_back());
                found.extend(write.filter(|_| is_stale).map(|(write, _)| StaleRead {
                    read,
                    write,
                    fresh: twin.reply.clone(),
                }));
            }
        }
        Ok(found.into_iter().min_by_key(|stale| stale.read))
    }

    fn fits(&mut self, court: &mut Court<'_>, run: &Run, refused: &[Racer]) -> Result<bool, Error> {
        for order in Judge::candidates(run, refused) {
            if self
                .differences(court, run, &order, refused)?
                .concat()
                .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A success that wrote nothing, in words that no order has, may be a refusal that the file does not know.
    fn unknown_refusal(
        &mut self,
        court: &mut Court<'_>,
        run: &Run,
    ) -> Result<Option<String>, Error> {
        for (racer, (_, response)) in run
            .ends
            .iter()
            .enumerate()
            .filter_map(|(racer, end)| Some((racer, end.as_ref()?)))
        {
            let references = || self.references.values().map(|(run, _)| run);
            let record = Record::of_response(racer, "", response);
            let is_known =
                references()
                    .flat_map(|run| run.ends.iter().flatten())
                    .any(|(_, own)| {
                        own.status == response.status
                            && Record::of_response(racer, "", own).wording() == record.wording()
                    });
            let writes_alone = references().any(|run| run.last_write(racer).is_some());
            if !is_known
                && writes_alone
                && run.last_write(racer).is_none()
                && self.fits(court, run, &[racer])?
            {
                return Ok(Some(format!(
                    "a request that lost a race wrote nothing, and {response}. If that is a refusal, say so with `refused_when`"
                )));
            }
        }
        Ok(None)
    }

    fn compare(&mut self, court: &mut Court<'_>, run: &Run) -> Result<Judgement, Error> {
        let mut judgement = Judgement::default();
        let (orders, mut fits) = (Judge::candidates(run, &[]), false);
        for order in &orders {
            if self
                .differences(court, run, order, &[])?
                .concat()
                .is_empty()
            {
                // A read is stale only if no order that fits would have given it.
                let Some(stale) = self.stale_read(court, run, order)? else {
                    return Ok(Judgement::default());
                };
                (judgement.stale, fits) = (judgement.stale.or(Some(stale)), true);
            }
        }
        if fits {
            return Ok(judgement);
        }
        let order = &orders[0];
        judgement.stale = self.stale_read(court, run, order)?;
        judgement.doubt = self.unknown_refusal(court, run)?;
        if judgement.doubt.is_none() {
            // The table that was read stale is likelier to show the harm than one that counts or logs.
            let read = judgement
                .stale
                .as_ref()
                .and_then(|stale| run.trace[stale.read].call());
            let is_telling = |shown: &&String| {
                read.is_some_and(|read| {
                    read.names
                        .iter()
                        .any(|name| shown.starts_with(&format!("{name} (")))
                })
            };
            let [mut own, mut theirs] = (self.differences(court, run, order, &[])?).map(|side| {
                side.iter()
                    .find(is_telling)
                    .or(side.first())
                    .cloned()
                    .unwrap_or_default()
            });
            let served = Vec::from_iter(
                order
                    .iter()
                    .filter(|racer| run.outcome(**racer) == Some(OutcomeKind::Succeeded)),
            );
            let loser = |order: &Vec<Racer>| {
                let reference = &self.references[order].0;
                let racer = served
                    .iter()
                    .find(|racer| reference.outcome(***racer) != Some(OutcomeKind::Succeeded))?;
                Some(Record::of_response(**racer, "", &reference.ends[**racer].as_ref()?.1).shown)
            };
            if let Some(refusal) =
                loser(order).filter(|_| orders.iter().all(|order| loser(order).is_some()))
            {
                let mut served = served.clone();
                served.sort();
                (own, theirs) = (
                    format!(
                        "success for {}",
                        listed(served.iter().map(|racer| letter(**racer)))
                    ),
                    refusal,
                );
            }
            let serving = match order.is_empty() {
                true => "Serving none".to_owned(),
                false => format!(
                    "Serving {}",
                    Vec::from_iter(order.iter().map(|own| letter(*own).to_string()))
                        .join(", then ")
                ),
            };
            let sentence = match (own.is_empty(), theirs.is_empty()) {
                (false, false) => {
                    format!("no one-by-one order ends with {own}. {serving} ends with {theirs}")
                }
                (false, true) => format!("no one-by-one order ends with {own}"),
                (true, _) => format!("no one-by-one order ends so. {serving} also leaves {theirs}"),
            };
            judgement.breaches.push(Breach {
                property: ONE_AT_A_TIME.to_owned(),
                sentence,
                cut: None,
            });
        }
        Ok(judgement)
    }

    pub fn judge(&mut self, court: &mut Court<'_>, run: &Run) -> Result<Judgement, Error> {
        if run.ends.iter().any(Option::is_none) {
            return Ok(Judgement {
                doubt: run.doubt.clone(),
                ..Judgement::default()
            });
        }
        let mut judgement = self.compare(court, run)?;
        if (judgement.stale.is_some() || !judgement.breaches.is_empty())
            && self.references.values().any(|(_, done)| !done)
        {
            let doubt = self.repeat_references(court)?;
            judgement = self.compare(court, run)?;
            if doubt.is_some() {
                (judgement.doubt, judgement.breaches) = (doubt, Vec::new());
            }
        }
        judgement.doubt = judgement.doubt.or(run.doubt.clone());
        let mut add = |property: &str, sentence, cut| {
            judgement.breaches.push(Breach {
                property: property.to_owned(),
                sentence,
                cut,
            })
        };
        for (nth, sentence, cut) in &run.breaches {
            add(
                &court.harness.file.invariants[*nth].name,
                sentence.clone(),
                Some(*cut),
            );
        }
        let mut exchanges = run
            .trace
            .iter()
            .enumerate()
            .filter_map(|(nth, entry)| Some((nth, entry.racer, entry.exchange()?)));
        if let Some((nth, racer, victim)) = exchanges.find(|(.., own)| own.reply.is_deadlock()) {
            let sentence = format!(
                "the database breaks a cycle of waits by failing {}'s {}",
                letter(racer),
                short(&victim.call)
            );
            add(NO_DEADLOCK, sentence, Some(nth + 1));
        }
        let has_failed = |run: &Run, racer| {
            matches!(
                run.outcome(racer),
                Some(OutcomeKind::Failed | OutcomeKind::Unknown)
            )
        };
        if let Some(racer) =
            (0..run.ends.len()).find(|racer| run.fault().is_none() && has_failed(run, *racer))
        {
            let mut fails_anyway = false;
            for order in orders(&Vec::from_iter(0..run.ends.len()), &[racer])
                .iter()
                .filter(|order| order.last() == Some(&racer))
            {
                fails_anyway |= has_failed(&*self.reference(court, order)?, racer);
            }
            if let Some((_, response)) = run.ends[racer].as_ref().filter(|_| !fails_anyway) {
                add(
                    NO_RACE_ERROR,
                    format!(
                        "{} {response}, which it would not if the requests came one by one",
                        letter(racer)
                    ),
                    None,
                );
            }
        }
        Ok(judgement)
    }
}

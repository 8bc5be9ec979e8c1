//! Looks for a one-by-one order that ends as a run has.

use std::sync::Arc;

use locklab_models::notes::Outcome;
use locklab_models::servers::mysql::{Reply, Value};
use locklab_sim::Faults;
use rustc_hash::FxHashSet;

use super::data::Data;
use super::history::{History, Member, Need};
use super::orders::{guesses, orders};
use super::replay::{Ending, Prepared, Serial, Turn};
use super::turns::{alternatives, as_given};
use crate::{Breach, Scene};

/// With no more requests than this, every order is tried. With more, those are that keep a request
/// after all that had ended when it came.
pub(crate) const FEW: usize = 4;
/// A run that has more orders than this is judged only if a likely one fits.
const ORDERS_MAX: usize = 200;
const ORDERS_MAX_OF_MANY: usize = 24;
/// How often a likely order is tried again, without those that it need not have and does not explain.
const REPAIRS_MAX: usize = 3;

/// What is known of a run.
pub(crate) enum Judgement {
    Fits,
    /// It has too many orders, and none that was tried fits.
    Unknown,
    Misfit(Breach),
}

/// One run, at one moment.
pub(crate) struct Judge<'a> {
    serial: &'a Serial,
    prepared: &'a Prepared,
    /// Those that took effect, or may have, in the order of their ends.
    members: Vec<Member>,
    /// Those that failed, whether they took effect or not.
    failed: Vec<Member>,
    origin: u64,
    data: Data,
    struck: Faults,
    /// Whether unused reads must give the same too.
    compares_reads: bool,
}

impl<'a> Judge<'a> {
    pub fn new(serial: &'a Serial, history: &History, scene: &Scene<'_>) -> Option<Judge<'a>> {
        let prepared = serial.prepared()?;
        let mut members: Vec<_> = history.members().into_iter().flatten().collect();
        let has_failed = |member: &&Member| matches!(member.outcome, Some(Outcome::Failed(_)));
        let failed = members
            .iter()
            .filter(has_failed)
            .take(FEW)
            .cloned()
            .collect();
        members.retain(|member| member.need != Need::Nothing);
        members.sort_by_key(|member| member.ended);
        let (place, uses_redis) = ((scene.view, scene.stack), serial.reference.uses_redis);
        Some(Judge {
            serial,
            prepared,
            members,
            failed,
            origin: history.origin,
            data: Data::of(history, &prepared.tables, place, uses_redis),
            struck: scene.ledger.struck,
            compares_reads: false,
        })
    }

    pub fn requests(&self) -> usize {
        self.members.len()
    }

    /// Whether some order serves the same requests, tells them the same, and leaves the same data.
    pub fn outcome(&self) -> Judgement {
        match self.search() {
            Ok(_) => Judgement::Fits,
            Err(false) => Judgement::Unknown,
            Err(true) => self.breach().map_or(Judgement::Unknown, Judgement::Misfit),
        }
    }

    /// Whether a run that fits still does if the unused reads count too.
    pub fn unused_reads(mut self) -> Judgement {
        self.compares_reads = true;
        match self.search() {
            Ok(_) => return Judgement::Fits,
            Err(false) => return Judgement::Unknown,
            Err(true) => self.compares_reads = false,
        }
        let Ok((order, ending)) = self.search() else {
            return Judgement::Fits;
        };
        let members = order.iter().map(|nth| &self.members[*nth]);
        let stale = members.zip(&ending.turns).find_map(|(member, serial)| {
            let (own, theirs) = (&member.results.unused, &serial.as_ref()?.results.unused);
            let (_, (site, rows)) = (own.iter().enumerate()).find(|(nth, read)| theirs.get(*nth) != Some(read))?;
            let mut lines = self.serial.reference.unused_reads.iter();
            let (_, line) = lines.find(|(known, _)| known == site)?;
            Some(Breach(format!(
                "the read on line {line} gives {} {}, which it would not if the requests came one by one",
                member.request,
                Reply::Rows(rows.clone())
            )))
        });
        stale.map_or(Judgement::Fits, Judgement::Misfit)
    }

    /// Whether each error that a request has met is one that it meets in some order.
    pub fn errors(&self) -> Judgement {
        let mut judgement = Judgement::Fits;
        for failed in &self.failed {
            let mut members = self.members.clone();
            members.retain(|member| member.request != failed.request);
            members.push(failed.clone());
            let (last, most) = (members.len() - 1, ORDERS_MAX_OF_MANY);
            for (nth, member) in members.iter_mut().enumerate() {
                member.is_required =
                    nth == last || member.is_required && member.ended < failed.began;
            }
            // Only those before it matter.
            let all = orders(&members, last > FEW, ORDERS_MAX + 1);
            let orders: Vec<_> = all
                .iter()
                .filter(|order| order.last() == Some(&last))
                .collect();
            let fails_too = |ending: &Ending| {
                let serial = ending.turns.last().and_then(Option::as_ref);
                serial.is_some_and(|serial| serial.outcome == failed.outcome)
            };
            let explains = |order: &&Vec<usize>| {
                let order: Vec<_> = order.iter().map(|nth| &members[*nth]).collect();
                self.first_ending(&order, fails_too).is_ok()
            };
            if orders.iter().take(most).any(explains) {
                continue;
            }
            if all.len() > ORDERS_MAX || orders.len() > most {
                judgement = Judgement::Unknown;
            } else if let Some(outcome) = &failed.outcome {
                let request = failed.request;
                return Judgement::Misfit(Breach(format!(
                    "{request} {outcome}, which it would not if the requests came one by one"
                )));
            }
        }
        judgement
    }

    /// An order that fits, or else whether all were tried.
    fn search(&self) -> Result<(Vec<usize>, Arc<Ending>), bool> {
        let (members, mut tried) = (&self.members, FxHashSet::default());
        let mut has_run_all = true;
        let mut attempt = |order: &Vec<usize>| {
            if !tried.insert(order.clone()) {
                return Err(None);
            }
            let ending = self.ending(order);
            has_run_all &= !matches!(ending, Err(None));
            ending
        };
        for mut order in guesses(members) {
            for _ in 0..REPAIRS_MAX {
                let ending = match attempt(&order) {
                    Ok(ending) => return Ok((order, ending)),
                    Err(Some(ending)) => ending,
                    Err(None) => break,
                };
                let mut serial = ending.turns.iter();
                order.retain(|nth| {
                    let is_explained =
                        self.admits(&members[*nth], serial.next().and_then(Option::as_ref));
                    is_explained || members[*nth].is_required
                });
            }
        }
        let most = if members.len() <= 2 * FEW {
            ORDERS_MAX
        } else {
            ORDERS_MAX_OF_MANY
        };
        let all = orders(members, members.len() > FEW, most + 1);
        let is_all = all.len() <= most;
        for order in all.into_iter().filter(|_| is_all) {
            if let Ok(ending) = attempt(&order) {
                return Ok((order, ending));
            }
        }
        Err(is_all && has_run_all)
    }

    /// Whether a request ends in an order as it has in the run.
    fn admits(&self, member: &Member, serial: Option<&Member>) -> bool {
        let Some(serial) = serial else {
            return member.need == Need::Anything;
        };
        let is_served = serial.outcome == Some(Outcome::Succeeded);
        let (own, theirs) = (&member.results, &serial.results);
        match member.need {
            Need::Anything | Need::Nothing => true,
            Need::TurnedAway => !is_served && own.responses == theirs.responses,
            Need::Served => {
                is_served
                    && own.responses == theirs.responses
                    && (!self.compares_reads || own.unused == theirs.unused)
            }
        }
    }

    fn first_misfit(&self, order: &[usize], ending: &Ending) -> Option<usize> {
        let mut pairs = order.iter().zip(&ending.turns);
        pairs.position(|(nth, serial)| !self.admits(&self.members[*nth], serial.as_ref()))
    }

    /// The ending of an order if it fits, or else one that does not.
    fn ending(&self, order: &[usize]) -> Result<Arc<Ending>, Option<Arc<Ending>>> {
        let members: Vec<_> = order.iter().map(|nth| &self.members[*nth]).collect();
        let ending = self.first_ending(&members, |ending| {
            self.first_misfit(order, ending).is_none()
                && self.data.difference(&ending.data, self.struck).is_none()
        })?;
        let present: FxHashSet<_> = order.iter().collect();
        let is_left_out = |(nth, member): &(usize, &Member)| {
            member.need == Need::TurnedAway && !present.contains(nth)
        };
        let mut left_out = self
            .members
            .iter()
            .enumerate()
            .filter(is_left_out)
            .take(FEW);
        match left_out.all(|(_, member)| self.was_turned_away_by_a_rival(member, &members)) {
            true => Ok(ending),
            false => Err(Some(ending)),
        }
    }

    /// Whether an order would serve a request that was turned away, or give another reason. If it would do
    /// just the same, then what that request writes on its way out is part of its work.
    fn was_turned_away_by_a_rival(&self, member: &Member, order: &[&Member]) -> bool {
        let earlier = order.iter().filter(|other| other.began < member.ended);
        let order: Vec<_> = earlier.copied().chain([member]).collect();
        let differs = |ending: &Ending| {
            let serial = ending.turns.last().and_then(Option::as_ref);
            serial.is_none_or(|serial| serial.outcome != member.outcome)
        };
        self.first_ending(&order, differs).is_ok()
    }

    /// Runs an order with ever more of what its requests were given, until an ending `is_wanted`. If none is,
    /// it gives the one that is nearest to the run.
    fn first_ending(
        &self,
        order: &[&Member],
        is_wanted: impl Fn(&Ending) -> bool,
    ) -> Result<Arc<Ending>, Option<Arc<Ending>>> {
        let run = |turns: &[Turn]| self.serial.run(self.origin, turns).ok_or(None);
        let mut nearest = run(&as_given(order, false))?;
        let has_clocks = nearest.minds_time;
        if has_clocks && !is_wanted(&nearest) {
            nearest = run(&as_given(order, true))?;
        }
        if is_wanted(&nearest) {
            return Ok(nearest);
        }
        for turns in alternatives(order, &nearest, has_clocks) {
            let ending = run(&turns)?;
            if is_wanted(&ending) {
                return Ok(ending);
            }
        }
        Err(Some(nearest))
    }

    /// Tells how the order of the answers ends otherwise.
    fn breach(&self) -> Option<Breach> {
        let is_known = |nth: &usize| self.members[*nth].need != Need::Anything;
        let order: Vec<_> = (0..self.members.len()).filter(is_known).collect();
        let ending = self.ending(&order).err()??;
        let names = |order: &[usize], between: &str| match order.len() {
            0 => "no request".to_owned(),
            1..=FEW => {
                let names = order
                    .iter()
                    .map(|nth| self.members[*nth].request.to_string());
                names.collect::<Vec<_>>().join(between)
            }
            count => format!("{count} requests"),
        };
        let Some(at) = self.first_misfit(&order, &ending) else {
            let difference = self.data.difference(&ending.data, self.struck)?;
            let (own, other) = self
                .data
                .tell(&ending.data, difference, &self.prepared.tables);
            return Some(Breach(format!(
                "no one-by-one order ends with {own}. Serving {} leaves {other}",
                names(&order, ", then ")
            )));
        };
        let (late, serial) = (&self.members[order[at]], ending.turns[at].as_ref());
        let told = |responses: &[Value]| match responses {
            [] => "nothing".to_owned(),
            _ => Vec::from_iter(responses.iter().map(Value::to_string)).join(", "),
        };
        let how = match serial.and_then(|serial| Some((serial.outcome.as_ref()?, &serial.results)))
        {
            None => "never ends".to_owned(),
            Some((outcome, results)) if late.outcome.as_ref() == Some(outcome) => {
                format!(
                    "is told {}, and not {}",
                    told(&results.responses),
                    told(&late.results.responses)
                )
            }
            Some((outcome, _)) => outcome.to_string(),
        };
        Some(Breach(format!(
            "no one-by-one order serves {} with this result. After {}, {} {how}",
            names(&order, " and "),
            names(&order[..at], " and "),
            late.request
        )))
    }
}

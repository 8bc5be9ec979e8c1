//! Who races in a staged run, and after which history. A seed takes a [`Lead`] or the plain start, and
//! gives its request some rivals.

use super::arrivals::Entry;
use super::fault_plan::Racers;
use crate::cast::{History, Requests};
use crate::ids::RequestId;
use crate::rng::Rng;
use crate::survey::{Caller, KindSet, Lead, Meeting, Survey};
use crate::system::Setup;

/// About how many requests race in a staged run, for weighing what other runs cost.
pub(super) const USUAL_RACERS: u64 = 3;
/// The races get so many times the messages of the crowds, and of the requests that come after a race.
pub(super) const RACE_WEIGHT: u64 = 2;
/// A shorter history is as quickly played as copied.
const SHARED_HISTORY_MIN: u32 = 6;

#[derive(Clone, Default)]
pub(crate) struct Staging {
    /// A racer that it has does not come with it. Its values are those of the racers too.
    pub history: History,
    /// If set, the history's choices are drawn from this seed, so that many runs can share it.
    pub history_seed: Option<u64>,
    pub racers: Requests,
    /// Whether they come in this order. Only scouts ask for that, since no choice records it.
    pub is_in_order: bool,
    /// Whether the rest wait until all has come to rest, when the run may end without them.
    pub may_end_early: bool,
    /// Whether a racer stays out while one inside has yet to meet its fault.
    pub is_patient: bool,
}

impl Staging {
    /// A scout's run, in which only these come.
    pub fn of(history: History, racers: Requests) -> Staging {
        Staging {
            history,
            racers,
            may_end_early: true,
            ..Staging::default()
        }
    }

    /// Up to `count` requests like a lead's own race after its history.
    pub fn alike(survey: &Survey, lead: &Lead, count: usize) -> Staging {
        let racers = lead.history.leaves(&survey.requests[lead.kind]).take(count);
        let mut staging = Staging::of(lead.history.clone(), racers.collect());
        let values = staging
            .racers
            .iter()
            .filter_map(|racer| Some((*racer, lead.values?)));
        staging.history.values.extend(values);
        staging
    }

    /// Up to `count` racers. Dear runs are drawn the less often, the more they cost.
    pub fn draw(
        rng: &mut Rng,
        setup: &Setup,
        survey: &Survey,
        lead: Option<&Lead>,
        count: u32,
    ) -> Staging {
        let requests = setup.requests - setup.spare_requests;
        let races = u64::from(requests) / USUAL_RACERS;
        let mut staging = Staging {
            may_end_early: !rng.one_in((RACE_WEIGHT * races).clamp(3, rarest(setup, 256))),
            ..Staging::default()
        };
        let mut is_shared = true;
        if let Some(lead) = lead {
            staging.follow(rng, survey, lead);
        } else {
            let is_biased = survey.has_draws && rng.one_in(2);
            staging.history.bias = is_biased.then(|| rng.few(4) as u8 - 1);
            // After a race at the very end, no later request can mend what it leaves.
            if rng.one_in(races.clamp(4, rarest(setup, 16))) {
                staging.history.prefix = requests;
            } else if rng.one_in(races.clamp(12, rarest(setup, 96))) {
                (staging.history.prefix, is_shared) = (rng.scale(1, requests.into()) as u32, false);
            }
        }
        staging.add_rivals(rng, survey, lead, count.min(requests) as usize);
        let prefix = staging.history.prefix;
        if is_shared && prefix >= SHARED_HISTORY_MIN {
            staging.history_seed = Some(rng.up_to(u64::from(500 / prefix).clamp(4, 16) - 1));
        }
        staging
    }

    /// The lead's request races, and often the last of its history too. What changed the path at a
    /// boundary is nearly always their work, and most likely that of one of the same kind.
    fn follow(&mut self, rng: &mut Rng, survey: &Survey, lead: &Lead) {
        *self = Staging {
            may_end_early: self.may_end_early,
            ..Staging::alike(survey, lead, 1)
        };
        let is_boundary = lead.history.prefix > 0 && lead.faults.is_empty();
        let back = match (is_boundary, rng.one_in(4)) {
            (true, true) => rng.among(&[0, 2]),
            (true, false) | (false, true) => 1,
            (false, false) => 0,
        };
        let is_any = !is_boundary || rng.one_in(3);
        let is_like =
            |one: &RequestId| is_any || survey.requests[lead.kind].binary_search(one).is_ok();
        self.racers
            .extend(lead.history.requests().rev().filter(is_like).take(back));
    }

    /// They are all of one kind, or each of any; and the next in line, or any that are left.
    fn add_rivals(&mut self, rng: &mut Rng, survey: &Survey, lead: Option<&Lead>, count: usize) {
        let any_kind = |rng: &mut Rng| rng.up_to(survey.requests.len() as u64 - 1) as usize;
        let (mut common, is_scattered) = (None, rng.one_in(3));
        for tries in 0..4 * count {
            if self.racers.len() >= count {
                break;
            }
            // What takes many racers is a limit, which those of one kind reach soonest.
            let is_many = count as u64 > USUAL_RACERS + 1;
            if tries == 0 && rng.one_in(if lead.is_some() { 2 } else { 4 }) != is_many {
                common = Some(lead.map_or_else(|| any_kind(rng), |lead| lead.kind));
            }
            let kind = common
                .filter(|_| tries < count)
                .unwrap_or_else(|| any_kind(rng));
            let all = &survey.requests[kind];
            let later = all.len() - all.partition_point(|one| one.0 < self.history.prefix);
            let skipped = if is_scattered {
                rng.up_to(later.saturating_sub(1) as u64)
            } else {
                0
            };
            let left = self.history.leaves(all).skip(skipped as usize);
            let is_free =
                |one: &RequestId| !self.racers.contains(one) && !self.history.then.contains(one);
            let Some(rival) = left.chain(all.iter().rev().copied()).find(is_free) else {
                continue;
            };
            self.racers.push(rival);
            // Another kind's variables are likely to be the same ones.
            let values = lead.and_then(|lead| {
                lead.values
                    .filter(|_| !rng.one_in(if kind == lead.kind { 4 } else { 2 }))
            });
            self.history
                .values
                .extend(values.map(|values| (rival, values)));
        }
    }

    /// Gives two racers the values with which they meet. One of their kinds joins the race if it must.
    pub fn arrange(&mut self, survey: &Survey, meeting: Meeting) {
        for Caller { kind, values } in meeting {
            let all = &survey.requests[kind];
            let racing = self
                .racers
                .iter()
                .copied()
                .filter(|one| all.binary_search(one).is_ok());
            let has_no_values =
                |one: &RequestId| self.history.values.iter().all(|(by, _)| by != one);
            let Some(racer) = racing.chain(self.history.leaves(all)).find(has_no_values) else {
                continue;
            };
            self.history.values.push((racer, values));
            if !self.racers.contains(&racer) {
                self.racers.push(racer);
            }
        }
    }

    pub fn racers<'s>(&self, setup: &Setup, lead: Option<&'s Lead>) -> Racers<'s> {
        // With none, only background work runs, in every process.
        let mut racers = Racers::crowd(setup.instances.into());
        if !self.racers.is_empty() {
            (racers.count, racers.kinds) = (self.racers.len() as u32, KindSet::default());
        }
        self.racers
            .iter()
            .for_each(|racer| racers.kinds.add(setup.kind_of(*racer)));
        racers.focus = lead.map_or(&[], |lead| &lead.sites);
        racers
    }

    pub fn entry_of(&self, request: RequestId) -> Entry {
        if self.racers.contains(&request) {
            Entry::Racing
        } else if self.history.has(request) {
            Entry::First
        } else {
            Entry::Last
        }
    }
}

/// The longest odds of a run that costs as much as all requests. Under a large load fewer are made, but a
/// default search still has some.
pub(super) fn rarest(setup: &Setup, usually: u64) -> u64 {
    (usually * u64::from(setup.requests) / 2000).clamp(usually, 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_kinds() -> (Setup, Survey) {
        let mut setup = Setup::new(Vec::new(), 2, 12);
        setup.kinds = [0, 1].repeat(6);
        let of_kind = |kind| (kind..12).step_by(2).map(RequestId).collect();
        let requests = vec![of_kind(0), of_kind(1)];
        (
            setup,
            Survey {
                requests,
                ..Survey::default()
            },
        )
    }

    #[test]
    fn racers_differ_and_are_as_many_as_asked_after_any_history() {
        let ((setup, survey), rng) = (two_kinds(), &mut Rng::new(0));
        for _ in 0..2000 {
            let mut racers = Staging::draw(rng, &setup, &survey, None, 4).racers.to_vec();
            racers.sort_unstable();
            racers.dedup();
            assert_eq!(racers.len(), 4);
        }
    }

    #[test]
    fn a_leads_request_races_with_its_values_and_often_with_the_one_before() {
        let ((setup, survey), rng) = (two_kinds(), &mut Rng::new(0));
        let lead = Lead {
            history: History {
                prefix: 7,
                ..History::alike()
            },
            kind: 1,
            values: Some(5),
            ..Lead::default()
        };
        let stagings = [(); 100].map(|()| Staging::draw(rng, &setup, &survey, Some(&lead), 2));
        assert!(
            stagings
                .iter()
                .all(|one| one.history.values.contains(&(RequestId(7), 5)))
        );
        let with = |other| {
            stagings
                .iter()
                .filter(|one| one.racers[..] == [7, other].map(RequestId))
                .count()
        };
        assert!(with(5) > with(6) && with(6) > 10);
    }
}

//! Where the racers of a staged run are preempted.

use smallvec::SmallVec;

use super::fault_plan::{Racers, Target, name_of};
use crate::cast::Requests;
use crate::faults::{Fault, Site};
use crate::message::Message;
use crate::rng::Rng;
use crate::survey::{SiteName, Survey};

#[derive(Clone, Default)]
pub(super) enum Preemption {
    #[default]
    Nowhere,
    /// At a few visits to a few sites, as in probabilistic concurrency testing (PCT).
    At(SmallVec<[Target; 4]>),
    /// At each message, with one chance in so many.
    Evenly(u64),
    /// At every second call that acts on a read. These are the requests whose last call was a read.
    AfterReads(Requests),
    /// At one call in so many of those that follow a check.
    AfterChecks(u64),
    /// At every visit to these sites, or to all if there are none; and then they go on in the order in
    /// which they came. So all pass a check before any acts on it.
    Barriers(SmallVec<[SiteName; 4]>),
}

impl Preemption {
    pub fn draw(rng: &mut Rng, survey: &Survey, racers: Racers<'_>) -> Preemption {
        match rng.up_to(8) {
            0 => Preemption::Nowhere,
            1 => Preemption::AfterReads(Requests::new()),
            2 | 3 => Preemption::AfterChecks(2 + rng.up_to(1)),
            4 | 5 => Preemption::Evenly(rng.scale(2, 8)),
            _ => {
                let count = rng.few(6);
                Preemption::at(rng, survey, racers, count)
            }
        }
    }

    pub fn at(rng: &mut Rng, survey: &Survey, racers: Racers<'_>, count: u64) -> Preemption {
        Preemption::At(targets(rng, survey, racers, count).collect())
    }

    pub fn after_a_check(rng: &mut Rng, survey: &Survey, racers: Racers<'_>) -> Preemption {
        let target = Target::draw_from(&survey.after_checks, rng, survey, racers, Fault::Delay);
        Preemption::At(target.into_iter().collect())
    }

    pub fn barriers(rng: &mut Rng, survey: &Survey, racers: Racers<'_>) -> Preemption {
        let count = rng.up_to(3);
        Preemption::Barriers(
            targets(rng, survey, racers, count)
                .map(|one| one.site)
                .collect(),
        )
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        match self {
            Preemption::Nowhere => true,
            Preemption::At(targets) => targets.is_empty(),
            _ => false,
        }
    }

    /// `call` is the message, if it is one to a server.
    #[inline]
    pub fn strikes(
        &mut self,
        rng: &mut Rng,
        survey: &Survey,
        site: Site,
        call: Option<&dyn Message>,
    ) -> bool {
        match (self, call.zip(site.by)) {
            (Preemption::At(targets), _) => {
                let before = targets.len();
                targets.retain(|target| !target.is_hit_by(site));
                targets.len() < before
            }
            (Preemption::Evenly(odds), _) => rng.one_in(*odds),
            (Preemption::AfterReads(have_read), Some((call, by))) => {
                let has_read = have_read.contains(&by);
                have_read.retain(|other| *other != by);
                have_read.extend(call.only_reads().then_some(by));
                has_read && !call.only_reads() && rng.one_in(2)
            }
            (Preemption::AfterChecks(odds), Some(_)) => {
                let mut after_checks = survey.after_checks.iter();
                after_checks.any(|known| known.name == name_of(site)) && rng.one_in(*odds)
            }
            (Preemption::Barriers(sites), _) => sites.is_empty() || sites.contains(&name_of(site)),
            _ => false,
        }
    }
}

/// A message can be preempted wherever it can be delayed.
fn targets(
    rng: &mut Rng,
    survey: &Survey,
    racers: Racers<'_>,
    count: u64,
) -> impl Iterator<Item = Target> {
    (0..count).filter_map(move |_| Target::draw(rng, survey, racers, Fault::Delay))
}

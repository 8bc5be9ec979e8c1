//! Picks from the faults that are possible at a site, and gives each a length.

use std::time::Duration;

use smallvec::SmallVec;

use super::arrivals::Entrance;
use super::fault_plan::FaultPlan;
use super::lengths::{self, Pending};
use super::recipe::{Course, STALLS};
use crate::choices::Series;
use crate::faults::{Fault, Faults, InjectedFault, Site, Targets};
use crate::ids::NodeId;
use crate::kernel::owner;
use crate::rng::Rng;
use crate::survey::Survey;
use crate::time::{Time, micros};

/// An engine, as far as the choice of faults concerns it.
pub(crate) trait Sampled: Targets + Entrance {
    /// Each server's next deadline.
    fn server_deadlines(&self) -> impl Iterator<Item = Time>;
    /// When the timers are due that somebody waits for.
    fn timer_deadlines(&self) -> impl Iterator<Item = Time>;

    fn pending(&self, survey: &Survey) -> Pending {
        let run = (self.setup(), survey, self.now());
        Pending::new(run, self.server_deadlines(), self.timer_deadlines())
    }
}

pub(super) fn series(site: Site, label: &'static str) -> Series {
    Series::new(label, owner(site.process, site.by)).at(site.shape)
}

/// The faults that strike at this visit of a site, each with its length. `wanted` overrides the plan.
#[inline]
pub(crate) fn choose_faults(
    engine: &impl Sampled,
    (plan, survey): (&mut FaultPlan, &Survey),
    (site, offered): (Site, Faults),
    wanted: Option<(Fault, Duration)>,
) -> SmallVec<[(InjectedFault, Duration); 1]> {
    let offered = offered.intersection(engine.setup().faults);
    if offered.is_empty() {
        return SmallVec::new();
    }
    let choice = engine.choose(series(site, "fault"), Fault::ALL.len() as u64, |rng| {
        let kind = wanted.map(|(kind, _)| kind);
        let kind = kind.or_else(|| plan.at_site(rng, survey, site, offered));
        kind.map_or(0, |kind| kind as u64 + 1)
    });
    let kind = (choice as usize).checked_sub(1).map(|nth| Fault::ALL[nth]);
    // A tape that is being shrunk may name a kind that this site does not offer.
    let Some(kind) = kind.filter(|kind| offered.contains(*kind)) else {
        return SmallVec::new();
    };
    let long = (plan.led.intersection(STALLS).contains(kind)).then(|| engine.setup().long_delay());
    // What a server has lost shows only once it is back.
    let brief =
        (plan.led.intersection(Faults::OF_SERVERS).contains(kind)).then_some(Duration::ZERO);
    let length = wanted
        .map(|(_, length)| length)
        .or(long)
        .or(brief)
        .map(micros);
    Choosing {
        engine,
        plan,
        survey,
        site,
        length,
    }
    .faults(kind)
}

struct Choosing<'a, E> {
    engine: &'a E,
    plan: &'a FaultPlan,
    survey: &'a Survey,
    site: Site,
    /// What an observer or the plan has asked for.
    length: Option<u64>,
}

impl<E: Sampled> Choosing<'_, E> {
    fn choose(&self, label: &'static str, max: u64, draw: impl FnOnce(&mut Rng) -> u64) -> u64 {
        self.engine.choose(series(self.site, label), max, draw)
    }

    #[cold]
    fn faults(&self, kind: Fault) -> SmallVec<[(InjectedFault, Duration); 1]> {
        let mut struck = self.pick(kind);
        if kind == Fault::ClockJump {
            let size = micros(self.length()) as i64;
            let is_backward = self.choose("backward", 1, |rng| rng.one_in(4).into()) == 1;
            for fault in &mut struck {
                if let InjectedFault::Jump { micros, node } = fault {
                    *node = self.clock_in_place_of(*node);
                    *micros = if is_backward { -size } else { size };
                }
            }
        }
        let mut timed = SmallVec::<[(InjectedFault, Duration); 1]>::new();
        for fault in struck {
            let earlier = timed.last().map(|(_, length)| *length);
            timed.push((fault, self.length_of(fault, earlier)));
        }
        timed
    }

    /// A request may read the clock before its first message, so an idle process's clock must jump too.
    fn clock_in_place_of(&self, node: NodeId) -> NodeId {
        let is_other = |other: &NodeId| {
            node == self.site.process && *other != node && !self.engine.is_down(*other)
        };
        let others =
            SmallVec::<[_; 4]>::from_iter(self.engine.setup().processes().filter(is_other));
        let count = others.len() as u64;
        let nth = self.choose("another process", count, |rng| {
            u64::from(rng.one_in(3)) * (1 + rng.up_to(count - 1))
        });
        (nth as usize)
            .checked_sub(1)
            .map_or(node, |nth| others[nth])
    }

    fn pick(&self, kind: Fault) -> SmallVec<[InjectedFault; 4]> {
        let (mut possible, mut struck) = (self.engine.possible(kind, self.site), SmallVec::new());
        while let Some(last) = possible.len().checked_sub(1) {
            let last = last as u64;
            let nth = match kind {
                Fault::Partition => self.choose("cut", last, |rng| rng.up_to(1) * rng.up_to(last)),
                Fault::Drop => self.choose("connection", last, |rng| {
                    if self.plan.follows(Course::LateCall) || self.plan.led.contains(kind) {
                        return 0;
                    }
                    let near = rng.among(&[0, 1, 2, last]);
                    rng.up_to(near.min(last))
                }),
                _ => self.choose("node", last, |rng| rng.up_to(last)),
            };
            struck.push(possible.remove(nth as usize));
            let can_echo = Faults::OF_SERVERS.with(Fault::ClockJump).contains(kind);
            if !can_echo || self.choose("another node", 1, |rng| self.plan.echo(rng).into()) == 0 {
                break;
            }
        }
        struck
    }

    /// Servers that go out together, as in a power cut, mostly come back together.
    fn length_of(&self, fault: InjectedFault, earlier: Option<Duration>) -> Duration {
        let setup = self.engine.setup();
        match (fault, setup.pause) {
            (InjectedFault::Pause(_), Some(span)) if self.length.is_none() => {
                let choices = self.engine.choices();
                choices
                    .borrow_mut()
                    .jitter(series(self.site, "length"), span)
            }
            (InjectedFault::Server(..) | InjectedFault::Crash(_) | InjectedFault::Vanish(_), _) => {
                let draw = |rng: &mut Rng| match earlier {
                    Some(length) if !rng.one_in(4) => micros(length).saturating_sub(1_000),
                    _ => self.length.unwrap_or_else(|| lengths::outage(rng)),
                };
                // Racers that are preempted let no time pass, so only an outage that takes none falls between them.
                let is_instant = |rng: &mut Rng| match earlier {
                    Some(length) => length.is_zero(),
                    None => {
                        self.plan.follows(Course::Loss) || self.length.is_none() && rng.one_in(4)
                    }
                };
                let max = u64::from(matches!(fault, InjectedFault::Server(..)));
                if self.choose("instant outage", max, |rng| is_instant(rng).into()) == 1 {
                    return Duration::ZERO;
                }
                let extra = self.choose("outage", micros(setup.long_delay()), draw);
                Duration::from_millis(1) + Duration::from_micros(extra)
            }
            (
                InjectedFault::Drop { .. }
                | InjectedFault::Cancel(_)
                | InjectedFault::Throw(_)
                | InjectedFault::Jump { .. },
                _,
            ) => Duration::ZERO,
            _ => self.length(),
        }
    }

    fn length(&self) -> Duration {
        let length = self.choose("length", micros(self.engine.setup().delay_max()), |rng| {
            let pending = || self.engine.pending(self.survey);
            match (self.length, self.plan.recipe) {
                (Some(wanted), _) => wanted,
                (None, Some(recipe)) => micros(recipe.length(&pending())),
                (None, None) => pending().draw(rng),
            }
        });
        Duration::from_micros(length.max(1_000))
    }
}

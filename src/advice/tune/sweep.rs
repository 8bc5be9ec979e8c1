//! Tries the pairs, and chooses one.

use std::ops::Range;
use std::time::Duration;

use locklab_models::settings::{self, DURATION_MAX};
use locklab_properties::Focus;
use locklab_sim::{Fault, Faults};
use rayon::prelude::*;

use super::trial::{Aim, Trial};
use super::{BrokenByFault, Obstacle, Pair, Tuned, Tuning, grid};
use crate::base::Error;
use crate::base::text::shell_line;
use crate::check::{Report, Sampling, Severity, Verdict, rarity};
use crate::design::{Built, Design, Target};
use crate::story::Story;

const STALL_DEFAULT: &str = "1s";
/// A short load is run again until it has had about this many requests.
const REQUESTS_IN_A_TRIAL: u32 = 1000;
const RUNS_MAX: u32 = 20;
const VALUES_MAX: usize = 16;
/// Those that the workload takes are tried under stalls that outlast a lease.
const ALTERNATIVES: [&str; 4] = [
    "redisson-fenced",
    "for-update",
    "named-lock",
    "advisory-lock",
];
const PAUSE: Faults = Faults::of(&[Fault::Pause]);

struct Sweep<'a> {
    tuning: &'a Tuning<'a>,
    /// The stated load, with no faults.
    loaded: Design,
    /// A few requests with aimed arrivals, the longest work, and one stall.
    probe: Design,
    stall: Duration,
    runs: u64,
    seeds: u64,
    current: Option<(Duration, Duration)>,
    broken_anyway: Vec<String>,
}

fn millis(duration: Duration) -> String {
    format!(
        "{}ms",
        duration.min(DURATION_MAX).as_micros().div_ceil(1000)
    )
}

fn with_terms(design: &Design, lease: Duration, wait: Duration) -> Design {
    design
        .clone()
        .set("lease", millis(lease))
        .set("wait", millis(wait))
}

fn broken(report: &Report) -> impl Iterator<Item = &String> {
    report.violations().map(|property| &property.name)
}

impl Design {
    /// Sweeps `lease` against `wait`. A catalogue workload with no strategy gets `redisson`.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let design = locklab::Design::new("first-come").set("requests", 10).set("pause", "2s");
    /// let tuned = design.tune(&locklab::Tuning { seeds: 50, ..Default::default() })?;
    /// assert_eq!(tuned.recommended.unwrap().lease, Duration::from_secs(3));
    /// # Ok::<(), locklab::Error>(())
    /// ```
    pub fn tune(&self, tuning: &Tuning<'_>) -> Result<Tuned, Error> {
        if tuning.leases.len().max(tuning.waits.len()) > VALUES_MAX {
            return Err(Error::new(format!(
                "give at most {VALUES_MAX} leases and as many waits"
            )));
        }
        let mut design = self
            .under_stated_load()
            .stopped_by(tuning.progress.signal())
            .faults("pause");
        if let (None, Ok(Target::Catalogue(_))) = (&design.strategy, &design.target) {
            design = design.strategy("redisson");
        }
        (design.defaults.entry("pause".to_owned())).or_insert(STALL_DEFAULT.to_owned());
        let built = design.build()?;
        if let Some(term) = ["lease", "wait"]
            .iter()
            .find(|term| !built.consulted.iter().any(|key| key == *term))
        {
            return Err(Error::new(format!(
                "{} has no {term} to tune. `locklab check` shows what a stall does to it",
                design.title()
            )));
        }
        Sweep::new(&design, &built, tuning)?.run(&design, &built)
    }

    /// The lease and the wait that it has now, unless its locks differ in them.
    fn terms(&self, built: &Built) -> Option<(Duration, Duration)> {
        let written = match &self.target {
            Ok(Target::File(file)) => file.terms(),
            _ => None,
        };
        let set = |key| settings::duration(built.settings.get(key)?.trim()).ok();
        let lease = set("lease").or(written.map(|(_, lease)| lease))?;
        Some((lease, set("wait").or(written.map(|(wait, _)| wait))?))
    }
}

impl<'a> Sweep<'a> {
    fn new(design: &Design, built: &Built, tuning: &'a Tuning<'a>) -> Result<Sweep<'a>, Error> {
        let setup = &built.blueprint.setup;
        let stall = setup.pause.unwrap_or_default().max;
        let mut probe = design.with_few_requests()?.set("pause", millis(stall));
        let work = built.blueprint.stack().work.max;
        if built.settings.contains_key("work") && !work.is_zero() {
            probe = probe.set("work", millis(work));
        }
        Ok(Sweep {
            tuning,
            loaded: design.only_what_applies(Faults::NONE)?,
            seeds: probe.affordable(tuning.seeds)?,
            probe: probe.max_faults(1),
            stall,
            runs: (REQUESTS_IN_A_TRIAL / setup.requests.max(1))
                .clamp(1, RUNS_MAX)
                .into(),
            current: design.terms(built),
            broken_anyway: Vec::new(),
        })
    }

    fn run(mut self, design: &Design, built: &Built) -> Result<Tuned, Error> {
        let longest = self.tuning.longest.min(DURATION_MAX);
        let endless = (built.blueprint.setup.longest_wait + self.stall + longest) * 4;
        let unexpiring = with_terms(&self.loaded, endless, longest).build()?;
        let mut baseline = Trial::new();
        for seed in 0..self.runs {
            baseline.run(&unexpiring.blueprint, seed, None);
            self.tuning.progress.count_run();
        }
        let anyway = self.search(
            &with_terms(&self.probe, endless, endless / 2),
            0..self.seeds,
        )?;
        self.broken_anyway = broken(&anyway).cloned().collect();

        let broken_by_faults = self.broken_by_faults(endless)?;

        let hold = baseline.longest_hold + self.stall;
        let values = |given: &[Duration], chosen: Vec<Duration>, own: Option<Duration>| match given
        {
            [] => grid::tidy(chosen.into_iter().chain(own)),
            given => grid::tidy(given.iter().copied()),
        };
        let (lease, wait) = self.current.unzip();
        let leases = values(&self.tuning.leases, grid::leases(hold, longest), lease);
        let waits = values(
            &self.tuning.waits,
            grid::waits(baseline.longest_wait, hold, longest),
            wait,
        );
        let terms: Vec<_> = (leases.iter())
            .flat_map(|lease| waits.iter().map(|wait| (*lease, *wait)))
            .collect();
        let pairs: Vec<_> = terms
            .par_iter()
            .map(|(lease, wait)| self.pair(*lease, *wait, 0))
            .collect();
        let pairs = pairs.into_iter().collect::<Result<Vec<_>, _>>()?;

        let chosen = match broken_by_faults {
            Some(_) => self.choose(&pairs, hold)?,
            None => Err(Obstacle::NotComplete),
        };
        let broken_by_faults = broken_by_faults.unwrap_or_default();
        let mut settings = built.settings.clone();
        settings.retain(|key, _| key != "lease" && key != "wait");
        let (story, command) = self.story(&pairs)?.unzip();
        Ok(Tuned {
            verdict: match chosen {
                Ok(_) if self.broken_anyway.is_empty() && broken_by_faults.is_empty() => {
                    Verdict::Held
                }
                Err(Obstacle::NotComplete) => Verdict::Undecided,
                _ => Verdict::Violated,
            },
            target: design.name.clone(),
            strategy: design.strategy_name().map(str::to_owned),
            settings,
            requests: built.blueprint.setup.requests,
            stall: self.stall,
            baseline,
            obstacle: chosen.as_ref().err().copied(),
            recommended: chosen.ok(),
            alternatives: self.alternatives()?,
            story,
            command,
            broken_anyway: self.broken_anyway,
            broken_by_faults,
            pairs,
        })
    }

    fn search(&self, design: &Design, seeds: Range<u64>) -> Result<Report, Error> {
        design.sample(&Sampling {
            stories: false,
            progress: self.tuning.progress,
            ..Sampling::of(seeds)
        })
    }

    /// What one everyday fault breaks under a lease that does not run out. `None` if the search was cut short.
    fn broken_by_faults(&self, lease: Duration) -> Result<Option<Vec<BrokenByFault>>, Error> {
        let tolerated = self.probe.file().map(|file| file.tolerated_faults());
        let faults = (Severity::Everyday.faults()).difference(tolerated.unwrap_or_default());
        // Nobody may give up behind a crashed holder, since a shorter lease would mend what comes of that.
        let mut design = with_terms(&self.probe, lease, lease * 2).only_what_applies(faults)?;
        design.needs_no_risk = true;
        let report = self.search(&design, 0..self.seeds)?;
        let mut found = Vec::new();
        for broken in report
            .violations()
            .filter(|own| !self.broken_anyway.contains(&own.name))
        {
            let mut faults = broken.needs.concat();
            faults.sort_by_key(|fault| rarity(&[*fault]));
            let first = Faults::from_iter(faults.first().copied());
            let telling = self.probe.only_what_applies(first)?.property(&broken.name);
            found.push(BrokenByFault {
                property: broken.name.clone(),
                command: format!("locklab check {}", shell_line(&telling.arguments())),
                faults,
            });
        }
        Ok((report.problems.is_empty() || !found.is_empty()).then_some(found))
    }

    fn newly_broken(&self, report: &Report) -> Vec<String> {
        let new = broken(report).filter(|name| !self.broken_anyway.contains(name));
        new.cloned().collect()
    }

    /// Each `round` has seeds of its own.
    fn pair(&self, lease: Duration, wait: Duration, round: u64) -> Result<Pair, Error> {
        let of_the_round =
            |count: u64| count.saturating_mul(round)..count.saturating_mul(round + 1);
        let blueprint = with_terms(&self.loaded, lease, wait).build()?.blueprint;
        let [mut calm, mut stalled, mut crashed] = [(); 3].map(|()| Trial::new());
        for seed in of_the_round(self.runs).take_while(|_| !self.tuning.progress.is_stopped()) {
            // Until the first fault a seed runs the same, so somebody is sure to win this key.
            let busiest = calm.run(&blueprint, seed, None);
            let aim = |stall: Option<Duration>| {
                let recovery = stall.unwrap_or(lease) + wait;
                (busiest.clone()).map(|key| Aim {
                    key,
                    stall,
                    recovery,
                })
            };
            stalled.run(&blueprint, seed, aim(Some(self.stall)));
            crashed.run(&blueprint, seed, aim(None));
            (0..3).for_each(|_| self.tuning.progress.count_run());
        }
        let worst = self.search(
            &with_terms(&self.probe, lease, wait),
            of_the_round(self.seeds),
        )?;
        let ended = [&calm, &stalled, &crashed]
            .iter()
            .all(|trial| trial.complete && trial.runs == self.runs);
        Ok(Pair {
            lease,
            wait,
            current: self.current == Some((lease, wait)),
            complete: ended && worst.problems.is_empty() && stalled.strikes > 0,
            breaks: self.newly_broken(&worst),
            calm,
            stalled,
            crashed,
        })
    }

    fn is_safe(&self, pair: &Pair, hold: Duration) -> bool {
        let hold = hold
            .max(pair.calm.longest_hold + self.stall)
            .max(pair.stalled.longest_hold);
        let trials = [&pair.calm, &pair.stalled, &pair.crashed];
        pair.complete
            && (hold.mul_f64(grid::MARGIN)..=self.tuning.longest).contains(&pair.lease)
            && pair.breaks.is_empty()
            && trials
                .iter()
                .all(|trial| trial.lapses + trial.overlaps == 0)
    }

    /// Among the safe pairs at which nobody gives up unprovoked: the one at which nobody does after
    /// a stall or a crash either, then the shortest lease, then the shortest wait.
    fn choose(&self, pairs: &[Pair], hold: Duration) -> Result<Result<Pair, Obstacle>, Error> {
        if !self.broken_anyway.is_empty() && !self.lease_guards_any_data()? {
            return Ok(Err(Obstacle::BrokenAnyway));
        }
        let will_do = |pair: &Pair| {
            self.is_safe(pair, hold)
                && pair.calm.lock_timeouts == 0
                && pair.wait <= self.tuning.longest
        };
        let mut candidates: Vec<&Pair> = pairs.iter().filter(|pair| will_do(pair)).collect();
        candidates.sort_by_key(|pair| {
            (
                pair.stalled.lock_timeouts,
                pair.crashed.lock_timeouts,
                pair.lease,
                pair.wait,
            )
        });
        let mut safe = pairs.iter().filter(|pair| self.is_safe(pair, hold)).count();
        for candidate in candidates {
            let again = self.pair(candidate.lease, candidate.wait, 1)?;
            if will_do(&again) {
                return Ok(Ok(again));
            }
            safe -= usize::from(!self.is_safe(&again, hold));
        }
        let complete = pairs.iter().all(|pair| pair.complete) && !self.tuning.progress.is_stopped();
        Ok(Err(match (complete, safe) {
            (false, _) => Obstacle::NotComplete,
            (true, 0) => Obstacle::NoLeaseIsEnough,
            (true, _) => Obstacle::NoWaitIsEnough,
        }))
    }

    fn with_a_short_lease(&self) -> Design {
        with_terms(&self.probe, self.stall / 2, self.stall * 2)
    }

    /// Whether a lease that runs out breaks anything that a long one keeps.
    fn lease_guards_any_data(&self) -> Result<bool, Error> {
        let design = self.with_a_short_lease();
        let report = self.search(&design, 0..self.seeds)?;
        let broken = self.newly_broken(&report);
        let mut properties = design.build()?.properties.into_iter();
        Ok(!report.problems.is_empty()
            || properties.any(|own| own.focus != Focus::Locks && broken.contains(&own.name)))
    }

    fn alternatives(&self) -> Result<Vec<String>, Error> {
        let mut kept = Vec::new();
        for strategy in ALTERNATIVES {
            let mut design =
                with_terms(&self.probe, Duration::from_secs(1), Duration::from_secs(60));
            design.given.remove("pause");
            design.defaults.remove("pause");
            // A workload that does not take the strategy cannot be built with it.
            let Ok(design) = design.strategy(strategy).only_what_applies(PAUSE) else {
                continue;
            };
            let report = self.search(&design, 0..self.seeds)?;
            let mut deciding = report.properties.iter().filter(|property| property.decides);
            if deciding.all(|found| {
                found.verdict == Verdict::Held || self.broken_anyway.contains(&found.name)
            }) {
                kept.push(strategy.to_owned());
            }
        }
        Ok(kept)
    }

    fn story(&self, pairs: &[Pair]) -> Result<Option<(Story, String)>, Error> {
        let current = pairs.iter().find(|pair| pair.current);
        let Some((pair, property)) = current.and_then(|pair| Some((pair, pair.breaks.first()?)))
        else {
            return Ok(None);
        };
        let design = with_terms(&self.probe, pair.lease, pair.wait).property(property);
        let report = design.sample(&Sampling {
            stop_early: true,
            progress: self.tuning.progress,
            ..Sampling::of(0..self.seeds)
        })?;
        let command = format!("locklab check {}", shell_line(&design.arguments()));
        Ok(report
            .violation()
            .and_then(|found| Some((found.story.clone()?, command))))
    }
}

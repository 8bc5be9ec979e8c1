//! The full check of a change that the search has picked, on seeds that the search has not used.

use std::ops::Range;

use locklab_models::Blueprint;
use locklab_sim::{Fault, Faults, Observer, Run};

use super::Weakness;
use super::trial::{EXCLUSION, PROGRESS, Survives, Trial};
use crate::base::Error;
use crate::check::{
    Exploring, NO_RUN_REACHES, NOTHING_BREAKS_IT, Progress, PropertyReport, Report, Sampling,
    Verdict,
};
use crate::design::{Built, Design, Engine, Reruns, Simulator};

/// No candidate is screened or ranked on seeds from here on.
const FRESH_SEEDS: u64 = 1 << 32;
/// How often the faults that break a change are set aside before all of them are.
const NARROWINGS_MAX: usize = 3;
/// `explore` gets so many schedules for each seed of the check.
const SCHEDULES_PER_SEED: u64 = 1;

pub(super) fn sample(
    design: &Design,
    seeds: Range<u64>,
    progress: &Progress,
) -> Result<Report, Error> {
    design.sample(&Sampling {
        stories: false,
        progress,
        ..Sampling::of(seeds)
    })
}

/// What the full check has shown.
#[derive(Clone)]
pub(super) struct Evidence {
    pub survives: Survives,
    /// The faults under which it has held on all seeds.
    pub faults: Faults,
    /// Whether it has held in every schedule of a small instance.
    pub explored: bool,
    /// When every fault may strike.
    pub still_breaks: Vec<Weakness>,
    /// Whether some of that is excused, as a wait that only the server can end.
    pub needs_a_timeout: bool,
    /// What still breaks, and harms nothing else.
    pub harmless: Vec<Weakness>,
    /// Why `check` leaves the changed file undecided, if it does.
    pub undecided: Vec<String>,
}

pub(super) struct Confirming<'a> {
    pub trial: &'a Trial<'a>,
    pub before: &'a Report,
    pub seeds: u64,
}

/// The simulator with fewer faults. Had they been named, one that never strikes would leave all undecided.
struct Only(Faults);

impl Engine for Only {
    fn name(&self) -> &'static str {
        Simulator.name()
    }

    fn faults(&self) -> Faults {
        self.0
    }

    fn reruns(&self) -> Reruns {
        Simulator.reruns()
    }

    fn is_simulator(&self) -> bool {
        true
    }

    fn run(
        &self,
        blueprint: &Blueprint,
        seed: u64,
        observer: &mut dyn Observer,
    ) -> Result<Run, Error> {
        Simulator.run(blueprint, seed, observer)
    }
}

fn sets(weaknesses: &[Weakness]) -> impl Iterator<Item = Faults> {
    let needs = weaknesses.iter().flat_map(|weakness| &weakness.needs);
    needs.map(|faults| faults.iter().copied().collect())
}

/// Without one kind of each set that breaks something: the rarest.
fn without_causes(mut faults: Faults, weaknesses: &[Weakness]) -> Faults {
    let mut causes: Vec<_> = sets(weaknesses).collect();
    causes.sort_by_key(|cause| cause.len());
    for cause in causes {
        let rarest = cause
            .iter()
            .max_by_key(|kind| Survives::short_of(Faults::of(&[*kind])));
        if let Some(kind) = rarest.filter(|_| cause.difference(faults).is_empty()) {
            faults = faults.difference(Faults::of(&[kind]));
        }
    }
    faults
}

fn merge(known: &mut Vec<Weakness>, more: Vec<Weakness>) {
    for weakness in more {
        let Some(own) = (known.iter_mut()).find(|own| own.property == weakness.property) else {
            known.push(weakness);
            continue;
        };
        let covers = |one: &[Fault], other: &[Fault]| one.iter().all(|kind| other.contains(kind));
        for need in weakness.needs {
            if !own.needs.iter().any(|known| covers(known, &need)) {
                own.needs.retain(|known| !covers(&need, known));
                own.needs.push(need);
            }
        }
    }
}

impl Confirming<'_> {
    /// Adds what a report has as broken. Returns whether any of that matters.
    fn note(&self, report: &Report, evidence: &mut Evidence) -> bool {
        let mut all = Weakness::all_of(report);
        all.retain(|weakness| self.trial.minds(&weakness.property));
        let exclusion = report.property(EXCLUSION).filter(|own| {
            own.verdict == Verdict::Violated && !(own.decides && self.trial.minds(EXCLUSION))
        });
        let harmless = Vec::from_iter(exclusion.map(Weakness::of));
        merge(&mut evidence.harmless, harmless);
        evidence.needs_a_timeout |= all.iter().any(|own| {
            (own.needs.iter()).any(|need| self.trial.excuses(&own.property, Faults::of(need)))
        });
        let is_broken = !all.is_empty();
        merge(&mut evidence.still_breaks, all);
        is_broken
    }

    /// Why `check` leaves the changed file undecided, where that casts no doubt on the change. `None` if it does.
    fn undecided(&self, report: &Report) -> Option<Vec<String>> {
        let open = report.properties.iter().filter(|own| {
            own.decides && own.verdict == Verdict::Undecided && self.trial.minds(&own.name)
        });
        let mut reasons = Vec::new();
        for PropertyReport { name, reason, .. } in open {
            let (reason, before) = (reason.as_deref()?, self.before.property(name));
            // That the original breaks it shows that it can break, which `check` cannot know.
            let told = if reason.starts_with(NOTHING_BREAKS_IT) {
                format!("{name} can no longer break, even with the locks and checks taken away")
            } else if reason.starts_with(NO_RUN_REACHES) {
                reason.split(',').next()?.to_owned()
            } else if before.is_some_and(|own| own.verdict == Verdict::Undecided) {
                format!("{name} was undecided before")
            } else {
                return None;
            };
            if !reasons.contains(&told) {
                reasons.push(told);
            }
        }
        report.problems.is_empty().then_some(reasons)
    }

    /// `None` if it fails in a plain race, or the check cannot tell.
    pub fn confirm(&self, design: &Design, built: &Built, hope: Survives) -> Option<Evidence> {
        let (selected, progress) = (built.blueprint.setup.faults, self.trial.progress);
        let mut evidence = Evidence {
            survives: Survives::All,
            faults: selected,
            explored: false,
            still_breaks: Vec::new(),
            needs_a_timeout: false,
            harmless: Vec::new(),
            undecided: Vec::new(),
        };
        let is_all = design.faults.clone().ok()?.is_none();
        if hope < Survives::All || !is_all || self.trial.waives_endless_waits {
            let seeds = 0..self.seeds.div_ceil(4);
            let report = sample(&design.clone().faults("all"), seeds, progress).ok()?;
            self.note(&report, &mut evidence);
        }
        for round in 0..=NARROWINGS_MAX {
            if sets(&evidence.still_breaks).any(Faults::is_empty) {
                return None;
            }
            evidence.faults = match round {
                NARROWINGS_MAX => Faults::NONE,
                _ => without_causes(evidence.faults, &evidence.still_breaks),
            };
            let sampling = Sampling {
                stories: false,
                engine: &Only(evidence.faults),
                progress,
                ..Sampling::of(FRESH_SEEDS..FRESH_SEEDS.saturating_add(self.seeds))
            };
            let report = design.clone().faults("all").sample(&sampling).ok()?;
            if self.note(&report, &mut evidence) {
                continue;
            }
            evidence.undecided = self.undecided(&report)?;
            let narrowed = design.only_what_applies(evidence.faults).ok()?;
            if let Some(explored) = self.explore(&narrowed, &report) {
                if self.note(&explored, &mut evidence) {
                    continue;
                }
                evidence.explored = explored.exploration.is_some_and(|own| own.complete);
            }
            let is_excused = |kind: &Fault| {
                evidence.still_breaks.iter().all(|own| {
                    let mut needs = own.needs.iter().filter(|need| need.contains(kind));
                    needs.all(|need| self.trial.excuses(&own.property, Faults::of(need)))
                }) && self.trial.excuses(PROGRESS, Faults::of(&[*kind]))
            };
            let left = selected.difference(evidence.faults).iter();
            let left = left.filter(|kind| !is_excused(kind));
            let each = left.map(|kind| Survives::short_of(Faults::of(&[kind])));
            evidence.survives = each.min().unwrap_or(Survives::All);
            return Some(evidence);
        }
        None
    }

    /// Two or three requests and one fault, within a budget of schedules.
    fn explore(&self, design: &Design, report: &Report) -> Option<Report> {
        let mut small = design.clone();
        small.given.retain(|key, _| {
            !["arrival", "rate", "requests"].contains(&key.as_str()) && !key.starts_with("count.")
        });
        if report.requests > 0 {
            let kinds = report.outcomes.len().clamp(2, 3) as u32;
            small = small.set("requests", report.requests.min(kinds));
        }
        // "All are sold in the end" breaks merely because the instance is small.
        let built = self.trial.build(&small).ok()?;
        let mut monitor = built.monitor();
        built.run_one_by_one(&mut monitor);
        if monitor.breaches().any(|breach| breach.is_some()) {
            return None;
        }
        let bounds = Exploring {
            seeds: 0,
            stories: false,
            timeout: std::time::Duration::MAX,
            schedules_max: self.seeds.saturating_mul(SCHEDULES_PER_SEED),
            more_schedules: 0,
            progress: self.trial.progress,
            ..Exploring::default()
        };
        small.explore_within(&bounds).ok()
    }
}

//! Finds out quickly which faults a changed file survives.

use std::collections::BTreeSet;
use std::ops::Range;

use locklab_models::notes::Outcome;
use locklab_models::promise::Promise;
use locklab_models::servers::database::Dialect;
use locklab_properties::ONE_AT_A_TIME;
use locklab_sim::{Ending, Fault, Faults, Sampler, Variant};
use rayon::prelude::*;

use crate::base::Error;
use crate::check::{Progress, Report, Severity, Verdict};
pub(super) use crate::design::EXCLUSION;
use crate::design::scenario::Beside;
use crate::design::{Built, Design};

pub(super) const PROGRESS: &str = "progress";
const DEADLOCK: &str = "no-deadlock";

/// The seeds for each set of faults: at first, and for a change that looks like a fix.
const GLANCE: u64 = 64;
const LOOK: u64 = 512;

impl Design {
    /// The same design, with another text for its file.
    pub(crate) fn with_text(&self, text: &str) -> Result<Design, Error> {
        let file = self.file().expect("only a file is fixed");
        let loaded = Design::scenario_beside(&self.name, text, Beside::Texts(&file.includes));
        let design = Design {
            target: loaded.target,
            defaults: loaded.defaults,
            ..self.clone()
        };
        // A change may take away the server that a named fault strikes, or the lock that a setting is for.
        let mut applying =
            design.only_what_applies(design.faults.clone()?.unwrap_or(Faults::ALL))?;
        if design.faults.clone()?.is_none() {
            applying.faults = Ok(None);
        }
        Ok(applying)
    }
}

/// How much of the selected faults a design holds under. More is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Survives {
    Nothing,
    Races,
    EverydayFaults,
    Stalls,
    All,
}

impl Survives {
    /// Of a design that these faults break.
    pub fn short_of(faults: Faults) -> Survives {
        match Severity::of(&Vec::from_iter(faults.iter())) {
            Severity::NoFault => Survives::Nothing,
            Severity::Everyday => Survives::Races,
            Severity::Stall => Survives::EverydayFaults,
            Severity::Rare => Survives::Stalls,
        }
    }
}

/// How a design fails under the mildest faults that break it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Damage {
    pub survives: Survives,
    pub broken: BTreeSet<String>,
    /// What requests fail of in a plain race, and did not before the change.
    pub new_errors: BTreeSet<String>,
    /// In a thousand runs.
    pub failing: u64,
}

impl Damage {
    /// Less is better.
    pub fn weight(&self) -> impl Ord + use<> {
        let count = self.broken.len() + usize::from(!self.new_errors.is_empty());
        (std::cmp::Reverse(self.survives), count, self.failing)
    }
}

/// What some runs show.
#[derive(Default)]
struct Sample {
    broken: BTreeSet<String>,
    /// What requests failed of with no fault.
    errors: BTreeSet<String>,
    failing: u64,
}

/// The standard to which changes are held.
pub(super) struct Trial<'a> {
    pub progress: &'a Progress,
    /// Whether two holders of a lock are no failure in themselves: the file says what the lock is for, and
    /// a change may keep that safe by other means.
    pub waives_exclusion: bool,
    /// Whether a selected fault takes the original's lock from its holder.
    pub can_lose_its_lock: bool,
    /// Whether a wait for the locks of a host that has vanished is only reported. On PostgreSQL any lock brings
    /// that, and only the server's time-outs end it.
    pub waives_endless_waits: bool,
    /// Whether a deadlock counts against the original. A change may keep it only if no request fails of it.
    pub minds_deadlocks: bool,
    /// What the original's requests fail of in a plain race.
    errors: BTreeSet<String>,
    /// A rare failure needs more seeds before its absence means anything.
    glance: u64,
}

impl<'a> Trial<'a> {
    /// With the original, built, and its damage.
    pub fn of(
        original: &Design,
        before: &Report,
        progress: &'a Progress,
    ) -> Result<(Trial<'a>, Built, Damage), Error> {
        let blueprint = original.build()?.blueprint;
        let is_about_data = |name: &str| {
            let is_it = |own: &Promise| matches!(own, Promise::Invariant(own) if own.name == name);
            name == ONE_AT_A_TIME || blueprint.promises.iter().any(is_it)
        };
        let deciding = before.properties.iter().filter(|own| own.decides);
        let violated: Vec<_> = (deciding.filter(|own| own.verdict == Verdict::Violated)).collect();
        let exclusion = before.property(EXCLUSION);
        let mut trial = Trial {
            progress,
            waives_exclusion: original.named.is_empty()
                && (violated.iter().any(|own| is_about_data(&own.name)) || exclusion.is_none()),
            can_lose_its_lock: exclusion
                .is_some_and(|own| own.needs.iter().any(|set| !set.is_empty())),
            waives_endless_waits: blueprint.database.mysql.dialect() == Dialect::Postgresql
                && violated.iter().any(|own| own.name != PROGRESS),
            minds_deadlocks: violated.iter().any(|own| own.name == DEADLOCK),
            errors: BTreeSet::new(),
            glance: GLANCE,
        };
        let built = trial.build(original)?;
        let calm = trial.sample(&built, Faults::NONE, 0..2 * LOOK);
        trial.errors = calm.map(|calm| calm.errors).unwrap_or_default();
        // The check has had more seeds than a look, and may know of milder faults.
        let matters = violated.iter().filter(|own| trial.minds(&own.name));
        let needs = matters.clone().flat_map(|own| &own.needs);
        let known = needs.map(|faults| Survives::short_of(faults.iter().copied().collect()));
        let rare = Damage {
            survives: known.min().unwrap_or(Survives::Nothing),
            broken: matters.map(|own| own.name.clone()).collect(),
            new_errors: BTreeSet::new(),
            failing: 1,
        };
        let seen = trial.look(&built);
        let damage = (seen.filter(|seen| seen.survives <= rare.survives)).unwrap_or(rare);
        trial.glance = (4_000 / damage.failing).clamp(GLANCE, LOOK);
        Ok((trial, built, damage))
    }

    pub fn minds(&self, property: &str) -> bool {
        !self.waives_exclusion || property != EXCLUSION
    }

    pub fn excuses(&self, property: &str, faults: Faults) -> bool {
        self.waives_endless_waits && property == PROGRESS && faults.contains(Fault::Vanish)
    }

    /// Builds a design with only the properties that can count against it.
    pub fn build(&self, design: &Design) -> Result<Built, Error> {
        let mut built = design.build()?;
        built.retain(|own, decides| {
            self.minds(&own.name) && (decides || own.decides_without_faults || own.name == DEADLOCK)
        });
        Ok(built)
    }

    /// `None` if a run shows a mistake in the file, or does not end.
    fn sample(&self, built: &Built, faults: Faults, seeds: Range<u64>) -> Option<Sample> {
        let system = Variant::new(&built.blueprint, |setup| setup.faults = faults);
        let sampler = Sampler::new(&system);
        let run = |seed| {
            let (run, monitor) = sampler.run(seed, built.monitor());
            self.progress.count_run();
            let outcomes = monitor.ledger().outcomes().iter();
            let errors = outcomes.filter_map(|(end, _)| match &end.outcome {
                Some(Outcome::Failed(error)) if faults.is_empty() => Some(error.clone()),
                _ => None,
            });
            let is_whole = run.ending != Ending::CutShort && monitor.defect().is_none();
            (is_whole && !self.progress.is_stopped())
                .then(|| (monitor.findings(), Vec::from_iter(errors)))
        };
        let mut sample = Sample::default();
        for (findings, errors) in seeds.into_par_iter().map(run).collect::<Option<Vec<_>>>()? {
            sample.errors.extend(errors.iter().map(error_name));
            let mut fails =
                self.minds_deadlocks && errors.iter().any(|own| error_name(own) == A_DEADLOCK);
            sample.broken.extend(fails.then(|| DEADLOCK.to_owned()));
            let judged = findings.iter().zip(&built.properties).zip(&built.decides);
            for ((finding, property), decides) in judged.filter(|own| own.0.0.breach.is_some()) {
                let is_calm = finding.struck.is_empty();
                if self.excuses(&property.name, finding.struck) {
                    continue;
                }
                if *decides || is_calm && property.decides_without_faults {
                    fails = true;
                    sample.broken.insert(property.name.clone());
                }
                if is_calm && property.name == DEADLOCK {
                    sample.errors.insert(A_DEADLOCK.to_owned());
                }
            }
            sample.failing += u64::from(fails);
        }
        Some(sample)
    }

    /// Whether these faults break this property, or else any.
    pub fn breaks(&self, built: &Built, faults: Faults, property: Option<&str>) -> bool {
        let faults = faults.intersection(built.blueprint.setup.faults);
        let is_meant = |name: &String| property.is_none_or(|own| own == name);
        [0..GLANCE, GLANCE..LOOK].into_iter().any(|seeds| {
            let sample = self.sample(built, faults, seeds);
            sample.is_none_or(|sample| sample.broken.iter().any(is_meant))
        })
    }

    fn damage(&self, built: &Built, seeds: Range<u64>) -> Option<Damage> {
        let all = built.blueprint.setup.faults;
        let mut sets = Severity::ALL
            .map(|own| own.faults().intersection(all))
            .to_vec();
        sets.dedup();
        let mut damage = Damage {
            survives: Survives::All,
            broken: BTreeSet::new(),
            new_errors: BTreeSet::new(),
            failing: 0,
        };
        for faults in sets {
            let sample = self.sample(built, faults, seeds.clone())?;
            damage.new_errors = &sample.errors - &self.errors;
            if sample.failing > 0 || !damage.new_errors.is_empty() {
                damage.failing = (1000 * sample.failing / (seeds.end - seeds.start)).max(1);
                (damage.survives, damage.broken) = (Survives::short_of(faults), sample.broken);
                break;
            }
        }
        Some(damage)
    }

    /// Most changes fail at once. `None` if a run shows a mistake in the file, or does not end.
    pub fn glance(&self, built: &Built) -> Option<Damage> {
        self.damage(built, 0..self.glance)
    }

    /// As [`Trial::glance`], with more seeds.
    pub fn look(&self, built: &Built) -> Option<Damage> {
        self.damage(built, 0..LOOK)
    }
}

const A_DEADLOCK: &str = "a deadlock";

/// Completes "requests fail of ...".
fn error_name(error: &locklab_models::Error) -> String {
    use locklab_models::Error::*;
    use locklab_models::servers::database::ErrorClass;
    const A_LONG_WAIT: &str = "too long a wait for a lock";
    match error {
        Sql(code) => match code.class() {
            ErrorClass::Deadlock => A_DEADLOCK,
            ErrorClass::DuplicateKey => "a duplicate key",
            ErrorClass::LockNotAvailable => A_LONG_WAIT,
            ErrorClass::SerializationFailure => "a serialization failure",
            ErrorClass::Mistake | ErrorClass::Other => "an error from the database",
        }
        .to_owned(),
        LockTimeout => A_LONG_WAIT.to_owned(),
        PoolTimeout => "an empty connection pool".to_owned(),
        VersionConflict => "a version conflict".to_owned(),
        StaleToken | LockNotHeld => "a lock that they have lost".to_owned(),
        Thrown { name, .. } => name.to_string(),
        _ => "an exception".to_owned(),
    }
}

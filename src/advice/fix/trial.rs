//! Puts a changed file to the test: quickly at first, and in full once nothing breaks it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use locklab_models::flow::DRAW;
use locklab_models::promise::OutcomeKind;
use locklab_models::servers::mysql::Committed;
use locklab_properties::Monitor;
use locklab_sim::{
    Arrivals, Choice, Choices, Ending, Event, EventKind, Faults, Observer, Schedule, Variant, View,
};
use rayon::prelude::*;
use smol_str::SmolStr;

use crate::base::Error;
use crate::check::{Exploring, Progress, Report, Sampling, Verdict};
use crate::design::scenario::Beside;
use crate::design::{Built, Design};

/// The sets of draws with which the requests are run one by one.
const DRAWS: u32 = 3;
/// The least time that `explore` gets.
const EXPLORING_MIN: Duration = Duration::from_secs(2);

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

/// How badly a design fails. Less is better.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Damage {
    /// The deciding properties that broke, and of those, the ones that did with no fault.
    pub broken: BTreeSet<String>,
    pub without_faults: BTreeSet<String>,
    pub failing_runs: u64,
}

impl Damage {
    pub fn weight(&self) -> (usize, usize, u64) {
        (
            self.without_faults.len(),
            self.broken.len(),
            self.failing_runs,
        )
    }
}

/// `None` if a run shows a mistake in the file, or does not end.
pub(super) fn screen(built: &Built, seeds: Range<u64>, progress: &Progress) -> Option<Damage> {
    let run = |seed| {
        let mut monitor = built.monitor();
        let run = locklab_sim::run(
            &built.blueprint,
            Schedule::Timed,
            &mut Choices::seeded(seed),
            &mut monitor,
        );
        progress.count_run();
        (run.ending != Ending::CutShort && monitor.defect().is_none() && !progress.is_stopped())
            .then(|| monitor.findings())
    };
    let mut damage = Damage::default();
    for findings in seeds.into_par_iter().map(run).collect::<Option<Vec<_>>>()? {
        let mut fails = false;
        for ((finding, property), decides) in
            findings.iter().zip(&built.properties).zip(&built.decides)
        {
            if finding.breach.is_some() && (*decides || finding.struck.is_empty()) {
                fails = true;
                damage.broken.insert(property.name.clone());
                if finding.struck.is_empty() {
                    damage.without_faults.insert(property.name.clone());
                }
            }
        }
        damage.failing_runs += u64::from(fails);
    }
    Some(damage)
}

/// Builds a design with only the properties that can decide.
pub(super) fn build(design: &Design) -> Result<Built, Error> {
    let mut built = design.build()?;
    built.retain(|property, decides| decides || property.decides_without_faults);
    Ok(built)
}

/// What the requests get done when they come one by one, for each set of draws.
pub(super) struct Work(Vec<Done>);

struct Done {
    /// For each kind.
    served: Vec<u64>,
    /// For each table, the rows inserted less those deleted.
    rows: BTreeMap<SmolStr, i64>,
    is_broken: bool,
}

struct Counter<'a>(Monitor<'a>, BTreeMap<SmolStr, i64>);

impl Observer for Counter<'_> {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        if let EventKind::Noted(note) = event.kind
            && let Some(committed) = note.downcast::<Committed>()
        {
            for row in committed.rows.iter() {
                *self.1.entry(row.table.clone()).or_default() +=
                    i64::from(row.after.is_some()) - i64::from(row.before.is_some());
            }
        }
        self.0.observe(event, view);
    }

    fn finish(&mut self, view: &dyn View) {
        self.0.finish(view);
    }
}

impl Work {
    pub fn of(built: &Built) -> Work {
        let calm = Variant::new(&built.blueprint, |setup| {
            (setup.arrivals, setup.faults) = (Arrivals::OneByOne, Faults::NONE)
        });
        let done = |stride: u32| {
            // First all requests draw the same, and then they spread over the values.
            let draws = (0..built.blueprint.setup.requests.min(64)).flat_map(|owner| {
                (0..4).map(move |nth| Choice {
                    label: DRAW.into(),
                    owner,
                    site: 0,
                    nth,
                    value: ((owner / (1 + nth % 2 * stride) + nth) * stride % DRAWS).into(),
                })
            });
            let tables = built.blueprint.database.mysql.tables().into_iter();
            let mut counter = Counter(
                built.monitor(),
                tables.map(|table| (table.name, 0)).collect(),
            );
            locklab_sim::run(
                &calm,
                Schedule::Timed,
                &mut Choices::replaying(&draws.collect::<Vec<_>>()),
                &mut counter,
            );
            let Counter(monitor, mut rows) = counter;
            rows.retain(|table, _| !built.blueprint.tables_of_locks.contains(table));
            let kinds = 0..built.blueprint.kinds.len() as u16;
            let served = kinds
                .map(|kind| {
                    monitor
                        .ledger()
                        .outcomes()
                        .count(Some(kind), OutcomeKind::Succeeded)
                })
                .collect();
            Done {
                served,
                rows,
                is_broken: monitor.breaches().any(|breach| breach.is_some()),
            }
        };
        Work((0..DRAWS).map(done).collect())
    }

    pub fn is_broken(&self) -> bool {
        self.0.iter().any(|done| done.is_broken)
    }

    /// Whether it serves all that `original` does, and stores as many rows. Where `original` is wrong even
    /// one by one, it need only serve some of each kind.
    pub fn matches(&self, original: &Work) -> bool {
        self.0.iter().zip(&original.0).all(|(own, theirs)| {
            let mut served = own.served.iter().zip(&theirs.served);
            if theirs.is_broken {
                return served.all(|(own, theirs)| *own >= (*theirs).min(1));
            }
            // A change may add a table of its own.
            let stores_as_many =
                (theirs.rows.iter()).all(|(table, rows)| own.rows.get(table) == Some(rows));
            served.all(|(own, theirs)| own >= theirs)
                && (stores_as_many || own.served != theirs.served)
        })
    }
}

pub(super) fn sample(
    design: &Design,
    seeds: Range<u64>,
    stop_early: bool,
    progress: &Progress,
) -> Result<Report, Error> {
    design.sample(&Sampling {
        stories: false,
        stop_early,
        progress,
        ..Sampling::of(seeds)
    })
}

/// Checks a design on fresh seeds and explores a small instance. `None` if that breaks it; or else
/// whether the exploration was complete.
pub(super) fn confirm(
    design: &Design,
    original: &Report,
    seeds: Range<u64>,
    progress: &Progress,
) -> Option<bool> {
    let began = Instant::now();
    let report = sample(design, seeds, true, progress).ok()?;
    // What the original left undecided, as by an invariant that is always true, no fix can decide.
    let was_undecided = |name: &str| {
        original
            .property(name)
            .is_some_and(|property| property.verdict == Verdict::Undecided)
    };
    let mut deciding = report.properties.iter().filter(|property| property.decides);
    if !report.problems.is_empty()
        || !deciding.all(|property| {
            property.verdict == Verdict::Held
                || property.verdict == Verdict::Undecided && was_undecided(&property.name)
        })
    {
        return None;
    }

    let mut small = design.clone();
    small.given.retain(|key, _| {
        !["arrival", "rate", "requests"].contains(&key.as_str()) && !key.starts_with("count.")
    });
    let kinds = report.outcomes.len().clamp(2, 3) as u32;
    if report.requests > kinds {
        small = small.set("requests", kinds);
    }
    // "All are sold in the end" breaks merely because the instance is small.
    if build(&small)
        .ok()
        .is_none_or(|built| Work::of(&built).is_broken())
    {
        return Some(false);
    }
    let bounds = Exploring {
        seeds: 0,
        timeout: EXPLORING_MIN.max(began.elapsed()),
        progress,
        ..Exploring::default()
    };
    let Ok(explored) = small.explore_within(&bounds) else {
        return Some(false);
    };
    let is_complete = explored
        .exploration
        .as_ref()
        .is_some_and(|exploration| exploration.complete);
    (explored.verdict != Verdict::Violated).then_some(is_complete)
}

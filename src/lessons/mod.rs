//! The course: beliefs about locks, each put to the test.
//!
//! A lesson's words are in `course/`. Its story and its verdicts are not: they come from runs that
//! are made when it is given.
//!
//! ```
//! let taught = locklab::lessons::Lesson::named("unlock-before-commit")?.give()?;
//! assert!(taught.borne_out);
//! # Ok::<(), locklab::Error>(())
//! ```

mod claim;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use claim::Claim;
pub use claim::{Outcome, Trial};

use crate::base::Error;
use crate::check::{Progress, PropertyReport};
use crate::design::Design;

macro_rules! course {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("course/", $name, ".toml")))),*] };
}

/// In order: the database alone, locks and transactions, Redis locks, queues, the client libraries,
/// and where PostgreSQL differs from MySQL.
const COURSE: &[(&str, &str)] = course![
    "lost-update",
    "foreign-key-deadlock",
    "null-in-unique-key",
    "one-monitor-per-process",
    "unlock-before-commit",
    "stale-snapshot",
    "requires-new-pool",
    "lock-table-leak",
    "named-lock-leak",
    "hand-written-setnx",
    "lost-wakeup",
    "lease-runs-out",
    "watchdog",
    "failover",
    "redlock-clocks",
    "fencing",
    "queue-loses",
    "queue-repeats",
    "owner-is-a-thread",
    "checked-exception",
    "retry-inside",
    "no-gap-locks",
    "aborted-transaction",
    "repeatable-read"
];

/// One lesson, before it is run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Lesson {
    /// Its place in the course, from 1.
    #[serde(skip_deserializing)]
    pub number: usize,
    /// As `locklab lesson` takes it.
    #[serde(skip_deserializing)]
    pub name: &'static str,
    /// Its heading.
    pub title: String,
    /// What people believe of the design.
    pub belief: String,
    /// Why that is wrong.
    pub why: String,
    /// A command to try next.
    pub next: String,
    #[serde(skip_serializing)]
    flaw: Claim,
    #[serde(skip_serializing, default)]
    trap: Vec<Claim>,
    #[serde(skip_serializing)]
    fix: Vec<Claim>,
    #[serde(skip_serializing)]
    limit: Vec<Claim>,
}

/// A lesson with the results of its runs. `Display` gives it as the command line does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Taught {
    /// The lesson's text.
    pub lesson: Lesson,
    /// Whether every run went as the lesson says.
    pub borne_out: bool,
    /// The design as people write it.
    pub flaw: Trial,
    /// What the flaw breaks, with its story.
    pub violation: Option<PropertyReport>,
    /// What looks like a fix, and is none.
    pub traps: Vec<Trial>,
    /// The mended designs.
    pub fixes: Vec<Trial>,
    /// What the fixes do not survive.
    pub limits: Vec<Trial>,
}

impl Lesson {
    /// All lessons, in order.
    pub fn course() -> Vec<Lesson> {
        let parse = |(number, (name, text)): (usize, &(&'static str, &str))| Lesson {
            number,
            name,
            ..toml::from_str(text).expect("the lessons are part of the program, and tested")
        };
        (1..).zip(COURSE).map(parse).collect()
    }

    /// By its name or its number.
    pub fn named(name: &str) -> Result<Lesson, Error> {
        let is_meant = |lesson: &Lesson| lesson.name == name || name.parse() == Ok(lesson.number);
        let unknown = || Error::unknown("lesson", name, COURSE.iter().map(|(name, _)| *name));
        Lesson::course()
            .into_iter()
            .find(is_meant)
            .ok_or_else(unknown)
    }

    /// The lesson that shows a built-in design breaking as it does in `report`.
    #[cfg(feature = "cli")]
    pub(crate) fn explaining(report: &crate::check::Report) -> Option<Lesson> {
        let mut course = Lesson::course();
        let by_flaw = |lesson: &Lesson| lesson.flaw.is_shown_by(report);
        let by_others = |lesson: &Lesson| {
            let mut claims = lesson.trap.iter().chain(&lesson.limit);
            claims.any(|claim| claim.is_shown_by(report))
        };
        let nth = course.iter().position(by_flaw);
        let nth = nth.or_else(|| course.iter().position(by_others))?;
        Some(course.swap_remove(nth))
    }

    /// Runs all that the lesson claims.
    pub fn give(&self) -> Result<Taught, Error> {
        self.give_watched(&Progress::new())
    }

    pub(crate) fn give_watched(&self, progress: &Progress) -> Result<Taught, Error> {
        let test = |claims: &[Claim]| {
            let trials = claims
                .par_iter()
                .map(|claim| Ok(claim.test(false, progress)?.0));
            trials.collect::<Result<Vec<_>, Error>>()
        };
        let others = || Ok::<_, Error>([test(&self.trap)?, test(&self.fix)?, test(&self.limit)?]);
        let (flaw, others) = rayon::join(|| self.flaw.test(true, progress), others);
        let ((flaw, violation), others) = (flaw?, others?);
        let borne_out = violation
            .as_ref()
            .is_some_and(|violation| violation.story.is_some())
            && (others.iter().flatten().chain([&flaw]))
                .flat_map(|trial| &trial.outcomes)
                .all(|outcome| outcome.verdict == outcome.claimed);
        let [traps, fixes, limits] = others;
        Ok(Taught {
            lesson: self.clone(),
            borne_out,
            flaw,
            violation,
            traps,
            fixes,
            limits,
        })
    }

    pub(crate) fn flaw_design(&self) -> Design {
        self.flaw.design()
    }
}

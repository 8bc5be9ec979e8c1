//! Searches for the plainest change that mends a scenario file. `docs/reference/fix.md` describes it for users.
//!
//! The `rewrites` look at the compiled flow's `sites`, and propose edits of the file's text, a `draft`. The
//! `search` loads each result as a `candidate`, puts it to a `trial`, and compares it with the `service` as it
//! is. The `choice` ranks what holds by its `burden`, and has the best `confirm`ed.

mod advice;
mod block;
mod burden;
mod candidate;
mod choice;
mod confirm;
mod dialect;
mod draft;
mod rewrites;
mod search;
mod service;
mod sites;
mod trial;

use std::path::Path;

use locklab_sim::Fault;
use serde::Serialize;
use similar::TextDiff;

use self::candidate::{Candidate, Sketch};
use self::choice::{Choice, Verified};
use self::confirm::Confirming;
use self::draft::Draft;
use self::search::Search;
use self::service::Service;
use self::trial::Trial;
use super::compare::Costs;
use crate::base::{Error, files};
use crate::check::{Progress, PropertyReport, Report, Sampling, Verdict};
use crate::design::scenario::Framework;
use crate::design::{Design, Target};

const COST_SEEDS: u64 = 20;

/// How hard to look for a fix. Runs use rayon's current pool.
#[derive(Clone)]
pub struct Fixing<'a> {
    /// For the check of the file as it is, and again, all fresh, for each fix.
    pub seeds: u64,
    /// The most changes in one fix.
    pub changes_max: usize,
    /// The search ends once it has this many fixes.
    pub fixes_max: usize,
    /// Whose words the advice is in. By default that is the file's `stack`, or else Spring.
    pub stack: Option<Framework>,
    /// Counts the runs, and stops the search.
    pub progress: &'a Progress,
}

impl Default for Fixing<'_> {
    fn default() -> Self {
        Fixing {
            seeds: 10_000,
            changes_max: 3,
            fixes_max: 2,
            stack: None,
            progress: Sampling::of(0..0).progress,
        }
    }
}

/// How a search for a fix ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// The file holds as it is.
    NothingBroken,
    /// The first fix holds under all the selected faults.
    Fixed,
    /// The first fix mends the race, or what some fault breaks, and names what remains.
    PartlyFixed,
    /// Nothing that was tried mends it.
    NoneFound,
    /// The search was interrupted, or the file's own check is undecided.
    CutShort,
}

/// The result of [`Design::fix`]. `Display` gives it as the command line does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Fixes {
    /// How the search ended.
    pub outcome: Outcome,
    /// The check of the file as it is, without stories.
    pub before: Report,
    /// What the file as it is costs, if it is broken.
    pub costs_before: Option<Costs>,
    /// The stack that the file or the caller has named.
    pub stack: Option<Framework>,
    /// The best is the first.
    pub fixes: Vec<Fix>,
    /// Why that one is first.
    pub reason: Option<String>,
    /// With no fix, the change that leaves the least broken, if any helps.
    pub closest: Option<Fix>,
    /// The single changes that are no fix, and why.
    pub tried: Vec<Attempt>,
    /// How many changed files were tried.
    pub candidates: u64,
}

/// A changed file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Fix {
    /// In the order in which they were made.
    pub changes: Vec<Change>,
    /// From the user's file to this one, in the unified format.
    pub diff: String,
    /// The whole file, with the user's comments.
    pub text: String,
    /// What it makes worse, such as an effect that a crash can now lose.
    pub trade: Option<String>,
    /// In so many sequences of requests, one by one, it has done what the file does.
    pub sequences: u64,
    /// What the file breaks even one by one. From there on the two differ.
    pub differs_for: Vec<String>,
    /// Whether a request that both turn away may be given another reason.
    pub changes_reasons: bool,
    /// The fresh seeds on which it has held.
    pub seeds: u64,
    /// The faults under which it has.
    pub faults: Vec<Fault>,
    /// Whether `explore` also covered every schedule of a small instance.
    pub explored: bool,
    /// With no fault, as `compare` gives them.
    pub costs: Costs,
    /// What still breaks it when every fault may strike.
    pub still_breaks: Vec<Weakness>,
    /// Whether that includes the wait for a vanished host's locks, which only a time-out of PostgreSQL's ends.
    pub needs_a_timeout: bool,
    /// What still breaks and no longer matters, as exclusion under fencing.
    pub harmless: Vec<Weakness>,
    /// Why `check` leaves the changed file undecided, if it does: as when a handler is no longer reached.
    pub undecided: Vec<String>,
    /// False if the search for what breaks it was interrupted.
    pub is_complete: bool,
}

/// One rewrite of a flow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// Its kind, such as `for-update`.
    pub rewrite: &'static str,
    /// What it does to this flow.
    pub what: String,
    /// How it works, in the terms of SQL or Redis, and where it goes wrong.
    pub how: String,
    /// How to make it with [`Fixes::stack`], or else with Spring.
    pub in_stack: String,
    /// How to make it in Spring.
    pub in_spring: String,
    /// Its entries in `advice.toml`.
    #[serde(skip)]
    advice: Vec<&'static str>,
}

/// A change that is no fix by itself.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// What was tried.
    pub change: Change,
    /// What came of it.
    pub outcome: String,
}

/// A property that is violated.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Weakness {
    /// Its name.
    pub property: String,
    /// As [`PropertyReport::needs`](crate::PropertyReport::needs).
    pub needs: Vec<Vec<Fault>>,
}

impl Weakness {
    /// The deciding properties that a report has as violated.
    pub(crate) fn all_of(report: &Report) -> Vec<Weakness> {
        report.violations().map(Weakness::of).collect()
    }

    fn of(property: &PropertyReport) -> Weakness {
        Weakness {
            property: property.name.clone(),
            needs: property.needs.clone(),
        }
    }
}

impl Fix {
    /// Writes the file, unless something is at `path` already.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write_new(path.as_ref(), &self.text)
    }
}

impl Design {
    /// Searches for the plainest change after which a scenario file holds under its faults.
    ///
    /// ```
    /// use locklab::{Design, Fixing};
    ///
    /// let design = Design::new("examples/coupon-lock-inside.toml").faults("none");
    /// let found = design.fix(&Fixing { seeds: 200, fixes_max: 1, ..Fixing::default() })?;
    /// assert_eq!(found.fixes[0].changes[0].rewrite, "lock-outside");
    /// # Ok::<(), locklab::Error>(())
    /// ```
    pub fn fix(&self, fixing: &Fixing<'_>) -> Result<Fixes, Error> {
        let (Target::File(file), None) = (self.target.clone()?, &self.strategy) else {
            return Err(Error::new(
                "fix changes a scenario file, as it is written. `locklab init --from WORKLOAD` writes a workload as one",
            ));
        };
        // A file that is broken mostly shows it soon.
        let mut before = confirm::sample(self, 0..fixing.seeds.div_ceil(4), fixing.progress)?;
        if before.verdict != Verdict::Violated {
            before = confirm::sample(self, 0..fixing.seeds, fixing.progress)?;
        }
        let outcome = if before.verdict == Verdict::Held {
            Outcome::NothingBroken
        } else {
            Outcome::CutShort
        };
        let mut found = Fixes {
            outcome,
            before,
            costs_before: None,
            stack: fixing.stack.or(file.framework()),
            fixes: Vec::new(),
            reason: None,
            closest: None,
            tried: Vec::new(),
            candidates: 0,
        };
        if found.before.verdict == Verdict::Violated {
            found.costs_before = Some(self.costs_watched(COST_SEEDS, fixing.progress)?);
            let original = self.stopped_by(fixing.progress.signal());
            found.search(&original, &file.text, fixing)?;
        }
        Ok(found)
    }

    /// Refuses to write a fix where the files that it names are not.
    #[cfg(feature = "cli")]
    pub(crate) fn check_place_for_fix(&self, path: &Path) -> Result<(), Error> {
        files::check_new(path)?;
        let Ok(Target::File(file)) = &self.target else {
            return Ok(());
        };
        match file
            .includes
            .keys()
            .find(|name| !path.with_file_name("").join(name).is_file())
        {
            Some(name) => Err(files::failed(
                "write",
                path,
                format!("{name}, which the file names, is not beside it"),
            )),
            None => Ok(()),
        }
    }
}

impl Fixes {
    fn search(&mut self, design: &Design, text: &str, fixing: &Fixing<'_>) -> Result<(), Error> {
        let (progress, before) = (fixing.progress, &self.before);
        let cannot = |what| Error::new(format!("cannot {what} {}", design.name));
        let sketch = Sketch {
            draft: Draft::parse(text).ok_or_else(|| cannot("edit the steps of"))?,
            changes: Vec::new(),
            burden: Default::default(),
        };
        let (trial, built, start) = Trial::of(design, before, progress)?;
        let original = Candidate::new(sketch, design.clone(), built);
        let flow = original.flow().ok_or_else(|| cannot("edit the steps of"))?;
        let service = Service::of(design, &original.sketch.draft, &flow, &original.built);
        let service = match service {
            Some(service) => service,
            None if progress.is_stopped() => return Ok(()),
            None => return Err(cannot("run, even one by one, the requests of")),
        };
        let confirming = Confirming {
            trial: &trial,
            before,
            seeds: fixing.seeds,
        };
        let under_all = trial.build(&design.clone().faults("all"))?;
        let mut choice = Choice::new(confirming, under_all, fixing.fixes_max);
        let mut search = Search::new(&original, start, &trial, &service);
        search.run(fixing.changes_max, &mut choice);

        let (fixes, reason) = choice.finish();
        let stack = self.stack.unwrap_or(Framework::Spring);
        self.outcome = match fixes.first() {
            Some(best) if best.evidence.faults == best.candidate.built.blueprint.setup.faults => {
                Outcome::Fixed
            }
            Some(_) => Outcome::PartlyFixed,
            None if progress.is_stopped() => Outcome::CutShort,
            None => Outcome::NoneFound,
        };
        for fix in fixes {
            let unverified = Fix::of(&fix.candidate, text, stack, progress)?;
            self.fixes.push(unverified.verified(fix, fixing.seeds));
        }
        if let Some(closest) = search
            .closest()
            .filter(|_| self.outcome == Outcome::NoneFound)
        {
            let all = closest.design.clone().faults("all");
            let report = confirm::sample(&all, 0..fixing.seeds.div_ceil(4), progress)?;
            self.closest = Some(Fix {
                still_breaks: Weakness::all_of(&report),
                is_complete: !progress.is_stopped(),
                ..Fix::of(closest, text, stack, progress)?
            });
        }
        (self.reason, self.tried, self.candidates) = (reason, search.attempts, search.candidates);
        Ok(())
    }
}

impl Fix {
    /// A candidate as it is shown, as yet with no word of what it has held on.
    fn of(
        candidate: &Candidate,
        original: &str,
        stack: Framework,
        progress: &Progress,
    ) -> Result<Fix, Error> {
        let text = candidate.sketch.draft.text();
        let diff = TextDiff::from_lines(original.replace("\r\n", "\n"), text.clone())
            .unified_diff()
            .context_radius(1)
            .to_string();
        let worded = |change: &Change| Change {
            in_stack: advice::in_stack(&change.advice, stack),
            ..change.clone()
        };
        Ok(Fix {
            changes: candidate.sketch.changes.iter().map(worded).collect(),
            diff,
            text: match original.contains("\r\n") {
                true => text.replace('\n', "\r\n"),
                false => text,
            },
            trade: None,
            sequences: 0,
            differs_for: Vec::new(),
            changes_reasons: false,
            seeds: 0,
            faults: Vec::new(),
            explored: false,
            costs: candidate.design.costs_watched(COST_SEEDS, progress)?,
            still_breaks: Vec::new(),
            needs_a_timeout: false,
            harmless: Vec::new(),
            undecided: Vec::new(),
            is_complete: true,
        })
    }

    fn verified(self, fix: Verified, seeds: u64) -> Fix {
        let (likeness, evidence) = (fix.likeness, fix.evidence);
        Fix {
            trade: fix.trade.map(|trade| trade.words),
            sequences: likeness.sequences,
            differs_for: likeness.mends.into_iter().collect(),
            changes_reasons: likeness.changes_reasons,
            seeds,
            faults: evidence.faults.iter().collect(),
            explored: evidence.explored,
            still_breaks: evidence.still_breaks,
            needs_a_timeout: evidence.needs_a_timeout,
            harmless: evidence.harmless,
            undecided: evidence.undecided,
            ..self
        }
    }
}

//! Searches for the smallest change that mends a scenario file. `docs/fix.md` describes it for users.
//!
//! The file's TOML is a `draft`, whose steps are seen as `sites`. Each of the `rewrites` proposes edits,
//! and the `search` puts the results to a `trial`. A candidate is loaded and checked as any file is.

mod block;
mod draft;
mod rewrites;
mod search;
mod sites;
mod trial;

use std::path::Path;

use locklab_sim::{Fault, Faults};
use serde::Serialize;
use similar::TextDiff;

use self::draft::Draft;
use self::search::{Candidate, Decision, Search};
use super::compare::Costs;
use crate::base::{Error, files};
use crate::check::{Progress, Report, Sampling, Verdict};
use crate::design::{Design, Target};

/// No candidate is screened or ranked on seeds from here on.
const FRESH_SEEDS: u64 = 1 << 32;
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
    /// Counts the runs, and stops the search.
    pub progress: &'a Progress,
}

impl Default for Fixing<'_> {
    fn default() -> Self {
        Fixing {
            seeds: 10_000,
            changes_max: 3,
            fixes_max: 2,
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
    /// There is at least one fix.
    Fixed,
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
    /// All have equally many changes. The best is the first.
    pub fixes: Vec<Fix>,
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
    /// The fresh seeds on which it has held.
    pub seeds: u64,
    /// Whether `explore` also covered every schedule of a small instance.
    pub explored: bool,
    /// With no fault, as `compare` gives them.
    pub costs: Costs,
    /// What still breaks it when every fault may strike.
    pub still_breaks: Vec<Weakness>,
    /// False if the search for that was interrupted.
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
    /// How to make it in Spring.
    pub in_spring: &'static str,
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
        let violated = report
            .properties
            .iter()
            .filter(|property| property.decides && property.verdict == Verdict::Violated);
        violated
            .map(|property| Weakness {
                property: property.name.clone(),
                needs: property.needs.clone(),
            })
            .collect()
    }
}

impl Fix {
    /// Writes the file, unless something is at `path` already.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write_new(path.as_ref(), &self.text)
    }
}

impl Design {
    /// Searches for the fewest changes after which a scenario file holds under its faults.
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
        let before = trial::sample(self, 0..fixing.seeds, false, fixing.progress)?;
        let outcome = if before.verdict == Verdict::Held {
            Outcome::NothingBroken
        } else {
            Outcome::CutShort
        };
        let mut found = Fixes {
            outcome,
            before,
            costs_before: None,
            fixes: Vec::new(),
            closest: None,
            tried: Vec::new(),
            candidates: 0,
        };
        if found.before.verdict != Verdict::Violated {
            return Ok(found);
        }
        found.costs_before = Some(self.costs_watched(COST_SEEDS, fixing.progress)?);

        let draft = Draft::parse(&file.text)
            .ok_or_else(|| Error::new(format!("cannot edit {}", self.name)))?;
        let original = self.stopped_by(fixing.progress.signal());
        let mut search = Search::new(&original, draft, &trial::build(&original)?, fixing.progress);
        let mut accepted: Vec<(Candidate, bool)> = Vec::new();
        for _ in 0..fixing.changes_max {
            search.deepen(|candidate| {
                // The same changes in another order are no other fix.
                let is_alike = |(other, _): &(Candidate, bool)| {
                    other.changes.iter().all(|change| {
                        candidate
                            .changes
                            .iter()
                            .any(|own| own.rewrite == change.rewrite)
                    })
                };
                // A last resort is no alternative worth showing.
                if accepted.iter().any(is_alike)
                    || !accepted.is_empty()
                        && candidate.changes.iter().any(rewrites::is_a_last_resort)
                {
                    return Decision::Accepted;
                }
                let seeds = FRESH_SEEDS..FRESH_SEEDS.saturating_add(fixing.seeds);
                let Some(explored) =
                    trial::confirm(&candidate.design, &found.before, seeds, fixing.progress)
                else {
                    return Decision::Rejected;
                };
                accepted.push((candidate.clone(), explored));
                if accepted.len() < fixing.fixes_max {
                    Decision::Accepted
                } else {
                    Decision::Enough
                }
            });
            if !accepted.is_empty() {
                break;
            }
        }
        for (candidate, explored) in &accepted {
            found.fixes.push(Fix {
                seeds: fixing.seeds,
                explored: *explored,
                ..describe(candidate, &file.text, fixing)?
            });
        }
        // One that turns far more requests away under load is the worse, whatever its kind.
        let most = found
            .fixes
            .iter()
            .map(|fix| fix.costs.served)
            .fold(0.0, f64::max);
        found.fixes.sort_by_key(|fix| fix.costs.served < 0.8 * most);
        if found.fixes.is_empty() && !fixing.progress.is_stopped() {
            found.outcome = Outcome::NoneFound;
            found.closest = search
                .closest
                .map(|closest| describe(&closest, &file.text, fixing))
                .transpose()?;
        } else if !found.fixes.is_empty() {
            found.outcome = Outcome::Fixed;
        }
        (found.tried, found.candidates) = (search.attempts, search.candidates);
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

/// A candidate as it is shown, as yet with no word of what it has held on.
fn describe(candidate: &Candidate, original: &str, fixing: &Fixing<'_>) -> Result<Fix, Error> {
    let (design, text) = (&candidate.design, candidate.draft.text());
    let is_proven = candidate.damage.failing_runs == 0
        && design
            .faults
            .clone()?
            .is_none_or(|faults| faults == Faults::ALL);
    let mut still_breaks = Vec::new();
    if !is_proven {
        still_breaks = Weakness::all_of(&trial::sample(
            &design.clone().faults("all"),
            0..fixing.seeds.div_ceil(2),
            false,
            fixing.progress,
        )?);
    }
    let is_complete = is_proven || !fixing.progress.is_stopped();
    let diff = TextDiff::from_lines(original.replace("\r\n", "\n"), text.clone())
        .unified_diff()
        .context_radius(1)
        .to_string();
    Ok(Fix {
        changes: candidate.changes.clone(),
        diff,
        text: if original.contains("\r\n") {
            text.replace('\n', "\r\n")
        } else {
            text
        },
        seeds: 0,
        explored: false,
        costs: design.costs_watched(COST_SEEDS, fixing.progress)?,
        still_breaks,
        is_complete,
    })
}

//! The face for `#[test]`: assertions that fail with a story and the line that reruns it.

#[cfg(feature = "generate")]
pub(crate) mod generated;
#[cfg(feature = "race")]
mod race;
mod regressions;
mod rerun;

use std::path::Path;

use self::regressions::Regressions;
use crate::base::Error;
use crate::check::{Exploring, Report, Sampling, Verdict};
use crate::design::Design;
use crate::story::Story;

impl Design {
    /// Runs the seeds, and panics unless the deciding properties held. Undecided fails too.
    ///
    /// It stops at the first violation. If `LOCKLAB_SEED` is set, it runs that seed alone.
    ///
    /// ```
    /// locklab::Design::new("first-come").strategy("for-update").seeds(100).assert_holds();
    /// ```
    #[track_caller]
    pub fn assert_holds(&self) {
        let chosen = rerun::chosen(rerun::SEED);
        if chosen.is_none() {
            self.replay_regressions();
        }
        let report = valid(self.first_violation(chosen, true));
        // One seed rarely meets every witness and fault; all that is asked is whether it still fails.
        let seed_passes =
            chosen.is_some() && report.verdict == Verdict::Undecided && report.problems.is_empty();
        if report.verdict != Verdict::Held && !seed_passes {
            let seed = report.violation().and_then(|violation| violation.seed);
            let seed = seed.or(report.problem_seed);
            let again = seed.map(|seed| rerun::line(Some((rerun::SEED, seed))));
            panic!("{}", self.failure(report, again));
        }
    }

    /// Runs seeds until one breaks `property`, and returns its story. Panics if none does.
    ///
    /// ```
    /// let design = locklab::Design::new("first-come").strategy("redisson").faults("pause");
    /// assert_eq!(design.assert_breaks("capacity").requests, 2);
    /// ```
    #[track_caller]
    pub fn assert_breaks(&self, property: &str) -> Story {
        story_of(self.only(property).first_violation(None, true), property)
    }

    /// As [`Design::assert_holds`], for every schedule that [`Design::explore`] covers. One fault
    /// strikes in each, unless [`Design::max_faults`] says otherwise. A search that runs out of time
    /// fails.
    ///
    /// ```
    /// let design = locklab::Design::new("first-come").strategy("for-update");
    /// design.faults("crash").assert_explore_holds();
    /// ```
    #[track_caller]
    pub fn assert_explore_holds(&self) {
        self.replay_regressions();
        let report = valid(self.explore_within(&self.bounds()));
        if report.verdict != Verdict::Held {
            panic!("{}", self.failure(report, Some(rerun::line(None))));
        }
    }

    /// As [`Design::assert_breaks`], within the bounds of [`Design::assert_explore_holds`].
    #[track_caller]
    pub fn assert_explore_breaks(&self, property: &str) -> Story {
        story_of(self.only(property).explore_within(&self.bounds()), property)
    }

    /// Keeps each run that fails an `assert_holds` or `assert_explore_holds` in this file, and has them
    /// replay its runs first. Commit the file: it finds a rare bug at once if that comes back.
    ///
    /// A kept run keeps only its size and its choices. The code, the other settings, the kinds of
    /// fault and the properties are those that the design has now.
    pub fn regressions(mut self, path: impl AsRef<Path>) -> Design {
        self.regressions = Some(path.as_ref().to_owned());
        self
    }

    fn only(&self, property: &str) -> Design {
        Design {
            named: vec![property.to_owned()],
            ..self.clone()
        }
    }

    fn bounds(&self) -> Exploring<'static> {
        let mut bounds = Exploring::default();
        if self.max_faults != u32::MAX {
            bounds.max_faults = self.max_faults;
        }
        bounds.seeds = self.seeds;
        bounds
    }

    fn first_violation(&self, seed: Option<u64>, stories: bool) -> Result<Report, Error> {
        let seeds = seed.map_or(0..self.seeds, |seed| seed..seed.saturating_add(1));
        self.sample(&Sampling {
            stop_early: true,
            stories,
            ..Sampling::of(seeds)
        })
    }

    #[track_caller]
    fn replay_regressions(&self) {
        let Some(path) = &self.regressions else {
            return;
        };
        let kept = valid(Regressions::read(path));
        if let Some((line, story)) = valid(kept.first_that_recurs(self)) {
            let (path, again) = (path.display(), rerun::line(None));
            panic!("\nThe run kept at {path}:{line} fails:\n{story}\n{again}\n");
        }
    }

    /// The message of a failed assertion. Its run is kept, if that is asked for.
    fn failure(&self, mut report: Report, again: Option<String>) -> String {
        let mut notes = Vec::new();
        let run = report.violation().and_then(|it| it.counterexample.as_ref());
        if let Some((path, run)) = self.regressions.as_ref().zip(run) {
            let kept = Regressions::read(path).and_then(|kept| kept.add(run));
            notes.push(match kept {
                Ok(()) => format!("This run is kept in {}.", path.display()),
                Err(error) => format!("This run is not kept: {error}"),
            });
        }
        if report.verdict == Verdict::Violated {
            // The others are undecided only because the search has stopped.
            report
                .properties
                .retain(|property| property.verdict == Verdict::Violated && property.decides);
            report.problems.clear();
        }
        notes.extend(again);
        format!("\n{report}\n{}\n", notes.join("\n"))
    }
}

#[track_caller]
fn valid<T>(result: Result<T, Error>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

#[track_caller]
fn story_of(report: Result<Report, Error>, property: &str) -> Story {
    let report = valid(report);
    match report.violation().and_then(|it| it.story.clone()) {
        Some(story) => story,
        None => panic!("{property} was expected to break\n\n{report}"),
    }
}

//! What a search found. Serialized, this is the output of `--json`.

use std::collections::BTreeMap;

use locklab_models::notes::Outcome;
use locklab_models::promise::OutcomeKind;
use locklab_properties::{NO_UNUSED_STALE_READ, ONE_AT_A_TIME, Outcomes};
use locklab_sim::Fault;
use serde::Serialize;
use smol_str::SmolStr;

use crate::check::{Counterexample, Severity, StepCoverage, Tolerated, Unconfirmed, rarity};
use crate::story::Story;

/// The three answers. They are ordered so that the worst of several is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// No run broke it, and some run could have. For sampling, this is no proof.
    Held,
    /// No run broke it, but that means nothing: see the reason.
    Undecided,
    /// A run broke it.
    Violated,
}

impl Verdict {
    /// Only what has not broken, and is in no doubt, has held.
    pub(crate) fn of(is_broken: bool, is_in_doubt: bool) -> Verdict {
        match (is_broken, is_in_doubt) {
            (true, _) => Verdict::Violated,
            (false, true) => Verdict::Undecided,
            (false, false) => Verdict::Held,
        }
    }

    /// The worst of those that decide.
    pub(crate) fn of_all(properties: &[PropertyReport]) -> Verdict {
        let deciding = properties.iter().filter(|property| property.decides);
        deciding
            .map(|property| property.verdict)
            .max()
            .unwrap_or(Verdict::Undecided)
    }
}

/// The result of a search. `Display` gives it as the command line does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The worst verdict among the deciding properties.
    pub verdict: Verdict,
    /// Why that is undecided, if no property says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The file's `unconfirmed` points that keep it from being held.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unconfirmed: Vec<Unconfirmed>,
    /// Where the models differ from the real things in a way that bears on this verdict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
    /// What the file keeps from deciding the verdict.
    pub tolerated: Tolerated,
    /// The file's own properties, if a fault let two requests hold one lock and no run broke any of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unharmed_by_two_holders: Vec<String>,
    /// The workload or file.
    pub target: String,
    /// The strategy; none for a file.
    pub strategy: Option<String>,
    /// The engine that made the runs.
    pub engine: &'static str,
    /// The database and its isolation levels, as `MySQL 8.4 at repeatable read`; none if no SQL is run.
    pub database: Option<String>,
    /// The kinds that could strike.
    pub faults: Vec<Fault>,
    /// All settings in effect, defaults included.
    pub settings: BTreeMap<String, String>,
    /// The names of the settings that the file or the command line gave.
    #[serde(skip)]
    pub stated: Vec<String>,
    /// In each run.
    pub requests: u32,
    /// How many runs were judged.
    pub runs: u64,
    /// The messages of all runs.
    pub messages: u64,
    /// How the requests ended, by the name of their kind, in the runs in which all of them came at will.
    pub outcomes: BTreeMap<String, KindOutcomes>,
    /// What an exhaustive search covered; none for sampling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exploration: Option<Exploration>,
    /// What a race of the real application covered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raced: Option<Raced>,
    /// Why the search is not complete: a budget, a panic, a model that does not repeat.
    pub problems: Vec<String>,
    /// The seed at which a model panicked, did not repeat or did not end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem_seed: Option<u64>,
    /// A verdict for each property.
    pub properties: Vec<PropertyReport>,
    /// For a scenario file, what the runs did at each step, branch and handler.
    pub coverage: Vec<StepCoverage>,
}

/// What a search found about one property.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PropertyReport {
    /// As `--property` takes it.
    pub name: String,
    /// What an invariant says, or what breaks a built-in property.
    pub about: Option<String>,
    /// An invariant's line in its file.
    pub line: Option<usize>,
    /// What the runs say about it.
    pub verdict: Verdict,
    /// Whether it counts toward the report's verdict.
    pub decides: bool,
    /// Whether it is a hazard: something to know of, which decides only if it is named or needs no fault.
    pub hazard: bool,
    /// The runs that broke it.
    pub failing_runs: u64,
    /// The runs that could have broken it.
    pub contended_runs: u64,
    /// The runs that were too large for it to judge.
    pub unjudged_runs: u64,
    /// The smallest sets of faults under which it broke. One empty set means that it needs no fault.
    pub needs: Vec<Vec<Fault>>,
    /// Those kinds that are a set of `needs` alone, and broke it only by striking more than once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repeated: Vec<Fault>,
    /// Why it is undecided, or why a violation has no story.
    pub reason: Option<String>,
    /// What was wrong in the first run that broke it.
    pub breach: Option<String>,
    /// The first failing seed of its most ordinary cause. A violation that only exhaustive search found has none.
    pub seed: Option<u64>,
    /// The shortest story found that breaks it.
    pub story: Option<Story>,
    /// The story's run, to save or replay. Only the default engine gives one.
    #[serde(skip)]
    pub counterexample: Option<Counterexample>,
}

impl PropertyReport {
    /// Its `needs`, with a kind that must strike more than once given twice.
    pub(crate) fn causes(&self) -> impl Iterator<Item = Vec<Fault>> {
        self.needs.iter().map(|set| match set[..] {
            [kind] if self.repeated.contains(&kind) => vec![kind; 2],
            _ => set.clone(),
        })
    }

    /// That of its most ordinary cause.
    pub(crate) fn severity(&self) -> Option<Severity> {
        self.causes().map(|set| Severity::of_a_cause(&set)).min()
    }

    /// The least is told first. Within a severity and a number of faults a file's own invariants lead, the
    /// most easily broken first.
    pub(crate) fn precedence(&self) -> impl Ord + use<> {
        let easiest = self.causes().map(|set| rarity(&set)).min();
        let faults = easiest.as_ref().map(|(_, count, _)| *count);
        let own = self.line.and(easiest);
        (self.severity(), faults, self.line.is_none(), own)
    }
}

/// How the requests of one kind ended, as totals over runs.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct KindOutcomes {
    /// They ran to their last step, or returned.
    pub succeeded: u64,
    /// The application turned them away.
    pub refused: u64,
    /// An error ended them.
    pub failed: u64,
    /// They died in a crash, or a fault ended them after something that they did may have taken effect.
    pub unknown: u64,
    /// For those that did not succeed: each reason, and how many had it.
    pub reasons: BTreeMap<String, u64>,
}

impl KindOutcomes {
    pub(crate) fn add(&mut self, outcome: OutcomeKind, count: u64) {
        *match outcome {
            OutcomeKind::Succeeded => &mut self.succeeded,
            OutcomeKind::Refused => &mut self.refused,
            OutcomeKind::Failed => &mut self.failed,
            OutcomeKind::Unknown => &mut self.unknown,
        } += count;
    }

    pub(super) fn by_name(
        outcomes: &Outcomes,
        names: &[SmolStr],
    ) -> BTreeMap<String, KindOutcomes> {
        let mut all = BTreeMap::<String, KindOutcomes>::new();
        for (end, count) in outcomes.iter() {
            let name = end
                .kind
                .map_or("async work", |kind| &names[usize::from(kind)]);
            let own = all.entry(name.to_owned()).or_default();
            own.add(end.counts_as(), count);
            let reason = match &end.outcome {
                Some(Outcome::Succeeded) => continue,
                Some(Outcome::Refused(refusal)) => refusal.to_string(),
                Some(Outcome::Failed(error) | Outcome::Unknown(error)) => error.to_string(),
                None => "its process crashed".to_owned(),
            };
            *own.reasons.entry(reason).or_default() += count;
        }
        all
    }
}

/// The bounds and the work of an exhaustive search.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Exploration {
    /// The most faults in one schedule.
    pub max_faults: u32,
    /// Seeds sampled first, within the same bounds.
    pub sampled_seeds: u64,
    /// Schedules run, whole or up to a state seen before.
    pub schedules: u64,
    /// Distinct states that had a choice, in the passes that had no bound.
    pub states: u64,
    /// Whether every schedule was covered.
    pub complete: bool,
    /// The instances that were covered, if not all requests raced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub covered: Vec<Covered>,
    /// Whether to wait for a lock was taken for arriving later.
    pub skips_waits: bool,
}

/// An instance in which only some of the requests race.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Covered {
    /// How many race, in every mix of their kinds.
    pub racers: u32,
    /// How many have come one by one before them.
    pub after: u32,
}

/// The bounds of a race of the real application.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Raced {
    /// The sizes whose schedules were all run. It is empty unless the verdict is held.
    pub covered: Vec<RacedSize>,
    /// The columns, keys and parts of replies that differ from run to run by themselves, and were compared loosely.
    pub loose: Vec<String>,
}

/// The schedules of so many requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RacedSize {
    /// How many race.
    pub racers: u32,
    /// How many have come before them, or have been made up for.
    pub after: u64,
    /// How often, at most, one is stopped although it could go on.
    pub preemptions: u32,
}

impl Report {
    /// The part about the property of this name.
    pub fn property(&self, name: &str) -> Option<&PropertyReport> {
        self.properties
            .iter()
            .find(|property| property.name == name)
    }

    /// The property whose story is shown: the [violation](Report::violation), or else the stale read that
    /// leaves `one-at-a-time` undecided.
    pub fn told(&self) -> Option<&PropertyReport> {
        let is_open = self
            .property(ONE_AT_A_TIME)
            .is_some_and(|own| own.decides && own.verdict == Verdict::Undecided);
        let stale = self
            .property(NO_UNUSED_STALE_READ)
            .filter(|own| is_open && own.verdict == Verdict::Violated);
        self.violation().or(stale)
    }

    /// The violated deciding property that is told and saved: the first of those with the most ordinary cause.
    pub fn violation(&self) -> Option<&PropertyReport> {
        self.violations()
            .min_by_key(|property| property.precedence())
    }

    /// The deciding properties that are violated.
    pub fn violations(&self) -> impl Iterator<Item = &PropertyReport> {
        (self.properties.iter())
            .filter(|property| property.decides && property.verdict == Verdict::Violated)
    }
}

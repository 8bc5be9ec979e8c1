//! Adds runs up to verdicts. This is the only place that can say "held".

use std::collections::BTreeSet;

use locklab_models::Approximations;
use locklab_models::flow::Defect;
use locklab_models::promise::OutcomeKind;
use locklab_properties::{
    Breach, Coverage, DESCRIPTIONS, Finding, Monitor, NO_UNUSED_STALE_READ, ONE_AT_A_TIME,
    Outcomes, Property, Role,
};
use locklab_sim::{Cap, Ending, Faults, Run, System};

use super::causes::{self, Causes};
use super::caveats;
use super::coverage::Counts;
use super::risk::{self, NO_RUN_REACHES, Unproven};
use crate::base::Error;
use crate::base::text::{counted, listed};
use crate::check::{KindOutcomes, PropertyReport, Report, Tolerated, Verdict};
use crate::design::{Built, Design, EXCLUSION, Engine, Reruns, guarantees};

const INCOMPLETE: &str = "the search is not complete";

/// What is kept of one run.
pub(super) struct Judged {
    pub run: Run,
    pub findings: Vec<Finding>,
    pub defect: Option<Box<Defect>>,
    any_succeeded: bool,
    outcomes: Outcomes,
    coverage: Coverage,
    approximations: Approximations,
}

impl Judged {
    pub fn new(run: Run, monitor: &Monitor<'_>) -> Judged {
        Judged {
            run,
            findings: monitor.findings(),
            defect: monitor.defect().cloned().map(Box::new),
            any_succeeded: monitor.ledger().any_succeeded,
            outcomes: monitor.ledger().outcomes().clone(),
            coverage: monitor.coverage().clone(),
            approximations: monitor.approximations(),
        }
    }

    /// Whether this run alone makes the verdict "violated".
    pub fn decides(&self, built: &Built) -> bool {
        let mut findings = self.findings.iter().enumerate();
        findings.any(|(nth, finding)| built.is_decided_by(nth, finding))
    }
}

#[derive(Clone, Default)]
pub(super) struct Count {
    pub failing: u64,
    pub witnessed: u64,
    unjudged: u64,
    /// Why a complete search has not covered it.
    pub uncovered: Option<&'static str>,
    /// What the first failing run says.
    breach: Option<Breach>,
    /// The lowest failing seed.
    seed: Option<u64>,
    causes: Causes,
    /// Those that every failing run had.
    approximations: Option<Approximations>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub counts: Vec<Count>,
    pub runs: u64,
    /// Those of the runs that were sampled.
    pub seeds: u64,
    /// For a search that stops at its first violation, and so has not seen what else would do.
    pub tries_every_kind: bool,
    /// For a search whose stories are told, the most ordinary first.
    pub counts_strikes: bool,
    messages: u64,
    struck: Faults,
    any_succeeded: bool,
    fell_short: bool,
    outcomes: Outcomes,
    /// A staged run may end before its last requests, so only these show what a load comes to.
    outcomes_of_crowds: Outcomes,
    coverage: Counts,
    approximations: Approximations,
    pub defect: Option<Box<Defect>>,
    /// Why the search is not complete. While there is any, nothing has held.
    pub problems: Vec<String>,
    pub problem_seed: Option<u64>,
}

impl Tally {
    pub fn new(built: &Built) -> Tally {
        let counts = vec![Count::default(); built.properties.len()];
        Tally {
            counts,
            coverage: Counts::new(&built.outline),
            ..Tally::default()
        }
    }

    /// `seed` is `None` for a schedule of an exhaustive search.
    pub fn add(&mut self, seed: Option<u64>, judged: &Judged) {
        self.add_course(seed, judged);
        self.outcomes.merge(&judged.outcomes);
        if judged.run.is_crowd {
            self.outcomes_of_crowds.merge(&judged.outcomes);
        }
        for (count, finding) in self.counts.iter_mut().zip(&judged.findings) {
            count.witnessed += u64::from(finding.witnessed);
            count.unjudged += u64::from(finding.gave_up && finding.breach.is_none());
            if finding.breach.is_some() {
                count.failing += 1;
                count.breach = count.breach.take().or_else(|| finding.breach.clone());
                count.seed = count.seed.or(seed);
                count.causes.add(finding.struck, judged.run.strikes, seed);
                let common = count.approximations.unwrap_or(judged.approximations);
                count.approximations = Some(common.intersection(judged.approximations));
            }
        }
    }

    /// For a run that is no real one: what it has put to the test. It has judged the properties in `places`.
    pub fn add_witnesses(&mut self, places: &[usize], judged: &Judged) {
        self.add_course(None, judged);
        for (nth, finding) in places.iter().zip(&judged.findings) {
            self.counts[*nth].witnessed += u64::from(finding.witnessed);
        }
    }

    fn add_course(&mut self, seed: Option<u64>, judged: &Judged) {
        self.runs += 1;
        self.seeds += u64::from(seed.is_some());
        self.messages += judged.run.messages;
        self.struck = self.struck.union(judged.run.struck);
        self.any_succeeded |= judged.any_succeeded;
        self.fell_short |= judged.run.fell_short;
        self.coverage.add(&judged.coverage);
        self.approximations = self.approximations.union(judged.approximations);
        if self.defect.is_none() {
            self.defect.clone_from(&judged.defect);
        }
        if judged.run.ending == Ending::CutShort {
            let run = seed.map_or("a schedule".to_owned(), |seed| format!("seed {seed}"));
            let problem = format!("{run} had not ended when its step budget ran out");
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
            self.problem_seed = seed;
        }
    }

    /// Why a property that no run broke has still not held, as far as the runs themselves show it.
    fn doubt(&self, design: &Design, built: &Built, nth: usize) -> Option<String> {
        let property = &built.properties[nth];
        if self.runs == 0 || !self.problems.is_empty() {
            return Some(INCOMPLETE.to_owned());
        }
        if self.counts[nth].witnessed == 0 {
            return Some(format!("no run had {}", property.witness));
        }
        if !self.any_succeeded {
            return Some("no request ever succeeded".to_owned());
        }
        let idle = built.named_faults.difference(self.struck);
        if !idle.is_empty() {
            return Some(format!("the fault {idle} never struck"));
        }
        if self.fell_short {
            let why = "a deadline is too far off to be crossed while periodic work goes on. Shorten it, or set longest-delay";
            return Some(why.to_owned());
        }
        match built.blueprint.survey().cap() {
            Some(Cap::Deadlines(most)) => return Some(format!(
                "the flow compares the clock with over {most} deadlines, and only so many were tried. Give it fewer rows, or set longest-delay"
            )),
            Some(Cap::Scouting) => return Some(
                "the flow is too large for all its deadlines to be found. Give it fewer requests or rows".to_owned()
            ),
            None => {}
        }
        let unjudged = self.counts[nth].unjudged;
        if unjudged > 0 && built.decides[nth] {
            return Some(format!(
                "{} had too many orders to try, and none of the likeliest fits. Send fewer requests",
                counted(unjudged, "run")
            ));
        }
        let idle = self
            .idle_code(design, built)
            .filter(|_| property.needs_proof_of_risk);
        idle.or_else(|| {
            self.unused_read(built)
                .filter(|_| property.name == ONE_AT_A_TIME && built.decides[nth])
        })
    }

    /// The real code may return what such a read gives, or decide on it, and then the flow is not all of it.
    fn unused_read(&self, built: &Built) -> Option<String> {
        let nth = built
            .properties
            .iter()
            .position(|property| property.name == NO_UNUSED_STALE_READ)?;
        let Breach(breach) = self.counts[nth].breach.as_ref()?;
        Some(format!(
            "{breach}, and no step uses it. If the real code returns that value or decides on it, add that step, such as \
             `respond` or `refuse_if`. If not, give the read `unused = true`"
        ))
    }

    /// A part of the design that never did its work, and so was never put to the test.
    fn idle_code(&self, design: &Design, built: &Built) -> Option<String> {
        if let Some((file, site)) = design
            .file()
            .zip(self.coverage.always_rejected(&built.outline))
        {
            let line = file.line_of(&site.bytes);
            return Some(format!(
                "the database refused the write on line {line} every time"
            ));
        }
        let never_succeeds = |kind: &u16| {
            let has_ended = self.outcomes.iter().any(|(end, _)| end.kind == Some(*kind));
            has_ended && self.outcomes.count(Some(*kind), OutcomeKind::Succeeded) == 0
        };
        let kind = (0..built.blueprint.kinds.len() as u16).find(never_succeeds)?;
        Some(format!(
            "{} never succeeded",
            built.blueprint.kinds[usize::from(kind)]
        ))
    }

    fn property(&self, design: &Design, built: &Built, nth: usize) -> PropertyReport {
        let (property, count) = (&built.properties[nth], &self.counts[nth]);
        let reason = self
            .doubt(design, built, nth)
            .filter(|_| count.failing == 0);
        let faultless = count
            .causes
            .faultless()
            .filter(|_| property.decides_without_faults);
        let invariant = design
            .file()
            .and_then(|file| file.invariant(&property.name));
        let described = DESCRIPTIONS
            .iter()
            .find(|(name, ..)| *name == property.name);
        PropertyReport {
            name: property.name.clone(),
            line: invariant.as_ref().map(|(line, _)| *line),
            about: (invariant.map(|(_, says)| says))
                .or(described.map(|(_, _, breach, ..)| format!("Broken if: {breach}"))),
            verdict: Verdict::of(count.failing > 0, reason.is_some()),
            decides: built.decides[nth] || faultless.is_some(),
            hazard: property.role == Role::Hazard,
            failing_runs: count.failing,
            contended_runs: count.witnessed,
            unjudged_runs: count.unjudged,
            needs: count.causes.sets(),
            repeated: count.causes.repeated(),
            reason,
            breach: count.breach.clone().map(|Breach(sentence)| sentence),
            seed: count.causes.seed().or(count.seed),
            story: None,
            counterexample: None,
        }
    }

    /// Takes "held" from the properties that nothing could have broken, and from all that decide if a write
    /// is never reached.
    fn test_the_test(&mut self, design: &Design, built: &Built, properties: &mut [PropertyReport]) {
        let held = properties
            .iter()
            .zip(&built.properties)
            .filter(|(report, _)| report.verdict == Verdict::Held);
        let needs_proof = held
            .clone()
            .filter(|(_, property)| property.needs_proof_of_risk);
        let has_held = design.file().is_some() && held.clone().any(|(report, _)| report.decides);
        let mut unproven = Unproven {
            properties: needs_proof
                .map(|(report, _)| (report.name.clone(), report.decides))
                .collect(),
            coverage: has_held.then(|| self.coverage.clone()),
        };
        unproven.search(design, built, self.runs);
        let unreached = unproven
            .coverage
            .iter()
            .flat_map(|counts| counts.unreached(&built.outline));
        let lines: BTreeSet<_> = unreached
            .filter_map(|site| Some(design.file()?.line_of(&site.bytes)))
            .collect();
        let unreached = (!lines.is_empty()).then(|| {
            let writes = if lines.len() == 1 { "write on line" } else { "writes on lines" };
            format!(
                "{NO_RUN_REACHES} {writes} {}, even with the flow's protection taken away and every fault allowed. Look \
                 for a condition that is never true, or say `unreachable = true` on the step",
                listed(&lines)
            )
        });
        for report in properties
            .iter_mut()
            .filter(|report| report.verdict == Verdict::Held)
        {
            let is_unproven = unproven
                .properties
                .iter()
                .any(|(name, _)| *name == report.name);
            report.reason = match unreached.clone().filter(|_| report.decides) {
                None if !is_unproven => continue,
                // What was cut short shows nothing.
                _ if design.stop.is_set() => Some(INCOMPLETE.to_owned()),
                reason => reason.or_else(|| Some(risk::reason(built, &report.name))),
            };
            report.verdict = Verdict::Undecided;
        }
        if properties
            .iter()
            .any(|report| report.reason.as_deref() == Some(INCOMPLETE))
            && self.problems.is_empty()
        {
            self.problems.push(
                "the search was stopped before it had shown that its properties can break"
                    .to_owned(),
            );
        }
    }

    /// Two holders under a fault are no violation unless something broke that the lock is for. Returns
    /// those properties if it came to that; their own verdicts then decide.
    fn weigh_exclusion(&self, built: &Built, properties: &mut [PropertyReport]) -> Vec<String> {
        let is_a_means = |own: &Property| own.name == EXCLUSION && own.decides_without_faults;
        let Some((file, nth)) = built
            .file
            .as_ref()
            .zip(built.properties.iter().position(is_a_means))
        else {
            return Vec::new();
        };
        let guarantees = guarantees(file, &built.properties);
        let is_broken = |name: &&str| {
            properties
                .iter()
                .any(|own| own.name == *name && own.verdict == Verdict::Violated)
        };
        let is_harmless = !(guarantees.is_empty() || guarantees.iter().any(is_broken));
        let exclusion = &mut properties[nth];
        exclusion.decides |= match exclusion.verdict {
            Verdict::Violated => !is_harmless,
            // A search leaves it uncovered only under faults.
            _ => self.counts[nth].uncovered.is_none(),
        };
        exclusion.hazard = !exclusion.decides;
        match exclusion.verdict == Verdict::Violated && !exclusion.decides {
            true => guarantees.into_iter().map(str::to_owned).collect(),
            false => Vec::new(),
        }
    }

    /// The report, as yet without stories.
    pub fn report(
        mut self,
        design: &Design,
        built: &Built,
        engine: &dyn Engine,
    ) -> Result<Report, Error> {
        if let Some(defect) = &self.defect {
            return Err(design.error_of(defect));
        }
        if engine.reruns() == Reruns::ByChoices {
            for (count, property) in self.counts.iter_mut().zip(&built.properties) {
                count.causes.narrow(built, property);
            }
            let all = built
                .properties
                .iter()
                .zip(&mut self.counts)
                .zip(&built.decides);
            let deciding = all
                .filter_map(|((own, count), decides)| decides.then_some((own, &mut count.causes)));
            causes::seek_simpler(built, deciding.collect(), self.seeds, self.tries_every_kind);
            for (nth, count) in self.counts.iter_mut().enumerate() {
                let own = &built.properties[nth];
                if self.counts_strikes
                    && (built.decides[nth] || own.decides_without_faults && own.name == EXCLUSION)
                {
                    count.causes.try_single_strikes(built, own, self.seeds);
                }
            }
        }
        let mut properties: Vec<_> = (0..self.counts.len())
            .map(|nth| self.property(design, built, nth))
            .collect();
        self.test_the_test(design, built, &mut properties);
        for (report, count) in properties.iter_mut().zip(&self.counts) {
            if let (Verdict::Held, Some(why)) = (report.verdict, count.uncovered) {
                (report.verdict, report.reason) = (Verdict::Undecided, Some(why.to_owned()));
            }
        }
        let unharmed_by_two_holders = self.weigh_exclusion(built, &mut properties);
        let mut verdict = Verdict::of_all(&properties);
        let reason = design
            .unchecked(built)
            .filter(|_| verdict != Verdict::Violated);
        if reason.is_some() {
            verdict = Verdict::Undecided;
        }
        let broken = (self.counts.iter().zip(&properties)).filter(|(_, own)| own.decides);
        let broken = broken.filter_map(|(count, _)| count.approximations);
        let caveats = match broken.reduce(Approximations::intersection) {
            Some(common) => {
                let deciding = properties.iter().filter(|property| property.decides);
                let needs = Vec::from_iter(deciding.flat_map(|property| property.needs.clone()));
                caveats::of_a_violation(built, common, &needs)
            }
            None if verdict == Verdict::Held => {
                let runs = if engine.is_simulator() { self.runs } else { 0 };
                let of_models = caveats::of_held(design, self.approximations, runs);
                [of_models, caveats::of_the_search(built)].concat()
            }
            None => Vec::new(),
        };
        let has_crowds = self.outcomes_of_crowds.iter().next().is_some();
        let outcomes = if has_crowds {
            &self.outcomes_of_crowds
        } else {
            &self.outcomes
        };
        Ok(Report {
            verdict,
            reason,
            unconfirmed: Vec::new(),
            caveats,
            tolerated: Tolerated::of(design, built),
            unharmed_by_two_holders,
            database: built.database(),
            stated: design
                .given
                .keys()
                .chain(design.defaults.keys())
                .cloned()
                .collect(),
            target: design.name.clone(),
            strategy: design.strategy_name().map(str::to_owned),
            engine: engine.name(),
            faults: built.blueprint.setup.faults.iter().collect(),
            settings: built.settings.clone(),
            requests: built.blueprint.setup.requests,
            runs: self.runs,
            messages: self.messages,
            outcomes: KindOutcomes::by_name(outcomes, &built.blueprint.kinds),
            exploration: None,
            raced: None,
            problems: self.problems,
            problem_seed: self.problem_seed,
            properties,
            coverage: (design.file()).map_or_else(Vec::new, |file| {
                self.coverage
                    .rows(&built.outline, file, &built.blueprint.kinds)
            }),
        })
    }
}

impl Design {
    /// Why no verdict of its properties says that its data is right.
    fn unchecked(&self, built: &Built) -> Option<String> {
        let file = self.file()?;
        let is_unchecked =
            built.outline.has_results() && !file.has_invariants() && self.checkers.is_empty();
        let is_unchecked = is_unchecked
            && built
                .properties
                .iter()
                .all(|property| property.name != ONE_AT_A_TIME);
        let why = "the file writes data and has no [[invariant]], so nothing has checked that data";
        (is_unchecked && self.named.is_empty()).then(|| why.to_owned())
    }
}

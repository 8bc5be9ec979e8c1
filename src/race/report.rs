//! Makes of a search the report that `check` would give.

use std::collections::BTreeMap;

use locklab_models::promise::{OutcomeKind, When};
use locklab_properties::{DESCRIPTIONS, ONE_AT_A_TIME};

use super::invariant::BUILT_IN;
use super::judge::Court;
use super::search::Searched;
use super::terms::Terms;
use crate::check::{KindOutcomes, PropertyReport, Raced, RacedSize, Report, Tolerated, Verdict};

impl Court<'_> {
    /// Why an invariant that no run broke has still not held.
    fn doubt_of(&self, nth: usize) -> Option<&'static str> {
        match self.harness.file.invariants[nth].when {
            _ if !self.harness.has_been_true[nth] => Some("it was never true"),
            When::Sometimes => None,
            _ if self.harness.file.invariants[nth]
                .reads_what_is_written(&self.harness.habits, &self.harness.stores.catalog) =>
            {
                None
            }
            _ => Some("no request writes what it reads"),
        }
    }

    fn property(&self, terms: &Terms, searched: &Searched, name: &str) -> PropertyReport {
        let file = self.harness.file;
        let finding = searched
            .findings
            .iter()
            .find(|own| own.breach.property == name);
        let invariant = file.invariants.iter().position(|own| own.name == name);
        let fault = finding
            .and_then(|own| own.run.fault())
            .map(|(fault, _)| fault);
        let has_stopped = searched
            .findings
            .iter()
            .any(|own| terms.decides(&own.breach.property, own.run.fault().is_some()));
        let doubt = (searched.doubts.first().map(String::as_str))
            .or(has_stopped.then_some("the search stopped at the first violation"))
            .or(invariant.and_then(|nth| self.doubt_of(nth)));
        let written = invariant.map(|nth| &file.invariants[nth].written);
        let described = DESCRIPTIONS
            .iter()
            .find(|(own, ..)| *own == name)
            .map(|(_, _, about, ..)| about.to_string());
        PropertyReport {
            name: name.to_owned(),
            about: written.map(|text| text.to_string()).or(described),
            line: written.map(|text| file.text[..text.bytes().start].matches('\n').count() + 1),
            verdict: Verdict::of(finding.is_some(), doubt.is_some()),
            decides: terms.always_decides(name)
                || finding.is_some() && terms.decides(name, fault.is_some()),
            hazard: invariant.is_none() && (name != ONE_AT_A_TIME || !terms.always_decides(name)),
            failing_runs: finding.is_some().into(),
            contended_runs: searched.contended,
            unjudged_runs: 0,
            needs: Vec::from_iter(finding.map(|_| Vec::from_iter(fault))),
            repeated: Vec::new(),
            reason: doubt.filter(|_| finding.is_none()).map(str::to_owned),
            breach: finding.map(|own| own.breach.sentence.clone()),
            seed: None,
            story: finding.map(|own| own.story(&self.harness)),
            counterexample: None,
        }
    }

    pub fn report(&self, terms: &Terms, searched: &Searched) -> Report {
        let file = self.harness.file;
        let names = file
            .invariants
            .iter()
            .map(|own| own.name.as_str())
            .chain(BUILT_IN.iter().copied());
        let properties = Vec::from_iter(names.map(|name| self.property(terms, searched, name)));
        let mut outcomes = BTreeMap::<String, KindOutcomes>::new();
        for (kind, outcome, status) in &searched.ends {
            let own = outcomes.entry(file.kinds[*kind].name.clone()).or_default();
            own.add(*outcome, 1);
            if *outcome != OutcomeKind::Succeeded {
                *own.reasons
                    .entry(
                        status.map_or("no answer".to_owned(), |status| format!("status {status}")),
                    )
                    .or_default() += 1;
            }
        }
        let size = |((after, racers), depth): (&(u64, usize), &usize)| RacedSize {
            racers: *racers as u32,
            after: *after,
            preemptions: *depth as u32,
        };
        let verdict = Verdict::of_all(&properties);
        let mut raced = Raced {
            covered: searched.covered.iter().map(size).collect(),
            loose: Vec::from_iter(self.likeness.loose()),
        };
        raced.covered.retain(|_| verdict == Verdict::Held);
        let stores = &self.harness.stores;
        let servers = [
            stores.database.as_ref().map(|_| file.database.to_string()),
            stores.redis.as_ref().map(|_| "Redis".to_owned()),
        ];
        Report {
            reason: searched
                .doubts
                .first()
                .filter(|_| verdict == Verdict::Undecided)
                .cloned(),
            unconfirmed: Vec::new(),
            caveats: if verdict == Verdict::Held {
                searched.caveats.clone()
            } else {
                Vec::new()
            },
            tolerated: Tolerated {
                properties: terms.tolerated.clone(),
                faults: terms.tolerated_faults.iter().collect(),
                ..Tolerated::default()
            },
            unharmed_by_two_holders: Vec::new(),
            target: file.name.clone(),
            strategy: None,
            engine: super::ENGINE,
            database: Some(format!(
                "real {}",
                Vec::from_iter(servers.into_iter().flatten()).join(" and ")
            )),
            faults: searched.struck.iter().collect(),
            settings: BTreeMap::from([("instances".to_owned(), file.instances.to_string())]),
            stated: Vec::new(),
            requests: searched
                .covered
                .keys()
                .map(|(_, racers)| *racers as u32)
                .max()
                .unwrap_or(1),
            runs: searched.schedules,
            messages: searched.calls,
            exploration: None,
            raced: Some(raced),
            problems: Vec::new(),
            problem_seed: None,
            coverage: Vec::new(),
            verdict,
            outcomes,
            properties,
        }
    }
}

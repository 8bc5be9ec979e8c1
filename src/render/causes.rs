//! The faults that break a property, in words, with the most ordinary first.

use locklab_sim::Fault;

use crate::base::text::counted;
use crate::check::{PropertyReport, Report, Severity, rarity};

/// Of the sets with several faults. The JSON has them all.
const COMBINATIONS_NAMED: usize = 2;

/// Faults of one severity, and what they break.
pub(super) struct Cause<'a> {
    /// There is at least one.
    pub properties: Vec<&'a PropertyReport>,
    /// Each of these sets breaks all of them. There is at least one, and the most ordinary is first.
    pub sets: Vec<Vec<Fault>>,
}

/// One occurrence, as `a slow call`.
fn occurrence(fault: Fault) -> String {
    match fault {
        Fault::Drop => "a dropped connection".to_owned(),
        Fault::Slow => "a slow call".to_owned(),
        Fault::Cancel => "a cancelled request".to_owned(),
        Fault::Throw => "a thrown exception".to_owned(),
        Fault::ClockSkew => "clock skew".to_owned(),
        Fault::ClockDrift => "clock drift".to_owned(),
        Fault::ClockJump => "a clock jump".to_owned(),
        Fault::Evict => "an eviction".to_owned(),
        Fault::Vanish => "a vanished host".to_owned(),
        _ => format!("a {fault}"),
    }
}

/// As `a delay with a crash`, or `more than one crash`.
fn together(set: &[Fault]) -> String {
    match set {
        [kind, again] if kind == again => {
            let one = occurrence(*kind);
            let noun = ["a ", "an "]
                .iter()
                .find_map(|article| one.strip_prefix(article));
            format!("more than one {}", noun.unwrap_or(&one))
        }
        _ => Vec::from_iter(set.iter().copied().map(occurrence)).join(" with "),
    }
}

/// As `a pause, a partition or a delay with a crash`. The single faults must come first.
pub(super) fn either(sets: &[Vec<Fault>]) -> String {
    let singles = sets.iter().filter(|set| set.len() == 1).count();
    let named = sets.iter().take(singles + COMBINATIONS_NAMED);
    let mut ways = Vec::from_iter(named.map(|set| together(set)));
    if ways.len() < sets.len() {
        ways.push(counted(sets.len() - ways.len(), "other combination"));
    }
    match ways.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => ways.concat(),
    }
}

/// As `under a slow call or a pause`, or `with no fault`.
pub(super) fn under(sets: &[Vec<Fault>]) -> String {
    match sets.iter().all(Vec::is_empty) {
        true => "with no fault".to_owned(),
        false => format!("under {}", either(sets)),
    }
}

/// All its causes, as `needs a pause, a partition or a failover`.
pub(super) fn needs(property: &PropertyReport) -> String {
    match property.severity() {
        None | Some(Severity::NoFault) => "with no fault".to_owned(),
        Some(_) => {
            let mut sets = Vec::from_iter(property.causes());
            sets.sort_by_key(Vec::len);
            format!("needs {}", either(&sets))
        }
    }
}

/// Only its most ordinary causes, as `under a crash`.
pub(super) fn likeliest(property: &PropertyReport) -> String {
    under(&sets_of(
        property,
        property.severity().unwrap_or(Severity::NoFault),
    ))
}

fn sets_of(property: &PropertyReport, severity: Severity) -> Vec<Vec<Fault>> {
    let mut sets = Vec::from_iter(property.causes());
    sets.retain(|set| Severity::of_a_cause(set) == severity);
    sets.sort_by_key(|set| rarity(set));
    sets
}

impl Report {
    /// The causes that the answer leaves out. Each violated property is named for each severity that breaks it.
    pub(super) fn other_causes(&self) -> Vec<Cause<'_>> {
        let Some(told) = self.violation() else {
            return Vec::new();
        };
        let mut causes = Vec::new();
        for severity in Severity::ALL {
            let is_in_the_answer = |own: &PropertyReport| {
                Some(severity) == told.severity() && likeliest(own) == likeliest(told)
            };
            let broken = self.violations().filter(|own| !is_in_the_answer(own));
            let broken = broken.map(|own| (own, sets_of(own, severity)));
            let mut broken = Vec::from_iter(broken.filter(|(_, sets)| !sets.is_empty()));
            // A command tells the story of its line's first property, and the file's own matter most.
            broken.sort_by_key(|(own, sets)| (sets[0].len(), own.line.is_none()));
            while let Some((_, sets)) = broken.first() {
                let (first, mut sets, mut properties) = (sets[0].clone(), sets.clone(), Vec::new());
                for (own, own_sets) in broken.extract_if(.., |(_, sets)| sets.contains(&first)) {
                    sets.retain(|set| own_sets.contains(set));
                    properties.push(own);
                }
                causes.push(Cause { properties, sets });
            }
        }
        causes
    }
}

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

/// As `a pause, a partition or a delay with a crash`. The single faults must come first.
pub(super) fn either(sets: &[Vec<Fault>]) -> String {
    let singles = sets.iter().filter(|set| set.len() == 1).count();
    let named = sets.iter().take(singles + COMBINATIONS_NAMED);
    let mut ways = Vec::from_iter(
        named.map(|set| Vec::from_iter(set.iter().copied().map(occurrence)).join(" with ")),
    );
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
        Some(_) => format!("needs {}", either(&property.needs)),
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
    let mut sets = property.needs.clone();
    sets.retain(|set| Severity::of(set) == severity);
    sets.sort_by_key(|set| rarity(set));
    sets
}

impl Report {
    /// The causes that the answer leaves out: one for each rarer severity, and more where it takes that to
    /// name each violated property once.
    pub(super) fn other_causes(&self) -> Vec<Cause<'_>> {
        let Some(told) = self.violation() else {
            return Vec::new();
        };
        let is_in_the_answer = |own: &&PropertyReport| likeliest(own) == likeliest(told);
        let mut named = Vec::from_iter(
            self.violations()
                .filter(is_in_the_answer)
                .map(|own| &own.name),
        );
        let mut causes = Vec::new();
        for severity in Severity::ALL {
            let broken = self.violations().map(|own| (own, sets_of(own, severity)));
            let mut broken = Vec::from_iter(broken.filter(|(_, sets)| !sets.is_empty()));
            let mut has_a_line = Some(severity) == told.severity();
            loop {
                broken.retain(|(own, _)| !(has_a_line && named.contains(&&own.name)));
                broken.sort_by_key(|(own, _)| named.contains(&&own.name));
                let Some((_, sets)) = broken.first() else {
                    break;
                };
                let (mut sets, mut properties) = (sets.clone(), Vec::new());
                for (own, own_sets) in &broken {
                    if own_sets.contains(&sets[0]) {
                        sets.retain(|set| own_sets.contains(set));
                        named.push(&own.name);
                        properties.push(*own);
                    }
                }
                causes.push(Cause { properties, sets });
                has_a_line = true;
            }
        }
        causes
    }
}

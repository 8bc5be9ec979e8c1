//! What a race is asked: which properties decide, which faults strike, and how far it may search.

use locklab_models::promise::When;
use locklab_properties::ONE_AT_A_TIME;
use locklab_sim::{Fault, Faults};

use super::file::RaceFile;
use super::invariant::{BUILT_IN, NO_DEADLOCK};
use crate::base::Error;

/// `slow` ends no lease that `pause` does not, and takes real time, so it strikes only if it is named.
const USUAL: Faults = Faults::of(&[Fault::Drop, Fault::Pause, Fault::Crash]);
const POSSIBLE: Faults = USUAL.with(Fault::Slow);

pub(super) struct Terms {
    pub faults: Faults,
    /// Those that must strike for anything to have held.
    pub named_faults: Faults,
    pub tolerated_faults: Faults,
    pub tolerated: Vec<String>,
    deciding: Vec<String>,
    is_named: bool,
    pub seed: u64,
    pub schedules: u64,
}

impl Terms {
    /// `faults` is `None` for all that apply.
    pub fn new(
        file: &RaceFile,
        faults: Option<Faults>,
        named: &[String],
        seed: u64,
        schedules: u64,
    ) -> Result<Terms, Error> {
        let invariants = || file.invariants.iter().map(|own| own.name.as_str());
        if let Some(name) = named.iter().find(|name| {
            !BUILT_IN.contains(&name.as_str()) && !invariants().any(|own| own == *name)
        }) {
            return Err(Error::unknown(
                "property",
                name,
                BUILT_IN.iter().copied().chain(invariants()),
            ));
        }
        let impossible = faults.unwrap_or_default().difference(POSSIBLE);
        if !impossible.is_empty() {
            return Err(Error::new(format!(
                "a race has no fault {impossible}. It has drop, pause, slow and crash; `--out` and `check` give all the others"
            )));
        }
        let (mut tolerated, mut tolerated_faults) = (Vec::new(), Faults::NONE);
        for name in &file.tolerate {
            match Fault::ALL.into_iter().find(|fault| fault.name() == **name) {
                Some(fault) => tolerated_faults = tolerated_faults.with(fault),
                None if BUILT_IN.contains(&name.as_str()) => tolerated.push(name.to_string()),
                None => {
                    return Err(file.error_at(
                        name,
                        Error::unknown("fault or built-in property", name, BUILT_IN),
                    ));
                }
            }
        }
        let has_rules = file
            .invariants
            .iter()
            .any(|own| own.when != When::Sometimes);
        let mut deciding = Vec::from_iter(
            invariants()
                .chain((!has_rules).then_some(ONE_AT_A_TIME))
                .map(str::to_owned),
        );
        deciding.retain(|name| !tolerated.contains(name));
        let left_out = if faults.is_some() {
            Faults::NONE
        } else {
            tolerated_faults
        };
        Ok(Terms {
            faults: faults.unwrap_or(USUAL).difference(left_out),
            named_faults: faults.unwrap_or_default(),
            tolerated_faults: left_out,
            deciding: if named.is_empty() {
                deciding
            } else {
                named.to_vec()
            },
            is_named: !named.is_empty(),
            tolerated,
            seed,
            schedules,
        })
    }

    pub fn tolerates(&self, property: &str) -> bool {
        self.tolerated.iter().any(|own| own == property)
    }

    /// Whether it decides by being so, and not only by breaking.
    pub fn always_decides(&self, property: &str) -> bool {
        self.deciding.iter().any(|own| own == property)
    }

    /// Whether a run that breaks it makes the verdict "violated".
    pub fn decides(&self, property: &str, has_fault: bool) -> bool {
        self.always_decides(property)
            || property == NO_DEADLOCK && !has_fault && !self.is_named && !self.tolerates(property)
    }
}

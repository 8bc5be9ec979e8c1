//! The designs that `compare` and `tune` derive from the user's.

use locklab_models::settings::{self, Size};
use locklab_sim::Faults;

use crate::base::Error;
use crate::design::{Design, Target};

/// Enough for two holders, waiters behind them and latecomers, yet a run is a hundred messages.
const FEW_REQUESTS: u32 = 6;
const FEW_SEATS: u32 = 2;

impl Design {
    /// One design for each name, or for each strategy that the target takes. Every setting that
    /// was given must apply to one of them.
    pub(super) fn with_each_strategy(&self, names: &[String]) -> Result<Vec<Design>, Error> {
        let all: Vec<&str> = match self.target.clone()? {
            _ if !names.is_empty() => names.iter().map(|name| name.trim()).collect(),
            Target::Catalogue(entry) => entry.strategies_on(self.database()).collect(),
            Target::File(file) if !file.takes_a_lock() => Vec::new(),
            _ => self.locks().collect(),
        };
        let first = |(nth, name): &(usize, &&str)| !all[..*nth].contains(name);
        let mut designs: Vec<Design> = (all.iter().enumerate().filter(first))
            .map(|(_, name)| self.clone().strategy(name))
            .collect();
        if designs.is_empty() {
            designs.push(self.clone());
        }
        let faults = self.faults.clone()?.unwrap_or(Faults::ALL);
        let mut unused = self.given.clone();
        for design in &designs {
            let consulted = design.assemble(faults)?.consulted;
            unused.retain(|key, _| !consulted.contains(key));
        }
        if let Some((key, value)) = unused.first_key_value() {
            // Alone on one design, it gets the usual complaint.
            let mut design = designs[0].only_what_applies(faults)?;
            design.given.insert(key.clone(), value.clone());
            design.build()?;
        }
        Ok(designs)
    }

    /// With a burst, unless it says how requests arrive. Aimed arrivals are no load to measure.
    pub(crate) fn under_stated_load(&self) -> Design {
        let is_set = |key| self.given.contains_key(key) || self.defaults.contains_key(key);
        match is_set("arrival") || is_set("rate") {
            true => self.clone(),
            false => self.clone().set("arrival", "0s"),
        }
    }

    /// With aimed arrivals, and a catalogue workload's counts lowered. Those of any other stay,
    /// since only its author knows how many requests can break it.
    pub(crate) fn with_few_requests(&self) -> Result<Design, Error> {
        let mut design = self.clone();
        for key in ["arrival", "rate"] {
            design.given.remove(key);
            design.defaults.remove(key);
        }
        if !matches!(self.target, Ok(Target::Catalogue(_))) {
            design.given.remove("requests");
            return Ok(design);
        }
        let built = design.assemble(Faults::NONE)?;
        let requests = built.blueprint.setup.requests.max(FEW_REQUESTS);
        for (key, size, count) in built.sizes {
            let lowered = match size {
                Size::Load => (count * FEW_REQUESTS).div_ceil(requests),
                Size::Room if key == settings::CAPACITY.name => count.min(FEW_SEATS),
                // So few requests meet only if they all want the same thing.
                Size::Room => 1,
                Size::Scarce => continue,
            };
            if lowered < count {
                design = design.set(&key, lowered);
            }
        }
        Ok(design)
    }

    /// Fewer seeds if it has many requests, so that a search takes about as long as with a few.
    pub(crate) fn affordable(&self, seeds: u64) -> Result<u64, Error> {
        let requests = self.assemble(Faults::NONE)?.blueprint.setup.requests;
        Ok(seeds.div_ceil(u64::from(requests / (2 * FEW_REQUESTS)).max(1)))
    }
}

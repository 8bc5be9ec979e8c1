//! Strategies side by side: which faults break what, and what each costs when nothing fails.

mod costs;
mod databases;
mod safety;
mod variants;

use locklab_models::settings::Values;
use rayon::prelude::*;
use serde::Serialize;

pub use costs::Costs;
pub(crate) use safety::FAULTLESS_SHARE;
pub use safety::{Broken, Cell, SafetyRow, SafetyTable, Sample};

use crate::base::Error;
use crate::check::{Progress, Sampling, Verdict};
use crate::design::Design;

/// The one row of a scenario file that has no lock step.
pub(crate) const AS_WRITTEN: &str = "as written";

/// What to compare, and how hard to look. Runs use rayon's current pool.
#[derive(Clone)]
pub struct Comparing<'a> {
    /// If empty, all that the target takes.
    pub strategies: Vec<String>,
    /// Runs each strategy on both databases, at each isolation level. With no strategies, the design is as it is.
    pub databases: bool,
    /// Seeds for each cell of the safety table, on an instance of a few requests.
    pub seeds: u64,
    /// Further seeds for each cell at the design's own size, where pools run dry and queues grow.
    pub full_size_seeds: u64,
    /// Fault-free runs from which each strategy's costs are taken.
    pub cost_seeds: u64,
    /// Counts the runs, and can stop them.
    pub progress: &'a Progress,
}

impl Comparing<'_> {
    /// All strategies, with this many seeds for each cell and a hundredth of them at full size.
    pub fn with_seeds(seeds: u64) -> Self {
        Comparing {
            strategies: Vec::new(),
            databases: false,
            seeds,
            full_size_seeds: seeds.div_ceil(100),
            cost_seeds: 20,
            progress: Sampling::of(0..0).progress,
        }
    }
}

impl Default for Comparing<'_> {
    fn default() -> Self {
        Comparing::with_seeds(500)
    }
}

/// Safety and costs of several strategies. `Display` gives it as the command line does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The workload or file.
    pub target: String,
    /// Which faults break which strategy.
    pub safety: SafetyTable,
    /// In the order of the safety table's rows. They are simulated, not measured.
    pub costs: Vec<Costs>,
}

impl Comparison {
    /// Undecided if a search was interrupted or cut short. A broken strategy is a result, no failure.
    pub(crate) fn completeness(&self) -> Verdict {
        let mut cells = self.safety.rows.iter().flat_map(|row| &row.cells);
        match cells.all(|cell| cell.complete) && self.costs.iter().all(|costs| costs.complete) {
            true => Verdict::Held,
            false => Verdict::Undecided,
        }
    }

    /// The settings that all strategies share, which say what the costs assume.
    pub(crate) fn shared_settings(&self) -> Values {
        let mut shared = Values::new();
        for (key, value) in self.costs.iter().flat_map(|costs| &costs.settings) {
            let agrees = |costs: &Costs| costs.settings.get(key).is_none_or(|own| own == value);
            if self.costs.iter().all(agrees) {
                shared.insert(key.clone(), value.clone());
            }
        }
        shared
    }
}

impl Design {
    /// Runs the workload with each strategy in place of its own. A setting or a fault need only
    /// apply to some of them.
    ///
    /// ```
    /// use locklab::{Comparing, Design};
    ///
    /// let strategies = vec!["none".to_owned(), "for-update".to_owned()];
    /// let comparing = Comparing { strategies, ..Comparing::with_seeds(50) };
    /// let comparison = Design::new("first-come").faults("crash").compare(&comparing)?;
    /// assert!(comparison.costs[0].deadlocks > comparison.costs[1].deadlocks);
    /// # Ok::<(), locklab::Error>(())
    /// ```
    pub fn compare(&self, comparing: &Comparing<'_>) -> Result<Comparison, Error> {
        let designs = self.rows_to_compare(comparing)?;
        let costs = designs.par_iter().map(|design| {
            let design = design.only_what_applies(locklab_sim::Faults::NONE)?;
            let mut costs = design.costs_watched(comparing.cost_seeds, comparing.progress)?;
            costs.strategy = design.row_name(comparing);
            Ok::<_, Error>(costs)
        });
        let costs: Vec<_> = costs.collect();
        Ok(Comparison {
            target: self.name.clone(),
            costs: costs.into_iter().collect::<Result<_, _>>()?,
            safety: self.safety_table(comparing)?,
        })
    }

    /// How many runs [`Design::compare`] makes.
    pub(crate) fn runs_to_compare(&self, comparing: &Comparing<'_>) -> Result<u64, Error> {
        let layout = safety::Layout::new(self, comparing)?;
        let strategies = layout.strategies() as u64;
        Ok((layout.runs()).saturating_add(strategies.saturating_mul(comparing.cost_seeds)))
    }
}

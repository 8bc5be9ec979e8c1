//! The table of strategy against fault.

use std::collections::{BTreeMap, BTreeSet};

use locklab_models::settings::Values;
use locklab_sim::{Fault, Faults};
use rayon::prelude::*;
use serde::Serialize;

use super::{AS_WRITTEN, Comparing};
use crate::base::Error;
use crate::base::text::shell_line;
use crate::check::{Progress, PropertyReport, Report, Verdict};
use crate::design::Design;

/// The cell with no fault has this many times the seeds: what it misses would be blamed on a fault.
pub(crate) const FAULTLESS_SHARE: u64 = 2;

/// What breaks each strategy: first with no fault, then under each kind alone.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SafetyTable {
    /// The workload or file.
    pub target: String,
    /// The columns. `None` is no fault.
    pub faults: Vec<Option<Fault>>,
    /// Those that decide the verdict of any strategy.
    pub properties: Vec<String>,
    /// Each fault's seeds, with the requests in each run. With no fault there are twice as many.
    pub samples: Vec<Sample>,
    /// One for each strategy.
    pub rows: Vec<SafetyRow>,
}

/// So many seeds at one size.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Sample {
    /// The seeds of each cell.
    pub seeds: u64,
    /// The requests of one run.
    pub requests: u32,
}

/// One strategy.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SafetyRow {
    /// The strategy's name.
    pub strategy: String,
    /// One for each of [`SafetyTable::faults`].
    pub cells: Vec<Cell>,
}

/// One strategy under one kind of fault.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cell {
    /// The fault; none for the runs without any.
    pub fault: Option<Fault>,
    /// The worst among the deciding properties, or `None` if the fault does not apply.
    pub verdict: Option<Verdict>,
    /// The properties that broke.
    pub broken: Vec<Broken>,
    /// The deciding properties that no run broke and that have not held either, each with why.
    pub undecided: Vec<(String, String)>,
    /// Whether all seeds were run to their end.
    pub complete: bool,
    /// The settings of its search with few requests. Its verdict says nothing of others.
    pub settings: Values,
}

/// A deciding property that some seed broke.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Broken {
    /// The property's name.
    pub property: String,
    /// A word or two for what goes wrong, such as `overfull`.
    pub symptom: String,
    /// What was wrong in the first run that broke it, in a sentence.
    pub breach: Option<String>,
    /// False if it breaks with no fault as well. The seed is then that of a fault-free run.
    pub needs_the_fault: bool,
    /// The lowest failing seed of `design`.
    pub seed: u64,
    /// The command that tells the seed's story.
    pub command: String,
    /// With the sizes, the fault and the property under which the seed fails.
    #[serde(skip)]
    pub design: Design,
}

impl SafetyTable {
    /// What the cells assume: each setting, with every value that it has in any of them.
    pub fn assumptions(&self) -> Values {
        let mut all: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
        for cell in self.rows.iter().flat_map(|row| &row.cells) {
            for (key, value) in &cell.settings {
                all.entry(key.clone()).or_default().insert(value);
            }
        }
        all.into_iter()
            .map(|(key, values)| (key, Vec::from_iter(values).join("|")))
            .collect()
    }

    /// One strategy under one kind of fault, or under none.
    pub fn cell(&self, strategy: &str, fault: Option<Fault>) -> Option<&Cell> {
        let row = self.rows.iter().find(|row| row.strategy == strategy)?;
        row.cells.iter().find(|cell| cell.fault == fault)
    }
}

impl Cell {
    /// How this property broke here, if it did.
    pub fn breaks(&self, property: &str) -> Option<&Broken> {
        (self.broken.iter()).find(|broken| broken.property == property)
    }

    /// A property is broken if any search broke it, and has held if any says so and all ended.
    fn of(fault: Option<Fault>, searches: &[(&Design, Report)], faultless: &[Broken]) -> Cell {
        let complete = (searches.iter()).all(|(_, report)| report.problems.is_empty());
        let (mut broken, mut undecided) = (Vec::new(), Vec::new());
        let properties = searches
            .iter()
            .take(1)
            .flat_map(|(_, report)| &report.properties);
        for property in properties.filter(|property| property.decides) {
            let name = &property.name;
            let mut found = (searches.iter())
                .filter_map(|(design, report)| Some((*design, report.property(name)?)));
            let inherited = faultless.iter().find(|broken| broken.property == *name);
            let failing =
                (found.clone().filter(|(_, found)| found.decides)).find_map(|(design, found)| {
                    Some(Broken::new(design, found, found.seed?, fault.is_some()))
                });
            if let Some(failing) = inherited.cloned().or(failing) {
                broken.push(failing);
            } else if !complete || !found.any(|(_, found)| found.verdict == Verdict::Held) {
                let problem = searches
                    .iter()
                    .find_map(|(_, report)| report.problems.first());
                let reason = problem.or(property.reason.as_ref()).cloned();
                undecided.push((name.clone(), reason.unwrap_or_default()));
            }
        }
        let verdict = match (broken.is_empty(), undecided.is_empty()) {
            (false, _) => Verdict::Violated,
            (true, false) => Verdict::Undecided,
            (true, true) => Verdict::Held,
        };
        Cell {
            fault,
            verdict: Some(verdict).filter(|_| !searches.is_empty()),
            broken,
            undecided,
            complete,
            settings: searches
                .first()
                .map(|(_, report)| report.settings.clone())
                .unwrap_or_default(),
        }
    }
}

impl Broken {
    fn new(design: &Design, found: &PropertyReport, seed: u64, needs_the_fault: bool) -> Broken {
        let property = found.name.as_str();
        let design = Design {
            named: vec![property.to_owned()],
            ..design.clone()
        };
        let built = design.build().expect("it has been searched");
        let broken = built
            .properties
            .into_iter()
            .find(|own| own.name == property);
        let mut words = vec!["locklab".to_owned(), "check".to_owned()];
        words.extend(design.arguments());
        words.extend(["--seed".to_owned(), seed.to_string()]);
        Broken {
            property: property.to_owned(),
            symptom: broken.expect("the search reported it").symptom,
            breach: found.breach.clone(),
            needs_the_fault,
            seed,
            command: shell_line(&words),
            design,
        }
    }
}

/// The designs of one cell, each with its number of seeds. There are none if the fault does not apply.
type Searches = Vec<(Design, u64)>;

/// The table's searches, before any is run.
pub(super) struct Layout {
    faults: Vec<Option<Fault>>,
    rows: Vec<(String, Vec<Searches>)>,
}

impl Layout {
    pub fn new(design: &Design, comparing: &Comparing<'_>) -> Result<Layout, Error> {
        if comparing.seeds == 0 {
            return Err(Error::new("there are no seeds to run"));
        }
        let asked = design.faults.clone()?;
        let designs = design.rows_to_compare(comparing)?;
        let mut applying = Faults::NONE;
        for design in &designs {
            let built = design.assemble(asked.unwrap_or(Faults::ALL))?;
            applying = applying.union(built.blueprint.setup.faults);
        }
        if let Some(kind) = asked.unwrap_or_default().difference(applying).iter().next() {
            return Err(Error::new(format!(
                "the fault {kind} applies to none of these strategies: they have no server that can suffer it"
            )));
        }
        let faults: Vec<_> = [None]
            .into_iter()
            .chain(applying.iter().map(Some))
            .collect();
        let row = |design: &Design| {
            let cells = faults
                .iter()
                .map(|fault| searches(design, *fault, comparing));
            let name = design.row_name(comparing).unwrap_or(AS_WRITTEN.to_owned());
            Ok((name, cells.collect::<Result<_, Error>>()?))
        };
        let rows = designs.iter().map(row).collect::<Result<_, Error>>()?;
        Ok(Layout { faults, rows })
    }

    pub fn strategies(&self) -> usize {
        self.rows.len()
    }

    pub fn runs(&self) -> u64 {
        let searches = self.rows.iter().flat_map(|(_, cells)| cells).flatten();
        searches.fold(0, |runs, (_, seeds)| runs.saturating_add(*seeds))
    }
}

fn searches(
    design: &Design,
    fault: Option<Fault>,
    comparing: &Comparing<'_>,
) -> Result<Searches, Error> {
    let faults: Faults = fault.into_iter().collect();
    let full = design.only_what_applies(faults)?;
    if full.faults.clone()? != Some(faults) {
        return Ok(Vec::new());
    }
    let few = full.with_few_requests()?;
    let differ = (&few.given, &few.defaults) != (&full.given, &full.defaults);
    let more = |seeds: u64| seeds.saturating_mul(if fault.is_none() { FAULTLESS_SHARE } else { 1 });
    let seeds = few.affordable(more(comparing.seeds))?;
    let mut searches = vec![(few, seeds)];
    if differ && comparing.full_size_seeds > 0 {
        searches.push((full, more(comparing.full_size_seeds)));
    }
    Ok(searches)
}

/// `faultless` is what breaks with no fault, if the cell has one. Such a cell ends once it is violated.
fn sample<'d>(
    searches: &'d Searches,
    faultless: Option<&[Broken]>,
    progress: &Progress,
) -> Result<Vec<(&'d Design, Report)>, Error> {
    let known = faultless.into_iter().flatten();
    let known = Vec::from_iter(known.map(|broken| broken.property.as_str()));
    let mut found = Vec::new();
    for (design, seeds) in searches {
        let report = design.screen(*seeds, &known, progress)?;
        let is_violated = report.verdict == Verdict::Violated || !known.is_empty();
        found.push((design, report));
        if is_violated && faultless.is_some() {
            break;
        }
    }
    Ok(found)
}

impl Design {
    /// The safety half of [`Design::compare`].
    ///
    /// ```
    /// use locklab::model::sim::Fault;
    /// use locklab::{Comparing, Design};
    ///
    /// let comparing = Comparing { strategies: vec!["redisson".into()], ..Comparing::default() };
    /// let table = Design::new("first-come").faults("pause").safety_table(&comparing)?;
    /// assert!(table.cell("redisson", None).unwrap().broken.is_empty());
    /// assert!(table.cell("redisson", Some(Fault::Pause)).unwrap().breaks("capacity").is_some());
    /// # Ok::<(), locklab::Error>(())
    /// ```
    pub fn safety_table(&self, comparing: &Comparing<'_>) -> Result<SafetyTable, Error> {
        let layout = Layout::new(self, comparing)?;
        let mut table = SafetyTable {
            target: self.name.clone(),
            faults: layout.faults.clone(),
            properties: Vec::new(),
            samples: Vec::new(),
            rows: Vec::new(),
        };
        for (strategy, cells) in &layout.rows {
            let calm = sample(&cells[0], None, comparing.progress)?;
            let faultless = Cell::of(None, &calm, &[]).broken;
            let others = cells[1..].par_iter();
            let others = others.map(|cell| sample(cell, Some(&faultless), comparing.progress));
            let mut found = others.collect::<Result<Vec<_>, _>>()?;
            found.insert(0, calm);
            let cell =
                |(fault, found): (&Option<Fault>, &Vec<_>)| Cell::of(*fault, found, &faultless);
            table.rows.push(SafetyRow {
                strategy: strategy.clone(),
                cells: layout.faults.iter().zip(&found).map(cell).collect(),
            });
            for property in found[0][0]
                .1
                .properties
                .iter()
                .filter(|found| found.decides)
            {
                if !table.properties.contains(&property.name) {
                    table.properties.push(property.name.clone());
                }
            }
            let size = |((_, seeds), (_, report)): (&(_, u64), &(_, Report))| Sample {
                seeds: seeds.div_ceil(FAULTLESS_SHARE),
                requests: report.requests,
            };
            table.samples = cells[0].iter().zip(&found[0]).map(size).collect();
        }
        Ok(table)
    }
}

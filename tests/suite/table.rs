//! The table of what each design must be found to do.

use locklab::Design;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Row {
    pub target: String,
    pub strategy: String,
    pub set: String,
    pub faults: String,
    pub property: String,
    pub expect: String,
}

pub fn rows(expect: &str) -> Vec<Row> {
    let mut table = csv::Reader::from_reader(include_bytes!("../data/verdicts.csv").as_slice());
    let rows = table.deserialize::<Row>().map(Result::unwrap);
    rows.filter(|row| row.expect == expect).collect()
}

impl Row {
    pub fn design(&self) -> Design {
        let design = Design::new(&self.target)
            .strategy(&self.strategy)
            .faults(&self.faults);
        let settings = self
            .set
            .split_whitespace()
            .filter_map(|setting| setting.split_once('='));
        settings
            .fold(design, |design, (key, value)| design.set(key, value))
            .property(&self.property)
    }
}

/// A count from the environment, which CI raises.
pub fn effort(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

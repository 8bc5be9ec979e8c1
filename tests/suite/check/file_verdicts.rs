//! The verdict tables of scenario files, run through the command line.

use std::path::Path;

use serde::Deserialize;

use crate::binary::locklab_in;

#[derive(Debug, Deserialize)]
struct Row {
    target: String,
    strategy: String,
    set: String,
    faults: String,
    /// If it is empty, the row is about the whole verdict.
    property: String,
    /// One or more verdicts, or `refused`, with `|` between.
    expect: String,
    #[serde(default)]
    command: String,
}

impl Row {
    fn line(&self) -> String {
        // What must hold is given fewer seeds than the default, to keep the suite quick.
        let seeds = if self.expect.contains("violated") {
            1000
        } else {
            200
        };
        let command = if self.command.is_empty() {
            format!("check --seeds {seeds}")
        } else {
            self.command.clone()
        };
        let mut line = format!("{command} {} --faults {}", self.target, self.faults);
        let settings = self.set.split_whitespace().map(|setting| ("set", setting));
        for (option, value) in
            settings.chain([("strategy", &*self.strategy), ("property", &self.property)])
        {
            if !value.is_empty() {
                line += &format!(" --{option} {value}");
            }
        }
        line
    }
}

/// Both paths are from the package's root.
fn assert_table(table: &str, folder: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (mut count, mut wrong) = (0, Vec::new());
    for row in csv::Reader::from_path(root.join(table))
        .unwrap()
        .deserialize::<Row>()
    {
        let row = row.unwrap();
        let output = locklab_in(&root.join(folder), &row.line());
        let found = ["held", "violated", "refused", "undecided"][output.code as usize];
        if !row.expect.split('|').any(|expected| expected == found) {
            wrong.push(format!(
                "{found}, not {}: {} {}",
                row.expect,
                row.line(),
                output.stderr
            ));
        }
        count += 1;
    }
    assert!(count > 0 && wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "slow; CI runs it"]
fn pitfalls() {
    assert_table("tests/data/pitfalls/verdicts.csv", "tests/data/pitfalls");
}

#[test]
fn what_a_guess_or_a_mask_would_hide() {
    assert_table("tests/data/hidden/verdicts.csv", "tests/data/hidden");
}

#[test]
fn what_chance_would_seldom_meet() {
    assert_table("tests/data/rare/verdicts.csv", "tests/data/rare");
}

#[test]
fn flows() {
    assert_table("tests/data/flows/verdicts.csv", "tests/data/flows");
}

#[test]
fn sql_as_orms_and_dumps_write_it() {
    assert_table("tests/data/sql/verdicts.csv", "tests/data/sql");
}

#[test]
#[ignore = "slow; CI runs it"]
fn spring_kafka_and_hibernate() {
    assert_table(
        "tests/data/frameworks/verdicts.csv",
        "tests/data/frameworks",
    );
}

#[test]
#[ignore = "slow; CI runs it"]
fn client_libraries() {
    assert_table("tests/data/clients/verdicts.csv", "tests/data/clients");
}

#[test]
#[ignore = "slow; CI runs it"]
fn examples() {
    assert_table("tests/data/examples.csv", "examples");
}

#[test]
fn postgresql() {
    assert_table(
        "tests/data/postgresql/verdicts.csv",
        "tests/data/postgresql",
    );
}

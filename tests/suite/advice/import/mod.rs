//! `locklab import`, on the logs of `tests/shop` and on logs in the style of other frameworks.

mod application;
mod bad_input;
mod doubts;
mod forms;
mod patterns;
mod postgresql;
mod recorded;

use std::path::{Path, PathBuf};

use locklab::{Design, Error, Imported, Importing, Report};

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Imports logs that are given as their bytes. An empty schema is none.
fn import(logs: &[&[u8]], schema: &str) -> Result<Imported, Error> {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: String, bytes: &[u8]| {
        std::fs::write(folder.path().join(&name), bytes).unwrap();
        folder.path().join(name)
    };
    let mut importing = Importing::new("", write("schema.sql".to_owned(), schema.as_bytes()));
    importing.logs = (1..)
        .zip(logs)
        .map(|(nth, log)| write(format!("{nth}.log"), log))
        .collect();
    importing.schemas.retain(|_| !schema.is_empty());
    importing.import()
}

/// The steps of all kinds, one in a line, without comments and without what is unconfirmed.
fn steps(imported: &Imported) -> Vec<&str> {
    let lines = imported.text.lines().map(str::trim);
    let steps = lines.filter_map(|line| line.strip_prefix("{ ")?.strip_suffix(" },"));
    steps
        .filter_map(|step| step.split(", unconfirmed").next())
        .filter(|step| !step.starts_with("unconfirmed"))
        .collect()
}

fn design(imported: &Imported) -> Design {
    Design::scenario("flow", &imported.text)
        .faults("none")
        .seeds(100)
}

fn check(imported: &Imported) -> Report {
    design(imported).check().unwrap()
}

/// A general log, from lines such as `7 SELECT 1`: a connection, and its statement. They are 10 ms apart.
fn general_log(lines: &str) -> String {
    let lines = lines.lines().map(str::trim).filter(|line| !line.is_empty());
    let entry = |(nth, line): (usize, &str)| {
        let (connection, statement) = line.split_once(' ').unwrap();
        let command = if ["Connect", "Quit"].contains(&statement) {
            format!("{statement}\t")
        } else {
            format!("Query\t{statement}")
        };
        format!(
            "2025-03-01T09:{:02}:{:02}.{:02}0001Z\t{connection:>5} {command}\n",
            nth / 6000,
            nth / 100 % 60,
            nth % 100
        )
    };
    lines.enumerate().map(entry).collect()
}

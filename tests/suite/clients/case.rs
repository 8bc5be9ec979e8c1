//! The cases of `tests/cases/clients`, and their recordings. `docs/reference/fidelity.md` has the format.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use toml::{Table, Value, toml};

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/clients");

/// Times are in seconds from the start.
#[derive(Deserialize)]
pub struct Case {
    #[serde(default, rename = "about")]
    _about: String,
    #[serde(default)]
    settings: Table,
    #[serde(default)]
    pub faults: Vec<Fault>,
    /// Reads of Redis at the end.
    #[serde(default)]
    pub look: Vec<String>,
    /// How long the case goes on after its last request.
    pub linger: Option<f64>,
    /// By how much a request's end may be off, where a library draws its delays.
    pub slack: Option<f64>,
    pub wire: Option<Wire>,
    /// How the model is known to differ.
    pub differs: Option<String>,
    #[serde(flatten)]
    pub requests: BTreeMap<String, Request>,
}

/// How what was sent is compared, if not line by line.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wire {
    /// The number of tries in a row depends on timing.
    Polls,
    /// Threads race.
    AnyOrder,
    Ignored,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    #[serde(default)]
    pub at: f64,
    #[serde(default = "one")]
    pub app: usize,
    /// It runs on the thread that has served this request.
    pub thread_of: Option<String>,
    steps: Value,
}

/// It strikes `at` a time, or `on` the `nth` command that starts so, and then so many `times`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub does: Harm,
    pub at: Option<f64>,
    pub on: Option<String>,
    #[serde(default = "one")]
    pub nth: usize,
    #[serde(default = "one")]
    pub times: usize,
    #[serde(default = "one")]
    pub app: usize,
    #[serde(default, rename = "for")]
    pub length: f64,
    pub request: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    DelayRequest,
    DelayReply,
    DropRequest,
    DropReply,
    /// As `DropReply`, with a RST in place of a FIN.
    ResetReply,
    /// Ends all connections of a process.
    Cut,
    Partition,
    Pause,
    Interrupt,
}

fn one() -> usize {
    1
}

/// What happened in a case, on the real libraries or on the models.
#[derive(Debug, Default, Deserialize)]
pub struct Recording {
    #[serde(default, rename = "app-1")]
    pub first_sent: Vec<String>,
    #[serde(default, rename = "app-2")]
    pub second_sent: Vec<String>,
    /// The answers to the case's `look`, and the committed rows.
    pub left: Vec<String>,
    #[serde(flatten)]
    pub requests: BTreeMap<String, Seen>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Seen {
    /// The locks that it won, the errors that it caught, and how it ended.
    pub saw: Vec<String>,
    pub ends: f64,
}

impl Case {
    pub fn all_of(group: &str) -> BTreeMap<String, Case> {
        toml::from_str(&fs::read_to_string(format!("{FOLDER}/{group}.toml")).unwrap()).unwrap()
    }

    /// As a scenario file, with one kind of request for each of its own.
    pub fn scenario(&self) -> String {
        let request = |(name, request): (&String, &Request)| {
            let (name, steps) = (name.to_lowercase(), request.steps.clone());
            toml! { name = name count = 1 steps = steps }
        };
        let requests: Vec<Table> = self.requests.iter().map(request).collect();
        let schema = fs::read_to_string(format!("{FOLDER}/schema.sql")).unwrap();
        let (setup, settings) = (schema.lines().collect::<Vec<_>>(), self.settings.clone());
        toml! { setup = setup settings = settings request = requests }.to_string()
    }
}

impl Recording {
    pub fn all_of(folder: &Path, group: &str) -> BTreeMap<String, Recording> {
        let text = fs::read_to_string(folder.join(format!("{group}.json"))).unwrap();
        serde_json::from_str(&text).unwrap()
    }
}

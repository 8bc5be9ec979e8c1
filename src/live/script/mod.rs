//! Conformance cases: scripted steps with the results that real servers gave.

pub mod mysql;
pub mod redis;

use std::ops::Range;
use std::time::Duration;

use locklab_sim::Spoken;

/// A case of either kind.
#[derive(Clone)]
pub enum Case {
    /// Statements on MySQL or on PostgreSQL.
    Mysql(Box<mysql::Case>),
    /// Commands on Redis.
    Redis(redis::Case),
}

impl Case {
    /// A case with `setup`, `sql` or `wakes` in it is a database's, and any other is Redis's.
    pub fn parse(text: &str) -> Result<Case, CaseError> {
        let table: toml::Table = toml::from_str(text)?;
        let steps = table.get("step").and_then(toml::Value::as_array);
        if steps.is_some_and(Vec::is_empty) {
            return Err(CaseError::new("a case needs at least one [[step]]"));
        }
        let speaks_sql = |step: &toml::Value| step.get("sql").or(step.get("wakes")).is_some();
        if table.contains_key("setup") || steps.into_iter().flatten().any(speaks_sql) {
            Ok(Case::Mysql(Box::new(mysql::Case::parse(text)?)))
        } else {
            redis::Case::parse(text).map(Case::Redis)
        }
    }

    /// What the case shows, in its own words.
    pub fn about(&self) -> &str {
        match self {
            Case::Mysql(case) => &case.about,
            Case::Redis(case) => &case.about,
        }
    }

    /// Runs on the model, and sets each step against what it expects.
    pub fn play(&self) -> Result<Vec<Line>, CaseError> {
        Ok(match self {
            Case::Mysql(case) => {
                let seen = case.play()?;
                case.require_followed(&seen)?;
                case.judge(&seen)
            }
            Case::Redis(case) => case.judge(&case.play()?),
        })
    }
}

/// Why a case cannot be read, or cannot be carried out as written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CaseError {
    /// What is wrong.
    pub message: String,
    /// The bytes of the case's text that it is about.
    pub span: Option<Range<usize>>,
}

impl CaseError {
    fn new(message: impl ToString) -> CaseError {
        CaseError {
            message: message.to_string(),
            span: None,
        }
    }

    fn at(span: Range<usize>, message: impl ToString) -> CaseError {
        CaseError {
            span: Some(span),
            ..CaseError::new(message)
        }
    }
}

impl From<toml::de::Error> for CaseError {
    fn from(error: toml::de::Error) -> CaseError {
        CaseError {
            span: error.span(),
            ..CaseError::new(error.message())
        }
    }
}

/// One step that was played, set against what its case expects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// The connection; empty when time passes.
    pub on: String,
    /// What was done.
    pub action: String,
    /// What came back, if anything did.
    pub result: Option<String>,
    /// What it meant for connections: a message, the end of a wait, the lock waited for.
    pub effects: Vec<String>,
    /// Whether the case expects anything of this step.
    pub judged: bool,
    /// What it expects and did not happen.
    pub unmet: Vec<String>,
}

impl Line {
    fn new(on: &str, action: impl Into<String>) -> Line {
        Line {
            on: on.into(),
            action: action.into(),
            ..Line::default()
        }
    }

    fn disconnect(on: &str) -> Line {
        Line::new(on, "disconnects")
    }

    fn wait(duration: Duration) -> Line {
        Line::new("", format!("{} later", Spoken(duration)))
    }
}

/// Numbers a case's connections in the order in which they first appear.
#[derive(Default)]
pub(crate) struct Connections(Vec<String>);

impl Connections {
    pub fn number(&mut self, name: &str) -> u32 {
        let known = self.0.iter().position(|known| known == name);
        known.unwrap_or_else(|| {
            self.0.push(name.into());
            self.0.len() - 1
        }) as u32
    }

    pub fn name(&self, number: u32) -> String {
        self.0[number as usize].clone()
    }
}

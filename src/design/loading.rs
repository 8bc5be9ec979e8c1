//! From a scenario file's text to a [`Design`]. What is wrong with one request at a time is no race, so
//! a dry run refuses it before any search.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use locklab_models::flow::Defect;
use locklab_models::servers::mysql::{ErrorCode, Query, Reply, Statement};
use locklab_sim::{Event, EventKind, Faults, Observer, View};

use super::scenario::{Beside, ScenarioFile, Site};
use super::{Design, Target};
use crate::base::Error;

const REQUESTS_OF_A_KIND: u32 = 4;

/// Errors that come of a statement's text and the schema, and that no flow means to meet.
const MISTAKES: [ErrorCode; 8] = [
    ErrorCode::NO_DEFAULT,
    ErrorCode::COLUMN_COUNT,
    ErrorCode::UNSUPPORTED,
    ErrorCode::TOO_LONG,
    ErrorCode::NOT_A_NUMBER,
    ErrorCode::WRONG_VALUE,
    ErrorCode::WRONG_DATETIME,
    ErrorCode::TRUNCATED,
];

impl Design {
    /// The design that a scenario file's text states. Errors and reports call it `name`.
    ///
    /// ```
    /// let text = r#"
    ///     setup = ["CREATE TABLE seat (id INT AUTO_INCREMENT PRIMARY KEY)"]
    ///
    ///     [[request]]
    ///     name = "book"
    ///     count = 2
    ///     steps = [
    ///       { sql = "SELECT COUNT(*) AS taken FROM seat" },
    ///       { refuse_if = ":taken >= 1" },
    ///       { sql = "INSERT INTO seat VALUES (NULL)" },
    ///     ]
    ///
    ///     [[invariant]]
    ///     name = "one-seat"
    ///     always = "(SELECT COUNT(*) FROM seat) <= 1"
    /// "#;
    /// locklab::Design::scenario("seats", text).faults("none").assert_breaks("one-seat");
    /// ```
    pub fn scenario(name: &str, text: &str) -> Design {
        Design::scenario_beside(name, text, Beside::Texts(&BTreeMap::new()))
    }

    /// As [`Design::scenario`], for one that may name other files.
    pub(crate) fn scenario_beside(name: &str, text: &str, beside: Beside<'_>) -> Design {
        Design::load(name, text, beside).unwrap_or_else(|error| Design::of(name, Err(error)))
    }

    fn load(name: &str, text: &str, beside: Beside<'_>) -> Result<Design, Error> {
        let file = Arc::new(ScenarioFile::read(name, text, beside)?);
        let mut design = Design::of(name, Ok(Target::File(file.clone())));
        let located = |error: Error, bytes| {
            if error.place.is_some() {
                error
            } else {
                file.error(bytes, error)
            }
        };
        design
            .assemble(Faults::ALL)
            .map_err(|error| located(error, 0..0))?;
        // One at a time, so that a complaint has its line. All faults are on, so `pause`, `drift`
        // and `skew` pass, and may then lie idle under fewer.
        for (key, value, bytes) in file.settings() {
            design = design.set(key, value);
            design.build().map_err(|error| located(error, bytes))?;
        }
        design.defaults = std::mem::take(&mut design.given);
        design.dry_run(&file)?;
        Ok(design)
    }

    /// Refuses a statement that can only fail. Its requests would break nothing, and so seem safe.
    fn dry_run(&self, file: &ScenarioFile) -> Result<(), Error> {
        let mut design = self.clone();
        design.defaults.remove("rate");
        for request in &file.written.request {
            design = design.set(&format!("count.{}", *request.name), REQUESTS_OF_A_KIND);
        }
        let (built, mut results) = (design.assemble(Faults::NONE)?, Results::default());
        built.run_one_by_one(&mut results);
        // A server's own complaint has no line, and the loop finds its statement.
        if let Some(defect) = results
            .defect
            .as_ref()
            .filter(|defect| !defect.bytes.is_empty())
        {
            return Err(self.error_of(defect));
        }
        for Site {
            statement, bytes, ..
        } in &built.outline.sites
        {
            if let Some((_, code)) = results.beyond.filter(|(own, _)| Some(*own) == *statement) {
                return Err(file.error(bytes.clone(), format!("cannot run this statement: {code}")));
            }
            if let Some(Some(code)) = statement.and_then(|own| results.mistakes.get(&own)) {
                let complaint =
                    format!("this statement fails even with no other request and no fault: {code}");
                return Err(file.error(bytes.clone(), complaint));
            }
        }
        results
            .defect
            .map_or(Ok(()), |defect| Err(self.error_of(&defect)))
    }
}

#[derive(Default)]
struct Results {
    asked: Option<Statement>,
    /// Each statement that was run, with its first error if it only ever met [`MISTAKES`].
    mistakes: HashMap<Statement, Option<ErrorCode>>,
    /// The first that the model cannot run.
    beyond: Option<(Statement, ErrorCode)>,
    defect: Option<Defect>,
}

impl Observer for Results {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        match event.kind {
            EventKind::Served(_, message) => {
                self.asked = message.downcast().map(|query: &Query| query.statement)
            }
            EventKind::Replied(_, reply) => {
                let error = match reply.downcast() {
                    Some(Reply::Error(code)) => Some(*code),
                    _ => None,
                };
                if let Some(statement) = self.asked.take() {
                    let beyond = error.filter(|code| code.is_beyond_the_model());
                    self.beyond = self.beyond.or(beyond.map(|code| (statement, code)));
                    let mistake = error.filter(|code| MISTAKES.contains(code));
                    let first = self.mistakes.entry(statement).or_insert(mistake);
                    *first = mistake.and(*first);
                }
            }
            EventKind::Noted(note) if self.defect.is_none() => {
                self.defect = note.downcast().cloned()
            }
            _ => {}
        }
    }

    fn wants_traffic(&self) -> bool {
        true
    }
}

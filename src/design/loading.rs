//! From a scenario file's text to a [`Design`]. What is wrong with one request at a time is no race, so
//! a dry run refuses it before any search.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use locklab_models::flow::Defect;
use locklab_models::servers::database::{Dialect, ErrorClass, ErrorCode, Query, Reply, Statement};
use locklab_models::settings::DATABASE;
use locklab_sim::{Event, EventKind, Faults, Observer, View};

use super::scenario::{Beside, ScenarioFile, Site};
use super::{Design, Target};
use crate::base::Error;

const REQUESTS_OF_A_KIND: u32 = 4;

/// Loads a file's text again, for another database. Its SQL may suit only that one.
pub(crate) type Reload = dyn Fn(Dialect) -> Design + Send + Sync;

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
        let load = |name: &str, text: &str, beside: Beside<'_>, database| {
            Design::load(name, text, beside, database)
                .unwrap_or_else(|error| Design::of(name, Err(error)))
        };
        let design = load(name, text, beside, None);
        let (name, text) = (name.to_owned(), text.to_owned());
        let (folder, texts) = match beside {
            Beside::Folder(folder) => (Some(folder.to_owned()), BTreeMap::new()),
            Beside::Texts(texts) => (None, texts.clone()),
        };
        let reload = move |database| {
            load(
                &name,
                &text,
                folder
                    .as_deref()
                    .map_or(Beside::Texts(&texts), Beside::Folder),
                Some(database),
            )
        };
        Design {
            reload: Some(Arc::new(reload)),
            ..design
        }
    }

    /// Leaves a scenario file only these kinds of request, as `--only` does.
    pub fn only_kinds(mut self, kinds: &[impl ToString]) -> Design {
        if kinds.is_empty() || self.target.is_err() {
            return self;
        }
        self.only = kinds.iter().map(ToString::to_string).collect();
        let load = |text: &str, beside: Beside<'_>| {
            let design = Design::scenario_beside(&self.name, text, beside).set_all(&self.given);
            design.target.clone().map(|_| design)
        };
        let narrowed = match self.file() {
            Some(file) => file.narrowed(&self.only, load),
            None => Err(Error::new(
                "only a scenario file has kinds of request to choose from",
            )),
        };
        match narrowed {
            Ok(own) => {
                (self.target, self.defaults, self.reload) = (own.target, own.defaults, own.reload)
            }
            Err(error) => self.target = Err(error),
        }
        // Two kinds may have no race at all between them, and that is an answer.
        self.needs_no_risk = self.only.len() > 1;
        self
    }

    /// Has its file read as this database would, unless it has been.
    pub(super) fn load_for(&mut self, database: Dialect) {
        if let Some(reload) = self
            .reload
            .as_ref()
            .filter(|_| self.file().is_none_or(|file| file.database != database))
        {
            let loaded = reload(database);
            if self.target.is_err() {
                self.defaults.extend(loaded.defaults);
            }
            self.target = loaded.target;
        }
    }

    fn load(
        name: &str,
        text: &str,
        beside: Beside<'_>,
        database: Option<Dialect>,
    ) -> Result<Design, Error> {
        let file = Arc::new(ScenarioFile::read(name, text, beside, database)?);
        let mut design = Design::of(name, Ok(Target::File(file.clone())));
        if database.is_some() || file.database != Dialect::default() {
            design = design.set(DATABASE.name, file.database.name());
        }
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
        for (key, value, bytes) in file.settings().filter(|(key, ..)| *key != DATABASE.name) {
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
    /// Each statement that was run, with its first error if it only ever met [`ErrorClass::Mistake`].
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
                    let mistake = error.filter(|code| code.class() == ErrorClass::Mistake);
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

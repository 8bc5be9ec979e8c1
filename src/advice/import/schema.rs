//! The tables that a log uses, with their rows, from a dump or from the log's own definitions.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use locklab_models::servers::database::{ColumnInfo, Dialect, SqlServer, TableInfo};
use regex::Regex;

use super::database::Database;
use super::postgresql::dump;
use super::script::{Purpose, Script, Trigger};
use super::words::pattern;
use crate::base::Error;
use crate::base::text::printable;

const NAME: &str = r#"(?:[`"]?[\w$]+[`"]?\.)?[`"]?([\w$]+)"#;

/// A statement of a script that is about one table, type or sequence.
struct Part<'a> {
    script: &'a Script,
    /// Where its script has it.
    start: usize,
    text: Cow<'a, str>,
    /// In lower case, as are `parents`.
    table: String,
    parents: Vec<String>,
    purpose: Purpose,
}

pub(super) struct Schema {
    /// With the dump's rows. It checks no foreign key.
    pub server: SqlServer,
    pub tables: Vec<TableInfo>,
    /// Each definition, after its table's name in lower case.
    definitions: Vec<(String, Purpose, String)>,
    /// The words of the log's statements.
    words: BTreeSet<String>,
    pub triggers: Vec<Trigger>,
    /// What was done about each of the [`ODDITIES`] that a table has, after its name in lower case.
    pub notes: BTreeSet<(String, &'static str)>,
}

/// What a dump can have and the model cannot, what takes its place, and what the file says of that.
/// Without any of them a table allows more, and not less.
#[rustfmt::skip]
const ODDITIES: [(&str, &str, &str); 7] = [
    (r"'(?:0000-\d\d-\d\d|\d{4}-00-\d\d|\d{4}-\d\d-00)( 00:00:00(?:\.0+)?)?'", "'1970-01-02$1'", "a date of zeros is 1970-01-02"),
    (r"(?is)(?:/\*!\d* *)?\bPARTITION\s+BY\b.*", "", "it has no partitions"),
    (r"(?i)/\*!\d+ INVISIBLE \*/| INVISIBLE\b", "", "nothing is invisible"),
    (r"(?i)(` )uuid\b", "${1}char(36)", "a UUID is text"),
    (r"(?im),\s*\n\s*(?:UNIQUE )?KEY `[^`]+` \((?:[^\n]*,)?\([^\n]*[^,\n]", "", "an index on an expression is left out"),
    (r"(?im),\s*\n\s*CONSTRAINT `[^`]+` CHECK [^\n]*[^,\n]", "", "its CHECKs are left out"),
    (r"(?im) CHECK \([^\n]*\)(,?)$", "$1", "its CHECKs are left out"),
];

impl Part<'_> {
    /// Takes out the first oddity that it has of the first `own`, and tells what the file says of that.
    fn simplify(&mut self, own: usize) -> Option<&'static str> {
        static PATTERNS: LazyLock<[Regex; ODDITIES.len()]> =
            LazyLock::new(|| ODDITIES.map(|(oddity, ..)| pattern(oddity)));
        let mut oddities = PATTERNS.iter().zip(ODDITIES).take(own);
        let (oddity, (_, plain, note)) =
            oddities.find(|(oddity, _)| oddity.is_match(&self.text))?;
        self.text = oddity.replace_all(&self.text, plain).into_owned().into();
        Some(note)
    }

    fn refusal(&self, message: &str) -> Error {
        let Script {
            file,
            first_line,
            text,
        } = self.script;
        let line = first_line + text[..self.start].matches('\n').count() as u64;
        Error::new(format!("{file}:{line}: {message}"))
    }
}

fn triggers(script: &Script) -> Vec<Trigger> {
    static TRIGGER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r"(?i)\btrigger\s+(?:if\s+not\s+exists\s+)?{NAME}`?\s+(?:before|after)\s+(insert|update|delete)\s+on\s+{NAME}"
        ))
    });
    let all = TRIGGER.captures_iter(&script.text).map(|found| {
        let [name, verb, table] = found.extract().1.map(str::to_owned);
        Trigger { name, verb, table }
    });
    all.collect()
}

fn purpose(statement: &str) -> Option<(Purpose, &str)> {
    static ABOUT: LazyLock<Regex> = LazyLock::new(|| {
        let verbs = r"create\s+table(?:\s+if\s+not\s+exists)?|alter\s+table|create\s+(?:unique\s+)?index\s+\S+\s+on";
        pattern(&format!(
            r"(?i)^(?:({verbs})|(?:insert|replace)(?:\s+ignore)?\s+into|update|delete\s+from|(drop\s+table)(?:\s+if\s+exists)?)\s+{NAME}"
        ))
    });
    let about = ABOUT.captures(statement)?;
    let purpose = match (about.get(1), about.get(2)) {
        (Some(_), _) => Purpose::Table,
        (_, Some(_)) => Purpose::Drop,
        _ => Purpose::Rows,
    };
    Some((purpose, about.get(3)?.as_str()))
}

fn parts(script: &Script, dialect: Dialect) -> Vec<Part<'_>> {
    static PARENT: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r"(?i)\breferences\s+{NAME}")));
    let mut parts: Vec<Part<'_>> = Vec::new();
    for text in dialect.split(&script.text) {
        let about = match dialect {
            Dialect::Mysql => purpose(text),
            Dialect::Postgresql => dump::purpose(text),
        };
        let Some((purpose, table)) = about.map(|(purpose, name)| (purpose, name.to_lowercase()))
        else {
            continue;
        };
        if purpose == Purpose::Drop {
            parts.retain(|part| part.table != table);
            continue;
        }
        let parents = PARENT
            .captures_iter(text)
            .filter(|_| purpose == Purpose::Table);
        let parents = parents.map(|found| found[1].to_lowercase()).collect();
        parts.push(Part {
            script,
            start: text.as_ptr().addr() - script.text.as_ptr().addr(),
            text: text.into(),
            table,
            parents,
            purpose,
        });
    }
    parts
}

impl Schema {
    /// Loads the tables whose names are among `words`, and their parents. Others may be outside the
    /// model, and cost nothing.
    pub fn load(
        dialect: Dialect,
        scripts: &[Script],
        words: &BTreeSet<String>,
    ) -> Result<Schema, Error> {
        let all = scripts.iter().flat_map(|script| parts(script, dialect));
        let (sequences, mut parts): (Vec<_>, Vec<_>) =
            all.partition(|part| part.purpose == Purpose::Sequence);
        let is_mysql = dialect == Dialect::Mysql;
        let mut needed = words.clone();
        loop {
            let used = parts.iter().filter(|part| needed.contains(&part.table));
            let missing = used
                .flat_map(|part| &part.parents)
                .find(|parent| !needed.contains(*parent));
            let Some(parent) = missing else { break };
            needed.insert(parent.clone());
        }
        // Hibernate's script begins by altering the tables of its last run.
        let mut created = BTreeSet::new();
        parts.retain(|part| {
            if part
                .text
                .get(..6)
                .is_some_and(|verb| verb.eq_ignore_ascii_case("create"))
            {
                created.insert(part.table.clone());
            }
            (needed.contains(&part.table) || part.purpose == Purpose::Shared)
                && created.contains(&part.table)
        });
        let mut notes = BTreeSet::new();
        // A default of zeros would fail only in the statement that first uses it.
        for part in parts.iter_mut().filter(|_| is_mysql) {
            notes.extend(part.simplify(1).map(|note| (part.table.clone(), note)));
        }
        let server = loop {
            let texts = parts.iter().map(|part| &*part.text);
            let first = if is_mysql { NO_FOREIGN_KEY_CHECKS } else { "" };
            let error = match SqlServer::with_setup(dialect, std::iter::once(first).chain(texts)) {
                Ok(server) => break server,
                Err(error) => error,
            };
            let message = printable(&error.to_string());
            let part = (error.setup_index).and_then(|index| parts.get_mut(index.checked_sub(1)?));
            let part =
                part.ok_or_else(|| Error::new(format!("cannot load the schema: {message}")))?;
            let note = (is_mysql && part.purpose == Purpose::Table)
                .then(|| part.simplify(ODDITIES.len()))
                .flatten()
                .ok_or_else(|| part.refusal(&message))?;
            notes.insert((part.table.clone(), note));
        };
        let tables = server.tables();
        let mut database = Database::new(&match &server {
            SqlServer::Postgresql(server) => server.without_foreign_keys().into(),
            SqlServer::Mysql(_) => server.clone(),
        });
        // One of a table that is not loaded fails, and does no harm.
        for sequence in sequences {
            database.run(&sequence.text, Vec::new());
        }
        tables
            .iter()
            .for_each(|table| database.count_past_ids(table));
        let definitions = parts
            .into_iter()
            .filter(|part| part.purpose != Purpose::Rows);
        let triggers = if is_mysql { triggers } else { dump::triggers };
        Ok(Schema {
            tables,
            server: database.into_server(),
            triggers: scripts.iter().flat_map(triggers).collect(),
            notes,
            words: words.clone(),
            definitions: definitions
                .map(|part| (part.table, part.purpose, part.text.replace('\r', "")))
                .collect(),
        })
    }

    pub fn quote(&self, name: &str) -> String {
        self.server.dialect().quote(name)
    }

    pub fn table(&self, name: &str) -> Option<&TableInfo> {
        self.tables
            .iter()
            .find(|table| table.name.eq_ignore_ascii_case(name))
    }

    pub fn column(&self, table: &str, name: &str) -> Option<&ColumnInfo> {
        let table = self.table(table)?;
        table.columns.get(table.column(name)?)
    }

    /// The statements that define these tables, and the types and sequences that they use, in the order given.
    pub fn definitions_of(&self, tables: &[&TableInfo]) -> Vec<&str> {
        let is_wanted = |name: &str| tables.iter().any(|table| table.name.to_lowercase() == name);
        let own = self
            .definitions
            .iter()
            .filter(|(table, ..)| is_wanted(table));
        let own = String::from_iter(own.map(|(.., text)| text.to_lowercase() + " "));
        let is_in_a_name = |letter: char| letter.is_alphanumeric() || letter == '_';
        let named = BTreeSet::from_iter(own.split(|letter| !is_in_a_name(letter)));
        let wanted = self
            .definitions
            .iter()
            .filter(|(name, purpose, text)| match purpose {
                Purpose::Shared => {
                    named.contains(name.as_str())
                        || self.words.contains(name)
                        || text.to_lowercase().contains(" extension ")
                }
                _ => is_wanted(name),
            });
        wanted
            .map(|(.., text)| text.trim_end_matches(';'))
            .collect()
    }
}

/// A dump may have a child before its parent, and a log may use rows that the dump lacks.
pub(super) const NO_FOREIGN_KEY_CHECKS: &str = "SET FOREIGN_KEY_CHECKS = 0";

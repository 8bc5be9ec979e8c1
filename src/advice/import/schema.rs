//! The tables that a log uses, with their rows, from a dump or from the log's own definitions.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use locklab_models::servers::mysql::{ColumnInfo, Mysql, Statement, TableInfo};
use regex::Regex;

use super::logs::pattern;
use crate::base::Error;
use crate::base::text::printable;

const NAME: &str = r"(?:`?[\w$]+`?\.)?`?([\w$]+)";

/// SQL that defines tables or fills them.
pub(super) struct Script {
    pub file: String,
    pub first_line: u64,
    pub text: String,
}

/// A statement of a script that is about one table.
struct Part<'a> {
    script: &'a Script,
    /// Where its script has it.
    start: usize,
    text: Cow<'a, str>,
    /// In lower case, as are `parents`.
    table: String,
    parents: Vec<String>,
    is_definition: bool,
}

pub(super) struct Schema {
    /// With the dump's rows.
    pub mysql: Mysql,
    pub tables: Vec<TableInfo>,
    /// Each definition, after its table's name in lower case.
    definitions: Vec<(String, String)>,
    pub triggers: Vec<Trigger>,
    /// What was done about each of the [`ODDITIES`] that a table has, after its name in lower case.
    pub notes: BTreeSet<(String, &'static str)>,
}

/// The model runs none.
pub(super) struct Trigger {
    pub name: String,
    /// INSERT, UPDATE or DELETE, in any case.
    pub verb: String,
    pub table: String,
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
    /// Takes out the first oddity that it has, and tells what the file says of that.
    fn simplify(&mut self) -> Option<&'static str> {
        static PATTERNS: LazyLock<[Regex; ODDITIES.len()]> =
            LazyLock::new(|| ODDITIES.map(|(oddity, ..)| pattern(oddity)));
        let own = if self.is_definition {
            ODDITIES.len()
        } else {
            1
        };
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

fn parts(script: &Script) -> Vec<Part<'_>> {
    static ABOUT: LazyLock<Regex> = LazyLock::new(|| {
        let verbs = r"create\s+table(?:\s+if\s+not\s+exists)?|alter\s+table|create\s+(?:unique\s+)?index\s+\S+\s+on";
        pattern(&format!(
            r"(?i)^(?:({verbs})|(?:insert|replace)(?:\s+ignore)?\s+into|update|delete\s+from|(drop\s+table)(?:\s+if\s+exists)?)\s+{NAME}"
        ))
    });
    static PARENT: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r"(?i)\breferences\s+{NAME}")));
    let mut parts: Vec<Part<'_>> = Vec::new();
    for text in Statement::split(&script.text) {
        let Some(about) = ABOUT.captures(text) else {
            continue;
        };
        let (table, is_definition) = (about[3].to_lowercase(), about.get(1).is_some());
        if about.get(2).is_some() {
            parts.retain(|part| part.table != table);
            continue;
        }
        let parents = PARENT.captures_iter(text).filter(|_| is_definition);
        let parents = parents.map(|found| found[1].to_lowercase()).collect();
        parts.push(Part {
            script,
            start: text.as_ptr().addr() - script.text.as_ptr().addr(),
            text: text.into(),
            table,
            parents,
            is_definition,
        });
    }
    parts
}

impl Schema {
    /// Loads the tables whose names are among `words`, and their parents. Others may be outside the
    /// model, and cost nothing.
    pub fn load(scripts: &[Script], words: &BTreeSet<String>) -> Result<Schema, Error> {
        let mut parts: Vec<_> = scripts.iter().flat_map(parts).collect();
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
            needed.contains(&part.table) && created.contains(&part.table)
        });
        let mut notes = BTreeSet::new();
        for rows in parts.iter_mut().filter(|part| !part.is_definition) {
            notes.extend(rows.simplify().map(|note| (rows.table.clone(), note)));
        }
        let mysql = loop {
            let texts = parts.iter().map(|part| &*part.text);
            let error = match Mysql::with_setup(std::iter::once(NO_FOREIGN_KEY_CHECKS).chain(texts))
            {
                Ok(mysql) => break mysql,
                Err(error) => error,
            };
            let message = printable(&error.to_string());
            let part = (error.setup_index).and_then(|index| parts.get_mut(index.checked_sub(1)?));
            let part =
                part.ok_or_else(|| Error::new(format!("cannot load the schema: {message}")))?;
            let note = part.simplify().ok_or_else(|| part.refusal(&message))?;
            notes.insert((part.table.clone(), note));
        };
        let definitions = parts.into_iter().filter(|part| part.is_definition);
        Ok(Schema {
            tables: mysql.tables(),
            mysql,
            triggers: scripts.iter().flat_map(triggers).collect(),
            notes,
            definitions: definitions
                .map(|part| (part.table, part.text.replace('\r', "")))
                .collect(),
        })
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

    /// The statements that define these tables, in the order given.
    pub fn definitions_of(&self, tables: &[&TableInfo]) -> Vec<&str> {
        let is_wanted = |name: &str| tables.iter().any(|table| table.name.to_lowercase() == name);
        let wanted = self
            .definitions
            .iter()
            .filter(|(table, _)| is_wanted(table));
        wanted.map(|(_, text)| text.trim_end_matches(';')).collect()
    }
}

/// A dump may have a child before its parent, and a log may use rows that the dump lacks.
pub(super) const NO_FOREIGN_KEY_CHECKS: &str = "SET FOREIGN_KEY_CHECKS = 0";

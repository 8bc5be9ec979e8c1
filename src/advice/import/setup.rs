//! Writes the set-up: the tables that the kinds use, and the rows that they touch. The file's has the rows
//! of the dump, and each kind's own has them as the log had left them when that kind started.

use std::collections::BTreeSet;

use locklab_models::servers::database::{Dialect, Row, TableInfo, Value, Verb};
use smol_str::SmolStr;

use super::database::Database;
use super::dataflow::{Flow, Term};
use super::guards::Guards;
use super::inputs::{self, Inputs};
use super::logs::Position;
use super::missing::values_by_column;
use super::outline::Role;
use super::overview::Overview;
use super::play;
use super::postgresql::{dump, spelling};
use super::schema::{NO_FOREIGN_KEY_CHECKS, Schema};
use super::shape::Call;
use super::siblings::Siblings;
use super::steps::{GUESS, quoted, toml_value};
use super::values::{literal, number, same, uuid};
use crate::base::text::printable;

/// A table with no more rows is copied whole.
const SMALL: usize = 8;
/// The most rows that one statement brings in.
const ROWS_MAX: usize = 1000;
/// The requests of a kind whose rows are kept.
const SAMPLES: usize = 8;

pub(super) struct Setup<'a> {
    schema: &'a Schema,
    tables: Vec<(&'a TableInfo, Vec<Row>)>,
    keys: Vec<(String, Value)>,
    notes: Vec<String>,
}

impl<'a> Setup<'a> {
    pub fn new(schema: &'a Schema) -> Setup<'a> {
        Setup {
            schema,
            tables: Vec::new(),
            keys: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// The rows so far of a table, which is added with its parents.
    fn rows(&mut self, table: &'a TableInfo) -> &mut Vec<Row> {
        let place = self
            .tables
            .iter()
            .position(|(own, _)| own.name == table.name)
            .unwrap_or_else(|| {
                self.tables.push((table, Vec::new()));
                let (place, schema) = (self.tables.len() - 1, self.schema);
                for parent in table
                    .foreign_keys
                    .iter()
                    .filter_map(|key| schema.table(&key.parent))
                {
                    self.rows(parent);
                }
                place
            });
        &mut self.tables[place].1
    }

    /// Adds the rows in which these columns have these values, and their parents.
    fn keep(
        &mut self,
        data: &mut Database,
        table: &'a TableInfo,
        equal: &[(usize, Value)],
        most: usize,
    ) {
        for row in data.rows(table, equal, most) {
            let is_same = |other: &Row| {
                *other == row
                    || table.unique_keys.iter().any(|key| {
                        key.iter()
                            .all(|nth| !row[*nth].is_null() && other[*nth] == row[*nth])
                    })
            };
            if !self.rows(table).iter().any(is_same) {
                self.rows(table).push(row.clone());
                self.keep_parents(
                    data,
                    table,
                    &row.iter().cloned().enumerate().collect::<Vec<_>>(),
                );
            }
        }
    }

    fn keep_parents(&mut self, data: &mut Database, table: &TableInfo, values: &[(usize, Value)]) {
        for key in &table.foreign_keys {
            let referred = key
                .columns
                .iter()
                .zip(&key.parent_columns)
                .map(|(own, theirs)| {
                    Some((
                        *theirs,
                        values.iter().find(|(column, _)| column == own)?.1.clone(),
                    ))
                });
            if let (Some(equal), Some(parent)) = (
                referred.collect::<Option<Vec<_>>>(),
                self.schema.table(&key.parent),
            ) {
                self.keep(data, parent, &equal, 1);
            }
        }
    }

    /// Adds the rows of `data` that a kind's requests need, from the one at `start` on.
    pub fn add(&mut self, flow: &Flow<'_>, start: Position, data: &mut Database) {
        let samples = inputs::from(flow, start).into_iter().take(SAMPLES);
        self.add_for(
            samples.flat_map(|sample| sample.calls.iter().copied()),
            data,
        );
    }

    pub fn add_siblings(&mut self, siblings: &Siblings<'a>, data: &mut Database) {
        let table = siblings.table;
        for (row, key) in siblings
            .rows
            .iter()
            .zip(table.unique_keys.first().into_iter().cycle())
        {
            let equal = Vec::from_iter(key.iter().map(|nth| (*nth, row[*nth].clone())));
            self.keep(data, table, &equal, 1);
        }
    }

    /// Adds those that it needs with each of its inputs' values, some of which are other kinds'.
    pub fn add_drawn(&mut self, flow: &Flow<'_>, inputs: &Inputs, data: &mut Database) {
        for group in &inputs.drawn {
            for choice in &group.choices {
                let with_choice = |(call, terms): (&&Call, &Vec<Term>)| {
                    let mut call = Call::clone(call);
                    for (value, term) in call.values.iter_mut().zip(terms) {
                        let place = group
                            .variables
                            .iter()
                            .position(|own| *term == Term::Variable(*own));
                        *value = place.map_or(value.clone(), |place| choice[place].clone());
                    }
                    call.outcome = Default::default();
                    call
                };
                let calls =
                    Vec::from_iter(flow.kind.calls().iter().zip(&flow.terms).map(with_choice));
                self.add_for(calls.iter(), data);
            }
        }
    }

    /// Rows that are there already stay.
    fn add_for<'c>(&mut self, calls: impl Iterator<Item = &'c Call>, data: &mut Database) {
        let schema = self.schema;
        for call in calls {
            let outline = call.outline();
            for table in outline.tables.iter().filter_map(|name| schema.table(name)) {
                self.rows(table);
                self.keep_parents(data, table, &values_by_column(call, table, true));
                if outline.verb == Verb::Insert && table.name == outline.table() {
                    continue;
                }
                let mut equal = values_by_column(call, table, false);
                let listed = outline
                    .holes
                    .iter()
                    .zip(&call.values)
                    .filter_map(|pair| match pair {
                        (Role::Listed(column), value)
                            if column.table == table.name && column.is_id =>
                        {
                            Some((table.column(&column.name)?, value.clone()))
                        }
                        _ => None,
                    });
                let listed = Vec::from_iter(listed);
                for one in &listed {
                    self.keep(data, table, std::slice::from_ref(one), ROWS_MAX);
                }
                if !listed.is_empty() {
                    continue;
                }
                if equal.is_empty() && outline.tables.len() > 1 {
                    // A joined row is known by the key that the read returned.
                    let is_key = |name: &str| {
                        table
                            .column(name)
                            .filter(|nth| table.primary_key.contains(nth))
                    };
                    let outputs = outline
                        .outputs
                        .iter()
                        .enumerate()
                        .filter_map(|(nth, output)| {
                            Some((output.column.as_ref()?, call.output(nth)?))
                        });
                    equal = outputs
                        .filter(|(column, _)| column.table == table.name)
                        .filter_map(|(column, value)| Some((is_key(&column.name)?, value.clone())))
                        .collect();
                }
                if data.rows(table, &[], SMALL + 1).len() <= SMALL
                    && equal
                        .iter()
                        .all(|(nth, _)| !table.primary_key.contains(nth))
                {
                    equal.clear();
                }
                let is_joined = equal.is_empty() && outline.tables.len() > 1;
                self.keep(
                    data,
                    table,
                    &equal,
                    if is_joined { SMALL } else { ROWS_MAX },
                );
            }
            if let ([command, key], Some(value)) = (&play::words(call)[..], call.output(0))
                && command == "GET"
                && self.keys.iter().all(|(known, _)| known != key)
            {
                self.keys.push((key.clone(), value.clone()));
            }
        }
    }

    pub fn lower(&mut self, guards: &Guards) {
        for (column, value) in &guards.lowered {
            let Some(table) = self.schema.table(&column.table) else {
                continue;
            };
            let nth = table.column(&column.name).unwrap_or_default();
            for row in self
                .rows(table)
                .iter_mut()
                .filter(|row| number(&row[nth]) > number(value))
            {
                *row = row
                    .iter()
                    .enumerate()
                    .map(|(at, own)| if at == nth { value } else { own }.clone())
                    .collect();
            }
            if self.rows(table).iter().any(|row| same(&row[nth], value)) {
                self.notes.push(format!(
                    "# {}.{} is lowered to {value}, so that it can run out.",
                    table.name, column.name
                ));
            }
        }
    }

    /// PostgreSQL checks foreign keys in a set-up too, so there parents come first.
    fn in_storing_order(&self) -> Vec<&(&'a TableInfo, Vec<Row>)> {
        let (mut rest, mut order) = (Vec::from_iter(&self.tables), Vec::new());
        while !rest.is_empty() && self.schema.server.dialect() == Dialect::Postgresql {
            let awaits = |table: &TableInfo, other: &TableInfo| {
                other.name != table.name
                    && table
                        .foreign_keys
                        .iter()
                        .any(|key| key.parent == other.name)
            };
            let next = rest
                .iter()
                .position(|(table, _)| !rest.iter().any(|(other, _)| awaits(table, other)));
            order.push(rest.remove(next.unwrap_or(0)));
        }
        [order, rest].concat()
    }

    /// A kind's key `setup`, for the rows that `common` lacks or has otherwise.
    pub fn written_after(&self, common: &Setup<'_>, overview: &Overview) -> String {
        let mut lines = Vec::from_iter(self.notes.iter().map(|note| printable(note)));
        for (table, rows) in self.in_storing_order() {
            let known = common
                .tables
                .iter()
                .filter(|(own, _)| own.name == table.name);
            let known = Vec::from_iter(known.flat_map(|(_, rows)| rows));
            let new = Vec::from_iter(rows.iter().filter(|row| !known.contains(row)));
            lines.extend(self.statements(true, table, &new, |value| overview.is_of_the_log(value)));
        }
        match lines.len() > self.notes.len() {
            true => format!("setup = [\n  {}\n]\n", lines.join("\n  ")),
            false => String::new(),
        }
    }

    /// The file's set-up. `invented` are the tables that have rows which the dump lacks.
    pub fn written(&self, invented: &BTreeSet<SmolStr>) -> String {
        let tables: Vec<_> = self.tables.iter().map(|(table, _)| *table).collect();
        let mut lines = Vec::new();
        let is_mysql = self.schema.server.dialect() == Dialect::Mysql;
        if is_mysql && tables.iter().any(|table| !table.foreign_keys.is_empty()) {
            lines.push(format!("{},", quoted(NO_FOREIGN_KEY_CHECKS)));
        }
        for (name, note) in &self.schema.notes {
            if tables
                .iter()
                .any(|table| table.name.to_lowercase() == *name)
            {
                lines.push(printable(&format!(
                    "# In {name}, unlike in the dump, {note}."
                )));
            }
        }
        let definitions = self.schema.definitions_of(&tables).into_iter();
        let (last, first): (Vec<_>, Vec<_>) =
            definitions.partition(|text| !is_mysql && dump::adds_a_foreign_key(text));
        lines.extend(first.into_iter().map(line));
        for (table, rows) in self
            .in_storing_order()
            .into_iter()
            .filter(|(_, rows)| !rows.is_empty())
        {
            if invented.contains(&table.name) {
                lines.push(printable(&format!(
                    "{GUESS}rows of {} that the log uses and the schema lacks are made up.",
                    table.name
                )));
            }
            lines.extend(self.statements(false, table, &Vec::from_iter(rows), |_| false));
        }
        lines.extend(last.into_iter().map(line));
        let mut text = String::new();
        if !lines.is_empty() {
            text += &format!("setup = [\n  {}\n]\n", lines.join("\n  "));
        }
        if !self.keys.is_empty() {
            let commands = self
                .keys
                .iter()
                .map(|(key, value)| format!("[\"SET\", {}, {}]", quoted(key), toml_value(value)));
            text += &format!(
                "redis_setup = [{}]\n",
                commands.collect::<Vec<_>>().join(", ")
            );
        }
        text
    }

    /// The lines that store these rows, if there are any. A time that `is_now` differs in each recording.
    fn statements(
        &self,
        replaces: bool,
        table: &TableInfo,
        rows: &[&Row],
        is_now: impl Fn(&Value) -> bool,
    ) -> Vec<String> {
        let (schema, dialect) = (self.schema, self.schema.server.dialect());
        let stored = || {
            table
                .columns
                .iter()
                .enumerate()
                .filter(|(_, column)| !column.is_computed)
        };
        let names =
            Vec::from_iter(stored().map(|(_, column)| schema.quote(&column.name))).join(", ");
        let tuple = |row: &&Row| {
            let values = stored().map(|(nth, column)| match (dialect, uuid(&row[nth])) {
                (Dialect::Postgresql, _) if is_now(&row[nth]) => "now()".to_owned(),
                (Dialect::Postgresql, _) => spelling::literal(&row[nth], Some(column.kind)),
                (_, Some(uuid)) if column.is_uuid => format!("UUID_TO_BIN({uuid})"),
                _ if is_now(&row[nth]) => "NOW(6)".to_owned(),
                _ => literal(&row[nth]),
            });
            format!("({})", Vec::from_iter(values).join(", "))
        };
        let tuples = Vec::from_iter(rows.iter().map(tuple));
        let between = if tuples.concat().len() > 80 {
            ",\n    "
        } else {
            ", "
        };
        let (name, tuples) = (schema.quote(&table.name), tuples.join(between));
        let text = match dialect {
            _ if rows.is_empty() => return Vec::new(),
            Dialect::Mysql if replaces => format!("REPLACE INTO {name} ({names}) VALUES {tuples}"),
            Dialect::Mysql => format!("INSERT INTO {name} ({names}) VALUES {tuples}"),
            Dialect::Postgresql => format!(
                "INSERT INTO {name} ({names}) {}VALUES {tuples}{}",
                if table.auto_increment.is_some() {
                    "OVERRIDING SYSTEM VALUE "
                } else {
                    ""
                },
                if replaces {
                    dump::replacing(table)
                } else {
                    String::new()
                }
            ),
        };
        let all = std::iter::once(text).chain(dump::sequence_past_ids(&schema.server, table));
        all.map(|text| line(&text)).collect()
    }
}

/// A statement as an element of `setup`.
fn line(statement: &str) -> String {
    format!("{},", quoted(statement))
}

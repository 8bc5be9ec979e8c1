//! Makes up the rows that a log changes and the dump lacks, as when the dump is only a schema.

use std::collections::{BTreeMap, BTreeSet};

use locklab_models::servers::database::{ColumnKind, Reply, SqlServer, TableInfo, Value, Verb};
use rust_decimal::Decimal;
use smol_str::SmolStr;

use super::database::{Database, stored};
use super::outline::Role;
use super::requests::Request;
use super::schema::Schema;
use super::shape::Call;
use super::values::{number, of_number};

/// What a quantity holds of which the log shows only changes.
const PLENTY: i64 = 1000;
/// How many later writes are searched for one of the same row.
const REACH: usize = 500;

/// The columns of `table` that a call compares, or stores.
pub(super) fn values_by_column(
    call: &Call,
    table: &TableInfo,
    stored: bool,
) -> Vec<(usize, Value)> {
    let holes = call.outline().holes.iter().zip(&call.values);
    let placed = holes.filter_map(|(role, value)| match (role, stored) {
        (Role::Compared(column), false) | (Role::Stored(column), true)
            if column.table == table.name =>
        {
            Some((table.column(&column.name)?, value.clone()))
        }
        _ => None,
    });
    placed.collect()
}

/// Those of a write's comparisons that say which row it means.
fn key(call: &Call, table: &TableInfo) -> Vec<(usize, Value)> {
    let mut compared = values_by_column(call, table, false);
    let is_assigned = |column: usize| {
        call.outline()
            .assigned
            .iter()
            .any(|own| own.name == table.columns[column].name)
    };
    let whole = table.unique_keys.iter().find(|key| {
        key.iter()
            .all(|part| compared.iter().any(|(column, _)| column == part))
    });
    compared.retain(|(column, _)| whole.map_or(!is_assigned(*column), |key| key.contains(column)));
    compared
}

struct Inventor<'a> {
    schema: &'a Schema,
    /// As the log has left it so far.
    now: Database,
    /// As before the log.
    start: Database,
    tables: BTreeSet<SmolStr>,
    serial: i64,
}

impl Inventor<'_> {
    fn insert(&mut self, table: &TableInfo, mut row: BTreeMap<usize, Value>) {
        self.serial += 1;
        for (nth, column) in table
            .columns
            .iter()
            .enumerate()
            .filter(|(_, column)| column.is_required)
        {
            let is_unique = table.unique_keys.iter().any(|key| key.contains(&nth));
            row.entry(nth).or_insert_with(|| match column.kind {
                _ if let SqlServer::Postgresql(server) = &self.schema.server
                    && let Some(value) = server.example_for(&table.name, nth, self.serial) =>
                {
                    value
                }
                ColumnKind::Time => "2025-01-01".into(),
                ColumnKind::Formatted => "1".into(),
                ColumnKind::Text if !is_unique => "".into(),
                ColumnKind::Text => self.serial.to_string().as_str().into(),
                ColumnKind::Number if is_unique => self.serial.into(),
                _ => 1.into(),
            });
        }
        let names: Vec<_> = row
            .keys()
            .map(|nth| self.schema.quote(&table.columns[*nth].name))
            .collect();
        let (name, marks) = (
            self.schema.quote(&table.name),
            vec!["?"; names.len()].join(", "),
        );
        let names = names.join(", ");
        let text = match self.schema.server {
            SqlServer::Mysql(_) => format!("INSERT IGNORE INTO {name} ({names}) VALUES ({marks})"),
            SqlServer::Postgresql(_) => {
                format!("INSERT INTO {name} ({names}) OVERRIDING SYSTEM VALUE VALUES ({marks})")
            }
        };
        let values = Vec::from_iter(row.iter().map(|(nth, value)| stored(table, *nth, value)));
        self.now.run(&text, values.clone());
        if let Some(Reply::Done { changed: 1, .. }) = self.start.run(&text, values) {
            self.tables.insert(table.name.clone());
            self.now.count_past_ids(table);
            self.start.count_past_ids(table);
        }
    }

    /// The row that an UPDATE means. `reads` came before it in its request, and `later` after it in the log.
    fn target(&mut self, update: &Call, table: &TableInfo, reads: &[&Call], later: &[&Call]) {
        let own_key = key(update, table);
        let has_read_it = reads
            .iter()
            .any(|read| read.outline().tables.contains(&table.name));
        // An UPDATE that no read prepares and no unique key aims may well match nothing.
        let is_aimed = table.unique_keys.iter().any(|key| {
            key.len() == own_key.len() && own_key.iter().all(|(column, _)| key.contains(column))
        });
        if own_key.is_empty()
            || !is_aimed && !has_read_it
            || !self.now.rows(table, &own_key, 1).is_empty()
        {
            return;
        }
        let mut row = BTreeMap::new();
        for column in update
            .outline()
            .assigned
            .iter()
            .filter(|column| column.is_quantity())
        {
            row.extend(table.column(&column.name).map(|nth| (nth, PLENTY.into())));
        }
        let next = later
            .iter()
            .take(REACH)
            .find(|call| call.is_like(update) && key(call, table) == own_key);
        let next = next.map(|next| values_by_column(next, table, true));
        for (nth, (column, written)) in values_by_column(update, table, true)
            .into_iter()
            .enumerate()
        {
            // A quantity is taken to have changed as it does the next time, or else to have fallen by 1.
            let before = number(&written)
                .filter(|_| row.contains_key(&column))
                .and_then(|written| {
                    let then = next
                        .as_ref()
                        .map_or(written.checked_sub(Decimal::ONE), |next| {
                            number(&next[nth].1)
                        })?;
                    Some(
                        written
                            .checked_add(written.checked_sub(then)?)?
                            .max(written.min(Decimal::ZERO)),
                    )
                });
            row.insert(column, before.map_or(written, of_number));
        }
        let informing = reads
            .iter()
            .rev()
            .map(|read| values_by_column(read, table, false));
        let mut agreeing = informing.filter(|compared| {
            compared.iter().all(|(column, value)| {
                own_key
                    .iter()
                    .all(|own| own.0 != *column || own.1 == *value)
            })
        });
        row.extend(
            agreeing
                .find(|compared| !compared.is_empty())
                .unwrap_or_default(),
        );
        row.extend(values_by_column(update, table, false));
        self.insert(table, row);
    }

    /// The rows that a write's foreign keys refer to.
    fn parents(&mut self, write: &Call, table: &TableInfo) {
        let written = values_by_column(write, table, true);
        for foreign in &table.foreign_keys {
            let value = |column: &usize| {
                written
                    .iter()
                    .find(|(own, value)| own == column && !value.is_null())
                    .map(|(_, value)| value.clone())
            };
            let values: Option<Vec<_>> = foreign.columns.iter().map(value).collect();
            if let (Some(values), Some(parent)) = (values, self.schema.table(&foreign.parent)) {
                let key: Vec<_> = foreign.parent_columns.iter().copied().zip(values).collect();
                if self.now.rows(parent, &key, 1).is_empty() {
                    self.insert(parent, key.into_iter().collect());
                }
            }
        }
    }
}

/// Adds the missing rows to the schema's, and tells which tables got any.
pub(super) fn add_missing_rows(schema: &mut Schema, requests: &[Request]) -> BTreeSet<SmolStr> {
    let (now, start) = (Database::new(&schema.server), Database::new(&schema.server));
    let mut inventor = Inventor {
        schema,
        now,
        start,
        tables: BTreeSet::new(),
        serial: 0,
    };
    let served = requests.iter().filter(|request| request.is_served());
    let served: Vec<_> = served.map(Request::calls).collect();
    let writes: Vec<_> = served
        .iter()
        .flatten()
        .copied()
        .filter(|call| call.writes())
        .collect();
    let mut done = 0;
    for calls in &served {
        for (nth, write) in calls.iter().enumerate().filter(|(_, call)| call.writes()) {
            done += 1;
            let Some(table) = schema.table(write.outline().table()) else {
                continue;
            };
            if write.outline().verb == Verb::Update {
                let reads: Vec<_> = calls[..nth]
                    .iter()
                    .copied()
                    .filter(|call| call.reads())
                    .collect();
                inventor.target(write, table, &reads, &writes[done..]);
            }
            inventor.parents(write, table);
            inventor.now.call(write);
        }
    }
    let Inventor { start, tables, .. } = inventor;
    schema.server = start.into_server();
    tables
}

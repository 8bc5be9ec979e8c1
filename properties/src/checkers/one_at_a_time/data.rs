//! What a run has changed, up to generated ids and times.

use std::collections::BTreeMap;

use locklab_models::servers::mysql::{ColumnKind, Row, TableInfo, Value};
use locklab_models::servers::redis::Redis;
use locklab_models::{Blueprint, REDIS, Stack};
use locklab_sim::{View, Wall};
use smol_str::SmolStr;

use super::history::History;

/// The tables that count, and for each column whether its values are left out.
pub(super) struct Masks(Vec<(TableInfo, Vec<bool>)>);

/// The rows that have come, counted up, and those that have gone, counted down; and Redis's lasting keys.
#[derive(PartialEq, Eq)]
pub(super) struct Data {
    rows: BTreeMap<(usize, Vec<Value>), i64>,
    keys: Vec<String>,
}

/// Stands for a value that is left out.
const ANY: Value = Value::Text(SmolStr::new_static("*"));

/// Whether a number is a moment of the run, in Unix seconds or milliseconds.
fn is_a_time(number: i64) -> bool {
    const YEAR: i64 = 365 * 86_400;
    let start = (Wall::START.as_millis() / 1000) as i64;
    [number, number / 1000]
        .iter()
        .any(|seconds| (start - YEAR..start + 3 * YEAR).contains(seconds))
}

fn without_times(text: &str) -> String {
    let parts = text.split_inclusive(|letter: char| !letter.is_ascii_digit());
    let masked = parts.map(|part| {
        let digits = part.trim_end_matches(|letter: char| !letter.is_ascii_digit());
        if digits.parse().is_ok_and(is_a_time) {
            &part[digits.len()..]
        } else {
            part
        }
    });
    masked.collect()
}

fn is_redissons_own(line: &str) -> bool {
    line.starts_with("redisson_")
}

pub(super) fn has_expiring_keys(view: &dyn View, stack: &Stack) -> bool {
    let lines = stack
        .server::<Redis>(REDIS)
        .map(|redis| view.show(redis.node()));
    let mut lines = lines.iter().flatten();
    lines.any(|state| state.left.is_some() && !is_redissons_own(&state.line))
}

impl Masks {
    /// Leaves out the locks' own tables, and the columns of times.
    pub fn new(blueprint: &Blueprint) -> Masks {
        let tables = blueprint.database.mysql.tables().into_iter();
        let masks = tables
            .filter(|table| !blueprint.tables_of_locks.contains(&table.name))
            .map(|table| {
                let times = table
                    .columns
                    .iter()
                    .map(|column| column.kind == ColumnKind::Time)
                    .collect();
                (table, times)
            });
        Masks(masks.collect())
    }

    /// Also leaves out the columns in which two runs differ that differ only in the ids that MySQL gave.
    pub fn learn(&mut self, one: &Data, other: &Data) {
        for (nth, (_, masked)) in self.0.iter_mut().enumerate() {
            for (column, is_masked) in masked.iter_mut().enumerate() {
                *is_masked |= one.column(nth, column) != other.column(nth, column);
            }
        }
    }
}

impl Data {
    pub fn of(
        history: &History,
        Masks(masks): &Masks,
        view: &dyn View,
        stack: &Stack,
        uses_redis: bool,
    ) -> Data {
        let mut net = BTreeMap::<(usize, &Row), i64>::new();
        for change in history.commits.iter().flat_map(|rows| rows.iter()) {
            let Some(table) = masks
                .iter()
                .position(|(table, _)| table.name == change.table)
            else {
                continue;
            };
            for (row, count) in [(&change.before, -1), (&change.after, 1)] {
                if let Some(row) = row {
                    *net.entry((table, row)).or_default() += count;
                }
            }
        }
        net.retain(|_, count| *count != 0);
        let mut rows = BTreeMap::new();
        for (&(table, row), count) in &net {
            let (info, masked) = &masks[table];
            let was_there = |id: usize| {
                net.iter()
                    .any(|((own, old), count)| *own == table && *count < 0 && old[id] == row[id])
            };
            let generated = info.auto_increment.filter(|id| !was_there(*id));
            let values =
                masked
                    .iter()
                    .zip(row.iter())
                    .enumerate()
                    .map(|(column, (is_masked, value))| {
                        let is_left_out = *is_masked
                            || generated == Some(column)
                            || value.as_int().is_some_and(is_a_time);
                        if is_left_out && !value.is_null() {
                            ANY
                        } else {
                            value.clone()
                        }
                    });
            *rows.entry((table, values.collect())).or_default() += count;
        }
        rows.retain(|_, count| *count != 0);

        let redis = stack.server::<Redis>(REDIS).filter(|_| uses_redis);
        let lines = redis
            .map(|redis| view.show(redis.node()))
            .unwrap_or_default();
        let lasting = lines
            .iter()
            .filter_map(|state| state.line.strip_suffix(", no TTL"));
        let is_a_locks = |line: &str| {
            is_redissons_own(line)
                || line
                    .split_once(" = ")
                    .is_some_and(|(key, _)| history.locks.iter().any(|lock| lock == key))
        };
        Data {
            rows,
            keys: lasting
                .filter(|line| !is_a_locks(line))
                .map(without_times)
                .collect(),
        }
    }

    fn column(&self, table: usize, column: usize) -> BTreeMap<&Value, i64> {
        let mut values = BTreeMap::new();
        for ((_, row), count) in self.rows.iter().filter(|((own, _), _)| *own == table) {
            *values.entry(&row[column]).or_default() += count;
        }
        values.retain(|_, count| *count != 0);
        values
    }

    /// The first thing in which the two differ, as each has it.
    pub fn difference(&self, other: &Data, Masks(masks): &Masks) -> (String, String) {
        let count = |data: &Data, key| data.rows.get(key).copied().unwrap_or(0);
        let keys = || self.rows.keys().chain(other.rows.keys());
        let Some((table, _)) = keys().find(|key| count(self, key) != count(other, key)) else {
            let only = |one: &Data, other: &Data| {
                one.keys
                    .iter()
                    .find(|key| !other.keys.contains(key))
                    .cloned()
            };
            let shown = |key: Option<String>| {
                key.map_or("no such key".to_owned(), |key| format!("{key} in Redis"))
            };
            return (shown(only(self, other)), shown(only(other, self)));
        };
        let surplus = |one: &Data, other: &Data| {
            let mut more =
                keys().filter(|key| key.0 == *table && count(one, key) > count(other, key));
            more.next().map(|(_, row)| row)
        };
        let info = &masks[*table].0;
        let (own, theirs) = (surplus(self, other), surplus(other, self));
        let shown = |row: &[Value], unlike: Option<&Vec<Value>>| {
            let tells = |nth: &usize| {
                row[*nth] != ANY
                    && (info.primary_key.contains(nth)
                        || unlike.is_none_or(|unlike| unlike[*nth] != row[*nth]))
            };
            let values = (0..row.len())
                .filter(tells)
                .map(|nth| format!("{} = {}", info.columns[nth].name, row[nth]));
            format!("{} ({})", info.name, values.collect::<Vec<_>>().join(", "))
        };
        match (own, theirs) {
            (Some(own), Some(row)) => (shown(own, theirs), shown(row, Some(own))),
            (Some(own), None) => (
                format!("this row in {}", shown(own, None)),
                "no such row, or fewer".to_owned(),
            ),
            (None, Some(row)) => (
                format!("a row missing from {}", shown(row, None)),
                "it there".to_owned(),
            ),
            (None, None) => unreachable!("one of the two has more of some row"),
        }
    }
}

//! Follows the live committed rows of a table. Rows are counted because a stored count can lie:
//! "if count < 20, store count + 1" never stores 21, however many get in.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use locklab_models::PlanError;
use locklab_models::promise::LiveRows;
use locklab_models::servers::mysql::{Committed, SqlServer, Value};

#[derive(Clone, Copy, Default, Hash)]
pub(crate) struct Tally {
    pub live: i64,
    pub dead: i64,
}

#[derive(Clone)]
pub(crate) struct RowCount {
    pub of: LiveRows,
    by: usize,
    deleted: Option<usize>,
    tallies: BTreeMap<i64, Tally>,
}

impl RowCount {
    pub fn new(rows: &LiveRows, mysql: &SqlServer) -> Result<RowCount, PlanError> {
        let column = |name| {
            let missing = || {
                PlanError::Conflict(format!(
                    "a promise names {}.{name}, which no table has",
                    rows.table
                ))
            };
            mysql.column(rows.table, name).ok_or_else(missing)
        };
        Ok(RowCount {
            of: rows.clone(),
            by: column(rows.by)?,
            deleted: rows.deleted.map(column).transpose()?,
            tallies: BTreeMap::new(),
        })
    }

    /// Takes in a commit, and returns a value that then has more than `limit` live rows, and how many.
    pub fn apply(&mut self, commit: &Committed, limit: i64) -> Option<(i64, i64)> {
        let table = self.of.table;
        let changes = || {
            commit
                .rows
                .iter()
                .filter(|change| change.table.eq_ignore_ascii_case(table))
        };
        for change in changes() {
            for (row, step) in [(&change.before, -1), (&change.after, 1)] {
                let Some((row, value)) = row
                    .as_ref()
                    .and_then(|row| Some((row, row[self.by].as_int()?)))
                else {
                    continue;
                };
                let tally = self.tallies.entry(value).or_default();
                match self.deleted.is_none_or(|column| row[column] == Value::Null) {
                    true => tally.live += step,
                    false => tally.dead += step,
                }
            }
        }
        let values = changes().filter_map(|change| change.after.as_ref()?[self.by].as_int());
        values
            .map(|value| (value, self.tally(value).live))
            .find(|(_, live)| *live > limit)
    }

    pub fn tally(&self, value: i64) -> Tally {
        self.tallies.get(&value).copied().unwrap_or_default()
    }

    pub fn tallies(&self) -> impl Iterator<Item = Tally> {
        self.tallies.values().copied()
    }
}

/// The tallies follow from the database's own state, which is hashed already.
impl Hash for RowCount {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

//! INSERT, with IGNORE, SELECT and ON DUPLICATE KEY UPDATE, and REPLACE.

use std::ops::Range;

use super::journal::{Change, Refusal};
use super::row::{self, Draft};
use super::scan::Found;
use super::{Counter, Exec, Frame, IGNORED, Result};
use crate::servers::mysql::innodb::entry::EntryId;
use crate::servers::mysql::plan::schema::{IndexId, Table};
use crate::servers::mysql::plan::write::Insert;
use crate::servers::mysql::{ErrorCode, Reply, Row, Value};
use crate::sql::eval::{Host, Scope};
use crate::sql::tree::{Expr, Locking, Variable};
use crate::sql::types::Type;

/// An INSERT ... SELECT reserves 1 id, then 2, then 4, up to this many.
const RESERVATION_MAX: usize = 65_535;

struct Inserting<'e, 'a> {
    exec: &'e Exec<'a>,
    plan: &'static Insert,
    table: &'static Table,
    nth: usize,
    /// The AUTO_INCREMENT values that are reserved and not yet used.
    ids: Range<i64>,
    /// The row for which ids were first reserved, and how often any were.
    first_reserved: Option<usize>,
    reservations: u32,
    /// The id that this row was given, which the next one gets if this one is not inserted.
    given: Option<i64>,
    /// The first id that was given to a row that is stored, and the id of the last one written.
    generated: Option<i64>,
    last_id: Option<i64>,
    changed: u64,
    matched: u64,
}

impl Exec<'_> {
    pub(super) fn insert(&self, plan: &'static Insert, frame: &mut [Value]) -> Result<Reply> {
        let mut inserting = Inserting {
            exec: self,
            plan,
            table: &self.schema.tables[plan.table],
            nth: 0,
            ids: 0..0,
            first_reserved: None,
            reservations: 0,
            given: None,
            generated: None,
            last_id: None,
            changed: 0,
            matched: 0,
        };
        if let Some(feed) = &plan.feed {
            let mut own = Frame::from(&*frame);
            let mut receive = |row: Row| {
                own[feed.slots.clone()].clone_from_slice(&row);
                inserting.next_row(&plan.rows[0], &mut own)
            };
            if feed.buffered {
                self.select(&feed.select, frame)?
                    .iter()
                    .cloned()
                    .try_for_each(receive)?;
            } else {
                self.each_row(&feed.select, frame, &mut receive)?;
            }
        } else {
            plan.rows
                .iter()
                .try_for_each(|values| inserting.next_row(values, frame))?;
        }
        let Inserting {
            generated,
            last_id,
            changed,
            matched,
            ..
        } = inserting;
        if let Some(id) = generated {
            // Ids can be committed out of their order, even by statements that commit themselves.
            if !self.settings.spans_statements() {
                self.once(|live| live.db.race_point(live.trx, live.races))?;
                self.has_raced_to_commit.set(true);
            }
            self.set(&Variable::LastInsertId, id.into())?;
        }
        let generated_key = self.chosen_key().or(last_id).filter(|key| *key != 0);
        Ok(Reply::Done {
            changed,
            matched,
            generated_key,
        })
    }
}

impl Inserting<'_, '_> {
    fn next_row(&mut self, values: &[Expr], frame: &mut [Value]) -> Result<()> {
        match self.write_row(values, frame) {
            Err(code) if self.plan.ignore && IGNORED.contains(&code) => self.give_id_back(),
            other => other?,
        }
        (self.nth, self.given) = (self.nth + 1, None);
        Ok(())
    }

    fn give_id_back(&mut self) {
        self.ids.start = self.given.unwrap_or(self.ids.start);
    }

    fn count(&mut self, changed: u64, matched: u64, row: &[Value]) {
        self.changed += changed;
        self.matched += matched;
        if let (Some(at), 1..) = (self.table.auto_increment, changed) {
            self.last_id = row[at].as_int();
        }
    }

    fn write_row(&mut self, values: &[Expr], frame: &mut [Value]) -> Result<()> {
        let (exec, plan) = (self.exec, self.plan);
        let row = self.build(values, &exec.scope(frame))?;
        if self.given.is_some() || plan.draws_values {
            exec.pause_with_a_value()?;
        }
        let resolves = plan.replace || !plan.on_duplicate.is_empty();
        loop {
            let index = match exec.write(Change::Insert(plan.table, row.clone()), resolves)? {
                None => break,
                Some(Refusal(ErrorCode::DUPLICATE_KEY, index)) if resolves => index,
                Some(Refusal(code, _)) => return Err(code),
            };
            let unique = &exec.schema.indexes[index];
            let key = unique
                .prefix(&row, unique.declared)
                .expect("a key with a NULL is no duplicate");
            let found = exec.lock_by_key(index, key, Locking::EXCLUSIVE, frame)?;
            let Found(old, home) = found.ok_or(ErrorCode::DUPLICATE_KEY)?;
            if !plan.replace {
                self.give_id_back();
                return self.update(&old, home, &row, frame);
            }
            if self.replaces_in_place(index) {
                let new: Row = row
                    .iter()
                    .take(self.table.columns.len())
                    .chain(&old[self.table.columns.len()..])
                    .cloned()
                    .collect();
                // Unlike an UPDATE, it writes the row even if nothing changes.
                let is_changed = new != old;
                self.change(home, Some(new))?;
                if is_changed {
                    self.count(1, 1, &row);
                }
                break;
            }
            self.change(home, None)?;
            self.count(1, 1, &row);
        }
        self.generated = self.generated.or(self.given);
        self.count(1, 1, &row);
        Ok(())
    }

    fn change(&self, home: EntryId, new: Option<Row>) -> Result<()> {
        self.exec
            .write(Change::Replace(home, new), true)?
            .map_or(Ok(()), |Refusal(code, _)| Err(code))
    }

    /// REPLACE updates the old row if no later key could have a duplicate and nothing refers to it.
    fn replaces_in_place(&self, index: IndexId) -> bool {
        let indexes = &self.exec.schema.indexes;
        indexes[index + 1..self.table.indexes.end]
            .iter()
            .all(|later| !later.unique)
            && indexes[self.table.indexes.clone()]
                .iter()
                .all(|index| index.children.is_empty())
    }

    fn update(
        &mut self,
        old: &Row,
        home: EntryId,
        proposed: &[Value],
        frame: &mut [Value],
    ) -> Result<()> {
        frame[self.plan.slots.clone()].clone_from_slice(old);
        let scope = Scope {
            proposed,
            ..self.exec.scope(frame)
        };
        match row::assign(self.table, old, &self.plan.on_duplicate, &scope)? {
            None => self.count(0, 1, old),
            Some(new) => {
                self.change(home, Some(new.clone()))?;
                self.count(2, 2, &new);
            }
        }
        Ok(())
    }

    fn build(&mut self, values: &[Expr], scope: &Scope<'_>) -> Result<Row> {
        let mut draft = Draft::new();
        for (column, expr) in self.table.columns.iter().zip(values) {
            let may_be_null =
                column.nullable || column.auto_increment || column.generated.is_some();
            draft.push(row::stored(column, expr, scope, may_be_null)?);
        }
        // By now it may hold locks: on earlier rows, or on those that it has read.
        if self.nth > 0 || self.exec.plan.uses.len() > 1 {
            self.exec.pause()?;
        }
        row::generate(self.table, &mut draft, scope)?;
        row::check(self.table, &draft, scope)?;
        if let Some(at) = self.table.auto_increment {
            let is_wanted = draft[at].is_null()
                || draft[at] == Value::Int(0) && !self.exec.settings.mode.keeps_zero_ids;
            match (&draft[at], &self.table.columns[at].kind) {
                (_, Type::Int { max, .. }) if is_wanted => {
                    draft[at] = Value::whole(i128::from(self.next_id()?).min(*max))
                }
                (Value::Decimal(_), _) => return Err(ErrorCode::TOO_MANY_DIGITS),
                (Value::Int(id), _) if self.first_reserved.is_some() => {
                    self.ids.start = self.ids.start.max(id.saturating_add(1))
                }
                _ => {}
            }
        }
        if self.table.has_row_id {
            draft.push(Value::Int(self.exec.once(|live| {
                let counters = &mut live.db.counters[self.plan.table];
                counters.row_id += 1;
                Ok(counters.row_id - 1)
            })?));
        }
        Ok(Row::from(&draft[..]))
    }

    fn next_id(&mut self) -> Result<i64> {
        if self.ids.is_empty() {
            let first = *self.first_reserved.get_or_insert(self.nth);
            let count = match self.plan.feed {
                Some(_) => 2_usize
                    .saturating_pow(self.reservations)
                    .min(RESERVATION_MAX),
                // The first reservation is for all rows, and later ones for what is left of that.
                None => self.plan.rows.len() - (self.nth - first),
            } as i64;
            let start: i64 = self.exec.once(|live| {
                let (to, table) = (live.db[live.trx].by, self.plan.table);
                let next = &mut live.db.counters[table].auto_increment;
                let counter = Counter::Key(table);
                let start = live.races.give(to, counter, self.ids.start.max(*next));
                *next = start.saturating_add(count).max(*next);
                Ok(start)
            })?;
            self.ids = start..start.saturating_add(count);
            self.reservations += 1;
        }
        self.given = self.ids.next();
        Ok(self.given.unwrap_or(i64::MAX))
    }
}

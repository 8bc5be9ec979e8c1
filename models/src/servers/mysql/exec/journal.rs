//! What a statement has done to the storage so far, so that it does nothing twice.

use std::cell::RefMut;
use std::sync::Arc;

use smallvec::SmallVec;

use super::optimizer::{Chosen, Way};
use super::scan::{Found, LastLookup, Scan};
use super::write::{Checks, Writer};
use super::{Exec, Races, Result, Store};
use crate::servers::mysql::innodb::entry::{Entry, EntryId};
use crate::servers::mysql::innodb::transaction::{Mark, TrxId};
use crate::servers::mysql::innodb::{InnoDb, Stop};
use crate::servers::mysql::plan::schema::{IndexId, TableId};
use crate::servers::mysql::{ErrorCode, Row, Value};
use crate::sql::collation::Key;
use crate::sql::eval::Scope;

#[derive(Clone, Default, Hash)]
pub struct Journal {
    done: SmallVec<[Event; 4]>,
    /// The locking searches that are open, innermost last.
    scans: SmallVec<[Scan; 1]>,
    last_lookups: Vec<LastLookup>,
    /// The write under way, and where the transaction was before it.
    writer: Writer,
    mark: Mark,
}

impl Journal {
    pub fn is_at_only_row(&self, db: &InnoDb) -> bool {
        matches!(&self.scans[..], [scan] if scan.is_at_only_row(db))
    }
}

/// The result of an operation on the storage.
pub trait Recorded: Clone {
    fn record(self) -> Event;
    fn recall(event: &Event) -> Self;
}

macro_rules! events {
    ($($name:ident($result:ty),)*) => {
        #[derive(Clone, Hash)]
        pub enum Event {
            $($name($result),)*
        }

        $(impl Recorded for $result {
            fn record(self) -> Event {
                Event::$name(self)
            }

            fn recall(event: &Event) -> $result {
                match event {
                    Event::$name(result) => <$result>::clone(result),
                    _ => unreachable!("a statement that runs again does the same again"),
                }
            }
        })*
    };
}

events! {
    Done(()),
    Number(i64),
    Found(Option<Found>),
    Read(Arc<[Found]>),
    Written(Option<Refusal>),
    Way(Way),
    Route(Chosen),
}

/// Why a write was undone, and in which index it failed.
#[derive(Clone, Copy, Hash)]
pub struct Refusal(pub ErrorCode, pub IndexId);

pub enum Change {
    Insert(TableId, Row),
    /// Of a row that the transaction has locked. With no new row it is a delete.
    Replace(EntryId, Option<Row>),
}

impl Change {
    /// Roughly the memory that it takes. Text that stays as it was is shared.
    fn size(&self, db: &InnoDb) -> usize {
        let (table, old, new) = match self {
            Change::Insert(table, new) => (*table, &[][..], &new[..]),
            Change::Replace(home, new) => (
                db.schema.indexes[db[*home].index].table,
                &db[*home].newest().row[..],
                new.as_deref().unwrap_or_default(),
            ),
        };
        let is_new =
            |(at, value): &(usize, &Value)| value.text_bytes() > 0 && old.get(*at) != Some(value);
        let texts = new
            .iter()
            .enumerate()
            .filter(is_new)
            .map(|(_, value)| value.text_bytes());
        size_of_val(new)
            + texts.sum::<usize>()
            + size_of::<Entry>() * db.schema.tables[table].indexes.len()
    }
}

/// An open locking search.
#[derive(Clone, Copy)]
pub struct Cursor(usize);

pub struct Live<'a> {
    pub db: &'a mut InnoDb,
    pub trx: TrxId,
    pub races: &'a mut dyn Races,
    journal: &'a mut Journal,
    /// How much of the journal this attempt has passed, and how many searches it has open there.
    passed: usize,
    open: usize,
    /// Once it is set every operation fails, even if an expression has swallowed the first error.
    pub stop: Option<Stop>,
}

impl<'a> Live<'a> {
    pub fn new(
        db: &'a mut InnoDb,
        trx: TrxId,
        races: &'a mut dyn Races,
        journal: &'a mut Journal,
    ) -> Live<'a> {
        Live {
            db,
            trx,
            races,
            journal,
            passed: 0,
            open: 0,
            stop: None,
        }
    }
}

impl<'a> Exec<'a> {
    fn live(&self) -> RefMut<'_, Live<'a>> {
        match &self.store {
            Store::Live(live) => live.borrow_mut(),
            Store::Snapshot { .. } => unreachable!("a statement that locks or writes is live"),
        }
    }

    /// Does an operation, unless an earlier attempt finished it.
    pub(super) fn once<T: Recorded>(
        &self,
        operate: impl FnOnce(&mut Live<'a>) -> Result<T, Stop>,
    ) -> Result<T> {
        let live = &mut *self.live();
        if live.stop.is_some() {
            return Err(ErrorCode::INTERRUPTED);
        }
        let result = match live.journal.done.get(live.passed) {
            Some(event) => T::recall(event),
            None => {
                let result = operate(live).map_err(|stop| {
                    live.stop = Some(stop);
                    ErrorCode::INTERRUPTED
                })?;
                live.journal.done.push(result.clone().record());
                result
            }
        };
        live.passed += 1;
        Ok(result)
    }

    /// A point at which other statements can get in.
    pub(super) fn pause(&self) -> Result<()> {
        self.stop_at(|live| {
            live.db
                .give_way()
                .and_then(|()| live.db.race_point(live.trx, live.races))
        })
    }

    /// The same, for a statement that has drawn an id or read the clock and has yet to store that.
    pub(super) fn pause_with_a_value(&self) -> Result<()> {
        self.stop_at(|live| {
            live.db[live.trx].has_looked = true;
            live.db.race_point(live.trx, live.races)
        })
    }

    pub(super) fn stop_at(
        &self,
        point: impl FnOnce(&mut Live<'a>) -> Result<(), Stop>,
    ) -> Result<()> {
        // It counts as done even if it stops, or else it would stop again.
        self.once(|live| point(live).inspect_err(|_| live.journal.done.push(Event::Done(()))))
    }

    /// Keeps a search open while `use_it` runs.
    pub(super) fn with_scan<T>(
        &self,
        scan: Scan,
        use_it: impl FnOnce(Cursor) -> Result<T>,
    ) -> Result<T> {
        let depth = self.live().open;
        self.once(|live| {
            live.journal.scans.truncate(depth);
            live.journal.scans.push(scan);
            Ok(())
        })?;
        self.live().open = depth + 1;
        let result = use_it(Cursor(depth));
        let live = &mut *self.live();
        live.open = depth;
        if live.stop.is_none() && live.passed == live.journal.done.len() {
            live.journal.scans.truncate(depth);
        }
        result
    }

    /// The next row of a search. `rejected` says that the one before failed a condition.
    pub(super) fn fetch(
        &self,
        cursor: Cursor,
        rejected: bool,
        scope: &Scope<'_>,
    ) -> Result<Option<Found>> {
        self.once(|live| {
            let scan = &mut live.journal.scans[cursor.0];
            scan.settle_last(live.db, live.trx, rejected);
            scan.next(live.db, live.trx, scope, live.races)
        })
    }

    /// Says that a search's last row has failed a condition, and that no more are wanted.
    pub(super) fn reject_last(&self, cursor: Cursor) -> Result<()> {
        self.once(|live| {
            live.journal.scans[cursor.0].settle_last(live.db, live.trx, true);
            Ok(())
        })
    }

    /// The table at this slot is about to be searched for a unique key.
    pub(super) fn begin_lookup(&self, slot: usize, key: Key) -> Result<()> {
        self.once(|live| {
            let lookups = &mut live.journal.last_lookups;
            match lookups.iter_mut().find(|last| last.slot == slot) {
                Some(last) => last.move_to(key, live.db, live.trx),
                None => lookups.push(LastLookup::new(slot, key)),
            }
            Ok(())
        })
    }

    /// That search has found a row, which a condition may have `rejected`.
    pub(super) fn end_lookup(&self, slot: usize, cursor: Cursor, rejected: bool) -> Result<()> {
        self.once(|Live { journal, .. }| {
            let last = journal
                .last_lookups
                .iter_mut()
                .find(|last| last.slot == slot);
            let last = last.expect("the lookup has begun");
            last.keep(&mut journal.scans[cursor.0], rejected);
            Ok(())
        })
    }

    /// Writes a row, or else leaves all as it was but the locks.
    pub(super) fn write(&self, change: Change, exclusive_checks: bool) -> Result<Option<Refusal>> {
        let checks = Checks {
            exclusive: exclusive_checks,
            foreign_keys: self.settings.foreign_key_checks,
        };
        self.once(
            |Live {
                 db,
                 trx,
                 races,
                 journal,
                 ..
             }| {
                if journal.writer.is_idle() {
                    db.room = db
                        .room
                        .checked_sub(change.size(db))
                        .ok_or(ErrorCode::TOO_MUCH_DATA)?;
                    journal.mark = db[*trx].mark();
                    match &change {
                        Change::Insert(table, row) => {
                            db.intend(*trx, *table, true);
                            journal.writer.insert(db, *table, row.clone());
                        }
                        Change::Replace(home, new) => journal.writer.change(db, *home, new.clone()),
                    }
                }
                match journal.writer.advance(db, *trx, checks, *races) {
                    Ok(()) => {}
                    Err(Stop::Fail(code)) => {
                        let index = journal
                            .writer
                            .abandon()
                            .expect("a write that fails is under way");
                        db.undo_to(*trx, journal.mark);
                        return Ok(Some(Refusal(code, index)));
                    }
                    Err(stop) => return Err(stop),
                }
                match &change {
                    Change::Insert(table, row) => db.pass_id(*table, row),
                    Change::Replace(home, Some(row)) => {
                        db.pass_id(db.schema.indexes[db[*home].index].table, row)
                    }
                    Change::Replace(_, None) => {}
                }
                Ok(None)
            },
        )
    }
}

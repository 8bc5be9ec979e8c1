//! Writes one row through its table's indexes, with the unique and foreign key checks.

use smallvec::SmallVec;

use super::{Derived, Races};
use crate::servers::mysql::innodb::entry::EntryId;
use crate::servers::mysql::innodb::lock::{Extent, Lock};
use crate::servers::mysql::innodb::transaction::{Effect, TrxId};
use crate::servers::mysql::innodb::{InnoDb, Stop};
use crate::servers::mysql::plan::index::{ForeignKey, Index, IndexPart};
use crate::servers::mysql::plan::ranges::past;
use crate::servers::mysql::plan::schema::{IndexId, TableId};
use crate::servers::mysql::{ErrorCode, Row, Value};
use crate::sql::collation::Key;
use crate::sql::tree::Action;

const CASCADE_MAX: usize = 15;

/// The steps in each index, in order. A step that waits is done again from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum IndexStage {
    MarkOld,
    CheckChildren,
    CheckKeys,
    InsertNew,
}

#[derive(Clone, Debug, Hash)]
struct Write {
    old: Option<Row>,
    new: Option<Row>,
    index: IndexId,
    step: IndexStage,
    /// How many of the index's foreign keys have had their children checked, and the last child met.
    children: (usize, Option<Key>),
    /// The row's clustered entry.
    home: Derived<EntryId>,
    /// The foreign key whose cascade this is.
    cause: Option<ForeignKey>,
    /// It has come to its first old secondary entry.
    left_home: bool,
}

/// A row's write, and above it the cascades that it has set off.
#[derive(Clone, Debug, Default, Hash)]
pub struct Writer {
    stack: SmallVec<[Write; 1]>,
}

#[derive(Clone, Copy)]
pub struct Checks {
    /// An upsert or a REPLACE looks for duplicates with exclusive locks.
    pub exclusive: bool,
    pub foreign_keys: bool,
}

impl Writer {
    pub fn is_idle(&self) -> bool {
        self.stack.is_empty()
    }

    pub fn insert(&mut self, db: &InnoDb, table: TableId, row: Row) {
        let end = EntryId::end_of(db.schema.tables[table].indexes.start);
        self.stack.push(Write::new(db, end, Some(row), None));
    }

    /// Updates, or with no new row deletes, a row that the transaction has locked.
    pub fn change(&mut self, db: &InnoDb, home: EntryId, new: Option<Row>) {
        self.stack.push(Write::new(db, home, new, None));
    }

    /// Drops a write that has failed, and tells in which index it did.
    pub fn abandon(&mut self) -> Option<IndexId> {
        self.stack.drain(..).next().map(|write| write.index)
    }

    pub fn advance(
        &mut self,
        db: &mut InnoDb,
        trx: TrxId,
        checks: Checks,
        races: &mut dyn Races,
    ) -> Result<(), Stop> {
        while let Some(write) = self.stack.last_mut() {
            match write.advance(db, trx, checks, races)? {
                None => drop(self.stack.pop()),
                Some(_) if self.stack.len() >= CASCADE_MAX => {
                    return Err(ErrorCode::CASCADE_TOO_DEEP.into());
                }
                Some(cascade) => {
                    // InnoDB refuses to cascade an update into a table that is being updated.
                    let table = |write: &Write| db.schema.indexes[write.index].table;
                    let loops =
                        |outer: &Write| outer.new.is_some() && table(outer) == table(&cascade);
                    if cascade.new.is_some() && self.stack.iter().any(loops) {
                        return Err(ErrorCode::ROW_IS_REFERENCED.into());
                    }
                    self.stack.push(cascade);
                }
            }
        }
        Ok(())
    }
}

impl Write {
    fn new(db: &InnoDb, home: EntryId, new: Option<Row>, cause: Option<ForeignKey>) -> Write {
        Write {
            old: db[home].versions.last().map(|newest| newest.row.clone()),
            new,
            index: db[home].index,
            step: IndexStage::MarkOld,
            children: (0, None),
            home: Derived(home),
            cause,
            left_home: false,
        }
    }

    fn moves_in(&self, index: &Index) -> bool {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => index.differs(old, new, index.parts.len()),
            _ => true,
        }
    }

    /// Goes on until the row is written, or until a cascade must be written first.
    fn advance(
        &mut self,
        db: &mut InnoDb,
        trx: TrxId,
        checks: Checks,
        races: &mut dyn Races,
    ) -> Result<Option<Write>, Stop> {
        let indexes = &db.schema.indexes;
        let table = indexes[self.index].table;
        loop {
            let index = &indexes[self.index];
            match (self.step, &self.old, &self.new) {
                (IndexStage::MarkOld, _, Some(new)) if !self.moves_in(index) => {
                    if index.clustered {
                        db.write(trx, self.home.0, Effect::Update, new.clone());
                    }
                }
                (IndexStage::MarkOld, None, _) => {
                    self.step = IndexStage::CheckKeys;
                    continue;
                }
                (IndexStage::MarkOld, Some(old), _) => {
                    let at = if index.clustered {
                        self.home.0
                    } else {
                        db.seek(self.index, &index.key(old))
                    };
                    // A search by this index locks the entry first and the row second.
                    if !index.clustered
                        && !db.holds(trx, at, Lock::WRITE)
                        && !std::mem::replace(&mut self.left_home, true)
                    {
                        db.race_point(trx, races)?;
                    }
                    db.lock_for_write(trx, at)?;
                    db.write(trx, at, Effect::Delete, old.clone());
                    self.step = IndexStage::CheckChildren;
                    continue;
                }
                (IndexStage::CheckChildren, ..)
                    if index.children.is_empty() || !checks.foreign_keys =>
                {
                    self.step = IndexStage::CheckKeys;
                    continue;
                }
                (IndexStage::CheckChildren, ..) => {
                    db.race_point(trx, races)?;
                    let checked = self.check_children(db, trx, index);
                    if let Some(cascade) = checked.inspect_err(|_| self.children = (0, None))? {
                        return Ok(Some(cascade));
                    }
                    self.step = IndexStage::CheckKeys;
                    continue;
                }
                (IndexStage::CheckKeys | IndexStage::InsertNew, _, None) => {}
                (IndexStage::CheckKeys | IndexStage::InsertNew, _, Some(new)) => {
                    self.insert(db, trx, new.clone(), checks, races)?
                }
            }
            if self.index + 1 == db.schema.tables[table].indexes.end {
                return Ok(None);
            }
            (self.index, self.step) = (self.index + 1, IndexStage::MarkOld);
            let next = &indexes[self.index];
            if (next.unique || !next.parents.is_empty()) && self.moves_in(next) {
                db.give_way()?;
            }
        }
    }

    fn insert(
        &mut self,
        db: &mut InnoDb,
        trx: TrxId,
        row: Row,
        checks: Checks,
        races: &mut dyn Races,
    ) -> Result<(), Stop> {
        let upsert = checks.exclusive;
        let index = &db.schema.indexes[self.index];
        if self.step == IndexStage::CheckKeys {
            let is_unknown = |part: &IndexPart| matches!(&row[part.column], Value::Text(text) if !part.kind.collation().knows_all(text));
            if index.unique && db.is_set_up && index.parts[..index.declared].iter().any(is_unknown)
            {
                return Err(ErrorCode::UNKNOWN_LETTER.into());
            }
            db.heed_letters(self.index, &row);
            // Two updates can each give up the key that the other wants. Inserts cannot cross:
            // they all go through the indexes in one order. But one that is about to meet a duplicate
            // has a row for a moment, and whoever waits for that row inherits a lock on its gap.
            let is_taken = |key: Key| db[db.seek(self.index, &key)].key.starts_with(&key);
            if index.unique
                && (self.old.is_some()
                    || !index.clustered && index.prefix(&row, index.declared).is_some_and(is_taken))
            {
                db.race_point(trx, races)?;
            }
            for foreign in index
                .parents
                .iter()
                .filter(|foreign| checks.foreign_keys && Some(**foreign) != self.cause)
            {
                if let Some(key) = index.prefix(&row, foreign.width)
                    && find_referenced(db, trx, foreign.parent, &key, &key)?.is_none()
                {
                    return Err(ErrorCode::NO_PARENT_ROW.into());
                }
            }
            if index.unique && !index.clustered && self.check_unique(db, trx, &row, upsert)? {
                self.step = IndexStage::InsertNew;
                db.give_way()?;
                db.race_point(trx, races)?;
            }
        }
        self.step = IndexStage::CheckKeys;
        let key = index.key(&row);
        let mut at = db.seek(self.index, &key);
        if db[at].key == key {
            if index.clustered {
                db[trx].checking_keys = true;
                db.lock(trx, at, Lock::new(upsert, Extent::Record))?;
                if !db[at].newest().deleted {
                    return Err(ErrorCode::DUPLICATE_KEY.into());
                }
                if !db.holds(trx, at, Lock::WRITE) {
                    db.race_point(trx, races)?;
                }
            }
            db.lock_for_write(trx, at)?;
        } else {
            db.lock_for_insert(trx, at)?;
            at = db.link(key, at);
        }
        if index.clustered {
            self.home.0 = at;
        }
        db[at].home = self.home.0;
        db.write(trx, at, Effect::Insert, row);
        Ok(())
    }

    /// Looks for a duplicate in a secondary index. Returns whether that took any lock.
    fn check_unique(
        &self,
        db: &mut InnoDb,
        trx: TrxId,
        row: &[Value],
        upsert: bool,
    ) -> Result<bool, Stop> {
        let index = &db.schema.indexes[self.index];
        let Some(key) = index.prefix(row, index.declared) else {
            return Ok(false);
        };
        let mut at = db.seek(self.index, &key);
        if !db[at].key.starts_with(&key) {
            return Ok(false);
        }
        db[trx].checking_keys = true;
        while db[at].key.starts_with(&key) {
            db.lock(trx, at, Lock::new(upsert, Extent::NextKey))?;
            if !db[at].newest().deleted {
                return Err(ErrorCode::DUPLICATE_KEY.into());
            }
            at = db[at].next;
        }
        db.lock(
            trx,
            at,
            Lock::new(upsert, if upsert { Extent::NextKey } else { Extent::Gap }),
        )?;
        Ok(true)
    }

    /// Returns the write for the first child that must follow its parent.
    fn check_children(
        &mut self,
        db: &mut InnoDb,
        trx: TrxId,
        index: &Index,
    ) -> Result<Option<Write>, Stop> {
        let Some(old) = &self.old else {
            return Ok(None);
        };
        for (nth, foreign) in index.children.iter().enumerate().skip(self.children.0) {
            if nth > self.children.0 {
                self.children = (nth, None);
            }
            if (self.new.as_ref()).is_some_and(|new| !index.differs(old, new, foreign.width)) {
                continue;
            }
            let Some(key) = index.prefix(old, foreign.width) else {
                continue;
            };
            let from = self
                .children
                .1
                .as_ref()
                .map_or_else(|| key.clone(), |met| past(met));
            let Some(child) = find_referenced(db, trx, foreign.child, &key, &from)? else {
                continue;
            };
            let action = if self.new.is_some() {
                foreign.on_update
            } else {
                foreign.on_delete
            };
            if action == Action::Restrict {
                return Err(ErrorCode::ROW_IS_REFERENCED.into());
            }
            let (home, child_index) = (db[child].home, &db.schema.indexes[foreign.child]);
            db.intend(trx, child_index.table, true);
            db.lock(trx, home, Lock::WRITE)?;
            self.children.1 = Some(db[child].key.clone());
            // A cascade that is still under way has taken it.
            if db[home].newest().deleted {
                return self.check_children(db, trx, index);
            }
            let mut row = db[home].newest().row.to_vec();
            for (to, from) in child_index
                .columns()
                .zip(index.columns())
                .take(foreign.width)
            {
                let column = &db.schema.tables[child_index.table].columns[to];
                row[to] = match (&self.new, action) {
                    (Some(new), Action::Cascade) => (column.kind.fit(new[from].clone()).ok())
                        .filter(|value| column.nullable || !value.is_null())
                        .ok_or(ErrorCode::ROW_IS_REFERENCED)?,
                    _ => Value::Null,
                };
            }
            let survives = self.new.is_some() || action == Action::SetNull;
            return Ok(Some(Write::new(
                db,
                home,
                survives.then(|| Row::from_iter(row)),
                Some(*foreign),
            )));
        }
        self.children = (0, None);
        Ok(None)
    }
}

/// Finds a live entry at the other end of a foreign key, and locks it or else its absence.
fn find_referenced(
    db: &mut InnoDb,
    trx: TrxId,
    index: IndexId,
    key: &Key,
    from: &Key,
) -> Result<Option<EntryId>, Stop> {
    db.intend(trx, db.schema.indexes[index].table, false);
    db[trx].checking_keys = true;
    let gaps = db[trx].locks_gaps();
    let mut at = db.seek(index, from);
    while db[at].key.starts_with(key) {
        let deleted = db[at].newest().deleted;
        db.lock(
            trx,
            at,
            Lock::new(
                false,
                if deleted && gaps {
                    Extent::NextKey
                } else {
                    Extent::Record
                },
            ),
        )?;
        if !deleted {
            return Ok(Some(at));
        }
        at = db[at].next;
    }
    if gaps {
        db.lock(trx, at, Lock::new(false, Extent::Gap))?;
    }
    Ok(None)
}

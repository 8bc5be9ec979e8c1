//! A locking search: which entries it visits, and which lock it takes on each.

use std::hash::{Hash, Hasher};

use super::{Derived, Races};
use crate::Approximation;
use crate::servers::mysql::innodb::entry::{EntryId, Sight};
use crate::servers::mysql::innodb::lock::{Answer, Extent, Lock};
use crate::servers::mysql::innodb::transaction::TrxId;
use crate::servers::mysql::innodb::{InnoDb, Stop};
use crate::servers::mysql::plan::path::Path;
use crate::servers::mysql::plan::ranges::{Range, RangeKind, Ranges, past};
use crate::servers::mysql::plan::schema::IndexId;
use crate::servers::mysql::{ErrorCode, Row};
use crate::sql::collation::Key;
use crate::sql::eval::Scope;
use crate::sql::tree::{Expr, IfLocked, Locking};

#[derive(Clone, Copy, Debug, Hash)]
pub struct Mode {
    pub locking: Locking,
    /// An UPDATE below REPEATABLE READ passes a locked row whose committed version fails the filter.
    pub semi_consistent: bool,
    /// It feeds a hash join, which does not give back a row for having no partner.
    pub hashed: bool,
    /// It gives its row whatever the filter says, for a [`LastLookup`].
    pub lingers: bool,
}

/// A join's last lookup in a table by a whole unique key. MySQL keeps that row in case the same key
/// comes again, so a row that it has no use for stays locked until the next lookup of another key.
#[derive(Clone, Debug, Hash)]
pub struct LastLookup {
    /// The table's first slot.
    pub slot: usize,
    key: Key,
    unwanted: Option<Taken>,
}

impl LastLookup {
    pub fn new(slot: usize, key: Key) -> LastLookup {
        let unwanted = None;
        LastLookup {
            slot,
            key,
            unwanted,
        }
    }

    pub fn move_to(&mut self, key: Key, db: &mut InnoDb, trx: TrxId) {
        if let Some(taken) = self.unwanted.take_if(|_| self.key != key) {
            taken.give_back(db, trx);
        }
        self.key = key;
    }

    /// Takes over the row that a search has just given.
    pub fn keep(&mut self, scan: &mut Scan, rejected: bool) {
        let offered = scan.offered.take();
        self.unwanted = self.unwanted.or(offered).filter(|_| rejected);
    }
}

/// A place in a range. It is a key, since an entry can vanish during a wait.
#[derive(Clone, Debug, Hash)]
enum Position {
    Start,
    At(Key),
    After(Key),
}

#[derive(Clone, Debug, Hash)]
pub struct Scan {
    index: IndexId,
    /// With none, it gives every entry of its ranges.
    path: Derived<Option<&'static Path>>,
    mode: Mode,
    /// Those still to be searched, the current one last.
    ranges: Ranges,
    position: Position,
    progress: Progress,
    /// It has moved since others last had the chance to run.
    moved: bool,
    /// The locks that it took for the row that it gave last, which that row may yet lose.
    offered: Option<Taken>,
}

#[derive(Clone, Copy, Debug, Default, Hash)]
struct Progress {
    /// InnoDB has handed the server a row of this range.
    fetched: bool,
    /// The current entry's lock is new, which must be remembered while its row is waited for.
    took_entry: bool,
}

/// The new locks on an entry and on its row.
#[derive(Clone, Copy, Debug)]
struct Taken([Option<EntryId>; 2], Lock);

impl Taken {
    fn give_back(self, db: &mut InnoDb, trx: TrxId) {
        if !db[trx].locks_gaps() {
            self.0
                .into_iter()
                .flatten()
                .for_each(|at| db.unlock(trx, at, self.1));
        }
    }
}

// The position tells which entries they are.
impl Hash for Taken {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.map(|at| at.is_some()).hash(hasher);
    }
}

/// A row that passed the filter, and its clustered entry.
#[derive(Clone)]
pub struct Found(pub Row, pub EntryId);

impl Hash for Found {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

/// What came of one entry.
struct Visit {
    found: Option<(Found, Option<Taken>)>,
    ends_range: bool,
}

impl Visit {
    const NEXT: Visit = Visit {
        found: None,
        ends_range: false,
    };
    const END: Visit = Visit {
        found: None,
        ends_range: true,
    };
}

impl Scan {
    pub fn new(path: &'static Path, mut ranges: Ranges, mode: Mode) -> Scan {
        if path.backward {
            ranges.reverse();
        }
        Scan {
            path: Derived(Some(path)),
            mode,
            ..Scan::bare(path.index, ranges, mode.locking)
        }
    }

    /// Forward, with no condition. A shared one locks no row behind a secondary entry.
    pub fn bare(index: IndexId, mut ranges: Ranges, locking: Locking) -> Scan {
        ranges.reverse();
        Scan {
            index,
            path: Derived(None),
            mode: Mode {
                locking,
                semi_consistent: false,
                hashed: false,
                lingers: false,
            },
            ranges,
            position: Position::Start,
            progress: Progress::default(),
            moved: false,
            offered: None,
        }
    }

    /// Gives back the locks of the last row, if it was `rejected` and the level allows that.
    pub fn settle_last(&mut self, db: &mut InnoDb, trx: TrxId, rejected: bool) {
        if let Some(taken) = self.offered.take().filter(|_| rejected) {
            taken.give_back(db, trx);
        }
    }

    /// Whether it has come to the one row that it can find by the clustered key.
    pub fn is_at_only_row(&self, db: &InnoDb) -> bool {
        let (index, [range], Position::At(key)) = (self.index, &self.ranges[..], &self.position)
        else {
            return false;
        };
        range.kind == RangeKind::Unique
            && db.schema.indexes[index].clustered
            && db[db.seek(index, key)].key == *key
    }

    pub fn next(
        &mut self,
        db: &mut InnoDb,
        trx: TrxId,
        scope: &Scope<'_>,
        races: &mut dyn Races,
    ) -> Result<Option<Found>, Stop> {
        while let Some(range) = self.ranges.last() {
            if std::mem::take(&mut self.moved) {
                db.give_way()?;
            }
            scope.host.spend(1)?;
            let at = self.locate(db, trx, range);
            if self.locks_record(db, trx, range, at) {
                db.race_point(trx, races)?;
            }
            let mut progress = self.progress;
            progress.took_entry &=
                matches!(&self.position, Position::At(key) if *key == db[at].key);
            let visited = self.visit(db, trx, scope, range, at, &mut progress);
            self.progress = progress;
            let visit = match visited {
                Ok(visit) => visit,
                Err(stop) => {
                    self.position = Position::At(db[at].key.clone());
                    return Err(stop);
                }
            };
            self.moved = true;
            if visit.ends_range {
                self.ranges.pop();
                self.progress = Progress::default();
                self.position = Position::Start;
            } else {
                self.position = Position::After(db[at].key.clone());
            }
            if let Some((found, taken)) = visit.found {
                self.offered = taken;
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Whether it is about to ask for a record of its range that another could get to first.
    fn locks_record(&self, db: &InnoDb, trx: TrxId, range: &Range, at: EntryId) -> bool {
        (db[trx].exposed || db[trx].has_looked)
            && !db[at].is_end()
            && (range.low <= db[at].key && db[at].key < range.high)
            && !db.holds(
                trx,
                at,
                Lock::new(self.mode.locking.exclusive, Extent::Record),
            )
    }

    fn goes_back(&self, range: &Range) -> bool {
        self.path.0.is_some_and(|path| path.backward) && range.kind != RangeKind::Unique
    }

    fn locate(&self, db: &mut InnoDb, trx: TrxId, range: &Range) -> EntryId {
        let index = self.index;
        if let Position::Start = self.position {
            db.intend(
                trx,
                db.schema.indexes[index].table,
                self.mode.locking.exclusive,
            );
        }
        match (&self.position, self.goes_back(range)) {
            (Position::Start, false) => db.seek(index, &range.low),
            (Position::At(key), false) => db.seek(index, key),
            (Position::After(key), false) => db.seek(index, &past(key)),
            (Position::Start, true) => {
                let above = db.seek(index, &range.high);
                if db[trx].locks_gaps() {
                    db.try_lock(
                        trx,
                        above,
                        Lock::new(self.mode.locking.exclusive, Extent::Gap),
                    );
                }
                db[above].previous
            }
            (Position::At(key), true) => db[db.seek(index, &past(key))].previous,
            (Position::After(key), true) => db[db.seek(index, key)].previous,
        }
    }

    fn visit(
        &self,
        db: &mut InnoDb,
        trx: TrxId,
        scope: &Scope<'_>,
        range: &Range,
        at: EntryId,
        progress: &mut Progress,
    ) -> Result<Visit, Stop> {
        let (path, backward) = (self.path.0, self.goes_back(range));
        let filter = path.map_or(&[][..], |path| &path.filter);
        let read_by_optimizer = path.is_some_and(|path| path.read_by_optimizer);
        let clustered = db.schema.indexes[self.index].clustered;
        let (entry, gaps) = (&db[at], db[trx].locks_gaps());
        if entry.is_end() && backward {
            return Ok(Visit::END);
        }
        let unique = range.kind == RangeKind::Unique;
        let beyond = entry.is_end()
            || if backward {
                entry.key < range.low
            } else {
                entry.key >= range.high
            };
        // InnoDB sees for itself that an entry is past the end only in these cases. In the others
        // it locks the entry and hands it to the server, which then stops.
        let matches_prefix =
            range.kind != RangeKind::Span && (!backward || !progress.fetched && !read_by_optimizer);
        if beyond && (entry.is_end() || matches_prefix || (clustered && !backward && gaps)) {
            if gaps {
                db.try_lock(trx, at, Lock::new(self.mode.locking.exclusive, Extent::Gap));
            }
            return Ok(Visit::END);
        }
        let deleted = entry.newest().deleted;
        let on_bound = |bound: &[u8]| clustered && !backward && entry.key[..] == *bound;
        let record_only = !gaps || (unique && !deleted) || on_bound(&range.low);
        // A range stops at its exact upper bound, unless the end marker is next.
        let on_top = on_bound(&range.high[..range.high.len() - 1]);
        let is_last = if unique {
            clustered || !deleted
        } else {
            on_top && gaps && !db[entry.next].is_end()
        };
        let passed = Visit {
            found: None,
            ends_range: is_last,
        };
        let lock = Lock::new(
            self.mode.locking.exclusive,
            if record_only {
                Extent::Record
            } else {
                Extent::NextKey
            },
        );

        if self.mode.semi_consistent
            && clustered
            && !unique
            && !gaps
            && db.would_block(trx, at, lock)
        {
            match db[at].seen(Sight::COMMITTED) {
                Some(_) if beyond => return Ok(Visit::END),
                Some(row) if scope.on(row).passes(filter)? => {}
                _ => {
                    db[trx].has_looked = true;
                    return Ok(passed);
                }
            }
        }
        let Some(answer) = self.lock(db, trx, at, lock)? else {
            return Ok(Visit::NEXT);
        };
        progress.took_entry |= answer == Answer::Granted;
        let mut taken = Taken([progress.took_entry.then_some(at), None], lock);
        if deleted {
            taken.give_back(db, trx);
            return Ok(passed);
        }
        if let Some(pushed) = path.and_then(|path| path.pushed.as_ref())
            && (beyond || !scope.on(&db[at].newest().row).passes(pushed)?)
        {
            taken.give_back(db, trx);
            return Ok(if beyond { Visit::END } else { passed });
        }
        let (home, mut source) = (db[at].home, at);
        if !clustered && (self.mode.locking.exclusive || path.is_some_and(|path| !path.covering)) {
            let Some(answer) =
                self.lock(db, trx, home, Lock::new(lock.exclusive, Extent::Record))?
            else {
                return Ok(Visit::NEXT);
            };
            taken.0[1] = (answer == Answer::Granted).then_some(home);
            source = home;
        }
        progress.fetched = true;
        let row = &db[source].newest().row;
        if beyond || !self.mode.lingers && !scope.on(row).passes(filter)? {
            let is_kept = read_by_optimizer
                || beyond && backward
                || self.mode.hashed && !gaps && passes_alone(filter, &scope.on(row))?;
            if !is_kept {
                taken.give_back(db, trx);
            }
            return Ok(if beyond { Visit::END } else { passed });
        }
        Ok(Visit {
            found: Some((
                Found(row.clone(), home),
                (!gaps && !read_by_optimizer && !self.mode.hashed).then_some(taken),
            )),
            ends_range: is_last,
        })
    }

    /// `None` if the entry is to be skipped.
    fn lock(
        &self,
        db: &mut InnoDb,
        trx: TrxId,
        at: EntryId,
        lock: Lock,
    ) -> Result<Option<Answer>, Stop> {
        if self.mode.locking.if_locked == IfLocked::Wait {
            return db.lock(trx, at, lock).map(Some);
        }
        if db[trx].has_waited {
            db.approximate(Approximation::GradualRelease);
        }
        match (db.try_lock(trx, at, lock), self.mode.locking.if_locked) {
            (Answer::Blocked { .. }, IfLocked::Fail) => Err(ErrorCode::LOCK_NOWAIT.into()),
            (Answer::Blocked { .. }, _) => {
                db[trx].has_looked = true;
                Ok(None)
            }
            (answer, _) => Ok(Some(answer)),
        }
    }
}

/// Whether a row meets those conditions that look at no other table.
fn passes_alone(filter: &[Expr], scope: &Scope<'_>) -> Result<bool, ErrorCode> {
    for condition in filter {
        let joins = condition.any(&|part| matches!(part, Expr::Slot(_)));
        if !joins && !scope.value(condition)?.is_true() {
            return Ok(false);
        }
    }
    Ok(true)
}

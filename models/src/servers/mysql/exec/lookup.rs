//! Finds the rows of one table, with locks or from a snapshot.

use std::sync::Arc;

use locklab_sim::watch::{self, Place};
use smallvec::smallvec;

use super::join::{Emit, Pass};
use super::optimizer::Way;
use super::scan::{Found, Mode, Scan};
use super::{Exec, Flow, Result, Store};

use crate::servers::mysql::innodb::InnoDb;
use crate::servers::mysql::innodb::entry::{EntryId, Sight};
use crate::servers::mysql::plan::join::Lookup;
use crate::servers::mysql::plan::path::Path;
use crate::servers::mysql::plan::ranges::{Range, RangeKind, Ranges, past};
use crate::servers::mysql::plan::schema::IndexId;
use crate::servers::mysql::{Row, Value};
use crate::sql::collation::Key;
use crate::sql::eval::Host;
use crate::sql::limits;
use crate::sql::tree::{Isolation, Locking};

pub type Receive<'a> = &'a mut dyn FnMut(&mut [Value], &Row, EntryId) -> Result<Flow>;

impl Exec<'_> {
    /// What a table's rows are locked with, if they are.
    pub(super) fn locking(&self, lookup: &Lookup) -> Option<Locking> {
        lookup
            .locking
            .or(self.implied)
            .filter(|_| matches!(self.store, Store::Live(_)))
    }

    /// Puts each row in the frame. It has a `pass` if its order is the result's, and `outer_rows`
    /// if it is repeated for each row of other tables.
    pub(super) fn lookup(
        &self,
        lookup: &'static Lookup,
        pass: Option<&Pass>,
        outer_rows: Option<u32>,
        frame: &mut [Value],
        emit: Emit<'_>,
    ) -> Result<Flow> {
        let access = &lookup.access;
        let mut receive = |frame: &mut [Value], row: &Row, home: EntryId| {
            for column in &lookup.loads {
                frame[lookup.slots.start + column] = row[*column].clone();
            }
            frame[lookup.slots.end] = home.into();
            emit(frame)
        };
        let tell = |path: Option<&Path>| {
            let Some(pass) = pass else { return };
            pass.ordered
                .set(pass.ordered.get() && path.is_some_and(|path| path.ordered));
            let moving = path.filter(|path| !path.single_row);
            if path.is_none() || moving.is_some() {
                pass.outermost
                    .set(Some((lookup.slots.start, moving.map(|path| path.index))));
            }
        };
        let ranges =
            |path: &'static Path| Some((path, path.ranges(self.schema, &self.scope(frame))?));
        let way = self.choose_way(lookup, pass.and_then(|pass| pass.limit), outer_rows, frame)?;
        let found = match way {
            Way::Path(nth) => ranges(&access.paths[nth]),
            Way::Scan => None,
            Way::Union if let Some(sides) = access.union.iter().map(ranges).collect() => {
                tell(None);
                return self.unite(lookup, sides, frame, &mut receive);
            }
            Way::Intersection(first, second)
                if let Some(sides) =
                    ranges(&access.paths[first]).zip(ranges(&access.paths[second])) =>
            {
                tell(None);
                return self.intersect(lookup, sides.into(), frame, &mut receive);
            }
            Way::Union | Way::Intersection(..) => None,
        };
        let (path, ranges) =
            found.unwrap_or_else(|| (&access.scan, smallvec![Range::everything()]));
        tell(Some(path));
        let hashed = outer_rows.is_some() && way.reads_all(access);
        self.search(lookup, path, ranges, hashed, frame, &mut receive)
    }

    pub(super) fn search(
        &self,
        lookup: &Lookup,
        path: &'static Path,
        ranges: Ranges,
        hashed: bool,
        frame: &mut [Value],
        receive: Receive<'_>,
    ) -> Result<Flow> {
        if watch::is_on() {
            self.report_ranges(path, &ranges);
        }
        if ranges.is_empty() {
            return Ok(Flow::Next);
        }
        if let Some(locking) = self.locking(lookup) {
            let lingers = path.single_row
                && path.is_dependent()
                && !path.read_by_optimizer
                && self.settings.current.isolation < Isolation::RepeatableRead;
            if lingers {
                self.begin_lookup(lookup.slots.start, ranges[0].low.clone())?;
            }
            let scan = Scan::new(
                path,
                ranges,
                Mode {
                    locking,
                    semi_consistent: lookup.semi_consistent,
                    hashed,
                    lingers,
                },
            );
            if lingers {
                return self.look_up_one(lookup, path, scan, frame, receive);
            }
            return self.with_scan(scan, |cursor| {
                let mut flow = Flow::Next;
                while flow != Flow::Enough
                    && let Some(Found(row, home)) =
                        self.fetch(cursor, flow == Flow::Rejected, &self.scope(frame))?
                {
                    flow = receive(frame, &row, home)?;
                }
                Ok(flow.outward())
            });
        }
        let mut offer = |row: &Row, home| {
            self.spend(1)?;
            let passes =
                path.filter.is_empty() || self.scope(frame).on(row).passes(&path.filter)?;
            Ok(if passes {
                receive(frame, row, home)?.outward()
            } else {
                Flow::Next
            })
        };
        match &self.store {
            Store::Snapshot {
                db,
                sight,
                has_read,
                ..
            } => {
                has_read.set(true);
                visible(db, path, &ranges, *sight, &mut offer)
            }
            // In a write, a scan of a whole table or index reads ahead.
            Store::Live(_)
                if self.settings.current.isolation == Isolation::ReadUncommitted
                    && (path.is_bounded() || self.plan.written().next().is_none()) =>
            {
                self.read_newest(path, ranges, &mut offer)
            }
            // By the next attempt the statement's own writes may have changed them.
            Store::Live(_) => {
                let rows: Arc<[Found]> = self.once(|live| {
                    let (sight, mut rows) = (live.db.statement_sight(live.trx), Vec::new());
                    visible(live.db, path, &ranges, sight, &mut |row, home| {
                        rows.push(Found(row.clone(), home));
                        Ok(Flow::Next)
                    })?;
                    live.db[live.trx].has_looked = true;
                    Ok(rows.into())
                })?;
                self.spend(limits::STEPS_PER_KEPT_VALUE * rows.len())?;
                for Found(row, home) in rows.iter() {
                    if offer(row, *home)? == Flow::Enough {
                        return Ok(Flow::Enough);
                    }
                }
                Ok(Flow::Next)
            }
        }
    }

    /// An index compares without the evaluator, so a scout is told where in it each range lies.
    #[cold]
    fn report_ranges(&self, path: &'static Path, ranges: &[Range]) {
        let report = |db: &InnoDb| {
            for Range { low, high, .. } in ranges {
                let ends = [low, high].map(|key| db.seek(path.index, key));
                let slots = ends.map(|end| end.slot());
                watch::compared(Place::of(path), (low, high), slots, ends[0] != ends[1]);
            }
        };
        match &self.store {
            Store::Snapshot { db, .. } => report(db),
            Store::Live(live) => report(live.borrow().db),
        }
    }

    /// With no snapshot, each row is read as it is when the statement gets there, which may be after a wait.
    fn read_newest(
        &self,
        path: &Path,
        mut ranges: Ranges,
        offer: &mut impl FnMut(&Row, EntryId) -> Result<Flow>,
    ) -> Result<Flow> {
        loop {
            let next: Option<Found> = self.once(|live| {
                let mut next = None;
                visible(live.db, path, &ranges, Sight::Newest, &mut |row, home| {
                    next = Some(Found(row.clone(), home));
                    Ok(Flow::Enough)
                })?;
                if next.is_some() && live.db[live.trx].has_looked {
                    live.db.race_point(live.trx, live.races)?;
                }
                live.db[live.trx].has_looked = true;
                Ok(next)
            })?;
            let Some(Found(row, home)) = next else {
                return Ok(Flow::Next);
            };
            if offer(&row, home)? == Flow::Enough {
                return Ok(Flow::Enough);
            }
            let key = self.schema.indexes[path.index].key(&row);
            ranges.retain(|range| {
                match path.backward {
                    true => range.high = range.high.clone().min(key.clone()),
                    false => range.low = range.low.clone().max(past(&key)),
                }
                range.low < range.high
            });
        }
    }

    /// See [`LastLookup`](super::scan::LastLookup).
    fn look_up_one(
        &self,
        lookup: &Lookup,
        path: &Path,
        scan: Scan,
        frame: &mut [Value],
        receive: Receive<'_>,
    ) -> Result<Flow> {
        self.with_scan(scan, |cursor| {
            let Some(Found(row, home)) = self.fetch(cursor, false, &self.scope(frame))? else {
                return Ok(Flow::Next);
            };
            let flow = match self.scope(frame).on(&row).passes(&path.filter)? {
                true => receive(frame, &row, home)?,
                false => Flow::Rejected,
            };
            self.end_lookup(lookup.slots.start, cursor, flow == Flow::Rejected)?;
            Ok(flow.outward())
        })
    }

    /// Locks the row that has a unique key.
    pub(super) fn lock_by_key(
        &self,
        index: IndexId,
        key: Key,
        locking: Locking,
        frame: &[Value],
    ) -> Result<Option<Found>> {
        let scan = Scan::bare(
            index,
            smallvec![Range::equal(key, RangeKind::Unique)],
            locking,
        );
        self.with_scan(scan, |cursor| self.fetch(cursor, false, &self.scope(frame)))
    }
}

/// Offers the rows of some ranges as a read without locks sees them.
fn visible(
    db: &InnoDb,
    path: &Path,
    ranges: &[Range],
    sight: Sight,
    offer: &mut impl FnMut(&Row, EntryId) -> Result<Flow>,
) -> Result<Flow> {
    let index = &db.schema.indexes[path.index];
    for nth in 0..ranges.len() {
        let range = &ranges[if path.backward {
            ranges.len() - 1 - nth
        } else {
            nth
        }];
        let (mut low, mut high) = (
            db.seek(path.index, &range.low),
            db.seek(path.index, &range.high),
        );
        while low != high {
            let entry = if path.backward {
                high = db[high].previous;
                &db[high]
            } else {
                let entry = &db[low];
                low = entry.next;
                entry
            };
            // A transaction sees its own write to a row, and so all that others did to it since the
            // snapshot. The row's version says which of its secondary entries counts.
            let home = &db[entry.home];
            let row = match home.seen(sight) {
                row if index.clustered => row,
                row if home.versions.len() == 1 => entry.seen(sight).and(row),
                row => row.filter(|row| index.key(row) == entry.key),
            };
            if let Some(row) = row
                && offer(row, entry.home)? == Flow::Enough
            {
                return Ok(Flow::Enough);
            }
        }
    }
    Ok(Flow::Next)
}

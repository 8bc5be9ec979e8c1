//! Finds the rows of FROM and WHERE, and tests them again after a wait.

use std::ops::{ControlFlow, Range};

use super::super::plan::from::{Joining, Kind, Leaf, Node, Producer, Search};
use super::super::plan::paths::{Bound, Path};
use super::super::plan::select::SortKey;
use super::super::rows::{Attempt, order};
use super::super::schema::TableId;
use super::super::serializable::Read;
use super::super::storage::{RowMode, Tid, Version, digest};
use super::super::types::{elements, int};
use super::{Exec, Result, Step, Store};
use crate::servers::database::PlanTaken;
use crate::sql::eval::{Host, Values};
use crate::sql::sqlstate::{INVALID_PARAMETER, SERIALIZATION_FAILURE};
use crate::sql::tree::{Comparison, IfLocked};
use crate::sql::{Row, Value, limits};

pub type Frame = Vec<Value>;
pub type Flow = Result<ControlFlow<()>>;
pub type Sink<'k> = &'k mut dyn FnMut(&mut Frame) -> Flow;

pub const GO_ON: Flow = Ok(ControlFlow::Continue(()));

/// How much of a table a search by an index counts as read, at SERIALIZABLE.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Reach {
    /// The table is so small that the index is one page.
    Index,
    /// The planner prefers to scan it.
    Table,
    /// It is so large that different keys are on different pages.
    Keys,
}

impl Bound<Value> {
    pub fn admits(&self, key: &[Value]) -> bool {
        let part = std::slice::from_ref(&key[self.part]);
        !part[0].is_null()
            && self.values.iter().any(|value| {
                !value.is_null() && self.how.holds(order(part, std::slice::from_ref(value)))
            })
    }
}

/// Puts a row into its slots, and its place after them.
pub fn load(frame: &mut [Value], slots: &Range<usize>, row: &[Value], place: u32) {
    frame[slots.clone()].clone_from_slice(row);
    frame[slots.end] = Value::Int(place.into());
}

pub fn clear(frame: &mut [Value], slots: &Range<usize>) {
    frame[slots.start..=slots.end].fill(Value::Null);
}

pub fn place(frame: &[Value], table: TableId, slots: &Range<usize>) -> Tid {
    Tid {
        table,
        at: int(&frame[slots.end]) as u32,
    }
}

impl Exec<'_, '_> {
    pub(super) fn row(&self, tid: Tid) -> Row {
        self.store.read(|db| db.heaps[tid].row.clone())
    }

    /// One of `count` plans.
    fn choose(&self, count: usize, describe: &dyn Fn(usize) -> PlanTaken) -> Result<usize> {
        if count == 1 || matches!(self.store, Store::Committed(_)) {
            return Ok(0);
        }
        Ok(self
            .store
            .once(|live| Ok(Step::Number(live.races.plan(count, describe) as u32)))?
            .number() as usize)
    }

    /// Gives its rows to a sink, sorted by these keys.
    pub(super) fn search(
        &self,
        search: &Search,
        keys: &[SortKey],
        frame: &mut Frame,
        sink: Sink<'_>,
    ) -> Result {
        let rescans = search.may_rescan && self.choose(2, &|_| PlanTaken::Rescan)? == 1;
        let has_other_orders =
            !search.other_orders.is_empty() && !rescans && matches!(self.store, Store::Live(_));
        if keys.is_empty() && !has_other_orders {
            return self.scan(&search.from, rescans, frame, sink).map(drop);
        }
        let mut frames = Vec::new();
        let _all = self.scan(&search.from, rescans, frame, &mut |frame| {
            self.spend(limits::steps_to_copy(frame))?;
            frames.push(frame.clone());
            GO_ON
        })?;
        let plain: Vec<_> = (0..frames.len()).collect();
        let mut orders = vec![(self.sorted(&frames, plain.clone(), keys)?, None)];
        if has_other_orders && frames.len() > 1 {
            // Through an index, a row is found where its last version with new keys was written.
            let mut by_roots = plain;
            by_roots.sort_by_cached_key(|nth| self.roots(&search.from, &frames[*nth]));
            let mut others = Vec::new();
            for other in &search.other_orders {
                let by = other.by.iter().map(|by| SortKey {
                    by: by.clone(),
                    descending: false,
                    nulls_first: false,
                });
                others.push((
                    self.sorted(&frames, by_roots.clone(), &by.collect::<Vec<_>>())?,
                    &other.plan,
                ));
            }
            for (rows, plan) in others
                .into_iter()
                .chain([(by_roots, &search.other_orders[0].plan)])
            {
                let rows = self.sorted(&frames, rows, keys)?;
                if orders.iter().all(|(known, _)| *known != rows) {
                    orders.push((rows, Some(plan)));
                }
            }
        }
        let chosen = self.choose(orders.len(), &|nth| {
            orders[nth]
                .1
                .expect("only the plain plan has no name")
                .clone()
        })?;
        for nth in &orders[chosen].0 {
            if sink(&mut frames[*nth])?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn roots(&self, node: &Node, frame: &[Value]) -> Vec<u32> {
        let root = |(leaf, slots): (&Leaf, &Range<usize>)| match leaf {
            Leaf::Table(table, _) if !frame[slots.end].is_null() => self
                .store
                .read(|db| db.heaps[place(frame, *table, slots)].root),
            _ => int(&frame[slots.end]) as u32,
        };
        node.leaves().into_iter().map(root).collect()
    }

    fn scan(&self, node: &Node, rescans: bool, frame: &mut Frame, sink: Sink<'_>) -> Flow {
        let mut offer = |frame: &mut Frame| {
            self.spend(1)?;
            if self.scope(frame).passes(&node.filter)? {
                sink(frame)
            } else {
                GO_ON
            }
        };
        let mut offer_all = |frame: &mut Frame, slots, rows: &[Row]| {
            for (nth, row) in (0..).zip(rows) {
                load(frame, slots, row, nth);
                if offer(frame)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            GO_ON
        };
        match &node.kind {
            Kind::Unit => offer(frame),
            Kind::Leaf(Leaf::Table(table, paths), slots) => {
                self.scan_table((*table, paths), slots, frame, &mut offer)
            }
            Kind::Leaf(Leaf::Nested { id, may_rescan }, slots) => {
                let rows = if *may_rescan && rescans {
                    self.nested(*id, frame)
                } else {
                    self.rows(*id, frame)
                }?;
                offer_all(frame, slots, &rows)
            }
            Kind::Leaf(Leaf::Common(nth), slots) => offer_all(frame, slots, &self.common(*nth)?),
            Kind::Leaf(Leaf::Producers(producers), slots) => {
                let rows = self.produce(producers, frame)?;
                offer_all(frame, slots, &rows)
            }
            Kind::Join(how, sides) => self.scan(&sides[0], rescans, frame, &mut |frame| {
                let mut has_partner = false;
                let flow = self.scan(&sides[1], rescans, frame, &mut |frame| {
                    has_partner = true;
                    if matches!(how, Joining::Inner | Joining::Left) {
                        offer(frame)
                    } else {
                        Ok(ControlFlow::Break(()))
                    }
                })?;
                match (how, has_partner) {
                    (Joining::Inner, _) | (Joining::Left, true) => Ok(flow),
                    (Joining::Semi, true) => offer(frame),
                    (Joining::Semi, false) | (Joining::Anti, true) => GO_ON,
                    (Joining::Left | Joining::Anti, false) => {
                        sides[1]
                            .leaves()
                            .into_iter()
                            .for_each(|(_, slots)| clear(frame, slots));
                        offer(frame)
                    }
                }
            }),
        }
    }

    fn produce(&self, producers: &[Producer], frame: &[Value]) -> Result<Vec<Row>> {
        let column = |producer: &Producer| match producer {
            Producer::Elements(array) => Ok(elements(&self.scope(frame).value(array)?)
                .cloned()
                .collect()),
            Producer::Series(args) => {
                let args = self.scope(frame).values(args)?;
                let (first, last, step) =
                    (int(&args[0]), int(&args[1]), args.get(2).map_or(1, int));
                if args.iter().any(Value::is_null) {
                    return Ok(Vec::new());
                }
                let count = (i128::from(last) - i128::from(first) + i128::from(step))
                    .checked_div(step.into())
                    .ok_or(INVALID_PARAMETER)?
                    .max(0);
                self.spend(usize::try_from(count).unwrap_or(usize::MAX))?;
                Ok((0..count as i64)
                    .map(|nth| Value::Int(first + nth * step))
                    .collect())
            }
        };
        let columns: Vec<Vec<Value>> = producers.iter().map(column).collect::<Result<_>>()?;
        let rows = 0..columns.iter().map(Vec::len).max().unwrap_or(0);
        Ok(rows
            .map(|nth| {
                columns
                    .iter()
                    .map(|column| column.get(nth).cloned().unwrap_or_default())
                    .collect()
            })
            .collect())
    }

    /// One choice for each table lasts for the run, since it stands for the table's size.
    fn reach(&self, table: TableId) -> Result<Reach> {
        let live = &mut *self.store.live()?;
        let name = &live.db.schema.table(table).name;
        let describe = |nth| {
            if nth == 1 {
                PlanTaken::Scan(name.clone())
            } else {
                PlanTaken::Large(name.clone())
            }
        };
        Ok(*live.db.reaches.entry(table).or_insert_with(|| {
            [Reach::Index, Reach::Table, Reach::Keys][live.races.plan(3, &describe)]
        }))
    }

    fn scan_table(
        &self,
        (table, paths): (TableId, &[Path]),
        slots: &Range<usize>,
        frame: &mut Frame,
        sink: Sink<'_>,
    ) -> Flow {
        let (schema, is_long) = self
            .store
            .read(|db| (db.schema, db.heaps.0[table].is_long()));
        let reach = if self.is_serializable && !paths.is_empty() {
            self.reach(table)?
        } else {
            Reach::Table
        };
        let path = paths.first().filter(|_| {
            if self.is_serializable {
                reach != Reach::Table
            } else {
                is_long
            }
        });
        let mut bounds = Vec::new();
        for Bound { part, how, values } in path.iter().flat_map(|path| &path.bounds) {
            bounds.push(Bound {
                part: *part,
                how: *how,
                values: self.scope(frame).values(values)?.into_vec(),
            });
        }
        let index = path.map(|path| &schema.keys[table].indexes[path.index]);
        let digest = path.zip(index).and_then(|(path, index)| {
            let value = |part| {
                bounds.iter().find(|bound| {
                    bound.part == part && bound.how == Comparison::EQUAL && bound.values.len() == 1
                })
            };
            let key: Option<Values> = (0..index.parts.len())
                .map(|part| Some(value(part)?.values[0].clone()))
                .collect();
            Some(digest(path.index, &key?))
        });
        if self.is_serializable {
            let keys = |path: &Path| {
                Read::Keys(
                    table,
                    path.index,
                    if reach == Reach::Keys {
                        bounds.clone()
                    } else {
                        Vec::new()
                    },
                )
            };
            self.remember(path.map_or(Read::Table(table), keys), false)?;
        }
        let (mut from, mut roots_seen) = (0, Vec::new());
        while let Some(version) = self
            .store
            .read(|db| self.next_of_interest(db.heaps.0[table].from(from, digest)))
        {
            let is_seen = self.snapshot.sees(&version);
            from = version.at + 1;
            if let Some(index) = index.filter(|_| self.is_serializable) {
                let is_found = index
                    .key(&version.row)?
                    .is_some_and(|key| bounds.iter().all(|bound| bound.admits(&key)));
                // The versions under one index entry are read only up to the one that it sees.
                if !is_found || roots_seen.contains(&version.root) {
                    continue;
                }
                roots_seen.extend(is_seen.then_some(version.root));
            }
            if self.is_serializable {
                self.note_read(table, &version, path.map(|_| reach))?;
            }
            if is_seen {
                load(frame, slots, &version.row, version.at);
                if sink(frame)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        GO_ON
    }

    fn next_of_interest<'v>(
        &self,
        mut versions: impl Iterator<Item = &'v Version>,
    ) -> Option<Version> {
        versions
            .find(|version| self.is_serializable || self.snapshot.sees(version))
            .cloned()
    }

    fn remember(&self, read: Read, is_small: bool) -> Result {
        let (conn, mut live) = (self.me()?.conn, self.store.live()?);
        if !live.is_repeating {
            live.db.serializable.remember(conn, read, is_small);
        }
        Ok(())
    }

    /// Tells the checks of SERIALIZABLE of a version that it has come upon, by an index if it has a `reach`.
    fn note_read(&self, table: TableId, version: &Version, reach: Option<Reach>) -> Result {
        let (conn, is_seen) = (self.me()?.conn, self.snapshot.sees(version));
        if let Some(reach) = reach.filter(|_| is_seen && !version.created.is_by(conn)) {
            self.remember(
                Read::Row(Tid {
                    table,
                    at: version.at,
                }),
                reach == Reach::Index,
            )?;
        }
        let change = if is_seen {
            version.ended.map(|ending| ending.by)
        } else {
            Some(version.created)
        };
        let mut live = self.store.live()?;
        if live.is_repeating {
            Ok(())
        } else {
            live.db
                .serializable
                .read(conn, change.filter(|stamp| !self.snapshot.includes(*stamp)))
        }
    }

    /// Goes on from an attempt to the row's newest version, and locks that. `None` if there is none to be had.
    pub(super) fn follow(
        &self,
        mut attempt: Attempt,
        locking: (RowMode, IfLocked),
    ) -> Result<Option<Tid>> {
        loop {
            attempt = match attempt {
                Attempt::Got(tid) => return Ok(Some(tid)),
                Attempt::Updated(_) | Attempt::Deleted if self.keeps_its_snapshot => {
                    return Err(SERIALIZATION_FAILURE);
                }
                Attempt::Deleted | Attempt::Passed => return Ok(None),
                Attempt::Updated(next) => self
                    .act(|live, me| live.db.lock_row(me, next, locking, true).map(Step::Row))?
                    .attempt(),
            };
        }
    }

    /// Whether the rows in a frame still meet their conditions. No table is searched again.
    pub(super) fn recheck(&self, node: &Node, frame: &mut Frame) -> Result<bool> {
        if let Kind::Join(how, sides) = &node.kind {
            if !self.recheck(&sides[0], frame)? {
                return Ok(false);
            }
            let leaves = sides[1].leaves();
            let had_partner = leaves
                .first()
                .is_none_or(|(_, slots)| !frame[slots.end].is_null());
            match (how, had_partner && self.recheck(&sides[1], frame)?) {
                (Joining::Inner | Joining::Semi, false) => return Ok(false),
                (Joining::Left, false) => leaves
                    .into_iter()
                    .for_each(|(_, slots)| clear(frame, slots)),
                _ => {}
            }
        }
        self.scope(frame).passes(&node.filter)
    }
}

//! Finds the rows of FROM and WHERE, and tests them again after a wait.

use std::ops::{ControlFlow, Range};

use smallvec::SmallVec;

use super::super::plan::evaluation::is_pure;
use super::super::plan::from::{Joining, Kind, Leaf, Node, Producer, Search};
use super::super::plan::paths::{Bound, Path};
use super::super::plan::select::SortKey;
use super::super::row_locks::{Attempt, Claim};
use super::super::rows::{order, surely_differ};
use super::super::schema::TableId;
use super::super::serializable::Read;
use super::super::storage::{Tid, Version, digest};
use super::super::types::{elements, int};
use super::{Exec, Result, Step, Store};
use crate::Approximation;
use crate::servers::database::PlanTaken;
use crate::sql::eval::{Host, Values};
use crate::sql::sqlstate::{INVALID_PARAMETER, SERIALIZATION_FAILURE};
use crate::sql::tree::{Comparison, Expr, Op};
use crate::sql::{Row, Value, limits, watch};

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

/// How the tables of one search are read.
#[derive(Clone, Copy)]
struct Way {
    rescans: bool,
    /// See [`Search::follows_the_heap`].
    follows_the_heap: bool,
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

fn misses(version: &Version, demands: &[(usize, Value)]) -> bool {
    demands
        .iter()
        .any(|(column, value)| surely_differ(&version.row[*column], value))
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
        let way = Way {
            rescans,
            follows_the_heap: search.follows_the_heap,
        };
        if keys.is_empty() && !has_other_orders {
            return self.scan(&search.from, way, frame, sink).map(drop);
        }
        let mut frames = Vec::new();
        let _all = self.scan(&search.from, way, frame, &mut |frame| {
            self.spend(limits::steps_to_copy(frame))?;
            frames.push(frame.clone());
            GO_ON
        })?;
        let plain: Vec<_> = (0..frames.len()).collect();
        let mut orders = vec![(self.sorted(&frames, plain.clone(), keys)?, None)];
        let may_go_backwards =
            keys.first().is_some_and(|key| key.descending) && matches!(self.store, Store::Live(_));
        if (has_other_orders || may_go_backwards) && frames.len() > 1 {
            // Through an index, a row is found where its last version with new keys was written.
            let mut by_roots = plain;
            by_roots.sort_by_cached_key(|nth| self.roots(&search.from, &frames[*nth]));
            let mut others = Vec::<(Vec<_>, Vec<_>, _)>::new();
            if has_other_orders {
                for other in &search.other_orders {
                    let by = other.by.iter().map(|by| SortKey {
                        by: by.clone(),
                        descending: false,
                        nulls_first: false,
                    });
                    others.push((
                        by_roots.clone(),
                        keys.iter().cloned().chain(by).collect(),
                        &other.plan,
                    ));
                }
                others.push((
                    by_roots.clone(),
                    keys.to_vec(),
                    &search.other_orders[0].plan,
                ));
            }
            if may_go_backwards {
                by_roots.reverse();
                others.push((by_roots, keys.to_vec(), &PlanTaken::Backwards));
            }
            for (found, keys, plan) in others {
                let rows = self.sorted(&frames, found, &keys)?;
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

    fn scan(&self, node: &Node, way: Way, frame: &mut Frame, sink: Sink<'_>) -> Flow {
        let mut offer = |frame: &mut Frame| {
            self.spend(1)?;
            if self.passes(node, frame)? {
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
                self.scan_table((*table, paths), (node, slots), way, frame, &mut offer)
            }
            Kind::Leaf(Leaf::Nested { id, may_rescan }, slots) => {
                let rows = if *may_rescan && way.rescans {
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
            Kind::Join(how, sides) => self.scan(&sides[0], way, frame, &mut |frame| {
                let mut has_partner = false;
                let way = Way {
                    follows_the_heap: way.follows_the_heap
                        && matches!(how, Joining::Inner | Joining::Left),
                    ..way
                };
                let flow = self.scan(&sides[1], way, frame, &mut |frame| {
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

    fn passes(&self, node: &Node, frame: &[Value]) -> Result<bool> {
        let scope = self.scope(frame);
        let passes = scope.passes(&node.filter);
        // If one condition fails on a row that another leaves out, their order decides. A scout hears only of real tests.
        if passes != Ok(true) && !node.computing.is_empty() && !watch::is_on() {
            let outcome = |condition| scope.passes(std::slice::from_ref(condition));
            let mut pure = node.filter.iter().filter(|condition| is_pure(condition));
            if node
                .computing
                .iter()
                .any(|at| outcome(&node.filter[*at]).is_err())
                && pure.any(|condition| outcome(condition) == Ok(false))
            {
                self.approximate(Approximation::ConditionOrder);
            }
        }
        passes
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

    /// The places of these versions if the newest come first, as they can in the space of dead rows. `None` if they
    /// lie in the order in which they were written, or if no search with this filter could tell.
    fn reused_places(
        &self,
        (table, digest): (TableId, Option<u64>),
        (slots, filter): (&Range<usize>, &[Expr]),
        frame: &mut Frame,
    ) -> Result<Option<Vec<u32>>> {
        let Store::Live(live) = self.store else {
            return Ok(None);
        };
        let live = &mut *live.borrow_mut();
        let versions = || live.db.heaps.0[table].from(0, digest);
        let mut may_match = |version: &&Version| {
            self.snapshot.sees(version) && {
                load(frame, slots, &version.row, version.at);
                let mut pure = filter.iter().filter(|condition| is_pure(condition));
                pure.all(|condition| {
                    self.scope(frame).passes(std::slice::from_ref(condition)) != Ok(false)
                })
            }
        };
        let new = versions()
            .filter(|version| !version.is_of_set_up)
            .find(&mut may_match);
        let other = new.and_then(|new| {
            versions()
                .filter(|version| version.at != new.at)
                .find(may_match)
        });
        if other.is_none() {
            return Ok(None);
        }
        let is_reused = live
            .races
            .reuses_space(live.run.call.by, live.db.reuses_space);
        live.db.reuses_space = Some(is_reused);
        Ok(is_reused.then(|| {
            let (old, new): (Vec<_>, Vec<_>) = live.db.heaps.0[table]
                .from(0, digest)
                .partition(|version| version.is_of_set_up);
            new.iter()
                .rev()
                .chain(&old)
                .map(|version| version.at)
                .collect()
        }))
    }

    /// The values that a table's first conditions demand of its columns. Most rows are told apart by those alone.
    fn demands(
        &self,
        node: &Node,
        slots: &Range<usize>,
        frame: &[Value],
    ) -> SmallVec<[(usize, Value); 2]> {
        let demand = |condition: &Expr| {
            let Expr::Apply(Op::Compare(Comparison::EQUAL), sides, _) = condition else {
                return None;
            };
            let value = match &sides[1] {
                Expr::Value(value) => value,
                Expr::Param(nth) => &self.params[*nth],
                Expr::Slot(slot) if !slots.contains(slot) => &frame[*slot],
                _ => return None,
            };
            match sides[0] {
                Expr::Slot(slot) if slots.contains(&slot) => {
                    Some((slot - slots.start, value.clone()))
                }
                _ => None,
            }
        };
        match node.computing.is_empty() && !watch::is_on() {
            true => node.filter.iter().map_while(demand).collect(),
            false => SmallVec::new(),
        }
    }

    fn scan_table(
        &self,
        (table, paths): (TableId, &[Path]),
        (node, slots): (&Node, &Range<usize>),
        way: Way,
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
        // What SERIALIZABLE remembers of a search by an index needs the versions in their own order.
        let filter = (way.follows_the_heap && !(self.is_serializable && path.is_some()))
            .then_some(&node.filter[..]);
        let places =
            filter.map(|filter| self.reused_places((table, digest), (slots, filter), frame));
        let mut places = places.transpose()?.flatten().map(Vec::into_iter);
        let demands = self.demands(node, slots, frame);
        while let Some(version) = self.store.read(|db| {
            let heap = &db.heaps.0[table];
            match &mut places {
                Some(places) => {
                    self.next_of_interest(places.filter_map(|at| heap.get(at)), &demands)
                }
                None => self.next_of_interest(heap.from(from, digest), &demands),
            }
        })? {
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
            if is_seen && !misses(&version, &demands) {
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
        versions: impl Iterator<Item = &'v Version>,
        demands: &[(usize, Value)],
    ) -> Result<Option<Version>> {
        for version in
            versions.filter(|version| self.is_serializable || self.snapshot.sees(version))
        {
            let is_missed = misses(version, demands);
            self.spend(is_missed.into())?;
            if self.is_serializable || !is_missed {
                return Ok(Some(version.clone()));
            }
        }
        Ok(None)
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
        // A foreign key's statement sees more than its transaction, whose snapshot says who is concurrent.
        let snapshot = self.crosscheck.unwrap_or(self.snapshot);
        let mut live = self.store.live()?;
        if live.is_repeating {
            Ok(())
        } else {
            live.db
                .serializable
                .read(conn, change.filter(|stamp| !snapshot.includes(*stamp)))
        }
    }

    /// Goes on from an attempt to the row's newest version, and locks that. `None` if there is none to be had.
    pub(super) fn follow(&self, mut attempt: Attempt, claim: Claim) -> Result<Option<Tid>> {
        let claim = Claim {
            is_following: true,
            ..claim
        };
        loop {
            attempt = match attempt {
                Attempt::Got(tid) => return Ok(Some(tid)),
                Attempt::Updated(_) | Attempt::Deleted if self.keeps_its_snapshot => {
                    return Err(SERIALIZATION_FAILURE);
                }
                Attempt::Deleted | Attempt::Passed => return Ok(None),
                Attempt::Updated(next) => self
                    .act(|live, me| live.lock_row(me, next, claim))?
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

//! Which plans a locking search could get: the one for a large table with selective keys, and
//! those that MySQL's costs favour for the rows that there are now.
//!
//! The costs are MySQL's defaults for pages in memory. `tests/live/mysql_plans.rs` holds the
//! outcome against the server.

use smallvec::{SmallVec, smallvec};

use super::optimizer::{Chosen, Way};
use crate::servers::mysql::innodb::InnoDb;
use crate::servers::mysql::plan::join::{Join, Lookup, Route, Source};
use crate::servers::mysql::plan::path::Path;
use crate::servers::mysql::plan::ranges::{RangeKind, Ranges};

const PAGE: f64 = 0.25;
const ROW: f64 = 0.1;
/// What MySQL adds to a table scan when it weighs it against a range.
const SCAN_PENALTY: f64 = 2.1;
const ROWS_PER_PAGE: f64 = 200.0;
const BLOCKS_PER_PAGE: f64 = 4.0;
/// The share of rows that a condition is taken to leave.
const FILTERED: f64 = 0.3;
/// Join orders whose costs are within this factor are both possible: MySQL only estimates rows.
const JOIN_TOLERANCE: f64 = 1.1;
/// How many entries tell the rows that one key of an index has.
const SAMPLE: usize = 64;

pub fn possible_routes(db: &InnoDb, join: &Join, ranges: &[Vec<Option<Ranges>>]) -> Vec<Chosen> {
    let weighed: Vec<_> = join
        .routes
        .iter()
        .zip(ranges)
        .map(|(route, ranges)| weigh(db, route, ranges))
        .collect();
    let least = weighed
        .iter()
        .map(|(cost, _)| *cost)
        .fold(f64::INFINITY, f64::min);
    let mut routes: Vec<_> = (0..weighed.len())
        .filter(|route| db.takes_any_plan || weighed[*route].0 <= least * JOIN_TOLERANCE)
        .collect();
    // The plan for large tables stays possible, unless a cheaper one is as good for them.
    if join.routes[routes[0]].nominal_cost > join.routes[0].nominal_cost {
        routes.insert(0, 0);
    }
    let mut possible = Vec::new();
    for route in routes {
        let chosen = Chosen {
            route,
            lookups: weighed[route].1 as u32,
            materializes: false,
        };
        // Reading a subquery first costs about as much as weeding its duplicates out later.
        if join.routes[route].materialized > 0 {
            possible.push(Chosen {
                materializes: true,
                ..chosen
            });
        }
        possible.push(chosen);
    }
    possible
}

/// A route's cost, and the rows that its leading steps give.
fn weigh(db: &InnoDb, route: &Route, ranges: &[Option<Ranges>]) -> (f64, f64) {
    let (mut cost, mut rows, mut leading) = (0.0, 1.0, 1.0);
    let mut ranges = ranges.iter();
    for step in &route.steps {
        match &step.source {
            Source::Table(lookup) => {
                let (table, path) = (Table { db, lookup }, &lookup.access.paths[0]);
                let read = match ranges.next() {
                    Some(Some(ranges)) => table.count(path, ranges, usize::MAX),
                    _ if path.listed() > 0 => table.rows_per_key(path),
                    _ => table.rows(),
                };
                let by_index = if path.is_bounded() {
                    rows * table.equality_cost(read)
                } else {
                    f64::INFINITY
                };
                cost += by_index.min(table.scan_cost(rows));
                rows *= (read * FILTERED.powi(path.filter.len() as i32)).max(1.0);
            }
            Source::Derived(..) => cost += SCAN_PENALTY + rows * PAGE,
            Source::Optional(..) => {}
            Source::Materialized(inner, _) => {
                cost += weigh(db, &inner.routes[0], ranges.as_slice()).0 + rows * ROW
            }
        }
        if step.leads {
            leading = rows;
        }
    }
    (cost, leading)
}

pub struct Table<'a> {
    pub db: &'a InnoDb,
    pub lookup: &'a Lookup,
}

/// One of `Access::paths`, weighed.
#[derive(Clone, Copy)]
struct Candidate {
    nth: usize,
    rows: f64,
    cost: f64,
}

impl Table<'_> {
    fn rows(&self) -> f64 {
        self.db.counters[self.lookup.table].rows.max(1) as f64
    }

    fn pages(&self) -> f64 {
        self.db.pages(self.lookup.table)
    }

    /// Of fetching rows in the table's order, so that no block is read twice.
    fn sweep_cost(&self, rows: f64) -> f64 {
        let blocks = BLOCKS_PER_PAGE * self.pages();
        PAGE * blocks * (1.0 - (1.0 - 1.0 / blocks).powi(rows as i32))
    }

    /// Of reading it once, and matching each row with `outer` others.
    fn scan_cost(&self, outer: f64) -> f64 {
        PAGE * self.pages() + ROW * self.rows() * outer
    }

    /// The entries in some ranges, each of which counts for one at least. It stops near `most`.
    fn count(&self, path: &Path, ranges: &Ranges, most: usize) -> f64 {
        let mut count = 0;
        for range in ranges {
            let start = count;
            if range.kind != RangeKind::Unique {
                let mut at = &self.db[self.db.seek(path.index, &range.low)];
                while !at.is_end() && at.key < range.high && count < most {
                    (at, count) = (&self.db[at.next], count + 1);
                }
            }
            count = count.max(start + 1);
        }
        count as f64
    }

    fn rows_per_key(&self, path: &Path) -> f64 {
        if path.single_row {
            return 1.0;
        }
        let index = &self.db.schema.indexes[path.index];
        let entries = self
            .db
            .walk(path.index)
            .filter_map(|(_, entry)| entry.versions.last());
        let rows: Vec<_> = entries.take(SAMPLE).map(|version| &version.row).collect();
        let keys = 1 + rows
            .windows(2)
            .filter(|pair| index.differs(pair[0], pair[1], path.listed()))
            .count();
        (rows.len() as f64 / keys as f64).max(1.0)
    }

    /// Of finding the rows of one key, which are taken to lie on few pages.
    fn equality_cost(&self, rows: f64) -> f64 {
        PAGE * rows.min((self.rows() / 10.0).min(3.0 * self.pages()).max(2.0)) + ROW * rows
    }

    fn range_cost(&self, path: &Path, ranges: usize, rows: f64) -> f64 {
        let ranges = ranges as f64;
        let pages = if self.db.schema.indexes[path.index].clustered {
            if rows <= 2.0 {
                rows
            } else {
                ranges + rows / ROWS_PER_PAGE
            }
        } else if path.covering {
            2.0 * ranges - 1.0 + rows / ROWS_PER_PAGE
        } else {
            ranges + rows
        };
        PAGE * pages + ROW * rows
    }

    /// The plain way first. `ranges` are those of the union's sides, or else of the paths.
    pub fn ways(
        &self,
        ranges: &[Option<Ranges>],
        limit: Option<usize>,
        lookups: u32,
    ) -> SmallVec<[Way; 2]> {
        let access = &self.lookup.access;
        if !access.union.is_empty() {
            return self.ways_of_union(ranges);
        }
        if let Some(nth) = ranges
            .iter()
            .position(|ranges| ranges.as_ref().is_some_and(Ranges::is_empty))
        {
            return smallvec![Way::Path(nth)];
        }
        let candidates = self.candidates(ranges, limit);
        if self.db.takes_any_plan {
            return self.every_way(&candidates);
        }
        let by_cost = |left: &&Candidate, right: &&Candidate| {
            let index = |candidate: &Candidate| access.paths[candidate.nth].index;
            left.cost
                .total_cmp(&right.cost)
                .then(index(left).cmp(&index(right)))
        };
        let Some(best) = candidates.iter().min_by(by_cost) else {
            return smallvec![Way::Scan];
        };
        let (path, plain) = (&access.paths[best.nth], &access.paths[candidates[0].nth]);
        let mut ways: SmallVec<[Way; 2]> = smallvec![Way::Path(best.nth)];
        // The plan for a large table stays possible, unless the rows speak for one of its own class.
        let is_outdone = plain.selectivity <= path.selectivity && best.cost < candidates[0].cost;
        if best.nth != candidates[0].nth && !is_outdone {
            ways.insert(0, Way::Path(candidates[0].nth));
        }
        ways.extend(self.intersection(&candidates).filter(|_| best.rows > 1.0));

        let stops_early = path.ordered && limit.is_some_and(|limit| (limit as f64) < self.rows());
        let scan_pays = if !path.is_bounded() {
            // An index that only gives the order must pay for each row that it leads to.
            path.index != access.scan.index
                && self.rows() <= ROWS_PER_PAGE * limit.unwrap_or(usize::MAX) as f64
        } else if path.is_dependent() {
            !path.covering
                && self.scan_cost(lookups.into())
                    < f64::from(lookups) * self.equality_cost(self.rows_per_key(path))
        } else {
            !stops_early
                && self.scan_cost(1.0) + SCAN_PENALTY < best.cost
                && (!path.by_equality || self.scan_cost(1.0) < self.equality_cost(best.rows))
        };
        if access.may_scan && scan_pays {
            ways.push(Way::Scan);
        }
        ways
    }

    fn every_way(&self, candidates: &[Candidate]) -> SmallVec<[Way; 2]> {
        let access = &self.lookup.access;
        let mut ways: SmallVec<_> = candidates.iter().map(|side| Way::Path(side.nth)).collect();
        let merges =
            |side: &&Candidate| access.may_intersect && access.paths[side.nth].in_row_order;
        for first in candidates.iter().filter(merges) {
            let others = candidates
                .iter()
                .filter(merges)
                .filter(|second| second.nth != first.nth);
            ways.extend(others.map(|second| Way::Intersection(first.nth, second.nth)));
        }
        if access.may_scan || ways.is_empty() {
            ways.push(Way::Scan);
        }
        ways
    }

    fn ways_of_union(&self, ranges: &[Option<Ranges>]) -> SmallVec<[Way; 2]> {
        let access = &self.lookup.access;
        let counts = access
            .union
            .iter()
            .zip(ranges)
            .map(|(path, ranges)| Some(self.count(path, ranges.as_ref()?, usize::MAX)));
        let scan_pays = |rows| {
            let merge_cost = self.range_cost(&access.union[0], access.union.len(), rows);
            self.db.takes_any_plan || self.scan_cost(1.0) + SCAN_PENALTY < merge_cost
        };
        match counts.sum::<Option<f64>>() {
            None => smallvec![Way::Scan],
            Some(rows) if access.may_scan && scan_pays(rows) => smallvec![Way::Union, Way::Scan],
            Some(_) => smallvec![Way::Union],
        }
    }

    fn candidates(
        &self,
        ranges: &[Option<Ranges>],
        limit: Option<usize>,
    ) -> SmallVec<[Candidate; 2]> {
        let access = &self.lookup.access;
        let (mut candidates, mut most) = (SmallVec::<[Candidate; 2]>::new(), usize::MAX);
        let is_bounded_in_order = access
            .paths
            .iter()
            .any(|path| path.is_bounded() && path.ordered);
        // With a LIMIT and no rival, a long range need not be counted.
        if let (Some(limit), [only]) = (limit, &access.paths[..])
            && only.ordered
            && (limit as f64) < self.rows()
        {
            most = limit;
        }
        for (nth, (path, ranges)) in access.paths.iter().zip(ranges).enumerate() {
            let rows = match ranges {
                Some(ranges) if path.is_bounded() => self.count(path, ranges, most),
                Some(_) if nth == 0 || !is_bounded_in_order => self.rows(),
                _ => continue,
            };
            // An index with many times the rows of another cannot win, however many they are.
            most = most.min(SAMPLE + 4 * rows as usize);
            candidates.push(Candidate {
                nth,
                rows,
                cost: 0.0,
            });
        }
        let matches = candidates
            .iter()
            .map(|candidate| candidate.rows)
            .fold(f64::INFINITY, f64::min);
        for Candidate { nth, rows, cost } in &mut candidates {
            let path = &access.paths[*nth];
            let read = match limit {
                Some(limit) if access.sorts && path.ordered && !path.is_bounded() => {
                    rows.min(limit as f64 * *rows / matches)
                }
                _ => *rows,
            };
            *cost = self.range_cost(path, ranges[*nth].as_ref().map_or(1, Ranges::len), read);
        }
        candidates
    }

    /// Of the two indexes with the fewest entries, if the second leaves some rows out.
    fn intersection(&self, candidates: &[Candidate]) -> Option<Way> {
        let access = Some(&self.lookup.access).filter(|access| access.may_intersect)?;
        let mut sides: Vec<_> = candidates
            .iter()
            .filter(|side| access.paths[side.nth].in_row_order)
            .collect();
        sides.sort_by(|left, right| left.rows.total_cmp(&right.rows));
        let leading =
            |side: &Candidate| self.db.schema.indexes[access.paths[side.nth].index].parts[0].column;
        let first = sides.first()?;
        let second = sides.iter().find(|side| leading(side) != leading(first))?;
        let both = (first.rows * second.rows / self.rows()).floor();
        let pays = PAGE + self.sweep_cost(both) < self.sweep_cost(first.rows);
        let is_narrowest = candidates.iter().all(|other| other.rows >= first.rows);
        (pays && is_narrowest).then_some(Way::Intersection(first.nth, second.nth))
    }
}

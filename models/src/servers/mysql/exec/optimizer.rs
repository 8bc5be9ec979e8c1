//! Chooses among the plans that a locking statement could get, and says which it took.

use smallvec::SmallVec;

use super::PlanTaken;
use super::cost::{Table, possible_routes};
use super::{Exec, Result};
use crate::Approximation;
use crate::servers::mysql::Value;
use crate::servers::mysql::plan::access::Access;
use crate::servers::mysql::plan::join::{Join, Lookup, Route, Source};
use crate::servers::mysql::plan::schema::Schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    /// One of `Access::paths`.
    Path(usize),
    Scan,
    Union,
    /// Of two of `Access::paths`.
    Intersection(usize, usize),
}

impl Way {
    pub fn reads_all(self, access: &Access) -> bool {
        match self {
            Way::Path(nth) => !access.paths[nth].is_bounded(),
            Way::Scan => true,
            Way::Union | Way::Intersection(..) => false,
        }
    }
}

/// The order of a join's tables.
#[derive(Clone, Copy, Hash)]
pub struct Chosen {
    pub route: usize,
    /// How often the inner tables are expected to be searched.
    pub lookups: u32,
    /// See `Route::materialized`.
    pub materializes: bool,
}

pub(super) fn address<T>(subject: &T) -> usize {
    std::ptr::from_ref(subject).addr()
}

impl Exec<'_> {
    pub(super) fn choose_way(
        &self,
        lookup: &Lookup,
        limit: Option<usize>,
        outer_rows: Option<u32>,
        frame: &[Value],
    ) -> Result<Way> {
        let access = &lookup.access;
        let is_locking = self.locking(lookup).is_some();
        if is_locking && !access.paths[0].single_row {
            self.locks_a_range.set(true);
        }
        if access.is_settled() || !is_locking {
            return Ok(if access.union.is_empty() {
                Way::Path(0)
            } else {
                Way::Union
            });
        }
        if let Some(way) = self.ways.get(address(lookup)) {
            return Ok(way);
        }
        self.approximate(Approximation::Statistics);
        let paths = if access.union.is_empty() {
            &access.paths
        } else {
            &access.union
        };
        let ranges: SmallVec<[_; 2]> = paths
            .iter()
            .map(|path| path.ranges(self.schema, &self.scope(frame)))
            .collect();
        let way = self.once(|live| {
            let ways = Table {
                db: live.db,
                lookup,
            }
            .ways(&ranges, limit, outer_rows.unwrap_or(1));
            Ok(ways[live
                .races
                .plan(ways.len(), &|nth| describe(self.schema, lookup, ways[nth]))])
        })?;
        self.ways.put(address(lookup), way);
        Ok(way)
    }

    pub(super) fn choose_route(&self, join: &Join, frame: &[Value]) -> Result<Chosen> {
        let steps = &join.routes[0].steps;
        if steps.iter().all(|step| step.leads) && join.routes.len() == 1
            || tables(&join.routes[0]).all(|lookup| self.locking(lookup).is_none())
        {
            return Ok(Chosen {
                route: 0,
                lookups: 1,
                materializes: false,
            });
        }
        if let Some(chosen) = self.routes.get(address(join)) {
            return Ok(chosen);
        }
        self.approximate(Approximation::Statistics);
        let constant_ranges = |lookup: &Lookup| {
            let path = Some(&lookup.access.paths[0])
                .filter(|path| path.is_bounded() && !path.is_dependent())?;
            path.ranges(self.schema, &self.scope(frame))
        };
        let ranges: Vec<Vec<_>> = join
            .routes
            .iter()
            .map(|route| tables(route).map(constant_ranges).collect())
            .collect();
        let chosen = self.once(|live| {
            let routes = possible_routes(live.db, join, &ranges);
            let name = |lookup: &Lookup| self.schema.tables[lookup.table].name.clone();
            let describe = |nth: usize| {
                PlanTaken::JoinOrder(tables(&join.routes[routes[nth].route]).map(name).collect())
            };
            Ok(routes[live.races.plan(routes.len(), &describe)])
        })?;
        self.routes.put(address(join), chosen);
        Ok(chosen)
    }
}

fn tables(route: &Route) -> impl Iterator<Item = &Lookup> {
    let steps = route.steps.iter().flat_map(|step| match &step.source {
        Source::Materialized(inner, _) => &inner.routes[0].steps,
        _ => std::slice::from_ref(step),
    });
    steps.filter_map(|step| match &step.source {
        Source::Table(lookup) => Some(lookup),
        Source::Derived(..) | Source::Optional(..) | Source::Materialized(..) => None,
    })
}

fn describe(schema: &Schema, lookup: &Lookup, way: Way) -> PlanTaken {
    let (table, access) = (schema.tables[lookup.table].name.clone(), &lookup.access);
    let paths = match way {
        Way::Scan => return PlanTaken::Scan(table),
        Way::Path(nth) => vec![&access.paths[nth]],
        Way::Union => access.union.iter().collect(),
        Way::Intersection(first, second) => vec![&access.paths[first], &access.paths[second]],
    };
    PlanTaken::Indexes(
        table,
        paths
            .iter()
            .map(|path| schema.indexes[path.index].name.clone())
            .collect(),
    )
}

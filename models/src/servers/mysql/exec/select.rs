//! SELECT: consistent reads, locking reads, and what is computed from the rows.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::scan::{Found, Mode, Scan};
use super::{Derived, count};
use crate::servers::mysql::innodb::entry::Sight;
use crate::servers::mysql::innodb::transaction::TrxId;
use crate::servers::mysql::innodb::{InnoDb, Stop};
use crate::servers::mysql::plan::access::Path;
use crate::servers::mysql::plan::ranges::Range;
use crate::servers::mysql::plan::{Plan, Search, Select};
use crate::servers::mysql::sql::collation::Collation;
use crate::servers::mysql::sql::eval::{Outcome, Scope, sort_order};
use crate::servers::mysql::sql::tree::{Aggregate, Arithmetic, Expr, Fold, IfLocked, Locking};
use crate::servers::mysql::sql::types::{Type, ordinal};
use crate::servers::mysql::{ErrorCode, Reply, Row, Rows, Value};

type Matches<'a> = SmallVec<[&'a [Value]; 16]>;

#[derive(Clone, Hash)]
pub struct Selecting {
    selects: Derived<&'static [Select]>,
    /// Inside a SERIALIZABLE transaction plain reads take shared locks.
    reads_lock: bool,
    subqueries: Vec<Outcome>,
    scan: Option<Scan>,
    found: SmallVec<[Row; 1]>,
}

impl Selecting {
    pub fn new(selects: &'static [Select], reads_lock: bool) -> Selecting {
        Selecting {
            selects: Derived(selects),
            reads_lock,
            subqueries: Vec::new(),
            scan: None,
            found: SmallVec::new(),
        }
    }

    fn locking(&self, select: &Select) -> Option<Locking> {
        let shared = Locking {
            exclusive: false,
            if_locked: IfLocked::Wait,
        };
        select.locking.or(self.reads_lock.then_some(shared))
    }

    pub fn locked_searches(&self) -> impl Iterator<Item = &Search> {
        (self.selects.0.iter())
            .filter(|select| self.locking(select).is_some())
            .filter_map(|select| select.search.as_ref())
    }

    pub fn needs_no_more_locks(&self, db: &InnoDb) -> bool {
        self.selects.0.len() == 1
            && self
                .scan
                .as_ref()
                .is_some_and(|scan| scan.is_at_only_row(db))
    }

    pub fn advance(
        &mut self,
        db: &mut InnoDb,
        trx: TrxId,
        scope: &Scope<'_>,
    ) -> Result<Reply, Stop> {
        loop {
            let select = &self.selects.0[self.subqueries.len()];
            let locking = self.locking(select);
            let scope = &Scope {
                subqueries: &self.subqueries,
                ..*scope
            };
            let rows = match (&select.search, locking) {
                (None, _) => read(db, select, None, scope),
                (Some(search), None) => {
                    let (path, ranges) = search.access.open(db.schema, scope);
                    // A WHERE clause that nothing can meet reads nothing, and makes no snapshot.
                    let reads = !ranges.is_empty() && wanted(select, path, scope)? > 0;
                    let sight = if reads {
                        db.sight(trx)
                    } else {
                        Sight::COMMITTED
                    };
                    read(db, select, Some((path, &ranges, sight)), scope)
                }
                (
                    Some(search),
                    Some(Locking {
                        exclusive,
                        if_locked,
                    }),
                ) => {
                    let scan = self.scan.get_or_insert_with(|| {
                        let (path, ranges) = search.access.open(db.schema, scope);
                        Scan::new(
                            path,
                            ranges,
                            Mode {
                                exclusive,
                                if_locked,
                                semi_consistent: false,
                            },
                        )
                    });
                    let wanted = wanted(select, scan.path(), scope)?;
                    while self.found.len() < wanted
                        && let Some(Found(row, _)) = scan.next(db, trx, scope)?
                    {
                        self.found.push(row);
                    }
                    let matches = self.found.iter().map(|row| &**row).collect();
                    let rows = finish(db, select, scan.path().ordered, matches, scope);
                    self.scan = None;
                    self.found.clear();
                    rows
                }
            };
            if self.subqueries.len() + 1 == self.selects.0.len() {
                return Ok(Reply::Rows(rows?));
            }
            self.subqueries.push(scalar(select, rows));
        }
    }
}

/// Answers a SELECT from committed data, whatever locks it asks for.
pub fn peek(db: &InnoDb, plan: &Plan, scope: &Scope<'_>) -> Option<Result<Rows, ErrorCode>> {
    let Plan::Select(selects) = plan else {
        return None;
    };
    let (outermost, inner) = selects.split_last()?;
    let read = |select: &Select, subqueries: &[Outcome]| {
        let scope = &Scope {
            subqueries,
            ..*scope
        };
        let opened = (select.search.as_ref()).map(|search| search.access.open(db.schema, scope));
        let source = opened
            .as_ref()
            .map(|(path, ranges)| (*path, &ranges[..], Sight::COMMITTED));
        read(db, select, source, scope)
    };
    let mut subqueries = SmallVec::<[Outcome; 4]>::new();
    for select in inner {
        subqueries.push(scalar(select, read(select, &subqueries)));
    }
    Some(read(outermost, &subqueries))
}

fn scalar(select: &Select, rows: Result<Rows, ErrorCode>) -> Outcome {
    match &rows?[..] {
        rows if select.exists => Ok((!rows.is_empty()).into()),
        [] => Ok(Value::Null),
        [row] => Ok(row[0].clone()),
        _ => Err(ErrorCode::SUBQUERY_ROWS),
    }
}

/// After how many matching rows the search can stop.
fn wanted(select: &Select, path: &Path, scope: &Scope<'_>) -> Result<usize, ErrorCode> {
    Ok(match count(select.limit.as_ref(), scope)? {
        Some(0) => 0,
        _ if select.first_row_only && path.ordered => 1,
        Some(limit) if path.ordered && select.aggregates.is_empty() => {
            limit.saturating_add(count(select.offset.as_ref(), scope)?.unwrap_or(0))
        }
        _ => usize::MAX,
    })
}

/// A read that takes no locks, and so never waits.
fn read(
    db: &InnoDb,
    select: &Select,
    source: Option<(&Path, &[Range], Sight)>,
    scope: &Scope<'_>,
) -> Result<Rows, ErrorCode> {
    let mut matches = Matches::new();
    let Some((path, ranges, sight)) = source else {
        matches.extend(scope.passes(&select.guard)?.then_some(&[][..]));
        return finish(db, select, true, matches, scope);
    };
    let wanted = wanted(select, path, scope)?;
    let in_entry = path.covering || db.schema.indexes[path.index].clustered;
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
        while low != high && matches.len() < wanted {
            let entry = if path.backward {
                high = db[high].previous;
                &db[high]
            } else {
                let entry = &db[low];
                low = entry.next;
                entry
            };
            let row = entry.seen(sight).and_then(|row| {
                if in_entry {
                    Some(row)
                } else {
                    db[entry.home].seen(sight)
                }
            });
            if let Some(row) = row
                && (path.filter.is_empty() || scope.on(row).passes(&path.filter)?)
            {
                matches.push(row);
            }
        }
    }
    finish(db, select, path.ordered, matches, scope)
}

fn finish(
    db: &InnoDb,
    select: &Select,
    ordered: bool,
    mut matches: Matches<'_>,
    scope: &Scope<'_>,
) -> Result<Rows, ErrorCode> {
    let mut aggregates = SmallVec::<[Value; 2]>::new();
    for (aggregate, collations) in &select.aggregates {
        aggregates.push(fold(aggregate, collations, &matches, scope)?);
    }
    if !aggregates.is_empty() {
        matches = Matches::from_slice(&[&[]]);
    } else if let (Some(search), false) = (&select.search, ordered) {
        sort(db, search, &mut matches, |row| row, scope)?;
    }
    let scope = Scope {
        aggregates: &aggregates,
        ..*scope
    };
    let project = |row: &[Value]| {
        let mut values = SmallVec::<[Value; 4]>::new();
        for item in &select.items {
            values.push(scope.on(row).value(item)?);
        }
        Ok(Row::from(&values[..]))
    };
    (matches.iter().copied())
        .skip(count(select.offset.as_ref(), &scope)?.unwrap_or(0))
        .take(count(select.limit.as_ref(), &scope)?.unwrap_or(usize::MAX))
        .map(project)
        .collect()
}

/// Sorts by ORDER BY. Rows that tie keep the order of the index.
pub fn sort<T: Clone>(
    db: &InnoDb,
    search: &Search,
    items: &mut [T],
    row: impl Fn(&T) -> &[Value],
    scope: &Scope<'_>,
) -> Result<(), ErrorCode> {
    let columns = &db.schema.tables[search.table].columns;
    let mut keyed = Vec::with_capacity(items.len());
    for item in items.iter() {
        let mut keys = SmallVec::<[Value; 2]>::new();
        for (order, _) in &search.order {
            let value = scope.on(row(item)).value(&order.by)?;
            keys.push(match order.by {
                Expr::Field(at) if let Type::Enum(members) = &columns[at].kind => {
                    ordinal(members, &value).map(|rank| rank as i64).into()
                }
                _ => value,
            });
        }
        keyed.push((keys, item.clone()));
    }
    keyed.sort_by(|(left, _), (right, _)| {
        let by_key = search.order.iter().zip(left.iter().zip(right));
        let mut orderings = by_key.map(|((order, collation), (left, right))| {
            let ordering = sort_order(left, right, *collation);
            if order.descending {
                ordering.reverse()
            } else {
                ordering
            }
        });
        orderings
            .find(|ordering| ordering.is_ne())
            .unwrap_or(Ordering::Equal)
    });
    for (place, (_, item)) in items.iter_mut().zip(keyed) {
        *place = item;
    }
    Ok(())
}

fn fold(
    aggregate: &Aggregate,
    collations: &[Collation],
    rows: &[&[Value]],
    scope: &Scope<'_>,
) -> Outcome {
    if aggregate.args.is_empty() {
        return Ok(Value::Int(rows.len() as i64));
    }
    let mut tuples = Vec::with_capacity(rows.len());
    for row in rows {
        let values = aggregate.args.iter().map(|arg| scope.on(row).value(arg));
        let tuple: SmallVec<[Value; 2]> = values.collect::<Result<_, _>>()?;
        tuples.extend((!tuple.iter().any(Value::is_null)).then_some(tuple));
    }
    let compare = |left: &[Value], right: &[Value]| {
        let mut orderings =
            (0..left.len()).map(|at| sort_order(&left[at], &right[at], collations[at]));
        orderings
            .find(|ordering| ordering.is_ne())
            .unwrap_or(Ordering::Equal)
    };
    if aggregate.distinct {
        tuples.sort_by(|left, right| compare(left, right));
        tuples.dedup_by(|left, right| compare(left, right).is_eq());
    }
    let total = Value::Int(tuples.len() as i64);
    let first =
        |tuple: Option<&SmallVec<[Value; 2]>>| tuple.map_or(Value::Null, |tuple| tuple[0].clone());
    let sum = || {
        let zero = Value::Decimal(0.into());
        (tuples.iter()).try_fold(zero, |sum, tuple| {
            scope.calculate(Arithmetic::Add, &sum, &tuple[0])
        })
    };
    match aggregate.fold {
        Fold::Count => Ok(total),
        _ if tuples.is_empty() => Ok(Value::Null),
        Fold::Min => Ok(first(
            tuples.iter().min_by(|left, right| compare(left, right)),
        )),
        Fold::Max => Ok(first(
            tuples.iter().min_by(|left, right| compare(right, left)),
        )),
        Fold::Sum => sum(),
        Fold::Avg => scope.calculate(Arithmetic::Divide, &sum()?, &total),
    }
}

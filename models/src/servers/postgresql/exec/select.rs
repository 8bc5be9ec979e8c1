//! Groups, sorts, locks and limits the rows of a SELECT.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use super::super::functions::{add, divide};
use super::super::plan::select::{Aggregation, Grouping, Select, SortKey};
use super::super::row_locks::{Claim, Purpose};
use super::super::rows::order;
use super::super::types::{list, string};
use super::search::{Frame, GO_ON, load, place};
use super::{Exec, Result};
use crate::sql::collation::Collation;
use crate::sql::eval::{Host, Outcome, Values};
use crate::sql::sqlstate::{NEGATIVE_LIMIT, NEGATIVE_OFFSET};
use crate::sql::tree::{Expr, Fold, Ranking};
use crate::sql::{Decimal, ErrorCode, Rows, Value, limits};

/// Values that are equal as GROUP BY and DISTINCT see it.
struct Key(Values);

impl Ord for Key {
    fn cmp(&self, other: &Key) -> Ordering {
        order(&self.0, &other.0)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Key) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Key) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key {}

/// What has come of locking the rows of a frame.
enum Locked {
    AsFound,
    Changed(Frame),
    DropsOut,
}

/// What an aggregate has been given: each row's arguments, and then its sort keys.
#[derive(Clone, Default)]
struct Inputs {
    rows: Vec<Values>,
    /// Those of `count(*)`.
    count: i64,
}

fn compare(keys: &[SortKey], left: &[Value], right: &[Value]) -> Ordering {
    let mut each =
        keys.iter()
            .zip(left.chunks(1).zip(right.chunks(1)))
            .map(
                |(key, (left, right))| match (left[0].is_null(), right[0].is_null()) {
                    (false, false) if key.descending => order(right, left),
                    (false, false) => order(left, right),
                    (left, right) if key.nulls_first => right.cmp(&left),
                    (left, right) => left.cmp(&right),
                },
            );
    each.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// Tells the host of the values that have put one list of keys before another.
fn heed_order(host: &dyn Host, left: &[Value], right: &[Value]) {
    if let Some((left, right)) = left.iter().zip(right).find(|(left, right)| left != right) {
        host.compares(left, right, Collation::EXACT);
    }
}

fn fold(host: &dyn Host, aggregation: &Aggregation, Inputs { mut rows, count }: Inputs) -> Outcome {
    let width = aggregation.args.len();
    let key = |row: &Values| Key(row[width - 1..width].into());
    rows.retain(|row| aggregation.fold == Fold::Array || !row[0].is_null());
    if aggregation.is_distinct {
        rows.sort_by_cached_key(key);
        rows.dedup_by_key(|row| key(row));
    }
    rows.sort_by(|left, right| compare(&aggregation.order, &left[width..], &right[width..]));
    let is_list = matches!(aggregation.fold, Fold::Array | Fold::Concat { .. });
    if is_list && (aggregation.is_distinct || !aggregation.order.is_empty()) {
        let from = if aggregation.order.is_empty() {
            width - 1
        } else {
            width
        };
        for pair in rows.windows(2) {
            heed_order(host, &pair[0][from..], &pair[1][from..]);
        }
    }
    let extreme = |best: Option<&Values>| {
        let best = best.expect("there is a row");
        for row in &rows {
            heed_order(host, &best[width - 1..width], &row[width - 1..width]);
        }
        best[0].clone()
    };
    let values = rows.iter().map(|row| &row[0]);
    let sum = || {
        values
            .clone()
            .skip(1)
            .try_fold(rows[0][0].clone(), |sum, value| add(&sum, value))
    };
    Ok(match &aggregation.fold {
        Fold::Count => (count + rows.len() as i64).into(),
        _ if rows.is_empty() => Value::Null,
        Fold::Sum => sum()?,
        Fold::Avg if matches!(rows[0][0], Value::Double(_)) => {
            divide(&sum()?, &Value::from_double(rows.len() as f64).into())?
        }
        Fold::Avg => divide(
            &sum()?,
            &Value::Decimal(Decimal::new(rows.len() as i128, 0)),
        )?,
        Fold::Min => extreme(rows.iter().min_by_key(|row| key(row))),
        Fold::Max => extreme(rows.iter().max_by_key(|row| key(row))),
        Fold::Concat { separator } => values
            .map(string)
            .collect::<Vec<_>>()
            .join(separator)
            .as_str()
            .into(),
        Fold::Array => list(values.cloned()),
        Fold::Number(_) => return Err(ErrorCode::UNSUPPORTED),
    })
}

impl Exec<'_, '_> {
    pub(super) fn select(&self, select: &Select, frame: &mut Frame, rows: &mut Rows) -> Result {
        let count = |count: &Option<Expr>, error| match count
            .as_ref()
            .map(|count| self.scope(frame).value(count))
            .transpose()?
        {
            Some(Value::Int(count)) => usize::try_from(count).map(Some).or(Err(error)),
            _ => Ok(None),
        };
        let mut skipped = count(&select.offset, NEGATIVE_OFFSET)?.unwrap_or(0);
        let mut wanted = count(&select.limit, NEGATIVE_LIMIT)?.unwrap_or(usize::MAX);
        if wanted == 0 {
            return Ok(());
        }
        let mut seen = BTreeSet::new();
        let mut emit = |frame: &mut Frame| {
            if !select.distinct.is_empty()
                && !seen.insert(Key(self.scope(frame).values(&select.distinct)?))
            {
                return GO_ON;
            }
            // A call with an effect runs before its row is locked, and again if the row has changed.
            let mut items = self.scope(frame).values(&select.items)?;
            match self.lock(select, frame)? {
                Locked::DropsOut => return GO_ON,
                Locked::Changed(frame) => items = self.scope(&frame).values(&select.items)?,
                Locked::AsFound => {}
            }
            if skipped > 0 {
                skipped -= 1;
                return GO_ON;
            }
            self.spend(limits::steps_to_copy(&items))?;
            rows.push(items.into_iter().collect());
            wanted -= 1;
            Ok(if wanted == 0 {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        };
        let mut frames = match &select.grouping {
            None if select.windows.is_empty() => {
                return self.search(&select.search, &select.order, frame, &mut emit);
            }
            None => {
                let mut frames = Vec::new();
                self.search(&select.search, &[], frame, &mut |frame| {
                    self.spend(limits::steps_to_copy(frame))?;
                    frames.push(frame.clone());
                    GO_ON
                })?;
                frames
            }
            Some(grouping) => self.groups(select, grouping, frame)?,
        };
        let mut sequence: Vec<_> = (0..frames.len()).collect();
        for window in &select.windows {
            sequence = self.number(window, &mut frames)?;
        }
        for nth in self.sorted(&frames, sequence, &select.order)? {
            if emit(&mut frames[nth])?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn lock(&self, select: &Select, frame: &Frame) -> Result<Locked> {
        let mut newer = Vec::new();
        for lock in &select.locks {
            let tid = place(frame, lock.table, &lock.slots);
            let claim = Claim {
                mode: lock.mode,
                if_locked: lock.if_locked,
                purpose: Purpose::Read,
                is_following: false,
            };
            let attempt = self.act(|live, me| live.lock_row(me, tid, claim))?;
            match self.follow(attempt.attempt(), claim)? {
                None => return Ok(Locked::DropsOut),
                Some(newest) => newer.extend((newest != tid).then_some((lock, newest))),
            }
        }
        if newer.is_empty() {
            return Ok(Locked::AsFound);
        }
        // The search goes on with the rows that it had.
        let mut changed = frame.clone();
        newer
            .into_iter()
            .for_each(|(lock, tid)| load(&mut changed, &lock.slots, &self.row(tid), tid.at));
        let passes = self.recheck(&select.search.from, &mut changed)?;
        Ok(if passes {
            Locked::Changed(changed)
        } else {
            Locked::DropsOut
        })
    }

    /// A stable sort of the places of frames.
    pub(super) fn sorted(
        &self,
        frames: &[Frame],
        mut places: Vec<usize>,
        keys: &[SortKey],
    ) -> Result<Vec<usize>> {
        if !keys.is_empty() && places.len() > 1 {
            let values = frames
                .iter()
                .map(|frame| self.scope(frame).values(keys.iter().map(|key| &key.by)));
            let values: Vec<_> = values.collect::<Result<_>>()?;
            places.sort_by(|left, right| compare(keys, &values[*left], &values[*right]));
            for pair in places.windows(2) {
                heed_order(self, &values[pair[0]], &values[pair[1]]);
            }
        }
        Ok(places)
    }

    fn groups(
        &self,
        select: &Select,
        grouping: &Grouping,
        frame: &mut Frame,
    ) -> Result<Vec<Frame>> {
        let new_group = |frame: &Frame| {
            (
                frame.clone(),
                vec![Inputs::default(); grouping.aggregations.len()],
            )
        };
        let mut groups = BTreeMap::from_iter(
            grouping
                .keys
                .is_empty()
                .then(|| (Key(Values::new()), new_group(frame))),
        );
        self.search(&select.search, &[], frame, &mut |frame| {
            let scope = self.scope(frame);
            let (_, inputs) = groups
                .entry(Key(scope.values(&grouping.keys)?))
                .or_insert_with(|| new_group(frame));
            for (aggregation, inputs) in grouping.aggregations.iter().zip(inputs) {
                match (scope.passes(&aggregation.filter)?, &aggregation.args[..]) {
                    (false, _) => {}
                    (true, []) => inputs.count += 1,
                    (true, args) => inputs.rows.push(
                        scope.values(
                            args.iter()
                                .chain(aggregation.order.iter().map(|key| &key.by)),
                        )?,
                    ),
                }
            }
            GO_ON
        })?;
        let mut frames = Vec::new();
        for (mut frame, inputs) in groups.into_values() {
            for (aggregation, inputs) in grouping.aggregations.iter().zip(inputs) {
                frame[aggregation.slot] = fold(self, aggregation, inputs)?;
            }
            if self.scope(&frame).passes(&grouping.having)? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    /// Gives each frame its rank, and returns the order in which it did.
    fn number(&self, window: &Aggregation, frames: &mut [Frame]) -> Result<Vec<usize>> {
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for nth in self.sorted(frames, (0..frames.len()).collect(), &window.order)? {
            partitions
                .entry(Key(self.scope(&frames[nth]).values(&window.args)?))
                .or_default()
                .push(nth);
        }
        for members in partitions.values() {
            let (mut last, mut rank) = (None, 0);
            for (position, nth) in (1..).zip(members) {
                let key = Some(Key(self
                    .scope(&frames[*nth])
                    .values(window.order.iter().map(|key| &key.by))?));
                rank = match (&window.fold, key == last) {
                    (Fold::Number(Ranking::Rank | Ranking::DenseRank), true) => rank,
                    (Fold::Number(Ranking::DenseRank), false) => rank + 1,
                    _ => position,
                };
                (frames[*nth][window.slot], last) = (Value::Int(rank), key);
            }
        }
        Ok(partitions.into_values().flatten().collect())
    }
}

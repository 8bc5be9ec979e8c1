//! GROUP BY and aggregates.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::join::{Emit, Pass};
use super::select::{sort, sort_values};
use super::{Exec, Flow, Result};
use crate::servers::mysql::plan::join::Join;
use crate::servers::mysql::plan::select::{Aggregation, Grouping};
use crate::servers::mysql::{ErrorCode, Json, Value};
use crate::sql::Decimal;
use crate::sql::collation::{Collation, Key};
use crate::sql::eval::{Outcome, Scope, Values};
use crate::sql::limits;
use crate::sql::tree::{Arithmetic, Expr, Fold};

struct Group {
    /// The frame of its first row. Without GROUP BY no column of that is read.
    frame: Vec<Value>,
    totals: SmallVec<[Total; 1]>,
}

/// An aggregate so far.
#[derive(Default)]
struct Total {
    count: i64,
    value: Value,
    met: BTreeSet<Key>,
    pieces: Vec<(Values, String)>,
}

impl Exec<'_> {
    /// Puts each group's first row and its aggregates in the frame, in the order that they were met.
    pub(super) fn each_group(
        &self,
        join: &'static Join,
        grouping: &Grouping,
        frame: &mut [Value],
        pass: &Pass,
        emit: Emit<'_>,
    ) -> Result<Flow> {
        let new_group = |frame: &[Value]| Group {
            frame: frame.to_vec(),
            totals: grouping
                .aggregations
                .iter()
                .map(|_| Total::default())
                .collect(),
        };
        let (mut groups, mut places) = (SmallVec::<[Group; 1]>::new(), BTreeMap::new());
        if grouping.keys.is_empty() {
            groups.push(new_group(&[]));
        }
        self.join(join, frame, pass, &mut |frame| {
            let scope = self.scope(frame);
            let mut place = 0;
            if !grouping.keys.is_empty() {
                let values = scope.values(grouping.keys.iter().map(|(key, _)| key))?;
                let known = groups.len();
                place = *places
                    .entry(identity(&values, &grouping.keys))
                    .or_insert_with(|| {
                        groups.push(new_group(frame));
                        groups.len() - 1
                    });
                if place == known {
                    self.keep(frame)?;
                }
            }
            for (total, aggregation) in groups[place].totals.iter_mut().zip(&grouping.aggregations)
            {
                total.add(aggregation, &scope, !grouping.keys.is_empty())?;
            }
            Ok(if pass.ordered.get() {
                Flow::Enough
            } else {
                Flow::Next
            })
        })?;
        for group in groups {
            frame[..group.frame.len()].clone_from_slice(&group.frame);
            for (total, aggregation) in group.totals.into_iter().zip(&grouping.aggregations) {
                frame[aggregation.slot] = total.result(
                    aggregation,
                    &self.scope(&[]),
                    self.settings.group_concat_bytes,
                )?;
            }
            if emit(frame)? == Flow::Enough {
                return Ok(Flow::Enough);
            }
        }
        Ok(Flow::Next)
    }
}

fn identity(values: &[Value], of: &[(Expr, Collation)]) -> Key {
    let mut key = Key::new();
    for (value, (_, collation)) in values.iter().zip(of) {
        value.identify(*collation, &mut key);
    }
    key
}

/// A temporary table keeps only the digits that a number shows.
pub(super) fn store_temporarily(number: &mut Decimal, scope: &Scope<'_>) {
    let shown = number.settled();
    if shown.key().ne(number.key()) {
        scope.host.rounds();
    }
    *number = shown;
}

impl Total {
    /// The totals of groups are kept in a temporary table, which `rounds`.
    fn add(&mut self, aggregation: &Aggregation, scope: &Scope<'_>, rounds: bool) -> Result<()> {
        let Some((_, collation)) = aggregation.args.first() else {
            self.count += 1;
            return Ok(());
        };
        let mut values = scope.values(aggregation.args.iter().map(|(arg, _)| arg))?;
        match &mut values[0] {
            value if aggregation.fold == Fold::Array => *value = Json::of(value).into(),
            Value::Decimal(decimal) if rounds || aggregation.distinct => {
                store_temporarily(decimal, scope)
            }
            _ => {}
        }
        if values.iter().any(Value::is_null)
            || aggregation.distinct && !self.met.insert(identity(&values, &aggregation.args))
        {
            return Ok(());
        }
        if aggregation.distinct || matches!(aggregation.fold, Fold::Concat { .. } | Fold::Array) {
            scope.host.spend(limits::steps_to_copy(&values))?;
        }
        if matches!(aggregation.fold, Fold::Min | Fold::Max) {
            scope.host.orders(&values[0], *collation);
        }
        self.count += 1;
        let beats = |wanted: Ordering| {
            self.count == 1 || values[0].sort_order(&self.value, *collation) == wanted
        };
        match aggregation.fold {
            Fold::Min if beats(Ordering::Less) => self.value = values[0].clone(),
            Fold::Max if beats(Ordering::Greater) => self.value = values[0].clone(),
            Fold::Count | Fold::Min | Fold::Max | Fold::Number(_) => {}
            Fold::Array => self.pieces.push((values, String::new())),
            Fold::Sum | Fold::Avg => {
                let sum = if self.count == 1 {
                    &Value::Decimal(0.into())
                } else {
                    &self.value
                };
                self.value =
                    scope
                        .context(*collation)
                        .calculate(Arithmetic::Add, false, sum, &values[0])?;
            }
            Fold::Concat { .. } => {
                let text = values
                    .iter()
                    .filter_map(Value::to_text)
                    .map(String::from)
                    .collect();
                // With no order of its own, DISTINCT sorts by the values.
                let keys = if aggregation.order.is_empty() {
                    values
                } else {
                    sort_values(&aggregation.order, scope)?
                };
                self.pieces.push((keys, text));
            }
        }
        Ok(())
    }

    fn result(
        mut self,
        aggregation: &Aggregation,
        scope: &Scope<'_>,
        concat_bytes: usize,
    ) -> Outcome {
        let cx = scope.context(Collation::default());
        match &aggregation.fold {
            Fold::Count | Fold::Number(_) => Ok(Value::Int(self.count)),
            _ if self.count == 0 => Ok(Value::Null),
            Fold::Min | Fold::Max | Fold::Sum => Ok(self.value),
            Fold::Avg => cx.calculate(
                Arithmetic::Divide,
                false,
                &self.value,
                &Value::Int(self.count),
            ),
            Fold::Array => Ok(Json::Array(
                self.pieces
                    .iter()
                    .map(|(values, _)| Json::of(&values[0]))
                    .collect(),
            )
            .into()),
            Fold::Concat { separator } => {
                if aggregation.distinct && aggregation.order.is_empty() {
                    self.pieces.sort_by(|(left, _), (right, _)| {
                        left[0].sort_order(&right[0], aggregation.args[0].1)
                    });
                }
                sort(&aggregation.order, &mut self.pieces);
                let pieces: Vec<_> = self.pieces.into_iter().map(|(_, text)| text).collect();
                scope
                    .host
                    .spend(limits::steps_to_read(&separator.clone().into()) * pieces.len())?;
                let text = pieces.join(separator);
                let kept = text[..text.floor_char_boundary(concat_bytes)].into();
                if text.len() > concat_bytes {
                    cx.warn(ErrorCode::CUT_BY_GROUP_CONCAT, kept)
                } else {
                    Ok(kept)
                }
            }
        }
    }
}

//! GROUP BY and aggregates.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::join::{Emit, Pass};
use super::select::{sort, sort_values};
use super::{Exec, Flow, Result};
use crate::servers::mysql::Value;
use crate::servers::mysql::plan::join::Join;
use crate::servers::mysql::plan::select::{Aggregation, Grouping};
use crate::servers::mysql::sql::collation::{Collation, Key};
use crate::servers::mysql::sql::eval::{Outcome, Scope, Values, sort_order};
use crate::servers::mysql::sql::limits;
use crate::servers::mysql::sql::tree::{Arithmetic, Expr, Fold};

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
                total.add(aggregation, &scope)?;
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
                frame[aggregation.slot] = total.result(aggregation, &self.scope(&[]))?;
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

impl Total {
    fn add(&mut self, aggregation: &Aggregation, scope: &Scope<'_>) -> Result<()> {
        let Some((_, collation)) = aggregation.args.first() else {
            self.count += 1;
            return Ok(());
        };
        let values = scope.values(aggregation.args.iter().map(|(arg, _)| arg))?;
        if values.iter().any(Value::is_null)
            || aggregation.distinct && !self.met.insert(identity(&values, &aggregation.args))
        {
            return Ok(());
        }
        if aggregation.distinct || matches!(aggregation.fold, Fold::Concat { .. }) {
            scope.host.spend(limits::steps_to_copy(&values))?;
        }
        self.count += 1;
        let beats = |wanted: Ordering| {
            self.count == 1 || sort_order(&values[0], &self.value, *collation) == wanted
        };
        match aggregation.fold {
            Fold::Min if beats(Ordering::Less) => self.value = values[0].clone(),
            Fold::Max if beats(Ordering::Greater) => self.value = values[0].clone(),
            Fold::Count | Fold::Min | Fold::Max => {}
            Fold::Sum | Fold::Avg => {
                self.value = scope.calculate(
                    Arithmetic::Add,
                    &Value::Decimal(self.value.number()),
                    &values[0],
                )?;
            }
            Fold::Concat { .. } => {
                let text = values
                    .iter()
                    .filter_map(Value::to_text)
                    .map(String::from)
                    .collect();
                self.pieces
                    .push((sort_values(&aggregation.order, scope)?, text));
            }
        }
        Ok(())
    }

    fn result(mut self, aggregation: &Aggregation, scope: &Scope<'_>) -> Outcome {
        match &aggregation.fold {
            Fold::Count => Ok(Value::Int(self.count)),
            _ if self.count == 0 => Ok(Value::Null),
            Fold::Min | Fold::Max | Fold::Sum => Ok(self.value),
            Fold::Avg => scope.calculate(Arithmetic::Divide, &self.value, &Value::Int(self.count)),
            Fold::Concat { separator } => {
                sort(&aggregation.order, &mut self.pieces);
                let pieces: Vec<_> = self.pieces.into_iter().map(|(_, text)| text).collect();
                Ok(pieces.join(separator).as_str().into())
            }
        }
    }
}

//! ROW_NUMBER, RANK and DENSE_RANK.

use std::cmp::Ordering;

use super::select::{compare, sort_values};
use super::{Exec, Result};
use crate::servers::mysql::Value;
use crate::servers::mysql::plan::select::Aggregation;
use crate::sql::eval::Values;
use crate::sql::tree::{Fold, Ranking};

/// A row's partition, and its place in that.
type Keys = (Values, Values);

impl Exec<'_> {
    /// Puts each frame's number in it, and leaves them in the window's order.
    pub(super) fn number(
        &self,
        window: &Aggregation,
        frames: Vec<Vec<Value>>,
    ) -> Result<Vec<Vec<Value>>> {
        let mut rows = Vec::new();
        for frame in frames {
            let scope = self.scope(&frame);
            let keys = (
                scope.values(window.args.iter().map(|(by, _)| by))?,
                sort_values(&window.order, &scope)?,
            );
            rows.push((keys, frame));
        }
        let by_partition = |left: &Keys, right: &Keys| {
            let mut orders = (left.0.iter().zip(&right.0).zip(&window.args))
                .map(|((left, right), (_, collation))| left.sort_order(right, *collation));
            orders
                .find(|order| order.is_ne())
                .unwrap_or(Ordering::Equal)
        };
        let by_place = |left: &Keys, right: &Keys| compare(&window.order, &left.1, &right.1);
        rows.sort_by(|(left, _), (right, _)| {
            by_partition(left, right).then_with(|| by_place(left, right))
        });
        for partition in
            rows.chunk_by_mut(|(left, _), (right, _)| by_partition(left, right).is_eq())
        {
            let mut before = 0;
            for (rank, peers) in (1..)
                .zip(partition.chunk_by_mut(|(left, _), (right, _)| by_place(left, right).is_eq()))
            {
                for (nth, (_, frame)) in (1..).zip(&mut *peers) {
                    frame[window.slot] = Value::Int(match window.fold {
                        Fold::Number(Ranking::DenseRank) => rank,
                        Fold::Number(Ranking::Rank) => before + 1,
                        _ => before + nth,
                    });
                }
                before += peers.len() as i64;
            }
        }
        Ok(rows.into_iter().map(|(_, frame)| frame).collect())
    }
}

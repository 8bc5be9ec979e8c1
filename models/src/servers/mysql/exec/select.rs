//! SELECT: what is computed from the rows of a join, and their order.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::group::store_temporarily;
use super::join::Pass;
use super::{Exec, Flow, Result};
use crate::servers::mysql::plan::Action;
use crate::servers::mysql::plan::select::{Select, SortKey};
use crate::sql::collation::Key;
use crate::sql::eval::{Scope, Values};

use crate::servers::mysql::{Row, Rows, Value};

impl Exec<'_> {
    pub(super) fn select(&self, select: &'static Select, frame: &mut [Value]) -> Result<Rows> {
        let mut rows = Rows::default();
        self.each_row(select, frame, &mut |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    /// Hands over each row of the result as soon as it is known, and reads no more than is needed.
    pub(super) fn each_row(
        &self,
        select: &'static Select,
        frame: &mut [Value],
        receive: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let search = &select.search;
        let (limit, offset) = (
            self.count(search.limit.as_ref())?,
            self.count(search.offset.as_ref())?.unwrap_or(0),
        );
        if limit == Some(0) {
            return Ok(());
        }
        let end = limit.map(|limit| limit.saturating_add(offset));
        let mut count = 0;
        let mut deliver = |row: Row| -> Result<Flow> {
            count += 1;
            if count > offset {
                receive(row)?;
            }
            Ok(if Some(count) == end {
                Flow::Enough
            } else {
                Flow::Next
            })
        };
        let pass =
            Pass::new(end.filter(|_| select.grouping.is_none() && select.windows.is_empty()));
        pass.ordered.set(
            select
                .grouping
                .as_ref()
                .is_none_or(|grouping| grouping.first_row_only),
        );
        let is_for_client =
            matches!(&self.plan.action, Action::Select(top, _) if std::ptr::eq(top, select));
        let (mut unsorted, mut met) = (Vec::new(), BTreeSet::new());
        let mut project = |frame: &mut [Value]| {
            let scope = self.scope(frame);
            let mut values = scope.values(&select.items)?;
            for value in &mut values {
                match value {
                    _ if is_for_client => value.settle(),
                    Value::Decimal(decimal) if select.is_materialized => {
                        store_temporarily(decimal, &scope)
                    }
                    _ => {}
                }
            }
            let row = Row::from(&values[..]);
            self.keep(&row)?;
            if select.distinct {
                let mut key = Key::new();
                row.iter()
                    .zip(&select.columns)
                    .for_each(|(value, column)| value.identify(column.shape.collation, &mut key));
                if !met.insert(key) {
                    return Ok(Flow::Next);
                }
            }
            if search.order.is_empty() || pass.ordered.get() && select.windows.is_empty() {
                return deliver(row);
            }
            unsorted.push((sort_values(&search.order, &scope)?, row));
            Ok(Flow::Next)
        };
        let mut frames = Vec::new();
        let mut receive = |frame: &mut [Value]| {
            if !self.scope(frame).passes(&select.having)? {
                return Ok(Flow::Next);
            }
            if select.windows.is_empty() {
                return project(frame);
            }
            frames.push(frame.to_vec());
            self.keep(frame).map(|()| Flow::Next)
        };
        match &select.grouping {
            Some(grouping) => {
                self.each_group(&search.join, grouping, frame, &pass, &mut receive)?
            }
            None => self.join(&search.join, frame, &pass, &mut receive)?,
        };
        for window in &select.windows {
            frames = self.number(window, frames)?;
        }
        for mut frame in frames {
            if project(&mut frame)? == Flow::Enough {
                break;
            }
        }
        sort(&search.order, &mut unsorted);
        for (_, row) in unsorted {
            if deliver(row)? == Flow::Enough {
                break;
            }
        }
        Ok(())
    }
}

/// What a row is sorted by.
pub fn sort_values(keys: &[SortKey], scope: &Scope<'_>) -> Result<Values> {
    let value = |key: &SortKey| {
        let value = scope.value(&key.order.by)?;
        scope.host.orders(&value, key.collation);
        Ok(match &key.members {
            Some(members) => value
                .to_text()
                .and_then(|text| members.number(&text))
                .into(),
            None => value,
        })
    };
    keys.iter().map(value).collect()
}

/// Rows that tie keep their order.
pub fn sort<T>(keys: &[SortKey], rows: &mut [(Values, T)]) {
    rows.sort_by(|(left, _), (right, _)| compare(keys, left, right));
}

pub fn compare(keys: &[SortKey], left: &[Value], right: &[Value]) -> Ordering {
    let mut orderings = keys
        .iter()
        .zip(left.iter().zip(right))
        .map(|(key, (left, right))| {
            let ordering = left.sort_order(right, key.collation);
            if key.order.descending {
                ordering.reverse()
            } else {
                ordering
            }
        });
    orderings
        .find(|ordering| ordering.is_ne())
        .unwrap_or(Ordering::Equal)
}

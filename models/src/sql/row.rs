//! Rows of values.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Value;

/// The values of a stored row or of a result's row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Row(Arc<[Value]>);

impl Deref for Row {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.0
    }
}

impl FromIterator<Value> for Row {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Row {
        Row(values.into_iter().collect())
    }
}

impl From<&[Value]> for Row {
    fn from(values: &[Value]) -> Row {
        Row(values.into())
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [value] = &**self {
            return value.fmt(f);
        }
        let values: Vec<_> = self.iter().map(Value::to_string).collect();
        write!(f, "({})", values.join(", "))
    }
}

/// The result of a SELECT.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rows(SmallVec<[Row; 1]>);

impl Rows {
    pub(crate) fn push(&mut self, row: Row) {
        self.0.push(row);
    }
}

impl Deref for Rows {
    type Target = [Row];

    fn deref(&self) -> &[Row] {
        &self.0
    }
}

impl FromIterator<Row> for Rows {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Rows {
        Rows(rows.into_iter().collect())
    }
}

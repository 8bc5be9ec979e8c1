//! Ranges of numbers, dates and timestamps.

use std::cmp::Ordering;

use super::cast::{fit, moment};
use super::text::{self, field, fields};
use super::{Type, elements, list, micros};
use crate::sql::collation::Collation;
use crate::sql::datetime::MICROS_PER_DAY;
use crate::sql::sqlstate::{DATA_EXCEPTION, INVALID_TEXT, OUT_OF_RANGE, SYNTAX_ERROR};
use crate::sql::{ErrorCode, Value};

/// One end of a range. NULL has no limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bound {
    pub value: Value,
    pub is_included: bool,
    is_upper: bool,
}

impl Bound {
    fn order(&self, other: &Bound) -> Ordering {
        let side = |bound: &Bound| if bound.is_upper { 1 } else { -1 };
        // An end that is left out lies a little inside its value.
        let nudge = |bound: &Bound| if bound.is_included { 0 } else { -side(bound) };
        let infinity = |bound: &Bound| {
            if bound.value.is_null() {
                side(bound)
            } else {
                0
            }
        };
        (infinity(self).cmp(&infinity(other)))
            .then_with(|| self.value.sort_order(&other.value, Collation::EXACT))
            .then_with(|| nudge(self).cmp(&nudge(other)))
    }
}

/// Its two ends, unless it is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range(pub Option<[Bound; 2]>);

impl Range {
    /// `brackets` is as `[)`. A range of whole numbers or of dates always gets those.
    pub fn new(lower: Value, upper: Value, brackets: &str, kind: Type) -> Result<Range, ErrorCode> {
        let &[open @ (b'[' | b'('), close @ (b']' | b')')] = brackets.as_bytes() else {
            return Err(SYNTAX_ERROR);
        };
        if !upper.is_null() && lower.sort_order(&upper, Collation::EXACT).is_gt() {
            return Err(DATA_EXCEPTION);
        }
        let mut ends = [(lower, open == b'[', false), (upper, close == b']', true)].map(
            |(value, is_included, is_upper)| Bound {
                is_included: is_included && !value.is_null(),
                value,
                is_upper,
            },
        );
        for end in ends
            .iter_mut()
            .filter(|end| end.is_included == end.is_upper)
        {
            end.value = match (kind, &end.value) {
                (Type::Int(_), Value::Int(int)) => {
                    fit(int.checked_add(1).ok_or(OUT_OF_RANGE)?.into(), kind, false)?
                }
                (Type::Date, Value::DateTime(_)) => {
                    moment(micros(&end.value) + MICROS_PER_DAY, kind)?
                }
                _ => continue,
            };
            end.is_included = !end.is_included;
        }
        Ok(Range(ends[0].order(&ends[1]).is_le().then_some(ends)))
    }

    pub fn point(value: &Value) -> Range {
        Range(Some([false, true].map(|is_upper| Bound {
            value: value.clone(),
            is_included: true,
            is_upper,
        })))
    }

    pub fn of(value: &Value) -> Range {
        let mut parts = elements(value);
        let mut end = |is_upper| {
            Some(Bound {
                value: parts.next()?.clone(),
                is_included: parts.next()?.is_true() == is_upper,
                is_upper,
            })
        };
        Range(end(false).zip(end(true)).map(Into::into))
    }

    pub fn read(written: &str, kind: Type) -> Result<Range, ErrorCode> {
        if written.eq_ignore_ascii_case("empty") {
            return Ok(Range(None));
        }
        let inner = written
            .strip_prefix(['[', '('])
            .and_then(|rest| rest.strip_suffix([']', ')']));
        let ends: [_; 2] = fields(inner.ok_or(INVALID_TEXT)?)?
            .try_into()
            .or(Err(INVALID_TEXT))?;
        let [lower, upper] = ends.map(|(end, _)| {
            if end.is_empty() {
                Ok(Value::Null)
            } else {
                text::read(&end, kind)
            }
        });
        Range::new(
            lower?,
            upper?,
            &[&written[..1], &written[written.len() - 1..]].concat(),
            kind,
        )
    }

    pub fn write(&self, kind: Type) -> String {
        let Some([lower, upper]) = &self.0 else {
            return "empty".to_owned();
        };
        let end = |end: &Bound| {
            if end.value.is_null() {
                String::new()
            } else {
                field(text::write(&end.value, kind))
            }
        };
        let (open, close) = (
            if lower.is_included { '[' } else { '(' },
            if upper.is_included { ']' } else { ')' },
        );
        format!("{open}{},{}{close}", end(lower), end(upper))
    }

    pub fn overlaps(&self, other: &Range) -> bool {
        matches!((&self.0, &other.0), (Some(one), Some(other)) if one[0].order(&other[1]).is_le() && other[0].order(&one[1]).is_le())
    }

    pub fn contains(&self, other: &Range) -> bool {
        match (&self.0, &other.0) {
            (Some(one), Some(other)) => {
                one[0].order(&other[0]).is_le() && other[1].order(&one[1]).is_le()
            }
            (_, other) => other.is_none(),
        }
    }
}

/// Each end is followed by whether it lies just after its value, so that values sort as ranges do.
impl From<Range> for Value {
    fn from(range: Range) -> Value {
        list(
            range
                .0
                .into_iter()
                .flatten()
                .flat_map(|end| [end.value, (end.is_included == end.is_upper).into()]),
        )
    }
}

//! Turns a WHERE clause into ranges of an index.

use smallvec::{SmallVec, smallvec};

use super::bound::Bound;
use super::index::{Index, IndexPart};
use crate::servers::mysql::Value;
use crate::sql::collation::Key;
use crate::sql::datetime::MICROS_PER_DAY;
use crate::sql::eval::Scope;
use crate::sql::functions::like;
use crate::sql::tree::Comparison;
use crate::sql::types::{PAST, Type, VALUE_TAG};

/// More ranges than this are not multiplied by the values of a further column.
const RANGES_MAX: usize = 10_000;

/// The keys from `low` up to, but not including, `high`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    pub low: Key,
    pub high: Key,
    pub kind: RangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RangeKind {
    /// Equality on all of a unique key.
    Unique,
    /// Equality on the first parts of a key.
    Equal,
    Span,
}

pub type Ranges = SmallVec<[Range; 1]>;

pub fn past(key: &[u8]) -> Key {
    let mut past = Key::from_slice(key);
    past.push(PAST);
    past
}

impl Range {
    pub fn equal(prefix: Key, kind: RangeKind) -> Range {
        Range {
            high: past(&prefix),
            low: prefix,
            kind,
        }
    }

    pub fn everything() -> Range {
        Range::equal(Key::new(), RangeKind::Span)
    }

    fn between(low: &[u8], high: &[u8]) -> Range {
        let is_point = high.split_last() == Some((&PAST, low));
        Range {
            low: low.into(),
            high: high.into(),
            kind: if is_point {
                RangeKind::Equal
            } else {
                RangeKind::Span
            },
        }
    }
}

/// The keys of one part that a bound allows, in order. `None` if the index cannot tell.
fn allowed(
    bound: &Bound,
    part: &IndexPart,
    nullable: bool,
    scope: &Scope<'_>,
) -> Option<Vec<Range>> {
    let (least, beyond) = (&[VALUE_TAG][..], &[VALUE_TAG + 1][..]);
    let each = |bounds: &[Bound]| {
        Vec::from_iter(
            bounds
                .iter()
                .map(|bound| allowed(bound, part, nullable, scope)),
        )
    };
    let (mut how, value) = match bound {
        Bound::NotNull => return Some(vec![Range::between(least, beyond)]),
        Bound::Compare(how, value) => (*how, scope.value(value).ok()?),
        Bound::Same(value) => (Comparison::EQUAL, scope.value(value).ok()?),
        Bound::Either(condition) => {
            return (!scope.value(condition).ok()?.is_true()).then(Vec::new);
        }
        Bound::Like(pattern, escape) => {
            let Some(pattern) = scope.value(pattern).ok()?.to_text() else {
                return Some(Vec::new());
            };
            let start = like::prefix(&like::read(&pattern, &scope.value(escape).ok()?));
            let mut key = Key::new();
            if part
                .prefix
                .is_some_and(|length| start.chars().count() >= length)
            {
                part.encode(&start.as_str().into(), &mut key);
                return Some(vec![Range::equal(key, RangeKind::Equal)]);
            }
            key.push(VALUE_TAG);
            part.kind
                .collation()
                .weigh_start(start.trim_end_matches(' '), &mut key);
            if part.descending {
                key[1..].iter_mut().for_each(|byte| *byte = !*byte);
            }
            let high = successor(&key);
            return (!start.is_empty()).then(|| {
                vec![Range {
                    low: key,
                    high,
                    kind: RangeKind::Span,
                }]
            });
        }
        Bound::All(bounds) => {
            return each(bounds)
                .into_iter()
                .flatten()
                .reduce(|left, right| intersect(&left, &right));
        }
        Bound::Any(bounds) => {
            return Some(unite(
                each(bounds)
                    .into_iter()
                    .collect::<Option<Vec<_>>>()?
                    .concat(),
            ));
        }
    };
    if value.is_null() && !(nullable && matches!(bound, Bound::Same(_))) {
        return Some(Vec::new());
    }
    if how == Comparison::EQUAL && part.cuts(&value) {
        return None;
    }
    // Texts on both sides of the value can share its prefix.
    how.equal |= part.prefix.is_some();
    if part.descending {
        how = how.mirrored();
    }
    let mut key = Key::new();
    encode(part, &value, &mut key, scope)?;
    let after = past(&key);
    let pieces = [
        (how.less, least, &key[..]),
        (how.equal, &key, &after),
        (how.greater, &after, beyond),
    ];
    let allowed = pieces.into_iter().filter(|(allowed, ..)| *allowed);
    Some(unite(
        allowed
            .map(|(_, low, high)| Range::between(low, high))
            .collect(),
    ))
}

/// The least key that is past all which begin with this one.
fn successor(start: &[u8]) -> Key {
    let last = start
        .iter()
        .rposition(|byte| *byte < u8::MAX)
        .expect("a key begins with a tag");
    let mut key = Key::from_slice(&start[..=last]);
    key[last] += 1;
    key
}

/// A value that is an error to compare is left for the filter to report.
fn encode(part: &IndexPart, value: &Value, key: &mut Key, scope: &Scope<'_>) -> Option<()> {
    if part.kind.is_number() {
        scope
            .context(part.kind.collation())
            .check_numeric(value)
            .ok()?;
    }
    part.encode(value, key).then_some(())
}

fn intersect(left: &[Range], right: &[Range]) -> Vec<Range> {
    let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
    (pairs.map(|(a, b)| ((&a.low).max(&b.low), (&a.high).min(&b.high))))
        .filter(|(low, high)| low < high)
        .map(|(low, high)| Range::between(low, high))
        .collect()
}

fn unite(mut ranges: Vec<Range>) -> Vec<Range> {
    ranges.sort_by(|a, b| a.low.cmp(&b.low));
    ranges.dedup_by(|next, kept| {
        let touches = next.low <= kept.high;
        if touches {
            *kept = Range::between(&kept.low, (&kept.high).max(&next.high));
        }
        touches
    });
    ranges
}

/// Puts whole ranges in order, and joins those that overlap.
pub fn merge(mut ranges: Vec<Range>) -> Ranges {
    ranges.sort_by(|a, b| a.low.cmp(&b.low));
    ranges.dedup_by(|next, kept| {
        let overlaps = next.low < kept.high;
        if overlaps && next.high > kept.high {
            (kept.high, kept.kind) = (next.high.clone(), RangeKind::Span);
        }
        overlaps
    });
    ranges.into()
}

/// A bound on one part of an index.
#[derive(Clone, Debug)]
pub struct Part {
    pub bound: Bound,
    pub nullable: bool,
    /// Even an equality is searched as a range, which MySQL cannot make of a text that is longer
    /// than the index's prefix.
    pub by_range: bool,
}

/// The ranges that bounds on an index's first parts leave. `None` if a value's type defeats the index.
pub fn of(index: &Index, parts: &[Part], scope: &Scope<'_>) -> Option<Ranges> {
    let equal_on = |width: usize| match width {
        0 => RangeKind::Span,
        _ if index.unique && width >= index.declared => RangeKind::Unique,
        _ => RangeKind::Equal,
    };
    // Plain equalities, by far the commonest bounds, need no lists.
    let mut prefix = Key::new();
    let mut width = 0;
    while let Some(Bound::Compare(Comparison::EQUAL, value)) =
        parts.get(width).map(|part| &part.bound)
    {
        let value = scope.value(value).ok()?;
        if value.is_null() {
            return Some(Ranges::new());
        }
        if parts[width].by_range && index.parts[width].cuts(&value) {
            return (width > 0).then(|| smallvec![Range::equal(prefix, RangeKind::Equal)]);
        }
        // A lookup rounds a time to the places of its column, and does not test the row again.
        let value = match index.parts[width].kind {
            Type::DateTime {
                resolution: unit @ ..MICROS_PER_DAY,
                ..
            } if !parts[width].by_range => Value::DateTime(value.datetime()?.round(unit)?),
            _ => value,
        };
        encode(&index.parts[width], &value, &mut prefix, scope)?;
        width += 1;
    }
    let mut found: Ranges = smallvec![Range::equal(prefix, equal_on(width))];
    let mut null_in: SmallVec<[bool; 1]> = smallvec![false];
    for (at, part) in parts.iter().enumerate().skip(width) {
        let pieces = allowed(&part.bound, &index.parts[at], part.nullable, scope)?;
        if at > 0 && found.len() * pieces.len() > RANGES_MAX {
            break;
        }
        let outer = std::mem::take(&mut found)
            .into_iter()
            .zip(std::mem::take(&mut null_in));
        for (range, has_null) in outer {
            if at > 0 && range.kind == RangeKind::Span {
                found.push(range);
                null_in.push(has_null);
                continue;
            }
            for piece in &pieces {
                let has_null = has_null || piece.low[0] != VALUE_TAG;
                let [low, high] = [&piece.low, &piece.high]
                    .map(|end| range.low.iter().chain(end).copied().collect());
                let kind = match piece.kind {
                    RangeKind::Equal if !has_null => equal_on(at + 1),
                    other => other,
                };
                found.push(Range { low, high, kind });
                null_in.push(has_null);
            }
        }
    }
    Some(found)
}

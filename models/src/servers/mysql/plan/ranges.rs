//! Turns a WHERE clause into ranges of an index.

use smallvec::{SmallVec, smallvec};

use super::schema::Index;
use crate::servers::mysql::Value;
use crate::servers::mysql::sql::collation::Key;
use crate::servers::mysql::sql::eval::Scope;
use crate::servers::mysql::sql::tree::{Comparison, Expr, Op};
use crate::servers::mysql::sql::types::{NULL_TAG, PAST, Type, VALUE_TAG};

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

/// What a WHERE clause demands of one column.
#[derive(Clone, Debug)]
pub enum Bound {
    Compare(Comparison, Expr),
    /// `<=>` or IS NULL: equality by which NULL equals NULL.
    Same(Expr),
    NotNull,
    All(Vec<Bound>),
    Any(Vec<Bound>),
}

impl Bound {
    /// What all these conditions together demand of a column, if anything.
    pub fn of_all(conditions: &[Expr], column: usize, kind: &Type) -> Option<Bound> {
        let bounds = (conditions.iter()).map(|condition| Bound::of(condition, false, column, kind));
        Bound::join(true, bounds)
    }

    fn join(all: bool, bounds: impl Iterator<Item = Option<Bound>>) -> Option<Bound> {
        let mut bounds: Vec<_> = if all {
            bounds.flatten().collect()
        } else {
            bounds.collect::<Option<_>>()?
        };
        match (bounds.len(), all) {
            (0 | 1, _) => bounds.pop(),
            (_, true) => Some(Bound::All(bounds)),
            (_, false) => Some(Bound::Any(bounds)),
        }
    }

    fn of(condition: &Expr, negated: bool, column: usize, kind: &Type) -> Option<Bound> {
        let Expr::Apply(op, args, _) = condition else {
            return None;
        };
        let field = &Expr::Field(column);
        let constant =
            |expr: &Expr| (!expr.any(&|part| matches!(part, Expr::Field(_)))).then(|| expr.clone());
        let compare = |how: Comparison, value: &Expr| {
            let how = if negated { how.negated() } else { how };
            // An ENUM sorts by its members' order, but compares as text.
            let ordered = how.less == how.greater || !matches!(kind, Type::Enum(_));
            Some(Bound::Compare(how, constant(value).filter(|_| ordered)?))
        };
        match (op, &args[..]) {
            (Op::Not, [inner]) => Bound::of(inner, !negated, column, kind),
            (Op::And | Op::Or, _) => {
                let bounds = args.iter().map(|arg| Bound::of(arg, negated, column, kind));
                Bound::join((*op == Op::And) != negated, bounds)
            }
            (Op::Compare(how), [left, value]) if left == field => compare(*how, value),
            (Op::Compare(how), [value, right]) if right == field => compare(how.mirrored(), value),
            (Op::Between, [subject, low, high]) if subject == field => {
                let ends = [
                    compare(Comparison::AT_LEAST, low),
                    compare(Comparison::AT_MOST, high),
                ];
                Bound::join(!negated, ends.into_iter())
            }
            (Op::In, [subject, list @ ..]) if subject == field => Bound::join(
                negated,
                list.iter().map(|value| compare(Comparison::EQUAL, value)),
            ),
            (Op::IsNull, [subject]) if subject == field => Some(match negated {
                true => Bound::NotNull,
                false => Bound::Same(Expr::Value(Value::Null)),
            }),
            (Op::NullSafeEqual, [left, value]) if left == field && !negated => {
                constant(value).map(Bound::Same)
            }
            _ => None,
        }
    }

    /// Whether it leaves one value at most.
    pub fn is_single(&self) -> bool {
        match self {
            Bound::Compare(how, _) => *how == Comparison::EQUAL,
            Bound::Same(_) => true,
            Bound::All(bounds) => bounds.iter().any(Bound::is_single),
            Bound::NotNull | Bound::Any(_) => false,
        }
    }

    /// Whether it leaves only listed values.
    pub fn is_list(&self) -> bool {
        match self {
            Bound::All(bounds) => bounds.iter().any(Bound::is_list),
            Bound::Any(bounds) => bounds.iter().all(Bound::is_list),
            other => other.is_single(),
        }
    }

    /// Whether it only rules single values out, and so likely leaves most of the table.
    pub fn is_wide(&self) -> bool {
        match self {
            Bound::Compare(how, _) => how.less && how.greater,
            Bound::NotNull => true,
            Bound::Same(_) => false,
            Bound::All(bounds) => bounds.iter().all(Bound::is_wide),
            Bound::Any(bounds) => bounds.iter().any(Bound::is_wide),
        }
    }

    /// The keys of one column that it allows, in order. `None` if the index cannot tell.
    fn ranges(&self, kind: &Type, nullable: bool, scope: &Scope<'_>) -> Option<Vec<Range>> {
        let (least, beyond) = (&[VALUE_TAG][..], &[PAST][..]);
        let (how, value) = match self {
            Bound::NotNull => return Some(vec![Range::between(least, beyond)]),
            Bound::Compare(how, value) => (*how, scope.value(value).ok()?),
            Bound::Same(value) => (Comparison::EQUAL, scope.value(value).ok()?),
            Bound::All(bounds) => {
                let known = bounds
                    .iter()
                    .filter_map(|bound| bound.ranges(kind, nullable, scope));
                return known.reduce(|left, right| intersect(&left, &right));
            }
            Bound::Any(bounds) => {
                let all = bounds
                    .iter()
                    .map(|bound| bound.ranges(kind, nullable, scope));
                return Some(unite(all.collect::<Option<Vec<_>>>()?.concat()));
            }
        };
        if value.is_null() && !(nullable && matches!(self, Bound::Same(_))) {
            return Some(Vec::new());
        }
        let mut key = Key::new();
        encode(kind, &value, &mut key, scope)?;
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
}

/// A value that is an error to compare is left for the filter to report.
fn encode(kind: &Type, value: &Value, key: &mut Key, scope: &Scope<'_>) -> Option<()> {
    if matches!(kind, Type::Int { .. } | Type::Decimal { .. } | Type::Real) {
        scope.check_numeric(value).ok()?;
    }
    kind.encode(value, key).then_some(())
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

/// A bound on one part of an index.
#[derive(Clone, Debug)]
pub struct Part {
    pub bound: Bound,
    pub nullable: bool,
}

/// The ranges that bounds on an index's first parts leave. `None` if a value's type defeats the index.
pub fn ranges(index: &Index, parts: &[Part], scope: &Scope<'_>) -> Option<Ranges> {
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
        encode(&index.parts[width].1, &value, &mut prefix, scope)?;
        width += 1;
    }
    let mut found: Ranges = smallvec![Range::equal(prefix, equal_on(width))];
    let mut null_in: SmallVec<[bool; 1]> = smallvec![false];
    for (at, part) in parts.iter().enumerate().skip(width) {
        let pieces = part
            .bound
            .ranges(&index.parts[at].1, part.nullable, scope)?;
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
                let has_null = has_null || piece.low[0] == NULL_TAG;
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

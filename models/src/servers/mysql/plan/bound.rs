//! What a WHERE clause demands of one column.

use crate::sql::tree::{Comparison, Expr, Op};
use crate::sql::types::Type;

#[derive(Clone, Debug)]
pub enum Bound {
    Compare(Comparison, Expr),
    /// `<=>` or IS NULL: equality by which NULL equals NULL.
    Same(Expr),
    NotNull,
    /// A pattern and its escape character.
    Like(Expr, Expr),
    /// A side of an OR that looks at no column, as in `? IS NULL OR a = ?`: all values, or none.
    Either(Expr),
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
        let Expr::Apply(op, args, collation) = condition else {
            return None;
        };
        let field = &Expr::Field(column);
        // An index finds at least the texts that an exact comparison takes for equal.
        let is_comparable = !matches!(kind, Type::Text { .. }) || *collation == kind.collation();
        let finds =
            |how: Comparison| is_comparable || collation.is_exact() && how == Comparison::EQUAL;
        let compare = |how: Comparison, value: &Expr| {
            let how = if negated { how.negated() } else { how };
            // An ENUM sorts by its members' order, but compares as text.
            let ordered = how.less == how.greater || !matches!(kind, Type::Enum(_));
            Some(Bound::Compare(
                how,
                constant(value).filter(|_| ordered && finds(how))?,
            ))
        };
        match (op, &args[..]) {
            (Op::Not, [inner]) => Bound::of(inner, !negated, column, kind),
            (Op::Or, _) if !negated => {
                let side = |arg| {
                    Bound::of(arg, false, column, kind).or_else(|| constant(arg).map(Bound::Either))
                };
                let any = Bound::join(false, condition.split(Op::Or).into_iter().map(side));
                any.filter(|_| constant(condition).is_none())
            }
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
            (Op::IsNull, [subject]) if subject == field => Some(if negated {
                Bound::NotNull
            } else {
                Bound::Same(Expr::NULL)
            }),
            (Op::Like, [subject, pattern, escape])
                if subject == field
                    && !negated
                    && matches!(kind, Type::Text { .. })
                    && finds(Comparison::EQUAL) =>
            {
                Some(Bound::Like(constant(pattern)?, constant(escape)?))
            }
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
            Bound::NotNull | Bound::Like(..) | Bound::Either(_) | Bound::Any(_) => false,
        }
    }

    /// Whether it leaves only listed values.
    pub fn is_list(&self) -> bool {
        match self {
            Bound::All(bounds) => bounds.iter().any(Bound::is_list),
            Bound::Any(bounds) => bounds.iter().all(Bound::is_list),
            Bound::Either(_) => true,
            other => other.is_single(),
        }
    }

    /// Whether it only rules single values out, and so likely leaves most of the table.
    pub fn is_wide(&self) -> bool {
        match self {
            Bound::Compare(how, _) => how.less && how.greater,
            Bound::NotNull => true,
            Bound::Like(Expr::Value(pattern), _) => pattern
                .to_text()
                .is_some_and(|text| text.starts_with(['%', '_'])),
            Bound::Same(_) | Bound::Like(..) | Bound::Either(_) => false,
            Bound::All(bounds) => bounds.iter().all(Bound::is_wide),
            Bound::Any(bounds) => bounds.iter().any(Bound::is_wide),
        }
    }

    /// Whether it takes a value from the row of another table.
    pub fn is_dependent(&self) -> bool {
        match self {
            Bound::Compare(_, value)
            | Bound::Same(value)
            | Bound::Like(value, _)
            | Bound::Either(value) => value.any(&|part| matches!(part, Expr::Slot(_))),
            Bound::NotNull => false,
            Bound::All(bounds) | Bound::Any(bounds) => bounds.iter().any(Bound::is_dependent),
        }
    }
}

fn constant(expr: &Expr) -> Option<Expr> {
    let varies = expr.has_effects() || expr.any(&|part| matches!(part, Expr::Field(_)));
    (!varies).then(|| expr.clone())
}

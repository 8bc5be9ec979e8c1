//! Expressions, both as they are read and as they are bound to a schema.

use std::cmp::Ordering;

use smol_str::SmolStr;

use super::{Order, Overloaded, Select, Setting};
use crate::sql::Value;
use crate::sql::collation::Collation;
use crate::sql::functions::Function;
use crate::sql::native::Native;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub table: Option<SmolStr>,
    pub column: SmolStr,
}

/// What a session remembers between statements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Variable {
    /// `@name`, in lower case.
    User(SmolStr),
    System(Setting),
    LastInsertId,
    /// What `ROW_COUNT()` gives.
    RowCount,
    ConnectionId,
    /// Where DO puts its values.
    Discarded,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Value(Value),
    Param(usize),
    Variable(Variable),
    /// Binding turns it into a `Slot`.
    Name(Name),
    /// A place in the statement's frame, which has the current row of each of its tables.
    Slot(usize),
    /// A column of the one row that is being tested or written.
    Field(usize),
    /// `*` or `t.*`. Binding expands it.
    Wildcard(Option<SmolStr>),
    /// The keyword DEFAULT. Binding replaces it.
    Default,
    /// Binding turns it into an `Op::Subquery`.
    Subquery(Box<Subquery>),
    /// Binding gives its result a `Slot`.
    Aggregate(Box<Aggregate>),
    Apply(Op, Vec<Expr>, Collation),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subquery {
    pub usage: Usage,
    /// What is compared with each of its rows.
    pub subjects: Vec<Expr>,
    pub select: Select,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Usage {
    Scalar,
    Exists,
    /// The comparison holds for some row. IN is `= ANY`.
    Any(Comparison),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Aggregate {
    pub fold: Fold,
    pub distinct: bool,
    /// Empty for `COUNT(*)`.
    pub args: Vec<Expr>,
    /// The order of a GROUP_CONCAT or of a window.
    pub order: Vec<Order>,
    pub filter: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    Concat {
        separator: SmolStr,
    },
    /// JSON_ARRAYAGG.
    Array,
    /// A window function. Its arguments are what it partitions by.
    Number(Ranking),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

impl Expr {
    pub const NULL: Expr = Expr::Value(Value::Null);

    pub fn apply(op: Op, args: impl Into<Vec<Expr>>) -> Expr {
        Expr::Apply(op, args.into(), Collation::default())
    }

    /// TRUE or FALSE, in a form that both dialects take for a condition.
    pub fn truth(truth: bool) -> Expr {
        Expr::apply(
            Op::Compare(Comparison::EQUAL),
            [true, truth].map(|side| Expr::Value(side.into())),
        )
    }

    /// The conditions that are joined by `op`, which is AND or OR.
    pub fn split(&self, op: Op) -> Vec<&Expr> {
        let (mut pending, mut terms) = (vec![self], Vec::new());
        while let Some(term) = pending.pop() {
            match term {
                Expr::Apply(joint, args, _) if *joint == op => pending.extend(args.iter().rev()),
                other => terms.push(other),
            }
        }
        terms
    }

    /// Whether it, or any part of it, passes a test. Subqueries and aggregates are not entered.
    pub fn any(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self)
            || matches!(self, Expr::Apply(_, args, _) if args.iter().any(|arg| arg.any(test)))
    }

    /// A copy in which `replace` has had its say on each part, from the outside in.
    pub fn map(&self, replace: &mut impl FnMut(&Expr) -> Option<Expr>) -> Expr {
        match (replace(self), self) {
            (Some(replaced), _) => replaced,
            (None, Expr::Apply(op, args, collation)) => Expr::Apply(
                *op,
                args.iter().map(|arg| arg.map(replace)).collect(),
                *collation,
            ),
            (None, other) => other.clone(),
        }
    }

    /// A copy that reads these slots as the fields of one row.
    pub fn on_row(&self, slots: &std::ops::Range<usize>) -> Expr {
        self.map(&mut |part| match part {
            Expr::Slot(slot) if slots.contains(slot) => Some(Expr::Field(slot - slots.start)),
            _ => None,
        })
    }

    /// Whether evaluating it changes something.
    pub fn has_effects(&self) -> bool {
        self.any(&|part| {
            matches!(
                part,
                Expr::Apply(Op::Assign | Op::Serial | Op::Hosted(_), ..)
            )
        })
    }

    /// Whether it, being bound, is a NOT EXISTS or a NOT IN, which MySQL makes a join of.
    pub fn is_antijoin(&self) -> bool {
        let Expr::Apply(Op::Not, args, _) = self else {
            return false;
        };
        matches!(&args[0], Expr::Apply(Op::Subquery { usage, .. }, ..) if *usage != Usage::Scalar)
    }

    /// Whether it, being bound, has a subquery.
    pub fn has_subquery(&self) -> bool {
        self.any(&|part| matches!(part, Expr::Apply(Op::Subquery { .. }, ..)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Compare(Comparison),
    NullSafeEqual,
    Between,
    In,
    /// The subject, the pattern and the escape character.
    Like,
    IsNull,
    IsTrue,
    And,
    Or,
    Not,
    Arithmetic(Arithmetic),
    /// The same with an UNSIGNED operand, which fails on a negative result.
    Unsigned(Arithmetic),
    /// Its first argument, as the type that it has in common with the others.
    Unify {
        to_compare: bool,
    },
    /// GREATEST or LEAST.
    Extreme(Ordering),
    /// PostgreSQL's GREATEST or LEAST, which passes over NULL.
    ExtremeOfKnown(Ordering),
    Coalesce,
    NullIf,
    /// Pairs of a condition and a result, then the ELSE. With an operand, that comes first.
    Case {
        operand: bool,
    },
    /// Its argument, with a collation that prevails over a column's.
    Collate(Collation),
    Call(Function),
    Now {
        resolution: i64,
    },
    /// Binding turns it into one of the next two, or into any other.
    Overloaded(&'static Overloaded),
    Native(Native),
    /// A call that only the server can answer, by its number in the bound statement.
    Hosted(u16),
    /// A number that the server has not given before. `UUID()` and `RAND()` are made of it.
    Serial,
    /// Stores its second argument in its first, an `Expr::Variable`.
    Assign,
    /// `VALUES(column)`: looks at the row that an upsert proposed.
    Proposed,
    /// The first `subjects` arguments are its subjects. The rest are the outer columns that it reads.
    Subquery {
        id: u16,
        usage: Usage,
        subjects: u16,
    },
}

/// The orderings for which a comparison holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Comparison {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
}

impl Comparison {
    pub const EQUAL: Comparison = Comparison::new(false, true, false);
    pub const AT_LEAST: Comparison = Comparison::new(false, true, true);
    pub const AT_MOST: Comparison = Comparison::new(true, true, false);

    pub const fn new(less: bool, equal: bool, greater: bool) -> Comparison {
        Comparison {
            less,
            equal,
            greater,
        }
    }

    pub fn holds(self, ordering: Ordering) -> bool {
        match ordering {
            Ordering::Less => self.less,
            Ordering::Equal => self.equal,
            Ordering::Greater => self.greater,
        }
    }

    pub fn mirrored(self) -> Comparison {
        Comparison::new(self.greater, self.equal, self.less)
    }

    pub fn negated(self) -> Comparison {
        Comparison::new(!self.less, !self.equal, !self.greater)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Subtract,
    /// A subtraction from 0 whose result is signed.
    Negate,
    Multiply,
    Divide,
    Quotient,
    Remainder,
}

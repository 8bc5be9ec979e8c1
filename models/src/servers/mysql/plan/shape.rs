//! What is known of an expression's type before it runs.
//!
//! A type is kept as a sample of its values, so the rules that compute values also give the types.

use super::binder::Binder;
use crate::sql::collation::Collation;
use crate::sql::convert::{Context, common_type};
use crate::sql::datetime::DateTime;
use crate::sql::decimal::Decimal;
use crate::sql::double::Double;
use crate::sql::functions::Function;
use crate::sql::json::Json;
use crate::sql::tree::{Arithmetic, Expr, Op, Usage, Variable};
use crate::sql::types::Type;
use crate::sql::value::Value;

#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// `None` if the type depends on a parameter.
    pub sample: Option<Value>,
    pub unsigned: bool,
    /// It is of a column that a BIGINT could stand for.
    pub is_narrow: bool,
    pub collation: Collation,
    pub claim: Claim,
}

/// How strongly a text holds to its collation: MySQL's coercibility, strongest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Explicit,
    /// It is made of texts whose collations do not agree.
    Conflict,
    Column,
    Literal,
    /// It is no text.
    #[default]
    None,
}

/// For working on samples.
pub fn plain() -> Context {
    Context {
        collation: Collation::default(),
        strict: false,
        now: locklab_sim::Wall::START.into(),
    }
}

/// A value of the same type that no operator trips over.
pub fn typical(value: &Value) -> Value {
    match value {
        Value::Int(_) => Value::Int(1),
        _ if value.integer().is_some() => Value::Int(1),
        Value::Decimal(decimal) => Value::Decimal(Decimal::from(1).showing(decimal.places())),
        Value::Double(double) if double.is_float() => Double::float(1.0).map(Value::Double).into(),
        Value::Double(_) => Value::from_double(1.0).into(),
        Value::Text(_) => "1".into(),
        Value::DateTime(at) => Value::DateTime(plain().now.showing(at.places())),
        Value::Json(_) => Json::Scalar(Value::Int(1)).into(),
        Value::Null | Value::Time(_) => value.clone(),
    }
}

impl Shape {
    pub fn of(sample: Value) -> Shape {
        let (collation, claim) = match sample {
            Value::Text(_) => (Collation::default(), Claim::Literal),
            Value::Json(_) => (Collation::OF_JSON, Claim::Column),
            _ => (Collation::default(), Claim::None),
        };
        let unsigned = sample
            .integer()
            .is_some_and(|whole| whole > i128::from(i64::MAX));
        Shape {
            sample: Some(sample),
            unsigned,
            is_narrow: false,
            collation,
            claim,
        }
    }

    pub fn of_column(kind: &Type) -> Shape {
        let shape = Shape::of(typical(&kind.zero()));
        Shape {
            unsigned: matches!(
                kind,
                Type::Int { min: 0, .. } | Type::Bit { .. } | Type::Decimal { unsigned: true, .. }
            ),
            is_narrow: matches!(kind, Type::Int { max, .. } | Type::Bit { max } if *max <= i128::from(i64::MAX)),
            collation: kind.collation(),
            claim: if shape.claim == Claim::None {
                Claim::None
            } else {
                Claim::Column
            },
            ..shape
        }
    }

    fn unsigned() -> Shape {
        Shape {
            unsigned: true,
            ..Shape::of(Value::Int(1))
        }
    }

    fn unknown() -> Shape {
        Shape {
            claim: Claim::Literal,
            ..Shape::default()
        }
    }

    pub fn is(&self, test: impl Fn(&Value) -> bool) -> bool {
        self.sample.as_ref().is_some_and(test)
    }

    /// The collation that prevails among some, and its claim.
    pub fn collation_of<'s>(shapes: impl IntoIterator<Item = &'s Shape>) -> (Collation, Claim) {
        shapes.into_iter().fold(
            (Collation::default(), Claim::None),
            |(collation, claim), next| match next.claim.cmp(&claim) {
                std::cmp::Ordering::Less => (next.collation, next.claim),
                std::cmp::Ordering::Greater => (collation, claim),
                _ => collation
                    .meet(next.collation)
                    .map_or((Collation::OF_JSON, Claim::Conflict), |both| (both, claim)),
            },
        )
    }

    /// Of what may be any of these.
    pub fn common(shapes: &[Shape], to_compare: bool) -> Shape {
        let sample = shapes.iter().try_fold(Value::Null, |sample, next| {
            common_type(&sample, next.sample.as_ref()?, to_compare).ok()
        });
        let is_text = sample
            .as_ref()
            .is_none_or(|sample| matches!(sample, Value::Text(_) | Value::Json(_)));
        let (collation, claim) = Shape::collation_of(shapes.iter().filter(|_| is_text));
        let unsigned = shapes
            .iter()
            .all(|shape| shape.unsigned || shape.is(Value::is_null));
        // Only a DECIMAL holds both a BIGINT UNSIGNED and what is signed.
        let is_wide = |shape: &Shape| shape.unsigned && !shape.is_narrow;
        let sample = match sample {
            Some(Value::Int(_)) if !unsigned && shapes.iter().any(is_wide) => {
                Some(Value::Decimal(1.into()))
            }
            other => other,
        };
        Shape {
            is_narrow: !shapes.iter().any(is_wide),
            unsigned: unsigned && sample != Some(Value::Null),
            sample,
            collation,
            claim,
        }
    }
}

/// The places of the arguments of which a choice gives one.
pub fn branches(op: Op, count: usize) -> Vec<usize> {
    match op {
        Op::Coalesce | Op::Extreme(_) => (0..count).collect(),
        Op::Case { operand } => (1 + usize::from(operand)..count)
            .step_by(2)
            .chain([count - 1])
            .collect(),
        _ => Vec::new(),
    }
}

pub fn is_constant(expr: &Expr) -> bool {
    !expr.any(&|part| matches!(part, Expr::Slot(_) | Expr::Field(_)))
}

impl Binder<'_> {
    /// Of a bound expression.
    pub fn shape(&self, expr: &Expr) -> Shape {
        let (op, args) = match expr {
            Expr::Value(value) => return Shape::of(value.clone()),
            Expr::Slot(at) => return self.slots[*at].shape.clone(),
            Expr::Variable(Variable::LastInsertId | Variable::ConnectionId) => {
                return Shape::unsigned();
            }
            Expr::Apply(op, args, _) => (*op, args),
            _ => return Shape::unknown(),
        };
        let shapes = || Vec::from_iter(args.iter().map(|arg| self.shape(arg)));
        match op {
            Op::Arithmetic(how) | Op::Unsigned(how) => {
                let [left, right] =
                    [0, 1].map(|at| self.shape(&args[at]).sample.map(|sample| typical(&sample)));
                let sample = match (left, right) {
                    _ if how == Arithmetic::Quotient => Some(Value::Int(1)),
                    // NULL counts as a DOUBLE.
                    (Some(Value::Null), _) | (_, Some(Value::Null)) => Value::from_double(1.0),
                    (Some(left), Some(right)) => plain().calculate(how, false, &left, &right).ok(),
                    _ => None,
                };
                Shape {
                    sample,
                    unsigned: op == Op::Unsigned(how) && how != Arithmetic::Negate,
                    ..Shape::default()
                }
            }
            Op::Coalesce | Op::Extreme(_) | Op::Case { .. } => {
                let chosen = branches(op, args.len())
                    .into_iter()
                    .map(|at| self.shape(&args[at]));
                Shape::common(&Vec::from_iter(chosen), matches!(op, Op::Extreme(_)))
            }
            Op::Unify { to_compare } => {
                let shapes = shapes();
                let sample = Shape::common(&shapes, to_compare).sample;
                let is_text = sample
                    .as_ref()
                    .is_none_or(|sample| matches!(sample, Value::Text(_) | Value::Json(_)));
                Shape {
                    sample,
                    claim: if is_text {
                        shapes[0].claim
                    } else {
                        Claim::None
                    },
                    ..shapes[0].clone()
                }
            }
            Op::NullIf | Op::Proposed => self.shape(&args[0]),
            Op::Assign => Shape {
                unsigned: args[0] == Expr::Variable(Variable::LastInsertId),
                ..self.shape(&args[1])
            },
            Op::Collate(collation) => Shape {
                collation,
                claim: Claim::Explicit,
                ..Shape::of("1".into())
            },
            Op::Call(function) => shape_of_call(function, args, &shapes()),
            Op::Now { resolution } => {
                Shape::of(Value::DateTime(DateTime::floor(plain().now, resolution)))
            }
            Op::Subquery {
                id,
                usage: Usage::Scalar,
                ..
            } => self.nested[usize::from(id)].parts[0].columns[0]
                .shape
                .clone(),
            _ => Shape::of(Value::Int(1)),
        }
    }

    pub fn collation(&self, expr: &Expr) -> Collation {
        self.shape(expr).collation
    }
}

fn shape_of_call(function: Function, args: &[Expr], shapes: &[Shape]) -> Shape {
    let text = |(collation, claim)| Shape {
        collation,
        claim,
        ..Shape::of("1".into())
    };
    let texts = shapes
        .iter()
        .enumerate()
        .filter(|(at, _)| function.parameter(*at) == b't')
        .map(|(_, shape)| shape);
    match (function.name(), function.result()) {
        ("charset", _) => text((shapes[0].collation, Claim::Column)),
        ("JSON_VALUE", _) => text((Collation::OF_JSON.unpadded(), Claim::Literal)),
        ("member" | "no-number", _) => text((Collation::default(), Claim::Literal)),
        // Only in CONCAT and its like do all the texts have a say.
        (
            "REPLACE" | "SUBSTRING_INDEX" | "LPAD" | "RPAD" | "trim-start" | "trim-end"
            | "trim-both",
            _,
        ) => text((shapes[0].collation, shapes[0].claim)),
        (_, b't') => text(Shape::collation_of(texts)),
        (_, b'w') => text((Collation::default(), Claim::Literal)),
        (_, b'x') => text((Collation::BINARY, Claim::Literal)),
        (_, b'b') => text((Collation::OF_JSON, Claim::Literal)),
        (_, b'i') => Shape::of(Value::Int(1)),
        (_, b'u') => Shape::unsigned(),
        (_, b'f') => Shape::of(Value::from_double(1.0).into()),
        (_, b'd') => Shape::of(Value::DateTime(plain().now.showing(None))),
        (_, b'j') => Shape::of(Json::NULL.into()),
        (_, result) => {
            let samples = args
                .iter()
                .zip(shapes)
                .enumerate()
                .map(|(at, (arg, shape))| match (arg, &shape.sample) {
                    (Expr::Value(value), _)
                        if at > 0 && !value.is_null() && !function.name().starts_with("add-")
                            || at == 2
                            || matches!(value, Value::Text(_)) =>
                    {
                        Some(value.clone())
                    }
                    (_, Some(Value::Text(_) | Value::Null)) if function.parameter(at) == b'd' => {
                        Some(Value::DateTime(plain().now))
                    }
                    (_, Some(Value::Null)) => Some(Value::Int(1)),
                    (_, sample) => sample.as_ref().map(typical),
                });
            let sample = samples
                .collect::<Option<_>>()
                .and_then(|samples| function.call(samples, plain()).ok());
            let shape = sample
                .filter(|sample| !sample.is_null())
                .map_or_else(Shape::unknown, |sample| Shape::of(typical(&sample)));
            Shape {
                unsigned: result == b'n'
                    && shapes[0].unsigned
                    && !shapes[0].is(|sample| sample.integer().is_none()),
                ..shape
            }
        }
    }
}

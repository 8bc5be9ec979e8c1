//! The functions and operators whose result follows from their arguments, and the choice among those
//! of one name. Where MySQL has the same function, its body serves here too.

mod generic;
mod hash;
mod json;
mod number;
mod text;
mod time;

use super::types::Type;
use super::types::cast::{self, Coercion};
use crate::sql::collation::Collation;
use crate::sql::eval::Outcome;
use crate::sql::functions::Function;
use crate::sql::native::Native;
use crate::sql::sqlstate::{DATATYPE_MISMATCH, UNDEFINED_FUNCTION};
use crate::sql::tree::{Expr, Op};
use crate::sql::{ErrorCode, SqlError, Value};

pub use self::generic::{array, compare_with_elements};
pub use self::number::{add, divide};

type Result<T> = std::result::Result<T, SqlError>;

/// A bound expression.
#[derive(Clone, Debug)]
pub struct Typed {
    pub expr: Expr,
    pub kind: Type,
}

/// What can change an expression's type. The binder does, since it keeps a record for parameters.
pub trait Coerce {
    fn coerce(&mut self, value: Typed, to: Type, coercion: Coercion) -> Result<Expr>;

    /// Brings all to one type.
    fn unify(&mut self, values: Vec<Typed>, code: ErrorCode) -> Result<(Vec<Expr>, Type)> {
        let mut kind = Type::Null;
        // Parameters come last, since they can take the type of the others.
        let (parameters, others): (Vec<_>, Vec<_>) =
            values.iter().partition(|value| value.is_parameter());
        for value in others.into_iter().chain(parameters) {
            let adapts = value.is_parameter() && cast::suits_a_parameter(value.kind, kind);
            let mismatch = || {
                SqlError::new(
                    code,
                    format!("the types {kind} and {} do not go together", value.kind),
                )
            };
            kind = kind
                .common(value.kind)
                .or(adapts.then_some(kind))
                .ok_or_else(mismatch)?;
        }
        let kind = if kind == Type::Unknown {
            Type::TEXT
        } else {
            kind
        };
        let coerced = values
            .into_iter()
            .map(|value| self.coerce(value, kind, Coercion::Implicit));
        Ok((coerced.collect::<Result<_>>()?, kind))
    }
}

impl Typed {
    pub const NULL: Typed = Typed {
        expr: Expr::NULL,
        kind: Type::Null,
    };

    pub fn new(expr: Expr, kind: Type) -> Typed {
        Typed { expr, kind }
    }

    pub fn is_parameter(&self) -> bool {
        matches!(self.expr, Expr::Param(_))
    }

    /// What its values are compared, sorted and grouped by.
    pub fn key(self) -> Result<Expr> {
        let by = |body: Box<dyn Fn(&Value) -> Value + Send + Sync>| {
            strict(
                format!("key of {}", self.kind),
                [self.expr.clone()],
                move |args| Ok(body(&args[0])),
            )
        };
        Ok(match self.kind {
            Type::Citext => shared("LOWER", [self.expr]),
            Type::Interval => by(Box::new(|value| {
                super::types::interval::Interval::of(value).length().into()
            })),
            Type::Enum(own) => by(Box::new(|value| {
                (own.labels
                    .iter()
                    .position(|label| label == super::types::string(value))
                    .map(|at| at as i64))
                .into()
            })),
            Type::Opaque("bytea") => self.expr,
            Type::Opaque(name) => {
                return Err(SqlError::unsupported(format!(
                    "comparing values of the type {name}"
                )));
            }
            Type::Json | Type::Void => {
                return Err(SqlError::new(
                    UNDEFINED_FUNCTION,
                    format!("values of the type {} cannot be compared", self.kind),
                ));
            }
            _ => self.expr,
        })
    }
}

pub fn apply(op: Op, args: impl Into<Vec<Expr>>) -> Expr {
    Expr::Apply(op, args.into(), Collation::EXACT)
}

/// A call of a function that also sees NULL. Two with one name must do the same.
pub fn native(
    name: impl Into<String>,
    args: impl Into<Vec<Expr>>,
    body: impl Fn(&[Value]) -> Outcome + Send + Sync + 'static,
) -> Expr {
    apply(Op::Native(Native::new(name.into(), body)), args)
}

/// A call of one that gives NULL if any argument is NULL.
pub fn strict(
    name: impl Into<String>,
    args: impl Into<Vec<Expr>>,
    body: impl Fn(&[Value]) -> Outcome + Send + Sync + 'static,
) -> Expr {
    native(name, args, move |args| {
        if args.iter().any(Value::is_null) {
            Ok(Value::Null)
        } else {
            body(args)
        }
    })
}

fn shared(name: &str, args: impl Into<Vec<Expr>>) -> Expr {
    apply(Op::Call(Function::builtin(name)), args)
}

/// A value as another type, with no question of whether it may become that.
pub fn converted(value: Typed, to: Type, coercion: Coercion) -> Result<Expr> {
    let from = value.kind;
    match value.expr {
        expr if cast::changes_nothing(from, to) => Ok(expr),
        Expr::Value(constant) => cast::convert(&constant, from, to, coercion)
            .map(Expr::Value)
            .map_err(|code| SqlError::new(code, format!("{constant} is no {to}: {code}"))),
        expr => Ok(native(format!("{from:?} to {to:?}"), [expr], move |args| {
            cast::convert(&args[0], from, to, coercion)
        })),
    }
}

#[derive(Clone, Copy)]
enum Body {
    /// It never sees NULL. Its result is held to the limits of its type.
    Own(fn(&[Value]) -> Outcome),
    /// The function of this name that MySQL has too.
    Shared(&'static str),
    /// An expression over the arguments.
    Built(fn(Vec<Expr>) -> Result<Expr>),
}

/// Names with spaces between, the types of the parameters, that of the result, and the body.
struct Overload(&'static str, &'static [Type], Type, Body);

fn overloads(name: &str) -> impl Iterator<Item = &'static Overload> {
    let all = [number::ALL, text::ALL, time::ALL, json::ALL, hash::ALL]
        .into_iter()
        .flatten();
    all.filter(move |overload| overload.0.split(' ').any(|own| own == name))
}

pub fn exists(name: &str) -> bool {
    overloads(name).next().is_some() || generic::NAMES.contains(&name)
}

/// How far an argument is from a parameter's type. A text in quotes is nearest to the type of the `other` operand.
fn distance(arg: &Typed, wanted: Type, other: Option<Type>) -> Option<u32> {
    match (arg.kind.unlimited(), cast::needed(arg.kind, wanted)) {
        (Type::Unknown, _) if other == Some(wanted) => Some(0),
        (Type::Unknown, _) => Some(if wanted == Type::TEXT { 1 } else { 2 }),
        // An exact number and a floating-point one meet as the wider of those.
        (Type::Int(_) | Type::Numeric(_), _) if wanted == Type::Float(4) => None,
        (own, Some(Coercion::Implicit)) => Some(
            own.rank()
                .zip(wanted.rank())
                .map_or(0, |(own, wanted)| own.1.abs_diff(wanted.1).into()),
        ),
        (own, _) => (arg.is_parameter() && cast::suits_a_parameter(own, wanted)).then_some(100),
    }
}

/// Binds a call of a function or of an operator that [`exists`].
pub fn call(binder: &mut dyn Coerce, name: &str, args: Vec<Typed>) -> Result<Typed> {
    if let Some(bound) = generic::call(binder, name, &args)? {
        return Ok(bound);
    }
    if args.iter().any(|arg| arg.kind == Type::Null) {
        return Ok(Typed::NULL);
    }
    let is_operator = !name.starts_with(char::is_alphabetic) && args.len() == 2;
    let total = |overload: &&Overload| -> Option<u32> {
        let other = |at: usize| is_operator.then(|| args[1 - at].kind.unlimited());
        let each = args
            .iter()
            .zip(overload.1)
            .enumerate()
            .map(|(at, (arg, wanted))| distance(arg, *wanted, other(at)));
        each.sum::<Option<u32>>()
            .filter(|_| overload.1.len() == args.len())
    };
    let Some(Overload(names, parameters, result, body)) = overloads(name)
        .filter(|one| total(one).is_some())
        .min_by_key(total)
    else {
        let kinds = args
            .iter()
            .map(|arg| arg.kind.to_string())
            .collect::<Vec<_>>()
            .join(", ");
        // Among numbers, booleans and texts the tables here lack no operator that PostgreSQL has.
        let is_sure = is_operator
            && args
                .iter()
                .all(|arg| arg.kind == Type::Bool || arg.kind.rank().is_some());
        return Err(match is_sure {
            true => SqlError::new(
                UNDEFINED_FUNCTION,
                format!("PostgreSQL has no operator {name} for {kinds}; add a cast"),
            ),
            false => SqlError::unsupported(format!("{name} of {kinds}")),
        });
    };
    let args = args
        .into_iter()
        .zip(*parameters)
        .map(|(arg, wanted)| binder.coerce(arg, *wanted, Coercion::Implicit));
    let (args, kind) = (args.collect::<Result<Vec<_>>>()?, *result);
    let expr = match *body {
        Body::Own(body) => strict(format!("{names} {parameters:?}"), args, move |args| {
            cast::fit(body(args)?, kind, false)
        }),
        Body::Shared(name) if Function::named(name).is_none() => {
            return Err(SqlError::unsupported(format!(
                "without the feature `hashes`, {name}"
            )));
        }
        Body::Shared(name) => shared(name, args),
        Body::Built(build) => build(args)?,
    };
    Ok(Typed { expr, kind })
}

pub fn mismatch(value: &Typed, to: Type) -> SqlError {
    SqlError::new(
        DATATYPE_MISMATCH,
        format!(
            "this is of the type {}, where {to} is needed; add a cast",
            value.kind
        ),
    )
}

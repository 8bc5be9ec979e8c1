//! Applies an operator to bound arguments, with the conversions that their types call for.

use super::Result;
use super::binder::Binder;
use super::comparing::comparing_collation;
use super::shape::{Shape, branches, is_constant, typical};
use crate::servers::mysql::{SqlError, Value};
use crate::sql::collation::Collation;
use crate::sql::convert::common_type;
use crate::sql::functions::Function;
use crate::sql::tree::{Arithmetic, Expr, Op};
use crate::sql::types::{Limit, Members, Style, Type};

pub(super) fn call(name: &str, args: impl Into<Vec<Expr>>) -> Expr {
    Expr::apply(Op::Call(Function::builtin(name)), args)
}

pub(super) fn with_members(name: &str, value: Expr, members: &Members) -> Expr {
    let names = members
        .names
        .iter()
        .map(|name| Expr::Value(name.clone().into()));
    let args = [value, Expr::Value(members.is_set.into())]
        .into_iter()
        .chain(names);
    Expr::Apply(
        Op::Call(Function::builtin(name)),
        args.collect(),
        members.collation,
    )
}

/// The first argument, if it is a call of this function.
pub(super) fn called<'e>(expr: &'e Expr, name: &str) -> Option<&'e Expr> {
    match expr {
        Expr::Apply(Op::Call(function), args, _) if function.name() == name => args.first(),
        _ => None,
    }
}

pub(super) fn hex_literal(expr: &Expr) -> Option<&Value> {
    match called(expr, "hex-literal")? {
        Expr::Value(bytes) => Some(bytes),
        _ => None,
    }
}

pub(super) fn is_text(value: &Value) -> bool {
    matches!(value, Value::Text(_))
}

pub(super) fn is_temporal(value: &Value) -> bool {
    matches!(value, Value::DateTime(_) | Value::Time(_))
}

pub(super) fn odd(what: &str) -> SqlError {
    SqlError::unsupported(what)
}

impl Binder<'_> {
    #[inline(never)]
    pub fn apply(&self, op: Op, mut args: Vec<Expr>) -> Result<Expr> {
        if let Op::Compare(_) | Op::NullSafeEqual = op {
            let is_json = |arg: &Expr| {
                called(arg, "json-bool").is_none()
                    && self
                        .shape(arg)
                        .is(|sample| matches!(sample, Value::Json(_)))
            };
            if !args.iter().any(is_json) {
                args = args
                    .into_iter()
                    .map(|arg| called(&arg, "json-bool").cloned().unwrap_or(arg))
                    .collect();
            }
        }
        let (shapes, mut collation) = (
            Vec::from_iter(args.iter().map(|arg| self.shape(arg))),
            Collation::default(),
        );
        let chosen = branches(op, args.len());
        let others = Vec::from_iter((0..args.len()).filter(|at| !chosen.contains(at)));
        match op {
            // MySQL gives a member's place in the definition, and not in the value.
            Op::Call(function)
                if function.name() == "FIND_IN_SET"
                    && let Some(Type::Enum(members)) = self.kind(&args[1])
                    && members.is_set =>
            {
                let collation = self.arguments(function, &mut args, &shapes)?;
                let all = vec![
                    args[0].clone(),
                    Expr::Value(members.names.join(",").as_str().into()),
                ];
                let [found, place] = [args, all].map(|args| Expr::Apply(op, args, collation));
                let product = Op::Arithmetic(Arithmetic::Multiply);
                return Ok(Expr::apply(product, [call("SIGN", [found]), place]));
            }
            Op::Arithmetic(how) => {
                let args = args
                    .into_iter()
                    .map(|arg| self.as_number(arg))
                    .collect::<Result<_>>()?;
                return Ok(self.arithmetic(how, args));
            }
            Op::Compare(_)
            | Op::NullSafeEqual
            | Op::Between
            | Op::In
            | Op::NullIf
            | Op::Case { operand: true } => {
                collation = self.compared(op, &mut args, &others, &shapes)?
            }
            Op::And | Op::Or | Op::Not | Op::IsTrue | Op::Case { .. } => {
                self.convert(&mut args, &others, Binder::as_number)?
            }
            Op::Like => {
                let is_computed = |at: usize| {
                    matches!(args[at], Expr::Apply(..)) && hex_literal(&args[at]).is_none()
                };
                if is_computed(0)
                    && is_computed(1)
                    && shapes[1].collation.is_binary()
                    && shapes[1].is(is_text)
                {
                    return Err(odd("matching a computed value with computed bytes"));
                }
                collation = comparing_collation(&shapes[..2])?;
                self.convert(&mut args, &[0, 1], Binder::as_text)?;
            }
            Op::Extreme(_) => {
                collation = comparing_collation(&shapes)
                    .map_err(|_| odd("GREATEST or LEAST of unlike collations"))?
            }
            Op::Collate(_) if !shapes[0].is(is_text) => {
                args = vec![call("text", [self.as_text(args.remove(0))?])]
            }
            Op::Call(function) => {
                let is_time_from_text = |at: usize| {
                    matches!(function.parameter(at), b'c' | b'm' | b'd')
                        && shapes[at].is(is_text)
                        && !is_constant(&args[at])
                };
                // A cast says how many places it has.
                let is_open = function.result() == b'a' && function.name() != "datetime";
                if is_open && (0..args.len()).any(is_time_from_text) {
                    self.has_time_from_text.set(true);
                }
                collation = self.arguments(function, &mut args, &shapes)?
            }
            _ => {}
        }
        if chosen.len() < 2 || self.is_outside_sql {
            return Ok(Expr::Apply(op, args, collation));
        }
        let to_compare = matches!(op, Op::Extreme(_));
        let unify = self.unifier(
            &Vec::from_iter(chosen.iter().map(|at| &args[*at])),
            to_compare,
        )?;
        Ok(match to_compare {
            true => Expr::Apply(op, args.into_iter().map(unify).collect(), collation),
            false => unify(Expr::Apply(op, args, collation)),
        })
    }

    pub(super) fn convert(
        &self,
        args: &mut [Expr],
        places: &[usize],
        how: fn(&Self, Expr) -> Result<Expr>,
    ) -> Result<()> {
        for at in places {
            args[*at] = how(self, std::mem::replace(&mut args[*at], Expr::NULL))?;
        }
        Ok(())
    }

    fn arithmetic(&self, how: Arithmetic, args: Vec<Expr>) -> Expr {
        let [left, right] = [0, 1].map(|at| self.shape(&args[at]));
        let may_be_whole = |shape: &Shape| {
            !shape.is(|sample| !sample.is_null() && sample.number().integer().is_none())
        };
        let unsigned = match how {
            Arithmetic::Divide => false,
            Arithmetic::Negate => right.unsigned && may_be_whole(&right) && !is_constant(&args[1]),
            Arithmetic::Quotient => left.unsigned || right.unsigned,
            Arithmetic::Remainder => left.unsigned,
            _ if left.unsigned && right.unsigned => true,
            _ => (left.unsigned || right.unsigned) && may_be_whole(&left) && may_be_whole(&right),
        };
        Expr::apply(
            if unsigned {
                Op::Unsigned(how)
            } else {
                Op::Arithmetic(how)
            },
            args,
        )
    }

    /// What gives any of some expressions the type that they have in common.
    pub fn unifier(
        &self,
        exprs: &[&Expr],
        to_compare: bool,
    ) -> Result<impl Fn(Expr) -> Expr + use<>> {
        let shapes = Vec::from_iter(exprs.iter().map(|expr| self.shape(expr)));
        let mut known = shapes.iter().filter_map(|shape| shape.sample.as_ref());
        let common = known.try_fold(Value::Null, |common, next| {
            common_type(&common, next, to_compare)
        });
        let common = common.map_err(|_| odd("a choice among values of such unlike types"))?;
        let has_a_float = shapes.iter().any(|shape| {
            shape.is(|sample| matches!(sample, Value::Double(float) if float.is_float()))
        });
        let is_computed_int = |(expr, shape): (&&Expr, &Shape)| {
            !matches!(expr, Expr::Value(_)) && shape.is(|sample| matches!(sample, Value::Int(_)))
        };
        let is_no_number =
            |shape: &Shape| shape.is(|sample| !sample.is_null() && !sample.is_number());
        if has_a_float
            && (exprs.iter().zip(&shapes).any(is_computed_int)
                || shapes
                    .iter()
                    .any(|shape| shape.unsigned || is_no_number(shape)))
        {
            return Err(odd(
                "a choice between a FLOAT and text, or an integer that is no literal,",
            ));
        }
        let has_a_bit = exprs.iter().any(|expr| {
            matches!(self.kind(expr), Some(Type::Bit { .. })) || hex_literal(expr).is_some()
        });
        if has_a_bit
            && shapes
                .iter()
                .any(|shape| shape.is(|sample| !sample.is_null() && sample.integer().is_none()))
            && shapes.iter().any(|shape| shape.is(Value::is_number))
        {
            return Err(odd("a choice between bits and another type"));
        }
        let is_padded = |expr: &&Expr| match self.kind(expr) {
            Some(Type::Int {
                style: Style::Zerofill(_),
                ..
            }) => is_text(&common),
            Some(Type::Text {
                limit: Limit::Padded(_),
                collation,
            }) => {
                collation.is_binary()
                    && shapes.iter().any(|shape| {
                        shape.is(|sample| !sample.is_null()) && !shape.collation.is_binary()
                    })
            }
            _ => false,
        };
        if exprs.iter().any(is_padded) {
            return Err(odd(
                "a choice between ZEROFILL or BINARY(n) and another type",
            ));
        }
        let spelled = |value: &Value| format!("{:?}", typical(value));
        let are_alike = shapes.iter().all(|shape| {
            shape.is(|sample| sample.is_null() || spelled(sample) == spelled(&common))
        });
        let parameters = exprs
            .iter()
            .filter(|expr| matches!(expr, Expr::Param(_)))
            .map(|expr| Expr::clone(expr));
        let samples = Vec::from_iter([Expr::Value(common)].into_iter().chain(parameters));
        Ok(move |expr| match are_alike {
            true => expr,
            false => Expr::apply(
                Op::Unify { to_compare },
                Vec::from_iter([expr].into_iter().chain(samples.clone())),
            ),
        })
    }
}

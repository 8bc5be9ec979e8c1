//! Converts an expression to a number, to text or to a column's type.

use super::Result;
use super::binder::Binder;
use super::shape::branches;
use super::typing::{call, called, hex_literal, is_temporal, is_text, odd, with_members};
use crate::servers::mysql::Value;
use crate::sql::datetime::MICROS_PER_DAY;
use crate::sql::functions::binary;
use crate::sql::tree::{Expr, Op, Usage};
use crate::sql::types::{Limit, Style, Type};

impl Binder<'_> {
    /// IF and CASE ask their branches for the type that is wanted of them.
    fn in_branches(
        &self,
        expr: &Expr,
        how: fn(&Self, Expr) -> Result<Expr>,
    ) -> Result<Option<Expr>> {
        match expr {
            Expr::Apply(Op::Unify { to_compare: false }, args, _) => {
                self.in_branches(&args[0], how)
            }
            Expr::Apply(op @ (Op::Case { .. } | Op::NullIf), args, collation) => {
                let mut args = args.clone();
                let places = if *op == Op::NullIf {
                    vec![0]
                } else {
                    branches(*op, args.len())
                };
                if *op == Op::NullIf && how(self, args[0].clone())? != args[0] {
                    return Err(odd("NULLIF of such a type, as another type,"));
                }
                self.convert(&mut args, &places, how)?;
                Ok(Some(Expr::Apply(*op, args, *collation)))
            }
            _ => Ok(None),
        }
    }

    /// An ENUM is its member's place, and a hexadecimal literal a number.
    pub fn as_number(&self, expr: Expr) -> Result<Expr> {
        if let Some(Value::Text(bytes)) = hex_literal(&expr) {
            let number = binary::bytes(bytes)
                .into_iter()
                .try_fold(0_u64, |number, byte| {
                    Some(number.checked_mul(256)? + u64::from(byte))
                });
            let number = Expr::Value(Value::whole(
                number
                    .ok_or_else(|| odd("a number of more than 8 bytes"))?
                    .into(),
            ));
            return Ok(call("unsigned", [number]));
        }
        if let Some(Type::Enum(members)) = self.kind(&expr) {
            return Ok(with_members("ordinal", expr, members));
        }
        let is_sure_to_warn = matches!(expr, Expr::Value(_))
            || matches!(
                self.kind(&expr),
                Some(Type::Text {
                    limit: Limit::Chars(_) | Limit::Padded(_),
                    ..
                })
            ) && matches!(expr, Expr::Slot(_));
        if self.is_strict
            && !is_sure_to_warn
            && !self.has_no_sure_number(&expr)
            && self.shape(&expr).is(is_text)
        {
            return Ok(call("numeric-text", [expr]));
        }
        if self.has_no_sure_number(&expr) {
            return Err(odd(
                "as a number, a date that is computed or has a fraction, or a choice of an ENUM,",
            ));
        }
        Ok(expr)
    }

    /// MySQL makes a number of these now from their text, and now from what that stands for.
    pub fn has_no_sure_number(&self, expr: &Expr) -> bool {
        let has_a_fraction =
            |sample: &Value| is_temporal(sample) && !matches!(sample.number(), Value::Int(_));
        let Expr::Apply(op, args, _) = expr else {
            return self.shape(expr).is(has_a_fraction);
        };
        let is_more_than_text = |branch: &Expr| {
            hex_literal(branch).is_some()
                || matches!(self.kind(branch), Some(Type::Enum(_)))
                || self.shape(branch).is(is_temporal)
                || self.has_no_sure_number(branch)
        };
        match op {
            Op::Now { .. } => self.shape(expr).is(has_a_fraction),
            Op::Subquery { .. } if self.collation(expr).is_binary() => true,
            Op::Subquery {
                id,
                usage: Usage::Scalar,
                ..
            } if self.has_no_sure_number(&self.nested[usize::from(*id)].parts[0].items[0]) => true,
            Op::Coalesce if self.shape(expr).is(is_text) => args.iter().any(|arg| {
                self.shape(arg)
                    .is(|sample| is_temporal(sample) || matches!(sample, Value::Double(_)))
            }),
            Op::Call(function) if matches!(function.name(), "DATE" | "datetime") => {
                self.shape(expr).is(has_a_fraction)
            }
            Op::Call(function)
                if matches!(
                    function.name(),
                    "DAYNAME" | "add-micros" | "add-months" | "ADDTIME" | "SUBTIME"
                ) =>
            {
                true
            }
            Op::Unify { .. } => {
                self.has_no_sure_number(&args[0]) || self.shape(expr).is(is_temporal)
            }
            Op::NullIf => is_more_than_text(&args[0]),
            Op::Extreme(_)
                if self.shape(expr).is(is_text)
                    && args
                        .iter()
                        .any(|arg| matches!(arg, Expr::Apply(Op::Unify { .. }, ..))) =>
            {
                true
            }
            Op::Case { .. } | Op::Extreme(_) => branches(*op, args.len())
                .into_iter()
                .any(|at| is_more_than_text(&args[at])),
            _ => self.shape(expr).is(is_temporal),
        }
    }

    pub fn as_text(&self, expr: Expr) -> Result<Expr> {
        Ok(match self.kind(&expr) {
            Some(Type::Int {
                style: Style::Zerofill(width),
                ..
            }) => call("zerofill", [expr, Expr::Value(Value::Int((*width).into()))]),
            Some(Type::Int {
                style: Style::Year, ..
            }) => call("zerofill", [expr, Expr::Value(Value::Int(4))]),
            Some(Type::Bit { .. }) => return Err(odd("BIT as text")),

            _ if self
                .shape(&expr)
                .is(|sample| matches!(sample, Value::Int(_) | Value::Decimal(_))) =>
            {
                self.in_branches(&expr, Binder::as_text)?.unwrap_or(expr)
            }
            _ => expr,
        })
    }

    /// For storing in a column.
    pub fn as_type(&self, expr: Expr, kind: &Type) -> Result<Expr> {
        match kind {
            Type::Bit { .. } | Type::Enum(_) | Type::Text { .. }
                if let Some(bytes) = hex_literal(&expr) =>
            {
                Ok(Expr::Value(bytes.clone()))
            }
            Type::Text { .. } if matches!(self.kind(&expr), Some(Type::Bit { .. })) => {
                self.as_text(expr)
            }
            Type::Int {
                style: Style::Year, ..
            } if matches!(expr, Expr::Apply(Op::Call(_), ..)) => Ok(expr),
            _ if kind.is_number()
                && matches!(
                    self.kind(&expr),
                    Some(Type::DateTime {
                        resolution: MICROS_PER_DAY,
                        ..
                    })
                ) =>
            {
                Err(odd("storing a DATE in a column of numbers"))
            }
            // MySQL cuts the fraction of some, and rounds that of others.
            _ if kind.is_number() && self.is_choice_of_json(&expr) => {
                Err(odd("storing a choice of JSON in a column of numbers"))
            }
            Type::Json if self.collation(&expr).is_binary() => Err(odd("bytes in JSON")),
            _ if kind.is_number() => self
                .as_number(expr)
                .map(|expr| called(&expr, "numeric-text").cloned().unwrap_or(expr)),
            _ => Ok(expr),
        }
    }

    fn is_choice_of_json(&self, expr: &Expr) -> bool {
        let is_choice = |part: &Expr| matches!(part, Expr::Apply(op, args, _) if !branches(*op, args.len()).is_empty());
        self.shape(expr)
            .is(|sample| matches!(sample, Value::Json(_)))
            && expr.any(&is_choice)
    }
}

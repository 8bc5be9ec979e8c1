//! PostgreSQL's operators, casts and calls. They stay unresolved until their types are known.

use std::ops::ControlFlow::{self, Break, Continue};

use sqlparser::ast::{self, BinaryOperator as B, DataType, Expr as E, UnaryOperator};

use super::super::call::Call;
use super::super::expr::{comparison, not};
use super::super::{Reader, Result, each, idents};
use crate::sql::tree::{Aggregate, Comparison, Expr, Fold, Op, Overloaded, TypeName};
use crate::sql::{Dialect, SqlError};

const INTERVAL_PARTS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

fn text(text: &str) -> Expr {
    Expr::Value(text.into())
}

pub(super) fn type_name(written: &DataType) -> Result<TypeName> {
    use ast::ArrayElemTypeDef::{Qualified, SquareBracket};
    let (name, modifiers) = match written {
        DataType::Array(SquareBracket(element, _) | Qualified(element, _)) => {
            return Ok(TypeName {
                is_array: true,
                ..type_name(element)?
            });
        }
        DataType::Custom(name, modifiers) => (
            idents(name)?
                .pop()
                .map(|last| last.value)
                .unwrap_or_default(),
            modifiers
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(","),
        ),
        other => {
            let printed = other.to_string().to_lowercase();
            let (before, rest) = printed.split_once('(').unwrap_or((&printed, ""));
            let (modifiers, after) = rest.split_once(')').unwrap_or_default();
            (format!("{before}{after}"), modifiers.to_owned())
        }
    };
    let modifiers = modifiers
        .split(',')
        .filter_map(|number| number.trim().parse().ok());
    Ok(TypeName {
        name: name.into(),
        modifiers: modifiers.collect(),
        is_array: false,
    })
}

impl Reader {
    fn call(&mut self, name: &str, args: impl IntoIterator<Item = E>) -> Result<Expr> {
        let call = Expr::call(name, each(args, |arg| self.expr(arg))?);
        self.reads_clock |= call.is_the_time();
        // Who is refused a lock, or fails to get one in time, has seen it without waiting.
        self.skips_locks |= name.starts_with("pg_try_") || name == "set_config";
        Ok(call)
    }

    fn cast_to(&mut self, expr: E, to: &DataType) -> Result<Expr> {
        Ok(Overloaded::Cast(type_name(to)?).of([self.expr(expr)?]))
    }

    /// Hands back what both dialects read alike.
    #[inline(never)]
    pub(in super::super) fn postgresql_operand(&mut self, expr: E) -> Result<ControlFlow<Expr, E>> {
        use ast::Value as V;
        Ok(Break(match expr {
            E::Value(ast::ValueWithSpan { ref value, .. }) => match value {
                V::Boolean(truth) => text(&truth.to_string()).cast("boolean"),
                V::EscapedStringLiteral(string) | V::UnicodeStringLiteral(string) => text(string),
                V::DollarQuotedString(string) => text(&string.value),
                V::Number(digits, _) if digits.contains(['e', 'E']) => text(digits).cast("numeric"),
                _ => return Ok(Continue(expr)),
            },
            E::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
            } => self.cast_to(*expr, &data_type)?,
            E::TypedString(typed) => self.cast_to(E::Value(typed.value), &typed.data_type)?,
            E::Interval(interval) => self.interval(interval)?,
            E::IsDistinctFrom(left, right) => {
                not(true, self.apply(Op::NullSafeEqual, [*left, *right])?)
            }
            E::IsNotDistinctFrom(left, right) => self.apply(Op::NullSafeEqual, [*left, *right])?,
            E::IsUnknown(arg) => self.apply(Op::IsNull, [*arg])?,
            E::IsNotUnknown(arg) => not(true, self.apply(Op::IsNull, [*arg])?),
            E::ILike {
                negated,
                any: false,
                expr,
                pattern,
                escape_char,
            } => {
                let escape = escape_char.map_or(Ok(text("\\")), |escape| self.expr(*escape))?;
                not(
                    negated,
                    Expr::apply(
                        Op::Like,
                        [
                            self.call("lower", [*expr])?,
                            self.call("lower", [*pattern])?,
                            escape,
                        ],
                    ),
                )
            }
            E::AnyOp {
                left,
                compare_op,
                right,
                ..
            } if !matches!(*right, E::Subquery(_)) => {
                self.over_array(*left, &compare_op, *right, false)?
            }
            E::AllOp {
                left,
                compare_op,
                right,
            } if !matches!(*right, E::Subquery(_)) => {
                self.over_array(*left, &compare_op, *right, true)?
            }
            E::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } if matches!(*expr, E::BinaryOp { op: B::PGExp, .. }) => {
                return Err(SqlError::unsupported("a minus before ^, without brackets,"));
            }
            E::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } if !matches!(
                *expr,
                E::Value(ast::ValueWithSpan {
                    value: V::Number(..),
                    ..
                })
            ) =>
            {
                self.call("-", [*expr])?
            }
            E::Array(array) => self.call("array", array.elem)?,
            E::CompoundFieldAccess {
                root,
                mut access_chain,
            } if let Some(ast::AccessExpr::Subscript(ast::Subscript::Index { index })) =
                access_chain.last().cloned() =>
            {
                access_chain.pop();
                let array = match (*root, &access_chain[..]) {
                    (root, []) => root,
                    (E::Identifier(table), [ast::AccessExpr::Dot(E::Identifier(column))]) => {
                        E::CompoundIdentifier(vec![table, column.clone()])
                    }
                    (root, _) => {
                        return Err(SqlError::unsupported(format!("this subscript of `{root}`")));
                    }
                };
                self.call("[]", [array, index])?
            }
            E::AtTimeZone {
                timestamp,
                time_zone,
            } => self.call("timezone", [*time_zone, *timestamp])?,
            E::Extract { field, expr, .. } => Expr::call(
                "extract",
                [
                    text(field.to_string().trim_matches('\'')),
                    self.expr(*expr)?,
                ],
            ),
            E::Ceil { expr, .. } => self.call("ceil", [*expr])?,
            E::Floor { expr, .. } => self.call("floor", [*expr])?,
            E::Position { expr, r#in } => self.call("strpos", [*r#in, *expr])?,
            E::Substring {
                expr,
                substring_from: Some(from),
                substring_for,
                ..
            } => self.call(
                "substr",
                [expr, from]
                    .into_iter()
                    .chain(substring_for)
                    .map(|arg| *arg),
            )?,
            E::Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters,
            } => {
                let function = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                let letters = trim_what
                    .map(|what| *what)
                    .into_iter()
                    .chain(trim_characters.into_iter().flatten());
                self.call(function, [*expr].into_iter().chain(letters))?
            }
            E::Collate { expr, collation } if is_by_code_point(&collation) => self.expr(*expr)?,
            E::Collate { collation, .. } => {
                return Err(SqlError::unsupported(format!("the collation {collation}")));
            }
            E::Function(function) => self.postgresql_function(function)?,
            other => return Ok(Continue(other)),
        }))
    }

    fn interval(&mut self, interval: ast::Interval) -> Result<Expr> {
        let written = match &*interval.value {
            E::Value(value) if interval.last_field.is_none() => value.value.clone().into_string(),
            _ => None,
        };
        let Some(written) = written else {
            return Err(SqlError::of_dialect(
                Dialect::Mysql,
                format!("`{interval}`"),
            ));
        };
        let unit = interval
            .leading_field
            .map(|unit| format!(" {unit}"))
            .unwrap_or_default();
        Ok(text(&format!("{written}{unit}")).cast("interval"))
    }

    /// A comparison holds for all elements if its opposite holds for none.
    fn over_array(&mut self, left: E, op: &B, right: E, all: bool) -> Result<Expr> {
        let how =
            comparison(op).ok_or_else(|| SqlError::unsupported(format!("{op} with ANY or ALL")))?;
        let how = if all { how.negated() } else { how };
        Ok(not(
            all,
            Overloaded::Any(how).of([self.expr(left)?, self.expr(right)?]),
        ))
    }

    #[inline(never)]
    pub(in super::super) fn postgresql_binary(
        &mut self,
        left: Box<E>,
        op: &B,
        right: Box<E>,
    ) -> Result<Expr> {
        match (op, comparison(op)) {
            (_, Some(how)) if matches!(*left, E::Tuple(_)) => match how.less == how.greater {
                true => Ok(not(
                    how != Comparison::EQUAL,
                    self.in_list(*left, vec![*right])?,
                )),
                false => self.ordered_rows(how, *left, *right),
            },
            (_, Some(how)) => self.apply(Op::Compare(how), [*left, *right]),
            (B::And, _) => self.apply(Op::And, [*left, *right]),
            (B::Or, _) => self.apply(Op::Or, [*left, *right]),
            (B::PGLikeMatch | B::PGNotLikeMatch, _) => {
                let args = [self.expr(*left)?, self.expr(*right)?, text("\\")];
                Ok(not(*op == B::PGNotLikeMatch, Expr::apply(Op::Like, args)))
            }
            _ => self.call(&op.to_string(), [*left, *right]),
        }
    }

    fn postgresql_function(&mut self, mut function: ast::Function) -> Result<Expr> {
        let name = idents(&function.name)?
            .pop()
            .map(|last| last.value)
            .unwrap_or_default();
        function.name = ast::Ident::new(&name).into();
        if name == "make_interval" {
            return self.make_interval(function);
        }
        if let Some(window) = function.over.take() {
            return self.window(Call::new(function)?, window);
        }
        let filter = function
            .filter
            .take()
            .map(|filter| self.expr(*filter))
            .transpose()?;
        let mut call = Call::new(function)?;
        let fold = match name.as_str() {
            "count" => Fold::Count,
            "sum" => Fold::Sum,
            "avg" => Fold::Avg,
            "min" | "bool_and" | "every" => Fold::Min,
            "max" | "bool_or" => Fold::Max,
            "array_agg" | "json_agg" | "jsonb_agg" => Fold::Array,
            "string_agg" => match call.args.pop().map(|last| self.expr(last)).transpose()? {
                Some(Expr::Value(separator)) => Fold::Concat {
                    separator: separator.to_text().unwrap_or_default(),
                },
                _ => {
                    return Err(SqlError::unsupported(
                        "string_agg with a computed separator",
                    ));
                }
            },
            _ if filter.is_some() => {
                return Err(SqlError::unsupported(format!("{name} with FILTER")));
            }
            _ => {
                call.takes(0..=usize::MAX)?;
                return match name.as_str() {
                    "coalesce" if !call.args.is_empty() => self.apply(Op::Coalesce, call.args),
                    "nullif" if call.args.len() == 2 => self.apply(Op::NullIf, call.args),
                    _ => self.call(&name, call.args),
                };
            }
        };
        let mut aggregate = self.aggregate(fold, call)?;
        if let Expr::Aggregate(aggregate) = &mut aggregate {
            let Aggregate { filter: own, .. } = &mut **aggregate;
            *own = filter;
        }
        Ok(match name.starts_with("json") {
            true => Expr::call("to_jsonb", [aggregate]),
            false => aggregate,
        })
    }

    /// Its arguments are mostly given by name.
    fn make_interval(&mut self, function: ast::Function) -> Result<Expr> {
        use ast::{FunctionArg as A, FunctionArgExpr::Expr as Given};
        let misused = || SqlError::invalid("wrong arguments for make_interval");
        let ast::FunctionArguments::List(list) = function.args else {
            return Err(misused());
        };
        let mut args = vec![Expr::Value(0.into()); INTERVAL_PARTS.len()];
        let place = |name: String| INTERVAL_PARTS.iter().position(|part| *part == name);
        for (nth, arg) in list.args.into_iter().enumerate() {
            let (at, value) = match arg {
                A::Unnamed(Given(value)) => (Some(nth), value),
                A::Named {
                    name,
                    arg: Given(value),
                    ..
                } => (place(name.value), value),
                A::ExprNamed {
                    name,
                    arg: Given(value),
                    ..
                } => (place(name.to_string()), value),
                _ => return Err(misused()),
            };
            *at.and_then(|at| args.get_mut(at)).ok_or_else(misused)? = self.expr(value)?;
        }
        Ok(Expr::call("make_interval", args))
    }
}

/// The model orders all text so.
pub(super) fn is_by_code_point(collation: &ast::ObjectName) -> bool {
    let name = collation.0.last().and_then(|last| last.as_ident());
    name.is_some_and(|name| {
        ["C", "POSIX", "default", "ucs_basic", "pg_c_utf8"].contains(&name.value.as_str())
    })
}

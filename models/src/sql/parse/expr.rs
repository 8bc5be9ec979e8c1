//! Reads expressions.

use std::ops::ControlFlow;

use sqlparser::ast::{self, BinaryOperator, Expr as E, UnaryOperator};

use super::call::builtin;
use super::{NESTING_MAX, Reader, Result, each, simple_name, too_deep};
use crate::sql::collation::Collation;
use crate::sql::decimal::PLACES_MAX;
use crate::sql::functions::binary;
use crate::sql::tree::{
    Arithmetic, Comparison, Expr, Name, Op, Setting, Subquery, Usage, Variable,
};
use crate::sql::{DateTime, ErrorCode, SqlError, Time, Value};

impl Reader {
    pub(super) fn expr(&mut self, expr: E) -> Result<Expr> {
        if !self.is_postgresql() {
            super::precedence::check(&expr)?;
        }
        match expr {
            E::Nested(inner) => self.expr(*inner),
            E::BinaryOp { left, op, right } if self.is_postgresql() => {
                self.postgresql_binary(left, &op, right)
            }
            E::BinaryOp { left, op, right } => self.binary(left, &op, right),
            // The parser reads `a IS NULL IS NULL ...` in a loop, and so does not count its depth.
            _ if self.depth > NESTING_MAX => Err(too_deep()),
            other => {
                self.depth += 1;
                let operand = self.operand(other);
                self.depth -= 1;
                operand
            }
        }
    }

    /// An expression where the keyword DEFAULT may stand.
    pub(super) fn stored(&mut self, expr: E) -> Result<Expr> {
        match expr {
            E::Identifier(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") =>
            {
                Ok(Expr::Default)
            }
            other => self.expr(other),
        }
    }

    pub(super) fn apply(&mut self, op: Op, args: impl IntoIterator<Item = E>) -> Result<Expr> {
        Ok(Expr::apply(op, each(args, |arg| self.expr(arg))?))
    }

    // Kept apart from `expr` so that a long chain of operators has small stack frames.
    #[inline(never)]
    fn operand(&mut self, mut expr: E) -> Result<Expr> {
        if self.is_postgresql() {
            match self.postgresql_operand(expr)? {
                ControlFlow::Break(own) => return Ok(own),
                ControlFlow::Continue(common) => expr = common,
            }
        }
        let is_false = |expr: Expr| Expr::apply(Op::IsTrue, [not(true, expr)]);
        Ok(match expr {
            E::Value(value) => literal(value.value)?,
            E::Identifier(ident) => self.column(&[ident])?,
            E::CompoundIdentifier(parts) => self.column(&parts)?,
            E::Prefixed { prefix, value } => match prefix.value.to_lowercase().as_str() {
                "_binary" => self.apply(Op::Collate(Collation::BINARY), [*value])?,
                "_utf8" | "_utf8mb3" | "_utf8mb4" | "_latin1" | "_ascii" => self.expr(*value)?,
                _ => return Err(SqlError::unsupported(format!("the introducer {prefix}"))),
            },
            E::Collate { expr, collation } => self.apply(
                Op::Collate(Collation::named(&simple_name(&collation)?)?),
                [*expr],
            )?,
            E::TypedString(typed)
                if matches!(
                    typed.data_type,
                    ast::DataType::Date | ast::DataType::Timestamp(..)
                ) =>
            {
                let at = (typed.value.value.clone().into_string())
                    .and_then(|text| DateTime::parse(&text));
                Expr::Value(Value::DateTime(
                    at.ok_or_else(|| SqlError::invalid(format!("{typed} is no date")))?,
                ))
            }
            E::TypedString(typed) if matches!(typed.data_type, ast::DataType::Time(..)) => {
                let time =
                    (typed.value.value.clone().into_string()).and_then(|text| Time::parse(&text));
                Expr::Value(Value::Time(
                    time.ok_or_else(|| SqlError::invalid(format!("{typed} is no time")))?,
                ))
            }
            E::MemberOf(member) => Expr::apply(
                builtin("member-of"),
                [self.json_value(*member.value)?, self.expr(*member.array)?],
            ),
            E::IsNull(arg) => self.apply(Op::IsNull, [*arg])?,
            E::IsNotNull(arg) => not(true, self.apply(Op::IsNull, [*arg])?),
            E::IsTrue(arg) => self.apply(Op::IsTrue, [*arg])?,
            E::IsNotTrue(arg) => not(true, self.apply(Op::IsTrue, [*arg])?),
            E::IsFalse(arg) => is_false(self.expr(*arg)?),
            E::IsNotFalse(arg) => not(true, is_false(self.expr(*arg)?)),
            E::In {
                expr,
                target: ast::InTarget::List(list),
                negated,
                global: false,
            } => not(negated, self.in_list(*expr, list)?),
            E::In {
                expr,
                target: ast::InTarget::Subquery(query),
                negated,
                global: false,
            } => not(
                negated,
                self.subquery(Usage::Any(Comparison::EQUAL), row(*expr), query)?,
            ),
            E::AnyOp {
                left,
                compare_op,
                right,
                ..
            } => self.quantified(left, &compare_op, right, false)?,
            E::AllOp {
                left,
                compare_op,
                right,
            } => self.quantified(left, &compare_op, right, true)?,
            E::Like {
                negated,
                any: false,
                expr,
                pattern,
                escape_char,
            } => {
                let escape = escape_char
                    .map_or(Ok(Expr::Value("\\".into())), |escape| self.expr(*escape))?;
                not(
                    negated,
                    Expr::apply(Op::Like, [self.expr(*expr)?, self.expr(*pattern)?, escape]),
                )
            }
            E::UnaryOp {
                op: UnaryOperator::BitwiseNot,
                expr,
            } => self.apply(builtin("~"), [*expr])?,
            E::Between {
                expr,
                negated,
                low,
                high,
            } => not(negated, self.apply(Op::Between, [*expr, *low, *high])?),
            E::UnaryOp {
                op: UnaryOperator::Not | UnaryOperator::BangNot,
                expr,
            } => self.apply(Op::Not, [*expr])?,
            E::UnaryOp {
                op: UnaryOperator::Plus,
                expr,
            } => self.expr(*expr)?,
            E::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } => match *expr {
                E::Value(ast::ValueWithSpan {
                    value: ast::Value::Number(digits, false),
                    ..
                }) => literal(ast::Value::Number(format!("-{digits}"), false))?,
                other => Expr::apply(
                    Op::Arithmetic(Arithmetic::Negate),
                    [Expr::Value(Value::Int(0)), self.expr(other)?],
                ),
            },
            E::Case {
                operand,
                conditions,
                else_result,
                ..
            } => {
                let op = Op::Case {
                    operand: operand.is_some(),
                };
                let arms = (conditions.into_iter()).flat_map(|arm| [arm.condition, arm.result]);
                let mut args = each(
                    operand.map(|operand| *operand).into_iter().chain(arms),
                    |arg| self.expr(arg),
                )?;
                args.push(else_result.map_or(Ok(Expr::NULL), |arg| self.expr(*arg))?);
                Expr::apply(op, args)
            }
            E::Subquery(query) => self.subquery(Usage::Scalar, Vec::new(), query)?,
            E::Exists { subquery, negated } => {
                not(negated, self.subquery(Usage::Exists, Vec::new(), subquery)?)
            }
            E::Function(function) => self.function(function)?,
            other => self.special_call(other)?,
        })
    }

    #[inline(never)]
    fn subquery(&mut self, usage: Usage, subjects: Vec<E>, query: Box<ast::Query>) -> Result<Expr> {
        Ok(Expr::Subquery(Box::new(Subquery {
            usage,
            subjects: each(subjects, |subject| self.expr(subject))?,
            select: self.query(*query)?,
        })))
    }

    /// A comparison holds for all rows if its opposite holds for none.
    #[inline(never)]
    fn quantified(
        &mut self,
        left: Box<E>,
        op: &BinaryOperator,
        right: Box<E>,
        all: bool,
    ) -> Result<Expr> {
        let (Some(how), E::Subquery(query)) = (comparison(op), *right) else {
            return Err(SqlError::postgres("ANY or ALL without a subquery"));
        };
        let usage = Usage::Any(if all { how.negated() } else { how });
        Ok(not(all, self.subquery(usage, vec![*left], query)?))
    }

    #[inline(never)]
    pub(super) fn in_list(&mut self, subject: E, list: Vec<E>) -> Result<Expr> {
        let E::Tuple(subjects) = subject else {
            return self.apply(Op::In, [subject].into_iter().chain(list));
        };
        let subjects = each(subjects, |subject| self.expr(subject))?;
        let alternatives = each(list, |values| {
            let values = each(row(values), |value| self.expr(value))?;
            if values.len() != subjects.len() {
                return Err(unequal_rows());
            }
            let pairs = subjects.iter().cloned().zip(values);
            let equalities =
                pairs.map(|pair| Expr::apply(Op::Compare(Comparison::EQUAL), <[_; 2]>::from(pair)));
            Ok(Expr::apply(Op::And, Vec::from_iter(equalities)))
        })?;
        Ok(Expr::apply(Op::Or, alternatives))
    }

    fn column(&mut self, parts: &[ast::Ident]) -> Result<Expr> {
        if parts[0].quote_style.is_none() && parts[0].value.starts_with('@') {
            let name = ast::ObjectName::from(parts.to_vec()).to_string();
            return match user_variable(&name).or_else(|| super::control::system_variable(&name)) {
                None | Some(Variable::System(Setting::Inert)) => {
                    Err(SqlError::unsupported(format!("the variable {name}")))
                }
                Some(variable) => Ok(Expr::Variable(variable)),
            };
        }
        let name = self.name(parts)?;
        Ok(match &self.upsert {
            Some(alias @ Some(_)) if *alias == name.table => Expr::apply(
                Op::Proposed,
                [Expr::Name(Name {
                    table: None,
                    ..name
                })],
            ),
            _ => Expr::Name(name),
        })
    }

    pub(super) fn name(&mut self, parts: &[ast::Ident]) -> Result<Name> {
        let text = |ident: &ast::Ident| ident.value.as_str().into();
        match self.unqualified(parts, 2) {
            [column] => Ok(Name {
                table: None,
                column: text(column),
            }),
            [table, column] => Ok(Name {
                table: Some(text(table)),
                column: text(column),
            }),
            _ => {
                let name = ast::ObjectName::from(parts.to_vec());
                Err(SqlError::invalid(format!("{name} is no name of a column")))
            }
        }
    }

    fn binary(&mut self, left: Box<E>, op: &BinaryOperator, right: Box<E>) -> Result<Expr> {
        use BinaryOperator as B;
        let op = match op {
            _ if matches!(*left, E::Interval(_) | E::Tuple(_))
                || matches!(*right, E::Interval(_))
                || *op == B::Assignment =>
            {
                return self.unusual_binary(left, op, right);
            }
            B::Plus => Op::Arithmetic(Arithmetic::Add),
            B::Minus => Op::Arithmetic(Arithmetic::Subtract),
            B::Multiply => Op::Arithmetic(Arithmetic::Multiply),
            B::Divide => Op::Arithmetic(Arithmetic::Divide),
            B::MyIntegerDivide => Op::Arithmetic(Arithmetic::Quotient),
            B::Modulo => Op::Arithmetic(Arithmetic::Remainder),
            B::Spaceship => Op::NullSafeEqual,
            B::And | B::PGOverlap => Op::And,
            B::Or => Op::Or,
            B::Xor => builtin("xor"),
            B::BitwiseAnd => builtin("&"),
            B::BitwiseOr => builtin("|"),
            B::BitwiseXor => builtin("^"),
            B::PGBitwiseShiftLeft => builtin("<<"),
            B::PGBitwiseShiftRight => builtin(">>"),
            B::StringConcat => return Err(SqlError::postgres("joining text with ||")),
            other => match comparison(other) {
                Some(how) => Op::Compare(how),
                None => return Err(SqlError::unsupported(format!("the operator {other}"))),
            },
        };
        let is_truth = [&left, &right].map(|side| is_boolean(side));
        let mut sides = [self.expr(*left)?, self.expr(*right)?];
        for at in [0, 1] {
            // Binding takes it away again, unless the other side is JSON.
            if is_truth[at] && matches!(op, Op::Compare(_) | Op::NullSafeEqual) {
                sides[at] = Expr::apply(builtin("json-bool"), [sides[at].clone()]);
            }
        }
        Ok(Expr::apply(op, sides))
    }

    /// In JSON, a condition is `true` or `false` and no number.
    pub(super) fn json_value(&mut self, expr: E) -> Result<Expr> {
        let (is_truth, value) = (is_boolean(&expr), self.expr(expr)?);
        Ok(if is_truth {
            Expr::apply(builtin("json-bool"), [value])
        } else {
            value
        })
    }

    #[inline(never)]
    fn unusual_binary(&mut self, left: Box<E>, op: &BinaryOperator, right: Box<E>) -> Result<Expr> {
        match op {
            BinaryOperator::Plus if matches!(*left, E::Interval(_)) => {
                self.add_interval(*right, *left, 1)
            }
            BinaryOperator::Plus => self.add_interval(*left, *right, 1),
            BinaryOperator::Minus => self.add_interval(*left, *right, -1),
            BinaryOperator::Eq | BinaryOperator::NotEq => Ok(not(
                *op == BinaryOperator::NotEq,
                self.in_list(*left, vec![*right])?,
            )),
            _ if let Some(how) = comparison(op) => self.ordered_rows(how, *left, *right),
            BinaryOperator::Assignment => {
                let variable = user_variable(&left.to_string()).ok_or_else(|| {
                    SqlError::invalid(format!("`:=` needs a variable, not {left}"))
                })?;
                Ok(Expr::apply(
                    Op::Assign,
                    [Expr::Variable(variable), self.expr(*right)?],
                ))
            }
            _ => Err(SqlError::unsupported(format!("`{left} {op} {right}`"))),
        }
    }

    /// `(a, b) > (1, 2)`: the first pair that differs decides.
    pub(super) fn ordered_rows(&mut self, how: Comparison, left: E, right: E) -> Result<Expr> {
        let left = each(row(left), |value| self.expr(value))?;
        let right = each(row(right), |value| self.expr(value))?;
        if left.len() != right.len() || left.is_empty() {
            return Err(unequal_rows());
        }
        // A CASE gives no range of an index, and in MySQL neither do rows.
        let mut arms = Vec::new();
        for pair in left.into_iter().zip(right) {
            let pair = <[_; 2]>::from(pair);
            let is_equal = Expr::apply(Op::Compare(Comparison::EQUAL), pair.clone());
            arms.push(not(true, Expr::apply(Op::IsTrue, [is_equal])));
            arms.push(Expr::apply(Op::Compare(how), pair));
        }
        arms.push(Expr::truth(how.equal));
        Ok(Expr::apply(Op::Case { operand: false }, arms))
    }
}

pub fn not(negated: bool, expr: Expr) -> Expr {
    if negated {
        Expr::apply(Op::Not, [expr])
    } else {
        expr
    }
}

fn is_boolean(expr: &E) -> bool {
    use BinaryOperator as B;
    match expr {
        E::Nested(inner) => is_boolean(inner),
        E::Value(value) => matches!(value.value, ast::Value::Boolean(_)),
        E::BinaryOp { op, .. } => {
            comparison(op).is_some() || matches!(op, B::And | B::Or | B::Xor | B::Spaceship)
        }
        E::UnaryOp { op, .. } => matches!(op, UnaryOperator::Not | UnaryOperator::BangNot),
        E::Function(function) => [
            "ISNULL",
            "STRCMP",
            "JSON_VALID",
            "JSON_CONTAINS",
            "JSON_CONTAINS_PATH",
            "JSON_OVERLAPS",
        ]
        .contains(&function.name.to_string().to_uppercase().as_str()),
        E::IsNull(_)
        | E::IsNotNull(_)
        | E::IsTrue(_)
        | E::IsNotTrue(_)
        | E::IsFalse(_)
        | E::IsNotFalse(_) => true,
        _ => matches!(
            expr,
            E::In { .. } | E::Between { .. } | E::Like { .. } | E::Exists { .. } | E::MemberOf(_)
        ),
    }
}

fn unequal_rows() -> SqlError {
    SqlError::invalid("rows that are compared must be equally long")
}

fn row(expr: E) -> Vec<E> {
    match expr {
        E::Tuple(values) => values,
        single => vec![single],
    }
}

pub fn comparison(op: &BinaryOperator) -> Option<Comparison> {
    Some(match op {
        BinaryOperator::Eq => Comparison::EQUAL,
        BinaryOperator::NotEq => Comparison::EQUAL.negated(),
        BinaryOperator::Lt => Comparison::AT_LEAST.negated(),
        BinaryOperator::LtEq => Comparison::AT_MOST,
        BinaryOperator::Gt => Comparison::AT_MOST.negated(),
        BinaryOperator::GtEq => Comparison::AT_LEAST,
        _ => return None,
    })
}

pub fn user_variable(written: &str) -> Option<Variable> {
    let name = written
        .strip_prefix('@')
        .filter(|name| !name.is_empty() && !name.contains(['@', ' ']))?;
    Some(Variable::User(name.to_lowercase().into()))
}

/// For expressions that have no row to look at.
pub fn refuse_columns(expr: &Expr) -> Result<()> {
    match expr {
        Expr::Name(name) => Err(name.needs_a_table()),
        Expr::Wildcard(_) => Err(SqlError::invalid("`*` needs a table")),
        Expr::Aggregate(_) => Err(SqlError::unsupported("an aggregate without FROM")),
        Expr::Apply(_, args, _) => args.iter().try_for_each(refuse_columns),
        _ => Ok(()),
    }
}

impl Name {
    pub fn needs_a_table(&self) -> SqlError {
        let column = &self.column;
        let message = format!("`{column}` is not a column here; a variable is written `:{column}`");
        SqlError::new(ErrorCode::UNKNOWN_COLUMN, message)
    }
}

fn literal(value: ast::Value) -> Result<Expr> {
    use ast::Value as V;
    let read = match &value {
        V::Placeholder(mark) => {
            (mark.strip_prefix('?').and_then(|at| at.parse().ok())).map(Expr::Param)
        }
        V::Null => Some(Expr::NULL),
        V::Boolean(truth) => Some(Expr::Value((*truth).into())),
        V::SingleQuotedString(text)
        | V::DoubleQuotedString(text)
        | V::NationalStringLiteral(text) => Some(Expr::Value(text.as_str().into())),
        V::SingleQuotedByteStringLiteral(bits) => {
            (i64::from_str_radix(bits, 2).ok()).map(|int| Expr::Value(int.into()))
        }
        V::HexStringLiteral(digits) => binary::from_hex(digits)
            .map(|bytes| Expr::apply(builtin("hex-literal"), [Expr::Value(bytes.into())])),
        V::Number(digits, false) if digits.contains(['e', 'E']) => digits
            .parse()
            .ok()
            .and_then(Value::from_double)
            .map(Expr::Value),
        V::Number(digits, false) => (digits.parse().map(Value::Int).ok())
            .or_else(|| {
                digits
                    .parse()
                    .ok()
                    .filter(|_| {
                        digits
                            .split('.')
                            .nth(1)
                            .is_none_or(|places| places.len() <= PLACES_MAX as usize)
                    })
                    .map(Value::Decimal)
            })
            .map(Expr::Value),
        _ => None,
    };
    read.ok_or_else(|| SqlError::unsupported(format!("the literal {value}")))
}

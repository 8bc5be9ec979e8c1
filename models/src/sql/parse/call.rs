//! Reads calls of functions and aggregates.

use std::cmp::Ordering;

use smol_str::SmolStr;
use sqlparser::ast::{self, DataType, Expr as E, FunctionArgumentClause as Clause};

use super::{Reader, Result, each, named_lock, nothing_left, simple_name};
use crate::sql::SqlError;
use crate::sql::collation::Collation;
use crate::sql::datetime::{MICROS_PER_DAY, MICROS_PER_SECOND, resolution};
use crate::sql::functions::Function;
use crate::sql::tree::{Aggregate, Arithmetic, Expr, Fold, Op, Ranking, Variable};
use crate::sql::types::Type;

/// A function call, taken apart.
pub struct Call {
    /// In capitals.
    pub name: String,
    pub args: Vec<E>,
    distinct: bool,
    star: bool,
    clauses: Vec<Clause>,
}

impl Call {
    pub fn new(mut function: ast::Function) -> Result<Call> {
        let mut call = Call {
            name: simple_name(&function.name)?.to_uppercase(),
            args: Vec::new(),
            distinct: false,
            star: false,
            clauses: Vec::new(),
        };
        let args = std::mem::replace(&mut function.args, ast::FunctionArguments::None);
        nothing_left(&function, &function.name.to_string())?;
        match args {
            ast::FunctionArguments::None => {}
            ast::FunctionArguments::List(list)
                if list.clauses.is_empty()
                    || [
                        "GROUP_CONCAT",
                        "STRING_AGG",
                        "ARRAY_AGG",
                        "JSON_AGG",
                        "JSONB_AGG",
                    ]
                    .contains(&call.name.as_str()) =>
            {
                call.clauses = list.clauses;
                call.distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
                for arg in list.args {
                    match arg {
                        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(arg)) => {
                            call.args.push(arg)
                        }
                        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard) => {
                            call.star = true
                        }
                        other => return Err(SqlError::unsupported(other)),
                    }
                }
            }
            other => return Err(SqlError::unsupported(format!("{}{other}", call.name))),
        }
        Ok(call)
    }

    pub fn takes(&self, count: std::ops::RangeInclusive<usize>) -> Result<()> {
        if count.contains(&self.args.len()) && !self.star && !self.distinct {
            return Ok(());
        }
        Err(self.misused())
    }

    /// Takes the argument that says how many places of a second are wanted.
    fn resolution(&mut self) -> Result<i64> {
        self.takes(0..=1)?;
        let places = self.args.pop().map_or(Ok(0), |arg| arg.to_string().parse());
        places
            .ok()
            .and_then(resolution)
            .ok_or_else(|| self.misused())
    }

    fn misused(&self) -> SqlError {
        SqlError::invalid(format!("wrong arguments for {}", self.name))
    }
}

/// A function that the parser itself knows to exist.
pub fn builtin(name: &str) -> Op {
    Op::Call(Function::builtin(name))
}

fn int(int: i64) -> Expr {
    Expr::Value(int.into())
}

fn in_charset(value: Expr, collation: Collation) -> Expr {
    Expr::apply(
        builtin("charset"),
        [Expr::apply(Op::Collate(collation), [value])],
    )
}

enum Unit {
    Micros(i64),
    Months(i64),
}

fn unit(name: &impl ToString) -> Result<Unit> {
    Ok(match name.to_string().to_uppercase().as_str() {
        "MICROSECOND" => Unit::Micros(1),
        "SECOND" => Unit::Micros(MICROS_PER_SECOND),
        "MINUTE" => Unit::Micros(60 * MICROS_PER_SECOND),
        "HOUR" => Unit::Micros(3600 * MICROS_PER_SECOND),
        "DAY" => Unit::Micros(MICROS_PER_DAY),
        "WEEK" => Unit::Micros(7 * MICROS_PER_DAY),
        "MONTH" => Unit::Months(1),
        "QUARTER" => Unit::Months(3),
        "YEAR" => Unit::Months(12),
        other => return Err(SqlError::unsupported(format!("the unit {other}"))),
    })
}

impl Reader {
    #[inline(never)]
    pub(super) fn function(&mut self, mut function: ast::Function) -> Result<Expr> {
        if let Some(window) = function.over.take() {
            return self.window(Call::new(function)?, window);
        }
        let mut call = Call::new(function)?;
        let (op, count) = match call.name.as_str() {
            "COUNT" => return self.aggregate(Fold::Count, call),
            "SUM" => return self.aggregate(Fold::Sum, call),
            "AVG" => return self.aggregate(Fold::Avg, call),
            "MIN" => return self.aggregate(Fold::Min, call),
            "MAX" => return self.aggregate(Fold::Max, call),
            "JSON_ARRAYAGG" => return self.aggregate(Fold::Array, call),
            "ROW_COUNT" | "CONNECTION_ID" => {
                call.takes(0..=0)?;
                let variable = if call.name == "ROW_COUNT" {
                    Variable::RowCount
                } else {
                    Variable::ConnectionId
                };
                self.asks_for.push(variable.clone());
                return Ok(Expr::Variable(variable));
            }
            "GROUP_CONCAT" => {
                return self.aggregate(
                    Fold::Concat {
                        separator: ",".into(),
                    },
                    call,
                );
            }
            "NOW" | "CURRENT_TIMESTAMP" | "LOCALTIMESTAMP" | "LOCALTIME" | "UTC_TIMESTAMP"
            | "SYSDATE" => (self.now(call.resolution()?), 0..=0),
            "CURDATE" | "CURRENT_DATE" | "UTC_DATE" => (self.now(MICROS_PER_DAY), 0..=0),
            "UNIX_TIMESTAMP" if call.args.is_empty() => {
                let now = Expr::apply(self.now(MICROS_PER_SECOND), []);
                return Ok(Expr::apply(builtin("UNIX_TIMESTAMP"), [now]));
            }
            "DATE_ADD" | "DATE_SUB" | "ADDDATE" | "SUBDATE" | "TIMESTAMPADD" | "TIMESTAMPDIFF" => {
                return self.date_arithmetic(call);
            }
            "CURTIME" | "CURRENT_TIME" | "UTC_TIME" => {
                let now = Expr::apply(self.now(call.resolution()?), []);
                return Ok(Expr::apply(builtin("TIME"), [now]));
            }
            "UUID" | "RAND" => {
                call.takes(0..=0)?;
                return Ok(Expr::apply(
                    builtin(&call.name.to_lowercase()),
                    [Expr::apply(Op::Serial, [])],
                ));
            }
            "LAST_INSERT_ID" => {
                call.takes(0..=1)?;
                let variable = Expr::Variable(Variable::LastInsertId);
                return Ok(match call.args.pop() {
                    Some(value) => Expr::apply(
                        Op::Assign,
                        [variable, self.apply(builtin("signed"), [value])?],
                    ),
                    None => variable,
                });
            }
            "GREATEST" => (Op::Extreme(Ordering::Greater), 2..=usize::MAX),
            "LEAST" => (Op::Extreme(Ordering::Less), 2..=usize::MAX),
            "COALESCE" => (Op::Coalesce, 1..=usize::MAX),
            "ANY_VALUE" => (Op::Coalesce, 1..=1),
            "IFNULL" => (Op::Coalesce, 2..=2),
            "NULLIF" => (Op::NullIf, 2..=2),
            "ISNULL" => (Op::IsNull, 1..=1),
            "IF" => (Op::Case { operand: false }, 3..=3),
            "MOD" => (Op::Arithmetic(Arithmetic::Remainder), 2..=2),
            "VALUES" if self.upsert.is_some() => (Op::Proposed, 1..=1),
            other if let Some(function) = named_lock::named(other) => {
                return self.named_lock(call, function);
            }
            other => match Function::named(other) {
                Some(function) if function.takes(call.args.len()) => {
                    call.takes(0..=usize::MAX)?;
                    let args = each(
                        call.args.into_iter().enumerate(),
                        |(at, arg)| match function.parameter(at) {
                            b'v' => self.json_value(arg),
                            _ => self.expr(arg),
                        },
                    );
                    return Ok(Expr::apply(Op::Call(function), args?));
                }
                Some(_) => return Err(call.misused()),
                None if ["MD5", "SHA2", "CRC32"].contains(&other) => {
                    return Err(SqlError::unsupported(format!(
                        "without the feature `hashes`, {other}"
                    )));
                }
                None => return Err(SqlError::unsupported(format!("the function {other}"))),
            },
        };
        call.takes(count)?;
        self.apply(op, call.args)
    }

    pub(super) fn window(&mut self, call: Call, window: ast::WindowType) -> Result<Expr> {
        let ranking = match call.name.as_str() {
            "ROW_NUMBER" => Ranking::RowNumber,
            "RANK" => Ranking::Rank,
            "DENSE_RANK" => Ranking::DenseRank,
            other => return Err(SqlError::unsupported(format!("{other} with OVER"))),
        };
        call.takes(0..=0)?;
        let ast::WindowType::WindowSpec(ast::WindowSpec {
            window_name: None,
            partition_by,
            order_by,
            ..
        }) = window
        else {
            return Err(SqlError::unsupported("a named window"));
        };
        let (args, order) = (
            each(partition_by, |by| self.expr(by))?,
            self.order(order_by)?,
        );
        Ok(Expr::Aggregate(Box::new(Aggregate {
            fold: Fold::Number(ranking),
            distinct: false,
            args,
            order,
            filter: None,
        })))
    }

    fn now(&mut self, resolution: i64) -> Op {
        self.reads_clock = true;
        Op::Now { resolution }
    }

    /// The functions that have a syntax of their own.
    #[inline(never)]
    pub(super) fn special_call(&mut self, expr: E) -> Result<Expr> {
        use ast::{
            CeilFloorKind::DateTimeField as To, DateTimeField::NoDateTime, TrimWhereField as End,
        };
        match expr {
            E::Ceil {
                expr,
                field: To(NoDateTime),
            } => self.apply(builtin("CEIL"), [*expr]),
            E::Floor {
                expr,
                field: To(NoDateTime),
            } => self.apply(builtin("FLOOR"), [*expr]),
            E::Position { expr, r#in } => self.apply(builtin("LOCATE"), [*expr, *r#in]),
            E::Substring {
                expr,
                substring_from: Some(from),
                substring_for,
                ..
            } => {
                let args = [expr, from].into_iter().chain(substring_for);
                self.apply(builtin("SUBSTRING"), args.map(|arg| *arg))
            }
            E::Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters: None,
            } => {
                let function = match trim_where {
                    Some(End::Leading) => "trim-start",
                    Some(End::Trailing) => "trim-end",
                    Some(End::Both) | None => "trim-both",
                };
                let what =
                    trim_what.map_or(Ok(Expr::Value(" ".into())), |what| self.expr(*what))?;
                Ok(Expr::apply(builtin(function), [self.expr(*expr)?, what]))
            }
            E::Extract { field, expr, .. }
                if unit(&field).is_ok()
                    && let Some(part) = Function::named(&field.to_string()) =>
            {
                let part = Expr::apply(
                    Op::Call(part),
                    [self.apply(builtin("not-negative"), [*expr])?],
                );
                Ok(Expr::apply(builtin("signed"), [part]))
            }
            E::Cast {
                kind: ast::CastKind::Cast,
                expr,
                data_type,
                format: None,
            }
            | E::Convert {
                expr,
                data_type: Some(data_type),
                ..
            } => self.cast(*expr, &data_type),
            E::Convert {
                expr,
                charset: Some(charset),
                ..
            } => Ok(in_charset(
                self.expr(*expr)?,
                Collation::of_charset(&simple_name(&charset)?),
            )),
            E::RLike { .. } => Err(SqlError::unsupported("REGEXP")),
            other => Err(SqlError::unsupported(format!("`{other}`"))),
        }
    }

    fn cast(&mut self, expr: E, to: &DataType) -> Result<Expr> {
        let value = if *to == DataType::JSON {
            self.json_value(expr)?
        } else {
            self.expr(expr)?
        };
        let call = |name, args: &[Expr]| Expr::apply(builtin(name), args);
        Ok(
            match (to, super::column_type::read(to, Collation::default())) {
                (DataType::Signed | DataType::SignedInteger, _) => call("signed", &[value]),
                (DataType::Unsigned | DataType::UnsignedInteger, _) => call("unsigned", &[value]),
                (DataType::Binary(None), _) => in_charset(value, Collation::BINARY),
                (DataType::Char(None), _) => in_charset(value, Collation::default()),
                (DataType::Char(Some(ast::CharacterLength::IntegerLength { length, .. })), _) => {
                    call(
                        "chars",
                        &[in_charset(value, Collation::default()), int(*length as i64)],
                    )
                }
                (DataType::Date, _) => call("DATE", &[value]),
                (_, Some(Type::Time { resolution })) => {
                    call("whole-time", &[value, int(resolution)])
                }
                (_, Some(Type::DateTime { resolution, .. })) => {
                    call("datetime", &[value, int(resolution)])
                }
                (_, Some(Type::Decimal { digits, scale, .. })) => {
                    call("decimal", &[value, int(digits.into()), int(scale.into())])
                }
                (_, Some(Type::Real { is_float, .. })) => {
                    call(if is_float { "float" } else { "double" }, &[value])
                }
                (_, Some(Type::Json)) => call("json", &[value]),
                _ => return Err(SqlError::unsupported(format!("a cast to {to}"))),
            },
        )
    }

    fn date_arithmetic(&mut self, mut call: Call) -> Result<Expr> {
        let name = call.name.clone();
        let count = if name.starts_with("TIMESTAMP") { 3 } else { 2 };
        call.takes(count..=count)?;
        let sign = if name.contains("SUB") { -1 } else { 1 };
        let (first, second) = (call.args.remove(0), call.args.remove(0));
        match (name.as_str(), call.args.pop()) {
            ("TIMESTAMPADD", Some(start)) => self.add_time(start, second, unit(&first)?, 1),
            (_, Some(end)) => {
                let (function, size) = match unit(&first)? {
                    Unit::Micros(size) => ("micros-between", size),
                    Unit::Months(size) => ("months-between", size),
                };
                Ok(Expr::apply(
                    builtin(function),
                    [self.expr(second)?, self.expr(end)?, int(size)],
                ))
            }
            ("ADDDATE" | "SUBDATE", _) if !matches!(second, E::Interval(_)) => {
                self.add_time(first, second, Unit::Micros(MICROS_PER_DAY), sign)
            }
            _ => self.add_interval(first, second, sign),
        }
    }

    pub(super) fn add_interval(&mut self, start: E, interval: E, sign: i64) -> Result<Expr> {
        match interval {
            E::Interval(ast::Interval {
                value,
                leading_field: Some(field),
                leading_precision: None,
                last_field: None,
                ..
            }) => self.add_time(start, *value, unit(&field)?, sign),
            other => Err(SqlError::unsupported(format!("`{other}` as an interval"))),
        }
    }

    fn add_time(&mut self, start: E, count: E, unit: Unit, sign: i64) -> Result<Expr> {
        let (function, size) = match unit {
            Unit::Micros(size) => ("add-micros", size),
            Unit::Months(size) => ("add-months", size),
        };
        Ok(Expr::apply(
            builtin(function),
            [self.expr(start)?, self.expr(count)?, int(sign * size)],
        ))
    }

    pub(super) fn aggregate(&mut self, mut fold: Fold, call: Call) -> Result<Expr> {
        let well_formed = match (&fold, call.star, call.distinct) {
            (Fold::Count, true, false) => call.args.is_empty(),
            (Fold::Count, false, true) | (Fold::Concat { .. }, false, _) => !call.args.is_empty(),
            _ => call.args.len() == 1 && !call.star,
        };
        if !well_formed {
            return Err(call.misused());
        }
        if !self.in_select {
            return Err(SqlError::invalid(format!(
                "{} cannot stand here",
                call.name
            )));
        }
        let mut order = Vec::new();
        for clause in call.clauses {
            match clause {
                Clause::OrderBy(by) => order = self.order(by)?,
                Clause::Separator(text) if let Some(text) = text.value.clone().into_string() => {
                    fold = Fold::Concat {
                        separator: SmolStr::from(text),
                    };
                }
                other => return Err(SqlError::unsupported(other)),
            }
        }
        let args = each(call.args, |arg| self.expr(arg))?;
        Ok(Expr::Aggregate(Box::new(Aggregate {
            fold,
            distinct: call.distinct,
            args,
            order,
            filter: None,
        })))
    }
}

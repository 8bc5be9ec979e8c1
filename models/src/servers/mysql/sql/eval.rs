//! Evaluates expressions, with SQL's three truth values.

use std::cmp::Ordering;
use std::rc::Rc;

use super::collation::Collation;
use super::datetime::{DateTime, MICROS_PER_DAY};
use super::functions::like;
use super::limits;
use super::tree::{Arithmetic, Comparison, Expr, Op, Usage, Variable};
use super::value::{Value, leading_number, round};
use super::watch;
use crate::servers::mysql::{ErrorCode, Rows};

pub type Outcome = Result<Value, ErrorCode>;
pub type Values = smallvec::SmallVec<[Value; 4]>;

/// The digits that a division adds: `div_precision_increment`.
const DIVISION_DIGITS: u32 = 4;

/// What an expression can ask of the session that evaluates it.
pub trait Host {
    /// Pays for work: see [`limits::STEPS`].
    fn spend(&self, steps: usize) -> Result<(), ErrorCode> {
        if steps > limits::STEPS {
            return Err(ErrorCode::TOO_MUCH_WORK);
        }
        Ok(())
    }

    fn get(&self, _variable: &Variable) -> Outcome {
        Err(ErrorCode::UNSUPPORTED)
    }

    fn set(&self, _variable: &Variable, _value: Value) -> Result<(), ErrorCode> {
        Err(ErrorCode::UNSUPPORTED)
    }

    /// See [`Op::Serial`].
    fn serial(&self) -> Outcome {
        Err(ErrorCode::UNSUPPORTED)
    }

    /// The rows of a subquery, whose outer columns are in `frame`.
    fn rows(&self, _id: usize, _frame: &[Value]) -> Result<Rc<Rows>, ErrorCode> {
        Err(ErrorCode::UNSUPPORTED)
    }
}

struct NoSession;

impl Host for NoSession {}

/// All that an expression can refer to.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub params: &'a [Value],
    pub now: DateTime,
    pub frame: &'a [Value],
    pub row: &'a [Value],
    pub proposed: &'a [Value],
    pub host: &'a dyn Host,
    /// In a write, what would be a warning is an error.
    pub strict: bool,
}

impl<'a> Scope<'a> {
    pub fn new(params: &'a [Value], now: DateTime) -> Scope<'a> {
        Scope {
            params,
            now,
            frame: &[],
            row: &[],
            proposed: &[],
            host: &NoSession,
            strict: false,
        }
    }

    pub fn on(&self, row: &'a [Value]) -> Scope<'a> {
        Scope { row, ..*self }
    }

    #[inline]
    pub fn value(&self, expr: &Expr) -> Outcome {
        match expr {
            Expr::Value(value) => Ok(value.clone()),
            Expr::Param(at) => Ok(self.params[*at].clone()),
            Expr::Field(at) => Ok(self.row[*at].clone()),
            Expr::Slot(at) => Ok(self.frame[*at].clone()),
            Expr::Variable(variable) => self.host.get(variable),
            Expr::Apply(op, args, collation) => self.apply(*op, args, *collation),
            Expr::Name(_) | Expr::Wildcard(_) | Expr::Default => Err(ErrorCode::UNKNOWN_COLUMN),
            Expr::Subquery(_) | Expr::Aggregate(_) => Err(ErrorCode::UNSUPPORTED),
        }
    }

    pub fn values<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<Values, ErrorCode> {
        let mut values = Values::new();
        for expr in exprs {
            values.push(self.value(expr)?);
        }
        Ok(values)
    }

    /// Whether every condition is true.
    pub fn passes(&self, conditions: &[Expr]) -> Result<bool, ErrorCode> {
        for condition in conditions {
            if !self.value(condition)?.is_true() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn apply(&self, op: Op, args: &[Expr], collation: Collation) -> Outcome {
        let arg = |at: usize| self.value(&args[at]);
        let compare = |left: &Value, how: Comparison, at: usize| {
            self.holds(how, left, (&arg(at)?, &args[at]), collation)
        };
        let truths = || args.iter().map(|arg| self.value(arg).map(|v| truth(&v)));
        Ok(match op {
            Op::Compare(how) => compare(&arg(0)?, how, 1)?.into(),
            Op::NullSafeEqual => match arg(0)? {
                Value::Null => arg(1)?.is_null().into(),
                left => (compare(&left, Comparison::EQUAL, 1)? == Some(true)).into(),
            },
            Op::Between => {
                let value = arg(0)?;
                let bounds = [(Comparison::AT_LEAST, 1), (Comparison::AT_MOST, 2)];
                decide(false, bounds.map(|(how, at)| compare(&value, how, at)))?
            }
            Op::In => {
                let value = arg(0)?;
                decide(
                    true,
                    (1..args.len()).map(|at| compare(&value, Comparison::EQUAL, at)),
                )?
            }
            Op::IsNull => arg(0)?.is_null().into(),
            Op::IsTrue => arg(0)?.is_true().into(),
            Op::And => decide(false, truths())?,
            Op::Or => decide(true, truths())?,
            Op::Not => truth(&arg(0)?).map(|truth| !truth).into(),
            Op::Arithmetic(how @ (Arithmetic::Remainder | Arithmetic::Quotient))
            | Op::Floating(how @ (Arithmetic::Remainder | Arithmetic::Quotient))
                if watch::is_on() =>
            {
                let (left, right) = (arg(0)?, arg(1)?);
                watch::divided(&args[1], &left, &right);
                match op {
                    Op::Floating(_) => self.calculate_as(true, how, &left, &right)?,
                    _ => self.calculate(how, &left, &right)?,
                }
            }
            Op::Arithmetic(how) => self.calculate(how, &arg(0)?, &arg(1)?)?,
            Op::Floating(how) => self.calculate_as(true, how, &arg(0)?, &arg(1)?)?,
            Op::Unsigned => match arg(0)? {
                Value::Int(..0) => return Err(ErrorCode::OVERFLOW),
                value => value,
            },
            Op::Extreme(wanted) => {
                let mut best = arg(0)?;
                for at in 1..args.len() {
                    let next = arg(at)?;
                    let how = Comparison::new(wanted.is_lt(), false, wanted.is_gt());
                    match self.holds(how, &next, (&best, &args[at]), collation)? {
                        None => return Ok(Value::Null),
                        Some(true) => best = next,
                        Some(false) => {}
                    }
                }
                best
            }
            Op::Coalesce => (args.iter().map(|arg| self.value(arg)))
                .find(|outcome| *outcome != Ok(Value::Null))
                .unwrap_or(Ok(Value::Null))?,
            Op::NullIf => match arg(0)? {
                value if compare(&value, Comparison::EQUAL, 1)? == Some(true) => Value::Null,
                value => value,
            },
            Op::Case { operand } => {
                let subject = operand.then(|| arg(0)).transpose()?;
                for at in (usize::from(operand)..args.len() - 1).step_by(2) {
                    let chosen = match &subject {
                        Some(subject) => compare(subject, Comparison::EQUAL, at)? == Some(true),
                        None => arg(at)?.is_true(),
                    };
                    if chosen {
                        return arg(at + 1);
                    }
                }
                arg(args.len() - 1)?
            }
            Op::Like => match (arg(0)?.to_text(), arg(1)?.to_text()) {
                (Some(text), Some(pattern)) => {
                    like::matches(&text, &like::read(&pattern, &arg(2)?), collation).into()
                }
                _ => Value::Null,
            },
            Op::Collate(_) => arg(0)?,
            Op::Call(function) => {
                let values = self.values(args)?;
                if let Some(first) = args.first().filter(|_| watch::is_on()) {
                    watch::called(first, function, &values);
                }
                let result = function.call(&values, collation)?;
                if result.text_bytes() > limits::TEXT_BYTES {
                    return Err(ErrorCode::TEXT_TOO_LONG);
                }
                self.host.spend(limits::steps_to_read(&result))?;
                result
            }
            Op::Now { resolution } => {
                locklab_sim::watch::read_clock();
                if resolution == MICROS_PER_DAY && watch::is_on() {
                    watch::took_the_date(self.now);
                }
                Value::DateTime(self.now.floor(resolution))
            }
            Op::Serial => self.host.serial()?,
            Op::Assign => {
                let Expr::Variable(variable) = &args[0] else {
                    unreachable!("only a variable is assigned")
                };
                let value = arg(1)?;
                self.host.set(variable, value.clone())?;
                value
            }
            Op::Proposed => self.on(self.proposed).value(&args[0])?,
            Op::Subquery {
                id,
                usage,
                subjects,
            } => self.subquery(id.into(), usage, &args[..subjects.into()], collation)?,
        })
    }

    #[inline(never)]
    fn subquery(
        &self,
        id: usize,
        usage: Usage,
        subjects: &[Expr],
        collation: Collation,
    ) -> Outcome {
        let (exprs, subjects) = (subjects, self.values(subjects)?);
        match (usage, &self.host.rows(id, self.frame)?[..]) {
            (Usage::Exists, rows) => Ok((!rows.is_empty()).into()),
            (Usage::Scalar, []) => Ok(Value::Null),
            (Usage::Scalar, [row]) => Ok(row[0].clone()),
            (Usage::Scalar, _) => Err(ErrorCode::SUBQUERY_ROWS),
            (Usage::Any(how), rows) => {
                let holds = |row: &[Value]| {
                    let pairs = subjects.iter().zip(row.iter().zip(exprs));
                    let truths = pairs.map(|(left, right)| self.holds(how, left, right, collation));
                    decide(false, truths).map(|all| truth(&all))
                };
                decide(true, rows.iter().map(|row| holds(row)))
            }
        }
    }

    /// In a write, text that is used as a number must be one.
    pub fn check_numeric(&self, value: &Value) -> Result<(), ErrorCode> {
        match value {
            Value::Text(text)
                if self.strict && leading_number(text).1 && !text.trim().is_empty() =>
            {
                Err(ErrorCode::WRONG_VALUE)
            }
            _ => Ok(()),
        }
    }

    /// Every comparison goes through here, so that a scout hears of it. The expression names its place.
    #[inline]
    fn holds(
        &self,
        how: Comparison,
        left: &Value,
        (right, place): (&Value, &Expr),
        collation: Collation,
    ) -> Result<Option<bool>, ErrorCode> {
        let ordering = self.compare(left, right, collation)?;
        let holds = ordering.map(|ordering| how.holds(ordering));
        if watch::is_on() {
            watch::compared(place, [left, right], ordering, holds == Some(true));
        }
        Ok(holds)
    }

    fn compare(
        &self,
        left: &Value,
        right: &Value,
        collation: Collation,
    ) -> Result<Option<Ordering>, ErrorCode> {
        match (left, right) {
            (text @ Value::Text(_), other) | (other, text @ Value::Text(_)) => match other {
                Value::Int(_) | Value::Decimal(_) => self.check_numeric(text)?,
                Value::DateTime(_) if text.datetime().is_none() => {
                    return Err(if self.strict {
                        ErrorCode::WRONG_VALUE
                    } else {
                        ErrorCode::WRONG_DATETIME
                    });
                }
                _ => {}
            },
            _ => {}
        }
        Ok(left.compare(right, collation))
    }

    pub fn calculate(&self, how: Arithmetic, left: &Value, right: &Value) -> Outcome {
        let has_text = matches!((left, right), (Value::Text(_), _) | (_, Value::Text(_)));
        self.calculate_as(has_text, how, left, right)
    }

    fn calculate_as(
        &self,
        floating: bool,
        how: Arithmetic,
        left: &Value,
        right: &Value,
    ) -> Outcome {
        use Arithmetic::{Add, Divide, Multiply, Negate, Quotient, Remainder, Subtract};
        if left.is_null() || right.is_null() {
            return Ok(Value::Null);
        }
        self.check_numeric(left)?;
        self.check_numeric(right)?;
        if matches!(how, Divide | Quotient | Remainder) && !right.is_true() {
            return if self.strict {
                Err(ErrorCode::DIVISION_BY_ZERO)
            } else {
                Ok(Value::Null)
            };
        }
        let result = match (how, left, right) {
            _ if floating && how != Quotient => {
                let (a, b) = (left.double(), right.double());
                Value::from_double(match how {
                    Add => a + b,
                    Subtract | Negate => a - b,
                    Multiply => a * b,
                    Divide | Quotient => a / b,
                    Remainder => a % b,
                })
            }
            (Add, Value::Int(a), Value::Int(b)) => a.checked_add(*b).map(Value::Int),
            (Subtract | Negate, Value::Int(a), Value::Int(b)) => a.checked_sub(*b).map(Value::Int),
            (Multiply, Value::Int(a), Value::Int(b)) => a.checked_mul(*b).map(Value::Int),
            (Remainder, Value::Int(a), Value::Int(b)) => Some(Value::Int(a.wrapping_rem(*b))),
            _ => {
                let (a, b) = (left.number(), right.number());
                let scale = a.scale().max(b.scale());
                let (exact, scale) = match how {
                    Add => (a.checked_add(b), scale),
                    Subtract | Negate => (a.checked_sub(b), scale),
                    Remainder => (a.checked_rem(b), scale),
                    Multiply => (a.checked_mul(b), a.scale() + b.scale()),
                    Divide => (a.checked_div(b), a.scale() + DIVISION_DIGITS),
                    Quotient => (a.checked_div(b).map(|exact| exact.trunc()), 0),
                };
                let result = exact.map(|exact| Value::Decimal(round(exact, scale.min(28))));
                match how {
                    Quotient => result.and_then(|whole| whole.as_int()).map(Value::Int),
                    _ => result,
                }
            }
        };
        result.ok_or(ErrorCode::OVERFLOW)
    }
}

fn truth(value: &Value) -> Option<bool> {
    (!value.is_null()).then(|| value.is_true())
}

/// OR if `decisive` is true, and AND if it is false.
fn decide(
    decisive: bool,
    truths: impl IntoIterator<Item = Result<Option<bool>, ErrorCode>>,
) -> Outcome {
    let mut result = Some(!decisive);
    for truth in truths {
        match truth? {
            Some(truth) if truth == decisive => return Ok(decisive.into()),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result.into())
}

/// The order of ORDER BY, in which NULL comes first.
pub fn sort_order(left: &Value, right: &Value, collation: Collation) -> Ordering {
    match (left, right) {
        (Value::Text(_), Value::Text(_)) | (Value::Int(_), Value::Int(_)) => {
            left.compare(right, collation).unwrap_or(Ordering::Equal)
        }
        (Value::Int(_), Value::Decimal(_)) | (Value::Decimal(_), Value::Int(_)) => {
            left.number().cmp(&right.number())
        }
        // Other mixtures go by type, since converting them would not give a total order.
        _ => left.cmp(right),
    }
}

//! Evaluates expressions, with SQL's three truth values.

use std::rc::Rc;

use super::collation::Collation;
use super::compare::Operand;
use super::convert::{Context, cast_like, common_type};
use super::datetime::{DateTime, MICROS_PER_DAY};
use super::functions::{Function, binary, like};
use super::tree::{Arithmetic, Comparison, Expr, Op, Usage, Variable};
use super::value::Value;
use super::{limits, watch};
use crate::sql::{ErrorCode, Rows};

pub type Outcome = Result<Value, ErrorCode>;
pub type Values = smallvec::SmallVec<[Value; 4]>;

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

    /// Hears of a value whose place among others matters.
    fn orders(&self, _value: &Value, _collation: Collation) {}

    /// Hears that a number has lost digits which another plan would keep.
    fn rounds(&self) {}

    /// Hears of two values, of which it matters which comes first.
    fn compares(&self, left: &Value, right: &Value, collation: Collation) {
        self.orders(left, collation);
        self.orders(right, collation);
    }

    /// See [`Op::Serial`].
    fn serial(&self) -> Outcome {
        Err(ErrorCode::UNSUPPORTED)
    }

    /// See [`Op::Hosted`].
    fn call(&self, _id: usize, _args: &[Value]) -> Outcome {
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
            if self.truth(condition)? != Some(true) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn context(&self, collation: Collation) -> Context {
        Context {
            collation,
            strict: self.strict,
            now: self.now,
        }
    }

    #[inline]
    fn truth(&self, condition: &Expr) -> Result<Option<bool>, ErrorCode> {
        match self.value(condition)? {
            Value::Int(int) => Ok(Some(int != 0)),
            // As a condition, a document is compared with 0 by JSON's rules.
            Value::Json(_) => Err(ErrorCode::ODD_JSON),
            other => self
                .context(Collation::default())
                .check_numeric(&other)
                .map(|()| truth(&other)),
        }
    }

    fn apply(&self, op: Op, args: &[Expr], collation: Collation) -> Outcome {
        let arg = |at: usize| self.value(&args[at]);
        let compare = |left: &Value, how: Comparison, at: usize| {
            self.holds(
                how,
                [(left, args.first()), (&arg(at)?, args.get(at))],
                &args[at],
                collation,
            )
        };
        let truths = || args.iter().map(|arg| self.truth(arg));
        Ok(match op {
            Op::Compare(how) => compare(&arg(0)?, how, 1)?.into(),
            Op::NullSafeEqual => match arg(0)? {
                Value::Null => arg(1)?.is_null().into(),
                left => (compare(&left, Comparison::EQUAL, 1)? == Some(true)).into(),
            },
            Op::Between => {
                let value = arg(0)?;
                let bounds = [(Comparison::AT_LEAST, 1), (Comparison::AT_MOST, 2)];
                let [low, high] = bounds.map(|(how, at)| compare(&value, how, at));
                decide(false, [Ok(low?), Ok(high?)])?
            }
            Op::In => {
                let value = arg(0)?;
                self.host.spend(args.len())?;
                decide(
                    true,
                    (1..args.len()).map(|at| compare(&value, Comparison::EQUAL, at)),
                )?
            }
            Op::IsNull => arg(0)?.is_null().into(),
            Op::IsTrue => (self.truth(&args[0])? == Some(true)).into(),
            Op::And => decide(false, truths())?,
            Op::Or => decide(true, truths())?,
            Op::Not => self.truth(&args[0])?.map(|truth| !truth).into(),
            Op::Arithmetic(how) | Op::Unsigned(how) => {
                let (left, right) = (arg(0)?, arg(1)?);
                if matches!(how, Arithmetic::Remainder | Arithmetic::Quotient) && watch::is_on() {
                    watch::divided(&args[1], &left, &right);
                }
                // A parameter is signed, and so is its sum with a fraction.
                let is_fraction = |at: usize, value: &Value| {
                    value.integer().is_none()
                        && args[at].any(&|part| matches!(part, Expr::Param(_) | Expr::Variable(_)))
                };
                let unsigned = op == Op::Unsigned(how)
                    && (how == Arithmetic::Quotient
                        || !is_fraction(0, &left) && !is_fraction(1, &right));
                // Whether these give a BIGINT or a DECIMAL turns on digits that the model does not count.
                let is_rounded = |arg: &Expr| matches!(arg, Expr::Apply(Op::Call(function), ..) if matches!(function.name(), "FLOOR" | "CEIL"));
                match self
                    .context(collation)
                    .calculate(how, unsigned, &left, &right)
                {
                    Err(ErrorCode::OVERFLOW) if args.iter().any(|arg| arg.any(&is_rounded)) => {
                        return Err(ErrorCode::ODD_MIXTURE);
                    }
                    result => result?,
                }
            }
            Op::Extreme(wanted) | Op::ExtremeOfKnown(wanted) => {
                let mut best = arg(0)?;
                for (at, place) in args.iter().enumerate().skip(1) {
                    let next = arg(at)?;
                    let how = Comparison::new(wanted.is_lt(), wanted.is_gt(), wanted.is_gt());
                    match self.holds(how, [(&next, None), (&best, None)], place, collation)? {
                        None if op == Op::Extreme(wanted) => return Ok(Value::Null),
                        None if best.is_null() => best = next,
                        Some(true) => best = next,
                        None | Some(false) => {}
                    }
                }
                best
            }
            Op::Unify { to_compare } => {
                let value = arg(0)?;
                let mut others = (1..args.len()).map(arg);
                let sample = others.try_fold(value.clone(), |sample, other| {
                    common_type(&other?, &sample, to_compare)
                })?;
                cast_like(value, &sample)?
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
                        None => self.truth(&args[at])? == Some(true),
                    };
                    if chosen {
                        return arg(at + 1);
                    }
                }
                arg(args.len() - 1)?
            }
            Op::Like => match (arg(0)?.to_text(), arg(1)?.to_text()) {
                (Some(text), Some(pattern)) => {
                    self.host
                        .spend(limits::steps_to_search(text.len(), pattern.len()))?;
                    let [text, pattern] = [text, pattern].map(|text| {
                        if collation.is_binary() {
                            binary::byte_by_byte(&text)
                        } else {
                            text
                        }
                    });
                    like::matches(&text, &like::read(&pattern, &arg(2)?), collation).into()
                }
                _ => Value::Null,
            },
            Op::Collate(_) => arg(0)?,
            Op::Call(function) => self.call(function, args, collation)?,
            Op::Now { resolution } => {
                locklab_sim::watch::read_clock();
                if resolution == MICROS_PER_DAY && watch::is_on() {
                    watch::took_the_date(self.now);
                }
                Value::DateTime(self.now.floor(resolution))
            }
            Op::Native(_) | Op::Hosted(_) | Op::Overloaded(_) => self.call_bound(op, args)?,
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
    fn call(&self, function: Function, args: &[Expr], collation: Collation) -> Outcome {
        let values = self.values(args)?;
        self.host.spend(function.steps(&values))?;
        if let Some(first) = args.first().filter(|_| watch::is_on()) {
            watch::called(first, function, &values);
            let result = function.call(values.clone(), self.context(collation))?;
            watch::gave(first, function, &values, &result);
            return self.pay_for(result);
        }
        self.pay_for(function.call(values, self.context(collation))?)
    }

    fn pay_for(&self, result: Value) -> Outcome {
        if result.text_bytes() > limits::TEXT_BYTES {
            return Err(ErrorCode::TEXT_TOO_LONG);
        }
        self.host.spend(limits::steps_to_read(&result))?;
        Ok(result)
    }

    #[inline(never)]
    fn call_bound(&self, op: Op, args: &[Expr]) -> Outcome {
        let values = self.values(args)?;
        let result = match op {
            Op::Native(function) => function.call(&values)?,
            Op::Hosted(id) => self.host.call(id.into(), &values)?,
            _ => return Err(ErrorCode::UNSUPPORTED),
        };
        self.pay_for(result)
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
                self.host.spend(rows.len())?;
                let holds = |row: &[Value]| {
                    let pairs = subjects.iter().zip(row.iter().zip(exprs));
                    let truths = pairs.map(|(left, (right, place))| {
                        self.holds(how, [(left, Some(place)), (right, None)], place, collation)
                    });
                    decide(false, truths).map(|all| truth(&all))
                };
                decide(true, rows.iter().map(|row| holds(row)))
            }
        }
    }

    /// Every comparison goes through here, so that a scout hears of it. The expression names its place.
    #[inline]
    fn holds(
        &self,
        how: Comparison,
        [left, right]: [Operand<'_>; 2],
        place: &Expr,
        collation: Collation,
    ) -> Result<Option<bool>, ErrorCode> {
        if !matches!((left.0, right.0), (Value::Int(_), Value::Int(_))) {
            self.host
                .spend(limits::steps_to_read(left.0) + limits::steps_to_read(right.0))?;
            if how.less != how.greater {
                self.host.compares(left.0, right.0, collation);
            }
        }
        let ordering = self.context(collation).compare(left, right)?;
        let holds = ordering.map(|ordering| how.holds(ordering));
        if watch::is_on() {
            watch::compared(place, [left.0, right.0], ordering, holds == Some(true));
        }
        Ok(holds)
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

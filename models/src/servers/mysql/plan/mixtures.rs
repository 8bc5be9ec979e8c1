//! Keeps mixtures of types one operator deep.
//!
//! A *mixture* is an operator that converts an argument in none of the usual ways. Of columns and literals
//! there are few, and the model follows them. Nested, each operator answers in its own way to the type
//! that is asked of it. So a mixture takes nothing computed, and only a comparison takes a mixture.

use super::Result;
use super::binder::Binder;
use super::shape::{Claim, Shape, branches, is_constant};
use crate::sql::functions::Function;
use crate::sql::tree::{Arithmetic, Expr, Op, Usage};
use crate::sql::types::{Style, Type};
use crate::sql::{SqlError, Value};

/// Of two that are compared, the earlier is converted to the later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Text,
    Whole,
    Fraction,
    Double,
    Time,
    Date,
    Json,
}

use Class::{Date, Double, Fraction, Json, Text, Time, Whole};

impl Class {
    /// `None` for NULL, and where a parameter decides.
    fn of(shape: &Shape) -> Option<Class> {
        Some(match shape.sample.as_ref()? {
            Value::Null => return None,
            Value::Text(_) => Text,
            Value::Double(_) => Double,
            Value::Time(_) => Time,
            Value::DateTime(_) => Date,
            Value::Json(_) => Json,
            Value::Decimal(number) if number.places() > 0 => Fraction,
            Value::Int(_) | Value::Decimal(_) => Whole,
        })
    }

    fn is_number(self) -> bool {
        matches!(self, Whole | Fraction | Double)
    }

    /// What a function makes of its argument at this place, whose own class is `own`.
    fn taken_by(function: Function, at: usize, own: Option<Class>) -> Option<Class> {
        match (function.parameter(at), function.name(), at) {
            (b't', ..) | (_, "JSON_UNQUOTE" | "JSON_QUOTE", _) => Some(Text),
            (b'i' | b'u', ..) | (_, "add-micros" | "add-months", 1) => Some(Whole),
            (b'n' | b'f', ..) | (_, "decimal", 0) => Some(Double),
            (_, "FROM_UNIXTIME" | "SEC_TO_TIME", 0) => Some(Fraction),
            (b'c' | b'm', ..) | (_, "add-micros" | "ADDTIME" | "SUBTIME", 0)
                if matches!(own, Some(Time | Date)) =>
            {
                own
            }
            (b'c' | b'm', ..) => Some(Time),
            (b'd', ..) | (_, "add-micros" | "add-months" | "ADDTIME" | "SUBTIME", 0) => Some(Date),
            (b'j' | b'v', ..) | (_, "json" | "member-of", 0) => Some(Json),
            (_, "HEX", _) if own.is_some_and(Class::is_number) => Some(Whole),
            (_, "HEX", _) => Some(Text),
            _ => own,
        }
    }
}

fn name_of(expr: &Expr) -> &str {
    match expr {
        Expr::Apply(Op::Call(function), ..) => function.name(),
        _ => "",
    }
}

fn is_computed(expr: &Expr) -> bool {
    matches!(expr, Expr::Apply(op, ..) if !matches!(op, Op::Now { .. } | Op::Proposed))
        && name_of(expr) != "hex-literal"
}

fn is_a_comparison(op: Op) -> bool {
    matches!(
        op,
        Op::Compare(_) | Op::NullSafeEqual | Op::Between | Op::In | Op::IsNull
    )
}

/// Whether it gives 1, 0 or NULL whatever it takes.
fn is_a_test(op: Op) -> bool {
    is_a_comparison(op) || matches!(op, Op::And | Op::Or | Op::Not | Op::IsTrue | Op::Like)
}

impl Binder<'_> {
    /// The expressions of which it gives one, if it only chooses.
    fn choices<'e>(&'e self, expr: &'e Expr) -> Vec<&'e Expr> {
        let Expr::Apply(op, args, _) = expr else {
            return Vec::new();
        };
        match *op {
            Op::Unify { .. } | Op::NullIf => vec![&args[0]],
            Op::Call(function) if function.name() == "ELT" => args[1..].iter().collect(),
            Op::Subquery {
                id,
                usage: Usage::Scalar,
                ..
            } => vec![&self.nested[usize::from(id)].parts[0].items[0]],
            op => Vec::from_iter(branches(op, args.len()).into_iter().map(|at| &args[at])),
        }
    }

    fn has_a_parameter(&self, expr: &Expr) -> bool {
        expr.any(&|part| match part {
            Expr::Apply(op, ..) => matches!(op, Op::Subquery { .. }),
            leaf => self.shape(leaf).sample.is_none(),
        })
    }

    /// Whether an operator that does not compare it may take it for more than its class says.
    fn is_odd(&self, expr: &Expr) -> bool {
        match self.kind(expr) {
            Some(Type::Int { style, .. }) => matches!(style, Style::Year | Style::Zerofill(_)),
            Some(Type::Bit { .. }) => true,
            _ => {
                let is_float =
                    |sample: &Value| matches!(sample, Value::Double(own) if own.is_float());
                name_of(expr) == "hex-literal" || self.shape(expr).is(is_float)
            }
        }
    }

    /// Whether applications make this conversion, and MySQL makes it alike wherever it stands.
    fn is_usual(&self, expr: &Expr, wanted: Class) -> bool {
        let shape = self.shape(expr);
        let Some(own) = Class::of(&shape) else {
            return !is_computed(expr) || self.has_a_parameter(expr);
        };
        let choices = self.choices(expr);
        let passes = |choice: &&Expr| match Class::of(&self.shape(choice)) {
            // Each choice keeps its own places.
            Some(class) if class.is_number() && own.is_number() && wanted == Text => {
                class == Whole && own == Whole || self.choices(choice).is_empty()
            }
            // A test is `true` or `false` in a document.
            Some(Whole) if wanted == Json && is_computed(choice) => {
                matches!(choice, Expr::Apply(Op::Arithmetic(_) | Op::Unsigned(_), ..))
            }
            Some(Json) if own == Json => false,
            _ => self.is_usual(choice, wanted),
        };
        let is_rounded = matches!(name_of(expr), "FLOOR" | "CEIL" | "ROUND" | "TRUNCATE");
        match (own, wanted) {
            _ if own == wanted => true,
            (Whole | Fraction, Fraction | Double) => true,
            _ if matches!(self.kind(expr), Some(Type::Enum(_))) => false,
            _ if !choices.is_empty() => choices.iter().all(passes),
            (Fraction | Double, Whole) => is_rounded,
            // As a number, it is the day of the week.
            (Text, Whole | Fraction | Double) if name_of(expr) == "DAYNAME" => false,
            // Unix milliseconds, as in `expires_at < :now + 5000`.
            (Whole, Date) => {
                matches!(expr, Expr::Apply(Op::Arithmetic(_), ..)) && is_constant(expr)
            }
            (Json, Whole | Fraction | Double) => name_of(expr) == "JSON_EXTRACT",
            (Whole | Fraction | Double | Date | Json, Text | Json) | (Text, _) => true,
            _ => false,
        }
    }

    /// Whether the places of its seconds do not depend on its value.
    fn has_sure_places(&self, expr: &Expr) -> bool {
        let Expr::Apply(Op::Call(function), args, _) = expr else {
            return true;
        };
        let is_whole = |arg| Class::of(&self.shape(arg)).is_none_or(|class| class == Whole);
        match function.name() {
            "datetime" | "whole-time" => true,
            "FROM_UNIXTIME" => is_whole(&args[0]),
            "add-micros" | "add-months" => {
                Class::of(&self.shape(&args[0])) != Some(Time)
                    && self.has_sure_places(&args[0])
                    && is_whole(&args[1])
            }
            _ => function.result() == b'd',
        }
    }

    /// For two that are compared row by row, as by IN with a subquery.
    pub fn check_pair(&self, pair: [&Expr; 2]) -> Result<()> {
        let [left, right] = pair.map(|expr| {
            let shape = self.shape(expr);
            Class::of(&shape).map(|class| (class.is_number(), shape.collation.is_binary()))
        });
        let is_plain = |expr: &&Expr| !matches!(expr, Expr::Apply(..));
        if left.zip(right).is_some_and(|(left, right)| left != right)
            && (self.is_strict || !pair.iter().all(is_plain))
        {
            return Err(SqlError::unsupported(
                "comparing unlike types through a subquery",
            ));
        }
        Ok(())
    }

    /// Whether it takes its argument at this place in an unusual way.
    fn mixes(&self, op: Op, is_chosen: bool, (at, arg): (usize, &Expr), wanted: Class) -> bool {
        let class = Class::of(&self.shape(arg));
        let computes = matches!(op, Op::Call(_) | Op::Arithmetic(_)) && wanted != Json;
        let is_extreme = match arg {
            Expr::Value(Value::Null) => computes,
            Expr::Value(value) => value.integer().is_some_and(|whole| {
                // The last argument of a sum with an INTERVAL is its unit.
                let is_a_count = matches!(op, Op::Call(function)
                    if function.parameter(at) == b'i' && function.name() != "add-micros");
                whole > i128::from(i64::MAX) || is_a_count && whole > i128::from(i32::MAX)
            }),
            _ => false,
        };
        let is_a_loose_time = match op {
            Op::Call(function) => function.name() == "whole-time" && class == Some(Time),
            _ if matches!(name_of(arg), "ADDTIME" | "SUBTIME") => is_chosen,
            _ => is_chosen && matches!(class, Some(Date | Time)) && !self.has_sure_places(arg),
        };
        let is_a_flag = matches!(self.kind(arg), Some(Type::Bit { max: 1 }));
        // As `CAST(price * 100 AS SIGNED)`.
        let is_a_plain_cast = matches!(op, Op::Call(function) if matches!(function.name(), "signed" | "unsigned"))
            && matches!(arg, Expr::Apply(Op::Arithmetic(_), ..))
            && class == Some(Fraction);
        is_extreme
            || is_a_loose_time
            || self.is_odd(arg)
                && !is_a_flag
                && !matches!(op, Op::Compare(_) | Op::NullSafeEqual | Op::IsNull)
            || !is_a_plain_cast && !self.is_usual(arg, wanted)
    }

    /// Refuses a mixture that is nested, and tells whether the result is a mixture.
    pub fn check_mixture(&self, op: Op, args: &[Expr], takes_a_mixture: bool) -> Result<bool> {
        let shapes = Vec::from_iter(args.iter().map(|arg| self.shape(arg)));
        let classes = Vec::from_iter(shapes.iter().map(Class::of));
        let chosen = branches(op, args.len());
        let others = (0..args.len()).filter(|at| !chosen.contains(at));
        let of_others = others.filter_map(|at| classes[at]).max();
        let of_chosen = Vec::from_iter(chosen.iter().map(|at| shapes[*at].clone()));
        let of_chosen = Class::of(&Shape::common(&of_chosen, matches!(op, Op::Extreme(_))));
        let (mut is_a_mixture, mut takes_the_computed, mut texts) = (false, false, Vec::new());
        for (at, arg) in args.iter().enumerate() {
            let is_chosen = chosen.contains(&at);
            let wanted = match op {
                _ if is_chosen => of_chosen.or(classes[at]),
                Op::Call(function) => Class::taken_by(function, at, classes[at]),
                Op::Like | Op::Collate(_) => Some(Text),
                Op::Arithmetic(_) | Op::And | Op::Or | Op::Not | Op::IsTrue => Some(Double),
                Op::Case { operand: false } => Some(Double),
                Op::Case { .. } | Op::NullIf => of_others,
                _ if is_a_test(op) => of_others,
                _ => classes[at],
            };
            is_a_mixture |= self.mixes(op, is_chosen, (at, arg), wanted.unwrap_or(Text));
            let is_a_condition = matches!(op, Op::Case { operand: false }) && !is_chosen;
            takes_the_computed |=
                is_computed(arg) && !(is_a_condition && classes[at] == Some(Whole));
            if wanted == Some(Text) && (is_chosen || matches!(op, Op::Call(_) | Op::Like)) {
                texts.push(&shapes[at]);
            }
        }
        // Of a choice between text and numbers, only a default is usual: `COALESCE(code, 0)`.
        let is_a_number = |at: &usize| classes[*at].is_some_and(Class::is_number);
        is_a_mixture |= of_chosen == Some(Text)
            && (chosen.iter().filter(|at| is_a_number(at)))
                .any(|at| op != Op::Coalesce || !matches!(args[*at], Expr::Value(_)));
        // MySQL settles on one type for them all, and the model compares them in pairs.
        is_a_mixture |= matches!(op, Op::Between | Op::In | Op::Case { operand: true })
            && of_others.is_some_and(Class::is_number)
            && (0..args.len()).any(|at| classes[at] == Some(Text) && !chosen.contains(&at));
        is_a_mixture |= !chosen.is_empty() && mixes_signs(args, &shapes);
        if let Some(what) = beyond_the_model(op, args, &shapes, &texts) {
            return Err(SqlError::unsupported(what));
        }
        if is_a_mixture && (takes_the_computed || takes_a_mixture)
            || takes_a_mixture && !is_a_comparison(op)
        {
            let name = match op {
                Op::Call(function) => match function.name() {
                    "add-micros" | "add-months" => "INTERVAL".to_owned(),
                    "signed" | "unsigned" | "decimal" | "double" | "float" | "datetime"
                    | "whole-time" | "json" => "CAST".to_owned(),
                    name => name.to_uppercase(),
                },
                Op::Arithmetic(_) => "arithmetic".to_owned(),
                _ if is_a_test(op) => "a test".to_owned(),
                _ => "a choice".to_owned(),
            };
            return Err(SqlError::unsupported(format!(
                "{name} in an expression that nests unlike types"
            )));
        }
        Ok(is_a_mixture && !is_a_test(op))
    }
}

/// Whether there is both a BIGINT UNSIGNED and an integer that may be negative.
fn mixes_signs(args: &[Expr], shapes: &[Shape]) -> bool {
    let may_be_negative = |(arg, shape): (&Expr, &Shape)| match arg {
        Expr::Value(value) => value.integer().is_some_and(|whole| whole < 0),
        Expr::Apply(op, ..) if is_a_test(*op) => false,
        _ => !shape.unsigned && Class::of(shape) == Some(Whole),
    };
    shapes
        .iter()
        .any(|shape| shape.unsigned && !shape.is_narrow)
        && args.iter().zip(shapes).any(may_be_negative)
}

/// What MySQL does by accident even with columns and literals. `texts` are those that it joins.
fn beyond_the_model(
    op: Op,
    args: &[Expr],
    shapes: &[Shape],
    texts: &[&Shape],
) -> Option<&'static str> {
    let has = |test: fn(Class) -> bool| shapes.iter().filter_map(Class::of).any(test);
    let is_bytes = |shape: &&Shape| shape.collation.is_binary();
    let mut columns = texts.iter().filter(|shape| shape.claim < Claim::Literal);
    let is_listed = |arg: &Expr| matches!(arg, Expr::Value(_) | Expr::Param(_));
    let has_a_fraction = |shape: &Shape| {
        shape.is(|sample| matches!(sample, Value::Time(time) if time.to_string().contains('.')))
    };
    let is_field = matches!(op, Op::Call(function) if function.name() == "FIELD");
    Some(match op {
        Op::Like if texts.iter().all(|shape| shape.claim != Claim::Explicit) => return None,
        _ if op != Op::Like && Shape::collation_of(texts.iter().copied()).1 == Claim::Conflict
            || texts.iter().any(is_bytes) && !columns.all(is_bytes) =>
        {
            "joining texts of unlike collations, or bytes with a column of text,"
        }
        Op::Arithmetic(Arithmetic::Negate)
            if has(|class| matches!(class, Date | Time))
                || shapes[1].unsigned && matches!(args[1], Expr::Apply(..)) =>
        {
            "the negative of a date, a time, or an unsigned number that is no column,"
        }
        Op::In | Op::Case { operand: true }
            if !args[1..].iter().all(is_listed) && mixes_signs(args, shapes) =>
        {
            "IN or CASE over a BIGINT UNSIGNED and what may be negative"
        }
        Op::NullIf if has(|class| matches!(class, Date | Time)) => "NULLIF of a date or a time",
        Op::In
            if has(|class| class == Time)
                && args.iter().any(|arg| matches!(arg, Expr::Apply(..))) =>
        {
            "IN with a computed time"
        }
        // MySQL compares them as text.
        Op::In
            if args.len() > 2
                && shapes[1..]
                    .iter()
                    .any(|shape| Class::of(shape) == Some(Time))
                && (has(|class| class == Text) || shapes.iter().any(has_a_fraction)) =>
        {
            "IN with a list of times, beside text or fractions of a second,"
        }
        // The result is bytes.
        Op::Call(function)
            if matches!(function.name(), "LOWER" | "UPPER")
                && matches!(args[0], Expr::Value(Value::Double(_))) =>
        {
            "LOWER or UPPER of a number with an exponent"
        }
        // A hash makes the function right inside it compare bytes.
        Op::Call(function)
            if matches!(function.name(), "MD5" | "SHA1" | "SHA2")
                && matches!(
                    name_of(&args[0]),
                    "LOCATE" | "INSTR" | "STRCMP" | "FIELD" | "FIND_IN_SET" | "SUBSTRING_INDEX"
                ) =>
        {
            "a hash of a search in a text"
        }
        _ if is_field
            && (has(Class::is_number) && has(|own| !own.is_number())
                || mixes_signs(args, shapes)) =>
        {
            "FIELD of unlike types"
        }
        _ => return None,
    })
}

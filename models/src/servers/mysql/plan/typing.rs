//! Applies an operator to bound arguments, with the conversions that their types call for.

use super::Result;
use super::binder::Binder;
use super::shape::{Claim, Shape, branches, is_constant, typical};
use crate::servers::mysql::{ErrorCode, SqlError, Value};
use crate::sql::collation::Collation;
use crate::sql::convert::common_type;
use crate::sql::datetime::{MICROS_PER_DAY, has_offset};
use crate::sql::functions::{Function, binary};
use crate::sql::tree::{Arithmetic, Comparison, Expr, Op, Usage};
use crate::sql::types::{Limit, Members, Style, Type};

fn call(name: &str, args: impl Into<Vec<Expr>>) -> Expr {
    Expr::apply(Op::Call(Function::builtin(name)), args)
}

fn with_members(name: &str, value: Expr, members: &Members) -> Expr {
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
fn called<'e>(expr: &'e Expr, name: &str) -> Option<&'e Expr> {
    match expr {
        Expr::Apply(Op::Call(function), args, _) if function.name() == name => args.first(),
        _ => None,
    }
}

fn hex_literal(expr: &Expr) -> Option<&Value> {
    match called(expr, "hex-literal")? {
        Expr::Value(bytes) => Some(bytes),
        _ => None,
    }
}

fn is_text(value: &Value) -> bool {
    matches!(value, Value::Text(_))
}

fn is_temporal(value: &Value) -> bool {
    matches!(value, Value::DateTime(_) | Value::Time(_))
}

fn odd(what: &str) -> SqlError {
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

    fn convert(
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

    fn arguments(
        &self,
        function: Function,
        args: &mut [Expr],
        shapes: &[Shape],
    ) -> Result<Collation> {
        let places = |letters: &[u8]| {
            Vec::from_iter(
                (0..shapes.len()).filter(|at| letters.contains(&function.parameter(*at))),
            )
        };
        let is_bytes = |at: &usize| shapes[*at].collation.is_binary() && shapes[*at].is(is_text);
        let takes_json =
            function.name().to_uppercase().starts_with("JSON") || function.name() == "member-of";
        let is_bits = |at: &usize| matches!(self.kind(&args[*at]), Some(Type::Bit { .. }));
        if places(b"cdm").iter().any(is_bits) {
            return Err(odd("BIT as a date or a time"));
        }
        if takes_json && places(b"atjv").iter().any(|at| is_bytes(at) || is_bits(at)) {
            return Err(odd("bytes in JSON"));
        }
        if places(b"u")
            .iter()
            .any(|at| is_bytes(at) && hex_literal(&args[*at]).is_none())
            && !function.name().ends_with("signed")
        {
            return Err(odd("a bit operator on a binary string"));
        }
        if matches!(
            function.name(),
            "LENGTH" | "BIT_LENGTH" | "HEX" | "ASCII" | "MD5" | "SHA1" | "SHA2" | "CRC32"
        ) && !shapes[0].collation.is_utf8()
        {
            args[0] = Expr::Apply(
                Op::Call(Function::builtin("charset")),
                vec![args[0].clone()],
                shapes[0].collation,
            );
        }
        let is_cast = |part: &Expr| called(part, "double").or(called(part, "float")).is_some();
        let is_unlike = |at: &usize| {
            shapes[*at].claim < Claim::Literal && shapes[*at].collation != shapes[0].collation
        };
        let is_odd = match function.name() {
            _ if places(b"n")
                .iter()
                .any(|at| hex_literal(&args[*at]).is_some()) =>
            {
                true
            }
            "JSON_VALID" | "JSON_QUOTE"
                if args[0].any(&|part| matches!(self.kind(part), Some(Type::Enum(_)))) =>
            {
                true
            }
            // It would tell what the model does not keep in a document.
            "JSON_TYPE" => args[0].any(&|part| {
                self.shape(part).unsigned
                    || matches!(
                        self.kind(part),
                        Some(Type::DateTime {
                            is_timestamp: true,
                            ..
                        })
                    )
            }),
            "JSON_OBJECT"
                if places(b"t")
                    .iter()
                    .any(|at| shapes[*at].is(|name| !name.is_null() && !is_text(name))) =>
            {
                true
            }
            "MD5" | "SHA1" | "SHA2"
                if matches!(args[0], Expr::Apply(Op::Extreme(_) | Op::NullIf, ..)) =>
            {
                true
            }
            "INSTR" | "LOCATE" | "SUBSTRING_INDEX" | "trim-start" | "trim-end" | "trim-both"
                if places(b"t")
                    .iter()
                    .any(|at| shapes[*at].collation != shapes[0].collation)
                    && shapes.iter().any(|shape| !shape.collation.holds(char::MAX))
                    && shapes
                        .iter()
                        .filter(|shape| shape.claim < Claim::Literal)
                        .count()
                        > 1 =>
            {
                true
            }
            _ if places(b"m").iter().any(|at| {
                shapes[*at]
                    .is(|sample| matches!(sample, Value::DateTime(at) if at.places().is_none()))
            }) =>
            {
                true
            }
            // MySQL rounds some of these and cuts others.
            _ if places(b"iu").iter().any(|at| {
                args[*at].any(&is_cast)
                    && shapes[*at].is(|sample| matches!(sample, Value::Double(_)))
            }) =>
            {
                true
            }
            _ if places(b"j").iter().chain(&[0]).take(args.len()).any(|at| {
                (function.parameter(*at) == b'j' || function.name() == "json")
                    && matches!(self.kind(&args[*at]), Some(Type::Enum(_)))
            }) =>
            {
                true
            }
            "LPAD" | "RPAD" | "REPLACE" if !is_bytes(&0) && places(b"t").iter().any(is_unlike) => {
                true
            }
            "FIND_IN_SET" | "STRCMP"
                if is_bytes(&0) != is_bytes(&1)
                    || shapes.iter().any(|shape| shape.claim == Claim::None)
                        && function.name() == "STRCMP" =>
            {
                true
            }
            "LOCATE" => is_bytes(&0) && !is_bytes(&1),
            "INSTR" | "REPLACE" | "SUBSTRING_INDEX" | "LPAD" | "RPAD" | "trim-start"
            | "trim-end" | "trim-both" => !is_bytes(&0) && places(b"t").iter().any(is_bytes),

            "JSON_VALID" => shapes[0].is(|sample| sample.is_number() || is_temporal(sample)),
            "FIELD" => shapes
                .iter()
                .any(|shape| shape.collation != shapes[0].collation),
            "TIMEDIFF" | "ADDTIME" | "SUBTIME" => args
                .iter()
                .any(|arg| matches!(arg, Expr::Apply(Op::Unify { .. } | Op::Extreme(_), ..))),
            "add-months" | "add-micros"
                if shapes[0].is(|sample| matches!(sample, Value::Time(_))) =>
            {
                function.name() == "add-months"
                    || shapes[2].is(|unit| unit.rounded().abs() >= MICROS_PER_DAY)
            }
            _ if places(b"cdm")
                .iter()
                .any(|at| shapes[*at].is(|sample| matches!(sample, Value::Double(_)))) =>
            {
                true
            }

            "CONVERT_TZ" => shapes[0]
                .is(|sample| matches!(sample, Value::DateTime(at) if at.places().is_none())),
            "JSON_SEARCH" => {
                shapes[2].collation != Collation::default() || shapes[2].claim != Claim::Literal
            }
            _ => places(b"n").iter().any(|at| shapes[*at].is(is_temporal)),
        };
        if is_odd {
            return Err(SqlError::unsupported(format!(
                "{} of such types",
                function.name().to_uppercase()
            )));
        }
        self.convert(args, &places(b"t"), Binder::as_text)?;
        self.convert(args, &places(b"iunf"), Binder::as_number)?;
        for at in places(if function.name() == "HEX" { b"a" } else { b"u" })
            .into_iter()
            .filter(|at| {
                shapes[*at]
                    .is(|sample| matches!(sample, Value::Decimal(_)) && sample.integer().is_none())
            })
        {
            args[at] = call("bigint", [args[at].clone()]);
        }
        let texts = Vec::from_iter(places(b"t").into_iter().map(|at| shapes[at].clone()));
        match function.name() {
            "decimal" | "SEC_TO_TIME" | "FROM_UNIXTIME" => {
                self.convert(args, &[0], Binder::as_number)?
            }
            "add-micros" | "add-months" => self.convert(args, &[1], Binder::as_number)?,
            "FIELD" => {
                return comparing_collation(shapes).map_err(|_| odd("FIELD of unlike collations"));
            }
            "LOCATE" => return Ok(shapes[1].collation),
            "INSTR" | "REPLACE" | "SUBSTRING_INDEX" | "LPAD" | "RPAD" | "trim-start"
            | "trim-end" | "trim-both" => {
                return Ok(shapes[0].collation);
            }
            "STRCMP" | "FIND_IN_SET" => return comparing_collation(&texts),
            _ => {}
        }
        Ok(Shape::collation_of(&texts).0)
    }

    /// Readies the arguments at these places to be compared with the first, and tells by which collation.
    pub fn compared(
        &self,
        op: Op,
        args: &mut [Expr],
        places: &[usize],
        shapes: &[Shape],
    ) -> Result<Collation> {
        let shapes = Vec::from_iter(places.iter().map(|at| shapes[*at].clone()));
        let kinds = Vec::from_iter(places.iter().map(|at| self.kind(&args[*at])));
        let any = |test: fn(&Value) -> bool| shapes.iter().any(|shape| shape.is(test));
        let is_pair = matches!(op, Op::Compare(_) | Op::NullSafeEqual);
        if any(|sample| matches!(sample, Value::Json(_))) {
            let is_json = |at: usize| shapes[at].is(|sample| matches!(sample, Value::Json(_)));
            // MySQL may give a constant document the type of the column that it meets.
            let meets_a_column = (0..2).any(|at| {
                is_json(at)
                    && is_constant(&args[at])
                    && kinds[1 - at].is_some_and(|kind| *kind != Type::Json)
            });
            let has_a_subquery = (0..2).any(|at| {
                args[at].has_subquery()
                    && is_constant(&args[at])
                    && kinds[at].is_none()
                    && shapes[at].is(Value::is_number)
            });
            let is_plain = !has_a_subquery
                && !meets_a_column
                && kinds
                    .iter()
                    .all(|kind| !matches!(kind, Some(Type::Bit { .. })))
                && shapes.iter().all(|shape| !shape.collation.is_binary());
            return if is_pair && is_plain {
                Ok(Collation::OF_JSON)
            } else {
                Err(odd("this comparison with JSON"))
            };
        }
        // Elsewhere MySQL disregards the offset of a time.
        let heeds_offsets = is_pair && self.is_in_a_filter && kinds.iter().any(Option::is_some);
        for at in places {
            self.check_literal(&args[*at], &shapes, is_pair, heeds_offsets)?;
        }
        let is_bytes = |(at, shape): (&usize, &Shape)| {
            shape.collation.is_binary() && hex_literal(&args[*at]).is_none()
        };
        if places.iter().zip(&shapes).any(is_bytes) && !Shape::collation_of(&shapes).0.is_binary() {
            return Err(odd("comparing computed bytes with text"));
        }
        let has_a_year = kinds.iter().any(|kind| {
            matches!(
                kind,
                Some(Type::Int {
                    style: Style::Year,
                    ..
                })
            )
        });
        if has_a_year && (any(is_temporal) || op == Op::NullIf) {
            return Err(odd("a YEAR beside a date, or in NULLIF,"));
        }
        let has_bits = kinds
            .iter()
            .any(|kind| matches!(kind, Some(Type::Bit { .. })));
        if has_bits && any(|sample| sample.is_number() && sample.integer().is_none()) {
            return Err(odd("comparing BIT with a fraction"));
        }
        // MySQL takes them for one value, whatever the collation of the column.
        if let (
            Op::Between,
            [
                _,
                Expr::Value(Value::Text(low)),
                Expr::Value(Value::Text(high)),
            ],
        ) = (op, &*args)
            && Collation::default().compare(low, high).is_eq()
            && (shapes[0].collation.compare(low, high).is_ne()
                || shapes[0].is(is_temporal) && low.contains('.'))
        {
            return Err(odd(
                "BETWEEN two texts that differ only in case or accents, or one fraction of a second twice,",
            ));
        }
        let is_equality = !matches!(
            op,
            Op::Between
                | Op::Compare(
                    Comparison {
                        less: true,
                        greater: false,
                        ..
                    } | Comparison {
                        less: false,
                        greater: true,
                        ..
                    }
                )
        );
        let is_mixed = any(Value::is_number) && any(is_text);
        let column = places
            .iter()
            .zip(&kinds)
            .take(if is_pair { 2 } else { 1 })
            .find_map(|(at, kind)| Some((*at, (*kind)?)));
        let column =
            column.filter(|(own, _)| places.iter().all(|at| at == own || is_constant(&args[*at])));
        for (at, shape) in places.iter().zip(&shapes) {
            let arg = std::mem::replace(&mut args[*at], Expr::NULL);
            let is_bare_text = shape.is(is_text)
                && hex_literal(&arg).is_none()
                && !matches!(self.kind(&arg), Some(Type::Enum(_)));
            args[*at] = match column {
                Some((own, Type::Enum(_))) if own == *at && is_equality => arg,
                Some((_, Type::Enum(members))) if is_equality && !shape.is(is_text) => {
                    with_members("member", arg, members)
                }
                Some((
                    _,
                    Type::Int {
                        style: Style::Year, ..
                    },
                )) if !is_pair
                    && !shape.is(|sample| {
                        self.kind(&arg).is_some() || matches!(sample.as_int(), Some(1901..=2155))
                    }) =>
                {
                    return Err(odd("a list of years that are not written in full"));
                }
                Some((_, Type::Enum(_))) if shape.sample.is_none() => call("no-number", [arg]),
                Some((
                    own,
                    Type::Int {
                        style: Style::Year, ..
                    },
                )) if own != *at => call("year", [arg]),
                _ if is_bare_text && has_bits => {
                    return Err(odd("comparing BIT with text"));
                }
                // MySQL does not give a constant the type of an aggregate, as it does that of a column.
                _ if shape.is(is_temporal)
                    && matches!(arg, Expr::Slot(_))
                    && self.kind(&arg).is_none() =>
                {
                    Expr::apply(Op::Coalesce, [arg])
                }
                _ if is_mixed
                    && !is_bare_text
                    && shape.is(is_text)
                    && (places.len() > 2
                        && op != Op::Between
                        && shapes.iter().filter(|shape| shape.is(is_text)).count() > 1) =>
                {
                    return Err(odd("comparing an ENUM or bytes with both numbers and text"));
                }
                _ if is_mixed
                    && (op == Op::NullIf
                        || op == Op::Between
                            && shapes[0].is(is_text)
                            && shapes[1..].iter().any(|shape| shape.is(is_text))) =>
                {
                    return Err(odd("NULLIF or BETWEEN with both text and numbers"));
                }
                _ if is_mixed && shape.is(is_text) => self.as_number(arg)?,
                _ if op == Op::NullIf => arg,
                _ => hex_literal(&arg).map_or(arg.clone(), |bytes| Expr::Value(bytes.clone())),
            };
        }
        let classes = [
            any(Value::is_number),
            any(is_text),
            any(|sample| matches!(sample, Value::Time(_))),
            any(|sample| matches!(sample, Value::DateTime(_))),
        ];
        let is_led = shapes[0].is(is_temporal) && classes.iter().filter(|has| **has).count() <= 2
            || shapes[1..]
                .iter()
                .all(|shape| !shape.is(|sample| !is_temporal(sample)));
        if places.len() > 2 && any(is_temporal) && !is_led {
            return Err(odd("IN, BETWEEN or CASE over dates and other types"));
        }
        match shapes
            .iter()
            .filter(|shape| shape.claim != Claim::None)
            .count()
        {
            0 => Ok(Collation::default()),
            _ if kinds
                .iter()
                .flatten()
                .any(|kind| !matches!(kind, Type::Text { .. } | Type::Enum(_)))
                && places.len() == 2 =>
            {
                Ok(Collation::default())
            }
            _ => comparing_collation(&shapes),
        }
    }

    /// MySQL reads a literal that meets a date once, before it has any row.
    fn check_literal(
        &self,
        arg: &Expr,
        shapes: &[Shape],
        is_pair: bool,
        heeds_offsets: bool,
    ) -> Result<()> {
        let Expr::Value(literal @ Value::Text(text)) = arg else {
            return Ok(());
        };
        let meets = |test: fn(&Value) -> bool| shapes.iter().any(|shape| shape.is(test));
        let is_no_date = meets(|sample| matches!(sample, Value::DateTime(_)))
            && literal.read_datetime() == Ok(None);
        if is_no_date && is_pair {
            let code = if self.is_strict {
                ErrorCode::WRONG_VALUE
            } else {
                ErrorCode::WRONG_DATETIME
            };
            return Err(SqlError::new(
                code,
                format!("{literal} is compared with a date, and is none"),
            ));
        }
        let is_no_time =
            meets(|sample| matches!(sample, Value::Time(_))) && literal.read_time() == Ok(None);

        if is_no_date || is_no_time || meets(is_temporal) && has_offset(text) && !heeds_offsets {
            return Err(odd(&format!("{literal} as a date or a time in this place")));
        }
        Ok(())
    }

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
            Type::Json if self.collation(&expr).is_binary() => Err(odd("bytes in JSON")),
            _ if kind.is_number() => self
                .as_number(expr)
                .map(|expr| called(&expr, "numeric-text").cloned().unwrap_or(expr)),
            _ => Ok(expr),
        }
    }
}

pub fn comparing_collation(shapes: &[Shape]) -> Result<Collation> {
    match Shape::collation_of(shapes) {
        (_, Claim::Conflict)
            if shapes
                .iter()
                .filter(|shape| shape.claim != Claim::None)
                .count()
                > 1 =>
        {
            Err(SqlError::new(
                ErrorCode::MIXED_COLLATIONS,
                "MySQL refuses to compare texts of these collations (error 1267); write COLLATE after one",
            ))
        }
        (_, Claim::Conflict) => Err(odd("comparing a text that is made of unlike collations")),
        (collation, _) => Ok(collation),
    }
}

//! Converts the arguments of a function to what it takes.

use super::Result;
use super::binder::Binder;
use super::comparing::comparing_collation;
use super::shape::{Claim, Shape};
use super::typing::{call, called, hex_literal, is_temporal, is_text, odd};
use crate::servers::mysql::{SqlError, Value};
use crate::sql::collation::Collation;
use crate::sql::datetime::MICROS_PER_DAY;
use crate::sql::functions::Function;
use crate::sql::tree::{Expr, Op};
use crate::sql::types::Type;

impl Binder<'_> {
    pub(super) fn arguments(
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
            // Text that is made of a number alone keeps a character set which JSON refuses.
            "JSON_QUOTE"
                if matches!(&args[0], Expr::Apply(Op::Call(inner), parts, _) if inner.result() == b't'
                    && parts.iter().all(|part| self.shape(part).is(Value::is_number))) =>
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
}

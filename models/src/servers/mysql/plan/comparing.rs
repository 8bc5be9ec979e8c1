//! Settles as what, and by which collation, values are compared.

use super::Result;
use super::binder::Binder;
use super::shape::{Claim, Shape, is_constant};
use super::typing::{call, hex_literal, is_temporal, is_text, odd, with_members};
use crate::servers::mysql::{ErrorCode, SqlError, Value};
use crate::sql::collation::Collation;
use crate::sql::datetime::has_offset;
use crate::sql::tree::{Comparison, Expr, Op};
use crate::sql::types::{Style, Type};

impl Binder<'_> {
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

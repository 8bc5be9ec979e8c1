//! The values in PostgreSQL's messages, as text.

use bytes::Buf;
use locklab_models::servers::mysql::DateTime;
use rust_decimal::Decimal;
use tokio_postgres::types::{FromSql, Kind, Type};

use crate::race::data::text_of;

/// From 1970 to 2000, where PostgreSQL begins to count.
const EPOCH_MICROS: i64 = 946_684_800_000_000;
const DAY_MICROS: i64 = 86_400_000_000;
const NUMBERS: [Type; 6] = [
    Type::INT2,
    Type::INT4,
    Type::INT8,
    Type::FLOAT4,
    Type::FLOAT8,
    Type::NUMERIC,
];

fn read<'a, T: FromSql<'a> + ToString>(kind: &Type, bytes: &'a [u8]) -> Option<String> {
    T::from_sql(kind, bytes).ok().map(|value| value.to_string())
}

/// Its digits are in base 10,000, and `weight` is the power of the first.
fn numeric(mut bytes: &[u8]) -> Option<String> {
    let mut word = || bytes.try_get_i16().ok();
    let (count, weight, sign, scale) = (word()?, word()?, word()?, word()?);
    let digits: Option<String> = (0..count)
        .map(|_| Some(format!("{:04}", word()?)))
        .collect();
    let exponent = 4 * (i32::from(weight) + 1 - i32::from(count));
    let mut number = Decimal::from_scientific(&format!("0{}e{exponent}", digits?)).ok()?;
    number.rescale(scale as u32);
    Some(if sign == 0 { number } else { -number }.to_string())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn decoded(kind: &Type, mut bytes: &[u8]) -> Option<String> {
    let moment = |micros: i64| DateTime::from_micros(micros.checked_add(EPOCH_MICROS)?);
    match *kind {
        Type::BOOL => read::<bool>(kind, bytes),
        Type::INT2 => read::<i16>(kind, bytes),
        Type::INT4 => read::<i32>(kind, bytes),
        Type::INT8 => read::<i64>(kind, bytes),
        Type::FLOAT4 => read::<f32>(kind, bytes),
        Type::FLOAT8 => read::<f64>(kind, bytes),
        Type::NUMERIC => numeric(bytes),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => Some(moment(bytes.try_get_i64().ok()?)?.to_string()),
        Type::DATE => {
            let days = i64::from(bytes.try_get_i32().ok()?);
            Some(
                moment(days.checked_mul(DAY_MICROS)?)?
                    .to_string()
                    .get(..10)?
                    .to_owned(),
            )
        }
        Type::UUID if bytes.len() == 16 => Some(
            [0..4, 4..6, 6..8, 8..10, 10..16]
                .map(|part| hex(&bytes[part]))
                .join("-"),
        ),
        Type::JSONB => Some(text_of(bytes.get(1..)?)),
        Type::BYTEA => Some(format!("\\x{}", hex(bytes))),
        _ if let Kind::Array(member) = kind.kind() => {
            let items = Vec::<&[u8]>::from_sql(kind, bytes).ok()?;
            let items = items
                .iter()
                .map(|item| text(item, Some(member.oid()), true));
            Some(format!("{{{}}}", Vec::from_iter(items).join(",")))
        }
        _ => None,
    }
}

pub(super) fn text(bytes: &[u8], oid: Option<u32>, is_binary: bool) -> String {
    let kind = oid.and_then(Type::from_oid).filter(|_| is_binary);
    (kind.and_then(|kind| decoded(&kind, bytes))).unwrap_or_else(|| text_of(bytes))
}

/// A parameter as it would be written in a statement.
pub(super) fn literal(bytes: Option<&[u8]>, oid: Option<u32>, is_binary: bool) -> String {
    let Some(text) = bytes.map(|bytes| text(bytes, oid, is_binary)) else {
        return "NULL".to_owned();
    };
    let may_be_a_number = (oid.and_then(Type::from_oid)).is_none_or(|kind| NUMBERS.contains(&kind));
    match text.parse::<Decimal>() {
        Ok(number) if may_be_a_number && number.to_string() == text => text,
        _ => format!("'{}'", text.replace('\'', "''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_values_read_as_their_text() {
        let binary = |kind: Type, bytes: &[u8]| literal(Some(bytes), Some(kind.oid()), true);
        assert_eq!(binary(Type::INT4, &(-7_i32).to_be_bytes()), "-7");
        assert_eq!(binary(Type::DATE, &31_i32.to_be_bytes()), "'2000-02-01'");
        let words = [3_i16, 1, 0x4000, 2, 1, 2345, 5000].map(i16::to_be_bytes);
        assert_eq!(binary(Type::NUMERIC, &words.concat()), "-12345.50");
        assert_eq!(binary(Type::TEXT, b"12"), "'12'");
        assert_eq!(literal(Some(b"it's"), None, false), "'it''s'");
    }
}

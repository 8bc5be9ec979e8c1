//! CAST, and the conversions that binding adds. Later arguments describe the type.

use super::{Entry, binary, entry, number, string, text_of};
use crate::sql::convert::Context;
use crate::sql::datetime::full_year;
use crate::sql::decimal::{Decimal, Rounding};
use crate::sql::double::Double;
use crate::sql::json::Json;
use crate::sql::types::Members;
use crate::sql::value::leading_number;
use crate::sql::{ErrorCode, Value};

pub(super) const ALL: &[Entry] = &[
    entry("signed", "u i", |args, _| Ok(args[0].clone())),
    // A DECIMAL on its way to bits. Beyond a BIGINT, MySQL may clamp it.
    entry("bigint", "i i", |args, _| Ok(args[0].clone())),
    entry("unsigned", "u u", |args, _| number::bits(args[0].rounded())),
    entry("decimal", "aii a", |args, cx| {
        let (digits, places) = (args[1].rounded() as u32, args[2].rounded());
        let rounded = cx
            .exact(&args[0])?
            .round(places, Rounding::HalfAway)
            .ok_or(ErrorCode::TOO_MANY_DIGITS)?;
        let max = Decimal::greatest(digits, places as u32);
        match rounded.clone().clamp(max.negated(), max) {
            nearest if nearest == rounded => Ok(Value::Decimal(nearest)),
            nearest => cx.warn(ErrorCode::OUT_OF_RANGE, Value::Decimal(nearest)),
        }
    }),
    entry("double", "f f", |args, _| Ok(args[0].clone())),
    entry("float", "f a", |args, _| {
        Double::float(args[0].double())
            .map(Value::Double)
            .ok_or(ErrorCode::OVERFLOW)
    }),
    entry("chars", "ti t", |args, cx| {
        let (text, length) = (text_of(&args[0]), args[1].rounded() as usize);
        let kept = Value::Text(text.chars().take(length).collect());
        if text.chars().count() > length {
            cx.warn(ErrorCode::WRONG_VALUE, kept)
        } else {
            Ok(kept)
        }
    }),
    // Its collation is that of the character set to convert to.
    entry("charset", "t t", |args, cx| {
        let text = text_of(&args[0]);
        let is_text = cx.collation.is_binary() || str::from_utf8(&binary::bytes(&text)).is_ok();
        if !is_text || !text.is_ascii() && !cx.collation.is_utf8() {
            return Err(ErrorCode::UNKNOWN_LETTER);
        }
        Ok(Value::Text(
            text.chars()
                .map(|letter| {
                    if cx.collation.holds(letter) {
                        letter
                    } else {
                        '?'
                    }
                })
                .collect(),
        ))
    }),
    entry("datetime", "di a", |args, _| {
        let rounded = args[0]
            .datetime()
            .and_then(|at| at.round(args[1].rounded()));
        rounded.map(Value::DateTime).ok_or(ErrorCode::ODD_DATE)
    }),
    entry("whole-time", "ci a", |args, _| {
        Ok(args[0]
            .read_time()?
            .map(|time| Value::Time(time.round(args[1].rounded())))
            .into())
    }),
    entry("json", "a j", |args, cx| match &args[0] {
        text @ Value::Text(_) => cx.json(text),
        other => {
            let mut value = other.clone();
            super::convert(&mut value, b'v', cx).map(|()| value)
        }
    }),
    entry("json-bool", "n j", |args, _| {
        Ok(Json::Bool(args[0].is_true()).into())
    }),
    entry("zerofill", "ti w", |args, _| {
        string(format!(
            "{:0>1$}",
            text_of(&args[0]),
            args[1].rounded() as usize
        ))
    }),
    // A constant that meets a YEAR.
    entry("year", "a a", |args, _| match &args[0] {
        Value::Int(0) => Ok(Value::Int(0)),
        Value::Int(year) => Ok(full_year(*year).into()),
        Value::Text(text) if let Ok(year @ 1..) = text.parse() => Ok(full_year(year).into()),
        _ => Err(ErrorCode::ODD_MIXTURE),
    }),
    // The number of a value of an ENUM or a SET.
    entry("ordinal", "ai[a]* f", |args, cx| {
        let number = members(args, cx).number(&text_of(&args[0]));
        Ok(Value::from_double(number.unwrap_or(0) as f64).into())
    }),
    // What is equal to an ENUM or a SET: a number stands for members, or else for a text that is none.
    entry("member", "ai[a]* a", |args, cx| match &args[0] {
        number if number.is_number() => {
            let text = number.as_int().and_then(|number| {
                members(args, cx)
                    .text(number)
                    .or((number == 0).then(Default::default))
            });
            Ok(text.unwrap_or("\u{fffd}".into()).into())
        }
        other => Ok(other.clone()),
    }),
    // In a write, whether MySQL minds that a text is no number depends on where the text comes from.
    entry("numeric-text", "a a", |args, cx| {
        let is_whole = args[0]
            .to_text()
            .is_some_and(|text| matches!(leading_number(&text), (Some(_), false)));
        if cx.strict && !is_whole {
            Err(ErrorCode::ODD_MIXTURE)
        } else {
            Ok(args[0].clone())
        }
    }),
    // What is ordered against one, and turns out only now to be a number.
    entry("no-number", "a a", |args, _| {
        if args[0].is_number() {
            Err(ErrorCode::ODD_MIXTURE)
        } else {
            Ok(args[0].clone())
        }
    }),
];

fn members(args: &[Value], cx: Context) -> Members {
    Members {
        names: args[2..].iter().map(text_of).collect(),
        collation: cx.collation,
        is_set: args[1].is_true(),
    }
}

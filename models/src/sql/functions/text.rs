//! Functions on text.

use smol_str::SmolStrBuilder;

use super::{Entry, afford, binary, entry, searching, string, taking_null, text_of};
use crate::sql::collation::Collation;
use crate::sql::convert::Context;
use crate::sql::eval::Outcome;
use crate::sql::{ErrorCode, Value};

pub(super) const ALL: &[Entry] = &[
    entry("CONCAT", "t[t]* t", |args, _| {
        let mut joined = SmolStrBuilder::new();
        for arg in args {
            joined.push_str(&text_of(arg));
        }
        Ok(joined.finish().into())
    }),
    taking_null("CONCAT_WS", "tt[t]* t", |args, _| {
        let pieces: Vec<_> = args[1..].iter().filter_map(Value::to_text).collect();
        afford(args[0].text_bytes() * (args.len() - 2))?;
        args[0]
            .to_text()
            .map_or(Ok(Value::Null), |separator| string(pieces.join(&separator)))
    }),
    taking_null("ELT", "it[t]* t", |args, _| {
        // MySQL keeps only the low 32 bits.
        if i32::try_from(args[0].rounded()).is_err() {
            return Err(ErrorCode::ODD_MIXTURE);
        }
        let place = usize::try_from(args[0].rounded())
            .ok()
            .filter(|place| *place > 0);
        Ok(place.and_then(|place| args.get(place)?.to_text()).into())
    }),
    entry("SPACE", "i w", |args, _| {
        afford(count(&args[0])).and_then(|()| string(" ".repeat(count(&args[0]))))
    }),
    entry("LOWER LCASE", "t t", |args, cx| {
        recase(&args[0], cx, |letter| letter.to_lowercase().next())
    }),
    entry("UPPER UCASE", "t t", |args, cx| {
        recase(&args[0], cx, |letter| {
            letter
                .to_uppercase()
                .next()
                .filter(|_| letter.to_uppercase().len() == 1)
        })
    }),
    entry("CHAR_LENGTH CHARACTER_LENGTH", "t i", |args, _| {
        Ok(Value::Int(letters(&args[0]).len() as i64))
    }),
    entry("text", "t t", |args, _| Ok(text_of(&args[0]).into())),
    entry("SUBSTRING SUBSTR MID", "ti[i] t", |args, _| {
        let letters = letters(&args[0]);
        let start = match args[1].rounded() {
            from_end @ ..0 => letters.len().checked_add_signed(from_end as isize),
            place => (place as usize).checked_sub(1),
        };
        let rest = letters.iter().skip(start.unwrap_or(letters.len()));
        string(String::from_iter(
            rest.take(args.get(2).map_or(usize::MAX, count)),
        ))
    }),
    entry("LEFT", "ti t", |args, _| {
        string(String::from_iter(
            letters(&args[0]).iter().take(count(&args[1])),
        ))
    }),
    entry("RIGHT", "ti t", |args, _| {
        let letters = letters(&args[0]);
        string(String::from_iter(
            &letters[letters.len().saturating_sub(count(&args[1]))..],
        ))
    }),
    entry("SUBSTRING_INDEX", "tti t", |args, _| {
        let (text, mark, nth) = (text_of(&args[0]), text_of(&args[1]), args[2].rounded());
        let skipped = nth.unsigned_abs().saturating_sub(1) as usize;
        match nth {
            _ if mark.is_empty() || nth == 0 => string(""),
            ..0 => string(
                text.rmatch_indices(&*mark)
                    .nth(skipped)
                    .map_or(&*text, |(at, _)| &text[at + mark.len()..]),
            ),
            _ => string(
                text.match_indices(&*mark)
                    .nth(skipped)
                    .map_or(&*text, |(at, _)| &text[..at]),
            ),
        }
    }),
    entry("REPLACE", "ttt t", |args, _| {
        let (text, from, to) = (text_of(&args[0]), text_of(&args[1]), text_of(&args[2]));
        if from.is_empty() {
            return string(text);
        }
        afford(text.matches(&*from).count() * to.len())?;
        string(text.replace(&*from, &to))
    }),
    entry("LTRIM", "t t", |args, _| {
        string(text_of(&args[0]).trim_start_matches(' '))
    }),
    entry("RTRIM", "t t", |args, _| {
        string(text_of(&args[0]).trim_end_matches(' '))
    }),
    entry("trim-start", "tt t", |args, _| {
        string(text_of(&args[0]).trim_start_matches(&*text_of(&args[1])))
    }),
    entry("trim-end", "tt t", |args, _| {
        string(text_of(&args[0]).trim_end_matches(&*text_of(&args[1])))
    }),
    entry("trim-both", "tt t", |args, _| {
        let (text, what) = (text_of(&args[0]), text_of(&args[1]));
        string(text.trim_start_matches(&*what).trim_end_matches(&*what))
    }),
    entry("LPAD", "tit t", |args, _| {
        pad(args, |padding, text| padding + &text)
    }),
    entry("RPAD", "tit t", |args, _| {
        pad(args, |padding, text| text + &padding)
    }),
    entry("REPEAT", "ti t", |args, _| {
        let (text, times) = (text_of(&args[0]), count(&args[1]));
        afford(text.len().saturating_mul(times))?;
        string(text.repeat(times))
    }),
    entry("REVERSE", "t t", |args, _| {
        string(String::from_iter(letters(&args[0]).iter().rev()))
    }),
    searching("LOCATE", "tt[i] i", |args, Context { collation, .. }| {
        locate(&args[0], &args[1], args.get(2).map_or(1, count), collation)
    }),
    searching("INSTR", "tt i", |args, Context { collation, .. }| {
        locate(&args[1], &args[0], 1, collation)
    }),
    entry("STRCMP", "tt i", |args, Context { collation, .. }| {
        Ok(Value::Int(
            collation.compare_surely(&text_of(&args[0]), &text_of(&args[1]))? as i64,
        ))
    }),
    entry("ASCII", "t i", |args, _| {
        Ok(Value::Int(
            binary::bytes(&text_of(&args[0]))
                .first()
                .map_or(0, |byte| (*byte).into()),
        ))
    }),
    taking_null("FIELD", "aa[a]* i", |args, cx| {
        let are_all = |test: fn(&Value) -> bool| args.iter().all(|arg| arg.is_null() || test(arg));
        if !are_all(Value::is_number) && !are_all(|arg| matches!(arg, Value::Text(_))) {
            return Err(ErrorCode::ODD_MIXTURE);
        }
        let orders = args[1..]
            .iter()
            .map(|other| cx.compare((&args[0], None), (other, None)));
        let orders: Vec<_> = orders.collect::<Result<_, _>>()?;
        place(
            orders
                .iter()
                .position(|order| order.is_some_and(|order| order.is_eq())),
        )
    }),
    entry("FIND_IN_SET", "tt i", |args, Context { collation, .. }| {
        let (wanted, set) = (text_of(&args[0]), text_of(&args[1]));
        let is_wanted =
            |(_, member): &(_, &str)| collation.unpadded().compare(member, &wanted).is_eq();
        let found = set.split(',').enumerate().find(is_wanted);
        // MySQL finds some of these, and misses others.
        if found.is_some_and(|(_, member)| member.len() != wanted.len()) {
            return Err(ErrorCode::ODD_MIXTURE);
        }
        place(found.map(|(at, _)| at).filter(|_| !set.is_empty()))
    }),
];

fn letters(value: &Value) -> Vec<char> {
    text_of(value).chars().collect()
}

/// Letter by letter. Bytes have no case.
fn recase(value: &Value, cx: Context, change: fn(char) -> Option<char>) -> Outcome {
    let changed = |letter| {
        change(letter)
            .filter(|_| !cx.collation.is_binary())
            .unwrap_or(letter)
    };
    Ok(Value::Text(text_of(value).chars().map(changed).collect()))
}

/// A length. One below zero is zero.
fn count(value: &Value) -> usize {
    value.rounded().max(0) as usize
}

/// A place from 1, or 0 for none.
fn place(found: Option<usize>) -> Outcome {
    Ok(Value::Int(found.map_or(0, |at| at as i64 + 1)))
}

fn pad(args: &[Value], join: fn(String, String) -> String) -> Outcome {
    let (text, padding) = (letters(&args[0]), letters(&args[2]));
    let Ok(width) = usize::try_from(args[1].rounded()) else {
        return Ok(Value::Null);
    };
    afford(width)?;
    if padding.is_empty() && width > text.len() {
        return string("");
    }
    let padding = padding
        .iter()
        .cycle()
        .take(width.saturating_sub(text.len()));
    string(join(padding.collect(), text.iter().take(width).collect()))
}

fn locate(wanted: &Value, within: &Value, from: usize, collation: Collation) -> Outcome {
    let (wanted, within) = (text_of(wanted), text_of(within));
    let starts = within
        .char_indices()
        .map(|(at, _)| at)
        .chain([within.len()]);
    // MySQL tries only stretches of as many bytes, so an accent is never ignored here.
    let is_there = |at: usize| {
        within
            .get(at..at + wanted.len())
            .is_some_and(|there| collation.unpadded().compare(there, &wanted).is_eq())
    };
    place(
        starts
            .enumerate()
            .skip(from.wrapping_sub(1))
            .find(|(_, at)| is_there(*at))
            .map(|(nth, _)| nth),
    )
}

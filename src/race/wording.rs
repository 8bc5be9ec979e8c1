//! Calls and replies in words, short enough for a line.

use std::sync::LazyLock;

use regex::Regex;

use super::call::{Call, Reply, Role, Server};
use crate::advice::import::words::pattern;
use crate::base::text::{counted, cut};

const CELLS_MAX: usize = 6;

/// A SELECT's list of results, and what follows it.
fn parted(text: &str) -> Option<(&str, &str)> {
    let rest = text
        .get(..7)
        .filter(|verb| verb.eq_ignore_ascii_case("select "))
        .map(|_| &text[7..])?;
    Some(rest.split_at(rest.to_ascii_lowercase().find(" from ")?))
}

/// A call without the quotes around its names, its casts, long qualifiers and a long list of columns.
pub(super) fn abridged(call: &Call) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"(?i)('[^']*')|"?\w{12,}"?\.|["`]|::\w+( with(?:out)? time zone)?"#)
    });
    let text = match call.server() {
        Server::Database => NOISE.replace_all(&call.to_string(), "$1").into_owned(),
        Server::Redis => call.to_string(),
    };
    match parted(&text) {
        Some((list, rest)) if list.len() > 60 => format!("{}...{rest}", &text[..7]),
        _ => text,
    }
}

/// A call, as part of a sentence.
pub(super) fn short(call: &Call) -> String {
    format!("`{}`", cut(&abridged(call), 80))
}

/// A reply. Of wide rows, it shows only the columns in which they differ from `other`.
pub(super) fn shown(call: &Call, reply: &Reply, other: Option<&Reply>) -> String {
    let cell = |cell: &Option<String>| {
        cut(
            cell.as_deref()
                .unwrap_or(if call.server() == Server::Redis {
                    "nil"
                } else {
                    "NULL"
                }),
            40,
        )
    };
    let text = call.to_string();
    let names = parted(&text)
        .map(|(list, _)| Vec::from_iter(list.split(',')))
        .unwrap_or_default();
    let twin = |nth: usize| other?.rows.as_ref()?.get(nth);
    let row = |(nth, row): (usize, &Vec<Option<String>>)| {
        let cells: Vec<_> = match twin(nth)
            .filter(|twin| row.len() > 3 && names.len() == row.len() && *twin != row)
        {
            Some(twin) => (0..row.len())
                .filter(|at| twin.get(*at) != row.get(*at))
                .map(|at| {
                    format!(
                        "{} = {}",
                        names[at]
                            .rsplit(['.', ' '])
                            .next()
                            .unwrap_or_default()
                            .trim_matches(['"', '`']),
                        cell(&row[at])
                    )
                })
                .collect(),
            None => row.iter().map(cell).collect(),
        };
        let more = if cells.len() > CELLS_MAX { ", ..." } else { "" };
        let cells = format!("{}{more}", cells[..cells.len().min(CELLS_MAX)].join(", "));
        if row.len() == 1 {
            cells
        } else {
            format!("({cells})")
        }
    };
    match (&reply.error, &reply.rows) {
        (Some((code, message)), _) => format!("error {code}: {}", cut(message, 80)),
        (None, Some(rows)) if rows.is_empty() => "no rows".to_owned(),
        (None, Some(rows)) if rows.len() > 3 => counted(rows.len(), "row"),
        (None, Some(rows)) => Vec::from_iter(rows.iter().enumerate().map(row)).join(", "),
        (None, None) if call.role == Role::Write => counted(reply.changed, "row"),
        (None, None) => String::new(),
    }
}

pub(super) fn verb(call: &Call) -> String {
    call.shape
        .split(' ')
        .next()
        .unwrap_or_default()
        .to_uppercase()
        .replace("EVAL", "script")
}

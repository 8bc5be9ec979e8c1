//! Paths into JSON documents, such as `$.items[0].qty`.

use smol_str::SmolStr;

use super::json::{Json, member};
use crate::sql::ErrorCode;

#[derive(Clone, Debug)]
pub enum Leg {
    Member(SmolStr),
    Index(usize),
    /// `[last - n]`.
    FromEnd(usize),
    AnyMember,
    AnyIndex,
}

pub fn read(text: &str) -> Result<Vec<Leg>, ErrorCode> {
    let wrong = ErrorCode::WRONG_JSON_PATH;
    let (mut rest, mut legs) = (
        text.trim().strip_prefix('$').ok_or(wrong)?.trim_start(),
        Vec::new(),
    );
    while !rest.is_empty() {
        let (leg, length) = match rest.split_at_checked(1).ok_or(wrong)? {
            (".", after) => read_member(after)?,
            ("[", after) => {
                let (inside, _) = after.split_once(']').ok_or(wrong)?;
                (read_index(inside.trim())?, inside.len() + 1)
            }
            ("*", _) => return Err(ErrorCode::ODD_JSON),
            _ => return Err(wrong),
        };
        legs.push(leg);
        rest = rest[1 + length..].trim_start();
    }
    Ok(legs)
}

/// The leg that a text begins with, and its length.
fn read_member(text: &str) -> Result<(Leg, usize), ErrorCode> {
    if text.starts_with('*') {
        return Ok((Leg::AnyMember, 1));
    }
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        let name = strings
            .next()
            .and_then(Result::ok)
            .ok_or(ErrorCode::WRONG_JSON_PATH)?;
        return Ok((Leg::Member(name.into()), strings.byte_offset()));
    }
    let name = text
        .split(['.', '[', '*', ' '])
        .next()
        .filter(|name| is_identifier(name));
    name.map(|name| (Leg::Member(name.into()), name.len()))
        .ok_or(ErrorCode::WRONG_JSON_PATH)
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_numeric())
        && name
            .chars()
            .all(|letter| letter.is_alphanumeric() || "_$".contains(letter))
}

fn read_index(text: &str) -> Result<Leg, ErrorCode> {
    let number = |digits: &str| {
        digits
            .trim()
            .parse::<u32>()
            .map(|number| number as usize)
            .or(Err(ErrorCode::WRONG_JSON_PATH))
    };
    match text.strip_prefix("last").map(str::trim_start) {
        _ if text == "*" => Ok(Leg::AnyIndex),
        _ if text.contains(" to ") => Err(ErrorCode::ODD_JSON),
        Some("") => Ok(Leg::FromEnd(0)),
        Some(back) => number(back.strip_prefix('-').unwrap_or("")).map(Leg::FromEnd),
        None => number(text).map(Leg::Index),
    }
}

impl Leg {
    pub fn is_wildcard(&self) -> bool {
        matches!(self, Leg::AnyMember | Leg::AnyIndex)
    }

    /// The place that it names in an array so long. It may be past the end.
    pub fn index(&self, length: usize) -> Option<usize> {
        match self {
            Leg::Index(index) => Some(*index),
            Leg::FromEnd(back) => length.checked_sub(back + 1),
            _ => None,
        }
    }
}

/// Adds all that a path leads to. What is no array counts as an array of itself.
pub fn find<'j>(json: &'j Json, legs: &[Leg], found: &mut Vec<&'j Json>) {
    let Some((leg, rest)) = legs.split_first() else {
        return found.push(json);
    };
    let mut descend = |child| find(child, rest, found);
    match (leg, json) {
        (Leg::Member(name), Json::Object(members)) => {
            members.get(&member(name)).into_iter().for_each(descend)
        }
        (Leg::AnyMember, Json::Object(members)) => members.values().for_each(descend),
        (Leg::AnyIndex, Json::Array(items)) => items.iter().for_each(descend),
        (_, Json::Array(items)) => leg
            .index(items.len())
            .and_then(|at| items.get(at))
            .into_iter()
            .for_each(descend),
        _ if leg.index(1) == Some(0) => descend(json),
        _ => {}
    }
}

/// As [`find`], for a path with no wildcard.
pub fn find_mut<'j>(json: &'j mut Json, legs: &[Leg]) -> Option<&'j mut Json> {
    legs.iter().try_fold(json, |json, leg| match (leg, json) {
        (Leg::Member(name), Json::Object(members)) => members.get_mut(&member(name)),
        (_, Json::Array(items)) => leg.index(items.len()).and_then(|at| items.get_mut(at)),
        (_, json) => (leg.index(1) == Some(0)).then_some(json),
    })
}

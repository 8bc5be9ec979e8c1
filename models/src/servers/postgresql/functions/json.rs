//! Plain jsonb: reading members, testing for them, and changing them.

use super::super::types::{Type, elements, int, string, text};
use super::Body::Own;
use super::Overload;
use crate::sql::eval::Outcome;
use crate::sql::json::member;
use crate::sql::sqlstate::INVALID_PARAMETER;
use crate::sql::{ErrorCode, Json, Value};

const JSONB: Type = Type::Jsonb;
const TEXT: Type = Type::TEXT;
const PATH: Type = Type::Array(&Type::TEXT);
const BOOL: Type = Type::Bool;

#[rustfmt::skip]
pub(super) const ALL: &[Overload] = &[
    Overload("->", &[JSONB, TEXT], JSONB, Own(|args| Ok(child(args).cloned().into()))),
    Overload("->", &[JSONB, Type::INT], JSONB, Own(|args| Ok(child(args).cloned().into()))),
    Overload("->>", &[JSONB, TEXT], TEXT, Own(|args| Ok(as_text(child(args))))),
    Overload("->>", &[JSONB, Type::INT], TEXT, Own(|args| Ok(as_text(child(args))))),
    Overload("#>", &[JSONB, PATH], JSONB, Own(|args| Ok(descendant(args).cloned().into()))),
    Overload("#>>", &[JSONB, PATH], TEXT, Own(|args| Ok(as_text(descendant(args))))),
    Overload("@>", &[JSONB, JSONB], BOOL, Own(|args| Ok(contains(document(&args[0]), document(&args[1]), true).into()))),
    Overload("<@", &[JSONB, JSONB], BOOL, Own(|args| Ok(contains(document(&args[1]), document(&args[0]), true).into()))),
    Overload("? jsonb_exists", &[JSONB, TEXT], BOOL, Own(|args| Ok(has(&args[0], &args[1]).into()))),
    Overload("?|", &[JSONB, PATH], BOOL, Own(|args| Ok(elements(&args[1]).any(|name| has(&args[0], name)).into()))),
    Overload("?&", &[JSONB, PATH], BOOL, Own(|args| Ok(elements(&args[1]).all(|name| has(&args[0], name)).into()))),
    Overload("||", &[JSONB, JSONB], JSONB, Own(|args| Ok(joined(document(&args[0]), document(&args[1])).into()))),
    Overload("-", &[JSONB, TEXT], JSONB, Own(without)),
    Overload("jsonb_set", &[JSONB, PATH, JSONB], JSONB, Own(set)),
    Overload("jsonb_set", &[JSONB, PATH, JSONB, BOOL], JSONB, Own(set)),
    Overload("jsonb_array_length", &[JSONB], Type::INT, Own(|args| match document(&args[0]) {
        Json::Array(items) => Ok((items.len() as i64).into()),
        _ => Err(INVALID_PARAMETER),
    })),
    Overload("jsonb_typeof", &[JSONB], TEXT, Own(|args| Ok(match document(&args[0]).kind() {
        (1, _) => "number".into(),
        (_, name) => name.to_lowercase().as_str().into(),
    }))),
];

fn document(value: &Value) -> &Json {
    static NULL: Json = Json::NULL;
    match value {
        Value::Json(json) => json,
        _ => &NULL,
    }
}

/// A value of any type as a part of a document.
pub(super) fn part(value: &Value, kind: Type) -> Json {
    match (value, kind) {
        (Value::Null, _) => Json::NULL,
        (_, Type::Bool) => Json::Bool(value.is_true()),
        (_, Type::Jsonb) => document(value).clone(),
        (_, Type::Json) => {
            text::read(string(value), JSONB).map_or(Json::NULL, |read| document(&read).clone())
        }
        (_, Type::Array(element)) => {
            Json::Array(elements(value).map(|item| part(item, *element)).collect())
        }
        (Value::Double(_), _) => Json::Scalar(value.exact().map_or(Value::Null, Value::Decimal)),
        _ if value.is_number() => Json::Scalar(value.clone()),
        (_, Type::Timestamp { .. }) => Json::Scalar(
            text::write(value, kind)
                .replace(' ', "T")
                .replace("+00", "+00:00")
                .as_str()
                .into(),
        ),
        _ => Json::Scalar(text::write(value, kind).as_str().into()),
    }
}

/// A negative index counts from the end.
fn place(items: &[Json], index: i64) -> Option<usize> {
    usize::try_from(if index < 0 {
        items.len() as i64 + index
    } else {
        index
    })
    .ok()
    .filter(|at| *at < items.len())
}

fn child(args: &[Value]) -> Option<&Json> {
    match (document(&args[0]), &args[1]) {
        (Json::Object(members), Value::Text(name)) => members.get(&member(name)),
        (Json::Array(items), Value::Int(index)) => items.get(place(items, *index)?),
        _ => None,
    }
}

fn descendant(args: &[Value]) -> Option<&Json> {
    elements(&args[1]).try_fold(document(&args[0]), |json, step| match json {
        Json::Object(members) => members.get(&member(string(step))),
        Json::Array(items) => items.get(place(items, string(step).parse().ok()?)?),
        _ => None,
    })
}

fn as_text(json: Option<&Json>) -> Value {
    match json {
        Some(Json::Scalar(value)) => value.to_text().into(),
        other => other
            .map(|json| Value::from(json.to_string().as_str()))
            .into(),
    }
}

fn contains(outer: &Json, inner: &Json, is_root: bool) -> bool {
    match (outer, inner) {
        (Json::Object(outer), Json::Object(inner)) => inner.iter().all(|(name, part)| {
            outer
                .get(name)
                .is_some_and(|own| contains(own, part, false))
        }),
        (Json::Array(outer), Json::Array(inner)) => inner
            .iter()
            .all(|part| outer.iter().any(|own| contains(own, part, false))),
        (Json::Array(outer), Json::Scalar(_) | Json::Bool(_)) if is_root => {
            outer.iter().any(|own| own.compare(inner).is_eq())
        }
        _ => outer.compare(inner).is_eq(),
    }
}

fn has(json: &Value, name: &Value) -> bool {
    match document(json) {
        Json::Object(members) => members.contains_key(&member(string(name))),
        other => contains(other, &Json::Scalar(name.clone()), true),
    }
}

fn joined(left: &Json, right: &Json) -> Json {
    let items = |json: &Json| match json {
        Json::Array(items) => items.clone(),
        other => vec![other.clone()],
    };
    match (left, right) {
        (Json::Object(left), Json::Object(right)) => {
            Json::Object(left.clone().into_iter().chain(right.clone()).collect())
        }
        _ => Json::Array([items(left), items(right)].concat()),
    }
}

fn without(args: &[Value]) -> Outcome {
    let mut json = document(&args[0]).clone();
    match &mut json {
        Json::Object(members) => drop(members.remove(&member(string(&args[1])))),
        Json::Array(items) => items.retain(|item| *item != Json::Scalar(args[1].clone())),
        _ => return Err(INVALID_PARAMETER),
    }
    Ok(json.into())
}

fn set(args: &[Value]) -> Outcome {
    let mut json = document(&args[0]).clone();
    if matches!(json, Json::Scalar(_) | Json::Bool(_)) {
        return Err(INVALID_PARAMETER);
    }
    let path: Vec<_> = elements(&args[1]).map(string).collect();
    put(
        &mut json,
        &path,
        document(&args[2]),
        args.get(3).is_none_or(|creates| int(creates) != 0),
    )?;
    Ok(json.into())
}

/// Only the last step of a path is created.
fn put(json: &mut Json, path: &[&str], new: &Json, creates: bool) -> Result<(), ErrorCode> {
    let [step, rest @ ..] = path else {
        return Ok(());
    };
    let found = match json {
        Json::Object(members) if creates && rest.is_empty() => {
            Some(members.entry(member(step)).or_insert(Json::NULL))
        }
        Json::Object(members) => members.get_mut(&member(step)),
        Json::Array(items) => {
            let index = step.parse().or(Err(crate::sql::sqlstate::INVALID_TEXT))?;
            let at = place(items, index);
            if at.is_none() && creates && rest.is_empty() {
                items.insert(if index < 0 { 0 } else { items.len() }, new.clone());
            }
            at.map(|at| &mut items[at])
        }
        _ => None,
    };
    match found {
        Some(part) if rest.is_empty() => *part = new.clone(),
        Some(part) => put(part, rest, new, creates)?,
        None => {}
    }
    Ok(())
}

//! Functions on JSON documents.

use super::{Entry, entry, like, searching, string, taking_null, text_of};
use crate::sql::collation::Collation;
use crate::sql::eval::Outcome;
use crate::sql::json::{Json, member, quoted};
use crate::sql::json_path::{self, Leg, find_mut};
use crate::sql::{ErrorCode, Value};

type Result<T> = std::result::Result<T, ErrorCode>;

pub(super) const ALL: &[Entry] = &[
    entry("JSON_ARRAY", "[v]* j", |args, _| {
        Ok(Json::Array(args.iter().map(Json::of).collect()).into())
    }),
    taking_null("JSON_OBJECT", "[tv]* j", |args, _| {
        let members = args
            .chunks(2)
            .map(|pair| Some((member(&pair[0].to_text()?), Json::of(&pair[1]))));
        Ok(Json::Object(
            members
                .collect::<Option<_>>()
                .ok_or(ErrorCode::JSON_NULL_NAME)?,
        )
        .into())
    }),
    entry("JSON_EXTRACT", "jt[t]* j", |args, _| {
        let (mut found, mut is_one) = (Vec::new(), args.len() == 2);
        for path in &args[1..] {
            let legs = json_path::read(&text_of(path))?;
            is_one &= !legs.iter().any(Leg::is_wildcard);
            json_path::find(document(&args[0]), &legs, &mut found);
            super::afford(found.iter().map(|json| json.bytes()).sum())?;
        }
        Ok(match found[..] {
            [] => Value::Null,
            [only] if is_one => only.clone().into(),
            _ => Json::Array(found.into_iter().cloned().collect()).into(),
        })
    }),
    entry("JSON_UNQUOTE", "a b", |args, _| match &args[0] {
        Value::Text(text) if text.len() < 2 || !text.starts_with('"') || !text.ends_with('"') => {
            string(text)
        }
        Value::Text(text) => unquoted(&Json::parse(text).ok_or(ErrorCode::WRONG_JSON_ARGUMENT)?),
        Value::Json(json) => unquoted(json),
        _ => Err(ErrorCode::ODD_JSON),
    }),
    entry("JSON_QUOTE", "a b", |args, _| match &args[0] {
        Value::Text(text) => string(quoted(text)),
        _ => Err(ErrorCode::ODD_JSON),
    }),
    entry("JSON_VALUE", "jt b", |args, _| {
        match part(&args[0], args.get(1))? {
            None | Some(Json::Scalar(Value::Null)) => Ok(Value::Null),
            Some(json) if json.to_string().len() > 512 => Err(ErrorCode::ODD_JSON),
            Some(json) => unquoted(json),
        }
    }),
    entry("JSON_VALID", "a i", |args, cx| {
        Ok(cx.json(&args[0]).is_ok().into())
    }),
    entry("JSON_TYPE", "j b", |args, _| match document(&args[0]) {
        // Whether MySQL calls it UNSIGNED depends on where it came from.
        Json::Scalar(number)
            if number
                .integer()
                .is_some_and(|whole| whole > i128::from(u32::MAX)) =>
        {
            Err(ErrorCode::ODD_JSON_TYPE)
        }
        json => string(json.kind().1),
    }),
    entry("JSON_DEPTH", "j i", |args, _| {
        Ok(Value::Int(document(&args[0]).depth() as i64))
    }),
    entry("JSON_LENGTH", "j[t] i", |args, _| {
        let length = |json: &Json| match json {
            Json::Array(items) => items.len() as i64,
            Json::Object(members) => members.len() as i64,
            Json::Scalar(_) | Json::Bool(_) => 1,
        };
        if args.get(1).is_some_and(|path| text_of(path).contains('*')) {
            return Err(ErrorCode::ODD_JSON);
        }
        Ok(part(&args[0], args.get(1))?.map(length).into())
    }),
    entry("JSON_KEYS", "j[t] j", |args, _| {
        match part(&args[0], args.get(1))? {
            Some(Json::Object(members)) => Ok(Json::Array(
                members
                    .keys()
                    .map(|(_, name)| Json::Scalar(name.clone().into()))
                    .collect(),
            )
            .into()),
            _ => Ok(Value::Null),
        }
    }),
    searching("JSON_CONTAINS", "jj[t] i", |args, _| {
        Ok(part(&args[0], args.get(2))?
            .map(|json| contains(json, document(&args[1])))
            .into())
    }),
    entry("JSON_CONTAINS_PATH", "jtt[t]* i", |args, _| {
        let wants_all = wants_all(&args[1])?;
        for path in &args[2..] {
            let mut found = Vec::new();
            json_path::find(
                document(&args[0]),
                &json_path::read(&text_of(path))?,
                &mut found,
            );
            if found.is_empty() == wants_all {
                return Ok((!wants_all).into());
            }
        }
        Ok(wants_all.into())
    }),
    searching("JSON_OVERLAPS", "jj i", |args, _| {
        Ok(match (document(&args[0]), document(&args[1])) {
            (Json::Object(left), Json::Object(right)) => left.iter().any(|(name, one)| {
                right
                    .get(name)
                    .is_some_and(|other| one.compare(other).is_eq())
            }),
            (left, right) => items(left).iter().any(|one| has(right, one)),
        }
        .into())
    }),
    searching("member-of", "aj i", |args, _| {
        Ok(has(document(&args[1]), &Json::of(&args[0])).into())
    }),
    searching("JSON_SEARCH", "jtt j", |args, _| {
        let (pattern, mut paths) = (like::read(&text_of(&args[2]), &"\\".into()), Vec::new());
        search(document(&args[0]), "$", &pattern, &mut paths);
        paths.truncate(if wants_all(&args[1])? { usize::MAX } else { 1 });
        Ok(if paths.len() > 1 {
            Some(Json::Array(paths))
        } else {
            paths.pop()
        }
        .into())
    }),
    entry("JSON_SET", "jtv[tv]* j", |args, _| put(args, true, true)),
    entry("JSON_INSERT", "jtv[tv]* j", |args, _| {
        put(args, true, false)
    }),
    entry("JSON_REPLACE", "jtv[tv]* j", |args, _| {
        put(args, false, true)
    }),
    entry("JSON_ARRAY_APPEND", "jtv[tv]* j", |args, _| {
        let mut json = Json::of(&args[0]);
        for pair in args[1..].chunks(2) {
            if let Some(found) = find_mut(&mut json, &single_path(&pair[0])?) {
                *found = Json::Array([items(found), &[Json::of(&pair[1])]].concat());
            }
        }
        Ok(json.into())
    }),
    entry("JSON_REMOVE", "jt[t]* j", |args, _| {
        let mut json = Json::of(&args[0]);
        for path in &args[1..] {
            let legs = single_path(path)?;
            let (last, before) = legs.split_last().ok_or(ErrorCode::JSON_ROOT)?;
            match (find_mut(&mut json, before), last) {
                (Some(Json::Object(members)), Leg::Member(name)) => {
                    drop(members.remove(&member(name)))
                }
                (Some(Json::Array(items)), _)
                    if let Some(at) = last.index(items.len()).filter(|at| *at < items.len()) =>
                {
                    drop(items.remove(at))
                }
                _ => {}
            }
        }
        Ok(json.into())
    }),
    entry("JSON_MERGE_PRESERVE", "jj[j]* j", |args, _| {
        Ok(args.iter().map(Json::of).reduce(preserve).into())
    }),
    taking_null("JSON_MERGE_PATCH", "jj[j]* j", |args, _| {
        let patched = |target: Option<Json>, next: &Value| match next {
            Value::Json(json) if matches!(**json, Json::Object(_)) => Some(patch(target?, json)),
            Value::Json(json) => Some(Json::clone(json)),
            _ => None,
        };
        Ok(args[1..]
            .iter()
            .fold((!args[0].is_null()).then(|| Json::of(&args[0])), patched)
            .into())
    }),
];

fn document(value: &Value) -> &Json {
    match value {
        Value::Json(json) => json,
        _ => unreachable!("the signature asks for a document"),
    }
}

fn unquoted(json: &Json) -> Outcome {
    match json {
        Json::Scalar(Value::Text(text)) => string(text),
        Json::Scalar(Value::DateTime(_) | Value::Time(_)) => {
            string(json.to_string().trim_matches('"'))
        }
        other => string(other.to_string()),
    }
}

fn single_path(path: &Value) -> Result<Vec<Leg>> {
    Some(json_path::read(&text_of(path))?)
        .filter(|legs| !legs.iter().any(Leg::is_wildcard))
        .ok_or(ErrorCode::JSON_WILDCARD)
}

/// With no path, it is the whole document.
fn part<'j>(json: &'j Value, path: Option<&Value>) -> Result<Option<&'j Json>> {
    let mut found = Vec::new();
    json_path::find(
        document(json),
        &path.map_or(Ok(Vec::new()), single_path)?,
        &mut found,
    );
    Ok(found.pop())
}

fn wants_all(word: &Value) -> Result<bool> {
    match text_of(word).to_lowercase().as_str() {
        "one" => Ok(false),
        "all" => Ok(true),
        _ => Err(ErrorCode::NOT_ONE_OR_ALL),
    }
}

/// What is no array counts as an array of itself.
fn items(json: &Json) -> &[Json] {
    match json {
        Json::Array(items) => items,
        other => std::slice::from_ref(other),
    }
}

fn has(json: &Json, wanted: &Json) -> bool {
    items(json).iter().any(|item| item.compare(wanted).is_eq())
}

fn contains(json: &Json, wanted: &Json) -> bool {
    match (json, wanted) {
        (Json::Object(members), Json::Object(wanted)) => wanted
            .iter()
            .all(|(name, wanted)| members.get(name).is_some_and(|json| contains(json, wanted))),
        (Json::Array(all), _) => items(wanted)
            .iter()
            .all(|wanted| all.iter().any(|item| contains(item, wanted))),
        _ => json.compare(wanted).is_eq(),
    }
}

/// Adds the path of each string that matches.
fn search(json: &Json, path: &str, pattern: &[like::Piece], found: &mut Vec<Json>) {
    match json {
        Json::Scalar(Value::Text(text)) if like::matches(text, pattern, Collation::OF_JSON) => {
            found.push(Json::Scalar(path.into()))
        }
        Json::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, item)| search(item, &format!("{path}[{at}]"), pattern, found)),
        Json::Object(members) => {
            for ((_, name), value) in members {
                let name = if json_path::is_identifier(name) {
                    name.to_string()
                } else {
                    quoted(name)
                };
                search(value, &format!("{path}.{name}"), pattern, found);
            }
        }
        Json::Scalar(_) | Json::Bool(_) => {}
    }
}

fn put(args: &[Value], adds: bool, replaces: bool) -> Outcome {
    let mut json = Json::of(&args[0]);
    for pair in args[1..].chunks(2) {
        let (legs, value) = (single_path(&pair[0])?, Json::of(&pair[1]));
        if let Some(found) = find_mut(&mut json, &legs) {
            if replaces {
                *found = value;
            }
        } else if let Some((last, before)) = legs.split_last().filter(|_| adds) {
            match (find_mut(&mut json, before), last) {
                (Some(Json::Object(members)), Leg::Member(name)) => {
                    drop(members.insert(member(name), value))
                }
                (Some(parent), Leg::Index(_)) => {
                    *parent = Json::Array([items(parent), &[value]].concat())
                }
                (Some(parent), Leg::FromEnd(_)) => {
                    *parent = Json::Array([&[value], items(parent)].concat())
                }
                _ => {}
            }
        }
    }
    Ok(json.into())
}

fn preserve(left: Json, right: Json) -> Json {
    match (left, right) {
        (Json::Object(mut members), Json::Object(more)) => {
            for (name, value) in more {
                let merged = match members.remove(&name) {
                    Some(first) => preserve(first, value),
                    None => value,
                };
                members.insert(name, merged);
            }
            Json::Object(members)
        }
        (left, right) => Json::Array([items(&left), items(&right)].concat()),
    }
}

fn patch(target: Json, changes: &Json) -> Json {
    let Json::Object(changes) = changes else {
        return changes.clone();
    };
    let mut members = if let Json::Object(members) = target {
        members
    } else {
        Default::default()
    };
    for (name, change) in changes {
        let old = members.remove(name).unwrap_or(Json::NULL);
        if *change != Json::NULL {
            members.insert(name.clone(), patch(old, change));
        }
    }
    Json::Object(members)
}

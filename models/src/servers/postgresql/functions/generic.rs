//! The functions that take any type: those of arrays and ranges, and those that make text or jsonb.

use std::cmp::Ordering;

use super::super::types::cast::Coercion;
use super::super::types::range::Range;
use super::super::types::{Type, elements, int, list, string, text};
use super::{Coerce, Result, Typed, apply, converted, json, native, strict};
use crate::sql::collation::Collation;
use crate::sql::json::member;
use crate::sql::sqlstate::{DATATYPE_MISMATCH, INVALID_PARAMETER, UNDEFINED_FUNCTION};
use crate::sql::tree::{Comparison, Expr, Op, TypeName};
use crate::sql::{Json, SqlError, Value};

#[rustfmt::skip]
pub(super) const NAMES: [&str; 25] = [
    "array", "[]", "&&", "array_append", "array_remove", "array_length", "array_position", "array_to_string", "cardinality",
    "int4range", "int8range", "numrange", "daterange", "tsrange", "tstzrange", "isempty", "greatest", "least", "concat",
    "concat_ws", "to_jsonb", "jsonb_build_object", "jsonb_build_array", "num_nonnulls", "num_nulls",
];

fn found(expr: Expr, kind: Type) -> Result<Option<Typed>> {
    Ok(Some(Typed { expr, kind }))
}

fn is_same(left: &Value, right: &Value) -> bool {
    left.sort_order(right, Collation::EXACT).is_eq()
}

/// `ARRAY[...]`.
pub fn array(items: Vec<Expr>, element: Type) -> Typed {
    Typed::new(
        native("array", items, |items| Ok(list(items.iter().cloned()))),
        element.array(),
    )
}

/// `None` if the call is not of one of these.
pub(super) fn call(binder: &mut dyn Coerce, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
    let (exprs, kinds): (Vec<_>, Vec<_>) =
        args.iter().map(|arg| (arg.expr.clone(), arg.kind)).unzip();
    if let Some(bound) = of_ranges(binder, name, args)? {
        return Ok(Some(bound));
    }
    if let Some(bound) = of_arrays(binder, name, args)? {
        return Ok(Some(bound));
    }
    let label = format!("{name} {kinds:?}");
    match (name, &kinds.clone()[..]) {
        ("greatest" | "least", [_, ..]) => extreme(binder, name, args).map(Some),
        ("num_nonnulls" | "num_nulls", _) => {
            let counts_nulls = name == "num_nulls";
            found(
                native(name, exprs, move |args| {
                    Ok((args
                        .iter()
                        .filter(|arg| arg.is_null() == counts_nulls)
                        .count() as i64)
                        .into())
                }),
                Type::INT,
            )
        }
        ("concat" | "concat_ws", [_, ..]) => {
            let skipped = usize::from(name == "concat_ws");
            let join = move |args: &[Value]| {
                let given = args
                    .iter()
                    .zip(&kinds)
                    .skip(skipped)
                    .filter(|(arg, _)| !arg.is_null());
                let parts: Vec<_> = given.map(|(arg, kind)| text::write(arg, *kind)).collect();
                let separator = if skipped == 1 {
                    args[0].to_text()
                } else {
                    Some("".into())
                };
                Ok(separator
                    .map(|separator| Value::from(parts.join(&separator).as_str()))
                    .into())
            };
            found(native(label, exprs, join), Type::TEXT)
        }
        // A text joins with a value of any type. In quotes and beside jsonb, it is jsonb.
        ("||", [left, right])
            if [(left, right), (right, left)].iter().any(|(own, other)| {
                own.is_text() || **own == Type::Unknown && **other != Type::Jsonb
            }) =>
        {
            let texts = args
                .iter()
                .map(|arg| converted(arg.clone(), Type::TEXT, Coercion::Explicit));
            found(
                super::shared("CONCAT", texts.collect::<Result<Vec<_>>>()?),
                Type::TEXT,
            )
        }
        ("->" | "->>" | "#>" | "#>>", [Type::Json, _]) => {
            let document = Typed::new(
                converted(args[0].clone(), Type::Jsonb, Coercion::Explicit)?,
                Type::Jsonb,
            );
            super::call(binder, name, vec![document, args[1].clone()]).map(Some)
        }
        ("to_jsonb", &[kind]) => found(
            strict(label, exprs, move |args| {
                Ok(json::part(&args[0], kind).into())
            }),
            Type::Jsonb,
        ),
        ("jsonb_build_array", _) => {
            let build = move |args: &[Value]| {
                Ok(Json::Array(
                    args.iter()
                        .zip(&kinds)
                        .map(|(arg, kind)| json::part(arg, *kind))
                        .collect(),
                )
                .into())
            };
            found(native(label, exprs, build), Type::Jsonb)
        }
        ("jsonb_build_object", all) if all.len() % 2 == 0 => {
            let build = move |args: &[Value]| {
                let members = args.chunks(2).zip(kinds.chunks(2)).map(|(pair, kinds)| {
                    match pair[0].is_null() {
                        true => Err(INVALID_PARAMETER),
                        false => Ok((
                            member(&text::write(&pair[0], kinds[0])),
                            json::part(&pair[1], kinds[1]),
                        )),
                    }
                });
                Ok(Json::Object(members.collect::<std::result::Result<_, _>>()?).into())
            };
            found(native(label, exprs, build), Type::Jsonb)
        }
        _ => Ok(None),
    }
}

/// These pass over NULL, so each argument stands in for the others.
fn extreme(binder: &mut dyn Coerce, name: &str, args: &[Typed]) -> Result<Typed> {
    let (exprs, kind) = binder.unify(args.to_vec(), DATATYPE_MISMATCH)?;
    if matches!(kind, Type::Enum(_) | Type::Citext) {
        return Err(SqlError::unsupported(format!(
            "{name} of an enum or of citext"
        )));
    }
    let wanted = if name == "least" {
        Ordering::Less
    } else {
        Ordering::Greater
    };
    Ok(Typed::new(apply(Op::ExtremeOfKnown(wanted), exprs), kind))
}

fn of_ranges(binder: &mut dyn Coerce, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
    let mut coerce = |at: usize, to| binder.coerce(args[at].clone(), to, Coercion::Implicit);
    if let Some(kind @ Type::Range(&bound)) =
        Type::built_in(&TypeName::plain(name)).filter(|_| matches!(args.len(), 2 | 3))
    {
        let brackets = if args.len() == 3 {
            coerce(2, Type::TEXT)?
        } else {
            Expr::Value("[)".into())
        };
        let make = move |args: &[Value]| {
            Ok(Range::new(args[0].clone(), args[1].clone(), string(&args[2]), bound)?.into())
        };
        return found(
            native(name, [coerce(0, bound)?, coerce(1, bound)?, brackets], make),
            kind,
        );
    }
    let Some(kind @ Type::Range(&bound)) = args
        .iter()
        .map(|arg| arg.kind)
        .find(|kind| matches!(kind, Type::Range(_)))
    else {
        return Ok(None);
    };
    match (name, args.len()) {
        ("lower" | "upper", 1) => {
            let end = usize::from(name == "upper");
            found(
                strict(format!("{name} bound"), [coerce(0, kind)?], move |args| {
                    Ok(Range::of(&args[0])
                        .0
                        .map(|ends| ends[end].value.clone())
                        .into())
                }),
                bound,
            )
        }
        ("isempty", 1) => found(
            strict(name, [coerce(0, kind)?], |args| {
                Ok(Range::of(&args[0]).0.is_none().into())
            }),
            Type::Bool,
        ),
        ("&&", 2) => {
            let overlap =
                |args: &[Value]| Ok(Range::of(&args[0]).overlaps(&Range::of(&args[1])).into());
            found(
                strict(
                    "ranges overlap",
                    [coerce(0, kind)?, coerce(1, kind)?],
                    overlap,
                ),
                Type::Bool,
            )
        }
        ("@>" | "<@", 2) => {
            let (outer, inner) = if name == "@>" { (0, 1) } else { (1, 0) };
            let is_point = !matches!(args[inner].kind, Type::Range(_) | Type::Unknown);
            let contains = move |args: &[Value]| {
                Ok(Range::of(&args[0])
                    .contains(&if is_point {
                        Range::point(&args[1])
                    } else {
                        Range::of(&args[1])
                    })
                    .into())
            };
            let operands = [
                coerce(outer, kind)?,
                coerce(inner, if is_point { bound } else { kind })?,
            ];
            found(
                strict(format!("range contains {is_point}"), operands, contains),
                Type::Bool,
            )
        }
        _ => Ok(None),
    }
}

fn of_arrays(binder: &mut dyn Coerce, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
    if name == "array" {
        let (items, element) = binder.unify(args.to_vec(), DATATYPE_MISMATCH)?;
        return match element {
            Type::Array(_) => Err(SqlError::unsupported("an array of arrays")),
            _ => Ok(Some(array(items, element))),
        };
    }
    let Some(kind @ Type::Array(&element)) = args
        .iter()
        .map(|arg| arg.kind.unlimited())
        .find(|kind| matches!(kind, Type::Array(_)))
    else {
        return Ok(None);
    };
    let is_array = |arg: &Typed| matches!(arg.kind, Type::Array(_) | Type::Unknown | Type::Null);
    let mut pair = |left, right| -> Result<[Expr; 2]> {
        Ok([
            binder.coerce(args[0].clone(), left, Coercion::Implicit)?,
            binder.coerce(args[1].clone(), right, Coercion::Assignment)?,
        ])
    };
    let has = |list: &Value, item: &Value| {
        !item.is_null() && elements(list).any(|own| is_same(own, item))
    };
    let length = |list: &Value| elements(list).count() as i64;
    let (expr, kind) = match (name, args) {
        (_, [first, ..]) if !is_array(first) => return Ok(None),
        ("cardinality", [only]) => (
            strict(name, [only.expr.clone()], move |args| {
                Ok(length(&args[0]).into())
            }),
            Type::INT,
        ),
        ("array_length", [_, _]) => (
            strict(name, pair(kind, Type::INT)?, move |args| {
                Ok(Some(length(&args[0]))
                    .filter(|length| *length > 0 && int(&args[1]) == 1)
                    .into())
            }),
            Type::INT,
        ),
        ("[]", [_, _]) => {
            let nth = |args: &[Value]| {
                Ok(usize::try_from(int(&args[1]) - 1)
                    .ok()
                    .and_then(|at| elements(&args[0]).nth(at).cloned())
                    .into())
            };
            (strict(name, pair(kind, Type::INT)?, nth), element)
        }
        ("||", [_, second]) if is_array(second) => {
            let join = |args: &[Value]| {
                Ok(args
                    .iter()
                    .any(|arg| !arg.is_null())
                    .then(|| list(args.iter().flat_map(elements).cloned()))
                    .into())
            };
            (native("array_cat", pair(kind, kind)?, join), kind)
        }
        ("||" | "array_append", [_, _]) => (
            native("array_append", pair(kind, element)?, |args| {
                Ok(list(elements(&args[0]).chain(&args[1..]).cloned()))
            }),
            kind,
        ),
        ("array_remove", [_, _]) => {
            let remove = |args: &[Value]| {
                Ok((!args[0].is_null())
                    .then(|| {
                        list(
                            elements(&args[0])
                                .filter(|own| !is_same(own, &args[1]))
                                .cloned(),
                        )
                    })
                    .into())
            };
            (native(name, pair(kind, element)?, remove), kind)
        }
        ("array_position", [_, _]) => {
            let position = |args: &[Value]| {
                Ok(elements(&args[0])
                    .position(|own| is_same(own, &args[1]))
                    .map(|at| at as i64 + 1)
                    .into())
            };
            (native(name, pair(kind, element)?, position), Type::INT)
        }
        ("array_to_string", [_, _]) => {
            let join = move |args: &[Value]| {
                let parts = elements(&args[0])
                    .filter(|item| !item.is_null())
                    .map(|item| text::write(item, element));
                Ok(parts
                    .collect::<Vec<_>>()
                    .join(string(&args[1]))
                    .as_str()
                    .into())
            };
            (
                strict(format!("{name} {element}"), pair(kind, Type::TEXT)?, join),
                Type::TEXT,
            )
        }
        ("&&", [_, _]) => (
            strict("arrays overlap", pair(kind, kind)?, move |args| {
                Ok(elements(&args[1]).any(|item| has(&args[0], item)).into())
            }),
            Type::Bool,
        ),
        ("@>" | "<@", [_, _]) => {
            let (outer, inner) = if name == "@>" { (0, 1) } else { (1, 0) };
            (
                strict(format!("array {name}"), pair(kind, kind)?, move |args| {
                    Ok(elements(&args[inner])
                        .all(|item| has(&args[outer], item))
                        .into())
                }),
                Type::Bool,
            )
        }
        _ => return Ok(None),
    };
    found(expr, kind)
}

/// `subject = ANY(array)`, and the like.
pub fn compare_with_elements(
    binder: &mut dyn Coerce,
    how: Comparison,
    subject: Typed,
    array: Typed,
) -> Result<Expr> {
    let element = match array.kind {
        Type::Array(element) => *element,
        Type::Unknown | Type::Null => array.kind,
        other => {
            return Err(SqlError::new(
                crate::sql::sqlstate::WRONG_OBJECT_TYPE,
                format!("ANY and ALL take an array, not {other}"),
            ));
        }
    };
    let (mut sides, kind) = binder.unify(
        vec![subject, Typed::new(Expr::NULL, element)],
        UNDEFINED_FUNCTION,
    )?;
    let (subject, array) = (
        sides.remove(0),
        binder.coerce(array, kind.array(), Coercion::Implicit)?,
    );
    let items = match &array {
        Expr::Value(all @ Value::Json(_)) => elements(all).cloned().map(Expr::Value).collect(),
        Expr::Apply(Op::Native(function), items, _) if function.name() == "array" => items.clone(),
        _ => Vec::new(),
    };
    // As a list, it can be searched for in an index.
    if how == Comparison::EQUAL && !items.is_empty() {
        let keys = [subject]
            .into_iter()
            .chain(items)
            .map(|expr| Typed::new(expr, kind).key());
        return Ok(apply(Op::In, keys.collect::<Result<Vec<_>>>()?));
    }
    if matches!(kind, Type::Citext | Type::Interval)
        || matches!(kind, Type::Enum(_)) && how.less != how.greater
    {
        return Err(SqlError::unsupported(format!(
            "this comparison with an array of {kind}"
        )));
    }
    Ok(native(
        format!("any {how:?}"),
        [subject, array],
        move |args| {
            let is_unknown = |item: &Value| item.is_null() || args[0].is_null();
            let holds = elements(&args[1]).any(|item| {
                !is_unknown(item) && how.holds(args[0].sort_order(item, Collation::EXACT))
            });
            Ok(
                (holds || !args[1].is_null() && !elements(&args[1]).any(is_unknown))
                    .then_some(holds)
                    .into(),
            )
        },
    ))
}

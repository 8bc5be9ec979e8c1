//! PostgreSQL's types. A value does not know its type: the binder does, and hands it to what needs it.
//!
//! A boolean is the integer 0 or 1. A UUID and an enum's label are text. An array, a range and an
//! interval are lists, which a client gets as text.

pub mod cast;
pub mod interval;
pub mod range;
pub mod text;

use std::fmt;

use smol_str::SmolStr;

use crate::sql::tree::TypeName;
use crate::sql::{Json, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// Of NULL, and of a parameter that is NULL or has no value yet. It goes with every other type.
    Null,
    /// Of a text in quotes, which takes the type that its place asks for.
    Unknown,
    Bool,
    /// Of so many bytes.
    Int(u8),
    /// With its digits and its places, if they are fixed.
    Numeric(Option<(u32, u32)>),
    /// Of so many bytes.
    Float(u8),
    Text(Option<u32>),
    /// It is kept without the spaces that fill it up.
    Char(Option<u32>),
    Citext,
    Uuid,
    Date,
    Time,
    Timestamp {
        is_zoned: bool,
        places: Option<u32>,
    },
    Interval,
    /// It is kept as it was written.
    Json,
    Jsonb,
    Array(&'static Type),
    Range(&'static Type),
    Enum(&'static Labels),
    /// One whose values are stored and given back as text, and never looked at.
    Opaque(&'static str),
    Void,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Labels {
    pub name: SmolStr,
    pub labels: Vec<SmolStr>,
}

#[rustfmt::skip]
const OPAQUE: [&str; 17] = [
    "bytea", "inet", "cidr", "macaddr", "tsvector", "xml", "money", "point", "bit", "bit varying", "varbit", "oid", "hstore",
    "ltree", "vector", "time with time zone", "timetz",
];

impl Type {
    pub const INT: Type = Type::Int(4);
    pub const BIGINT: Type = Type::Int(8);
    pub const NUMERIC: Type = Type::Numeric(None);
    pub const DOUBLE: Type = Type::Float(8);
    pub const TEXT: Type = Type::Text(None);
    pub const TIMESTAMP: Type = Type::Timestamp {
        is_zoned: false,
        places: None,
    };
    pub const TIMESTAMPTZ: Type = Type::Timestamp {
        is_zoned: true,
        places: None,
    };

    /// One of the server's own, without regard to `is_array`.
    pub fn built_in(written: &TypeName) -> Option<Type> {
        let first = written.modifiers.first().copied();
        Some(match written.name.as_str() {
            "boolean" | "bool" => Type::Bool,
            "smallint" | "int2" => Type::Int(2),
            "integer" | "int" | "int4" => Type::INT,
            "bigint" | "int8" => Type::BIGINT,
            "numeric" | "decimal" | "dec" => {
                Type::Numeric(first.map(|digits| (digits, *written.modifiers.get(1).unwrap_or(&0))))
            }
            "real" | "float4" => Type::Float(4),
            "float" if first.is_some_and(|bits| bits <= 24) => Type::Float(4),
            "double precision" | "float8" | "float" => Type::DOUBLE,
            "text" | "varchar" | "character varying" | "name" | "regclass" => Type::Text(first),
            "char" | "character" => Type::Char(first.or(Some(1))),
            "bpchar" => Type::Char(first),
            "citext" => Type::Citext,
            "uuid" => Type::Uuid,
            "date" => Type::Date,
            "time" | "time without time zone" => Type::Time,
            "timestamp" | "timestamp without time zone" => Type::Timestamp {
                is_zoned: false,
                places: first,
            },
            "timestamptz" | "timestamp with time zone" => Type::Timestamp {
                is_zoned: true,
                places: first,
            },
            "interval" => Type::Interval,
            "json" => Type::Json,
            "jsonb" => Type::Jsonb,
            "int4range" => Type::Range(&Type::INT),
            "int8range" => Type::Range(&Type::BIGINT),
            "numrange" => Type::Range(&Type::NUMERIC),
            "daterange" => Type::Range(&Type::Date),
            "tsrange" => Type::Range(&Type::TIMESTAMP),
            "tstzrange" => Type::Range(&Type::TIMESTAMPTZ),
            "void" => Type::Void,
            other => Type::Opaque(OPAQUE.iter().find(|name| **name == other)?),
        })
    }

    /// As a literal of this value has it.
    pub fn of(value: &Value) -> Type {
        match value {
            Value::Null => Type::Null,
            Value::Int(int) if i32::try_from(*int).is_ok() => Type::INT,
            Value::Int(_) => Type::BIGINT,
            Value::Decimal(_) => Type::NUMERIC,
            Value::Double(_) => Type::DOUBLE,
            Value::Text(_) => Type::Unknown,
            Value::DateTime(at) if at.places().is_none() => Type::Date,
            Value::DateTime(_) => Type::TIMESTAMPTZ,
            Value::Time(_) => Type::Time,
            Value::Json(_) => Type::Jsonb,
        }
    }

    pub fn array(self) -> Type {
        Type::Array(Box::leak(Box::new(self)))
    }

    /// Without a limit on its length or its places.
    pub fn unlimited(self) -> Type {
        match self {
            Type::Numeric(_) => Type::NUMERIC,
            Type::Text(_) => Type::TEXT,
            Type::Char(_) => Type::Char(None),
            Type::Timestamp { is_zoned, .. } => Type::Timestamp {
                is_zoned,
                places: None,
            },
            Type::Array(element) if element.unlimited() != *element => element.unlimited().array(),
            other => other,
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Type::Text(_) | Type::Char(_) | Type::Citext)
    }

    /// Its family, and its rank there. Within a family a value widens to a higher rank by itself.
    pub fn rank(self) -> Option<(Type, u8)> {
        Some(match self {
            Type::Int(bytes) => (Type::DOUBLE, bytes),
            Type::Numeric(_) => (Type::DOUBLE, 9),
            Type::Float(bytes) => (Type::DOUBLE, 6 + bytes),
            Type::Char(_) => (Type::TEXT, 0),
            Type::Citext => (Type::TEXT, 1),
            Type::Text(_) => (Type::TEXT, 2),
            Type::Date => (Type::TIMESTAMPTZ, 0),
            Type::Timestamp { is_zoned, .. } => (Type::TIMESTAMPTZ, 1 + u8::from(is_zoned)),
            _ => return None,
        })
    }

    /// What values of both become when they are compared, or are the arms of a CASE.
    pub fn common(self, other: Type) -> Option<Type> {
        match (self.unlimited(), other.unlimited()) {
            (Type::Null, kind)
            | (kind, Type::Null)
            | (Type::Unknown, kind)
            | (kind, Type::Unknown) => Some(kind),
            (one, other) if one == other => Some(one),
            (Type::Array(one), Type::Array(other)) => Some(one.common(*other)?.array()),
            (one, other) => {
                let (left, right) = (one.rank()?, other.rank()?);
                (left.0 == right.0).then_some(if left.1 >= right.1 { one } else { other })
            }
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Type::Null | Type::Unknown => "unknown",
            Type::Bool => "boolean",
            Type::Int(2) => "smallint",
            Type::Int(4) => "integer",
            Type::Int(_) => "bigint",
            Type::Numeric(_) => "numeric",
            Type::Float(4) => "real",
            Type::Float(_) => "double precision",
            Type::Text(_) => "text",
            Type::Char(_) => "character",
            Type::Citext => "citext",
            Type::Uuid => "uuid",
            Type::Date => "date",
            Type::Time => "time",
            Type::Timestamp { is_zoned: true, .. } => "timestamptz",
            Type::Timestamp { .. } => "timestamp",
            Type::Interval => "interval",
            Type::Json => "json",
            Type::Jsonb => "jsonb",
            Type::Array(element) => return write!(f, "{element}[]"),
            Type::Range(bound) => return write!(f, "range of {bound}"),
            Type::Enum(labels) => &labels.name,
            Type::Opaque(name) => name,
            Type::Void => "void",
        })
    }
}

/// An array of these elements, or the parts of a range or of an interval.
pub fn list(elements: impl IntoIterator<Item = Value>) -> Value {
    Json::Array(elements.into_iter().map(Json::Scalar).collect()).into()
}

/// The other way round.
pub fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    let items = match list {
        Value::Json(json) if let Json::Array(items) = &**json => &items[..],
        _ => &[],
    };
    items.iter().filter_map(|item| match item {
        Json::Scalar(value) => Some(value),
        _ => None,
    })
}

/// The number of a value of an integer type.
pub fn int(value: &Value) -> i64 {
    value.as_int().unwrap_or_default()
}

/// The letters of a value of a text type.
pub fn string(value: &Value) -> &str {
    match value {
        Value::Text(text) => text,
        _ => "",
    }
}

/// The microseconds of a date or a timestamp since 1970, or of a time since midnight.
pub fn micros(value: &Value) -> i64 {
    match value {
        Value::DateTime(at) => at.as_micros(),
        Value::Time(time) => time.as_micros(),
        _ => 0,
    }
}

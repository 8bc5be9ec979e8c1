//! Reads the types of columns.

use sqlparser::ast::{self, DataType};

use crate::sql::collation::Collation;
use crate::sql::datetime::{MICROS_PER_DAY, resolution};
use crate::sql::decimal::{DIGITS_MAX, PLACES_MAX};
use crate::sql::types::{Limit, Members, Style, Type};

/// `FLOAT(p)` is a DOUBLE if it asks for more bits than this.
const FLOAT_BITS: u64 = 24;

const SPATIAL: [&str; 9] = [
    "GEOMETRY",
    "POINT",
    "LINESTRING",
    "POLYGON",
    "MULTIPOINT",
    "MULTILINESTRING",
    "MULTIPOLYGON",
    "GEOMETRYCOLLECTION",
    "GEOMCOLLECTION",
];

pub fn read(kind: &DataType, collation: Collation) -> Option<Type> {
    use DataType as T;
    let int = |min, max| Type::Int {
        min,
        max,
        style: Style::Plain,
    };
    let all_ones = |bits: u64| (1_i128 << bits.clamp(1, 64)) - 1;
    let signed = |bits: u64| int(-all_ones(bits - 1) - 1, all_ones(bits - 1));
    let unsigned = |bits| int(0, all_ones(bits));
    let text = |limit| Type::Text { limit, collation };
    let bytes = |limit| Type::Text {
        limit: Limit::Bytes(limit),
        collation: Collation::BINARY,
    };
    let chars = |length: &ast::CharacterLength| match length {
        ast::CharacterLength::IntegerLength { length, unit: None } => Some(*length),
        _ => None,
    };
    Some(match kind {
        T::TinyInt(_) | T::Bool | T::Boolean => signed(8),
        T::SmallInt(_) => signed(16),
        T::MediumInt(_) => signed(24),
        T::Int(_) | T::Integer(_) => signed(32),
        T::BigInt(_) => signed(64),
        T::TinyIntUnsigned(_) => unsigned(8),
        T::SmallIntUnsigned(_) => unsigned(16),
        T::MediumIntUnsigned(_) => unsigned(24),
        T::IntUnsigned(_) | T::IntegerUnsigned(_) => unsigned(32),
        T::BigIntUnsigned(_) => unsigned(64),
        T::Bit(bits) => Type::Bit {
            max: all_ones(bits.unwrap_or(1)),
        },
        T::Decimal(size) | T::Dec(size) | T::Numeric(size) => decimal(size, false, false)?,
        T::DecimalUnsigned(size) | T::DecUnsigned(size) => decimal(size, true, false)?,
        T::Float(size) => real(size, true, false)?,
        T::FloatUnsigned(size) => real(size, true, true)?,
        T::Double(size) => real(size, false, false)?,
        T::DoubleUnsigned(size) => real(size, false, true)?,
        T::DoublePrecision | T::Real => real(&ast::ExactNumberInfo::None, false, false)?,
        T::DoublePrecisionUnsigned | T::RealUnsigned => {
            real(&ast::ExactNumberInfo::None, false, true)?
        }
        T::Char(length) | T::Character(length) => {
            text(Limit::Padded(length.as_ref().map_or(Some(1), chars)?))
        }
        T::Zerofill(kind) => {
            let Type::Int { min, max, .. } = read(kind, collation)? else {
                return None;
            };
            let width = kind
                .to_string()
                .split(['(', ')'])
                .nth(1)
                .and_then(|width| width.parse().ok());
            Type::Int {
                min: 0,
                max: max - min,
                style: Style::Zerofill(width.unwrap_or((max - min).ilog10() as u8 + 1)),
            }
        }
        T::Custom(name, _) if name.to_string().eq_ignore_ascii_case("year") => Type::Int {
            min: 0,
            max: 2155,
            style: Style::Year,
        },
        T::Custom(name, _) if SPATIAL.contains(&name.to_string().to_uppercase().as_str()) => {
            bytes(0xff_ffff)
        }
        T::Varchar(Some(length)) | T::Nvarchar(Some(length)) => text(Limit::Chars(chars(length)?)),
        T::TinyText => text(Limit::Bytes(0xff)),
        T::Set(names) if names.len() < 64 => Type::Enum(Members {
            names: names.iter().map(Into::into).collect(),
            collation,
            is_set: true,
        }),
        T::Text => text(Limit::Bytes(0xffff)),
        T::MediumText => text(Limit::Bytes(0xff_ffff)),
        T::LongText => text(Limit::Bytes(0xffff_ffff)),
        T::Binary(length @ (None | Some(..=255))) => Type::Text {
            limit: Limit::Padded(length.unwrap_or(1)),
            collation: Collation::BINARY,
        },
        T::Varbinary(Some(ast::BinaryLength::IntegerLength { length })) => bytes(*length),
        T::TinyBlob => bytes(0xff),
        T::Time(places, ast::TimezoneInfo::None) => Type::Time {
            resolution: resolution(places.unwrap_or(0))?,
        },
        T::JSON => Type::Json,
        T::Blob(_) => bytes(0xffff),
        T::MediumBlob | T::LongBlob => bytes(0xff_ffff),
        T::Enum(members, None) => Type::Enum(Members {
            collation,
            is_set: false,
            names: (members.iter())
                .map(|member| match member {
                    ast::EnumMember::Name(name) => Some(name.into()),
                    ast::EnumMember::NamedValue(..) => None,
                })
                .collect::<Option<_>>()?,
        }),
        T::Date => Type::DateTime {
            resolution: MICROS_PER_DAY,
            is_timestamp: false,
        },
        T::Datetime(digits) | T::Timestamp(digits, ast::TimezoneInfo::None) => Type::DateTime {
            resolution: resolution(digits.unwrap_or(0))?,
            is_timestamp: matches!(kind, T::Timestamp(..)),
        },
        _ => return None,
    })
}

fn decimal(size: &ast::ExactNumberInfo, unsigned: bool, is_binary: bool) -> Option<Type> {
    let (digits, scale) = match *size {
        ast::ExactNumberInfo::None => (10, 0),
        ast::ExactNumberInfo::Precision(digits) => (digits, 0),
        ast::ExactNumberInfo::PrecisionAndScale(digits, scale) => {
            (digits, u32::try_from(scale).ok()?)
        }
    };
    let digits = u32::try_from(digits)
        .ok()
        .filter(|digits| (1..=DIGITS_MAX).contains(digits))?;
    (scale <= digits.min(PLACES_MAX)).then_some(Type::Decimal {
        digits,
        scale,
        unsigned,
        is_binary,
    })
}

fn real(size: &ast::ExactNumberInfo, is_float: bool, unsigned: bool) -> Option<Type> {
    match size {
        ast::ExactNumberInfo::None => Some(Type::Real { is_float, unsigned }),
        ast::ExactNumberInfo::Precision(bits) => Some(Type::Real {
            is_float: *bits <= FLOAT_BITS,
            unsigned,
        }),
        // MySQL rounds these to their places when it stores, prints or compares them.
        ast::ExactNumberInfo::PrecisionAndScale(..) => decimal(size, unsigned, true),
    }
}

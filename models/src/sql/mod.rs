//! The language: values, types, syntax and expressions. Nothing here knows of stored rows.

pub mod arithmetic;
pub mod collation;
pub mod compare;
pub mod convert;
pub mod datetime;
pub mod decimal;
mod dialect;
pub mod double;
mod error;
pub mod eval;
pub mod fit;
pub mod functions;
pub mod json;
mod json_number;
mod json_path;
mod letters;
pub mod limits;
pub mod native;
pub mod parse;
mod row;
pub mod sqlstate;
pub mod time;
pub mod tree;
pub mod types;
pub mod value;
pub mod watch;

pub use datetime::DateTime;
pub use decimal::Decimal;
pub use dialect::Dialect;
pub use double::Double;
pub use error::{ErrorClass, ErrorCode, SqlError};
pub use json::Json;
pub use row::{Row, Rows};
pub use time::Time;
pub use value::Value;

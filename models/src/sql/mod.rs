//! The language: values, types, syntax and expressions. Nothing here knows of stored rows.

pub mod arithmetic;
pub mod collation;
pub mod compare;
pub mod convert;
pub mod datetime;
pub mod decimal;
pub mod double;
mod error;
pub mod eval;
pub mod fit;
pub mod functions;
pub mod json;
mod json_path;
mod letters;
pub mod limits;
pub mod parse;
mod row;
pub mod time;
pub mod tree;
pub mod types;
pub mod value;
pub mod watch;

pub use datetime::DateTime;
pub use decimal::Decimal;
pub use double::Double;
pub use error::{ErrorCode, SqlError};
pub use json::Json;
pub use row::{Row, Rows};
pub use time::Time;
pub use value::Value;

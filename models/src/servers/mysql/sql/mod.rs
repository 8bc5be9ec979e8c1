//! The language: values, types, syntax and expressions. Nothing here knows of stored rows.

pub mod arithmetic;
pub mod collation;
pub mod compare;
pub mod convert;
pub mod datetime;
pub mod decimal;
pub mod double;
pub mod eval;
pub mod fit;
pub mod functions;
pub mod json;
mod json_path;
mod letters;
pub mod limits;
pub mod parse;
pub mod time;
pub mod tree;
pub mod types;
pub mod value;
pub mod watch;

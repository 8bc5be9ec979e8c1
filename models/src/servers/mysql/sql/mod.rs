//! The language: values, types, syntax and expressions. Nothing here knows of stored rows.

pub mod collation;
pub mod datetime;
pub mod eval;
pub mod functions;
pub mod limits;
pub mod parse;
pub mod tree;
pub mod types;
pub mod value;
pub mod watch;

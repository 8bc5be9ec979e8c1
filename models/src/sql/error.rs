//! What can go wrong: before a run, with a message; during one, with the server's code.

use std::fmt;

use super::{Dialect, sqlstate};

/// An error number of MySQL, or [a SQLSTATE](ErrorCode::of_sqlstate) of PostgreSQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ErrorCode(pub u32);

macro_rules! codes {
    ($($name:ident = $code:literal $meaning:literal,)*) => {
        impl ErrorCode {
            $(#[doc = $meaning] pub const $name: ErrorCode = ErrorCode($code);)*

            /// A few words for stories.
            pub fn meaning(self) -> &'static str {
                match self.0 {
                    $($code => $meaning,)*
                    _ => sqlstate::meaning(self),
                }
            }
        }
    };
}

codes! {
    NOT_NULL = 1048 "column cannot be NULL",
    TABLE_EXISTS = 1050 "table exists",
    AMBIGUOUS_COLUMN = 1052 "ambiguous column",
    UNKNOWN_COLUMN = 1054 "unknown column",
    NOT_GROUPED = 1055 "a column is neither grouped nor aggregated",
    DUPLICATE_KEY = 1062 "duplicate key",
    SYNTAX = 1064 "syntax error",
    UNKNOWN_CONSTRAINT = 1091 "no such key or constraint",
    TARGET_IN_SUBQUERY = 1093 "a subquery reads the table being written",
    COLUMN_COUNT = 1136 "wrong number of values",
    UNKNOWN_TABLE = 1146 "unknown table",
    TOO_MANY_ROWS = 1172 "more than one row",
    UNKNOWN_INDEX = 1176 "unknown index",
    LOCK_WAIT_TIMEOUT = 1205 "lock wait timeout",
    WRONG_ARGUMENTS = 1210 "wrong arguments",
    DEADLOCK = 1213 "deadlock",
    WRONG_SETTING = 1231 "wrong value for a setting",
    UNSUPPORTED = 1235 "not supported",
    SUBQUERY_ROWS = 1242 "subquery gave more than one row",
    CUT_BY_GROUP_CONCAT = 1260 "cut by GROUP_CONCAT",
    OUT_OF_RANGE = 1264 "value out of range",
    TRUNCATED = 1265 "data truncated",
    MIXED_COLLATIONS = 1267 "illegal mix of collations",
    WRONG_VALUE = 1292 "incorrect value",
    UNKNOWN_SAVEPOINT = 1305 "no such savepoint",
    INTERRUPTED = 1317 "interrupted",
    NO_DEFAULT = 1364 "column has no default",
    DIVISION_BY_ZERO = 1365 "division by zero",
    NOT_A_NUMBER = 1366 "not a number, or not in the character set",
    TOO_LONG = 1406 "data too long",
    WRONG_FUNCTION_VALUE = 1411 "incorrect value for a function",
    DATE_OVERFLOW = 1441 "date out of range",
    ROW_IS_REFERENCED = 1451 "row has children",
    NO_PARENT_ROW = 1452 "no parent row",
    WRONG_DATETIME = 1525 "incorrect date",
    IN_TRANSACTION = 1568 "transaction in progress",
    WRONG_PARAMETERS = 1583 "wrong parameters for a function",
    OVERFLOW = 1690 "arithmetic out of range",
    READ_ONLY = 1792 "read-only transaction",
    CASCADE_TOO_DEEP = 3008 "cascade too deep",
    NO_LOGARITHM = 3020 "no such logarithm",
    WRONG_LOCK_NAME = 3057 "wrong lock name",
    NAMED_LOCK_DEADLOCK = 3058 "named lock deadlock",
    ORDER_NOT_SELECTED = 3065 "DISTINCT with an order that is not selected",
    WRONG_JSON_TEXT = 3140 "invalid JSON text",
    WRONG_JSON_ARGUMENT = 3141 "invalid JSON text in an argument",
    WRONG_JSON_PATH = 3143 "invalid JSON path",
    WRONG_JSON_TYPE = 3146 "an argument is neither JSON nor text",
    JSON_WILDCARD = 3149 "a JSON path may have no wildcard here",
    JSON_ROOT = 3153 "the JSON path $ is not allowed here",
    NOT_ONE_OR_ALL = 3154 "expected 'one' or 'all'",
    JSON_TOO_DEEP = 3157 "JSON nested too deeply",
    JSON_NULL_NAME = 3158 "a JSON name cannot be NULL",
    LOCK_NOWAIT = 3572 "locked, and NOWAIT is set",
    CHECK_VIOLATED = 3819 "check constraint violated",
    LOCK_NAME_TOO_LONG = 4163 "lock name too long",
    // The rest are the model's own: see `is_beyond_the_model`.
    TOO_MUCH_WORK = 60001 "it takes more than 10 million steps, the most that locklab gives a statement",
    TOO_MUCH_DATA = 60002 "the rows written outgrow what locklab keeps: 128 MiB in a run, 1 GiB in a set-up",
    TEXT_TOO_LONG = 60003 "it makes a text of more than 1 MiB, the most that locklab computes",
    TOO_MANY_DIGITS = 60004 "a number has more digits than locklab computes with in this place",
    ODD_DATE = 60005 "locklab does not read a date or a time in this spelling or range; write YYYY-MM-DD hh:mm:ss",
    ODD_MIXTURE = 60006 "it mixes types in a way that locklab does not follow; CAST one to the other's type",
    ODD_JSON = 60007 "locklab does not follow this use of JSON: a path with ** or a range, a wildcard in JSON_LENGTH, or a document as another type",
    UNKNOWN_LETTER = 60008 "locklab does not know how this collation compares a character in it; use a _bin collation",
    ODD_JSON_TYPE = 60010 "locklab does not know whether JSON_TYPE calls an integer above 4294967295 UNSIGNED",
    NOT_BOUND = 60020 "the types of its values do not fit it",
    ODD_VALUE = 60021 "locklab does not follow this value, or this spelling of it",
    ODD_SETTING = 60022 "locklab does not follow this setting, or this value of it",
    NAMED_ZONE = 60009 "locklab has no table of time zones; write an offset such as +09:00",
}

/// What an error means to an application, whichever database gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// A unique key has the value already.
    DuplicateKey,
    /// The server has chosen it as the victim of a deadlock.
    Deadlock,
    /// It waited for a lock too long, or would not wait.
    LockNotAvailable,
    /// It met a concurrent change, and may be tried again from the start of its transaction.
    SerializationFailure,
    /// It comes of the statement's text and the schema. No flow means to meet it.
    Mistake,
    /// Any other.
    Other,
}

impl ErrorCode {
    /// Whether it is the model that gives up, where the server would answer. Such a run proves nothing.
    pub fn is_beyond_the_model(self) -> bool {
        (ErrorCode::TOO_MUCH_WORK.0..sqlstate::MARK).contains(&self.0)
    }

    /// As its server writes it: `1062`, or `23505`.
    pub fn number(self) -> String {
        self.sqlstate().unwrap_or_else(|| self.0.to_string())
    }

    /// Whose error it is.
    pub fn dialect(self) -> Dialect {
        if self.0 >= sqlstate::MARK {
            Dialect::Postgresql
        } else {
            Dialect::Mysql
        }
    }

    /// What it means to an application.
    pub fn class(self) -> ErrorClass {
        use {ErrorCode as Mysql, sqlstate as state};
        match self {
            Mysql::DUPLICATE_KEY | state::UNIQUE_VIOLATION => ErrorClass::DuplicateKey,
            Mysql::DEADLOCK | Mysql::NAMED_LOCK_DEADLOCK | state::DEADLOCK => ErrorClass::Deadlock,
            Mysql::LOCK_WAIT_TIMEOUT
            | Mysql::LOCK_NOWAIT
            | state::LOCK_NOT_AVAILABLE
            | state::QUERY_CANCELED => ErrorClass::LockNotAvailable,
            state::SERIALIZATION_FAILURE => ErrorClass::SerializationFailure,
            Mysql::NO_DEFAULT
            | Mysql::COLUMN_COUNT
            | Mysql::UNSUPPORTED
            | Mysql::TOO_LONG
            | Mysql::NOT_A_NUMBER
            | Mysql::WRONG_VALUE
            | Mysql::WRONG_DATETIME
            | Mysql::TRUNCATED
            | state::TOO_LONG
            | state::INVALID_TEXT
            | state::INVALID_DATETIME
            | state::NOT_NULL_VIOLATION
            | state::NO_TRANSACTION
            | state::INVALID_PARAMETER => ErrorClass::Mistake,
            _ => ErrorClass::Other,
        }
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_beyond_the_model() {
            return f.write_str(self.meaning());
        }
        write!(f, "{} ({})", self.meaning(), self.number())
    }
}

impl std::error::Error for ErrorCode {}

/// Why a statement cannot be run at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    /// What a client is told if it sends the statement anyway.
    pub code: ErrorCode,
    /// What is wrong, in a sentence.
    pub message: String,
    /// Which text of a set-up it is in, from 0.
    pub setup_index: Option<usize>,
    /// The bytes of that text that the statement takes up.
    pub setup_span: Option<std::ops::Range<usize>>,
}

impl SqlError {
    pub(crate) fn new(code: ErrorCode, message: impl fmt::Display) -> SqlError {
        SqlError {
            code,
            message: message.to_string(),
            setup_index: None,
            setup_span: None,
        }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> SqlError {
        SqlError::new(ErrorCode::SYNTAX, message)
    }

    pub(crate) fn unsupported(what: impl fmt::Display) -> SqlError {
        let what: String = what.to_string().trim().chars().take(80).collect();
        let message = format!("{what} is outside the SQL subset");
        SqlError::new(ErrorCode::UNSUPPORTED, message)
    }

    /// Refuses what only the other database would understand.
    pub(crate) fn of_dialect(dialect: Dialect, what: impl fmt::Display) -> SqlError {
        let message = format!(
            "{what} is {dialect}'s dialect, and the database is {}; set database = \"{}\" if yours is {dialect}",
            dialect.other(),
            dialect.name()
        );
        SqlError::new(ErrorCode::UNSUPPORTED, message)
    }

    pub(crate) fn postgres(what: impl fmt::Display) -> SqlError {
        SqlError::of_dialect(Dialect::Postgresql, what)
    }

    /// Says that it is in these bytes of this text of a set-up.
    pub(crate) fn in_setup(self, index: usize, bytes: std::ops::Range<usize>) -> SqlError {
        SqlError {
            setup_index: Some(index),
            setup_span: Some(bytes),
            ..self
        }
    }

    /// Says that `what` is unknown, and offers the nearest of the known names.
    pub(crate) fn unknown<'a>(
        code: ErrorCode,
        what: fmt::Arguments<'_>,
        name: &str,
        known: impl Iterator<Item = &'a str>,
    ) -> SqlError {
        let name = name.to_lowercase();
        match known.min_by_key(|known| strsim::damerau_levenshtein(&known.to_lowercase(), &name)) {
            Some(nearest) => SqlError::new(code, format!("{what}; the nearest is `{nearest}`")),
            None => SqlError::new(code, what),
        }
    }
}

//! PostgreSQL's errors, which go by their SQLSTATE.

use super::ErrorCode;

/// Set in the code of a SQLSTATE, whose other bits are its five characters as a number of base 36.
pub(super) const MARK: u32 = 1 << 31;

impl ErrorCode {
    /// PostgreSQL's error of this SQLSTATE, such as `40P01`.
    pub const fn of_sqlstate(state: &str) -> Option<ErrorCode> {
        match u32::from_str_radix(state, 36) {
            Ok(number) if state.len() == 5 => Some(ErrorCode(MARK | number)),
            _ => None,
        }
    }

    pub(super) fn sqlstate(self) -> Option<String> {
        let number = self.0.checked_sub(MARK)?;
        let digits = (0..5)
            .rev()
            .map(|place| char::from_digit(number / 36_u32.pow(place) % 36, 36));
        Some(digits.collect::<Option<String>>()?.to_uppercase())
    }

    /// What PostgreSQL calls an error of the code that both databases share.
    pub(crate) fn in_postgresql(self) -> ErrorCode {
        match self {
            ErrorCode::SUBQUERY_ROWS => CARDINALITY_VIOLATION,
            ErrorCode::UNKNOWN_COLUMN => UNDEFINED_COLUMN,
            ErrorCode::SYNTAX | ErrorCode::COLUMN_COUNT => SYNTAX_ERROR,
            ErrorCode::OVERFLOW => OUT_OF_RANGE,
            ErrorCode::WRONG_ARGUMENTS => UNDEFINED_PARAMETER,
            other => other,
        }
    }
}

macro_rules! states {
    ($($name:ident = $state:literal $meaning:literal,)*) => {
        $(#[doc = $meaning] pub const $name: ErrorCode = ErrorCode::of_sqlstate($state).unwrap();)*

        pub(super) fn meaning(code: ErrorCode) -> &'static str {
            match code {
                $($name => $meaning,)*
                _ => "error",
            }
        }
    };
}

states! {
    FEATURE_NOT_SUPPORTED = "0A000" "not supported",
    CARDINALITY_VIOLATION = "21000" "more than one row, or one row hit twice",
    DATA_EXCEPTION = "22000" "wrong value",
    TOO_LONG = "22001" "value too long",
    OUT_OF_RANGE = "22003" "value out of range",
    INVALID_DATETIME = "22007" "invalid date or time",
    DATETIME_OVERFLOW = "22008" "date or time out of range",
    SEQUENCE_EXHAUSTED = "2200H" "the sequence has reached its limit",
    SUBSTRING_ERROR = "22011" "negative substring length",
    DIVISION_BY_ZERO = "22012" "division by zero",
    NEGATIVE_LIMIT = "2201W" "LIMIT is negative",
    NEGATIVE_OFFSET = "2201X" "OFFSET is negative",
    INVALID_PARAMETER = "22023" "invalid parameter value",
    INVALID_TEXT = "22P02" "invalid input syntax",
    RESTRICT_VIOLATION = "23001" "row has children",
    NOT_NULL_VIOLATION = "23502" "column cannot be NULL",
    FOREIGN_KEY_VIOLATION = "23503" "foreign key violated",
    UNIQUE_VIOLATION = "23505" "duplicate key",
    CHECK_VIOLATION = "23514" "check constraint violated",
    EXCLUSION_VIOLATION = "23P01" "exclusion constraint violated",
    ACTIVE_TRANSACTION = "25001" "too late in the transaction",
    READ_ONLY = "25006" "read-only transaction",
    NO_TRANSACTION = "25P01" "only in a transaction",
    TRANSACTION_ABORTED = "25P02" "the transaction is aborted",
    UNKNOWN_SAVEPOINT = "3B001" "no such savepoint",
    SERIALIZATION_FAILURE = "40001" "serialization failure",
    DEADLOCK = "40P01" "deadlock",
    SYNTAX_ERROR = "42601" "syntax error",
    DUPLICATE_COLUMN = "42701" "column named twice",
    AMBIGUOUS_COLUMN = "42702" "ambiguous column",
    UNDEFINED_COLUMN = "42703" "unknown column",
    UNDEFINED_OBJECT = "42704" "unknown type, constraint or setting",
    DUPLICATE_ALIAS = "42712" "two tables have one name",
    GROUPING_ERROR = "42803" "a column is neither grouped nor aggregated",
    DATATYPE_MISMATCH = "42804" "wrong type",
    WRONG_OBJECT_TYPE = "42809" "wrong kind of object",
    INVALID_FOREIGN_KEY = "42830" "no unique key for this foreign key",
    CANNOT_COERCE = "42846" "no such cast",
    UNDEFINED_FUNCTION = "42883" "no such function or operator for these types",
    GENERATED_ALWAYS = "428C9" "the column is generated",
    UNDEFINED_TABLE = "42P01" "unknown table",
    UNDEFINED_PARAMETER = "42P02" "a parameter has no value",
    DUPLICATE_TABLE = "42P07" "table exists",
    INVALID_COLUMN_REFERENCE = "42P10" "no such key or selected column",
    NOT_IN_PREREQUISITE_STATE = "55000" "not possible in this state",
    LOCK_NOT_AVAILABLE = "55P03" "lock not available",
    QUERY_CANCELED = "57014" "statement timeout",
}

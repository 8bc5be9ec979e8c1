//! What a dump of either database is made of.

/// SQL that defines tables or fills them.
pub(super) struct Script {
    pub file: String,
    pub first_line: u64,
    pub text: String,
}

/// What a statement of a script does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// It defines a table, or a part of one.
    Table,
    /// It defines a type, a sequence or an extension, which any table may use.
    Shared,
    Rows,
    /// It sets a sequence.
    Sequence,
    Drop,
}

/// The model runs none.
pub(super) struct Trigger {
    pub name: String,
    /// INSERT, UPDATE or DELETE, in any case.
    pub verb: String,
    pub table: String,
}

//! Statements, parsed once per distinct text and bound once per schema, for the life of the process.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use locklab_sim::shape_of;
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::facts::walk_command;
use super::{DateTime, Dialect, ErrorCode, SqlError, Value};
use crate::servers::mysql::{Plan, Schema, on_its_own, same_name};
use crate::servers::postgresql::Plans;
use crate::sql::eval::Scope;
use crate::sql::parse::{self, Form, Parsed};
use crate::sql::tree::{Command, CommonTable, Definition, Expr, Source, Variable};

/// A [`Statement`] from a literal, parsed at its first use. PostgreSQL reads the text again, in
/// its own dialect. Write `sql!(Postgresql, "...")` for one that only it can read.
///
/// # Panics
/// If the text is outside the SQL subset.
#[macro_export]
macro_rules! sql {
    ($text:expr) => {
        $crate::sql!(Mysql, $text)
    };
    ($dialect:ident, $text:expr) => {{
        use $crate::servers::database::{Dialect, Statement};
        static PARSED: ::std::sync::LazyLock<Statement> = ::std::sync::LazyLock::new(|| {
            Dialect::$dialect
                .statement($text)
                .unwrap_or_else(|error| panic!("{}: {error}", $text))
        });
        *PARSED
    }};
}

/// A parsed statement. It is a plain pointer, so that cores share no counter.
#[derive(Clone, Copy)]
pub struct Statement(&'static Interned);

/// What a statement does to rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    /// A SELECT, locking or not, other than one of a named lock.
    Select,
    /// INSERT, with its upsert form, or REPLACE.
    Insert,
    /// UPDATE.
    Update,
    /// DELETE.
    Delete,
    /// Transaction control, SET, a named lock or a definition.
    Other,
}

struct Interned {
    unguarded: OnceLock<Statement>,
    /// What an expression is when it is evaluated with no server.
    on_its_own: OnceLock<Option<Expr>>,
    text: String,
    form: Form,
    dialect: Dialect,
    /// The same text, as the other database reads it.
    translated: OnceLock<Result<Statement, SqlError>>,
    is_unguarded: bool,
    /// The name of its first call on the session.
    session_call: Option<&'static str>,
    postgresql_plans: Plans,
    shape: u32,
    probes_locks: bool,
    digest: u64,
    parsed: Parsed,
    column_names: Vec<SmolStr>,
    bindings: OnceLock<Box<Binding>>,
}

/// A list that only grows, so that reading it takes no lock.
struct Binding {
    schema: &'static Schema,
    plan: Result<Plan, SqlError>,
    next: OnceLock<Box<Binding>>,
}

impl Dialect {
    /// Parses one statement. What is outside the subset is refused by name.
    pub fn statement(self, text: &str) -> Result<Statement, SqlError> {
        Statement::intern(text, Form::Statement, self)
    }

    /// Parses a bare expression, which may have scalar subqueries. It runs as a SELECT of itself.
    pub fn expression(self, text: &str) -> Result<Statement, SqlError> {
        Statement::intern(text, Form::Expression, self)
    }

    /// The text of each statement of a script, which may be a dump or Hibernate's log.
    pub fn split(self, script: &str) -> Vec<&str> {
        parse::split(script, self)
            .into_iter()
            .map(|bytes| &script[bytes])
            .collect()
    }
}

impl Statement {
    /// [`Dialect::statement`] for MySQL.
    pub fn parse(text: &str) -> Result<Statement, SqlError> {
        Dialect::Mysql.statement(text)
    }

    /// [`Dialect::expression`] for MySQL. A flow's own conditions are in this language on either database.
    pub fn expression(text: &str) -> Result<Statement, SqlError> {
        Dialect::Mysql.expression(text)
    }

    /// [`Dialect::split`] for MySQL.
    pub fn split(script: &str) -> Vec<&str> {
        Dialect::Mysql.split(script)
    }

    fn intern(text: &str, form: Form, dialect: Dialect) -> Result<Statement, SqlError> {
        type Known = FxHashMap<(&'static str, Form, Dialect), Statement>;
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);

        let text = text.trim_start_matches('\u{feff}').trim();
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(statement) = known.get(&(text, form, dialect)) {
            return Ok(*statement);
        }
        let statement = Statement::leak(
            text,
            (form, dialect),
            false,
            parse::parse(text, form, dialect)?,
        );
        known.insert((statement.text(), form, dialect), statement);
        Ok(statement)
    }

    fn leak(
        text: &str,
        (form, dialect): (Form, Dialect),
        is_unguarded: bool,
        parsed: Parsed,
    ) -> Statement {
        let mut digest = std::hash::DefaultHasher::new();
        (text, form).hash(&mut digest);
        let mut calls = Vec::new();
        for command in parsed
            .computed
            .iter()
            .map(|table| &table.command)
            .chain([&parsed.command])
        {
            walk_command(command, &mut |expr| {
                calls.extend(expr.called().filter(|_| expr.calls_the_session()))
            });
        }
        Statement(Box::leak(Box::new(Interned {
            text: text.to_owned(),
            form,
            dialect,
            translated: OnceLock::new(),
            is_unguarded,
            session_call: calls.first().copied(),
            postgresql_plans: Plans::default(),
            shape: shape_of(text),
            probes_locks: parsed.skips_locks
                || parsed.asks_for.contains(&Variable::RowCount)
                || calls
                    .iter()
                    .any(|name| ["currval", "lastval", "set_config"].contains(name))
                || dialect == Dialect::Mysql && parsed.command.may_allow_dirty_reads(),
            digest: digest.finish().wrapping_add(is_unguarded.into()),
            column_names: parsed.command.column_names(),
            parsed,
            bindings: OnceLock::new(),
            unguarded: OnceLock::new(),
            on_its_own: OnceLock::new(),
        })))
    }

    /// Whose SQL it was read as.
    pub fn dialect(self) -> Dialect {
        self.0.dialect
    }

    /// Whether it is a bare expression.
    pub fn is_expression(self) -> bool {
        self.0.form == Form::Expression
    }

    /// Its text, as this database reads it.
    pub fn in_dialect(self, dialect: Dialect) -> Result<Statement, SqlError> {
        if dialect == self.0.dialect {
            return Ok(self);
        }
        let translate = || {
            Statement::intern(self.text(), self.0.form, dialect).map(|own| {
                if self.0.is_unguarded {
                    own.unguarded()
                } else {
                    own
                }
            })
        };
        self.0.translated.get_or_init(translate).clone()
    }

    /// The statement without its protection, with the same text and parameters. One that has no
    /// protection is returned itself.
    ///
    /// A read loses its locking clause. An INSERT loses its IGNORE, and its SELECT the conditions
    /// that have a subquery or test an aggregate. An UPDATE or a DELETE keeps only
    /// the terms of its WHERE that pick rows: `=` and `IN` on columns that it does not assign.
    pub fn unguarded(self) -> Statement {
        *self.0.unguarded.get_or_init(|| self.without_guards(&[]))
    }

    /// The same within a flow, where a column that any of its statements assigns picks no rows either.
    pub(crate) fn unguarded_among(self, all: &[Statement]) -> Statement {
        type Known = FxHashMap<(Statement, Vec<SmolStr>), Statement>;
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);

        let is_own = |table: &SmolStr| self.tables().iter().any(|own| same_name(own, table));
        let others = all
            .iter()
            .filter(|other| **other != self && other.tables().iter().any(is_own));
        let mut changing = Vec::new();
        for command in others.flat_map(|other| other.commands()) {
            if let Command::Modify(modify) = command {
                changing.extend(
                    modify
                        .assignments
                        .iter()
                        .map(|(name, _)| name.column.clone()),
                );
            }
        }
        if changing.is_empty() || !self.writes() {
            return self.unguarded();
        }
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        *known
            .entry((self, changing))
            .or_insert_with_key(|(_, changing)| self.without_guards(changing))
    }

    fn without_guards(self, changing: &[SmolStr]) -> Statement {
        let mut parsed = self.0.parsed.clone();
        let computed = parsed.computed.iter_mut().map(|table| &mut table.command);
        for command in computed.chain([&mut parsed.command]) {
            super::unguarded::command(command, changing);
        }
        if parsed.command == *self.command() && parsed.computed == self.computed() {
            return self;
        }
        Statement::leak(self.text(), (self.0.form, self.0.dialect), true, parsed)
    }

    /// What it does to rows.
    pub fn verb(self) -> Verb {
        match self.main_command() {
            Command::Select(_) if self.advisory_call().is_some() => Verb::Other,
            Command::Select(_) | Command::Store { by_set: false, .. } => Verb::Select,
            Command::Insert(_) => Verb::Insert,
            Command::Modify(modify) if modify.assignments.is_empty() => Verb::Delete,
            Command::Modify(_) => Verb::Update,
            Command::Store { .. }
            | Command::NamedLock { .. }
            | Command::Control(_)
            | Command::Define(_) => Verb::Other,
        }
    }

    /// Whether it calls NOW or one of its kin. A column's default does not count.
    pub fn reads_clock(self) -> bool {
        self.0.parsed.reads_clock
    }

    /// Whether it lets a session see a lock or an open change without waiting for it: it has NOWAIT
    /// or SKIP LOCKED, or may choose READ UNCOMMITTED. `ROW_COUNT()` counts too, as it sees a state
    /// that no other statement does.
    pub fn probes_locks(self) -> bool {
        self.0.probes_locks
    }

    /// Whether it has NOWAIT, so that a lock which it does not get has not timed out.
    pub(crate) fn has_nowait(self) -> bool {
        self.0.parsed.skips_locks && self.text().to_uppercase().contains("NOWAIT")
    }

    /// Every table that it names, as it spells them. Those that a foreign key leads to are not listed.
    pub fn tables(self) -> &'static [SmolStr] {
        &self.0.parsed.tables
    }

    /// The table that a write writes, or the first of them.
    pub fn written_table(self) -> Option<&'static SmolStr> {
        let modify = match self.main_command() {
            Command::Insert(insert) => return Some(&insert.table),
            Command::Modify(modify) => modify,
            _ => return None,
        };
        let tables = modify.search.from.as_ref().map(Source::tables)?;
        let assigned = modify
            .assignments
            .first()
            .and_then(|(name, _)| name.table.as_ref());
        let named = modify.deleted.first().or(assigned);
        let is_named = |called| named.is_none_or(|named| same_name(named, called));
        tables
            .into_iter()
            .find(|table| is_named(table.called()))
            .map(|table| &table.name)
    }

    /// The statement as it may be sent to a throw-away database on a real server: with no name of
    /// a schema and no versioned comment. `None` for one that the model skips, such as `USE`.
    pub fn confined(self) -> Result<Option<Statement>, SqlError> {
        if let Command::Define(
            Definition::Skipped(_) | Definition::Routine(_) | Definition::DropRoutine(_),
        ) = self.command()
        {
            return Ok(None);
        }
        if let Command::Define(Definition::Database { spelled, .. }) = self.command() {
            return Statement::parse(&format!("ALTER DATABASE {spelled}")).map(Some);
        }
        let mut text = parse::open_versioned_comments(self.text()).into_owned();
        for qualifier in self.0.parsed.qualifiers.iter().rev() {
            text.replace_range(qualifier.clone(), " ");
        }
        Statement::intern(&text, self.0.form, self.0.dialect).map(Some)
    }

    /// The text as it was given.
    pub fn text(self) -> &'static str {
        &self.0.text
    }

    /// The placeholders in binding order: `?` for each positional one, and each `:name` once,
    /// without its colon.
    pub fn parameters(self) -> &'static [SmolStr] {
        &self.0.parsed.parameters
    }

    /// The names of a SELECT's columns. A wildcard is `*`: [`super::SqlServer::column_names`] expands it.
    pub fn column_names(self) -> &'static [SmolStr] {
        &self.0.column_names
    }

    /// Whether it is an INSERT, an UPDATE or a DELETE, or has one in its WITH.
    pub fn writes(self) -> bool {
        matches!(self.main_command(), Command::Insert(_) | Command::Modify(_))
    }

    /// Whether it reads or writes a table, in a subquery or otherwise.
    pub fn uses_tables(self) -> bool {
        !self.tables().is_empty()
    }

    /// The value of an expression that has no subquery. `NOW()` is the moment at which runs begin.
    pub fn evaluate(self, params: &[Value]) -> Result<Value, ErrorCode> {
        self.evaluate_at(params, locklab_sim::Wall::START)
    }

    /// As [`Statement::evaluate`], with this for `NOW()`.
    pub fn evaluate_at(self, params: &[Value], now: locklab_sim::Wall) -> Result<Value, ErrorCode> {
        if params.len() != self.parameters().len() {
            return Err(ErrorCode::WRONG_ARGUMENTS);
        }
        let bound = self.0.on_its_own.get_or_init(|| match self.command() {
            Command::Select(select) if select.search.from.is_none() => {
                on_its_own(&select.items[0].expr).ok()
            }
            _ => None,
        });
        let mut value = Scope::new(params, DateTime::from(now))
            .value(bound.as_ref().ok_or(ErrorCode::UNSUPPORTED)?)?;
        value.settle();
        // An application prints no exponent for a sum with text, such as a counter from Redis.
        Ok(match value {
            Value::Double(_) if let Ok(exact) = value.exact() => Value::Decimal(exact),
            other => other,
        })
    }

    pub(crate) fn asks_for(self) -> &'static [Variable] {
        &self.0.parsed.asks_for
    }

    pub(crate) fn shape(self) -> u32 {
        self.0.shape
    }

    pub(crate) fn command(self) -> &'static Command {
        &self.0.parsed.command
    }

    /// The tables of its WITH, in PostgreSQL.
    pub(crate) fn computed(self) -> &'static [CommonTable] {
        &self.0.parsed.computed
    }

    /// Its own, and then those of its WITH.
    pub(super) fn commands(self) -> impl Iterator<Item = &'static Command> {
        [self.command()]
            .into_iter()
            .chain(self.computed().iter().map(|table| &table.command))
    }

    /// The first that writes, or else its own.
    pub(super) fn main_command(self) -> &'static Command {
        let write = self
            .commands()
            .find(|command| matches!(command, Command::Insert(_) | Command::Modify(_)));
        write.unwrap_or(self.command())
    }

    pub(super) fn session_call(self) -> Option<&'static str> {
        self.0.session_call
    }

    pub(crate) fn postgresql_plans(self) -> &'static Plans {
        &self.0.postgresql_plans
    }

    /// Its text with this for each parameter, and with a COPY as an INSERT.
    pub(crate) fn spelled_with(self, literal: impl Fn(usize) -> String) -> String {
        let mut text = parse::copy_as_insert(self.text()).unwrap_or_else(|| self.text().to_owned());
        for (place, nth) in self.0.parsed.placeholders.iter().rev() {
            text.replace_range(place.clone(), &literal(*nth));
        }
        text
    }

    pub(crate) fn plan(self, schema: &'static Schema) -> Result<&'static Plan, &'static SqlError> {
        let mut link = &self.0.bindings;
        loop {
            let binding = link.get_or_init(|| {
                Box::new(Binding {
                    schema,
                    plan: Plan::bind(self.command(), schema),
                    next: OnceLock::new(),
                })
            });
            if std::ptr::eq(binding.schema, schema) {
                return binding.plan.as_ref();
            }
            link = &binding.next;
        }
    }

    /// Writes the text with values in place of the placeholders.
    pub(crate) fn write_with(self, params: &[Value], f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut written = 0;
        for (place, parameter) in &self.0.parsed.placeholders {
            if let Some(value) = params.get(*parameter) {
                write!(f, "{}{value}", &self.text()[written..place.start])?;
                written = place.end;
            }
        }
        f.write_str(&self.text()[written..])
    }
}

impl PartialEq for Statement {
    fn eq(&self, other: &Statement) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Statement {}

// An address would differ between processes.
impl Hash for Statement {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.digest.hash(hasher);
    }
}

impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}

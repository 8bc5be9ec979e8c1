//! From text to the subset's syntax, through `sqlparser`.
//!
//! `sqlparser` knows many dialects and keeps growing, so listing what to refuse would never be
//! complete. Each function here takes the parts that it understands out of a node, and then
//! demands that what is left prints as the bare keywords.

mod alter;
mod call;
mod column_type;
mod control;
mod ddl;
mod dump;
mod expr;
mod from;
mod named_lock;
mod other_dialect;
mod postgresql;
mod precedence;
mod respell;
mod run_on;
mod script;
mod select;
mod tokens;
mod write;

use std::fmt::Display;
use std::ops::Range;

use smol_str::SmolStr;
use sqlparser::ast;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token};

pub use self::postgresql::copy_as_insert;
use self::respell::Modifiers;
pub use self::script::open_versioned_comments;
use super::tree::{Command, CommonTable, Definition, Expr, Item, NamedLockCall, Select, Variable};
use crate::sql::{Dialect, SqlError};

type Result<T> = std::result::Result<T, SqlError>;

const BYTES_MAX: usize = 1 << 20;
const NESTING_MAX: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Statement,
    Expression,
}

#[derive(Clone)]
pub struct Parsed {
    /// Whether it calls NOW or one of its kin.
    pub reads_clock: bool,
    /// Whether it has NOWAIT or SKIP LOCKED.
    pub skips_locks: bool,
    /// Which of `ROW_COUNT()` and `CONNECTION_ID()` it has.
    pub asks_for: Vec<Variable>,
    /// Every table that it names, once.
    pub tables: Vec<SmolStr>,
    pub command: Command,
    /// PostgreSQL's WITH. MySQL's is written out at each use.
    pub computed: Vec<CommonTable>,
    pub parameters: Vec<SmolStr>,
    /// Where each placeholder stands in the text, and which parameter it is.
    pub placeholders: Vec<(Range<usize>, usize)>,
    /// Where the text names a schema, each with its dot.
    pub qualifiers: Vec<Range<usize>>,
}

/// What is gathered while one statement is read.
#[derive(Default)]
struct Reader {
    dialect: Dialect,
    computed: Vec<CommonTable>,
    asks_for: Vec<Variable>,
    /// Its call on a named lock, whose answer is the parameter after these many.
    lock_call: Option<(NamedLockCall, Vec<Expr>)>,
    parameters: usize,
    skips_locks: bool,
    reads_clock: bool,
    tables: Vec<SmolStr>,
    qualifiers: Vec<Range<Location>>,
    /// The common table expressions in sight, innermost last.
    common: Vec<(SmolStr, Vec<SmolStr>, Select)>,
    /// How many tables have been read so far, counting each use of a common one anew.
    sources: usize,
    in_select: bool,
    /// How many operands the current one is inside.
    depth: usize,
    /// Whether an upsert's assignments are being read, and the alias of the proposed row.
    upsert: Option<Option<SmolStr>>,
}

/// The bytes of each statement of a script, without the comments before it.
pub fn split(script: &str, dialect: Dialect) -> Vec<Range<usize>> {
    match dialect {
        Dialect::Mysql => script::split(script),
        Dialect::Postgresql => postgresql::split(script),
    }
}

/// The tree of `sqlparser` itself, for tools that print a statement's parts again. Its placeholders
/// and its strings are as they are written, and it has no locking clause that `sqlparser` lacks.
pub fn syntax(text: &str, dialect: Dialect) -> Option<ast::Statement> {
    let text = &*without_weaker_modes(text, dialect);
    let options = sqlparser::parser::ParserOptions::new().with_unescape(false);
    let mut parser = Parser::new(dialect.grammar())
        .with_options(options)
        .try_with_sql(text)
        .ok()?;
    let mut statements = parser.parse_statements().ok()?;
    statements.pop().filter(|_| statements.is_empty())
}

fn without_weaker_modes(text: &str, dialect: Dialect) -> std::borrow::Cow<'_, str> {
    let tokens = tokens::tokenize(text, dialect).unwrap_or_default();
    let found = ["FOR NO KEY UPDATE", "FOR KEY SHARE"]
        .iter()
        .find_map(|mode| tokens::find(&tokens, mode));
    let Some(words) = found else {
        return text.into();
    };
    let mut offsets = tokens::Offsets::new(text);
    let [start, end] = [words.start + 1, words.end - 1].map(|at| offsets.of(tokens[at].span.start));
    without_weaker_modes(&[&text[..start], &text[end..]].concat(), dialect)
        .into_owned()
        .into()
}

pub fn parse(text: &str, form: Form, dialect: Dialect) -> Result<Parsed> {
    let copied = copy_as_insert(text);
    if copied.is_some() && dialect == Dialect::Mysql {
        return Err(SqlError::postgres("COPY"));
    }
    if copied.is_none() && text.len() > BYTES_MAX {
        return Err(SqlError::invalid("a statement may be at most 1 MiB long"));
    }
    let text = copied.as_deref().unwrap_or(text);
    let tokens = tokens::tokenize(text, dialect)?;
    let foreign = other_dialect::mark(&tokens, dialect.other());
    read(text, tokens, form, dialect).map_err(|error| match foreign {
        Some(what) => SqlError::of_dialect(dialect.other(), what),
        None => run_on::missing_semicolon(text)
            .filter(|_| form == Form::Statement && dialect == Dialect::Mysql)
            .unwrap_or(error),
    })
}

fn read(text: &str, tokens: tokens::Tokens, form: Form, dialect: Dialect) -> Result<Parsed> {
    let is_of_a_mysql_dump = form == Form::Statement && dialect == Dialect::Mysql;
    if let Some(definition) = dump::definition(&tokens).filter(|_| is_of_a_mysql_dump) {
        let definition = definition?;
        return Ok(Parsed {
            reads_clock: false,
            skips_locks: false,
            asks_for: Vec::new(),
            tables: Vec::new(),
            command: Command::Define(definition),
            computed: Vec::new(),
            parameters: Vec::new(),
            placeholders: Vec::new(),
            qualifiers: Vec::new(),
        });
    }
    let lexed = tokens::prepare(text, tokens, dialect)?;
    let mut parser = Parser::new(dialect.grammar())
        .with_recursion_limit(NESTING_MAX)
        .with_tokens_with_locations(lexed.tokens);
    let mut reader = Reader {
        dialect,
        parameters: lexed.parameters.len(),
        ..Reader::default()
    };
    let command = match form {
        Form::Statement
            if reader.is_postgresql()
                && let Some(command) = reader.own_statement(&mut parser)? =>
        {
            end(&mut parser)?;
            command
        }
        Form::Statement => {
            let statement = parser.parse_statement()?;
            end(&mut parser)?;
            reader.statement(statement, lexed.modifiers)?
        }
        Form::Expression => {
            let expr = parser.parse_expr()?;
            end(&mut parser)?;
            let expr = reader.expr(expr)?;
            expr::refuse_columns(&expr)?;
            Command::Select(Select {
                items: vec![Item {
                    expr,
                    label: text.into(),
                }],
                ..Select::default()
            })
        }
    };
    let command = reader.around_named_lock(command, form)?;
    let defines = matches!(command, Command::Define(_));
    let is_skipped = matches!(command, Command::Define(Definition::Skipped(_)));
    if defines && !is_skipped && !lexed.parameters.is_empty() {
        return Err(SqlError::unsupported("a placeholder in a definition"));
    }
    reader.qualifiers.sort_by_key(|place| place.start);
    reader.qualifiers.dedup();
    let mut offsets = tokens::Offsets::new(text);
    let qualifiers = reader.qualifiers.iter();
    Ok(Parsed {
        reads_clock: reader.reads_clock && !defines,
        skips_locks: reader.skips_locks,
        asks_for: reader.asks_for,
        tables: if defines { Vec::new() } else { reader.tables },
        command,
        computed: reader.computed,
        parameters: if defines {
            Vec::new()
        } else {
            lexed.parameters
        },
        placeholders: lexed.placeholders,
        qualifiers: qualifiers
            .map(|place| offsets.of(place.start)..offsets.of(place.end))
            .collect(),
    })
}

fn end(parser: &mut Parser<'_>) -> Result<()> {
    let mut closed = false;
    while parser.consume_token(&Token::SemiColon) {
        closed = true;
    }
    match parser.next_token().token {
        Token::EOF => Ok(()),
        _ if closed => Err(SqlError::invalid("give one statement at a time")),
        token => Err(SqlError::unsupported(format!("`{token}` in this place"))),
    }
}

impl Reader {
    fn is_postgresql(&self) -> bool {
        self.dialect == Dialect::Postgresql
    }

    fn statement(&mut self, statement: ast::Statement, modifiers: Modifiers) -> Result<Command> {
        use ast::Statement as S;
        Ok(match statement {
            S::Query(query) => self.top_query(*query, modifiers)?,
            S::Insert(insert) => Command::Insert(self.insert(insert)?),
            S::Update(update) => Command::Modify(self.update(update, modifiers.ignore)?),
            S::Delete(delete) => Command::Modify(self.delete(delete, modifiers.ignore)?),
            S::CreateTable(_)
            | S::CreateIndex(_)
            | S::AlterTable(_)
            | S::Drop { .. }
            | S::RenameTable(_)
            | S::Truncate(_) => Command::Define(match self.dialect {
                Dialect::Mysql => self.definition(statement)?,
                Dialect::Postgresql => Definition::Schema(self.schema_change(statement)?),
            }),
            S::Set(set) => self.set(set)?,
            other => Command::Control(control::transaction(other, modifiers.consistent_snapshot)?),
        })
    }

    /// Drops the schema from before a name that has `parts` parts without one. There is only one.
    fn unqualified<'i>(&mut self, name: &'i [ast::Ident], parts: usize) -> &'i [ast::Ident] {
        match name {
            [schema, rest @ ..] if rest.len() == parts => {
                self.qualifiers.push(schema.span.start..rest[0].span.start);
                rest
            }
            _ => name,
        }
    }

    fn table_name(&mut self, name: &ast::ObjectName) -> Result<SmolStr> {
        match self.unqualified(&idents(name)?, 1) {
            [table] if table.quote_style == Some('"') && !self.is_postgresql() => Err(
                SqlError::postgres(format!("the name {table} in double quotes")),
            ),
            [table] => Ok(table.value.as_str().into()),
            _ => Err(SqlError::invalid(format!("{name} is no name of a table"))),
        }
    }

    fn note_table(&mut self, name: &SmolStr) {
        let is_same = |known: &SmolStr| {
            known == name || !self.is_postgresql() && known.eq_ignore_ascii_case(name)
        };
        if !self.tables.iter().any(is_same) {
            self.tables.push(name.clone());
        }
    }
}

impl From<ParserError> for SqlError {
    fn from(error: ParserError) -> SqlError {
        match error {
            ParserError::RecursionLimitExceeded => too_deep(),
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
                SqlError::invalid(format!("cannot read this SQL: {cause}"))
            }
        }
    }
}

fn too_deep() -> SqlError {
    SqlError::invalid("this expression is nested too deeply, or is too long")
}

/// Refuses whatever a stripped node still prints beyond the words of `bare`.
fn nothing_left(node: &impl Display, bare: &str) -> Result<()> {
    let printed = node.to_string();
    let mut bare = bare.split_whitespace().peekable();
    let left: Vec<_> = (printed.split_whitespace())
        .filter(|word| bare.next_if_eq(word).is_none())
        .collect();
    if left.is_empty() {
        return Ok(());
    }
    Err(SqlError::unsupported(left.join(" ")))
}

fn idents(name: &ast::ObjectName) -> Result<Vec<ast::Ident>> {
    each(&name.0, |part| {
        part.as_ident()
            .cloned()
            .ok_or_else(|| SqlError::unsupported(name))
    })
}

/// A name of one word.
fn simple_name(name: &ast::ObjectName) -> Result<SmolStr> {
    match &idents(name)?[..] {
        [ident] => Ok(ident.value.as_str().into()),
        _ => Err(SqlError::unsupported(format!(
            "the qualified name {name} in this place"
        ))),
    }
}

fn each<T, U>(
    items: impl IntoIterator<Item = T>,
    read: impl FnMut(T) -> Result<U>,
) -> Result<Vec<U>> {
    items.into_iter().map(read).collect()
}

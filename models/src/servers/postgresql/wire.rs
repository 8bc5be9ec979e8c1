//! What a real server is sent for a statement, and what its answers are as values.

use super::Postgresql;
use super::types::cast::{self, Coercion};
use super::types::{Type, text};
use crate::servers::database::{Query, Statement};
use crate::sql::tree::{Command, Control, Definition, SchemaChange, TableChange, Utility};
use crate::sql::{Dialect, ErrorCode, Row, SqlError, Value};

impl Postgresql {
    /// A query's text with its values written in, each of the type that a driver would give it. What is outside
    /// the subset is refused, since it could reach beyond its database.
    pub fn text_to_send(
        &self,
        Query {
            statement, params, ..
        }: &Query,
    ) -> Result<String, SqlError> {
        let statement = statement.in_dialect(Dialect::Postgresql)?;
        let plan = match self.plan(statement, params) {
            Err(error)
                if error.code.dialect() != Dialect::Postgresql
                    && error.code != ErrorCode::SYNTAX =>
            {
                return Err(error);
            }
            other => other.ok(),
        };
        let literal = |nth: usize| {
            let (value, kind) = (&params[nth], Type::of(&params[nth]));
            let sent = plan.and_then(|plan| plan.sent_as[nth]).and_then(|to| {
                Some((cast::convert(value, kind, to, Coercion::Explicit).ok()?, to))
            });
            let (value, kind) = sent
                .as_ref()
                .map_or((value, kind), |(value, to)| (value, *to));
            let quoted = format!("'{}'", text::write(value, kind).replace('\'', "''"));
            match kind {
                Type::Null => "NULL".to_owned(),
                _ if kind == Type::Unknown
                    || kind.is_text()
                    || matches!(statement.command(), Command::Control(_)) =>
                {
                    quoted
                }
                _ => format!("({quoted}::{kind})"),
            }
        };
        let select = if statement.is_expression() {
            "SELECT "
        } else {
            ""
        };
        Ok(format!("{select}{}", statement.spelled_with(literal)))
    }

    /// The same for a statement of the set-up. `None` for one that the model passes over, such as GRANT or a trigger.
    pub fn setup_to_send(statement: Statement) -> Option<String> {
        let is_sent = match statement.command() {
            Command::Define(Definition::Schema(SchemaChange::Unmodelled { kind, .. })) => {
                ["domain", "type"].contains(kind)
            }
            Command::Define(Definition::Schema(SchemaChange::AlterTable { changes, .. })) => {
                !matches!(changes[..], [TableChange::Unmodelled { .. }])
            }
            Command::Define(definition) => matches!(definition, Definition::Schema(_)),
            other => !matches!(
                other,
                Command::Control(Control::Utility(Utility::Set { .. }))
            ),
        };
        is_sent.then(|| statement.spelled_with(|_| String::new()))
    }

    /// A row that a real server has given for a query, as the model would give it.
    pub fn read_row<'t>(&self, query: &Query, cells: impl Iterator<Item = Option<&'t str>>) -> Row {
        let kinds = self
            .plan(query.statement, &query.params)
            .map_or(&[][..], |plan| &plan.kinds);
        let values = cells
            .enumerate()
            .map(|(nth, cell)| match (cell, kinds.get(nth)) {
                (None, _) => Value::Null,
                (Some(cell), Some(kind @ (Type::Bool | Type::Int(_)))) => {
                    text::read(cell, *kind).unwrap_or_else(|_| cell.into())
                }
                (Some(cell), Some(kind)) if !self.answers_in_text => text::read(cell, *kind)
                    .map_or_else(|_| cell.into(), |value| text::for_client(&value, *kind)),
                (Some(cell), _) => cell.into(),
            });
        values.collect()
    }

    /// The column that JDBC would ask an INSERT to give back, as its generated key.
    pub fn generated_column(&self, query: &Query) -> Option<&str> {
        match &self.plan(query.statement, &query.params).ok()?.action {
            Some(super::plan::Action::Insert(insert)) if insert.target.returning.is_none() => {
                Some(&self.schema.table(insert.target.table).columns[insert.generated_key?].name)
            }
            _ => None,
        }
    }
}

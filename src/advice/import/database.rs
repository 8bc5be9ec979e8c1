//! A model of the database that an import can ask, a statement at a time.

use locklab_models::servers::database::{
    Dialect, Query, Reply, Row, SqlServer, TableInfo, Value, sql,
};
use locklab_sim::{Choices, Rig, Sent};

use super::postgresql::dump;
use super::values::packed;

/// The schema's PostgreSQL has no foreign keys to begin with.
pub(super) fn no_foreign_key_checks(server: &SqlServer) -> Query {
    let statement = match server.dialect() {
        Dialect::Mysql => sql!("SET FOREIGN_KEY_CHECKS = 0"),
        Dialect::Postgresql => sql!("SELECT 1"),
    };
    Query::new(statement, [])
}

/// A value as a column has it.
pub(super) fn stored(table: &TableInfo, column: usize, value: &Value) -> Value {
    match table.columns[column].is_uuid {
        true => packed(value),
        false => value.clone(),
    }
}

/// A database with one connection, on which nothing waits.
pub(super) struct Database(Rig<SqlServer>);

impl Database {
    pub fn new(server: &SqlServer) -> Database {
        let mut database = Database(Rig::new(server.clone(), Choices::plain()));
        database.ask(no_foreign_key_checks(server));
        database
    }

    pub fn ask(&mut self, query: Query) -> Option<Reply> {
        self.0.send(0, query);
        self.0.take_notes();
        match self.0.take_sent().pop() {
            Some((_, Sent::Reply(reply))) => Some(reply),
            _ => None,
        }
    }

    /// Runs a statement with `?` for each value.
    pub fn run(&mut self, text: &str, values: Vec<Value>) -> Option<Reply> {
        self.ask(Query::new(
            self.0.server.dialect().statement(text).ok()?,
            values,
        ))
    }

    /// Has the next generated id of a table be above those that it holds.
    pub fn count_past_ids(&mut self, table: &TableInfo) {
        if let Some(text) = dump::sequence_past_ids(&self.0.server, table) {
            self.run(&text, Vec::new());
        }
    }

    /// Up to `most` rows in which these columns have these values.
    pub fn rows(&mut self, table: &TableInfo, equal: &[(usize, Value)], most: usize) -> Vec<Row> {
        let dialect = self.0.server.dialect();
        let terms = equal
            .iter()
            .map(|(column, _)| format!(" AND {} = ?", dialect.quote(&table.columns[*column].name)));
        let text = format!(
            "SELECT * FROM {} WHERE TRUE{} LIMIT {most}",
            dialect.quote(&table.name),
            terms.collect::<String>()
        );
        match self.run(
            &text,
            equal
                .iter()
                .map(|(column, value)| stored(table, *column, value))
                .collect(),
        ) {
            Some(Reply::Rows(rows)) => rows.to_vec(),
            _ => Vec::new(),
        }
    }

    pub fn into_server(mut self) -> SqlServer {
        self.0.disconnect(0);
        self.0.server
    }
}

//! Whether the requests of one kind are interchangeable, so that exhaustive search need try only one
//! numbering of them.
//!
//! A request's number reaches index order and gap locks, or meets a constant, wherever it is used. So
//! it may only be stored, in a column that has no key and that nothing reads.

use locklab_models::flow::{Slot, Store, Variable};
use locklab_models::servers::mysql::{SqlServer, Statement};

use super::outline::Outline;

const NUMBER: Variable = Variable::Local(Slot::NUMBER);

/// `judges` are its invariants.
pub(super) fn are_interchangeable(
    outline: &Outline,
    mysql: &SqlServer,
    judges: &[Statement],
) -> bool {
    let statements = outline.sites.iter().filter_map(|site| site.statement);
    // After these a session differs from another, so that it matters which one a pool lends.
    if statements.clone().any(Statement::depends_on_session) {
        return false;
    }
    let readers = statements.chain(judges.iter().copied());
    let mut users = outline.sites.iter().filter(|site| site.uses(NUMBER));
    users.all(|site| {
        let Some(statement) = site.statement.filter(|_| {
            site.dataflow
                .tests
                .iter()
                .all(|store| *store != Store::Variable(NUMBER))
        }) else {
            return false;
        };
        // Its condition's variables come first, and then its parameters.
        let parameters = &site.dataflow.uses[site.dataflow.tests.len()..];
        let mut numbers = (0..)
            .zip(parameters)
            .filter(|(_, store)| **store == Store::Variable(NUMBER));
        numbers.all(|(nth, _)| {
            let is_unread =
                |column: &str| !readers.clone().any(|reader| reader.reads_column(column));
            (mysql.only_stores(statement, nth))
                .is_some_and(|columns| columns.iter().all(|column| is_unread(column)))
        })
    })
}

#[cfg(test)]
mod tests {
    use crate::design::Design;

    #[test]
    fn a_number_may_only_be_stored_where_nothing_looks() {
        let judged = |column: &str, step: &str| {
            let text = format!(
                "setup = ['CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, {column})']\n[[request]]\nname = 'r'\ncount = 2
                 steps = [{{ sql = 'INSERT INTO t (who) VALUES (:n)' }}, {{ {step} }}]"
            );
            let built = Design::scenario("flow", &text).build().unwrap();
            built.blueprint.setup.are_interchangeable
        };
        let count = "sql = 'SELECT COUNT(*) FROM t'";
        for step in [count, "sql = 'INSERT INTO t VALUES (NULL, :n) /* who */'"] {
            assert!(judged("who INT NOT NULL", step), "{step}");
        }
        for column in [
            "who DECIMAL(9, 2) UNIQUE",
            "who INT, KEY (who)",
            "who INT CHECK (who > 0)",
            "who INT, twice INT AS (2 * who)",
        ] {
            assert!(!judged(column, count), "{column}");
        }
        for step in [
            "sql = 'SELECT * FROM t'",
            "sql = 'SELECT MAX(`WHO`) FROM t'",
            "sql = 'DELETE FROM t WHERE id = :N'",
            "sql = 'INSERT INTO t (id) VALUES (:n)'",
            "sql = 'INSERT INTO t (who) VALUES (:n + 1)'",
            "sql = 'INSERT INTO t (who) VALUES (:n)', if = ':n > 1'",
            "sql = 'SELECT GET_LOCK(\"a\", 1)'",
            "redis = ['SET', 'k', '{n + 1}']",
            "refuse_if = ':n = 1'",
            "respond = ':n'",
        ] {
            assert!(!judged("who INT", step), "{step}");
        }
    }
}

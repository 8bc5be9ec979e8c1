use locklab_sim::{Choices, Rig};

use super::{run, stock};
use crate::servers::mysql::{Mysql, Query, Statement};

/// The replies to a statement as it is and without its protection, while another holds row 2.
fn replies(sql: &str) -> [Vec<String>; 2] {
    let statement = Statement::parse(sql).unwrap();
    [statement, statement.unguarded()].map(|statement| {
        let mut rig = stock();
        run(&mut rig, &["B: BEGIN", "B: DELETE FROM stock WHERE id = 2"]);
        rig.send(0, Query::new(statement, []));
        run(&mut rig, &[])
    })
}

#[test]
fn a_statement_loses_its_locks_and_guards_and_keeps_its_rows() {
    for (sql, guarded, unguarded) in [
        (
            "SELECT id FROM stock FOR UPDATE SKIP LOCKED",
            "A: 1",
            "A: 1, 2",
        ),
        (
            "UPDATE stock SET qty = 0 WHERE id = 1 AND qty = 9",
            "A: no rows",
            "A: 1 row",
        ),
        (
            "DELETE FROM stock WHERE qty > 9 AND id IN (1)",
            "A: no rows",
            "A: 1 row",
        ),
        (
            "INSERT IGNORE INTO stock VALUES (1, 0, 'z')",
            "A: no rows",
            "A: duplicate key (1062)",
        ),
    ] {
        assert_eq!(replies(sql), [[guarded], [unguarded]], "{sql}");
    }
    let plain = Statement::parse("UPDATE stock SET qty = 0 WHERE id = 1 AND name = 'a'").unwrap();
    assert_eq!(plain.unguarded(), plain);
}

#[test]
fn a_database_loses_its_constraints_and_keeps_its_rows() {
    let setup = [
        "CREATE TABLE a (id INT PRIMARY KEY, qty INT UNSIGNED, CHECK (qty < 5))",
        "CREATE TABLE b (id INT AUTO_INCREMENT PRIMARY KEY, a INT UNIQUE, FOREIGN KEY (a) REFERENCES a (id))",
        "INSERT INTO a VALUES (1, 0)",
    ];
    let mut rig = Rig::new(
        Mysql::with_setup(setup).unwrap().unguarded(),
        Choices::plain(),
    );
    let steps = [
        "A: UPDATE a SET qty = qty - 1",
        "A: INSERT INTO a VALUES (1, 9)",
        "A: INSERT INTO b (a) VALUES (7), (7)",
        "A: INSERT INTO b VALUES (1, 1)",
        "A: SELECT * FROM a",
    ];
    let expected = [
        "A: 1 row",
        "A: 1 row",
        "A: 2 rows",
        "A: 1 row",
        "A: (1, -1), (1, 9)",
    ];
    assert_eq!(run(&mut rig, &steps), expected);
}

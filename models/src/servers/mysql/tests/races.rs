//! Races inside a statement, each of which real threads have.

use std::collections::BTreeSet;
use std::time::Duration;

use locklab_sim::{Choices, Rig};

use super::run;
use crate::servers::mysql::Mysql;

const TABLES: [&str; 4] = [
    "CREATE TABLE log (id INT AUTO_INCREMENT PRIMARY KEY, n INT)",
    "CREATE TABLE stamp (id INT PRIMARY KEY, at DATETIME(6) DEFAULT NOW(6))",
    "CREATE TABLE t (id INT PRIMARY KEY, n INT)",
    "INSERT INTO t VALUES (1, 0), (9, 0)",
];

/// Whether, under some seed, the last steps get these replies. Held-up statements go on only after them.
fn can_give(first: &[&str], last: &[&str], wanted: &[&str]) -> bool {
    let mysql = Mysql::with_setup(TABLES).unwrap();
    let outcomes: BTreeSet<_> = (0..400)
        .map(|seed| {
            let mut rig = Rig::new(mysql.clone(), Choices::plain());
            run(&mut rig, first);
            rig.choices = Choices::seeded(seed);
            let mut replies = run(&mut rig, last);
            rig.wait(Duration::from_secs(1));
            replies.extend(run(&mut rig, &[]));
            replies
        })
        .collect();
    outcomes.iter().any(|replies| replies == wanted)
}

#[test]
fn a_later_id_can_be_written_first() {
    let steps = [
        "A: INSERT INTO log (n) VALUES (1)",
        "B: INSERT INTO log (n) VALUES (2)",
        "B: SELECT id FROM log FOR UPDATE",
    ];
    assert!(can_give(
        &["A: BEGIN"],
        &steps,
        &["B: 1 row", "B: 2", "A: 1 row"]
    ));
}

#[test]
fn a_time_is_read_before_its_row_is_written() {
    let steps = [
        "A: INSERT INTO stamp (id) VALUES (1)",
        "B: SELECT id FROM stamp FOR UPDATE",
    ];
    assert!(can_give(&["A: BEGIN"], &steps, &["B: no rows", "A: 1 row"]));
}

#[test]
fn two_guarded_inserts_can_both_pass_at_read_committed() {
    let first = [
        "A: SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "B: SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
    ];
    let steps = [
        "A: INSERT INTO t SELECT 2, 7 FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM t WHERE n = 7)",
        "B: INSERT INTO t SELECT 3, 7 FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM t WHERE n = 7)",
    ];
    assert!(can_give(&first, &steps, &["B: 1 row", "A: 1 row"]));
}

#[test]
fn a_statement_that_commits_itself_can_be_seen_holding_its_lock() {
    let steps = [
        "A: UPDATE t SET n = 1 WHERE id = 1",
        "B: SELECT n FROM t WHERE id = 1 FOR UPDATE SKIP LOCKED",
    ];
    assert!(can_give(&[], &steps, &["B: no rows", "A: 1 row"]));
}

#[test]
fn a_newcomer_can_lock_a_gap_before_a_woken_insert_fills_it() {
    let first = [
        "A: BEGIN",
        "A: SELECT n FROM t WHERE id = 5 FOR UPDATE",
        "B: INSERT INTO t VALUES (5, 0)",
        "B: SELECT 1",
    ];
    let steps = ["A: BEGIN", "A: SELECT n FROM t WHERE id = 5 FOR UPDATE"];
    assert!(can_give(&first, &steps, &["A: no rows", "A: no rows"]));
}

#[test]
fn a_dirty_read_can_see_a_later_row_after_a_write_and_an_earlier_one_before() {
    let first = [
        "A: SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
        "B: BEGIN",
    ];
    let steps = ["A: SELECT n FROM t", "B: UPDATE t SET n = 1"];
    assert!(can_give(&first, &steps, &["B: 2 rows", "A: 0, 1"]));
}

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use locklab_sim::{Choices, RequestId, Rig, Server};

use super::{STOCK, query, run, stock};
use crate::custody::{Change, Custody};
use crate::servers::mysql::{Committed, Mysql, Query, Reply, Statement};

fn notes<N: locklab_sim::Note + Clone>(rig: &mut Rig<Mysql>) -> Vec<N> {
    rig.take_notes()
        .iter()
        .filter_map(|note| note.downcast().cloned())
        .collect()
}

fn hash_after(steps: &[&str]) -> u64 {
    let mut rig = stock();
    rig.server.expect_no_probes();
    run(&mut rig, steps);
    BuildHasherDefault::<DefaultHasher>::new().hash_one(&rig.server)
}

#[test]
fn a_commit_notes_net_changes_and_surviving_work() {
    let mut rig = stock();
    let work = |sql| Query {
        work: true,
        ..query(sql)
    };
    run(
        &mut rig,
        &["C: BEGIN", "C: UPDATE stock SET qty = 0 WHERE id = 1"],
    );
    rig.send(2, work("UPDATE stock SET qty = 9 WHERE id = 1"));
    rig.send(2, work("UPDATE stock SET qty = 9 WHERE id = 77"));
    run(&mut rig, &["C: SAVEPOINT s"]);
    rig.send(2, work("DELETE FROM stock WHERE id = 2"));
    run(&mut rig, &["C: ROLLBACK TO s"]);
    assert!(notes::<Committed>(&mut rig).is_empty());
    run(&mut rig, &["C: COMMIT"]);
    let [Committed { rows, works, .. }] = &notes(&mut rig)[..] else {
        panic!("expected one note")
    };
    let [change] = &rows[..] else {
        panic!("expected one row")
    };
    let [before, after] =
        [&change.before, &change.after].map(|row| row.as_ref().unwrap().to_string());
    assert_eq!(
        [&change.table, &*before, &*after],
        ["stock", "(1, 5, 'a')", "(1, 9, 'a')"]
    );
    assert_eq!(works[..], [RequestId(2)]);
}

#[test]
fn work_that_stores_the_same_value_still_counts() {
    let mut rig = stock();
    rig.send(
        1,
        Query {
            work: true,
            ..query("UPDATE stock SET qty = 5 WHERE id = 1")
        },
    );
    assert_eq!(run(&mut rig, &[]), ["B: 1 row, unchanged"]);
    assert_eq!(notes::<Committed>(&mut rig)[0].works[..], [RequestId(1)]);
}

#[test]
fn lock_rows_and_named_locks_note_custody() {
    let mut rig = stock();
    rig.server.watch_as_locks("stock");
    run(
        &mut rig,
        &[
            "A: BEGIN",
            "A: DELETE FROM stock WHERE id = 2",
            "A: ROLLBACK",
        ],
    );
    run(
        &mut rig,
        &[
            "A: DELETE FROM stock WHERE id = 1",
            "B: INSERT INTO stock VALUES (1, 0, 'c')",
        ],
    );
    run(
        &mut rig,
        &[
            "A: SELECT GET_LOCK('k', 0)",
            "A: SELECT GET_LOCK('k', 0)",
            "B: SELECT GET_LOCK('k', 9)",
        ],
    );
    rig.disconnect(0);
    let [a, b] = [0, 1].map(|n| Some(RequestId(n)));
    let expected = [
        ("1", Change::Released(a)),
        ("1", Change::Taken(b)),
        ("k", Change::Taken(a)),
        ("k", Change::SessionEnded),
        ("k", Change::Taken(b)),
    ];
    assert_eq!(
        notes::<Custody>(&mut rig),
        expected.map(|(name, change)| Custody {
            name: name.into(),
            change
        })
    );
}

#[test]
fn statements_sent_during_a_wait_run_after_it() {
    let mut rig = stock();
    run(
        &mut rig,
        &["A: BEGIN", "A: UPDATE stock SET qty = 7 WHERE id = 1"],
    );
    let early = [
        "B: BEGIN",
        "B: DELETE FROM stock WHERE id = 1",
        "B: ROLLBACK",
        "B: SELECT qty FROM stock",
    ];
    assert_eq!(run(&mut rig, &early), ["B: no rows"]);
    assert_eq!(
        run(&mut rig, &["A: COMMIT"]),
        ["A: no rows", "B: 1 row", "B: no rows", "B: 7, 6"]
    );
}

#[test]
fn a_departed_client_leaves_a_named_queue_but_its_waiting_write_still_runs() {
    let mut rig = stock();
    run(
        &mut rig,
        &[
            "A: BEGIN",
            "A: SELECT GET_LOCK('k', 0)",
            "A: UPDATE stock SET qty = 7 WHERE id = 1",
        ],
    );
    run(
        &mut rig,
        &[
            "B: DELETE FROM stock WHERE id = 1",
            "C: SELECT GET_LOCK('k', -1)",
        ],
    );
    rig.disconnect(1);
    rig.disconnect(2);
    let after = [
        "A: COMMIT",
        "A: SELECT RELEASE_LOCK('k')",
        "A: SELECT IS_FREE_LOCK('k')",
        "A: SELECT id FROM stock",
    ];
    assert_eq!(
        run(&mut rig, &after),
        ["A: no rows", "A: 1", "A: 1", "A: 2"]
    );
    assert_eq!(rig.server.deadline(), None);
}

#[test]
fn an_idle_session_closes_only_if_it_set_a_timeout() {
    let mut rig = stock();
    run(
        &mut rig,
        &["A: SELECT GET_LOCK('k', 0)", "B: SELECT GET_LOCK('k', -1)"],
    );
    assert_eq!(rig.server.deadline(), None);
    run(&mut rig, &["A: SET wait_timeout = 10"]);
    rig.wait(Duration::from_secs(9));
    run(&mut rig, &["A: SELECT 1"]);
    rig.wait(Duration::from_secs(9));
    assert!(run(&mut rig, &[]).is_empty());
    rig.wait(Duration::from_secs(1));
    assert_eq!(run(&mut rig, &[]), ["A is closed", "B: 1"]);
}

#[test]
fn peek_and_show_tell_committed_from_open() {
    let mut rig = stock();
    run(
        &mut rig,
        &[
            "A: BEGIN",
            "A: UPDATE stock SET qty = 0 WHERE id = 2",
            "B: DELETE FROM stock WHERE id = 2",
        ],
    );
    let total = Statement::expression("(SELECT SUM(qty) FROM stock) = :total").unwrap();
    assert_eq!(
        rig.server.peek(&Query::new(total, [11.into()]), rig.now()),
        Some(Reply::of(true.into()))
    );
    let shown = rig.server.show(rig.now());
    let shown: Vec<_> = shown
        .iter()
        .map(|it| format!("{}: {}", it.heading, it.line))
        .collect();
    let expected = [
        "stock: id = 1, qty = 5, name = 'a'",
        "stock: id = 2, qty = 6, name = 'b'",
        "uncommitted: A updates stock: id = 2, qty = 0, name = 'b'",
        "row locks: A has an exclusive lock on 2 in stock.PRIMARY",
        "waiting: B waits behind A for an exclusive lock on 2 in stock.PRIMARY",
    ];
    assert_eq!(shown, expected);
}

#[test]
fn histories_that_end_alike_hash_alike() {
    let (one, two) = (
        "A: UPDATE stock SET qty = 0 WHERE id = 1",
        "B: INSERT INTO stock VALUES (3, 0, 'c')",
    );
    assert_eq!(hash_after(&[one, two]), hash_after(&[two, one]));
    assert_eq!(
        hash_after(&["B: BEGIN", two, "B: ROLLBACK", "C: SELECT * FROM stock"]),
        hash_after(&[])
    );
    let (reader, read) = ("C: BEGIN", "C: SELECT * FROM stock");
    assert_eq!(
        hash_after(&[reader, read, one, "C: COMMIT"]),
        hash_after(&[one])
    );
    assert_eq!(
        hash_after(&[reader, read, one, two]),
        hash_after(&[reader, read, two, one])
    );
}

#[test]
fn states_with_different_futures_hash_apart() {
    let (write, read) = (
        "A: UPDATE stock SET qty = 0 WHERE id = 1",
        "C: SELECT * FROM stock",
    );
    let share = [
        "A: SELECT * FROM stock WHERE id = 1 FOR SHARE",
        "B: SELECT * FROM stock WHERE id = 1 FOR SHARE",
    ];
    let histories: [&[&str]; 10] = [
        &[],
        &[write],
        &["A: BEGIN", write],
        &["C: BEGIN", write],
        &["C: BEGIN", read, write],
        &["C: BEGIN", write, read],
        &["A: BEGIN", "B: BEGIN", share[0], share[1]],
        &["A: BEGIN", "B: BEGIN", share[1], share[0]],
        &["A: SELECT GET_LOCK('k', 0)"],
        &[
            "A: INSERT INTO stock VALUES (3, 0, NULL)",
            "A: DELETE FROM stock WHERE id = 3",
        ],
    ];
    let hashes = std::collections::BTreeSet::from(histories.map(hash_after));
    assert_eq!(hashes.len(), histories.len());
}

#[test]
fn a_queue_on_one_row_asks_for_no_choice() {
    let mut rig = Rig::new(
        Mysql::with_setup(STOCK).unwrap(),
        Choices::seeded(1).recording(),
    );
    for conn in 0..50 {
        rig.send(conn, query("BEGIN"));
        rig.send(conn, query("UPDATE stock SET qty = qty + 1 WHERE id = 1"));
    }
    (0..50).for_each(|conn| rig.send(conn, query("COMMIT")));
    assert_eq!(
        run(&mut rig, &["A: SELECT qty FROM stock WHERE id = 1"])
            .last()
            .unwrap(),
        "A: 55"
    );
    assert_eq!(rig.choices.take_tape(), []);
}

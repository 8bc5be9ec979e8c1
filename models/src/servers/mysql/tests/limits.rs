//! What would cost without bound is refused, and what is only long stays cheap.

use std::time::{Duration, Instant};

use locklab_sim::{Choices, Rig};

use super::{query, run};
use crate::flow::Defect;
use crate::servers::mysql::{ErrorCode, Mysql};

fn with_rows(count: usize) -> Rig<Mysql> {
    let rows: Vec<_> = (1..=count).map(|id| format!("({id}, 0, 'a')")).collect();
    let setup = [
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, n INT, s LONGTEXT)".to_owned(),
        format!("INSERT INTO t VALUES {}", rows.join(", ")),
    ];
    Rig::new(Mysql::with_setup(setup).unwrap(), Choices::plain())
}

#[test]
fn what_grows_without_bound_is_refused_and_voids_the_run() {
    for (rows, sql, code) in [
        (1, "UPDATE t SET s = CONCAT(s, s)", ErrorCode::TEXT_TOO_LONG),
        (1, "UPDATE t SET s = HEX(s)", ErrorCode::TEXT_TOO_LONG),
        (
            200,
            "SELECT COUNT(*) FROM t a, t b, t c, t d",
            ErrorCode::TOO_MUCH_WORK,
        ),
        (
            200,
            "SELECT (SELECT COUNT(*) FROM t b, t c, t d WHERE d.n < a.n) FROM t a",
            ErrorCode::TOO_MUCH_WORK,
        ),
        (
            200,
            "SELECT REPEAT(s, 1000000) FROM t",
            ErrorCode::TOO_MUCH_WORK,
        ),
        (
            1,
            "INSERT INTO t (s) SELECT REPEAT('a', 99999) FROM t",
            ErrorCode::TOO_MUCH_DATA,
        ),
    ] {
        let (mut rig, step) = (with_rows(rows), format!("A: {sql}"));
        let is_refused = (0..40).any(|_| run(&mut rig, &[&step]) == [format!("A: {code}")]);
        assert!(is_refused, "{sql}");
        let notes = rig.take_notes();
        let defect = notes.iter().find_map(|note| note.downcast::<Defect>());
        assert!(defect.unwrap().message.contains(sql));
    }
}

/// The best of three, since other tests share the machine.
fn cost(count: usize, first: &[&str], repeated: &[&str]) -> Duration {
    let once = |_| {
        let mut rig = with_rows(count);
        run(&mut rig, first);
        let queries: Vec<_> = repeated
            .iter()
            .map(|step| (u32::from(step.as_bytes()[0] - b'A'), query(&step[3..])))
            .collect();
        let start = Instant::now();
        for (conn, query) in queries.iter().cycle().take(count * queries.len()) {
            rig.send(*conn, query.clone());
        }
        rig.send(0, query("COMMIT"));
        start.elapsed()
    };
    (0..3).map(once).min().unwrap()
}

#[test]
fn a_long_history_costs_in_proportion() {
    let (update, read) = (
        "A: UPDATE t SET n = n + 1 WHERE id = 1",
        "B: SELECT n FROM t WHERE id = 1",
    );
    for (first, repeated) in [
        (&["A: BEGIN"][..], &[update, read][..]),
        (&["B: BEGIN", read], &[update, read]),
        (&["A: BEGIN"], &["A: INSERT INTO t (n) VALUES (1)"]),
        (&[], &["A: DELETE FROM t ORDER BY id LIMIT 1"]),
    ] {
        let [short, long] = [1000, 16_000].map(|count| cost(count, first, repeated));
        // It would be 256 times as much if it grew with the square.
        assert!(long < short * 80, "{repeated:?}: {short:?}, then {long:?}");
    }
}

//! `unconfirmed`, `together`, a kind's own `setup`, and a file that is narrowed to some of its kinds.

use locklab::{Design, Report, Sampling, Verdict};

const TABLES: &str = r#"setup = ["CREATE TABLE t (id INT PRIMARY KEY, qty INT)", "INSERT INTO t VALUES (1, 5), (2, 5)"]"#;

fn design(text: &str) -> Design {
    Design::scenario("flow", &format!("{TABLES}\n{text}"))
        .faults("none")
        .seeds(60)
}

fn check(steps: &str) -> Report {
    let text = format!("[[request]]\nname = 'r'\ncount = 2\nsteps = [\n{steps}]");
    design(&text).check().unwrap()
}

const ADD: &str = "{ sql = 'UPDATE t SET qty = qty + 1 WHERE id = 1' },";
const LOSE: &str = "{ sql = 'SELECT qty FROM t WHERE id = 1' }, { sql = 'UPDATE t SET qty = :qty + 1 WHERE id = 1' },";

#[test]
fn a_gap_takes_away_held_and_leaves_a_violation() {
    let gap = "{ unconfirmed = 'a procedure is called' },";
    let report = check(&format!("{ADD}\n{gap}"));
    assert_eq!(
        (report.verdict, report.unconfirmed[0].line),
        (Verdict::Undecided, 7)
    );
    assert!(
        report
            .to_string()
            .contains("Line 7: a procedure is called. Write")
    );
    assert_eq!(check(&format!("{LOSE} {gap}")).verdict, Verdict::Violated);

    let at_the_top = design(&format!(
        "unconfirmed = 'a job'\nrequest = [{{ name = 'r', count = 2, steps = [{ADD}] }}]"
    ));
    assert_eq!(at_the_top.explore().unwrap().verdict, Verdict::Undecided);
}

#[test]
fn both_readings_are_tried() {
    let flow = |level: &str, source: &str| {
        check(&format!(
            "{{ begin = 'required', {level} unconfirmed = 'the level', or = {{ isolation = 'read-committed' }} }},
            {{ sql = 'UPDATE t SET qty = qty + 1 WHERE id = 2' }}, {{ commit = true }},
            {{ sql = 'SELECT qty FROM t WHERE id = 1', unused = true }},
            {{ unconfirmed = 'a write back', or = {{ sql = 'UPDATE t SET qty = {source} + 1 WHERE id = 1' }} }},"
        ))
    };
    assert_eq!(flow("", "qty").verdict, Verdict::Held);
    let report = flow("isolation = 'serializable',", ":qty");
    assert_eq!(
        (report.verdict, report.unconfirmed.len()),
        (Verdict::Undecided, 1)
    );
    assert!(
        report
            .to_string()
            .contains("WHERE id = 1'` it breaks one-at-a-time"),
        "{report}"
    );
}

#[test]
fn lists_that_go_together_are_drawn_together() {
    let text = |together: &str| {
        format!(
            "[[request]]\nname = 'r'\ncount = 2\nwith = {{ a = [1, 2], b = [2, 1] }}\n{together}
            steps = [{{ sql = 'UPDATE t SET qty = :a + :b WHERE id = 1' }}]
            [[invariant]]\nname = 'sum'\nsometimes = '(SELECT qty FROM t WHERE id = 1) = 4'"
        )
    };
    let verdict = |together| design(&text(together)).check().unwrap().verdict;
    assert_eq!(verdict(""), Verdict::Held);
    assert_eq!(verdict("together = [['a', 'b']]"), Verdict::Undecided);
    let unequal = text("together = [['a', 'b']]").replace("[2, 1]", "[2]");
    assert!(
        design(&unequal)
            .check()
            .unwrap_err()
            .to_string()
            .contains("one length")
    );
}

fn two_kinds() -> Design {
    design(&format!(
        "[[request]]\nname = 'add'\ncount = 2\nsteps = [{ADD} {{ publish = 'added' }}]
[[request]]\nname = 'take'\ncount = 2\nsetup = ['UPDATE t SET qty = 1 WHERE id = 2']
steps = [{{ sql = 'SELECT qty FROM t WHERE id = 2' }}, {{ refuse_if = ':qty < 1' }}, {{ sql = 'UPDATE t SET qty = qty - 1 WHERE id = 2' }}]
[[consumer]]\nname = 'log'\ntopic = 'added'\nsteps = [{{ work = '1ms' }}]"
    ))
}

#[test]
fn a_kind_brings_its_own_data_and_can_be_judged_alone() {
    let report = two_kinds().only_kinds(&["take"]).check().unwrap();
    assert!(
        report
            .to_string()
            .contains("At the start, the `setup` of take has run"),
        "{report}"
    );
    assert_eq!((report.requests, report.coverage[0].line), (2, 10));
    let unknown = two_kinds().only_kinds(&["tak"]).check().unwrap_err();
    assert!(unknown.to_string().contains("take"), "{unknown}");

    let each = two_kinds().check_each(&Sampling::of(0..60)).unwrap();
    let rows = each
        .rows
        .iter()
        .map(|row| (row.kinds.join(","), row.report.verdict));
    let expected = [
        ("take", Verdict::Violated),
        ("add", Verdict::Held),
        ("add,take", Verdict::Held),
    ];
    assert!(
        rows.eq(expected.map(|(kinds, verdict)| (kinds.to_owned(), verdict))),
        "{each}"
    );
}

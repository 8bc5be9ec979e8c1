//! What a log does not show keeps its verdict from being held, if that could hide a race.

use locklab::{Imported, Verdict};

use super::{check, general_log, import};

const SHOP: &str = "
    CREATE TABLE item (id INT PRIMARY KEY, stock INT NOT NULL, note VARCHAR(40) NOT NULL);
    CREATE TABLE sale (id INT AUTO_INCREMENT PRIMARY KEY, item_id INT NOT NULL, KEY (item_id));
    INSERT INTO item VALUES (1, 50, ''), (2, 30, ''), (3, 30, '');";

/// One transaction for each of `values`, which stand for `$0`, `$1` and so on in `steps`.
fn calls(steps: &str, values: &[&[&str]]) -> String {
    String::from_iter(values.iter().map(|values| {
        let fill =
            |steps: String, (nth, value): (usize, &&str)| steps.replace(&format!("${nth}"), value);
        let steps = values
            .iter()
            .enumerate()
            .fold(steps.replace("; ", "\n1 "), fill);
        format!("1 BEGIN\n1 {steps}\n1 COMMIT\n")
    }))
}

fn of(lines: &str) -> Imported {
    import(&[general_log(lines).as_bytes()], SHOP).unwrap()
}

#[track_caller]
fn assert_open(imported: &Imported, words: &str) {
    let report = check(imported);
    let is_named = report
        .unconfirmed
        .iter()
        .any(|point| point.text.contains(words));
    assert!(
        report.verdict == Verdict::Undecided && is_named,
        "{}{report}",
        imported.text
    );
}

#[track_caller]
fn assert_verdict(imported: &Imported, verdict: Verdict) {
    let report = check(imported);
    assert_eq!(report.verdict, verdict, "{}{report}", imported.text);
}

#[test]
fn a_value_that_is_not_explained_matters_unless_its_row_is_locked() {
    let append = |lock: &str| {
        let steps = format!(
            "SELECT id, note FROM item WHERE id = $0 {lock}; UPDATE item SET note = '$1' WHERE id = $0"
        );
        of(&calls(&steps, &[&["1", "a"], &["1", "a,b"], &["2", "c"]]))
    };
    assert_open(&append(""), "the new note");
    assert_verdict(&append("FOR UPDATE"), Verdict::Held);
}

#[test]
fn a_read_that_is_partly_used_may_be_tested_too() {
    let steps = "SELECT id, stock FROM item WHERE note = '' ORDER BY id LIMIT 1; UPDATE item SET stock = stock + 1 WHERE id = 1";
    let log = calls(steps, &[&[], &[]]) + &calls("UPDATE item SET stock = 0 WHERE id = 2", &[&[]]);
    assert_open(&of(&log), "what the code does");
}

#[test]
fn a_trigger_is_named_at_the_write_that_fires_it() {
    let log = general_log("1 UPDATE item SET stock = stock + 1 WHERE id = 1");
    let with = |verb: &str| {
        let dump =
            format!("{SHOP} CREATE TRIGGER audit AFTER {verb} ON item FOR EACH ROW SET @n = 1;");
        import(&[log.as_bytes()], &dump).unwrap()
    };
    assert_open(&with("UPDATE"), "trigger audit");
    assert_verdict(&with("DELETE"), Verdict::Held);
}

#[test]
fn ids_that_the_log_has_in_one_order_may_come_in_the_other() {
    let steps = "UPDATE item SET stock = stock - 1 WHERE id = $0; UPDATE item SET stock = stock + 1 WHERE id = $1";
    assert_open(
        &of(&calls(steps, &[&["1", "2"], &["1", "3"]])),
        "the one order",
    );
    assert_verdict(
        &of(&calls(steps, &[&["1", "2"], &["3", "1"]])),
        Verdict::Violated,
    );
}

#[test]
fn two_methods_meet_on_a_row_though_the_log_has_each_on_its_own() {
    let sell =
        "SELECT stock FROM item WHERE id = 1 FOR UPDATE; UPDATE item SET stock = 49 WHERE id = 1";
    let rename = "SELECT stock, note FROM item WHERE id = 2; UPDATE item SET stock = 30, note = 'new' WHERE id = 2";
    let imported = of(&(calls(sell, &[&[]]) + &calls(rename, &[&[]])));
    let pair = super::design(&imported).set("requests", 2).check().unwrap();
    assert_eq!(pair.verdict, Verdict::Violated, "{}", imported.text);
}

#[test]
fn every_row_of_a_read_is_followed() {
    let steps = "SELECT id, stock FROM item WHERE id IN ($0, $1); \
        UPDATE item SET stock = $2 WHERE id = $0; UPDATE item SET stock = $3 WHERE id = $1";
    let text = of(&calls(
        steps,
        &[&["1", "2", "49", "31"], &["3", "1", "29", "50"]],
    ))
    .text;
    assert!(
        text.contains("if = \":each_found_id = :item_id_2\""),
        "{text}"
    );
    assert!(
        text.contains(" + 1 WHERE id = :item_id_2") && text.contains(" - 1 WHERE id = :item_id\""),
        "{text}"
    );
}

#[test]
fn a_read_on_another_connection_of_the_pool_belongs_to_its_write() {
    let imported = of("
        1 SELECT stock FROM item WHERE id = 1\n2 UPDATE item SET stock = 49 WHERE id = 1
        3 SELECT stock FROM item WHERE id = 2\n4 UPDATE item SET stock = 29 WHERE id = 2");
    assert_verdict(&imported, Verdict::Violated);
}

#[test]
fn a_number_that_may_be_given_outright_is_tried_both_ways() {
    let set = |lock: &str, values: &[&[&str]]| {
        let steps = format!(
            "SELECT id, stock FROM item WHERE id = $0 {lock}; UPDATE item SET stock = $1 WHERE id = $0"
        );
        of(&calls(&steps, values))
    };
    let up_and_down: &[&[&str]] = &[&["1", "54"], &["2", "7"], &["1", "20"]];
    let not_in_the_dump: &[&[&str]] = &[&["7", "4"], &["8", "9"]];
    for values in [
        up_and_down,
        not_in_the_dump,
        &[&["1", "7"], &["2", "9"]],
        &[&["1", "7"]],
    ] {
        let imported = set("", values);
        assert_open(&imported, "the new stock");
        assert!(!imported.text.contains("below 0"), "{}", imported.text);
    }
    assert_verdict(&set("FOR UPDATE", up_and_down), Verdict::Held);
    assert_verdict(&set("", &[&["1", "47"], &["1", "40"]]), Verdict::Violated);
}

#[test]
fn requests_for_sibling_rows_meet_or_are_said_not_to() {
    let leave = |lock: &str, doctors: &str, values: &[&[&str]]| {
        let dump = format!(
            "CREATE TABLE shift (id INT PRIMARY KEY); INSERT INTO shift VALUES (1), (2), (3);
            CREATE TABLE doctor (id INT PRIMARY KEY, shift INT, on_call BOOL, KEY (shift));
            INSERT INTO doctor VALUES {doctors};"
        );
        let steps = format!(
            "SELECT id, shift, on_call FROM doctor WHERE id = $0 FOR UPDATE; {lock}\
            SELECT COUNT(*) FROM doctor WHERE shift = $1 AND on_call = 1; UPDATE doctor SET on_call = 0 WHERE id = $0"
        );
        let refused = "1 BEGIN\n1 SELECT id, shift, on_call FROM doctor WHERE id = 2 FOR UPDATE
            1 SELECT COUNT(*) FROM doctor WHERE shift = 1 AND on_call = 1\n1 ROLLBACK";
        let refused = if lock.is_empty() && values.len() > 2 {
            refused
        } else {
            ""
        };
        import(
            &[general_log(&(calls(&steps, values) + refused)).as_bytes()],
            &dump,
        )
        .unwrap()
    };
    let pairs = "(1, 1, 1), (2, 1, 1), (3, 2, 1), (4, 2, 1), (5, 3, 1), (6, 3, 1)";
    let apart: &[&[&str]] = &[&["1", "1"], &["3", "2"], &["5", "3"]];
    assert_verdict(&leave("", pairs, apart), Verdict::Violated);
    assert_open(&leave("", pairs, &apart[..2]), "what the code does");
    assert_open(&leave("", pairs, &apart[..1]), "two rows of doctor");
    assert_open(
        &leave("", "(1, 1, 1), (3, 2, 1)", &apart[..2]),
        "two rows of doctor",
    );
    let lock = "SELECT id FROM shift WHERE id = $1 FOR UPDATE; ";
    assert_verdict(&leave(lock, pairs, apart), Verdict::Held);
}

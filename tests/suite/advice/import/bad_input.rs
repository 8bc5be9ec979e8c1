//! What cannot be imported is named, with its line, and nothing is lost.

use locklab::Verdict;

use super::{check, general_log, import, shipped};
use crate::binary::{locklab_in, read};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, note TEXT); INSERT INTO t VALUES (1, '')";

fn complaint(log: &str, schema: &str) -> String {
    import(&[log.as_bytes()], schema).unwrap_err().to_string()
}

#[test]
fn a_log_that_cannot_be_read_gets_the_line_and_the_cause() {
    let write = general_log("1 SELECT 1\n1 UPDATE t SET note = 'a' WHERE id = 1");
    let cases = [
        ("", TABLE, "it is empty"),
        (
            "\nGET /orders 200\n",
            TABLE,
            "1.log:2: neither this line nor a later one is from",
        ),
        (
            "started\nHibernate: update t set note=? where id=?\n",
            TABLE,
            "1.log:2: this statement's values are not in the log",
        ),
        (
            &write.replace("-03-", "-13-"),
            TABLE,
            "1.log:1: this line's time",
        ),
        (
            &write.replace("'a'", "'a"),
            TABLE,
            "1.log:2: cannot read this SQL",
        ),
        (
            &write,
            "CREATE TABLE other (id INT)",
            "1.log:2: there is no table `t`",
        ),
        (
            &write,
            "-- shop\n\nCREATE TABLE t (id INT, id INT)",
            "schema.sql:3: ",
        ),
        (&write, "", "give the schema"),
        (
            &general_log("1 SELECT note FROM t"),
            TABLE,
            "no request in the log commits a write",
        ),
    ];
    for (log, schema, expected) in cases {
        let complaint = complaint(log, schema);
        assert!(complaint.contains(expected), "{complaint}");
    }
}

#[test]
fn logs_of_different_times_are_not_merged() {
    let (log, monitor) = (
        general_log("1 DELETE FROM t WHERE id = 1"),
        r#"1700000000.000001 [0 a:1] "INCR" "k""#,
    );
    let complaint = import(&[log.as_bytes(), monitor.as_bytes()], TABLE).unwrap_err();
    assert!(
        complaint.to_string().contains("different times"),
        "{complaint}"
    );
}

#[test]
fn a_write_that_is_left_out_is_named_in_the_file() {
    let imported = import(
        &[general_log("1 CALL refund(1)\n1 DELETE FROM t WHERE id = 1").as_bytes()],
        TABLE,
    )
    .unwrap();
    assert!(imported.left_out[0].writes);
    let report = check(&imported);
    assert_eq!(report.verdict, Verdict::Undecided);
    assert!(
        report.unconfirmed[0]
            .text
            .starts_with("`CALL refund(?)` is left out")
    );
}

#[test]
fn the_logs_text_stays_text() {
    let note = r#"'"""\n]\n[[request]] \\ :p0 {id} '' -- '"#;
    let imported = import(
        &[general_log(&format!("1 UPDATE t SET note = {note} WHERE id = 1")).as_bytes()],
        TABLE,
    )
    .unwrap();
    let file: toml::Table = imported.text.parse().unwrap();
    assert_eq!(
        file["request"][0]["steps"][0]["sql"].as_str().unwrap(),
        format!("UPDATE t SET note = {note} WHERE id = 1")
    );
}

#[test]
fn no_file_is_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["wallet.log", "dump.sql"] {
        std::fs::copy(
            shipped(&format!("examples/logs/{name}")),
            folder.path().join(name),
        )
        .unwrap();
    }
    let run = |options: &str| {
        locklab_in(
            folder.path(),
            &format!("import wallet.log --schema dump.sql {options}"),
        )
    };
    assert_eq!(run("--out flow.toml").code, 0);
    let written = read(folder.path(), "flow.toml");
    assert_eq!(run("").stdout, written);
    assert_eq!(run("--json").json()["text"], written);

    std::fs::write(folder.path().join("flow.toml"), "mine").unwrap();
    let refused = run("--out flow.toml");
    assert_eq!(
        (refused.code, read(folder.path(), "flow.toml").as_str()),
        (2, "mine")
    );
    assert!(refused.stderr.contains("exists already"));
}

//! `locklab script`, as a user runs it.

use assert_cmd::Command;

/// The exit code and all that was printed.
fn script(case: &str, options: &[&str]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("case.toml"), case).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_locklab"));
    command
        .current_dir(&folder)
        .args(["script", "case.toml"])
        .args(options);
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

const COUNT: &str = r#"step = [{ on = "A", redis = ["INCR", "n"], expect = "int 1" }]"#;

#[test]
fn it_exits_0_only_if_every_step_agrees() {
    assert_eq!(script(COUNT, &[]).0, 0);
    let shown = "case.toml\n  1  A  INCR n  -> int 1\n          EXPECTED int 2\n\n\
        case.toml DISAGREES at step 1\n0 of 1 case agrees with the models.\n";
    assert_eq!(
        script(&COUNT.replace("int 1", "int 2"), &[]),
        (1, shown.into())
    );
}

#[test]
fn a_case_that_expects_nothing_shows_who_waits() {
    let (code, shown) = script(
        r#"setup = ["CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)"]
        step = [{ on = "A", sql = "BEGIN" }, { on = "A", sql = "DELETE FROM t" }, { on = "B", sql = "DELETE FROM t" }]"#,
        &[],
    );
    assert!(
        code == 0 && shown.contains("B waits behind A") && !shown.contains("agree"),
        "{shown}"
    );
}

#[test]
fn bad_input_exits_2_and_names_its_line() {
    let (code, shown) = script("[[step]]\non = \"A\"\nredis = [\"GEOADD\"]\n", &[]);
    assert!(
        code == 2 && shown.contains("case.toml:3") && shown.contains("GEOADD"),
        "{shown}"
    );
}

#[test]
fn a_statement_that_the_model_cannot_follow_exits_2() {
    let case = r#"database = "postgresql"
        step = [{ on = "A", sql = "SET transaction_timeout = 100" }, { on = "A", sql = "BEGIN" }]"#;
    let (code, shown) = script(case, &[]);
    assert!(code == 2 && shown.contains("step 1 is refused"), "{shown}");
}

#[test]
fn a_named_server_is_never_passed_over_for_the_model() {
    let (code, shown) = script(COUNT, &["--redis", "s3cret"]);
    assert!(
        code == 2 && shown.contains("--engine live") && !shown.contains("s3cret"),
        "{shown}"
    );
}

//! `locklab fix`.

use locklab::fix::Outcome;
use locklab::{Design, Fixes, Fixing, Progress, Verdict};

use crate::binary::{locklab_in, read};

fn fix(design: &Design) -> Fixes {
    design
        .fix(&Fixing {
            seeds: 300,
            fixes_max: 1,
            ..Fixing::default()
        })
        .unwrap()
}

fn rewrites(found: &Fixes) -> Vec<&'static str> {
    let best = found.fixes.first().unwrap_or_else(|| panic!("{found}"));
    best.changes.iter().map(|change| change.rewrite).collect()
}

fn flow(steps: &str) -> Design {
    let text = format!(
        r#"setup = [
          "CREATE TABLE a (id INT PRIMARY KEY, v INT NOT NULL)", "INSERT INTO a VALUES (1, 2), (2, 2)",
          "CREATE TABLE b (id INT AUTO_INCREMENT PRIMARY KEY, a_id INT, who INT, FOREIGN KEY (a_id) REFERENCES a (id))",
        ]
        [[request]]
        name = "r"
        count = 3
        with = {{ x = [1, 2] }}
        steps = [{steps}]"#
    );
    Design::scenario("flow", &text).faults("none")
}

#[test]
fn the_usual_races_get_their_usual_fixes() {
    let read = r#"{ sql = "SELECT v FROM a WHERE id = 1" }"#;
    let write = r#"{ sql = "UPDATE a SET v = :v + 1 WHERE id = 1" }"#;
    let (lock, unlock) = (
        r#"{ lock = "redisson-watchdog", key = "k" }"#,
        r#"{ unlock = "k" }"#,
    );
    let in_transaction =
        |steps: &str| format!(r#"{{ begin = "required" }}, {steps}, {{ commit = true }}"#);
    let cases = [
        (format!("{read}, {write}"), "guarded-write"),
        (in_transaction(&format!("{read}, {write}")), "for-update"),
        (in_transaction(&format!("{lock}, {read}, {write}, {unlock}")), "lock-outside"),
        (format!("{read}, {lock}, {write}, {unlock}"), "lock-first"),
        (format!("{lock}, {read}, {unlock}, {write}"), "unlock-last"),
        (
            r#"{ sql = "SELECT id FROM b WHERE who = :x" }, { refuse_if = ":id IS NOT NULL" }, { sql = "INSERT INTO b (who) VALUES (:x)" }"#.to_owned(),
            "unique-key",
        ),
        (in_transaction(r#"{ sql = "INSERT INTO b (a_id) VALUES (1)" }, { sql = "UPDATE a SET v = v + 1 WHERE id = 1" }"#), "parent-first"),
        (in_transaction(r#"{ sql = "UPDATE a SET v = v + 1 WHERE id = :x" }, { sql = "UPDATE a SET v = v - 1 WHERE id = 3 - :x" }"#), "one-order"),
        (
            in_transaction(
                r#"{ sql = "SELECT COUNT(*) AS c FROM b WHERE a_id = 1" }, { refuse_if = ":c >= 2" }, { sql = "INSERT INTO b (a_id) VALUES (1)" }"#,
            ),
            "lock-row-first",
        ),
    ];
    for (steps, expected) in cases {
        assert_eq!(rewrites(&fix(&flow(&steps))), [expected], "{steps}");
    }
}

#[test]
fn the_broken_examples_are_mended() {
    let cases = [
        ("examples/coupon-lock-outside.toml", "pause", "for-update"),
        ("examples/payment-dedupe.toml", "failover", "unique-key"),
        ("examples/shedlock.toml", "none", "idempotency-key"),
        (
            "examples/flows/script-queue-compensation.toml",
            "crash",
            "skip-redelivery",
        ),
        (
            "tests/data/flows/optimistic-retry-inside.toml",
            "none",
            "propagation",
        ),
        (
            "tests/data/flows/cart-in-any-order.toml",
            "none",
            "one-order",
        ),
    ];
    for (file, faults, expected) in cases {
        let found = fix(&Design::new(file).faults(faults));
        assert!(rewrites(&found).contains(&expected), "{found}");
    }
}

#[test]
fn a_fix_says_which_faults_it_does_not_survive() {
    let found = fix(&Design::new("examples/coupon-lock-inside.toml").faults("none"));
    let needs = found.fixes[0]
        .still_breaks
        .iter()
        .flat_map(|weakness| &weakness.needs);
    assert!(
        needs
            .clone()
            .flatten()
            .any(|fault| ["delay", "pause", "slow"].contains(&fault.name())),
        "{found}"
    );
    assert!(needs.clone().all(|faults| !faults.is_empty()));
}

#[test]
fn a_change_that_holds_by_turning_requests_away_is_no_fix() {
    // A unique key on `who` would keep the limit, by serving one where two may be. Only a run shows this limit.
    let design = flow(
        r#"{ sql = "SELECT COUNT(*) AS c FROM b WHERE who = 7" }, { refuse_if = ":c > IF(:x, 1, 0)" }, { sql = "INSERT INTO b (who) VALUES (7)" }"#,
    );
    let found = fix(&design);
    let unique = found
        .tried
        .iter()
        .find(|attempt| attempt.change.rewrite == "unique-key")
        .unwrap();
    assert!(
        unique
            .outcome
            .ends_with("request 2 is refused, where now it is served"),
        "{found}"
    );
    assert_eq!(
        Design::scenario("fixed", &found.fixes[0].text)
            .faults("none")
            .seeds(200)
            .check()
            .unwrap()
            .verdict,
        Verdict::Held
    );
}

#[test]
fn a_search_that_is_stopped_is_cut_short() {
    let progress = Progress::new();
    progress.stop();
    let found = Design::new("examples/coupon-lock-inside.toml").fix(&Fixing {
        progress: &progress,
        ..Fixing::default()
    });
    assert_eq!(found.unwrap().outcome, Outcome::CutShort);
}

const COUNTER: &str = r#"# The counter.
setup = ["CREATE TABLE t (n INT)", "INSERT INTO t VALUES (0)"]

[[request]]
name = "add"
count = 2
steps = [ # as in the service
  { begin = "required" },
  # Keeps others out.
  { lock = "redisson-watchdog", key = "t" }, # or so we thought
  { sql = "SELECT n AS seen FROM t" },
  { sql = "UPDATE t SET n = :seen + 1" },
  { unlock = "t" }, # in a finally
  { commit = true },
]
"#;

#[test]
fn the_command_keeps_comments_and_line_ends_and_never_overwrites() {
    let folder = tempfile::tempdir().unwrap();
    let run = |line: &str| {
        locklab_in(
            folder.path(),
            &format!("fix {line} --faults none --seeds 100"),
        )
    };
    std::fs::write(folder.path().join("a.toml"), COUNTER.replace('\n', "\r\n")).unwrap();
    assert_eq!(run("a.toml --out b.toml").code, 0);
    let mut expected: Vec<_> = COUNTER.lines().collect();
    expected[7..10].rotate_left(1);
    expected.swap(12, 13);
    assert_eq!(
        read(folder.path(), "b.toml"),
        expected.join("\r\n") + "\r\n"
    );

    assert_eq!(run("b.toml --out a.toml").code, 2);
    assert_eq!(read(folder.path(), "a.toml"), COUNTER.replace('\n', "\r\n"));
    let sound = run("b.toml --json");
    assert_eq!(
        (sound.code, sound.json()["outcome"].as_str()),
        (0, Some("nothing-broken"))
    );
    assert_eq!(run("first-come").code, 2);
}

#[test]
fn with_no_fix_it_says_what_it_tried_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let hopeless =
        format!("{COUNTER}[[invariant]]\nname = 'three'\nfinally = '(SELECT n FROM t) = 3'");
    std::fs::write(folder.path().join("a.toml"), hopeless).unwrap();
    let output = locklab_in(
        folder.path(),
        "fix a.toml --faults none --seeds 100 --out b.toml",
    );
    assert_eq!(output.code, 1);
    assert!(
        output.stdout.contains("read t FOR UPDATE") && output.stdout.contains("still breaks three"),
        "{}",
        output.stdout
    );
    assert!(!folder.path().join("b.toml").exists());
}

#[test]
fn steps_that_are_written_as_tables_are_fixed_too() {
    let text = "setup = ['CREATE TABLE t (n INT)', 'INSERT INTO t VALUES (0)']\n[[request]]\nname = 'add'\ncount = 2\n\
        # First\n[[request.steps]]\nsql = 'SELECT n AS seen FROM t' # plain\n[[request.steps]]\nsql = 'UPDATE t SET n = :seen + 1'\n";
    let found = fix(&Design::scenario("tables", text).faults("none"));
    assert!(
        found.fixes[0].text.contains("# First") && found.fixes[0].text.contains("# plain"),
        "{found}"
    );
}

//! Where PostgreSQL can differ from its model's plain course, the search tries that too, or the verdict says so.

use locklab::{Design, Report, Verdict};

fn design(setup: &str, steps: &[&str], more: &str) -> Design {
    let steps = Vec::from_iter(steps.iter().map(|sql| format!(r#"{{ sql = "{sql}" }}"#)));
    let text = format!(
        r#"setup = ["""{setup}"""]
        request = [{{ name = "go", count = 3, steps = [{}] }}]
        {more}"#,
        steps.join(", ")
    );
    let design = Design::scenario("flow", &text).faults("none");
    design.set("database", "postgresql")
}

/// A flow that is sound whatever its second statement gives.
fn with_statement(names: [&str; 2], sql: &str) -> Report {
    let [one, other] = names;
    let setup = format!(
        "CREATE TABLE tally (n int); INSERT INTO tally VALUES (0);
        CREATE TABLE t (id int PRIMARY KEY, name text, n int); INSERT INTO t VALUES (1, '{one}', 1), (2, '{other}', 0)"
    );
    let design = design(&setup, &["UPDATE tally SET n = n + 1", sql], "");
    let report = design.property("progress").seeds(16).check().unwrap();
    assert_eq!(report.verdict, Verdict::Held, "{report}");
    report
}

fn names(report: &Report, words: &str) -> bool {
    assert!(report.caveats.len() <= 1, "{report}");
    report.caveats.iter().any(|caveat| caveat.contains(words))
}

#[test]
fn the_collation_is_named_if_these_texts_could_sort_otherwise() {
    for (texts, is_named) in [
        (["apple", "Banana"], true),
        (["Apple", "apple"], true),
        (["a-c", "ab"], true),
        (["a-b", "a_b"], true),
        (["éclair", "fig"], true),
        (["Apple", "banana"], false),
        (["seat-10", "seat-9"], false),
        (["José 1", "José 2"], false),
        (["ann", "ann@example.com"], false),
    ] {
        let report = with_statement(texts, "SELECT id FROM t ORDER BY name LIMIT 1");
        assert_eq!(names(&report, "en_US"), is_named, "{texts:?}");
    }
}

#[test]
fn the_collation_is_named_only_if_their_order_is_used() {
    for (sql, is_named) in [
        ("SELECT id FROM t WHERE name < 'b'", true),
        ("SELECT id FROM t WHERE name < ANY(ARRAY['b'])", true),
        ("SELECT max(name) AS most FROM t", true),
        ("SELECT least(name, 'a') AS low FROM t", true),
        ("SELECT array_agg(id ORDER BY name) AS ids FROM t", true),
        ("SELECT id FROM t WHERE name <> 'b'", false),
        ("SELECT id FROM t ORDER BY n, name", false),
        ("SELECT count(DISTINCT name) AS c FROM t", false),
    ] {
        let report = with_statement(["apple", "Banana"], sql);
        assert_eq!(names(&report, "en_US"), is_named, "{sql}");
    }
}

#[test]
fn the_order_of_conditions_is_named_if_a_plan_decides_what_they_do() {
    for (sql, is_named) in [
        ("SELECT id FROM t WHERE n = 1 AND TRY(id)", true),
        ("SELECT id FROM t WHERE TRY(id) ORDER BY id LIMIT 1", true),
        (
            "SELECT id FROM (SELECT id FROM t WHERE n = 1) s WHERE TRY(id)",
            true,
        ),
        (
            "SELECT id FROM (SELECT id, TRY(id) AS got FROM t) s WHERE got LIMIT 1",
            true,
        ),
        ("SELECT id FROM t WHERE n <> 0 AND id / n = 1", true),
        ("SELECT id FROM t WHERE id = 3 AND n = (SELECT 1 / 0)", true),
        ("SELECT TRY(1) AS got", false),
        ("SELECT id FROM t WHERE TRY(id) LIMIT 1", false),
        ("SELECT TRY(id) AS got FROM t WHERE n = 1 AND id = 1", false),
        (
            "SELECT id FROM t WHERE CASE WHEN n = 1 THEN TRY(id) END",
            false,
        ),
        (
            "SELECT id FROM (SELECT id FROM t WHERE n = 1 LIMIT 5) s WHERE TRY(id)",
            false,
        ),
        (
            "SELECT id FROM t WHERE id = 1 AND n - 1 >= 0 AND clock_timestamp() >= now()",
            false,
        ),
    ] {
        let sql = sql.replace("TRY", "pg_try_advisory_xact_lock");
        let report = with_statement(["a", "b"], &sql);
        assert_eq!(names(&report, "where it is written"), is_named, "{sql}");
    }
}

#[test]
fn new_rows_can_come_first() {
    let check = |order: &str| {
        let setup =
            "CREATE TABLE job (id serial PRIMARY KEY, is_done boolean NOT NULL DEFAULT false);
            INSERT INTO job DEFAULT VALUES";
        let take = format!(
            "WITH next AS (SELECT id FROM job WHERE NOT is_done {order} LIMIT 1 FOR UPDATE SKIP LOCKED) \
             UPDATE job SET is_done = true FROM next WHERE job.id = next.id"
        );
        let fair = r#"invariant = [{ name = "fair", finally = "(SELECT is_done FROM job WHERE id = 1)" }]"#;
        let design = design(setup, &["INSERT INTO job DEFAULT VALUES", &take], fair);
        design.property("fair").seeds(100).check().unwrap()
    };
    let unordered = check("");
    assert_eq!(unordered.verdict, Verdict::Violated);
    assert!(
        unordered.to_string().contains("space of dead rows"),
        "{unordered}"
    );
    assert!(check("ORDER BY id").violation().is_none());
}

#[test]
fn any_row_will_do_where_a_flow_asks_for_any() {
    let text = r#"setup = ["CREATE TABLE seat (id int PRIMARY KEY, owner int)", "INSERT INTO seat VALUES (1, NULL), (2, NULL), (3, NULL)"]
        [[request]]
        name = "swap"
        count = 3
        steps = [
          { begin = "required" },
          { sql = "SELECT pg_advisory_xact_lock(1)" },
          { sql = "INSERT INTO seat VALUES (10 + :n, NULL)" },
          { sql = "SELECT id AS seat FROM seat WHERE owner IS NULL LIMIT 1" },
          { sql = "UPDATE seat SET owner = :n WHERE id = :seat" },
          { commit = true },
        ]"#;
    let design = Design::scenario("flow", text).set("database", "postgresql");
    let report = design.faults("none").seeds(100).check().unwrap();
    assert_eq!(report.verdict, Verdict::Held, "{report}");
}

#[test]
fn a_session_lock_that_goes_astray_names_the_setting() {
    let steps = [
        "SELECT pg_advisory_lock(7)",
        "SELECT count(*) AS c FROM entry",
        "INSERT INTO entry SELECT 1 WHERE :c = 0",
        "SELECT pg_advisory_unlock(7)",
    ];
    let once = r#"invariant = [{ name = "once", always = "(SELECT count(*) FROM entry) <= 1" }]"#;
    let flow = |steps: &[&str]| design("CREATE TABLE entry (n int)", steps, once).seeds(500);
    let hints = |design: Design, property: &str| {
        let report = design.property(property).check().unwrap();
        assert_eq!(report.verdict, Verdict::Violated);
        report
            .to_string()
            .contains(r#"set database-connection = "per-request""#)
    };
    assert!(hints(flow(&steps), "once"));
    assert!(hints(flow(&steps), "progress"));

    let kept = |steps: &[&str]| flow(steps).set("database-connection", "per-request");
    assert!(kept(&steps).check().unwrap().violation().is_none());
    assert!(!hints(kept(&steps[..3]), "progress"));
}

#[test]
fn rows_that_tie_in_a_descending_order_can_come_in_reverse() {
    for (direction, is_reversed) in [("DESC", true), ("ASC", false)] {
        let text = format!(
            r#"setup = ["CREATE TABLE job (id int PRIMARY KEY, rank int)", "CREATE INDEX ON job (rank)",
                "INSERT INTO job VALUES (1, 0), (2, 0)", "CREATE TABLE taken (id int)"]
            settings = {{ database = "postgresql" }}
            invariant = [{{ name = "oldest", always = "NOT EXISTS (SELECT 1 FROM taken WHERE id = 2)" }}]
            [[request]]
            name = "take"
            count = 2
            steps = [
              {{ sql = "SELECT id FROM job ORDER BY rank {direction} LIMIT 1 FOR UPDATE" }},
              {{ sql = "INSERT INTO taken VALUES (:id)" }},
            ]"#
        );
        let report = Design::scenario("flow", &text)
            .faults("none")
            .seeds(64)
            .check()
            .unwrap();
        assert_eq!(report.verdict == Verdict::Violated, is_reversed, "{report}");
    }
}

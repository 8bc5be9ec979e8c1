//! A flow's picture shows how far each lock and each transaction reaches.

use locklab::{Design, Importing};

/// For each step of a page's pictures: its verb, and the bars beside it.
fn bars(page: &str) -> Vec<(String, usize, usize)> {
    let pictures = page.split("<figure class=\"flow\">").skip(1);
    let rows =
        pictures.flat_map(|rest| rest.split("</figure>").next().unwrap().split("<li").skip(1));
    let row = |row: &str| {
        let verb = row.split_once("<b>").unwrap().1.split('<').next().unwrap();
        let count = |class| row.matches(&format!("class=\"{class}\"")).count();
        (verb.to_owned(), count("holds"), count("open"))
    };
    rows.map(row).collect()
}

#[test]
fn an_early_exit_ends_no_bar_and_async_work_is_outside_them_all() {
    let file = "\u{feff}[[Request]]\r\n".to_owned()
        + r#"name = "claim"
        count = 2
        Steps = [
          { begin = "required" },
          { LOCK = "redisson-watchdog", key = "k" },
          { if = ":n = 1", then = [{ unlock = "k" }, { return = true }] },
          { async = [{ work = "1ms" }] },
          { unlock = "k" },
          { commit = true },
          { work = "1ms" },
        ]"#;
    let design = Design::scenario("flow.toml", &file).faults("none").seeds(5);
    let page = design.check().unwrap().html(&design).unwrap();
    let expected = [
        ("begin", 0, 1),
        ("lock", 1, 1),
        ("if", 1, 1),
        ("unlock", 1, 1),
        ("return", 0, 1),
        ("async", 1, 1),
        ("work", 0, 0),
        ("unlock", 1, 1),
        ("commit", 0, 1),
        ("work", 0, 0),
    ];
    assert_eq!(
        bars(&page),
        expected.map(|(verb, locks, open)| (verb.to_owned(), locks, open))
    );
}

#[test]
fn an_import_has_a_picture_of_each_kind() {
    let importing = Importing::new("examples/logs/wallet.log", "examples/logs/dump.sql");
    let imported = importing.import().unwrap();
    let page = imported.html().unwrap();
    assert_eq!(
        page.matches("<figure class=\"flow\">").count(),
        imported.kinds.len()
    );
    assert!(bars(&page).contains(&("sql".to_owned(), 0, 1)), "{page}");
}

#[test]
fn a_fix_is_drawn_before_and_after_with_the_moved_steps_marked() {
    let design = Design::new("examples/coupon-lock-inside.toml").faults("none");
    let fixing = locklab::Fixing {
        seeds: 100,
        fixes_max: 1,
        ..Default::default()
    };
    let page = design.fix(&fixing).unwrap().html(&design).unwrap();
    let (before, after) = page.split_once("<h3>After</h3>").unwrap();
    assert!(
        bars(before).contains(&("commit".to_owned(), 0, 1)),
        "{page}"
    );
    assert!(bars(after).contains(&("commit".to_owned(), 1, 1)), "{page}");
    for version in [before, after] {
        assert_eq!(
            version.matches("<li class=\"changed\"").count(),
            2,
            "{page}"
        );
    }
}

#[test]
fn a_page_marks_the_lines_of_its_story_and_says_what_each_invariant_is() {
    let page = |name: &str| {
        let design = Design::new(&format!("examples/coupon-lock-{name}.toml"))
            .faults("none")
            .seeds(200);
        design.check().unwrap().html(&design).unwrap()
    };
    let (broken, text) = (
        page("inside"),
        include_str!("../../../examples/coupon-lock-inside.toml"),
    );
    let read = text
        .lines()
        .position(|line| line.contains("SELECT issued, quota"))
        .unwrap()
        + 1;
    assert!(broken.contains(&format!(">coupon-lock-inside.toml:{read}<")));
    assert!(broken.contains(&format!("<li class=\"told cause\" data-line=\"{read}\"")));
    let held = page("outside");
    assert!(
        held.contains("After every commit: (SELECT COUNT(*) FROM claim)")
            && !held.contains("<li class=\"told")
    );
}

#[test]
fn catch_blocks_keep_the_order_of_the_file() {
    let text = r#"
        setup = ["CREATE TABLE t (id INT PRIMARY KEY)"]
        [[request]]
        name = "save"
        count = 2
        steps = [
          { try = [{ sql = "INSERT INTO t VALUES (1)" }], catch = { duplicate-key = [], any = [], deadlock = [] } },
        ]"#;
    let design = Design::scenario("save.toml", text).faults("none").seeds(20);
    let page = design.check().unwrap().html(&design).unwrap();
    let kinds = page
        .split("<b>catch</b> <code>")
        .skip(1)
        .map(|rest| rest.split_once('<').unwrap().0);
    assert_eq!(Vec::from_iter(kinds), ["duplicate-key", "any", "deadlock"]);
}

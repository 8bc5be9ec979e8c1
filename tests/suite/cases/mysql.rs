//! The MySQL model against what a real server did.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use locklab::script::CaseError;
use locklab::script::mysql::{Case, Seen, describe};
use locklab::{Design, Exploring};
use locklab_sim::Choices;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/mysql")
}

fn read(path: &Path) -> Result<Case, CaseError> {
    Case::parse(&fs::read_to_string(path).unwrap())
}

fn unmet(case: &Case, seen: &[Seen]) -> Option<String> {
    let lines = case
        .judge(seen)
        .into_iter()
        .filter(|line| !line.judged || !line.unmet.is_empty());
    let lines: Vec<_> = lines.map(|line| format!("\n  {line:?}")).collect();
    (!lines.is_empty()).then(|| lines.concat())
}

#[test]
fn every_recorded_case_agrees() {
    let mut paths: Vec<_> = fs::read_dir(folder())
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    paths.retain(|path| path.is_file());
    paths.sort();
    assert!(paths.len() >= 90);
    let failures: Vec<_> = (paths.iter())
        .filter_map(|path| {
            let played = read(path).and_then(|case| {
                Ok(unmet(
                    &case,
                    &case.play_on(&mut case.model(Choices::plain()))?,
                ))
            });
            let problem = played.unwrap_or_else(|error| Some(error.message))?;
            Some(format!("{}: {problem}", path.display()))
        })
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_recorded_plan_is_among_the_choices() {
    let paths: Vec<_> = fs::read_dir(folder().join("plans"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(paths.len() >= 2);
    for path in paths {
        let case = read(&path).unwrap();
        assert_eq!(
            unmet(&case, &case.play().unwrap()),
            None,
            "{}",
            path.display()
        );
        let plain = case.play_on(&mut case.model(Choices::plain()));
        assert!(
            plain.is_err() || unmet(&case, &plain.unwrap()).is_some(),
            "{}",
            path.display()
        );
    }
}

/// Every way in which a race ends, over many seeds.
fn outcomes(race: &str, decide: impl Fn(&[Seen]) -> Vec<String>) -> BTreeSet<String> {
    let case = read(&folder().join(format!("races/{race}.toml"))).unwrap();
    let play = |seed| {
        case.play_on(&mut case.model(Choices::seeded(seed)))
            .unwrap()
    };
    (0..200)
        .map(|seed| decide(&play(seed)).join(", "))
        .collect()
}

fn wakes(seen: &[Seen]) -> Vec<String> {
    let wakes = seen.iter().flat_map(|step| &step.wakes);
    wakes
        .map(|(on, reply)| format!("{on} {}", describe(Some(reply))))
        .collect()
}

/// An intersection is the plan that locks the row's entry in both indexes.
#[test]
fn an_intersection_keeps_only_the_entries_of_its_rows() {
    let probes = |seen: &[Seen]| {
        seen[3..]
            .iter()
            .map(|step| describe(step.reply.as_ref()))
            .collect()
    };
    let all = outcomes("intersection-gives-back-its-last-entry", probes);
    let of_intersections = all
        .iter()
        .filter(|one| one.ends_with("error 3572, error 3572"));
    assert_eq!(
        Vec::from_iter(of_intersections),
        ["rows [[40],[45]], error 3572, error 3572"],
        "{all:?}"
    );
}

#[test]
fn either_of_two_equal_waiters_can_lose_the_deadlock() {
    for race in [
        "dup-three-way-rollback-equal-weights",
        "dup-three-way-delete-equal-weights",
    ] {
        let recorded = ["B ok 1, C error 1213", "B error 1213, C ok 1"];
        assert_eq!(
            outcomes(race, wakes),
            recorded.map(String::from).into(),
            "{race}"
        );
    }
}

#[test]
fn waiters_on_a_lock_table_meet_a_duplicate_or_a_deadlock() {
    for race in [
        "dup-lock-table-release",
        "dup-lock-table-release-purge-held",
    ] {
        let recorded = [
            "B ok 1, C error 1062",
            "B error 1062, C ok 1",
            "B ok 1, C error 1213",
            "B error 1213, C ok 1",
        ];
        assert_eq!(
            outcomes(race, wakes),
            recorded.map(String::from).into(),
            "{race}"
        );
    }
}

#[test]
fn purge_decides_whether_an_insert_beside_a_deleted_row_waits() {
    let recorded = ["", "B ok 1"];
    assert_eq!(
        outcomes("gap-deleted-row-purge-race", wakes),
        recorded.map(String::from).into()
    );
}

const CONTENDED: &str = r#"
setup = ["CREATE TABLE stock (id INT PRIMARY KEY, qty INT)", "INSERT INTO stock VALUES (7, 1)"]
step = [
  { on = "A", sql = "BEGIN" },
  { on = "A", sql = "DELETE FROM stock WHERE id = 7" },
  { on = "B", sql = "UPDATE stock SET qty = 2 WHERE id = 7" },
  { on = "A", sql = "ROLLBACK" },
]"#;

#[test]
fn a_case_without_expectations_tells_who_waits_for_what() {
    let case = Case::parse(CONTENDED).unwrap();
    let lines = case.judge(&case.play().unwrap());
    assert!(lines.iter().all(|line| !line.judged));
    assert_eq!(
        lines[2].effects,
        ["B waits behind A for an exclusive lock on 7 in stock.PRIMARY"]
    );
    assert_eq!(lines[3].effects, ["B wakes with ok 1"]);
}

#[test]
fn wrong_expectations_are_unmet() {
    for (expecting, wanted) in [
        (r#"expect = "ok 1", wakes = { B = "ok 1" }"#, "ok 1"),
        (r#"expect = "ok 0""#, "B stays blocked"),
        (r#"wakes = { B = "error 1213" }"#, "B wakes with error 1213"),
    ] {
        let text = CONTENDED.replace(r#""ROLLBACK""#, &format!(r#""ROLLBACK", {expecting}"#));
        let case = Case::parse(&text).unwrap();
        assert_eq!(case.judge(&case.play().unwrap())[3].unmet, [wanted]);
    }
}

#[test]
fn a_faulty_case_is_refused_at_the_fault() {
    for (from, to, cause) in [
        ("SET qty", "SET qyt", "the nearest is `qty`"),
        ("VALUES (7, 1)", "VALUES (7, 1), (7, 2)", "duplicate key"),
        ("id = 7", "id = ?", "placeholders"),
        ("on = \"B\"", "no = \"B\"", "unknown field `no`"),
    ] {
        let text = CONTENDED.replace(from, to);
        let error = Case::parse(&text).err().unwrap();
        assert!(error.message.contains(cause), "{error}");
        let line = text[..error.span.as_ref().unwrap().start].lines().count();
        assert!(text.lines().nth(line - 1).unwrap().contains(to), "{error}");
    }
}

fn flow(name: &str) -> Design {
    let text = fs::read_to_string(folder().join(format!("flows/{name}.toml")));
    Design::scenario(name, &text.unwrap())
}

#[test]
fn a_locking_follower_skips_an_id_that_is_drawn_but_not_yet_written() {
    let design = flow("follower-skips-late-commit-for-update");
    let design = (design.faults("none").property("none-passed-over"))
        .set("count.append", 2)
        .set("count.follow", 1);
    let search = Exploring {
        seeds: 0,
        ..Exploring::default()
    };
    assert!(design.check().unwrap().violation().is_some());
    assert!(
        design
            .explore_within(&search)
            .unwrap()
            .violation()
            .is_some()
    );
}

#[test]
fn a_flow_that_costs_without_bound_is_refused() {
    for (name, cause) in [("sql-double", "1 MiB"), ("sql-cross", "10 million steps")] {
        let error = flow(name).check().err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

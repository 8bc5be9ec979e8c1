//! Wrong and damaged files: an error with its line and its cause, never a panic or a hang.

use locklab::{Counterexample, Design, Sampling};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::scenario_files::OUTSIDE;
use crate::binary::locklab_in;

fn complaint(text: &str) -> String {
    let checked = Design::scenario("f.toml", text)
        .faults("none")
        .seeds(1)
        .check();
    checked
        .map(|report| report.verdict)
        .unwrap_err()
        .to_string()
}

#[test]
fn each_mistake_is_reported_with_its_line_and_its_cause() {
    const REFUSAL: &str = r#"{ refuse_if = ":issued >= :quota" }"#;
    #[rustfmt::skip]
    let mistakes = [
        ("about =", "abuot =", 1, "unknown key `abuot`"),
        ("INTO coupon VALUES", "INTO cupon VALUES", 5, "`coupon`"),
        ("instances = 2", "instance = 2", 9, "Did you mean \"instances\""),
        ("instances = 2", "instances = -1", 9, "expected a whole number"),
        ("instances = 2", "placement = 'inside'", 9, "would ignore the setting placement"),
        ("instances = 2", "lease = '1s'", 9, "would be ignored"),
        ("count = 6", "count = 9999999999999", 13, "0 to 100000"),
        ("[1] }", "[] }", 14, "one or more values"),
        ("{ coupon = [1] }", "{ coupon = [1], n = [1] }", 14, "already a variable"),
        ("\"redisson\"", "\"redison\"", 16, "Did you mean \"redisson\""),
        ("key = \"coupon:{coupon}\"", "key = \"coupon:{cupon}\"", 16, "`cupon`"),
        ("\"2s\"", "2", 16, "with its unit"),
        (", lease = \"5s\"", "", 16, "redisson-watchdog"),
        ("  { unlock = \"coupon:{coupon}\" },\n", "", 16, "no `unlock`"),
        ("\"required\"", "\"requried\"", 17, "Did you mean \"required\""),
        ("  { commit = true },\n", "", 17, "no `{ commit = true }`"),
        ("SELECT issued,", "SELECT isued,", 18, "`issued`"),
        ("id = :coupon", "id = '{coupon}'", 18, "written :coupon"),
        ("id = :coupon", "id = #{coupon}", 18, "written :coupon"),
        (REFUSAL, "{ redis = ['GET', ':n'] }", 19, "written {n}"),
        ("count = 6", "count = 6\u{a0}", 13, "U+00A0"),
        ("count = 6", "", 11, "missing key `count`"),
        ("\"INSERT INTO coupon VALUES (1, 0, 3)\"", "'''DELETE FROM coupon;\n\nDELETE FROM nothing;'''", 7, "`nothing`"),
        ("id = :coupon", "id = ?", 18, "give each ? a name"),
        ("id = :coupon", "id = :issued", 18, "no earlier step sets the variable `issued`"),
        ("id = :coupon", "MATCH (id) AGAINST ('x')", 18, "outside the SQL subset"),
        ("SELECT issued,", "SELECT issued + 0,", 19, "with AS"),
        (":issued >= :quota", "issued >= :quota", 19, "`:issued`"),
        (":issued >= :quota", ":changed = 0", 19, "A write sets it"),
        (":issued >= :quota", "(SELECT COUNT(*) FROM claim) > 3", 19, "in an `sql` step first"),
        (REFUSAL, "{ refuse = '1' }", 19, "unknown key `refuse`"),
        (REFUSAL, "{ sql = 'SELECT 1', work = '1s' }", 19, "does not take `work`"),
        (REFUSAL, "{ if = '1' }", 19, "needs one of these keys"),
        (REFUSAL, "{ sql = 'COMMIT' }", 19, "`begin` and `commit` steps"),
        (REFUSAL, "{ redis = ['GEOADD', 'k'] }", 19, "does not support"),
        (REFUSAL, "{ redis = ['INCR k'] }", 19, "word by word"),
        (REFUSAL, "{ redis = ['SET', 'k'] }", 19, "wrong number of arguments"),
        (REFUSAL, "{ work = '9ms..1ms' }", 19, "shorter duration first"),
        ("(coupon_id, user_id) VALUES (:coupon, :n)", "(coupon_id) VALUES (:coupon)", 20, "no default"),
        ("{ begin = \"required\" }", "{ work = '0s' }", 22, "matches no `begin`"),
        ("commit = true", "commit = false", 22, "To roll back"),
        ("unlock = \"coupon:{coupon}\"", "unlock = \"coupon:1\"", 23, "held here: coupon:{coupon}"),
        ("\"quota\"", "\"progress\"", 27, "built-in property"),
        ("FROM claim) <=", "FROM claim) + :n <=", 28, "no variable :n"),
        (REFUSAL, "{ for_each = 'lines', do = [] }", 19, "no earlier step has `rows"),
        (REFUSAL, "{ if = '1', then = [\n{ try = [\n{ sql = 'SELECT x FROM claim' }], finally = [] }] }", 21, "`x`"),
        (REFUSAL, "{ try = [], catch = { duplicate = [] } }", 19, "no step throws an error of this kind"),
        (REFUSAL, "{ retry = 3, do = [] }", 19, "`retry` needs `on"),
        (REFUSAL, "{ retry = 10001, until = '1', do = [] }", 19, "1 to 10000"),
        (REFUSAL, "{ call = 'nothing' }", 19, "no [[method]]"),
        (REFUSAL, "{ rethrow = true }", 19, "stands in a `catch`"),
        (REFUSAL, "{ async = [{ unlock = 'coupons' }] }", 19, "no lock of its thread"),
        (REFUSAL, "{ async = [{ after_commit = [] }] }", 19, "between `begin` and `commit`"),
        (REFUSAL, "{ sql = 'SELECT 1', deferred = true }", 19, "are for a write"),
        (REFUSAL, "{ sql = 'SELECT COUNT(*) FROM coupon', entity = true }", 19, "plain columns from one table"),
        (REFUSAL, "{ sql = 'SELECT id FROM coupon', refresh = true }", 19, "with `entity = true`"),
        (REFUSAL, "{ publish = 'mail', wait = '2s' }", 19, "true, false"),
        (REFUSAL, "{ lua = 'return (' }", 19, "line 1 of the script"),
        (REFUSAL, "{ lua = 'while true do end' }", 19, "script"),
        (REFUSAL, "{ lua_file = 'a.lua' }", 19, "opened by its path"),
        (REFUSAL, "{ redis = ['GET', '{ttl + 1}'] }", 19, "`ttl`"),
        ("FROM claim) <=", "FROM claim) + REDIS('INCR', 'k') <=", 28, "only reads"),
        ("FROM claim) <=", "FROM claim) + REQUESTS('clam', 'failed') <=", 28, "Did you mean \"claim\""),
        ("about =", "tolerate = ['no-deadlocks']\nabout =", 1, "Did you mean \"no-deadlock\""),
        ("\"issued-matches-claims\"", "\"quota\"", 31, "used twice"),
    ];
    for (right, wrong, line, cause) in mistakes {
        assert!(OUTSIDE.contains(right), "{right}");
        let complaint = complaint(&OUTSIDE.replacen(right, wrong, 1));
        let is_right =
            complaint.starts_with(&format!("f.toml:{line}: ")) && complaint.contains(cause);
        assert!(is_right, "{wrong}: {complaint}");
    }
}

#[test]
fn the_command_shows_the_line_and_exits_2() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("f.toml"),
        OUTSIDE.replace(":n)", ":user)"),
    )
    .unwrap();
    for command in ["check", "explore", "compare", "tune"] {
        let output = locklab_in(folder.path(), &format!("{command} f.toml"));
        assert_eq!((output.code, output.stdout.as_str()), (2, ""));
        assert!(output.stderr.contains("f.toml:20") && output.stderr.contains("INSERT INTO claim"));
    }
    assert!(
        locklab_in(folder.path(), "check g.toml")
            .stderr
            .contains("cannot read g.toml")
    );
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let with_steps =
        |steps: String| format!("[[request]]\nname = 'r'\ncount = 1\nsteps = [{steps}]");
    let kind =
        |nth| format!("[[request]]\nname = 'r{nth}'\ncount = 60000\nsteps = [{{ work = '1s' }}]\n");
    let nested = format!(
        "{{ refuse_if = '{}1{}' }}",
        "(".repeat(5000),
        ")".repeat(5000)
    );
    for (text, cause) in [
        (String::new(), "there is no [[request]]"),
        (
            with_steps("{ work = '1ms' },".repeat(1001)),
            "at most 1000 steps",
        ),
        (
            with_steps("{ begin = 'nested' },".repeat(17)),
            "at most 16 deep",
        ),
        (with_steps(nested), "nested too deeply"),
        (
            with_steps("{ work = '31days' }".to_owned()),
            "at most 30 days",
        ),
        ((0..2).map(kind).collect(), "add up to 120000 requests"),
        ((0..201).map(kind).collect(), "at most 200 kinds"),
        (
            OUTSIDE.replace("count = 6", "count = 0"),
            "add up to 0 requests",
        ),
        (format!("about = {}", "[".repeat(100_000)), "f.toml:1: "),
        ("#".repeat(2 << 20), "limit of 1 MiB"),
    ] {
        let complaint = complaint(&text);
        assert!(complaint.contains(cause), "{cause}: {complaint}");
    }
}

/// Each edit puts something in place of a word, a sign or a line.
fn damaged(original: String) -> impl Strategy<Value = String> {
    let pieces = [
        "",
        "0",
        "-1",
        "1",
        "7",
        "99999999999999999999",
        "4294967295",
        "1e308",
        "NULL",
        "\"",
        "{",
        "}",
        "[",
        ",",
        "\n",
        "\u{0}",
        "한",
        ":n",
        "{n}",
        "commit",
        "unlock",
        "none",
        "30days",
        "(",
        "OR",
        "null",
    ];
    let edit = (
        any::<prop::sample::Index>(),
        prop::sample::select(pieces.to_vec()),
        0..4,
    );
    prop::collection::vec(edit, 1..3).prop_map(move |edits| {
        edits
            .into_iter()
            .fold(original.clone(), |text, (place, piece, manner)| {
                let is_a_sign = |c: char| !c.is_alphanumeric();
                let mut parts: Vec<&str> = match manner {
                    0 => text.split_inclusive('\n').collect(),
                    _ => text
                        .split_inclusive(is_a_sign)
                        .filter(|part| !part.is_empty())
                        .collect(),
                };
                let nth = place.index(parts.len());
                let sign = parts[nth].trim_start_matches(char::is_alphanumeric);
                match manner {
                    0 => parts.swap(nth, nth.saturating_sub(1 + piece.len())),
                    1 => parts[nth] = piece,
                    _ => drop(parts.splice(nth..=nth, [piece, sign])),
                }
                parts.concat()
            })
    })
}

fn saved_counterexample() -> String {
    let design = Design::scenario("f.toml", OUTSIDE)
        .faults("pause")
        .property("mutual-exclusion");
    let report = design
        .sample(&Sampling {
            stop_early: true,
            ..Sampling::of(0..200)
        })
        .unwrap();
    serde_json::to_string_pretty(&report.violation().unwrap().counterexample).unwrap()
}

proptest! {
    #![proptest_config(Config {
        cases: 600,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_damaged_scenario_is_refused_or_runs(
        text in prop_oneof![
            damaged(OUTSIDE.to_owned()),
            damaged(include_str!("../../../examples/payment-dedupe.toml").to_owned()),
            damaged(include_str!("pasted.toml").to_owned()),
        ]
    ) {
        match Design::scenario("f.toml", &text).sample(&Sampling { stories: false, ..Sampling::of(0..1) }) {
            Ok(report) => prop_assert!(report.problems.is_empty(), "{:?}", report.problems),
            Err(error) => prop_assert!(error.to_string().starts_with("f.toml:"), "{error}"),
        }
    }

    #[test]
    fn a_damaged_counterexample_is_refused_or_replays(text in damaged(saved_counterexample())) {
        match Counterexample::from_json(&text) {
            Ok(saved) => prop_assert!(saved.replay().to_string().starts_with("Saved story")),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}

//! `one-at-a-time`: the property that needs no invariant.

use locklab::{Design, Report, Verdict};

const TABLES: &str = r#"setup = [
  "CREATE TABLE stock (id INT PRIMARY KEY, units INT NOT NULL, held_until BIGINT NOT NULL)",
  "CREATE TABLE sale (id INT AUTO_INCREMENT PRIMARY KEY, buyer INT, at DATETIME(6), millis BIGINT, code CHAR(36))",
  "CREATE TABLE line (sale_id INT NOT NULL, buyer INT NOT NULL)",
  "INSERT INTO stock VALUES (1, 2, 0)",
]"#;

fn design(steps: &str) -> Design {
    Design::scenario(
        "flow",
        &format!("{TABLES}\n[[request]]\nname = 'buy'\ncount = 3\nsteps = [{steps}]"),
    )
    .seeds(200)
}

fn verdict(report: &Report) -> Verdict {
    report.property("one-at-a-time").unwrap().verdict
}

fn last_line(design: Design) -> String {
    let report = design.faults("none").check().unwrap();
    let violation = report.violation().unwrap();
    assert_eq!(violation.name, "one-at-a-time");
    violation
        .story
        .as_ref()
        .unwrap()
        .to_string()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

const LOST_UPDATE: &str = r#"
    { begin = "required" },
    { sql = "SELECT units FROM stock WHERE id = 1" },
    { sql = "UPDATE stock SET units = :units + 1 WHERE id = 1" },
    { commit = true }"#;

#[test]
fn the_story_shows_the_result_that_no_order_gives() {
    let story = last_line(design(LOST_UPDATE));
    assert!(
        story.contains("no one-by-one order ends with stock (id = 1, units = 3)"),
        "{story}"
    );
    assert!(
        story.contains("leaves stock (id = 1, units = 4)"),
        "{story}"
    );

    let story = last_line(design(
        r#"{ sql = "SELECT COUNT(*) AS sold FROM sale" }, { refuse_if = ":sold > 0" }, { sql = "INSERT INTO sale (buyer) VALUES (:n)" }"#,
    ));
    assert!(
        story.contains("no one-by-one order serves") && story.contains("is refused"),
        "{story}"
    );
}

#[test]
fn exploring_finds_it_too() {
    let explore = |steps: &str| {
        let bounds = locklab::Exploring {
            seeds: 0,
            ..Default::default()
        };
        design(steps)
            .faults("crash")
            .set("requests", 2)
            .explore_within(&bounds)
            .unwrap()
            .verdict
    };
    assert_eq!(explore(LOST_UPDATE), Verdict::Violated);
    assert_eq!(
        explore(&LOST_UPDATE.replacen("id = 1", "id = 1 FOR UPDATE", 1)),
        Verdict::Held
    );
}

#[test]
fn generated_ids_times_and_requests_that_left_nothing_raise_no_alarm() {
    let sound = design(
        r#"{ begin = "required" },
        { sql = "INSERT INTO sale (buyer, at, millis, code) VALUES (:n, NOW(6), :now, UUID())" },
        { sql = "INSERT INTO line VALUES (:generated_key, :n)" },
        { sql = "UPDATE stock SET units = units - 1 WHERE id = 1 AND units > 0" },
        { refuse_if = ":changed = 0" },
        { commit = true }"#,
    );
    let report = sound.check().unwrap();
    assert_eq!(report.verdict, Verdict::Held, "{report}");
}

#[test]
fn a_hold_that_expires_between_two_requests_raises_no_alarm() {
    let sound = design(
        r#"{ sql = "UPDATE stock SET held_until = :now + 300000, units = :n WHERE id = 1 AND held_until < :now" },
        { refuse_if = ":changed = 0" }"#,
    );
    let report = sound.faults("none").check().unwrap();
    assert_eq!(report.verdict, Verdict::Held, "{report}");
}

#[test]
fn half_a_request_is_no_order() {
    let halves = design(
        r#"{ sql = "UPDATE stock SET units = units - 1" }, { sql = "INSERT INTO sale (buyer) VALUES (:n)" }"#,
    );
    assert_eq!(
        halves.clone().faults("none").check().unwrap().verdict,
        Verdict::Held
    );
    assert_eq!(
        halves.faults("crash").check().unwrap().verdict,
        Verdict::Violated
    );
}

#[test]
fn redis_is_data_too_but_not_its_locks() {
    let count = r#"{ redis = ["GET", "hits"], into = "hits" }, { set = { hits = "COALESCE(:hits, 0) + 1" } }, { redis = ["SET", "hits", "{hits}"] }"#;
    assert!(last_line(design(count)).contains("hits = 1 in Redis"));
    let locked = format!(
        r#"{{ lock = "redisson-fenced", key = "k", lease = "5s" }}, {count}, {{ unlock = "k" }}"#
    );
    assert_eq!(
        design(&locked).faults("none").check().unwrap().verdict,
        Verdict::Held
    );
}

#[test]
fn a_limit_out_of_reach_is_undecided() {
    let steps = r#"{ sql = "SELECT COUNT(*) AS sold FROM sale" }, { refuse_if = ":sold >= 100" }, { sql = "INSERT INTO sale (buyer) VALUES (:n)" }"#;
    assert_eq!(
        design(steps).faults("none").check().unwrap().verdict,
        Verdict::Undecided
    );
}

#[test]
fn beside_an_invariant_it_is_a_hazard() {
    let text = format!(
        "{TABLES}\n[[request]]\nname = 'buy'\ncount = 2\nsteps = [{LOST_UPDATE}]\n[[invariant]]\nname = 'i'\nalways = 'TRUE'"
    );
    let report = Design::scenario("flow", &text)
        .faults("none")
        .seeds(50)
        .check()
        .unwrap();
    assert_eq!(
        (verdict(&report), report.violation().is_none()),
        (Verdict::Violated, true)
    );
}

#[test]
fn on_the_catalogue_it_tells_sound_designs_from_broken_ones() {
    let check = |workload: &str, strategy: &str, faults: &str| {
        let design = Design::new(workload)
            .strategy(strategy)
            .faults(faults)
            .set("requests", 5);
        verdict(&design.property("one-at-a-time").seeds(150).check().unwrap())
    };
    assert_eq!(check("first-come", "none", "none"), Verdict::Violated);
    assert_eq!(check("first-come", "redisson", "pause"), Verdict::Violated);
    assert_eq!(check("first-come", "for-update", "all"), Verdict::Held);
    assert_eq!(
        check("first-come", "redisson-fenced", "pause,crash"),
        Verdict::Held
    );
    assert_eq!(check("duplicate-join", "lock-table", "none"), Verdict::Held);
}

#[test]
fn random_picks_days_as_keys_and_the_last_moment_of_a_ttl_raise_no_alarm() {
    let count = "if redis.call('INCR', 'k') == 1 then redis.call('PEXPIRE', 'k', 900) end return redis.call('PTTL', 'k')";
    for steps in [
        "{ lua = \"redis.call('SADD', KEYS[1], 1, 2, 3) return redis.call('SPOP', KEYS[1])\", keys = ['own{n}'], into = 'got' }".to_owned(),
        format!("{{ lua = \"{count}\", into = 'got' }}, {{ work = '400ms' }}"),
        "{ sql = 'INSERT INTO sale (id, buyer) VALUES (TO_DAYS(NOW()), 1) ON DUPLICATE KEY UPDATE buyer = buyer + 1' }, { set = { got = '1' } }".to_owned(),
    ] {
        let report = design(&format!("{steps}, {{ respond = ':got' }}")).faults("none").seeds(2000).check().unwrap();
        assert_eq!(report.verdict, Verdict::Held, "{steps}\n{report}");
    }
}

#[test]
fn a_day_in_a_key_is_found() {
    let steps = format!(
        r#"{{ set = {{ day = "DATE_FORMAT(NOW(), '%m%d')" }} }}, {{ redis = ['SET', 'sale:1111', 1] }},
        {{ redis = ['EXISTS', 'sale:{{day}}'], into = 'is_on' }}, {{ return = true, if = 'NOT :is_on' }}, {LOST_UPDATE}"#
    );
    let report = design(&steps).faults("none").seeds(2000).check().unwrap();
    assert_eq!(report.verdict, Verdict::Violated, "{report}");
}

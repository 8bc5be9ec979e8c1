//! Families of bugs, each in many forms that make no difference, and each with a sound twin.

use locklab::model::sim::Rng;
use locklab::{Design, Sampling, Verdict};

use crate::table::effort;

/// One form of a family's flow. All have the table `t (id, v)` with rows 1 and 2 at 0, and `log (who)`.
struct Form {
    /// For each table of steps, what stands before them, and they.
    routines: Vec<(String, String)>,
    invariant: String,
}

fn requests(name: &str, count: u64, with: &str) -> String {
    format!("[[request]]\nname = '{name}'\ncount = {count}\nwith = {{ {with} }}")
}

fn form<const N: usize>(routines: [(String, String); N], when: &str, condition: &str) -> Form {
    Form {
        routines: routines.into(),
        invariant: format!("{when} = \"{condition}\""),
    }
}

fn sql(text: &str) -> String {
    format!("{{ sql = \"{text}\" }}")
}

fn atomic(steps: &str) -> String {
    format!("{{ begin = 'required' }}, {steps}, {{ commit = true }}")
}

/// Logs the request unless `limit` have been. It is a race without `FOR UPDATE`.
fn claim(limit: u64, is_sound: bool) -> String {
    let lock = if is_sound { "FOR UPDATE" } else { "" };
    atomic(&format!(
        "{}, {{ refuse_if = ':v >= {limit}' }}, {}, {}",
        sql(&format!("SELECT v FROM t WHERE id = 1 {lock}")),
        sql("UPDATE t SET v = v + 1 WHERE id = 1"),
        sql("INSERT INTO log VALUES (:n)")
    ))
}

fn at_most(limit: u64, routine: String, steps: String) -> Form {
    let condition = format!("(SELECT COUNT(*) FROM log) <= {limit}");
    form([(routine, steps)], "always", &condition)
}

fn list(values: std::ops::Range<u64>) -> String {
    format!("{:?}", Vec::from_iter(values))
}

fn two_faults(rng: &mut Rng, is_sound: bool) -> Form {
    let moves = ["v - 1 WHERE id = 1", "v + 1 WHERE id = 2"];
    let moves = moves
        .map(|how| sql(&format!("UPDATE t SET v = {how}")))
        .join(", ");
    let fallback = if is_sound {
        atomic(&moves)
    } else {
        moves.clone()
    };
    let steps = format!(
        "{{ try = [{{ redis = ['GET', 'rate'] }}], catch = {{ redis = [{fallback}, {{ return = true }}] }} }}, {}",
        atomic(&moves)
    );
    let routine = requests("move", 2 + rng.up_to(4), "");
    form([(routine, steps)], "finally", "(SELECT SUM(v) FROM t) = 0")
}

fn many_racers(rng: &mut Rng, is_sound: bool) -> Form {
    let limit = 2 + rng.up_to(3);
    let steps = format!(
        "{}, {}",
        claim(limit, is_sound),
        sql("UPDATE t SET v = v - 1 WHERE id = 1")
    );
    let routine = requests("export", limit + 1 + rng.up_to(2), "");
    let condition = format!("(SELECT v FROM t WHERE id = 1) <= {limit}");
    // Requests that die keep their places, and then two racers would do.
    form(
        [(routine, steps)],
        "without_faults = true\nalways",
        &condition,
    )
}

fn cache_that_later_writers_heal(rng: &mut Rng, is_sound: bool) -> Form {
    let lock = if is_sound { "FOR SHARE" } else { "" };
    let fill = atomic(&format!(
        "{}, {{ redis = ['SET', 'v', '{{v}}'] }}",
        sql(&format!("SELECT v FROM t WHERE id = 1 {lock}"))
    ));
    let view = format!(
        "{{ redis = ['GET', 'v'], into = 'hit' }}, {{ return = true, if = ':hit IS NOT NULL' }}, {fill}"
    );
    let change = sql("UPDATE t SET v = v + 1 WHERE id = 1") + ", { redis = ['DEL', 'v'] }";
    form(
        [
            (requests("view", 2 + rng.up_to(12), ""), view),
            (requests("change", 2 + rng.up_to(12), ""), change),
        ],
        "without_faults = true\nfinally",
        "COALESCE(REDIS('GET', 'v') = (SELECT v FROM t WHERE id = 1), TRUE)",
    )
}

fn rare_values(rng: &mut Rng, is_sound: bool) -> Form {
    let size = 3 + rng.up_to(3);
    let [a, b, c] = [(); 3].map(|()| rng.up_to(size - 1));
    let with = format!("a = {0}, b = {0}, c = {0}", list(0..size));
    let guard = format!("{{ return = true, if = '(:a, :b, :c) <> ({a}, {b}, {c})' }}");
    at_most(
        1,
        requests("buy", 2, &with),
        format!("{guard}, {}", claim(1, is_sound)),
    )
}

fn states_reached_by_values(rng: &mut Rng, is_sound: bool) -> Form {
    let states = 2 + rng.up_to(4);
    let advance = sql("UPDATE t SET v = v + 1 WHERE id = 2 AND v = :stage")
        + ", { refuse_if = ':changed = 0' }";
    let read = sql("SELECT v AS state FROM t WHERE id = 2");
    let refund = format!(
        "{read}, {{ refuse_if = ':state <> {states}' }}, {}",
        claim(1, is_sound)
    );
    let mut form = at_most(1, requests("refund", 2, ""), refund);
    let with = format!("stage = {}", list(0..states));
    form.routines
        .push((requests("advance", states, &with), advance));
    form
}

fn window_of_time(rng: &mut Rng, is_sound: bool) -> Form {
    let start = 1_800_000_000 + rng.up_to(100_000_000);
    let guard = format!("{{ refuse_if = ':now DIV 1000 NOT BETWEEN {start} AND {start} + 5' }}");
    let routine = requests("enter", 2 + rng.up_to(3), "");
    at_most(1, routine, format!("{guard}, {}", claim(1, is_sound)))
}

fn race_in_a_handler(rng: &mut Rng, is_sound: bool) -> Form {
    let steps = format!(
        "{{ try = [{{ redis = ['INCR', 'tries'] }}], catch = {{ redis = [{}, {{ return = true }}] }} }}, {}",
        claim(1, is_sound),
        claim(1, true)
    );
    at_most(1, requests("claim", 2 + rng.up_to(3), ""), steps)
}

fn long_history(rng: &mut Rng, is_sound: bool) -> Form {
    let limit = 20 + rng.up_to(60);
    let routine = requests("claim", limit + 1 + rng.up_to(20), "");
    at_most(limit, routine, claim(limit, is_sound))
}

fn message_that_comes_again(rng: &mut Rng, is_sound: bool) -> Form {
    let count = 1 + rng.up_to(3);
    let look = format!(
        "{}, {}, {{ return = true, if = ':seen > 0' }}",
        sql("SELECT v FROM t WHERE id = 1 FOR UPDATE"),
        sql("SELECT COUNT(*) AS seen FROM log WHERE who = :id")
    );
    let insert = sql("INSERT INTO log VALUES (:id)");
    let apply = if is_sound {
        format!("{look}, {insert}")
    } else {
        insert
    };
    form(
        [
            (
                requests("pay", count, ""),
                "{ publish = 'paid', with = { id = ':n' } }".to_owned(),
            ),
            (
                "[[consumer]]\nname = 'apply'\ntopic = 'paid'".to_owned(),
                atomic(&apply),
            ),
        ],
        "always",
        "(SELECT COUNT(*) = COUNT(DISTINCT who) FROM log)",
    )
}

fn job_in_each_process(rng: &mut Rng, is_sound: bool) -> Form {
    let job = format!("[[job]]\nname = 'bill'\nevery = '{}s'", 1 + rng.up_to(600));
    let steps = claim(1, is_sound)
        .replace(":n", ":tick")
        .replace("refuse_if", "return = true, if");
    at_most(1, job, steps)
}

fn lease_that_lapses(rng: &mut Rng, is_sound: bool) -> Form {
    let (limit, lease) = (1 + rng.up_to(4), 1 + rng.up_to(300));
    let steps = format!(
        "{{ lock = 'redisson', key = 'k', lease = '{lease}s' }}, {}, {{ unlock = 'k' }}",
        claim(limit, is_sound)
    );
    at_most(
        limit,
        requests("claim", limit + 1 + rng.up_to(3), ""),
        steps,
    )
}

fn write_skew_on_a_rare_pair(rng: &mut Rng, is_sound: bool) -> Form {
    let lock = if is_sound { "FOR UPDATE" } else { "" };
    let routine = |(name, id): (&str, u64)| {
        let (size, read) = (
            6 + rng.up_to(6),
            sql(&format!("SELECT SUM(v) AS away FROM t {lock}")),
        );
        let leave = sql(&format!("UPDATE t SET v = 1 WHERE id = {id}"));
        let steps = format!(
            "{{ return = true, if = ':day <> {}' }}, {}",
            rng.up_to(size - 1),
            atomic(&format!("{read}, {{ refuse_if = ':away > 0' }}, {leave}"))
        );
        (
            requests(name, 1, &format!("day = {}", list(0..size))),
            steps,
        )
    };
    form(
        [("one", 1), ("other", 2)].map(routine),
        "always",
        "(SELECT SUM(v) FROM t) < 2",
    )
}

type Family = (&'static str, fn(&mut Rng, bool) -> Form);

macro_rules! families {
    ($($family:ident),* $(,)?) => { [$((stringify!($family), $family as _)),*] };
}

const FAMILIES: [Family; 12] = families![
    two_faults,
    many_racers,
    cache_that_later_writers_heal,
    rare_values,
    states_reached_by_values,
    window_of_time,
    race_in_a_handler,
    long_history,
    message_that_comes_again,
    job_in_each_process,
    lease_that_lapses,
    write_skew_on_a_rare_pair,
];

fn text(family: Family, seed: u64, is_sound: bool) -> String {
    let rng = &mut Rng::new(seed);
    let Form {
        routines,
        invariant,
    } = family.1(rng, is_sound);
    let mut text = "setup = ['CREATE TABLE t (id INT PRIMARY KEY, v INT)', 'INSERT INTO t VALUES (1, 0), (2, 0)',
        'CREATE TABLE log (who INT)', 'CREATE TABLE trail (id INT AUTO_INCREMENT PRIMARY KEY, what INT)']
        tolerate = ['no-deadlock']\n"
        .to_owned();
    for (head, steps) in routines {
        let [before, after] = [0, 100].map(|first| {
            let pad = |nth| match rng.up_to(2) {
                0 => sql(&format!("INSERT INTO trail (what) VALUES ({nth})")) + ", ",
                1 => sql(&format!("SELECT {nth} AS other")) + ", ",
                _ => "{ work = '1ms' }, ".to_owned(),
            };
            (first..first + seed % 4 * 3).map(pad).collect::<String>()
        });
        text += &format!("{head}\nsteps = [{before}{steps}, {after}]\n");
    }
    text + &format!("[[invariant]]\nname = 'bug'\n{invariant}\n")
}

/// The forms that do not get the `expected` verdict from so many seeds.
fn wrong(expected: Verdict, seeds: u64) -> Vec<String> {
    let mut wrong = Vec::new();
    for family in FAMILIES {
        for seed in 1..=effort("LOCKLAB_FORMS", 1) {
            let text = text(family, seed, expected == Verdict::Held);
            // Each form has a range of seeds of its own.
            let sampling = Sampling {
                stop_early: true,
                stories: false,
                ..Sampling::of(seed * 10_000..seed * 10_000 + seeds)
            };
            let report = Design::scenario("flow", &text)
                .property("bug")
                .sample(&sampling);
            let report = report.unwrap_or_else(|error| panic!("{error}\n{text}"));
            println!(
                "{} {seed}: {} after {} seeds",
                family.0, report.verdict, report.runs
            );
            if report.verdict != expected {
                wrong.push(format!("{} {seed}:\n{text}\n{report}", family.0));
            }
        }
    }
    wrong
}

#[test]
fn a_default_check_finds_each() {
    assert_eq!(wrong(Verdict::Violated, 10_000).join("\n"), "");
}

#[test]
#[ignore = "slow; CI runs it"]
fn each_sound_twin_holds() {
    assert_eq!(wrong(Verdict::Held, 4096).join("\n"), "");
}

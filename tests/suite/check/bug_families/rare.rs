//! Bugs that each take one rare thing: two faults, many racers, a value, a moment or a long history.

use super::{Form, Rng, at_most, atomic, form, list, requests, sql};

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

pub(super) fn two_faults(rng: &mut Rng, is_sound: bool) -> Form {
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

pub(super) fn many_racers(rng: &mut Rng, is_sound: bool) -> Form {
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

pub(super) fn cache_that_later_writers_heal(rng: &mut Rng, is_sound: bool) -> Form {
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

pub(super) fn rare_values(rng: &mut Rng, is_sound: bool) -> Form {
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

pub(super) fn states_reached_by_values(rng: &mut Rng, is_sound: bool) -> Form {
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

pub(super) fn window_of_time(rng: &mut Rng, is_sound: bool) -> Form {
    let start = 1_800_000_000 + rng.up_to(100_000_000);
    let guard = format!("{{ refuse_if = ':now DIV 1000 NOT BETWEEN {start} AND {start} + 5' }}");
    let routine = requests("enter", 2 + rng.up_to(3), "");
    at_most(1, routine, format!("{guard}, {}", claim(1, is_sound)))
}

pub(super) fn race_in_a_handler(rng: &mut Rng, is_sound: bool) -> Form {
    let steps = format!(
        "{{ try = [{{ redis = ['INCR', 'tries'] }}], catch = {{ redis = [{}, {{ return = true }}] }} }}, {}",
        claim(1, is_sound),
        claim(1, true)
    );
    at_most(1, requests("claim", 2 + rng.up_to(3), ""), steps)
}

pub(super) fn long_history(rng: &mut Rng, is_sound: bool) -> Form {
    let limit = 20 + rng.up_to(60);
    let routine = requests("claim", limit + 1 + rng.up_to(20), "");
    at_most(limit, routine, claim(limit, is_sound))
}

pub(super) fn message_that_comes_again(rng: &mut Rng, is_sound: bool) -> Form {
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

pub(super) fn job_in_each_process(rng: &mut Rng, is_sound: bool) -> Form {
    let job = format!("[[job]]\nname = 'bill'\nevery = '{}s'", 1 + rng.up_to(600));
    let steps = claim(1, is_sound)
        .replace(":n", ":tick")
        .replace("refuse_if", "return = true, if");
    at_most(1, job, steps)
}

pub(super) fn lease_that_lapses(rng: &mut Rng, is_sound: bool) -> Form {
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

pub(super) fn write_skew_on_a_rare_pair(rng: &mut Rng, is_sound: bool) -> Form {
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

//! Bugs of usual back-end patterns, each with a mechanism of its own.

use super::{Form, Rng, at_most, atomic, form, list, requests, sql};

const TALLY: &str = "(SELECT v FROM t WHERE id = 1) = (SELECT COUNT(*) FROM log)";

pub(super) fn compensation_that_is_retried(rng: &mut Rng, is_sound: bool) -> Form {
    let book = atomic(&format!(
        "{}, {}",
        sql("UPDATE t SET v = v + 1 WHERE id = 1"),
        sql("INSERT INTO log VALUES (:n)")
    ));
    let guard = if is_sound { "AND :changed > 0" } else { "" };
    let undo = atomic(&format!(
        "{}, {}",
        sql("DELETE FROM log WHERE who = :n"),
        sql(&format!("UPDATE t SET v = v - 1 WHERE id = 1 {guard}"))
    ));
    let (tries, backoff) = (2 + rng.up_to(3), 10 + rng.up_to(490));
    let undo =
        format!("{{ retry = {tries}, on = ['sql'], backoff = '{backoff}ms', do = [{undo}] }}");
    let steps = format!(
        "{book}, {{ try = [{{ effect = 'charge', subject = ':n' }}], catch = {{ any = [{undo}, {{ rethrow = true }}] }} }}"
    );
    let routine = requests("book", 1 + rng.up_to(4), "");
    form([(routine, steps)], "always", TALLY)
}

pub(super) fn unknown_commit_taken_for_a_rollback(rng: &mut Rng, is_sound: bool) -> Form {
    let limit = 2 + rng.up_to(4);
    let reserve = sql(&format!(
        "UPDATE t SET v = v + 1 WHERE id = 1 AND v < {limit}"
    ));
    let undone = if is_sound {
        "= 'rolled-back'"
    } else {
        "<> 'committed'"
    };
    let release = format!(
        "{{ if = \":status {undone}\", then = [{{ begin = 'requires-new' }}, {}, {{ commit = true }}] }}",
        sql("UPDATE t SET v = v - 1 WHERE id = 1")
    );
    let order = atomic(&format!(
        "{{ after_completion = [{release}], into = 'status' }}, {}",
        sql("INSERT INTO log VALUES (:n)")
    ));
    at_most(
        limit,
        requests("order", limit + 1 + rng.up_to(2), ""),
        format!("{reserve}, {{ refuse_if = ':changed = 0' }}, {order}"),
    )
}

pub(super) fn write_forced_after_the_last_try(rng: &mut Rng, is_sound: bool) -> Form {
    let (tries, backoff) = (3 + rng.up_to(1), 1 + rng.up_to(19));
    let read = sql("SELECT v FROM t WHERE id = 1");
    let insert = sql("INSERT INTO log VALUES (:n)");
    let save = atomic(&format!(
        "{read}, {{ sql = 'UPDATE t SET v = :v + 1 WHERE id = 1 AND v = :v', versioned = true }}, {insert}"
    ));
    let base = if is_sound { "v" } else { ":v" };
    let force = sql(&format!("UPDATE t SET v = {base} + 1 WHERE id = 1"));
    let steps = format!(
        "{{ try = [{{ retry = {tries}, on = ['optimistic'], backoff = '{backoff}ms', do = [{save}] }}], catch = {{ optimistic = [{}] }} }}",
        atomic(&format!("{force}, {insert}"))
    );
    let routine = requests("like", tries + 1 + rng.up_to(2), "");
    form([(routine, steps)], "always", TALLY)
}

pub(super) fn booking_across_two_locks(rng: &mut Rng, is_sound: bool) -> Form {
    // A booking takes two slots, so the morning's last reaches into the afternoon.
    let (slots, noon) = (16 + rng.up_to(16), 5 + rng.up_to(6));
    let lock = ["redisson", "setnx", "redisson-spin"][rng.up_to(2) as usize];
    let key = if is_sound { "room" } else { "room:{shift}" };
    let book = atomic(&format!(
        "{}, {{ refuse_if = ':clashes > 0' }}, {}",
        sql("SELECT COUNT(*) AS clashes FROM log WHERE ABS(who - :slot) < 2"),
        sql("INSERT INTO log VALUES (:slot)")
    ));
    let steps = format!(
        "{{ set = {{ shift = 'IF(:slot < {noon}, 1, 2)' }} }}, {{ lock = '{lock}', key = '{key}', lease = '30s' }}, {book}, {{ unlock = '{key}' }}"
    );
    let with = format!("slot = {}", list(0..slots));
    form(
        [(requests("book", 2 + rng.up_to(2), &with), steps)],
        "without_faults = true\nalways",
        "NOT EXISTS (SELECT 1 FROM log a JOIN log b ON b.who = a.who + 1)",
    )
}

pub(super) fn pool_drained_by_nested_transactions(rng: &mut Rng, is_sound: bool) -> Form {
    let size = 4 + rng.up_to(2);
    let insert = sql("INSERT INTO log VALUES (:n)");
    let audit = format!(
        "{{ begin = 'requires-new' }}, {}, {{ commit = true }}",
        sql("INSERT INTO log VALUES (-:n)")
    );
    let steps = if is_sound {
        format!("{}, {audit}", atomic(&insert))
    } else {
        atomic(&format!("{insert}, {audit}"))
    };
    let routine = format!(
        "[settings]\ninstances = 1\npool = {size}\n{}",
        requests("order", size + rng.up_to(2), "")
    );
    form(
        [(routine, steps)],
        "without_faults = true\nfinally",
        ":failed = 0",
    )
}

pub(super) fn rollup_that_deletes_a_late_row(rng: &mut Rng, is_sound: bool) -> Form {
    let batch = 15 + rng.up_to(45);
    let record = atomic(&format!(
        "{}, {}",
        sql("UPDATE t SET v = v + 1 WHERE id = 2"),
        sql("INSERT INTO log VALUES (:n)")
    ));
    let count = sql("SELECT COUNT(*) AS pending FROM log");
    let folded = if is_sound { ":changed" } else { ":pending" };
    let fold = atomic(&format!(
        "{}, {count}, {{ if = ':pending >= {batch}', then = [{}, {}] }}",
        sql("SELECT v FROM t WHERE id = 1 FOR UPDATE"),
        sql("DELETE FROM log"),
        sql(&format!("UPDATE t SET v = v + {folded} WHERE id = 1"))
    ));
    let steps = format!("{record}, {count}, {{ if = ':pending >= {batch}', then = [{fold}] }}");
    form(
        [(requests("vote", batch + 1 + rng.up_to(12), ""), steps)],
        "always",
        "(SELECT v FROM t WHERE id = 1) + (SELECT COUNT(*) FROM log) = (SELECT v FROM t WHERE id = 2)",
    )
}

pub(super) fn version_that_wraps_around(rng: &mut Rng, is_sound: bool) -> Form {
    let versions = 4 + rng.up_to(6);
    let wrap = if is_sound { 1 << 30 } else { versions };
    let read = atomic(&format!(
        "{}, {}",
        sql("SELECT v AS version FROM t WHERE id = 2"),
        sql("SELECT v FROM t WHERE id = 1")
    ));
    let save = atomic(&format!(
        "{}, {{ refuse_if = ':changed = 0' }}, {}, {}",
        sql(&format!(
            "UPDATE t SET v = (v + 1) % {wrap} WHERE id = 2 AND v = :version"
        )),
        sql("UPDATE t SET v = :v + 1 WHERE id = 1"),
        sql("INSERT INTO log VALUES (:n)")
    ));
    let routine = requests("edit", versions + 1 + rng.up_to(3), "");
    form([(routine, format!("{read}, {save}"))], "always", TALLY)
}

pub(super) fn bid_that_lands_after_the_close(rng: &mut Rng, is_sound: bool) -> Form {
    // Row 2 is the closing time in seconds. Row 1, once settled, is one more than the bids.
    let open = sql(&format!(
        "UPDATE t SET v = :now DIV 1000 + {} WHERE id = 2 AND v = 0",
        60 + rng.up_to(86_400)
    ));
    let closes = sql("SELECT v AS closes FROM t WHERE id = 2");
    let lock = if is_sound { "FOR SHARE" } else { "" };
    let bid = atomic(&format!(
        "{closes}, {{ refuse_if = ':now DIV 1000 >= :closes' }}, {}, {{ refuse_if = ':v > 0' }}, {}",
        sql(&format!("SELECT v FROM t WHERE id = 1 {lock}")),
        sql("INSERT INTO log VALUES (:n)")
    ));
    let settle = atomic(&format!(
        "{}, {closes}, {{ refuse_if = ':v > 0 OR :closes = 0 OR :now DIV 1000 < :closes' }}, {}, {}",
        sql("SELECT v FROM t WHERE id = 1 FOR UPDATE"),
        sql("SELECT COUNT(*) AS bids FROM log"),
        sql("UPDATE t SET v = :bids + 1 WHERE id = 1")
    ));
    form(
        [
            (requests("open", 1, ""), open),
            (requests("bid", 1 + rng.up_to(3), ""), bid),
            (requests("settle", 1 + rng.up_to(1), ""), settle),
        ],
        "always",
        "(SELECT v FROM t WHERE id = 1) IN (0, (SELECT COUNT(*) + 1 FROM log))",
    )
}

pub(super) fn semaphore_that_expires_in_use(rng: &mut Rng, is_sound: bool) -> Form {
    let (limit, ttl) = (1 + rng.up_to(1), 30 + rng.up_to(570));
    let only_once = if is_sound { "" } else { ", 'NX'" };
    let acquire = format!(
        "if tonumber(redis.call('GET', KEYS[1]) or 0) >= {limit} then return 0 end \
         redis.call('INCR', KEYS[1]) redis.call('EXPIRE', KEYS[1], {ttl}{only_once}) return 1"
    );
    let release =
        "if tonumber(redis.call('GET', KEYS[1]) or 0) > 0 then redis.call('DECR', KEYS[1]) end";
    let steps = format!(
        "{{ lua = \"{acquire}\", keys = ['busy'], into = 'got' }}, {{ refuse_if = ':got = 0' }}, \
         {}, {{ work = '{}ms' }}, {}, {{ lua = \"{release}\", keys = ['busy'] }}",
        sql("INSERT INTO log VALUES (:n)"),
        20 + rng.up_to(180),
        sql("DELETE FROM log WHERE who = :n")
    );
    form(
        [(requests("render", limit + 2 + rng.up_to(2), ""), steps)],
        "without_faults = true\nalways",
        &format!("(SELECT COUNT(*) FROM log) <= {limit}"),
    )
}

pub(super) fn fencing_token_issued_twice(rng: &mut Rng, is_sound: bool) -> Form {
    let acquire = format!(
        "if redis.call('SET', KEYS[1], ARGV[1], 'NX', 'EX', {}) then return redis.call('INCR', KEYS[2]) end return 0",
        5 + rng.up_to(115)
    );
    let release = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";
    let older = if is_sound { "<" } else { "<=" };
    let stamp = sql(&format!(
        "UPDATE t SET v = :token WHERE id = 2 AND v {older} :token"
    ));
    let save = atomic(&format!(
        "{}, {{ refuse_if = ':fence <> :token' }}, {}, {}",
        sql("SELECT v AS fence FROM t WHERE id = 2 FOR UPDATE"),
        sql("UPDATE t SET v = :v + 1 WHERE id = 1"),
        sql("INSERT INTO log VALUES (:n)")
    ));
    let steps = format!(
        "{{ lua = \"{acquire}\", keys = ['lock', 'fence'], args = ['{{n}}'], into = 'token' }}, \
         {{ refuse_if = ':token = 0' }}, \
         {{ try = [{stamp}, {{ refuse_if = ':changed = 0' }}, {}, {save}], \
         finally = [{{ lua = \"{release}\", keys = ['lock'], args = ['{{n}}'] }}] }}",
        sql("SELECT v FROM t WHERE id = 1")
    );
    let routine = requests("post", 2 + rng.up_to(3), "");
    form([(routine, steps)], "always", TALLY)
}

pub(super) fn retry_topic_that_reorders(rng: &mut Rng, is_sound: bool) -> Form {
    let send =
        |topic| format!("{{ publish = '{topic}', key = '1', with = {{ version = ':version' }} }}");
    let change = atomic(&format!(
        "{}, {}",
        sql("UPDATE t SET v = v + 1 WHERE id = 1"),
        sql("SELECT v AS version FROM t WHERE id = 1")
    ));
    let apply = |is_guarded| {
        let guard = if is_guarded { "AND v < :version" } else { "" };
        atomic(&format!(
            "{}, {}",
            sql(&format!("UPDATE t SET v = :version WHERE id = 2 {guard}")),
            sql("INSERT INTO log VALUES (:version)")
        ))
    };
    let ack = if rng.one_in(2) { "batch" } else { "record" };
    let consumer =
        |name, topic| format!("[[consumer]]\nname = '{name}'\ntopic = '{topic}'\nack = '{ack}'");
    let project = format!(
        "{{ try = [{}], catch = {{ sql = [{}] }} }}",
        apply(true),
        send("again")
    );
    form(
        [
            (
                requests("change", 2 + rng.up_to(3), ""),
                format!("{change}, {}", send("changes")),
            ),
            (consumer("project", "changes"), project),
            (consumer("recover", "again"), apply(is_sound)),
        ],
        "finally",
        "(SELECT v FROM t WHERE id = 2) = (SELECT COALESCE(MAX(who), 0) FROM log)",
    )
}

pub(super) fn cursor_that_passes_a_late_commit(rng: &mut Rng, is_sound: bool) -> Form {
    let number = format!(
        "{}, {}",
        sql("UPDATE t SET v = v + 1 WHERE id = 1"),
        sql("SELECT v AS id FROM t WHERE id = 1")
    );
    let insert = sql("INSERT INTO log VALUES (:id)");
    let append = if is_sound {
        atomic(&format!("{number}, {insert}"))
    } else {
        format!("{}, {}", atomic(&number), atomic(&insert))
    };
    let relay = format!(
        "{}, {{ sql = 'SELECT who FROM log WHERE who > :mark ORDER BY who', rows = 'events' }}, \
         {{ for_each = 'events', do = [{{ effect = 'send', subject = ':who' }}, {}] }}",
        sql("SELECT v AS mark FROM t WHERE id = 2"),
        sql("UPDATE t SET v = :who WHERE id = 2 AND v < :who")
    );
    let job = format!(
        "[[job]]\nname = 'relay'\nevery = '{}s'\non = 'one-process'",
        1 + rng.up_to(299)
    );
    form(
        [
            (requests("append", 2 + rng.up_to(3), ""), append),
            (job, relay),
        ],
        "finally",
        "NOT EXISTS (SELECT 1 FROM log WHERE who <= (SELECT v FROM t WHERE id = 2) \
         AND who NOT IN (SELECT subject FROM locklab_effect))",
    )
}

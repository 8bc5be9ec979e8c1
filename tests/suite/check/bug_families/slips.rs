//! Bugs that come of a slip in an otherwise careful design.

use super::{Form, Rng, at_most, atomic, form, list, requests, sql};

const DISTINCT: &str = "(SELECT COUNT(*) = COUNT(DISTINCT who) FROM log)";

pub(super) fn failed_duplicate_that_clears_the_marker(rng: &mut Rng, is_sound: bool) -> Form {
    // The message must come again, and its look at the marker must then fail.
    let mark = atomic(&format!(
        "{}, {}, {{ return = true, if = ':seen > 0' }}, {}",
        sql("SELECT v FROM t WHERE id = 1 FOR UPDATE"),
        sql("SELECT COUNT(*) AS seen FROM log WHERE who = :id"),
        sql("INSERT INTO log VALUES (:id)")
    ));
    let clear = if is_sound {
        String::new()
    } else {
        sql("DELETE FROM log WHERE who = :id") + ", "
    };
    let mail = format!(
        "{{ try = [{mark}], catch = {{ sql = [{clear}{{ rethrow = true }}] }} }}, {{ effect = 'mail', subject = ':id' }}"
    );
    let ack = if rng.one_in(2) { "batch" } else { "record" };
    let consumer = format!(
        "[[consumer]]\nname = 'notify'\ntopic = 'shipped'\nack = '{ack}'\nattempts = {}",
        3 + rng.up_to(7)
    );
    let ship = "{ publish = 'shipped', with = { id = ':n' } }".to_owned();
    form(
        [
            (requests("ship", 1 + rng.up_to(3), ""), ship),
            (consumer, mail),
        ],
        "always",
        "(SELECT COUNT(*) = COUNT(DISTINCT subject) FROM locklab_effect)",
    )
}

pub(super) fn undo_value_overwritten_by_a_retry(rng: &mut Rng, is_sound: bool) -> Form {
    let (id, price, backoff) = (1 + rng.up_to(1), 1 + rng.up_to(998), 10 + rng.up_to(1990));
    let remember = sql(&format!("SELECT v AS former FROM t WHERE id = {id}")) + ", ";
    let (once, each_time) = if is_sound {
        (&*remember, "")
    } else {
        ("", &*remember)
    };
    let write = |value: &str| {
        [1, 2]
            .map(|id| sql(&format!("UPDATE t SET v = {value} WHERE id = {id}")))
            .join(", ")
    };
    let change = atomic(&write(&price.to_string()));
    // A row in the log says that the change was taken back.
    let undo = atomic(&format!(
        "{}, {}",
        write(":former"),
        sql("INSERT INTO log VALUES (:n)")
    ));
    let steps = format!(
        "{{ set = {{ former = 'NULL' }} }}, {once}{{ try = [{{ retry = 2, on = ['any'], backoff = '{backoff}ms', \
         do = [{each_time}{change}, {{ effect = 'announce', subject = ':n' }}] }}], \
         catch = {{ any = [{{ if = ':former IS NOT NULL', then = [{undo}] }}, {{ rethrow = true }}] }} }}"
    );
    form(
        [(requests("reprice", 1, ""), steps)],
        "always",
        "(SELECT MIN(v) = MAX(v) FROM t) AND ((SELECT COUNT(*) FROM log) = 0 OR (SELECT SUM(v) FROM t) = 0)",
    )
}

pub(super) fn flag_that_survives_a_rollback(rng: &mut Rng, is_sound: bool) -> Form {
    let (limit, tries, backoff) = (2 + rng.up_to(6), 2 + rng.up_to(2), 5 + rng.up_to(95));
    let reset = "{ set = { won = '0' } }, ";
    let each_time = if is_sound { reset } else { "" };
    let draw = atomic(&format!(
        "{}, {{ if = ':v < {limit}', then = [{}, {{ set = {{ won = '1' }} }}] }}",
        sql("SELECT v FROM t WHERE id = 1 FOR UPDATE"),
        sql("UPDATE t SET v = v + 1 WHERE id = 1")
    ));
    let steps = format!(
        "{reset}{{ retry = {tries}, on = ['sql'], backoff = '{backoff}ms', do = [{each_time}{draw}] }}, \
         {{ refuse_if = ':won = 0' }}, {}",
        sql("INSERT INTO log VALUES (:n)")
    );
    at_most(limit, requests("draw", limit + 1 + rng.up_to(3), ""), steps)
}

pub(super) fn scratch_keys_that_collide(rng: &mut Rng, is_sound: bool) -> Form {
    // Shop 1's till 11 and shop 11's till 1 have different locks, and the same draft.
    let lock = ["redisson", "setnx", "redisson-spin"][rng.up_to(2) as usize];
    let separator = if is_sound { ":" } else { "" };
    let draft = format!("draft:{{shop}}{separator}{{till}}");
    let steps = format!(
        "{{ lock = '{lock}', key = 'till:{{shop}}:{{till}}', lease = '30s' }}, \
         {{ redis = ['SET', '{draft}', '{{n}}'] }}, {{ work = '{}ms' }}, \
         {{ redis = ['GET', '{draft}'], into = 'sale' }}, {}, {{ unlock = 'till:{{shop}}:{{till}}' }}",
        1 + rng.up_to(19),
        sql("INSERT INTO log VALUES (:sale)")
    );
    let [shops, tills] = [(); 2].map(|()| list(1..12 + rng.up_to(3)));
    let with = format!("shop = {shops}, till = {tills}");
    form(
        [(requests("sell", 3 + rng.up_to(5), &with), steps)],
        "without_faults = true\nalways",
        DISTINCT,
    )
}

pub(super) fn ring_of_lock_waits(rng: &mut Rng, is_sound: bool) -> Form {
    // Each depot ships only to the next, so no cycle is shorter than the whole ring.
    let depots = 4 + rng.up_to(1);
    let lock = ["redisson", "setnx", "redisson-spin"][rng.up_to(2) as usize];
    let (first, second) = if is_sound {
        ("LEAST(:depot, :target)", "GREATEST(:depot, :target)")
    } else {
        (":depot", ":target")
    };
    let wait = 10 + rng.up_to(20);
    let take = |key| {
        format!("{{ lock = '{lock}', key = 'depot:{{{key}}}', wait = '{wait}s', lease = '120s' }}")
    };
    let steps = format!(
        "{{ set = {{ target = '(:depot + 1) % {depots}', a = '{first}', b = '{second}' }} }}, {}, {}, {}, {}, \
         {{ unlock = 'depot:{{b}}' }}, {{ unlock = 'depot:{{a}}' }}",
        take("a"),
        take("b"),
        sql("SELECT COUNT(*) AS sent FROM log WHERE who DIV 100 = :depot"),
        sql("INSERT INTO log VALUES (:depot * 100 + :sent)")
    );
    let with = format!("depot = {}", list(0..depots));
    form(
        [(requests("ship", depots + rng.up_to(2), &with), steps)],
        "without_faults = true\nfinally",
        &format!(":failed = 0 AND {DISTINCT}"),
    )
}

pub(super) fn waiter_that_gives_up_and_unlocks(rng: &mut Rng, is_sound: bool) -> Form {
    // A waiter outlasts two holders, so it takes three of them, the waiter and a fifth who walks in.
    let backoff = 50 + rng.up_to(150);
    let acquire = format!(
        "{{ retry = 6, until = ':got IS NOT NULL', backoff = '{backoff}ms', \
         do = [{{ redis = ['SET', 'lock', '{{n}}', 'NX', 'EX', {}], into = 'got' }}] }}",
        30 + rng.up_to(270)
    );
    let guard = if is_sound {
        ", if = ':got IS NOT NULL'"
    } else {
        ""
    };
    let steps = format!(
        "{{ set = {{ got = 'NULL' }} }}, {{ try = [{acquire}, {{ refuse_if = ':got IS NULL' }}, {}, {{ work = '{}ms' }}, {}], \
         finally = [{{ redis = ['DEL', 'lock']{guard} }}] }}",
        sql("INSERT INTO log VALUES (:n)"),
        backoff * 7 / 4,
        sql("DELETE FROM log WHERE who = :n")
    );
    form(
        [(requests("print", 5 + rng.up_to(1), ""), steps)],
        "without_faults = true\nalways",
        "(SELECT COUNT(*) FROM log) <= 1",
    )
}

pub(super) fn id_block_published_in_two_steps(rng: &mut Rng, is_sound: bool) -> Form {
    // Row 1 numbers the blocks. Redis starts with block 0.
    let size = 20 + rng.up_to(44);
    let take = "local id = redis.call('INCR', KEYS[1]) \
                if id > tonumber(redis.call('GET', KEYS[2]) or 0) then return 0 end return id";
    let reserve = atomic(&format!(
        "{}, {}",
        sql("UPDATE t SET v = v + 1 WHERE id = 1"),
        sql(&format!(
            "SELECT v * {size} + 1 AS id, (v + 1) * {size} AS top FROM t WHERE id = 1"
        ))
    ));
    let install = if is_sound {
        "{ redis = ['MSET', 'top', '{top}', 'used', '{id}'] }"
    } else {
        "{ redis = ['SET', 'top', '{top}'] }, { redis = ['SET', 'used', '{id}'] }"
    };
    let steps = format!(
        "{{ lua = \"{take}\", keys = ['used', 'top'], into = 'id' }}, \
         {{ if = ':id = 0', then = [{reserve}, {install}] }}, {}",
        sql("INSERT INTO log VALUES (:id)")
    );
    let routine = format!(
        "redis_setup = [['SET', 'top', {size}]]\n{}",
        requests("invoice", size + 3 + rng.up_to(9), "")
    );
    form(
        [(routine, steps)],
        "without_faults = true\nalways",
        DISTINCT,
    )
}

pub(super) fn page_shifted_by_a_delete(rng: &mut Rng, is_sound: bool) -> Form {
    // Row 1 numbers the members. All up to row 2 have been greeted.
    let size = 8 + rng.up_to(17);
    let join = atomic(&format!(
        "{}, {}, {}",
        sql("UPDATE t SET v = v + 1 WHERE id = 1"),
        sql("SELECT v FROM t WHERE id = 1"),
        sql("INSERT INTO log VALUES (:v)")
    ));
    let (after, offset) = if is_sound {
        (":reached", "")
    } else {
        (":mark", "OFFSET :sent")
    };
    let page = format!(
        "{{ sql = 'SELECT who FROM log WHERE who > {after} ORDER BY who LIMIT {size} {offset}', rows = 'members' }}, \
         {{ for_each = 'members', do = [{{ effect = 'greet', subject = ':who' }}, \
         {{ set = {{ reached = ':who', sent = ':sent + 1' }} }}] }}"
    );
    let greet = format!(
        "{}, {{ set = {{ reached = ':mark', sent = '0' }} }}, \
         {{ retry = 10, until = ':members < {size}', backoff = '1ms', do = [{page}] }}, {}",
        sql("SELECT v AS mark FROM t WHERE id = 2"),
        sql("UPDATE t SET v = :reached WHERE id = 2 AND v < :reached")
    );
    let job = format!(
        "[[job]]\nname = 'greet'\nevery = '{}s'\non = 'one-process'",
        5 + rng.up_to(595)
    );
    let with = format!("member = {}", list(1..size));
    form(
        [
            (requests("join", size + 2 + rng.up_to(6), ""), join),
            (
                requests("leave", 1 + rng.up_to(1), &with),
                sql("DELETE FROM log WHERE who = :member"),
            ),
            (job, greet),
        ],
        "finally",
        "NOT EXISTS (SELECT 1 FROM log WHERE who <= (SELECT v FROM t WHERE id = 2) \
         AND who NOT IN (SELECT subject FROM locklab_effect))",
    )
}

pub(super) fn counter_that_expires_before_its_increment(rng: &mut Rng, is_sound: bool) -> Form {
    let bump = if is_sound {
        "{ lua = \"if redis.call('EXISTS', KEYS[1]) == 0 then return 0 end redis.call('INCR', KEYS[1]) return 1\", \
         keys = ['likes'], into = 'cached' }"
    } else {
        "{ redis = ['EXISTS', 'likes'], into = 'cached' }, { redis = ['INCR', 'likes'], if = ':cached = 1' }"
    };
    // The row's lock keeps the requests apart, so the only racer is the TTL.
    let steps = atomic(&format!(
        "{}, {bump}, {{ if = ':cached = 0', then = [{}, {{ redis = ['SET', 'likes', '{{v}}', 'EX', {}] }}] }}",
        sql("UPDATE t SET v = v + 1 WHERE id = 1"),
        sql("SELECT v FROM t WHERE id = 1"),
        10 + rng.up_to(3590)
    ));
    form(
        [(requests("like", 2 + rng.up_to(6), ""), steps)],
        "without_faults = true\nat_rest",
        "COALESCE(REDIS('GET', 'likes') = (SELECT v FROM t WHERE id = 1), TRUE)",
    )
}

pub(super) fn clock_read_twice_across_midnight(rng: &mut Rng, is_sound: bool) -> Form {
    let zone = rng.up_to(12) * 3_600_000;
    let today = format!("(:now + {zone}) DIV 86400000");
    let stamp = if is_sound { ":today" } else { &today };
    let steps = format!(
        "{{ set = {{ today = '{today}' }} }}, {{ redis = ['SETNX', 'bonus:{{today}}', '{{n}}'], into = 'got' }}, \
         {{ refuse_if = ':got = 0' }}, {{ work = '{}ms' }}, {}",
        1 + rng.up_to(29),
        sql(&format!("INSERT INTO log VALUES ({stamp})"))
    );
    form(
        [(requests("bonus", 2 + rng.up_to(3), ""), steps)],
        "without_faults = true\nalways",
        DISTINCT,
    )
}

pub(super) fn wake_up_lost_before_the_flag_clears(rng: &mut Rng, is_sound: bool) -> Form {
    let edit = format!(
        "{}, {{ redis = ['SETNX', 'queued', '1'], into = 'is_first' }}, \
         {{ publish = 'edited', with = {{ id = ':n' }}, if = ':is_first = 1' }}",
        sql("UPDATE t SET v = v + 1 WHERE id = 1")
    );
    // It goes round until it has caught up, so only an edit after its last look is lost.
    let catch_up = format!(
        "{{ retry = 20, until = ':latest = :v', backoff = '1ms', do = [{}, {{ work = '{}ms' }}, {}, {}] }}",
        sql("SELECT v FROM t WHERE id = 1"),
        20 + rng.up_to(480),
        sql("UPDATE t SET v = :v WHERE id = 2 AND v < :v"),
        sql("SELECT v AS latest FROM t WHERE id = 1")
    );
    let clear = "{ redis = ['DEL', 'queued'] }";
    let index = if is_sound {
        format!("{clear}, {catch_up}")
    } else {
        format!("{catch_up}, {clear}")
    };
    let consumer = "[[consumer]]\nname = 'index'\ntopic = 'edited'".to_owned();
    form(
        [
            (requests("edit", 2 + rng.up_to(6), ""), edit),
            (consumer, index),
        ],
        "without_faults = true\nfinally",
        "(SELECT MIN(v) = MAX(v) FROM t)",
    )
}

pub(super) fn snapshot_opened_by_a_cache_miss(rng: &mut Rng, is_sound: bool) -> Form {
    // Only a miss reads before the lock, and so fixes the snapshot that the count uses.
    let limit = 6 + rng.up_to(14);
    let price = format!(
        "{{ redis = ['GET', 'price'], into = 'price' }}, \
         {{ if = ':price IS NULL', then = [{}, {{ redis = ['SET', 'price', '{{price}}', 'EX', {}] }}] }}",
        sql("SELECT v AS price FROM t WHERE id = 2"),
        60 + rng.up_to(3540)
    );
    let lock = sql("SELECT v FROM t WHERE id = 1 FOR UPDATE");
    let start = if is_sound {
        format!("{lock}, {price}")
    } else {
        format!("{price}, {lock}")
    };
    let steps = atomic(&format!(
        "{start}, {}, {{ refuse_if = ':taken >= {limit}' }}, {}",
        sql("SELECT COUNT(*) AS taken FROM log"),
        sql("INSERT INTO log VALUES (:n)")
    ));
    at_most(
        limit,
        requests("enrol", limit + 1 + rng.up_to(3), ""),
        steps,
    )
}

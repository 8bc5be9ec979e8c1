//! Bugs in the machinery that is meant to make a design safe or quick: checkpoints, batches, markers and windows.

use super::{Form, Rng, atomic, form, list, requests, sql};

const DISTINCT: &str = "(SELECT COUNT(*) = COUNT(DISTINCT who) FROM log)";

pub(super) fn checkpoint_counted_from_the_resume(rng: &mut Rng, is_sound: bool) -> Form {
    // The first resume is right. Only the second starts from a wrong checkpoint.
    let (lines, tries, backoff) = (3 + rng.up_to(4), 3 + rng.up_to(2), 10 + rng.up_to(990));
    let base = if is_sound { ":start + " } else { "" };
    let line = atomic(&format!(
        "{}, {}",
        sql("INSERT INTO log VALUES (:start + :done)"),
        sql(&format!("UPDATE t SET v = {base}:done + 1 WHERE id = 1"))
    ));
    let rest = format!(
        "{{ retry = {lines}, until = ':start + :done >= {lines}', backoff = '1ms', \
         do = [{line}, {{ set = {{ done = ':done + 1' }} }}] }}"
    );
    let steps = format!(
        "{{ retry = {tries}, on = ['sql'], backoff = '{backoff}ms', \
         do = [{}, {{ set = {{ done = '0' }} }}, {{ if = ':start < {lines}', then = [{rest}] }}] }}",
        atomic(&sql("SELECT v AS start FROM t WHERE id = 1 FOR UPDATE"))
    );
    form([(requests("import", 1, ""), steps)], "always", DISTINCT)
}

pub(super) fn idempotency_key_renewed_by_the_fallback(rng: &mut Rng, is_sound: bool) -> Form {
    // A key is the order and one more digit. One try must commit unseen, and the other fail.
    let pay = atomic(&format!(
        "{}, {}, {{ refuse_if = ':seen > 0' }}, {}",
        sql(&format!(
            "SELECT v FROM t WHERE id = {} FOR UPDATE",
            1 + rng.up_to(1)
        )),
        sql("SELECT COUNT(*) AS seen FROM log WHERE who = :token"),
        sql("INSERT INTO log VALUES (:token)")
    ));
    let token = if is_sound { ":token" } else { ":token + 1" };
    let steps = format!(
        "{{ set = {{ token = ':n * 10' }} }}, \
         {{ try = [{{ retry = 2, on = ['sql'], backoff = '{}ms', do = [{pay}] }}], \
         catch = {{ sql = [{{ publish = 'deferred', with = {{ token = '{token}' }} }}] }} }}",
        20 + rng.up_to(1980)
    );
    let consumer = "[[consumer]]\nname = 'settle'\ntopic = 'deferred'\nattempts = 3".to_owned();
    form(
        [
            (requests("pay", 1 + rng.up_to(3), ""), steps),
            (consumer, pay),
        ],
        "always",
        "(SELECT COUNT(*) = COUNT(DISTINCT who DIV 10) FROM log)",
    )
}

pub(super) fn statement_retried_after_a_deadlock(rng: &mut Rng, is_sound: bool) -> Form {
    // Only a chargeback goes the other way. The deadlock has undone the victim's debit too.
    let (kinds, cards) = (5 + rng.up_to(5), 3 + rng.up_to(3));
    let (kind, card) = (rng.up_to(kinds - 1), rng.up_to(cards - 1));
    let (amount, tries, backoff) = (1 + rng.up_to(98), 2 + rng.up_to(2), 5 + rng.up_to(95));
    let debit = sql(&format!("UPDATE t SET v = v - {amount} WHERE id = :payer"));
    let credit = sql(&format!(
        "UPDATE t SET v = v + {amount} WHERE id = 3 - :payer"
    ));
    let retried = |steps: &str| {
        format!("{{ retry = {tries}, on = ['deadlock'], backoff = '{backoff}ms', do = [{steps}] }}")
    };
    let transfer = if is_sound {
        retried(&atomic(&format!("{debit}, {credit}")))
    } else {
        atomic(&format!("{}, {}", retried(&debit), retried(&credit)))
    };
    let steps = format!(
        "{{ set = {{ payer = 'IF(:kind = {kind} AND :card = {card}, 2, 1)' }} }}, {transfer}"
    );
    let with = format!("kind = {}, card = {}", list(0..kinds), list(0..cards));
    form(
        [(requests("transfer", 2 + rng.up_to(3), &with), steps)],
        "always",
        "(SELECT SUM(v) FROM t) = 0",
    )
}

pub(super) fn forward_followed_only_once(rng: &mut Rng, is_sound: bool) -> Form {
    // Between the look-up and the credit, the account must be merged, and then its heir.
    // There are at most four merges, so four hops reach the end.
    let follow = |hops| {
        format!(
            "local id = ARGV[1] for _ = 1, {hops} do id = redis.call('ZSCORE', KEYS[1], id) or id end"
        )
    };
    let lua = |source: &str, rest| {
        format!("{{ lua = \"{source}\", keys = ['merged', 'points'], {rest} }}")
    };
    let credit = format!(
        "{} redis.call('ZINCRBY', KEYS[2], {}, id)",
        follow(if is_sound { 4 } else { 1 }),
        1 + rng.up_to(99)
    );
    let earn = format!(
        "{}, {{ work = '{}ms' }}, {}",
        lua(
            &(follow(4) + " return id"),
            "args = ['{account}'], into = 'id'"
        ),
        5 + rng.up_to(45),
        lua(&credit, "args = ['{id}']")
    );
    let merge = lua(
        "if redis.call('ZSCORE', KEYS[1], ARGV[1]) or redis.call('ZSCORE', KEYS[1], ARGV[2]) then return end \
         redis.call('ZINCRBY', KEYS[2], redis.call('ZSCORE', KEYS[2], ARGV[1]) or 0, ARGV[2]) \
         redis.call('ZREM', KEYS[2], ARGV[1]) redis.call('ZADD', KEYS[1], ARGV[2], ARGV[1])",
        "args = ['{account}', '{heir}']",
    );
    let merge = format!("{{ refuse_if = ':account = :heir' }}, {merge}");
    let accounts = list(1..6 + rng.up_to(4));
    let one = format!("account = {accounts}");
    let two = format!("{one}, heir = {accounts}");
    form(
        [
            (requests("earn", 1 + rng.up_to(2), &one), earn),
            (requests("merge", 2 + rng.up_to(2), &two), merge),
        ],
        "always",
        "REDIS('ZINTERCARD', 2, 'merged', 'points') = 0",
    )
}

pub(super) fn group_commit_that_skips_its_overflow(rng: &mut Rng, is_sound: bool) -> Form {
    // Row 1 is how far the journal has been stored. More must wait at once than a batch takes.
    let batch = 3 + rng.up_to(2);
    let reached = if is_sound { ":v + :entries" } else { ":size" };
    let store = format!(
        "{{ set = {{ last = 'LEAST(:size, :v + {batch}) - 1' }} }}, \
         {{ redis = ['LRANGE', 'journal', '{{v}}', '{{last}}'], rows = 'entries' }}, \
         {{ for_each = 'entries', do = [{}] }}, {}",
        sql("INSERT INTO log VALUES (:value)"),
        sql(&format!("UPDATE t SET v = {reached} WHERE id = 1"))
    );
    let flush = atomic(&format!(
        "{}, {{ redis = ['LLEN', 'journal'], into = 'size' }}, {{ if = ':size > :v', then = [{store}] }}",
        sql("SELECT v FROM t WHERE id = 1 FOR UPDATE")
    ));
    let steps = format!("{{ redis = ['RPUSH', 'journal', '{{n}}'] }}, {flush}");
    form(
        [(requests("append", batch + 1 + rng.up_to(2), ""), steps)],
        "without_faults = true\nfinally",
        "(SELECT COUNT(*) FROM log) = :succeeded",
    )
}

pub(super) fn redelivery_older_than_the_dedupe_window(rng: &mut Rng, is_sound: bool) -> Form {
    // Row 1 counts the messages. The rows from 100 on remember the latest of them.
    let window = 8 + rng.up_to(16);
    let kept = if is_sound { 1000 } else { window };
    let apply = atomic(&format!(
        "{}, {}, {{ return = true, if = ':seen > 0' }}, {}, {}, {}, {}",
        sql("SELECT v FROM t WHERE id = 1 FOR UPDATE"),
        sql("SELECT COUNT(*) AS seen FROM t WHERE id = 100 + :id"),
        sql("INSERT INTO log VALUES (:id)"),
        sql("INSERT INTO t VALUES (100 + :id, :v)"),
        sql(&format!(
            "DELETE FROM t WHERE id >= 100 AND v <= :v - {kept}"
        )),
        sql("UPDATE t SET v = v + 1 WHERE id = 1")
    ));
    let send = "{ publish = 'used', with = { id = ':n' } }".to_owned();
    let consumer = "[[consumer]]\nname = 'meter'\ntopic = 'used'".to_owned();
    form(
        [
            (requests("use", window + 2 + rng.up_to(8), ""), send),
            (consumer, apply),
        ],
        "always",
        DISTINCT,
    )
}

pub(super) fn marker_that_outlives_its_list(rng: &mut Rng, is_sound: bool) -> Form {
    // The users in `t` are banned. The list is stored a moment before its marker, and so expires first.
    let ttl = 30 + rng.up_to(3570);
    let longer = if is_sound { ttl + 60 } else { ttl };
    let load = format!(
        "{}, {{ redis = ['SET', 'banned', '{{ids}}', 'EX', {longer}] }}, {{ work = '{}ms' }}, \
         {{ redis = ['SET', 'loaded', '1', 'EX', {ttl}] }}",
        sql("SELECT GROUP_CONCAT(id) AS ids FROM t"),
        2 + rng.up_to(18)
    );
    let steps = format!(
        "{{ redis = ['MGET', 'loaded', 'banned'], into = ['loaded', 'ids'] }}, \
         {{ if = ':loaded IS NULL', then = [{load}] }}, {{ refuse_if = 'FIND_IN_SET(:member, :ids) > 0' }}, {}",
        sql("INSERT INTO log VALUES (:member)")
    );
    let with = format!("member = {}", list(1..6 + rng.up_to(6)));
    form(
        [(requests("post", 2 + rng.up_to(4), &with), steps)],
        "without_faults = true\nalways",
        "NOT EXISTS (SELECT 1 FROM log JOIN t ON id = who)",
    )
}

pub(super) fn straggler_that_turns_the_window_back(rng: &mut Rng, is_sound: bool) -> Form {
    // A call from the old window must land among those of the new one, which then starts afresh.
    let limit = 1 + rng.up_to(2);
    let period = [60_000, 600_000, 3_600_000][rng.up_to(2) as usize];
    let stale = if is_sound {
        "if tonumber(ARGV[1]) < slot then return 0 end "
    } else {
        ""
    };
    let admit = format!(
        "local slot = tonumber(redis.call('HGET', KEYS[1], 'slot') or 0) {stale}\
         if tonumber(ARGV[1]) ~= slot then redis.call('HSET', KEYS[1], 'slot', ARGV[1], 'used', 0) end \
         if redis.call('HINCRBY', KEYS[1], 'used', 1) > {limit} then return 0 end return 1"
    );
    let steps = format!(
        "{{ set = {{ slot = ':now DIV {period}' }} }}, {{ work = '1ms..{}ms' }}, \
         {{ lua = \"{admit}\", keys = ['rate'], args = ['{{slot}}'], into = 'got' }}, {{ refuse_if = ':got = 0' }}, {}",
        40 + rng.up_to(160),
        sql("INSERT INTO log VALUES (:slot)")
    );
    form(
        [(requests("call", limit + 2 + rng.up_to(2), ""), steps)],
        "without_faults = true\nalways",
        &format!("NOT EXISTS (SELECT who FROM log GROUP BY who HAVING COUNT(*) > {limit})"),
    )
}

pub(super) fn ghost_message_for_a_reused_number(rng: &mut Rng, is_sound: bool) -> Form {
    // The consumer drops the message of an order that rolled back, unless another has its number by then.
    let send = "{ publish = 'ordered', with = { number = ':v', buyer = ':n' } }";
    let send = if is_sound {
        format!("{{ after_commit = [{send}] }}")
    } else {
        send.to_owned()
    };
    let order = atomic(&format!(
        "{}, {}, {}, {send}",
        sql("UPDATE t SET v = v + 1 WHERE id = 1"),
        sql("SELECT v FROM t WHERE id = 1"),
        sql("INSERT INTO log VALUES (:v * 100 + :n)")
    ));
    let ship = format!(
        "{}, {{ return = true, if = ':issued < :number' }}, {{ effect = 'ship', subject = ':number * 100 + :buyer' }}",
        atomic(&sql("SELECT v AS issued FROM t WHERE id = 1 FOR SHARE"))
    );
    let ack = if rng.one_in(2) { "batch" } else { "record" };
    let consumer = format!("[[consumer]]\nname = 'ship'\ntopic = 'ordered'\nack = '{ack}'");
    form(
        [
            (requests("order", 2 + rng.up_to(3), ""), order),
            (consumer, ship),
        ],
        "always",
        "NOT EXISTS (SELECT 1 FROM locklab_effect WHERE subject NOT IN (SELECT who FROM log))",
    )
}

pub(super) fn drift_confirmed_by_two_torn_reads(rng: &mut Rng, is_sound: bool) -> Form {
    // Row 2 is the drift that the last firing saw. Only a drift seen twice in a row is repaired.
    let follow = atomic(&format!(
        "{}, {}",
        sql("UPDATE t SET v = v + 1 WHERE id = 1"),
        sql("INSERT INTO log VALUES (:n)")
    ));
    let reads = format!(
        "{}, {}",
        sql("SELECT v FROM t WHERE id = 1"),
        sql("SELECT COUNT(*) - :v AS drift FROM log")
    );
    let measure = if is_sound { atomic(&reads) } else { reads };
    let repair = atomic(&format!(
        "{}, {}, {}",
        sql("SELECT v AS former FROM t WHERE id = 2 FOR UPDATE"),
        sql("UPDATE t SET v = v + IF(:drift = :former, :drift, 0) WHERE id = 1"),
        sql("UPDATE t SET v = IF(:drift = :former, 0, :drift) WHERE id = 2")
    ));
    let job = format!(
        "[[job]]\nname = 'reconcile'\nevery = '{}s'\non = 'one-process'",
        5 + rng.up_to(595)
    );
    form(
        [
            (requests("follow", 2 + rng.up_to(4), ""), follow),
            (job, format!("{measure}, {repair}")),
        ],
        "always",
        "(SELECT v FROM t WHERE id = 1) = (SELECT COUNT(*) FROM log)",
    )
}

pub(super) fn lease_shortened_by_a_reentry(rng: &mut Rng, is_sound: bool) -> Form {
    // A voucher's own lock is the same lock, and its lease replaces the outer one. Only slow work outlasts it.
    let (outer, short) = (60 + rng.up_to(240), 500 + rng.up_to(1000));
    let inner = if is_sound { outer * 1000 } else { short };
    let tenders = 5 + rng.up_to(7);
    let voucher = format!(
        "{{ if = ':tender = {}', then = [{{ lock = 'redisson', key = 'wallet', lease = '{inner}ms' }}, {}, {{ unlock = 'wallet' }}] }}",
        rng.up_to(tenders - 1),
        sql("UPDATE t SET v = v + 1 WHERE id = 2")
    );
    let save = atomic(&format!(
        "{}, {}",
        sql("UPDATE t SET v = :v + 1 WHERE id = 1"),
        sql("INSERT INTO log VALUES (:n)")
    ));
    let steps = format!(
        "{{ lock = 'redisson', key = 'wallet', wait = '10s', lease = '{outer}s' }}, {voucher}, {}, \
         {{ work = '20ms..{}ms' }}, {save}, {{ unlock = 'wallet' }}",
        sql("SELECT v FROM t WHERE id = 1"),
        short * 5 / 4
    );
    let with = format!("tender = {}", list(0..tenders));
    form(
        [(requests("pay", 2 + rng.up_to(2), &with), steps)],
        "without_faults = true\nalways",
        "(SELECT v FROM t WHERE id = 1) = (SELECT COUNT(*) FROM log)",
    )
}

pub(super) fn refill_mark_stepped_over(rng: &mut Rng, is_sound: bool) -> Form {
    // Two who count just below the mark carry the count past it. That shows only when the batch runs out.
    let batch = 20 + rng.up_to(30);
    let mark = batch - 5 - rng.up_to(5);
    let lock = if is_sound { "FOR UPDATE" } else { "" };
    let steps = atomic(&format!(
        "{}, {}, {}, {{ if = ':issued % {batch} = {mark}', then = [{}] }}",
        sql(&format!("SELECT v AS refills FROM t WHERE id = 1 {lock}")),
        sql("SELECT COUNT(*) AS issued FROM log"),
        sql("INSERT INTO log VALUES (:n)"),
        sql("UPDATE t SET v = :refills + 1 WHERE id = 1")
    ));
    form(
        [(requests("redeem", batch + 1 + rng.up_to(5), ""), steps)],
        "always",
        &format!("(SELECT COUNT(*) FROM log) <= {batch} * (SELECT v + 1 FROM t WHERE id = 1)"),
    )
}

//! Which fix comes first, what is said of it, and what is never offered.

use locklab::fix::Outcome;
use locklab::{Design, Fixes, Fixing, Framework};

fn found(head: &str, steps: &str, invariant: &str, faults: &str) -> Fixes {
    let invariant = match invariant {
        "" => String::new(),
        _ => format!("[[invariant]]\nname = 'right'\n{invariant}"),
    };
    let text =
        format!("{head}\n[[request]]\nname = 'r'\ncount = 3\nsteps = [{steps}]\n{invariant}");
    let fixing = Fixing {
        seeds: 200,
        fixes_max: 1,
        ..Fixing::default()
    };
    let design = Design::scenario("flow", &text).faults(faults);
    design.fix(&fixing).unwrap()
}

/// The first fix's kinds of change, and the lines that it adds.
fn first(found: &Fixes) -> (Vec<&'static str>, String) {
    let fix = found.fixes.first().unwrap_or_else(|| panic!("{found}"));
    let added = fix.diff.lines().filter(|line| line.starts_with('+'));
    let kinds = fix.changes.iter().map(|change| change.rewrite);
    (kinds.collect(), added.collect())
}

const STOCK: &str = "setup = ['CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL)', 'INSERT INTO t VALUES (1, 1)']";
const TALLY: &str = "setup = ['CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL)']";
const ON_POSTGRESQL: &str = "settings = { database = 'postgresql' }";
const ONE_EFFECT: &str = "always = '(SELECT COUNT(*) FROM locklab_effect) <= 1'";
const FIND_OR_CREATE: &str = "{ sql = 'SELECT v FROM t WHERE id = 1' },
    { sql = 'INSERT INTO t VALUES (1, 1)', if = ':v IS NULL' },
    { sql = 'UPDATE t SET v = :v + 1 WHERE id = 1', if = ':v IS NOT NULL' }";

#[test]
fn each_usual_race_gets_the_form_that_its_store_has() {
    let cases = [
        (TALLY.to_owned(), FIND_OR_CREATE, "", "upsert", "ON DUPLICATE KEY UPDATE v = v + 1"),
        (format!("{TALLY}\n{ON_POSTGRESQL}"), FIND_OR_CREATE, "", "upsert", "ON CONFLICT (id) DO UPDATE SET v = t.v + 1"),
        (
            STOCK.to_owned(),
            "{ sql = 'SELECT v FROM t WHERE id = 1' }, { refuse_if = ':v < 1' },
             { sql = 'UPDATE t SET v = v - 1 WHERE id = 1 AND v > 0' }, { effect = 'ship' }",
            ONE_EFFECT,
            "heed-result",
            ":changed = 0",
        ),
        (
            STOCK.to_owned(),
            "{ sql = 'SELECT id FROM t WHERE v = 1 LIMIT 1' }, { return = true, if = ':id IS NULL' },
             { sql = 'UPDATE t SET v = 2 WHERE id = :id' }, { effect = 'run' }",
            ONE_EFFECT,
            "skip-locked",
            "FOR UPDATE SKIP LOCKED",
        ),
        (
            String::new(),
            "{ redis = ['GET', 'used'], into = 'used' }, { refuse_if = ':used >= 2' }, { redis = ['INCR', 'used'] }",
            "",
            "script",
            "if used and tonumber(used) >= 2 then return used end",
        ),
        (
            String::new(),
            "{ redis = ['EXISTS', 'cool'], into = 'hot' }, { refuse_if = ':hot' },
             { redis = ['SET', 'cool', 1, 'EX', 60] }, { effect = 'text' }",
            "",
            "claim-in-redis",
            r#""NX", "EX", 60"#,
        ),
        (
            String::new(),
            "{ redis = ['ZSCORE', 'board', 'ann'], into = 'old' },
             { redis = ['ZADD', 'board', '{n}', 'ann'], if = ':old IS NULL OR :n > :old' }",
            "",
            "best-score",
            r#""board", "GT""#,
        ),
        (
            String::new(),
            "{ redis = ['GET', 'tries'], into = 'tries' }, { set = { tries = 'COALESCE(:tries, 0) + 1' } },
             { redis = ['SET', 'tries', '{tries}', 'EX', 900] }, { refuse_if = ':tries > 2' }",
            "",
            "atomic-redis",
            "'INCR'",
        ),
        (
            format!("setup = ['CREATE TABLE pay (id INT PRIMARY KEY)', 'INSERT INTO pay VALUES (1)',
             'CREATE TABLE t (pay INT REFERENCES pay, v INT)']\n{ON_POSTGRESQL}"),
            "{ sql = 'SELECT (SELECT SUM(v) FROM t WHERE pay = p.id) AS done FROM pay p WHERE p.id = 1' },
             { refuse_if = ':done > 40' }, { sql = 'INSERT INTO t VALUES (1, 60)' }",
            "",
            "lock-row-first",
            "FROM pay WHERE id = 1 FOR UPDATE",
        ),
        (
            "redis_setup = [['SET', 'hits', 2]]".to_owned(),
            "{ redis = ['GET', 'hits'], into = 'hits' }, { redis = ['DEL', 'hits'] }, { respond = ':hits' }",
            "",
            "one-command",
            "GETDEL",
        ),
        (
            format!("{STOCK}\n{ON_POSTGRESQL}"),
            "{ sql = 'SELECT v FROM t WHERE id = 1' }, { refuse_if = ':v IS NULL' },
             { sql = 'INSERT INTO t VALUES (:n + 1, :n + 1)' }, { sql = 'DELETE FROM t WHERE id = 1' }",
            "",
            "heed-result",
            "{ commit = true }",
        ),
        (
            format!("setup = ['CREATE TABLE t (id SERIAL PRIMARY KEY, v INT UNIQUE)']\n{ON_POSTGRESQL}"),
            "{ sql = 'SELECT id FROM t WHERE v = 7' },
             { sql = 'INSERT INTO t (v) VALUES (7) RETURNING id', if = ':id IS NULL' }, { respond = ':id' }",
            "finally = ':failed = 0'",
            "insert-if-absent",
            "ON CONFLICT (v) DO NOTHING RETURNING id",
        ),
        (
            format!("setup = ['CREATE TABLE t (room INT, starts INT, ends INT)']\n{ON_POSTGRESQL}"),
            "{ sql = 'SELECT COUNT(*) FROM t WHERE room = 1 AND starts < :n + 2 AND ends > :n' },
             { refuse_if = ':count > 0' }, { sql = 'INSERT INTO t VALUES (1, :n, :n + 2)' }",
            "",
            "exclusion",
            "(room WITH =, int4range(starts, ends) WITH &&)",
        ),
        (
            format!("setup = ['CREATE TABLE t (room INT, guest INT)']\n{ON_POSTGRESQL}"),
            "{ sql = 'SELECT COUNT(*) FROM t WHERE room = 1' }, { refuse_if = ':count >= 2' },
             { sql = 'INSERT INTO t VALUES (1, :n)' }",
            "",
            "advisory-lock",
            "pg_advisory_xact_lock",
        ),
        (
            format!("setup = ['CREATE TABLE t (number INT)']\n{ON_POSTGRESQL}"),
            "{ sql = 'SELECT COALESCE(MAX(number), 0) AS last FROM t' }, { sql = 'INSERT INTO t VALUES (:last + 1)' }",
            "always = '(SELECT COUNT(*) = COUNT(DISTINCT number) FROM t)'",
            "unique-and-retry",
            "duplicate-key",
        ),
        (
            STOCK.to_owned(),
            "{ async = [{ sql = 'SELECT v FROM t WHERE id = 1' }, { sql = 'UPDATE t SET v = :v + 1 WHERE id = 1' }] }",
            "finally = '(SELECT v FROM t) = 4'",
            "guarded-write",
            "SET v = v + 1",
        ),
    ];
    for (head, steps, invariant, kind, line) in cases {
        let found = found(&head, steps, invariant, "none");
        let (kinds, added) = first(&found);
        assert!(kinds == [kind] && added.contains(line), "{found}");
        assert_eq!(found.fixes[0].trade, None, "{found}");
    }
}

#[test]
fn a_unique_key_forbids_only_what_the_check_forbids() {
    let table =
        "setup = ['CREATE TABLE t (email VARCHAR(20), gone INT DEFAULT 0, state VARCHAR(9))']";
    let sign_up = |head: &str, read: &str, check: &str, invariant: &str| {
        let steps = format!(
            r#"{{ set = {{ e = "'a@x'" }} }}, {{ sql = "SELECT {read}" }}, {{ set = {{ taken = "{check}" }} }}, {{ refuse_if = ":taken" }},
            {{ sql = "INSERT INTO t (email, state) VALUES (:e, 'open')" }}"#
        );
        first(&found(
            &format!("{table}\n{head}"),
            &steps,
            invariant,
            "none",
        ))
        .1
    };
    let one = "always = '(SELECT COUNT(*) FROM t WHERE email IS NOT NULL) <= 1'";
    for (head, filter, invariant, key) in [
        ("", "email = :e AND gone = 0", "", "IF(gone = 0, 1, NULL)"),
        (
            ON_POSTGRESQL,
            "email = :e AND state = 'open'",
            one,
            "(email) WHERE state = 'open'",
        ),
        (
            ON_POSTGRESQL,
            "lower(email) = lower(:e) AND gone = 0",
            "",
            "(lower(email)) WHERE gone = 0",
        ),
    ] {
        let added = sign_up(
            head,
            &format!("COUNT(*) FROM t WHERE {filter}"),
            ":count > 0",
            invariant,
        );
        assert!(added.contains(key), "{added}");
    }
    for (read, check) in [
        ("COALESCE(SUM(60), 0) AS spent", ":spent + 60 > 100"),
        ("state", ":state = 'open'"),
    ] {
        let added = sign_up(
            ON_POSTGRESQL,
            &format!("{read} FROM t WHERE email = :e"),
            check,
            one,
        );
        assert!(!added.contains("UNIQUE"), "{added}");
    }
}

#[test]
fn the_advice_describes_the_form_that_the_diff_has() {
    let transfer = "{ set = { a = '1 + :n % 2', b = '2 - :n % 2' } }, { begin = 'required' },
        { sql = 'SELECT v FROM t WHERE id = :a' }, { sql = 'UPDATE t SET v = :v - 1 WHERE id = :a' },
        { sql = 'UPDATE t SET v = v + 1 WHERE id = :b' }, { commit = true }";
    let accounts = STOCK.replace("(1, 1)", "(1, 1), (2, 1)");
    let redeem = "{ redis = ['GET', 'code'], into = 'code' }, { refuse_if = ':code IS NULL OR :code <> :n % 2' },
        { redis = ['DEL', 'code'] }, { effect = 'login' }";
    for (head, steps, line, words) in [
        (
            &*accounts,
            transfer,
            "ORDER BY id FOR UPDATE",
            "with_for_update()",
        ),
        (
            "redis_setup = [['SET', 'code', 1]]",
            redeem,
            ":claimed = 0",
            "more than 0",
        ),
    ] {
        let found = found(&format!("stack = 'sqlalchemy'\n{head}"), steps, "", "none");
        let advice = &found.fixes[0].changes[0].in_stack;
        assert!(
            first(&found).1.contains(line) && advice.contains(words),
            "{found}"
        );
    }
}

#[test]
fn a_trade_that_survives_a_crash_comes_before_a_lock_that_does_not() {
    let steps = "{ redis = ['EXISTS', 'cool'], into = 'hot' }, { refuse_if = ':hot = 1' },
        { effect = 'text' }, { redis = ['SET', 'cool', 1, 'EX', 60] }";
    let found = found("", steps, "", "crash");
    assert_eq!(first(&found).0, ["claim-in-redis"], "{found}");
    assert!(
        found.fixes[0].trade.is_some() && !found.fixes[0].text.contains("EXISTS"),
        "{found}"
    );
}

#[test]
fn with_no_row_to_lock_only_rivals_wait_for_a_new_one() {
    let steps = "{ set = { room = 1 } }, { sql = 'SELECT COUNT(*) FROM t WHERE room = :room' },
        { refuse_if = ':count >= 2' }, { sql = 'INSERT INTO t VALUES (:room, :n)' }";
    let head = "setup = ['CREATE TABLE t (room INT, guest INT)']";
    let found = found(
        head,
        steps,
        "always = '(SELECT COUNT(*) FROM t) <= 2'",
        "drop,slow",
    );
    assert!(
        first(&found)
            .1
            .contains("CONCAT_WS(':', 't', :room) FOR UPDATE"),
        "{found}"
    );
}

#[test]
fn a_count_of_refusals_is_not_rolled_back() {
    let steps = "{ sql = 'SELECT v FROM t WHERE id = 1' }, { sql = 'UPDATE t SET v = :v + 1 WHERE id = 1' },
        { refuse_if = ':v = 2' }, { sql = 'INSERT INTO t VALUES (:v + 10, 0)' }";
    let found = found(STOCK, steps, "", "none");
    assert!(
        first(&found).1.contains(r#"no_rollback_for = ["refused"]"#),
        "{found}"
    );
}

#[test]
fn postgresql_is_not_given_what_only_gap_locks_make_safe() {
    let head = format!(
        "setup = ['CREATE TABLE room (id INT PRIMARY KEY)', 'INSERT INTO room VALUES (1)',
         'CREATE TABLE guest (id INT PRIMARY KEY, room INT REFERENCES room (id))']\n{ON_POSTGRESQL}"
    );
    let steps = "{ begin = 'required' }, { sql = 'SELECT id FROM guest WHERE room = 1', rows = 'guests' },
        { refuse_if = ':guests >= 2' }, { sql = 'INSERT INTO guest VALUES (:n, 1)' }, { commit = true }";
    let found = found(&head, steps, "", "none");
    assert!(
        first(&found)
            .1
            .contains("FROM room WHERE id = 1 FOR UPDATE"),
        "{found}"
    );
}

#[test]
fn a_hit_in_the_cache_takes_no_lock_and_redis_alone_gets_none_in_a_database() {
    let steps =
        "{ redis = ['GET', 'page'], into = 'page' }, { return = true, if = ':page IS NOT NULL' },
        { effect = 'render' }, { redis = ['SET', 'page', '{n}'] }";
    let invariant = format!("{ONE_EFFECT}\nwithout_faults = true");
    let found = found("", steps, &invariant, "none");
    let text = &found.fixes[0].text;
    assert_eq!(first(&found).0, ["add-redis-lock"], "{found}");
    assert!(
        text.find("return").unwrap() < text.find("lock =").unwrap(),
        "{found}"
    );
}

#[test]
fn a_loser_that_must_end_well_claims_its_key_before_the_work() {
    let head = format!(
        "setup = ['CREATE TABLE seen (event INT)', 'CREATE TABLE credit (points INT)']\n{ON_POSTGRESQL}"
    );
    let steps =
        "{ sql = 'SELECT event FROM seen WHERE event = 7' }, { return = true, if = ':event = 7' },
        { sql = 'INSERT INTO credit VALUES (5)' }, { sql = 'INSERT INTO seen VALUES (7)' }";
    let found = found(
        &head,
        steps,
        "always = '(SELECT SUM(points) FROM credit) <= 5'",
        "vanish",
    );
    let fix = &found.fixes[0];
    assert!(
        fix.text.find("ON CONFLICT").unwrap() < fix.text.find("INTO credit").unwrap(),
        "{found}"
    );
    assert!(
        !fix.text.contains("refuse_if") && fix.trade.is_none(),
        "{found}"
    );
    assert!(fix.changes[0].how.contains("ON CONFLICT"), "{found}");
}

#[test]
fn a_deadlock_that_no_plain_change_prevents_is_retried_and_said_to_stay() {
    let fixing = Fixing {
        seeds: 200,
        fixes_max: 1,
        ..Fixing::default()
    };
    let design = Design::new("examples/flows/semaphore-in-a-table.toml").faults("none");
    let found = design.fix(&fixing).unwrap();
    let (kinds, added) = first(&found);
    assert!(
        kinds == ["retry-deadlock"] && added.contains("tolerate"),
        "{found}"
    );
    assert!(found.to_string().contains("The deadlocks still happen"));
}

#[test]
fn a_trade_is_named_in_the_heading() {
    let steps = "{ begin = 'required' }, { sql = 'UPDATE t SET v = 2 WHERE id = 1 AND v = 1' },
        { effect = 'mail', if = ':changed = 1' }, { commit = true }";
    let found = found(STOCK, steps, ONE_EFFECT, "crash");
    let heading = "only after the commit. It is a trade: a crash after the write to t now loses";
    assert!(found.to_string().contains(heading), "{found}");
}

#[test]
fn what_no_change_survives_is_named_beside_the_fix_for_the_rest() {
    let steps = "{ redis = ['LPOP', 'todo'], into = 'job' }, { redis = ['SADD', 'doing', '{job}'], if = ':job IS NOT NULL' }";
    let invariant = "finally = \"REDIS('LLEN', 'todo') + REDIS('SCARD', 'doing') = 2\"";
    let found = found(
        "redis_setup = [['RPUSH', 'todo', 'a', 'b']]",
        steps,
        invariant,
        "all",
    );
    assert_eq!(
        (found.outcome, first(&found).0),
        (Outcome::PartlyFixed, vec!["script"])
    );
    let (held, said) = (&found.fixes[0].faults, found.to_string());
    assert!(held.iter().any(|fault| fault.name() == "crash"), "{said}");
    assert!(held.iter().all(|fault| fault.name() != "restart"), "{said}");
    assert!(said.contains("It still breaks right under") && !said.contains("No fault was found"));
}

#[test]
fn exclusion_that_no_longer_matters_is_said_to_be_broken() {
    let steps = "{ lock = 'redisson', key = 'k', lease = '1s' }, { begin = 'required' },
        { sql = 'SELECT v FROM t WHERE id = 1' }, { sql = 'UPDATE t SET v = :v + 1 WHERE id = 1' },
        { commit = true }, { unlock = 'k' }";
    let found = found(STOCK, steps, "", "slow");
    assert_eq!(first(&found).0, ["for-update"]);
    assert_eq!(found.fixes[0].harmless[0].property, "mutual-exclusion");
    assert!(!found.to_string().contains("No fault was found"), "{found}");
}

#[test]
fn the_advice_is_for_the_files_stack_and_keys_may_have_any_case() {
    let steps = "{ Begin = 'required' }, { SQL = 'SELECT v FROM t WHERE id = 1' },
        { Sql = 'UPDATE t SET v = :v + 1 WHERE id = 1' }, { COMMIT = true }";
    let found = found(&format!("stack = 'Django'\n{STOCK}"), steps, "", "none");
    assert_eq!(found.stack, Some(Framework::Django));
    let said = found.to_string();
    assert!(
        said.contains("In Django: Use select_for_update()") && !said.contains("Spring"),
        "{said}"
    );
    let wrong = Design::scenario(
        "flow",
        "stack = 'jango'\n[[request]]\nname = 'r'\ncount = 1\nsteps = []",
    );
    assert!(
        wrong
            .check()
            .unwrap_err()
            .to_string()
            .contains(r#"Did you mean "django""#)
    );
}

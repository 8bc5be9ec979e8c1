//! What each step of the flow language means, shown on one request with no fault.

use locklab::{Design, Sampling, Verdict};

const ROWS: &str = "(SELECT COUNT(*) FROM t)";

/// In `steps`, `<x>` is a step that adds `x` to a trace in Redis, and `INSERT` one that adds a row to `t`.
fn text_of(steps: &str, more: &str) -> String {
    let short = format!("[[request]]\nname = 'r'\ncount = 1\nsteps = [{steps}]\n{more}");
    let mut text = short.replace("INSERT,", "{ sql = 'INSERT INTO t (v) VALUES (1)' },");
    for letter in ('a'..='z').map(String::from).chain(["{x}".to_owned()]) {
        text = text.replace(
            &format!("<{letter}>"),
            &format!("{{ redis = ['APPEND', 'trace', '{letter}'] }}"),
        );
    }
    format!("setup = ['CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT)']\n{text}")
}

fn is_true_at_the_end(text: &str, expression: &str) -> bool {
    let text = format!(
        "{text}\n[[invariant]]\nname = 'not'\nfinally = \"NOT COALESCE({expression}, FALSE)\""
    );
    let sampling = Sampling {
        stories: false,
        ..Sampling::of(0..1)
    };
    let report = Design::scenario("flow", &text)
        .faults("none")
        .set("arrival", "0s")
        .property("not")
        .sample(&sampling);
    report.unwrap_or_else(|error| panic!("{error}")).verdict == Verdict::Violated
}

#[track_caller]
fn assert_ends(steps: &str, more: &str, trace: &str, expression: &str) {
    let text = text_of(steps, more);
    assert!(
        is_true_at_the_end(
            &text,
            &format!("COALESCE(REDIS('GET', 'trace'), '') = '{trace}'")
        ),
        "not {trace}"
    );
    assert!(is_true_at_the_end(&text, expression), "{expression}");
    assert!(!is_true_at_the_end(&text, &format!("NOT ({expression})")));
}

#[test]
fn branches_and_variables() {
    let steps = "{ set = { y = 2, x = ':y * 3' } }, { if = ':x = 6', then = [<a>], else = [<b>] },
        { if = 'NULL', then = [<c>], else = [<{x}>] }";
    assert_ends(steps, "", "a6", ":succeeded = 1");
}

#[test]
fn a_loop_takes_rows_and_elements() {
    let steps = "INSERT, INSERT, { sql = 'SELECT id AS x FROM t ORDER BY id DESC', rows = 'all' },
        { for_each = 'all', do = [{ redis = ['RPUSH', 'list', '{x + all}'] }] },
        { redis = ['LRANGE', 'list', 0, -1], rows = 'items', into = ['first', 'x'] }, <{x}>,
        { for_each = 'items', do = [{ set = { x = ':value' } }, <{x}>] }";
    assert_ends(steps, "", "343", "REDIS('LLEN', 'list') = 2");
}

#[test]
fn an_insert_gives_its_generated_key() {
    let steps = "INSERT, { set = { x = ':generated_key' } }, <{x}>, { sql = 'INSERT INTO t (v) VALUES (2)', into = 'x' }, <{x}>";
    assert_ends(steps, "", "12", &format!("{ROWS} = 2"));
}

#[test]
fn return_leaves_only_its_method_and_commits_and_unlocks() {
    let method = "[[method]]\nname = 'm'\nsteps = [{ lock = 'setnx', key = 'k' }, { begin = 'required' }, INSERT,
        { return = true }, <b>, { commit = true }, { unlock = 'k' }]";
    assert_ends(
        "{ call = 'm' }, { redis = ['EXISTS', 'k'], into = 'x' }, <{x}>",
        method,
        "0",
        &format!("{ROWS} = 1"),
    );
}

#[test]
fn the_narrowest_catch_wins_and_finally_always_runs() {
    let steps = "INSERT, { try = [{ sql = 'INSERT INTO t VALUES (1, 1)' }, <a>],
          catch = { any = [<b>], duplicate-key = [<c>, { rethrow = true }], sql = [<d>] }, finally = [<e>] }, <f>";
    assert_ends(steps, "", "ce", ":failed = 1");
}

#[test]
fn what_rolls_back_follows_springs_rules() {
    for (attributes, checked, rows) in [
        ("", false, 0),
        ("", true, 1),
        (", rollback_for = ['Oops']", true, 0),
        (", no_rollback_for = ['Oops']", false, 1),
        (
            ", rollback_for = ['any'], no_rollback_for = ['Oops']",
            true,
            1,
        ),
    ] {
        let steps = format!(
            "{{ begin = 'required'{attributes} }}, INSERT, {{ throw = 'Oops', checked = {checked} }}, {{ commit = true }}"
        );
        assert_ends(&steps, "", "", &format!("{ROWS} = {rows} AND :failed = 1"));
    }
}

#[test]
fn an_error_that_crossed_a_joined_begin_spoils_the_commit() {
    let steps = "{ try = [{ begin = 'required' }, INSERT,
          { try = [{ begin = 'required' }, { throw = 'Oops' }, { commit = true }], catch = { Oops = [<a>] } },
          { commit = true }], catch = { unexpected-rollback = [<b>] } }";
    assert_ends(steps, "", "ab", &format!("{ROWS} = 0"));
}

#[test]
fn a_time_out_and_read_only_stop_a_write() {
    let late = "{ try = [{ begin = 'required', timeout = '1s' }, { work = '2s' }, INSERT, { commit = true }],
        catch = { transaction-timeout = [<a>] } }";
    assert_ends(late, "", "a", &format!("{ROWS} = 0"));
    let read_only = "{ try = [{ begin = 'required', read_only = true }, INSERT, { commit = true }], catch = { sql = [<a>] } }";
    assert_ends(read_only, "", "a", &format!("{ROWS} = 0"));
}

#[test]
fn a_retry_counts_all_its_tries() {
    assert_ends(
        "{ retry = 3, on = ['Oops'], do = [<a>, { throw = 'Oops' }] }, <b>",
        "",
        "aaa",
        ":failed = 1",
    );
    let polling = "{ retry = 9, until = ':x = 2', backoff = '1s', do = [{ redis = ['INCR', 'c'], into = 'x' }, <{x}>] }";
    assert_ends(polling, "", "12", ":succeeded = 1");
}

#[test]
fn deferred_writes_go_in_hibernates_order_and_before_a_query() {
    let steps = "INSERT, { begin = 'required' }, { sql = 'DELETE FROM t WHERE id = 1', deferred = true },
        { sql = 'INSERT INTO t VALUES (1, 2)', deferred = true }, <a>,
        { try = [{ sql = 'SELECT v FROM t' }], catch = { duplicate-key = [<b>] } }, { commit = true }";
    assert_ends(steps, "", "ab", "(SELECT v FROM t) = 1 AND :failed = 1");
}

#[test]
fn callbacks_wait_for_the_real_transaction() {
    let steps = |end: &str| {
        format!(
            "{{ begin = 'required' }}, {{ begin = 'required' }}, {{ after_completion = [<c>] }}, {{ after_commit = [<b>] }},
             {{ commit = true }}, <a>, {end} {{ commit = true }}, <d>"
        )
    };
    assert_ends(&steps(""), "", "abcd", ":succeeded = 1");
    assert_ends(&steps("{ throw = 'Oops' },"), "", "ac", ":failed = 1");
}

#[test]
fn async_work_has_a_copy_of_the_variables_and_no_transaction() {
    let steps =
        "{ begin = 'required' }, { set = { x = 1 } }, { async = [{ work = '1s' }, INSERT, <{x}>] },
        { set = { x = 2 } }, <{x}>, { throw = 'Oops' }, { commit = true }";
    assert_ends(steps, "", "21", &format!("{ROWS} = 1"));
}

#[test]
fn a_lock_that_is_not_got_can_be_a_value() {
    let steps = "{ redis = ['SET', 'k', 'other'] }, { lock = 'setnx', key = 'k', wait = '0s', into = 'x' }, <{x}>, { unlock = 'k' }";
    assert_ends(steps, "", "0", "REDIS('GET', 'k') = 'other'");
}

#[test]
fn a_consumer_is_retried_and_each_group_gets_the_message() {
    let consumers = "[[consumer]]\nname = 'one'\ntopic = 'mail'\nattempts = 3\nsteps = [<{x}>, { throw = 'Oops' }]
        [[consumer]]\nname = 'other'\ntopic = 'mail'\nsteps = [{ effect = 'send', subject = ':x' }]";
    let ended = "REQUESTS('one', 'failed') = 1 AND (SELECT subject FROM locklab_effect WHERE name = 'send') = 7";
    assert_ends(
        "{ publish = 'mail', with = { x = ':n + 6' } }",
        consumers,
        "777",
        ended,
    );
}

#[test]
fn an_entitys_changes_are_joined_with_their_values_as_written() {
    let steps = r#"INSERT, { begin = 'required' }, { sql = 'SELECT v FROM t WHERE id = 1', entity = true },
        { sql = 'UPDATE t SET v = 0 WHERE id = 1', deferred = true },
        { sql = "UPDATE t SET v = :v + LENGTH('a\\\\b''c') WHERE id = 1", deferred = true }, { commit = true }"#;
    assert_ends(&format!("<a>, {steps}"), "", "a", "(SELECT v FROM t) = 6");
}

#[test]
fn a_job_fires_in_one_process_or_in_each() {
    let job = |on: &str| {
        format!(
            "[[job]]\nname = 'j'\nevery = '1s'\nticks = 2\non = '{on}'\nsteps = [{{ set = {{ x = ':tick' }} }}, <{{x}}>]"
        )
    };
    assert_ends(
        "<a>",
        &job("one-process"),
        "a12",
        "REQUESTS('j', 'succeeded') = 2",
    );
    assert_ends(
        "<a>",
        &job("every-process"),
        "a1122",
        "REQUESTS('j', 'succeeded') = 4",
    );
}

#[test]
fn a_process_keeps_its_variables_and_params_reach_everywhere() {
    let more = "[process]\nx = 0\n[params]\nstep = 4\n[settings]\ninstances = 1\n'count.r' = 2";
    assert_ends(
        "{ set = { x = ':x + :step' } }, { if = ':x = 8', then = [<{x}>] }",
        more,
        "8",
        ":requests * :step = 8",
    );
}

#[test]
fn other_letter_case_and_steps_as_tables_mean_the_same() {
    let text = "[[Request]]\nName = 'r'\nCOUNT = 1
        [[Request.Steps]]\nLock = 'SETNX'\nKey = 'k:{N}'
        [[Request.Steps]]\nTry = [{ Throw = 'oops' }]\nCatch = { OOPS = [{ Redis = ['set', 'done', 1] }] }
        [[Request.Steps]]\nUnlock = 'k:{n}'";
    assert!(is_true_at_the_end(
        &text.replace('\n', "\r\n"),
        "redis('get', 'done') = :SUCCEEDED"
    ));
}

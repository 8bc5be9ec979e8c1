//! A verdict depends on what a flow means, and not on how it is spelt.

use locklab::model::sim::Rng;
use locklab::{Design, Sampling, Verdict};

use crate::table::effort;

/// When a request takes the path that is put to the test. At other times it takes a sound one.
#[derive(Clone, Copy, Debug)]
enum When {
    Always,
    InAWindow,
    OnceOld,
    AtAnOddTime,
    InAWindowOfMillis,
    InAWindowOfAScript,
}

/// How that path adds one to a total.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    ReadsAndWrites,
    LocksTheRow,
    ChecksTheOldValue,
    GetsAndSets,
    Increments,
}

#[derive(Clone, Copy, Debug)]
struct Meaning {
    when: When,
    work: Work,
    has_invariant: bool,
}

impl Meaning {
    fn draw(rng: &mut Rng) -> Meaning {
        use {When::*, Work::*};
        Meaning {
            when: rng.among(&[
                Always,
                InAWindow,
                OnceOld,
                AtAnOddTime,
                InAWindowOfMillis,
                InAWindowOfAScript,
            ]),
            work: rng.among(&[
                ReadsAndWrites,
                LocksTheRow,
                ChecksTheOldValue,
                GetsAndSets,
                Increments,
            ]),
            has_invariant: rng.among(&[true, false]),
        }
    }

    fn is_racy(self) -> bool {
        matches!(self.work, Work::ReadsAndWrites | Work::GetsAndSets)
    }

    fn spelt(self, rng: &mut Rng) -> String {
        let table = rng.among(&["wallet", "t", "`order`", "lock_table", "created_at"]);
        let column = rng.among(&["points", "owner_id", "expires_at", "Token", "uuid"]);
        let key = rng.among(&["total", "lock:total", "{a}:1767225600", "redisson_total"]);
        let key = key.replace("{a}", "{a.b}");
        let first: i64 = rng.among(&[0, 7, 1_767_225_600, 1_800_000_000_000, -(1 << 40)]);
        let now = rng.among(&["NOW()", "CURRENT_TIMESTAMP", "localtimestamp", "now(3)"]);
        let default = rng.among(&["NOW()", "CURRENT_TIMESTAMP", "LOCALTIME"]);
        let start: u64 = rng.among(&[20, 3600, 100_000, 40_000_000]);
        let end = start + rng.among(&[2, 60, 86_400]);
        let hour = rng.among(&[3, 11, 23]);
        let ttl = rng.among(&["", ", 'EX', 2000000000", ", 'PX', 4000000000000"]);
        // Every deadline is crossed, and an invariant would miss what had been counted before it.
        let ttl = if self.has_invariant { "" } else { ttl };
        let keeps_ttl = if ttl.is_empty() { "" } else { ", 'KEEPTTL'" };

        let condition = match self.when {
            When::Always => "TRUE".to_owned(),
            When::InAWindow => rng
                .among(&[
                    "starts <= # AND # < ends",
                    "# BETWEEN starts AND ends",
                    "NOT (starts > # OR ends <= #)",
                    "TIMESTAMPDIFF(SECOND, starts, #) >= 0 AND LEAST(#, ends) <> ends",
                ])
                .replace('#', now),
            When::OnceOld => format!("{now} > opened + INTERVAL {start} SECOND"),
            When::AtAnOddTime => match rng.up_to(5) {
                3 => format!("DATE_FORMAT({now}, '%H:%i') LIKE '{hour:02}:1%'"),
                4 => format!("MONTH({now}) = 2 AND DAY({now}) = 29"),
                5 => format!("ABS(TIMESTAMPDIFF(SECOND, starts, {now})) < 2"),
                0 => format!("HOUR({now}) = {hour}"),
                1 => format!("DATE_FORMAT({now}, '%H') = '{hour:02}'"),
                _ => format!("FLOOR(:now / 3600000) % 24 = {hour}"),
            },
            When::InAWindowOfAScript => "UNIX_TIMESTAMP(opened)".to_owned(),
            When::InAWindowOfMillis => format!(
                ":now - UNIX_TIMESTAMP(opened) * 1000 BETWEEN {} AND {}",
                start * 1000,
                end * 1000
            ),
        };
        let script = match self.when {
            When::InAWindowOfAScript => format!(
                r#"{{ lua = "local age = {} - ARGV[1]; return {} and 1 or 0", args = ['{{applies}}', '{{now}}'], into = 'applies' }},"#,
                rng.among(&["redis.call('TIME')[1]", "math.floor(ARGV[2] / 1000)"]),
                match rng.up_to(1) {
                    0 => format!("age >= {start} and age < {end}"),
                    _ => format!("age % 86400 == {hour} * 3600"),
                }
            ),
            _ => String::new(),
        };
        let read = format!("SELECT {column} AS old FROM {table} WHERE id = 1");
        let write = format!("UPDATE {table} SET {column} = :old + 1 WHERE id = 1");
        let in_sql =
            format!("{{ sql = 'UPDATE {table} SET {column} = {column} + 1 WHERE id = 1' }}");
        let in_redis = format!("{{ redis = ['INCR', '{key}'] }}");
        let (tested, is_in_redis) = match self.work {
            Work::ReadsAndWrites => (
                format!("{{ sql = '{read}' }}, {{ sql = '{write}' }}"),
                false,
            ),
            Work::LocksTheRow => (
                format!("{{ sql = '{read} FOR UPDATE' }}, {{ sql = '{write}' }}"),
                false,
            ),
            Work::ChecksTheOldValue => (
                format!(
                    "{{ sql = '{read}' }}, {{ sql = '{write} AND {column} = :old', versioned = true }}"
                ),
                false,
            ),
            Work::GetsAndSets => (
                format!(
                    "{{ redis = ['GET', '{key}'], into = 'old' }}, {{ redis = ['SET', '{key}', '{{old + 1}}'{keeps_ttl}] }}"
                ),
                true,
            ),
            Work::Increments => (format!("{{ redis = ['INCRBY', '{key}', 1] }}"), true),
        };
        let (sound, total, redis_setup) = match is_in_redis {
            true => (
                in_redis,
                format!("REDIS('GET', '{key}')"),
                format!("redis_setup = [['SET', '{key}', {first}{ttl}]]"),
            ),
            false => (
                in_sql,
                format!("(SELECT {column} FROM {table})"),
                String::new(),
            ),
        };
        let otherwise = match self.when {
            When::Always => String::new(),
            _ => format!(", else = [{sound}]"),
        };
        let invariant = match self.has_invariant {
            true => format!(
                r#"invariant = [{{ name = 'counted', at_rest = "COALESCE({total} = {first} + :succeeded, TRUE)" }}]"#
            ),
            false => String::new(),
        };
        format!(
            r#"setup = [
              "CREATE TABLE {table} (id INT PRIMARY KEY, {column} BIGINT NOT NULL)",
              "CREATE TABLE offer (starts DATETIME, ends DATETIME, opened DATETIME DEFAULT {default})",
              "INSERT INTO {table} VALUES (1, {first})",
              "INSERT INTO offer (starts, ends) VALUES (NOW() + INTERVAL {start} SECOND, NOW() + INTERVAL {end} SECOND)",
            ]
            {redis_setup}
            {invariant}
            [[request]]
            name = 'earn'
            count = 2
            steps = [
              {{ sql = "SELECT {condition} AS applies FROM offer" }}, {script}
              {{ begin = 'required' }},
              {{ if = ':applies', then = [{tested}]{otherwise} }},
              {{ commit = true }},
            ]"#
        )
    }
}

#[test]
fn respelling_a_flow_never_changes_its_verdict() {
    let mut seen = Vec::new();
    for seed in 0..effort("LOCKLAB_FLOWS", 12) {
        let mut rng = Rng::new(seed);
        let meaning = Meaning::draw(&mut rng);
        for _ in 0..3 {
            let text = meaning.spelt(&mut rng);
            let (seeds, expected) = match meaning.is_racy() {
                true => (10_000, Verdict::Violated),
                false => (300, Verdict::Held),
            };
            let sampling = Sampling {
                stop_early: true,
                stories: false,
                ..Sampling::of(0..seeds)
            };
            let report = Design::scenario("flow", &text)
                .faults("none")
                .sample(&sampling);
            let report = report.unwrap_or_else(|error| panic!("{error}\n{text}"));
            assert_eq!(report.verdict, expected, "{meaning:?}\n{text}\n{report}");
            seen.push(expected);
        }
    }
    assert!(seen.contains(&Verdict::Held) && seen.contains(&Verdict::Violated));
}

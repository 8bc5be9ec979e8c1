//! Generated commands and scripts get the same replies from the model and from a real Redis.

use std::time::Duration;

use locklab::script::redis::{Action, Case, Seen, Step};
use locklab_models::scripts;
use locklab_models::servers::redis::{Command, Reply, Word, command, known_commands};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Commands as words and slots. `a|b` is a choice, and `_` is nothing.
#[rustfmt::skip]
const STRINGS: &[&str] = &[
    "SET key value", "SET key value NX|XX|_ PX ms GET|_", "SET key value NX|XX|GET|_ EX s",
    "SET key value KEEPTTL|GET|nx|XX KEEPTTL|NX|_", "SET key value PX|EX|PXAT|EXAT odd PX|KEEPTTL|_",
    "SETNX key value", "SETEX key s value", "PSETEX key ms value", "SETEX|PSETEX key odd value",
    "GET|GETDEL|STRLEN|INCR|DECR key", "GETSET|APPEND key value", "INCRBY|DECRBY key number",
    "MGET key key", "MSET|MSETNX key value key value",
    "GETEX key PERSIST|NX|_ PERSIST|_|_", "GETEX key PX ms", "GETEX key EX|PXAT odd PERSIST|_|_",
];
#[rustfmt::skip]
const FLOATS: &[&str] = &[
    "INCRBYFLOAT key float", "INCRBYFLOAT key float", "INCRBYFLOAT key float", "SET key float",
    "HINCRBYFLOAT h member float", "HSET h member float",
];
#[rustfmt::skip]
const BITS: &[&str] = &[
    "SETBIT key offset 0|1|1|2", "GETBIT key offset", "SETRANGE key offset value", "GETRANGE key place place",
    "BITCOUNT|GET key", "BITCOUNT key place place BIT|BYTE|x|_", "BITPOS key 0|1|2 0|1|-1|9|_",
    "BITPOS key 0|1 place place BIT|BYTE|x|_", "SET key value",
];
#[rustfmt::skip]
const HASHES: &[&str] = &[
    "HSET|HSETNX key member value", "HSET|HMSET key member value member value",
    "HGET|HEXISTS|HDEL key member", "HDEL|HMGET key member member", "HINCRBY key member number",
    "HGETALL|HKEYS|HVALS|HLEN key", "HSTRLEN key member", "HSCAN key 0|7|x", "HSCAN key 0 MATCH glob COUNT few",
    "EVAL sorted 0 HRANDFIELD key 0|99|x WITHVALUES|x|_", "EVAL counted 0 HRANDFIELD key few WITHVALUES|_",
];
#[rustfmt::skip]
const LISTS: &[&str] = &[
    "LPUSH|RPUSH key member", "LPUSH|RPUSH key member member member", "LPOP|RPOP|LLEN key",
    "LPOP|RPOP|LINDEX key number", "LRANGE|LTRIM key number number", "LREM key number member",
    "LRANGE key 0 -1", "RPOPLPUSH key key", "LMOVE key key LEFT|RIGHT|x LEFT|RIGHT",
    "BLPOP|BRPOP key key -1|x", "BRPOPLPUSH key key -1|x", "BLMOVE key key LEFT|RIGHT LEFT|x -1|x",
    "LPOS key member", "LPOS key member RANK|COUNT|MAXLEN|x few", "LPOS key member RANK 1|2|-1|-2 COUNT few MAXLEN few",
    "LSET key number member", "LINSERT key BEFORE|AFTER|x member member", "LPUSHX|RPUSHX key member member",
];
#[rustfmt::skip]
const SETS: &[&str] = &[
    "SADD|SREM|SISMEMBER key member", "SADD|SADD|SREM|SMISMEMBER key member member", "SADD key member member member",
    "SCARD key", "SMOVE key key member", "SUNIONSTORE|SINTERSTORE|SDIFFSTORE key key key",
    "EVAL sorted 0 SUNION|SINTER|SDIFF key key b|_", "EVAL sorted 0 SMEMBERS key", "EVAL sorted 0 SPOP key 0|99|-1",
    "EVAL counted 0 SRANDMEMBER key few", "EVAL scanned 0 SSCAN key cursor MATCH glob COUNT 1|2|9",
];
#[rustfmt::skip]
const RANKINGS: &[&str] = &[
    "ZADD key score member score member", "ZADD key NX|XX|GT|LT|_ CH|INCR|GT|_ score member",
    "ZINCRBY key score member", "ZREM|ZSCORE|ZRANK|ZREVRANK key member", "ZCARD|ZPOPMIN|ZPOPMAX key",
    "ZPOPMIN|ZPOPMAX key number", "ZCOUNT|ZREMRANGEBYSCORE key bound bound", "ZRANGE key 0 -1 WITHSCORES",
    "ZRANGE|ZREVRANGE key number number REV|_ WITHSCORES|_", "ZRANGE key bound bound BYSCORE REV|_",
    "ZRANGEBYSCORE key bound bound WITHSCORES|_", "ZRANGEBYSCORE key bound bound LIMIT number number",
    "ZRANGE key bound bound BYSCORE|_ REV|_ LIMIT number number", "BZPOPMIN|BZPOPMAX key -1|x",
    "ZREVRANGEBYSCORE key bound bound WITHSCORES|_", "ZREVRANGEBYSCORE key bound bound LIMIT number number",
    "ZREMRANGEBYRANK key number number", "ZMSCORE key member member", "ZSCAN key 0 MATCH glob",
    "EVAL sorted 0 ZRANDMEMBER key 0|99 WITHSCORES|_", "EVAL counted 0 ZRANDMEMBER key few",
];
/// Redis orders members by their bytes only if their scores are equal.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "ZADD z 0 member 0 member", "ZADD z 0 member 0 member", "ZRANGEBYLEX|ZREVRANGEBYLEX z name name WITHSCORES|_|_|_",
    "ZRANGEBYLEX|ZREVRANGEBYLEX z name name LIMIT few few", "ZRANGE z name name BYLEX REV|_",
    "ZLEXCOUNT|ZREMRANGEBYLEX z name name",
];
#[rustfmt::skip]
const ALGEBRA: &[&str] = &[
    "ZADD key score member score member", "ZADD key 1|2|.25 member 1|inf member", "SADD b member member",
    "ZUNION|ZINTER|ZDIFF 2|2|2|1|0|3 key key WITHSCORES|_", "ZUNIONSTORE|ZINTERSTORE|ZDIFFSTORE key 2|2|0 key key",
    "ZUNION|ZINTER 2 key key WEIGHTS score score AGGREGATE SUM|MIN|MAX|x WITHSCORES", "ZRANGE key 0 -1 WITHSCORES",
    "EVAL called 0 ZUNIONSTORE|ZINTERSTORE key 2 key key WEIGHTS 2 -1", "EVAL called 0 ZINTERCARD 2 key key LIMIT few",
];
/// Ids that the server makes, and idle times, differ from run to run. The recorded cases have them.
#[rustfmt::skip]
const STREAMS: &[&str] = &[
    "XADD key next member value", "XADD key NOMKSTREAM|_ next member value", "XADD key id member value",
    "XADD key MAXLEN few next member value", "XLEN key", "XDEL key id id", "XTRIM key MAXLEN few",
    "XTRIM key MINID id", "XRANGE|XREVRANGE key edge edge", "XRANGE|XREVRANGE key edge edge COUNT few",
    "XREAD COUNT few STREAMS key id", "XREAD STREAMS key key id $|0", "XGROUP CREATE key group 0|$|2 MKSTREAM|_",
    "XGROUP CREATE key g 0 MKSTREAM", "XGROUP SETID key group 0|$|2", "XGROUP DESTROY key group",
    "XGROUP CREATECONSUMER|DELCONSUMER key group member", "XREADGROUP GROUP group member NOACK|_|_ STREAMS key >",
    "XREADGROUP GROUP group member COUNT few STREAMS key >|0|2", "XACK key group id id", "XPENDING key group",
    "XCLAIM key group member 0|9999999 id id FORCE|JUSTID|_", "XAUTOCLAIM key group member 0|9999999 id JUSTID|_",
    "XAUTOCLAIM key group member 0 0 COUNT few", "XINFO GROUPS key", "XINFO GROUPS key",
    "XGROUP SETID key group 0|$|2 ENTRIESREAD few", "EVAL untreed 0 XINFO STREAM key",
];
#[rustfmt::skip]
const LUA: &[&str] = &[
    "EVAL source 1 key value", "EVAL source 1 key number", "EVAL source 0|2|-1|x key", "SCRIPT LOAD source",
    "EVAL_RO source 1 key value",
];
#[rustfmt::skip]
const KEYS: &[&str] = &[
    "DEL|UNLINK|EXISTS key key", "PTTL|TTL|PERSIST|TYPE|DEL key", "PEXPIRE key ms NX|XX|GT|LT|_ GT|_|_",
    "EXPIRE key s", "EXPIRE|PEXPIRE|EXPIREAT|PEXPIREAT key odd", "RENAME|RENAMENX key key",
    "COPY key key REPLACE|x|_", "EVAL sorted 0 KEYS glob", "KEYS b*", "EVAL scanned 0 SCAN cursor MATCH glob TYPE list|string",
];
#[rustfmt::skip]
const SESSIONS: &[&str] = &[
    "WATCH key", "WATCH key key", "MULTI", "MULTI", "EXEC", "EXEC", "DISCARD|UNWATCH|PING", "WAIT 0 0|-1|x",
];
#[rustfmt::skip]
const CHANNELS: &[&str] = &["SUBSCRIBE|UNSUBSCRIBE key", "SUBSCRIBE|UNSUBSCRIBE key key", "UNSUBSCRIBE|PING", "GET key"];
const PUBLISHING: &[&str] = &["PUBLISH key value"];
const TYPES: [&[&str]; 11] = [
    STRINGS, FLOATS, BITS, HASHES, LISTS, SETS, RANKINGS, NAMES, ALGEBRA, STREAMS, LUA,
];

/// TTLs are whole multiples of this, so that the time a real case takes can be rounded away.
const TTL_UNIT_S: i64 = 100;

#[rustfmt::skip]
fn choices(slot: &'static str) -> Vec<&'static str> {
    match slot {
        "key" | "lock" | "channel" => vec!["a", "a", "a", "b", "열쇠"],
        "counter" | "latch" => vec!["x", "y", "z", "w", "b"],
        "member" | "owner" | "token" => vec!["m", "m", "n", "10", "9", "é"],
        "value" => vec!["m", "n", "", "0", "1", "-1", "01", "1.5", "가 나", "9223372036854775807"],
        "number" => vec!["0", "1", "1", "2", "3", "-1", "-2", "-5", "x", "9223372036854775807", "-9223372036854775808"],
        "permits" => vec!["1", "2"],
        // Far apart, so that a real TTL's lost milliseconds decide nothing.
        "now_ms" => vec!["1700000000000", "1700000000000", "1800000000000"],
        "odd" => vec!["0", "-1", "x", "1.5"],
        // Redis 7.2 prints a score such as 0.1 more briefly than 7.0, so these are exact in binary.
        "score" => vec!["0", "-0", "1", "2", "-1.5", ".25", "1e3", "1700000000000", "inf", "-inf", "nan", "x", "1e999"],
        "bound" => vec!["-inf", "-inf", "+inf", "+inf", "0", "1", "(1", "2", "(2", "x"],
        "id" => vec!["0", "1", "2", "3-0", "4", "5", "6", "7-1", "9", "x"],
        "edge" => vec!["-", "-", "+", "+", "2", "(2-0", "5-0", "x"],
        "few" => vec!["0", "1", "2", "5", "-1"],
        "float" => vec![
            "0.1", "0.2", "-0.3", "1", "1000.1", "-5000.37", "1e-18", "2.5e3", "123456789.123456789", "1e22", "-0", ".5",
            "0.000001", "18446744073709551617", "inf", "x", "",
        ],
        "offset" => vec!["0", "1", "7", "8", "9", "23", "-1", "x"],
        "place" => vec!["0", "0", "1", "2", "5", "12", "-1", "-1", "-2", "-9", "-99", "x"],
        "name" => vec!["-", "-", "+", "+", "[m", "(m", "[9", "(n", "[", "m"],
        "glob" => vec!["*", "*", "?", "[a-m]", "[^m]*", "1*", "*0", "\\m", "[n", "??*", "*?*?"],
        // What has no fixed order, or differs for another reason, is made comparable by a script.
        "called" => vec!["return redis.call(unpack(ARGV))"],
        "counted" => vec!["return #redis.call(unpack(ARGV))"],
        "sorted" => vec!["local all = redis.call(unpack(ARGV)) table.sort(all) return all"],
        "scanned" => vec![
            "local all, at = {}, ARGV[1] == 'SCAN' and 2 or 3 ARGV[at] = '0' \
             repeat local page = redis.call(unpack(ARGV)) ARGV[at] = page[1] \
             for _, name in ipairs(page[2]) do all[#all + 1] = name end until ARGV[at] == '0' \
             table.sort(all) return all",
        ],
        "untreed" => vec!["local info = redis.call(unpack(ARGV)) info[4], info[6] = 0, 0 return info"],
        "group" => vec!["g", "g", "g", "h"],
        "source" => vec![
            "return redis.call('SET', KEYS[1], ARGV[1], 'NX')", "return redis.pcall('INCRBY', KEYS[1], ARGV[1])",
            "return {redis.call('GET', KEYS[1]), tonumber(ARGV[1]), #KEYS}", "return redis.call('TYPE', KEYS[1])",
            "return redis.call('RPUSH', KEYS[1], cjson.encode(ARGV))", "return redis.call('GET', KEYS[1]) == ARGV[1]",
            "#!lua flags=no-writes\nreturn redis.pcall('DEL', KEYS[1])", "#!lua\nreturn redis.call('EXISTS', KEYS[1])",
            "return {cmsgpack.pack(ARGV, tonumber(ARGV[1])), cmsgpack.unpack(cmsgpack.pack({n = ARGV[1]})).n}",
            "return {struct.unpack('dLc0', struct.pack('dLc0', tonumber(ARGV[1]) or 0, #ARGV[1], ARGV[1]))}",
            "return bit.tohex(bit.bxor(tonumber(ARGV[1]) or 0, 5))",
        ],
        _ => slot.split('|').collect(),
    }
}

/// Fills the slots. No two steps get the same TTL, since real time would break the tie.
fn fill(slots: &[&'static str], picks: &[usize], step: usize) -> Vec<Word> {
    let words = slots.iter().zip(picks).filter_map(|(slot, pick)| {
        let seconds = (100 * (1 + pick % 4) + step) as i64 * TTL_UNIT_S;
        let choices = choices(slot);
        match (*slot, choices[pick % choices.len()]) {
            ("s", _) => Some(seconds.into()),
            ("next", _) => Some((step as i64 / 2 + 1).into()),
            ("ms" | "lease_ms" | "latch_ttl_ms" | "wait_ms", _) => Some((seconds * 1000).into()),
            (_, "_") => None,
            (_, word) => Some(word.into()),
        }
    });
    words.collect()
}

#[derive(Clone, Debug)]
enum Move {
    /// A template, its picks, and how many words to leave off the end.
    Call(&'static str, &'static str, Vec<usize>, usize),
    Script(&'static str, usize, Vec<usize>),
    Disconnect(&'static str),
    Expire(&'static str),
}

fn picks() -> impl Strategy<Value = Vec<usize>> {
    vec(0..39_780_usize, 12)
}

fn calls(
    on: &'static [&'static str],
    templates: &'static [&'static str],
) -> impl Strategy<Value = Move> + use<> {
    let cut = prop_oneof![30 => Just(0), 1 => Just(1)];
    (select(on), select(templates), picks(), cut)
        .prop_map(|(on, template, picks, cut)| Move::Call(on, template, picks, cut))
}

/// Mostly commands for one type, or mostly scripts, so that they build on each other.
fn moves() -> impl Strategy<Value = Vec<Move>> {
    const WORKERS: &[&str] = &["A", "B"];
    const LISTENERS: &[&str] = &["S", "T"];
    let script = || {
        (select(WORKERS), 0..scripts::ALL.len(), picks())
            .prop_map(|(on, script, picks)| Move::Script(on, script, picks))
    };
    (0..TYPES.len() + 3, 0..2_u32).prop_flat_map(move |(theme, transactions)| {
        let themed = match TYPES.get(theme) {
            Some(templates) => calls(WORKERS, templates).boxed(),
            None => script().boxed(),
        };
        let one = prop_oneof![
            24 => themed,
            2 => select(TYPES.to_vec()).prop_flat_map(|templates| calls(WORKERS, templates)),
            6 => calls(WORKERS, KEYS),
            1 + 12 * transactions => calls(&["A"], SESSIONS),
            3 => calls(LISTENERS, CHANNELS),
            2 => calls(WORKERS, PUBLISHING),
            1 => select(&["A", "B", "S"][..]).prop_map(Move::Disconnect),
            1 => select(choices("key")).prop_map(Move::Expire),
        ];
        vec(one, 1..60)
    })
}

fn case_of(moves: &[Move]) -> Case {
    let call = |on: &str, command| Action::Call {
        on: on.into(),
        command: Box::new(command),
    };
    let actions = moves
        .iter()
        .enumerate()
        .flat_map(|(step, next)| match next {
            Move::Call(on, template, picks, cut) => {
                let mut words = fill(&template.split(' ').collect::<Vec<_>>(), picks, step);
                // Without its count, such a command takes one member at random.
                if !template.contains("SPOP") && !template.contains("RAND") {
                    words.truncate((words.len() - cut).max(1));
                }
                vec![call(on, Command::new(words))]
            }
            Move::Script(on, script, picks) => {
                let script = scripts::ALL[*script];
                let (keys, args) = (
                    fill(script.keys, picks, step),
                    fill(script.args, &picks[2..], step),
                );
                vec![call(on, Command::eval(script, keys, args))]
            }
            Move::Disconnect(on) => vec![Action::Disconnect { on: on.to_string() }],
            Move::Expire(key) => vec![
                call("E", command!["PEXPIRE", *key, 1]),
                Action::Wait(Duration::from_millis(3)),
            ],
        });
    let step = |action| Step {
        action,
        expect: None,
        receives: Default::default(),
    };
    Case {
        about: String::new(),
        steps: actions.map(step).collect(),
    }
}

/// Rounds TTLs up, and cuts off what a script's error says about its Lua source.
fn steady(reply: &mut Reply) {
    let round_up = |ttl: i64, unit: i64| (ttl + unit - 1) / unit * unit;
    match reply {
        Reply::Int(ttl @ 5_000..100_000) => *ttl = round_up(*ttl, TTL_UNIT_S),
        // Some scripts add leases up, or count from the caller's clock.
        Reply::Int(ttl) if (5_000_000..1_000_000_000_000).contains(&ttl.unsigned_abs()) => {
            *ttl = round_up(*ttl, TTL_UNIT_S * 1000);
        }
        Reply::Error(line) => *line = line.split(" script: ").next().unwrap().into(),
        Reply::List(items) => items.iter_mut().for_each(steady),
        _ => {}
    }
}

fn steadied(mut seen: Vec<Seen>) -> Vec<Seen> {
    seen.iter_mut()
        .flat_map(|seen| &mut seen.reply)
        .for_each(steady);
    seen
}

#[test]
fn generated_commands_and_scripts_agree() {
    let live = crate::live();
    let mut runner = TestRunner::new(Config {
        cases: crate::generated_cases(200),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let outcome = runner.run(&moves(), |moves| {
        let case = case_of(&moves);
        let real = steadied(case.play_on(&mut live.keys().unwrap()).unwrap());
        let model = steadied(case.play().unwrap());
        let Some(at) = real
            .iter()
            .zip(&model)
            .position(|(real, model)| real != model)
        else {
            return Ok(());
        };
        let steps: Vec<_> = (case.judge(&real)[..=at].iter())
            .map(|line| format!("{} {}", line.on, line.action))
            .collect();
        let (steps, real, model) = (steps.join("\n"), &real[at], &model[at]);
        Err(TestCaseError::fail(format!(
            "\n{steps}\nreal:  {real:?}\nmodel: {model:?}\n"
        )))
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn the_generator_leaves_out_no_command_with_a_fixed_reply() {
    let templates = [&TYPES.concat(), KEYS, SESSIONS, CHANNELS, PUBLISHING].concat();
    let generated: Vec<_> = (templates.iter())
        .flat_map(|template| template.split([' ', '|']))
        .collect();
    let missing = known_commands()
        .map(|(name, _)| name)
        .filter(|name| !generated.contains(name));
    // A real server's script cache outlives a case, and its clock is its own.
    assert_eq!(
        missing.collect::<Vec<_>>(),
        ["EVALSHA", "EVALSHA_RO", "TIME"]
    );
}

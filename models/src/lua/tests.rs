//! What no recorded case can show: limits, isolation, stepping, and the built-in scripts' twins.

use locklab_sim::{Choices, Rig, Sent, Server};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{CompileError, LuaScript, Progress};
use crate::scripts;
use crate::servers::redis::{Command, Redis, Reply, Word, command};

fn rig() -> Rig<Redis> {
    Rig::new(Redis::independent(), Choices::plain())
}

fn eval(source: &str) -> Reply {
    let mut rig = rig();
    rig.send(
        0,
        LuaScript::compile("test", source).unwrap().command([], []),
    );
    match rig.take_sent().pop() {
        Some((_, Sent::Reply(reply))) => reply,
        other => panic!("no reply: {other:?}"),
    }
}

#[test]
fn a_syntax_error_names_its_line() {
    let error = LuaScript::compile("test", "local a = 1\r\nif a then\r\nreturn )").unwrap_err();
    assert!(
        matches!(error, CompileError::Syntax { line: 3, .. }),
        "{error}"
    );
}

#[test]
fn a_script_that_runs_away_is_halted_whatever_it_catches() {
    for (source, reason) in [
        ("while true do end", "instructions"),
        (
            "while true do pcall(function() while true do end end) end",
            "instructions",
        ),
        (
            "local function spin() while true do end end xpcall(spin, spin)",
            "instructions",
        ),
        ("local s = '' while true do s = s .. 'x' end", "MiB"),
        (
            "local s = 'x' while true do pcall(function() s = s .. s end) end",
            "MiB",
        ),
        ("while true do redis.pcall('INCR', 'n') end", "calls"),
        ("local t = {} t[1] = t t[2] = t return t", "contains itself"),
        ("return pcall(redis.call, 'GEOADD', 'k')", "GEOADD"),
        ("return pcall(function() return coroutine end)", "coroutine"),
    ] {
        let reply = eval(source);
        let halted = reply
            .beyond_the_model()
            .is_some_and(|why| why.contains(reason));
        assert!(halted, "{source}: {reply}");
        assert_eq!(eval("return 1"), Reply::Int(1));
    }
}

/// Each of these would take minutes, or all the memory or the stack that there is.
#[test]
fn work_that_no_instruction_shows_is_paid_for() {
    const LONG: &str = "local s = string.rep('x', 1e6)";
    const LARGE: &str = "local t = {} for i = 1, 4000 do t[i] = i end";
    const SHARED: &str = "local t = {1} for i = 1, 40 do t = {t, t, t, t} end";
    for (setup, source, reason) in [
        (
            "",
            "string.find(('a'):rep(60), ('a*'):rep(30) .. 'b')",
            "work",
        ),
        (
            "",
            "string.match(('a'):rep(60), ('a-'):rep(30) .. 'b')",
            "work",
        ),
        ("", "for _ in ('a'):rep(1e5):gmatch('.-b') do end", "work"),
        ("", "string.gsub(('('):rep(1e5), '%b()', '')", "work"),
        (
            "",
            "string.find(('a'):rep(3e5), ('a?'):rep(3e5))",
            "repetitions",
        ),
        (
            "",
            "local function f() string.gsub('a', 'a', f) end f()",
            "gsub",
        ),
        ("", "table.insert({}, -2 ^ 31, 1)", "work"),
        ("", "cjson.decode(('['):rep(1e5))", "nested"),
        ("", "cmsgpack.unpack(('\\145'):rep(1e5))", "nested"),
        (LONG, "s:find(s:sub(5e5) .. 'y', 1, true)", "work"),
        (LONG, "s:gsub('', s)", "work"),
        (LONG, "while true do local t = s .. 'y' end", "work"),
        (LONG, "while true do s:upper() end", "work"),
        (LONG, "while true do redis.sha1hex(s) end", "work"),
        (LONG, "while true do table.concat({s, s}) end", "work"),
        (
            LONG,
            "for i = 1, 1e4 do redis.call('SET', i, s) end",
            "work",
        ),
        (
            LONG,
            "for i = 1, 1e4 do redis.call('APPEND', 'k', s) end",
            "Redis",
        ),
        (LARGE, "while true do table.concat(t) end", "work"),
        (LARGE, "while true do table.sort(t) end", "work"),
        (
            LARGE,
            "while true do table.insert(t, 1, table.remove(t, 1)) end",
            "work",
        ),
        (
            LARGE,
            "while true do redis.call('HSET', 'k', unpack(t)) end",
            "work",
        ),
        (SHARED, "return t", "work"),
        (SHARED, "cjson.encode(t)", "work"),
        (SHARED, "cmsgpack.pack(t)", "work"),
        (
            "redis.call('SADD', 's', 1)",
            "redis.pcall('SRANDMEMBER', 's', -1e15)",
            "work",
        ),
        (
            LONG,
            "redis.call('SET', s, 1) redis.pcall('KEYS', '*' .. s:sub(5e5) .. 'y')",
            "work",
        ),
    ] {
        let began = std::time::Instant::now();
        let reply = eval(&format!("{setup} {source}"));
        println!("{:?} {source}", began.elapsed());
        let why = reply.beyond_the_model();
        assert!(
            why.is_some_and(|why| why.contains(reason)),
            "{source}: {why:?}"
        );
    }
    let chain = format!("return {}1", "KEYS or ".repeat(100_000));
    assert_eq!(
        LuaScript::compile("test", &chain),
        Err(CompileError::TooManyBranches)
    );
}

#[test]
fn a_large_but_plain_script_is_within_the_budget() {
    for (source, reply) in [
        (
            "for i = 1, 1000 do string.rep('', 2 ^ 31 - 2) end return 1",
            1,
        ),
        (
            "local n = 0 for i = 1, 1e6 do n = n + 1 end return n",
            1_000_000,
        ),
        (
            "for i = 1, 1e4 do redis.call('SET', 'k' .. i, i) end return #redis.call('KEYS', '*')",
            10_000,
        ),
        (
            "for i = 1, 1e4 do redis.call('ZADD', 'z', i, i) end return #redis.call('ZRANGE', 'z', 0, -1)",
            10_000,
        ),
        (
            "local t = {} for i = 1, 7000 do t[i] = 'm' .. i end return redis.call('SADD', 's', unpack(t))",
            7000,
        ),
        (
            "local t = {} for i = 1, 5000 do t[i] = i * 7919 % 5003 end table.sort(t) return t[1]",
            1,
        ),
        (
            "local t = {} for i = 1, 1e4 do t['k' .. i] = 'v' end return #cjson.decode(cjson.encode(t)).k7",
            1,
        ),
        (
            "local n = 0 for _ in ('word '):rep(1e4):gmatch('(%a+)%s') do n = n + 1 end return n",
            10_000,
        ),
    ] {
        assert_eq!(eval(source), Reply::Int(reply), "{source}");
    }
}

#[test]
fn a_script_leaves_nothing_behind_and_reaches_nothing_outside() {
    for source in [
        "left = 1",
        "_G.left = 1",
        "KEYS = 1",
        "rawset(_G, 'left', 1)",
        "string.left = 1",
        "redis.call = nil",
        "table.insert(math, 1)",
        "setmetatable(_G, nil)",
        "getmetatable('').__index.left = 1",
        "return os.time()",
        "return io",
        "return require",
        "return dofile",
        "return print",
        "return debug",
        "return newproxy",
    ] {
        let reply = eval(source);
        let refused = matches!(&reply, Reply::Error(line) if line.starts_with("ERR"));
        assert!(refused, "{source}: {reply}");
    }
    let chance = "return {math.random(1000000), math.random(1000000), tostring({})}";
    let first = eval(chance);
    eval("math.randomseed(7)");
    assert_eq!(eval(chance), first);
    assert_eq!(std::thread::spawn(|| eval(chance)).join().unwrap(), first);
}

#[test]
fn stepping_gives_each_call_and_then_the_reply() {
    let source = "
        local ok, problem = pcall(redis.call, 'INCR', KEYS[1])
        if not ok then return problem end
        return redis.call('SET', KEYS[1], ARGV[1])";
    let script = LuaScript::compile("test", source).unwrap();
    let step = |replies: &[Reply]| script.step(&["k".into()], &["v".into()], replies);
    assert_eq!(step(&[]), Progress::Calls(command!["INCR", "k"]));
    assert_eq!(
        step(&[Reply::Int(1)]),
        Progress::Calls(command!["SET", "k", "v"])
    );
    assert_eq!(
        step(&[Reply::Int(1), Reply::Ok]),
        Progress::Returns(Reply::Ok)
    );
    let caught = Progress::Returns(Reply::Text("ERR no".into()));
    assert_eq!(step(&[Reply::Error("ERR no".into())]), caught);
}

/// Slots of different kinds overlap, so that scripts meet keys of the wrong type too.
fn fill(slots: &[&str], picks: &[usize]) -> Vec<Word> {
    let word = |(slot, pick): (&&str, &usize)| {
        let words: &[&str] = match *slot {
            "lock" => &["a", "a", "a", "b"],
            "counter" | "latch" => &["x", "y", "z", "b"],
            _ if slot.ends_with("_ms") => &["5", "50", "500", "5000"],
            _ => &["m", "m", "n", "1"],
        };
        Word::from(words[pick % words.len()])
    };
    slots.iter().zip(picks).map(word).collect()
}

#[test]
fn each_built_in_script_does_what_its_lua_twin_does() {
    let twins = scripts::ALL.map(|twin| LuaScript::compile(twin.name, twin.lua).unwrap());
    // Lua adds the script's line to an error.
    let outcome = |rig: &mut Rig<Redis>, command: Command, wait: u64| {
        rig.send(0, command);
        rig.wait(std::time::Duration::from_millis(wait));
        let sent = rig.take_sent().into_iter().map(|(conn, sent)| match sent {
            Sent::Reply(Reply::Error(line)) => line.split(" script: ").take(1).collect(),
            other => format!("{conn} {other:?}"),
        });
        (sent.collect::<Vec<String>>(), rig.server.show(rig.now()))
    };
    let steps = vec((0..=twins.len(), vec(0..4_usize, 16), 0..8_u64), 1..40);
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let agreed = runner.run(&steps, |steps| {
        let [mut rust, mut lua] = [rig(), rig()].map(|mut rig| {
            rig.send(1, command!["SUBSCRIBE", "m"]);
            rig
        });
        for (script, picks, wait) in steps {
            let (in_rust, in_lua) = if let Some(twin) = scripts::ALL.get(script) {
                let (keys, args) = (fill(twin.keys, &picks), fill(twin.args, &picks[8..]));
                let in_lua = twins[script].command(keys.clone(), args.clone());
                (Command::eval(*twin, keys, args), in_lua)
            } else {
                let words = fill(&["lock", "token"], &picks);
                let set = command!["SET", &words[0], &words[1], "PX", 10];
                (set.clone(), set)
            };
            prop_assert_eq!(
                outcome(&mut rust, in_rust, wait),
                outcome(&mut lua, in_lua, wait)
            );
        }
        Ok(())
    });
    agreed.unwrap_or_else(|failure| panic!("{failure}"));
}

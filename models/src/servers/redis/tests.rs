//! What no recorded case can show: faults, replicas, notes and exact times.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::time::Duration;

use locklab_sim::{Choices, Fault, FaultEffect, Faults, RequestId, Rig, Sent, Server};

use super::score::Score;
use super::{Command, DataChanged, Eviction, Redis, Reply, command};
use crate::custody::{Change, Custody};
use crate::scripts::{ACQUIRE, ACQUIRE_FENCED};

const MS: Duration = Duration::from_millis(1);

fn rig(redis: Redis, seed: u64) -> Rig<Redis> {
    let mut rig = Rig::new(redis, Choices::seeded(seed));
    rig.faults = Faults::ALL;
    rig
}

fn ask(rig: &mut Rig<Redis>, conn: u32, command: Command) -> Reply {
    rig.send(conn, command);
    match rig.take_sent().pop() {
        Some((_, Sent::Reply(reply))) => reply,
        other => panic!("no reply: {other:?}"),
    }
}

fn changes(rig: &mut Rig<Redis>) -> Vec<Change> {
    let notes = rig.take_notes();
    (notes.iter())
        .filter_map(|note| Some(note.downcast::<Custody>()?.change))
        .collect()
}

fn outcomes<T: Ord>(redis: Redis, run: impl Fn(&mut Rig<Redis>) -> T) -> Vec<T> {
    let each = (0..300).map(|seed| run(&mut rig(redis.clone(), seed)));
    each.collect::<BTreeSet<_>>().into_iter().collect()
}

fn exists(rig: &mut Rig<Redis>, key: &str) -> bool {
    ask(rig, 9, command!["EXISTS", key]) == Reply::Int(1)
}

#[test]
fn a_key_lives_through_its_last_millisecond() {
    let mut rig = rig(Redis::single(), 0);
    ask(&mut rig, 0, command!["SET", "k", "v", "PX", 300]);
    rig.wait(300 * MS);
    assert_eq!(ask(&mut rig, 0, command!["PTTL", "k"]), Reply::Int(0));
    assert_eq!(rig.server.show(rig.now())[0].to_string(), "k = v, 0s left");
    rig.wait(MS);
    assert_eq!(
        changes(&mut rig),
        [Change::Taken(Some(RequestId(0))), Change::Expired]
    );
    assert_eq!(rig.server.deadline(), None);
}

#[test]
fn the_longest_ttl_overflows_nothing() {
    let mut rig = rig(Redis::single(), 0);
    ask(&mut rig, 0, command!["SET", "k", "v", "PXAT", i64::MAX]);
    rig.wait(Duration::from_secs(1 << 30));
    assert!(matches!(
        ask(&mut rig, 0, command!["TTL", "k"]),
        Reply::Int(1..)
    ));
    assert!(matches!(
        ask(&mut rig, 0, command!["PEXPIRE", "k", i64::MAX]),
        Reply::Error(_)
    ));
}

#[test]
fn custody_moves_with_an_overwrite_but_not_with_a_reentry() {
    let mut rig = rig(Redis::single(), 0);
    let acquire = || Command::eval(&ACQUIRE, ["k".into()], [5000.into(), "me".into()]);
    ask(&mut rig, 0, acquire());
    ask(&mut rig, 1, acquire());
    ask(&mut rig, 2, command!["SET", "k", 1]);
    ask(&mut rig, 3, command!["INCR", "k"]);
    ask(&mut rig, 4, command!["DEL", "k"]);
    let by = |number| Some(RequestId(number));
    assert_eq!(
        changes(&mut rig),
        [
            Change::Taken(by(0)),
            Change::Taken(by(2)),
            Change::Released(by(4))
        ]
    );
}

#[test]
fn a_failover_can_lose_any_number_of_the_latest_writes() {
    let counts = outcomes(Redis::single(), |rig| {
        (0..6).for_each(|_| drop(ask(rig, 0, command!["INCR", "n"])));
        rig.strike(Fault::Failover);
        ask(rig, 0, command!["INCR", "n"]).to_string()
    });
    assert_eq!(counts, ["1", "2", "3", "4", "5", "6", "7"]);
}

#[test]
fn a_failover_loses_a_whole_script_or_none_of_it() {
    let kept = outcomes(Redis::sentinel(), |rig| {
        let keys = ["lock".into(), "counter".into()];
        ask(
            rig,
            0,
            Command::eval(&ACQUIRE_FENCED, keys, [5000.into(), "me".into()]),
        );
        rig.strike(Fault::Failover);
        (exists(rig, "lock"), exists(rig, "counter"))
    });
    assert_eq!(kept, [(false, false), (true, true)]);
}

#[test]
fn a_replica_can_lag_without_bound() {
    let kept = outcomes(Redis::single(), |rig| {
        ask(rig, 0, command!["SET", "k", "v"]);
        rig.wait(Duration::from_secs(3600));
        rig.strike(Fault::Failover);
        exists(rig, "k")
    });
    assert_eq!(kept, [false, true]);
}

#[test]
fn a_lost_release_gives_the_key_back_to_its_taker() {
    let told = outcomes(Redis::single(), |rig| {
        ask(rig, 0, command!["SET", "k", "a"]);
        ask(rig, 0, command!["DEL", "k"]);
        ask(rig, 1, command!["SET", "k", "b"]);
        rig.take_notes();
        rig.strike(Fault::Failover);
        format!("{:?} {}", changes(rig), ask(rig, 0, command!["GET", "k"]))
    });
    assert_eq!(
        told,
        ["[Lost, Taken(Some(RequestId(0)))] a", "[Lost] nil", "[] b"]
    );
}

#[test]
fn only_a_write_that_both_replicas_acknowledged_is_safe() {
    let seen = outcomes(Redis::sentinel(), |rig| {
        ask(rig, 0, command!["SET", "k", "v"]);
        rig.send(0, command!["WAIT", 2, 1000]);
        rig.wait(1000 * MS);
        let [(0, Sent::Reply(Reply::Int(acknowledged)))] = rig.take_sent()[..] else {
            panic!("WAIT did not end");
        };
        rig.strike(Fault::Failover);
        (acknowledged, exists(rig, "k"))
    });
    assert_eq!(
        seen,
        [(0, false), (0, true), (1, false), (1, true), (2, true)]
    );
}

#[test]
fn wait_holds_up_its_connection_until_it_times_out() {
    let mut rig = Rig::new(Redis::sentinel(), Choices::seeded(0));
    ask(&mut rig, 0, command!["SET", "k", "v"]);
    assert_eq!(ask(&mut rig, 0, command!["WAIT", 2, 1000]), Reply::Int(2));
    rig.send(0, command!["WAIT", 3, 1000]);
    rig.send(0, command!["DEL", "k"]);
    rig.wait(999 * MS);
    assert!(exists(&mut rig, "k"));
    rig.wait(MS);
    assert_eq!(
        rig.take_sent(),
        [2, 1].map(|n| (0, Sent::Reply(Reply::Int(n))))
    );
}

#[test]
fn a_restart_loses_keys_and_subscriptions() {
    let at_least = 5000 * MS;
    let mut rig = Rig::new(
        Redis::independent().with_restart_delay(at_least),
        Choices::plain(),
    );
    ask(&mut rig, 0, command!["SET", "k", "v"]);
    ask(&mut rig, 1, command!["SUBSCRIBE", "c"]);
    assert_eq!(rig.strike(Fault::Restart), FaultEffect::Outage { at_least });
    assert_eq!(changes(&mut rig)[1..], [Change::Lost]);
    assert_eq!(rig.server.show(rig.now()), []);
}

#[test]
fn eviction_takes_only_keys_with_a_ttl() {
    let mut rig = rig(Redis::single(), 0);
    ask(&mut rig, 0, command!["SET", "counter", 1]);
    ask(&mut rig, 0, command!["SET", "lock", "v", "EX", 5]);
    assert_eq!(
        [(); 2].map(|()| rig.strike(Fault::Evict)),
        [FaultEffect::Running, FaultEffect::Missed]
    );
    assert_eq!(
        (exists(&mut rig, "counter"), exists(&mut rig, "lock")),
        (true, false)
    );
}

#[test]
fn the_hash_forgets_how_a_state_was_reached() {
    let hash = |commands: &[&str]| {
        let mut rig = Rig::new(Redis::single(), Choices::plain());
        for command in commands {
            ask(
                &mut rig,
                0,
                Command::new(command.split(' ').map(Into::into)),
            );
        }
        rustc_hash::FxBuildHasher.hash_one(&rig.server)
    };
    let detour = [
        "SET b 1",
        "WATCH b",
        "MULTI",
        "SET c 1",
        "EXEC",
        "DEL c",
        "INCR a",
        "SUBSCRIBE x",
        "UNSUBSCRIBE",
    ];
    assert_eq!(hash(&detour), hash(&["SET a 1", "SET b 1"]));
    assert_ne!(hash(&detour), hash(&["SET a 1", "SET b 1 EX 1"]));
}

#[test]
fn peek_answers_only_reads() {
    let rig = rig(Redis::single(), 0);
    let peek = |command| rig.server.peek(&command, rig.now());
    assert_eq!(
        [command!["GET", "k"], command!["INCR", "k"]].map(peek),
        [Some(Reply::Nil), None]
    );
}

#[test]
#[should_panic = "does not support the command GEOADD"]
fn an_unknown_command_gets_no_invented_reply() {
    rig(Redis::single(), 0).send(0, command!["GEOADD", "k", 0]);
}

#[test]
fn scores_print_as_in_redis_7_0() {
    assert_eq!(
        [0.1, 1e-5, 1e17, -2.0, f64::INFINITY].map(|score| Score(score).to_string()),
        [
            "0.10000000000000001",
            "1.0000000000000001e-05",
            "1e+17",
            "-2",
            "inf"
        ]
    );
}

#[test]
fn a_restart_comes_back_empty_or_as_after_any_write_whatever_replicas_acknowledged() {
    let redis = Redis::sentinel().with_data(&[command!["SET", "n", 10]]);
    let counts = outcomes(redis.unwrap(), |rig| {
        for _ in 0..2 {
            ask(rig, 0, command!["INCR", "n"]);
        }
        rig.send(0, command!["WAIT", 2, 0]);
        rig.wait(Duration::from_secs(60));
        rig.strike(Fault::Restart);
        ask(rig, 1, command!["GET", "n"]).to_string()
    });
    assert_eq!(counts, ["10", "11", "12", "nil"]);
}

#[test]
fn a_replica_can_outlast_a_long_wait() {
    let counts = outcomes(Redis::single(), |rig| {
        ask(rig, 0, command!["SET", "k", "v"]);
        rig.send(0, command!["WAIT", 1, 60_000]);
        rig.wait(Duration::from_secs(60));
        format!("{:?}", rig.take_sent())
    });
    assert_eq!(counts, ["[(0, Reply(Int(0)))]", "[(0, Reply(Int(1)))]"]);
}

#[test]
fn an_allkeys_policy_evicts_a_key_without_a_ttl() {
    let mut rig = rig(Redis::single().with_eviction(Eviction::AllKeys), 0);
    ask(&mut rig, 0, command!["SET", "counter", 1]);
    assert_eq!(rig.strike(Fault::Evict), FaultEffect::Running);
    assert!(!exists(&mut rig, "counter"));
}

#[test]
fn each_turn_that_changes_data_is_noted_once_and_only_on_request() {
    for (redis, each) in [(Redis::single().noting_changes(), 1), (Redis::single(), 0)] {
        let mut rig = rig(redis, 0);
        let mut noted = |act: &dyn Fn(&mut Rig<Redis>)| {
            act(&mut rig);
            let notes = rig.take_notes();
            notes
                .iter()
                .filter_map(|note| note.downcast::<DataChanged>())
                .count()
        };
        assert_eq!(
            noted(&|rig| rig.send(0, command!["MSET", "a", 1, "b", 2])),
            each
        );
        assert_eq!(noted(&|rig| rig.send(0, command!["SETNX", "a", 3])), 0);
        assert_eq!(noted(&|rig| rig.send(0, command!["PEXPIRE", "a", 5])), each);
        assert_eq!(noted(&|rig| rig.wait(10 * MS)), each);
        assert_eq!(noted(&|rig| rig.send(0, command!["PEXPIRE", "b", 5])), each);
        for fault in [Fault::Evict, Fault::Failover, Fault::Restart] {
            assert_eq!(
                noted(&|rig| assert_ne!(rig.strike(fault), FaultEffect::Missed)),
                each
            );
        }
    }
}

#[test]
fn a_bad_set_up_names_its_command() {
    for bad in [
        command!["LPUSH", "k", 1],
        command!["BLPOP", "q", 0],
        command!["MULTI"],
        command!["GEOADD"],
    ] {
        let refused = Redis::single().with_data(&[command!["SET", "k", 1], bad]);
        assert_eq!(refused.unwrap_err().index, 1);
    }
}

#[test]
fn plain_commands_cannot_fill_the_server() {
    let long = "x".repeat(4 << 20);
    let fillers: [&dyn Fn(i64) -> Command; 4] = [
        &|_| command!["APPEND", "k", &*long],
        &|nth| command!["SETBIT", nth, 1 << 27, 1],
        &|nth| command!["HSET", "k", nth, &*long],
        // The old values stay, since a restart may bring one back.
        &|_| command!["SET", "k", &*long],
    ];
    for filler in fillers {
        let mut rig = rig(Redis::single(), 0);
        let refused = (0..100).find_map(|nth| {
            let reply = ask(&mut rig, 0, filler(nth));
            reply.beyond_the_model().map(str::to_owned)
        });
        assert!(refused.is_some_and(|why| why.contains("256 MiB")));
    }
    let mut rig = rig(Redis::single(), 0);
    let far = ask(&mut rig, 0, command!["SETRANGE", "k", 1 << 28, "x"]);
    assert!(far.beyond_the_model().is_some());
}

#[test]
fn what_is_overwritten_for_good_takes_no_room() {
    let set = command!["SET", "k", "x".repeat(4 << 20)];
    let mut rig = Rig::new(Redis::single(), Choices::plain());
    for _ in 0..200 {
        assert_eq!(ask(&mut rig, 0, set.clone()), Reply::Ok);
    }
}

#[test]
fn a_random_pick_can_take_any_member() {
    let taken = outcomes(Redis::single(), |rig| {
        ask(rig, 0, command!["SADD", "s", "a", "b", "c"]);
        ask(rig, 0, command!["SPOP", "s"]).to_string()
    });
    assert_eq!(taken, ["a", "b", "c"]);
}

#[test]
fn a_scan_comes_in_pages_and_misses_no_key_that_stays() {
    let mut rig = rig(Redis::single(), 0);
    for key in 0..100 {
        ask(
            &mut rig,
            0,
            command!["MSET", key, 1, format!("goes:{key}"), 1],
        );
    }
    let (mut cursor, mut seen, mut pages) = ("0".to_owned(), BTreeSet::new(), 0);
    while pages == 0 || cursor != "0" {
        let Reply::List(page) = ask(&mut rig, 0, command!["SCAN", cursor]) else {
            panic!("a page is a list");
        };
        let [next, Reply::List(keys)] = &page[..] else {
            panic!("{page:?}");
        };
        seen.extend(
            keys.iter()
                .filter_map(|key| key.to_string().parse::<u32>().ok()),
        );
        (cursor, pages) = (next.to_string(), pages + 1);
        ask(
            &mut rig,
            0,
            command!["RENAME", format!("goes:{pages}"), format!("comes:{pages}")],
        );
    }
    assert_eq!(seen, (0..100).collect());
    assert!(pages >= 15, "{pages}");
}

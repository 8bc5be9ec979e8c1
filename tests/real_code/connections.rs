//! What redis-rs can do on a connection to the model. The assertions are the code's own.

use futures::StreamExt;
use futures::future::{join, join_all};
use redis::{AsyncCommands, Script};

use super::{assert_tells, assert_undecided, ms, small};

#[test]
fn pipelines_transactions_scripts_and_bytes_work() {
    small(async |request| {
        let (mut redis, key) = (request.connect().await?, format!("k{}", request.number()));
        let mut pipeline = redis::pipe();
        pipeline.set(&key, 1).ignore().incr(&key, 2).get(&key);
        assert_eq!(
            pipeline.query_async::<(i64, i64)>(&mut redis).await?,
            (3, 3)
        );
        pipeline.atomic();
        assert_eq!(
            pipeline.query_async::<(i64, i64)>(&mut redis).await?,
            (3, 3)
        );

        let script = Script::new("return {redis.call('GET', KEYS[1]), ARGV[1]}");
        let mut call = script.key(&key);
        call.arg(b"\xff\0");
        let reply: (i64, Vec<u8>) = call.invoke_async(&mut redis).await?;
        assert_eq!(reply, (3, b"\xff\0".to_vec()));

        let error = redis.lpush::<_, _, ()>(&key, 1).await.unwrap_err();
        assert_eq!(error.code(), Some("WRONGTYPE"));
        Ok(())
    })
    .assert_holds();
}

#[test]
fn a_status_is_sent_as_one_wherever_it_stands() {
    small(async |request| {
        let mut redis = request.connect().await?;
        let _: () = redis.set("k", 1).await?;
        let kind = redis::AsyncTypedCommands::key_type(&mut redis, "k").await?;
        assert_eq!(kind, redis::ValueType::String);
        let mut all = redis::pipe();
        all.atomic().key_type("k").cmd("EVAL");
        all.arg("return redis.call('TYPE', 'k')").arg(0).get("k");
        let status = || redis::Value::SimpleString("string".into());
        let replies: Vec<redis::Value> = all.query_async(&mut redis).await?;
        let value = redis::Value::BulkString(b"1".into());
        assert_eq!(replies, [status(), status(), value]);
        Ok(())
    })
    .assert_holds();
}

#[test]
fn commands_in_flight_together_keep_their_order_and_share_a_round_trip() {
    let design = small(async |request| {
        let (redis, began) = (request.connect().await?, tokio::time::Instant::now());
        let count = async |_| redis.clone().incr(request.number(), 1).await;
        let counts: Result<Vec<i64>, _> = join_all((0..20).map(count)).await.into_iter().collect();
        assert_eq!(counts?, Vec::from_iter(1..=20));
        assert!(began.elapsed() < ms(11));
        Ok(())
    });
    design.assert_holds();
}

#[test]
fn a_watched_key_aborts_the_transaction_of_the_loser() {
    let design = small(async |request| {
        let mut redis = request.connect().await?;
        redis::cmd("WATCH").arg("n").exec_async(&mut redis).await?;
        let next = redis.get::<_, Option<i64>>("n").await?.unwrap_or(0) + 1;
        let mut write = redis::pipe();
        let done: Option<()> = write
            .atomic()
            .set("n", next)
            .query_async(&mut redis)
            .await?;
        Ok(done.ok_or("conflict")?)
    });
    let design = design.finally("counted", |redis| redis.int("n") == redis.succeeded());
    design.assert_explore_holds();
    let design = design.finally("no conflict", |redis| redis.failed() == 0);
    assert_tells(&design.assert_breaks("no conflict"), &["EXEC -> nil"]);
}

#[test]
fn subscriptions_and_blocking_pops_wake_on_time() {
    small(async |request| {
        let (mut redis, mut other) = (request.connect().await?, request.connect().await?);
        let (mut pubsub, name) = (request.pubsub().await?, format!("q{}", request.number()));
        pubsub.subscribe(&name).await?;
        let began = tokio::time::Instant::now();
        let send = async {
            tokio::time::sleep(ms(300)).await;
            let mut both = redis::pipe();
            both.rpush(&name, "job").publish(&name, "news");
            both.exec_async(&mut other).await
        };
        let (popped, sent) = join(redis.blpop(&name, 0.0), send).await;
        let (_, job): (String, String) = sent.and(popped)?;
        let news: String = pubsub.on_message().next().await.unwrap().get_payload()?;
        assert_eq!([job, news], ["job", "news"]);
        assert!((ms(300)..ms(340)).contains(&began.elapsed()));
        Ok(())
    })
    .assert_holds();
}

#[test]
fn a_reset_connection_stays_broken_and_a_new_one_works() {
    let design = small(async |request| {
        let mut redis = request.connect().await?;
        if redis.incr::<_, _, i64>("n", 1).await.is_err() {
            assert!(redis.ping::<()>().await.is_err());
            let _: i64 = request.connect().await?.incr("n", 1).await?;
        }
        Ok(())
    });
    let design = design.faults("drop").max_faults(1);
    design.assert_holds();
    let design = design.always("once each", |redis| redis.int("n") <= 2);
    assert_eq!(design.assert_breaks("once each").faults.len(), 1);
}

#[test]
fn a_restart_empties_the_script_cache_and_redis_rs_loads_the_script_again() {
    let design = small(async |request| {
        let script = Script::new("return 7");
        for _ in 0..3 {
            match script
                .invoke_async::<_, i64>(&mut request.connect().await?)
                .await
            {
                Ok(reply) => assert_eq!(reply, 7),
                Err(error) => assert!(error.is_io_error(), "{error}"),
            }
            tokio::time::sleep(ms(1000)).await;
        }
        Ok(())
    });
    design.faults("restart").max_faults(1).assert_holds();
}

#[test]
fn what_the_model_lacks_is_never_answered() {
    let sending = |words: &'static [&'static str]| {
        small(async move |request| {
            let mut redis = request.connect().await?;
            let _ignored = redis::cmd(words[0])
                .arg(&words[1..])
                .exec_async(&mut redis)
                .await;
            Ok(())
        })
    };
    assert_undecided(sending(&["GEOADD", "k"]), "the command GEOADD");
    assert_undecided(sending(&["EVAL", "return coroutine", "0"]), "no coroutine");
    let quorum = small(async |request| Ok(request.connect_masters().await.map(drop)?));
    assert_undecided(quorum, "masters");
}

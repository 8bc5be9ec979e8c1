//! Critical sections, invariants and panics.

use locklab::Verdict;
use locklab::real_code::Request;
use redis::AsyncCommands;

use super::{Outcome, assert_tells, explored, locked, small};

#[test]
fn a_lease_is_outlived_by_exactly_the_faults_that_can_do_so() {
    let design = small(locked).set("work", "500ms").seeds(300);
    for fault in [
        "pause",
        "slow",
        "clock-jump",
        "failover",
        "restart",
        "evict",
    ] {
        let story = design
            .clone()
            .faults(fault)
            .assert_breaks("mutual-exclusion");
        assert_eq!(story.size(), "2 requests, 1 fault", "{story}");
    }
    design.faults("crash,cancel,throw,drop").assert_holds();
}

#[test]
fn exhaustive_search_finds_the_pause_by_itself_and_clears_the_crash() {
    let design = small(async |request| {
        let (mut redis, mut lock) = (request.connect().await?, redis::cmd("SET"));
        lock.arg(&["lock", "1", "NX", "PX", "1000"]);
        if lock.query_async(&mut redis).await? {
            request.critical_section("lock", async {}).await;
            let _: () = redis.del("lock").await?;
        }
        Ok(())
    });
    let design = design.property("mutual-exclusion");
    let bounds = locklab::Exploring {
        seeds: 0,
        ..Default::default()
    };
    let verdict = |fault| design.clone().faults(fault).explore_within(&bounds);
    assert_eq!(verdict("pause").unwrap().verdict, Verdict::Violated);
    assert_eq!(verdict("crash").unwrap().verdict, Verdict::Held);
}

#[test]
fn a_section_need_not_be_named_after_a_key() {
    let design = small(async |request| {
        let mut redis = request.connect().await?;
        let work = request.critical_section("checkout", async {});
        super::lock::with_lock(&mut redis, "lock", work).await?;
        Ok(())
    });
    design.assert_holds();
    design.faults("slow").assert_breaks("mutual-exclusion");
}

async fn buy(request: Request) -> Outcome {
    let mut redis = request.connect().await?;
    if redis.get::<_, i64>("stock").await? > 0 {
        let _: () = redis.decr("stock", 1).await?;
    }
    Ok(())
}

#[test]
fn an_invariant_sees_the_first_data_and_names_what_it_read() {
    let design = small(buy)
        .redis_setup(redis::cmd("SET").arg("stock").arg(0))
        .redis_setup(redis::cmd("INCR").arg("stock"))
        .always("not oversold", |redis| redis.int("stock") >= 0);
    let story = design.assert_breaks("not oversold");
    assert_tells(&story, &["GET stock -> 1", "is broken", "GET stock -> -1"]);
}

#[test]
fn an_invariant_over_what_never_changes_has_not_held() {
    let design = small(buy).redis_setup(redis::cmd("SET").arg("stock").arg(1));
    let misspelt = design.always("not oversold", |redis| redis.int("stok") >= 0);
    assert_eq!(misspelt.check().unwrap().verdict, Verdict::Undecided);
}

#[test]
fn a_panic_in_any_task_is_a_violation_with_its_place() {
    let design = small(async |request| {
        let mut redis = request.connect().await?;
        tokio::spawn(async move { assert_eq!(redis.incr("n", 1).await, Ok(1)) });
        Ok(())
    });
    let story = design.assert_breaks("no-panic");
    assert_tells(
        &story,
        &["INCRBY n 1 -> 2", "has panicked", "properties.rs"],
    );
}

#[test]
fn exhaustive_search_tries_every_random_member() {
    for member in ["a", "b", "c"] {
        let design = small(async |request| Ok(request.connect().await?.spop("s").await?));
        let design = design.redis_setup(redis::cmd("SADD").arg(&["s", "a", "b", "c"]));
        let design = design.finally("is taken", move |redis| {
            !redis.query::<bool>(redis::cmd("SISMEMBER").arg("s").arg(member))
        });
        assert_eq!(explored(&design), Verdict::Violated, "{member}");
    }
}

#[test]
fn exhaustive_search_orders_a_listing_against_a_write_to_any_key() {
    for (lister, count) in [(1, 0), (1, 1), (2, 0), (2, 1)] {
        let design = small(async move |request| {
            let mut redis = request.connect().await?;
            if request.number() != lister {
                return Ok(redis.set("job:1", 1).await?);
            }
            let jobs: Vec<String> = redis.keys("job:*").await?;
            Ok(redis.set("seen", jobs.len()).await?)
        });
        let design = design.finally("never", move |redis| redis.int("seen") != count);
        assert_eq!(explored(&design), Verdict::Violated, "{lister} {count}");
    }
}

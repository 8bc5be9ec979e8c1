//! What happens when the closure's future is dropped.

use locklab::Verdict;
use locklab::real_code::Request;
use redis::AsyncCommands;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::{Outcome, assert_tells, explored, ms, small};

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The section is over before the first renewal, so nothing but its own timer is due inside it.
async fn renewing(request: Request, work_ms: u64, is_mended: bool) -> Outcome {
    let (mut redis, mut lock) = (request.connect().await?, redis::cmd("SET"));
    lock.arg(&["lock", "x", "NX", "PX", "3000"]);
    if !lock.query_async::<bool>(&mut redis).await? {
        return Ok(());
    }
    let mut renewer = redis.clone();
    let renewer = tokio::spawn(async move {
        sleep(ms(1000)).await;
        while renewer.pexpire("lock", 3000).await == Ok(true) {
            sleep(ms(1000)).await;
        }
    });
    let _guard = is_mended.then(|| AbortOnDrop(renewer.abort_handle()));
    let work = async {
        if work_ms > 0 {
            sleep(ms(work_ms)).await;
        }
    };
    request.critical_section("lock", work).await;
    renewer.abort();
    Ok(redis.del("lock").await?)
}

#[test]
fn a_renewer_that_outlives_a_dropped_future_is_found_and_its_mended_twin_holds() {
    for (work_ms, setting) in [(200, "1ms"), (0, "1ms"), (0, "0s")] {
        let design = |is_mended| {
            let design = small(async move |request| renewing(request, work_ms, is_mended).await);
            design.set("work", setting).faults("cancel")
        };
        let story = design(false).assert_breaks("no-leaked-lock");
        assert_tells(&story, &["SET lock x", "PEXPIRE lock 3000 -> 1"]);
        design(true).assert_holds();
        let leak = |is_mended| explored(&design(is_mended).property("no-leaked-lock"));
        assert_eq!(
            [leak(false), leak(true)],
            [Verdict::Violated, Verdict::Held]
        );
    }
}

#[test]
fn a_cancel_strikes_in_each_of_several_sleeps_in_a_row() {
    let design = small(async |request| {
        let mut redis = request.connect().await?;
        sleep(ms(100)).await;
        let undo = tokio::spawn(async move {
            sleep(ms(500)).await;
            redis.incr::<_, _, ()>("abandoned", 1).await
        });
        sleep(ms(100)).await;
        undo.abort();
        sleep(ms(100)).await;
        Ok(())
    });
    let design = design.finally("none abandoned", |redis| redis.int("abandoned") == 0);
    let design = design.faults("cancel");
    design.assert_breaks("none abandoned");
    assert_eq!(explored(&design), Verdict::Violated);
}

#[test]
fn a_queued_command_is_lost_with_the_last_clone_of_its_connection() {
    small(async |request| {
        let mut other = request.connect().await?;
        for is_kept in [false, true] {
            let key = format!("{}:{is_kept}", request.number());
            let (mut redis, mut set) = (request.connect().await?, redis::cmd("SET"));
            set.arg(&key).arg(1).set_no_response(true);
            set.exec_async(&mut redis).await?;
            let _clone = is_kept.then(|| redis.clone());
            drop(redis);
            sleep(ms(100)).await;
            assert_eq!(other.exists(&key).await, Ok(is_kept));
        }
        Ok(())
    })
    .assert_holds();
}

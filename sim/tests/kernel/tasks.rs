//! Tasks, wakers, time-outs and semaphores within a process.

use std::time::Duration;

use futures::channel::oneshot;
use futures::stream::{FuturesUnordered, StreamExt};
use locklab_sim::{Arrivals, Ending, Failure, Host, Semaphore};

use crate::toy::{Number, Toy};

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[test]
fn a_foreign_channel_wakes_its_receiver() {
    let toy = Toy::new(1, async |host: Host| {
        let ((sender, receiver), helper) = (oneshot::channel(), host.clone());
        host.spawn(async move {
            helper.sleep(millis(5)).await.unwrap();
            sender.send(7).unwrap();
        });
        host.note(Number(receiver.await.unwrap()));
    });
    assert_eq!(toy.sample(0).1.numbers(), [7]);
}

#[test]
fn futures_that_are_polled_with_their_own_wakers_end_in_order_of_time() {
    let toy = Toy::new(1, async |host: Host| {
        let sleep = async |length| host.sleep(millis(length)).await.map(|()| length);
        let mut sleeps: FuturesUnordered<_> = [30, 10, 20].map(sleep).into_iter().collect();
        while let Some(Ok(length)) = sleeps.next().await {
            host.note(Number(length));
        }
    });
    assert_eq!(toy.sample(0).1.numbers(), [10, 20, 30]);
}

#[test]
fn a_waiter_that_timed_out_takes_no_permit() {
    let mut toy = Toy::new(3, async |host: Host| {
        let me = u64::from(host.request().unwrap().0);
        let permit = host.shared(|permit: &mut Option<Semaphore>| {
            *permit.get_or_insert_with(|| Semaphore::new(&host, 1))
        });
        let patience = if me == 1 { 5 } else { 50 };
        match host.timeout(millis(patience), permit.acquire(&host)).await {
            Err(failure) => assert_eq!((me, failure), (1, Failure::TimedOut)),
            Ok(()) => {
                host.note(Number(host.now().mono.as_millis()));
                host.sleep(millis(20)).await.unwrap();
                permit.release(&host);
            }
        }
    });
    toy.setup.arrivals = Arrivals::Window(Duration::ZERO);
    assert_eq!(toy.sample(0).1.numbers(), [0, 20]);
}

#[test]
fn a_task_that_yields_for_ever_spends_the_budget() {
    let toy = Toy::new(1, async |_| {
        std::future::poll_fn(|cx| {
            cx.waker().wake_by_ref();
            std::task::Poll::Pending
        })
        .await
    });
    assert_eq!(toy.sample(0).0.ending, Ending::CutShort);
}

#[test]
fn periodic_work_ends_the_run_at_its_horizon() {
    let toy = Toy::new(1, async |host: Host| {
        host.daemon(
            |host: Host, ()| async move { while host.sleep(millis(100)).await.is_ok() {} },
            (),
        );
    });
    assert_eq!(toy.sample(0).0.ending, Ending::Horizon);
}

//! The request is answered at once, and one consumer in each process drains a blocking queue.

use std::collections::VecDeque;

use locklab_sim::{Host, RequestId, Semaphore};

use super::{Count, Likes, user_of};
use crate::notes::Life;
use crate::workloads::Defence;
use crate::{App, Plan, PlanError, Result, Workload};

/// See the module's description.
pub struct LocalQueue(Likes);

/// It lives in the process's memory, and dies with it.
#[derive(Default, Hash)]
struct BlockingQueue {
    likes: VecDeque<(RequestId, i64)>,
    available: Option<Semaphore>,
}

fn available(host: &Host) -> Semaphore {
    host.shared(|queue: &mut BlockingQueue| {
        *queue
            .available
            .get_or_insert_with(|| Semaphore::new(host, 0))
    })
}

impl LocalQueue {
    /// `defence` is the consumer's.
    pub fn plan(plan: &mut Plan<'_>, defence: Defence) -> Result<LocalQueue, PlanError> {
        Likes::plan(plan, defence, Count::InTheRow).map(LocalQueue)
    }
}

impl Workload for LocalQueue {
    async fn serve(&self, app: &App) -> Result<()> {
        let (host, user) = (app.host(), user_of(app));
        host.note(Life::Deferred);
        let like = host.request().map(|request| (request, user));
        host.shared(|queue: &mut BlockingQueue| queue.likes.extend(like));
        available(host).release(host);
        Ok(())
    }

    async fn background(&self, app: &App) {
        let host = app.host();
        while available(host).acquire(host).await.is_ok() {
            if let Some((request, user)) =
                host.shared(|queue: &mut BlockingQueue| queue.likes.pop_front())
            {
                app.settle(request, async |app| self.0.like(app, user).await)
                    .await;
            }
        }
    }
}

//! One thread of the modelled application, with the clients that its code uses.

use std::cell::{Cell, OnceCell};
use std::hash::Hash;
use std::rc::Rc;

use locklab_sim::{Addr, Failure, Host, Mark, RequestId, Server};
use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use crate::clients::{PooledThread, RedisClient, ThreadLocals};
use crate::error::Result;
use crate::notes::{Life, Outcome, Works};
use crate::servers::redis::{Command, Reply};
use crate::stack::{REDIS, Stack};

/// What lock and workload code runs against: a request's thread, or a background one.
///
/// Transactions belong to it as Spring's belong to a thread. Its SQL methods are
/// [`App::sql`], [`App::read`], [`App::write`] and [`App::transaction`].
pub struct App {
    host: Host,
    stack: Rc<dyn AsRef<Stack>>,
    pub(crate) thread: ThreadLocals,
    pub(crate) pooled: PooledThread,
    redis: OnceCell<RedisClient>,
    shared_redis: OnceCell<RedisClient>,
    tokens_made: Cell<u32>,
}

impl App {
    /// The application as one task of a process sees it.
    pub fn new(host: Host, stack: Rc<dyn AsRef<Stack>>) -> App {
        App {
            host,
            stack,
            thread: ThreadLocals::default(),
            pooled: PooledThread::default(),
            redis: OnceCell::new(),
            shared_redis: OnceCell::new(),
            tokens_made: Cell::new(0),
        }
    }

    /// Time, chance, tasks and the process's shared memory.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The servers and client settings of this design.
    pub fn stack(&self) -> &Stack {
        (*self.stack).as_ref()
    }

    /// Another thread that works for the same request.
    pub fn fork(&self) -> App {
        self.on(self.host.clone())
    }

    /// Another thread of this process, that works for whom `host` does.
    pub(crate) fn on(&self, host: Host) -> App {
        App::new(host, self.stack.clone())
    }

    /// The request's number, from 1; 0 for background work.
    pub fn number(&self) -> i64 {
        (self.host.request()).map_or(0, |request| i64::from(request.0) + 1)
    }

    /// Whether this is the process that runs the jobs of which there must be only one.
    pub fn is_first_instance(&self) -> bool {
        self.instance() == 1
    }

    /// This process's number, from 1.
    pub(crate) fn instance(&self) -> u16 {
        self.host.node().0 - self.stack().server_count() + 1
    }

    /// Names this thread among all threads, as Redisson's `clientId:threadId` does. In a design with one
    /// of Redisson's locks, a later request may run on the same thread.
    pub fn thread_name(&self) -> SmolStr {
        self.pooled
            .earlier_name
            .get()
            .map_or_else(|| self.own_name(), SmolStr::clone)
    }

    fn own_name(&self) -> SmolStr {
        match self.host.request() {
            Some(request) => request.to_smolstr(),
            None => format_smolstr!("node{}.{}", self.host.node().0, self.host.life()),
        }
    }

    /// A value that no other call gives: the stand-in for a random UUID.
    pub fn token(&self) -> SmolStr {
        self.tokens_made.set(self.tokens_made.get() + 1);
        format_smolstr!("{}-{}", self.own_name(), self.tokens_made.get())
    }

    /// The address of a server that the lock or the workload added to its [`Plan`](crate::Plan).
    ///
    /// # Panics
    /// If none of that name and type was added.
    pub fn server<S: Server>(&self, name: &str) -> Addr<S> {
        let found = self.stack().server(name);
        found.unwrap_or_else(|| panic!("no server {name:?} of this type was added to the plan"))
    }

    /// This thread's client of the main Redis.
    pub fn redis_client(&self) -> &RedisClient {
        (self.redis).get_or_init(|| RedisClient::new(&self.host, self.server(REDIS)))
    }

    /// The client of a flow's own commands. A lock keeps to [`App::redis_client`].
    pub(crate) fn client_of_steps(&self) -> &RedisClient {
        if !self.stack().shares_redis_connection {
            return self.redis_client();
        }
        (self.shared_redis).get_or_init(|| RedisClient::shared(&self.host, self.server(REDIS)))
    }

    pub(crate) fn has_lost_a_reply(&self) -> bool {
        self.redis.get().is_some_and(RedisClient::has_lost_a_reply)
    }

    /// Runs a Redis command as Redisson does: it is resent if its reply does not come within 3 s.
    pub fn redis(&self, command: Command) -> impl Future<Output = Result<Reply>> {
        self.redis_client().send(command)
    }

    /// As [`Host::forget_since`], for code that has used Redis since `mark` but not MySQL. It keeps
    /// this thread's own state beside `kept`.
    #[track_caller]
    pub fn forget_since(&self, mark: Mark, kept: impl Hash) {
        (self.host).forget_since(mark, (self.redis.get(), self.tokens_made.get(), kept));
    }

    /// Says whose request this is and what it asks for, so that checkers can tell contention.
    pub fn asks(&self, user: i64, place: i64) {
        self.host.note(Life::Asks { user, place });
    }

    /// Spends the time that the `work` setting gives, between the read and the write.
    pub async fn work(&self) -> Result<()> {
        self.spend(self.stack().work).await
    }

    /// Where `slow` can strike, and `throw` too unless the thread is cleaning up.
    pub(crate) async fn point(&self, shape: u32) -> Result<(), Failure> {
        match self.thread.is_cleaning_up.get() {
            true => self.host.clean_up_point(shape).await,
            false => self.host.point(shape).await,
        }
    }

    /// `slow` and `throw` can also strike between the work's last statement and its commit.
    pub(crate) async fn end_work(&self) -> Result<()> {
        const END: u32 = locklab_sim::shape_of("the end of the work");
        Ok(self.point(END).await?)
    }

    /// Spends time on work of this length.
    pub async fn spend(&self, span: locklab_sim::Span) -> Result<()> {
        if !span.max.is_zero() {
            let duration = self.host.within("work", span);
            self.host.note(Works(duration));
            self.host.sleep(duration).await?;
        }
        Ok(())
    }

    /// Does the work that a request left to a queue, on a thread of its own, and notes how it ended.
    pub async fn settle(
        &self,
        request: RequestId,
        work: impl AsyncFnOnce(&App) -> Result<()>,
    ) -> Outcome {
        let app = self.on(self.host.on_behalf_of(request));
        let outcome = app.outcome(work(&app).await);
        app.host.note(Life::Settled(outcome.clone()));
        app.host.progress();
        outcome
    }

    /// Says that the request may have taken effect, so that a failure's outcome is unknown.
    pub fn leave_in_doubt(&self) {
        self.thread.in_doubt.set(true);
    }

    pub(crate) fn outcome(&self, result: Result<()>) -> Outcome {
        Outcome::of(result, self.thread.in_doubt.get())
    }
}

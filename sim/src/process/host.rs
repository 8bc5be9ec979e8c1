//! The handle through which model code meets time, chance and other tasks.

use std::any::TypeId;
use std::future::poll_fn;
use std::hash::Hash;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::waits::{Kind, Retry, Waiting};
use super::{Command, Core, Failure};
use crate::choices::{Choices, Series};
use crate::footprint::Part;
use crate::given::{Given, Source};
use crate::ids::{NodeId, RequestId};
use crate::message::Note;
use crate::relay::push_with;
use crate::time::{FOREVER, Now, Span};

/// A task's process. It is all that a model may use: real time, threads, statics and other sources
/// of randomness would make runs differ.
#[derive(Clone)]
pub struct Host {
    pub(super) core: Rc<Core>,
    by: Option<RequestId>,
}

impl Host {
    pub(super) fn new(core: Rc<Core>, by: Option<RequestId>) -> Host {
        Host { core, by }
    }

    /// Which process this is. Once code has asked, exhaustive search no longer takes processes to be
    /// interchangeable.
    pub fn node(&self) -> NodeId {
        if let Some(search) = &self.core.state.borrow().searched {
            search.told_apart.set(true);
        }
        self.core.node
    }

    /// How many times this process has restarted.
    pub fn life(&self) -> u32 {
        self.core.state.borrow().life
    }

    /// The request that this handle works for.
    pub fn request(&self) -> Option<RequestId> {
        self.by
    }

    /// A handle for doing a request's work elsewhere, as a queue's consumer does.
    pub fn on_behalf_of(&self, request: RequestId) -> Host {
        Host::new(self.core.clone(), Some(request))
    }

    /// Begins work that is a request in its own right, as a consumer's delivery or a job's firing is:
    /// it has a letter in stories, can own locks and meet faults, and the run waits for it. The handle
    /// that this returns must call [`Host::end_request`].
    pub fn begin_request(&self) -> Host {
        let begun = &mut self.core.choices.borrow_mut().requests_begun;
        let request = RequestId(self.core.options.requests + *begun);
        *begun += 1;
        let mut state = self.core.state.borrow_mut();
        if let Some(search) = &state.searched {
            search.footprint.of(None).write(Part::RequestCount);
        }
        state.learn(request);
        state.commands.push(Command::Began(request));
        self.on_behalf_of(request)
    }

    /// Ends what [`Host::begin_request`] began.
    pub fn end_request(&self) {
        let own = self.by.filter(|by| by.0 >= self.core.options.requests);
        let request = own.expect("only a request that a process began is ended by hand");
        let mut state = self.core.state.borrow_mut();
        state.commands.push(Command::Ended(request));
    }

    /// This node's clocks.
    pub fn now(&self) -> Now {
        let mut state = self.core.state.borrow_mut();
        let now = state.now;
        state.parts().read(Part::Wall);
        crate::watch::ask_the_time();
        state.learn(now);
        now
    }

    /// Hands this request a `value`, or else the one that it [was given](Given) in an earlier run.
    pub fn give(&self, source: Source, value: u64) -> u64 {
        let supplied = self.core.choices.borrow_mut().supply.take(source);
        let value = supplied.unwrap_or(value);
        if let Some(to) = self.by {
            self.note(Given { to, source, value });
        }
        value
    }

    /// From now on, whoever in the run asks at one of these sources gets the next of its values.
    pub fn supply(&self, values: impl IntoIterator<Item = (Source, u64)>) {
        self.core.choices.borrow_mut().supply.values = values.into_iter().collect();
    }

    #[inline]
    fn timer(&self, kind: Kind, after: Duration) -> Waiting<'_> {
        let mut state = self.core.state.borrow_mut();
        let ticket = state.begin(kind, self.by);
        push_with(&mut state.commands, || Command::Timer { ticket, after });
        Waiting::new(&self.core, ticket)
    }

    /// Sleeps on the monotonic clock.
    pub async fn sleep(&self, duration: Duration) -> Result<(), Failure> {
        self.timer(Kind::Sleep, duration).await.map(drop)
    }

    /// As [`Host::sleep`], between the tries of a spin lock that has `left` of its wait. It is a hint to
    /// sampling that the next try fails as the last did, unless a server makes a note or a fault strikes
    /// or heals. A wrong hint can hide a violation.
    pub async fn sleep_to_retry(&self, pause: Duration, left: Duration) -> Result<(), Failure> {
        let timer = self.timer(Kind::Sleep, pause);
        timer.before(Retry { pause, left }).await.map(drop)
    }

    /// A place with no wait of its own where the thread may be held up, so that others get ahead.
    pub async fn hold_up(&self) -> Result<(), Failure> {
        match self.draw("held up", Choices::hold_up) {
            Some(duration) => self.sleep(duration).await,
            None => Ok(()),
        }
    }

    /// Gives `work` up, by dropping it, if it has not ended within `limit`. What is left of
    /// [`FOREVER`](crate::FOREVER) sets no timer.
    pub async fn timeout<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let mut work = pin!(work);
        let mut timer = None;
        poll_fn(|cx| {
            if let Poll::Ready(result) = work.as_mut().poll(cx) {
                return Poll::Ready(result);
            }
            if limit > FOREVER / 2 {
                return Poll::Pending;
            }
            let timer = timer.get_or_insert_with(|| self.timer(Kind::Limit, limit));
            Pin::new(timer).poll(cx).map(|_| Err(Failure::TimedOut))
        })
        .await
    }

    /// A place inside the work where `slow` can hold the request and `throw` can fail it.
    /// Faults are spread evenly over the shapes of such places, as over those of messages.
    pub fn point(&self, shape: u32) -> impl Future<Output = Result<(), Failure>> {
        self.stop_at(shape, false)
    }

    /// As [`Host::point`], in code that cleans up after the work. `throw` stands for the work's
    /// failure, and does not strike here.
    pub fn clean_up_point(&self, shape: u32) -> impl Future<Output = Result<(), Failure>> {
        self.stop_at(shape, true)
    }

    async fn stop_at(&self, shape: u32, is_clean_up: bool) -> Result<(), Failure> {
        let (Some(by), true) = (self.by, self.core.options.points) else {
            return Ok(());
        };
        let ticket = {
            let mut state = self.core.state.borrow_mut();
            let ticket = state.begin(Kind::Point, self.by);
            state.commands.push(Command::Point {
                ticket,
                by,
                shape,
                is_clean_up,
            });
            ticket
        };
        Waiting::new(&self.core, ticket).await.map(drop)
    }

    /// Runs `job` beside the calling task. It goes on after the request has ended.
    pub fn spawn(&self, job: impl Future<Output = ()> + 'static) {
        let mut state = self.core.state.borrow_mut();
        let family = state.running.family;
        state.spawn(Box::pin(job), family, None);
    }

    /// Starts a background task that belongs to the process and to no request. It can take nothing
    /// from its caller but `argument`, which lets exhaustive search treat the two as independent.
    pub fn daemon<A: Hash, F>(&self, body: fn(Host, A) -> F, argument: A)
    where
        F: Future<Output = ()> + 'static,
    {
        let family = {
            let mut state = self.core.state.borrow_mut();
            state.families.found((TypeId::of::<F>(), &argument))
        };
        let job = Box::pin(body(Host::new(self.core.clone(), None), argument));
        self.core.state.borrow_mut().spawn(job, family, None);
    }

    fn draw<T: Hash>(
        &self,
        label: &'static str,
        draw: impl FnOnce(&mut Choices, Series) -> T,
    ) -> T {
        let node = Series::NODES + u32::from(self.core.node.0);
        let series = Series::new(label, self.by.map_or(node, |request| request.0));
        let drawn = draw(&mut self.core.choices.borrow_mut(), series);
        self.core.state.borrow_mut().learn(&drawn);
        drawn
    }

    /// One of `0..count`, all equally likely. Exhaustive search tries each.
    pub fn random(&self, label: &'static str, count: usize) -> usize {
        self.draw(label, |choices, series| choices.draw_value(series, count))
    }

    /// A duration that matters, such as how long work takes. Exhaustive search tries both ends.
    pub fn within(&self, label: &'static str, span: Span) -> Duration {
        self.draw(label, |choices, series| choices.within(series, span))
    }

    /// Noise, such as a backoff's random part. Exhaustive search takes the least.
    pub fn jitter(&self, label: &'static str, span: Span) -> Duration {
        self.draw(label, |choices, series| choices.jitter(series, span))
    }

    /// Tells the checkers and the story.
    pub fn note(&self, note: impl Note) {
        let mut state = self.core.state.borrow_mut();
        let (by, note) = (self.by, Box::new(note));
        push_with(&mut state.commands, || Command::Note { by, note });
    }

    /// Says that background work has got further. Without it, a run in which no request is left
    /// ends once its longest deadline has passed twice over.
    pub fn progress(&self) {
        let mut state = self.core.state.borrow_mut();
        state.commands.push(Command::Progress);
    }
}

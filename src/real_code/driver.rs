//! Keeps one request's code in step with the simulator: it carries out what the code does, and
//! gives it replies and the passing of time.

use std::future::poll_fn;
use std::hash::BuildHasher;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::channel::oneshot;
use locklab_models::servers::redis::{Redis, Reply};
use locklab_models::{App, Error, Workload};
use locklab_sim::{Addr, Failure, Host, Mono, Semaphore, Span, Spoken, shape_of};
use rustc_hash::FxBuildHasher;

use super::dry_run::DryRun;
use super::execution::{Advance, Input};
use super::link::Link;
use super::mailbox::{Output, Problem};
use super::panics::Panicked;
use super::phases::Phases;
use super::replay::{Replayable, Subject};
use super::request::Identity;

/// `cancel` can strike only where the simulator sees the code wait, so it is shown each `.await` on a
/// timer. A loop that only sleeps would use up a run's steps, so it is shown only so many in a row.
const SILENT_AWAITS_MAX: u32 = 100;

/// The user's code as a workload.
pub(super) struct Bridge {
    pub subject: Subject,
    pub dry_run: Arc<DryRun>,
    /// The main Redis, and then the masters.
    pub servers: Vec<String>,
    /// What a critical section takes, besides the code in it.
    pub work: Span,
    /// A reply that meets no fault comes within this time.
    pub round_trip: Duration,
}

/// A section at whose door `slow` or `throw` may strike.
type Door = Pin<Box<dyn Future<Output = Result<Input, Failure>>>>;

struct Driver {
    host: Host,
    code: Replayable,
    dry_run: Arc<DryRun>,
    servers: Vec<Addr<Redis>>,
    round_trip: Duration,
    work: Span,
    began: Mono,
    /// `None` once closed or reset.
    links: Vec<Option<Link>>,
    doors: Vec<Door>,
    phases: Phases,
    has_entered: bool,
    /// The steps since the code last did anything.
    silent_steps: u32,
    /// Whether any of its connections has been.
    was_reset: bool,
    cancellation: Option<oneshot::Receiver<()>>,
    /// The fault that has dropped the closure's future.
    failure: Option<Failure>,
    /// `None` once the closure has ended.
    caller: Option<(oneshot::Sender<Result<(), Error>>, Semaphore)>,
}

impl Workload for Bridge {
    /// The driver is a task of its own: a cancelled request's commands are still answered, and the
    /// tasks that it has spawned outlive it.
    async fn serve(&self, app: &App) -> Result<(), Error> {
        let host = app.host();
        let index = host.request().expect("a request is served").0;
        let chance = host.jitter("the code's seed", Span::millis(0, 1000));
        let identity = Identity {
            index,
            seed: FxBuildHasher.hash_one((index, chance)),
            masters: self.servers.len() - 1,
        };
        let (cancel, cancellation) = oneshot::channel();
        let (answer, mut answered) = oneshot::channel();
        let ended = Semaphore::new(host, 0);
        let mut driver = Box::new(Driver {
            host: host.clone(),
            code: Replayable::new(&self.subject, identity),
            dry_run: self.dry_run.clone(),
            servers: self.servers.iter().map(|name| app.server(name)).collect(),
            round_trip: self.round_trip,
            work: self.work,
            began: host.now().mono,
            links: Vec::new(),
            doors: Vec::new(),
            phases: Phases::new(host, &self.dry_run.sections),
            has_entered: false,
            silent_steps: 0,
            was_reset: false,
            cancellation: Some(cancellation),
            failure: None,
            caller: Some((answer, ended)),
        });
        host.spawn(async move {
            if let Err(Problem(problem)) = driver.run().await {
                let problem = format!(
                    "your code cannot be judged: {problem}. See \"What locklab cannot control\" in docs/reference/rust.md"
                );
                // The search makes this its reason for being undecided. Nothing is printed here.
                std::panic::resume_unwind(Box::new(problem));
            }
        });
        if ended.acquire(host).await.is_err() {
            let _unless_it_has_ended = cancel.send(());
            ended.acquire_uninterruptibly(host).await;
        }
        let answer = answered.try_recv().ok().flatten();
        answer.expect("the driver answers before it says so")
    }
}

impl Driver {
    async fn run(&mut self) -> Result<(), Problem> {
        if let Some(problem) = &self.dry_run.problem {
            return Err(problem.clone());
        }
        let mut outputs = self.deliver(Input::Nothing, false)?;
        loop {
            self.silent_steps += 1;
            for output in outputs {
                self.silent_steps = 0;
                self.carry_out(output)?;
            }
            if !self.code.has_tasks() {
                return Ok(());
            }
            outputs = self.next_outputs().await?;
        }
    }

    /// Waits for whichever comes first: an input, or the code's next timer.
    async fn next_outputs(&mut self) -> Result<Vec<Output>, Problem> {
        // Running ahead would be undone for nearly every reply, so a prompt one is awaited first.
        let mut links = self.links.iter().flatten();
        if links.any(Link::awaits_a_reply) || !self.doors.is_empty() {
            let due = self.now() + self.round_trip;
            if let Some(input) = self.input_by(Some(due)).await {
                return self.deliver(input, self.now() > due + self.round_trip);
            }
        }
        let step = match self.silent_steps {
            ..SILENT_AWAITS_MAX => Advance::NextAwait,
            _ => Advance::RunAhead,
        };
        let outputs = self.code.take(step)?;
        let due = self.code.now();
        let input = self.input_by(due).await;
        let was_paused = due.is_some_and(|due| self.now() > due + self.round_trip);
        if input.is_none() && !was_paused {
            return Ok(outputs);
        }
        self.code.rewind()?;
        self.deliver(input.unwrap_or(Input::Nothing), was_paused)
    }

    /// The time since the request began.
    fn now(&self) -> Duration {
        self.host.now().mono - self.began
    }

    fn deliver(&mut self, input: Input, was_paused: bool) -> Result<Vec<Output>, Problem> {
        check_replies(&input)?;
        let at = self.now();
        let precedes_timers = match input {
            // It strikes just before a timer, which would otherwise end the wait that it is aimed at.
            Input::Cancel => true,
            // After a pause, a reply and its time-out are both due, and the kernel has picked the reply.
            Input::Replies { .. } => was_paused,
            _ => false,
        };
        if precedes_timers {
            return self.code.take(Advance::DeliverFirst { at, input });
        }
        self.code.take(Advance::Deliver { at, input })
    }

    async fn input_by(&mut self, due: Option<Duration>) -> Option<Input> {
        let (host, left) = (
            self.host.clone(),
            due.map(|due| due.saturating_sub(self.now())),
        );
        let input = poll_fn(|cx| self.poll_input(cx).map(Ok));
        match left {
            Some(left) => host.timeout(left, input).await.ok(),
            None => input.await.ok(),
        }
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Input> {
        if let Some(cancellation) = &mut self.cancellation
            && let Poll::Ready(cancelled) = Pin::new(cancellation).poll(cx)
        {
            self.cancellation = None;
            if cancelled.is_ok() {
                return Poll::Ready(self.drop_the_closure(Failure::Interrupted));
            }
        }
        for nth in 0..self.doors.len() {
            if let Poll::Ready(let_in) = self.doors[nth].as_mut().poll(cx) {
                drop(self.doors.remove(nth));
                return Poll::Ready(let_in.unwrap_or_else(|fault| self.drop_the_closure(fault)));
            }
        }
        for (conn, slot) in self.links.iter_mut().enumerate() {
            match slot.as_mut().map(|link| link.poll(&self.host, cx)) {
                Some(Poll::Ready(Ok(replies))) => {
                    return Poll::Ready(Input::Replies { conn, replies });
                }
                Some(Poll::Ready(Err(_))) => {
                    (*slot, self.was_reset) = (None, true);
                    return Poll::Ready(Input::Reset { conn });
                }
                Some(Poll::Pending) | None => {}
            }
        }
        Poll::Pending
    }

    fn drop_the_closure(&mut self, fault: Failure) -> Input {
        self.failure = Some(fault);
        Input::Cancel
    }

    fn carry_out(&mut self, output: Output) -> Result<(), Problem> {
        let host = &self.host;
        match output {
            Output::Connect { server } => {
                self.links
                    .push(Some(Link::open(host, self.servers[server])));
            }
            Output::Send { conn, words } => {
                self.check_the_clock()?;
                let Some(link) = &mut self.links[conn] else {
                    return Ok(());
                };
                let call = link.session.route(words)?;
                if let (Some((command, _)), Some(_)) = (&call, &self.caller) {
                    self.phases.sends(command);
                }
                link.send(host, call);
            }
            Output::Close { conn } => {
                if let Some(link) = self.links[conn].take() {
                    link.close(host);
                }
            }
            Output::Enter { section, name } => {
                if self.dry_run.sections.is_empty() {
                    return Err(Problem(format!(
                        "it enters the section {name}, but none of the first requests does when it runs alone"
                    )));
                }
                self.has_entered = true;
                self.phases.enters(&name);
                let (host, work) = (host.clone(), host.within("work", self.work));
                self.doors.push(Box::pin(async move {
                    host.point(shape_of("a critical section")).await?;
                    Ok(Input::LetIn { section, work })
                }));
            }
            Output::Leave { name } => self.phases.leaves(&name),
            Output::End(result) => {
                self.phases.ends(self.failure.is_some() || self.was_reset);
                let error = |message| self.failure.map_or(Error::Other(message), Error::Host);
                if let Some((answer, ended)) = self.caller.take() {
                    let _the_request_waits_for_it = answer.send(result.map_err(error));
                    ended.release(host);
                }
            }
            Output::Panic(message) => host.note(Panicked(message)),
            Output::Problem(problem) => return Err(problem),
        }
        Ok(())
    }

    /// Real time hardly passes in a run, so code that waits by the real clock would wait too long.
    fn check_the_clock(&self) -> Result<(), Problem> {
        match self.dry_run.reads_real_clock_after {
            Some(limit) if !self.has_entered && self.now() >= limit => Err(Problem(format!(
                "after waiting {} for a lock it acts on the real clock. Use tokio::time::Instant in place of std::time::Instant",
                Spoken(limit)
            ))),
            _ => Ok(()),
        }
    }
}

/// A script that ran away, or needed what the model lacks, has no true reply.
fn check_replies(input: &Input) -> Result<(), Problem> {
    if let Input::Replies { replies, .. } = input
        && let Some(reason) = replies.iter().find_map(Reply::beyond_the_model)
    {
        return Err(Problem(reason.to_owned()));
    }
    Ok(())
}

//! One request's code on a tokio runtime of its own, which moves only when it is told to.

use std::cell::Cell;
use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use locklab_models::servers::redis::Reply;
use smol_str::{SmolStr, ToSmolStr};
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::mailbox::{Mailbox, Output, Problem};
use super::request::{Identity, Request};
use super::{panics, resp};

/// No timer that is further off will ever fire.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);
/// Running ahead stops after so many timers, even if none has had an effect.
const SKIPS_MAX: u32 = 1000;
/// Code that is polled so often within one step is in a loop that waits for nothing.
const POLLS_MAX: u32 = 100_000;

pub(super) type Body = Pin<Box<dyn Future<Output = Result<(), Box<dyn Error>>>>>;
pub(super) type Code = Arc<dyn Fn(Request) -> Body + Send + Sync>;

/// Something that happens to the code.
#[derive(Clone)]
pub(super) enum Input {
    Nothing,
    Replies {
        conn: usize,
        replies: Vec<Reply>,
    },
    Reset {
        conn: usize,
    },
    LetIn {
        section: usize,
        work: Duration,
    },
    /// The closure's future is dropped.
    Cancel,
}

/// Times count from the request's start.
#[derive(Clone)]
pub(super) enum Advance {
    /// The clock jumps to `at`, the timers that were due fire, and then the input comes.
    Deliver { at: Duration, input: Input },
    /// The same, but the code sees the input before those timers, as it may after a pause.
    DeliverFirst { at: Duration, input: Input },
    /// With no input, the clock goes from timer to timer until the code does something.
    RunAhead,
    /// The same, but it also stops once the closure has moved on from its `.await`.
    NextAwait,
}

pub(super) struct Execution {
    /// `None` only while it is dropped.
    runtime: Option<LocalRuntime>,
    mailbox: Mailbox,
    main: AbortHandle,
    polls: Rc<Cell<u32>>,
    began: Instant,
    /// The code's clock, or `None` if it has run ahead and found no timer.
    pub now: Option<Duration>,
}

impl Execution {
    pub fn new(code: &Code, identity: Identity) -> Execution {
        let mailbox = Mailbox::default();
        let (parking, spawning) = (mailbox.clone(), mailbox.clone());
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .on_thread_park(move || stop_unless_running_ahead(&parking))
            .thread_name_fn(move || {
                spawning.complain("it starts a thread, as spawn_blocking and tokio::fs do");
                "locklab".to_owned()
            })
            .build_local(LocalOptions::default())
            .expect("a runtime without I/O asks nothing of the system");
        let request = Request {
            mailbox: mailbox.clone(),
            identity,
        };
        let polls = Rc::new(Cell::new(0));
        let main = runtime.spawn_local(serve(code.clone(), request, polls.clone()));
        let began = {
            let _inside = runtime.enter();
            Instant::now()
        };
        Execution {
            runtime: Some(runtime),
            mailbox,
            main: main.abort_handle(),
            polls,
            began,
            now: Some(Duration::ZERO),
        }
    }

    fn runtime(&self) -> &LocalRuntime {
        self.runtime.as_ref().expect("it is not being dropped")
    }

    pub fn has_tasks(&self) -> bool {
        self.runtime().metrics().num_alive_tasks() > 0
    }

    /// Returns what the code does in this step. `rewrite` is as for [`resp::write_reply`].
    pub fn take(
        &mut self,
        step: &Advance,
        mut rewrite: impl FnMut(&[u8]) -> Option<Vec<u8>>,
    ) -> Vec<Output> {
        self.polls.set(0);
        let mut now = None;
        let panics = panics::collect(|| {
            now = self.runtime().block_on(self.run(step, &mut rewrite));
        });
        self.now = now;
        let of_panic = |message: String| {
            if message.contains("IO is disabled") {
                let problem = "it opens a real socket: give it a connection from the Request";
                return Output::Problem(Problem(problem.to_owned()));
            }
            Output::Panic(message)
        };
        let mut outputs = std::mem::take(&mut self.mailbox.open().outputs);
        outputs.splice(..0, panics.into_iter().map(of_panic));
        outputs
    }

    async fn run(
        &self,
        step: &Advance,
        rewrite: &mut impl FnMut(&[u8]) -> Option<Vec<u8>>,
    ) -> Option<Duration> {
        match step {
            Advance::Deliver { at, input } => {
                if self.advance_to(*at).await {
                    self.until_idle(0).await;
                }
                self.feed(input, rewrite);
                self.until_idle(0).await;
            }
            Advance::DeliverFirst { at, input } => {
                self.feed(input, rewrite);
                self.advance_to(*at).await;
                self.until_idle(0).await;
            }
            Advance::RunAhead | Advance::NextAwait => {
                self.mailbox.open().stops_at_await = matches!(step, Advance::NextAwait);
                let until_output = self.until_idle(SKIPS_MAX);
                tokio::time::timeout(NEVER, until_output).await.ok()?;
            }
        }
        Some(self.began.elapsed())
    }

    /// Returns whether the clock has moved.
    async fn advance_to(&self, at: Duration) -> bool {
        let gap = at.saturating_sub(self.began.elapsed());
        if !gap.is_zero() {
            tokio::time::advance(gap).await;
        }
        !gap.is_zero()
    }

    async fn until_idle(&self, skips: u32) {
        let mut is_waiting = false;
        poll_fn(|cx| {
            let mut contents = self.mailbox.open();
            if !std::mem::replace(&mut is_waiting, true) {
                (contents.idler, contents.skips) = (Some(cx.waker().clone()), skips);
            }
            match contents.idler {
                Some(_) => Poll::Pending,
                None => Poll::Ready(()),
            }
        })
        .await;
    }

    fn feed(&self, input: &Input, rewrite: &mut impl FnMut(&[u8]) -> Option<Vec<u8>>) {
        let mut contents = self.mailbox.open();
        let inbox = match input {
            Input::Nothing => return,
            Input::Cancel => return self.main.abort(),
            Input::LetIn { section, work } => {
                let door = contents.doors[*section].take();
                let _unless_it_has_left = door.map(|door| door.send(*work));
                return;
            }
            Input::Reset { conn } => {
                contents.inboxes[*conn].is_reset = true;
                &mut contents.inboxes[*conn]
            }
            Input::Replies { conn, replies } => {
                for reply in replies {
                    resp::write_reply(reply, rewrite, &mut contents.inboxes[*conn].bytes);
                }
                &mut contents.inboxes[*conn]
            }
        };
        if let Some(reader) = inbox.reader.take() {
            reader.wake();
        }
    }
}

/// A crash runs no destructors, so nothing that they do here counts.
impl Drop for Execution {
    fn drop(&mut self) {
        let runtime = self.runtime.take();
        panics::collect(|| drop(runtime));
    }
}

/// tokio calls this when all tasks wait. Unless one is woken, it then skips to its next timer.
fn stop_unless_running_ahead(mailbox: &Mailbox) {
    let mut contents = mailbox.open();
    if contents.skips > 0 && contents.outputs.is_empty() {
        contents.skips -= 1;
    } else if let Some(idler) = contents.idler.take() {
        idler.wake();
    }
}

async fn serve(code: Code, request: Request, polls: Rc<Cell<u32>>) {
    let mut end = End(request.mailbox.clone(), Err(SmolStr::new_static("panic")));
    let mut body = code(request);
    let result = poll_fn(|cx| {
        if polls.replace(polls.get() + 1) == POLLS_MAX {
            let problem = "it is in a loop that waits for nothing, so simulated time cannot pass";
            end.0.complain(problem);
            return Poll::Ready(Ok(()));
        }
        end.0.closure_moves();
        body.as_mut().poll(cx)
    });
    let result = result.await;
    end.1 = result.map_err(|error| error.to_smolstr());
}

/// Reports the closure's end, after the destructors of all that it held.
struct End(Mailbox, Result<(), SmolStr>);

impl Drop for End {
    fn drop(&mut self) {
        self.0.post(Output::End(self.1.clone()));
    }
}

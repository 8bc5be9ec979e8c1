//! What passes between the user's code, inside tokio, and locklab, outside it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use locklab_models::servers::redis::Word;
use smol_str::SmolStr;
use tokio::sync::oneshot;

/// Why a run proves nothing about the code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Problem(pub String);

/// Something that the code has done. A request numbers its connections from 0.
#[derive(Debug)]
pub(super) enum Output {
    /// Server 0 is the main Redis, and the masters follow.
    Connect {
        server: usize,
    },
    Send {
        conn: usize,
        words: Vec<Word>,
    },
    Close {
        conn: usize,
    },
    /// It is at the door of a critical section, which it numbers like its connections.
    Enter {
        section: usize,
        name: SmolStr,
    },
    Leave {
        name: SmolStr,
    },
    /// The closure has returned, or has been dropped. Tasks that it spawned may go on.
    End(Result<(), SmolStr>),
    Panic(String),
    Problem(Problem),
}

/// The bytes on their way to the code, on one connection.
#[derive(Default)]
pub(super) struct Inbox {
    pub bytes: Vec<u8>,
    pub is_reset: bool,
    pub reader: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Contents {
    pub outputs: Vec<Output>,
    pub inboxes: Vec<Inbox>,
    /// For each critical section, how to let it in and say how long its work takes.
    pub doors: Vec<Option<oneshot::Sender<Duration>>>,
    /// Whom to wake when the runtime has nothing left to do.
    pub idler: Option<Waker>,
    /// How many more times the runtime may skip to its next timer, as long as there is no output.
    pub skips: u32,
    /// Whether the skipping also ends when the closure moves.
    pub stops_at_await: bool,
}

/// It needs a lock only because tokio wants the code's handles to be `Send`.
#[derive(Clone, Default)]
pub(super) struct Mailbox(Arc<Mutex<Contents>>);

impl Mailbox {
    pub fn open(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn post(&self, output: Output) {
        self.open().outputs.push(output);
    }

    pub fn closure_moves(&self) {
        let mut contents = self.open();
        if contents.stops_at_await {
            contents.skips = 0;
        }
    }

    pub fn complain(&self, problem: impl Into<String>) {
        self.post(Output::Problem(Problem(problem.into())));
    }
}

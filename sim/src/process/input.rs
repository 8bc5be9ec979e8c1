//! All that an engine can do to a process.

use std::rc::Rc;

use super::{Failure, Inbound, Process, Ticket};
use crate::ids::{Call, ConnId, RequestId};
use crate::system::Program;

/// `W` names a wait.
#[derive(Clone, Hash)]
pub(crate) enum Input<W = Ticket> {
    Boot,
    Start(RequestId),
    Receive(ConnId, Inbound),
    Resolve(W, Result<(), Failure>),
    Interrupt(RequestId),
    /// Takes the place of a reply that nobody awaits.
    ForgetCall(Call),
    Restart,
}

impl<W> Input<W> {
    /// Whether a task may run because of it.
    #[inline]
    pub fn may_wake(&self) -> bool {
        !matches!(self, Input::ForgetCall(_) | Input::Restart)
    }

    /// `None` if the wait has no such name, because it is over.
    pub fn rename_wait<V>(self, rename: impl FnOnce(W) -> Option<V>) -> Option<Input<V>> {
        Some(match self {
            Input::Boot => Input::Boot,
            Input::Start(request) => Input::Start(request),
            Input::Receive(conn, inbound) => Input::Receive(conn, inbound),
            Input::Resolve(wait, outcome) => Input::Resolve(rename(wait)?, outcome),
            Input::Interrupt(request) => Input::Interrupt(request),
            Input::ForgetCall(call) => Input::ForgetCall(call),
            Input::Restart => Input::Restart,
        })
    }
}

impl Process {
    /// [`Process::run`] must follow.
    #[inline(always)]
    pub(crate) fn take(&mut self, input: Input, program: &Rc<dyn Program>) {
        match input {
            Input::Boot => self.start(None, |host| program.clone().boot(host)),
            Input::Start(request) => {
                self.start(Some(request), |host| Some(program.clone().serve(host)))
            }
            Input::Receive(conn, inbound) => self.receive(conn, inbound),
            Input::Resolve(ticket, outcome) => self.resolve(ticket, outcome),
            Input::Interrupt(request) => self.interrupt(request),
            Input::ForgetCall(call) => self.core.state.borrow_mut().forget_call(call),
            Input::Restart => self.restart(),
        }
    }
}

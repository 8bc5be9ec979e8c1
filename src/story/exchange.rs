//! One call on a server with its reply, and what a reader must be told to understand them.

use std::sync::Arc;

use locklab_models::servers::{mysql, redis};
use locklab_sim::{CallResult, CallRole, CallSummary, ConnId, Message, NodeId, RequestId, Wait};

use super::construct::Construct;
use super::script::Inside;

/// A call, as a story needs it.
#[derive(Clone)]
pub(super) struct Exchange {
    pub server: NodeId,
    pub conn: ConnId,
    /// The call itself, if it is to MySQL or Redis. Only those can be asked again.
    pub message: Option<Arc<dyn Message>>,
    pub call: String,
    pub construct: Option<Construct>,
    /// The commands of the Lua script that it runs, if it does.
    pub inside: Option<Inside>,
    pub role: CallRole,
    pub verb: String,
    pub keys: Vec<String>,
    pub reply: Option<String>,
    /// `None` while it waits.
    pub result: Option<CallResult>,
    /// Of the call and of the reply.
    pub shapes: (u32, u32),
    /// The other request that had the lock which this call was after.
    pub rival: Option<RequestId>,
    /// What it waits for, if it blocked and its server tells.
    pub wait: Option<Wait>,
    /// What a read would have given without its transaction's snapshot, if that differs.
    pub fresher: Option<String>,
    /// Its sender had been stopped, or had ended, when it arrived.
    pub overtaken: bool,
}

fn copy<M: Message + Clone>(message: &dyn Message) -> Option<Arc<dyn Message>> {
    Some(Arc::new(message.downcast::<M>()?.clone()))
}

impl Exchange {
    pub fn new(server: NodeId, conn: ConnId, message: &dyn Message) -> Exchange {
        let CallSummary { role, verb, keys } = message.summary();
        Exchange {
            server,
            conn,
            message: copy::<mysql::Query>(message).or_else(|| copy::<redis::Command>(message)),
            call: message.to_string(),
            construct: Construct::of(message),
            inside: None,
            role,
            verb,
            keys,
            reply: None,
            result: None,
            shapes: (message.shape(), 0),
            rival: None,
            wait: None,
            fresher: None,
            overtaken: false,
        }
    }

    pub fn answer(&mut self, reply: &dyn Message) {
        (self.reply, self.shapes.1) = (Some(reply.to_string()), reply.shape());
        self.result = Some(
            self.message
                .as_ref()
                .map_or(CallResult::Done, |call| call.result(reply)),
        );
    }

    pub fn is_done(&self) -> bool {
        self.result == Some(CallResult::Done)
    }

    pub fn has_failed(&self) -> bool {
        self.result == Some(CallResult::Failed)
    }

    pub fn is_sql(&self) -> bool {
        let message = self.message.as_deref();
        message
            .and_then(|call| call.downcast::<mysql::Query>())
            .is_some()
            && !self.is_effect()
    }

    pub fn is_redis(&self) -> bool {
        let message = self.message.as_deref();
        message.is_some_and(|call| call.downcast::<redis::Command>().is_some())
    }

    pub fn is_effect(&self) -> bool {
        matches!(self.construct, Some(Construct::Effect(_)))
    }

    pub fn ends_a_transaction(&self) -> bool {
        matches!(self.role, CallRole::Commit | CallRole::Rollback)
    }

    /// Whether it is a lock library's script, whose raw reply would need a legend.
    pub fn is_lock_script(&self) -> bool {
        matches!(
            self.role,
            CallRole::Acquire | CallRole::Release | CallRole::Renew
        )
    }

    /// The tables or keys that it reads, or else those that it has changed.
    pub fn touches(&self, reads: bool) -> Vec<&String> {
        let is_own = match self.role {
            CallRole::Read | CallRole::LockingRead => reads,
            CallRole::Write => !reads && self.is_done(),
            _ => false,
        };
        match &self.inside {
            Some(inside) => inside.keys(reads).collect(),
            None => self.keys.iter().filter(|_| is_own).collect(),
        }
    }

    /// Whether both may touch the same data.
    pub fn overlaps(&self, other: &Exchange) -> bool {
        let shares_a_key = self.keys.iter().any(|key| other.keys.contains(key));
        self.server == other.server
            && (shares_a_key || self.keys.is_empty() || other.keys.is_empty())
    }
}

//! A message broker with consumer groups, whose members compete for messages.
//!
//! Delivery is at least once. A message goes back to its group if its consumer's connection ends, or if
//! it is not acknowledged in time; and nothing stops the first consumer from finishing it too.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use locklab_sim::{
    Call, CallResult, CallRole, CallSummary, ConnId, Context, Deadline, Message, Mono, Now,
    RequestId, Server, StateLine, shape_of,
};
use smol_str::SmolStr;

use crate::notes::Remark;
use crate::servers::mysql::Value;

/// Kafka's `max.poll.interval.ms`.
const ACKNOWLEDGE_WITHIN: Duration = Duration::from_secs(300);
/// In one run, beyond one for each request.
pub(crate) const MESSAGES_MAX: u32 = 10_000;

/// A message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    /// Each group that reads this topic gets it.
    pub topic: SmolStr,
    /// By name.
    pub values: Arc<[(SmolStr, Value)]>,
    /// For stories only.
    pub publisher: Option<RequestId>,
}

/// What a client can ask.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// Stores a message.
    Publish(Record),
    /// Answered once this group has a message for the caller.
    Poll(u16),
    /// The connection's last message is done.
    Acknowledge,
}

/// The broker's answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reply {
    /// Done.
    Ok,
    /// To a poll.
    Delivery(Record),
    /// The message has gone back to its group.
    TooLate,
    /// The run has had too many messages.
    Full,
}

#[derive(Clone, Hash)]
struct Group {
    topic: SmolStr,
    ready: VecDeque<Record>,
    polls: Vec<Call>,
}

#[derive(Clone, Hash)]
struct Delivery {
    conn: ConnId,
    group: usize,
    record: Record,
    due: Mono,
}

/// The server behind `publish` steps and consumers.
#[derive(Clone, Hash)]
pub struct Broker {
    groups: Vec<Group>,
    unacknowledged: Vec<Delivery>,
    room: u32,
}

impl Broker {
    /// With one group for each of these topics, which may repeat.
    pub fn new(topics: impl IntoIterator<Item = SmolStr>, requests: u32) -> Broker {
        let group = |topic| Group {
            topic,
            ready: VecDeque::new(),
            polls: Vec::new(),
        };
        Broker {
            groups: topics.into_iter().map(group).collect(),
            unacknowledged: Vec::new(),
            room: MESSAGES_MAX + requests,
        }
    }

    fn dispatch(&mut self, cx: &mut Context<'_, Self>) {
        for (nth, group) in self.groups.iter_mut().enumerate() {
            while !group.polls.is_empty()
                && let Some(record) = group.ready.pop_front()
            {
                let call = group.polls.remove(cx.pick("consumer", group.polls.len()));
                cx.reply(call, Reply::Delivery(record.clone()));
                let due = cx.now().mono + ACKNOWLEDGE_WITHIN;
                self.unacknowledged.push(Delivery {
                    conn: call.conn,
                    group: nth,
                    record,
                    due,
                });
            }
        }
    }

    /// Returns whether there was any such message.
    fn take_back(&mut self, is_lost: impl Fn(&Delivery) -> bool) -> bool {
        let before = self.unacknowledged.len();
        for lost in self
            .unacknowledged
            .extract_if(.., |delivery| is_lost(delivery))
        {
            // One that is never done in time must not go round for ever.
            if let Some(room) = self.room.checked_sub(1) {
                self.groups[lost.group].ready.push_front(lost.record);
                self.room = room;
            }
        }
        self.unacknowledged.len() < before
    }
}

impl Server for Broker {
    type Request = Request;
    type Reply = Reply;

    const IMPARTIAL: bool = true;

    fn handle(&mut self, call: Call, request: Request, cx: &mut Context<'_, Self>) {
        match request {
            Request::Publish(_) if self.room == 0 => cx.reply(call, Reply::Full),
            Request::Publish(record) => {
                self.room -= 1;
                for group in self
                    .groups
                    .iter_mut()
                    .filter(|group| group.topic == record.topic)
                {
                    group.ready.push_back(record.clone());
                }
                cx.reply(call, Reply::Ok);
            }
            Request::Poll(group) => self.groups[usize::from(group)].polls.push(call),
            Request::Acknowledge => {
                let done = self
                    .unacknowledged
                    .extract_if(.., |delivery| delivery.conn == call.conn);
                let reply = if done.count() > 0 {
                    Reply::Ok
                } else {
                    Reply::TooLate
                };
                cx.reply(call, reply);
            }
        }
        self.dispatch(cx);
    }

    fn disconnected(&mut self, conn: ConnId, cx: &mut Context<'_, Self>) {
        for group in &mut self.groups {
            group.polls.retain(|poll| poll.conn != conn);
        }
        if self.take_back(|delivery| delivery.conn == conn) {
            cx.note(Remark(
                "has lost a consumer, and will deliver its message again",
            ));
        }
        self.dispatch(cx);
    }

    fn show(&self, _: Now) -> Vec<StateLine> {
        let ready = self.groups.iter().flat_map(|group| &group.ready);
        let ready =
            ready.map(|record| StateLine::new("waiting for a consumer", record.to_string()));
        let delivered = self.unacknowledged.iter().map(|delivery| {
            StateLine::new(
                "delivered, and not acknowledged",
                delivery.record.to_string(),
            )
        });
        ready.chain(delivered).collect()
    }

    fn has_work(&self) -> bool {
        !self.unacknowledged.is_empty() || self.groups.iter().any(|group| !group.ready.is_empty())
    }

    fn deadline(&self) -> Option<Deadline> {
        self.unacknowledged
            .iter()
            .map(|delivery| delivery.due)
            .min()
            .map(Deadline::Mono)
    }

    fn wake(&mut self, cx: &mut Context<'_, Self>) {
        let now = cx.now().mono;
        if self.take_back(|delivery| delivery.due <= now) {
            cx.note(Remark(
                "has had no acknowledgement for 5 minutes, and will deliver the message again",
            ));
        }
        self.dispatch(cx);
    }
}

impl Message for Request {
    fn shape(&self) -> u32 {
        match self {
            Request::Publish(record) => shape_of(&record.topic),
            Request::Poll(group) => shape_of("poll") ^ u32::from(*group),
            Request::Acknowledge => shape_of("acknowledge"),
        }
    }

    fn summary(&self) -> CallSummary {
        match self {
            Request::Publish(record) => CallSummary {
                keys: vec![record.topic.to_string()],
                ..CallSummary::new(CallRole::Write, "publish")
            },
            Request::Poll(_) => CallSummary::new(CallRole::Receive, "poll"),
            Request::Acknowledge => CallSummary::new(CallRole::Other, "ack"),
        }
    }

    fn result(&self, reply: &dyn Message) -> CallResult {
        match reply.downcast() {
            Some(Reply::TooLate | Reply::Full) => CallResult::Denied,
            _ => CallResult::Done,
        }
    }
}

impl Message for Reply {}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<_> = self
            .values
            .iter()
            .map(|(name, value)| format!("{name} = {value}"))
            .collect();
        write!(f, "{} ({})", self.topic, values.join(", "))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Request::Publish(record) => write!(f, "publish to {record}"),
            Request::Poll(_) => f.write_str("poll"),
            Request::Acknowledge => f.write_str("acknowledge"),
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reply::Ok => f.write_str("ok"),
            Reply::Delivery(record) => record.fmt(f),
            Reply::TooLate => f.write_str("too late"),
            Reply::Full => f.write_str("too many messages"),
        }
    }
}

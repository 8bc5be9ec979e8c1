//! A broker with Kafka's consumer groups, and with as many partitions as there are keys.
//!
//! The messages of one key go to one consumer at a time, in order. Others may go to any consumer, together
//! or apart. Delivery is at least once: what a poll took goes back to its group if the consumer falls
//! silent or is too slow, and nothing stops that consumer from finishing it too.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use locklab_sim::{
    Call, CallResult, CallRole, CallSummary, ConnId, Context, Deadline, Message, Mono, Now,
    RequestId, Server, StateLine, shape_of,
};
use smol_str::SmolStr;

use super::queue::SESSION_TIMEOUT;
use crate::Approximation;
use crate::notes::Remark;
use crate::servers::mysql::Value;

/// Kafka's `max.poll.interval.ms`.
const POLL_INTERVAL_MAX: Duration = Duration::from_secs(300);
/// In Kafka, a message that always takes longer than that goes round for ever.
const OVERRUNS_MAX: u8 = 10;
/// Among so many partitions the next message is chosen. More would only make a long backlog slow.
const CHOICES_MAX: usize = 4;
/// In one run, beyond one for each request.
pub(crate) const MESSAGES_MAX: u32 = 10_000;

/// A message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    /// Each group that reads this topic gets it.
    pub topic: SmolStr,
    /// With none, it may be in any partition.
    pub key: Option<SmolStr>,
    /// By name.
    pub values: Arc<[(SmolStr, Value)]>,
    /// For stories only.
    pub publisher: Option<RequestId>,
}

impl Record {
    /// Its topic and key, within which order is kept.
    pub(crate) fn partition(&self) -> Option<(SmolStr, SmolStr)> {
        Some((self.topic.clone(), self.key.clone()?))
    }
}

/// What a client can ask. A poll's messages are known by the connection that it came on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// Stores a message.
    Publish(Record),
    /// Answered once there are messages for the caller.
    Poll {
        /// The caller's.
        group: u16,
        /// How many it takes at once.
        most: u16,
    },
    /// The process that has this poll's messages is alive.
    Heartbeat(ConnId),
    /// A message has failed. Those before it are done, and the time for the rest begins anew.
    Retry {
        /// Which brought it.
        poll: ConnId,
        /// How many are not done.
        left: u16,
    },
    /// All messages of this poll are done.
    Acknowledge(ConnId),
}

/// The broker's answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reply {
    /// Done.
    Ok,
    /// To a poll.
    Records(Vec<Record>),
    /// The messages have gone back to their group.
    TooLate,
    /// The run has had too many messages.
    Full,
}

/// A message that a group has not finished.
#[derive(Clone, Hash)]
struct Entry {
    record: Record,
    /// How often a consumer has been too slow with it.
    overruns: u8,
}

/// What one poll has taken.
#[derive(Clone, Hash)]
struct Batch {
    poll: ConnId,
    entries: Vec<Entry>,
    is_disconnected: bool,
    heartbeat_due: Mono,
    done_due: Mono,
}

#[derive(Clone, Default, Hash)]
struct Group {
    topic: SmolStr,
    ready: VecDeque<Entry>,
    /// Each with the most that it takes. Any may be answered first, so they are kept in one order.
    polls: Vec<(Call, u16)>,
    batches: Vec<Batch>,
    /// Until then no poll is answered, so that messages gather.
    held_until: Option<Mono>,
    /// The connections whose last poll's messages went back.
    revoked: Vec<ConnId>,
}

impl Group {
    /// The places of the messages that can go next: each is the first of its key, and no consumer has that.
    fn candidates(&self) -> Vec<usize> {
        let taken = self.batches.iter().flat_map(|batch| &batch.entries);
        let mut keys: Vec<_> = taken
            .filter_map(|entry| entry.record.key.as_ref())
            .collect();
        keys.dedup();
        let is_free = |(_, entry): &(usize, &Entry)| match &entry.record.key {
            Some(key) => keys.iter().all(|taken| *taken != key),
            None => true,
        };
        let mut firsts: Vec<(usize, &Entry)> = Vec::new();
        for (nth, entry) in self.ready.iter().enumerate().filter(is_free) {
            let key = &entry.record.key;
            if key.is_none() || firsts.iter().all(|(_, first)| first.record.key != *key) {
                firsts.push((nth, entry));
            }
            if firsts.len() == CHOICES_MAX {
                break;
            }
        }
        firsts.into_iter().map(|(nth, _)| nth).collect()
    }

    /// In the plain case it takes all, the oldest first.
    fn take(&mut self, most: u16, cx: &mut Context<'_, Broker>) -> Vec<Entry> {
        let mut entries = Vec::new();
        while entries.len() < usize::from(most) {
            let candidates = self.candidates();
            let may_stop = usize::from(!entries.is_empty());
            let Some(nth) = candidates.get(cx.pick("partition", candidates.len() + may_stop))
            else {
                break;
            };
            entries.extend(self.ready.remove(*nth));
        }
        entries
    }

    fn dispatch(&mut self, cx: &mut Context<'_, Broker>) {
        while self.held_until.is_none() && !self.polls.is_empty() && !self.candidates().is_empty() {
            let (call, most) = self.polls.remove(cx.pick("consumer", self.polls.len()));
            let (entries, now) = (self.take(most, cx), cx.now().mono);
            let records = entries.iter().map(|entry| entry.record.clone());
            cx.reply(call, Reply::Records(records.collect()));
            self.revoked.retain(|poll| *poll != call.conn);
            self.batches.push(Batch {
                poll: call.conn,
                entries,
                is_disconnected: false,
                heartbeat_due: now + SESSION_TIMEOUT,
                done_due: now + POLL_INTERVAL_MAX,
            });
        }
    }

    /// Returns whether there was any such batch.
    fn take_back(&mut self, is_lost: impl Fn(&Batch) -> bool, is_overrun: bool) -> bool {
        let before = self.batches.len();
        for batch in self.batches.extract_if(.., |batch| is_lost(batch)) {
            self.revoked.push(batch.poll);
            for mut entry in batch.entries.into_iter().rev() {
                entry.overruns += u8::from(is_overrun);
                if entry.overruns < OVERRUNS_MAX {
                    self.ready.push_front(entry);
                }
            }
        }
        self.batches.len() < before
    }
}

/// The server behind `publish` steps and consumers.
#[derive(Clone, Hash)]
pub struct Broker {
    groups: Vec<Group>,
    room: u32,
}

impl Broker {
    /// With one group for each of these topics, which may repeat.
    pub fn new(topics: impl IntoIterator<Item = SmolStr>, requests: u32) -> Broker {
        let group = |topic| Group {
            topic,
            ..Group::default()
        };
        Broker {
            groups: topics.into_iter().map(group).collect(),
            room: MESSAGES_MAX + requests,
        }
    }

    fn publish(&mut self, record: &Record, cx: &mut Context<'_, Self>) {
        self.room -= 1;
        for group in self
            .groups
            .iter_mut()
            .filter(|group| group.topic == record.topic)
        {
            let record = record.clone();
            group.ready.push_back(Entry {
                record,
                overruns: 0,
            });
            if group.held_until.is_none() && !group.polls.is_empty() {
                group.held_until = cx.hold_up("fetch", 2).map(|time| cx.now().mono + time);
            }
        }
    }

    /// Changes what a poll has taken, unless that has gone back.
    fn change(&mut self, poll: ConnId, change: impl FnOnce(&mut Batch)) -> Reply {
        let mut batches = self.groups.iter_mut().flat_map(|group| &mut group.batches);
        batches.find(|batch| batch.poll == poll).map(change);
        for group in &mut self.groups {
            group.batches.retain(|batch| !batch.entries.is_empty());
        }
        match self
            .groups
            .iter()
            .any(|group| group.revoked.contains(&poll))
        {
            true => Reply::TooLate,
            false => Reply::Ok,
        }
    }
}

impl Server for Broker {
    type Request = Request;
    type Reply = Reply;

    const IMPARTIAL: bool = true;

    fn handle(&mut self, call: Call, request: Request, cx: &mut Context<'_, Self>) {
        let now = cx.now().mono;
        let reply = match request {
            Request::Publish(_) if self.room == 0 => Some(Reply::Full),
            Request::Publish(record) => {
                self.publish(&record, cx);
                Some(Reply::Ok)
            }
            Request::Poll { group, most } => {
                // The answer to its last poll was lost, or its process has restarted.
                let is_its =
                    |batch: &Batch| batch.is_disconnected && batch.poll.client == call.conn.client;
                let group = &mut self.groups[usize::from(group)];
                if group.take_back(is_its, false) {
                    cx.note(Remark(
                        "will deliver again what its consumer has not acknowledged",
                    ));
                }
                let place = group
                    .polls
                    .partition_point(|(poll, _)| poll.conn < call.conn);
                group.polls.insert(place, (call, most));
                None
            }
            Request::Heartbeat(poll) => {
                Some(self.change(poll, |batch| batch.heartbeat_due = now + SESSION_TIMEOUT))
            }
            Request::Retry { poll, left } => Some(self.change(poll, |batch| {
                batch
                    .entries
                    .drain(..batch.entries.len().saturating_sub(left.into()));
                batch.done_due = now + POLL_INTERVAL_MAX;
            })),
            Request::Acknowledge(poll) => Some(self.change(poll, |batch| batch.entries.clear())),
        };
        if let Some(reply) = reply {
            cx.reply(call, reply);
        }
        self.groups.iter_mut().for_each(|group| group.dispatch(cx));
    }

    fn disconnected(&mut self, conn: ConnId, _: &mut Context<'_, Self>) {
        for group in &mut self.groups {
            group.polls.retain(|(poll, _)| poll.conn != conn);
        }
        self.change(conn, |batch| batch.is_disconnected = true);
    }

    fn show(&self, _: Now) -> Vec<StateLine> {
        let line = |heading| move |entry: &Entry| StateLine::new(heading, entry.record.to_string());
        let ready = self.groups.iter().flat_map(|group| &group.ready);
        let batches = self.groups.iter().flat_map(|group| &group.batches);
        let delivered = batches.flat_map(|batch| &batch.entries);
        (ready.map(line("waiting for a consumer")))
            .chain(delivered.map(line("delivered, and not acknowledged")))
            .collect()
    }

    fn has_work(&self) -> bool {
        (self.groups.iter()).any(|group| !group.ready.is_empty() || !group.batches.is_empty())
    }

    fn deadline(&self) -> Option<Deadline> {
        let batches = self.groups.iter().flat_map(|group| &group.batches);
        let due = batches.map(|batch| batch.heartbeat_due.min(batch.done_due));
        let held = self.groups.iter().filter_map(|group| group.held_until);
        due.chain(held).min().map(Deadline::Mono)
    }

    fn wake(&mut self, cx: &mut Context<'_, Self>) {
        let now = cx.now().mono;
        for group in &mut self.groups {
            group.held_until.take_if(|until| *until <= now);
            if group.take_back(|batch| batch.heartbeat_due <= now, false) {
                cx.note(Approximation::Heartbeats);
                cx.note(Remark("has heard nothing from a consumer for 45s, and will deliver its messages again"));
            }
            let overdue = group.batches.iter().filter(|batch| batch.done_due <= now);
            let mut overdue = overdue.flat_map(|batch| &batch.entries);
            if overdue.any(|entry| entry.overruns + 1 == OVERRUNS_MAX) {
                cx.note(Approximation::EndlessRedelivery);
            }
            if group.take_back(|batch| batch.done_due <= now, true) {
                cx.note(Remark(
                    "has had no acknowledgement for 5 minutes, and will deliver the messages again",
                ));
            }
            group.dispatch(cx);
        }
    }
}

impl Message for Request {
    fn shape(&self) -> u32 {
        match self {
            Request::Publish(record) => shape_of(&record.topic),
            Request::Poll { group, .. } => shape_of("poll") ^ u32::from(*group),
            Request::Heartbeat(_) => shape_of("heartbeat"),
            Request::Retry { .. } => shape_of("retry"),
            Request::Acknowledge(_) => shape_of("acknowledge"),
        }
    }

    fn summary(&self) -> CallSummary {
        match self {
            Request::Publish(record) => CallSummary {
                keys: vec![record.topic.to_string()],
                ..CallSummary::new(CallRole::Write, "publish")
            },
            Request::Poll { .. } => CallSummary::new(CallRole::Receive, "poll"),
            Request::Heartbeat(_) => CallSummary::new(CallRole::Housekeeping, "heartbeat"),
            Request::Retry { .. } => CallSummary::new(CallRole::Housekeeping, "retry"),
            Request::Acknowledge(_) => CallSummary::new(CallRole::Other, "ack"),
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
        f.write_str(&self.topic)?;
        if !values.is_empty() {
            write!(f, " ({})", values.join(", "))?;
        }
        (self.key.as_ref()).map_or(Ok(()), |key| write!(f, " with the key {key}"))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Request::Publish(record) => write!(f, "publish to {record}"),
            Request::Poll { .. } => f.write_str("poll"),
            Request::Heartbeat(_) => f.write_str("heartbeat"),
            Request::Retry { .. } => f.write_str("poll for the failed message"),
            Request::Acknowledge(_) => f.write_str("acknowledge"),
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reply::Ok => f.write_str("ok"),
            Reply::Records(records) => {
                let records: Vec<_> = records.iter().map(Record::to_string).collect();
                f.write_str(&records.join("; "))
            }
            Reply::TooLate => f.write_str("too late"),
            Reply::Full => f.write_str("too many messages"),
        }
    }
}

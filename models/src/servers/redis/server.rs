//! The server: connections, transactions, WAIT and the passing of time.

use std::time::Duration;

use locklab_sim::{
    Call, ConnId, Context, Deadline, Fault, FaultEffect, Faults, Now, Parts, RequestId, Server,
    StateLine, Wall,
};
use smol_str::format_smolstr;

use super::clients::{Clients, Transaction};
use super::command::{Command, Kind};
use super::commands::scripting::ScriptCache;
use super::commands::{Action, Session};
use super::faults::Eviction;
use super::keyspace::Keyspace;
use super::limits::Work;
use super::replication::{Replication, Undo};
use super::reply::{Answer, Refusal, Reply};
use super::store::{Part, Store, View, millis};
use super::waiting::wait_arguments;
use super::word::Word;
use crate::custody::{Change, Custody};

pub(super) type Cx<'a> = Context<'a, Redis>;

/// A Redis master and its replicas.
#[derive(Clone, Debug, Hash)]
pub struct Redis {
    pub(super) store: Store,
    pub(super) clients: Clients,
    pub(super) replication: Replication,
    pub(super) scripts: ScriptCache,
    pub(super) restart_delay: Duration,
    pub(super) eviction: Eviction,
    pub(super) notes_changes: bool,
    /// Whether a WAIT can find a replica lagging in this run. Settled once, so that many runs
    /// have no stalls, which would crowd out other faults.
    pub(super) replicas_stall: Option<bool>,
    /// The writes of the command under way; empty between commands.
    undo: Undo,
}

impl Redis {
    /// One address, which can fail over to one lagging replica.
    pub fn single() -> Redis {
        Redis::with_replicas(1)
    }

    /// A master with two replicas, either of which can be promoted.
    pub fn sentinel() -> Redis {
        Redis::with_replicas(2)
    }

    /// A master with no replica, as Redlock uses.
    pub fn independent() -> Redis {
        Redis::with_replicas(0)
    }

    fn with_replicas(replicas: usize) -> Redis {
        Redis {
            store: Store::default(),
            clients: Clients::default(),
            replication: Replication::new(replicas),
            scripts: ScriptCache::new(),
            restart_delay: Duration::ZERO,
            eviction: Eviction::Volatile,
            notes_changes: false,
            replicas_stall: None,
            undo: Undo::new(),
        }
    }

    /// After a restart, the server refuses connections for at least this long.
    pub fn with_restart_delay(self, restart_delay: Duration) -> Redis {
        Redis {
            restart_delay,
            ..self
        }
    }

    /// Says which keys the fault `evict` may take.
    pub fn with_eviction(self, eviction: Eviction) -> Redis {
        Redis { eviction, ..self }
    }

    /// How many replicas it has.
    pub fn replicas(&self) -> usize {
        self.replication.replicas
    }

    fn logs_writes(&self, cx: &Cx) -> bool {
        self.replication.lags(cx) || cx.allows(Fault::Restart)
    }

    /// Whether a command will use nothing but its own connection and the [`Part`]s that it names.
    fn is_plain(&self, command: &Command, cx: &Cx) -> bool {
        let stays_apart = match command.session() {
            Some(Session::Subscribe | Session::Unsubscribe) => command.words.len() > 1,
            session => session.is_none() && !command.blocks(),
        };
        stays_apart && !self.clients.are_entangled() && !self.logs_writes(cx)
    }

    pub(super) fn keyspace<'a, 'cx>(
        &'a mut self,
        by: Option<RequestId>,
        cx: &'a mut Cx<'cx>,
    ) -> Keyspace<'a, 'cx> {
        let logged = self.logs_writes(cx);
        Keyspace {
            store: &mut self.store,
            clients: &mut self.clients,
            scripts: &mut self.scripts,
            undo: logged.then_some(&mut self.undo),
            replication: &self.replication,
            work: Work::default(),
            cx,
            by,
        }
    }

    /// Sends the writes made since the last time to the replicas, as one.
    pub(super) fn replicate(&mut self, conn: Option<ConnId>, cx: &Cx) {
        let undo = std::mem::take(&mut self.undo);
        self.replication.record(conn, undo, cx);
    }

    /// Does all that is due by now.
    fn catch_up(&mut self, cx: &mut Cx) {
        self.expire_keys(cx);
        self.unblock(cx);
        self.finish_waits(cx);
    }

    pub(super) fn expire_keys(&mut self, cx: &mut Cx) {
        let now = millis(cx.now().wall);
        while let Some((last, key)) = self.store.expiries().first()
            && *last < now
        {
            let key = key.clone();
            self.store.replace(&key, None);
            self.store.mark_changed();
            self.clients.touch(&key);
            let (name, change) = (key.text(), Change::Expired);
            cx.note(Custody { name, change });
        }
    }

    pub(super) fn serve(&mut self, call: Call, command: Command, cx: &mut Cx) {
        if let Some(backlog) = self.clients.backlog(call.conn) {
            return backlog.push_back((call, command));
        }
        let session = command.session();
        let answer = if let Err(refusal) = self.admit(call.conn, &command, session) {
            Err(self.reject(call.conn, refusal, session))
        } else if let Some(transaction) = self.clients.transactions.get_mut(&call.conn)
            && session.is_none_or(Session::can_be_queued)
        {
            transaction.queued.push(command);
            Ok(Reply::Status("QUEUED".into()))
        } else if session == Some(Session::Wait) {
            match self.begin_wait(call, &command.words[1..], cx) {
                Ok(()) => return,
                Err(refusal) => Err(refusal),
            }
        } else {
            let answer = self.execute(call, &command, cx);
            if answer == Ok(Reply::Nil)
                && let Some(limit) = command.wait_for_data()
            {
                self.replicate(Some(call.conn), cx);
                return self.block(call, command, limit, cx);
            }
            answer
        };
        self.replicate(Some(call.conn), cx);
        cx.reply(call, answer.into());
        self.unblock(cx);
    }

    /// The checks that Redis makes before it runs or queues a command.
    fn admit(
        &self,
        conn: ConnId,
        command: &Command,
        session: Option<Session>,
    ) -> Result<(), Refusal> {
        let mut name = "EVAL";
        if let Kind::Known(spec) = command.kind {
            spec.check_arity(&command.words)?;
            name = spec.name;
        }
        if self.clients.is_subscribed(conn) && !session.is_some_and(Session::suits_a_subscriber) {
            return Err(Refusal(format_smolstr!(
                "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
                name.to_ascii_lowercase()
            )));
        }
        Ok(())
    }

    fn reject(&mut self, conn: ConnId, refusal: Refusal, session: Option<Session>) -> Refusal {
        if session == Some(Session::Exec) {
            self.clients.transactions.remove(&conn);
            self.clients.unwatch(conn);
            return Refusal(format_smolstr!(
                "EXECABORT Transaction discarded because of: {refusal}"
            ));
        }
        if let Some(transaction) = self.clients.transactions.get_mut(&conn) {
            transaction.spoiled = true;
        }
        refusal
    }

    fn execute(&mut self, call: Call, command: &Command, cx: &mut Cx) -> Answer {
        let Some(session) = command.session() else {
            return self.keyspace(call.by, cx).run(command);
        };
        let (conn, args, clients) = (call.conn, &command.words[1..], &mut self.clients);
        let in_transaction = clients.transactions.contains_key(&conn);
        if matches!(session, Session::Subscribe | Session::Unsubscribe) {
            (args.iter()).for_each(|name| cx.parts().write(Part::Subscribers(name)));
        }
        match session {
            Session::Subscribe => args.iter().for_each(|name| clients.subscribe(conn, name)),
            Session::Unsubscribe if args.is_empty() => clients.unsubscribe_all(conn),
            Session::Unsubscribe => args.iter().for_each(|name| clients.unsubscribe(conn, name)),
            Session::Watch if in_transaction => {
                return Err(Refusal::new("ERR WATCH inside MULTI is not allowed"));
            }
            Session::Watch => args.iter().for_each(|key| clients.watch(conn, key)),
            Session::Unwatch => drop(clients.unwatch(conn)),
            Session::Multi if in_transaction => {
                return Err(Refusal::new("ERR MULTI calls can not be nested"));
            }
            Session::Multi => drop(clients.transactions.insert(conn, Transaction::default())),
            Session::Discard => {
                (clients.transactions.remove(&conn))
                    .ok_or(Refusal::new("ERR DISCARD without MULTI"))?;
                clients.unwatch(conn);
            }
            Session::Exec => return self.exec(call, cx),
            Session::Ping => return ping(args, clients.is_subscribed(conn)),
            // Inside a transaction WAIT cannot block.
            Session::Wait => {
                wait_arguments(args)?;
                return Ok(Reply::count(self.replication.count_with_writes_of(conn)));
            }
        }
        Ok(Reply::Ok)
    }

    fn exec(&mut self, call: Call, cx: &mut Cx) -> Answer {
        let transaction = (self.clients.transactions.remove(&call.conn))
            .ok_or(Refusal::new("ERR EXEC without MULTI"))?;
        let disturbed = self.clients.unwatch(call.conn);
        if transaction.spoiled {
            return Err(Refusal::new(
                "EXECABORT Transaction discarded because of previous errors.",
            ));
        }
        if disturbed {
            return Ok(Reply::Nil);
        }
        let replies = (transaction.queued.iter()).map(|next| self.execute(call, next, cx).into());
        Ok(Reply::List(replies.collect()))
    }
}

pub(super) fn ping(args: &[Word], subscribed: bool) -> Answer {
    match args {
        [_, _, ..] => Err(Refusal::arity("PING")),
        _ if subscribed => Ok(Reply::words([
            &"pong".into(),
            args.first().unwrap_or(&"".into()),
        ])),
        [] => Ok(Reply::Status("PONG".into())),
        [echo] => Ok(echo.into()),
    }
}

impl Server for Redis {
    type Request = Command;
    type Reply = Reply;

    const PUNCTUAL: bool = true;
    const IMPARTIAL: bool = true;

    fn handle(&mut self, call: Call, command: Command, cx: &mut Cx) {
        command.insist_on_support();
        if cx.parts().are_recorded() && self.is_plain(&command, cx) {
            cx.parts().are_all();
        }
        self.catch_up(cx);
        self.serve(call, command, cx);
        self.finish_waits(cx);
        self.note_change(cx);
    }

    fn start(&mut self, cx: &mut Cx) {
        self.store.mark_changed();
        self.note_change(cx);
    }

    fn disconnected(&mut self, conn: ConnId, cx: &mut Cx) {
        if !self.clients.are_entangled() && !self.clients.is_subscribed(conn) {
            cx.parts().are_all();
        }
        self.clients.forget(conn);
    }

    fn deadline(&self) -> Option<Deadline> {
        let expiry = self
            .store
            .expiries()
            .first()
            .map(|(last, _)| Wall::from_micros((last.unsigned_abs() + 1).saturating_mul(1000)));
        let deadlines = [expiry, self.clients.next_deadline()];
        deadlines.into_iter().flatten().min().map(Deadline::Wall)
    }

    fn wake(&mut self, cx: &mut Cx) {
        self.catch_up(cx);
        self.note_change(cx);
    }

    fn peek(&self, command: &Command, now: Now) -> Option<Reply> {
        let Kind::Known(spec) = command.kind else {
            return None;
        };
        let Action::Read(read) = spec.action else {
            return None;
        };
        command.check().ok()?;
        let work = Work::default();
        let view = View::new(&self.store, now.wall, Parts::default(), &work);
        let answer =
            (spec.check_arity(&command.words)).and_then(|()| read(view, &command.words[1..]));
        Some(answer.into())
    }

    fn faults(&self) -> Faults {
        match self.replicas() {
            0 => Faults::of(&[Fault::Restart, Fault::Evict]),
            _ => Faults::OF_SERVERS,
        }
    }

    fn strike(&mut self, fault: Fault, cx: &mut Cx) -> FaultEffect {
        self.expire_keys(cx);
        let effect = match fault {
            Fault::Failover if self.replicas() > 0 => self.fail_over(cx),
            Fault::Restart => self.restart(cx),
            Fault::Evict => self.evict(cx),
            _ => FaultEffect::Missed,
        };
        self.note_change(cx);
        effect
    }

    fn show(&self, now: Now) -> Vec<StateLine> {
        let now = millis(now.wall);
        let alive = (self.store.sorted().into_iter()).filter(|(_, entry)| entry.is_alive(now));
        let keys = alive.map(|(key, entry)| {
            let left = entry
                .expires
                .map(|last| Duration::from_millis(last.abs_diff(now)));
            let ttl = if left.is_some() { "" } else { ", no TTL" };
            StateLine {
                left,
                ..StateLine::new("keys", format!("{key} = {}{ttl}", entry.value))
            }
        });
        let channels = (self.clients.channels()).map(|(channel, count)| {
            StateLine::new("subscriptions", format!("{channel}, {count} listening"))
        });
        keys.chain(channels).collect()
    }
}

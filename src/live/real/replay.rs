//! Replays a recorded run on real servers.
//!
//! The model's run sets the order. Each call goes to a real server as the model takes it, and the
//! real reply must be the model's, so the clients do just what they would have done on the real
//! servers. Checkers see only real commits and real data.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::{Duration, Instant};

use locklab_models::DATABASE;
use locklab_models::servers::mysql::{self, Committed, ErrorCode, Query, Value};
use locklab_models::servers::redis::{self, Command, command};
use locklab_properties::Monitor;
use locklab_sim::{
    Call, Choices, ConnId, Event, EventKind, Message, Mono, NodeId, Observer, StateLine, Time, View,
};

use super::servers::{Servers, names_in, ttl_in};
use super::{Error, Live, TICK};
use crate::check::{Counterexample, Replay};
use crate::design::{Design, Engine};

/// InnoDB looks for lock waits that have timed out once a second.
const TIMEOUT_GRACE: Duration = Duration::from_secs(2);

impl Live {
    /// Replays a counterexample of `design`, which is [`Counterexample::design`] unless it has parts
    /// of your own. It is undecided unless the real servers go along until the property breaks.
    pub fn replay(
        &self,
        saved: &Counterexample,
        design: &Design,
    ) -> Result<Replay, crate::base::Error> {
        let on_models = saved.replay_with(design);
        if on_models.divergence.is_some() {
            return Ok(on_models);
        }
        let built = saved.build(design)?;
        self.admit(&built.blueprint)?;
        let refuse = |what: String| {
            Err(crate::base::Error::new(format!(
                "the live engine cannot {what}"
            )))
        };
        if let Some(fault) = saved
            .story
            .faults
            .iter()
            .find(|fault| !self.faults().contains(**fault))
        {
            return refuse(format!(
                "inject the fault {fault}. It has: {}",
                self.faults()
            ));
        }
        if !built
            .properties
            .iter()
            .all(|property| self.can_judge(property))
        {
            return refuse(format!("judge {}", saved.property));
        }
        let mut monitor = built.monitor();
        let servers = Servers::new(
            self,
            &built.blueprint,
            &mut Choices::replaying(&saved.choices),
        )?;
        let mut mirror = Mirror {
            live: self,
            monitor: &mut monitor,
            servers: RefCell::new(servers),
            stop: RefCell::new(None),
            statements: BTreeMap::new(),
            answered: BTreeMap::new(),
            closed: BTreeSet::new(),
            commands: BTreeMap::new(),
            messages: Vec::new(),
        };
        saved.run(&built, &mut mirror);
        let has_broken = mirror.has_broken();
        let divergence = match mirror.stop.into_inner() {
            Some(Stop::Failed(Error::Interrupted)) => Some("the replay was interrupted".into()),
            Some(Stop::Failed(error)) => return Err(error.into()),
            _ if has_broken => None,
            Some(Stop::Diverged(how)) => Some(how),
            None => Some(format!(
                "every reply was the same, but the data does not break {}",
                saved.property
            )),
        };
        Ok(on_models.on(self.name(), divergence))
    }
}

enum Stop {
    Failed(Error),
    Diverged(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

fn diverged(
    call: Call,
    request: &dyn Display,
    really: &dyn Display,
    modelled: &dyn Display,
) -> Stop {
    let whose = call.by.map(|by| format!("{by}'s ")).unwrap_or_default();
    Stop::Diverged(format!(
        "{whose}{request} gave {really} on the real server, and {modelled} in the story"
    ))
}

const NO_REPLY: &str = "no reply yet";

struct Mirror<'a, 'j> {
    live: &'a Live,
    monitor: &'a mut Monitor<'j>,
    servers: RefCell<Servers>,
    stop: RefCell<Option<Stop>>,
    /// The statements that the model has not answered, and those of them that MySQL has.
    statements: BTreeMap<Call, Query>,
    answered: BTreeMap<Call, mysql::Reply>,
    closed: BTreeSet<ConnId>,
    /// What Redis has replied and pushed, and the model has not yet.
    commands: BTreeMap<Call, (Command, Option<redis::Reply>)>,
    messages: Vec<(ConnId, redis::Reply)>,
}

fn mono(at: Time) -> Mono {
    Mono::from_micros(at.as_micros())
}

impl Mirror<'_, '_> {
    fn has_broken(&self) -> bool {
        self.monitor.breaches().any(|breach| breach.is_some())
    }

    fn goes_on(&self) -> bool {
        self.stop.borrow().is_none() && !self.has_broken()
    }

    fn follow(&mut self, event: &Event<'_>, model: &dyn View) -> Result<(), Stop> {
        let (node, now) = (event.node, mono(event.at));
        match event.kind {
            EventKind::Noted(note) if note.downcast::<Committed>().is_some() => {
                return self.settle(model);
            }
            EventKind::Served(call, request) => {
                self.check_nothing_came_early()?;
                let servers = self.servers.get_mut();
                if let Some(query) = request.downcast::<Query>() {
                    servers.send(call, query.clone(), now)?;
                    self.statements.insert(call, query.clone());
                } else if let Some(command) = request.downcast::<Command>() {
                    let reply = servers.call(node, call.conn, command, now)?;
                    self.messages.extend(servers.take_messages(node)?);
                    self.commands.insert(call, (command.clone(), reply));
                }
            }
            EventKind::Disconnected(conn) => {
                self.closed.insert(conn);
                self.servers.get_mut().disconnect(node, conn)?;
            }
            EventKind::Replied(call, reply) => {
                if let Some(reply) = reply.downcast() {
                    self.compare_results(call, reply, model)?;
                } else if let Some(reply) = reply.downcast() {
                    self.compare_replies(node, call, reply, model)?;
                }
            }
            EventKind::Pushed(conn, message) => {
                let same =
                    |(to, real): &(ConnId, _)| *to == conn && message.downcast() == Some(real);
                let at = self.messages.iter().position(same);
                let missing =
                    || Stop::Diverged(format!("the real Redis did not deliver the {message}"));
                self.messages.remove(at.ok_or_else(missing)?);
            }
            _ => {}
        }
        self.tell(event, model);
        match event.kind {
            EventKind::Served(..) | EventKind::Disconnected(_) if node == DATABASE.node() => {
                self.settle(model)
            }
            _ => Ok(()),
        }
    }

    fn tell(&mut self, event: &Event<'_>, model: &dyn View) {
        let (servers, stop) = (&self.servers, &self.stop);
        self.monitor.observe(
            event,
            &RealView {
                servers,
                stop,
                model,
            },
        );
    }

    fn settle(&mut self, model: &dyn View) -> Result<(), Stop> {
        let settled = self.servers.get_mut().settle()?;
        self.answered.extend(settled.replies);
        if let Some(committed) = &settled.committed {
            let (at, node, kind) = (model.now(), DATABASE.node(), EventKind::Noted(committed));
            self.tell(
                &Event {
                    at,
                    node,
                    by: None,
                    kind,
                },
                model,
            );
        }
        Ok(())
    }

    /// A time-out may come early, since real time also passes while locklab works.
    fn check_nothing_came_early(&self) -> Result<(), Stop> {
        let timeouts = [
            mysql::Reply::Error(ErrorCode::LOCK_WAIT_TIMEOUT),
            mysql::Reply::Error(mysql::sqlstate::LOCK_NOT_AVAILABLE),
            mysql::Reply::Error(mysql::sqlstate::QUERY_CANCELED),
            mysql::Reply::of(Value::Int(0)),
        ];
        let mut answered = self.answered.iter();
        if let Some((call, reply)) = answered
            .find(|(call, reply)| !timeouts.contains(reply) && !self.closed.contains(&call.conn))
        {
            return Err(diverged(*call, &self.statements[call], reply, &NO_REPLY));
        }
        match self.messages.first() {
            Some((_, message)) => Err(Stop::Diverged(format!(
                "only the real Redis delivered the {message}"
            ))),
            None => Ok(()),
        }
    }

    fn compare_results(
        &mut self,
        call: Call,
        modelled: &mysql::Reply,
        model: &dyn View,
    ) -> Result<(), Stop> {
        if !self.answered.contains_key(&call) {
            self.servers
                .get_mut()
                .catch_up_with_waits(mono(model.now()))?;
        }
        let start = Instant::now();
        while !self.answered.contains_key(&call) && start.elapsed() < TIMEOUT_GRACE {
            self.live.sleep(TICK / 10)?;
            self.settle(model)?;
        }
        match (self.statements.remove(&call), self.answered.remove(&call)) {
            (Some(query), None) => Err(diverged(call, &query, &NO_REPLY, modelled)),
            (Some(query), Some(real)) if !same_result(&real, modelled) => {
                Err(diverged(call, &query, &real, modelled))
            }
            _ => Ok(()),
        }
    }

    /// The model has answered a command that waited for data, so the real one waits no longer.
    fn end_wait(&mut self, node: NodeId, conn: ConnId) -> Result<(), Error> {
        let servers = self.servers.get_mut();
        servers.time_out(node, conn)?;
        for (conn, reply) in servers.take_late_replies(node)? {
            let mut waiting = self
                .commands
                .iter_mut()
                .filter(|(_, (_, reply))| reply.is_none());
            if let Some((_, (_, slot))) = waiting.find(|(call, _)| call.conn == conn) {
                *slot = Some(reply);
            }
        }
        Ok(())
    }

    fn compare_replies(
        &mut self,
        node: NodeId,
        call: Call,
        modelled: &redis::Reply,
        model: &dyn View,
    ) -> Result<(), Stop> {
        if let Some((_, None)) = self.commands.get(&call) {
            self.end_wait(node, call.conn)?;
        }
        let Some((command, real)) = self.commands.remove(&call) else {
            return Ok(());
        };
        let real = real.ok_or_else(|| diverged(call, &command, &NO_REPLY, modelled))?;
        let (servers, mut ttls) = (self.servers.get_mut(), Vec::new());
        for key in names_in(&command) {
            let left = model.peek_any(node, &command!["PTTL", key]);
            let both = servers
                .ttl(node, key)?
                .zip(left.and_then(|left| ttl_in(left.downcast()?)));
            let expiry =
                both.and_then(|(real, left)| servers.expiry(real, left, mono(model.now())));
            servers.expiries.set(node, key, expiry);
            ttls.extend(both.map(|(real, left)| (real.ttl, left)));
        }
        let both_in_seconds = command.name() == Some("TTL") && !ttls.is_empty();
        if both_in_seconds || command.name() == Some("TIME") || same_reply(&real, modelled, &ttls) {
            return Ok(());
        }
        Err(diverged(call, &command, &real, modelled))
    }
}

/// Equal but for dates, since the real clock shows another day.
fn same_result(real: &mysql::Reply, modelled: &mysql::Reply) -> bool {
    let (mysql::Reply::Rows(real), mysql::Reply::Rows(modelled)) = (real, modelled) else {
        return real == modelled;
    };
    let same =
        |pair| matches!(pair, (&Value::DateTime(_), &Value::DateTime(_))) || pair.0 == pair.1;
    let mut cells = (real.iter().zip(modelled.iter()))
        .flat_map(|(real, modelled)| real.iter().zip(modelled.iter()));
    real.len() == modelled.len() && cells.all(same)
}

/// Equal but for TTLs. `ttls` has those of the command's keys: the real one, read just afterwards,
/// and the model's.
fn same_reply(real: &redis::Reply, modelled: &redis::Reply, ttls: &[(Duration, Duration)]) -> bool {
    if let (redis::Reply::List(real), redis::Reply::List(modelled)) = (real, modelled) {
        let mut pairs = real.iter().zip(modelled);
        return real.len() == modelled.len()
            && pairs.all(|(real, modelled)| same_reply(real, modelled, ttls));
    }
    let tells =
        |(ttl, left): &(_, _)| ttl_in(real) >= Some(*ttl) && ttl_in(modelled) == Some(*left);
    real == modelled || ttls.iter().any(tells)
}

impl Observer for Mirror<'_, '_> {
    fn observe(&mut self, event: &Event<'_>, model: &dyn View) {
        if self.goes_on()
            && let Err(stop) = self.follow(event, model)
        {
            self.stop.get_mut().get_or_insert(stop);
        }
    }

    fn finish(&mut self, model: &dyn View) {
        if self.goes_on() {
            *self.stop.get_mut() = self.check_nothing_came_early().err();
        }
        if self.goes_on() {
            let (servers, stop) = (&self.servers, &self.stop);
            self.monitor.finish(&RealView {
                servers,
                stop,
                model,
            });
        }
    }

    fn wants_traffic(&self) -> bool {
        true
    }
}

struct RealView<'a> {
    servers: &'a RefCell<Servers>,
    stop: &'a RefCell<Option<Stop>>,
    model: &'a dyn View,
}

impl View for RealView<'_> {
    fn now(&self) -> Time {
        self.model.now()
    }

    fn peek_any(&self, node: NodeId, request: &dyn Message) -> Option<Box<dyn Message>> {
        let mut servers = self.servers.borrow_mut();
        let peeked: Result<Option<Box<dyn Message>>, _> = match request.downcast() {
            Some(query) => servers
                .peek_sql(query)
                .map(|reply| Some(Box::new(reply?) as _)),
            None => (servers.peek_redis(node, request.downcast()?, mono(self.now())))
                .map(|reply| Some(Box::new(reply?) as _)),
        };
        peeked
            .map_err(|error| self.stop.replace(Some(error.into())))
            .ok()?
    }

    fn show(&self, node: NodeId) -> Vec<StateLine> {
        self.model.show(node)
    }
}

//! The real servers of one run of a design, taking one call at a time.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use locklab_models::servers::mysql::{self, Committed, Query, SqlServer};
use locklab_models::servers::redis::{self, Command, Redis, Word, command};
use locklab_models::{Blueprint, REDIS};
use locklab_sim::{Call, CallRole, Choices, ConnId, Message, Mono, NodeId};

use super::commits::Commits;
use super::expiries::{Expiries, Expiry, MARGIN, Reading};
use super::sessions::Sessions;
use super::{Error, Keys, Live, TICK};
use crate::live::script::redis::Stage;

/// Redis counts whole milliseconds, and keeps a key through its last.
const ROUNDING: Duration = Duration::from_millis(2);

struct InFlight {
    call: Call,
    query: Query,
    sent: (Mono, Instant),
}

/// What the database has done since it was last asked.
pub(super) struct Settled {
    pub committed: Option<Committed>,
    pub replies: Vec<(Call, mysql::Reply)>,
}

pub(super) struct Servers {
    live: Live,
    conns: Vec<ConnId>,
    database: Box<dyn Sessions>,
    commits: Commits,
    in_flight: BTreeMap<u32, VecDeque<InFlight>>,
    /// Each Redis of the design is a prefix of its own on the one real server.
    keys: BTreeMap<NodeId, Keys>,
    pub expiries: Expiries,
    /// A key that lives longer is a record, and no run waits for it.
    reach: Duration,
}

impl Servers {
    /// Makes the run's first choice, which is of the data that it begins with.
    pub fn new(
        live: &Live,
        blueprint: &Blueprint,
        choices: &mut Choices,
    ) -> Result<Servers, Error> {
        let nodes = (1..blueprint.stack().server_count()).map(NodeId);
        let keys = nodes
            .map(|node| Ok((node, live.keys()?)))
            .collect::<Result<_, Error>>()?;
        let start = blueprint.choose_database(choices);
        let (model, dialect) = (&start.mysql, start.mysql.dialect());
        let setup = (start.statements.iter())
            .flat_map(|script| dialect.split(script))
            .map(|text| {
                dialect
                    .statement(text)
                    .map_err(|error| Error::Refused(error.message))
            })
            .collect::<Result<Vec<_>, _>>()?;
        let database: Box<dyn Sessions> = match model {
            SqlServer::Mysql(_) => Box::new(live.database(&setup)?),
            SqlServer::Postgresql(model) => Box::new(live.postgresql_database(model, &setup)?),
        };
        let mut servers = Servers {
            live: live.clone(),
            conns: Vec::new(),
            commits: Commits::new(model),
            database,
            in_flight: BTreeMap::new(),
            keys,
            expiries: Expiries::default(),
            reach: blueprint.setup.long_delay(),
        };
        if let Some(redis) = blueprint.stack().server::<Redis>(REDIS) {
            servers.set_up(redis.node(), &blueprint.redis_setup)?;
        }
        Ok(servers)
    }

    fn set_up(&mut self, node: NodeId, commands: &[Command]) -> Result<(), Error> {
        for command in commands {
            if let redis::Reply::Error(line) = self.keys_of(node).peek(command)? {
                return Err(Error::Refused(format!("{command} gave {line}")));
            }
            self.follow_ttls(node, command, Mono::default())?;
        }
        Ok(())
    }

    /// Takes note of the TTLs that a command may have set.
    pub fn follow_ttls(&mut self, node: NodeId, command: &Command, now: Mono) -> Result<(), Error> {
        for key in names_in(command) {
            let known = self.expiries.get(node, key);
            let expiry = self.ttl(node, key)?.and_then(|real| match known {
                Some(known) if known.real.could_equal(real) => Some(Expiry { real, ..known }),
                _ => self.expiry(real, real.ttl, now),
            });
            self.expiries.set(node, key, expiry);
        }
        Ok(())
    }

    fn number(&mut self, conn: ConnId) -> u32 {
        let known = self.conns.iter().position(|known| *known == conn);
        known.unwrap_or_else(|| {
            self.conns.push(conn);
            self.conns.len() - 1
        }) as u32
    }

    /// Lets real time pass until `moment`, while the run stands at `now`.
    fn pass_time(&mut self, moment: Option<Instant>, now: Mono) -> Result<(), Error> {
        loop {
            self.give_time_back(now)?;
            match moment.and_then(|moment| moment.checked_duration_since(Instant::now())) {
                Some(left) => self.live.sleep(left.min(TICK))?,
                None => return self.live.go_on(),
            }
        }
    }

    pub fn disconnect(&mut self, node: NodeId, conn: ConnId) -> Result<(), Error> {
        let number = self.number(conn);
        match self.keys.get_mut(&node) {
            Some(keys) => keys.disconnect(number),
            None => self.database.close(number),
        }
    }

    /// Sends a statement. Its reply comes from [`Servers::settle`].
    pub fn send(&mut self, call: Call, query: Query, now: Mono) -> Result<(), Error> {
        self.give_time_back(now)?;
        let number = self.number(call.conn);
        self.database.submit(number, &query)?;
        let sent = (now, Instant::now());
        self.in_flight
            .entry(number)
            .or_default()
            .push_back(InFlight { call, query, sent });
        Ok(())
    }

    /// Waits until each statement has ended or is seen to wait for a lock.
    pub fn settle(&mut self) -> Result<Settled, Error> {
        let mut replies = Vec::new();
        for finished in self.database.finish()? {
            let queue = self.in_flight.get_mut(&finished.session);
            if let Some(InFlight { call, query, .. }) = queue.and_then(VecDeque::pop_front) {
                self.commits.follow(&query, call.by, &finished);
                replies.push((call, finished.reply));
            }
        }
        let committed = self.commits.take(&mut *self.database)?;
        Ok(Settled { committed, replies })
    }

    pub fn any_blocked(&self) -> bool {
        self.in_flight.values().any(|queue| !queue.is_empty())
    }

    /// Lets each blocked statement really wait as long as it has in the run, so that it can time out.
    pub fn catch_up_with_waits(&mut self, now: Mono) -> Result<(), Error> {
        let sent = self
            .in_flight
            .values()
            .flatten()
            .map(|blocked| blocked.sent);
        let moment = sent
            .filter_map(|(at, really)| really.checked_add(now - at))
            .max();
        self.pass_time(moment, now)
    }

    /// A read that locks gets no answer: it would wait for the run, which waits for it.
    pub fn peek_sql(&mut self, query: &Query) -> Result<Option<mysql::Reply>, Error> {
        (query.summary().role == CallRole::Read)
            .then(|| self.database.peek(query))
            .transpose()
    }

    fn keys_at(&mut self, node: NodeId, now: Mono) -> Result<&mut Keys, Error> {
        let moment = self.expiries.release_time(now);
        self.pass_time(moment, now)?;
        Ok(self.keys_of(node))
    }

    fn keys_of(&mut self, node: NodeId) -> &mut Keys {
        self.keys
            .get_mut(&node)
            .expect("commands go only to a Redis")
    }

    /// Runs a command, once the keys that have expired in the run are really gone. One that waits
    /// for data gives none yet, and only [`Servers::time_out`] ends its wait without any.
    pub fn call(
        &mut self,
        node: NodeId,
        conn: ConnId,
        command: &Command,
        now: Mono,
    ) -> Result<Option<redis::Reply>, Error> {
        let number = self.number(conn);
        self.keys_at(node, now)?
            .call(number, &command.without_timeout())
    }

    pub fn time_out(&mut self, node: NodeId, conn: ConnId) -> Result<(), Error> {
        let number = self.number(conn);
        self.keys_of(node).time_out(number)
    }

    /// The replies that blocked commands have had since the last time.
    pub fn take_late_replies(
        &mut self,
        node: NodeId,
    ) -> Result<Vec<(ConnId, redis::Reply)>, Error> {
        let replies = self.keys_of(node).take_late_replies()?.into_iter();
        Ok(replies
            .map(|(number, reply)| (self.conns[number as usize], reply))
            .collect())
    }

    /// The messages that a Redis has published since the last time.
    pub fn take_messages(&mut self, node: NodeId) -> Result<Vec<(ConnId, redis::Reply)>, Error> {
        let messages = self.keys_of(node).take_messages()?.into_iter();
        Ok(messages
            .map(|(number, message)| (self.conns[number as usize], message))
            .collect())
    }

    pub fn peek_redis(
        &mut self,
        node: NodeId,
        command: &Command,
        now: Mono,
    ) -> Result<Option<redis::Reply>, Error> {
        let keys = self.keys_at(node, now)?;
        (command.is_read() && !command.blocks())
            .then(|| keys.peek(command))
            .transpose()
    }

    /// What is really left of a key's TTL.
    pub fn ttl(&mut self, node: NodeId, key: &Word) -> Result<Option<Reading>, Error> {
        let asked = Instant::now();
        let ttl = ttl_in(&self.keys_of(node).peek(&command!["PTTL", key])?);
        Ok(ttl.and_then(|ttl| {
            let alive = asked.checked_add(ttl)?;
            let gone = Instant::now().checked_add(ttl + ROUNDING)?;
            Some(Reading { ttl, alive, gone })
        }))
    }

    /// The expiry of a key that has `left` in the run.
    pub fn expiry(&self, real: Reading, left: Duration, now: Mono) -> Option<Expiry> {
        let due = Mono::from_micros((now.as_millis() + 1) * 1000) + left;
        (real.ttl <= self.reach).then_some(Expiry { due, real })
    }

    /// Keeps locklab's own slowness from ending a lease, which would pass for a flaw of the design.
    fn give_time_back(&mut self, now: Mono) -> Result<(), Error> {
        for (node, key, needs) in self.expiries.running_short(now, Instant::now()) {
            self.keys_of(node)
                .peek(&command!["PEXPIRE", &key, needs.as_millis() as i64])?;
            let real = self.ttl(node, &key)?;
            if real.is_none() && needs > MARGIN {
                return Err(Error::Refused(format!(
                    "{key} expired while one call was under way: these servers are too slow for so short a TTL"
                )));
            }
            let known = self.expiries.get(node, &key);
            let expiry = known
                .zip(real)
                .map(|(known, real)| Expiry { real, ..known });
            self.expiries.set(node, &key, expiry);
        }
        Ok(())
    }
}

/// The TTL in a reply to PTTL, if there is one.
pub(super) fn ttl_in(reply: &redis::Reply) -> Option<Duration> {
    match reply {
        redis::Reply::Int(millis) => u64::try_from(*millis).ok().map(Duration::from_millis),
        _ => None,
    }
}

/// The keys and channels that a command names.
pub(super) fn names_in(command: &Command) -> impl Iterator<Item = &Word> {
    let words = command.words().iter().enumerate();
    words.filter_map(|(at, word)| command.names_at(at).then_some(word))
}

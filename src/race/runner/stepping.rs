//! Lets one call through, and waits until it has its reply or is seen to wait for a lock.

use std::time::{Duration, Instant};

use super::{Runner, Transaction};
use crate::base::Error;
use crate::live::database::has_cycle;
use crate::race::call::{Call, Reply, Role, Server, shape_of_key};
use crate::race::habits::Place;
use crate::race::proxy::{Arrival, Ticket};
use crate::race::schedule::{Exchange, Racer, What};

/// So many more tries than it makes alone show that a request spins. Fewer do if they take long.
const SPINS: usize = 6;
const SPINNING: Duration = Duration::from_millis(1500);
/// How long to wait for a reply before asking the database whether it waits for a lock.
const WAIT_MIN: Duration = Duration::from_millis(1);
const WAIT_MAX: Duration = Duration::from_millis(8);

impl Runner<'_, '_> {
    fn tries(&self, racer: Racer, call: &Call) -> impl Iterator<Item = Instant> {
        let recent = self.requests[racer].recent.iter();
        recent
            .filter(move |(earlier, _)| call.repeats(earlier) && !call.ends_a_transaction())
            .map(|(_, at)| *at)
    }

    /// The place among a racer's held calls of the first that can go. One that only spins cannot: it would
    /// fail again until a rival has moved.
    pub(super) fn next_call(&mut self, racer: Racer) -> Option<usize> {
        for (nth, arrival) in self.requests[racer].held.clone().iter().enumerate() {
            if self.harness.habits.spins.contains(&arrival.call.shape)
                && self.tries(racer, &arrival.call).next().is_some()
            {
                continue;
            }
            loop {
                let Some(ahead) = self.harness.proxy.hub.lock().ahead_of(arrival) else {
                    return Some(nth);
                };
                let has_it = |own: &super::Request| {
                    own.held.iter().any(|own| own.ticket == ahead)
                        || own.replies.iter().any(|own| own.0 == ahead)
                };
                if let Some(owner) = self.requests.iter().position(has_it) {
                    self.harness.habits.shares_a_connection |= owner != racer;
                    break;
                }
                self.free_background();
                self.harness.proxy.hub.lock().free(ahead);
            }
        }
        None
    }

    fn notice_spinning(&mut self, racer: Racer, call: &Call) {
        let (tries, first) = (
            self.tries(racer, call).count(),
            self.tries(racer, call).next(),
        );
        let could_wait = self.has_rivals(racer) || self.run.fault().is_some();
        let alone = self
            .harness
            .habits
            .repeats
            .entry(call.shape.clone())
            .or_default();
        if !could_wait {
            *alone = tries.max(*alone);
        } else if tries >= *alone + SPINS
            || tries > *alone + 1 && first.is_some_and(|at| at.elapsed() > SPINNING)
        {
            self.harness.habits.spins.insert(call.shape.clone());
        }
    }

    /// Runs a racer's next call, and keeps the reply back.
    pub(super) fn call(&mut self, racer: Racer) -> Result<(), Error> {
        let Some(arrival) = self
            .next_call(racer)
            .and_then(|nth| self.requests[racer].held.remove(nth))
        else {
            return Ok(());
        };
        let (call, ticket) = (arrival.call.clone(), arrival.ticket);
        self.notice_spinning(racer, &call);
        if call.server() == Server::Database {
            let open = Transaction {
                owner: racer,
                has_locks: false,
                has_written: false,
            };
            self.transactions.entry(arrival.link).or_insert(open);
        }
        self.harness.proxy.hub.lock().forward(&arrival);
        self.requests[racer].sent.push(arrival);
        self.requests[racer]
            .recent
            .push((call.clone(), Instant::now()));
        // To ask who waits takes longer than most statements, so it is put off where a wait is unlikely.
        let has_locks = |own: &Transaction| own.owner != racer && own.has_locks;
        let may_wait = call.role >= Role::Lock && self.transactions.values().any(has_locks);
        self.settle(Some(ticket), if may_wait { WAIT_MIN } else { WAIT_MAX })?;
        self.tell_who_waits();
        if call.server() == Server::Redis && call.role == Role::Write {
            self.follow_ttls(racer, &call)?;
        }
        // Only what ends a transaction or stands outside one can let a waiter go on.
        let may_release = call.role == Role::Lock && call.names.is_empty()
            || !self.transactions.values().any(|own| own.owner == racer);
        if may_release || call.ends_a_transaction() || self.requests[racer].replies.is_empty() {
            self.settle(None, WAIT_MIN)?;
        }
        Ok(())
    }

    fn tell_who_waits(&mut self) {
        for racer in 0..self.requests.len() {
            for Arrival { ticket, call, .. } in self.requests[racer].sent.clone() {
                if self.known_to_wait.insert(ticket) {
                    self.tell(racer, What::Blocks(call));
                }
            }
        }
    }

    /// Waits until each call that a server has, or only this one, has its reply or waits for a lock.
    fn settle(&mut self, only: Option<Ticket>, mut wait: Duration) -> Result<(), Error> {
        let start = Instant::now();
        while start.elapsed() < self.harness.file.timeout {
            self.harness.go_on()?;
            let sent = |own: &Self| {
                let all = own.requests.iter().flat_map(|request| &request.sent);
                Vec::from_iter(
                    all.filter(|own| only.is_none_or(|only| own.ticket == only))
                        .cloned(),
                )
            };
            if sent(self).is_empty() {
                break;
            } else if self.take_events(wait) {
                continue;
            }
            wait = (2 * wait).min(WAIT_MAX);
            let (sql, redis): (Vec<_>, Vec<_>) = sent(self)
                .into_iter()
                .partition(|own| own.call.server() == Server::Database);
            let waits = match &mut self.harness.stores.database {
                Some(database) if !sql.is_empty() => database.waits()?,
                _ => Default::default(),
            };
            // A cycle is about to be broken by the server.
            let all_wait = sql
                .iter()
                .all(|own| waits.iter().any(|(session, ..)| *session == own.session))
                && !has_cycle(&waits)
                && redis
                    .iter()
                    .all(|own| own.call.blocks && start.elapsed() > Duration::from_millis(20));
            if all_wait && !self.take_events(Duration::ZERO) {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn replied(&mut self, ticket: Ticket, reply: Reply) {
        let found = self
            .requests
            .iter_mut()
            .enumerate()
            .find_map(|(racer, request)| {
                let nth = request.sent.iter().position(|own| own.ticket == ticket)?;
                Some((racer, request.sent.remove(nth)))
            });
        let Some((racer, arrival)) = found else {
            return self.harness.proxy.hub.lock().free(ticket);
        };
        let (call, is_done) = (arrival.call, reply.error.is_none());
        let open = self.transactions.remove(&arrival.link);
        let writes = is_done
            && call.role == Role::Write
            && (reply.changed > 0 || reply.rows.is_some() || call.is_opaque);
        let has_written = writes || open.is_some_and(|own| own.has_written);
        let had_locks = open.is_some_and(|own| own.has_locks);
        if reply.in_transaction {
            let has_locks = had_locks || call.role >= Role::Lock;
            (self.transactions).insert(
                arrival.link,
                Transaction {
                    owner: racer,
                    has_locks,
                    has_written,
                },
            );
        }
        if call.role != Role::Read {
            let may_change = |(earlier, _): &(std::sync::Arc<Call>, _)| {
                earlier.overlaps(&call)
                    || earlier.server() == Server::Database && call.server() == Server::Database
            };
            // Those who spin on one lock do not free each other.
            let is_a_spin = self.harness.habits.spins.contains(&call.shape);
            for (other, request) in self.requests.iter_mut().enumerate() {
                let is_alike = is_a_spin
                    && request
                        .recent
                        .iter()
                        .any(|(earlier, _)| call.repeats(earlier));
                if other != racer && !is_alike && request.recent.iter().any(may_change) {
                    request.recent.clear();
                }
            }
        }
        if reply.is_deadlock() {
            self.tell_who_waits();
        }
        let is_a_retry = self.tries(racer, &call).count() > 1;
        let request = &mut self.requests[racer];
        request.replies.push_back((
            ticket,
            Place::after(request.place.kind, &call, &reply, is_a_retry),
        ));
        let is_visible = is_done && !reply.in_transaction && call.role != Role::Rollback;
        let exchange = Exchange {
            publishes: has_written && is_visible && !self.harness.habits.is_on_a_lease(&call),
            opens: !arrival.continues && reply.in_transaction,
            link: arrival.link,
            chatter: arrival.chatter,
            had_locks,
            call,
            reply,
        };
        self.tell(racer, What::Exchange(exchange));
    }

    /// Takes note of the TTLs that a command has set or removed, and of the messages that it has sent.
    fn follow_ttls(&mut self, racer: Racer, call: &Call) -> Result<(), Error> {
        for key in call
            .keys
            .iter()
            .filter(|key| !self.stage.data.keys.contains_key(key))
        {
            let redis = self
                .harness
                .stores
                .redis
                .as_mut()
                .expect("a command has gone to it");
            match (redis.ttl(key)?, self.expiring.get(key).copied()) {
                (Some(_), None) => self.expiring.extend([(key.clone(), racer)]),
                (None, Some(holder)) => {
                    self.expiring.remove(key);
                    (self.harness.habits.leases)
                        .extend((holder == racer).then(|| shape_of_key(&key.name)));
                }
                _ => continue,
            }
            self.tell(
                racer,
                What::Ttl(key.clone(), self.expiring.contains_key(key)),
            );
        }
        // A message goes out on another connection than the reply, and may be a moment behind it.
        if self
            .harness
            .application
            .instances()
            .any(|instance| !self.silent(instance).is_empty())
        {
            self.poll()?;
        }
        Ok(())
    }
}

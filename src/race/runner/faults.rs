//! Ends a lease, resets a connection or kills an instance.

use std::time::{Duration, Instant};

use super::Runner;
use crate::base::Error;
use crate::race::call::shape_of_key;
use crate::race::data::Key;
use crate::race::schedule::{Action, Racer, What};

/// A watchdog renews a lease before this much of it has passed, and no lease is watched for longer.
const WATCHED_SHARE: f64 = 0.7;
const WATCHED_MAX: Duration = Duration::from_secs(25);

impl Runner<'_, '_> {
    pub(super) fn leases_of(&self, racer: Racer) -> Vec<Key> {
        let is_a_lease = |key: &Key| {
            self.harness
                .habits
                .leases
                .contains(&shape_of_key(&key.name))
        };
        let own = self
            .expiring
            .iter()
            .filter(|(key, holder)| **holder == racer && is_a_lease(key));
        own.map(|(key, _)| key.clone()).collect()
    }

    /// The leases whose holders have ended.
    pub(super) fn orphans(&self) -> Vec<Key> {
        let ended = self
            .order
            .iter()
            .filter(|racer| self.is_done(**racer) && Some(**racer) != self.running);
        ended.flat_map(|racer| self.leases_of(*racer)).collect()
    }

    pub(super) fn expire(&mut self, keys: Vec<Key>) -> Result<(), Error> {
        for key in keys {
            if let Some((redis, holder)) = self
                .harness
                .stores
                .redis
                .as_mut()
                .zip(self.expiring.remove(&key))
            {
                redis.expire(&key)?;
                self.tell(holder, What::Expires(key));
                self.requests
                    .iter_mut()
                    .for_each(|request| request.recent.clear());
                self.poll()?;
            }
        }
        Ok(())
    }

    /// Nothing but waiting shows whether a lease has a watchdog. That is done once for each shape of key.
    fn is_renewed(&mut self, key: &Key) -> Result<bool, Error> {
        let shape = shape_of_key(&key.name);
        if let Some(known) = self.harness.habits.is_renewed.get(&shape) {
            return Ok(*known);
        }
        let ttl = self
            .harness
            .stores
            .redis
            .as_mut()
            .map(|redis| redis.ttl(key))
            .transpose()?
            .flatten();
        let (start, limit) = (
            Instant::now(),
            ttl.unwrap_or_default()
                .mul_f64(WATCHED_SHARE)
                .min(WATCHED_MAX),
        );
        let (running, last, mut is_renewed) = (self.running.take(), self.last.take(), false);
        while !is_renewed && start.elapsed() < limit {
            self.poll()?;
            is_renewed = self
                .background
                .iter()
                .any(|arrival| arrival.call.keys.contains(key));
            self.free_background();
        }
        (self.running, self.last) = (running, last);
        self.harness.habits.is_renewed.insert(shape, is_renewed);
        Ok(is_renewed)
    }

    pub(super) fn strike(&mut self, racer: Racer, action: Action) -> Result<(), Error> {
        let next = self
            .next_call(racer)
            .map(|nth| self.requests[racer].held[nth].clone());
        match (action, next) {
            (Action::Pause | Action::Slow, _) => {
                let mut leases = Vec::new();
                for key in self.leases_of(racer) {
                    if action == Action::Pause || !self.is_renewed(&key)? {
                        leases.push(key);
                    }
                }
                self.tell(racer, What::Struck(action));
                (self.last, self.requests[racer].is_paused) = (None, true);
                self.expire(leases)
            }
            (Action::DropBefore | Action::DropAfter, Some(arrival)) => {
                if action == Action::DropAfter {
                    self.call(racer)?;
                    self.requests[racer].replies.clear();
                }
                self.tell(racer, What::Struck(action));
                self.harness.proxy.hub.lock().cut(arrival.link);
                self.take_events(Duration::ZERO);
                // What it does now is new, and may take as long as its client's back-off.
                self.requests[racer].place.after =
                    Some((format!("{action:?} {}", arrival.call.shape), true, true));
                self.is_one_by_one = true;
                self.listen(racer)
            }
            _ => {
                let instance = self.instance_of(racer);
                self.tell(racer, What::Struck(action));
                // First, so that nothing that is held reaches a server.
                self.harness.proxy.hub.lock().cut_all_of(instance);
                self.harness.application.kill(instance);
                self.is_one_by_one = true;
                while self.run.ends[racer].is_none() {
                    self.poll()?;
                }
                self.take_events(Duration::ZERO);
                self.requests[racer].held.clear();
                Ok(())
            }
        }
    }
}

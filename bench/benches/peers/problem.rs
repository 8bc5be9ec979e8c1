//! A small lock problem, written once for all engines: take a lock on one server, read a count on
//! another, write it back one higher if there is room, and release.

use std::time::Duration;

pub const LEASE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// SET NX PX, with this token.
    Acquire(u8),
    /// Compare and delete.
    Release(u8),
    Read,
    Write(u8),
}

impl Request {
    /// 0 for the lock's server, and 1 for the count's.
    pub fn server(self) -> usize {
        usize::from(matches!(self, Request::Read | Request::Write(_)))
    }
}

/// The state of either server.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Store {
    /// The holder's token, and when its lease ends.
    lock: Option<(u8, Duration)>,
    count: u8,
}

impl Store {
    pub fn apply(&mut self, request: Request, now: Duration) -> u8 {
        self.lock.take_if(|(_, end)| *end <= now);
        match request {
            Request::Acquire(token) => {
                u8::from(self.lock.get_or_insert((token, now + LEASE)).0 == token)
            }
            Request::Release(token) => {
                u8::from(self.lock.take_if(|(held, _)| *held == token).is_some())
            }
            Request::Read => self.count,
            Request::Write(count) => std::mem::replace(&mut self.count, count),
        }
    }
}

/// One request's way to the two servers.
pub trait Client {
    async fn call(&mut self, request: Request) -> u8;

    async fn sleep(&mut self, duration: Duration);
}

#[derive(Clone, Copy)]
pub struct Terms {
    pub capacity: u8,
    pub attempts: u32,
    pub backoff: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fate {
    Admitted,
    Full,
    GaveUp,
}

/// Returns how the request ended, and how many messages it took.
pub async fn contend(mut client: impl Client, token: u8, terms: Terms) -> (Fate, u64) {
    let mut calls = 1;
    while client.call(Request::Acquire(token)).await == 0 {
        if calls == u64::from(terms.attempts) {
            return (Fate::GaveUp, 2 * calls);
        }
        calls += 1;
        if let Some(backoff) = terms.backoff {
            client.sleep(backoff).await;
        }
    }
    let count = client.call(Request::Read).await;
    let mut fate = Fate::Full;
    if count < terms.capacity {
        client.call(Request::Write(count + 1)).await;
        (fate, calls) = (Fate::Admitted, calls + 1);
    }
    client.call(Request::Release(token)).await;
    (fate, 2 * (calls + 2))
}

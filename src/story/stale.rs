//! Finds the stale reads: those whose answer another's write had changed by the time that the
//! reader acted on it.
//!
//! Each read is asked again, of committed data, after every write by somebody else that may bear on it.

use std::collections::BTreeMap;

use locklab_sim::{CallResult, CallRole, ConnId, View};

use super::exchange::Exchange;
use super::trace::TraceEvent;

/// A read, and the writes that it missed. Each is the event that has the call's reply.
#[derive(Clone)]
pub(super) struct StaleRead {
    pub read: usize,
    /// Those of one transaction that bear on it. There is at least one.
    pub writes: Vec<usize>,
    /// The event from which others can see them.
    pub visible: usize,
    /// What the read would give after them. `None` if its own request has changed that since.
    pub fresh: Option<String>,
}

#[derive(Default)]
pub(super) struct StaleReads {
    /// The writes of each open one.
    transactions: BTreeMap<ConnId, Vec<usize>>,
    /// Each write that others can see, with the event from which they can.
    pub published: Vec<(usize, usize)>,
    /// The reads that were made while another's open transaction had written to their data: each with that
    /// transaction's connection, and what committed data answers.
    early: Vec<(usize, ConnId, String)>,
    /// Those whose answer that transaction then changed, whether or not their readers had acted by then.
    pub too_early: Vec<StaleRead>,
    /// The reads that are still true, each with what committed data answers.
    watched: Vec<(usize, String)>,
    /// Those that are not, and whose readers have not written since.
    stale: Vec<StaleRead>,
    /// Each write that was published on the strength of stale reads, with those reads.
    pub acted_on: Vec<(usize, Vec<StaleRead>)>,
}

fn call(events: &[TraceEvent], nth: usize) -> &Exchange {
    events[nth].exchange().expect("only calls are followed")
}

fn ask_again(read: &Exchange, view: &dyn View) -> Option<String> {
    Some(
        view.peek_any(read.server, read.message.as_deref()?)?
            .to_string(),
    )
}

impl StaleReads {
    /// Follows the call whose reply is at `nth`. For a read that an old snapshot or a replica misled, it returns
    /// what committed data would answer.
    pub fn follow(&mut self, events: &[TraceEvent], nth: usize, view: &dyn View) -> Option<String> {
        let Exchange {
            conn, role, result, ..
        } = call(events, nth);
        match (role, result.expect("the call has its reply")) {
            (CallRole::Begin, _) => {
                self.early.retain(|(_, writer, _)| writer != conn);
                self.transactions.insert(*conn, Vec::new());
            }
            (CallRole::Commit, CallResult::Done) => {
                let writes = self.transactions.remove(conn)?;
                self.publish(events, nth, &writes, view);
            }
            (CallRole::Commit | CallRole::Rollback, _) => {
                self.early.retain(|(_, writer, _)| writer != conn);
                self.transactions.remove(conn);
            }
            (CallRole::Write, CallResult::Done) => match self.transactions.get_mut(conn) {
                Some(writes) => writes.push(nth),
                None => self.publish(events, nth, &[nth], view),
            },
            (CallRole::Read | CallRole::LockingRead, CallResult::Done) => {
                return self.read(events, nth, view);
            }
            _ => {}
        }
        None
    }

    /// Stops watching the reads of those who will not act again.
    pub fn forget(&mut self, is_over: impl Fn(usize) -> bool) {
        self.watched.retain(|(read, _)| !is_over(*read));
    }

    fn read(&mut self, events: &[TraceEvent], nth: usize, view: &dyn View) -> Option<String> {
        let read = call(events, nth);
        let is_repeated = |earlier: usize| {
            events[earlier].same_actor(&events[nth]) && call(events, earlier).call == read.call
        };
        self.watched.retain(|(earlier, _)| !is_repeated(*earlier));
        self.stale.retain(|earlier| !is_repeated(earlier.read));
        let fresh = ask_again(read, view).filter(|_| !read.keys.is_empty())?;
        if read.reply.as_ref() == Some(&fresh) {
            for (conn, writes) in &self.transactions {
                if *conn != read.conn
                    && writes
                        .iter()
                        .any(|write| call(events, *write).overlaps(read))
                {
                    self.early.push((nth, *conn, fresh.clone()));
                }
            }
            self.watched.push((nth, fresh));
            return None;
        }
        // Its own writes also make a read differ from committed data.
        let bears_on_it = |write: &usize| call(events, *write).overlaps(read);
        if read.role != CallRole::Read || self.transactions.get(&read.conn)?.iter().any(bears_on_it)
        {
            return None;
        }
        let &(write, visible) = self
            .published
            .iter()
            .rfind(|(write, _)| bears_on_it(write))?;
        self.stale.push(StaleRead {
            read: nth,
            writes: vec![write],
            visible,
            fresh: Some(fresh.clone()),
        });
        Some(fresh)
    }

    fn follow_early_reads(
        &mut self,
        events: &[TraceEvent],
        nth: usize,
        writes: &[usize],
        view: &dyn View,
    ) {
        self.early.retain_mut(|(read, writer, answer)| {
            let is_its_commit = *writer == call(events, nth).conn;
            let mut writes = writes.to_vec();
            writes.retain(|write| call(events, *write).overlaps(call(events, *read)));
            let fresh = (!writes.is_empty()).then(|| ask_again(call(events, *read), view));
            if let Some(fresh) = fresh.flatten().filter(|fresh| fresh != answer) {
                *answer = fresh;
                writes.retain(|write| write < read);
                if is_its_commit && !writes.is_empty() {
                    self.too_early.push(StaleRead {
                        read: *read,
                        writes,
                        visible: nth,
                        fresh: None,
                    });
                }
            }
            !is_its_commit
        });
    }

    fn publish(&mut self, events: &[TraceEvent], nth: usize, writes: &[usize], view: &dyn View) {
        let Some(&last) = writes.last() else {
            return;
        };
        self.published
            .extend(writes.iter().map(|write| (*write, nth)));
        self.follow_early_reads(events, nth, writes, view);
        // A lock's own writes do not act on what the work has read, nor the other way round.
        let acts_on = |stale: &mut StaleRead| {
            let read = &events[stale.read];
            read.same_actor(&events[nth]) && read.operation == events[last].operation
        };
        let acted_on: Vec<_> = self.stale.extract_if(.., acts_on).collect();
        if !acted_on.is_empty() {
            self.acted_on.push((nth, acted_on));
        }
        for (read, answer) in std::mem::take(&mut self.watched) {
            let mut writes = writes.to_vec();
            writes.retain(|write| call(events, *write).overlaps(call(events, read)));
            if writes.is_empty() {
                self.watched.push((read, answer));
                continue;
            }
            match ask_again(call(events, read), view).filter(|fresh| *fresh != answer) {
                None => self.watched.push((read, answer)),
                Some(_) if events[read].same_actor(&events[nth]) => {}
                Some(fresh) => self.stale.push(StaleRead {
                    read,
                    writes,
                    visible: nth,
                    fresh: Some(fresh),
                }),
            }
        }
    }
}

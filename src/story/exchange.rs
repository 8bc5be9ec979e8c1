//! One call on a server with its reply, and what a reader must be told to understand them.

use locklab_models::scripts::{ACQUIRE, ACQUIRE_FENCED, RELEASE, RELEASE_QUIETLY, RENEW, Twin};
use locklab_models::servers::mysql::{self, Query};
use locklab_models::servers::redis::{self, Command};
use locklab_sim::{ConnId, Exhibit, Message, NodeId, RequestId};

#[derive(Clone)]
pub(super) struct Exchange {
    pub server: NodeId,
    pub conn: ConnId,
    pub call: String,
    pub reply: Option<String>,
    /// Of the call and of the reply.
    pub shapes: (u32, u32),
    pub sort: Sort,
    /// The reply is an error, or a built-in script's no.
    pub refused: bool,
    /// The other request that had the lock which this call was after.
    pub rival: Option<RequestId>,
    /// Whom it waits for, if it blocked.
    pub obstacle: Option<Obstacle>,
    /// What a read would have given without its transaction's snapshot, if that differs.
    pub fresher: Option<String>,
    /// Its sender had been stopped, or had ended, when it arrived.
    pub overtaken: bool,
}

/// The part that a call plays.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Sort {
    /// BEGIN, or the isolation level before it.
    Opening,
    /// COMMIT or ROLLBACK.
    Closing,
    Savepoint,
    /// GET_LOCK and its relatives, whose effect depends on the connection.
    NamedLock,
    Statement,
    /// A script of the built-in re-entrant lock, on this key. Its raw reply would need a legend.
    Script(Purpose, String),
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Acquire,
    Release,
    Renew,
}

#[derive(Clone)]
pub(super) struct Obstacle {
    pub who: String,
    /// As `, which has a shared lock on 7 in stock.PRIMARY`, or nothing.
    pub why: String,
}

/// Calls and keys that client libraries keep for themselves, and that bear on no property.
pub(super) fn is_housekeeping(text: &str) -> bool {
    text.starts_with("UNSUBSCRIBE")
        || text.contains("redisson_unlock_latch")
        || text == "ping"
        || text == "heartbeat"
}

fn sort_of_sql(query: &Query) -> Sort {
    let text = query.statement.text().to_uppercase();
    let words: Vec<_> = text
        .split([' ', '\t', '\r', '\n', ';'])
        .filter(|word| !word.is_empty())
        .collect();
    match words[..] {
        ["BEGIN" | "START", ..] | ["SET", "TRANSACTION", ..] => Sort::Opening,
        ["SAVEPOINT", ..] | ["ROLLBACK", "TO", ..] => Sort::Savepoint,
        ["COMMIT" | "ROLLBACK", ..] => Sort::Closing,
        _ if !query.statement.uses_tables() && text.contains("_LOCK") => Sort::NamedLock,
        _ => Sort::Statement,
    }
}

fn sort_of_script(command: &Command) -> Option<Sort> {
    let known: [(&Twin, _); 5] = [
        (&ACQUIRE, Purpose::Acquire),
        (&ACQUIRE_FENCED, Purpose::Acquire),
        (&RELEASE, Purpose::Release),
        (&RELEASE_QUIETLY, Purpose::Release),
        (&RENEW, Purpose::Renew),
    ];
    let (script, keys, _) = command.script()?;
    let (_, purpose) = known.iter().find(|(twin, _)| twin.lua == script.lua())?;
    Some(Sort::Script(*purpose, keys.first()?.text().into()))
}

impl Exchange {
    pub fn new(server: NodeId, conn: ConnId, message: &dyn Message) -> Exchange {
        let sort =
            (message.downcast().map(sort_of_sql)).or_else(|| sort_of_script(message.downcast()?));
        Exchange {
            server,
            conn,
            call: message.to_string(),
            reply: None,
            shapes: (message.shape(), 0),
            sort: sort.unwrap_or(Sort::Other),
            refused: false,
            rival: None,
            obstacle: None,
            fresher: None,
            overtaken: false,
        }
    }

    pub fn answer(&mut self, reply: &dyn Message) {
        use redis::Reply::{Error, Int, List, Nil};
        (self.reply, self.shapes.1) = (Some(reply.to_string()), reply.shape());
        self.refused = match (&self.sort, reply.downcast()) {
            (_, Some(Error(_))) => {
                self.sort = Sort::Other;
                true
            }
            (Sort::Script(Purpose::Acquire, _), Some(List(pair))) => pair.last() == Some(&Int(0)),
            (Sort::Script(Purpose::Acquire, _), Some(reply)) => *reply != Nil,
            (Sort::Script(..), Some(reply)) => *reply != Int(1),
            _ => matches!(reply.downcast(), Some(mysql::Reply::Error(_))),
        };
    }

    pub fn is_sql(&self) -> bool {
        !matches!(self.sort, Sort::Script(..) | Sort::Other)
    }

    /// One word for it, as `UPDATE`, `GET_LOCK` or `renew`.
    pub fn verb(&self) -> &str {
        let mut words = self
            .call
            .split(|c: char| c.is_whitespace() || c == '(')
            .filter(|word| !word.is_empty());
        let first = words.next().unwrap_or_default();
        match self.sort == Sort::NamedLock || first == "script" {
            true => words.next().unwrap_or(first),
            false => first,
        }
    }
}

impl Obstacle {
    /// Reads a server's own account of who waits: `A waits behind B for ...`, under `waiting`.
    pub fn of(waiter: RequestId, exhibits: &[Exhibit]) -> Option<Obstacle> {
        let under = |heading: &'static str, opening: String| {
            let lines = exhibits
                .iter()
                .filter(move |shown| shown.heading == heading);
            lines.filter_map(move |shown| shown.line.strip_prefix(&opening))
        };
        let wait = under("waiting", format!("{waiter} waits behind ")).next()?;
        let (who, wanted) = wait.split_once(" for ")?;
        let index = wanted.rfind(" in ").map(|at| &wanted[at..]);
        // Of the blocker's locks in that index, the one on the same entry ends most like the wait.
        let likeness = |lock: &&str| {
            let pairs = lock.chars().rev().zip(wanted.chars().rev());
            pairs.take_while(|(a, b)| a == b).count()
        };
        let held: Vec<_> = under("row locks", format!("{who} has "))
            .filter(|lock| index.is_some_and(|index| lock.ends_with(index)))
            .collect();
        let why = match held.into_iter().max_by_key(likeness) {
            Some(lock) => format!(", which has {lock}"),
            None if index.is_some() => format!(", to get {wanted}"),
            None => String::new(),
        };
        let who = who.to_owned();
        Some(Obstacle { who, why })
    }
}

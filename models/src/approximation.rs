//! Where a model knowingly differs from the real thing in a way that can bear on a verdict.

use std::fmt;

use locklab_sim::Note;

/// Each is documented by what a report says of it.
macro_rules! approximations {
    ($($name:ident: $caveat:literal,)*) => {
        /// A model notes one whenever it applies, and the report names it. `docs/reference/fidelity.md` has the details.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Approximation {
            $(#[doc = $caveat] $name,)*
        }

        impl Approximation {
            const ALL: &[(Approximation, &str)] = &[$((Approximation::$name, $caveat),)*];
        }
    };
}

approximations! {
    Statistics: "MySQL chooses plans from statistics that go stale, and the model from exact counts",
    Pages: "a locked table spans several pages, and the model keeps it on one. MySQL may lock one more gap at a \
        page's edge, or choose another victim of a deadlock",
    LetterOrder: "text with letters outside Latin, Hangul and Han is indexed or sorted, and the model only estimates \
        their order. MySQL may give a key other neighbours",
    Digits: "MySQL may give other last digits for a FLOAT(m,d) or DOUBLE(m,d), for a quotient in a GROUP BY or a \
        derived table, or for a time that is computed from a text column",
    GradualRelease: "a transaction uses NOWAIT or SKIP LOCKED after a wait. MySQL frees a commit's locks one by one, \
        so it may still find another row locked by the transaction that it waited for",
    Collation: "text is put in order by code point, as in the C collation. A database with another, such as en_US, \
        orders some of this text otherwise",
    ConditionOrder: "a condition that takes a lock, draws a number or fails is tested where it is written. PostgreSQL \
        may test it for other rows, such as those that another condition or a LIMIT leaves out",
    Listing: "Redis lists keys or members in no fixed order, and a scan may list one twice. The model lists each \
        once, and always in the same order",
    StreamNodes: "a stream with large entries is trimmed with ~. Redis may remove entries that the model keeps",
    TwoMasters: "a failover strikes a Redis whose clients WAIT for replicas. The old master may go on answering \
        reads for a while, and the model never has two",
    OwnConnection: "a Redis command is given up and may still run. Spring's threads share one connection, so the \
        commands of the same process would queue behind it: see --set redis-connection=shared",
    FailedConnect: "a lock's command fails at once when Redis is out of reach. Redisson tries to connect for 5 s or \
        so, so it takes an outage of that length, or one that loses a reply",
    Interrupt: "an interrupt rolls back here, as when it is wrapped in an unchecked exception",
    EndlessRedelivery: "a message outlasts max.poll.interval.ms every time. The model delivers it 10 times, and Kafka \
        for ever",
    FailedSend: "a send fails at its first broken connection. Kafka's producer tries again for two minutes, so it \
        takes an outage of that length",
    Heartbeats: "a consumer sends a heartbeat every 15 s, and Kafka's every 3 s. There it takes a stall of 42 s or \
        more to lose the messages",
}

impl Note for Approximation {}

impl fmt::Display for Approximation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Approximation::ALL[*self as usize].1)
    }
}

/// A set of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Approximations(u32);

impl Approximations {
    /// With one more.
    pub fn with(self, one: Approximation) -> Approximations {
        Approximations(self.0 | 1 << one as u8)
    }

    /// Those in either.
    pub fn union(self, other: Approximations) -> Approximations {
        Approximations(self.0 | other.0)
    }

    /// Those in both.
    pub fn intersection(self, other: Approximations) -> Approximations {
        Approximations(self.0 & other.0)
    }

    /// In the order of their declaration.
    pub fn iter(self) -> impl Iterator<Item = Approximation> {
        // Servers ask at each turn, and nearly always have none.
        let all = if self.0 == 0 { &[] } else { Approximation::ALL };
        (all.iter().map(|(one, _)| *one)).filter(move |one| self.with(*one) == self)
    }
}

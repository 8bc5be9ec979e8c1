//! Where a model knowingly differs from the real thing in a way that can bear on a verdict.

use std::fmt;

use locklab_sim::Note;

/// A model notes one whenever it applies, and the report names it. `docs/reference/fidelity.md` has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approximation {
    /// A locking statement had several plans, among which exact counts of rows chose.
    Statistics,
    /// A range was locked, or a deadlock broken, while a table had more rows than fit a page.
    Pages,
    /// Text was put in order that has letters whose order the model only estimates.
    LetterOrder,
    /// A message was given up that Kafka would deliver again for ever.
    EndlessRedelivery,
    /// A send failed at the first broken connection.
    FailedSend,
    /// A consumer lost its messages for silence, which Kafka's more frequent heartbeats may have broken.
    Heartbeats,
    /// PostgreSQL put text in an order that depends on the database's collation.
    Collation,
    /// A condition with an effect, such as a try-lock, stood beside others that PostgreSQL may test later.
    ConditionOrder,
}

impl Approximation {
    const ALL: [Approximation; 8] = [
        Approximation::Statistics,
        Approximation::Pages,
        Approximation::LetterOrder,
        Approximation::EndlessRedelivery,
        Approximation::FailedSend,
        Approximation::Heartbeats,
        Approximation::Collation,
        Approximation::ConditionOrder,
    ];
}

impl Note for Approximation {}

impl fmt::Display for Approximation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Approximation::Statistics => {
                "MySQL chooses plans from statistics that go stale, and the model from exact counts"
            }
            Approximation::Pages => {
                "a locked table spans several pages, and the model keeps it on one. MySQL may lock one more gap at a \
                 page's edge, or choose another victim of a deadlock"
            }
            Approximation::LetterOrder => {
                "text with letters outside Latin, Hangul and Han is indexed or sorted, and the model only estimates \
                 their order. MySQL may give a key other neighbours"
            }
            Approximation::EndlessRedelivery => {
                "a message outlasts max.poll.interval.ms every time. The model delivers it 10 times, and Kafka for ever"
            }
            Approximation::FailedSend => {
                "a send fails at its first broken connection. Kafka's producer tries again for two minutes, so it \
                 takes an outage of that length"
            }
            Approximation::Heartbeats => {
                "a consumer sends a heartbeat every 15 s, and Kafka's every 3 s. There it takes a stall of 42 s or \
                 more to lose the messages"
            }
            Approximation::Collation => {
                "text is put in order by code point, as in the C collation. A database with another, such as en_US, \
                 orders some of this text otherwise"
            }
            Approximation::ConditionOrder => {
                "a condition that takes a lock or draws a number is tested where it is written. PostgreSQL may test \
                 it earlier, for rows that another condition or a LIMIT then leaves out"
            }
        })
    }
}

/// A set of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Approximations(u16);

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
        (Approximation::ALL.into_iter()).filter(move |one| self.with(*one) == self)
    }
}

//! How ordinary a cause is. The most ordinary is told first, since it is the one that production meets.

use locklab_sim::{Fault, Faults};

/// From the most ordinary to the rarest.
#[rustfmt::skip]
const FAULTS: [(Fault, Severity); Fault::ALL.len()] = {
    use {Fault::*, Severity::*};
    [
        (Throw, Everyday), (Crash, Everyday), (Drop, Everyday), (Cancel, Everyday),
        (Slow, Stall), (Pause, Stall), (Delay, Stall), (Partition, Stall),
        (Failover, Rare), (Restart, Rare), (Evict, Rare), (Vanish, Rare),
        (ClockJump, Rare), (ClockSkew, Rare), (ClockDrift, Rare),
    ]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    NoFault,
    /// An exception, a crash or a lost connection.
    Everyday,
    /// Something is only held up.
    Stall,
    /// A server loses data, a host vanishes, or a clock is wrong.
    Rare,
}

impl Severity {
    pub const ALL: [Severity; 4] = [
        Severity::NoFault,
        Severity::Everyday,
        Severity::Stall,
        Severity::Rare,
    ];

    /// That of the rarest among them.
    pub fn of(faults: &[Fault]) -> Severity {
        let own = FAULTS.iter().filter(|(fault, _)| faults.contains(fault));
        own.map(|(_, severity)| *severity)
            .max()
            .unwrap_or(Severity::NoFault)
    }

    /// That of a cause, which is one rarer if it takes several faults.
    pub fn of_a_cause(faults: &[Fault]) -> Severity {
        match (Severity::of(faults), faults.len()) {
            (own, 0 | 1) => own,
            (Severity::Everyday, _) => Severity::Stall,
            _ => Severity::Rare,
        }
    }

    /// Its own faults, and all that are more ordinary.
    pub fn faults(self) -> Faults {
        let own = FAULTS.iter().filter(|(_, severity)| *severity <= self);
        own.map(|(fault, _)| *fault).collect()
    }
}

/// Orders causes from the most ordinary to the rarest. A kind that must strike more than once is given twice.
pub(crate) fn rarity(faults: &[Fault]) -> (Severity, usize, Vec<usize>) {
    let places = (0..FAULTS.len()).filter(|place| faults.contains(&FAULTS[*place].0));
    (Severity::of_a_cause(faults), faults.len(), places.collect())
}

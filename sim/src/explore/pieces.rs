//! Splits a search into pieces that share no state, and so can run side by side.

use std::sync::Arc;

use super::{Explorer, Reductions};
use crate::choices::Choices;
use crate::faults::{Fault, Faults};
use crate::ordered::Routing;
use crate::system::{Setup, System, Variant};

/// These strike all requests of a process at once.
const OF_PROCESSES: Faults = {
    use Fault::*;
    Faults::of(&[
        Pause, Crash, Vanish, Partition, ClockSkew, ClockDrift, ClockJump,
    ])
};

/// While one of these may yet strike, a server must keep more apart: what it has saved, or when it expires.
const DEAR: [Faults; 2] = [
    Faults::of(&[Fault::Failover, Fault::Restart]),
    Faults::of(&[Fault::ClockJump]),
];

impl<'a> Explorer<'a> {
    /// The same search as [`Explorer::new`] makes. It has pieces for each way of grouping the requests in
    /// processes, and each piece may have only some kinds of fault.
    pub fn in_pieces(
        system: &'a dyn System,
        reductions: Reductions,
    ) -> impl Iterator<Item = Explorer<'a>> {
        let setup = system.setup();
        let are_apart = reductions.symmetry
            && setup.hints.impartial
            && setup.racers() <= setup.traits.apart_up_to
            && (system.servers(&mut Choices::plain()).iter()).all(|server| server.is_impartial());
        let size = Routing::renumberings(setup);
        let firsts = (0..Routing::count(setup)).step_by(size as usize);
        firsts.flat_map(move |first| {
            let piece = move |faults| Explorer {
                system: Arc::new(Variant::new(system, |setup| setup.faults = faults)),
                routings: first..first.saturating_add(size),
                ..Explorer::new(system, reductions)
            };
            groups(setup, are_apart && first > 0).into_iter().map(piece)
        })
    }
}

/// The kinds of fault in each piece of a routing. One that `is_a_repeat` of another differs from it only
/// under faults that strike a whole process.
fn groups(setup: &Setup, is_a_repeat: bool) -> Vec<Faults> {
    let mut of_processes = setup.faults.intersection(OF_PROCESSES);
    if setup.reads_clock == Some(false) {
        of_processes = of_processes.difference(Faults::of(&[Fault::ClockSkew, Fault::ClockJump]));
    }
    if is_a_repeat && (of_processes.is_empty() || setup.max_faults == 0) {
        return Vec::new();
    }
    if setup.max_faults != 1 || setup.faults.is_empty() {
        return vec![setup.faults];
    }
    let all = if is_a_repeat {
        of_processes
    } else {
        setup.faults
    };
    let usual = DEAR.into_iter().fold(all, Faults::difference);
    let groups = [usual]
        .into_iter()
        .chain(DEAR.map(|dear| all.intersection(dear)));
    groups.filter(|group| !group.is_empty()).collect()
}

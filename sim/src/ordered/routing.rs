//! Which process each request goes to.

use crate::system::Setup;

/// A number with one digit for each racer, in the base of the number of processes. At 0 the requests
/// take turns. Its lowest digit shifts them all, so it only renumbers the processes.
#[derive(Clone, Copy)]
pub(crate) struct Routing(pub u64);

impl Routing {
    pub fn count(setup: &Setup) -> u64 {
        u64::from(setup.instances).saturating_pow(setup.racers())
    }

    /// How many routings in a row differ only in the numbering of the processes.
    pub fn renumberings(setup: &Setup) -> u64 {
        u64::from(setup.instances).min(Routing::count(setup))
    }

    /// How many processes past its turn a request goes.
    pub(super) fn shift(self, request: u32, setup: &Setup) -> usize {
        let base = u64::from(setup.instances);
        let digit = |place| self.0 / base.saturating_pow(place) % base;
        let place = setup.cast.as_ref().map_or(Some(request as usize), |cast| {
            cast.racers.iter().position(|racer| racer.0 == request)
        });
        let own = place
            .filter(|place| *place > 0)
            .map_or(0, |place| digit(place as u32));
        ((digit(0) + own) % base) as usize
    }
}

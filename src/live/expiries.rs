//! Ties simulated time to real time, as far as TTLs need it.
//!
//! Clients run on simulated time, which skips what is idle. A real key expires by the real clock,
//! so a command is held back until as much of each TTL has really passed as in the run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use locklab_models::servers::redis::Word;
use locklab_sim::{Mono, NodeId};

/// A command that comes before an expiry in the run is sent at least this long before it, so that
/// a busy machine does not change their order.
const MARGIN: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub(super) struct Expiry {
    /// In the run.
    pub due: Mono,
    /// When the real key is certainly gone.
    pub gone: Instant,
}

#[derive(Default)]
pub(super) struct Expiries(BTreeMap<(NodeId, Word), Expiry>);

impl Expiries {
    pub fn get(&self, node: NodeId, key: &Word) -> Option<Expiry> {
        self.0.get(&(node, key.clone())).copied()
    }

    pub fn set(&mut self, node: NodeId, key: &Word, expiry: Option<Expiry>) {
        match expiry {
            Some(expiry) => self.0.insert((node, key.clone()), expiry),
            None => self.0.remove(&(node, key.clone())),
        };
    }

    pub fn of(&self, node: NodeId) -> impl Iterator<Item = (&Word, Mono)> {
        let of_node = self
            .0
            .iter()
            .filter(move |((keeper, _), _)| *keeper == node);
        of_node.map(|((_, key), expiry)| (key, expiry.due))
    }

    /// The real moment at which a command that the run sends `now` may go. Forgets what is due.
    pub fn release_time(&mut self, now: Mono) -> Option<Instant> {
        let due = self.0.extract_if(.., |_, expiry| expiry.due <= now);
        let all_gone = due.map(|(_, expiry)| expiry.gone).max();
        let ahead_by = |lead: fn(Duration) -> Duration| {
            (self.0.values())
                .filter_map(move |expiry| expiry.gone.checked_sub(lead(expiry.due - now)))
        };
        let in_step = ahead_by(|left| left).max();
        let in_good_time = ahead_by(|_| MARGIN).min();
        all_gone.max(in_step.min(in_good_time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_keep_in_step_but_stay_on_their_side_of_an_expiry() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        let mut expiries = Expiries::default();
        let (due, gone) = (Mono::default() + ms(5000), start + ms(5000));
        expiries.set(NodeId(1), &"lock".into(), Some(Expiry { due, gone }));
        let released = [1000, 4999, 5000, 9000].map(|now| {
            expiries
                .release_time(Mono::default() + ms(now))
                .map(|at| at - start)
        });
        assert_eq!(
            released,
            [
                Some(ms(1000)),
                Some(ms(5000) - MARGIN),
                Some(ms(5000)),
                None
            ]
        );
    }
}

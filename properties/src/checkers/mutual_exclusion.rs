//! No more live requests are between winning a lock and starting to release it than the lock admits at
//! once: one, or its readers, or as many as its permits. This is about what requests believe, whatever
//! the server thinks.

use locklab_models::Sharing;
use locklab_models::notes::{Life, Locking, Phase};
use locklab_sim::RequestId;
use smol_str::SmolStr;

use crate::{Breach, Checker, Custodies, Fact, Ledger, Scene, Topic};

#[derive(Clone, Default, Hash)]
pub(crate) struct MutualExclusion {
    /// Once for each entry, by key and request. A request's entries are in their own order.
    inside: Vec<(SmolStr, RequestId, Sharing)>,
}

impl MutualExclusion {
    fn enter(&mut self, key: &SmolStr, request: RequestId, sharing: Sharing) -> Result<(), Breach> {
        self.admit(key, request, sharing)?;
        let at = (self.inside).partition_point(|(own, holder, _)| (own, *holder) <= (key, request));
        self.inside.insert(at, (key.clone(), request, sharing));
        Ok(())
    }

    fn leave(&mut self, key: &SmolStr, request: RequestId) {
        let mut inside = self.inside.iter();
        if let Some(at) = inside.rposition(|(own, holder, _)| (own, *holder) == (key, request)) {
            self.inside.remove(at);
        }
    }

    fn admit(&self, key: &SmolStr, request: RequestId, sharing: Sharing) -> Result<(), Breach> {
        let mut inside = self.inside.iter().filter(|(own, ..)| own == key);
        if let Sharing::Permits(permits) = sharing {
            if inside.clone().count() < permits as usize {
                return Ok(());
            }
            let names: Vec<_> = inside.map(|(_, holder, _)| holder.to_string()).collect();
            let names = names.join(", ");
            return Err(Breach(format!(
                "{names} and {request} believe that they each hold a permit of {key}, which has {permits}"
            )));
        }
        let may_share = |theirs| (sharing, theirs) == (Sharing::Readers, Sharing::Readers);
        match inside.find(|(_, holder, theirs)| *holder != request && !may_share(*theirs)) {
            Some((_, first, _)) => Err(Breach(format!(
                "{first} and {request} both believe that they hold {key}"
            ))),
            None => Ok(()),
        }
    }
}

impl Checker for MutualExclusion {
    fn heeds(&self) -> &'static [Topic] {
        &[Topic::Holding, Topic::Death]
    }

    fn observe(&mut self, fact: Fact<'_>, _: &Scene<'_>) -> Result<(), Breach> {
        match fact {
            Fact::Locking(request, Locking { key, phase }) => match phase {
                Phase::Won { sharing, .. } => self.enter(key, request, *sharing)?,
                Phase::Releasing => self.leave(key, request),
                _ => {}
            },
            Fact::Life(request, Life::Risks(key)) => self.leave(key, request),
            Fact::Life(request, Life::Keeps(key)) => {
                self.enter(key, request, Sharing::Exclusive)?
            }
            Fact::Life(heir, Life::TakesOver { key, from }) => {
                let is_it =
                    |(own, holder, _): &&mut (SmolStr, RequestId, _)| (own, holder) == (key, from);
                if let Some((_, holder, _)) = self.inside.iter_mut().rfind(is_it) {
                    *holder = heir;
                }
                self.inside.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
            }
            Fact::Life(gone, Life::LeavesLocks) => {
                self.inside.retain(|(_, holder, _)| *holder != gone)
            }
            _ => {
                if let Some(dead) = fact.killed() {
                    self.inside.retain(|(_, holder, _)| *holder != dead);
                }
            }
        }
        Ok(())
    }

    fn witnessed(&self, ledger: &Ledger, _: &Custodies) -> bool {
        ledger.lock_contended
    }
}

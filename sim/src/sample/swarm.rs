//! Swarm testing: each seed has odds of its own for each small decision. A run that needs one of them to
//! go the same way many times is then far likelier than under any fixed odds.

use crate::rng::Rng;

#[derive(Clone, Copy)]
pub(super) enum Decision {
    /// A racer stays out for now, while others are at work or a fault lasts.
    StaysOut,
    /// It stays out until somebody is preempted, even while they sleep.
    AwaitsPreemption,
    /// It comes around a deadline.
    ComesLate,
    /// It comes at the same moment as the one before.
    ComesAlong,
    ComesBeforeHealing,
    ComesAfterHealing,
    /// It goes to the process that a fault has struck.
    MeetsTheFault,
    /// A delay that has crossed one deadline goes on to another.
    LastsLonger,
}

/// Two bits for each decision.
#[derive(Clone, Copy, Default)]
pub(super) struct Swarm(u64);

impl Swarm {
    pub fn draw(rng: &mut Rng) -> Swarm {
        Swarm(rng.bits())
    }

    /// Never in half of the seeds, and one time in four over all.
    pub fn seldom(self, rng: &mut Rng, decision: Decision) -> bool {
        let quarters = [0, 0, 1, 3][(self.0 >> (2 * decision as u64)) as usize & 3];
        quarters > 0 && rng.up_to(3) < quarters
    }

    /// The same throughout a seed, and true in half of them.
    pub fn throughout(self, decision: Decision) -> bool {
        self.0 >> (2 * decision as u64) & 1 == 1
    }

    /// Always in half of the seeds.
    pub fn often(self, rng: &mut Rng, decision: Decision) -> bool {
        !self.seldom(rng, decision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_keeps_to_its_odds_and_two_decisions_have_their_own() {
        let rng = &mut Rng::new(1);
        let mut never = [0; 3];
        for _ in 0..1000 {
            let swarm = Swarm::draw(rng);
            let [one, other] = [Decision::StaysOut, Decision::LastsLonger]
                .map(|decision| (0..100).all(|_| swarm.often(rng, decision)));
            never[usize::from(one) + usize::from(other)] += 1;
        }
        assert!(
            never[1] > 430 && never[0] > 200 && never[2] > 200,
            "{never:?}"
        );
    }
}

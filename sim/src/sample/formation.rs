//! How the racers stand to each other. Many get nowhere that a few do not, unless they keep to an order.

use crate::rng::Rng;
use crate::survey::Survey;
use crate::system::Setup;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Formation {
    /// A few take turns.
    #[default]
    Free,
    /// All pass a check before any acts on it.
    InStep,
    /// One stands still while the others pass it one by one.
    Overtaking,
    /// One comes just before a deadline, and the rest just after it.
    AroundADeadline,
}

impl Formation {
    /// With the number of racers.
    pub fn draw(
        rng: &mut Rng,
        setup: &Setup,
        survey: &Survey,
        has_recipe: bool,
    ) -> (Formation, u64) {
        match rng.up_to(31) {
            0..4 if !has_recipe => (Formation::InStep, 2 + rng.up_to(6)),
            4 if !has_recipe => (
                Formation::Overtaking,
                4 + rng.up_to(u64::from(setup.requests).clamp(4, 16) - 4),
            ),
            5 | 6 if !has_recipe && !survey.longest.is_zero() => {
                (Formation::AroundADeadline, 2 + rng.up_to(3))
            }
            _ => (Formation::Free, 1 + rng.few(3)),
        }
    }
}

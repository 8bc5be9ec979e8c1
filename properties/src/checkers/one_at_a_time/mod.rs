//! A run ends as some one-by-one order of its requests would: with the same data, and with the same
//! requests served. This is serializability of whole requests, judged by the final state.
//!
//! What an order gives is found by running it, so the flow is its own specification.

mod data;
mod history;
mod orders;
mod serial;

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use locklab_models::Blueprint;
use locklab_models::notes::{LOST_WRITE, Remark};

use self::data::Data;
use self::history::{History, Member, Need};
use self::serial::{Ending, Serial, Timing};
use crate::{Breach, Checker, Custodies, Fact, Ledger, Scene, Topic};

/// With no more requests than this, every order is tried. With more, those are that keep a request
/// after all that had ended when it came.
const FEW: usize = 4;
/// A run that has more orders than this is judged only if one of the first few fits.
const ORDERS_MAX: usize = 200;
const ORDERS_MAX_OF_MANY: usize = 24;
const FIRST_FEW: usize = 3;
/// In a shorter run, no deadline is taken to have passed.
const INSTANT: Duration = Duration::from_millis(100);

/// What `one-at-a-time` must know of a design.
pub struct Reference {
    /// Builds the design with all its protection. It is called once, when the first run is judged.
    pub build: Box<dyn Fn() -> Option<Blueprint> + Send + Sync>,
    /// Whether the flow keeps data in Redis.
    pub uses_redis: bool,
    /// Whether a request's number can matter. If not, requests that drew the same values are alike.
    pub uses_numbers: bool,
    /// A run in which more requests took effect is not judged.
    pub requests_max: usize,
    /// Whether only races count, and no fault or lost write. Those would break any flow that has lost its
    /// protection, and so could not show that its checks were put to the test.
    pub minds_only_races: bool,
}

#[derive(Clone)]
pub(crate) struct OneAtATime {
    serial: Arc<Serial>,
    history: History,
    has_lost_a_write: bool,
    is_judged: bool,
}

impl OneAtATime {
    pub fn new(reference: Reference) -> OneAtATime {
        OneAtATime {
            serial: Arc::new(Serial::new(reference)),
            history: History::default(),
            has_lost_a_write: false,
            is_judged: false,
        }
    }

    /// `None` if the search was too large to finish.
    fn judge(&self, scene: &Scene<'_>) -> Option<Result<(), Breach>> {
        let members = self.history.members(self.serial.reference.uses_numbers);
        if members.len() > self.serial.reference.requests_max {
            return None;
        }
        let masks = self.serial.masks(&self.history)?;
        let data = Data::of(
            &self.history,
            masks,
            scene.view,
            scene.stack,
            self.serial.reference.uses_redis,
        );
        let ending = |order: &[usize], timing| {
            self.serial
                .run(order.iter().map(|nth| &members[*nth]), timing)
        };
        let fits = |order: &[usize], timing| {
            ending(order, timing).is_some_and(|ending| {
                ending.data == data && first_misfit(&members, order, &ending).is_none()
            })
        };
        let as_answered: Vec<_> = (0..members.len())
            .filter(|nth| members[*nth].need == Need::Served)
            .collect();
        if fits(&as_answered, Timing::AtOnce) {
            return Some(Ok(()));
        }

        let most = if members.len() <= 2 * FEW {
            ORDERS_MAX
        } else {
            ORDERS_MAX_OF_MANY
        };
        let orders = orders::orders(&members, members.len() > FEW, most + 1);
        let is_complete = orders.len() <= most;
        let mut tried = orders
            .iter()
            .take(if is_complete { most } else { FIRST_FEW });
        // A hold or a key may have expired between two requests, so they are also tried at their own times.
        let is_timed = members
            .iter()
            .any(|member| member.ended_at.max(member.began_at) > INSTANT);
        let fits_in_time = |order: &&Vec<usize>| {
            is_timed
                && orders::keeps_time(&members, order)
                && ending(order, Timing::AtOnce).is_none_or(|ending| ending.minds_time)
                && (fits(order, Timing::AsArrived) || fits(order, Timing::AsEnded))
        };
        if tried.clone().any(|order| fits(order, Timing::AtOnce))
            || tried.any(|order| fits_in_time(&order))
        {
            return Some(Ok(()));
        }
        let ending = ending(&as_answered, Timing::AtOnce).filter(|_| is_complete)?;
        Some(Err(breach(&members, &as_answered, &ending, &data, masks)))
    }
}

/// The place in an order of the first request that does not end there as it did in the run.
fn first_misfit(members: &[Member], order: &[usize], ending: &Ending) -> Option<usize> {
    order
        .iter()
        .zip(&ending.outcomes)
        .position(|(nth, outcome)| !members[*nth].need.admits(outcome.as_ref()))
}

/// Tells how the order of the answers ends otherwise.
fn breach(
    members: &[Member],
    order: &[usize],
    ending: &Ending,
    data: &Data,
    masks: &data::Masks,
) -> Breach {
    let names = |order: &[usize], between: &str| match order.len() {
        0 => "no request".to_owned(),
        1..=FEW => order
            .iter()
            .map(|nth| members[*nth].request.to_string())
            .collect::<Vec<_>>()
            .join(between),
        count => format!("{count} requests"),
    };
    Breach(match first_misfit(members, order, ending) {
        Some(at) => {
            let how = ending.outcomes[at]
                .as_ref()
                .map_or("never ends".to_owned(), ToString::to_string);
            let (late, earlier) = (members[order[at]].request, names(&order[..at], " and "));
            format!(
                "no one-by-one order serves {} with this result. After {earlier}, {late} {how}",
                names(order, " and ")
            )
        }
        None => {
            let (own, other) = data.difference(&ending.data, masks);
            format!(
                "no one-by-one order ends with {own}. Serving {} leaves {other}",
                names(order, ", then ")
            )
        }
    })
}

/// The data are in the servers' state already. Times and the order of answers matter only among more
/// requests than an exhaustive search can take, or across deadlines.
impl Hash for OneAtATime {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.history.hash_outcomes(hasher);
    }
}

impl Checker for OneAtATime {
    fn heeds(&self) -> &'static [Topic] {
        use Topic::*;
        if self.serial.reference.uses_redis {
            &[Arrival, Writing, Answer, Commit, Other, Wanting]
        } else {
            &[Arrival, Writing, Answer, Commit, Other]
        }
    }

    fn observe(&mut self, fact: Fact<'_>, scene: &Scene<'_>) -> Result<(), Breach> {
        self.has_lost_a_write |= fact
            .noted()
            .is_some_and(|(_, remark): (_, &Remark)| *remark == LOST_WRITE);
        self.history.record(fact, scene.now);
        Ok(())
    }

    fn finish(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        let is_harmed = self.has_lost_a_write || !scene.ledger.struck.is_empty();
        if !scene.ledger.was_at_risk() || is_harmed && self.serial.reference.minds_only_races {
            return Ok(());
        }
        let judged = self.judge(scene);
        self.is_judged = judged.is_some();
        judged.unwrap_or(Ok(()))
    }

    fn witnessed(&self, _: &Ledger, _: &Custodies) -> bool {
        self.is_judged
    }
}

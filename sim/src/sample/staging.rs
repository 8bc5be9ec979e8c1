//! The plan of a staged run: who sets the scene, who races, and where the racers are preempted.

use std::time::Duration;

use smallvec::SmallVec;

use super::arrivals::Entry;
use super::fault_plan::{Racers, Target};
use super::recipe::{Course, Recipe};
use crate::choices::Values;
use crate::faults::{Fault, Site};
use crate::ids::RequestId;
use crate::message::Message;
use crate::rng::Rng;
use crate::survey::{Boundary, Handler, KindSet, Prelude, Requests, Survey};
use crate::system::{Aim, Arrivals, Setup};

/// About how many requests race in a staged run, for weighing what other runs cost.
pub(super) const USUAL_RACERS: u64 = 3;
/// The races get so many times the messages of the crowds, and of the requests that come after a race.
const RACE_WEIGHT: u64 = 2;
/// A shorter scene is as quickly set as copied.
const SHARED_SCENE_MIN: u32 = 6;

#[derive(Clone, Default)]
pub(crate) struct Staging {
    /// The requests before this position come first, one by one, unless they race.
    pub scene: Boundary,
    /// If set, the scene's choices are drawn from this seed, so that many runs can share it.
    pub scene_seed: Option<u64>,
    /// These come first too, in this order.
    pub prelude: Requests,
    pub racers: Requests,
    pub values: Values,
    /// Whether they come in this order. Only scouts ask for that, since no choice records it.
    pub is_in_order: bool,
    /// Whether the rest wait until all has come to rest, when the run may end without them.
    pub may_end_early: bool,
    /// Whether a racer stays out while one inside has yet to meet its fault.
    pub is_patient: bool,
    /// Whether nobody is preempted before a fault has struck, so that the race is for what it leaves.
    pub races_after_fault: bool,
    /// Whether racers may come late, around a deadline.
    pub has_late_racers: bool,
    pub(super) preemptions: SmallVec<[Target; 4]>,
    /// Beside those, each message is preempted with one chance in so many.
    pub preempts_one_in: Option<u64>,
    /// If set, the racers go in step: all are preempted at the sites whose shapes have none of these bits,
    /// and go on in the order in which they came.
    pub in_step: Option<u32>,
    /// If set, every second call that acts on a read is preempted. These are the requests whose last
    /// call was a read.
    pub(super) have_read: Option<Requests>,
}

impl Staging {
    /// Only these requests come, one by one. Those with no `values` draw alike, so that each meets what the
    /// others left.
    pub fn after(prelude: Requests, values: Values) -> Staging {
        Staging {
            scene: Boundary {
                bias: Some(0),
                ..Boundary::default()
            },
            prelude,
            values,
            may_end_early: true,
            ..Staging::default()
        }
    }

    /// Up to `count` requests like the one that a prelude leads to race after it.
    pub fn alike_after(survey: &Survey, prelude: &Prelude, count: usize) -> Staging {
        let racers: Requests = (survey
            .others_of(prelude.kind, &prelude.requests)
            .take(count))
        .collect();
        let own = racers.iter().map(|racer| (*racer, prelude.combination));
        let values = prelude.values.iter().copied().chain(own).collect();
        Staging {
            racers,
            ..Staging::after(prelude.requests.clone(), values)
        }
    }

    /// One request gets into a handler, and may be preempted there by another, of any kind.
    pub fn toward(rng: &mut Rng, survey: &Survey, handler: &Handler) -> Staging {
        let mut staging = Staging::alike_after(survey, &handler.prelude, 2);
        let kind = rng.up_to(survey.requests.len() as u64 - 1) as usize;
        let taken = [&staging.prelude[..], &staging.racers].concat();
        (staging.racers).extend(
            survey
                .others_of(kind, &taken)
                .next()
                .filter(|_| rng.one_in(2)),
        );
        (staging.preemptions).push(Target::first_visit(rng.among(&handler.beyond).0));
        Staging {
            is_patient: rng.one_in(2),
            in_step: rng.one_in(3).then_some(0),
            ..staging
        }
    }

    /// `None` is a run of the whole crowd. Dear kinds of run are drawn the less often, the more they
    /// cost, so that no kind takes all the time.
    pub fn draw(
        rng: &mut Rng,
        setup: &Setup,
        survey: &Survey,
    ) -> Option<(Staging, Option<Recipe>)> {
        let can_stage = setup.arrivals == Arrivals::Aimed && setup.aim == Aim::Surveyed;
        let crowd_odds = (RACE_WEIGHT * survey.crowd_cost).clamp(5, rarest(setup, 128));
        if !can_stage || survey.sites.is_empty() || rng.one_in(crowd_odds) {
            return None;
        }
        let requests = setup.requests - setup.spare_requests;
        let recipe = Recipe::draw(rng, setup, survey);
        let course = recipe.map(|recipe| recipe.course);
        let is_many = requests > 4 && recipe.is_none() && rng.one_in(24);
        let counts: &[u32] = if is_many {
            &[5, 5, 6, 7, 8]
        } else {
            &[2, 2, 2, 2, 3, 3, 3, 4]
        };
        let count = rng.among(counts).min(requests);
        let opening = if !survey.preludes.is_empty() && rng.one_in(4) {
            Staging::draw_prelude(rng, survey, count)
        } else {
            let near = draw_near_boundary(rng, setup, survey, course == Some(Course::Lapse));
            let long = near.filter(|(scene, _)| scene.position >= SHARED_SCENE_MIN);
            let variants = long.map(|(scene, _)| u64::from(500 / scene.position).clamp(4, 16));
            let scene_seed = variants.map(|variants| rng.up_to(variants - 1));
            let (scene, kind) = near.unwrap_or_else(|| draw_anywhere(rng, setup, survey));
            let first = scene.position.min(requests - count);
            let racers = draw_racers(rng, survey, (first, kind), count);
            Staging {
                scene,
                scene_seed,
                racers,
                ..Staging::default()
            }
        };
        let mut staging = Staging {
            may_end_early: !rng.one_in(
                (RACE_WEIGHT * u64::from(requests) / USUAL_RACERS).clamp(3, rarest(setup, 256)),
            ),
            is_patient: recipe.is_some() || !rng.one_in(4),
            races_after_fault: recipe.is_some() || rng.one_in(2),
            has_late_racers: recipe.is_none() && rng.one_in(2),
            ..opening
        };
        match rng.up_to(7) {
            // Many get nowhere that a few do not, unless all pass a check before any acts on it.
            _ if is_many || recipe.is_none() && rng.one_in(32) => {
                let bits = (0..rng.up_to(2)).map(|_| 1 << rng.up_to(31));
                staging.in_step = Some(bits.fold(0, |all, bit| all | bit));
                (staging.is_patient, staging.races_after_fault) = (false, false);
            }
            0 => {}
            // The late call lands where the next racer is preempted.
            _ if course == Some(Course::LateCall) => {
                let next = Racers {
                    count: 1,
                    ..staging.racers(setup)
                };
                (staging.preemptions).extend(Target::draw(rng, survey, next, Fault::Delay));
            }
            1 | 2 => staging.have_read = Some(SmallVec::new()),
            3..6 => {
                let racers = staging.racers(setup);
                let count = rng.among(&[1, 1, 1, 2, 2, 3, 4, 6]);
                // A message can be preempted wherever it can be delayed.
                let targets =
                    (0..count).filter_map(|_| Target::draw(rng, survey, racers, Fault::Delay));
                staging.preemptions = targets.collect();
            }
            _ => staging.preempts_one_in = Some(rng.among(&[2, 3, 5, 8])),
        }
        Some((staging, recipe))
    }

    /// The request that a prelude leads to races with its like, with the last of the prelude, or with any.
    fn draw_prelude(rng: &mut Rng, survey: &Survey, count: u32) -> Staging {
        let (kinds, all) = (survey.requests.len() as u64, &survey.preludes);
        let prelude = &all[rng.up_to(all.len() as u64 - 1) as usize];
        let mut taken = prelude.requests.clone();
        let scene_length = taken.len().saturating_sub(usize::from(rng.one_in(4)));
        let (are_alike, mut values) = (rng.one_in(2), prelude.values.clone());
        for nth in 0..2 * count {
            let kind = if nth == 0 || are_alike && nth < count {
                prelude.kind
            } else {
                rng.up_to(kinds - 1) as usize
            };
            let next = survey.others_of(kind, &taken).next();
            if taken.len() < scene_length + count as usize {
                taken.extend(next);
                // Another kind's variables are likely to be the same ones.
                let is_given = nth == 0 || !rng.one_in(if kind == prelude.kind { 4 } else { 2 });
                values.extend(
                    next.filter(|_| is_given)
                        .map(|next| (next, prelude.combination)),
                );
            }
        }
        Staging {
            racers: taken.drain(scene_length..).collect(),
            ..Staging::after(taken, values)
        }
    }

    pub fn racers(&self, setup: &Setup) -> Racers {
        let mut kinds = KindSet::default();
        for racer in &self.racers {
            kinds.add(setup.kind_of(*racer));
        }
        match self.racers.len() as u32 {
            // Only background work runs, in every process.
            0 => Racers {
                count: setup.instances.into(),
                kinds: KindSet::ALL,
            },
            count => Racers { count, kinds },
        }
    }

    pub fn entry_of(&self, request: RequestId) -> Entry {
        if self.racers.contains(&request) {
            Entry::Racing
        } else if request.0 < self.scene.position || self.prelude.contains(&request) {
            Entry::First
        } else {
            Entry::Last
        }
    }

    #[inline]
    pub fn may_preempt(&self) -> bool {
        self.in_step.is_some()
            || self.preempts_one_in.is_some()
            || self.have_read.is_some()
            || !self.preemptions.is_empty()
    }

    #[inline]
    pub fn preempts_at(&mut self, rng: &mut Rng, site: Site, call: Option<&dyn Message>) -> bool {
        if self.in_step.is_some_and(|bits| site.shape & bits == 0) {
            return true;
        }
        if let (Some(have_read), Some(call), Some(by)) = (&mut self.have_read, call, site.by) {
            let has_read = have_read.contains(&by);
            have_read.retain(|other| *other != by);
            if call.only_reads() {
                have_read.push(by);
            }
            return has_read && !call.only_reads() && rng.one_in(2);
        }
        let before = self.preemptions.len();
        self.preemptions.retain(|target| !target.is_hit_by(site));
        self.preemptions.len() < before || self.preempts_one_in.is_some_and(|odds| rng.one_in(odds))
    }
}

/// The longest odds of a run that costs as much as all requests. Under a large load fewer are made, but a
/// default search still has some.
fn rarest(setup: &Setup, usually: u64) -> u64 {
    (usually * u64::from(setup.requests) / 2000).clamp(usually, 1024)
}

/// Where a race begins. It may come with the requests of one kind, from which all racers are then drawn.
type Opening<'s> = (Boundary, Option<&'s [RequestId]>);

fn draw_near_boundary<'s>(
    rng: &mut Rng,
    setup: &Setup,
    survey: &'s Survey,
    has_lapse: bool,
) -> Option<Opening<'s>> {
    if survey.boundaries.is_empty() {
        return None;
    }
    let mut scene = rng.among(&survey.boundaries);
    // A long scene can cost many races, and a lapse needs more tries than a plain race does.
    let (least, most) = if has_lapse { (2, 3) } else { (3, 10) };
    if !rng.one_in((u64::from(scene.position) / USUAL_RACERS).clamp(least, most)) {
        return None;
    }
    let back = rng.among(&[1, 1, 1, 1, 1, 1, 2, 0]);
    if survey.requests.len() == 1 || rng.one_in(3) {
        scene.position = scene.position.saturating_sub(back);
        return Some((scene, None));
    }
    // What changed the path is most likely the work of an earlier request of the same kind.
    let kind = setup.kind_of(RequestId(scene.position));
    let mut kinds = survey.requests.iter();
    let like = kinds
        .find(|of_kind| setup.kind_of(of_kind[0]) == kind)
        .expect("a boundary is a request");
    let nth = like.partition_point(|request| request.0 < scene.position);
    scene.position = like[nth.saturating_sub(back as usize)].0;
    Some((scene, Some(&like[..]).filter(|_| !rng.one_in(3))))
}

/// Mostly at the start. Or at the very end, where no later request can mend what the race leaves.
fn draw_anywhere<'s>(rng: &mut Rng, setup: &Setup, survey: &'s Survey) -> Opening<'s> {
    let requests = setup.requests - setup.spare_requests;
    let is_biased = survey.has_draws && rng.one_in(2);
    let scene = Boundary {
        position: if rng.one_in((u64::from(requests) / USUAL_RACERS).clamp(6, rarest(setup, 96))) {
            let anywhere = rng.scale(1, requests.into()) as u32;
            rng.among(&[anywhere, requests])
        } else {
            0
        },
        bias: is_biased.then(|| rng.scale(1, 4) as u8 - 1),
        gap: Duration::ZERO,
    };
    let kinds = survey.requests.len() as u64;
    let kind =
        (kinds > 1 && rng.one_in(4)).then(|| &survey.requests[rng.up_to(kinds - 1) as usize][..]);
    (scene, kind)
}

/// The next requests from `first` on, of one kind or of all; or else any, with each kind as likely as
/// any other.
fn draw_racers(
    rng: &mut Rng,
    survey: &Survey,
    (first, kind): (u32, Option<&[RequestId]>),
    count: u32,
) -> Requests {
    let mut racers = SmallVec::new();
    if let Some(like) = kind {
        let later = like.iter().filter(|request| request.0 >= first);
        racers.extend(later.take(count as usize).copied());
    } else if count > 0 && rng.one_in(if survey.requests.len() > 1 { 1 } else { 4 }) {
        for _ in 0..2 * count {
            let of_kind = &survey.requests[rng.up_to(survey.requests.len() as u64 - 1) as usize];
            let later = &of_kind[of_kind.partition_point(|request| request.0 < first)..];
            let racer = rng.among(if later.is_empty() { of_kind } else { later });
            if racers.len() < count as usize && !racers.contains(&racer) {
                racers.push(racer);
            }
        }
    }
    for next in (first..).map(RequestId) {
        if racers.len() == count as usize {
            break;
        }
        if !racers.contains(&next) {
            racers.push(next);
        }
    }
    racers
}

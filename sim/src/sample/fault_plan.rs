//! Which faults a seed aims at which sites, and at which visit to each.

use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::recipe::{Course, Recipe};
use crate::faults::{Fault, Faults, Place, Site};
use crate::rng::Rng;
use crate::survey::{Handler, KindSet, SiteName, Survey, shape_of_unanswered};
use crate::system::{Aim, Setup};

/// Roughly; it makes for about one evenly placed fault in a run.
const VISITS_A_REQUEST: u64 = 20;
pub(super) const LASTING_ALL_RUN: Faults = Faults::of(&[Fault::ClockSkew, Fault::ClockDrift]);

/// The requests whose steps a plan aims at.
#[derive(Clone, Copy)]
pub(crate) struct Racers {
    pub count: u32,
    pub kinds: KindSet,
}

/// One visit to one site.
#[derive(Clone, Copy)]
pub(super) struct Target {
    site: SiteName,
    visits_left: u64,
}

impl Target {
    pub fn first_visit(site: SiteName) -> Target {
        Target {
            site,
            visits_left: 1,
        }
    }

    /// Draws a site at which `kind` can strike. Long flows are mostly steps that race with nothing, so
    /// two draws in three go to the sites just after a check or just before an effect.
    pub fn draw(rng: &mut Rng, survey: &Survey, racers: Racers, kind: Fault) -> Option<Target> {
        let class = rng.among(&[&survey.after_checks[..], &survey.before_effects, &[]]);
        Target::draw_from(class, rng, survey, racers, kind)
    }

    /// `class` lists the sites to try first.
    fn draw_from(
        class: &[usize],
        rng: &mut Rng,
        survey: &Survey,
        racers: Racers,
        kind: Fault,
    ) -> Option<Target> {
        const TRIES: u32 = 64;
        let last = survey.sites.len().checked_sub(1)? as u64;
        for tries in 0..TRIES {
            let is_classed = !class.is_empty() && tries < TRIES / 2;
            let nth = if is_classed {
                rng.among(class)
            } else {
                rng.up_to(last) as usize
            };
            let site = survey.sites[nth];
            if site.offers.contains(kind) && site.visitors.meets(racers.kinds) {
                let all = u64::from(site.visits) * u64::from(racers.count.max(1));
                let visits_left = match rng.up_to(3) {
                    0 => 1 + rng.up_to(all - 1),
                    1 => rng.scale(1, all),
                    _ => rng.scale(1, site.visits.into()),
                };
                let site = site.name;
                return Some(Target { site, visits_left });
            }
        }
        None
    }

    /// Counts a visit, and returns whether it is the one.
    #[inline]
    pub fn is_hit_by(&mut self, site: Site) -> bool {
        if self.site != name_of(site) {
            return false;
        }
        self.visits_left -= 1;
        self.visits_left == 0
    }
}

#[inline]
pub(super) fn name_of(site: Site) -> SiteName {
    SiteName {
        shape: site.shape,
        is_point: matches!(site.place, Place::Point | Place::CleanUp),
    }
}

#[derive(Default)]
pub(crate) struct FaultPlan {
    /// The kinds that this seed uses.
    pub mix: Faults,
    /// If set, the run has only its fault.
    pub recipe: Option<Recipe>,
    /// If set, faults of this kind last so long.
    pub length: Option<(Fault, Duration)>,
    targets: SmallVec<[(Fault, Target); 4]>,
    /// How many more faults may strike at sites that the survey lacks, such as those of clean-up code.
    strays: u64,
    /// For each such site seen, the visits until it fires; 0 if it never will.
    fuses: FxHashMap<SiteName, u64>,
    racers: u32,
    /// Whether faults come in groups, as when one bad time source steps several clocks.
    echoes: bool,
    /// In place of all this, each visit of any site fires with one chance in so many.
    evenly: Option<u64>,
}

impl FaultPlan {
    /// Draws a mix: sometimes none, most often one kind, otherwise several.
    pub fn draw(rng: &mut Rng, setup: &Setup, survey: &Survey, racers: Racers) -> FaultPlan {
        if setup.faults.is_empty() || setup.aim == Aim::ByObserver || rng.one_in(6) {
            return FaultPlan::default();
        }
        let kinds = rng.among(&[1, 1, 1, 1, 2, 2, 3, Fault::ALL.len()]);
        let mix: Faults = (0..kinds).map(|_| setup.faults.draw(rng)).collect();
        let mut plan = FaultPlan {
            mix,
            racers: racers.count,
            echoes: setup.aim == Aim::Surveyed && rng.one_in(2),
            ..FaultPlan::default()
        };
        let at_sites = mix.difference(LASTING_ALL_RUN);
        if at_sites.is_empty() {
            return plan;
        }
        let count = rng.among(&[1, 1, 1, 1, 2, 2, 3, 6]);
        plan.strays = count - u64::from(!survey.sites.is_empty());
        if setup.aim == Aim::Even {
            plan.strays = count;
            plan.evenly = Some(VISITS_A_REQUEST * u64::from(racers.count));
            return plan;
        }
        for _ in 0..count {
            let kind = at_sites.draw(rng);
            if let Some(target) = Target::draw(rng, survey, racers, kind) {
                plan.targets.push((kind, target));
            }
        }
        plan
    }

    /// The one fault of a recipe. It strikes the first racer that gets to its site.
    pub fn of_recipe(rng: &mut Rng, survey: &Survey, racers: Racers, recipe: Recipe) -> FaultPlan {
        let (first, kind) = (Racers { count: 1, ..racers }, recipe.kind);
        let mut target = match recipe.course {
            Course::Lapse => Target::draw(rng, survey, first, kind),
            Course::LateCall => Target::draw_from(&survey.effects, rng, survey, first, kind),
        };
        // A reset loses what is on the wire, so only a call that the server has taken outlives it.
        if let (Some(target), Course::LateCall, Fault::Drop) = (&mut target, recipe.course, kind) {
            target.site.shape = shape_of_unanswered(target.site.shape);
        }
        FaultPlan {
            mix: Faults::of(&[kind]),
            targets: target.map(|target| (kind, target)).into_iter().collect(),
            recipe: Some(recipe),
            ..FaultPlan::default()
        }
    }

    /// The fault that leads to a handler, at each of the first `visits` to its site.
    pub fn toward(handler: &Handler, setup: &Setup, visits: u64) -> FaultPlan {
        let (kind, site) = (handler.fault, handler.site);
        FaultPlan {
            mix: Faults::of(&[kind]),
            // A stall must outlast a call's time-out.
            length: Faults::STALLS
                .contains(kind)
                .then(|| (kind, setup.long_delay())),
            targets: (1..=visits)
                .map(|visits_left| (kind, Target { site, visits_left }))
                .collect(),
            ..FaultPlan::default()
        }
    }

    /// That fault, and mostly another one inside the handler. Or else two requests both get there.
    pub fn beyond(rng: &mut Rng, handler: &Handler, setup: &Setup) -> FaultPlan {
        let (site, offers) = rng.among(&handler.beyond);
        let kinds = offers.intersection(setup.faults);
        if kinds.is_empty() || rng.one_in(2) {
            return FaultPlan::toward(handler, setup, 1 + rng.up_to(1));
        }
        let (mut plan, kind) = (FaultPlan::toward(handler, setup, 1), kinds.draw(rng));
        plan.mix = plan.mix.with(kind);
        plan.targets.push((kind, Target::first_visit(site)));
        plan
    }

    #[inline]
    pub fn follows(&self, course: Course) -> bool {
        self.recipe.is_some_and(|recipe| recipe.course == course)
    }

    /// Whether a fault still waits for its site.
    pub fn has_targets(&self) -> bool {
        !self.targets.is_empty()
    }

    /// Whether no site will fire any more.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.strays == 0 && self.targets.is_empty()
    }

    /// The fault to strike at this visit of a site, if any.
    #[inline]
    pub fn at_site(
        &mut self,
        rng: &mut Rng,
        survey: &Survey,
        site: Site,
        offered: Faults,
    ) -> Option<Fault> {
        let mut hit = None;
        self.targets.retain(|(kind, target)| {
            let is_hit = offered.contains(*kind) && target.is_hit_by(site);
            if is_hit {
                hit = Some(*kind);
            }
            !is_hit
        });
        let kinds = offered.intersection(self.mix);
        if hit.is_some() || self.strays == 0 || kinds.is_empty() {
            return hit;
        }
        let fires = match self.evenly {
            Some(odds) => rng.one_in(odds),
            None if survey.known.contains(&name_of(site)) => false,
            None => {
                let arm = || u64::from(rng.one_in(3)) * rng.scale(1, self.racers.into());
                let fuse = self.fuses.entry(name_of(site)).or_insert_with(arm);
                std::mem::replace(fuse, fuse.saturating_sub(1)) == 1
            }
        };
        self.strays -= u64::from(fires);
        fires.then(|| kinds.draw(rng))
    }

    /// Whether the fault that has just struck one server strikes another at the same moment.
    pub fn echo(&self, rng: &mut Rng) -> bool {
        self.echoes && !rng.one_in(4)
    }
}

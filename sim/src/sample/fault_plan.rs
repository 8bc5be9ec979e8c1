//! Which faults a seed aims at which sites, and at which visit to each.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::persistence::Persistence;
use super::recipe::{Course, Recipe};
use crate::faults::{Fault, Faults, Place, Site};
use crate::ids::RequestId;
use crate::rng::Rng;
use crate::survey::{KindSet, Lead, NthVisit, SiteName, Survey, SurveyedSite, shape_of_unanswered};
use crate::system::{Aim, Setup};

/// Roughly; it makes for about one evenly placed fault in a run.
const VISITS_A_REQUEST: u64 = 20;
pub(super) const LASTING_ALL_RUN: Faults = Faults::of(&[Fault::ClockSkew, Fault::ClockDrift]);

/// The requests whose steps a plan aims at.
#[derive(Clone, Copy)]
pub(crate) struct Racers<'s> {
    pub count: u32,
    pub kinds: KindSet,
    /// If there are any, it aims mostly at these sites.
    pub focus: &'s [SurveyedSite],
}

impl Racers<'_> {
    pub fn crowd(count: u32) -> Self {
        Racers {
            count: count.max(1),
            kinds: KindSet::ALL,
            focus: &[],
        }
    }
}

/// One visit to one site.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub site: SiteName,
    visits_left: u64,
}

impl Target {
    /// Draws a site at which `kind` can strike. Long flows are mostly steps that race with nothing, so
    /// two draws in three go to the sites just after a check or just before an effect.
    pub fn draw(rng: &mut Rng, survey: &Survey, racers: Racers<'_>, kind: Fault) -> Option<Target> {
        let class = match racers.focus.is_empty() || rng.one_in(4) {
            true => rng.among(&[&survey.after_checks[..], &survey.before_effects, &[]]),
            false => racers.focus,
        };
        Target::draw_from(class, rng, survey, racers, kind)
    }

    /// `class` lists the sites to try first.
    pub fn draw_from(
        class: &[SurveyedSite],
        rng: &mut Rng,
        survey: &Survey,
        racers: Racers<'_>,
        kind: Fault,
    ) -> Option<Target> {
        const TRIES: usize = 32;
        let lists = [class, &survey.sites]
            .into_iter()
            .filter(|sites| !sites.is_empty());
        let site = (lists
            .flat_map(|sites| [sites; TRIES])
            .map(|sites| rng.among(sites)))
        .find(|site| site.offers.contains(kind) && site.visitors.meets(racers.kinds))?;
        let all = u64::from(site.visits) * u64::from(racers.count);
        let visits_left = match rng.up_to(3) {
            0 => 1 + rng.up_to(all - 1),
            1 => rng.scale(1, all),
            _ => rng.scale(1, site.visits.into()),
        };
        Some(Target {
            site: site.name,
            visits_left,
        })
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

/// A fault that strikes the first few requests to make some visit.
struct LeadFault {
    kind: Fault,
    at: NthVisit,
    requests_left: u64,
    /// Who has come to its site, once for each visit.
    visitors: Vec<Option<RequestId>>,
}

impl LeadFault {
    /// Counts a visit, and returns whether it is struck.
    fn strikes(&mut self, site: Site, offered: Faults) -> bool {
        if self.at.site != name_of(site) {
            return false;
        }
        let earlier = self.visitors.iter().filter(|by| **by == site.by).count() as u32;
        self.visitors
            .extend((earlier < self.at.nth).then_some(site.by));
        let strikes = earlier + 1 == self.at.nth && offered.contains(self.kind);
        self.requests_left -= u64::from(strikes);
        strikes
    }
}

#[derive(Default)]
pub(crate) struct FaultPlan {
    /// The kinds that this seed uses.
    pub mix: Faults,
    /// If set, the run has only its fault.
    pub recipe: Option<Recipe>,
    /// The kinds that a lead has given, or that persist. They strike alike each time, and outlast every time-out.
    pub led: Faults,
    targets: SmallVec<[(Fault, Target); 4]>,
    of_lead: SmallVec<[LeadFault; 2]>,
    persistence: Persistence,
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
    pub fn draw(rng: &mut Rng, setup: &Setup, survey: &Survey, racers: Racers<'_>) -> FaultPlan {
        if setup.faults.is_empty() || setup.aim == Aim::ByObserver || rng.one_in(4) {
            return FaultPlan::default();
        }
        let kinds = Some(rng.few(4))
            .filter(|few| *few < 4)
            .unwrap_or(Fault::ALL.len() as u64);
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
        let count = rng.few(8);
        plan.strays = count - u64::from(!survey.sites.is_empty());
        if setup.aim == Aim::Even {
            plan.strays = count;
            plan.evenly = Some(VISITS_A_REQUEST * u64::from(racers.count));
            return plan;
        }
        plan.persistence = Persistence::draw(&mut rng.fork(), setup);
        for _ in 0..count {
            let kind = at_sites.draw(rng);
            if let Some(target) = Target::draw(rng, survey, racers, kind) {
                plan.targets.push((kind, target));
            }
        }
        plan
    }

    /// The one fault of a recipe. It strikes the first racer that gets to its site.
    pub fn of_recipe(
        rng: &mut Rng,
        survey: &Survey,
        first: Racers<'_>,
        recipe: Recipe,
    ) -> FaultPlan {
        let kind = recipe.kind;
        let mut target = match recipe.course {
            Course::Lapse | Course::Loss => Target::draw(rng, survey, first, kind),
            Course::Overtaken => Target::draw_from(&survey.after_checks, rng, survey, first, kind),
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

    /// Adds a lead's faults, for the first so many `requests` that come their way.
    pub fn follow(&mut self, lead: &Lead, requests: u64) {
        for &(kind, at) in &lead.faults {
            self.mix = self.mix.with(kind);
            self.led = self.led.with(kind);
            self.of_lead.push(LeadFault {
                kind,
                at,
                requests_left: requests,
                visitors: Vec::new(),
            });
        }
    }

    #[inline]
    pub fn follows(&self, course: Course) -> bool {
        self.recipe.is_some_and(|recipe| recipe.course == course)
    }

    /// Whether the step at which its fault strikes is then preempted.
    #[inline]
    pub fn holds_the_step(&self) -> bool {
        self.follows(Course::LateCall) || self.follows(Course::Loss)
    }

    /// Whether a fault still waits for its site.
    pub fn has_targets(&self) -> bool {
        !self.targets.is_empty() || !self.of_lead.is_empty()
    }

    /// Whether no site will fire any more.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.strays == 0 && !self.has_targets() && !self.persistence.is_active()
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
        if let Some(kind) = self.persistence.again(site, offered) {
            self.led = self.led.with(kind);
            return Some(kind);
        }
        let kind = self.aimed_at(rng, survey, site, offered)?;
        self.persistence.note(kind, site);
        Some(kind)
    }

    #[inline]
    fn aimed_at(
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
        self.of_lead.retain(|fault| {
            if fault.strikes(site, offered) {
                hit = Some(fault.kind);
            }
            fault.requests_left > 0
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

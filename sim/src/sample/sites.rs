//! Lists the sites of a scout's runs, and marks those that follow a check or precede an effect.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::fault_plan::name_of;
use super::visits::Visit;
use crate::survey::{KindSet, SiteName, Survey, SurveyedSite};
use crate::system::Setup;

type Sites = IndexMap<SiteName, SurveyedSite, FxBuildHasher>;

/// Those of one run.
pub(super) fn listed(visits: &[Visit], setup: &Setup) -> Vec<SurveyedSite> {
    let mut sites = Sites::default();
    add(&mut sites, visits, setup);
    sites.into_values().collect()
}

fn add(sites: &mut Sites, visits: &[Visit], setup: &Setup) {
    let mut counts = FxHashMap::default();
    for Visit { site, .. } in visits {
        let (name, offers) = (name_of(*site), site.place.offers());
        let count = counts.entry((site.by, name)).or_insert(0);
        *count += 1;
        let known = sites.entry(name).or_insert(SurveyedSite {
            name,
            offers,
            visitors: KindSet::default(),
            visits: 1,
        });
        // One statement may stand in the work and in its clean-up.
        if name.is_point {
            known.offers = known.offers.union(offers);
        }
        known.visitors.add(site.by.and_then(|by| setup.kind_of(by)));
        known.visits = known.visits.max(*count);
    }
}

/// The shapes of the calls that have had different replies.
fn checks(runs: &[Vec<Visit>]) -> FxHashSet<u32> {
    let (mut replies, mut checks) = (FxHashMap::default(), FxHashSet::default());
    for visits in runs {
        let mut calls = FxHashMap::default();
        for visit in visits {
            if visit.is_call() {
                calls.insert(visit.site.by, visit.site.shape);
            } else if let (Some(reply), Some(call)) = (visit.reply, calls.get(&visit.site.by)) {
                checks.extend((*replies.entry(*call).or_insert(reply) != reply).then_some(*call));
            }
        }
    }
    checks
}

pub(super) fn classify(survey: &mut Survey, runs: &[Vec<Visit>], setup: &Setup) {
    let (mut sites, checks) = (Sites::default(), checks(runs));
    let [mut after_checks, mut before_effects, mut effects]: [FxHashSet<SiteName>; 3] =
        Default::default();
    for visits in runs {
        add(&mut sites, visits, setup);
        // For each request, its last call and the sites since then.
        let mut recent = FxHashMap::<_, (Option<u32>, Vec<SiteName>)>::default();
        for visit in visits {
            let (call, since) = recent.entry(visit.site.by).or_default();
            since.push(name_of(visit.site));
            if visit.is_call() {
                if call.is_some_and(|call| checks.contains(&call)) {
                    after_checks.extend(since.iter());
                }
                if visit.has_effect {
                    before_effects.extend(since.iter());
                    effects.insert(name_of(visit.site));
                }
                *call = Some(visit.site.shape);
                since.clear();
            }
        }
    }
    let among = |names: FxHashSet<SiteName>| {
        sites
            .values()
            .filter(|site| names.contains(&site.name))
            .copied()
            .collect()
    };
    [survey.after_checks, survey.before_effects, survey.effects] =
        [after_checks, before_effects, effects].map(among);
    survey.known = sites.keys().copied().collect();
    survey.sites = sites.into_values().collect();
}

//! Whether an old failing run still fails, now that its design may have been changed.

use locklab_sim::Faults;

use super::guarded::unless_it_panics;
use crate::check::Counterexample;
use crate::design::{Built, Design};
use crate::story::Story;

impl Counterexample {
    /// Makes its choices again in `design`, which `built` is built from, and tells the story if its
    /// property breaks. The design is made as small as the run was, and is otherwise left as it is.
    pub(crate) fn recurs_in(&self, design: &Design, built: &Built) -> Option<Story> {
        let mut properties = built.properties.iter().zip(&built.decides);
        properties.find(|(property, decides)| {
            let is_faultless = property.decides_without_faults && self.story.faults.is_empty();
            (**decides || is_faultless) && property.name == self.property
        })?;
        let (setup, mut run) = (&built.blueprint.setup, self.clone());
        let mut settings = built.settings.clone();
        let sizes = built.sizes.iter().map(|(key, _, now)| (key.as_str(), *now));
        for (key, now) in sizes.chain([("instances", setup.instances.into())]) {
            if let Some(Ok(then)) = self.scenario.settings.get(key).map(|then| then.parse()) {
                settings.insert(key.to_owned(), now.min(then).to_string());
            }
        }
        // A story leaves the arrivals open if they were too far apart for so few requests.
        settings.retain(|key, _| {
            !matches!(key.as_str(), "rate" | "arrival") || self.scenario.settings.contains_key(key)
        });
        let faults: Faults = self.scenario.faults.iter().copied().collect();
        let most = self.scenario.max_faults.unwrap_or(u32::MAX);
        run.scenario.settings = settings;
        run.scenario.faults = faults.intersection(setup.faults).iter().collect();
        run.scenario.max_faults = Some(most.min(setup.max_faults));
        let small = run.build(design).ok()?;
        let record =
            || Counterexample::record(design, &small, None, run.schedule, run.choices, Vec::new());
        // The search that follows reports a model's panic, with its seed.
        Some(unless_it_panics(record).ok()??.story)
    }
}

//! A file with some changes, and how one is made from another.

use std::collections::BTreeSet;
use std::sync::Arc;

use locklab_models::servers::database::TableInfo;
use locklab_properties::ONE_AT_A_TIME;

use super::Change;
use super::burden::Burden;
use super::draft::{Draft, Edit, Edits};
use super::rewrites::{Proposal, is_a_last_resort};
use super::sites::{Flow, Site};
use super::trial::Trial;
use crate::design::{Built, Design};

/// As yet only text.
#[derive(Clone)]
pub(super) struct Sketch {
    pub draft: Draft,
    pub changes: Vec<Change>,
    pub burden: Burden,
}

/// One that loads.
#[derive(Clone)]
pub(super) struct Candidate {
    pub sketch: Sketch,
    pub design: Design,
    pub built: Arc<Built>,
    tables: Vec<TableInfo>,
}

impl Sketch {
    pub fn with(&self, proposal: Proposal) -> Option<Sketch> {
        Some(Sketch {
            draft: self.draft.edited(&proposal.edits)?,
            changes: [&self.changes[..], &[proposal.change]].concat(),
            burden: self.burden.and(&proposal.burden),
        })
    }

    pub fn is_a_last_resort(&self) -> bool {
        self.changes.iter().any(is_a_last_resort)
    }

    /// Whether it has every kind of change that the other has.
    pub fn includes(&self, other: &Sketch) -> bool {
        let has = |change: &Change| self.changes.iter().any(|own| own.rewrite == change.rewrite);
        other.changes.iter().all(has)
    }
}

fn called_by(flow: &Flow<'_>) -> BTreeSet<String> {
    flow.sites()
        .filter_map(|site| site.text("call").map(str::to_lowercase))
        .collect()
}

/// A locking clause does not make it another read.
fn read_of(site: &Site) -> String {
    site.unlocked_sql()
        .map_or_else(|| site.words().join(" "), str::to_owned)
}

impl Candidate {
    pub fn new(sketch: Sketch, design: Design, built: Built) -> Candidate {
        Candidate {
            sketch,
            design,
            tables: built.blueprint.database.mysql.tables(),
            built: Arc::new(built),
        }
    }

    /// `None` if its steps cannot be edited.
    pub fn flow(&self) -> Option<Flow<'_>> {
        let file = self.design.file()?;
        Flow::of(&self.sketch.draft, file, &self.built, &self.tables)
    }

    /// Loads a change of this file, and clears up after it. `None` if it does not load.
    pub fn changed(&self, sketch: Sketch, trial: &Trial<'_>) -> Option<Candidate> {
        let load = |sketch: Sketch| {
            let design = self.design.with_text(&sketch.draft.text()).ok()?;
            let built = trial.build(&design).ok()?;
            Some(Candidate::new(sketch, design, built))
        };
        let loaded = load(sketch)?;
        match self.tidied(&loaded) {
            Some(draft) => load(Sketch {
                draft,
                ..loaded.sketch
            }),
            None => Some(loaded),
        }
    }

    /// Removes the methods that are no longer called, and marks the reads whose results are no longer used.
    /// `None` if there are none.
    fn tidied(&self, changed: &Candidate) -> Option<Draft> {
        let (old, new) = (self.flow()?, changed.flow()?);
        let unused = |candidate: &Candidate, site: &Site| {
            candidate.built.outline.unused_reads().contains(&site.id)
        };
        let mut edits = Edits::default();
        // Only where `one-at-a-time` decides would they leave the verdict open.
        if (changed.built.properties.iter()).any(|own| own.name == ONE_AT_A_TIME) {
            let known = old.sites().filter(|site| unused(self, site));
            let known: BTreeSet<_> = known.map(read_of).collect();
            let is_new = |site: &&Site| unused(changed, site) && !known.contains(&read_of(site));
            for site in new.sites().filter(is_new) {
                edits.add(&site.place, Edit::Set("unused", "true".to_owned()));
            }
        }
        let draft = &changed.sketch.draft;
        let (mut tidied, idle) = (draft.edited(&edits)?, &called_by(&old) - &called_by(&new));
        tidied.retain_methods(|name| !idle.contains(&name.to_lowercase()));
        (tidied.text() != draft.text()).then_some(tidied)
    }
}

//! Finds the limits that two or three requests do not reach, by serving many one by one.

use std::collections::BTreeSet;
use std::sync::Arc;

use locklab_models::promise::OutcomeKind;

use super::call::{Call, Role, shape_of_key};
use super::data::Data;
use super::harness::{Harness, Scene};
use super::schedule::{Lineup, Member, Run, Stage};
use super::wording::short;
use crate::base::Error;

/// So many requests are served, and with a stale read to account for, so many.
const FEW: usize = 12;
const MANY: usize = 120;
/// The path of a request may change so often on the way.
const CHANGES_MAX: usize = 3;
/// Numbers are moved on by up to 4 to the power of this many requests.
const LEAPS: u32 = 13;

#[derive(Default)]
pub(super) struct Limits {
    /// Each has two racers, of which only the first should take the old path.
    pub lineups: Vec<Lineup>,
    pub doubt: Option<String>,
}

/// Whether a request has added or removed rows or members of something that a read reads.
fn has_grown(harness: &Harness<'_>, before: &Data, after: &Data, read: &Call) -> bool {
    let mut tables = harness.stores.catalog.tables.iter().enumerate();
    let size = |data: &Data| {
        let keys = data
            .keys
            .iter()
            .filter(|(key, _)| read.names.contains(&shape_of_key(&key.name)));
        keys.map(|(_, value)| value.items.len()).sum::<usize>()
    };
    tables.any(|(nth, table)| {
        read.names.contains(&table.name) && before.tables[nth].len() != after.tables[nth].len()
    }) || size(before) != size(after)
}

/// The tables, and the shapes of the keys, that differ.
fn changed(harness: &Harness<'_>, before: &Data, after: &Data) -> Vec<String> {
    let tables = harness.stores.catalog.tables.iter().enumerate();
    let tables = tables.filter(|(nth, _)| before.tables[*nth] != after.tables[*nth]);
    let keys = before.keys.keys().chain(after.keys.keys());
    let keys = keys.filter(|key| before.keys.get(key) != after.keys.get(key));
    (tables.map(|(_, table)| table.name.clone()))
        .chain(keys.map(|key| shape_of_key(&key.name)))
        .collect()
}

impl Harness<'_> {
    /// Whether the last thing that a lone request learnt was by this read, or by a lock or a write on its data.
    fn is_stopped_by(&self, run: &Run, read: &Call) -> bool {
        let mut calls = run.exchanges(0).map(|(_, own)| &own.call);
        let last =
            calls.rfind(|call| !call.ends_a_transaction() && !self.habits.is_on_a_lease(call));
        last.is_some_and(|call| {
            call.shape == read.shape || call.role >= Role::Lock && call.overlaps(read)
        })
    }

    /// A lone request in a scene. `None` if its calls of `before` fail there.
    pub fn serve(
        &mut self,
        scene: &mut Scene,
        member: Member,
    ) -> Result<Option<(Stage, Run)>, Error> {
        match self.stage(Some(scene), &[member]) {
            Ok(stage) => Ok(Some((stage.clone(), self.one_by_one(&stage, &[0])?))),
            Err(_) => self.go_on().map(|()| None),
        }
    }

    /// `stale` are the reads of this kind that a race has left stale, with no harm so far.
    pub fn limits(&mut self, first: Member, mut stale: Vec<Arc<Call>>) -> Result<Limits, Error> {
        let (count, mut limits) = (self.file.kinds[first.kind].count.max(1), Limits::default());
        // The set-up may have users for only so many requests as the file sends.
        let mut wraps = false;
        let member = |nth: usize, wraps: bool| Member {
            n: first.n
                + if wraps {
                    nth as u32 % count
                } else {
                    nth as u32
                },
            ..first
        };
        let (mut scene, mut earlier) = (Scene::of(self.origin.clone()), Vec::new());
        let (mut at_first, mut last): (Option<Run>, Option<(Stage, Run)>) = (None, None);
        let (mut most, mut moved) = (FEW, BTreeSet::new());
        while earlier.len() < most {
            let (nth, mut next) = (earlier.len(), scene.clone());
            let served = self.serve(&mut next, member(nth, wraps))?;
            let has_changed = last.as_ref().is_some_and(|(_, last)| {
                served
                    .as_ref()
                    .is_none_or(|(_, run)| run.path(0) != last.path(0))
            });
            if has_changed && !wraps && nth >= count as usize {
                let alone = self.serve(&mut Scene::of(self.origin.clone()), member(nth, false))?;
                if alone
                    .zip(at_first.as_ref())
                    .is_none_or(|((_, alone), first)| alone.path(0) != first.path(0))
                {
                    wraps = true;
                    continue;
                }
            }
            if has_changed && nth > 1 && limits.lineups.len() < CHANGES_MAX {
                let racers = vec![earlier[nth - 1], member(nth, wraps)];
                limits.lineups.push(Lineup {
                    earlier: earlier[..nth - 1].to_vec(),
                    leap: 0,
                    racers,
                });
            }
            let goes_on = |run: &Run| {
                run.last_write(0).is_some()
                    && (!has_changed || run.outcome(0) == Some(OutcomeKind::Succeeded))
            };
            let (stage, run) = match served {
                Some((stage, run)) if goes_on(&run) => (stage, run),
                other => {
                    // One that is turned away for having come before has not reached the limit that all share.
                    stale.retain(|read| {
                        wraps
                            || !other
                                .as_ref()
                                .is_some_and(|(_, run)| self.is_stopped_by(run, read))
                    });
                    break;
                }
            };
            moved.extend(changed(self, &stage.data, &run.data));
            if stale
                .iter()
                .any(|read| has_grown(self, &stage.data, &run.data, read))
            {
                most = MANY;
            }
            (scene, scene.data) = (next, run.data.clone());
            earlier.push(member(nth, wraps));
            at_first.get_or_insert_with(|| run.clone());
            last = Some((stage, run));
        }
        let Some((stage, run)) = last.filter(|_| !stale.is_empty()) else {
            return Ok(limits);
        };
        let has_stopped = earlier.len() < most;
        if let Some(read) = stale.iter().find(|read| {
            has_stopped
                || read.names.is_disjoint(&moved)
                || has_grown(self, &stage.data, &run.data, read)
        }) {
            limits.doubt = Some(format!(
                "a request can write after its {} has gone stale, and {} requests reach no limit that it may check. Lower that \
                 limit in the set-up. If there is none, add `tolerate = [\"no-unused-stale-read\"]`",
                short(read),
                earlier.len()
            ));
            return Ok(limits);
        }
        let racers = vec![
            member(earlier.len(), wraps),
            member(earlier.len() + 1, wraps),
        ];
        if let Some(leap) = self.last_leap(&scene, &stage.data, &run, racers[0])? {
            limits.lineups.push(Lineup {
                earlier,
                leap,
                racers,
            });
        }
        Ok(limits)
    }

    /// Moves on the numbers that `run` has moved since `before`, and returns how far that can go before
    /// the next request takes another path. `None` if no distance changes its path.
    fn last_leap(
        &mut self,
        scene: &Scene,
        before: &Data,
        run: &Run,
        next: Member,
    ) -> Result<Option<u64>, Error> {
        let mut is_alike = |leap: u64| {
            let mut scene = scene.clone();
            scene.data = run.data.extrapolated(before, &self.stores.catalog, leap);
            // The columns may not take such numbers.
            if self.write(&scene.data).is_err() {
                return Ok(false);
            }
            Ok::<_, Error>(
                self.serve(&mut scene, next)?
                    .is_some_and(|(_, own)| own.path(0) == run.path(0)),
            )
        };
        let (mut near, mut far) = (0, None);
        for leap in (0..=LEAPS).map(|power| 4_u64.pow(power)) {
            if !is_alike(leap)? {
                far = Some(leap);
                break;
            }
            near = leap;
        }
        while let Some(end) = far.filter(|far| far - near > 1) {
            match (near.midpoint(end), is_alike(near.midpoint(end))?) {
                (middle, true) => near = middle,
                (middle, false) => far = Some(middle),
            }
        }
        Ok(far.map(|_| near))
    }
}

//! UPDATE and DELETE, of one table or of several.

use std::collections::BTreeSet;

use super::join::Pass;
use super::journal::{Change, Refusal};
use super::scan::Found;
use super::select::{sort, sort_values};
use super::{Exec, Flow, IGNORED, Result, row};
use crate::servers::mysql::innodb::entry::EntryId;
use crate::servers::mysql::plan::write::{Modify, Target};
use crate::servers::mysql::{Reply, Value};

#[derive(Default)]
struct Tally {
    matched: usize,
    changed: u64,
    /// A join can come to a row more than once.
    met: Option<BTreeSet<(usize, Value)>>,
}

impl Exec<'_> {
    /// Rows of the table that is read outermost are written as they are found, and a DELETE treats
    /// the single rows before it alike. The others are written once the search has ended, and so are
    /// rows that it could otherwise meet again.
    pub(super) fn modify(&self, modify: &'static Modify, frame: &mut [Value]) -> Result<Reply> {
        let search = &modify.search;
        let limit = self.count(search.limit.as_ref())?;
        let is_alone = search.join.only_lookup().is_some();
        let mut tally = Tally {
            met: (!is_alone).then(BTreeSet::new),
            ..Tally::default()
        };
        let has_enough = |count: usize| limit.is_some_and(|limit| count >= limit);
        let pass = Pass::new(limit);
        let is_written_at_once = |target: &Target| match pass.outermost.get() {
            _ if !is_alone
                && target.assignments.is_empty()
                && !target.read_again
                && search.join.always_leads(target.slots.start) =>
            {
                true
            }
            None => is_alone,
            Some((slot, _)) if slot != target.slots.start || target.read_again => false,
            Some(_)
                if !search.order.is_empty()
                    && (!pass.ordered.get() || !target.assignments.is_empty()) =>
            {
                false
            }
            Some((_, Some(index))) => !target.moves_in.contains(&index),
            Some((_, None)) => target.moves_in.is_empty(),
        };
        let change =
            |target, frame: &[Value], tally: &mut Tally| match self.change(target, frame, tally) {
                Err(code) if modify.ignore && IGNORED.contains(&code) => Ok(()),
                other => other,
            };
        if modify.draws_values {
            self.pause_with_a_value()?;
        }
        let mut later = Vec::new();
        if !has_enough(0) {
            self.join(&search.join, frame, &pass, &mut |frame| {
                for target in modify
                    .targets
                    .iter()
                    .filter(|target| is_written_at_once(target))
                {
                    change(target, frame, &mut tally)?;
                }
                if !modify.targets.iter().all(is_written_at_once) {
                    self.keep(frame)?;
                    later.push((
                        sort_values(&search.order, &self.scope(frame))?,
                        frame.to_vec(),
                    ));
                }
                let is_in_order = search.order.is_empty() || pass.ordered.get();
                Ok(if is_in_order && has_enough(tally.matched + later.len()) {
                    Flow::Enough
                } else {
                    Flow::Next
                })
            })?;
        }
        sort(&search.order, &mut later);
        for target in modify
            .targets
            .iter()
            .filter(|target| !is_written_at_once(target))
        {
            for (_, frame) in &later {
                if !has_enough(tally.matched) {
                    change(target, frame, &mut tally)?;
                }
            }
        }
        let generated_key = self.chosen_key().filter(|key| *key != 0);
        Ok(Reply::Done {
            changed: tally.changed,
            matched: tally.matched as u64,
            generated_key,
        })
    }

    fn change(&self, target: &Target, frame: &[Value], tally: &mut Tally) -> Result<()> {
        let identity = &frame[target.slots.end];
        // An outer join may have found no row.
        let Some(home) = EntryId::from_value(identity) else {
            return Ok(());
        };
        if tally
            .met
            .as_mut()
            .is_some_and(|met| !met.insert((target.slots.start, identity.clone())))
        {
            return Ok(());
        }
        let current = self.once(|live| {
            let newest = live.db[home].newest();
            Ok((!newest.deleted).then(|| Found(newest.row.clone(), home)))
        })?;
        // A cascade from an earlier row may have taken this one.
        let Some(Found(old, _)) = current else {
            return Ok(());
        };
        tally.matched += 1;
        let mut new = None;
        if !target.assignments.is_empty() {
            new = row::assign(
                &self.schema.tables[target.table],
                &old,
                &target.assignments,
                &self.scope(frame),
            )?;
            // MySQL compares documents by value, so 3.0 is no change from 3.
            let is_same = |pair: (&Value, &Value)| match pair {
                (Value::Json(new), Value::Json(old)) => new.compare(old).is_eq(),
                (new, old) => new == old,
            };
            if (new.as_ref()).is_none_or(|new| new.iter().zip(old.iter()).all(is_same)) {
                return Ok(());
            }
        }
        if let Some(Refusal(code, _)) = self.write(Change::Replace(home, new), false)? {
            return Err(code);
        }
        tally.changed += 1;
        Ok(())
    }
}

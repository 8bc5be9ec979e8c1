//! Searches one table through several indexes at once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::journal::Cursor;
use super::lookup::Receive;
use super::scan::{Found, Scan};
use super::{Exec, Flow, Result};
use crate::servers::mysql::plan::join::Lookup;
use crate::servers::mysql::plan::path::Path;
use crate::servers::mysql::plan::ranges::Ranges;
use crate::servers::mysql::{Row, Value};
use crate::sql::collation::Key;
use crate::sql::tree::{IfLocked, Locking};

/// Indexes that are read side by side each get a handler of their own, which MySQL does not tell
/// of NOWAIT or SKIP LOCKED.
fn waiting(locking: Locking) -> Locking {
    Locking {
        if_locked: IfLocked::Wait,
        ..locking
    }
}

impl Exec<'_> {
    fn clustered_key(&self, lookup: &Lookup, row: &Row) -> Key {
        self.schema.indexes[self.schema.tables[lookup.table].indexes.start].key(row)
    }

    /// Searches each side of an OR, and gives the rows in the table's order.
    pub(super) fn unite(
        &self,
        lookup: &Lookup,
        mut sides: Vec<(&'static Path, Ranges)>,
        frame: &mut [Value],
        receive: Receive<'_>,
    ) -> Result<Flow> {
        let is_clustered = |path: &Path| self.schema.indexes[path.index].clustered;
        if let Some(locking) = self.locking(lookup)
            && sides
                .iter()
                .all(|(path, _)| path.in_row_order || is_clustered(path))
        {
            let scans = sides
                .into_iter()
                .map(|(path, ranges)| Scan::bare(path.index, ranges, waiting(locking)));
            return self.with_scans(scans, &[], &mut |cursors| {
                self.interleave(lookup, locking, cursors, frame, receive)
            });
        }
        sides.sort_by_key(|(path, _)| is_clustered(path));
        let mut rows = BTreeMap::new();
        for (path, ranges) in sides {
            self.search(lookup, path, ranges, false, frame, &mut |_, row, home| {
                rows.insert(self.clustered_key(lookup, row), Found(row.clone(), home));
                Ok(Flow::Next)
            })?;
        }
        for Found(row, home) in rows.values() {
            if receive(frame, row, *home)? == Flow::Enough {
                return Ok(Flow::Enough);
            }
        }
        Ok(Flow::Next)
    }

    fn with_scans(
        &self,
        mut scans: impl Iterator<Item = Scan>,
        open: &[Cursor],
        use_them: &mut dyn FnMut(&[Cursor]) -> Result<Flow>,
    ) -> Result<Flow> {
        match scans.next() {
            Some(scan) => self.with_scan(scan, |cursor| {
                self.with_scans(scans, &[open, &[cursor]].concat(), use_them)
            }),
            None => use_them(open),
        }
    }

    /// Keeps each search one row ahead, and gives the least of those rows.
    fn interleave(
        &self,
        lookup: &Lookup,
        locking: Locking,
        cursors: &[Cursor],
        frame: &mut [Value],
        receive: Receive<'_>,
    ) -> Result<Flow> {
        let mut ahead = BTreeSet::new();
        let next = |side: usize, frame: &[Value]| -> Result<_> {
            let found = self.fetch(cursors[side], false, &self.scope(frame))?;
            Ok(found.map(|Found(entry, _)| (self.clustered_key(lookup, &entry), Reverse(side))))
        };
        for side in 0..cursors.len() {
            ahead.extend(next(side, frame)?);
        }
        let mut last = None;
        let mut least = ahead.pop_first();
        while let Some((key, Reverse(side))) = least {
            // Among equals, the side that has just moved moves again, or else the last.
            least = match next(side, frame)? {
                Some(own) if ahead.first().is_none_or(|(other, _)| own.0 <= *other) => Some(own),
                own => {
                    ahead.extend(own);
                    ahead.pop_first()
                }
            };
            if last.as_ref() != Some(&key)
                && self.offer(lookup, key.clone(), locking, frame, receive)? == Flow::Enough
            {
                return Ok(Flow::Enough);
            }
            last = Some(key);
        }
        Ok(Flow::Next)
    }

    /// Locks the row that index entries have led to, and hands it over if it passes the filter.
    fn offer(
        &self,
        lookup: &Lookup,
        key: Key,
        locking: Locking,
        frame: &mut [Value],
        receive: Receive<'_>,
    ) -> Result<Flow> {
        let clustered = self.schema.tables[lookup.table].indexes.start;
        match self.lock_by_key(clustered, key, locking, frame)? {
            Some(Found(row, home))
                if self
                    .scope(frame)
                    .on(&row)
                    .passes(&lookup.access.scan.filter)? =>
            {
                receive(frame, &row, home)
            }
            _ => Ok(Flow::Rejected),
        }
    }

    /// Moves on in whichever index is behind, until both are at one row or either is at its end.
    pub(super) fn intersect(
        &self,
        lookup: &Lookup,
        sides: [(&Path, Ranges); 2],
        frame: &mut [Value],
        receive: Receive<'_>,
    ) -> Result<Flow> {
        let locking = self
            .locking(lookup)
            .expect("only a locking search has a choice of plans");
        let scans = sides.map(|(path, ranges)| Scan::bare(path.index, ranges, waiting(locking)));
        let mut merge = |cursors: &[Cursor]| {
            let (mut side, mut rejected) = (0, [false; 2]);
            let mut ahead: Option<Key> = None;
            while let Some(Found(entry, _)) =
                self.fetch(cursors[side], rejected[side], &self.scope(frame))?
            {
                let key = self.clustered_key(lookup, &entry);
                rejected[side] = true;
                match &ahead {
                    Some(other) if key < *other => {}
                    Some(other) if key == *other => {
                        let flow = self.offer(lookup, key, locking, frame, receive)?;
                        if flow == Flow::Enough {
                            return Ok(flow);
                        }
                        (side, ahead, rejected) = (0, None, [flow == Flow::Rejected; 2]);
                    }
                    _ => (side, ahead) = (1 - side, Some(key)),
                }
            }
            if ahead.is_some() {
                self.reject_last(cursors[1 - side])?;
            }
            Ok(Flow::Next)
        };
        self.with_scans(scans.into_iter(), &[], &mut merge)
    }
}

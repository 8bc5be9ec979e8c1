//! Clears away what no read view needs. Old versions go at once, since nothing can tell. When a
//! delete-marked entry goes is a race, since it bounds a gap and can be locked.

use super::entry::{Entry, EntryId, Stamp};
use super::{CommitNo, InnoDb};

impl InnoDb {
    /// The newest commit that every view sees.
    fn horizon(&self) -> CommitNo {
        self.views.front().map_or(self.commits, |(view, _)| *view)
    }

    pub(super) fn forget_history(&mut self) {
        let horizon = self.horizon();
        while let Some((_, id)) = self.history.pop_front_if(|(commit, _)| *commit <= horizon) {
            let versions = &mut self[id].versions;
            let seen_by_all = versions.partition_point(
                |version| matches!(version.stamp, Stamp::Committed(commit) if commit <= horizon),
            );
            versions.drain(..seen_by_all.saturating_sub(1));
        }
    }

    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    /// The entries whose last committed version is a delete, with that commit, oldest first.
    pub fn garbage(&self) -> impl Iterator<Item = (CommitNo, &Entry)> {
        self.garbage_until(CommitNo::MAX)
    }

    fn garbage_until(&self, last: CommitNo) -> impl Iterator<Item = (CommitNo, &Entry)> {
        (self
            .garbage
            .iter()
            .take_while(move |(commit, _)| *commit <= last))
        .map(|(commit, id)| (*commit, &self[*id]))
        .filter(|(commit, entry)| {
            entry
                .committed_by(CommitNo::MAX)
                .is_some_and(|version| version.stamp == Stamp::Committed(*commit))
        })
    }

    /// If an entry that `matters` could be purged now, purges the deletes of all commits but the
    /// newest few. `lag` is given the number of commits, and says how many to leave.
    pub fn purge(&mut self, matters: impl Fn(&Entry) -> bool, lag: impl FnOnce(usize) -> usize) {
        let horizon = self.horizon();
        if !self.garbage_until(horizon).any(|(_, entry)| matters(entry)) {
            return;
        }
        let mut commits: Vec<_> = self
            .garbage_until(horizon)
            .map(|(commit, _)| commit)
            .collect();
        commits.dedup();
        let Some(last) = commits.iter().rev().nth(lag(commits.len())) else {
            return;
        };
        while let Some((commit, id)) = self.garbage.pop_front_if(|(commit, _)| *commit <= *last) {
            if (self[id].versions.last())
                .is_some_and(|newest| newest.stamp == Stamp::Committed(commit))
            {
                self.unlink(id);
            }
        }
    }

    /// Whether an undo has uncovered a delete that purge came for while it was hidden.
    pub(super) fn purge_has_passed(&self, id: EntryId) -> bool {
        let newest = self[id].newest();
        matches!(newest.stamp, Stamp::Committed(commit)
            if newest.deleted && self.garbage.front().is_none_or(|(oldest, _)| commit < *oldest))
    }
}

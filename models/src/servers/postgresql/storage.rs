//! Row versions, in the order in which they were written, and which of them a snapshot sees.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use locklab_sim::ConnId;
use rustc_hash::FxHasher;

use super::schema::TableId;
use crate::sql::tree::LockClause;
use crate::sql::{Row, Value};

/// A run copies only the pages that it writes.
const PAGE: u32 = 64;

/// Counts commits. It starts again from 0 whenever no snapshot is left to tell the difference.
pub type CommitNo = u32;
/// Counts the statements of a transaction.
pub type CommandNo = u32;

/// Where a row version is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid {
    pub table: TableId,
    pub at: u32,
}

/// A statement of an open transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Writer {
    pub conn: ConnId,
    pub command: CommandNo,
}

/// What a rollback has undone leaves no stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stamp {
    Open(Writer),
    Committed(CommitNo),
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Snapshot {
    pub commits: CommitNo,
    /// It also sees the earlier statements of this one's transaction.
    pub reader: Option<Writer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowMode {
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
}

/// A lock on a row.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Holder {
    pub by: Writer,
    pub mode: RowMode,
    /// The place of the version that it has locked. It has the later ones too, but not the earlier ones.
    pub from: u32,
    /// It has only come with a write, and was not asked for.
    pub is_implied: bool,
}

#[derive(Clone, Debug, Hash)]
pub struct Version {
    pub at: u32,
    pub row: Row,
    pub created: Stamp,
    pub ended: Option<Ending>,
    /// The place of the row's first version, by which its locks go.
    pub first: u32,
    /// The place that indexes point to. An update that changes no indexed column keeps it.
    pub root: u32,
    /// How many of its table's indexes have it so far.
    pub indexed: usize,
    pub is_of_set_up: bool,
}

/// An update, or with no `next` a delete.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Ending {
    pub by: Stamp,
    pub next: Option<u32>,
    /// Its writer held the row FOR UPDATE.
    pub changes_key: bool,
}

#[derive(Clone, Default)]
struct Page {
    versions: Vec<Version>,
    is_as_set_up: bool,
}

/// The versions of one table.
#[derive(Clone, Default)]
pub struct Heap {
    pages: Vec<Arc<Page>>,
    /// For the versions beyond the first page, the [`digest`] of each key. Some are out of date.
    keys: BTreeSet<(u64, u32)>,
    keys_of_setup: Arc<BTreeSet<(u64, u32)>>,
}

#[derive(Clone, Default, Hash)]
pub struct Heaps(pub Vec<Heap>);

impl Stamp {
    pub const FROZEN: Stamp = Stamp::Committed(0);

    pub fn is_by(self, conn: ConnId) -> bool {
        matches!(self, Stamp::Open(writer) if writer.conn == conn)
    }
}

impl Ending {
    /// Whether its version can never again be locked in this mode.
    pub fn outdates_for(self, mode: RowMode) -> bool {
        matches!(self.by, Stamp::Committed(_)) && (self.changes_key || mode > RowMode::KeyShare)
    }
}

impl Snapshot {
    pub const LATEST: Snapshot = Snapshot {
        commits: CommitNo::MAX,
        reader: None,
    };

    pub fn includes(self, stamp: Stamp) -> bool {
        match stamp {
            Stamp::Committed(commit) => commit <= self.commits,
            Stamp::Open(writer) => self
                .reader
                .is_some_and(|own| own.conn == writer.conn && writer.command < own.command),
        }
    }

    pub fn sees(self, version: &Version) -> bool {
        self.includes(version.created)
            && !version.ended.is_some_and(|ending| self.includes(ending.by))
    }
}

impl RowMode {
    pub fn of(clause: &LockClause) -> RowMode {
        match (clause.locking.exclusive, clause.is_weaker) {
            (false, true) => RowMode::KeyShare,
            (false, false) => RowMode::Share,
            (true, true) => RowMode::NoKeyUpdate,
            (true, false) => RowMode::Update,
        }
    }

    pub fn conflicts_with(self, other: RowMode) -> bool {
        self as u8 + other as u8 >= 3
    }

    pub fn clause(self) -> &'static str {
        [
            "FOR KEY SHARE",
            "FOR SHARE",
            "FOR NO KEY UPDATE",
            "FOR UPDATE",
        ][self as usize]
    }
}

/// Equal keys of one index have equal digests.
pub fn digest(index: usize, key: &[Value]) -> u64 {
    let mut hasher = FxHasher::with_seed(index);
    for part in key {
        match part {
            Value::Int(int) => int.hash(&mut hasher),
            Value::Text(text) => text.hash(&mut hasher),
            Value::DateTime(at) => at.as_micros().hash(&mut hasher),
            _ => {}
        }
    }
    hasher.finish()
}

impl Heap {
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.pages.iter().flat_map(|page| &page.versions)
    }

    pub fn get(&self, at: u32) -> Option<&Version> {
        let versions = &self.pages.get((at / PAGE) as usize)?.versions;
        Some(
            &versions[versions
                .binary_search_by_key(&at, |version| version.at)
                .ok()?],
        )
    }

    /// The first version at this place or after it. With a digest, it may pass over those of other keys.
    fn next(&self, from: u32, digest: Option<u64>) -> Option<&Version> {
        let pages = self
            .pages
            .iter()
            .take(if digest.is_some() { 1 } else { usize::MAX });
        let mut pages = pages.skip((from / PAGE) as usize);
        let found = pages.find_map(|page| {
            page.versions
                .get(page.versions.partition_point(|version| version.at < from))
        });
        found.or_else(|| {
            let range = (digest?, from)..=(digest?, u32::MAX);
            let firsts = [&self.keys, &*self.keys_of_setup]
                .map(|keys| keys.range(range.clone()).find_map(|(_, at)| self.get(*at)));
            firsts
                .into_iter()
                .flatten()
                .min_by_key(|version| version.at)
        })
    }

    /// The versions from this place on, as [`Heap::next`] finds them.
    pub fn from(&self, from: u32, digest: Option<u64>) -> impl Iterator<Item = &Version> {
        let (mut from, mut rest) = (Some(from), [].iter());
        std::iter::from_fn(move || {
            let found = rest.next().or_else(|| {
                let found = self.next(from.take()?, digest)?;
                // On a page that is read whole, the next one needs no search.
                if digest.is_none() || found.at < PAGE {
                    let page = &self.pages[(found.at / PAGE) as usize].versions;
                    rest = page[page.partition_point(|version| version.at <= found.at)..].iter();
                }
                Some(found)
            })?;
            from = Some(found.at + 1);
            Some(found)
        })
    }

    /// Whether a digest saves any work.
    pub fn is_long(&self) -> bool {
        self.pages.len() > 1
    }

    fn page_mut(&mut self, at: u32) -> &mut Vec<Version> {
        let page = Arc::make_mut(&mut self.pages[(at / PAGE) as usize]);
        page.is_as_set_up = false;
        &mut page.versions
    }

    /// The place of the next version. Places are used again, so that like histories leave like states.
    pub fn end(&self) -> u32 {
        let last = self
            .pages
            .iter()
            .rev()
            .find_map(|page| page.versions.last());
        last.map_or(0, |version| version.at + 1)
    }

    /// Adds a version at [`Heap::end`], with the digests of its keys.
    pub fn push(&mut self, version: Version, digests: impl Iterator<Item = u64>) {
        let at = version.at;
        if at >= PAGE {
            self.keys.extend(digests.map(|digest| (digest, at)));
        }
        if self.pages.len() <= (at / PAGE) as usize {
            self.pages.push(Arc::default());
        }
        self.page_mut(at).push(version);
    }

    pub fn remove(&mut self, at: u32, digests: impl Iterator<Item = u64>) {
        if at >= PAGE {
            for digest in digests {
                self.keys.remove(&(digest, at));
            }
        }
        self.page_mut(at).retain(|version| version.at != at);
    }

    /// Ends the set-up. What is here now is shared by all runs, and left out of their fingerprints.
    pub fn share(&mut self) {
        self.keys_of_setup = Arc::new(std::mem::take(&mut self.keys));
        self.pages
            .iter_mut()
            .for_each(|page| Arc::make_mut(page).is_as_set_up = true);
    }
}

impl Hash for Heap {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let written = self
            .pages
            .iter()
            .enumerate()
            .filter(|(_, page)| !page.is_as_set_up);
        written.for_each(|(nth, page)| (true, nth, &page.versions).hash(hasher));
        false.hash(hasher);
    }
}

impl Index<Tid> for Heaps {
    type Output = Version;

    fn index(&self, tid: Tid) -> &Version {
        self.0[tid.table]
            .get(tid.at)
            .expect("a version is kept while a statement can reach it")
    }
}

impl IndexMut<Tid> for Heaps {
    fn index_mut(&mut self, tid: Tid) -> &mut Version {
        let mut versions = self.0[tid.table].page_mut(tid.at).iter_mut();
        versions
            .find(|version| version.at == tid.at)
            .expect("a version is kept while a statement can reach it")
    }
}

impl Heaps {
    /// This version, and those that have followed it.
    pub fn chain(&self, tid: Tid) -> impl Iterator<Item = &Version> {
        std::iter::successors(Some(&self[tid]), move |version| {
            Some(
                &self[Tid {
                    at: version.ended?.next?,
                    ..tid
                }],
            )
        })
    }
}

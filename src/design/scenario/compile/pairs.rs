//! Matches each `commit` with its `begin`, and each `unlock` with its `lock`, across branches.

use locklab_models::clients::Propagation;
use locklab_models::flow::{PairId, SiteId};

use super::super::flaw::Flaw;
use super::super::syntax::Text;

/// Of open transactions, and of held locks.
const NESTING_MAX: usize = 16;

/// A `begin`, or the first `lock` of a pair.
struct Opener<'a> {
    text: &'a Text,
    /// For a lock, how many of the same key are held before it.
    level: Option<usize>,
    is_conditional: bool,
    is_closed: bool,
    /// The last step that opened it, unless another thread did.
    site: Option<SiteId>,
}

/// What may be open at one step, as places among the openers.
#[derive(Clone, Default)]
pub(super) struct Open {
    /// Of the innermost frame.
    pub scopes: Vec<usize>,
    pub locks: Vec<usize>,
    /// For each `begin` that is open, in outer frames too: the one that began the transaction that it runs in.
    pub transactions: Vec<Option<SiteId>>,
}

impl Open {
    /// Two paths meet.
    pub fn merge(&mut self, other: Open) {
        if other.scopes.len() > self.scopes.len() {
            (self.scopes, self.transactions) = (other.scopes, other.transactions);
        }
        for lock in other.locks {
            if !self.locks.contains(&lock) {
                self.locks.push(lock);
            }
        }
    }
}

/// The pairs of one thread.
#[derive(Default)]
pub(super) struct Pairs<'a> {
    openers: Vec<Opener<'a>>,
    pub open: Open,
    /// For async work, the keys of the locks that its starter may hold.
    outer: Vec<&'a Text>,
    /// The openers that stand for such locks.
    taken_over: Vec<usize>,
}

impl<'a> Pairs<'a> {
    fn check_depth(&self, text: &Text) -> Result<(), Flaw> {
        let unclosed = |open: &[usize]| {
            open.iter()
                .filter(|nth| !self.openers[**nth].is_closed)
                .count()
        };
        if unclosed(&self.open.scopes).max(unclosed(&self.open.locks)) > NESTING_MAX {
            return Err(text.flaw(format!(
                "transactions and locks nest at most {NESTING_MAX} deep"
            )));
        }
        Ok(())
    }

    /// The `begin` of the transaction that is open.
    pub fn transaction(&self) -> Option<SiteId> {
        self.open.transactions.last().copied().flatten()
    }

    /// The step that opened a pair.
    pub fn opener(&self, PairId(nth): PairId) -> Option<SiteId> {
        self.openers[nth as usize].site
    }

    /// Returns its depth.
    pub fn begin(
        &mut self,
        (text, site): (&'a Text, SiteId),
        propagation: Propagation,
        is_conditional: bool,
    ) -> Result<usize, Flaw> {
        let outer = self.transaction();
        self.open.transactions.push(match propagation {
            Propagation::RequiresNew => Some(site),
            Propagation::NotSupported | Propagation::Never => None,
            Propagation::Supports => outer,
            Propagation::Required | Propagation::Nested | Propagation::Mandatory => {
                outer.or(Some(site))
            }
        });
        self.open.scopes.push(self.openers.len());
        self.openers.push(Opener {
            text,
            level: None,
            is_conditional,
            is_closed: false,
            site: Some(site),
        });
        self.check_depth(text)?;
        Ok(self.open.scopes.len() - 1)
    }

    /// Returns its `begin`, and that one's depth.
    pub fn commit(&mut self, is_conditional: bool) -> Option<(SiteId, usize)> {
        let depth = self.open.scopes.len().checked_sub(1)?;
        let opener = &mut self.openers[self.open.scopes[depth]];
        opener.is_closed = true;
        if !is_conditional || opener.is_conditional {
            self.open.scopes.pop();
            self.open.transactions.pop();
        }
        Some((opener.site?, depth))
    }

    /// Two branches that take the same key make one pair, so that one `unlock` serves both.
    pub fn lock(&mut self, (key, site): (&'a Text, SiteId)) -> Result<PairId, Flaw> {
        let has_key =
            |opener: &Opener<'_>| opener.level.is_some() && opener.text.eq_ignore_ascii_case(key);
        let level = Some(
            self.open
                .locks
                .iter()
                .filter(|nth| has_key(&self.openers[**nth]))
                .count(),
        );
        let known = self
            .openers
            .iter()
            .position(|opener| has_key(opener) && opener.level == level);
        let nth = known.unwrap_or(self.openers.len());
        if known.is_none() {
            self.openers.push(Opener {
                text: key,
                level,
                is_conditional: false,
                is_closed: false,
                site: None,
            });
        }
        self.openers[nth].site = Some(site);
        self.open.locks.push(nth);
        self.check_depth(key)?;
        Ok(PairId(nth as u32))
    }

    /// A lock may have several unlocks, as one in a `catch` and one in a callback.
    pub fn unlock(&mut self, key: &'a Text) -> Result<PairId, Flaw> {
        let has_key = |nth: &usize| {
            self.openers[*nth].level.is_some() && self.openers[*nth].text.eq_ignore_ascii_case(key)
        };
        let held = self.open.locks.iter().copied().rfind(has_key);
        let Some(nth) = held.or_else(|| (0..self.openers.len()).find(has_key)) else {
            if self.outer.iter().any(|own| own.eq_ignore_ascii_case(key)) {
                self.openers.push(Opener {
                    text: key,
                    level: Some(0),
                    is_conditional: false,
                    is_closed: true,
                    site: None,
                });
                self.taken_over.push(self.openers.len() - 1);
                return Ok(PairId(self.openers.len() as u32 - 1));
            }
            let held: Vec<_> = self
                .open
                .locks
                .iter()
                .map(|nth| self.openers[*nth].text.as_str())
                .collect();
            let held = if held.is_empty() {
                "none".to_owned()
            } else {
                held.join(", ")
            };
            return Err(key.flaw(format!(
                "this `unlock` matches no lock of its thread. The keys held here: {held}"
            )));
        };
        self.open.locks.retain(|open| *open != nth);
        self.openers[nth].is_closed = true;
        Ok(PairId(nth as u32))
    }

    /// Those of async work that starts here.
    pub fn fork(&self) -> Pairs<'a> {
        let held = self.open.locks.iter().map(|nth| self.openers[*nth].text);
        Pairs {
            outer: held.chain(self.outer.iter().copied()).collect(),
            ..Pairs::default()
        }
    }

    /// Finishes what [`Pairs::fork`] gave. For each lock that it unlocks for this thread, it returns this
    /// thread's pair and its own.
    pub fn join(&mut self, forked: Pairs<'a>) -> Result<Vec<(PairId, PairId)>, Flaw> {
        let mut pairs = Vec::new();
        for &nth in &forked.taken_over {
            let pair = self.unlock(forked.openers[nth].text)?;
            pairs.push((pair, PairId(nth as u32)));
        }
        forked.finish().and(Ok(pairs))
    }

    pub fn finish(self) -> Result<(), Flaw> {
        match self.openers.iter().rfind(|opener| !opener.is_closed) {
            Some(Opener {
                text, level: None, ..
            }) => Err(text.flaw("this `begin` has no `{ commit = true }` in its method")),
            Some(Opener { text, .. }) => Err(text.flaw("this lock has no `unlock`")),
            None => Ok(()),
        }
    }
}

//! How a model tells exhaustive search that part of its past no longer matters.

use std::future::poll_fn;
use std::hash::Hash;
use std::panic::Location;
use std::pin::pin;

use super::{Host, Mark};

impl Host {
    /// Marks a place in the calling task's code, for [`Host::forget_since`].
    #[inline]
    pub fn mark(&self) -> Mark {
        let state = self.core.state.borrow();
        state.families.mark(state.running.family)
    }

    /// Tells exhaustive search that, of all that this task has learned since `mark`, nothing but
    /// `kept` bears on what it does next. A retry loop that forgets its failed tries is searched far
    /// faster. It is never needed, and a `kept` that leaves something out can hide a violation. Code
    /// that others may `join` with their own belongs inside [`Host::forgetful`].
    #[track_caller]
    pub fn forget_since(&self, mark: Mark, kept: impl Hash) {
        let (state, place) = (&mut *self.core.state.borrow_mut(), Location::caller());
        if !state.takes(|hints| hints.forget_since) {
            return;
        }
        let family = state.running.family;
        let kept = || Some((place, state.waits.all_pending_of(family)?, kept));
        state.families.forget(family, mark, kept);
    }

    /// Whether a request that a lock has refused should give up at once. See
    /// [`Setup::skips_waits`](crate::Setup::skips_waits).
    pub fn skips_waits(&self) -> bool {
        (self.core.state.borrow().searched.iter()).any(|own| own.skips_waits)
    }

    /// Runs code that forgets. If other code of the same task learns something in between, the marks
    /// made until then are void, so that what it learned is kept.
    pub async fn forgetful<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut left_at) = (pin!(work), None);
        poll_fn(|cx| {
            let family = {
                let state = &mut *self.core.state.borrow_mut();
                let family = state.running.family;
                if left_at.is_some_and(|acts| acts != state.families.acts(family)) {
                    state.families.void_marks(family);
                }
                family
            };
            let polled = work.as_mut().poll(cx);
            left_at = Some(self.core.state.borrow().families.acts(family));
            polled
        })
        .await
    }
}

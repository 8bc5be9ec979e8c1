//! What a reviewer counts against a change: new parts first, then waiting, then its size.

use crate::base::text::listed;

/// A part that the service's callers see too, so that it counts double.
pub(super) const NEW_REFUSAL: &str = "a new kind of refusal";

/// Who has to wait that did not before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Waiting {
    #[default]
    Nobody,
    /// Those that want the same row or key.
    Rivals,
    /// Those whose rows lie near, too.
    Neighbours,
    Everybody,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Burden {
    /// What must be looked after from now on, as `a lock`.
    pub parts: Vec<&'static str>,
    pub waiting: Waiting,
    /// About how many steps must be read anew.
    pub size: usize,
}

impl Burden {
    pub fn and(&self, other: &Burden) -> Burden {
        Burden {
            parts: [&self.parts[..], &other.parts].concat(),
            waiting: self.waiting.max(other.waiting),
            size: self.size + other.size,
        }
    }

    /// Less is better.
    pub fn weight(&self) -> (usize, Waiting, usize) {
        let refusals = self.parts.iter().filter(|own| **own == NEW_REFUSAL);
        (self.parts.len() + refusals.count(), self.waiting, self.size)
    }

    /// Completes "it comes first because ...", beside the second fix.
    pub fn beside(&self, second: &Burden) -> String {
        if self.weight().0 < second.weight().0 {
            format!(
                "it needs less that is new: fix 2 adds {}",
                listed(&second.parts)
            )
        } else if self.waiting < second.waiting {
            "it makes fewer requests wait than fix 2".to_owned()
        } else if self.size < second.size {
            "it is a smaller change than fix 2".to_owned()
        } else {
            "it is as small a change as fix 2, and the more usual one".to_owned()
        }
    }

    /// As `it adds a retry, and next to no waiting`.
    pub fn told(&self) -> String {
        let parts = match &self.parts[..] {
            [] => "no table, lock or retry".to_owned(),
            parts => listed(parts),
        };
        let waiting = match self.waiting {
            Waiting::Nobody => "next to no waiting",
            Waiting::Rivals => "only rivals for one row or key wait",
            Waiting::Neighbours => "requests for nearby rows may wait",
            Waiting::Everybody => "all requests wait for each other",
        };
        format!("it adds {parts}, and {waiting}")
    }
}

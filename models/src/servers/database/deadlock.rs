//! What a server reports of a deadlock. Its state never shows the cycle, since it breaks that at once.

use std::fmt;

use locklab_sim::{Note, Wait};

/// A cycle of waits, the victim's first. Each waits for the next, and the last for the victim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deadlock(pub Vec<Wait>);

impl Note for Deadlock {}

impl fmt::Display for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("finds a deadlock")
    }
}

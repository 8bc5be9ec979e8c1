//! The same assertions for a real application.

use super::{story_of, valid};
use crate::check::Verdict;
use crate::race::Race;
use crate::story::Story;

impl Race {
    /// Races the application, and panics unless the deciding properties held. Undecided fails too.
    #[track_caller]
    pub fn assert_holds(&self) {
        let report = valid(self.run());
        assert!(report.verdict == Verdict::Held, "{report}");
    }

    /// Returns the story in which the application breaks `property`. Panics if it finds none.
    #[track_caller]
    pub fn assert_breaks(self, property: &str) -> Story {
        story_of(self.property(property).run(), property)
    }
}

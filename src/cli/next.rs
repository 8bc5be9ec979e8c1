//! The command that a report suggests.

use crate::base::text::shell_line;
use crate::check::{Report, Verdict};
use crate::design::{Design, Target};
use crate::lessons::Lesson;

/// A violated file can be mended, and a built-in design has a lesson or better rivals.
pub(super) fn after(design: &Design, report: &Report) -> Option<String> {
    let has_many_kinds = design.file().is_some_and(|file| file.kinds().count() > 3);
    if has_many_kinds && report.verdict != Verdict::Held {
        let words = [vec!["check".to_owned()], design.arguments()].concat();
        return Some(format!("locklab {} --each", shell_line(&words)));
    }
    if report.verdict != Verdict::Violated {
        return None;
    }
    // `fix` mends a file as it is written, so it takes no other strategy.
    let is_mendable = matches!(design.target, Ok(Target::File(_))) && design.strategy.is_none();
    let words = if is_mendable {
        [vec!["fix".to_owned()], design.arguments()].concat()
    } else if let Some(lesson) = Lesson::explaining(report) {
        vec!["lesson".to_owned(), lesson.name.to_owned()]
    } else {
        vec!["compare".to_owned(), design.arguments().swap_remove(0)]
    };
    Some(format!("locklab {}", shell_line(&words)))
}

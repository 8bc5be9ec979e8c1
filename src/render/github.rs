//! Reports as the workflow commands of GitHub Actions, which it shows at their lines.

use std::fmt::Write;

use super::causes::likeliest;
use super::{Checked, Presented, Summary};
use crate::base::Error;
use crate::base::text::printable;
use crate::check::{PropertyReport, Verdict};

/// One line for each violation, each undecided file, each error and each remark, and then the totals.
pub(crate) fn annotations(all: &[Checked<'_>]) -> String {
    let mut lines = String::new();
    for (name, result) in all {
        match result {
            Ok(shown) => of_a_report(shown, &mut lines),
            Err(error) => annotate(
                &mut lines,
                "error",
                (Some(name), line_of(error)),
                "not checked",
                &error.to_string(),
            ),
        }
    }
    lines + &Summary(all).totals() + "\n"
}

fn line_of(error: &Error) -> Option<usize> {
    let place = error.place.as_ref()?;
    Some(place.text.get(..place.bytes.start)?.matches('\n').count() + 1)
}

fn of_a_report(shown: &Presented<'_>, lines: &mut String) {
    let report = shown.report;
    let file = report.strategy.is_none().then_some(&*report.target);
    let line_of = |property: &PropertyReport| {
        let story = property.story.as_ref();
        story
            .and_then(|story| story.line_at_fault())
            .or(property.line)
    };
    match report.verdict {
        Verdict::Violated => {
            for property in report.deciding(Verdict::Violated) {
                let title = format!("{} breaks {}", property.name, likeliest(property));
                annotate(
                    lines,
                    "error",
                    (file, line_of(property)),
                    &title,
                    &shown.account_of(property),
                );
            }
        }
        Verdict::Undecided => {
            let open = report
                .deciding(Verdict::Undecided)
                .into_iter()
                .find_map(line_of);
            let line = report.unconfirmed.first().map(|point| point.line).or(open);
            annotate(
                lines,
                "error",
                (file, line),
                "undecided",
                &shown.to_string(),
            );
        }
        Verdict::Held if report.has_remarks() => {
            annotate(lines, "notice", (file, None), "held", &shown.to_string())
        }
        Verdict::Held => {}
    }
}

fn annotate(
    lines: &mut String,
    level: &str,
    (file, line): (Option<&str>, Option<usize>),
    title: &str,
    message: &str,
) {
    let escaped = |text: &str| {
        let lines = text
            .trim_end()
            .lines()
            .map(|line| printable(line).replace('%', "%25"));
        Vec::from_iter(lines).join("%0A")
    };
    let value = |text: &str| escaped(text).replace(':', "%3A").replace(',', "%2C");
    let properties = [
        file.map(|file| format!("file={}", value(file.trim_start_matches("./")))),
        line.map(|line| format!("line={line}")),
        Some(format!("title={}", value(&format!("locklab: {title}")))),
    ];
    let properties = Vec::from_iter(properties.into_iter().flatten()).join(",");
    writeln!(lines, "::{level} {properties}::{}", escaped(message))
        .expect("a string takes any text");
}

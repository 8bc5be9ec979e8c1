//! Takes "held" from a file whose `unconfirmed` points could change it. A violation stands.

use std::sync::Arc;

use locklab_properties::NO_UNUSED_STALE_READ;
use serde::Serialize;

use crate::base::Error;
use crate::check::{Report, Verdict};
use crate::design::scenario::{Doubt, Point, ScenarioFile};
use crate::design::{Built, Design, Target};

/// A point of a file that keeps its verdict from being held.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Unconfirmed {
    /// The first that has it.
    pub line: usize,
    /// As the file has it.
    pub text: String,
    /// Why it matters, and what to write.
    pub advice: String,
}

impl Point<'_> {
    fn open(&self, advice: String) -> Unconfirmed {
        Unconfirmed {
            line: self.line,
            text: self.text.trim_end_matches('.').to_owned(),
            advice,
        }
    }
}

/// The point that makes a stale read matter, with what that read gave.
fn of_a_stale_read(
    (file, built): (&ScenarioFile, &Built),
    points: &[Point<'_>],
    report: &Report,
) -> Option<Unconfirmed> {
    let told = report
        .told()
        .filter(|told| told.name == NO_UNUSED_STALE_READ);
    let (breach, outline) = (told?.breach.as_ref()?, &built.outline);
    let line_of = |site| file.line_of(&outline[site].bytes);
    let mut reads = outline.unused_reads().into_iter();
    let read = reads.find(|read| breach.contains(&format!(" line {} ", line_of(*read))))?;
    let line = file.line_of(&outline.unconfirmed_from(read)?.bytes);
    let mut own = points.iter().filter(|point| point.doubt == Doubt::Values);
    Some(own.find(|point| point.line == line)?.open(format!(
        "In some runs {breach}. Write what the code does with that value, as an expression, a `refuse_if` or a \
         `respond`. Then delete `unconfirmed`"
    )))
}

impl Design {
    /// `search` is the one that made the report.
    pub(super) fn weigh_unconfirmed(
        &self,
        built: &Built,
        report: &mut Report,
        search: impl Fn(&Design) -> Result<Report, Error>,
    ) -> Result<(), Error> {
        let is_open = report.verdict != Verdict::Violated && report.problems.is_empty();
        let Some(file) = self.file().filter(|file| is_open && !file.is_a_reading) else {
            return Ok(());
        };
        let mut points = file.unconfirmed(&built.outline);
        let stale = of_a_stale_read((file, built), &points, report);
        // Steps that say the same are one question.
        let mut texts = std::collections::BTreeSet::new();
        points.retain(|point| point.doubt != Doubt::Values && texts.insert(point.text));
        let (gaps, readings): (Vec<_>, Vec<_>) =
            points.iter().partition(|point| point.doubt == Doubt::Gap);
        let advice = "Write the steps that this stands for, if any. Then delete `unconfirmed`";
        let mut open = Vec::from_iter(gaps.iter().map(|gap| gap.open(advice.to_owned())));

        let all = Some(&readings[..]).filter(|all| all.len() > 1);
        for chosen in readings.chunks(1).chain(all) {
            if chosen.len() > 1 && open.len() > gaps.len() {
                break;
            }
            let texts = Vec::from_iter(chosen.iter().map(|point| point.text));
            let other = search(&Design {
                target: Ok(Target::File(Arc::new(file.read_otherwise(&texts)))),
                needs_no_risk: true,
                ..self.clone()
            })?;
            let result = match other.violation() {
                Some(broken) => format!("it breaks {}", broken.name),
                None if other.verdict > report.verdict => "it is undecided".to_owned(),
                None => continue,
            };
            let keys = Vec::from_iter(chosen.iter().map(|point| point.other_keys)).join("` and `");
            open.extend(chosen.iter().map(|point| {
                point.open(format!(
                    "With `{keys}` {result}. If that is so, write `{}` into each step that says this. If not, delete \
                     `unconfirmed` and `or` there",
                    point.other_keys
                ))
            }));
        }
        open.extend(stale);

        if let Some(first) = open.first() {
            report.verdict = Verdict::Undecided;
            for property in report.properties.iter_mut().filter(|own| own.decides) {
                property.verdict = Verdict::Undecided;
                property.reason = Some(format!("line {} is unconfirmed", first.line));
            }
        }
        report.unconfirmed = open;
        Ok(())
    }
}

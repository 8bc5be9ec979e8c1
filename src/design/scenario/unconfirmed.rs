//! The points that a file marks as `unconfirmed`.

use std::ops::Range;

use super::ScenarioFile;
use super::outline::Outline;
use super::syntax::{Step, Text};

/// What it takes for a verdict to hold in spite of a point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// Nothing does: something is missing.
    Gap,
    /// Each read up to its step gives what it would if the requests came one by one.
    Values,
    /// It holds in the other reading too.
    Reading,
}

/// One `unconfirmed` text.
pub(crate) struct Point<'a> {
    pub text: &'a str,
    pub line: usize,
    pub doubt: Doubt,
    /// The keys of its `or`, as they are written.
    pub other_keys: &'a str,
}

impl Step {
    pub(super) fn doubt(&self) -> Option<Doubt> {
        self.unconfirmed.as_ref()?;
        match &self.other_reading {
            // A step that has one of those keys has settled it.
            Some(other) if other.keys().any(|key| self.keys().any(|own| own == key)) => None,
            Some(_) => Some(Doubt::Reading),
            None if self.sql.is_some() || self.redis.is_some() => Some(Doubt::Values),
            None => Some(Doubt::Gap),
        }
    }
}

impl ScenarioFile {
    /// Those at the top, and those of the steps that something can run.
    pub fn unconfirmed(&self, outline: &Outline) -> Vec<Point<'_>> {
        let mut points = Vec::new();
        if let Some(texts) = &self.written.unconfirmed {
            points.extend(texts.all().iter().map(|text| Point {
                text,
                line: self.line_of(&texts.bytes()),
                doubt: Doubt::Gap,
                other_keys: "",
            }));
        }
        let can_run = |bytes: Range<usize>| {
            outline.has(|site| site.bytes == bytes && outline.are_started[site.routine])
        };
        for step in self.written.all_steps() {
            if let Some((text, doubt)) = step.unconfirmed.as_ref().zip(step.doubt())
                && can_run(step.bytes())
            {
                let other = step.other_reading.as_ref();
                let other = other.map_or("", |other| &self.text[other.bytes()]);
                let keys = other.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
                points.push(Point {
                    text,
                    line: self.line_of(&step.bytes()),
                    doubt,
                    other_keys: keys.unwrap_or(other).trim(),
                });
            }
        }
        points.sort_by_key(|point| point.line);
        points
    }

    /// With the other reading of the steps that have one of these texts, and the first of all others.
    pub fn read_otherwise(&self, texts: &[&str]) -> ScenarioFile {
        let mut file = self.clone();
        file.is_a_reading = true;
        file.written.change_steps(|step| {
            let is_chosen = |text: &Text| texts.contains(&text.as_str());
            if step.doubt() == Some(Doubt::Reading)
                && step.unconfirmed.as_ref().is_some_and(is_chosen)
                && let Some(other) = step.other_reading.clone()
            {
                step.fill_from(Step::clone(&other));
            }
        });
        file
    }
}

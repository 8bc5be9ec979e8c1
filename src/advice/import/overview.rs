//! What only all kinds of request together show.

use std::collections::{BTreeMap, BTreeSet};

use locklab_models::servers::mysql::{Value, Verb};
use smol_str::SmolStr;

use super::kinds::Kind;
use super::outline::Column;
use super::values::moment;

const SECOND: i64 = 1_000_000;
const QUARTER_HOUR: i64 = 900 * SECOND;
/// A request reads the clock up to so long after its first statement, or a little before.
const SLACK: i64 = 10 * SECOND;
const EARLY: i64 = 2 * SECOND;

#[derive(Default)]
pub(super) struct Overview {
    /// The subjects of which requests name more than one. A kind that always named the same could name another.
    varied: BTreeSet<SmolStr>,
    /// The tables that get rows, and those that lose some.
    pub growing: BTreeSet<SmolStr>,
    pub shrinking: BTreeSet<SmolStr>,
    /// The tables that have rows which the dump lacks.
    pub invented: BTreeSet<SmolStr>,
    /// By how much the application's clock is ahead of the log's.
    zone: i64,
    /// The times of the first request and the last.
    span: (i64, i64),
}

/// The time that a value is, unless somebody has chosen it, as for an appointment.
fn reading(value: &Value) -> Option<i64> {
    let micros = moment(value)?.as_micros();
    (micros % QUARTER_HOUR != 0).then_some(micros)
}

impl Overview {
    pub fn of(kinds: &[Kind<'_>], invented: BTreeSet<SmolStr>) -> Overview {
        let (mut overview, mut zones) = (Overview::default(), BTreeMap::<i64, usize>::new());
        let (samples, mut named) = (kinds.iter().flat_map(|kind| &kind.samples), BTreeMap::new());
        let times = samples.clone().map(|sample| sample.request.at().time);
        overview.span = (times.clone().min().unwrap_or(0), times.max().unwrap_or(0));
        for sample in samples {
            for call in &sample.calls {
                let outline = call.outline();
                match outline.verb {
                    Verb::Insert => overview.growing.insert(outline.table().into()),
                    Verb::Delete => overview.shrinking.insert(outline.table().into()),
                    _ => false,
                };
                for (hole, column) in outline.compared().filter(|(_, column)| column.is_id) {
                    let value = &call.values[hole];
                    if *named.entry(&column.subject).or_insert(value) != value {
                        overview.varied.insert(column.subject.clone());
                    }
                }
                for at in call.values.iter().filter_map(reading) {
                    let ahead = at - sample.request.at().time + EARLY;
                    // A log may have no dates.
                    let is_near =
                        ahead.abs() < 60 * QUARTER_HOUR || overview.span.1 < 300 * QUARTER_HOUR;
                    if is_near && ahead.rem_euclid(QUARTER_HOUR) < EARLY + SLACK {
                        *zones
                            .entry(ahead - ahead.rem_euclid(QUARTER_HOUR))
                            .or_default() += 1;
                    }
                }
            }
        }
        // The others are deadlines, as of a hold for 15 minutes.
        let likeliest = zones
            .into_iter()
            .max_by_key(|(zone, count)| (*zone == 0, *count, -zone));
        overview.zone = likeliest.map_or(0, |(zone, _)| zone);
        overview.invented = invented;
        overview
    }

    pub fn is_varied(&self, column: &Column) -> bool {
        column.is_id && self.varied.contains(&column.subject)
    }

    /// How many seconds a value is after the request that was `logged` then.
    pub fn seconds_ahead(&self, value: &Value, logged: i64) -> Option<i64> {
        let ahead = reading(value)? - self.zone - logged;
        let minutes = (ahead + EARLY).div_euclid(60 * SECOND);
        match ahead + EARLY - minutes * 60 * SECOND < EARLY + SLACK {
            // A log may have no times at all.
            _ if logged == 0 => (ahead % (60 * SECOND) != 0).then_some(0),
            true => Some(minutes * 60),
            false => Some(ahead.div_euclid(5 * SECOND) * 5),
        }
    }

    /// Whether a value is a time at which the log was being written.
    pub fn is_of_the_log(&self, value: &Value) -> bool {
        let span = self.span.0 - EARLY..self.span.1 + SLACK;
        reading(value).is_some_and(|at| span.contains(&(at - self.zone)))
    }
}

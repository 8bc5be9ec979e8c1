//! Whether two runs have come to the same. Ids, times and random values differ from run to run. Which
//! those are is learnt by experiment, from runs that should be equal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::record::{NULL, Record, TTL, time_in};

/// A number with fewer digits is a quantity, unless it is a new row's id.
const ID_DIGITS_MIN: usize = 10;

/// What two records must agree in to the letter: a subject, and fields.
type Exact<'a> = (&'a str, Vec<(&'a str, &'a str)>);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Looseness {
    /// Equal if no further apart than the runs are.
    Time,
    Any,
}

#[derive(Default)]
pub(super) struct Likeness {
    loose: BTreeMap<String, Looseness>,
    ignored: Vec<String>,
}

/// The doubt that comes of a difference which is no id and no time.
pub(super) fn does_not_repeat(who: &str, what: &str) -> String {
    format!(
        "{who} does not repeat on the same data: {what}. Either the application keeps state that outlives a reset, such \
         as a cache: turn that off. Or the value is random: name it in `ignore`"
    )
}

/// A field's name as reports show it and `ignore` takes it: without its kind of request and its word's number.
fn plain_name(field: &str) -> &str {
    let name = field.split_once(": ").map_or(field, |(_, rest)| rest);
    name.split('#').next().unwrap_or(name)
}

impl Likeness {
    pub fn ignoring(ignored: &[String]) -> Likeness {
        Likeness {
            ignored: ignored.to_vec(),
            ..Likeness::default()
        }
    }

    fn is_ignored(&self, field: &str) -> bool {
        let rest = |own: &String| plain_name(field).strip_prefix(own.as_str());
        self.ignored
            .iter()
            .filter_map(rest)
            .any(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// The fields of data and responses that are compared loosely.
    pub fn loose(&self) -> BTreeSet<String> {
        let names = self.loose.keys().filter(|name| !name.starts_with("read: "));
        names.map(|name| plain_name(name).to_owned()).collect()
    }

    /// Its subject with its exact fields, and its times. `None` if all of it is ignored.
    fn essence<'a>(&self, record: &'a Record) -> Option<(Exact<'a>, Vec<f64>)> {
        let (mut exact, mut times) = (Vec::new(), Vec::new());
        for (name, value) in record
            .fields
            .iter()
            .filter(|(name, _)| !self.is_ignored(name))
        {
            let is_loose = match self
                .loose
                .get(name)
                .or(name.ends_with(TTL).then_some(&Looseness::Time))
                .filter(|_| value != NULL)
            {
                Some(Looseness::Time) => time_in(value).inspect(|time| times.push(*time)).is_some(),
                other => other.is_some(),
            };
            exact.push((name.as_str(), if is_loose { "" } else { value }));
        }
        (!exact.is_empty() || record.fields.is_empty()).then_some(((&record.subject, exact), times))
    }

    /// The records of each side that the other has no like of. The runs lie `apart` at most.
    pub fn unmatched<'a>(
        &self,
        [own, other]: [&'a [Record]; 2],
        apart: Duration,
    ) -> [Vec<String>; 2] {
        let mut left = BTreeMap::<_, Vec<_>>::new();
        for (record, (key, times)) in other
            .iter()
            .filter_map(|record| Some((record, self.essence(record)?)))
        {
            left.entry(key).or_default().push((times, record));
        }
        let lacks_a_twin = |record: &&'a Record| {
            let Some((key, times)) = self.essence(record) else {
                return false;
            };
            let twins = left.entry(key).or_default();
            let is_near = |theirs: &[f64]| {
                times
                    .iter()
                    .zip(theirs)
                    .all(|(one, other)| (one - other).abs() <= apart.as_secs_f64())
            };
            twins
                .iter()
                .position(|(theirs, _)| is_near(theirs))
                .map(|nth| twins.remove(nth))
                .is_none()
        };
        let extra = Vec::from_iter(
            own.iter()
                .filter(lacks_a_twin)
                .map(|record| record.shown.clone()),
        );
        if !extra.is_empty() || left.values().any(|twins| !twins.is_empty()) {
            return [
                extra,
                left.into_values()
                    .flatten()
                    .map(|(_, record)| record.shown.clone())
                    .collect(),
            ];
        }
        // An id that is new each time must still not be given out twice.
        let sharing = |records: &'a [Record], field: &str| {
            let mut holders = BTreeMap::<&str, BTreeSet<usize>>::new();
            for (nth, record) in records.iter().enumerate() {
                let values = record
                    .fields
                    .iter()
                    .filter(|(name, value)| name == field && !value.contains(':'));
                for (_, value) in values {
                    holders.entry(value).or_default().insert(nth);
                }
            }
            holders.retain(|value, _| value.len() >= ID_DIGITS_MIN || value.parse::<u64>().is_ok());
            holders.values().map(|all| all.len() - 1).sum::<usize>()
        };
        let ids = self
            .loose
            .iter()
            .filter(|(name, own)| **own == Looseness::Any && !self.is_ignored(name));
        let mut shared = ids.map(|(name, _)| {
            (
                plain_name(name),
                sharing(own, name).cmp(&sharing(other, name)),
            )
        });
        let Some((name, order)) = shared.find(|(_, order)| order.is_ne()) else {
            return Default::default();
        };
        let [same, apart] = [
            format!("one {name} for two"),
            format!("another {name} for each"),
        ]
        .map(|text| vec![text]);
        if order.is_gt() {
            [same, apart]
        } else {
            [apart, same]
        }
    }

    /// Takes in two runs that should be equal. It fails, with what differs, if that is no id, time or token.
    pub fn learn(&mut self, runs: [&[Record]; 2], apart: Duration) -> Result<(), String> {
        let ids = BTreeSet::from_iter(
            runs.iter()
                .copied()
                .flatten()
                .flat_map(|record| &record.ids),
        );
        let [mut own, mut other] = runs.map(|records| {
            let mut values = BTreeMap::<&String, Vec<(&String, &String)>>::new();
            for record in records {
                record.fields.iter().for_each(|(name, value)| {
                    values
                        .entry(name)
                        .or_default()
                        .push((&record.subject, value))
                });
            }
            values
        });
        for (name, own) in own
            .iter_mut()
            .filter(|(name, _)| !self.is_ignored(name))
            .collect::<Vec<_>>()
        {
            let Some(other) = other.get_mut(name).filter(|other| other.len() == own.len()) else {
                continue;
            };
            own.sort();
            other.sort();
            let mut pairs = own
                .iter()
                .zip(&*other)
                .map(|((_, one), (_, other))| (*one, *other))
                .filter(|(one, other)| one != other);
            let is_a_time = |(one, other): (&String, &String)| {
                time_in(one)
                    .zip(time_in(other))
                    .is_some_and(|(one, other)| (one - other).abs() <= apart.as_secs_f64())
            };
            let is_a_quantity = |value: &String| {
                value.len() < ID_DIGITS_MIN && value.parse::<f64>().is_ok() && !ids.contains(value)
            };
            if pairs.clone().next().is_none() {
                continue;
            } else if let Some((one, other)) = pairs
                .clone()
                .find(|(one, other)| is_a_quantity(one) && is_a_quantity(other))
                && !name.starts_with("read: ")
            {
                return Err(format!(
                    "{} is {one} one time and {other} the next",
                    plain_name(name)
                ));
            }
            let found = if pairs.all(is_a_time) {
                Looseness::Time
            } else {
                Looseness::Any
            };
            let known = self.loose.entry(name.to_string()).or_insert(found);
            *known = if *known < found { found } else { *known };
        }
        match self.unmatched(runs, apart).concat().first() {
            Some(shown) => Err(format!("only one of two runs ends with {shown}")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::race::http::Response;

    const MINUTE: Duration = Duration::from_secs(60);

    fn replies(bodies: &[&str]) -> Vec<Record> {
        let reply = |(racer, body): (usize, &&str)| {
            let mut response = Response::default();
            (response.status, response.body) = (Some(200), body.to_string());
            Record::of_response(racer, "buy", &response)
        };
        bodies.iter().enumerate().map(reply).collect()
    }

    fn is_same(likeness: &Likeness, one: &[&str], other: &[&str]) -> bool {
        likeness
            .unmatched([&replies(one), &replies(other)], MINUTE)
            .concat()
            .is_empty()
    }

    #[test]
    fn a_time_is_loose_but_a_month_more_is_not() {
        let mut likeness = Likeness::default();
        let [first, soon, later] = ["01-04T10:00:00", "01-04T10:00:02", "02-03T10:00:01"]
            .map(|at| format!(r#"{{"until": "2027-{at}Z"}}"#));
        assert!(!is_same(&likeness, &[&first], &[&soon]));
        likeness
            .learn([&replies(&[&first]), &replies(&[&soon])], MINUTE)
            .unwrap();
        assert!(
            is_same(&likeness, &[&first], &[&soon]) && !is_same(&likeness, &[&first], &[&later])
        );
    }

    #[test]
    fn a_token_hides_neither_the_text_around_it_nor_its_second_use() {
        let mut likeness = Likeness::default();
        let [a, b, c] = [
            "order k3j4h5g6f7d8, 2 left",
            "order a1s2d3f4g5h6, 2 left",
            "order z9x8c7v6b5n4, 1 left",
        ];
        likeness
            .learn([&replies(&[a]), &replies(&[b])], MINUTE)
            .unwrap();
        assert!(is_same(&likeness, &[a, b], &[b, a]));
        assert!(!is_same(&likeness, &[a], &[c]) && !is_same(&likeness, &[a, a], &[a, b]));
    }

    #[test]
    fn a_quantity_that_differs_is_not_learnt_away_unless_the_file_ignores_it() {
        let runs = [
            replies(&[r#"{"left": 700}"#]),
            replies(&[r#"{"left": 400}"#]),
        ];
        let learnt =
            |ignored: &[String]| Likeness::ignoring(ignored).learn([&runs[0], &runs[1]], MINUTE);
        assert_eq!(
            learnt(&[]),
            Err("reply.left is 700 one time and 400 the next".to_owned())
        );
        assert_eq!(learnt(&["reply.left".to_owned()]), Ok(()));
    }
}

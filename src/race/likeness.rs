//! Whether two runs have come to the same. Ids, times and random values differ from run to run. Which
//! those are is learnt by experiment, from runs that should be equal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use locklab_models::servers::mysql::DateTime;
use serde_json::Value;

use super::call::shape_of_key;
use super::data::{Catalog, Data, Row, text_of, without};
use super::http::{Response, plain};
use super::schedule::{Exchange, Racer, letter};
use crate::base::text::cut;

const NULL: &str = "NULL";
/// Ends the name of the field that stands for a key's TTL.
const TTL: &str = ".TTL";
/// In seconds since 1970.
const SOME_MOMENT: f64 = 1.5e9;
/// A number with fewer digits is a quantity, unless it is a new row's id.
const ID_DIGITS_MIN: usize = 10;

/// A row, a key, a response or the reply to a read.
#[derive(Clone, Debug)]
pub(super) struct Record {
    /// It is compared only with those of the same subject.
    subject: String,
    /// As `wallet.balance`, or `reply.order.id`. A name may come several times.
    fields: Vec<(String, String)>,
    /// The values of its key and of its counters, if it is a new row.
    ids: Vec<String>,
    pub shown: String,
}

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

/// In seconds since 1970, if it is a date with a time, or such a count in any usual unit.
fn time_in(text: &str) -> Option<f64> {
    let (from_2001, until_2096) = (1e9, 4e9);
    match text.parse::<f64>() {
        Ok(count) => [1.0, 1e3, 1e6, 1e9]
            .into_iter()
            .map(|unit| count / unit)
            .find(|own| (from_2001..until_2096).contains(own)),
        Err(_) => {
            Some(DateTime::parse(&text.get(..19)?.replace('T', " "))?.as_micros() as f64 / 1e6)
        }
    }
}

fn add_json(name: &str, value: &Value, fields: &mut Vec<(String, String)>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| add_json(name, item, fields)),
        Value::Object(members) => {
            // A key may be an id too, and then says nothing of the order.
            let mut members = Vec::from_iter(
                members
                    .iter()
                    .map(|(key, own)| (shape_of_key(key.as_bytes()), key, own)),
            );
            members.sort_by_cached_key(|(shape, _, own)| (shape.clone(), own.to_string()));
            for (shape, key, own) in members {
                fields
                    .extend((shape != *key).then(|| (format!("{name}.{shape}.key"), key.clone())));
                add_json(&format!("{name}.{shape}"), own, fields);
            }
        }
        Value::Null => fields.push((name.to_owned(), NULL.to_owned())),
        other => add(name, &plain(other), fields),
    }
}

/// Takes a text apart, so that an id or a time in it does not hide the rest.
fn add(name: &str, text: &str, fields: &mut Vec<(String, String)>) {
    if text.starts_with(['{', '['])
        && let Ok(json) = serde_json::from_str(text)
    {
        return add_json(name, &json, fields);
    }
    let words = text.split(|letter: char| letter.is_whitespace() || "\"'<>,;&()".contains(letter));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    if words.len() < 2 || time_in(text).is_some() {
        return fields.push((name.to_owned(), text.to_owned()));
    }
    fields.extend(
        words
            .iter()
            .enumerate()
            .map(|(nth, word)| (format!("{name}#{nth}"), word.to_string())),
    );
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

fn cell(cell: &Option<Vec<u8>>) -> String {
    cell.as_deref().map_or(NULL.to_owned(), text_of)
}

impl Record {
    fn new(subject: String, shown: String) -> Record {
        Record {
            subject,
            shown,
            fields: Vec::new(),
            ids: Vec::new(),
        }
    }

    /// What `own` has and `other` lacks. Both come of `start`.
    pub fn of_data(
        catalog: &Catalog,
        [start, own, other]: [&Data; 3],
        minds_ttl_keys: bool,
    ) -> Vec<Record> {
        let mut records = Vec::new();
        for (nth, table) in catalog
            .tables
            .iter()
            .enumerate()
            .filter(|(nth, _)| own.tables[*nth] != other.tables[*nth])
        {
            let (old, theirs) = (
                table.by_key(&start.tables[nth]),
                table.by_key(&other.tables[nth]),
            );
            for row in without(&own.tables[nth], &other.tables[nth]) {
                let key = table.key_of(row).filter(|key| old.contains_key(key));
                let twin: Option<&&Row> = key.as_ref().and_then(|key| theirs.get(key));
                let is_shown = |at: &usize| {
                    table.key.contains(at) || twin.is_none_or(|twin| twin[*at] != row[*at])
                };
                let shown = (0..row.len())
                    .filter(is_shown)
                    .take(6)
                    .map(|at| format!("{} = {}", table.columns[at], cut(&cell(&row[at]), 30)));
                let shown = format!("{} ({})", table.name, Vec::from_iter(shown).join(", "));
                let mut record = Record::new(format!("{} {key:?}", table.name), shown);
                for (column, value) in table.columns.iter().zip(row) {
                    add(
                        &format!("{}.{column}", table.name),
                        &cell(value),
                        &mut record.fields,
                    );
                }
                let ids = table
                    .key
                    .iter()
                    .filter(|_| table.key.len() == 1)
                    .chain(&table.counted);
                record
                    .ids
                    .extend(ids.filter(|_| key.is_none()).map(|at| cell(&row[*at])));
                records.push(record);
            }
        }
        for (key, value) in &own.keys {
            let twin = other.keys.get(key);
            let is_same = twin.is_some_and(|twin| {
                twin.items == value.items
                    && twin.ttl.map(|ms| ms / 1000) == value.ttl.map(|ms| ms / 1000)
            });
            if is_same || !minds_ttl_keys && value.ttl.is_some() && twin.is_none() {
                continue;
            }
            let (name, shape) = (text_of(&key.name), shape_of_key(&key.name));
            let items = value.items.iter().take(6).map(|(field, own)| {
                format!("{} {}", text_of(field), text_of(own))
                    .trim()
                    .to_owned()
            });
            let expires = (value.ttl).map_or(String::new(), |ms| {
                format!(", with a TTL of {} s", ms.div_ceil(1000))
            });
            let subject = format!(
                "{} {}",
                key.db,
                if start.keys.contains_key(key) {
                    &name
                } else {
                    &shape
                }
            );
            let mut record = Record::new(
                subject,
                format!(
                    "the key {name} = {}{expires}",
                    Vec::from_iter(items).join(", ")
                ),
            );
            record.fields.push((format!("{shape}.key"), name));
            // As a moment, so that it is compared as times are.
            let end = value
                .ttl
                .map(|ms| format!("{:.3}", SOME_MOMENT + ms as f64 / 1e3));
            record
                .fields
                .extend(end.map(|end| (format!("{shape}{TTL}"), end)));
            for (field, own) in &value.items {
                if !field.is_empty() {
                    add(
                        &format!("{shape}.member"),
                        &text_of(field),
                        &mut record.fields,
                    );
                }
                add(
                    format!("{shape}.{}", shape_of_key(field)).trim_end_matches('.'),
                    &text_of(own),
                    &mut record.fields,
                );
            }
            records.push(record);
        }
        records
    }

    pub fn of_response(racer: Racer, kind: &str, response: &Response) -> Record {
        let mut record = Record::new(
            format!("reply {racer} {:?}", response.status),
            format!("\"{} {response}\"", letter(racer)),
        );
        add(
            &format!("{kind}: reply"),
            &response.body,
            &mut record.fields,
        );
        (record.fields).extend(
            response
                .location
                .iter()
                .map(|place| (format!("{kind}: reply.location"), place.clone())),
        );
        record
    }

    pub fn of_read(read: &Exchange) -> Record {
        let mut record = Record::new(read.call.shape.clone(), String::new());
        for (nth, value) in read
            .reply
            .rows
            .iter()
            .flatten()
            .flat_map(|row| row.iter().enumerate())
        {
            add(
                &format!("read: {} {nth}", read.call.shape),
                value.as_deref().unwrap_or(NULL),
                &mut record.fields,
            );
        }
        record
    }

    /// Its words, without its numbers.
    pub fn wording(&self) -> Vec<(&str, String)> {
        let words = self.fields.iter().map(|(name, value)| {
            (
                name.as_str(),
                value.replace(|own: char| !own.is_alphabetic(), ""),
            )
        });
        words.collect()
    }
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

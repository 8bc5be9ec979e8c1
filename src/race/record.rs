//! Takes a row, a key, a response or the reply to a read apart into fields, so that two can be compared.

use locklab_models::servers::mysql::DateTime;
use serde_json::Value;

use super::call::shape_of_key;
use super::data::{Catalog, Data, Row, text_of, without};
use super::http::{Response, plain};
use super::schedule::{Exchange, Racer, letter};
use crate::base::text::cut;

pub(super) const NULL: &str = "NULL";
/// Ends the name of the field that stands for a key's TTL.
pub(super) const TTL: &str = ".TTL";
/// In seconds since 1970.
const SOME_MOMENT: f64 = 1.5e9;

/// A row, a key, a response or the reply to a read.
#[derive(Clone, Debug)]
pub(super) struct Record {
    /// It is compared only with those of the same subject.
    pub subject: String,
    /// As `wallet.balance`, or `reply.order.id`. A name may come several times.
    pub fields: Vec<(String, String)>,
    /// The values of its key and of its counters, if it is a new row.
    pub ids: Vec<String>,
    pub shown: String,
}

/// In seconds since 1970, if it is a date with a time, or such a count in any usual unit.
pub(super) fn time_in(text: &str) -> Option<f64> {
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

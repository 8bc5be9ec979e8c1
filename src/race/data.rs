//! The tables and keys of the application: what there is, and what they hold at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use locklab_models::servers::database::Dialect;
use rust_decimal::Decimal;

/// Each cell as its server prints it.
pub(super) type Row = Vec<Option<Vec<u8>>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Table {
    /// As reports show it.
    pub name: String,
    /// As a statement names it, in lower case.
    pub word: String,
    /// As SQL, with its quotes.
    pub quoted: String,
    /// Without those that the server computes.
    pub columns: Vec<String>,
    /// The places of its primary key's columns.
    pub key: Vec<usize>,
    /// The places of the columns that a counter fills.
    pub counted: Vec<usize>,
    /// A statement that does not name it can change it, through a cascade or a trigger.
    pub is_indirect: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Catalog {
    pub dialect: Dialect,
    pub tables: Vec<Table>,
    /// In lower case, as are the routines.
    pub views: BTreeSet<String>,
    pub routines: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub db: u32,
    pub name: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct KeyValue {
    /// In milliseconds.
    pub ttl: Option<u64>,
    /// What RESTORE takes. None for a string.
    pub dump: Option<Vec<u8>>,
    /// The string, or the members in a fixed order. Each may have a name, as a hash's field does.
    pub items: Vec<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Data {
    /// In the order of the catalogue.
    pub tables: Vec<Arc<Vec<Row>>>,
    pub keys: BTreeMap<Key, KeyValue>,
}

/// Text as it is, and other bytes with escapes.
pub(super) fn text_of(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned)
}

impl Table {
    #[cfg(test)]
    pub fn named(name: &str) -> Table {
        let (name, word) = (name.to_owned(), name.to_owned());
        Table {
            name,
            word,
            ..Table::default()
        }
    }

    /// `None` if it has no primary key.
    pub fn key_of(&self, row: &Row) -> Option<Row> {
        (!self.key.is_empty()).then(|| self.key.iter().map(|nth| row[*nth].clone()).collect())
    }

    pub fn by_key<'a>(&self, rows: &'a [Row]) -> BTreeMap<Row, &'a Row> {
        (rows.iter())
            .filter_map(|row| Some((self.key_of(row)?, row)))
            .collect()
    }
}

/// The rows of `one` that `other` lacks. Equal rows count.
pub(super) fn without<'a>(one: &'a [Row], other: &[Row]) -> Vec<&'a Row> {
    let mut counts = BTreeMap::<&Row, usize>::new();
    for row in other {
        *counts.entry(row).or_default() += 1;
    }
    let is_extra = |row: &&Row| match counts.get_mut(*row) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        _ => true,
    };
    one.iter().filter(is_extra).collect()
}

/// What a number would be if it moved `times` more as it has from `before`.
fn moved_on(before: &[u8], now: &[u8], times: u64) -> Option<Vec<u8>> {
    /// A larger number is a time or an id.
    const QUANTITY_DIGITS_MAX: usize = 9;
    let number = |bytes| str::from_utf8(bytes).ok()?.parse::<Decimal>().ok();
    let (before, now) = (number(before)?, number(now)?);
    let step = now.checked_sub(before).filter(|step| !step.is_zero())?;
    (step.trunc().abs().to_string().len() <= QUANTITY_DIGITS_MAX).then_some(())?;
    let moved = now.checked_add(step.checked_mul(times.into())?)?;
    Some(moved.to_string().into_bytes())
}

impl Data {
    /// As it would be after `times` more requests like the one that made it of `before`, as far as
    /// that moved numbers. No rows are added.
    pub fn extrapolated(&self, before: &Data, catalog: &Catalog, times: u64) -> Data {
        let mut data = self.clone();
        for (nth, table) in catalog.tables.iter().enumerate() {
            if self.tables[nth] == before.tables[nth] {
                continue;
            }
            let old = table.by_key(&before.tables[nth]);
            for row in Arc::make_mut(&mut data.tables[nth]) {
                let was = table.key_of(row).and_then(|key| old.get(&key));
                for (cell, was) in row.iter_mut().zip(was.into_iter().copied().flatten()) {
                    let both = was.as_ref().zip(cell.as_ref());
                    if let Some(moved) = both.and_then(|(was, now)| moved_on(was, now, times)) {
                        *cell = Some(moved);
                    }
                }
            }
        }
        for (key, value) in data
            .keys
            .iter_mut()
            .filter(|(_, value)| value.dump.is_none())
        {
            let was = before.keys.get(key).and_then(|was| was.items.first());
            let now = &mut value.items[0].1;
            if let Some(moved) = was.and_then(|(_, was)| moved_on(was, now, times)) {
                *now = moved;
            }
        }
        data
    }
}

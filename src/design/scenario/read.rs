//! From TOML text to a [`File`].

use std::ops::Range;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::flaw::Flaw;
use super::syntax::File;

/// The keys of these tables are the user's own names.
const NAMED_BY_THE_USER: [&str; 9] = [
    "with", "set", "params", "process", "catch", "env", "headers", "form", "keep",
];

impl File {
    pub fn parse(text: &str) -> Result<File, Flaw> {
        parse_toml(text)
    }
}

/// Reads a file whose keys may have any letter case.
pub(crate) fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, Flaw> {
    let mut table = DeTable::parse(text).map_err(|error| flaw_of(&error, text))?;
    lower_keys(table.get_mut(), false)?;
    T::deserialize(Deserializer::from(table)).map_err(|error| flaw_of(&error, text))
}

/// The text as plain TOML, with its keys in lower case.
#[cfg(any(feature = "fix", feature = "html"))]
pub(super) fn as_table(text: &str) -> Option<toml::Table> {
    parse_toml(text).ok()
}

/// Where each entry under a key at the top stands: each `[[request]]`, say, or each setting.
pub(super) fn entries(text: &str, key: &str) -> Vec<Range<usize>> {
    fn end(value: &Spanned<DeValue<'_>>) -> usize {
        let inner = match value.get_ref() {
            DeValue::Table(table) => table.values().map(end).max(),
            DeValue::Array(items) => items.iter().map(end).max(),
            _ => None,
        };
        value.span().end.max(inner.unwrap_or(0))
    }
    let table = DeTable::parse(text).map(Spanned::into_inner);
    let mut values = table.iter().flatten();
    let found = values.find(|(own, _)| own.get_ref().eq_ignore_ascii_case(key));
    match found.map(|(_, value)| value.get_ref()) {
        Some(DeValue::Array(items)) => {
            Vec::from_iter(items.iter().map(|item| item.span().start..end(item)))
        }
        Some(DeValue::Table(table)) => {
            Vec::from_iter((table.iter()).map(|(key, value)| key.span().start..end(value)))
        }
        _ => Vec::new(),
    }
}

fn lower_keys(table: &mut DeTable<'_>, are_names: bool) -> Result<(), Flaw> {
    for (mut key, mut value) in std::mem::take(table) {
        if !are_names {
            // In `count.NAME`, the name is the user's.
            let (own, name) = key
                .get_ref()
                .split_at(key.get_ref().find('.').unwrap_or(key.get_ref().len()));
            *key.get_mut() = (own.to_lowercase() + name).into();
        }
        // The body of an HTTP call is the user's throughout.
        if are_names || key.get_ref() != "json" {
            let has_names = !are_names && NAMED_BY_THE_USER.contains(&&**key.get_ref());
            lower_within(&mut value, has_names)?;
        }
        let bytes = key.span();
        if table.insert(key, value).is_some() {
            return Err(Flaw::new(
                bytes,
                "this key is written twice, in different letter case",
            ));
        }
    }
    Ok(())
}

fn lower_within(value: &mut Spanned<DeValue<'_>>, are_names: bool) -> Result<(), Flaw> {
    match value.get_mut() {
        DeValue::Table(table) => lower_keys(table, are_names),
        DeValue::Array(items) => items
            .iter_mut()
            .try_for_each(|item| lower_within(item, false)),
        _ => Ok(()),
    }
}

fn flaw_of(error: &toml::de::Error, text: &str) -> Flaw {
    let bytes = error.span().unwrap_or_default();
    let mut message = error.message().trim().replace(" field `", " key `");
    // Text that is copied from a web page has these, and they look like the plain ones.
    let is_a_lookalike =
        |c: &char| !c.is_ascii() && (c.is_whitespace() || "“”‘’\u{200b}".contains(*c));
    let line = text
        .bytes()
        .take(bytes.start)
        .filter(|byte| *byte == b'\n')
        .count();
    if let Some(letter) = text
        .lines()
        .nth(line)
        .unwrap_or_default()
        .chars()
        .find(is_a_lookalike)
    {
        message += &format!(
            ". This line has U+{:04X}, which is no plain space or quote",
            letter as u32
        );
    }
    Flaw::new(bytes, message)
}

//! The words that go with each kind of change. They are in `advice.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use locklab_models::servers::database::Dialect;
use serde::Deserialize;

use crate::design::scenario::Framework;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Advice {
    how: String,
    /// In place of `how`.
    postgresql: Option<String>,
    /// A key of `techniques`.
    technique: String,
}

#[derive(Deserialize)]
struct Texts {
    rewrites: BTreeMap<String, Advice>,
    /// For each, a line for each stack.
    techniques: BTreeMap<String, BTreeMap<String, String>>,
}

static TEXTS: LazyLock<Texts> =
    LazyLock::new(|| toml::from_str(include_str!("advice.toml")).expect("a test reads it"));

/// In the terms of SQL or Redis.
pub(super) fn how(rewrite: &str, dialect: Dialect) -> &'static str {
    let advice = &TEXTS.rewrites[rewrite];
    let own = advice.postgresql.as_ref();
    own.filter(|_| dialect == Dialect::Postgresql)
        .unwrap_or(&advice.how)
}

pub(super) fn in_stack(rewrite: &str, stack: Framework) -> &'static str {
    &TEXTS.techniques[&TEXTS.rewrites[rewrite].technique][stack.name()]
}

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
    /// A key of `techniques`. A note may need none.
    technique: Option<String>,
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
pub(super) fn how(entries: &[&str], dialect: Dialect) -> String {
    let text = |entry: &&str| {
        let advice = &TEXTS.rewrites[*entry];
        let own = advice.postgresql.as_deref();
        own.filter(|_| dialect == Dialect::Postgresql)
            .unwrap_or(&advice.how)
    };
    Vec::from_iter(entries.iter().map(text)).join(" ")
}

pub(super) fn in_stack(entries: &[&str], stack: Framework) -> String {
    let techniques = entries
        .iter()
        .filter_map(|entry| TEXTS.rewrites[*entry].technique.as_ref());
    Vec::from_iter(techniques.map(|own| TEXTS.techniques[own][stack.name()].as_str())).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_technique_is_used_and_has_a_line_for_each_stack() {
        for entry in TEXTS.rewrites.keys() {
            for stack in Framework::ALL {
                in_stack(&[entry], stack);
            }
        }
        for name in TEXTS.techniques.keys() {
            let mut all = TEXTS.rewrites.values();
            assert!(
                all.any(|own| own.technique.as_ref() == Some(name)),
                "{name}"
            );
        }
    }
}

//! Names the kinds of request, by what they are and not by how often or when the log has them.

use std::collections::{BTreeMap, BTreeSet};

use locklab_models::servers::mysql::Verb;

use super::kinds::Kind;
use super::outline::Role;
use super::shape::Form;
use super::values::is_a_word;

/// A scenario file takes names of 100 characters.
const LETTERS_MAX: usize = 60;

/// With nothing that a shell or an option would take apart.
fn plain(text: &str) -> String {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '.');
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    name.chars().take(LETTERS_MAX).collect()
}

/// Its method, or else what it writes.
fn stem(kind: &Kind<'_>) -> String {
    let writes =
        (kind.calls().iter()).filter(|call| call.writes() && !call.outline().table().is_empty());
    let main = writes.min_by_key(|call| {
        (
            matches!(call.shape.form, Form::Redis(_)),
            call.outline().verb != Verb::Update,
        )
    });
    let main = main.map(|call| call.outline());
    let written = main.map_or("left-out".to_owned(), |write| {
        let table = write.table().split('{').next().unwrap_or_default();
        format!("{:?}-{table}", write.verb).to_lowercase()
    });
    let method = kind.samples[0].request.method().map(plain);
    method
        .filter(|name| !name.is_empty())
        .unwrap_or(plain(&written))
}

/// What may tell it from another of its stem: a state that it sets, a table or a column, or a lock.
fn marks(kind: &Kind<'_>) -> Vec<String> {
    let (mut marks, calls) = (Vec::new(), kind.calls());
    for (nth, call) in calls.iter().enumerate().rev() {
        for (hole, value) in call.values.iter().enumerate() {
            let is_constant =
                (kind.samples.iter()).all(|sample| sample.calls[nth].values[hole] == *value);
            let is_a_state = matches!(&call.outline().holes[hole], Role::Stored(column)
                if ["state", "status", "type", "kind"].iter().any(|word| column.name.contains(word)));
            marks.extend(
                value
                    .to_text()
                    .filter(|_| is_constant && is_a_state && is_a_word(value)),
            );
        }
    }
    let outlines = || calls.iter().map(|call| call.outline());
    marks.extend(outlines().flat_map(|outline| outline.tables.iter().cloned()));
    marks.extend(
        outlines()
            .flat_map(|outline| &outline.assigned)
            .map(|column| column.name.clone()),
    );
    marks.extend(
        outlines()
            .any(|outline| outline.is_locking)
            .then(|| "locking".into()),
    );
    Vec::from_iter(
        marks
            .iter()
            .map(|mark| plain(&mark.to_lowercase()).chars().take(30).collect()),
    )
}

pub(super) fn give(kinds: &mut [Kind<'_>]) {
    let mut by_stem = BTreeMap::<_, Vec<&mut Kind<'_>>>::new();
    for kind in kinds {
        by_stem.entry(stem(kind)).or_default().push(kind);
    }
    let mut taken = BTreeSet::new();
    for (stem, mut rivals) in by_stem {
        rivals.sort_by_cached_key(|kind| {
            Vec::from_iter(kind.calls().iter().map(|call| call.shape.text.clone()))
        });
        let all = Vec::from_iter(rivals.iter().map(|kind| marks(kind)));
        for (kind, own) in rivals.into_iter().zip(&all) {
            let is_telling =
                |mark: &&String| all.iter().filter(|its| its.contains(mark)).count() == 1;
            let mark = own.iter().find(is_telling).filter(|_| all.len() > 1);
            let name = mark.map_or(stem.clone(), |mark| format!("{stem}-{mark}"));
            let mut names =
                std::iter::once(name.clone()).chain((2..).map(|nth| format!("{name}-{nth}")));
            kind.name = names
                .find(|name| taken.insert(name.clone()))
                .unwrap_or_default();
        }
    }
}

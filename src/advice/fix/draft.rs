//! A scenario file's TOML, and edits of its steps that keep all else as the user wrote it.

use std::collections::BTreeMap;

use toml_edit::{Array, DocumentMut, InlineTable, Item, TableLike, Value};

use super::block::Block;

/// The tables of a file that have steps.
pub(super) const ROUTINES: [&str; 4] = ["request", "consumer", "job", "method"];

/// A list of steps: a routine, and the way from its `steps` down to the list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BlockPath {
    pub routine: (&'static str, usize),
    /// Each a step's place, and the keys that lead from it to a list.
    pub inner: Vec<(usize, Vec<String>)>,
}

/// Where a step stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub block: BlockPath,
    pub nth: usize,
}

/// What to do with a step. New steps are TOML, and other steps go by their places in the same list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Edit {
    /// Gives a key a value, which is TOML.
    Set(&'static str, String),
    Unset(&'static str),
    Before(Vec<String>),
    After(Vec<String>),
    Remove,
    MoveBefore(usize),
    MoveAfter(usize),
    /// Puts it and all up to `last` under `key` of a new step.
    Wrap {
        last: usize,
        step: String,
        key: &'static str,
    },
}

/// The edits of one change.
#[derive(Clone, Debug, Default)]
pub(super) struct Edits {
    steps: Vec<(Place, Edit)>,
    /// Statements for the end of the set-up.
    pub setup: Vec<String>,
    /// Hazards that no longer matter.
    pub tolerate: Vec<String>,
    /// What it adds to its size, for a drawback that its edits do not show.
    pub reach: usize,
    /// The entry of `advice.toml` that describes them, if it is not their rewrite's own.
    pub advice: Option<&'static str>,
    /// The entries for what they do besides, as to add a key or a transaction.
    pub notes: Vec<&'static str>,
}

impl Edits {
    pub fn described_by(mut self, advice: &'static str) -> Edits {
        self.advice = Some(advice);
        self
    }

    pub fn note(&mut self, advice: &'static str) {
        if !self.notes.contains(&advice) {
            self.notes.push(advice);
        }
    }

    pub fn add(&mut self, place: &Place, edit: Edit) {
        // A method is met once for each of its callers.
        if !self
            .steps
            .iter()
            .any(|(own, known)| own == place && *known == edit)
        {
            self.steps.push((place.clone(), edit));
        }
    }

    pub fn with(mut self, place: &Place, edit: Edit) -> Edits {
        self.add(place, edit);
        self
    }

    /// About how many steps a reviewer must read anew. A migration counts as two.
    pub fn size(&self) -> usize {
        let size = |(_, edit): &(Place, Edit)| match edit {
            Edit::Before(steps) | Edit::After(steps) => steps.len(),
            Edit::Unset(_) => 0,
            _ => 1,
        };
        self.steps.iter().map(size).sum::<usize>() + 2 * self.setup.len() + self.reach
    }

    /// With another text for a new step, if there is such a step.
    pub fn replacing(&self, old: &str, new: &str) -> Option<Edits> {
        let mut edits = self.clone();
        for (_, edit) in &mut edits.steps {
            if let Edit::Before(steps) | Edit::After(steps) = edit {
                let found = steps.iter_mut().filter(|step| *step == old);
                found.for_each(|step| *step = new.to_owned());
            }
        }
        (edits.steps != self.steps).then_some(edits)
    }

    pub fn only_adds(&self) -> bool {
        (self.steps.iter()).all(|(_, edit)| matches!(edit, Edit::Before(_) | Edit::After(_)))
    }

    /// Whether a new step has this text in it.
    pub fn mention(&self, text: &str) -> bool {
        self.steps.iter().any(|(_, edit)| match edit {
            Edit::Before(steps) | Edit::After(steps) => steps.iter().any(|own| own.contains(text)),
            Edit::Wrap { step, .. } => step.contains(text),
            _ => false,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.setup.is_empty()
    }
}

/// A text as TOML writes it.
pub(super) fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

/// Words as a TOML array. Whole numbers need no quotes.
pub(super) fn word_list(words: &[impl AsRef<str>]) -> String {
    let word = |word: &str| match word.parse::<i64>() {
        Ok(number) if number.to_string() == word => word.to_owned(),
        _ => quoted(word),
    };
    let words: Vec<_> = words.iter().map(|own| word(own.as_ref())).collect();
    format!("[{}]", words.join(", "))
}

/// A key as a table spells it, since a file may write it in any letter case.
fn spelt(table: &dyn TableLike, key: &str) -> String {
    let mut keys = table.iter().map(|(own, _)| own);
    let own = keys.find(|own| own.eq_ignore_ascii_case(key));
    own.unwrap_or(key).to_owned()
}

fn get<'t>(table: &'t dyn TableLike, key: &str) -> Option<&'t Item> {
    table.get(&spelt(table, key))
}

fn get_mut<'t>(table: &'t mut dyn TableLike, key: &str) -> Option<&'t mut Item> {
    table.get_mut(&spelt(table, key))
}

#[derive(Clone)]
pub(super) struct Draft(DocumentMut);

impl Draft {
    pub fn parse(text: &str) -> Option<Draft> {
        let mut draft = Draft(text.replace("\r\n", "\n").parse().ok()?);
        for kind in ROUTINES {
            for nth in 0..draft.routines(kind).len() {
                inline(draft.steps_of((kind, nth))?);
            }
        }
        Some(draft)
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }

    pub fn routines(&self, kind: &str) -> Vec<&dyn TableLike> {
        let all = (0..).map_while(|nth| get(self.0.as_table(), kind)?.get(nth)?.as_table_like());
        all.collect()
    }

    pub fn step(&self, Place { block, nth }: &Place) -> Option<&InlineTable> {
        let (kind, routine) = block.routine;
        let mut value = get(*self.routines(kind).get(routine)?, "steps")?.as_value()?;
        for (step, keys) in &block.inner {
            value = value.as_array()?.get(*step)?;
            for key in keys {
                value = get(value.as_inline_table()?, key)?.as_value()?;
            }
        }
        value.as_array()?.get(*nth)?.as_inline_table()
    }

    fn steps_of(&mut self, (kind, nth): (&str, usize)) -> Option<&mut Item> {
        let routine = get_mut(self.0.as_table_mut(), kind)?.get_mut(nth)?;
        get_mut(routine.as_table_like_mut()?, "steps")
    }

    fn array(&mut self, BlockPath { routine, inner }: &BlockPath) -> Option<&mut Array> {
        let mut value = self.steps_of(*routine)?.as_value_mut()?;
        for (step, keys) in inner {
            value = value.as_array_mut()?.get_mut(*step)?;
            for key in keys {
                value = get_mut(value.as_inline_table_mut()?, key)?.as_value_mut()?;
            }
        }
        value.as_array_mut()
    }

    /// `None` if two edits contradict each other.
    pub fn edited(&self, edits: &Edits) -> Option<Draft> {
        let mut draft = self.clone();
        let mut by_block = BTreeMap::<_, Vec<_>>::new();
        for (place, edit) in &edits.steps {
            by_block
                .entry(&place.block)
                .or_default()
                .push((place.nth, edit));
        }
        // Inner lists come first, while the steps that lead to them are still in their places.
        for (path, mut edits) in by_block.into_iter().rev() {
            let array = draft.array(path)?;
            let mut block = Block::of(array);
            edits.sort_by_key(|(_, edit)| matches!(edit, Edit::Remove | Edit::Wrap { .. }));
            for (nth, edit) in edits {
                apply(&mut block, nth, edit)?;
            }
            replace(array, block);
        }
        let lists = [("setup", &edits.setup), ("tolerate", &edits.tolerate)];
        for (key, item) in lists
            .iter()
            .flat_map(|(key, all)| all.iter().map(move |own| (key, own)))
        {
            let key = spelt(draft.0.as_table(), key);
            let list = draft
                .0
                .entry(&key)
                .or_insert(toml_edit::value(Array::new()))
                .as_array_mut()?;
            let mut block = Block::of(list);
            block.push(item.into());
            replace(list, block);
        }
        Some(draft)
    }

    /// Removes the methods for which `is_called` is false.
    pub fn retain_methods(&mut self, is_called: impl Fn(&str) -> bool) {
        let methods = get_mut(self.0.as_table_mut(), "method");
        if let Some(methods) = methods.and_then(Item::as_array_of_tables_mut) {
            methods.retain(|method| {
                get(method, "name")
                    .and_then(Item::as_str)
                    .is_none_or(&is_called)
            });
        }
    }
}

/// Makes `[[request.steps]]` tables a list of steps, with the comments above them.
fn inline(steps: &mut Item) {
    let Some(tables) = steps.as_array_of_tables() else {
        return;
    };
    let mut array = Array::new();
    for table in tables {
        let keys = table.iter().filter_map(|(key, item)| {
            Some([
                table.key(key)?.leaf_decor().prefix(),
                item.as_value()?.decor().suffix(),
            ])
        });
        let around = [table.decor().prefix(), table.decor().suffix()]
            .into_iter()
            .chain(keys.flatten());
        let lines = around
            .flatten()
            .filter_map(|raw| raw.as_str())
            .flat_map(str::lines);
        let comments: String = lines
            .filter(|line| line.contains('#'))
            .map(|line| format!("\n  {}", line.trim()))
            .collect();
        array.push_formatted(
            Value::from(table.clone().into_inline_table()).decorated(comments + "\n  ", ""),
        );
    }
    array.set_trailing_comma(true);
    array.set_trailing("\n");
    *steps = toml_edit::value(array);
}

fn replace(array: &mut Array, block: Block) {
    let decor = array.decor().clone();
    *array = block.into_array();
    *array.decor_mut() = decor;
}

fn apply(block: &mut Block, nth: usize, edit: &Edit) -> Option<()> {
    let parsed = |steps: &[String]| {
        steps
            .iter()
            .map(|step| step.parse::<Value>().ok())
            .collect::<Option<Vec<_>>>()
    };
    match edit {
        Edit::Set(key, value) => {
            let step = block.step(nth)?;
            step.insert(spelt(step, key), value.parse().ok()?);
            tidy(step);
        }
        Edit::Unset(key) => {
            let step = block.step(nth)?;
            step.remove(&spelt(step, key));
            tidy(step);
        }
        Edit::Before(steps) => block.insert(nth, false, &parsed(steps)?)?,
        Edit::After(steps) => block.insert(nth, true, &parsed(steps)?)?,
        Edit::Remove => block.remove(nth)?,
        Edit::MoveBefore(target) => block.shift(nth, *target, false)?,
        Edit::MoveAfter(target) => block.shift(nth, *target, true)?,
        Edit::Wrap { last, step, key } => block.wrap(
            (nth, *last),
            step.parse::<Value>().ok()?.as_inline_table()?.clone(),
            key,
        )?,
    }
    Some(())
}

/// Evens out the spaces between a step's keys, unless it has comments there.
fn tidy(step: &mut InlineTable) {
    let mut bare = step.clone();
    bare.decor_mut().clear();
    if !bare.to_string().contains('\n') {
        step.fmt();
    }
}

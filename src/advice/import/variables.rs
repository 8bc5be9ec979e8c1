//! The variables of a kind of request, and their values in the log's requests.

use std::collections::{HashMap, HashSet};

use locklab_models::servers::mysql::{Value, Verb};
use rust_decimal::Decimal;

use super::kinds::{Kind, Sample};
use super::outline::Column;
use super::shape::{Form, Outcome};
use super::values::{number, of_number, same};

/// The flow language sets these, or the steps that are added to the log's.
const RESERVED: [&str; 6] = ["n", "now", "changed", "generated_key", "nth_row", "swapped"];

/// Of a read, the rows after so many are followed only by their keys.
const ROWS_MAX: usize = 3;

/// One of the rows of a read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pick {
    /// From 0.
    Nth(usize),
    /// The one that a later write names: its column `key` has the value of that `hole`.
    Written {
        write: usize,
        hole: usize,
        key: usize,
    },
}

/// Where a variable's value comes from. Calls go by their place in the request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    /// A column of a call's result.
    Output { call: usize, nth: usize },
    /// The same, of another row than the first.
    Picked { call: usize, nth: usize, row: Pick },
    /// The id that an INSERT got.
    Generated { call: usize },
    /// The request brings it, and this hole is its first use.
    Input { call: usize, hole: usize },
    /// The request brings it, and it is by how much a hole differs from another variable.
    Change {
        call: usize,
        hole: usize,
        of: usize,
        is_subtracted: bool,
    },
}

pub(super) struct Variable {
    pub name: String,
    pub origin: Origin,
    pub column: Option<Column>,
}

impl Variable {
    /// The call that first has it.
    pub fn call(&self) -> usize {
        if let Origin::Picked {
            row: Pick::Written { write, .. },
            ..
        } = self.origin
        {
            return write - 1;
        }
        let (Origin::Output { call, .. }
        | Origin::Picked { call, .. }
        | Origin::Generated { call }
        | Origin::Input { call, .. }
        | Origin::Change { call, .. }) = self.origin;
        call
    }

    /// Whether only a write tells which row it is of.
    pub fn is_of_a_written_row(&self) -> bool {
        matches!(
            self.origin,
            Origin::Picked {
                row: Pick::Written { .. },
                ..
            }
        )
    }

    /// The read that gives it, and its place among that one's results.
    pub fn output(&self) -> Option<(usize, usize)> {
        match self.origin {
            Origin::Output { call, nth } | Origin::Picked { call, nth, .. } => Some((call, nth)),
            _ => None,
        }
    }

    pub fn is_input(&self) -> bool {
        matches!(self.origin, Origin::Input { .. } | Origin::Change { .. })
    }
}

pub(super) struct Variables {
    pub all: Vec<Variable>,
    /// In lower case, each name that columns of SELECTs set if they are left alone, and how many do.
    labels: HashMap<String, usize>,
    names: HashSet<String>,
    /// For each stem, the last number that was put after it.
    numbers: HashMap<String, usize>,
}

fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphabetic)
        && text
            .chars()
            .all(|letter| letter.is_alphanumeric() || letter == '_')
}

impl Variables {
    /// Those that a kind's calls set. Each has a name that no other call sets.
    pub fn of(kind: &Kind<'_>) -> Variables {
        let selects = kind
            .calls()
            .iter()
            .filter(|call| matches!(call.shape.form, Form::Sql(..)));
        let labels = selects
            .flat_map(|call| &call.outline().outputs)
            .map(|output| output.label.to_lowercase());
        let mut variables = Variables {
            all: Vec::new(),
            labels: HashMap::new(),
            names: HashSet::new(),
            numbers: HashMap::new(),
        };
        for label in labels {
            *variables.labels.entry(label).or_default() += 1;
        }
        for (call, outline) in kind.calls().iter().map(|call| call.outline()).enumerate() {
            let is_redis = matches!(kind.calls()[call].shape.form, Form::Redis(_));
            for (nth, output) in outline.outputs.iter().enumerate() {
                let label = output.label.to_lowercase();
                let wanted = match (&output.column, &output.function) {
                    _ if is_redis => label.clone(),
                    (Some(column), _) => column.name.to_lowercase(),
                    (None, Some(function)) if !is_name(&label) || label.starts_with("col_") => {
                        format!("{}_{function}", outline.table())
                    }
                    (None, None) if !is_name(&label) || label.starts_with("col_") => {
                        format!("{}_found", outline.table())
                    }
                    _ => label.clone(),
                };
                // A loop over the rows leaves the last one's values under the labels.
                let is_alone = variables.labels.get(&label) == Some(&1) && !kind.reads_many(call);
                let name = if wanted == label
                    && is_alone
                    && is_name(&label)
                    && !RESERVED.contains(&label.as_str())
                {
                    variables.names.insert(label.clone());
                    label
                } else if output.column.as_ref().is_some_and(|column| column.is_id) {
                    // The plainer name is left for the input by which the row is looked up.
                    variables.fresh_name(&format!("found_{wanted}"), None)
                } else {
                    variables.fresh_name(&wanted, output.column.as_ref().filter(|_| !is_redis))
                };
                variables.all.push(Variable {
                    name,
                    origin: Origin::Output { call, nth },
                    column: output.column.clone(),
                });
            }
            if kind.reads_many(call) {
                variables.add_other_rows(kind, call);
            }
            if outline.verb == Verb::Insert {
                variables.add(
                    &format!("new_{}_id", outline.table()),
                    Origin::Generated { call },
                    None,
                );
            }
        }
        variables
    }

    fn add_other_rows(&mut self, kind: &Kind<'_>, call: usize) {
        let read = kind.calls()[call].outline();
        let most = kind
            .samples
            .iter()
            .map(|sample| sample.calls[call].rows().len());
        let places = (1..most.max().unwrap_or(0).min(ROWS_MAX)).map(Pick::Nth);
        let written = (call + 1..kind.calls().len()).filter_map(|write| {
            let later = Some(kind.calls()[write]).filter(|later| later.writes())?;
            let (hole, key) = later.outline().key_in(read)?;
            Some(Pick::Written { write, hole, key })
        });
        for row in places.chain(written) {
            for (nth, output) in read.outputs.iter().enumerate() {
                let column = output.column.as_ref();
                let wanted = column.map_or(&output.label, |column| &column.name);
                let is_id = column.is_some_and(|column| column.is_id);
                let wanted = format!("{}{wanted}", if is_id { "found_" } else { "" });
                self.add(&wanted, Origin::Picked { call, nth, row }, column);
            }
        }
    }

    fn fresh_name(&mut self, wanted: &str, column: Option<&Column>) -> String {
        let plain = |text: &str| {
            text.to_lowercase()
                .replace(|letter: char| !letter.is_alphanumeric(), "_")
        };
        let wanted = Some(plain(wanted))
            .filter(|name| is_name(name))
            .unwrap_or("value".to_owned());
        let qualified = column
            .filter(|column| !wanted.starts_with(&plain(&column.table)))
            .map(|column| plain(&format!("{}_{wanted}", column.table)))
            .filter(|name| is_name(name));
        let stem = qualified.clone().unwrap_or(wanted.clone());
        let number = self.numbers.entry(stem.clone()).or_insert(1);
        let numbered = std::iter::repeat_with(|| {
            *number += 1;
            format!("{stem}_{number}")
        });
        let mut names = std::iter::once(wanted).chain(qualified).chain(numbered);
        let takes = |name: &String| {
            !RESERVED.contains(&name.as_str())
                && !self.labels.contains_key(name)
                && self.names.insert(name.clone())
        };
        names.find(takes).unwrap_or_default()
    }

    /// Adds a variable, and gives its place.
    pub fn add(&mut self, wanted: &str, origin: Origin, column: Option<&Column>) -> usize {
        let name = self.fresh_name(wanted, column);
        self.all.push(Variable {
            name,
            origin,
            column: column.cloned(),
        });
        self.all.len() - 1
    }

    pub fn find(&self, origin: Origin) -> Option<usize> {
        self.all
            .iter()
            .position(|variable| variable.origin == origin)
    }

    pub fn is_used_in(&self, variable: usize, sql: &str) -> bool {
        let mut words =
            sql.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
        words.any(|word| word.strip_prefix(':') == Some(&self.all[variable].name))
    }

    /// As SQL names it.
    pub fn written(&self, variable: usize) -> String {
        format!(":{}", self.all[variable].name)
    }

    /// `None` where the request did not get so far, or its read found no row.
    pub fn value(&self, variable: usize, sample: &Sample<'_>) -> Option<Value> {
        let call = sample.calls.get(self.all[variable].call())?;
        match self.all[variable].origin {
            Origin::Output { nth, .. } => call.output(nth).cloned(),
            Origin::Picked { call, nth, row } => {
                let mut rows = sample.calls[call].rows().iter();
                let found = match row {
                    Pick::Nth(place) => rows.nth(place),
                    Pick::Written { write, hole, key } => {
                        let wanted = &sample.calls.get(write)?.values[hole];
                        rows.find(|row| same(&row[key], wanted))
                    }
                };
                found?.get(nth).cloned()
            }
            Origin::Generated { .. } => match call.outcome {
                Outcome::Written { generated_key, .. } => generated_key.map(Value::Int),
                _ => call.output(call.outline().returned_key?).cloned(),
            },
            Origin::Input { hole, .. } => Some(call.values[hole].clone()),
            Origin::Change {
                hole,
                of,
                is_subtracted,
                ..
            } => {
                let change = number(&call.values[hole])?.checked_sub(self.number(of, sample)?)?;
                Some(of_number(if is_subtracted { -change } else { change }))
            }
        }
    }

    pub fn number(&self, variable: usize, sample: &Sample<'_>) -> Option<Decimal> {
        number(&self.value(variable, sample)?)
    }
}

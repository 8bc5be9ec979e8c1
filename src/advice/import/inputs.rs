//! Chooses the values that requests bring: few enough that they meet on the same rows.

use locklab_models::servers::database::{ColumnKind, TableInfo, Value, Verb};
use rust_decimal::Decimal;
use smol_str::SmolStr;

use super::database::Database;
use super::dataflow::{Flow, Term};
use super::kinds::Sample;
use super::logs::Position;
use super::missing::values_by_column;
use super::outline::{Column, Role};
use super::schema::Schema;
use super::shape::Outcome;
use super::siblings::Siblings;
use super::values::{distinct, is_uuid, moment, number, of_number, same, uuid};

/// The values of one variable in `with`.
const VALUES_MAX: usize = 3;

/// The same, with those by which it meets other kinds.
const SHARED_MAX: usize = 6;

/// Variables that are drawn together, as the two ends of a booking must be.
pub(super) struct Group {
    pub variables: Vec<usize>,
    /// Each has a value for each variable.
    pub choices: Vec<Vec<Value>>,
}

#[derive(Default)]
pub(super) struct Inputs {
    pub drawn: Vec<Group>,
    /// The ids that each request makes up, and an expression for each.
    pub fresh: Vec<(String, String)>,
    /// Two ids of one table that the log has only in one order, whether by chance or by design.
    pub ordered: Option<[usize; 2]>,
    /// The races for which there are no values.
    pub untried: Vec<String>,
}

/// The served requests from `start` on, and then the earlier ones, the latest first.
pub(super) fn from<'a>(flow: &'a Flow<'a>, start: Position) -> Vec<&'a Sample<'a>> {
    let samples = &flow.kind.samples;
    let (earlier, later) =
        samples.split_at(samples.partition_point(|sample| sample.request.at() < start));
    later.iter().chain(earlier.iter().rev()).collect()
}

/// A value like `last` that the log does not have.
fn unseen(values: &[&Value], nth: usize) -> Value {
    let numbers: Option<Vec<_>> = values
        .iter()
        .map(|value| number(value).filter(|_| !matches!(value, Value::Text(_))))
        .collect();
    if let Some(next) =
        numbers.and_then(|numbers| numbers.into_iter().max()?.checked_add(Decimal::from(nth)))
    {
        return of_number(next);
    }
    // Hexadecimal digits keep a UUID valid, and the length stays within its column's.
    let mut text = values[0].to_text().unwrap_or_default().to_string();
    text.pop();
    let texts = "fedcba9876543210"
        .chars()
        .map(|last| Value::from(format!("{text}{last}").as_str()));
    texts
        .filter(|value| !values.contains(&value))
        .nth(nth - 1)
        .unwrap_or(values[0].clone())
}

/// A row that a request writes, as far as it is known.
pub(super) struct Written {
    table: SmolStr,
    values: Vec<(SmolStr, Value)>,
}

impl Written {
    fn of(table: &TableInfo, values: impl IntoIterator<Item = (usize, Value)>) -> Written {
        let named = values.into_iter().map(|(nth, value)| {
            let column = &table.columns[nth];
            (
                column.name.clone(),
                uuid(&value).filter(|_| column.is_uuid).unwrap_or(value),
            )
        });
        let (table, values) = (table.name.clone(), named.collect());
        Written { table, values }
    }

    /// Those of the request at `start`. `data` is as that found it.
    pub fn by(
        flow: &Flow<'_>,
        start: Position,
        data: &mut Database,
        schema: &Schema,
    ) -> Vec<Written> {
        let writes = from(flow, start)[0]
            .calls
            .iter()
            .filter(|call| call.writes());
        let written = writes.filter_map(|call| {
            let table = schema.table(call.outline().table())?;
            let values = match call.outline().verb {
                Verb::Insert => values_by_column(call, table, true),
                _ => {
                    let rows = data.rows(table, &values_by_column(call, table, false), 1);
                    rows.first()?.iter().cloned().enumerate().collect()
                }
            };
            Some(Written::of(table, values))
        });
        written.collect()
    }

    pub fn value(&self, column: &Column) -> Option<Value> {
        let (_, value) = self.values.iter().find(|(name, _)| *name == column.name)?;
        (self.table == column.table && !value.is_null()).then(|| value.clone())
    }
}

/// What a kind does with one of its inputs.
struct Usage<'a> {
    variable: usize,
    /// Each call that has it, with what for.
    roles: Vec<(usize, &'a Role)>,
    /// In each sample.
    values: Vec<Option<Value>>,
}

impl<'a> Usage<'a> {
    fn of(flow: &Flow<'a>, variable: usize, samples: &[&Sample<'_>]) -> Usage<'a> {
        let mut roles = Vec::new();
        for (call, terms) in flow.terms.iter().enumerate() {
            let holes = flow.kind.calls()[call].outline().holes.iter().zip(terms);
            roles.extend(
                holes
                    .filter(|(_, term)| **term == Term::Variable(variable))
                    .map(|(role, _)| (call, role)),
            );
        }
        let value = |sample: &&Sample<'_>| {
            flow.variables
                .value(variable, sample)
                .filter(|value| !value.is_null())
        };
        let values = samples.iter().map(value).collect();
        Usage {
            variable,
            roles,
            values,
        }
    }

    /// The columns by which it looks rows up.
    fn keys(&self) -> impl Iterator<Item = (usize, &'a Column)> {
        self.roles.iter().filter_map(|(call, role)| match role {
            Role::Compared(column) | Role::Listed(column) => Some((*call, column)),
            _ => None,
        })
    }

    fn shares_a_key_with(&self, other: &Usage<'_>) -> bool {
        self.keys()
            .any(|(_, own)| own.is_id && other.keys().any(|(_, its)| its == own))
    }

    /// Whether it is below the other in some requests, and above it in others.
    fn crosses(&self, other: &Usage<'_>) -> bool {
        let orders = self
            .values
            .iter()
            .zip(&other.values)
            .filter_map(|pair| match pair {
                (Some(one), Some(other)) if !same(one, other) => {
                    Some((number(one), one.to_text()) < (number(other), other.to_text()))
                }
                _ => None,
            });
        orders.clone().min() != orders.max()
    }

    /// Whether it would make no sense with the group's values of another request.
    fn belongs_to(&self, group: &[Usage<'_>], flow: &Flow<'_>) -> bool {
        let is_a_time = |usage: &Usage<'_>| {
            usage
                .values
                .iter()
                .flatten()
                .any(|value| moment(value).is_some())
        };
        let finds_rows = |call: usize| {
            flow.kind
                .samples
                .iter()
                .all(|sample| match &sample.calls[call].outcome {
                    Outcome::Read(rows) => {
                        rows.iter().flat_map(|row| row.iter()).any(Value::is_true)
                    }
                    _ => true,
                })
        };
        let is_tied = |other: &Usage<'_>| {
            let mut calls = self
                .keys()
                .filter(|(call, _)| other.keys().any(|(its, _)| its == *call));
            is_a_time(self) && is_a_time(other)
                || self.shares_a_key_with(other)
                || calls.any(|(call, _)| finds_rows(call))
        };
        // As the sender of a transfer, who is either of the two accounts that it has locked.
        let mut values = self.values.iter().enumerate();
        let is_among_them = group.len() > 1
            && self
                .roles
                .iter()
                .any(|(_, role)| role.column().is_some_and(|column| column.is_id))
            && values.all(|(nth, value)| group.iter().any(|other| other.values[nth] == *value));
        is_among_them || group.iter().any(is_tied)
    }

    /// Its value in a row that another kind writes.
    fn value_in(&self, row: &Written) -> Option<Value> {
        let stored = self
            .roles
            .iter()
            .filter_map(|(_, role)| role.column().filter(|column| column.is_id));
        let keys = self
            .keys()
            .map(|(_, column)| column)
            .filter(|column| column.kind != ColumnKind::Time);
        keys.chain(stored).find_map(|column| row.value(column))
    }
}

/// The values of several variables in the log's first requests.
fn choices_of_several(group: &[Usage<'_>], inputs: &mut Inputs) -> Vec<Vec<Value>> {
    let mut choices = Vec::new();
    for nth in 0..group[0].values.len() {
        let choice: Option<Vec<_>> = group
            .iter()
            .map(|usage| usage.values[nth].clone())
            .collect();
        choices.extend(choice.filter(|choice| !choices.contains(choice)));
    }
    choices.truncate(VALUES_MAX);
    let pairs = (0..group.len()).flat_map(|other| (0..other).map(move |one| (one, other)));
    let twins = pairs
        .clone()
        .find(|(one, other)| group[*one].shares_a_key_with(&group[*other]));
    let (Some((one, other)), Some(first)) = (twins, choices.first().cloned()) else {
        return choices;
    };
    if group[one].crosses(&group[other]) {
        // Two requests deadlock only if they take the same two rows, each the other's first.
        let twin = |value: &Value| match (same(value, &first[one]), same(value, &first[other])) {
            (true, _) => first[other].clone(),
            (_, true) => first[one].clone(),
            _ => value.clone(),
        };
        let reversed = Vec::from_iter(first.iter().map(twin));
        if !choices.contains(&reversed) {
            choices.insert(1, reversed);
        }
    } else if !pairs
        .into_iter()
        .any(|(one, other)| group[one].crosses(&group[other]))
    {
        inputs.ordered = Some([group[one].variable, group[other].variable]);
    }
    choices
}

/// Puts the siblings of the first choice's row right behind it.
fn add_siblings(group: &[Usage<'_>], siblings: &Siblings<'_>, choices: &mut Vec<Vec<Value>>) {
    let is_the_key = |usage: &Usage<'_>| *siblings.key == Term::Variable(usage.variable);
    let Some(first) = choices
        .first()
        .filter(|_| group.iter().any(is_the_key))
        .cloned()
    else {
        return;
    };
    for row in siblings.rows.iter().rev() {
        let row = Written::of(siblings.table, row.iter().cloned().enumerate());
        let value = |(usage, old): (&Usage<'_>, &Value)| {
            let mut keys = usage.keys().filter(|(call, _)| *call == siblings.call);
            let own = keys.find_map(|(_, column)| row.value(column));
            own.unwrap_or(old.clone())
        };
        let choice = Vec::from_iter(group.iter().zip(&first).map(value));
        choices.retain(|known| !known.iter().zip(&choice).all(|(a, b)| same(a, b)));
        choices.insert(choices.len().min(1), choice);
    }
}

impl Inputs {
    /// `start` is the request from whose data the check starts. `others` are rows that other kinds write.
    pub fn of(
        flow: &Flow<'_>,
        start: Position,
        siblings: &[Siblings<'_>],
        others: &[&Written],
        schema: &Schema,
    ) -> Inputs {
        let (samples, mut inputs) = (from(flow, start), Inputs::default());
        inputs
            .untried
            .extend(siblings.iter().filter_map(|own| own.doubt.clone()));
        let mut groups: Vec<Vec<Usage<'_>>> = Vec::new();
        for variable in
            (0..flow.variables.all.len()).filter(|nth| flow.variables.all[*nth].is_input())
        {
            let usage = Usage::of(flow, variable, &samples);
            if let Some(expression) = fresh(&usage, flow, schema) {
                inputs
                    .fresh
                    .push((flow.variables.all[variable].name.clone(), expression));
            } else if let Some(group) = groups
                .iter_mut()
                .find(|group| usage.belongs_to(group, flow))
            {
                group.push(usage);
            } else {
                groups.push(vec![usage]);
            }
        }
        for group in groups {
            let mut choices = match &group[..] {
                [one] => Vec::from_iter(
                    values_of_one(one, flow, start, schema)
                        .into_iter()
                        .map(|value| vec![value]),
                ),
                several => choices_of_several(several, &mut inputs),
            };
            for own in siblings {
                add_siblings(&group, own, &mut choices);
            }
            for row in others {
                let choice: Option<Vec<_>> =
                    group.iter().map(|usage| usage.value_in(row)).collect();
                let is_new = |choice: &Vec<Value>| {
                    let is_known = |known: &Vec<Value>| {
                        known
                            .iter()
                            .zip(choice)
                            .all(|(one, other)| same(one, other))
                    };
                    // One row cannot stand for two.
                    let has_twins =
                        (1..group.len()).any(|nth| group[0].shares_a_key_with(&group[nth]));
                    !has_twins && !choices.iter().any(is_known) && choices.len() < SHARED_MAX
                };
                choices.extend(choice.filter(is_new));
            }
            if choices.is_empty() {
                choices.push(vec![1.into(); group.len()]);
            }
            let variables = group.iter().map(|usage| usage.variable).collect();
            inputs.drawn.push(Group { variables, choices });
        }
        inputs
    }
}

/// Whether a variable is the key of a row that is there before its request.
fn names_a_row(usage: &Usage<'_>, flow: &Flow<'_>, schema: &Schema) -> bool {
    let finds = |call: usize| {
        flow.kind
            .samples
            .iter()
            .any(|sample| match &sample.calls[call].outcome {
                Outcome::Read(rows) => rows
                    .first()
                    .is_some_and(|row| row.iter().any(Value::is_true)),
                _ => sample.calls[call].outline().verb != Verb::Insert,
            })
    };
    let refers = |column: &Column| {
        let table = schema.table(&column.table);
        let place = table.and_then(|table| table.column(&column.name));
        (table.iter().flat_map(|table| &table.foreign_keys))
            .any(|key| place.is_some_and(|nth| key.columns.contains(&nth)))
    };
    let inserted = first_insert_as_key(usage, flow, schema).unwrap_or(usize::MAX);
    let mut columns = usage
        .roles
        .iter()
        .filter(|(call, _)| *call <= inserted)
        .filter_map(|(_, role)| role.column());
    usage.keys().any(|(call, _)| call < inserted && finds(call)) || columns.any(refers)
}

fn first_insert_as_key(usage: &Usage<'_>, flow: &Flow<'_>, schema: &Schema) -> Option<usize> {
    let is_key = |column: &Column| {
        (schema.table(&column.table)).is_some_and(|table| {
            table
                .column(&column.name)
                .is_some_and(|nth| table.primary_key == [nth])
        })
    };
    let mut inserts = (usage.roles.iter())
        .filter(|(call, _)| flow.kind.calls()[*call].outline().verb == Verb::Insert);
    inserts
        .find(|(_, role)| role.column().is_some_and(is_key))
        .map(|(call, _)| *call)
}

fn is_always_new(usage: &Usage<'_>, flow: &Flow<'_>, schema: &Schema) -> bool {
    let all = Vec::from_iter(usage.values.iter().flatten());
    all.len() > 1
        && distinct(all.iter().copied()).len() == all.len()
        && !names_a_row(usage, flow, schema)
}

/// The expression for a key or a token that each request makes up.
fn fresh(usage: &Usage<'_>, flow: &Flow<'_>, schema: &Schema) -> Option<String> {
    let (inserted, values) = (first_insert_as_key(usage, flow, schema), || {
        usage.values.iter().flatten()
    });
    let is_looked_up = usage
        .keys()
        .any(|(call, _)| inserted.is_none_or(|inserted| call < inserted));
    match values().filter_map(Value::as_int).max() {
        _ if is_looked_up || !is_always_new(usage, flow, schema) => None,
        _ if values().all(is_uuid) => {
            Some("CONCAT('ffffffff-0000-4000-8000-', LPAD(:n, 12, '0'))".to_owned())
        }
        _ if inserted.is_none() => None,
        Some(most) => Some(format!("{most} + :n")),
        None => Some("CONCAT('aa', LPAD(:n, 6, '0'))".to_owned()),
    }
}

fn values_of_one(
    usage: &Usage<'_>,
    flow: &Flow<'_>,
    start: Position,
    schema: &Schema,
) -> Vec<Value> {
    let values = distinct(usage.values.iter().flatten());
    let is_an_identity = (flow.variables.all[usage.variable].column.as_ref())
        .is_some_and(|column| !column.is_quantity() && column.kind != ColumnKind::Formatted)
        && values.iter().all(|value| moment(value).is_none());
    if is_an_identity && is_always_new(usage, flow, schema) {
        // Those of earlier requests are in the data already.
        let later = flow
            .kind
            .samples
            .iter()
            .filter(|sample| sample.request.at() >= start);
        let own = values
            .iter()
            .take(later.count().max(1))
            .map(|value| (*value).clone());
        return own
            .chain((1..).map(|nth| unseen(&values, nth)))
            .take(VALUES_MAX)
            .collect();
    }
    let most = VALUES_MAX - usize::from(names_a_row(usage, flow, schema));
    values.into_iter().take(most).cloned().collect()
}

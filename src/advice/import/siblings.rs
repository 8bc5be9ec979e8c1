//! Finds the rows whose requests race although each names its own: those of one shift, or of one customer.
//!
//! A request that locks its row and then counts the row's group is safe from requests for that row and for
//! other groups. Only a sibling's write meets its read.

use std::cmp::Reverse;

use locklab_models::servers::database::{Row, TableInfo, Value, Verb};

use super::database::Database;
use super::dataflow::{Flow, Term};
use super::kinds::Sample;
use super::outline::{Column, Role};
use super::schema::Schema;
use super::shape::Form;
use super::values::same;
use crate::advice::sql::Source;
use crate::base::text::listed;

/// With the row itself, one for each of three requests.
const SIBLINGS_MAX: usize = 2;
const CANDIDATES_MAX: usize = 64;

/// A row that a kind names by a key, and the others of its group.
pub(super) struct Siblings<'a> {
    /// The first call that names it, and the key's term there.
    pub call: usize,
    pub key: &'a Term,
    pub table: &'a TableInfo,
    /// The most alike first, since a sibling in another state may be turned away.
    pub rows: Vec<Row>,
    /// What stays untried, if no request can name one.
    pub doubt: Option<String>,
}

/// A statement that names one row by a key which no read has given.
struct Lookup<'a> {
    flow: &'a Flow<'a>,
    call: usize,
    hole: usize,
    column: &'a Column,
    table: &'a TableInfo,
}

impl<'a> Lookup<'a> {
    fn all(flow: &'a Flow<'a>, schema: &'a Schema) -> Vec<Lookup<'a>> {
        let mut all: Vec<Lookup<'_>> = Vec::new();
        for (call, first) in flow.kind.calls().iter().enumerate() {
            for (hole, column) in first.outline().compared() {
                let is_given = match flow.terms[call][hole] {
                    Term::Variable(variable) => flow.variables.all[variable].is_input(),
                    Term::Constant(_) => true,
                    _ => false,
                };
                let table = schema.table(&column.table).filter(|table| {
                    let key = Vec::from_iter(table.column(&column.name));
                    is_given && table.unique_keys.contains(&key)
                });
                let lookup = table.map(|table| Lookup {
                    flow,
                    call,
                    hole,
                    column,
                    table,
                });
                all.extend(lookup.filter(|new| !all.iter().any(|own| own.is_named_by(new.call))));
            }
        }
        all
    }

    fn key(&self) -> &'a Term {
        &self.flow.terms[self.call][self.hole]
    }

    /// The columns of a call that have the row's key.
    fn keyed(&self, call: usize) -> impl Iterator<Item = &'a Column> {
        let holes = self.flow.kind.calls()[call].outline().holes.iter();
        let own = (holes.zip(&self.flow.terms[call])).filter(|(_, term)| *term == self.key());
        own.filter_map(|(role, _)| role.column()).filter(|column| {
            // A constant equals others by chance.
            !matches!(self.key(), Term::Constant(_))
                || *column == self.column
                || column.is_id && column.subject == self.column.subject
        })
    }

    fn is_named_by(&self, call: usize) -> bool {
        self.keyed(call).any(|column| column == self.column)
    }

    fn mentions(&self, call: usize) -> bool {
        self.keyed(call).next().is_some()
            || matches!(self.flow.kind.calls()[call].shape.form, Form::Lock(..))
                && self.flow.terms[call].contains(self.key())
    }

    /// The reads of what the kind writes that are about more than this row and its children.
    fn searches(&self) -> Vec<usize> {
        let calls = self.flow.kind.calls();
        let is_a_search = |call: &usize| {
            let read = calls[*call].outline();
            let is_written = calls.iter().any(|write| {
                write.writes() && read.tables.iter().any(|own| own == write.outline().table())
            });
            let joins_its_like = match &calls[*call].shape.form {
                Form::Sql(sql, _) => {
                    let is_it = |own: &Source| own.table.eq_ignore_ascii_case(&self.table.name);
                    sql.sources().into_iter().filter(is_it).count() > 1
                }
                _ => false,
            };
            calls[*call].reads() && is_written && (!self.mentions(*call) || joins_its_like)
        };
        (0..calls.len()).filter(is_a_search).collect()
    }

    /// Whether what a search asks for comes from a column of the row, if only by way of other reads.
    fn leads_to(&self, column: &str, search: usize) -> bool {
        let (flow, mut led) = (self.flow, Vec::new());
        for call in self.call..=search {
            let is_led = |(role, term): (&Role, &Term)| match (role, term) {
                (Role::Compared(own), Term::Constant(value)) if own.name == column && own.is_id => {
                    let found = flow.kind.calls()[self.call];
                    let mut outputs = found.outline().outputs.iter().enumerate();
                    outputs.any(|(nth, output)| {
                        output.column.as_ref().is_some_and(|own| own.name == column)
                            && found.output(nth).is_some_and(|own| same(own, value))
                    })
                }
                (Role::Compared(_), Term::Variable(variable)) => {
                    let variable = &flow.variables.all[*variable];
                    variable.output().is_some_and(|(read, _)| {
                        let own = variable.column.as_ref();
                        led.contains(&read)
                            || self.is_named_by(read) && own.is_some_and(|own| own.name == column)
                    })
                }
                _ => false,
            };
            let holes = flow.kind.calls()[call].outline().holes.iter();
            if holes.zip(&flow.terms[call]).any(is_led) {
                led.push(call);
            }
        }
        led.contains(&search)
    }

    /// The columns in which the rows agree whose requests make the same search.
    fn group(&self, search: usize) -> Vec<usize> {
        let calls = self.flow.kind.calls();
        let is_shared = |nth: &usize| {
            let name = &self.table.columns[*nth].name;
            let is_it = |column: &Column| column.table == self.table.name && column.name == *name;
            let is_changed = calls.iter().enumerate().any(|(call, own)| {
                let mut holes = own.outline().holes.iter().enumerate();
                own.outline().assigned.iter().any(is_it)
                    && !holes.any(|(hole, role)| {
                        role.column().is_some_and(is_it) && self.flow.is_unchanged(call, hole)
                    })
            });
            let is_sought = calls[search].outline().compared().any(|own| is_it(own.1));
            is_sought && !is_changed || self.leads_to(name, search)
        };
        let group = Vec::from_iter((0..self.table.columns.len()).filter(is_shared));
        let is_one_row = |key: &Vec<usize>| key.iter().all(|part| group.contains(part));
        match self.table.unique_keys.iter().any(is_one_row) {
            true => Vec::new(),
            false => group,
        }
    }

    /// Whether requests for one row take turns, and nothing makes siblings do so before a search. If so,
    /// the former show nothing of the latter.
    fn hides_a_race(&self, search: usize) -> bool {
        let calls = self.flow.kind.calls();
        let locks = |call: &usize| {
            let own = calls[*call].outline();
            own.is_locking
                || own.verb == Verb::Update
                || matches!(calls[*call].shape.form, Form::Lock(..))
        };
        let is_versioned = (search..calls.len()).any(|write| {
            calls[write].outline().is_guarded
                && !self.mentions(write)
                && self.flow.is_same_row(search, write)
        });
        let holds_the_row =
            |call: usize| self.mentions(call) && (locks(&call) || calls[call].writes());
        (0..calls.len()).any(holds_the_row)
            && (0..=search).filter(locks).all(|call| self.mentions(call))
            && !is_versioned
    }

    fn siblings(&self, sample: &Sample<'_>, data: &mut Database) -> Option<Siblings<'a>> {
        let (table, searches) = (self.table, self.searches());
        let value = sample.calls[self.call].values[self.hole].clone();
        let key = [(table.column(&self.column.name)?, value)];
        let own = data.rows(table, &key, 1).pop()?;
        let (mut rows, mut doubt) = (Vec::new(), None);
        for search in searches {
            let (read, group) = (self.flow.kind.calls()[search].outline(), self.group(search));
            // As a count of the whole table, or one whose group a subquery picks.
            let is_of_many = read.table() == table.name
                && (read.outputs.iter().any(|own| own.function.is_some())
                    || self.flow.kind.reads_many(search));
            if group.is_empty() && !is_of_many {
                continue;
            }
            let shared: Vec<(_, Value)> =
                group.iter().map(|nth| (*nth, own[*nth].clone())).collect();
            let mut found = data.rows(table, &shared, CANDIDATES_MAX);
            found.retain(|row| *row != own && matches!(self.key(), Term::Variable(_)));
            if found.is_empty() && self.hides_a_race(search) {
                let names = listed(group.iter().map(|nth| &table.columns[*nth].name));
                let alike = Some(format!(" with one {names}")).filter(|_| !group.is_empty());
                doubt = Some(format!(
                    "whether requests for two rows of {}{} race. Record such two, or put them into `setup` and `with`",
                    table.name,
                    alike.unwrap_or_default()
                ));
            }
            found.retain(|row| !rows.contains(row));
            found.sort_by_key(|row| Reverse(row.iter().zip(&*own).filter(|(a, b)| a == b).count()));
            rows.extend(found.into_iter().take(SIBLINGS_MAX));
        }
        Some(Siblings {
            call: self.call,
            key: self.key(),
            table,
            rows,
            doubt,
        })
    }
}

/// Those of the rows that a request names. `data` is as that found it.
pub(super) fn of<'a>(
    flow: &'a Flow<'a>,
    sample: &Sample<'_>,
    data: &mut Database,
    schema: &'a Schema,
) -> Vec<Siblings<'a>> {
    let lookups = Lookup::all(flow, schema).into_iter();
    lookups
        .filter_map(|own| own.siblings(sample, data))
        .collect()
}

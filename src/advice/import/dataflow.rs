//! Explains each value that a request sends: by an earlier read, an earlier value, a sum of such, or the clock.
//!
//! Small numbers agree by chance, so a value of another column counts only if it varies or is rare.
//! Where a written quantity can be given outright or be a change of what was read, both readings are kept:
//! the one would hide a lost update, and the other would blame a setter.

use locklab_models::servers::mysql::{ColumnKind, Value, Verb};
use rust_decimal::Decimal;

use super::kinds::{Kind, Sample};
use super::outline::{Column, Role};
use super::overview::Overview;
use super::schema::Schema;
use super::shape::Form;
use super::values::{distinct, is_rare, literal, moment, number, same};
use super::variables::{Origin, Pick, Variables};

/// Pairs of more variables than this agree by chance.
pub(super) const OPERANDS_MAX: usize = 24;

/// A value is computed only from so many of the latest variables.
const RECENT_MAX: usize = 128;

type Operation = fn(Decimal, Decimal) -> Option<Decimal>;

/// What stands in a hole.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Term {
    Constant(Value),
    Variable(usize),
    /// A variable that was read, less an amount.
    Less(usize, Box<Term>),
    Expression(String),
}

/// A kind of request with its data flow.
pub(super) struct Flow<'a> {
    pub kind: &'a Kind<'a>,
    pub overview: &'a Overview,
    pub variables: Variables,
    /// For each call, a term for each hole.
    pub terms: Vec<Vec<Term>>,
    /// For each call, what was guessed.
    pub guesses: Vec<Vec<String>>,
    pub readings: Vec<Reading>,
}

/// An input that is written over a number which was read, and that may as well follow from it.
pub(super) struct Reading {
    pub variable: usize,
    pub otherwise: Term,
}

/// A hole, with its value in each sample.
struct Hole<'a> {
    call: usize,
    nth: usize,
    role: &'a Role,
    values: Vec<&'a Value>,
}

/// In how many samples a claim could be tested, and in how many of them it is true.
#[derive(Clone, Copy)]
struct Fit {
    tested: usize,
    agreed: usize,
}

impl Fit {
    fn is_perfect(self) -> bool {
        self.agreed > 0 && self.agreed == self.tested
    }

    /// The dump may be older or newer than the log, so the first read of each row can be wrong.
    fn is_good(self) -> bool {
        self.agreed > 0 && self.agreed * 2 > self.tested
    }
}

impl<'a> Flow<'a> {
    pub fn of(kind: &'a Kind<'a>, overview: &'a Overview, schema: &Schema) -> Flow<'a> {
        let mut flow = Flow {
            kind,
            overview,
            variables: Variables::of(kind),
            terms: Vec::new(),
            guesses: Vec::new(),
            readings: Vec::new(),
        };
        for (call, first) in kind.calls().iter().enumerate() {
            flow.terms.push(Vec::new());
            flow.guesses.push(Vec::new());
            for (nth, role) in first.outline().holes.iter().enumerate() {
                let values = kind
                    .samples
                    .iter()
                    .map(|sample| &sample.calls[call].values[nth])
                    .collect();
                let term = flow.explain(
                    &Hole {
                        call,
                        nth,
                        role,
                        values,
                    },
                    schema,
                );
                flow.terms[call].push(term);
            }
        }
        flow
    }

    /// A term as SQL.
    pub fn written(&self, term: &Term) -> String {
        match term {
            Term::Constant(value) => literal(value),
            Term::Variable(variable) => self.variables.written(*variable),
            Term::Less(read, amount) => format!(
                "{} - {}",
                self.variables.written(*read),
                self.written(amount)
            ),
            Term::Expression(text) => text.clone(),
        }
    }

    /// All SQL of its terms, to look for variables in.
    pub fn uses(&self) -> String {
        let terms = self
            .terms
            .iter()
            .flatten()
            .filter(|term| !matches!(term, Term::Constant(_)));
        Vec::from_iter(terms.map(|term| self.written(term))).join(" ")
    }

    /// Whether a hole stores what its column had, as an ORM does for the columns that have not changed.
    pub fn is_unchanged(&self, call: usize, hole: usize) -> bool {
        let (role, term) = (
            &self.kind.calls()[call].outline().holes[hole],
            &self.terms[call][hole],
        );
        matches!((role, term), (Role::Stored(column), Term::Variable(variable))
            if self.read_before(call, column) == Some(*variable))
    }

    fn fit(&self, hole: &Hole<'_>, expected: impl Fn(&Sample<'_>) -> Option<Value>) -> Fit {
        let tested = self
            .kind
            .samples
            .iter()
            .zip(&hole.values)
            .filter_map(|(sample, value)| Some(same(&expected(sample)?, value)));
        let results: Vec<_> = tested.collect();
        Fit {
            tested: results.len(),
            agreed: results.iter().filter(|agrees| **agrees).count(),
        }
    }

    fn fit_of(&self, hole: &Hole<'_>, variable: usize) -> Fit {
        self.fit(hole, |sample| self.variables.value(variable, sample))
    }

    /// The variables that have a value when a call is made, the latest first.
    fn known_at(&self, call: usize) -> impl Iterator<Item = usize> {
        let all = self.variables.all.iter().enumerate().rev();
        all.filter(move |(_, variable)| {
            variable.is_input() || variable.call() < call && !variable.is_of_a_written_row()
        })
        .map(|(nth, _)| nth)
    }

    fn varies(&self, variable: usize) -> bool {
        let values: Vec<_> = self
            .kind
            .samples
            .iter()
            .filter_map(|sample| self.variables.value(variable, sample))
            .collect();
        distinct(&values).len() > 1
    }

    /// Whether an earlier read found the row that a write names.
    pub fn is_same_row(&self, read: usize, write: usize) -> bool {
        let (reading, writing) = (
            self.kind.calls()[read].outline(),
            self.kind.calls()[write].outline(),
        );
        let names_the_row = |column: &Column| column.is_id || !writing.assigned.contains(column);
        let agrees = |sample: &&Sample<'_>| {
            writing
                .compared()
                .filter(|(_, column)| names_the_row(column))
                .all(|(hole, column)| {
                    let asked = reading
                        .compared()
                        .find(|(_, own)| *own == column)
                        .map(|(nth, _)| &sample.calls[read].values[nth]);
                    let named = &sample.calls[write].values[hole];
                    let mut rows = sample.calls[read].rows().iter().peekable();
                    match (asked, reading.output_of(column)) {
                        (Some(asked), _) => same(asked, named),
                        (None, Some(nth)) if rows.peek().is_some() => {
                            rows.any(|row| same(&row[nth], named))
                        }
                        (None, _) => true,
                    }
                })
        };
        let reads_the_table = reading.verb == Verb::Select
            && reading.tables.iter().any(|table| table == writing.table());
        reads_the_table
            && self.kind.samples.iter().filter(agrees).count() * 2 > self.kind.samples.len()
    }

    /// The variable that holds what a write's row had in a column. Of several reads it is the last under
    /// a lock, or else the first, since JPA keeps the entity that it loaded first.
    pub fn read_before(&self, write: usize, column: &Column) -> Option<usize> {
        let calls = self.kind.calls();
        let reads = (0..write).filter(|read| {
            calls[*read].outline().output_of(column).is_some() && self.is_same_row(*read, write)
        });
        let reads: Vec<_> = reads.collect();
        let is_lock = |call: &usize| {
            matches!(calls[*call].shape.form, Form::Lock(..)) || calls[*call].outline().is_locking
        };
        let locked = (0..=*reads.last()?).rev().find(is_lock).unwrap_or(0);
        let call = *reads.iter().find(|read| **read >= locked)?;
        let nth = calls[call].outline().output_of(column)?;
        match calls[write].outline().key_in(calls[call].outline()) {
            Some((hole, key)) if self.kind.reads_many(call) => {
                let row = Pick::Written { write, hole, key };
                (self.variables.find(Origin::Picked { call, nth, row })).filter(|_| nth != key)
            }
            _ => self.variables.find(Origin::Output { call, nth }),
        }
    }

    fn explain(&mut self, hole: &Hole<'_>, schema: &Schema) -> Term {
        let is_constant = distinct(hole.values.iter().copied()).len() == 1;
        let verb = self.kind.calls()[hole.call].outline().verb;
        let read = hole
            .role
            .column()
            .filter(|_| verb != Verb::Insert && verb != Verb::Select)
            .and_then(|column| self.read_before(hole.call, column));
        if let Role::Compared(column) = hole.role
            && let Some(term) = self.earlier_use(hole, Some(column))
        {
            return term;
        }
        if let Some(read) = read.filter(|_| !matches!(hole.role, Role::Subtracted(_))) {
            let is_copy = self.fit_of(hole, read);
            if is_copy.is_good() && (is_copy.is_perfect() || !self.is_set_to_a_constant(hole, read))
            {
                return Term::Variable(read);
            }
            if let Role::Stored(column) = hole.role
                && column.is_quantity()
                && let Some(term) = self.change(hole, read, column)
            {
                return term;
            }
        }
        if let Some(term) = self.generated_id(hole, schema) {
            return term;
        }
        if let Some(time) = self.time(hole) {
            return Term::Expression(time);
        }
        if let Some(term) = self.known(hole) {
            return term;
        }
        // A lock's key has no column, so the statement that uses its value names it.
        let later = self
            .kind
            .calls()
            .iter()
            .enumerate()
            .skip(hole.call)
            .find_map(|(call, first)| {
                let roles = first
                    .outline()
                    .holes
                    .iter()
                    .enumerate()
                    .filter(|_| matches!(first.shape.form, Form::Sql(..)));
                roles
                    .filter(|(nth, _)| {
                        self.fit(hole, |sample| Some(sample.calls[call].values[*nth].clone()))
                            .is_perfect()
                    })
                    .find_map(|(_, role)| role.column())
            });
        let is_sql = matches!(self.kind.calls()[hole.call].shape.form, Form::Sql(..));
        let column = if is_constant && is_sql {
            hole.role.column()
        } else {
            later.or(hole.role.column())
        };
        if is_constant {
            let is_a_choice =
                |column: &&Column| self.overview.is_varied(column) && !hole.values[0].is_null();
            let Some(column) = column.filter(is_a_choice) else {
                return Term::Constant(hole.values[0].clone());
            };
            let is_alike = |variable: &usize| {
                let own = self.variables.all[*variable].column.as_ref();
                own.is_some_and(|own| own.is_id && own.subject == column.subject)
                    && self.fit_of(hole, *variable).is_perfect()
            };
            let alike = self.known_at(hole.call).filter(is_alike);
            if let Some(variable) = alike.min_by_key(|own| !self.variables.all[*own].is_input()) {
                return Term::Variable(variable);
            }
        }
        let wanted = match column {
            Some(column) if matches!(hole.role, Role::Subtracted(_)) => {
                format!("{}_change", column.name)
            }
            Some(column) if column.name.eq_ignore_ascii_case("id") => {
                format!("{}_id", column.table)
            }
            Some(column) => column.name.to_string(),
            None => "value".to_owned(),
        };
        Term::Variable(self.variables.add(
            &wanted,
            Origin::Input {
                call: hole.call,
                hole: hole.nth,
            },
            column,
        ))
    }

    /// A value that the request has had before, or one that follows from such.
    fn known(&self, hole: &Hole<'_>) -> Option<Term> {
        let is_constant = distinct(hole.values.iter().copied()).len() == 1;
        let is_telling = !is_constant || self.kind.samples.len() == 1 && is_rare(hole.values[0]);
        let same = is_telling.then(|| self.earlier_use(hole, None).or_else(|| self.copy(hole)));
        same.flatten().or_else(|| self.computed(hole, is_constant))
    }

    fn is_set_to_a_constant(&self, hole: &Hole<'_>, read: usize) -> bool {
        distinct(hole.values.iter().copied()).len() == 1 && self.varies(read)
    }

    /// The term of an earlier hole with the same values, which is compared with `column` if one is given.
    fn earlier_use(&self, hole: &Hole<'_>, column: Option<&Column>) -> Option<Term> {
        for (call, terms) in self.terms.iter().enumerate() {
            for (nth, (term, role)) in terms
                .iter()
                .zip(&self.kind.calls()[call].outline().holes)
                .enumerate()
            {
                let is_meant = column
                    .is_none_or(|column| matches!(role, Role::Compared(own) if own == column));
                let mut pairs = self.kind.samples.iter().zip(&hole.values);
                if is_meant
                    && (column.is_some() || !matches!(term, Term::Constant(_)))
                    && pairs.all(|(sample, value)| same(&sample.calls[call].values[nth], value))
                {
                    return Some(term.clone());
                }
            }
        }
        None
    }

    fn copy(&self, hole: &Hole<'_>) -> Option<Term> {
        let fits = |variable: &usize| {
            let fit = self.fit_of(hole, *variable);
            fit.is_perfect() && fit.tested * 2 > hole.values.len()
        };
        let candidates: Vec<_> = self.known_at(hole.call).filter(fits).collect();
        let input = candidates
            .iter()
            .find(|variable| self.variables.all[**variable].is_input());
        input
            .or(candidates.first())
            .map(|variable| Term::Variable(*variable))
    }

    /// A quantity that is written over one that was read.
    fn change(&mut self, hole: &Hole<'_>, read: usize, column: &Column) -> Option<Term> {
        let numbers = self
            .kind
            .samples
            .iter()
            .zip(&hole.values)
            .filter_map(|(sample, value)| {
                number(value)?.checked_sub(self.variables.number(read, sample)?)
            });
        let changes: Vec<_> = numbers.collect();
        let commonest = *changes
            .iter()
            .max_by_key(|change| changes.iter().filter(|other| other == change).count())?;
        let sum = |sample: &Sample<'_>, change: Option<Decimal>| {
            Some(super::values::of_decimal(
                self.variables.number(read, sample)?.checked_add(change?)?,
            ))
        };
        let by_constant = self.fit(hole, |sample| sum(sample, Some(commonest)));
        if !by_constant.is_perfect() && self.is_set_to_a_constant(hole, read) && changes.len() > 2 {
            return None;
        }
        let mut best = by_constant.is_good().then(|| {
            (
                by_constant.agreed,
                commonest.is_sign_negative(),
                Term::Constant(super::values::of_number(commonest.abs())),
            )
        });
        for other in self
            .known_at(hole.call)
            .take(RECENT_MAX)
            .filter(|other| *other != read && self.varies(*other))
        {
            for is_subtracted in [true, false] {
                let fit = self.fit(hole, |sample| {
                    sum(
                        sample,
                        self.variables
                            .number(other, sample)
                            .map(|by| if is_subtracted { -by } else { by }),
                    )
                });
                if fit.is_good()
                    && fit.agreed > 1
                    && best
                        .as_ref()
                        .is_none_or(|(agreed, ..)| fit.agreed > *agreed)
                {
                    best = Some((fit.agreed, is_subtracted, Term::Variable(other)));
                }
            }
        }
        if best.as_ref().is_none_or(|(agreed, ..)| *agreed < 2)
            && let Some(term) = self.known(hole)
        {
            return Some(term);
        }
        let is_shown = matches!(best, Some((.., Term::Variable(_))))
            || self.shows_an_amount((hole.call, hole.nth), read);
        let (agreed, is_subtracted, amount) = best.unwrap_or_else(|| {
            let is_subtracted = changes
                .iter()
                .filter(|change| change.is_sign_negative())
                .count()
                * 2
                >= changes.len();
            let origin = Origin::Change {
                call: hole.call,
                hole: hole.nth,
                of: read,
                is_subtracted,
            };
            (
                0,
                is_subtracted,
                Term::Variable(self.variables.add(
                    &format!("{}_change", column.name),
                    origin,
                    None,
                )),
            )
        });
        let term = if is_subtracted {
            Term::Less(read, Box::new(amount))
        } else {
            Term::Expression(format!(
                "{} + {}",
                self.variables.written(read),
                self.written(&amount)
            ))
        };
        if !is_shown {
            let origin = Origin::Input {
                call: hole.call,
                hole: hole.nth,
            };
            let name = format!("new_{}", column.name);
            let variable = self.variables.add(&name, origin, Some(column));
            self.readings.push(Reading {
                variable,
                otherwise: term,
            });
            return Some(Term::Variable(variable));
        }
        if agreed < 2 || !self.varies(read) {
            let (name, written) = (&column.name, self.written(&term));
            self.guesses[hole.call].push(format!(
                "{name} is computed from what was read, as {written}, and not given outright."
            ));
        }
        Some(term)
    }

    /// The id of a row that the request has inserted. The model's ids may be ahead of the log's, or behind.
    fn generated_id(&self, hole: &Hole<'_>, schema: &Schema) -> Option<Term> {
        let column = hole.role.column().filter(|column| column.is_id)?;
        let table = schema.table(&column.table)?;
        let found = self.known_at(hole.call).find(|variable| {
            let Origin::Generated { call } = self.variables.all[*variable].origin else {
                return false;
            };
            let inserted = self.kind.calls()[call].outline().table();
            let refers = table.foreign_keys.iter().any(|key| {
                key.parent == inserted && table.column(&column.name) == Some(key.columns[0])
            });
            let is_own =
                column.table == inserted && table.auto_increment == table.column(&column.name);
            let stem = column
                .name
                .to_lowercase()
                .replace("_id", "")
                .replace("id_", "");
            let is_named_after = inserted
                .to_lowercase()
                .trim_end_matches('s')
                .ends_with(&stem);
            let has_id = self
                .kind
                .samples
                .iter()
                .any(|sample| self.variables.value(*variable, sample).is_some());
            let are_all_new = distinct(hole.values.iter().copied()).len() == hole.values.len()
                && !hole.values[0].is_null();
            has_id
                && are_all_new
                && (refers
                    || is_own
                    || is_named_after
                    || self.varies(*variable) && self.fit_of(hole, *variable).is_perfect())
        });
        found.map(Term::Variable)
    }

    /// The time of the statement, or one that is always equally far from that.
    fn time(&self, hole: &Hole<'_>) -> Option<String> {
        const NOW: &str = "NOW(6)";
        let is_a_time = |column: &Column| column.kind == ColumnKind::Time;
        // Outside strict mode MySQL takes a date of zeros, which the model refuses.
        let is_zero = |value: &&Value| matches!(value, Value::Text(_)) && moment(value).is_none();
        if matches!(hole.role, Role::Stored(column) if is_a_time(column))
            && hole.values.iter().any(is_zero)
        {
            return Some(NOW.to_owned());
        }
        let samples = self.kind.samples.iter().zip(&hole.values);
        let mut all = samples
            .map(|(sample, value)| self.overview.seconds_ahead(value, sample.request.at().time));
        let ahead = all.next()??;
        let has_fraction = moment(hole.values[0])?.as_micros() % 1_000_000 != 0;
        match ahead {
            _ if !hole.role.column().is_none_or(is_a_time) || all.any(|own| own != Some(ahead)) => {
                None
            }
            0 => Some(NOW.to_owned()),
            _ if !has_fraction && ahead % 60 != 0 => None,
            1.. => Some(format!("{NOW} + INTERVAL {ahead} SECOND")),
            _ => Some(format!("{NOW} - INTERVAL {} SECOND", -ahead)),
        }
    }

    /// The next number after a count or a maximum, or a sum, difference or product of two variables.
    fn computed(&self, hole: &Hole<'_>, is_constant: bool) -> Option<Term> {
        let fits = |compute: &dyn Fn(&Sample<'_>) -> Option<Decimal>| {
            let fit = self.fit(hole, |sample| {
                compute(sample).map(super::values::of_decimal)
            });
            fit.is_perfect() && fit.tested * 2 > hole.values.len()
        };
        let is_numeric = |variable: &usize| {
            self.kind
                .samples
                .iter()
                .any(|sample| self.variables.number(*variable, sample).is_some())
        };
        let known = self.known_at(hole.call).filter(is_numeric);
        let known: Vec<_> = known.take(RECENT_MAX).collect();
        for variable in known
            .iter()
            .copied()
            .filter(|_| matches!(hole.role, Role::Stored(_)))
        {
            let Origin::Output { call, nth } = self.variables.all[variable].origin else {
                continue;
            };
            let output = &self.kind.calls()[call].outline().outputs[nth];
            let is_of_the_column = hole
                .role
                .column()
                .is_some_and(|column| output.expression.contains(column.name.as_str()));
            let is_telling = !is_constant || is_of_the_column && output.function.is_some();
            if is_telling
                && (output.function.is_some() || is_of_the_column)
                && fits(&|sample| match self.variables.value(variable, sample)? {
                    Value::Null => Some(Decimal::ONE),
                    last => number(&last)?.checked_add(Decimal::ONE),
                })
            {
                return Some(Term::Expression(format!(
                    "COALESCE({}, 0) + 1",
                    self.variables.written(variable)
                )));
            }
        }
        let is_a_quantity = |variable: &usize| {
            self.variables.all[*variable]
                .column
                .as_ref()
                .is_none_or(Column::is_quantity)
        };
        let operands: Vec<_> = known
            .into_iter()
            .filter(is_a_quantity)
            .take(OPERANDS_MAX)
            .collect();
        if distinct(hole.values.iter().copied()).len() < 3
            || !hole.role.column().is_some_and(Column::is_quantity)
        {
            return None;
        }
        let operations: [(char, Operation); 3] = [
            ('+', Decimal::checked_add),
            ('-', Decimal::checked_sub),
            ('*', Decimal::checked_mul),
        ];
        for (left, right) in operands
            .iter()
            .flat_map(|left| operands.iter().map(move |right| (*left, *right)))
        {
            for (sign, operation) in operations {
                if left != right
                    && fits(&|sample| {
                        operation(
                            self.variables.number(left, sample)?,
                            self.variables.number(right, sample)?,
                        )
                    })
                {
                    return Some(Term::Expression(format!(
                        "{} {sign} {}",
                        self.variables.written(left),
                        self.variables.written(right)
                    )));
                }
            }
        }
        None
    }
}

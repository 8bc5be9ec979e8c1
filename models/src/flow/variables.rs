//! A thread's variables: resolved to slots when a flow is compiled, and filled in as it runs.

use locklab_sim::{Host, Source, Wall};
use smallvec::SmallVec;
use smol_str::{SmolStr, SmolStrBuilder};

use super::tree::{Flow, Routine};
use crate::error::{Error, Result};
use crate::servers::mysql::{Params, Rows, Statement, Value};

/// Where a thread keeps a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub usize);

impl Slot {
    /// That of `:n`.
    pub const NUMBER: Slot = Slot(0);
}

/// Where a thread keeps rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListSlot(pub usize);

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    /// One of the thread's own.
    Local(Slot),
    /// One of [`Flow::process_variables`].
    Process(usize),
    /// The wall clock, in Unix milliseconds. The number tells this place in the flow from others.
    Now(u32),
}

/// A statement or an expression, with a variable for each of its parameters.
#[derive(Clone)]
pub struct Bound {
    /// The SQL.
    pub statement: Statement,
    /// In the order of [`Statement::parameters`].
    pub variables: Vec<Variable>,
    /// As the number of a [`Variable::Now`], for its own NOW.
    pub clock: u32,
}

/// A key or an argument with values in it.
#[derive(Clone)]
pub struct Template(pub Vec<Piece>);

/// A part of a [`Template`].
#[derive(Clone)]
pub enum Piece {
    /// Stands for itself.
    Text(SmolStr),
    /// `{name}`.
    Variable(Variable),
    /// `{now + 5000}`.
    Computed(Bound),
}

/// What the requests of a process share. `None` until one of them has set a variable.
#[derive(Default, Hash)]
struct Shared(Option<Vec<Value>>);

/// The values of one thread. What no step has set yet is NULL.
#[derive(Clone, Hash)]
pub(super) struct Variables {
    values: Vec<Value>,
    lists: Vec<Rows>,
}

fn read_clock(host: &Host, place: u32) -> Wall {
    locklab_sim::watch::read_clock();
    Wall::from_micros(host.give(Source::ProcessClock(place), host.now().wall.as_micros()))
}

impl Variables {
    pub fn new(routine: &Routine, number: i64) -> Variables {
        let mut values = routine.variables.clone();
        values[Slot::NUMBER.0] = number.into();
        let lists = vec![Rows::default(); routine.lists];
        Variables { values, lists }
    }

    pub fn put(&mut self, Slot(slot): Slot, value: Value) {
        self.values[slot] = value;
    }

    pub fn list(&mut self, ListSlot(slot): ListSlot) -> &mut Rows {
        &mut self.lists[slot]
    }

    pub fn set(&mut self, (flow, host): (&Flow, &Host), variable: Variable, value: Value) {
        match variable {
            Variable::Local(slot) => self.put(slot, value),
            Variable::Process(nth) => host.ask_shared(|Shared(values)| {
                values.get_or_insert_with(|| flow.process_variables.clone())[nth] = value;
            }),
            Variable::Now(_) => unreachable!("no step sets the clock"),
        }
    }

    #[inline]
    fn get(&self, (flow, host): (&Flow, &Host), variable: Variable) -> Value {
        match variable {
            Variable::Local(Slot(slot)) => self.values[slot].clone(),
            Variable::Process(nth) => host.ask_shared(|Shared(values)| {
                values.as_ref().unwrap_or(&flow.process_variables)[nth].clone()
            }),
            Variable::Now(place) => Value::Int(read_clock(host, place).as_millis() as i64),
        }
    }

    pub fn params(&self, place: (&Flow, &Host), bound: &Bound) -> Params {
        bound
            .variables
            .iter()
            .map(|variable| self.get(place, *variable))
            .collect()
    }

    pub fn evaluate(&self, place: (&Flow, &Host), bound: &Bound) -> Result<Value> {
        // Reading the clock tells states apart in exhaustive search, so only those do that need it.
        let now = if bound.statement.reads_clock() {
            read_clock(place.1, bound.clock)
        } else {
            Wall::START
        };
        let value = bound.statement.evaluate_at(&self.params(place, bound), now);
        if let Err(code) = value
            && code.is_beyond_the_model()
        {
            let message = format!("cannot compute `{}`: {code}", bound.statement.text());
            place.1.note(super::Defect {
                message,
                bytes: 0..0,
            });
        }
        value.map_err(Error::Sql)
    }

    /// NULL is written `null`, as Java joins it to a string.
    pub fn fill(&self, place: (&Flow, &Host), Template(pieces): &Template) -> Result<SmolStr> {
        let text_of = |value: Value| value.to_text().unwrap_or(SmolStr::new_static("null"));
        let mut texts = SmallVec::<[SmolStr; 4]>::new();
        for piece in pieces {
            texts.push(match piece {
                Piece::Text(text) => text.clone(),
                Piece::Variable(variable) => text_of(self.get(place, *variable)),
                Piece::Computed(bound) => text_of(self.evaluate(place, bound)?),
            });
        }
        if texts.len() == 1 {
            return Ok(texts.remove(0));
        }
        let mut whole = SmolStrBuilder::new();
        for text in &texts {
            whole.push_str(text);
        }
        Ok(whole.finish())
    }
}

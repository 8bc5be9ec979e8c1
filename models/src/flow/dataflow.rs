//! The variables that a step uses and sets, apart from the steps inside it.

use super::tree::{Action, Destination, Step};
use super::variables::{Bound, ListSlot, Piece, Template, Variable};

/// Where a thread keeps something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// One value.
    Variable(Variable),
    /// Rows.
    List(ListSlot),
}

/// What a step does with variables. It uses them before it sets any.
#[derive(Clone, Default)]
pub struct Dataflow {
    /// In whatever way.
    pub uses: Vec<Store>,
    /// Those of `uses` that decide whether it runs, or which way the flow goes on.
    pub tests: Vec<Store>,
    /// Each time that it runs.
    pub sets: Vec<Store>,
    /// Whether it reads `:now`, or calls NOW or one of its kin.
    pub reads_clock: bool,
}

impl Dataflow {
    fn evaluate(&mut self, bound: &Bound) {
        self.reads_clock |= bound.statement.reads_clock();
        bound.variables.iter().for_each(|one| self.read(*one));
    }

    fn read(&mut self, variable: Variable) {
        self.reads_clock |= matches!(variable, Variable::Now(_));
        self.uses.push(Store::Variable(variable));
    }

    fn test(&mut self, bound: &Bound) {
        self.evaluate(bound);
        (self.tests).extend(bound.variables.iter().copied().map(Store::Variable));
    }

    fn fill<'t>(&mut self, templates: impl IntoIterator<Item = &'t Template>) {
        for piece in templates.into_iter().flat_map(|Template(pieces)| pieces) {
            match piece {
                Piece::Text(_) => {}
                Piece::Variable(variable) => self.read(*variable),
                Piece::Computed(bound) => self.evaluate(bound),
            }
        }
    }

    fn set(&mut self, variables: &[Variable], rows: Option<(ListSlot, Variable)>) {
        let variables = variables
            .iter()
            .copied()
            .chain(rows.map(|(_, count)| count));
        self.sets.extend(variables.map(Store::Variable));
        self.sets.extend(rows.map(|(list, _)| Store::List(list)));
    }

    fn receive(&mut self, into: &Destination) {
        self.set(&into.variables, into.rows);
    }
}

impl Step {
    /// Every kind of step is named here, so that a new one cannot be forgotten.
    pub fn dataflow(&self) -> Dataflow {
        let mut flow = Dataflow::default();
        self.condition.iter().for_each(|bound| flow.test(bound));
        match &self.action {
            Action::Sql(sql) => {
                flow.evaluate(&sql.query);
                flow.set(&sql.results, sql.rows);
            }
            Action::Redis { words, into } => {
                flow.fill(words);
                flow.receive(into);
            }
            Action::Lua(script, into) => {
                flow.fill(script.keys.iter().chain(&script.args));
                flow.receive(into);
            }
            Action::Lock(lock) => {
                flow.fill([&lock.key]);
                flow.set(lock.into.as_slice(), None);
            }
            Action::Unlock { key, .. } => flow.fill([key]),
            Action::Begin(begin) => flow.reads_clock |= begin.timeout.is_some(),
            Action::Set(assignments) => {
                for (variable, value) in assignments {
                    flow.evaluate(value);
                    flow.set(&[*variable], None);
                }
            }
            Action::RefuseIf(condition, ..) | Action::Branch { condition, .. } => {
                flow.test(condition)
            }
            Action::Respond(value) => flow.evaluate(value),
            Action::ForEach { list, columns, .. } => {
                flow.uses.push(Store::List(*list));
                flow.set(columns, None);
            }
            Action::Retry(retry) => retry.until.iter().for_each(|until| flow.evaluate(until)),
            Action::Publish(publish) => {
                let values = publish.values.iter().map(|(_, value)| value);
                values
                    .chain(&publish.key)
                    .for_each(|one| flow.evaluate(one));
            }
            Action::Callback(callback) => flow.set(callback.status.as_slice(), None),
            Action::Effect { subject, .. } => subject.iter().for_each(|one| flow.evaluate(one)),
            Action::Asks { user, place } => {
                [user, place].into_iter().for_each(|one| flow.evaluate(one))
            }
            Action::Enter
            | Action::Flush
            | Action::Commit { .. }
            | Action::Work(_)
            | Action::Call(_)
            | Action::Return
            | Action::Throw { .. }
            | Action::Rethrow
            | Action::Try(_)
            | Action::Async(..)
            | Action::Native(_) => {}
        }
        flow
    }
}

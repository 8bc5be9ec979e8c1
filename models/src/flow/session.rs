//! Hibernate's session: the entities that are loaded, and the writes that wait for a flush.

use smol_str::SmolStr;

use super::entity::{EntityStep, Loading, Role, Term, Update};
use super::tree::SqlStep;
use crate::servers::mysql::{ErrorCode, Params, Row, Rows, Statement, TableInfo, Value, Verb};

#[derive(Default)]
pub(super) struct Session<'a> {
    /// In the order of loading.
    entities: Vec<Entity<'a>>,
    pending: Vec<Pending<'a>>,
}

struct Entity<'a> {
    table: &'a TableInfo,
    /// For each column, what the application has in memory, as far as that is known.
    values: Vec<Option<Value>>,
    /// Set if a marked read has loaded it.
    loading: Option<Loading>,
}

/// The changes that make one write.
struct Pending<'a> {
    /// The place of its entity. If there is none, that of the next to be loaded.
    place: usize,
    changes: Vec<(&'a SqlStep, Params)>,
}

/// A statement of a flush.
pub(super) struct Write<'a> {
    /// The step whose WHERE it has, and then those that were joined to it.
    pub steps: Vec<&'a SqlStep>,
    pub statement: Result<Statement, ErrorCode>,
    pub params: Params,
}

/// As a key: `'7'` is 7, and letter case does not matter.
fn is_same(one: &Value, other: &Value) -> bool {
    (one.to_text().zip(other.to_text()))
        .is_some_and(|(one, other)| one.eq_ignore_ascii_case(&other))
}

fn update_of(step: &SqlStep) -> Option<&Update> {
    match &step.entity.as_ref()?.role {
        Role::Update(update) => Some(update),
        _ => None,
    }
}

impl<'a> Entity<'a> {
    /// What a statement's WHERE says of its row.
    fn named_by(step: &'a EntityStep, params: &[Value]) -> Entity<'a> {
        let mut values = vec![None; step.table.columns.len()];
        for (column, term) in &step.equalities {
            values[*column] = term.value(params);
        }
        Entity {
            table: &step.table,
            values,
            loading: None,
        }
    }

    fn is(&self, other: &Entity<'_>) -> bool {
        let agree = |column: &usize| {
            let values = self.values[*column]
                .as_ref()
                .zip(other.values[*column].as_ref());
            values.is_some_and(|(own, theirs)| is_same(own, theirs))
        };
        let keys = match (self.loading, other.loading) {
            (Some(_), Some(_)) => std::slice::from_ref(&self.table.primary_key),
            _ => &self.table.unique_keys,
        };
        self.table.name == other.table.name && keys.iter().any(|key| key.iter().all(agree))
    }

    /// It keeps its place, and is never found again.
    fn forget(&mut self) {
        self.values.fill(None);
        self.loading = None;
    }

    /// Hibernate's dirty check. A version is raised only with another change, or if that is all there is.
    fn is_changed_by(&self, step: &SqlStep, update: &Update, params: &[Value]) -> bool {
        let version = step.entity.as_ref().and_then(|own| own.version());
        let is_version = |column| step.is_versioned && version == Some(column);
        let mut own = update
            .assignments
            .iter()
            .filter(|(column, _)| !is_version(*column))
            .peekable();
        self.loading.is_none()
            || own.peek().is_none()
            || own.any(|(column, term)| {
                term.value(params)
                    .is_none_or(|new| self.values[*column] != Some(new))
            })
    }
}

impl<'a> Pending<'a> {
    fn step(&self) -> &'a SqlStep {
        self.changes[0].0
    }

    fn assignments(&self) -> impl Iterator<Item = (usize, &'a Term, &Params)> {
        self.changes.iter().flat_map(|(step, params)| {
            let own = update_of(step)
                .into_iter()
                .flat_map(|update| &update.assignments);
            own.map(move |(column, term)| (*column, term, params))
        })
    }

    /// A later value takes an earlier one's place, unless the server is to compute it from that.
    fn can_join(&self, later: &Update, params: &[Value]) -> bool {
        let replaces = |(column, term): &(usize, Term)| {
            let mut earlier = self.assignments().filter(|(own, ..)| own == column);
            term.value(params).is_some() || earlier.all(|(_, own, _)| own.text == term.text)
        };
        update_of(self.step()).is_some_and(|own| own.filter.is_some() && own.target == later.target)
            && later.filter.is_some()
            && later.assignments.iter().all(replaces)
    }

    /// Whether it is this very statement, for the same rows.
    fn is_repeated_by(&self, step: &SqlStep, params: &[Value]) -> bool {
        let statement = step.query.statement;
        let mut search = step.deferred.iter().flatten();
        matches!(&self.changes[..], [(own, values)] if own.query.statement == statement
            && statement.verb() != Verb::Insert
            && search.all(|nth| values[*nth] == params[*nth]))
    }
}

impl<'a> Session<'a> {
    fn find(&self, entity: &Entity<'_>) -> Option<usize> {
        self.entities.iter().position(|own| own.is(entity))
    }

    fn find_or_add(&mut self, entity: Entity<'a>) -> usize {
        self.find(&entity).unwrap_or_else(|| {
            self.entities.push(entity);
            self.entities.len() - 1
        })
    }

    /// Takes the rows of a read, and returns what the application sees of them. `None` if it locks
    /// an entity that was loaded with another version.
    pub fn load(&mut self, step: &'a EntityStep, params: &[Value], rows: &Rows) -> Option<Rows> {
        rows.iter()
            .map(|row| self.load_row(step, params, row))
            .collect()
    }

    fn load_row(&mut self, step: &'a EntityStep, params: &[Value], row: &Row) -> Option<Row> {
        let mut read = Entity::named_by(step, params);
        let load = match &step.role {
            Role::Load(load) => load,
            Role::MayLoad(columns) => {
                for (column, value) in columns.iter().zip(row.iter()) {
                    column.inspect(|column| read.values[*column] = Some(value.clone()));
                }
                self.find_or_add(read);
                return Some(row.clone());
            }
            Role::Update(_) | Role::Delete => unreachable!("a write has no rows"),
        };
        for (column, value) in load.columns.iter().zip(row.iter()) {
            read.values[*column] = Some(value.clone());
        }
        read.loading = Some(load.loading);
        let place = match self.find(&read) {
            Some(place) if self.entities[place].loading.is_some() => {
                let loaded = &self.entities[place].values;
                let is_stale = |version: usize| {
                    loaded[version].is_some() && loaded[version] != read.values[version]
                };
                if !load.loading.refreshes && load.checked_version.is_some_and(is_stale) {
                    return None;
                }
                // The row is read, and locked too if the query says so. Then its values are thrown away.
                for (own, new) in self.entities[place].values.iter_mut().zip(read.values) {
                    if own.is_none() || load.loading.refreshes {
                        *own = new;
                    }
                }
                place
            }
            guessed => {
                guessed.inspect(|place| self.entities[*place].forget());
                self.entities.push(read);
                self.entities.len() - 1
            }
        };
        let (values, own) = (&self.entities[place].values, &load.columns[..load.width]);
        own.iter().map(|column| values[*column].clone()).collect()
    }

    /// Takes a deferred write.
    pub fn change(&mut self, step: &'a SqlStep, params: Params) {
        let mut place = self.entities.len();
        if let Some(own) = &step.entity {
            place = self.find_or_add(Entity::named_by(own, &params));
            let entity = &mut self.entities[place];
            let is_its_update = |pending: &Pending<'_>| {
                pending.place == place && update_of(pending.step()).is_some()
            };
            if let Role::Update(update) = &own.role {
                if !entity.is_changed_by(step, update, &params) {
                    return;
                }
                for (column, term) in &update.assignments {
                    entity.values[*column] = term.value(&params);
                }
                let last = self.pending.iter_mut().rfind(|one| is_its_update(one));
                if let Some(earlier) = last.filter(|one| one.can_join(update, &params)) {
                    return earlier.changes.push((step, params));
                }
            } else {
                entity.forget();
                self.pending.retain(|one| !is_its_update(one));
            }
        }
        match self
            .pending
            .iter_mut()
            .find(|one| one.is_repeated_by(step, &params))
        {
            Some(earlier) => earlier.changes[0].1 = params,
            None => self.pending.push(Pending {
                place,
                changes: vec![(step, params)],
            }),
        }
    }

    pub fn is_dirty(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Whether a write to one of these tables is waiting.
    pub fn has_changed(&self, tables: &[SmolStr]) -> bool {
        let mut written = self
            .pending
            .iter()
            .filter_map(|one| one.step().query.statement.written_table());
        written.any(|table| tables.iter().any(|own| own.eq_ignore_ascii_case(table)))
    }

    /// In Hibernate's order: inserts, then updates as their entities were loaded, then deletes.
    pub fn take_writes(&mut self) -> Vec<Write<'a>> {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_by_key(|one| match one.step().query.statement.verb() {
            Verb::Insert => (0, 0),
            Verb::Delete => (2, 0),
            _ => (1, one.place),
        });
        pending.iter().map(|one| self.write(one)).collect()
    }

    fn write(&self, pending: &Pending<'a>) -> Write<'a> {
        let mut changes: Vec<_> = pending.changes.iter().collect();
        // The first with a version, since that is the one which was loaded.
        changes.sort_by_key(|(step, _)| {
            let tests = step.entity.as_ref().map(|own| own.equalities.len());
            std::cmp::Reverse((step.is_versioned, tests))
        });
        let (lead, params) = changes[0];
        let (statement, params) = match self.joined_update(pending, lead, params) {
            Some((text, params)) => (
                lead.query
                    .statement
                    .dialect()
                    .statement(&text)
                    .map_err(|_| ErrorCode::UNSUPPORTED),
                params,
            ),
            None => (Ok(lead.query.statement), params.clone()),
        };
        let steps = changes.iter().map(|(step, _)| *step).collect();
        Write {
            steps,
            statement,
            params,
        }
    }

    /// One UPDATE with all changes of an entity, and with its other columns as they were loaded. `None` if
    /// the `lead` step's own statement is that.
    fn joined_update(
        &self,
        pending: &Pending<'_>,
        lead: &SqlStep,
        values: &[Value],
    ) -> Option<(String, Params)> {
        let update = update_of(lead)?;
        let (filter, entity) = (update.filter.as_ref()?, &self.entities[pending.place]);
        let mut assignments: Vec<(usize, &str, Vec<Value>)> = Vec::new();
        for (column, term, params) in pending.assignments() {
            assignments.retain(|(own, ..)| *own != column);
            assignments.push((column, &term.text, term.params(params)));
        }
        let changed = assignments.len();
        let writes_all = entity.loading.is_some_and(|loading| !loading.is_dynamic);
        for (column, value) in entity.values.iter().enumerate().filter(|_| writes_all) {
            if let Some(value) = value
                && !entity.table.primary_key.contains(&column)
                && !entity.table.columns[column].is_computed
                && assignments.iter().all(|(own, ..)| *own != column)
            {
                assignments.push((column, "?", vec![value.clone()]));
            }
        }
        if pending.changes.len() == 1 && assignments.len() == changed {
            return None;
        }
        let set = assignments.iter().map(|(column, text, _)| {
            format!(
                "{} = {text}",
                lead.query
                    .statement
                    .dialect()
                    .quote(&entity.table.columns[*column].name)
            )
        });
        let set = set.collect::<Vec<_>>().join(", ");
        let params = assignments.into_iter().flat_map(|(.., params)| params);
        Some((
            format!("UPDATE {} SET {set} WHERE {}", update.target, filter.text),
            params.chain(filter.params(values)).collect(),
        ))
    }

    /// What was not flushed is lost. Spring clears the session after a rollback.
    pub fn end_transaction(&mut self, has_committed: bool) {
        self.pending.clear();
        self.entities
            .retain(|entity| has_committed && entity.loading.is_some());
    }
}

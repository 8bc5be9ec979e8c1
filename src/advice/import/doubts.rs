//! Finds what a log does not show, and could hide a race. Each becomes an `unconfirmed` key.
//!
//! No log shows what the code does with what it reads. But if each read gives what it would with the
//! requests one by one, that does not matter. So a read is marked unless nothing changes what it gives,
//! or the flow writes what it gives, where a stale value shows by itself.

use locklab_models::servers::mysql::Verb;

use super::dataflow::{Flow, Term};
use super::logs::Format;
use super::outline::{Column, Outline, Output, Role};
use super::recording::Recording;
use super::requests::Request;
use super::shape::Form;
use super::timeline::Action;
use super::variables::Origin;
use crate::design::scenario::Framework;

/// An `unconfirmed` text, with the keys of its `or` if it has a second reading.
#[derive(Clone)]
pub(super) struct Doubt(pub String, pub Option<String>);

impl Doubt {
    pub fn of(text: &str) -> Doubt {
        Doubt(text.to_owned(), None)
    }

    pub fn or(text: &str, keys: &str) -> Doubt {
        Doubt(text.to_owned(), Some(keys.to_owned()))
    }
}

/// What any kind changes in rows that stay.
#[derive(Default)]
pub(super) struct Changes {
    columns: Vec<Column>,
    /// Redis's keys, and the tables of writes whose columns are not known.
    wholes: Vec<String>,
}

impl Changes {
    pub fn of<'a>(flows: impl Iterator<Item = &'a Flow<'a>>) -> Changes {
        let mut changes = Changes::default();
        for flow in flows {
            for (nth, call) in flow
                .kind
                .calls()
                .iter()
                .enumerate()
                .filter(|(_, call)| call.writes())
            {
                let (outline, text) = (call.outline(), call.shape.text.to_lowercase());
                let is_copied = |column: &Column| {
                    let mut holes = outline.holes.iter().enumerate();
                    holes.any(|(hole, role)| {
                        role.column() == Some(column) && flow.is_unchanged(nth, hole)
                    })
                };
                let changed = outline
                    .assigned
                    .iter()
                    .filter(|column| !is_copied(column) && !column.is_bookkeeping());
                changes.columns.extend(changed.cloned());
                let is_an_upsert = text.starts_with("replace")
                    || text.contains("on duplicate key")
                    || text.contains(" do update ");
                if is_an_upsert || outline.verb == Verb::Update && outline.assigned.is_empty() {
                    changes.wholes.push(outline.table().to_owned());
                }
            }
        }
        changes
    }

    pub fn has(&self, column: &Column) -> bool {
        self.columns.contains(column) || self.wholes.iter().any(|table| *table == column.table)
    }

    fn touch(&self, table: &str) -> bool {
        self.columns.iter().any(|column| column.table == table)
            || self.wholes.iter().any(|own| own == table)
    }
}

/// Whether a read names at most one row of one table, by a whole unique key.
fn is_by_key(read: &Outline, recording: &Recording) -> bool {
    let [table] = &read.tables[..] else {
        return false;
    };
    let Some(table) = recording.schema.table(table) else {
        return false;
    };
    let is_named = |nth: &usize| {
        let is_it = |role: &Role| {
            role.column()
                .is_some_and(|column| column.name == table.columns[*nth].name)
        };
        read.holes.iter().any(is_it)
    };
    let is_plain = read.outputs.iter().all(|output| output.column.is_some());
    is_plain && table.unique_keys.iter().any(|key| key.iter().all(is_named))
}

/// Whether another request can change what a read gives, without that showing in what this one writes.
fn can_be_stale_unseen(
    flow: &Flow<'_>,
    call: usize,
    changes: &Changes,
    recording: &Recording,
) -> bool {
    let (read, overview, uses) = (
        flow.kind.calls()[call].outline(),
        flow.overview,
        flow.uses(),
    );
    let is_written = |nth: usize| {
        let mut variables = flow.variables.all.iter().enumerate();
        variables.any(|(variable, own)| {
            own.output() == Some((call, nth)) && flow.variables.is_used_in(variable, &uses)
        })
    };
    let mut outputs = read.outputs.iter().enumerate();
    let has_a_changed_column = outputs.any(|(nth, output)| {
        output
            .column
            .as_ref()
            .is_some_and(|column| changes.has(column))
            && !is_written(nth)
    });
    let always_finds =
        (flow.kind.samples.iter()).all(|sample| !sample.calls[call].rows().is_empty());
    let is_settled = is_by_key(read, recording)
        && always_finds
        && !read.compared().any(|(_, column)| changes.has(column));
    let can_find_others = read.tables.iter().any(|table| {
        overview.shrinking.contains(table)
            || !is_settled && (overview.growing.contains(table) || changes.touch(table))
    });
    has_a_changed_column || can_find_others
}

/// Whether a write gives back more than the keys of its rows, or than a new row.
fn gives_rows(write: &Outline) -> bool {
    let is_a_key = |output: &Output| output.column.as_ref().is_some_and(|column| column.is_id);
    write.verb != Verb::Insert
        && !write
            .outputs
            .iter()
            .all(|output| is_a_key(output) || output.column.is_none())
}

/// A doubt, or none, for each call of a kind.
pub(super) fn of_calls(
    flow: &Flow<'_>,
    changes: &Changes,
    recording: &Recording,
) -> Vec<Option<Doubt>> {
    let calls = flow.kind.calls();
    let (mut doubts, mut is_covered) = (vec![None; calls.len()], false);
    // A mark stands for all reads before it too.
    for (nth, call) in calls.iter().enumerate().rev() {
        let mut holes = call
            .outline()
            .holes
            .iter()
            .zip(&flow.terms[nth])
            .enumerate();
        let unexplained = holes.find_map(|(hole, pair)| match pair {
            (Role::Stored(column), Term::Variable(variable))
                if flow.variables.all[*variable].origin == (Origin::Input { call: nth, hole })
                    && call.outline().verb == Verb::Update
                    && !column.is_id
                    && flow.readings.iter().all(|own| own.variable != *variable) =>
            {
                flow.read_before(nth, column).map(|_| column)
            }
            _ => None,
        });
        doubts[nth] = match &call.shape.form {
            Form::Lock(kind, _) => (kind.may_have_a_lease).then(|| {
                Doubt::or(
                    "whether the lock has a watchdog or a fixed lease",
                    "lease = \"30s\"",
                )
            }),
            Form::LeftOut => Some(Doubt::of(&call.shape.text)),
            _ if let Some(column) = unexplained => {
                is_covered = true;
                Some(Doubt::of(&format!(
                    "whether the new {} follows from the old",
                    column.name
                )))
            }
            Form::Redis(words) if words[0].starts_with("INCR") || words[0].starts_with("DECR") => {
                Some(Doubt::of("what the code does with this reply"))
            }
            _ if (call.reads() || gives_rows(call.outline()))
                && !is_covered
                && can_be_stale_unseen(flow, nth, changes, recording) =>
            {
                Some(Doubt::of("what the code does with this result"))
            }
            _ => None,
        };
    }
    let keeps_entities = matches!(
        recording.framework,
        None | Some(Framework::Spring | Framework::Sqlalchemy)
    );
    let loads = |call: &usize| calls[*call].reads() && is_by_key(calls[*call].outline(), recording);
    for again in (0..calls.len()).filter(loads).filter(|_| keeps_entities) {
        let is_first = |first: &usize| {
            calls[*first].outline().table() == calls[again].outline().table()
                && flow.terms[*first] == flow.terms[again]
        };
        let writes_it = |write: usize| calls[write].writes() && flow.is_same_row(again, write);
        if let Some(first) = (0..again).filter(loads).find(is_first)
            && (again..calls.len()).any(writes_it)
            && (first..=again).any(|call| {
                calls[call].outline().is_locking || matches!(calls[call].shape.form, Form::Lock(..))
            })
        {
            let doubt = Doubt::or(
                "whether the entity keeps the values of its first load",
                "entity = true",
            );
            (doubts[first], doubts[again]) = (Some(doubt.clone()), Some(doubt));
        }
    }
    doubts
}

/// What a write sets off.
pub(super) fn of_triggers(write: &Outline, recording: &Recording) -> Vec<Doubt> {
    // An upsert, a REPLACE and a cascade set off triggers of other verbs too.
    let fired = recording.schema.triggers.iter().filter(|trigger| {
        let is_of_the_verb = trigger
            .verb
            .eq_ignore_ascii_case(&format!("{:?}", write.verb));
        trigger.table.eq_ignore_ascii_case(write.table())
            && (is_of_the_verb || write.verb == Verb::Insert)
    });
    Vec::from_iter(
        fired.map(|trigger| Doubt::of(&format!("the trigger {} is left out", trigger.name))),
    )
}

/// By default p6spy leaves out batches, and so all that Hibernate flushes where it batches.
pub(super) fn of_batches(recording: &Recording) -> Option<&'static str> {
    let calls = || recording.requests.iter().flat_map(Request::calls);
    let is_a_flush = |outline: &Outline| {
        let stored = outline
            .holes
            .iter()
            .filter(|role| matches!(role, Role::Stored(_)));
        outline.verb == Verb::Update
            && !outline.assigned.is_empty()
            && stored.count() == outline.assigned.len()
    };
    let only_loads = |request: &Request| {
        let calls = request.calls();
        let has_a_lock = request
            .ops
            .iter()
            .any(|op| matches!(op.action, Action::Lock(_)))
            || calls.iter().any(|call| call.outline().is_locking);
        let has_committed = request
            .ops
            .iter()
            .any(|op| matches!(op.action, Action::Commit));
        has_committed
            && !has_a_lock
            && calls
                .iter()
                .any(|call| call.reads() && is_by_key(call.outline(), recording))
    };
    let may_hide = recording.formats.contains(&Format::P6spy)
        && !calls().any(|call| is_a_flush(call.outline()))
        && recording.requests.iter().any(only_loads);
    may_hide.then_some(
        "rows are loaded and never updated, and p6spy leaves out batches by default. If the application batches its \
         writes, record again with excludecategories=info,debug,result,resultset",
    )
}

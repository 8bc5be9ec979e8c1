//! What no rollback takes back: calls to the outside and messages; and the handling of errors.

use locklab_models::servers::database::{Dialect, Verb};
use toml::Value;

use super::{Proposals, sql_step};
use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Flow, Routine, Site, plain};

fn inside(routine: &Routine, holder: usize) -> impl Iterator<Item = &Site> + Clone {
    routine.inside(holder).map(|(_, site)| site)
}

pub(super) fn after_the_commit(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for routine in &flow.routines {
        for (nth, site) in routine
            .main()
            .filter(|(_, site)| site.transaction.is_some())
        {
            let what = match site.words().first() {
                _ if site.has("effect") => {
                    format!("do the effect {}", site.text("effect").unwrap_or_default())
                }
                _ if site.has("publish") => "publish the message".to_owned(),
                _ if site.has("async") => "start the async work".to_owned(),
                Some(command) if site.acts() && site.dataflow.sets.is_empty() => {
                    format!("send {command} to Redis")
                }
                _ => continue,
            };
            let wrap = Edit::Wrap {
                last: routine.sites[nth].place.nth,
                step: "{ after_commit = [] }".to_owned(),
                key: "after_commit",
            };
            proposals.push((
                format!("{what} only after the commit"),
                Edits::default().with(&site.place, wrap),
            ));
        }
    }
    proposals
}

/// A write that a callback makes can be lost on its own. In the transaction it cannot.
pub(super) fn follow_up_in_the_transaction(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for routine in &flow.routines {
        for (nth, callback) in routine.main().filter(|(_, site)| {
            site.transaction.is_some() && (site.has("after_commit") || site.has("async"))
        }) {
            let is_plumbing = |site: &Site| {
                ["after_commit", "async", "try", "call", "begin", "commit"]
                    .iter()
                    .any(|key| site.has(key))
            };
            let statements = inside(routine, nth)
                .filter_map(|site| site.text("sql"))
                .map(sql_step)
                .collect::<Vec<_>>();
            if !statements.is_empty()
                && inside(routine, nth)
                    .all(|site| !site.has("if") && (site.has("sql") || is_plumbing(site)))
            {
                let edits = Edits::default()
                    .with(&callback.place, Edit::Before(statements))
                    .with(&callback.place, Edit::Remove);
                proposals.push((
                    "make the follow-up write in the transaction itself".to_owned(),
                    edits,
                ));
            }
        }
    }
    proposals
}

pub(super) fn skip_redelivery(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for routine in flow.routines.iter().filter(|routine| routine.is_consumer) {
        for (nth, insert) in routine.main().filter(|(_, site)| site.verb == Verb::Insert) {
            // What is not stored together with the row would be skipped after a crash between the two.
            let stands_apart = |site: &Site| {
                let is_with_it = site.writes() && site.transaction == insert.transaction;
                site.acts() && !site.is_aside && !(is_with_it && site.transaction.is_some())
            };
            let is_last = !routine.sites[nth + 1..].iter().any(stands_apart);
            let Some(table) = flow.table_of(insert).filter(|_| is_last) else {
                continue;
            };
            let stored = insert.stored(table);
            let term = |part: &usize| {
                let (_, value) = stored.iter().find(|(column, _)| column == part)?;
                let column = flow.name(&table.columns[*part].name);
                Some(format!("{column} = {value}"))
            };
            let from_the_message = |terms: &String| {
                terms.contains(':') && routine.last_setter(nth, terms, flow).is_none()
            };
            let mut keys = table.unique_keys.iter().filter_map(|key| {
                Some(
                    key.iter()
                        .map(term)
                        .collect::<Option<Vec<_>>>()?
                        .join(" AND "),
                )
            });
            if let Some(terms) = keys.find(from_the_message) {
                let read = sql_step(&format!(
                    "SELECT COUNT(*) AS is_stored FROM {} WHERE {terms}",
                    flow.name(&table.name)
                ));
                let steps = vec![read, r#"{ return = true, if = ":is_stored" }"#.to_owned()];
                // Inside the transaction, where another change can put a lock before it.
                let mut top = routine.all().filter(|(_, own)| own.parent.is_none());
                let (_, first) = top
                    .find(|(_, own)| own.kind != "begin")
                    .unwrap_or((nth, insert));
                proposals.push((
                    "skip a message whose row is stored already".to_owned(),
                    Edits::default().with(&first.place, Edit::Before(steps)),
                ));
            }
        }
    }
    proposals
}

/// An idempotency key: whoever stores the effect's subject first does the effect.
pub(super) fn once_for_each_subject(flow: &Flow<'_>) -> Proposals {
    const TABLE: &str = "effect_done";
    let mut proposals = Vec::new();
    for site in (flow.sites()).filter(|site| flow.uses_sql() && !site.has("if")) {
        let (Some(effect), Some(subject)) =
            (site.text("effect"), site.step.get("subject").map(plain))
        else {
            continue;
        };
        let literal = sqlparser::ast::Value::SingleQuotedString(effect.replace('\\', "\\\\"));
        let claim = sql_step(&match flow.dialect {
            Dialect::Mysql => format!("INSERT IGNORE INTO {TABLE} VALUES ({literal}, {subject})"),
            Dialect::Postgresql => {
                format!("INSERT INTO {TABLE} VALUES ({literal}, {subject}) ON CONFLICT DO NOTHING")
            }
        });
        let mut edits = Edits::default()
            .with(&site.place, Edit::Set("if", quoted(":changed = 1")))
            .with(&site.place, Edit::Before(vec![claim]));
        if flow.table(TABLE).is_none() {
            edits.setup = vec![format!(
                "CREATE TABLE {TABLE} (name VARCHAR(100), subject VARCHAR(255), PRIMARY KEY (name, subject))"
            )];
        }
        proposals.push((format!("store the subject of the effect {effect} under a unique key, and do it only if that is new"), edits));
    }
    proposals
}

pub(super) fn rethrow(flow: &Flow<'_>) -> Proposals {
    let mut edits = Edits::default();
    for site in flow
        .sites()
        .filter(|site| site.transaction.is_some() && !site.is_aside)
    {
        let catches = site.step.get("catch").and_then(Value::as_table);
        if let Some(catches) = catches.filter(|catches| {
            catches
                .iter()
                .all(|(_, steps)| steps.as_array().is_some_and(|steps| steps.is_empty()))
        }) {
            let kinds: Vec<_> = catches
                .iter()
                .map(|(kind, _)| format!("{kind} = [{{ rethrow = true }}]"))
                .collect();
            let edit = if site.has("finally") {
                Edit::Unset("catch")
            } else {
                Edit::Set("catch", format!("{{ {} }}", kinds.join(", ")))
            };
            edits.add(&site.place, edit);
        }
    }
    vec![(
        "stop swallowing errors inside the transaction".to_owned(),
        edits,
    )]
}

pub(super) fn awaited(flow: &Flow<'_>) -> Proposals {
    let mut edits = Edits::default();
    let is_hasty =
        |site: &&Site| site.has("publish") && site.step.get("wait") == Some(&Value::Boolean(false));
    for site in flow.sites().filter(is_hasty) {
        edits.add(&site.place, Edit::Unset("wait"));
    }
    vec![("wait until the broker has the message".to_owned(), edits)]
}

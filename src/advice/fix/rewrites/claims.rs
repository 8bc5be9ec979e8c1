//! Workers that each take another row of a queue.

use locklab_models::servers::database::Verb;
use sqlparser::ast::{self, Expr, InTarget};

use super::{BEGIN, COMMIT, Proposals, ensure_transaction_to, sql_step};
use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Flow, Site};
use crate::advice::sql::{self, Sql};

const SKIPPING: &str = "FOR UPDATE SKIP LOCKED";

/// An UPDATE or a DELETE that picks its rows in a subquery, with that subquery locked.
fn subquery_locked(site: &Site) -> Option<String> {
    let picked = site
        .sql
        .as_ref()?
        .terms()
        .into_iter()
        .find_map(|term| match term {
            Expr::In {
                target: InTarget::Subquery(query),
                ..
            } => Some(query),
            Expr::BinaryOp { right, .. } if let Expr::Subquery(query) = sql::bare(right) => {
                Some(query)
            }
            _ => None,
        });
    let query = picked.filter(|own| own.limit_clause.is_some() && own.locks.is_empty())?;
    let (whole, query) = (site.sql.as_ref()?.to_string(), query.to_string());
    Some(whole.replacen(&query, &format!("{query} {SKIPPING}"), 1))
}

pub(super) fn skip_locked(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, nth, site) in flow.main() {
        let Some(table) = flow.table_of(site) else {
            continue;
        };
        let what = format!("pick the rows of {} with {SKIPPING}", table.name);
        if let Some(statement) = subquery_locked(site).filter(|_| site.writes()) {
            let edits = Edits::default().with(&site.place, Edit::Set("sql", quoted(&statement)));
            proposals.push((what, edits.described_by("skip-locked-subquery")));
            continue;
        }
        let (Some(Sql(ast::Statement::Query(query))), Some(read)) =
            (&site.sql, site.unlocked_sql())
        else {
            continue;
        };
        // Only a write that takes the row out of the read's sight makes any row as good as another.
        let filter = Vec::from_iter(site.sql.iter().flat_map(Sql::terms).map(Expr::to_string));
        let filter = filter.join(" ").to_lowercase();
        let takes_it = |(own, write): &(usize, &Site)| {
            let is_sought = |(column, _): &(usize, _)| {
                filter.contains(&table.columns[*column].name.to_lowercase())
            };
            write.uses(&table.name)
                && routine.feeds(nth, *own)
                && (write.verb == Verb::Delete
                    || write.verb == Verb::Update && write.stored(table).iter().any(is_sought))
        };
        let picks = (query.limit_clause.is_some() || site.has("rows"))
            && flow.row_key(site).is_none()
            && !site.aggregates();
        if let Some((write, _)) = routine.main().find(takes_it).filter(|_| picks) {
            let statement = quoted(&format!("{read} {SKIPPING}"));
            let mut edits = Edits::default().with(&site.place, Edit::Set("sql", statement));
            ensure_transaction_to(routine, (nth, write), &mut edits);
            proposals.push((what, edits));
        }
    }
    proposals
}

/// An UPDATE with a LIMIT locks all that it passes on its way. One that names its row locks only that.
pub(super) fn by_key(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (_, _, site) in flow.main() {
        let (Some(table), Some(Sql(ast::Statement::Update(update)))) =
            (flow.table_of(site), &site.sql)
        else {
            continue;
        };
        let (Some(filter), [key], true) = (
            &update.selection,
            &table.primary_key[..],
            update
                .limit
                .as_ref()
                .is_some_and(|own| own.to_string() == "1")
                && !site.has("if"),
        ) else {
            continue;
        };
        let list = |items: Vec<String>| items.join(", ");
        let order = match &update.order_by[..] {
            [] => String::new(),
            order => format!(
                " ORDER BY {}",
                list(order.iter().map(ToString::to_string).collect())
            ),
        };
        let (key, next, from) = (
            flow.name(&table.columns[*key].name),
            flow.fresh("next"),
            &update.table,
        );
        let pick = format!("SELECT {key} AS {next} FROM {from} WHERE {filter}{order} LIMIT 1");
        let assignments = list(update.assignments.iter().map(ToString::to_string).collect());
        let claim = format!("UPDATE {from} SET {assignments} WHERE {key} = :{next}");

        let mut edits = Edits::default().with(&site.place, Edit::Set("sql", quoted(&claim)));
        let mut before = vec![sql_step(&format!("{pick} {SKIPPING}"))];
        if site.transaction.is_none() {
            before.insert(0, BEGIN.to_owned());
            edits.add(&site.place, Edit::After(vec![COMMIT.to_owned()]));
        }
        edits.add(&site.place, Edit::Before(before));
        let name = &table.name;
        let what = format!("pick the next row of {name} with {SKIPPING}, and claim it by its key");
        proposals.push((what, edits));

        // Its loser goes away empty-handed, so it comes second.
        let claim = quoted(&format!("{claim} AND ({filter})"));
        let mut edits = Edits::default().with(&site.place, Edit::Set("sql", claim));
        edits.add(&site.place, Edit::Before(vec![sql_step(&pick)]));
        edits.reach = 3;
        let what =
            format!("pick the next row of {name} with a plain read, and claim it by its key");
        proposals.push((what, edits.described_by("claim-by-condition")));
    }
    proposals
}

//! Keys that the schema lacks, and duplicates that nothing handles.

use locklab_models::servers::database::{Dialect, TableInfo, Verb};
use sqlparser::ast::{BinaryOperator, Expr};

use super::sought::{Key, compared, lacking, sought, unqualified};
use super::{Proposals, exits, in_one_transaction, sql_step, transactions};
use crate::advice::fix::dialect::with_clause;
use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Flow, Routine, Site};
use crate::advice::sql;

/// The advice for an INSERT that tells of a duplicate by its count, and not by an error.
const SKIPPING: &str = "skip-conflict";

/// The last read of an INSERT's table before it.
pub(super) fn read_before(routine: &Routine, insert: usize) -> Option<usize> {
    let table = routine.sites[insert].table()?;
    (routine.sites[..insert].iter()).rposition(|site| site.reads() && site.uses(&table))
}

/// Lets PostgreSQL skip the loser's INSERT, and ends its request as `check` does.
fn skip_the_conflict(routine: &Routine, nth: usize, check: Option<&Site>, edits: &mut Edits) {
    let insert = &routine.sites[nth];
    let statement = with_clause(
        insert.text("sql").unwrap_or_default(),
        "ON CONFLICT DO NOTHING",
    );
    edits.add(&insert.place, Edit::Set("sql", quoted(&statement)));
    exits::stop_the_loser(routine, nth, check, (":changed > 0", ":changed = 0"), edits);
}

/// Where the loser's request must end well, its INSERT comes before the work, which then needs no undoing.
fn claim_first(
    flow: &Flow<'_>,
    routine: &Routine,
    (first, nth): (usize, usize),
    check: &Site,
    edits: &mut Edits,
) -> Option<()> {
    let (sites, insert) = (&routine.sites, &routine.sites[nth]);
    let (first, _) = routine
        .siblings(first, nth)
        .filter(|(_, own)| *own == nth)?;
    let is_free = |own: usize| {
        !routine.feeds(own, nth) && sites[own].exit().is_none() && sites[own].kind != "commit"
    };
    let is_movable = !insert.has("if") && !insert.has("into") && (first..nth).all(is_free);
    let statement = insert
        .text("sql")
        .filter(|_| is_movable && check.has("return"))?;
    let steps = match flow.dialect {
        Dialect::Postgresql => {
            edits.advice = Some(SKIPPING);
            let insert = sql_step(&with_clause(statement, "ON CONFLICT DO NOTHING"));
            vec![
                insert,
                exits::like(routine, first, Some(check), ":changed = 0"),
            ]
        }
        Dialect::Mysql => {
            let (insert, exit) = (
                sql_step(statement),
                exits::like(routine, first, Some(check), "TRUE"),
            );
            vec![format!(
                "{{ try = [{insert}], catch = {{ duplicate-key = [{exit}] }} }}"
            )]
        }
    };
    edits.note("claim-first");
    edits.add(&sites[first].place, Edit::Before(steps));
    edits.add(&insert.place, Edit::Remove);
    Some(())
}

/// Ends the request whose INSERT meets a duplicate, and takes back what it has written before.
fn turn_the_loser_away(flow: &Flow<'_>, routine: &Routine, nth: usize, edits: &mut Edits) {
    let (sites, insert) = (&routine.sites, &routine.sites[nth]);
    let is_caught = |holder: usize| {
        let catches = sites[holder].step.get("catch");
        catches.is_some_and(|own| own.get("duplicate-key").is_some())
    };
    if routine.ancestors(nth).any(is_caught) {
        return;
    }
    let read = read_before(routine, nth).or(sites[..nth].iter().rposition(Site::calls_redis));
    let check = read.and_then(|read| routine.checks(read, nth).next_back());
    let exit = exits::like(routine, nth, check, "TRUE");
    edits.add(&insert.place, Edit::Unset("deferred"));
    if let Some((first, _)) = routine
        .main()
        .find(|(own, site)| *own < nth && site.writes())
    {
        in_one_transaction(routine, first, edits);
        if check
            .and_then(|check| claim_first(flow, routine, (first, nth), check, edits))
            .is_some()
        {
            return;
        }
    }
    // After any error, PostgreSQL's transaction can only roll back.
    if flow.dialect == Dialect::Postgresql
        && insert.transaction.is_some()
        && exit.contains("return")
    {
        edits.advice = Some(SKIPPING);
        return skip_the_conflict(routine, nth, check, edits);
    }
    let wrap = Edit::Wrap {
        last: insert.place.nth,
        step: format!("{{ try = [], catch = {{ duplicate-key = [{exit}] }} }}"),
        key: "try",
    };
    edits.add(&insert.place, wrap);
}

pub(super) fn inserts<'f>(
    flow: &'f Flow<'_>,
) -> impl Iterator<Item = (&'f Routine, usize, &'f TableInfo)> {
    let inserts = flow.main().filter(|(.., site)| site.verb == Verb::Insert);
    inserts.filter_map(|(routine, nth, site)| Some((routine, nth, flow.table_of(site)?)))
}

pub(super) fn unique(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, nth, table) in inserts(flow) {
        for key in lacking(flow, routine, nth) {
            if is_computed(routine, nth) {
                continue;
            }
            let mut edits = key.migration(flow, table);
            for (routine, nth, _) in inserts(flow).filter(|own| own.2.name == table.name) {
                turn_the_loser_away(flow, routine, nth, &mut edits);
            }
            let what = format!("add a unique key on {}", key.told(flow, table));
            proposals.push((what, edits));
        }
    }
    proposals
}

/// Whether an INSERT works its values out from the table's own rows, as the next number. Whoever
/// loses the race for them has not come too late, and is owed another try.
fn is_computed(routine: &Routine, insert: usize) -> bool {
    let site = &routine.sites[insert];
    let is_conditional = site.has("if") || ["then", "else"].contains(&&*site.list);
    read_before(routine, insert).is_some_and(|read| {
        routine.feeds(read, insert)
            && routine.checks(read, insert).next().is_none()
            && !is_conditional
    })
}

pub(super) fn unique_with_a_retry(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, nth, table) in inserts(flow) {
        for key in lacking(flow, routine, nth) {
            let mut edits = key.migration(flow, table);
            if is_computed(routine, nth)
                && transactions::retry_around(routine, nth, r#""duplicate-key""#, &mut edits)
                    .is_some()
            {
                let key = key.told(flow, table);
                proposals.push((
                    format!("add a unique key on {key}, and try again on a duplicate"),
                    edits,
                ));
            }
        }
    }
    proposals
}

/// On PostgreSQL a constraint can say what a search for overlapping spans assumes.
pub(super) fn exclusion(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, nth, table) in inserts(flow).filter(|_| flow.dialect == Dialect::Postgresql) {
        let Some((read, sql)) =
            read_before(routine, nth).and_then(|own| Some((own, routine.sites[own].sql.as_ref()?)))
        else {
            continue;
        };
        let (mut start, mut end, mut bounds, mut others) = (None, None, "", Vec::new());
        let Key { columns, .. } = sought(flow, table, sql);
        for term in sql.terms() {
            let Expr::BinaryOp { left, op, .. } = term else {
                others.push(unqualified(sql, term));
                continue;
            };
            let column = sql::column(left).and_then(|own| table.column(&own.name));
            match (op, column) {
                (BinaryOperator::Lt | BinaryOperator::LtEq, Some(_)) => start = column,
                (BinaryOperator::Gt, Some(_)) => end = column,
                (BinaryOperator::GtEq, Some(_)) => (end, bounds) = (column, ", '[]'"),
                (BinaryOperator::Eq, Some(own)) if columns.contains(&own) => {}
                _ => others.push(unqualified(sql, term)),
            }
        }
        let Some((start, end)) = start.zip(end).filter(|(start, end)| start != end) else {
            continue;
        };
        let (name, insert) = (
            |own: &usize| flow.name(&table.columns[*own].name),
            &routine.sites[nth],
        );
        let equal = String::from_iter(columns.iter().map(|own| format!("{} WITH =, ", name(own))));
        let only = String::from_iter(
            (!others.is_empty()).then(|| format!(" WHERE ({})", others.join(" AND "))),
        );
        // Those that do not suit the columns' type do not load, and the narrowest that does comes first.
        for range in [
            "int4range",
            "int8range",
            "numrange",
            "daterange",
            "tsrange",
            "tstzrange",
        ] {
            let (mut edits, span) = (
                Edits::default(),
                format!("{range}({}, {}{bounds})", name(&start), name(&end)),
            );
            edits.setup.extend(
                (!equal.is_empty()).then(|| "CREATE EXTENSION IF NOT EXISTS btree_gist".to_owned()),
            );
            edits.setup.push(format!(
                "ALTER TABLE {} ADD EXCLUDE USING gist ({equal}{span} WITH &&){only}",
                flow.name(&table.name)
            ));
            skip_the_conflict(
                routine,
                nth,
                routine.checks(read, nth).next_back(),
                &mut edits,
            );
            edits.add(&insert.place, Edit::Unset("deferred"));
            let what = format!(
                "add a constraint that keeps the spans of {} from overlapping",
                table.name
            );
            proposals.push((what, edits));
        }
    }
    proposals
}

pub(super) fn duplicate_caught(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, nth, table) in inserts(flow) {
        let read = read_before(routine, nth).map(|read| compared(table, &routine.sites[read]));
        let is_sought = |key: &Vec<usize>| {
            (read.iter()).any(|read| key.iter().all(|column| read.contains(column)))
        };
        if table.unique_keys.iter().any(is_sought) {
            let mut edits = Edits::default();
            turn_the_loser_away(flow, routine, nth, &mut edits);
            let what = format!(
                "treat a duplicate in {} as a row that was found",
                table.name
            );
            proposals.extend((!edits.mention(exits::CONFLICT)).then_some((what, edits)));
        }
    }
    proposals
}

/// In InnoDB a statement locks all that it scans, so an index narrows its locks.
pub(super) fn index(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for site in flow
        .sites()
        .filter(|site| flow.dialect == Dialect::Mysql && (site.is_locking() || site.writes()))
    {
        let Some(table) = flow.table_of(site) else {
            continue;
        };
        let columns = compared(table, site);
        let is_covered = table
            .unique_keys
            .iter()
            .any(|key| key.iter().all(|part| columns.contains(part)))
            || table
                .plain_keys
                .iter()
                .chain(&table.unique_keys)
                .any(|key| {
                    columns
                        .iter()
                        .all(|part| key.iter().take(columns.len()).any(|own| own == part))
                });
        if !columns.is_empty() && !is_covered {
            let (mut edits, key) = (Edits::default(), Key::on(columns));
            let (altered, names) = (flow.name(&table.name), key.names(flow, table).join(", "));
            edits.setup = vec![format!("ALTER TABLE {altered} ADD KEY ({names})")];
            proposals.push((format!("add an index on {}", key.told(flow, table)), edits));
        }
    }
    proposals
}

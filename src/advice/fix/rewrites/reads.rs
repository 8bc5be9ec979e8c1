//! Locking reads.

use std::collections::BTreeSet;

use locklab_models::servers::database::{Dialect, TableInfo, Verb};
use sqlparser::ast::Value;

use super::{
    GUARD_TABLE, Proposals, ensure_transaction, ensure_transaction_to, new_locks, sql_step,
};
use crate::advice::fix::dialect::parted;
use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Flow, Routine, Site};
use crate::advice::sql::{self, Sql};
use crate::base::text::listed;

/// The statement with the clause that locks its rows for a change, unless it has that already.
fn locking(site: &Site) -> Option<String> {
    let (read, clause, rest) = parted(site.text("sql")?);
    let is_weaker = clause.is_none_or(|clause| clause.contains("share"));
    is_weaker.then(|| format!("{read} FOR UPDATE{rest}"))
}

/// Whether a lock on what it reads is one on rows that are not there: it counts, or looks for a row that
/// the routine then inserts.
fn reads_a_range(routine: &Routine, site: &Site) -> bool {
    let adds_to_it = |own: &Site| own.verb == Verb::Insert && own.table() == site.table();
    site.aggregates() || routine.sites.iter().any(adds_to_it)
}

/// Rows that nobody writes can only stand for a lock, which takes one that is named by its key.
fn is_worth_locking(flow: &Flow<'_>, site: &Site) -> bool {
    flow.table_of(site).is_some_and(|table| {
        let equalities = site.sql.iter().flat_map(Sql::equalities);
        let named = Vec::from_iter(equalities.filter_map(|(own, _)| table.column(&own.name)));
        let is_named = |key: &Vec<usize>| key.iter().all(|column| named.contains(column));
        flow.is_written(&table.name) || table.unique_keys.iter().any(is_named)
    })
}

/// In each routine that writes, locks the reads of these tables that come before its last write.
/// Also tells whether any of them reads a range.
fn locked_reads(flow: &Flow<'_>, tables: &[&String]) -> (Edits, bool) {
    let (mut edits, mut has_a_range) = (Edits::default(), false);
    for routine in &flow.routines {
        let last_write = routine
            .main()
            .rfind(|(_, site)| site.writes())
            .map_or(0, |(nth, _)| nth);
        let reads = routine.main().filter(|(nth, site)| {
            *nth < last_write
                && site.reads()
                && is_worth_locking(flow, site)
                && site.table().is_some_and(|table| tables.contains(&&table))
        });
        // A row that the routine has written is locked already.
        let follows_a_write = |nth: usize, table: &str| {
            routine.sites[..nth].iter().any(|site| {
                site.verb == Verb::Update && site.transaction.is_some() && site.uses(table)
            })
        };
        let reads: Vec<_> = reads
            .filter(|(nth, site)| {
                !site
                    .table()
                    .is_some_and(|table| follows_a_write(*nth, &table))
            })
            .filter_map(|(nth, site)| Some((nth, site, locking(site)?)))
            .collect();
        for (_, site, statement) in &reads {
            edits.add(&site.place, Edit::Set("sql", quoted(statement)));
            has_a_range |= reads_a_range(routine, site);
        }
        if let Some((first, ..)) = reads.first() {
            ensure_transaction(routine, *first, &mut edits);
        }
    }
    (edits, has_a_range)
}

pub(super) fn for_update(flow: &Flow<'_>) -> Proposals {
    locked_tables(flow, false)
}

/// A row that is copied to Redis must not change until the copy is there.
pub(super) fn for_share(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, nth, site) in flow
        .main()
        .filter(|(.., own)| own.reads() && !own.is_locking())
    {
        let copies_it = |(own, write): &(usize, &Site)| {
            write.calls_redis() && write.acts() && routine.feeds(nth, *own)
        };
        let table = flow.table_of(site).filter(|own| flow.is_written(&own.name));
        if let (Some((copy, _)), Some(table), Some(read)) =
            (routine.main().find(copies_it), table, site.unlocked_sql())
            && !routine.sites.iter().any(Site::writes)
        {
            let statement = quoted(&format!("{read} FOR SHARE"));
            let mut edits = Edits::default().with(&site.place, Edit::Set("sql", statement));
            ensure_transaction_to(routine, (nth, copy), &mut edits);
            proposals.push((
                format!(
                    "read {} FOR SHARE, and commit only once Redis has the copy",
                    table.name
                ),
                edits,
            ));
        }
    }
    proposals
}

/// Only InnoDB locks the gaps between rows.
pub(super) fn range_for_update(flow: &Flow<'_>) -> Proposals {
    match flow.dialect {
        Dialect::Mysql => locked_tables(flow, true),
        Dialect::Postgresql => Vec::new(),
    }
}

/// On PostgreSQL, FOR UPDATE waits for all who have inserted a child of the row.
pub(super) fn weaker(flow: &Flow<'_>) -> Proposals {
    let mut edits = Edits::default();
    for site in flow.sites().filter(|_| flow.dialect == Dialect::Postgresql) {
        if let Some((read, Some("for update"), rest)) = site.text("sql").map(parted) {
            let statement = format!("{read} FOR NO KEY UPDATE{rest}");
            edits.add(&site.place, Edit::Set("sql", quoted(&statement)));
        }
    }
    vec![(
        "lock with FOR NO KEY UPDATE in place of FOR UPDATE".to_owned(),
        edits,
    )]
}

/// After a wait, PostgreSQL reads the locked row anew and keeps the old rows that it was joined to.
pub(super) fn without_the_join(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for site in flow
        .sites()
        .filter(|site| flow.dialect == Dialect::Postgresql && site.is_locking())
    {
        let sources = site.sql.iter().flat_map(Sql::sources).collect::<Vec<_>>();
        let (Some(table), Some((column, value)), 2..) =
            (flow.table_of(site), flow.row_key(site), sources.len())
        else {
            continue;
        };
        let name = flow.name(&table.name);
        let lock = sql_step(&format!(
            "SELECT 1 AS locked FROM {name} WHERE {column} = {value} FOR UPDATE"
        ));
        let edits = Edits::default()
            .with(&site.place, Edit::Before(vec![lock]))
            .with(
                &site.place,
                Edit::Set("sql", quoted(site.unlocked_sql().unwrap_or_default())),
            );
        proposals.push((
            format!(
                "lock the row of {} alone, and join in the next statement",
                table.name
            ),
            edits,
        ));
    }
    proposals
}

fn locked_tables(flow: &Flow<'_>, wants_a_range: bool) -> Proposals {
    let mut tables = Vec::new();
    for table in flow
        .sites()
        .filter(|site| site.reads())
        .filter_map(Site::table)
    {
        if !tables.contains(&table) {
            tables.push(table);
        }
    }
    let mut choices: Vec<_> = tables.iter().map(|table| vec![table]).collect();
    choices.push(
        tables
            .iter()
            .filter(|table| flow.is_written(table))
            .collect(),
    );
    let proposal = |tables: Vec<&String>| {
        let (edits, has_a_range) = locked_reads(flow, &tables);
        let names = tables
            .iter()
            .filter_map(|own| flow.table(own))
            .map(|own| &own.name);
        let what = format!("read {} FOR UPDATE", listed(names));
        (has_a_range == wants_a_range && !edits.is_empty()).then_some((what, edits))
    };
    choices.into_iter().filter_map(proposal).collect()
}

/// The table, the column and the value of each row that a statement changes or refers to.
fn rows(flow: &Flow<'_>, site: &Site) -> Vec<(String, String, String)> {
    let Some(table) = flow.table_of(site) else {
        return Vec::new();
    };
    let own = flow.row_key(site).filter(|_| site.writes());
    let own = own.map(|(column, value)| (table.name.to_string(), column, value));
    let stored = site.picked(table);
    let declared = table
        .foreign_keys
        .iter()
        .filter(|key| key.columns.len() == 1);
    let parents = declared.filter_map(|key| {
        let (_, value) = stored.iter().find(|(own, _)| *own == key.columns[0])?;
        let parent = flow.table(&key.parent)?;
        let column = flow.name(&parent.columns[key.parent_columns[0]].name);
        Some((parent.name.to_string(), column, value.to_string()))
    });
    // Many schemas declare no foreign keys. A row that is read by a value of the new one stands for its parent.
    let is_stored = |value: &str| {
        (stored.iter()).any(|(_, own)| own.to_string() == value && sql::variable(own).is_some())
    };
    let others = flow.sites().filter(|own| !own.uses(&table.name));
    let undeclared = others.filter_map(|own| {
        let (column, value) = flow.row_key(own).filter(|(_, value)| is_stored(value))?;
        Some((flow.table_of(own)?.name.to_string(), column, value))
    });
    own.into_iter().chain(parents).chain(undeclared).collect()
}

/// Adds a statement as early in the transaction of `site` as its variables allow.
pub(super) fn put_first(
    flow: &Flow<'_>,
    routine: &Routine,
    site: usize,
    statement: &str,
    edits: &mut Edits,
) -> Option<()> {
    let setter = routine.last_setter(site, statement, flow);
    let begin = routine.sites[site].transaction;
    match setter.max(begin) {
        Some(earlier) if begin.is_some() => edits.add(
            &routine.sites[earlier].place,
            Edit::After(vec![sql_step(statement)]),
        ),
        earlier => {
            let (first, _) = routine
                .main()
                .find(|(nth, site)| Some(*nth) > earlier && site.sql.is_some())?;
            ensure_transaction(routine, first, edits)?;
            edits.add(
                &routine.sites[first].place,
                Edit::Before(vec![sql_step(statement)]),
            );
        }
    }
    Some(())
}

/// A row that all rivals write, or a parent of all their rows, can stand for a lock.
pub(super) fn row_locked_first(flow: &Flow<'_>) -> Proposals {
    let is_contested = |site: &Site| site.table().is_some_and(|own| flow.is_written(&own));
    let tables: BTreeSet<_> = flow
        .sites()
        .filter(|site| is_contested(site))
        .flat_map(|site| rows(flow, site))
        .map(|(table, ..)| table)
        .collect();
    let mut proposals = Vec::new();
    for table in tables {
        let mut edits = Edits::default();
        let named = |routine: &Routine| {
            let writes = routine.main().any(|(_, site)| site.writes());
            let mut statements = routine
                .main()
                .filter(|(_, site)| writes && is_contested(site));
            statements.find_map(|(nth, site)| {
                Some((
                    nth,
                    rows(flow, site)
                        .into_iter()
                        .find(|(own, ..)| *own == table)?,
                ))
            })
        };
        for routine in &flow.routines {
            // Where the row is read first anyway, FOR UPDATE on that read says the same. But what else that
            // statement reads is as it was before the wait.
            let reads_it_alone = |site: &Site| {
                site.uses(&table) && site.statement.is_some_and(|own| own.tables().len() <= 1)
            };
            let first = routine.main().find(|(_, site)| site.sql.is_some());
            if let Some((nth, (_, column, value))) = named(routine).filter(|_| {
                flow.routines.len() > 1 || first.is_some_and(|(_, site)| !reads_it_alone(site))
            }) {
                let statement = format!(
                    "SELECT 1 AS locked FROM {} WHERE {column} = {value} FOR UPDATE",
                    flow.name(&table)
                );
                put_first(flow, routine, nth, &statement, &mut edits);
                // A row that is read and written back should be locked itself, and not by way of another.
                let is_the_subject = |(_, read): (usize, &Site)| {
                    let is_written = |own: &Site| own.writes() && own.table() == read.table();
                    read.reads()
                        && !read.uses(&table)
                        && flow.row_key(read).is_some()
                        && routine.sites.iter().any(is_written)
                };
                edits.reach +=
                    2 * flow.routines.len() * usize::from(routine.main().any(is_the_subject));
            }
        }
        if !edits.is_empty() {
            proposals.push((format!("begin by locking the row of {table}"), edits));
        }
    }
    proposals
}

/// PostgreSQL can lock a value that no row has yet, until the transaction ends.
pub(super) fn advisory(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    let is_raced_for =
        |table: &&TableInfo| flow.dialect == Dialect::Postgresql && flow.is_written(&table.name);
    for table in flow.tables.iter().filter(is_raced_for) {
        let is_about_it = |site: &Site| {
            flow.table_of(site)
                .is_some_and(|own| own.name == table.name)
        };
        let searches = flow
            .sites()
            .filter(|own| is_about_it(own) && own.verb != Verb::Insert);
        let sought = searches
            .flat_map(|site| site.picked(table))
            .map(|(column, _)| column);
        let mut columns = BTreeSet::from_iter(sought);
        // A value that changes cannot say which rows belong together, and a row can be locked itself.
        columns.retain(|own| !flow.is_updated(table, *own) && table.primary_key != [*own]);
        let all = Some(Vec::from_iter(columns.clone())).filter(|all| all.len() > 1);
        for key in all.into_iter().chain(columns.iter().map(|own| vec![*own])) {
            let mut edits = Edits::default();
            for routine in flow
                .routines
                .iter()
                .filter(|own| own.main().any(|own| own.1.writes()))
            {
                let values = |site: &Site| {
                    let picked = site.picked(table);
                    let value =
                        |column| Some(picked.iter().find(|own| own.0 == column)?.1.to_string());
                    key.iter().copied().map(value).collect::<Option<Vec<_>>>()
                };
                let mut statements = routine.main().filter(|(_, site)| is_about_it(site));
                if let Some((nth, values)) =
                    statements.find_map(|(nth, own)| Some((nth, values(own)?)))
                {
                    let statement = format!(
                        "SELECT pg_advisory_xact_lock(hashtext(concat_ws(' ', {}, {})))",
                        Value::SingleQuotedString(table.name.to_string()),
                        values.join(", ")
                    );
                    put_first(flow, routine, nth, &statement, &mut edits);
                }
            }
            let names = listed(key.iter().map(|own| &table.columns[*own].name));
            let what = format!(
                "begin by taking an advisory lock on the {names} of {}",
                table.name
            );
            proposals.push((what, edits));
        }
    }
    proposals
}

/// As [`guard_row`], with a row for each value that rivals share. PostgreSQL has advisory locks for that.
pub(super) fn guard_rows(flow: &Flow<'_>) -> Proposals {
    let ((table, variables), mut edits) = (new_locks::subject(flow), Edits::default());
    if flow.dialect != Dialect::Mysql || variables.is_empty() || flow.table(GUARD_TABLE).is_some() {
        return Vec::new();
    }
    let values = String::from_iter(variables.iter().map(|own| format!(", :{own}")));
    let name = format!(
        "CONCAT_WS(':', {}{values})",
        Value::SingleQuotedString(table)
    );
    let lock = format!("SELECT 1 AS locked FROM {GUARD_TABLE} WHERE name = {name} FOR UPDATE");
    for routine in &flow.routines {
        let first = routine.main().find(|(_, site)| site.sql.is_some());
        if let Some(((first, site), (write, _))) =
            first.zip(routine.main().find(|own| own.1.writes()))
        {
            // Inside the transaction, rivals would deadlock on the new row's shared locks.
            let insert = sql_step(&format!("INSERT IGNORE INTO {GUARD_TABLE} VALUES ({name})"));
            let start = &routine.sites[site.transaction.unwrap_or(first)];
            edits.add(&start.place, Edit::Before(vec![insert]));
            put_first(flow, routine, write, &lock, &mut edits);
        }
    }
    if !edits.is_empty() {
        edits.setup = vec![format!(
            "CREATE TABLE {GUARD_TABLE} (name VARCHAR(255) PRIMARY KEY)"
        )];
    }
    let what = format!(
        "run the transactions for one {} one at a time, by locking a row that is there for the purpose",
        listed(&variables)
    );
    vec![(what, edits.described_by("guard-rows"))]
}

/// Where the flow has no row that all rivals share, one is made for the purpose.
pub(super) fn guard_row(flow: &Flow<'_>) -> Proposals {
    let mut edits = Edits::default();
    for routine in flow
        .routines
        .iter()
        .filter(|_| flow.table(GUARD_TABLE).is_none())
    {
        if let Some((write, _)) = routine.main().find(|(_, site)| site.writes()) {
            put_first(
                flow,
                routine,
                write,
                &format!("SELECT 1 AS locked FROM {GUARD_TABLE} WHERE id = 1 FOR UPDATE"),
                &mut edits,
            );
        }
    }
    if !edits.is_empty() {
        edits.setup = vec![
            format!("CREATE TABLE {GUARD_TABLE} (id INT PRIMARY KEY)"),
            format!("INSERT INTO {GUARD_TABLE} VALUES (1)"),
        ];
    }
    vec![(
        "run the transactions one at a time, by locking a row that is there for the purpose"
            .to_owned(),
        edits,
    )]
}

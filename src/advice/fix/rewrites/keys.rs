//! Keys that the schema lacks, and duplicates that nothing handles.

use locklab_models::servers::database::{ColumnKind, Dialect, TableInfo, Verb};
use sqlparser::ast::{BinaryOperator, Expr};

use super::{Proposals, ensure_transaction, exits, sql_step, transactions};
use crate::advice::fix::dialect::with_clause;
use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Flow, Routine, Site, variables_in};
use crate::advice::sql::{self, Sql};

/// The advice for an INSERT that tells of a duplicate by its count, and not by an error.
const SKIPPING: &str = "skip-conflict";

/// A unique key that an INSERT could meet.
#[derive(Clone, PartialEq)]
pub(super) struct Key {
    pub columns: Vec<usize>,
    /// What a row must meet to count.
    pub condition: Option<String>,
}

impl Key {
    pub fn on(columns: Vec<usize>) -> Key {
        Key {
            columns,
            condition: None,
        }
    }

    pub fn names(&self, flow: &Flow<'_>, table: &TableInfo) -> Vec<String> {
        let name = |nth: &usize| flow.name(&table.columns[*nth].name);
        self.columns.iter().map(name).collect()
    }

    /// As `orders (user_id, day)`.
    pub fn told(&self, flow: &Flow<'_>, table: &TableInfo) -> String {
        let condition = self.condition.iter().map(|own| format!(" where {own}"));
        let (names, condition) = (self.names(flow, table), String::from_iter(condition));
        format!("{} ({}){condition}", table.name, names.join(", "))
    }

    pub fn migration(&self, flow: &Flow<'_>, table: &TableInfo) -> Vec<String> {
        let (altered, key) = (flow.name(&table.name), self.names(flow, table).join(", "));
        match (flow.dialect, &self.condition) {
            (Dialect::Mysql, None) => vec![format!("ALTER TABLE {altered} ADD UNIQUE KEY ({key})")],
            // NULL is never a duplicate, so rows that do not count stay out of the key.
            (Dialect::Mysql, Some(condition)) => vec![
                format!(
                    "ALTER TABLE {altered} ADD COLUMN counts TINYINT AS (IF({condition}, 1, NULL)) STORED"
                ),
                format!("ALTER TABLE {altered} ADD UNIQUE KEY ({key}, counts)"),
            ],
            (Dialect::Postgresql, None) => {
                vec![format!("ALTER TABLE {altered} ADD UNIQUE ({key})")]
            }
            (Dialect::Postgresql, Some(condition)) => {
                vec![format!(
                    "CREATE UNIQUE INDEX ON {altered} ({key}) WHERE {condition}"
                )]
            }
        }
    }
}

fn compared(table: &TableInfo, site: &Site) -> Vec<usize> {
    let equalities = site.sql.iter().flat_map(Sql::equalities);
    equalities
        .filter_map(|(column, _)| table.column(&column.name))
        .collect()
}

/// A term of a statement, as the definition of a key must have it.
fn unqualified(sql: &Sql, term: &Expr) -> String {
    let called = &sql.sources()[0].called;
    let qualifiers = [
        called.clone(),
        format!("`{called}`"),
        format!("\"{called}\""),
    ];
    let bare = |text: String, name: &String| text.replace(&format!("{name}."), "");
    qualifiers.iter().fold(term.to_string(), bare)
}

/// What a statement looks for: the columns that it compares, among the rows that meet the rest of its WHERE.
fn sought(flow: &Flow<'_>, table: &TableInfo, site: &Site, sql: &Sql) -> Key {
    let is_a_state = |column: usize| {
        matches!(
            table.columns[column].kind,
            ColumnKind::Flag | ColumnKind::Enum
        ) || flow.is_updated(table, column)
    };
    let (mut columns, mut others) = (compared(table, site), Vec::new());
    for term in sql.terms() {
        if let Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        } = term
        {
            let column = sql::column(left).and_then(|column| table.column(&column.name));
            let is_fixed = matches!(**right, Expr::Value(_)) && sql::variable(right).is_none();
            match column.filter(|own| is_fixed && columns.len() > 1 && is_a_state(*own)) {
                Some(state) => columns.retain(|own| *own != state),
                None => continue,
            }
        } else if matches!(term, Expr::In { .. })
            && compared(table, site).len() == sql.terms().len()
        {
            continue;
        }
        others.push(unqualified(sql, term));
    }
    let condition = Some(others.join(" AND ")).filter(|condition| !condition.is_empty());
    Key { columns, condition }
}

/// The columns by which an invariant counts the rows of this table, and of no other.
fn counted(flow: &Flow<'_>, table: &TableInfo, invariant: &str) -> Vec<usize> {
    let lower = invariant.to_lowercase();
    let outside_quotes = Vec::from_iter(lower.split('\'').step_by(2)).join(" ");
    let words = outside_quotes.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let sources = words
        .windows(2)
        .filter(|pair| ["from", "join"].contains(&pair[0]));
    let sources: Vec<_> = sources.filter_map(|pair| flow.table(pair[1])).collect();
    let counts = (words.contains(&"count") || words.contains(&"exists")) && !words.contains(&"sum");
    // No key says that two spans must not overlap, or that a row counts only until some time.
    let is_ordered = |(at, _): (usize, &str)| {
        let before = outside_quotes[..at]
            .trim_end()
            .rsplit([' ', '.', '('])
            .next();
        let column = before.and_then(|own| table.column(own.trim_matches(['`', '"'])));
        column.is_some_and(|own| table.primary_key != [own])
    };
    let counts = counts && !outside_quotes.match_indices(['<', '>']).any(is_ordered);
    let mut columns = Vec::new();
    if counts && !sources.is_empty() && sources.iter().all(|own| own.name == table.name) {
        for column in words.iter().filter_map(|word| table.column(word)) {
            if !columns.contains(&column) && table.primary_key != [column] {
                columns.push(column);
            }
        }
    }
    columns
}

/// The keys that the routine or an invariant assumes for an INSERT, and that the table lacks.
pub(super) fn lacking(flow: &Flow<'_>, routine: &Routine, insert: usize) -> Vec<Key> {
    let Some(table) = flow.table_of(&routine.sites[insert]) else {
        return Vec::new();
    };
    let stored = routine.sites[insert].stored(table);
    let (mut found, mut limits, mut read_by) = (Vec::new(), Vec::new(), Vec::new());
    for (nth, earlier) in routine.all().take(insert) {
        let is_about_it = |sql: &&Sql| earlier.uses(&table.name) && sql.sources().len() == 1;
        if let Some(sql) = earlier.sql.as_ref().filter(is_about_it) {
            // A count that is held against another value may be allowed to be over 1.
            let has_a_bound = |check: &Site| {
                let own = earlier.results(flow);
                let is_own = |name: &String| own.iter().any(|(own, _)| own == name);
                !variables_in(check.exit().unwrap_or_default())
                    .iter()
                    .all(is_own)
            };
            let counts = earlier.aggregates() || earlier.has("rows");
            if counts
                && routine.checks(nth, insert).any(has_a_bound)
                && !earlier.written.to_lowercase().contains("max(")
            {
                limits.push(compared(table, earlier));
                continue;
            }
            read_by.extend(compared(table, earlier));
            found.push(sought(flow, table, earlier, sql));
        }
        let key = earlier.text("key").map(str::to_owned);
        let variables = variables_in(&key.or(earlier.redis_key()).unwrap_or_default());
        let is_in_the_key =
            |value| sql::variable(value).is_some_and(|own| variables.contains(&own.to_lowercase()));
        let keyed = stored.iter().filter(|(_, value)| is_in_the_key(value));
        found.push(Key::on(keyed.map(|(column, _)| *column).collect()));
    }
    for invariant in &flow.invariants {
        let mut columns = counted(flow, table, invariant);
        if !columns.is_empty() {
            // The file may try only one value of a column that the service tells apart.
            let more = Vec::from_iter(read_by.iter().filter(|own| !columns.contains(own)));
            columns.extend(more);
            found.push(Key::on(columns));
        }
    }
    found.retain(|Key { columns, .. }| {
        let includes = |all: &[usize], some: &[usize]| some.iter().all(|own| all.contains(own));
        !columns.is_empty()
            && !table.unique_keys.iter().any(|key| includes(columns, key))
            && !limits.iter().any(|limit| includes(limit, columns))
    });
    // The widest key forbids the least.
    found.sort_by_key(|key| std::cmp::Reverse(key.columns.len()));
    found.dedup();
    found
}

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
        ensure_transaction(routine, first, edits);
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
            let mut edits = Edits::default();
            edits.setup = key.migration(flow, table);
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
            let mut edits = Edits::default();
            edits.setup = key.migration(flow, table);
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
        let Key { columns, .. } = sought(flow, table, &routine.sites[read], sql);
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

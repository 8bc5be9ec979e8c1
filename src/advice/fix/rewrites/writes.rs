//! Writes that do not rely on an earlier read, or that notice when it has gone stale.

use std::collections::BTreeMap;

use locklab_models::flow::sql_text::replace_placeholders;
use locklab_models::servers::database::{Statement, Value, Verb};
use sqlparser::ast::{self, BinaryOperator, Expr};

use super::{Proposals, exits, in_one_transaction, transactions};
use crate::advice::fix::dialect::expression;
use crate::advice::fix::draft::{Edit, Edits, quoted};
use crate::advice::fix::sites::{Flow, Routine, Site, plain};
use crate::advice::sql::{self, Sql};

const WON: &str = ":changed > 0";

/// An UPDATE, and the plain read of its row that came before it.
struct Pair<'a> {
    flow: &'a Flow<'a>,
    routine: &'a Routine,
    read: usize,
    write: usize,
    update: &'a ast::Update,
    /// The variables of the read that are columns.
    columns: Vec<(String, String)>,
}

fn pairs<'a>(flow: &'a Flow<'a>) -> BTreeMap<String, Vec<Pair<'a>>> {
    let mut pairs = BTreeMap::<_, Vec<_>>::new();
    for routine in &flow.routines {
        for (write, site) in routine.main().filter(|(_, site)| site.verb == Verb::Update) {
            let (Some(table), Some(Sql(ast::Statement::Update(update)))) =
                (site.table(), &site.sql)
            else {
                continue;
            };
            let reads_its_row = |(nth, read): &(usize, &Site)| {
                let keys = flow.row_key(read).zip(flow.row_key(site));
                *nth < write
                    && read.reads()
                    && read.table().as_ref() == Some(&table)
                    && keys.is_none_or(|(one, other)| {
                        one == other || other.1 == format!(":{}", other.0)
                    })
            };
            if let Some((read, found)) = routine
                .main()
                .find(reads_its_row)
                .filter(|(_, read)| !read.is_locking())
            {
                let columns = found
                    .results(flow)
                    .into_iter()
                    .filter_map(|(variable, column)| Some((variable, flow.name(&column?))))
                    .collect();
                pairs.entry(table).or_default().push(Pair {
                    flow,
                    routine,
                    read,
                    write,
                    update,
                    columns,
                });
            }
        }
    }
    pairs
}

/// A condition that is true where this one is false.
fn negated(condition: &str) -> String {
    let opposite = |expr: &Expr| match expr {
        Expr::IsNull(inner) => Some(format!("{inner} IS NOT NULL")),
        Expr::IsNotNull(inner) => Some(format!("{inner} IS NULL")),
        Expr::BinaryOp { left, op, right } => {
            use BinaryOperator::*;
            let opposites = [
                (Lt, GtEq),
                (GtEq, Lt),
                (Gt, LtEq),
                (LtEq, Gt),
                (Eq, NotEq),
                (NotEq, Eq),
            ];
            opposites
                .into_iter()
                .find(|(own, _)| own == op)
                .map(|(_, op)| format!("{left} {op} {right}"))
        }
        _ => None,
    };
    let simple = expression(condition).and_then(|own| opposite(sql::bare(&own)));
    simple.unwrap_or_else(|| format!("NOT ({condition})"))
}

/// What is true when a write has matched no row although the `read` before it had found one. Without that
/// row the flow has not stopped so far, and a fix must not change that.
fn lost(flow: &Flow<'_>, routine: &Routine, read: Option<usize>, write: usize) -> String {
    let is_true_of_no_row = |check: &Site| {
        let condition = check.exit().and_then(|own| Statement::expression(own).ok());
        condition.is_some_and(|own| {
            let nulls = vec![Value::Null; own.parameters().len()];
            own.evaluate(&nulls).is_ok_and(|value| value.is_true())
        })
    };
    let proof = read.filter(|read| !routine.checks(*read, write).any(is_true_of_no_row));
    let proof = proof.and_then(|read| {
        let (read, mut found) = (&routine.sites[read], Vec::new());
        let table = flow.table_of(read)?;
        for (variable, column) in read.results(flow) {
            let column = column.and_then(|own| table.column(&own));
            found.extend(column.map(|own| (variable, own)));
        }
        let is_sure =
            |own: usize| table.columns[own].is_required || table.primary_key.contains(&own);
        found.into_iter().min_by_key(|(_, own)| !is_sure(*own))
    });
    match proof {
        Some((variable, _)) => format!(":changed = 0 AND :{variable} IS NOT NULL"),
        None => ":changed = 0".to_owned(),
    }
}

/// Stops the request whose write has matched no row, and takes back what it has written before.
fn stop_the_loser(
    flow: &Flow<'_>,
    routine: &Routine,
    read: Option<usize>,
    write: usize,
    edits: &mut Edits,
) {
    // The COMMIT must be placed first, so that the exit comes between the write and it.
    let first = routine
        .main()
        .find(|(nth, site)| *nth < write && site.writes() && !site.has("if"));
    if let Some((first, _)) = first {
        in_one_transaction(routine, first, edits);
    }
    let check = read.and_then(|read| routine.checks(read, write).next_back());
    exits::stop_the_loser(
        routine,
        write,
        check,
        (WON, &lost(flow, routine, read, write)),
        edits,
    );
}

impl Pair<'_> {
    fn site(&self) -> &Site {
        &self.routine.sites[self.write]
    }

    /// The text with the read's variables as the columns that they came from, also by way of `set` steps.
    fn on_columns(&self, text: &str, before: usize) -> String {
        replace_placeholders(text, |variable| {
            let name = format!(":{variable}");
            let setter = self.routine.last_setter(before, &name, self.flow)?;
            if setter == self.read {
                let mut columns = self.columns.iter();
                let found = columns.find(|(own, _)| own.eq_ignore_ascii_case(variable));
                return found.map(|(_, column)| column.clone());
            }
            let site = Some(&self.routine.sites[setter]).filter(|own| !own.has("if"))?;
            let mut assigned = site.step.get("set")?.as_table()?.iter();
            let (_, value) = assigned.find(|(own, _)| own.eq_ignore_ascii_case(variable))?;
            let on_columns = self.on_columns(&plain(value), setter);
            (on_columns != plain(value)).then(|| {
                match text.trim() == name || !on_columns.contains(' ') {
                    true => on_columns,
                    false => format!("({on_columns})"),
                }
            })
        })
    }

    fn statement(&self, assignments: &[String], guards: &[String]) -> String {
        let own = self.update.selection.iter().map(|filter| match filter {
            Expr::BinaryOp {
                op: BinaryOperator::Or,
                ..
            } => format!("({filter})"),
            _ => filter.to_string(),
        });
        let terms: Vec<_> = own.chain(guards.iter().cloned()).collect();
        let clause = |word: &str, items: &[String], between: &str| match items {
            [] => String::new(),
            _ => format!(" {word} {}", items.join(between)),
        };
        let returned = self
            .update
            .returning
            .iter()
            .flatten()
            .map(ToString::to_string);
        format!(
            "UPDATE {}{}{}{}",
            self.update.table,
            clause("SET", assignments, ", "),
            clause("WHERE", &terms, " AND "),
            clause("RETURNING", &Vec::from_iter(returned), ", ")
        )
    }

    /// Whether some UPDATE of the flow sets this column of the table.
    fn can_change(&self, column: &str) -> bool {
        let table = self.site().table();
        let updates =
            (self.flow.sites()).filter(|own| own.verb == Verb::Update && own.table() == table);
        let mut stored = updates
            .flat_map(|own| &own.sql)
            .flat_map(|own| own.stored(&[]));
        stored.any(|(own, _)| self.flow.name(&own.name).eq_ignore_ascii_case(column))
    }

    /// What the request made sure of before it wrote. With `lets_null_pass`, NULL passes a guard as it passes
    /// the check.
    fn guards(&self, lets_null_pass: bool) -> Vec<String> {
        let (routine, sites, mut guards) = (self.routine, &self.routine.sites, Vec::new());
        let is_about_a_change = |condition: &String| {
            let words = || condition.split([' ', '(', ')', ',']);
            (self.columns.iter())
                .any(|(_, own)| words().any(|word| word == own) && self.can_change(own))
        };
        let negative = |condition: String| match lets_null_pass {
            true => format!("({condition}) IS NOT TRUE"),
            false => negated(&condition),
        };
        for check in routine.checks(self.read, self.write) {
            let condition = check.exit().map(|own| self.on_columns(own, self.write));
            guards.extend(condition.filter(is_about_a_change).map(negative));
        }
        let mut list = "then";
        for holder in routine.ancestors(self.write).filter(|own| *own > self.read) {
            let condition = sites[holder]
                .text("if")
                .map(|own| self.on_columns(own, holder));
            guards.extend(condition.filter(is_about_a_change).map(|own| match list {
                "else" => negative(own),
                _ if own.to_uppercase().contains(" OR ") => format!("({own})"),
                _ => own,
            }));
            list = &sites[holder].list;
        }
        for term in sites[self.read].sql.iter().flat_map(Sql::terms) {
            if let Expr::BinaryOp { left: subject, .. }
            | Expr::IsNull(subject)
            | Expr::In { expr: subject, .. } = term
                && let Some(column) = sql::column(subject).map(|own| self.flow.name(&own.name))
                && self.can_change(&column)
            {
                guards.push(term.to_string().replacen(&subject.to_string(), &column, 1));
            }
        }
        let own = self.site().sql.iter().flat_map(Sql::terms);
        let own: Vec<_> = own.map(Expr::to_string).collect();
        guards.retain(|guard| !own.contains(guard));
        guards
    }

    fn relative_and_guarded(&self, lets_null_pass: bool, edits: &mut Edits) {
        let assignment = |own: &ast::Assignment| {
            (
                own.target.to_string(),
                self.on_columns(&own.value.to_string(), self.write),
            )
        };
        let all = self.update.assignments.iter();
        // JPA writes back the columns that it has not changed, which would undo others' changes.
        let mut changed: Vec<_> = (all.clone().map(assignment))
            .filter(|(column, value)| {
                column.trim_matches(['`', '"']) != value.trim_matches(['`', '"'])
            })
            .collect();
        let guards = self.guards(lets_null_pass);
        let is_as_it_was = all
            .map(|own| (own.target.to_string(), own.value.to_string()))
            .eq(changed.clone());
        if changed.is_empty() || guards.is_empty() && is_as_it_was || self.site().has("versioned") {
            return;
        }
        // MySQL assigns from left to right, so a column that another is computed from must come after that.
        let values = changed.clone();
        changed.sort_by_key(|(column, _)| {
            (values.iter()).any(|(own, value)| own != column && value.contains(column.as_str()))
        });
        let assignments = Vec::from_iter(
            changed
                .iter()
                .map(|(own, value)| format!("{own} = {value}")),
        );
        let (routine, site) = (self.routine, self.site());
        let statement = quoted(&self.statement(&assignments, &guards));
        // Only the winner may do what no rollback takes back, so the write goes first.
        let sends = |nth: &usize| {
            (self.read..self.write).contains(nth)
                && routine.inside(*nth).any(|(_, own)| own.sends())
        };
        let first = routine.list_of(self.write).into_iter().find(sends);
        if let Some(first) = first.filter(|_| !guards.is_empty() && !site.has("if")) {
            let step = format!("{{ sql = {statement} }}");
            edits.add(&routine.sites[first].place, Edit::Before(vec![step]));
            edits.add(&site.place, Edit::Remove);
            edits.note("claim-first");
            let check = routine.checks(self.read, self.write).next_back();
            let lost = lost(self.flow, routine, Some(self.read), self.write);
            return exits::admit_the_winner(
                routine,
                (first, self.write),
                check,
                (WON, &lost),
                edits,
            );
        }
        edits.add(&site.place, Edit::Set("sql", statement));
        edits.add(&site.place, Edit::Unset("deferred"));
        if !guards.is_empty() && routine.tests_of(self.write).is_empty() {
            stop_the_loser(self.flow, routine, Some(self.read), self.write, edits);
        }
    }
}

pub(super) fn relative_and_guarded(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (table, pairs) in pairs(flow) {
        let table = flow.table(&table).map_or(table.as_str(), |own| &own.name);
        let is_guarded = pairs.iter().any(|pair| !pair.guards(false).is_empty());
        let what = match is_guarded {
            true => format!("let the UPDATE of {table} make the check itself, in its WHERE"),
            false => format!(
                "let the UPDATE of {table} write only its own change, from the row as it is"
            ),
        };
        let has_null = |pair: &Pair<'_>| {
            let columns = flow
                .table_of(pair.site())
                .into_iter()
                .flat_map(|own| &own.columns);
            let mut optional = columns.filter(|column| !column.is_required);
            optional.any(|column| {
                pair.guards(false)
                    .iter()
                    .any(|own| own.contains(&*column.name))
            })
        };
        for lets_null_pass in [false, true] {
            let mut edits = Edits::default();
            edits.advice = (!is_guarded).then_some("relative-write");
            for pair in &pairs {
                pair.relative_and_guarded(lets_null_pass && has_null(pair), &mut edits);
            }
            proposals.push((what.clone(), edits));
        }
    }
    proposals
}

/// A write with a condition tells who has won, if anybody looks.
pub(super) fn heeded(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (routine, write, site) in flow.main().filter(|(.., site)| site.writes()) {
        let may_miss = match &site.sql {
            Some(Sql(ast::Statement::Insert(own))) => {
                own.ignore
                    || own.on.is_some()
                    || own
                        .source
                        .iter()
                        .any(|from| from.body.as_select().is_some())
            }
            Some(sql) => site.verb == Verb::Delete || sql.terms().len() > 1,
            None => false,
        };
        let is_heeded = (write..routine.sites.len()).any(|own| routine.feeds(write, own));
        let Some(table) = site
            .table()
            .filter(|_| may_miss && !is_heeded && !site.has("versioned"))
        else {
            continue;
        };
        let read = routine.sites[..write]
            .iter()
            .rposition(|own| own.reads() && own.uses(&table));
        let mut edits = Edits::default().with(&site.place, Edit::Unset("deferred"));
        edits.advice = (site.verb == Verb::Insert).then_some("heed-insert");
        stop_the_loser(flow, routine, read, write, &mut edits);
        if edits.size() > 0 {
            proposals.push((
                format!("go on only if the write to {table} has changed a row"),
                edits,
            ));
        }
    }
    proposals
}

pub(super) fn version(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for (table, pairs) in pairs(flow) {
        let Some(info) = flow
            .table(&table)
            .filter(|_| pairs.iter().all(|pair| !pair.site().has("versioned")))
        else {
            continue;
        };
        let mut names =
            std::iter::once("version".to_owned()).chain((2..).map(|nth| format!("version_{nth}")));
        let column = names
            .find(|column| info.column(column).is_none())
            .unwrap_or_default();
        let mut edits = Edits::default();
        edits.setup.push(format!(
            "ALTER TABLE {} ADD COLUMN {column} BIGINT NOT NULL DEFAULT 0",
            flow.name(&info.name)
        ));
        for (nth, pair) in pairs.iter().enumerate() {
            let (read, variable) = (
                &pair.routine.sites[pair.read],
                if pairs.len() == 1 {
                    column.clone()
                } else {
                    format!("{column}_{}", nth + 1)
                },
            );
            let mut select = read.sql.clone();
            let item = if variable == column {
                column.clone()
            } else {
                format!("{column} AS {variable}")
            };
            if let Some(select) = select.as_mut().and_then(Sql::select_mut) {
                select
                    .projection
                    .push(ast::SelectItem::UnnamedExpr(Expr::Identifier(
                        ast::Ident::new(item),
                    )));
            }
            let assignments = pair
                .update
                .assignments
                .iter()
                .map(ToString::to_string)
                .chain([format!("{column} = {column} + 1")]);
            let update = pair.statement(
                &assignments.collect::<Vec<_>>(),
                &[format!("{column} = :{variable}")],
            );
            edits.add(
                &read.place,
                Edit::Set(
                    "sql",
                    quoted(&select.map(|select| select.to_string()).unwrap_or_default()),
                ),
            );
            edits.add(&pair.site().place, Edit::Set("sql", quoted(&update)));
            edits.add(
                &pair.site().place,
                Edit::Set("versioned", "true".to_owned()),
            );
            transactions::retry_around(pair.routine, pair.write, r#""optimistic""#, &mut edits);
        }
        proposals.push((
            format!("give {table} a version, and try again on a conflict"),
            edits,
        ));
    }
    proposals
}

//! An INSERT that lets the database decide whether its row is there already.

use locklab_models::flow::sql_text::replace_placeholders;
use locklab_models::servers::database::{Dialect, TableInfo, Verb};
use sqlparser::ast;

use super::sought::{self, Key};
use super::{Proposals, keys, sql_step};
use crate::advice::fix::dialect::{on_conflict, with_clause};
use crate::advice::fix::draft::{Edit, Edits, quoted, word_list};
use crate::advice::fix::sites::{Flow, Routine, Site};
use crate::advice::sql::Sql;

/// An INSERT with no clause for conflicts, and a key on which it could have one.
struct Insert<'a> {
    flow: &'a Flow<'a>,
    routine: &'a Routine,
    nth: usize,
    table: &'a TableInfo,
    key: Key,
    is_new: bool,
}

fn inserts<'a>(flow: &'a Flow<'a>) -> Vec<Insert<'a>> {
    let mut all = Vec::new();
    for (routine, nth, table) in keys::inserts(flow) {
        let site = &routine.sites[nth];
        let is_plain = matches!(&site.sql, Some(Sql(ast::Statement::Insert(own)))
            if own.on.is_none() && !own.ignore && !own.replace_into);
        let stored = site.stored(table);
        let is_given = |column: &usize| {
            stored
                .iter()
                .any(|(own, value)| own == column && value.to_string() != "NULL")
        };
        let present = table
            .unique_keys
            .iter()
            .filter(|key| key.iter().all(is_given));
        let present = present.map(|key| (Key::on(key.clone()), false));
        let lacking = sought::lacking(flow, routine, nth).into_iter();
        for (key, is_new) in present
            .chain(lacking.map(|key| (key, true)))
            .filter(|_| is_plain)
        {
            all.push(Insert {
                flow,
                routine,
                nth,
                table,
                key,
                is_new,
            });
        }
    }
    all
}

impl Insert<'_> {
    fn site(&self) -> &Site {
        &self.routine.sites[self.nth]
    }

    fn statement(&self, assignments: &[String]) -> String {
        let key = self.key.names(self.flow, self.table);
        let clause = on_conflict(self.flow.dialect, &key, self.key.condition(), assignments);
        with_clause(self.site().text("sql").unwrap_or_default(), &clause)
    }

    /// The words for it, and the edits so far.
    fn proposal(&self, what: &str) -> (String, Edits) {
        if !self.is_new {
            return (what.replace("TABLE", &self.table.name), Edits::default());
        }
        let edits = self.key.migration(self.flow, self.table);
        let (key, what) = (
            self.key.told(self.flow, self.table),
            what.replace("TABLE", "it"),
        );
        (format!("add a unique key on {key}, and {what}"), edits)
    }

    fn in_place(&self, what: &str, assignments: &[String]) -> (String, Edits) {
        let ((what, edits), place) = (self.proposal(what), &self.site().place);
        let edits = edits.with(
            place,
            Edit::Set("sql", quoted(&self.statement(assignments))),
        );
        (what, edits.with(place, Edit::Unset("deferred")))
    }

    /// What a step sets beside the key, with the values of the earlier read as the row's own columns.
    fn assignments(&self, write: &Site) -> Vec<String> {
        let (flow, table) = (self.flow, self.table);
        let read = keys::read_before(self.routine, self.nth);
        let results = read.map(|read| self.routine.sites[read].results(flow));
        let as_column = |variable: &str| {
            let mut results = results.iter().flatten();
            let (_, column) = results.find(|(own, _)| own.eq_ignore_ascii_case(variable))?;
            Some(flow.name(column.as_ref()?))
        };
        let mut assignments = Vec::new();
        for (column, value) in write.stored(table) {
            let mut value = replace_placeholders(&value.to_string(), as_column);
            // There a bare name could also mean the row that was to be inserted.
            if flow.dialect == Dialect::Postgresql {
                value = qualified(&value, table, flow);
            }
            if !self.key.columns.contains(&column) && Some(column) != table.auto_increment {
                assignments.push(format!(
                    "{} = {value}",
                    flow.name(&table.columns[column].name)
                ));
            }
        }
        assignments
    }

    /// Puts one statement in the place of the INSERT, the UPDATE, and the read that chose between them.
    fn merged(&self, what: &str, update: usize) -> Option<(String, Edits)> {
        let (routine, sites) = (self.routine, &self.routine.sites);
        let (one, other) = routine.siblings(self.nth, update)?;
        let gone: Vec<_> = (routine.inside(one).chain(routine.inside(other)))
            .map(|(nth, _)| nth)
            .collect();
        let is_of_the_pair =
            |nth: &usize| [self.nth, update].contains(nth) || sites[*nth].kind == "then";
        if !gone.iter().all(is_of_the_pair) || self.site().has("into") {
            return None;
        }
        let statement = self.statement(&self.assignments(&sites[update]));
        let (what, mut edits) = self.proposal(what);
        edits.add(&sites[one].place, Edit::Before(vec![sql_step(&statement)]));
        edits.add(&sites[one].place, Edit::Remove);
        edits.add(&sites[other].place, Edit::Remove);
        let is_needed = |read: &usize| {
            let mut users = (0..sites.len()).filter(|own| routine.feeds(*read, *own));
            users.any(|own| !gone.contains(&own))
                || routine.last_setter(self.nth, &statement, self.flow) == Some(*read)
        };
        if let Some(read) = keys::read_before(routine, self.nth).filter(|read| !is_needed(read)) {
            edits.add(&sites[read].place, Edit::Remove);
        }
        Some((what, edits))
    }
}

fn is_conditional(site: &Site) -> bool {
    site.has("if") || ["then", "else"].contains(&site.list.as_str())
}

/// An expression with the table's name before each of its columns.
fn qualified(expression: &str, table: &TableInfo, flow: &Flow<'_>) -> String {
    use sqlparser::tokenizer::{Token, Tokenizer};
    let tokens = Tokenizer::new(flow.dialect.grammar(), expression)
        .with_unescape(false)
        .tokenize();
    let (tokens, mut text) = (tokens.unwrap_or_default(), String::new());
    for (nth, token) in tokens.iter().enumerate() {
        if let Token::Word(word) = token
            && table.column(&word.value).is_some()
            && !text.ends_with([':', '.'])
            && !matches!(tokens.get(nth + 1), Some(Token::LParen | Token::Period))
        {
            text += &format!("{}.", flow.name(&table.name));
        }
        text += &token.to_string();
    }
    text
}

pub(super) fn upsert(flow: &Flow<'_>) -> Proposals {
    const WHAT: &str = "write to TABLE with an upsert";
    let mut proposals = Vec::new();
    for insert in inserts(flow) {
        let (routine, site) = (insert.routine, insert.site());
        for (nth, other) in routine
            .main()
            .filter(|(_, own)| own.uses(&insert.table.name))
        {
            let is_either = other.has("if") || other.parent.is_some() || nth < insert.nth;
            match other.verb {
                Verb::Update if is_conditional(site) && is_either => match insert.merged(WHAT, nth)
                {
                    Some(merged) => proposals.push(merged),
                    None => proposals.push(insert.in_place(WHAT, &insert.assignments(other))),
                },
                Verb::Delete if nth < insert.nth => {
                    let (what, edits) = insert.in_place(WHAT, &insert.assignments(site));
                    let instead = format!("{what}, in place of a DELETE and an INSERT");
                    proposals.push((instead, edits.clone().with(&other.place, Edit::Remove)));
                    proposals.push((what, edits));
                }
                _ => {}
            }
        }
    }
    proposals
}

/// Find or create: the loser goes on with the winner's row.
pub(super) fn if_absent(flow: &Flow<'_>) -> Proposals {
    let mut proposals = Vec::new();
    for insert in inserts(flow) {
        let (routine, site) = (insert.routine, insert.site());
        // Where a row that is found is updated instead, the loser must do that too.
        let updates_instead = |own: &Site| {
            own.verb == Verb::Update && own.uses(&insert.table.name) && is_conditional(own)
        };
        let only_creates = is_conditional(site) && !routine.sites.iter().any(updates_instead);
        let Some(read) = keys::read_before(routine, insert.nth).filter(|_| only_creates) else {
            continue;
        };
        let (what, mut edits) = insert.in_place("insert into TABLE only if the row is absent", &[]);
        let mut later = routine.all().skip(insert.nth + 1);
        let wants_the_row = later.any(|(nth, _)| routine.feeds(insert.nth, nth));
        if !wants_the_row {
            proposals.push((what, edits));
            continue;
        }
        // An INSERT that stores nothing generates no key, so the row is looked up.
        let Some(again) = &routine.sites[read].sql else {
            continue;
        };
        let returned = match &site.sql {
            Some(Sql(ast::Statement::Insert(own))) => own.returning.as_ref(),
            _ => None,
        };
        let key = insert
            .table
            .auto_increment
            .map(|id| flow.name(&insert.table.columns[id].name));
        let items =
            returned.map(|all| Vec::from_iter(all.iter().map(ToString::to_string)).join(", "));
        let Some(items) = items.or(key) else {
            continue;
        };
        let terms = Vec::from_iter(again.terms().iter().map(ToString::to_string)).join(" AND ");
        let from = again.select().and_then(|select| select.from.first());
        // In a transaction a plain read would keep to its snapshot, which lacks the winner's row.
        let is_in_a_snapshot = site.transaction.is_some() && flow.dialect == Dialect::Mysql;
        let statement = format!(
            "SELECT {items} FROM {} WHERE {terms}{}",
            from.map(ToString::to_string).unwrap_or_default(),
            if is_in_a_snapshot { " FOR SHARE" } else { "" }
        );
        let into = match (&site.destinations()[..], returned) {
            ([], Some(_)) => String::new(),
            ([], None) => r#", into = "generated_key""#.to_owned(),
            ([only], _) => format!(", into = {}", quoted(only)),
            (names, _) => format!(", into = {}", word_list(names)),
        };
        let only_if = site.text("if").map(|own| format!(", if = {}", quoted(own)));
        let (statement, only_if) = (quoted(&statement), only_if.unwrap_or_default());
        let step = format!("{{ sql = {statement}{into}{only_if} }}");
        edits.note("read-the-winner");
        edits.add(&site.place, Edit::Unset("into"));
        edits.add(&site.place, Edit::After(vec![step]));
        proposals.push((format!("{what}, and then read its key"), edits));
    }
    proposals
}

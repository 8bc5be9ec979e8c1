//! The unique keys that a flow's checks assume. A key may forbid only what its check forbids, since other
//! code, which the file lacks, writes to the table too.

use locklab_models::servers::database::{ColumnKind, Dialect, TableInfo, Value, Verb};
use sqlparser::ast::{self, BinaryOperator, Expr, InTarget, SelectItem};

use super::gates;
use crate::advice::fix::dialect;
use crate::advice::fix::draft::Edits;
use crate::advice::fix::sites::{Flow, Routine, Site, variables_in};
use crate::advice::sql::{self, Sql};

/// A unique key that an INSERT could meet.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Key {
    pub columns: Vec<usize>,
    /// Its other parts, as `lower(email)`.
    pub expressions: Vec<String>,
    /// What a row must meet to count.
    pub conditions: Vec<String>,
}

impl Key {
    pub fn on(columns: Vec<usize>) -> Key {
        Key {
            columns,
            ..Key::default()
        }
    }

    pub fn names(&self, flow: &Flow<'_>, table: &TableInfo) -> Vec<String> {
        let name = |nth: &usize| flow.name(&table.columns[*nth].name);
        (self
            .columns
            .iter()
            .map(name)
            .chain(self.expressions.clone()))
        .collect()
    }

    pub fn condition(&self) -> Option<String> {
        (!self.conditions.is_empty()).then(|| self.conditions.join(" AND "))
    }

    /// As `orders (user_id, day)`.
    pub fn told(&self, flow: &Flow<'_>, table: &TableInfo) -> String {
        let condition = self.condition().map(|own| format!(" where {own}"));
        let (names, condition) = (self.names(flow, table), condition.unwrap_or_default());
        format!("{} ({}){condition}", table.name, names.join(", "))
    }

    /// The edits that add it.
    pub fn migration(&self, flow: &Flow<'_>, table: &TableInfo) -> Edits {
        let (altered, mut edits) = (flow.name(&table.name), Edits::default());
        let is_plain = self.conditions.is_empty() && self.expressions.is_empty();
        if flow.dialect == Dialect::Postgresql {
            let key = self.names(flow, table).join(", ");
            let only = self.condition().map(|own| format!(" WHERE {own}"));
            edits.setup.push(match is_plain {
                true => format!("ALTER TABLE {altered} ADD UNIQUE ({key})"),
                false => format!(
                    "CREATE UNIQUE INDEX ON {altered} ({key}){}",
                    only.unwrap_or_default()
                ),
            });
            edits.note(if is_plain { "new-key" } else { "new-index" });
            return edits;
        }
        let mut key = Key::on(self.columns.clone()).names(flow, table);
        let parts = (1..).zip(&self.expressions);
        let parts =
            parts.map(|(nth, own)| (format!("key_{nth}"), format!("VARCHAR(255) AS ({own})")));
        // NULL is never a duplicate, so rows that do not count stay out of the key.
        let counts = self
            .condition()
            .map(|own| format!("TINYINT AS (IF({own}, 1, NULL))"));
        for (name, definition) in parts.chain(counts.map(|own| ("counts".to_owned(), own))) {
            edits.setup.push(format!(
                "ALTER TABLE {altered} ADD COLUMN {name} {definition} STORED"
            ));
            key.push(name);
        }
        edits.setup.push(format!(
            "ALTER TABLE {altered} ADD UNIQUE KEY ({})",
            key.join(", ")
        ));
        edits.note(if is_plain {
            "new-key"
        } else {
            "new-generated-key"
        });
        edits
    }
}

pub(super) fn compared(table: &TableInfo, site: &Site) -> Vec<usize> {
    let equalities = site.sql.iter().flat_map(Sql::equalities);
    equalities
        .filter_map(|(column, _)| table.column(&column.name))
        .collect()
}

/// A term of a statement, as the definition of a key must have it.
pub(super) fn unqualified(sql: &Sql, term: &Expr) -> String {
    let sources = sql.sources().into_iter().map(|source| source.called);
    let qualifiers = sources.flat_map(|own| {
        [
            format!("`{own}`."),
            format!("\"{own}\"."),
            format!("{own}."),
        ]
    });
    let text = qualifiers.fold(term.to_string(), |text, name| text.replace(&name, ""));
    match term {
        Expr::BinaryOp {
            op: BinaryOperator::Or,
            ..
        } => format!("({text})"),
        _ => text,
    }
}

/// The two sides of a term that asks for one value, the row's side first.
fn sides(term: &Expr) -> Option<(&Expr, &Expr)> {
    match term {
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        } => match sql::bare(left) {
            Expr::Value(_) => Some((sql::bare(right), sql::bare(left))),
            left => Some((left, sql::bare(right))),
        },
        Expr::In {
            expr,
            target: InTarget::List(list),
            negated: false,
            ..
        } if list.len() == 1 => Some((sql::bare(expr), sql::bare(&list[0]))),
        _ => None,
    }
}

/// Whether a constant picks the rows in some state. Otherwise it stands for a value that the service is
/// given, as the 1 of `room = 1` does.
fn is_a_state(flow: &Flow<'_>, table: &TableInfo, column: usize, value: &Expr) -> bool {
    let Expr::Value(constant) = sql::uncast(value) else {
        return false;
    };
    let is_a_name = match &constant.value {
        ast::Value::Placeholder(_) => return false,
        ast::Value::Number(digits, _) => digits == "0",
        ast::Value::SingleQuotedString(text) => {
            text.chars().all(|own| own.is_alphabetic() || own == '_')
        }
        _ => true,
    };
    let is_given = |site: &Site| {
        site.verb == Verb::Insert
            && site.uses(&table.name)
            && site.stored(table).iter().any(|own| own.0 == column)
    };
    let refers = (table.foreign_keys.iter()).any(|key| key.columns.contains(&column));
    matches!(
        table.columns[column].kind,
        ColumnKind::Flag | ColumnKind::Enum
    ) || flow.is_updated(table, column)
        || !refers && (is_a_name || !flow.sites().any(is_given))
}

/// What a statement looks for: the values that it asks for, among the rows that meet the rest of its WHERE.
pub(super) fn sought(flow: &Flow<'_>, table: &TableInfo, sql: &Sql) -> Key {
    let (mut key, mut first_state) = (Key::default(), None);
    for term in sql.terms() {
        let asked = sides(term).filter(|(_, value)| sql::column(value).is_none());
        let column = asked.and_then(|(own, _)| table.column(&sql::column(own)?.name));
        match (asked, column) {
            (Some((_, value)), Some(column)) if is_a_state(flow, table, column, value) => {
                first_state.get_or_insert((column, key.conditions.len()));
                key.conditions.push(unqualified(sql, term));
            }
            (_, Some(column)) => key.columns.push(column),
            (Some((own, _)), None) if sql::function(own).is_some() => {
                key.expressions.push(unqualified(sql, own))
            }
            (Some((own, _)), None) => key.expressions.push(format!("({})", unqualified(sql, own))),
            (None, None) => key.conditions.push(unqualified(sql, term)),
        }
    }
    // A key needs a part. A text that is all that is asked for is no state, unless the flow changes it.
    if let Some((column, nth)) = first_state.filter(|_| key.names(flow, table).is_empty()) {
        key.columns.push(column);
        let is_a_text = table.columns[column].kind == ColumnKind::Text;
        if is_a_text && !flow.is_updated(table, column) {
            key.conditions.remove(nth);
        }
    }
    key
}

/// Whether a request gets from a read to an INSERT although the read has found one row, as under a limit.
fn admits_a_second(
    flow: &Flow<'_>,
    routine: &Routine,
    (read, insert): (usize, usize),
    table: &TableInfo,
) -> bool {
    let site = &routine.sites[read];
    let Some((sql, select)) = site.sql.as_ref().and_then(|own| Some((own, own.select()?))) else {
        return false;
    };
    let (results, equalities) = (site.results(flow), sql.equalities());
    let counts = |item: &SelectItem| {
        let text = item.to_string().to_uppercase();
        text.contains("COUNT(") || !text.contains('(')
    };
    let stored = routine.sites[insert].stored(table);
    // What the read asks for is known. Whatever else the row has must not matter.
    let admits = |other: Value| {
        let value = |name: &str| {
            let is_asked = |(_, value): &(_, &Expr)| {
                sql::variable(value).is_some_and(|own| own.eq_ignore_ascii_case(name))
            };
            if site
                .text("rows")
                .is_some_and(|own| own.eq_ignore_ascii_case(name))
                || equalities.iter().any(is_asked)
            {
                return Some(1.into());
            }
            let nth = results.iter().position(|(own, _)| own == name)?;
            let Some(column) = results[nth].1.as_ref().and_then(|own| table.column(own)) else {
                let is_one = select.projection.get(nth).is_some_and(counts) || other.is_null();
                return Some(if is_one { 1.into() } else { other.clone() });
            };
            let asked = equalities
                .iter()
                .find(|(own, _)| table.column(&own.name) == Some(column));
            let is_there = table.columns[column].is_required
                || table.primary_key.contains(&column)
                || stored.iter().any(|(own, _)| *own == column);
            Some(match asked {
                Some((_, value)) => gates::constant(&value.to_string()).unwrap_or(1.into()),
                None if is_there && other.is_null() => 1.into(),
                None => other.clone(),
            })
        };
        gates::let_through(routine, (read, insert), &value) == Some(true)
    };
    select.having.is_some()
        || [1.into(), i64::from(i32::MAX).into(), Value::Null]
            .into_iter()
            .any(admits)
}

/// The SELECTs in brackets of an expression.
fn subqueries(flow: &Flow<'_>, expression: &str) -> Vec<Sql> {
    let (mut open, mut found) = (Vec::new(), Vec::new());
    for (at, bracket) in expression.match_indices(['(', ')']) {
        if bracket == "(" {
            open.push(at + 1);
        } else if let Some(start) = open.pop() {
            found.extend(dialect::parse(flow.dialect, &expression[start..at]));
        }
    }
    found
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

/// The key that an invariant assumes, narrowed to what the flow's `checks` look for.
fn promised(flow: &Flow<'_>, table: &TableInfo, invariant: &str, checks: &[Key]) -> Option<Key> {
    let mut key =
        Some(Key::on(counted(flow, table, invariant))).filter(|own| !own.columns.is_empty())?;
    let own = subqueries(flow, invariant)
        .into_iter()
        .filter(|own| own.sources().len() == 1);
    let own = Vec::from_iter(own.map(|sql| sought(flow, table, &sql)));
    fn join<T: Clone + PartialEq>(all: &mut Vec<T>, more: &[T]) {
        all.extend(Vec::from_iter(
            more.iter().filter(|own| !all.contains(own)).cloned(),
        ));
    }
    // The file may try only one value of a column that the service tells apart.
    for other in checks.iter().chain(&own) {
        join(&mut key.columns, &other.columns);
        join(&mut key.expressions, &other.expressions);
        join(&mut key.conditions, &other.conditions);
    }
    let rest = [key.conditions.join(" "), key.expressions.join(" ")].join(" ");
    let words = Vec::from_iter(rest.split(|own: char| !own.is_alphanumeric() && own != '_'));
    let is_in_the_rest =
        |column: &usize| words.iter().any(|word| table.column(word) == Some(*column));
    if !key.expressions.is_empty() || !key.columns.iter().all(is_in_the_rest) {
        key.columns.retain(|column| !is_in_the_rest(column));
    }
    Some(key)
}

/// The keys that the routine or an invariant assumes for an INSERT, and that the table lacks.
pub(super) fn lacking(flow: &Flow<'_>, routine: &Routine, insert: usize) -> Vec<Key> {
    let Some(table) = flow.table_of(&routine.sites[insert]) else {
        return Vec::new();
    };
    let stored = routine.sites[insert].stored(table);
    let (mut found, mut limits, mut keyed) = (Vec::new(), Vec::new(), Vec::new());
    for (nth, earlier) in routine.all().take(insert) {
        let is_about_it = |sql: &&Sql| {
            earlier.verb != Verb::Insert && earlier.uses(&table.name) && sql.sources().len() == 1
        };
        match earlier.sql.as_ref().filter(is_about_it) {
            Some(_) if admits_a_second(flow, routine, (nth, insert), table) => {
                limits.push(compared(table, earlier))
            }
            Some(sql) => found.push(sought(flow, table, sql)),
            None => {}
        }
        let key = earlier.text("key").map(str::to_owned);
        let variables = variables_in(&key.or(earlier.redis_key()).unwrap_or_default());
        let is_in_the_key =
            |value| sql::variable(value).is_some_and(|own| variables.contains(&own.to_lowercase()));
        let own = stored.iter().filter(|(_, value)| is_in_the_key(value));
        keyed.push(Key::on(own.map(|(column, _)| *column).collect()));
    }
    let invariants = flow.invariants.iter();
    let promised = Vec::from_iter(invariants.filter_map(|own| promised(flow, table, own, &found)));
    // The key of a lock or in Redis says what is unique only where no read does.
    if found.is_empty() {
        found = keyed;
    }
    found.extend(promised);
    found.retain(
        |Key {
             columns,
             expressions,
             ..
         }| {
            let includes = |all: &[usize], some: &[usize]| some.iter().all(|own| all.contains(own));
            let is_limited =
                expressions.is_empty() && limits.iter().any(|limit| includes(limit, columns));
            columns.len() + expressions.len() > 0
                && !table.unique_keys.iter().any(|key| includes(columns, key))
                && !is_limited
        },
    );
    // The widest key forbids the least.
    found.sort_by_key(|key| std::cmp::Reverse(key.columns.len()));
    found.dedup();
    found
}

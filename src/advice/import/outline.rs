//! What a shape reads and writes: which column each hole and each result belongs to.

use locklab_models::servers::database::{ColumnKind, Dialect, Statement, Verb};
use locklab_models::servers::redis::{Command, Word};
use smol_str::SmolStr;
use sqlparser::ast::{BinaryOperator, Expr, InTarget, SelectItem, SelectItemQualifiedWildcardKind};

use super::schema::Schema;
use crate::advice::sql::{self, ColumnName, Source, Sql};

/// A column of a table. A Redis key counts as a table, with the columns `key` and `value`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Column {
    pub table: SmolStr,
    pub name: SmolStr,
    pub kind: ColumnKind,
    /// It is in the primary key, or refers to another row.
    pub is_id: bool,
    /// What it is the id of, if it is one: `order` for both `orders.id` and `payment.order_id`.
    pub subject: SmolStr,
}

impl Column {
    /// Whether sums with it make sense.
    pub fn is_quantity(&self) -> bool {
        self.kind == ColumnKind::Number && !self.is_id
    }

    /// Whether it says what state its row is in.
    pub fn is_a_state(&self) -> bool {
        let name = self.name.to_lowercase();
        matches!(self.kind, ColumnKind::Flag | ColumnKind::Enum)
            || name.contains("state")
            || name.contains("status")
    }

    /// Whether it only says when its row was last written.
    pub fn is_bookkeeping(&self) -> bool {
        let name = self.name.to_lowercase();
        self.kind == ColumnKind::Time && (name.contains("updat") || name.contains("modif"))
    }
}

/// What a hole's value is for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Role {
    /// `WHERE column = value`.
    Compared(Column),
    /// `WHERE column IN (value, ...)`.
    Listed(Column),
    /// `SET column = value`, or a value of an INSERT.
    Stored(Column),
    /// `SET column = column - value`.
    Subtracted(Column),
    #[default]
    Other,
}

impl Role {
    pub fn column(&self) -> Option<&Column> {
        match self {
            Role::Compared(column)
            | Role::Listed(column)
            | Role::Stored(column)
            | Role::Subtracted(column) => Some(column),
            Role::Other => None,
        }
    }
}

/// A column of a result.
pub(super) struct Output {
    /// The variable that it sets, unless it is given another name.
    pub label: SmolStr,
    pub column: Option<Column>,
    /// The function that gives it, such as COUNT.
    pub function: Option<String>,
    /// Its place among the SELECT's items. One of a wildcard has none.
    pub item: Option<usize>,
    /// How the SELECT can name it once more.
    pub expression: String,
}

pub(super) struct Outline {
    pub verb: Verb,
    /// The written table is the first.
    pub tables: Vec<SmolStr>,
    pub holes: Vec<Role>,
    /// For each hole, whether a UUID in it means 16 bytes.
    pub holds_uuid: Vec<bool>,
    pub outputs: Vec<Output>,
    /// Of an INSERT: the result that is the key which the database gave to its row.
    pub returned_key: Option<usize>,
    pub is_locking: bool,
    /// A write whose WHERE or IGNORE lets it do nothing though its row is there.
    pub is_guarded: bool,
    /// The columns that an UPDATE sets, in whatever way.
    pub assigned: Vec<Column>,
}

struct Scope<'a> {
    sources: Vec<Source>,
    schema: &'a Schema,
}

impl Scope<'_> {
    fn column(&self, ColumnName { qualifier, name }: &ColumnName) -> Option<Column> {
        let is_meant = |source: &&Source| {
            qualifier
                .as_ref()
                .is_none_or(|called| called.eq_ignore_ascii_case(&source.called))
        };
        self.sources.iter().filter(is_meant).find_map(|source| {
            let table = self.schema.table(&source.table)?;
            let nth = table.column(name)?;
            let info = &table.columns[nth];
            let lower = info.name.to_lowercase();
            let is_id = table.primary_key.contains(&nth)
                || table
                    .foreign_keys
                    .iter()
                    .any(|key| key.columns.contains(&nth))
                || lower.ends_with("_id")
                || lower.starts_with("id_")
                || info.name.ends_with("Id");
            let mut parents = table.foreign_keys.iter();
            let subject = match parents.find(|key| key.columns == [nth]) {
                Some(key) => key.parent.to_lowercase(),
                None if table.primary_key == [nth] => table.name.to_lowercase(),
                None => lower.replace("_id", "").replace("id_", ""),
            };
            Some(Column {
                subject: subject.trim_end_matches('s').into(),
                table: table.name.clone(),
                name: info.name.clone(),
                kind: info.kind,
                is_id,
            })
        })
    }

    fn qualifier(&self, source: &Source) -> String {
        // Without quotes, PostgreSQL has read the name in lower case.
        let table = self
            .schema
            .table(&source.called)
            .filter(|_| source.called == source.table);
        match (self.schema.server.dialect(), table) {
            (Dialect::Postgresql, Some(table)) => self.schema.quote(&table.name),
            _ => self.schema.quote(&source.called),
        }
    }

    fn outputs(&self, items: &[SelectItem], labels: &[SmolStr]) -> Vec<Output> {
        let mut outputs = Vec::new();
        let mut add = |item, expression, column, function| {
            let label = labels.get(outputs.len()).cloned().unwrap_or_default();
            outputs.push(Output {
                label,
                column,
                function,
                item,
                expression,
            });
        };
        for (nth, item) in items.iter().enumerate() {
            let qualifier = match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    let column = sql::column(expr).and_then(|name| self.column(&name));
                    // Prisma reads an enum as text.
                    let column = column.or_else(|| {
                        self.column(&sql::column(sql::uncast(expr))?)
                            .filter(|own| own.kind == ColumnKind::Enum)
                    });
                    add(Some(nth), expr.to_string(), column, sql::function(expr));
                    continue;
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    _,
                ) => Some(sql::last_part(name)),
                _ => None,
            };
            for source in self.sources.iter().filter(|source| {
                qualifier
                    .as_ref()
                    .is_none_or(|called| *called == source.called)
            }) {
                for info in self
                    .schema
                    .table(&source.table)
                    .iter()
                    .flat_map(|table| &table.columns)
                {
                    let name = ColumnName {
                        qualifier: Some(source.called.clone()),
                        name: info.name.to_string(),
                    };
                    add(
                        None,
                        format!(
                            "{}.{}",
                            self.qualifier(source),
                            self.schema.quote(&info.name)
                        ),
                        self.column(&name),
                        None,
                    );
                }
            }
        }
        // A wildcard over a derived table, or a join with USING, has other columns than these.
        if outputs.len() != labels.len() {
            outputs.clear();
        }
        outputs
    }
}

impl Outline {
    pub fn new(verb: Verb, tables: Vec<SmolStr>, holes: usize) -> Outline {
        Outline {
            verb,
            tables,
            holes: vec![Role::Other; holes],
            holds_uuid: vec![false; holes],
            outputs: Vec::new(),
            returned_key: None,
            is_locking: false,
            is_guarded: false,
            assigned: Vec::new(),
        }
    }

    pub fn table(&self) -> &str {
        self.tables.first().map_or("", SmolStr::as_str)
    }

    /// Each hole that a column is compared with.
    pub fn compared(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.holes
            .iter()
            .enumerate()
            .filter_map(|(nth, role)| match role {
                Role::Compared(column) => Some((nth, column)),
                _ => None,
            })
    }

    /// The place among its results of a column.
    pub fn output_of(&self, column: &Column) -> Option<usize> {
        self.outputs
            .iter()
            .position(|output| output.column.as_ref() == Some(column))
    }

    /// The hole by which a write names its row, and the place of that column among a read's results.
    pub fn key_in(&self, read: &Outline) -> Option<(usize, usize)> {
        let mut keys = self.compared().filter(|(_, column)| column.is_id);
        keys.find_map(|(hole, column)| Some((hole, read.output_of(column)?)))
    }

    pub fn of_sql(statement: &Sql, parsed: Statement, schema: &Schema) -> Outline {
        let named = parsed.written_table().into_iter().chain(parsed.tables());
        let mut tables: Vec<SmolStr> = named
            .filter_map(|name| Some(schema.table(name)?.name.clone()))
            .collect();
        tables.dedup();
        let mut outline = Outline::new(parsed.verb(), tables, parsed.parameters().len());
        let scope = Scope {
            sources: statement.sources(),
            schema,
        };
        let hole = |expr: &Expr| {
            sql::variable(if parsed.dialect() == Dialect::Postgresql {
                sql::uncast(expr)
            } else {
                expr
            })?
            .strip_prefix('p')?
            .parse::<usize>()
            .ok()
        };
        for (name, value) in statement.equalities() {
            if let (Some(nth), Some(column)) = (hole(value), scope.column(&name)) {
                outline.holes[nth] = Role::Compared(column);
            }
        }
        for term in statement.terms() {
            if let Expr::In {
                expr,
                target: InTarget::List(list),
                negated: false,
                ..
            } = term
                && let Some(column) = sql::column(expr).and_then(|name| scope.column(&name))
            {
                for nth in list.iter().filter_map(hole).filter(|_| list.len() > 1) {
                    outline.holes[nth] = Role::Listed(column.clone());
                }
            }
        }
        let table = schema.table(outline.table());
        let all: Vec<_> = table
            .iter()
            .flat_map(|table| &table.columns)
            .map(|column| column.name.to_string())
            .collect();
        for (name, value) in statement.stored(&all) {
            let Some(column) = scope.column(&name) else {
                continue;
            };
            if let Some(nth) = hole(value) {
                outline.holes[nth] = Role::Stored(column.clone());
            } else if let Expr::BinaryOp {
                op: BinaryOperator::Minus,
                right,
                ..
            } = value
                && let Some(nth) = hole(right)
            {
                outline.holes[nth] = Role::Subtracted(column.clone());
            }
            if outline.verb == Verb::Update {
                outline.assigned.push(column);
            }
        }
        if let (Some(items), Ok(labels)) = (
            statement.clone().results_mut(),
            schema.server.column_names(parsed),
        ) {
            outline.outputs = scope.outputs(items, labels);
        }
        let is_the_new_key = |output: &Output| {
            let (column, table) = (output.column.as_ref()?, table?);
            let is_given = outline
                .holes
                .iter()
                .any(|role| role.column() == Some(column));
            Some(!is_given && table.primary_key == [table.column(&column.name)?])
        };
        let returned_key = outline
            .outputs
            .iter()
            .position(|output| is_the_new_key(output) == Some(true));
        outline.returned_key = returned_key.filter(|_| outline.verb == Verb::Insert);
        // A hole of no known column, as in a subquery, is taken to be like the keys of its tables.
        let holds_uuid = |role: &Role| {
            let tables = outline.tables.iter().filter_map(|name| schema.table(name));
            let mut columns =
                tables.flat_map(|table| table.columns.iter().map(move |info| (table, info)));
            columns.any(|(table, info)| {
                let is_meant =
                    |column: &Column| column.table == table.name && column.name == info.name;
                info.is_uuid && role.column().is_none_or(is_meant)
            })
        };
        outline.holds_uuid = outline.holes.iter().map(holds_uuid).collect();
        outline.is_locking = statement.is_locking();
        outline.is_guarded = parsed.writes() && parsed.unguarded() != parsed;
        outline
    }

    /// The first `key_holes` of the holes are in `key`.
    pub fn of_redis(
        words: &[String],
        key: &str,
        key_holes: usize,
        holes: usize,
    ) -> Result<Outline, String> {
        let command = Command::new(words.iter().map(|word| Word::from(word.as_str())));
        command.check().map_err(|error| error.to_string())?;
        let verb = if command.is_read() {
            Verb::Select
        } else {
            Verb::Update
        };
        let mut outline = Outline::new(verb, vec![key.into()], holes);
        let column = |name: &str, is_id| Column {
            table: key.into(),
            name: name.into(),
            kind: ColumnKind::Number,
            is_id,
            subject: format!("{key} {name}").into(),
        };
        for nth in 0..key_holes {
            outline.holes[nth] = Role::Compared(column(&format!("key{}", "_".repeat(nth)), true));
        }
        let name = words[0].to_uppercase();
        if name == "SET" && holes > key_holes {
            outline.holes[key_holes] = Role::Stored(column("value", false));
        }
        outline.is_guarded = ["SETNX", "SADD", "HSETNX"].contains(&name.as_str())
            || name == "SET"
                && words
                    .iter()
                    .skip(3)
                    .any(|word| word.eq_ignore_ascii_case("NX"));
        outline.outputs.push(Output {
            label: "reply".into(),
            column: Some(column("value", false)).filter(|_| name == "GET"),
            function: Some(name),
            item: None,
            expression: String::new(),
        });
        Ok(outline)
    }
}

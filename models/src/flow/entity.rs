//! What a statement means to Hibernate: which row's entity it loads, changes or removes.

use sqlparser::ast::{self, BinaryOperator, Expr, SelectItem};

use super::sql_text::{find_clause, replace_placeholders};
use crate::servers::database::{SqlServer, Statement, TableInfo, Value, syntax};

/// The words with which a locking clause begins.
const LOCKING: &[&str] = &["FOR", "LOCK"];

/// A SELECT, an UPDATE or a DELETE on one table.
pub struct EntityStep {
    pub(super) table: TableInfo,
    /// The columns that its WHERE sets equal to something.
    pub(super) equalities: Vec<(usize, Term)>,
    pub(super) role: Role,
}

pub(super) enum Role {
    /// A read that the file does not mark. It may load what a deferred write changes later, so it counts
    /// for the order of a flush. It has the table's column for each of its own that is one.
    MayLoad(Vec<Option<usize>>),
    Load(Load),
    Update(Update),
    Delete,
}

/// How a marked read loads.
#[derive(Clone, Copy)]
pub struct Loading {
    /// An entity that is loaded already gets the new values.
    pub refreshes: bool,
    /// `@DynamicUpdate`.
    pub is_dynamic: bool,
}

pub(super) struct Load {
    pub loading: Loading,
    /// The step's SELECT, with the table's other columns after its own.
    pub statement: Statement,
    /// The table's column for each of those.
    pub columns: Vec<usize>,
    /// How many are its own.
    pub width: usize,
    /// For a locking read, the entity's `@Version` column.
    pub checked_version: Option<usize>,
}

pub(super) struct Update {
    /// The table as it is written, with its alias.
    pub target: String,
    pub assignments: Vec<(usize, Term)>,
    /// Its WHERE, if that has only equalities, as Hibernate's has.
    pub filter: Option<Term>,
}

/// An expression within a statement.
pub(super) struct Term {
    /// With a `?` for each value.
    pub text: String,
    /// The places of those values among the statement's.
    places: Vec<usize>,
    /// Set if the application can compute it, with no look at the row or at the server's clock.
    constant: Option<Statement>,
}

impl Term {
    pub fn params(&self, all: &[Value]) -> Vec<Value> {
        self.places.iter().map(|nth| all[*nth].clone()).collect()
    }

    pub fn value(&self, all: &[Value]) -> Option<Value> {
        self.constant?.evaluate(&self.params(all)).ok()
    }
}

struct Reader<'a> {
    statement: Statement,
    mysql: &'a SqlServer,
    table: TableInfo,
}

fn conjuncts(filter: &Expr) -> Vec<&Expr> {
    match filter {
        Expr::Nested(inner) => conjuncts(inner),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::And,
            right,
        } => [conjuncts(left), conjuncts(right)].concat(),
        _ => vec![filter],
    }
}

fn is_one_table(from: &[ast::TableWithJoins]) -> bool {
    matches!(from, [only] if only.joins.is_empty() && matches!(only.relation, ast::TableFactor::Table { .. }))
}

impl Reader<'_> {
    fn column(&self, expr: &Expr) -> Option<usize> {
        match expr {
            Expr::Identifier(name) => self.table.column(&name.value),
            Expr::CompoundIdentifier(parts) => self.table.column(&parts.last()?.value),
            _ => None,
        }
    }

    fn term(&self, expr: &Expr) -> Term {
        let (names, mut places) = (self.statement.parameters(), Vec::new());
        let text = replace_placeholders(&expr.to_string(), |name| {
            let name = name.to_lowercase();
            places.push(names.iter().position(|own| own.to_lowercase() == name)?);
            Some("?".to_owned())
        });
        let constant = Statement::expression(&text).ok().filter(|one| {
            self.mysql.check(*one).is_ok()
                && one.evaluate(&vec![Value::Null; places.len()])
                    != Err(crate::sql::ErrorCode::UNSUPPORTED)
                && !one.uses_tables()
                && !one.reads_clock()
        });
        Term {
            text,
            places,
            constant,
        }
    }

    fn equality(&self, test: &Expr) -> Option<(usize, Term)> {
        let Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        } = test
        else {
            return None;
        };
        let pair = |column, value| Some((self.column(column)?, self.term(value)));
        let found = pair(left, right).or_else(|| pair(right, left));
        found.filter(|(_, term)| term.constant.is_some())
    }

    fn columns(&self, item: &SelectItem) -> Vec<Option<usize>> {
        match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                vec![self.column(expr)]
            }
            _ => (0..self.table.columns.len()).map(Some).collect(),
        }
    }

    fn update(&self, update: &ast::Update) -> Option<Update> {
        let assignment = |one: &ast::Assignment| {
            let ast::AssignmentTarget::ColumnName(name) = &one.target else {
                return None;
            };
            let column = self.table.column(&name.0.last()?.as_ident()?.value)?;
            Some((column, self.term(&one.value)))
        };
        let is_plain = |filter: &&Expr| {
            conjuncts(filter)
                .iter()
                .all(|test| self.equality(test).is_some())
        };
        Some(Update {
            target: update.table.to_string(),
            assignments: update
                .assignments
                .iter()
                .map(assignment)
                .collect::<Option<_>>()?,
            filter: update
                .selection
                .as_ref()
                .filter(is_plain)
                .map(|filter| self.term(filter)),
        })
    }

    fn read<'t>(&self, tree: &'t ast::Statement) -> Option<(Role, &'t Option<Expr>)> {
        match tree {
            ast::Statement::Query(query) if query.with.is_none() => {
                let select = query
                    .body
                    .as_select()
                    .filter(|select| is_one_table(&select.from))?;
                let is_grouped = !matches!(&select.group_by, ast::GroupByExpr::Expressions(by, _) if by.is_empty());
                let columns = select.projection.iter().flat_map(|item| self.columns(item));
                (!is_grouped).then(|| (Role::MayLoad(columns.collect()), &select.selection))
            }
            ast::Statement::Update(update) if is_one_table(std::slice::from_ref(&update.table)) => {
                Some((Role::Update(self.update(update)?), &update.selection))
            }
            ast::Statement::Delete(delete) if self.statement.tables().len() == 1 => {
                Some((Role::Delete, &delete.selection))
            }
            _ => None,
        }
    }
}

fn table_of(tree: &ast::Statement, statement: Statement) -> Option<&str> {
    let ast::Statement::Query(query) = tree else {
        return statement.written_table().map(|name| name.as_str());
    };
    match &query.body.as_select()?.from.first()?.relation {
        ast::TableFactor::Table { name, .. } => Some(&name.0.last()?.as_ident()?.value),
        _ => None,
    }
}

impl EntityStep {
    /// For a deferred write, or for a read that is not marked. `None` if it is about no single entity.
    pub fn of(statement: Statement, mysql: &SqlServer) -> Option<EntityStep> {
        // A locking clause says nothing of entities, and the parser does not know all its forms.
        let text = statement.text();
        let text = &text[..find_clause(text, LOCKING).unwrap_or(text.len())];
        let tree = syntax(text, mysql.dialect())?;
        let name = table_of(&tree, statement)?;
        let table = mysql
            .tables()
            .into_iter()
            .find(|table| table.name.eq_ignore_ascii_case(name))?;
        let reader = Reader {
            statement,
            mysql,
            table,
        };
        let (role, filter) = reader.read(&tree)?;
        let tests = filter.iter().flat_map(conjuncts);
        let equalities: Vec<_> = tests.filter_map(|test| reader.equality(test)).collect();
        let is_given = |column: &usize| equalities.iter().any(|(own, _)| own == column);
        let is_about_entities = match &role {
            Role::MayLoad(columns) => columns.iter().any(Option::is_some),
            _ => reader
                .table
                .unique_keys
                .iter()
                .any(|key| key.iter().all(is_given)),
        };
        is_about_entities.then_some(EntityStep {
            table: reader.table,
            equalities,
            role,
        })
    }

    /// For a versioned UPDATE: the column that it both tests and sets.
    pub(super) fn version(&self) -> Option<usize> {
        let Role::Update(update) = &self.role else {
            return None;
        };
        let mut assigned = update.assignments.iter().map(|(column, _)| *column);
        assigned.rfind(|column| self.equalities.iter().any(|(own, _)| own == column))
    }

    /// For a read with `entity = true`. As Hibernate does, it then reads all columns. The flow's
    /// `versioned` writes show which column is a version.
    pub fn loading(
        statement: Statement,
        mysql: &SqlServer,
        loading: Loading,
        versioned: impl Iterator<Item = Statement>,
    ) -> Result<EntityStep, String> {
        const COMPLAINT: &str = "`entity` is for a SELECT of plain columns from one table, with no join and no GROUP BY";
        let mut step = EntityStep::of(statement, mysql).ok_or(COMPLAINT)?;
        let own = match &step.role {
            Role::MayLoad(columns) => columns.iter().copied().collect::<Option<Vec<_>>>(),
            _ => None,
        };
        let mut columns = own.ok_or(COMPLAINT)?;
        if step.table.primary_key.is_empty() {
            return Err("an entity's table needs a primary key".to_owned());
        }
        let (width, text) = (columns.len(), statement.text());
        let (items, rest) = text.split_at(find_clause(text, &["FROM"]).ok_or(COMPLAINT)?);
        let mut whole = items.trim_end_matches(' ').to_owned();
        for (nth, column) in step.table.columns.iter().enumerate() {
            if !columns.contains(&nth) {
                columns.push(nth);
                whole += &format!(", {}", mysql.dialect().quote(&column.name));
            }
        }
        let statement = mysql
            .dialect()
            .statement(&format!("{whole} {rest}"))
            .map_err(|error| error.to_string())?;
        mysql.check(statement).map_err(|error| error.to_string())?;
        let checked_version = find_clause(text, LOCKING).and_then(|_| {
            let writes = versioned.filter_map(|write| EntityStep::of(write, mysql));
            writes
                .filter(|write| write.table.name == step.table.name)
                .find_map(|write| write.version())
        });
        step.role = Role::Load(Load {
            checked_version,
            loading,
            statement,
            columns,
            width,
        });
        Ok(step)
    }

    /// What a marked read sends in place of its own statement.
    pub(super) fn whole_row(&self) -> Option<Statement> {
        match &self.role {
            Role::Load(load) => Some(load.statement),
            _ => None,
        }
    }
}

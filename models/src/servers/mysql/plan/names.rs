//! Resolves the names in an expression, and settles what depends on the columns' types.

use super::schema::{Table, same_name};
use crate::servers::mysql::sql::collation::Collation;
use crate::servers::mysql::sql::tree::{Arithmetic, Expr, Name, Op};
use crate::servers::mysql::sql::types::Type;
use crate::servers::mysql::{ErrorCode, SqlError};

/// The table that an expression looks at.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub table: Option<&'a Table>,
    pub alias: Option<&'a str>,
}

impl<'a> Names<'a> {
    pub fn of(table: &'a Table) -> Names<'a> {
        Names {
            table: Some(table),
            alias: None,
        }
    }

    pub fn table(self, qualifier: Option<&str>) -> Result<&'a Table, SqlError> {
        let unknown = |message| SqlError::new(ErrorCode::UNKNOWN_COLUMN, message);
        let table = (self.table).ok_or_else(|| unknown("a column needs a table".to_owned()))?;
        let called = self.alias.unwrap_or(&table.name);
        match qualifier {
            Some(other) if !same_name(other, called) => Err(unknown(format!(
                "`{other}` is not the table here, which is `{called}`; a subquery cannot see outer tables"
            ))),
            _ => Ok(table),
        }
    }

    pub fn column(self, name: &Name) -> Result<usize, SqlError> {
        self.table(name.table.as_deref())?.column(&name.column)
    }

    pub fn bind(self, expr: &Expr) -> Result<Expr, SqlError> {
        let (op, args) = match expr {
            Expr::Name(name) => return Ok(Expr::Field(self.column(name)?)),
            Expr::Apply(op, args, _) => (*op, self.bind_all(args)?),
            other => return Ok(other.clone()),
        };
        let unsigned = matches!(op, Op::Arithmetic(how) if !matches!(how, Arithmetic::Negate | Arithmetic::Remainder))
            && args.iter().any(|arg| self.is_unsigned(arg));
        let collation = (args.iter().map(|arg| self.collation(arg)))
            .find(|collation| *collation != Collation::default());
        let bound = Expr::Apply(op, args, collation.unwrap_or_default());
        Ok(if unsigned {
            Expr::apply(Op::Unsigned, [bound])
        } else {
            bound
        })
    }

    pub fn bind_all(self, exprs: &[Expr]) -> Result<Vec<Expr>, SqlError> {
        exprs.iter().map(|expr| self.bind(expr)).collect()
    }

    /// The type of a bound expression that is just a column.
    pub fn kind(self, expr: &Expr) -> Option<&'a Type> {
        match expr {
            Expr::Field(at) => Some(&self.table?.columns[*at].kind),
            Expr::Apply(Op::Proposed, args, _) => self.kind(&args[0]),
            _ => None,
        }
    }

    pub fn collation(self, expr: &Expr) -> Collation {
        match expr {
            Expr::Apply(.., collation) => *collation,
            other => self.kind(other).map(Type::collation).unwrap_or_default(),
        }
    }

    fn is_unsigned(self, expr: &Expr) -> bool {
        matches!(expr, Expr::Apply(Op::Unsigned, ..))
            || matches!(
                self.kind(expr),
                Some(Type::Int { min: 0, .. } | Type::Bit { .. })
            )
    }
}

//! Reads table definitions, as people, `SHOW CREATE TABLE` and Hibernate write them.

use std::mem::take;

use smol_str::SmolStr;
use sqlparser::ast::{self, ColumnOption, DataType, SqlOption, Statement as S, TableConstraint};

use super::dml::refuse_columns;
use super::{Reader, Result, each, nothing_left, simple_name};
use crate::servers::mysql::SqlError;
use crate::servers::mysql::sql::collation::Collation;
use crate::servers::mysql::sql::datetime::{MICROS_PER_DAY, resolution};
use crate::servers::mysql::sql::tree::{
    Action, Column, Constraint, Definition, KeyKind, Reference, TableDef,
};
use crate::servers::mysql::sql::types::{Limit, Type};

/// The most digits that a `rust_decimal` number always holds.
const DECIMAL_DIGITS_MAX: u64 = 28;

impl Reader {
    pub(super) fn definition(&mut self, statement: S) -> Result<Definition> {
        match statement {
            S::CreateTable(mut create) => Ok(Definition::Create {
                if_not_exists: take(&mut create.if_not_exists),
                table: self.create_table(create)?,
            }),
            S::CreateIndex(
                create @ ast::CreateIndex {
                    predicate: None, ..
                },
            ) => {
                let kind = if create.unique {
                    KeyKind::Unique
                } else {
                    KeyKind::Plain
                };
                let name = create.name.as_ref().map(simple_name).transpose()?;
                Ok(Definition::Constrain {
                    table: simple_name(&create.table_name)?,
                    constraints: vec![key(kind, name, &create.columns)?],
                })
            }
            S::AlterTable(alter) => Ok(Definition::Constrain {
                table: simple_name(&alter.name)?,
                constraints: each(alter.operations, |operation| match operation {
                    ast::AlterTableOperation::AddConstraint {
                        constraint,
                        not_valid: false,
                    } => self.constraint(constraint),
                    other => Err(SqlError::unsupported(format!("ALTER TABLE ... {other}"))),
                })?,
            }),
            S::Drop {
                object_type: ast::ObjectType::Table,
                if_exists,
                names,
                temporary: false,
                ..
            } => Ok(Definition::Drop {
                tables: each(&names, simple_name)?,
                if_exists,
            }),
            other => Err(SqlError::unsupported(format!("`{other}`"))),
        }
    }

    fn create_table(&mut self, mut create: ast::CreateTable) -> Result<TableDef> {
        let mut table = TableDef {
            name: simple_name(&create.name)?,
            columns: Vec::new(),
            constraints: Vec::new(),
            first_id: 1,
        };
        let mut collation = None;
        if let ast::CreateTableOptions::Plain(options) = &mut create.table_options {
            for option in take(options) {
                table_option(&option, &mut collation, &mut table.first_id)?;
            }
        }
        for column in take(&mut create.columns) {
            let column = self.column_def(
                column,
                collation.unwrap_or_default(),
                &mut table.constraints,
            )?;
            table.columns.push(column);
        }
        for constraint in take(&mut create.constraints) {
            table.constraints.push(self.constraint(constraint)?);
        }
        create.comment = None;
        nothing_left(&create, &format!("CREATE TABLE {} ()", create.name))?;
        Ok(table)
    }

    fn column_def(
        &mut self,
        def: ast::ColumnDef,
        mut collation: Collation,
        constraints: &mut Vec<Constraint>,
    ) -> Result<Column> {
        let mut column = Column {
            name: def.name.value.into(),
            kind: Type::Real,
            nullable: true,
            auto_increment: false,
            default: None,
            on_update: None,
            generated: None,
        };
        let columns = vec![column.name.clone()];
        let own_key = |kind| Constraint::Key {
            kind,
            name: None,
            columns: columns.clone(),
        };
        for option in def.options {
            match option.option {
                ColumnOption::Null => column.nullable = true,
                ColumnOption::NotNull => column.nullable = false,
                ColumnOption::Default(value) => column.default = Some(self.expr(value)?),
                ColumnOption::OnUpdate(value) => column.on_update = Some(self.expr(value)?),
                ColumnOption::Generated {
                    generation_expr: Some(value),
                    ..
                } => column.generated = Some(self.expr(value)?),
                ColumnOption::PrimaryKey(_) => constraints.push(own_key(KeyKind::Primary)),
                ColumnOption::Unique(_) => constraints.push(own_key(KeyKind::Unique)),
                ColumnOption::Check(check) => {
                    constraints.push(self.constraint(TableConstraint::Check(check))?)
                }
                ColumnOption::CharacterSet(name) => {
                    collation = Collation::of_charset(&simple_name(&name)?)
                }
                ColumnOption::Collation(name) => {
                    collation = Collation::named(&simple_name(&name)?)?
                }
                // MySQL 8 reads REFERENCES on a column and makes no foreign key of it.
                ColumnOption::Comment(_) | ColumnOption::ForeignKey(_) => {}
                other if other.to_string().eq_ignore_ascii_case("AUTO_INCREMENT") => {
                    (column.auto_increment, column.nullable) = (true, false);
                }
                other => return Err(SqlError::unsupported(format!("the column option {other}"))),
            }
        }
        (column.default.iter().chain(&column.on_update)).try_for_each(refuse_columns)?;
        let mut kind = &def.data_type;
        if let DataType::Collate(inner, name) = kind {
            (kind, collation) = (inner, Collation::named(&simple_name(name)?)?);
        }
        column.kind = column_type(kind, collation)
            .ok_or_else(|| SqlError::unsupported(format!("the type {kind}")))?;
        Ok(column)
    }

    fn constraint(&mut self, constraint: TableConstraint) -> Result<Constraint> {
        let text = |ident: ast::Ident| SmolStr::from(ident.value);
        match constraint {
            TableConstraint::PrimaryKey(primary) => key(KeyKind::Primary, None, &primary.columns),
            TableConstraint::Unique(unique) => key(
                KeyKind::Unique,
                unique.index_name.or(unique.name).map(text),
                &unique.columns,
            ),
            TableConstraint::Index(index) => {
                key(KeyKind::Plain, index.name.map(text), &index.columns)
            }
            TableConstraint::ForeignKey(
                foreign @ ast::ForeignKeyConstraint {
                    match_kind: None,
                    characteristics: None,
                    ..
                },
            ) => Ok(Constraint::Foreign(Reference {
                name: foreign.name.or(foreign.index_name).map(text),
                columns: foreign.columns.into_iter().map(text).collect(),
                parent: simple_name(&foreign.foreign_table)?,
                parent_columns: foreign.referred_columns.into_iter().map(text).collect(),
                on_delete: action(foreign.on_delete)?,
                on_update: action(foreign.on_update)?,
            })),
            TableConstraint::Check(check) if check.enforced != Some(false) => {
                Ok(Constraint::Check(self.expr(*check.expr)?))
            }
            other => Err(SqlError::unsupported(other)),
        }
    }
}

fn table_option(
    option: &SqlOption,
    collation: &mut Option<Collation>,
    first_id: &mut i64,
) -> Result<()> {
    let refused = || SqlError::unsupported(format!("the table option {option}"));
    match option {
        SqlOption::Comment(_) => {}
        SqlOption::NamedParenthesizedList(engine)
            if (engine.name.iter()).any(|name| name.value.eq_ignore_ascii_case("InnoDB")) => {}
        SqlOption::KeyValue { key, value } => {
            let value = value.to_string();
            let value = value.trim_matches(['\'', '"', '`']);
            match key
                .to_string()
                .to_uppercase()
                .trim_start_matches("DEFAULT ")
            {
                "CHARSET" | "CHARACTER SET" => {
                    *collation = collation.or(Some(Collation::of_charset(value)))
                }
                "COLLATE" => *collation = Some(Collation::named(value)?),
                "AUTO_INCREMENT" => *first_id = value.parse::<i64>().map_err(|_| refused())?.max(1),
                "ROW_FORMAT" | "KEY_BLOCK_SIZE" | "STATS_PERSISTENT" | "STATS_AUTO_RECALC" => {}
                _ => return Err(refused()),
            }
        }
        _ => return Err(refused()),
    }
    Ok(())
}

fn key(kind: KeyKind, name: Option<SmolStr>, parts: &[ast::IndexColumn]) -> Result<Constraint> {
    let columns = each(parts, |part| {
        match (&part.column.expr, &part.column.options.sort) {
            (ast::Expr::Identifier(column), None | Some(ast::OrderBySort::Asc)) => {
                Ok(column.value.as_str().into())
            }
            _ => Err(SqlError::unsupported(format!("the index part `{part}`"))),
        }
    })?;
    Ok(Constraint::Key {
        kind,
        name,
        columns,
    })
}

fn action(action: Option<ast::ReferentialAction>) -> Result<Action> {
    use ast::ReferentialAction as A;
    match action {
        None | Some(A::Restrict | A::NoAction) => Ok(Action::Restrict),
        Some(A::Cascade) => Ok(Action::Cascade),
        Some(A::SetNull) => Ok(Action::SetNull),
        Some(other @ A::SetDefault) => Err(SqlError::unsupported(other)),
    }
}

fn column_type(kind: &DataType, collation: Collation) -> Option<Type> {
    use DataType as T;
    let signed = |bits: u32| Type::Int {
        min: i64::MIN >> (64 - bits),
        max: i64::MAX >> (64 - bits),
    };
    let all_ones = |bits: u64| i64::MAX >> (63 - bits.clamp(1, 63));
    let unsigned = |bits| Type::Int {
        min: 0,
        max: all_ones(bits),
    };
    let text = |limit| Type::Text { limit, collation };
    let bytes = |limit| Type::Text {
        limit: Limit::Bytes(limit),
        collation: Collation::BINARY,
    };
    let chars = |length: &ast::CharacterLength| match length {
        ast::CharacterLength::IntegerLength { length, unit: None } => Some(*length),
        _ => None,
    };
    Some(match kind {
        T::TinyInt(_) | T::Bool | T::Boolean => signed(8),
        T::SmallInt(_) => signed(16),
        T::MediumInt(_) => signed(24),
        T::Int(_) | T::Integer(_) => signed(32),
        T::BigInt(_) => signed(64),
        T::TinyIntUnsigned(_) => unsigned(8),
        T::SmallIntUnsigned(_) => unsigned(16),
        T::MediumIntUnsigned(_) => unsigned(24),
        T::IntUnsigned(_) | T::IntegerUnsigned(_) => unsigned(32),
        T::BigIntUnsigned(_) => unsigned(64),
        T::Bit(bits) => Type::Bit {
            max: all_ones(bits.unwrap_or(1)),
        },
        T::Decimal(size) | T::Dec(size) | T::Numeric(size) => decimal(size, false)?,
        T::DecimalUnsigned(size) | T::DecUnsigned(size) => decimal(size, true)?,
        T::Float(_) | T::Double(_) | T::DoublePrecision | T::Real => Type::Real,
        T::Char(length) | T::Character(length) => {
            text(Limit::Padded(length.as_ref().map_or(Some(1), chars)?))
        }
        T::Varchar(Some(length)) => text(Limit::Chars(chars(length)?)),
        T::TinyText => text(Limit::Bytes(0xff)),
        T::Text => text(Limit::Bytes(0xffff)),
        T::MediumText => text(Limit::Bytes(0xff_ffff)),
        T::LongText => text(Limit::Bytes(0xffff_ffff)),
        T::Binary(length) => bytes(length.unwrap_or(1)),
        T::Varbinary(Some(ast::BinaryLength::IntegerLength { length })) => bytes(*length),
        T::TinyBlob => bytes(0xff),
        T::Blob(_) | T::Time(..) => bytes(0xffff),
        T::MediumBlob | T::LongBlob | T::JSON => bytes(0xff_ffff),
        T::Enum(members, None) => Type::Enum(
            (members.iter())
                .map(|member| match member {
                    ast::EnumMember::Name(name) => Some(name.into()),
                    ast::EnumMember::NamedValue(..) => None,
                })
                .collect::<Option<_>>()?,
        ),
        T::Date => Type::DateTime {
            resolution: MICROS_PER_DAY,
        },
        T::Datetime(digits) | T::Timestamp(digits, ast::TimezoneInfo::None) => Type::DateTime {
            resolution: resolution(digits.unwrap_or(0))?,
        },
        _ => return None,
    })
}

fn decimal(size: &ast::ExactNumberInfo, unsigned: bool) -> Option<Type> {
    let (digits, scale) = match *size {
        ast::ExactNumberInfo::None => (10, 0),
        ast::ExactNumberInfo::Precision(digits) => (digits, 0),
        ast::ExactNumberInfo::PrecisionAndScale(digits, scale) => {
            (digits, u32::try_from(scale).ok()?)
        }
    };
    let digits = digits.min(DECIMAL_DIGITS_MAX) as u32;
    (scale <= digits).then_some(Type::Decimal {
        digits,
        scale,
        unsigned,
    })
}

//! Reads FROM: tables, their index hints, derived tables and joins.

use std::mem::take;

use smol_str::SmolStr;
use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};

use super::{Reader, Result, each, nothing_left, simple_name};
use crate::sql::SqlError;
use crate::sql::tree::{Hint, HintKind, Join, JoinKind, Source, TableRef};

/// MySQL joins 61 tables at most. This is for a whole statement.
const SOURCES_MAX: usize = 200;

impl Reader {
    pub(super) fn from(&mut self, from: Vec<ast::TableWithJoins>) -> Result<Option<Source>> {
        if matches!(&from[..], [only] if only.to_string().eq_ignore_ascii_case("dual")) {
            return Ok(None);
        }
        let sources = each(from, |joined| self.joined(joined))?;
        Ok(sources.into_iter().reduce(|left, right| {
            Source::Join(Box::new(Join {
                left,
                right,
                kind: JoinKind::Inner,
                on: None,
                using: Vec::new(),
            }))
        }))
    }

    fn joined(&mut self, joined: ast::TableWithJoins) -> Result<Source> {
        use JoinOperator as J;
        let mut left = self.factor(joined.relation)?;
        for join in joined.joins {
            let (kind, constraint) = match join.join_operator.clone() {
                J::Join(on) | J::Inner(on) | J::CrossJoin(on) => (JoinKind::Inner, on),
                J::StraightJoin(on) => (JoinKind::Straight, on),
                J::Left(on) | J::LeftOuter(on) => (JoinKind::Left, on),
                J::Right(on) | J::RightOuter(on) => (JoinKind::Right, on),
                _ => return Err(SqlError::unsupported(join)),
            };
            let (on, using) = match constraint {
                JoinConstraint::On(on) => (Some(self.expr(on)?), Vec::new()),
                JoinConstraint::Using(columns) => (None, each(&columns, simple_name)?),
                JoinConstraint::None if matches!(kind, JoinKind::Inner | JoinKind::Straight) => {
                    (None, Vec::new())
                }
                _ => return Err(SqlError::unsupported(join)),
            };
            let right = self.factor(join.relation)?;
            left = Source::Join(Box::new(Join {
                left,
                right,
                kind,
                on,
                using,
            }));
        }
        Ok(left)
    }

    fn factor(&mut self, mut factor: TableFactor) -> Result<Source> {
        self.count_sources(1)?;
        if self.is_postgresql()
            && let Some(source) = self.function_table(&factor)?
        {
            return Ok(source);
        }
        match &mut factor {
            TableFactor::Table {
                name,
                alias,
                index_directives,
                ..
            } => {
                let (table, bare) = (self.table_name(name)?, name.to_string());
                let (alias, hints) = (alias_name(alias), each(take(index_directives), hint)?);
                nothing_left(&factor, &bare)?;
                let common = self
                    .common
                    .iter()
                    .rfind(|(known, ..)| known.eq_ignore_ascii_case(&table));
                if let Some((_, columns, select)) = common {
                    let (parts, columns) = (vec![select.clone()], columns.clone());
                    // It is no larger than all that came before it.
                    self.count_sources(self.sources / 2)?;
                    return Ok(Source::Derived {
                        parts,
                        alias: alias.unwrap_or(table),
                        columns,
                        is_lateral: false,
                    });
                }
                if self.computed.iter().all(|computed| computed.name != table) {
                    self.note_table(&table);
                }
                Ok(Source::Table(TableRef {
                    name: table,
                    alias,
                    hints,
                }))
            }
            TableFactor::Derived {
                lateral,
                subquery,
                alias,
                sample: None,
            } if !*lateral || self.is_postgresql() => {
                let columns = alias.iter_mut().flat_map(|alias| take(&mut alias.columns));
                let columns = columns.map(|column| column.name.value.into()).collect();
                let alias = alias_name(alias)
                    .or(self
                        .is_postgresql()
                        .then(|| format!("subquery {}", self.sources).into()))
                    .ok_or_else(|| SqlError::invalid("a derived table needs an alias"))?;
                Ok(Source::Derived {
                    parts: vec![self.query((**subquery).clone())?],
                    alias,
                    columns,
                    is_lateral: *lateral,
                })
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias: None,
            } => self.joined((**table_with_joins).clone()),
            _ => Err(SqlError::unsupported(format!("`{factor}` in FROM"))),
        }
    }

    fn count_sources(&mut self, more: usize) -> Result<()> {
        self.sources += more;
        if self.sources > SOURCES_MAX {
            return Err(SqlError::invalid("this statement reads too many tables"));
        }
        Ok(())
    }
}

fn alias_name(alias: &mut Option<ast::TableAlias>) -> Option<SmolStr> {
    let alias = alias.take_if(|alias| alias.columns.is_empty() && alias.at.is_none())?;
    Some(alias.name.value.into())
}

fn hint(directive: ast::TableIndexDirective) -> Result<Hint> {
    let ast::TableIndexDirective::MySql(hint) = directive else {
        return Err(SqlError::unsupported(directive));
    };
    if !matches!(
        hint.for_clause,
        None | Some(ast::TableIndexHintForClause::Join)
    ) {
        return Err(SqlError::unsupported(hint));
    }
    Ok(Hint {
        kind: match hint.hint_type {
            ast::TableIndexHintType::Use => HintKind::Use,
            ast::TableIndexHintType::Force => HintKind::Force,
            ast::TableIndexHintType::Ignore => HintKind::Ignore,
        },
        indexes: hint
            .index_names
            .into_iter()
            .map(|name| name.value.into())
            .collect(),
    })
}

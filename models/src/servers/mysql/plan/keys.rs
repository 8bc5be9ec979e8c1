//! Works out a table's indexes from its keys and foreign keys.

use smol_str::{SmolStr, format_smolstr};

use super::Result;
use super::index::{Index, IndexPart};
use super::schema::{Table, TableId, same_name};
use crate::servers::mysql::SqlError;
use crate::sql::tree::{Constraint, KeyKind, KeyPart};
use crate::sql::types::{Limit, Type};

/// An index before its table's other keys are known.
struct Draft {
    kind: KeyKind,
    name: SmolStr,
    parts: Vec<IndexPart>,
    /// It is made for a foreign key, unless another index serves.
    implied: bool,
}

/// A table's indexes in MySQL's order: primary, unique and NOT NULL, unique, then the rest.
pub fn indexes(table: &mut Table, id: TableId, constraints: &[Constraint]) -> Result<Vec<Index>> {
    let mut drafts = drafts(table, constraints)?;
    let rank = |draft: &Draft| match draft.kind {
        KeyKind::Primary => 0,
        KeyKind::Unique
            if draft
                .parts
                .iter()
                .any(|part| table.columns[part.column].nullable) =>
        {
            3
        }
        KeyKind::Unique if draft.parts.iter().any(|part| part.prefix.is_some()) => 2,
        KeyKind::Unique => 1,
        KeyKind::Plain => 4,
    };
    drafts.sort_by_key(rank);
    let invalid = |what: &str| Err(SqlError::invalid(format!("table `{}` {what}", table.name)));
    if drafts
        .get(1)
        .is_some_and(|second| second.kind == KeyKind::Primary)
    {
        return invalid("has two primary keys");
    }
    if table
        .auto_increment
        .is_some_and(|at| drafts.iter().all(|draft| draft.parts[0].column != at))
    {
        return invalid("needs a key that starts with its AUTO_INCREMENT column");
    }
    if drafts.first().is_none_or(|first| rank(first) > 1) {
        table.has_row_id = true;
        let kind = Type::BIGINT_UNSIGNED;
        let parts = vec![IndexPart {
            column: table.columns.len(),
            kind,
            prefix: None,
            descending: false,
        }];
        drafts.insert(
            0,
            Draft {
                kind: KeyKind::Primary,
                name: "GEN_CLUST_INDEX".into(),
                parts,
                implied: false,
            },
        );
    }
    let index = |(rank, draft): (usize, &Draft)| {
        let has = |wanted: &IndexPart| {
            draft
                .parts
                .iter()
                .any(|part| (part.column, part.prefix) == (wanted.column, wanted.prefix))
        };
        let rest = drafts[0].parts.iter().filter(|part| !has(part));
        Index {
            name: draft.name.clone(),
            table: id,
            clustered: rank == 0,
            unique: draft.kind != KeyKind::Plain,
            parts: draft.parts.iter().chain(rest).cloned().collect(),
            declared: draft.parts.len(),
            parents: Vec::new(),
            children: Vec::new(),
        }
    };
    Ok(drafts.iter().enumerate().map(index).collect())
}

fn drafts(table: &mut Table, constraints: &[Constraint]) -> Result<Vec<Draft>> {
    let mut drafts: Vec<Draft> = Vec::new();
    for constraint in constraints {
        let (kind, name, parts, implied) = match constraint {
            Constraint::Key { kind, name, parts } => (*kind, name, parts.clone(), false),
            Constraint::Foreign(foreign) => (
                KeyKind::Plain,
                &foreign.name,
                foreign.columns.iter().map(KeyPart::whole).collect(),
                true,
            ),
            Constraint::Check { .. } => continue,
        };
        let first = parts
            .first()
            .ok_or_else(|| SqlError::invalid("a key needs a column"))?;
        let mut name = name.clone().unwrap_or_else(|| {
            let is_free = |name: &SmolStr| {
                drafts
                    .iter()
                    .all(|draft| draft.implied || !same_name(&draft.name, name))
            };
            let numbered = (2..).map(|nth| format_smolstr!("{}_{nth}", first.column));
            [first.column.clone()]
                .into_iter()
                .chain(numbered)
                .find(is_free)
                .expect("names do not run out")
        });
        let parts: Vec<_> = parts
            .iter()
            .map(|part| index_part(table, part))
            .collect::<Result<_>>()?;
        if kind == KeyKind::Primary {
            name = "PRIMARY".into();
            parts
                .iter()
                .for_each(|part| table.columns[part.column].nullable = false);
        }
        drafts.push(Draft {
            kind,
            name,
            parts,
            implied,
        });
    }
    for at in (0..drafts.len()).rev() {
        let serves = |(other, draft): (usize, &Draft)| {
            other != at && draft.parts.starts_with(&drafts[at].parts)
        };
        if drafts[at].implied && drafts.iter().enumerate().any(serves) {
            drafts.remove(at);
        }
    }
    Ok(drafts)
}

fn index_part(table: &Table, part: &KeyPart) -> Result<IndexPart> {
    let column = table.column(&part.column)?;
    let kind = table.columns[column].kind.clone();
    let prefix = match (&kind, part.prefix) {
        (_, None) => None,
        (
            Type::Text {
                limit: Limit::Chars(all) | Limit::Padded(all) | Limit::Bytes(all),
                ..
            },
            Some(length),
        ) => Some(length).filter(|length| (*length as u64) < *all),
        _ => {
            return Err(SqlError::invalid(format!(
                "`{}` is no text, and has no prefix",
                part.column
            )));
        }
    };
    Ok(IndexPart {
        column,
        kind,
        prefix,
        descending: part.descending,
    })
}

//! Works out what each commit changed, which the model reports by itself and a real server does not.

use std::collections::BTreeMap;

use locklab_models::servers::database::{
    Committed, Dialect, ErrorCode, Query, Reply, Row, RowChange, SqlServer, Statement,
};
use locklab_sim::RequestId;
use smol_str::SmolStr;

use super::Error;
use super::sessions::{Finished, Sessions};

#[derive(Default)]
struct Table {
    /// For each column, whether it is in the primary key.
    in_key: Vec<bool>,
    /// What reads it. No statement can use a table that has none.
    all: Option<Statement>,
    /// By primary key. Without one, by the whole row and its place among its equals.
    rows: BTreeMap<(Row, usize), Row>,
}

/// What a session has done and not yet committed.
#[derive(Default)]
struct Open {
    wrote: bool,
    /// PostgreSQL has aborted it, so that its COMMIT rolls back.
    is_aborted: bool,
    works: Vec<RequestId>,
    /// Each name, and how many works there were then.
    savepoints: Vec<(String, usize)>,
}

pub(super) struct Commits {
    dialect: Dialect,
    tables: BTreeMap<SmolStr, Table>,
    open: BTreeMap<u32, Open>,
    /// The works of the writing transactions that have committed since the tables were last read.
    unreported: Option<Vec<RequestId>>,
}

impl Commits {
    pub fn new(model: &SqlServer) -> Commits {
        let tables = model.tables().into_iter().map(|table| {
            let in_key = (0..table.columns.len()).map(|column| table.primary_key.contains(&column));
            let all = model.dialect().statement(&format!(
                "SELECT * FROM {}",
                model.dialect().quote(&table.name)
            ));
            let all = all.ok().filter(|all| model.check(*all).is_ok());
            (
                table.name.clone(),
                Table {
                    all,
                    in_key: in_key.collect(),
                    ..Table::default()
                },
            )
        });
        Commits {
            dialect: model.dialect(),
            tables: tables.collect(),
            open: BTreeMap::new(),
            unreported: Some(Vec::new()),
        }
    }

    pub fn follow(&mut self, query: &Query, by: Option<RequestId>, finished: &Finished) {
        let mut open = self.open.remove(&finished.session).unwrap_or_default();
        let text = query
            .statement
            .text()
            .trim_end_matches(';')
            .replace('`', "")
            .to_lowercase();
        let words: Vec<_> = text.split_whitespace().collect();
        let mut commits = !finished.in_transaction;
        match (&finished.reply, &words[..]) {
            (Reply::Error(ErrorCode::DEADLOCK), _) => return,
            (Reply::Error(_), _)
                if self.dialect == Dialect::Postgresql && !finished.in_transaction =>
            {
                return;
            }
            (Reply::Error(_), _) => {
                (commits, open.is_aborted) = (false, self.dialect == Dialect::Postgresql)
            }
            (_, ["rollback", .., name]) if words.contains(&"to") => {
                open.is_aborted = false;
                let savepoint = open.savepoints.iter().rfind(|(known, _)| known == name);
                open.works
                    .truncate(savepoint.map_or(0, |(_, works)| *works));
            }
            (_, ["rollback", ..]) => return,
            (_, ["savepoint", name]) => open.savepoints.push((name.to_string(), open.works.len())),
            // These commit what came before, even if they begin another transaction.
            (_, ["begin" | "start" | "commit", ..]) => commits = true,
            (reply, _) if query.statement.writes() => {
                open.wrote = true;
                open.works
                    .extend(by.filter(|_| query.work && query.statement.has_written(reply)));
            }
            _ => {}
        }
        if !commits {
            self.open.insert(finished.session, open);
        } else if open.wrote && !open.is_aborted {
            self.unreported.get_or_insert_default().extend(open.works);
        }
    }

    /// What has been committed since the last time, as one commit. At first that is the set-up.
    pub fn take(&mut self, database: &mut dyn Sessions) -> Result<Option<Committed>, Error> {
        let Some(works) = self.unreported.take() else {
            return Ok(None);
        };
        let mut rows = Vec::new();
        for (name, table) in &mut self.tables {
            let Some(all) = table.all else {
                continue;
            };
            let current = match database.peek(&Query::new(all, []))? {
                Reply::Rows(current) => current,
                other => return Err(Error::Refused(format!("reading {name} gave {other}"))),
            };
            let change = |(before, after)| RowChange {
                table: name.clone(),
                before,
                after,
            };
            rows.extend(table.update(&current).into_iter().map(change));
        }
        let works = works.into();
        Ok(Some(Committed {
            rows: rows.into(),
            works,
            ..Committed::default()
        })
        .filter(|commit| !(commit.rows.is_empty() && commit.works.is_empty())))
    }
}

impl Table {
    /// Takes in the rows as they are now, and returns each changed one before and after.
    fn update(&mut self, current: &[Row]) -> Vec<(Option<Row>, Option<Row>)> {
        let mut old = std::mem::take(&mut self.rows);
        let has_key = self.in_key.contains(&true);
        let mut changes = Vec::new();
        for row in current {
            let cells = row
                .iter()
                .zip(&self.in_key)
                .filter(|(_, in_key)| **in_key || !has_key);
            let mut key = (cells.map(|(value, _)| value.clone()).collect(), 0);
            while self.rows.contains_key(&key) {
                key.1 += 1;
            }
            let before = old.remove(&key);
            if before.as_ref() != Some(row) {
                changes.push((before, Some(row.clone())));
            }
            self.rows.insert(key, row.clone());
        }
        changes.extend(old.into_values().map(|row| (Some(row), None)));
        changes
    }
}

//! Builds a server's first state from SQL.
//!
//! Definitions change plain lists. A server is built of those when a statement needs one.

mod define;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use locklab_sim::{Call, ConnId, Mono, NodeId, Now};
use rustc_hash::FxBuildHasher;

use super::exec::{self, Run};
use super::schema::{Catalog, Schema};
use super::session::{Session, Transaction};
use super::storage::{Heap, Heaps, Snapshot, Stamp};
use super::{Postgresql, plan};
use crate::servers::database::races::Alone;
use crate::servers::database::{Committed, Query, Reply, RowChange, Statement};
use crate::sql::sqlstate::{
    CHECK_VIOLATION, FOREIGN_KEY_VIOLATION, NOT_NULL_VIOLATION, UNIQUE_VIOLATION,
};
use crate::sql::tree::{
    Command, Control, Definition, Expr, IndexDef, IndexRule, Op, Timing, Utility,
};
use crate::sql::{Dialect, ErrorCode, Row, SqlError, limits, parse};

type Result<T = ()> = std::result::Result<T, SqlError>;

const CONN: ConnId = ConnId {
    client: NodeId(0),
    serial: 0,
};

#[derive(Default)]
struct Setup {
    catalog: Catalog,
    /// One list for each table, and one state for each sequence.
    rows: Vec<Vec<Row>>,
    sequences: Vec<(i64, bool)>,
    serial: i64,
    salt: u32,
    /// While there is one, its rows and sequences are newer than those here.
    open: Option<Postgresql>,
}

fn failed(code: ErrorCode) -> SqlError {
    SqlError::new(code, format!("this statement fails: {code}"))
}

impl Postgresql {
    /// Runs definitions and writes, once. Each simulated run then works on a clone, which shares
    /// the rows that it does not touch.
    ///
    /// A text may be one statement or a whole script, such as the output of `pg_dump`. An error
    /// tells which text it is in, and where.
    pub fn with_setup(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Postgresql> {
        let (mut setup, mut last) = (Setup::default(), (0, 0..0));
        for (index, text) in texts.into_iter().enumerate() {
            for bytes in parse::split(text.as_ref(), Dialect::Postgresql) {
                last = (index, bytes.clone());
                let ran = Dialect::Postgresql
                    .statement(&text.as_ref()[bytes.clone()])
                    .and_then(|statement| setup.run(statement));
                ran.map_err(|error| error.in_setup(index, bytes))?;
            }
        }
        setup
            .finish()
            .map_err(|error| error.in_setup(last.0, last.1))
    }

    /// The same tables and committed rows, with nothing that refuses a row: no CHECK, no foreign key, and no
    /// unique key.
    pub fn unguarded(&self) -> Postgresql {
        let mut setup = self.as_setup();
        for table in &mut setup.catalog.tables {
            (table.checks, table.foreign_keys) = Default::default();
            for index in &mut table.indexes {
                index.rule = IndexRule::Nothing;
            }
        }
        setup.catalog.is_unguarded = true;
        setup
            .finish()
            .expect("no constraint is left to refuse a row")
    }

    /// The same tables and committed rows, with no foreign key.
    pub fn without_foreign_keys(&self) -> Postgresql {
        let mut setup = self.as_setup();
        for table in &mut setup.catalog.tables {
            table.foreign_keys.clear();
        }
        setup.finish().expect("the rows have met these constraints")
    }

    fn as_setup(&self) -> Setup {
        let mut setup = Setup {
            catalog: self.schema.catalog.clone(),
            salt: self.salt,
            open: Some(self.clone()),
            ..Setup::default()
        };
        setup.close();
        setup
    }

    fn committed_rows(&self, table: usize) -> impl Iterator<Item = &Row> {
        self.heaps.0[table]
            .versions()
            .filter(|version| Snapshot::LATEST.sees(version))
            .map(|version| &version.row)
    }

    /// Runs a statement with nobody else there.
    fn run_alone(&mut self, statement: Statement) -> Result {
        let (plan, now) = (self.plan(statement, &[])?, Now::after(Duration::ZERO));
        let transaction = Some(Transaction::new(&Default::default(), now.wall.into()));
        self.sessions.insert(
            CONN,
            Session {
                transaction,
                ..Session::default()
            },
        );
        let mut run = Run::new(
            Call {
                conn: CONN,
                serial: 0,
                by: None,
            },
            Query::new(statement, []),
            1,
            now,
        );
        run.advance(self, plan, &mut Alone)
            .map_err(|code| failed(code.in_postgresql()))?;
        self.commit(CONN);
        self.vacuum();
        Ok(())
    }

    /// Holds the rows to constraints that were added after them, or were deferred.
    fn verify(&self) -> Result {
        let (schema, quote) = (self.schema, |name: &str| Dialect::Postgresql.quote(name));
        for (id, table) in schema
            .catalog
            .tables
            .iter()
            .enumerate()
            .filter(|(id, _)| self.heaps.0[*id].end() > 0)
        {
            let broken = |code, what: &str| {
                Err(SqlError::new(
                    code,
                    format!(
                        "the set-up leaves a row in `{}` that breaks {what}",
                        table.name
                    ),
                ))
            };
            for (nth, column) in table
                .columns
                .iter()
                .enumerate()
                .filter(|(_, column)| !column.nullable)
            {
                if self.committed_rows(id).any(|row| row[nth].is_null()) {
                    return broken(
                        NOT_NULL_VIOLATION,
                        &format!("NOT NULL of `{}`", column.name),
                    );
                }
            }
            for (nth, index) in schema.keys[id].indexes.iter().enumerate() {
                let has_rival = |version: &super::storage::Version| {
                    self.rival(
                        CONN,
                        (id, nth),
                        &version.row,
                        Some(super::storage::Tid {
                            table: id,
                            at: version.at,
                        }),
                    )
                };
                if self.heaps.0[id]
                    .versions()
                    .any(|version| matches!(has_rival(version), Ok(Some(_))))
                {
                    return broken(UNIQUE_VIOLATION, &format!("the key `{}`", index.name));
                }
            }
            for (name, check) in &table.checks {
                let predicate = Some(Expr::apply(Op::Not, [check.clone()]));
                let breakers = IndexDef {
                    name: None,
                    rule: IndexRule::Nothing,
                    parts: Vec::new(),
                    included: Vec::new(),
                    predicate,
                    timing: Timing::Immediate,
                };
                if plan::index(schema, id, &breakers).is_ok_and(|index| {
                    self.committed_rows(id)
                        .any(|row| matches!(index.key(row), Ok(Some(_))))
                }) {
                    return broken(CHECK_VIOLATION, &format!("the check `{name}`"));
                }
            }
            for key in schema.foreign_keys.iter().filter(|key| key.child == id) {
                let parent = schema.table(key.parent);
                let pairs = key
                    .columns
                    .iter()
                    .zip(&key.parent_columns)
                    .map(|(own, other)| {
                        (
                            quote(&table.columns[*own].name),
                            quote(&parent.columns[*other].name),
                        )
                    });
                let (set, equal): (Vec<_>, Vec<_>) = pairs
                    .map(|(own, other)| {
                        (
                            format!("c.{own} IS NOT NULL"),
                            format!("p.{other} = c.{own}"),
                        )
                    })
                    .unzip();
                let (child, parent) = (quote(&table.name), quote(&parent.name));
                let orphans = format!(
                    "SELECT 1 FROM {child} c WHERE {} AND NOT EXISTS (SELECT 1 FROM {parent} p WHERE {}) LIMIT 1",
                    set.join(" AND "),
                    equal.join(" AND ")
                );
                let plan = Dialect::Postgresql
                    .statement(&orphans)
                    .and_then(|orphans| self.plan(orphans, &[]));
                let found = plan
                    .ok()
                    .and_then(|plan| exec::peek(self, plan, &[], locklab_sim::Wall::START.into()));
                if found.as_ref().and_then(Reply::scalar).is_some() {
                    return broken(
                        FOREIGN_KEY_VIOLATION,
                        &format!("the foreign key `{}`", key.name),
                    );
                }
            }
        }
        Ok(())
    }

    fn of(schema: &'static Schema) -> Postgresql {
        Postgresql {
            schema,
            heaps: Heaps(vec![Heap::default(); schema.keys.len()]),
            commits: 0,
            recent: Default::default(),
            row_locks: Default::default(),
            stale_marks: Default::default(),
            locks: Default::default(),
            serializable: Default::default(),
            reaches: Default::default(),
            sequences: Vec::new(),
            serial: 0,
            salt: 0,
            reuses_space: None,
            approximations: Default::default(),
            astray: None,
            has_borrowers: false,
            sessions: Default::default(),
            runnable: Default::default(),
            pooler: None,
            watched: Default::default(),
            custody: Vec::new(),
            now: Mono::default(),
            has_cycle: false,
            origin: Default::default(),
            is_set_up: false,
            answers_in_text: false,
            is_probed: true,
            room: limits::SETUP_BYTES,
            is_exhausted: false,
        }
    }
}

impl Setup {
    fn run(&mut self, statement: Statement) -> Result {
        if !statement.parameters().is_empty() {
            return Err(SqlError::unsupported("a placeholder in a set-up"));
        }
        match statement.command() {
            Command::Define(Definition::Schema(change)) => {
                self.close();
                self.define(change)
            }
            // Each statement commits by itself, which comes to the same. A setting ends with the set-up's session.
            Command::Define(_)
            | Command::Control(
                Control::Begin { .. }
                | Control::Commit
                | Control::Utility(Utility::Set { .. } | Utility::Constraints { .. }),
            ) => Ok(()),
            Command::Control(_) => Err(SqlError::unsupported(format!(
                "in a set-up, `{}`",
                statement.text()
            ))),
            _ => {
                self.salt = (FxBuildHasher.hash_one((self.salt, statement.text())) >> 36) as u32;
                self.server()?.salt = self.salt;
                self.server()?.run_alone(statement)
            }
        }
    }

    fn server(&mut self) -> Result<&mut Postgresql> {
        if let Some(server) = self.open.take() {
            return Ok(self.open.insert(server));
        }
        let mut server = Postgresql::of(Schema::build(self.catalog.clone())?);
        (server.sequences, server.serial) = (self.sequences.clone(), self.serial);
        server.salt = self.salt;
        for (table, rows) in self.rows.iter().enumerate() {
            for row in rows {
                let tid = server
                    .add_version(table, row, Stamp::FROZEN, None)
                    .map_err(failed)?;
                server.heaps[tid].indexed = server.schema.keys[table].indexes.len();
            }
        }
        Ok(self.open.insert(server))
    }

    fn close(&mut self) {
        if let Some(server) = self.open.take() {
            self.rows = (0..server.heaps.0.len())
                .map(|table| server.committed_rows(table).cloned().collect())
                .collect();
            (self.sequences, self.serial) = (server.sequences, server.serial);
        }
    }

    fn finish(mut self) -> Result<Postgresql> {
        let mut server = self.server()?.clone();
        server.verify()?;
        let tables = server.schema.catalog.tables.iter().enumerate();
        let rows = tables.flat_map(|(id, table)| {
            server.committed_rows(id).map(|row| RowChange {
                table: table.name.clone(),
                before: None,
                after: Some(row.clone()),
            })
        });
        let rows: Vec<_> = rows.collect();
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(&rows);
        server.heaps.0.iter_mut().for_each(Heap::share);
        (server.sessions, server.locks, server.custody) = Default::default();
        Ok(Postgresql {
            origin: (
                Committed {
                    rows: rows.into(),
                    origin: 1,
                    ..Committed::default()
                },
                digest,
            ),
            is_set_up: true,
            room: limits::RUN_BYTES,
            ..server
        })
    }
}

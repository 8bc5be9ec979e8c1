//! Builds a server's first state from SQL.
//!
//! Tables are kept as plain lists, and only those that a write needs are put in the storage
//! engine, so that a dump of hundreds of tables is not indexed anew at each definition.

mod alter;
mod tables;

use locklab_sim::{Call, ConnId, NodeId, Wall};

use self::tables::{Origin, Stored};
use super::exec::Run;
use super::innodb::transaction::Mark;
use super::innodb::{InnoDb, Stop};
use super::plan::schema::same_name;
use super::settings::Settings;
use super::{ErrorCode, Mysql, Query, SqlError, Statement};
use crate::servers::database::races::Alone;
use crate::sql::collation::Collation;
use crate::sql::functions::binary;
use crate::sql::parse;
use crate::sql::tree::{Alteration, Command, Constraint, Control, Definition, Routine};

type Result<T = ()> = std::result::Result<T, SqlError>;

impl Mysql {
    /// Runs definitions and writes, once. Each simulated run then works on a clone, which shares
    /// the rows that it does not touch.
    ///
    /// A text may be one statement or a whole script, such as the output of `mysqldump` or
    /// Hibernate's log. An error tells which text it is in, and where.
    pub fn with_setup(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Mysql> {
        let mut setup = Setup::default();
        for (index, text) in texts.into_iter().enumerate() {
            for bytes in parse::split(text.as_ref(), super::Dialect::Mysql) {
                let origin = (index, bytes.clone());
                let ran = Statement::parse(&text.as_ref()[bytes])
                    .and_then(|statement| setup.run(statement, &origin));
                ran.map_err(|error| located(error, &origin))?;
            }
        }
        setup.finish()
    }

    /// The text of a script's file. `mysqldump` writes binary columns as raw bytes, which are kept.
    pub fn script_text(bytes: &[u8]) -> String {
        binary::text(bytes)
    }

    /// The same tables and committed rows, with nothing that refuses a row: no CHECK, no UNSIGNED,
    /// no foreign key, and no unique or primary key. Keys stay as plain indexes.
    pub fn unguarded(&self) -> Mysql {
        let mut setup = Setup {
            serial: self.db.serial,
            ..Setup::default()
        };
        for (id, mut definition) in self.db.schema.definitions.iter().cloned().enumerate() {
            super::unguarded::table(&mut definition);
            setup
                .tables
                .push(Stored::read(&self.db, id, definition, Origin::default()));
        }
        setup
            .finish()
            .expect("no constraint is left to refuse a row")
    }
}

#[derive(Default)]
struct Setup {
    tables: Vec<Stored>,
    routines: Vec<Routine>,
    /// Of the database.
    collation: Collation,
    settings: Settings,
    /// The tables that were last written, which are newer here than in `tables`.
    open: Option<InnoDb>,
    serial: i64,
}

fn located(error: SqlError, (index, bytes): &Origin) -> SqlError {
    error.in_setup(*index, bytes.clone())
}

fn failed(code: ErrorCode) -> SqlError {
    SqlError::new(code, format!("this statement fails: {code}"))
}

fn exists_already(table: &str) -> SqlError {
    SqlError::new(
        ErrorCode::TABLE_EXISTS,
        format!("table `{table}` exists already"),
    )
}

impl Setup {
    fn run(&mut self, statement: Statement, origin: &Origin) -> Result {
        if !statement.parameters().is_empty() {
            return Err(SqlError::unsupported("a placeholder in a set-up"));
        }
        match statement.command() {
            Command::Define(definition) => self.define(definition, origin),
            Command::Control(Control::Set(assignments)) => self
                .settings
                .set(assignments, &[], Wall::START.into(), false)
                .map_err(failed),
            // Each statement commits by itself, which comes to the same.
            Command::Control(Control::Begin { .. } | Control::Commit) => Ok(()),
            Command::Control(_) | Command::NamedLock { .. } => Err(SqlError::unsupported(format!(
                "in a set-up, `{}`",
                statement.text()
            ))),
            _ => self.execute(statement),
        }
    }

    fn find(&self, name: &str) -> Result<usize> {
        self.tables
            .iter()
            .position(|table| table.is_named(name))
            .ok_or_else(|| {
                let known = self
                    .tables
                    .iter()
                    .map(|table| table.definition.name.as_str());
                SqlError::unknown(
                    ErrorCode::UNKNOWN_TABLE,
                    format_args!("there is no table `{name}`"),
                    name,
                    known,
                )
            })
    }

    fn execute(&mut self, statement: Statement) -> Result {
        let named = statement.tables().iter().map(|name| self.find(name));
        let mut db = self.take_open(named.collect::<Result<_>>()?)?;
        let plan = statement.plan(db.schema).map_err(SqlError::clone)?;
        let call = Call {
            conn: ConnId {
                client: NodeId(0),
                serial: 0,
            },
            serial: 0,
            by: None,
        };
        let mut run = Run::new(
            call,
            Query::new(statement, []),
            plan,
            Mark::default(),
            Wall::START.into(),
            &self.settings,
        );
        let trx = tables::begin(&mut db);
        db.serial = self.serial;
        match run.advance(&mut db, trx, &mut self.settings, &mut Alone) {
            Ok(_) => {}
            Err(Stop::Fail(code)) => return Err(failed(code)),
            Err(stop) => unreachable!("a statement that runs alone met {stop:?}"),
        }
        db.commit(trx);
        db.purge(|_| true, |_| 0);
        db.forget_transactions();
        self.serial = db.serial;
        self.open = Some(db);
        Ok(())
    }

    /// A storage engine with these tables, and with all that foreign keys tie to them.
    fn take_open(&mut self, mut needed: Vec<usize>) -> Result<InnoDb> {
        let mut next = 0;
        while let Some(table) = needed
            .get(next)
            .filter(|_| self.settings.foreign_key_checks)
            .map(|at| &self.tables[*at])
        {
            let refers = |child: &Stored, parent: &Stored| {
                child
                    .references()
                    .any(|reference| parent.is_named(&reference.parent))
            };
            for (at, other) in self.tables.iter().enumerate() {
                if (refers(table, other) || refers(other, table)) && !needed.contains(&at) {
                    needed.push(at);
                }
            }
            next += 1;
        }
        let is_in = |db: &InnoDb, table: &Stored| {
            db.schema
                .tables
                .iter()
                .any(|open| table.is_named(&open.name))
        };
        if let Some(db) = self
            .open
            .take_if(|db| needed.iter().all(|at| is_in(db, &self.tables[*at])))
        {
            return Ok(db);
        }
        if let Some(db) = &self.open {
            needed.extend((0..self.tables.len()).filter(|at| is_in(db, &self.tables[*at])));
        }
        self.close();
        // A set-up calls no procedure, so only the writes that set a trigger off are refused.
        let triggers = self.routines.iter().map(|routine| Routine {
            writes: Vec::new(),
            ..routine.clone()
        });
        tables::load(&self.some(|at| needed.contains(&at)), triggers.collect())
    }

    fn some(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<&Stored> {
        (0..self.tables.len())
            .filter(|at| is_wanted(*at))
            .map(|at| &self.tables[at])
            .collect()
    }

    fn close(&mut self) {
        let Some(db) = self.open.take() else { return };
        for table in &mut self.tables {
            if let Some(id) = db
                .schema
                .tables
                .iter()
                .position(|open| table.is_named(&open.name))
            {
                *table = Stored::read(&db, id, table.definition.clone(), table.origin.clone());
            }
        }
    }

    fn define(&mut self, definition: &Definition, origin: &Origin) -> Result {
        self.close();
        match definition {
            Definition::Create {
                table,
                if_not_exists,
            } => {
                if self.tables.iter().any(|known| known.is_named(&table.name)) {
                    return if *if_not_exists {
                        Ok(())
                    } else {
                        Err(exists_already(&table.name))
                    };
                }
                let mut definition = table.clone();
                if definition.collation == Collation::INHERITED {
                    definition.collation = self.collation;
                }
                definition
                    .columns
                    .iter_mut()
                    .for_each(|column| column.inherit(definition.collation));
                self.tables.push(Stored {
                    definition,
                    rows: Vec::new(),
                    origin: origin.clone(),
                });
                tables::schema_of(&self.with_parents(self.tables.len() - 1), Vec::new())?;
            }
            Definition::Alter { table, changes } => self.alter(table, changes, origin)?,
            Definition::Drop { tables, if_exists } => {
                for name in tables {
                    if !if_exists {
                        self.find(name)?;
                    }
                    self.tables.retain(|table| !table.is_named(name));
                    self.routines.retain(|routine| {
                        routine.on.as_ref().is_none_or(|on| !same_name(on, name))
                    });
                }
            }
            Definition::Truncate(name) => {
                let at = self.find(name)?;
                self.tables[at].rows.clear();
                self.tables[at].definition.first_id = 1;
            }
            Definition::Routine(routine) => self.routines.push(routine.clone()),
            Definition::DropRoutine(name) => self
                .routines
                .retain(|routine| !same_name(&routine.name, name)),
            Definition::Database { collation, .. } => self.collation = *collation,
            Definition::Skipped(_) => {}
            Definition::Schema(_) => return Err(SqlError::postgres("this definition")),
        }
        Ok(())
    }

    fn with_parents(&self, child: usize) -> Vec<&Stored> {
        let is_parent = |at: usize| {
            self.tables[child]
                .references()
                .any(|reference| self.tables[at].is_named(&reference.parent))
        };
        self.some(|at| at == child || is_parent(at))
    }

    fn alter(&mut self, table: &str, changes: &[Alteration], origin: &Origin) -> Result {
        let at = match self.find(table) {
            // Hibernate drops foreign keys before it creates anything, and ignores the errors.
            Err(_) if matches!(changes, [Alteration::DropForeignKey(_)]) => return Ok(()),
            found => found?,
        };
        for change in changes {
            alter::alter(&mut self.tables, at, change)?;
        }
        self.tables[at].origin = origin.clone();
        if self.tables[at].rows.is_empty() {
            return tables::schema_of(&self.with_parents(at), Vec::new()).map(drop);
        }
        let db = tables::load(&self.with_parents(at), Vec::new())?;
        let adds_foreign_key = changes
            .iter()
            .any(|change| matches!(change, Alteration::Constrain(Constraint::Foreign(_))));
        let id = db.schema.table(&self.tables[at].definition.name)?;
        if adds_foreign_key && self.settings.foreign_key_checks && tables::has_orphans(&db, id) {
            return Err(failed(ErrorCode::NO_PARENT_ROW));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Mysql> {
        self.close();
        // A parent may come after its child, so only now can every foreign key be checked.
        for (at, table) in self
            .tables
            .iter()
            .enumerate()
            .filter(|(_, table)| table.references().next().is_some())
        {
            let parents = table
                .references()
                .try_for_each(|reference| self.find(&reference.parent).map(drop));
            let checked =
                parents.and_then(|()| tables::schema_of(&self.with_parents(at), Vec::new()));
            checked.map_err(|error| located(error, &table.origin))?;
        }
        let mut db = tables::load(&self.some(|_| true), self.routines.clone())?;
        db.serial = self.serial;
        Ok(Mysql::on(db))
    }
}

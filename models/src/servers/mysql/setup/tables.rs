//! The tables of a set-up while they are only lists of rows, and their way into the storage engine.

use std::ops::Range;

use locklab_sim::Wall;

use super::failed;
use crate::servers::mysql::exec::{self, Draft};
use crate::servers::mysql::innodb::InnoDb;
use crate::servers::mysql::innodb::entry::Sight;
use crate::servers::mysql::innodb::transaction::{Effect, TrxId};
use crate::servers::mysql::plan::schema::{Schema, TableId, same_name};
use crate::servers::mysql::{ErrorCode, Row, SqlError, Value};
use crate::sql::eval::Scope;
use crate::sql::tree::{Constraint, Isolation, Reference, Routine, TableDef};

/// Which text of a set-up a statement is in, and its bytes there.
pub type Origin = (usize, Range<usize>);

pub struct Stored {
    /// Its `first_id` is the next id to give out.
    pub definition: TableDef,
    pub rows: Vec<Draft>,
    /// The statement that last shaped it.
    pub origin: Origin,
}

impl Stored {
    /// A table with its committed rows.
    pub fn read(db: &InnoDb, id: TableId, definition: TableDef, origin: Origin) -> Stored {
        let table = &db.schema.tables[id];
        let rows = db
            .walk(table.indexes.start)
            .filter_map(|(_, entry)| entry.seen(Sight::COMMITTED));
        Stored {
            definition: TableDef {
                first_id: db.counters[id].auto_increment,
                ..definition
            },
            rows: rows
                .map(|row| Draft::from(&row[..table.columns.len()]))
                .collect(),
            origin,
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        same_name(&self.definition.name, name)
    }

    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.definition
            .constraints
            .iter()
            .filter_map(|constraint| match constraint {
                Constraint::Foreign(reference) => Some(reference),
                _ => None,
            })
    }
}

pub fn begin(db: &mut InnoDb) -> TrxId {
    let trx = db.add_transaction();
    db[trx].isolation = Some(Isolation::ReadCommitted);
    trx
}

/// The schema of some tables, without their foreign keys to others.
pub fn schema_of(tables: &[&Stored], routines: Vec<Routine>) -> Result<Schema, SqlError> {
    let mut definitions: Vec<_> = tables
        .iter()
        .map(|table| table.definition.clone())
        .collect();
    for definition in &mut definitions {
        // It is no part of the shape, and would keep equal schemas from sharing their plans.
        definition.first_id = 1;
        definition
            .constraints
            .retain(|constraint| match constraint {
                Constraint::Foreign(reference) => {
                    tables.iter().any(|table| table.is_named(&reference.parent))
                }
                _ => true,
            });
    }
    Ok(Schema {
        routines,
        ..Schema::build(&definitions)?
    })
}

/// Stores the rows, which must meet every constraint but the foreign keys.
pub fn load(tables: &[&Stored], routines: Vec<Routine>) -> Result<InnoDb, SqlError> {
    let mut db = InnoDb::new(schema_of(tables, routines)?.intern());
    let trx = begin(&mut db);
    for (id, table) in tables.iter().enumerate() {
        db.counters[id].auto_increment = table.definition.first_id;
        for row in &table.rows {
            load_row(&mut db, trx, id, row.clone()).map_err(failed)?;
        }
    }
    db.commit(trx);
    db.forget_transactions();
    Ok(db)
}

fn load_row(db: &mut InnoDb, trx: TrxId, id: TableId, mut draft: Draft) -> Result<(), ErrorCode> {
    let (table, scope) = (&db.schema.tables[id], Scope::new(&[], Wall::START.into()));
    exec::generate(
        table,
        &mut draft,
        &Scope {
            strict: true,
            ..scope
        },
    )?;
    if table
        .columns
        .iter()
        .zip(&draft)
        .any(|(column, value)| value.is_null() && !column.nullable)
    {
        return Err(ErrorCode::NOT_NULL);
    }
    exec::check(table, &draft, &scope)?;
    if table.has_row_id {
        draft.push(Value::Int(db.counters[id].row_id));
        db.counters[id].row_id += 1;
    }
    let (row, mut home) = (Row::from(&draft[..]), None);
    db.pass_id(id, &row);
    for id in table.indexes.clone() {
        let index = &db.schema.indexes[id];
        if let Some(key) = index.prefix(&row, index.declared).filter(|_| index.unique)
            && db[db.seek(id, &key)].key.starts_with(&key)
        {
            return Err(ErrorCode::DUPLICATE_KEY);
        }
        db.heed_letters(id, &row);
        let key = index.key(&row);
        let next = db.seek(id, &key);
        let entry = db.link(key, next);
        db[entry].home = *home.get_or_insert(entry);
        db.write(trx, entry, Effect::Insert, row.clone());
    }
    Ok(())
}

/// Whether a row of this table lacks its parent.
pub fn has_orphans(db: &InnoDb, table: TableId) -> bool {
    db.schema.tables[table].indexes.clone().any(|id| {
        let index = &db.schema.indexes[id];
        index.parents.iter().any(|foreign| {
            let rows = db
                .walk(id)
                .filter_map(|(_, entry)| entry.seen(Sight::Newest));
            let mut keys = rows.filter_map(|row| index.prefix(row, foreign.width));
            keys.any(|key| !db[db.seek(foreign.parent, &key)].key.starts_with(&key))
        })
    })
}

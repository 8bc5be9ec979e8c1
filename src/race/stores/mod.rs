//! The real servers of a race, seen from beside the application: made, read, put back and removed.

mod local;
mod mysql;
mod postgresql;
mod redis;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use locklab_models::servers::database::Dialect;

use self::local::LocalServer;
pub(super) use self::redis::Redis;
use super::data::{Catalog, Data, Row, Table, without};
use super::proxy::Upstream;
use crate::base::Error;
use crate::live::database::Wait;
use crate::live::{self, Kind, fresh_name};

/// No statement of locklab's own takes longer.
const GIVE_UP: Duration = Duration::from_secs(120);

/// The URLs of servers that the user has named.
#[derive(Clone, Default)]
pub(super) struct Urls {
    pub mysql: Option<String>,
    pub postgresql: Option<String>,
    pub redis: Option<String>,
}

/// The account that the application gets. Its database has the same name.
#[derive(Clone)]
pub(super) struct Account {
    pub name: String,
    pub password: String,
}

/// A database and an account that are made for one run, and dropped with this value.
pub(super) trait Database {
    fn upstream(&self) -> Upstream;

    /// Runs statements with all rights, and returns the rows of each that gives any.
    fn manage(&mut self, sql: &str) -> Result<Vec<Vec<Row>>, live::Error>;

    /// Runs a statement of the user's set-up, with only the application's rights.
    fn set_up(&mut self, statement: &str) -> Result<(), live::Error>;

    /// Ends what a set-up has left open, and forgets what it has SET, such as a dump's `search_path`.
    fn end_set_up(&mut self) -> Result<(), live::Error>;

    /// Runs a SELECT of the user's on committed data, where it cannot write.
    fn peek(&mut self, sql: &str) -> Result<Vec<Row>, live::Error>;

    fn catalog(&mut self) -> Result<Catalog, live::Error>;

    /// The statements that would create its tables.
    fn definitions(&mut self) -> Result<String, live::Error>;

    fn literal(&self, cell: &[u8]) -> String;

    /// Runs writes as one transaction, with no foreign keys and no triggers.
    fn overwrite(&mut self, writes: &str) -> Result<(), live::Error>;

    /// Each waiting session, with the two ends of its edge in the graph of waits.
    fn waits(&mut self) -> Result<BTreeSet<Wait>, live::Error>;
}

pub(super) struct Stores {
    pub database: Option<Box<dyn Database>>,
    pub redis: Option<Redis>,
    pub account: Account,
    pub catalog: Arc<Catalog>,
    /// What the servers held when they were last read or written.
    current: Data,
    /// Last, so that they are stopped after the others have cleaned up.
    _started: Vec<LocalServer>,
}

fn secret() -> Result<String, Error> {
    let half = || getrandom::u64().map_err(Error::new);
    // A server may ask for letters of both cases, and a sign.
    Ok(format!("Pw_{:016x}{:016x}", half()?, half()?))
}

fn texts(row: &Row) -> Vec<String> {
    let text = |cell: &Option<Vec<u8>>| {
        String::from_utf8_lossy(cell.as_deref().unwrap_or_default()).into_owned()
    };
    row.iter().map(text).collect()
}

/// The first words of a statement, in lower case and without the marks of a versioned comment.
fn begins_with(statement: &str, phrases: &[&str]) -> bool {
    let code = statement.trim_start_matches(|letter: char| !letter.is_alphabetic());
    let head = Vec::from_iter(code.split_whitespace().take(4))
        .join(" ")
        .to_lowercase();
    phrases.iter().any(|phrase| head.starts_with(phrase))
}

/// Each row has a table's name, its quoted name, whether it is indirect, and then one of its columns:
/// the name, whether it is in the key, and whether a counter fills it.
fn tables_of(columns: &[Row]) -> Vec<Table> {
    let columns = Vec::from_iter(columns.iter().map(texts));
    let table = |own: &[Vec<String>]| {
        let places = |flag: usize| {
            (0..own.len())
                .filter(|nth| own[*nth][flag] == "1")
                .collect()
        };
        Table {
            word: own[0][0]
                .rsplit('.')
                .next()
                .unwrap_or_default()
                .to_lowercase(),
            name: own[0][0].clone(),
            quoted: own[0][1].clone(),
            is_indirect: own[0][2] == "1",
            columns: own.iter().map(|column| column[3].clone()).collect(),
            key: places(4),
            counted: places(5),
        }
    };
    let tables = columns.chunk_by(|one, other| one[1] == other[1]).map(table);
    // Hibernate keeps a sequence in such a table. Like any counter, it is neither reset nor compared.
    tables
        .filter(|table| {
            table.columns.len() > 2 || !table.columns.iter().any(|own| own == "next_val")
        })
        .collect()
}

fn words_of(rows: &[Row]) -> BTreeSet<String> {
    rows.iter()
        .map(|row| texts(row)[0].to_lowercase())
        .collect()
}

impl Stores {
    /// A server that has no URL is started from `PATH`.
    pub fn open(dialect: Option<Dialect>, has_redis: bool, urls: &Urls) -> Result<Stores, Error> {
        let (mut started, name, password) = (Vec::new(), fresh_name(), secret()?);
        let mut url_of = |kind, named: &Option<String>| match named {
            Some(url) => Ok::<_, Error>(url.clone()),
            None => {
                started.push(LocalServer::start(kind, &secret()?)?);
                Ok(started[started.len() - 1].url.clone())
            }
        };
        let account = Account { name, password };
        let redis = match has_redis {
            true => Some(Redis::open(&url_of(Kind::Redis, &urls.redis)?)?),
            false => None,
        };
        let database: Option<Box<dyn Database>> = match dialect {
            Some(Dialect::Mysql) => Some(Box::new(mysql::Mysql::create(
                &url_of(Kind::Mysql, &urls.mysql)?,
                &account,
            )?)),
            Some(Dialect::Postgresql) => {
                let url = url_of(Kind::Postgresql, &urls.postgresql)?;
                Some(Box::new(postgresql::Postgresql::create(&url, &account)?))
            }
            None => None,
        };
        Ok(Stores {
            database,
            redis,
            account,
            catalog: Arc::default(),
            current: Data::default(),
            _started: started,
        })
    }

    /// Learns which tables there are, and reads them all.
    pub fn survey(&mut self) -> Result<Data, Error> {
        if let Some(database) = &mut self.database {
            database.end_set_up()?;
            self.catalog = Arc::new(database.catalog()?);
        }
        let names = self.catalog.tables.iter().map(|table| table.name.clone());
        self.current.tables = vec![Arc::default(); names.len()];
        self.read(&names.collect())
    }

    /// The data as they are. Only the tables that writes have named, and those that can change with them,
    /// are read again.
    pub fn read(&mut self, written: &BTreeSet<String>) -> Result<Data, Error> {
        let tables = self.catalog.tables.iter().enumerate();
        let stale = Vec::from_iter(tables.filter(|(_, table)| {
            written.contains(&table.name) || table.is_indirect && !written.is_empty()
        }));
        if let Some(database) = self.database.as_mut().filter(|_| !stale.is_empty()) {
            let dialect = self.catalog.dialect;
            let selects = stale.iter().map(|(_, table)| {
                format!(
                    "SELECT {} FROM {};",
                    table.column_list(dialect),
                    table.own_rows(dialect)
                )
            });
            let results = database.manage(&selects.collect::<String>())?;
            for ((nth, _), rows) in stale.iter().zip(results) {
                self.current.tables[*nth] = Arc::new(rows);
            }
        }
        if let Some(redis) = &mut self.redis {
            self.current.keys = redis.read()?;
        }
        Ok(self.current.clone())
    }

    /// Makes the data so. They must have been read since they last changed.
    pub fn write(&mut self, data: &Data) -> Result<(), Error> {
        if let Some(database) = &mut self.database {
            let mut sql = String::new();
            for (nth, table) in self.catalog.tables.iter().enumerate() {
                let (now, wanted) = (&self.current.tables[nth], &data.tables[nth]);
                if now != wanted {
                    sql += &table.writes(now, wanted, &**database, self.catalog.dialect);
                }
            }
            if !sql.is_empty() {
                database.overwrite(&sql)?;
            }
        }
        if let Some(redis) = &mut self.redis {
            redis.write(&self.current.keys, &data.keys)?;
        }
        self.current = data.clone();
        Ok(())
    }
}

impl Table {
    fn column_list(&self, dialect: Dialect) -> String {
        Vec::from_iter(self.columns.iter().map(|name| dialect.quote(name))).join(", ")
    }

    /// Without those of the tables that inherit from it.
    fn own_rows(&self, dialect: Dialect) -> String {
        let only = if dialect == Dialect::Postgresql {
            "ONLY "
        } else {
            ""
        };
        format!("{only}{}", self.quoted)
    }

    /// The statements that turn the rows that it has `now` into those that are `wanted`.
    pub fn writes(
        &self,
        now: &[Row],
        wanted: &[Row],
        database: &dyn Database,
        dialect: Dialect,
    ) -> String {
        /// A PostgreSQL table with no more rows is written whole, which also keeps their order.
        const SMALL: usize = 500;
        const ROWS_AT_ONCE: usize = 200;
        let tuple = |row: &Row| {
            let cells = row.iter().map(|cell| {
                cell.as_ref()
                    .map_or("NULL".to_owned(), |own| database.literal(own))
            });
            format!("({})", Vec::from_iter(cells).join(", "))
        };
        let is_whole =
            self.key.is_empty() || dialect == Dialect::Postgresql && wanted.len() <= SMALL;
        let (mut sql, from) = (String::new(), self.own_rows(dialect));
        let mut missing = Vec::from_iter(wanted);
        if is_whole && !now.is_empty() {
            sql = format!("DELETE FROM {from};\n");
        } else if !is_whole {
            let key = Vec::from_iter(
                self.key
                    .iter()
                    .map(|nth| dialect.quote(&self.columns[*nth])),
            );
            for rows in without(now, wanted).chunks(ROWS_AT_ONCE) {
                let keys = Vec::from_iter(
                    rows.iter()
                        .filter_map(|row| Some(tuple(&self.key_of(row)?))),
                );
                sql += &format!(
                    "DELETE FROM {from} WHERE ({}) IN ({});\n",
                    key.join(", "),
                    keys.join(", ")
                );
            }
            missing = without(wanted, now);
        }
        let overriding = if dialect == Dialect::Postgresql {
            "OVERRIDING SYSTEM VALUE "
        } else {
            ""
        };
        for rows in missing.chunks(ROWS_AT_ONCE) {
            let (columns, rows) = (
                self.column_list(dialect),
                Vec::from_iter(rows.iter().map(|row| tuple(row))),
            );
            sql += &format!(
                "INSERT INTO {} ({columns}) {overriding}VALUES {};\n",
                self.quoted,
                rows.join(", ")
            );
        }
        sql
    }
}

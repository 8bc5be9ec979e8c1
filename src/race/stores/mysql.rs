//! A throw-away database on a real MySQL, with an account that has rights to nothing else.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use locklab_models::servers::database::Dialect;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};
use regex::Regex;
use tokio::runtime::{Builder, Runtime};

use super::{Account, Database, GIVE_UP, begins_with, tables_of, texts, words_of};
use crate::advice::import::words::pattern;
use crate::live::database::{WAITS, Wait};
use crate::live::mysql::{Address, broken};
use crate::live::{Error, Kind, within};
use crate::race::data::{Catalog, Row};
use crate::race::proxy::{Protocol, Upstream};

/// What a dump says about its server, and not about its tables.
#[rustfmt::skip]
const SKIPPED: [&str; 9] = [
    "use ", "create database", "create schema", "drop database", "drop schema", "create user", "grant ", "flush ",
    "set @@global",
];

/// It must be able to put back any row that is there, and must not wait long for the application.
const MANAGER: &str = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO', foreign_key_checks = 0, innodb_lock_wait_timeout = 10, \
    lock_wait_timeout = 10, transaction_isolation = 'READ-COMMITTED'";

const CATALOG: &str = "
    SELECT c.table_name, CONCAT('`', REPLACE(c.table_name, '`', '``'), '`'),
           EXISTS (SELECT 1 FROM information_schema.triggers WHERE trigger_schema = DATABASE())
           OR EXISTS (SELECT 1 FROM information_schema.referential_constraints r
                      WHERE r.constraint_schema = DATABASE() AND r.table_name = c.table_name
                        AND CONCAT(delete_rule, update_rule) REGEXP 'CASCADE|SET'),
           column_name, column_key = 'PRI', extra LIKE '%auto_increment%'
    FROM information_schema.columns c JOIN information_schema.tables t USING (table_schema, table_name)
    WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE' AND generation_expression = ''
    ORDER BY c.table_name, ordinal_position;
    SELECT table_name FROM information_schema.views WHERE table_schema = DATABASE();
    SELECT routine_name FROM information_schema.routines WHERE routine_schema = DATABASE();
    SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE() ORDER BY action_order";

pub(super) struct Mysql {
    address: Address,
    account: Account,
    manager: Conn,
    user: Option<Conn>,
    /// Each trigger's name, and the statements that create it.
    triggers: Vec<(String, String)>,
    runtime: Runtime,
}

fn run(runtime: &Runtime, conn: &mut Conn, sql: &str) -> Result<Vec<Vec<Row>>, Error> {
    let cell = |value| match value {
        Value::Bytes(bytes) => Some(bytes),
        _ => None,
    };
    let running = async {
        let (mut result, mut all) = (conn.query_iter(sql).await?, Vec::new());
        while !result.is_empty() {
            let has_rows = !result.columns_ref().is_empty();
            let rows = result
                .map(|row| row.unwrap().into_iter().map(cell).collect())
                .await?;
            all.extend(has_rows.then_some(rows));
        }
        result.drop_result().await.map(|()| all)
    };
    runtime.block_on(within(GIVE_UP, Kind::Mysql, async {
        running.await.map_err(broken)
    }))
}

impl Mysql {
    pub fn create(url: &str, account: &Account) -> Result<Mysql, Error> {
        let (runtime, address) = (
            Builder::new_current_thread().enable_all().build()?,
            Address::parse(url)?,
        );
        let mut mysql = Mysql {
            manager: runtime.block_on(address.connect(None))?,
            account: account.clone(),
            user: None,
            triggers: Vec::new(),
            address,
            runtime,
        };
        // In a grant, `_` would stand for any letter.
        let Account { name, password } = account;
        let pattern = name.replace('_', "\\_");
        mysql.manage(&format!(
            "CREATE DATABASE {name}; USE {name}; {MANAGER};
             CREATE USER {name} IDENTIFIED BY '{password}'; GRANT ALL ON `{pattern}`.* TO {name}"
        ))?;
        // Most drivers log in without TLS only once the server has cached the password.
        mysql.as_user("DO 0")?;
        Ok(mysql)
    }

    fn as_user(&mut self, sql: &str) -> Result<Vec<Vec<Row>>, Error> {
        let Account { name, password } = &self.account;
        let conn = match self.user.take() {
            Some(conn) => conn,
            None => self
                .runtime
                .block_on(self.address.with_login(name, password).connect(Some(name)))?,
        };
        run(&self.runtime, self.user.insert(conn), sql)
    }
}

impl Database for Mysql {
    fn upstream(&self) -> Upstream {
        let (host, port) = self.address.host_and_port();
        let protocol = Protocol::Sql(Dialect::Mysql, self.account.name.clone());
        Upstream {
            host,
            port,
            protocol,
        }
    }

    fn manage(&mut self, sql: &str) -> Result<Vec<Vec<Row>>, Error> {
        run(&self.runtime, &mut self.manager, sql)
    }

    fn set_up(&mut self, statement: &str) -> Result<(), Error> {
        static OF_ITS_SERVER: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?i)DEFINER *= *[^ @]+@(`[^`]*`|'[^']*'|[\w.%]+)"));
        if begins_with(statement, &SKIPPED)
            || statement.len() < 200 && statement.contains("SQL_LOG_BIN")
        {
            return Ok(());
        }
        let statement = match begins_with(statement, &["create", "alter"]) {
            true => OF_ITS_SERVER.replace(statement, ""),
            false => statement.into(),
        };
        self.as_user(&statement).map(drop).map_err(|error| match error.to_string().contains("(1419)") {
            true => Error::Refused(
                "only a server with log_bin_trust_function_creators = 1 lets the application's account create this".to_owned(),
            ),
            false => error,
        })
    }

    fn peek(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        let results = self.as_user(&format!(
            "SET lock_wait_timeout = 1; START TRANSACTION READ ONLY; {sql}; COMMIT"
        ))?;
        Ok(results.into_iter().next().unwrap_or_default())
    }

    fn end_set_up(&mut self) -> Result<(), Error> {
        self.as_user("COMMIT; UNLOCK TABLES")?;
        self.user = None;
        Ok(())
    }

    fn catalog(&mut self) -> Result<Catalog, Error> {
        let found = self.manage(CATALOG)?;
        self.triggers.clear();
        for row in &found[3] {
            let name = Dialect::Mysql.quote(&texts(row)[0]);
            let shown = texts(&self.manage(&format!("SHOW CREATE TRIGGER {name}"))?[0][0]);
            (self.triggers).push((name, format!("SET sql_mode = '{}'; {}", shown[1], shown[2])));
        }
        Ok(Catalog {
            dialect: Dialect::Mysql,
            tables: tables_of(&found[0]),
            views: words_of(&found[1]),
            routines: words_of(&found[2]),
        })
    }

    fn definitions(&mut self) -> Result<String, Error> {
        let mut sql = String::new();
        for row in &self.manage("SHOW FULL TABLES WHERE table_type = 'BASE TABLE'")?[0] {
            let shown = self.manage(&format!(
                "SHOW CREATE TABLE {}",
                Dialect::Mysql.quote(&texts(row)[0])
            ))?;
            sql += &format!("{};\n", texts(&shown[0][0])[1]);
        }
        for (_, definition) in &self.triggers {
            let (_, definition) = definition.split_once("; ").unwrap_or_default();
            sql += &format!("DELIMITER ;;\n{definition};;\nDELIMITER ;\n");
        }
        Ok(sql)
    }

    fn literal(&self, cell: &[u8]) -> String {
        Value::Bytes(cell.to_vec()).as_sql(false)
    }

    fn overwrite(&mut self, writes: &str) -> Result<(), Error> {
        // MySQL cannot turn a trigger off.
        let triggers = self.triggers.clone();
        for (name, _) in &triggers {
            self.manage(&format!("DROP TRIGGER {name}"))?;
        }
        let written = self.manage(&format!("BEGIN; {writes} COMMIT"));
        if written.is_err() {
            self.manage("ROLLBACK")?;
        }
        for (_, definition) in &triggers {
            self.manage(definition)?;
            self.manage(MANAGER)?;
        }
        written.map(drop)
    }

    fn waits(&mut self) -> Result<BTreeSet<Wait>, Error> {
        let sql = format!(
            "SELECT processlist_id, waiter, holder FROM ({WAITS}) AS waits (thread_id, waiter, holder)
             JOIN performance_schema.threads USING (thread_id)
             UNION ALL SELECT processlist_id, 'a session', 'a table' FROM performance_schema.threads
             WHERE processlist_state LIKE 'Waiting for table%lock'"
        );
        let rows = self.manage(&sql)?.concat();
        let wait = |row: Vec<String>| Some((row[0].parse().ok()?, row[1].clone(), row[2].clone()));
        Ok(rows.iter().map(texts).filter_map(wait).collect())
    }
}

impl Drop for Mysql {
    fn drop(&mut self) {
        let name = self.account.name.clone();
        let mut remove = || {
            self.manager = self.runtime.block_on(self.address.connect(None))?;
            let sessions =
                format!("SELECT id FROM information_schema.processlist WHERE user = '{name}'");
            for row in self.manage(&sessions)?.concat() {
                // It fails only if the session has ended by itself.
                let _ = self.manage(&format!("KILL {}", texts(&row)[0]));
            }
            self.manage(&format!(
                "DROP DATABASE IF EXISTS {name}; DROP USER IF EXISTS {name}"
            ))
        };
        if let Err(error) = remove() {
            eprintln!("warning: the database and the user {name} may be left behind: {error}");
        }
    }
}

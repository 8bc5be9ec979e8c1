//! A throw-away database on a real PostgreSQL, with an account that owns nothing else.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures::SinkExt;
use locklab_models::servers::database::Dialect;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::{Account, Database, GIVE_UP, begins_with, tables_of, texts, words_of};
use crate::live::database::Wait;
use crate::live::postgresql::{Address, broken};
use crate::live::{Error, Kind, within};
use crate::race::data::{Catalog, Row};
use crate::race::proxy::{Protocol, Upstream};

/// What a dump says about its server, and not about its tables.
#[rustfmt::skip]
const SKIPPED: [&str; 10] = [
    "grant ", "revoke ", "create database", "drop database", "alter database", "create role", "create user",
    "alter role", "alter default privileges", "comment on",
];

/// The application's own relations.
const OWN: &str = "pg_class t JOIN pg_namespace n ON n.oid = t.relnamespace
    AND n.nspname !~ '^(pg_|information_schema$)'";

pub(super) struct Postgresql {
    address: Address,
    account: Account,
    manager: Client,
    user: Option<Client>,
    runtime: Runtime,
}

fn run(runtime: &Runtime, client: &Client, sql: &str) -> Result<Vec<Vec<Row>>, Error> {
    let asking = async { client.simple_query(sql).await.map_err(broken) };
    let mut results = Vec::<Vec<Row>>::new();
    for message in runtime.block_on(within(GIVE_UP, Kind::Postgresql, asking))? {
        match (message, results.last_mut()) {
            (SimpleQueryMessage::RowDescription(_), _) => results.push(Vec::new()),
            (SimpleQueryMessage::Row(row), Some(rows)) => rows.push(
                (0..row.len())
                    .map(|nth| row.get(nth).map(Vec::from))
                    .collect(),
            ),
            _ => {}
        }
    }
    Ok(results)
}

impl Postgresql {
    pub fn create(url: &str, account: &Account) -> Result<Postgresql, Error> {
        let (runtime, address) = (
            Builder::new_current_thread().enable_all().build()?,
            Address::parse(url)?,
        );
        let manager = runtime.block_on(address.connect(None))?;
        if texts(&run(&runtime, &manager, "SHOW is_superuser")?[0][0]) != ["on"] {
            return Err(Error::Refused(
                "the PostgreSQL account must be a superuser, so that rows can be put back without their triggers".to_owned(),
            ));
        }
        let (Account { name, password }, account) = (account, account.clone());
        let mut postgresql = Postgresql {
            address,
            account,
            manager,
            user: None,
            runtime,
        };
        // By default a deadlock would cost a second. With much less than this, its victim varies.
        postgresql.manage(&format!(
            "CREATE ROLE {name} LOGIN PASSWORD '{password}'; ALTER ROLE {name} SET deadlock_timeout = '20ms'"
        ))?;
        postgresql.manage(&format!(
            "CREATE DATABASE {name} OWNER {name} TEMPLATE template0 ENCODING 'UTF8'"
        ))?;
        postgresql.manager = postgresql
            .runtime
            .block_on(postgresql.address.connect(Some(name)))?;
        postgresql.manage(
            "SET session_replication_role = replica; SET lock_timeout = '10s'; SET synchronous_commit = off",
        )?;
        Ok(postgresql)
    }

    fn user(&mut self) -> Result<(&Runtime, &Client), Error> {
        let Account { name, password } = &self.account;
        let client = match self.user.take() {
            Some(client) => client,
            None => self
                .runtime
                .block_on(self.address.with_login(name, password).connect(Some(name)))?,
        };
        Ok((&self.runtime, self.user.insert(client)))
    }
}

impl Database for Postgresql {
    fn upstream(&self) -> Upstream {
        let (host, port) = self.address.host_and_port();
        let protocol = Protocol::Sql(Dialect::Postgresql, self.account.name.clone());
        Upstream {
            host,
            port,
            protocol,
        }
    }

    fn manage(&mut self, sql: &str) -> Result<Vec<Vec<Row>>, Error> {
        run(&self.runtime, &self.manager, sql)
    }

    fn set_up(&mut self, statement: &str) -> Result<(), Error> {
        let gives_away =
            begins_with(statement, &["alter "]) && statement.to_lowercase().contains(" owner to ");
        if gives_away || begins_with(statement, &SKIPPED) {
            return Ok(());
        }
        let (runtime, client) = self.user()?;
        match statement
            .strip_suffix("\\.")
            .and_then(|copy| copy.split_once('\n'))
        {
            Some((copy, rows)) => {
                let copying = async {
                    let mut sink = std::pin::pin!(client.copy_in(copy).await?);
                    sink.send(Bytes::from(rows.to_owned())).await?;
                    sink.finish().await
                };
                runtime.block_on(copying).map(drop).map_err(broken)
            }
            None => run(runtime, client, statement).map(drop),
        }
    }

    fn peek(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        let (runtime, client) = self.user()?;
        let results = run(
            runtime,
            client,
            &format!("SET TRANSACTION READ ONLY; SET LOCAL lock_timeout = '20ms'; {sql}"),
        )?;
        Ok(results.into_iter().next().unwrap_or_default())
    }

    fn end_set_up(&mut self) -> Result<(), Error> {
        self.set_up("COMMIT")?;
        self.user = None;
        Ok(())
    }

    fn catalog(&mut self) -> Result<Catalog, Error> {
        let found = self.manage(&format!(
            "SELECT replace(t.oid::regclass::text, '\"', ''), t.oid::regclass,
                    (EXISTS (SELECT FROM pg_trigger WHERE NOT tgisinternal) OR t.relhasrules OR t.relispartition
                     OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = t.oid)
                     OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = t.oid AND contype = 'f'
                                AND confdeltype::text || confupdtype::text ~ '[cnd]'))::int,
                    attname,
                    EXISTS (SELECT FROM pg_index WHERE indrelid = t.oid AND indisprimary AND attnum = ANY (indkey))::int,
                    (attidentity <> '' OR coalesce(pg_get_expr(adbin, adrelid), '') ~ 'nextval')::int
             FROM {OWN} JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
             LEFT JOIN pg_attrdef ON adrelid = t.oid AND adnum = attnum
             WHERE t.relkind = 'r' ORDER BY 1, attnum;
             SELECT relname FROM {OWN} WHERE t.relkind IN ('v', 'p');
             SELECT proname FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
             WHERE n.nspname !~ '^(pg_|information_schema$)' AND provolatile <> 'i'
               AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = p.oid AND deptype = 'e')"
        ))?;
        Ok(Catalog {
            dialect: Dialect::Postgresql,
            tables: tables_of(&found[0]),
            views: words_of(&found[1]),
            routines: words_of(&found[2]),
        })
    }

    fn definitions(&mut self) -> Result<String, Error> {
        let found = self.manage(&format!(
            "SELECT format('CREATE TYPE %s AS ENUM (%s)', enumtypid::regtype,
                           string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))
             FROM pg_enum GROUP BY enumtypid;
             SELECT format('CREATE SEQUENCE %s INCREMENT BY %s', seqrelid::regclass, seqincrement) FROM pg_sequence
             WHERE NOT EXISTS (SELECT FROM pg_depend WHERE objid = seqrelid AND deptype = 'i');
             SELECT format('CREATE TABLE %s (%s)', t.oid::regclass, string_agg(concat_ws(' ',
                        quote_ident(attname), format_type(atttypid, atttypmod),
                        CASE WHEN attidentity <> '' THEN 'GENERATED BY DEFAULT AS IDENTITY'
                             WHEN attgenerated <> '' THEN 'GENERATED ALWAYS AS (' || pg_get_expr(adbin, adrelid) || ') STORED'
                             ELSE 'DEFAULT ' || pg_get_expr(adbin, adrelid) END,
                        CASE WHEN attnotnull THEN 'NOT NULL' END), ', ' ORDER BY attnum))
             FROM {OWN} JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped
             LEFT JOIN pg_attrdef ON adrelid = t.oid AND adnum = attnum WHERE t.relkind = 'r' GROUP BY t.oid;
             SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', t.oid::regclass, conname, pg_get_constraintdef(c.oid))
             FROM {OWN} JOIN pg_constraint c ON conrelid = t.oid AND contype NOT IN ('n', 't') ORDER BY contype = 'f';
             SELECT pg_get_indexdef(indexrelid) FROM {OWN} JOIN pg_index ON indrelid = t.oid
             WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype <> 'f');
             SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal"
        ))?;
        Ok(found
            .concat()
            .iter()
            .map(|row| format!("{};\n", texts(row)[0]))
            .collect())
    }

    fn literal(&self, cell: &[u8]) -> String {
        format!("'{}'", String::from_utf8_lossy(cell).replace('\'', "''"))
    }

    fn overwrite(&mut self, writes: &str) -> Result<(), Error> {
        self.manage(writes).map(drop)
    }

    fn waits(&mut self) -> Result<BTreeSet<Wait>, Error> {
        let rows = self.manage(
            "SELECT pid, unnest(pg_blocking_pids(pid) || pg_safe_snapshot_blocking_pids(pid))
             FROM pg_stat_activity WHERE datname = current_database() AND state = 'active'",
        )?;
        let wait = |row: Vec<String>| Some((row[0].parse().ok()?, row[0].clone(), row[1].clone()));
        Ok(rows.concat().iter().map(texts).filter_map(wait).collect())
    }
}

impl Drop for Postgresql {
    fn drop(&mut self) {
        let name = self.account.name.clone();
        let mut remove = || {
            self.manager = self.runtime.block_on(self.address.connect(None))?;
            self.manage(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"))?;
            self.manage(&format!("DROP ROLE IF EXISTS {name}"))
        };
        if let Err(error) = remove() {
            eprintln!("warning: the database and the role {name} may be left behind: {error}");
        }
    }
}

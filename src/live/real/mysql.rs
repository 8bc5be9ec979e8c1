//! One connection to a real MySQL, with replies in the model's terms.

use locklab_models::servers::mysql::{DateTime, Double, ErrorCode, Mysql, Reply, Row, Time, Value};
use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder};

use super::{Error, Kind, promptly};

/// The defaults of MySQL 8.4, which the model follows, whatever this server was configured with.
const SESSION: &str = "SET NAMES utf8mb4 COLLATE utf8mb4_0900_ai_ci, autocommit = 1, \
    transaction_isolation = 'REPEATABLE-READ', innodb_lock_wait_timeout = 50, time_zone = '+00:00', \
    default_storage_engine = InnoDB, auto_increment_increment = 1, auto_increment_offset = 1, \
    sql_mode = 'ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,\
    ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION'";

/// Where a MySQL is. It has no `Debug`, because it holds the password.
#[derive(Clone)]
pub(crate) struct Address(Opts);

impl Address {
    pub fn parse(url: &str) -> Result<Address, Error> {
        Opts::from_url(url)
            .map(Address)
            .or(Err(Error::BadUrl(Kind::Mysql)))
    }

    /// The same server, under another account.
    pub fn with_login(&self, user: &str, password: &str) -> Address {
        let options = OptsBuilder::from_opts(self.0.clone()).user(Some(user));
        Address(options.pass(Some(password)).into())
    }

    pub fn host_and_port(&self) -> (String, u16) {
        (self.0.ip_or_hostname().to_owned(), self.0.tcp_port())
    }

    /// A database that the URL names is never entered.
    pub async fn connect(&self, database: Option<&str>) -> Result<Conn, Error> {
        let options = (OptsBuilder::from_opts(self.0.clone()).db_name(database))
            .prefer_socket(false)
            .client_found_rows(false)
            .init(vec![SESSION]);
        let opening = async { Conn::new(options).await.map_err(broken) };
        let opened = promptly(Kind::Mysql, opening).await;
        opened.map_err(|error| error.at(self.0.ip_or_hostname(), self.0.tcp_port()))
    }
}

pub(crate) fn broken(error: mysql_async::Error) -> Error {
    // The outer layers only repeat the innermost.
    let mut cause: &dyn std::error::Error = &error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    Error::Server(Kind::Mysql, cause.to_string())
}

/// An error of the server's is a reply; only a broken connection is an `Err`.
pub(super) async fn execute(conn: &mut Conn, sql: &str) -> Result<Reply, Error> {
    let running = async {
        let result = conn.query_iter(sql).await?;
        if result.columns_ref().is_empty() {
            let changed = result.affected_rows();
            let matched = matched(sql, changed, &result.info());
            let generated_key = result.last_insert_id().map(u64::cast_signed);
            return Ok(Reply::Done {
                changed,
                matched,
                generated_key,
            });
        }
        let rows = result.collect_and_drop().await?;
        Ok(Reply::Rows(rows.iter().map(row).collect()))
    };
    match running.await {
        Err(mysql_async::Error::Server(error)) => Ok(Reply::Error(ErrorCode(error.code.into()))),
        other => other.map_err(broken),
    }
}

/// What JDBC would return, from a summary such as `Rows matched: 1  Changed: 0  Warnings: 0`.
fn matched(sql: &str, changed: u64, summary: &str) -> u64 {
    let figures: Vec<u64> = summary
        .split(' ')
        .filter_map(|word| word.parse().ok())
        .collect();
    let is_upsert = || {
        let words: Vec<_> = sql.split_whitespace().collect();
        (words.windows(3)).any(|three| three.join(" ").eq_ignore_ascii_case("DUPLICATE KEY UPDATE"))
    };
    match figures[..] {
        [matched, ..] if summary.starts_with("Rows matched") => matched,
        [records, updated, ..] if is_upsert() => records + updated,
        [] if is_upsert() => changed.max(1),
        _ => changed,
    }
}

fn row(row: &mysql_async::Row) -> Row {
    let cells = row.columns_ref().iter().enumerate();
    let values = cells.map(|(at, column)| match row.as_ref(at) {
        Some(mysql_async::Value::Bytes(bytes)) => value(
            &Mysql::script_text(bytes),
            column.column_type(),
            column.decimals(),
        ),
        _ => Value::Null,
    });
    values.collect()
}

fn value(text: &str, kind: ColumnType, places: u8) -> Value {
    use ColumnType::*;
    const NO_FIXED_PLACES: u8 = 31;
    let decimal = || text.parse().ok().map(Value::Decimal);
    let typed = match kind {
        MYSQL_TYPE_NEWDECIMAL => decimal(),
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE if places < NO_FIXED_PLACES => decimal(),
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => {
            text.parse().ok().and_then(Double::new).map(Value::Double)
        }
        MYSQL_TYPE_TIME => Time::parse(text).map(Value::Time),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_DATE => {
            DateTime::parse(text).map(Value::DateTime)
        }
        _ if kind.is_numeric_type() => text.parse().ok().map(Value::Int).or_else(decimal),
        _ => None,
    };
    typed.unwrap_or_else(|| text.into())
}

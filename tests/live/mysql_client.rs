//! A plain blocking connection to MySQL, and answers in a form that the model's can be set against.

use locklab_models::servers::mysql::{Mysql, Reply};
use mysql_async::prelude::Queryable;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Answer {
    Changed(u64),
    /// Each value as the server prints it.
    Rows(Vec<Vec<Option<String>>>),
    Error(u32),
}

impl Answer {
    pub fn of(reply: &Reply) -> Answer {
        match reply {
            Reply::Done { changed, .. } => Answer::Changed(*changed),
            Reply::Error(code) => Answer::Error(code.0),
            Reply::Rows(rows) => Answer::Rows(
                rows.iter()
                    .map(|row| {
                        row.iter()
                            .map(|value| value.to_text().map(String::from))
                            .collect()
                    })
                    .collect(),
            ),
        }
    }

    pub fn unordered(mut self) -> Answer {
        if let Answer::Rows(rows) = &mut self {
            rows.sort();
        }
        self
    }
}

pub struct Client(tokio::runtime::Runtime, mysql_async::Conn);

impl Client {
    pub fn open(database: &str) -> Client {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let options = mysql_async::Opts::from_url(&crate::url("LOCKLAB_MYSQL")).unwrap();
        let options = mysql_async::OptsBuilder::from_opts(options)
            .prefer_socket(false)
            .db_name(Some(database))
            .setup(vec![
                "SET NAMES utf8mb4 COLLATE utf8mb4_0900_ai_ci, time_zone = '+00:00'",
            ]);
        let conn = runtime.block_on(mysql_async::Conn::new(options)).unwrap();
        Client(runtime, conn)
    }

    /// Forgets all that the session has set.
    pub fn reset(&mut self) {
        assert!(self.0.block_on(self.1.reset()).unwrap());
    }

    pub fn run(&mut self, sql: &str) -> Answer {
        let text = |value| match value {
            mysql_async::Value::Bytes(bytes) => Some(Mysql::script_text(&bytes)),
            _ => None,
        };
        let answer = self.0.block_on(async {
            let result = self.1.query_iter(sql).await?;
            if result.columns_ref().is_empty() {
                return Ok(Answer::Changed(result.affected_rows()));
            }
            let rows: Vec<mysql_async::Row> = result.collect_and_drop().await?;
            Ok(Answer::Rows(
                rows.into_iter()
                    .map(|row| row.unwrap().into_iter().map(text).collect())
                    .collect(),
            ))
        });
        match answer {
            Err(mysql_async::Error::Server(error)) => Answer::Error(error.code.into()),
            other => other.unwrap_or_else(|error| panic!("{sql}: {error}")),
        }
    }

    /// Of the last statement.
    pub fn has_warnings(&self) -> bool {
        self.1.get_warnings() > 0
    }

    pub fn must(&mut self, sql: &str) {
        let answer = self.run(sql);
        assert!(!matches!(answer, Answer::Error(_)), "{sql}: {answer:?}");
    }
}

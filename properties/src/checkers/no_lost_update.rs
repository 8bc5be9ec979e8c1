//! At the end, the stored count equals the committed rows.

use std::hash::{Hash, Hasher};

use locklab_models::promise::Counter;
use locklab_models::servers::mysql::{self, Query, Statement};
use locklab_models::servers::redis::{self, Redis, command};
use locklab_models::{MYSQL, REDIS};

use crate::{Breach, Checker, Scene, Topic};

#[derive(Clone)]
pub(crate) struct NoLostUpdate {
    stored: Counter,
    rows: Statement,
}

impl NoLostUpdate {
    pub fn new(stored: Counter, rows: Statement) -> NoLostUpdate {
        NoLostUpdate { stored, rows }
    }
}

/// It keeps no state.
impl Hash for NoLostUpdate {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

fn from_mysql(scene: &Scene<'_>, statement: Statement) -> Option<i64> {
    match scene.view.peek(MYSQL, &Query::new(statement, []))? {
        mysql::Reply::Rows(rows) => rows.first()?.first()?.as_int(),
        _ => None,
    }
}

fn from_redis(scene: &Scene<'_>, key: &str) -> Option<i64> {
    match scene
        .view
        .peek(scene.stack.server::<Redis>(REDIS)?, &command!["GET", key])?
    {
        redis::Reply::Nil => Some(0),
        redis::Reply::Text(text) => text.parse().ok(),
        _ => None,
    }
}

impl Checker for NoLostUpdate {
    fn heeds(&self) -> &'static [Topic] {
        &[]
    }

    fn needs_all_requests(&self) -> bool {
        false
    }

    fn finish(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        let stored = match self.stored {
            Counter::Sql(statement) => from_mysql(scene, statement),
            Counter::RedisKey(key) => from_redis(scene, key),
        };
        match (stored, from_mysql(scene, self.rows)) {
            (Some(stored), Some(rows)) if stored == rows => Ok(()),
            (Some(stored), Some(rows)) => Err(Breach(format!(
                "the stored count is {stored}, but the rows number {rows}"
            ))),
            _ => Err(Breach(
                "the count is missing, or is not an integer".to_owned(),
            )),
        }
    }
}

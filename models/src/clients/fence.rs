//! Fencing: the database keeps the highest token that it has seen for a key, and refuses writes
//! that come with a lower one. The check locks that row until the commit, so it cannot go stale.

use smol_str::SmolStr;

use crate::app::App;
use crate::error::{Error, Result};
use crate::lock::Fencing;
use crate::servers::database::Dialect;
use crate::sql;

pub(crate) const FENCE_TABLE: &str =
    "CREATE TABLE fence (name VARCHAR(255) PRIMARY KEY, token BIGINT NOT NULL)";

#[derive(Clone)]
pub(super) struct Fence {
    key: SmolStr,
    token: i64,
    fencing: Fencing,
}

impl App {
    pub(crate) async fn raise_fence(
        &self,
        key: &SmolStr,
        token: i64,
        fencing: Fencing,
    ) -> Result<()> {
        let key = key.clone();
        let fence = Fence {
            key,
            token,
            fencing,
        };
        self.thread.fences.borrow_mut().push(fence.clone());
        self.thread.with_transaction(|open| open.fenced = false);
        match fencing {
            Fencing::BeforeTheRead => self.stamp(&fence).await,
            // Until the write, the database does not know that an older holder is out of date.
            Fencing::WithTheWriteOnly => Ok(()),
        }
    }

    pub(crate) fn lower_fence(&self, key: &SmolStr) {
        let mut fences = self.thread.fences.borrow_mut();
        if let Some(last) = fences.iter().rposition(|fence| fence.key == *key) {
            fences.remove(last);
        }
    }

    async fn stamp(&self, Fence { key, token, .. }: &Fence) -> Result<()> {
        let stamp = match self.stack().database {
            Dialect::Mysql => sql!(
                "INSERT INTO fence VALUES (?, ?) ON DUPLICATE KEY UPDATE token = GREATEST(token, ?)"
            ),
            Dialect::Postgresql => sql!(
                Postgresql,
                "INSERT INTO fence VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET token = GREATEST(fence.token, ?)"
            ),
        };
        let params = [key.clone().into(), (*token).into(), (*token).into()];
        self.sql(stamp, params).await.map(drop)
    }

    pub(super) async fn check_fences(&self) -> Result<()> {
        let fences = self.thread.fences.borrow().clone();
        if fences.is_empty() || self.thread.with_transaction(|open| open.fenced) == Some(true) {
            return Ok(());
        }
        for fence in &fences {
            if fence.fencing == Fencing::WithTheWriteOnly {
                self.stamp(fence).await?;
            }
            let check = sql!("UPDATE fence SET token = token WHERE name = ? AND token = ?");
            let reply = self
                .sql(check, [fence.key.clone().into(), fence.token.into()])
                .await?;
            if reply.count() == 0 {
                return Err(Error::StaleToken);
            }
        }
        self.thread.with_transaction(|open| open.fenced = true);
        Ok(())
    }
}

//! `duplicate-join`: a member joins again and again, and must end with one live row.

use smol_str::format_smolstr;

use super::defence::{Defence, Defender};
use crate::promise::{LiveRows, Promise};
use crate::servers::mysql::ErrorCode;
use crate::{App, Error, Plan, PlanError, Refusal, Result, Workload, settings, sql};

/// What the table's unique key has beside the group and the member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UniqueKey {
    /// NULL in every live row, and a key with a NULL in it is never a duplicate.
    DeletedAt,
    /// So the row of a member who has left blocks their return.
    Nothing,
    /// 1 in a live row, and NULL once it is deleted.
    ActiveFlag,
}

/// See the module's description.
pub struct DuplicateJoin {
    members: i64,
    defender: Defender,
}

impl DuplicateJoin {
    pub fn plan(
        plan: &mut Plan<'_>,
        defence: Defence,
        key: UniqueKey,
    ) -> Result<DuplicateJoin, PlanError> {
        plan.requests(100)?;
        let members = plan.settings.get(&settings::MEMBERS, "1")?.into();
        let last_part = match key {
            UniqueKey::DeletedAt => ", deleted_at",
            UniqueKey::Nothing => "",
            UniqueKey::ActiveFlag => ", active",
        };
        plan.setup("CREATE TABLE crew (id BIGINT PRIMARY KEY)");
        plan.setup(format!(
            "CREATE TABLE crew_member (id BIGINT AUTO_INCREMENT PRIMARY KEY, crew_id BIGINT NOT NULL, \
             member_id BIGINT NOT NULL, deleted_at BIGINT NULL, active INT NULL DEFAULT 1, \
             UNIQUE KEY uk_member (crew_id, member_id{last_part}))"
        ));
        plan.setup("INSERT INTO crew VALUES (7)");
        plan.sometimes(
            "member 1 has joined and left once before",
            "INSERT INTO crew_member (crew_id, member_id, deleted_at, active) VALUES (7, 1, 1700000000, NULL)",
        );
        let rows = LiveRows {
            deleted: Some("deleted_at"),
            ..LiveRows::new("crew_member", "member_id")
        };
        plan.promise(Promise::Uniqueness {
            rows: rows.clone(),
            repeats: true,
        });
        plan.promise(Promise::Rejoin { rows });
        let defender = Defender::plan(plan, defence, "5s", "10s")?;
        Ok(DuplicateJoin { members, defender })
    }

    async fn join(&self, app: &App, member: i64) -> Result<()> {
        if self.defender.defence == Defence::ForUpdate {
            app.execute(sql!("SELECT id FROM crew WHERE id = 7 FOR UPDATE"), [])
                .await?;
        }
        let live = sql!(
            "SELECT COUNT(*) FROM crew_member WHERE crew_id = 7 AND member_id = ? AND deleted_at IS NULL"
        );
        if app.read_one(live, [member.into()]).await? != [0] {
            return Err(Refusal::Duplicate.into());
        }
        app.work().await?;
        let insert = sql!("INSERT INTO crew_member (crew_id, member_id) VALUES (7, ?)");
        match app.write(insert, [member.into()]).await {
            Err(Error::Sql(ErrorCode::DUPLICATE_KEY)) => Err(Refusal::Duplicate.into()),
            inserted => inserted.map(drop),
        }
    }
}

impl Workload for DuplicateJoin {
    async fn serve(&self, app: &App) -> Result<()> {
        let member = (app.number() - 1) % self.members + 1;
        app.asks(member, 7);
        let key = format_smolstr!("join:7:{member}");
        self.defender
            .run(app, key, async || self.join(app, member).await)
            .await
    }
}

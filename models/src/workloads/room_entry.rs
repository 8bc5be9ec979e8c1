//! `room-entry`: under a user lock, leave any room; then, under a room lock, count and enter.

use locklab_sim::Span;
use smol_str::format_smolstr;

use crate::promise::{LiveRows, Promise};
use crate::settings::Size;
use crate::{App, Guard, Plan, PlanError, Refusal, Result, Workload, settings, sql};

/// See the module's description.
pub struct RoomEntry {
    rooms: usize,
    capacity: i64,
    /// Whether the user lock is kept until the room has been entered.
    nested: bool,
    stay: Option<Span>,
    guard: Guard,
}

impl RoomEntry {
    pub fn plan(plan: &mut Plan<'_>) -> Result<RoomEntry, PlanError> {
        plan.requests(100)?;
        plan.work()?;
        plan.isolation()?;
        let seats = plan.settings.size(&settings::CAPACITY, 8, Size::Room)?;
        plan.setup(
            "CREATE TABLE room_user (id BIGINT PRIMARY KEY, room_id BIGINT NOT NULL, \
             user_id BIGINT NOT NULL, KEY ix_room (room_id), KEY ix_user (user_id))",
        );
        plan.promise(Promise::Capacity {
            rows: LiveRows::new("room_user", "room_id"),
            seats,
        });
        plan.promise(Promise::Uniqueness {
            rows: LiveRows::new("room_user", "user_id"),
            repeats: true,
        });
        Ok(RoomEntry {
            rooms: plan.settings.size(&settings::ROOMS, 6, Size::Room)? as usize,
            capacity: seats.into(),
            nested: plan.settings.get(&settings::NESTED, "false")?,
            stay: plan.settings.optional(&settings::STAY)?,
            guard: plan.guard("1500ms", "1s")?,
        })
    }

    async fn enter(&self, app: &App, user: i64, room: i64) -> Result<()> {
        let [inside] = app
            .read_one(
                sql!("SELECT COUNT(*) FROM room_user WHERE room_id = ?"),
                [room.into()],
            )
            .await?;
        if inside >= self.capacity {
            return Err(Refusal::Full.into());
        }
        app.work().await?;
        let insert = sql!("INSERT INTO room_user (id, room_id, user_id) VALUES (?, ?, ?)");
        app.write(insert, [app.number().into(), room.into(), user.into()])
            .await
            .map(drop)
    }
}

async fn leave_any_room(app: &App, user: i64) -> Result<()> {
    match app
        .read(
            sql!("SELECT id FROM room_user WHERE user_id = ?"),
            [user.into()],
        )
        .await?
    {
        Some([row]) => app
            .write(sql!("DELETE FROM room_user WHERE id = ?"), [row.into()])
            .await
            .map(drop),
        None => Ok(()),
    }
}

async fn leave_after(app: App, stay: Span) {
    let host = app.host();
    if host.sleep(host.within("stay", stay)).await.is_ok() {
        let _stays_if_it_fails = app
            .sql(
                sql!("DELETE FROM room_user WHERE id = ?"),
                [app.number().into()],
            )
            .await;
    }
}

impl Workload for RoomEntry {
    async fn serve(&self, app: &App) -> Result<()> {
        let (host, guard) = (app.host(), &self.guard);
        let second_tab = app.number() % 2 == 0 && host.random("second tab", 2) == 1;
        let user = app.number() - i64::from(second_tab);
        let room = host.random("room", self.rooms) as i64 + 1;
        app.asks(user, room);

        let user_key = format_smolstr!("user:{user}");
        let leave = async || leave_any_room(app, user).await;
        let enter = async || {
            guard
                .run(app, format_smolstr!("room:{room}"), async || {
                    self.enter(app, user, room).await
                })
                .await
        };
        if self.nested {
            guard.run_then(app, user_key, leave, enter).await?;
        } else {
            guard.run(app, user_key, leave).await?;
            enter().await?;
        }
        if let Some(stay) = self.stay {
            host.spawn(leave_after(app.fork(), stay));
        }
        Ok(())
    }
}

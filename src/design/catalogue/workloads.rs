//! One entry for each workload: its file, its own settings, and its promises.

use locklab_models::promise::{Counter, Invariant, LiveRows, Promise, When};
use locklab_models::servers::mysql::Statement;
use locklab_models::settings::{self, Size};
use locklab_models::{PlanError, sql};

use super::draft::{Draft, WorkloadEntry};
use super::strategies::{OF_DUPLICATE_JOIN, OF_FIRST_COME, OF_LIKES, OF_STOCK_TRANSFER};
use crate::design::scenario::rewrite::parse;
use crate::design::scenario::syntax::Scalar;

/// All built-in workloads.
pub const WORKLOADS: &[WorkloadEntry] = &[
    WorkloadEntry {
        name: "first-come",
        about: "45 members join a group of 20: read the count, refuse if full, insert, write count + 1",
        small: &[("requests", "4"), ("capacity", "1")],
        own: OF_FIRST_COME,
        text: include_str!("first-come.toml"),
        prepare: first_come,
        asks: Some((":n", "23")),
    },
    WorkloadEntry {
        name: "duplicate-join",
        about: "One member joins 100 times: look for a live row, then insert; the unique key has a NULL column",
        small: &[("requests", "4")],
        own: OF_DUPLICATE_JOIN,
        text: include_str!("duplicate-join.toml"),
        prepare: duplicate_join,
        asks: Some((":member", "7")),
    },
    WorkloadEntry {
        name: "likes",
        about: "100 clicks, some of them repeats, like a post: check, insert a like, write count + 1",
        small: &[("requests", "4")],
        own: OF_LIKES,
        text: include_str!("likes.toml"),
        prepare: likes,
        asks: Some((":user", "1")),
    },
    WorkloadEntry {
        name: "room-entry",
        about: "100 entries to 6 rooms of 8: leave any room under a user lock, then enter under a room lock",
        small: &[("requests", "4"), ("rooms", "1"), ("capacity", "1")],
        own: &[],
        text: include_str!("room-entry.toml"),
        prepare: room_entry,
        asks: Some((":user", ":room")),
    },
    WorkloadEntry {
        name: "stock-transfer",
        about: "4 items are allocated to a transfer while 2 requests cancel it if nothing is allocated yet",
        small: &[("items", "2"), ("cancels", "1")],
        own: OF_STOCK_TRANSFER,
        text: include_str!("stock-transfer.toml"),
        prepare: stock_transfer,
        asks: None,
    },
];

fn first_come(draft: &mut Draft<'_, '_>) -> Result<(), PlanError> {
    draft.read_requests()?;
    let seats = draft.read_param(&settings::CAPACITY)?;
    let members = |by| LiveRows::new("group_member", by);
    draft.promises = vec![
        Promise::Capacity {
            rows: members("group_id"),
            seats,
        },
        Promise::Uniqueness {
            rows: members("member_id"),
            repeats: false,
        },
        Promise::NoLostUpdate {
            stored: Counter::Sql(sql!("SELECT member_count FROM study_group WHERE id = 23")),
            rows: sql!("SELECT COUNT(*) FROM group_member"),
        },
        Promise::NoEmptySeat {
            rows: members("group_id"),
            seats,
        },
        Promise::FirstComeOrder,
    ];
    Ok(())
}

fn duplicate_join(draft: &mut Draft<'_, '_>) -> Result<(), PlanError> {
    draft.read_requests()?;
    draft.read_param(&settings::MEMBERS)?;
    draft.plan.sometimes(
        "member 1 has joined and left once before",
        "INSERT INTO crew_member (crew_id, member_id, deleted_at, active) VALUES (7, 1, 1700000000, NULL)",
    );
    let rows = LiveRows {
        deleted: Some("deleted_at"),
        ..LiveRows::new("crew_member", "member_id")
    };
    draft.promises = vec![
        Promise::Uniqueness {
            rows: rows.clone(),
            repeats: true,
        },
        Promise::Rejoin { rows },
    ];
    Ok(())
}

fn likes(draft: &mut Draft<'_, '_>) -> Result<(), PlanError> {
    draft.promises = vec![
        Promise::Uniqueness {
            rows: LiveRows::new("post_like", "user_id"),
            repeats: true,
        },
        Promise::NoLostUpdate {
            stored: Counter::Sql(sql!("SELECT like_count FROM post WHERE id = 1")),
            rows: sql!("SELECT COUNT(*) FROM post_like"),
        },
    ];
    draft.read_requests()
}

fn room_entry(draft: &mut Draft<'_, '_>) -> Result<(), PlanError> {
    draft.read_requests()?;
    let (given, seats) = (draft.plan.settings, draft.read_param(&settings::CAPACITY)?);
    let (_, rooms) = draft.file.request[0]
        .with
        .iter_mut()
        .find(|(name, _)| ***name == "room")
        .expect("a room is drawn");
    let count = given.size(&settings::ROOMS, rooms.len() as u32, Size::Room)?;
    **rooms = (1..=count.into()).map(Scalar::Whole).collect();
    let steps = draft.steps();
    if given.get(&settings::NESTED, "false")? {
        let of_the_user = steps
            .iter()
            .position(|step| step.unlock.is_some())
            .expect("the user is unlocked");
        steps[of_the_user..].rotate_left(1);
    }
    if given.optional(&settings::STAY)?.is_some() {
        let stay = given.in_effect()[settings::STAY.name].trim().to_owned();
        steps.extend(parse(&format!("{{ async = [{{ work = {stay:?} }}, {{ sql = 'DELETE FROM room_user WHERE id = :n' }}] }}")));
    }
    draft.promises = vec![
        Promise::Capacity {
            rows: LiveRows::new("room_user", "room_id"),
            seats,
        },
        Promise::Uniqueness {
            rows: LiveRows::new("room_user", "user_id"),
            repeats: true,
        },
    ];
    Ok(())
}

fn stock_transfer(draft: &mut Draft<'_, '_>) -> Result<(), PlanError> {
    let items = draft.read_count(0, &settings::ITEMS)?;
    draft.read_count(1, &settings::CANCELS)?;
    let (cancelled, allocated) = (
        "(SELECT cancelled FROM transfer WHERE id = 1)",
        "(SELECT COUNT(*) FROM allocation)",
    );
    let rules = [
        (
            "allocated-xor-cancelled",
            format!("{cancelled} = 0 OR {allocated} = 0"),
            When::AfterEveryCommit,
            "the transfer is cancelled, yet stock is allocated to it",
        ),
        (
            "batch-completes",
            format!("{cancelled} = 1 OR {allocated} = {items}"),
            When::AtAnUnharmedEnd,
            "the transfer ends neither wholly allocated nor cancelled",
        ),
    ];
    for (name, text, when, meaning) in rules {
        let invariant = Invariant::new(name, Statement::expression(&text)?, when);
        draft.promises.push(Promise::Invariant(Invariant {
            meaning: Some(meaning),
            ..invariant
        }));
    }
    Ok(())
}

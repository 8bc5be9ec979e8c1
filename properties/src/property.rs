//! Properties by name, and which of them apply to a design.

use std::sync::Arc;

use locklab_models::notes::Hazard;
use locklab_models::promise::{Input, Promise, When};
use locklab_models::{Blueprint, PlanError};
use locklab_sim::Setup;

use crate::checker::Checker;
use crate::checkers::*;
use crate::monitor::AnyChecker;
use crate::serial::{Reference, Serial};

/// Whether a property decides the verdict unasked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Its violation makes the design's verdict violated.
    Deciding,
    /// Always counted and shown; it decides only when it is named.
    Hazard,
}

/// What a checker must be told beyond the clients' notes. Real servers do not tell everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// Any engine can judge it.
    Nothing,
    /// Commits, and reads of committed data.
    Data,
    /// As `Data`, and the moments at which all work has come to rest.
    Rest,
    /// Who holds each entry.
    Custody,
}

/// What a property's story is about, and so what it leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focus {
    /// What is committed. Locks matter only as they let requests in.
    Data,
    /// Who has a lock. The work matters only as it takes time.
    Locks,
    /// As `Locks`, with the subscriptions and their messages.
    Wakeups,
    /// Who waits for whom.
    Waits,
    /// It may be anything, as for a user's own property.
    Anything,
}

/// A named checker.
#[derive(Clone)]
pub struct Property {
    /// As `--property` takes it.
    pub name: String,
    /// Whether it counts toward the verdict.
    pub role: Role,
    /// What an engine must show for it to be judged.
    pub needs: Needs,
    /// Completes "no run had ...".
    pub witness: &'static str,
    /// What its story is about.
    pub focus: Focus,
    /// A word or two for its violation, such as `overfull`.
    pub symptom: String,
    /// Whether it has held only if it can be broken once the design's protection is taken away.
    pub needs_proof_of_risk: bool,
    /// Whether it decides, though a hazard, if it breaks with no fault.
    pub decides_without_faults: bool,
    /// Whether it can matter to it that a request waited for a lock, and did not just arrive later.
    pub minds_waits: bool,
    pub(crate) checker: Arc<dyn AnyChecker>,
    /// Set if it compares a run with one-by-one orders.
    pub(crate) serial: Option<Arc<Serial>>,
}

/// The name of the property that needs no invariant.
pub const ONE_AT_A_TIME: &str = "one-at-a-time";
/// The name of the hazard that a request fails only because of a race.
pub const NO_RACE_ERROR: &str = "no-race-error";
/// The name of the hazard that leaves [`ONE_AT_A_TIME`] undecided.
pub const NO_UNUSED_STALE_READ: &str = "no-unused-stale-read";

/// The built-in properties that turn on who waited, or on who gave up.
const OF_WAITS: [&str; 7] = [
    ONE_AT_A_TIME,
    NO_RACE_ERROR,
    NO_UNUSED_STALE_READ,
    "no-lock-timeout",
    "no-lost-wakeup",
    "no-empty-seat",
    "first-come-order",
];

const OVERLAP: &str = "two requests under way at once, or a fault";

/// The built-in properties, each with its role, what breaks it, its story's focus and its symptom.
#[rustfmt::skip]
pub const DESCRIPTIONS: &[(&str, Role, &str, Focus, &str)] = &[
    ("capacity", Role::Deciding, "A group or room has more live rows than seats", Focus::Data, "overfull"),
    ("uniqueness", Role::Deciding, "A user has two live rows", Focus::Data, "two rows"),
    ("no-lost-update", Role::Deciding, "At the end, the stored count differs from the committed rows", Focus::Data, "lost update"),
    ("rejoin", Role::Deciding, "A member who has left, and has no live row, is refused", Focus::Data, "cannot rejoin"),
    ("allocated-xor-cancelled", Role::Deciding, "A transfer is cancelled and has stock allocated", Focus::Data, "both at once"),
    ("batch-completes", Role::Deciding, "No fault ended a request, yet a transfer ends neither wholly allocated nor cancelled", Focus::Data, "half done"),
    ("mutual-exclusion", Role::Deciding, "More live requests believe that they hold a lock than it admits at once (a hazard for fenced locks)", Focus::Locks, "two holders"),
    ("no-lost-ack", Role::Deciding, "A request was told that it succeeded, and its write was never committed", Focus::Anything, "lost write"),
    ("no-leaked-lock", Role::Deciding, "After healing and every TTL, a lock is still held", Focus::Locks, "lock leaks"),
    ("progress", Role::Deciding, "After healing, a request never ends", Focus::Waits, "hangs"),
    (ONE_AT_A_TIME, Role::Hazard, "A run ends as no one-by-one order of its requests would (it decides for a file with no invariant)", Focus::Data, "no such order"),
    (NO_RACE_ERROR, Role::Hazard, "With no fault, a request fails of an error that no one-by-one order gives", Focus::Data, "loser fails"),
    (NO_UNUSED_STALE_READ, Role::Hazard, "A read that no step uses gives what no one-by-one order would (it leaves one-at-a-time undecided)", Focus::Data, "stale read"),
    ("no-deadlock", Role::Hazard, "A request meets a database deadlock", Focus::Waits, "deadlock"),
    ("no-lock-timeout", Role::Hazard, "A request gives up on a lock", Focus::Waits, "lock time-out"),
    ("no-pool-timeout", Role::Hazard, "A request gives up on a connection", Focus::Waits, "pool time-out"),
    ("no-orphaned-lock", Role::Hazard, "A lock outlives its request, in a live process, until its TTL", Focus::Locks, "orphaned lock"),
    ("no-foreign-release", Role::Hazard, "A request frees another's lock", Focus::Locks, "wrong release"),
    ("no-lost-wakeup", Role::Hazard, "A lock stays free for 500 ms while a pub/sub waiter sleeps on it", Focus::Wakeups, "lost wake-up"),
    ("no-empty-seat", Role::Hazard, "A request failed, and seats are left at the end", Focus::Data, "empty seat"),
    ("first-come-order", Role::Hazard, "A request is refused as full although one that arrived over 100 ms later got in", Focus::Anything, "overtaken"),
];

impl Property {
    /// A deciding property of your own.
    pub fn new(name: &str, checker: impl Checker) -> Property {
        Property {
            name: name.to_owned(),
            role: Role::Deciding,
            needs: Needs::Custody,
            witness: "the contention that its checker asks for",
            focus: Focus::Anything,
            symptom: name.to_owned(),
            needs_proof_of_risk: !checker.is_proven_by_witness(),
            decides_without_faults: false,
            minds_waits: true,
            checker: Arc::new(checker),
            serial: None,
        }
    }

    /// The properties that compare a run with one-by-one orders of its requests: [`ONE_AT_A_TIME`],
    /// [`NO_RACE_ERROR`] and, if the flow has such reads, [`NO_UNUSED_STALE_READ`]. All are hazards. Those for
    /// which `matters` is false judge only small runs.
    pub fn of_orders(reference: Reference, matters: impl Fn(&str) -> bool) -> Vec<Property> {
        let (count, serial) = (
            2 + usize::from(!reference.unused_reads.is_empty()),
            Arc::new(Serial::new(reference)),
        );
        let risk =
            "two requests under way at once or a fault, and so few orders that all could be tried";
        let all = [
            (ONE_AT_A_TIME, Aspect::Outcome, risk),
            (
                NO_RACE_ERROR,
                Aspect::Errors,
                "two requests under way at once, and no fault",
            ),
            (NO_UNUSED_STALE_READ, Aspect::UnusedReads, risk),
        ];
        let property = |(name, aspect, witness)| Property {
            serial: Some(serial.clone()),
            // What an order gives comes from the models, so real servers cannot be held to it.
            ..Property::built_in(
                name,
                Needs::Custody,
                witness,
                OneAtATime::new(serial.clone(), aspect, !matters(name)),
            )
        };
        all.into_iter().take(count).map(property).collect()
    }

    /// Whether it is one of [`Property::of_orders`].
    pub fn compares_orders(&self) -> bool {
        self.serial.is_some()
    }

    /// Has runs note what these properties need, and no more.
    pub fn ask_for_notes(properties: &[Property], setup: &mut Setup) {
        setup.notes_rest = properties
            .iter()
            .any(|property| property.needs == Needs::Rest);
        (setup.notes_ids, setup.noted_clocks) = (false, Vec::new());
        let serial = properties
            .iter()
            .find_map(|property| property.serial.as_ref());
        serial.inspect(|serial| serial.ask_for_notes(setup));
    }

    fn built_in(
        name: &str,
        needs: Needs,
        witness: &'static str,
        checker: impl Checker,
    ) -> Property {
        let described = DESCRIPTIONS.iter().find(|(known, ..)| *known == name);
        let &(_, role, _, focus, symptom) = described.expect("a built-in property is described");
        Property {
            role,
            focus,
            symptom: symptom.to_owned(),
            needs,
            witness,
            needs_proof_of_risk: false,
            minds_waits: OF_WAITS.contains(&name),
            ..Property::new(name, checker)
        }
    }
}

/// The workload's own properties and the general ones that apply, with the hazards last.
pub fn properties_of(blueprint: &Blueprint) -> Result<Vec<Property>, PlanError> {
    let promised = blueprint
        .promises
        .iter()
        .map(|promise| promised(promise, blueprint));
    let mut properties = promised.collect::<Result<Vec<_>, _>>()?;
    let locks = &blueprint.locks;
    if !locks.is_empty() {
        let contended = "two requests wanting one lock";
        let mut exclusion = Property::built_in(
            "mutual-exclusion",
            Needs::Nothing,
            contended,
            MutualExclusion::default(),
        );
        if locks.iter().all(|lock| lock.fencing.is_some()) {
            exclusion.role = Role::Hazard;
        }
        properties.push(exclusion);
    }
    if locks.iter().any(|lock| lock.quorum > 0) {
        let kept =
            "two requests under way at once and the lock's entry on a server (see Lock::stored_as)";
        let owned = "two requests under way at once and the entry of a lock that admits only one (see Lock::stored_as)";
        properties.push(Property::built_in(
            "no-leaked-lock",
            Needs::Custody,
            kept,
            NoLeakedLock,
        ));
        properties.push(Property::built_in(
            "no-orphaned-lock",
            Needs::Custody,
            owned,
            NoOrphanedLock,
        ));
        properties.push(Property::built_in(
            "no-foreign-release",
            Needs::Custody,
            owned,
            NoForeignRelease,
        ));
        if locks.iter().any(|lock| lock.wakes_by_message) {
            properties.push(Property::built_in(
                "no-lost-wakeup",
                Needs::Custody,
                kept,
                NoLostWakeup::default(),
            ));
        }
    }
    properties.push(Property::built_in(
        "no-lost-ack",
        Needs::Data,
        OVERLAP,
        NoLostAck::default(),
    ));
    properties.push(Property::built_in(
        "progress",
        Needs::Nothing,
        OVERLAP,
        Progress,
    ));
    let hazards = [
        ("no-deadlock", Hazard::Deadlock),
        ("no-lock-timeout", Hazard::LockTimeout),
        ("no-pool-timeout", Hazard::PoolTimeout),
    ];
    properties.extend(
        hazards.map(|(name, hazard)| {
            Property::built_in(name, Needs::Nothing, OVERLAP, NoHazard(hazard))
        }),
    );
    if !blueprint.uses_sql {
        let about_sql = ["no-lost-ack", "no-deadlock", "no-pool-timeout"];
        properties.retain(|property| !about_sql.contains(&property.name.as_str()));
    }
    properties.sort_by_key(|property| property.role == Role::Hazard);
    Ok(properties)
}

fn promised(promise: &Promise, blueprint: &Blueprint) -> Result<Property, PlanError> {
    let mysql = &blueprint.database.mysql;
    let count = |rows| RowCount::new(rows, mysql);
    Ok(match promise {
        Promise::Capacity { rows, seats } => {
            let checker = Capacity {
                rows: count(rows)?,
                seats: *seats,
            };
            Property::built_in(
                "capacity",
                Needs::Data,
                "more contenders than seats, with two under way at once or a fault",
                checker,
            )
        }
        Promise::Uniqueness { rows, repeats } => {
            let witness = if *repeats {
                "two requests of one user under way at once"
            } else {
                OVERLAP
            };
            Property::built_in(
                "uniqueness",
                Needs::Data,
                witness,
                Uniqueness {
                    rows: count(rows)?,
                    repeats: *repeats,
                },
            )
        }
        Promise::NoLostUpdate { stored, rows } => Property::built_in(
            "no-lost-update",
            Needs::Data,
            OVERLAP,
            NoLostUpdate::new(stored.clone(), *rows),
        ),
        Promise::Rejoin { rows } => {
            let witness = "a member who had left, and two requests under way at once";
            Property::built_in("rejoin", Needs::Data, witness, Rejoin::new(count(rows)?))
        }
        Promise::NoEmptySeat { rows, seats } => Property::built_in(
            "no-empty-seat",
            Needs::Data,
            OVERLAP,
            NoEmptySeat::new(count(rows)?, *seats),
        ),
        Promise::FirstComeOrder => Property::built_in(
            "first-come-order",
            Needs::Data,
            OVERLAP,
            FirstComeOrder::default(),
        ),
        Promise::Invariant(invariant) => {
            mysql.check(invariant.expression)?;
            let witness = match invariant.when {
                When::AtAnUnharmedEnd => {
                    "two requests under way at once, and none ended by a fault"
                }
                When::Sometimes => "a moment at which it is true",
                _ if invariant.is_without_faults => "two requests under way at once, and no fault",
                When::AfterEveryCommit => {
                    "two requests under way at once or a fault, and a value other than NULL"
                }
                When::AtRest | When::AtTheEnd => OVERLAP,
            };
            let property = Property::new(&invariant.name, SqlInvariant::new(invariant));
            Property {
                needs: if invariant.when == When::AtRest {
                    Needs::Rest
                } else {
                    Needs::Data
                },
                witness,
                needs_proof_of_risk: invariant.when != When::Sometimes,
                minds_waits: matches!(invariant.when, When::Sometimes | When::AtAnUnharmedEnd)
                    || (invariant.inputs.iter()).any(|input| matches!(input, Input::Count(..))),
                ..property
            }
        }
    })
}

//! The built-in checkers, one a file.

mod capacity;
mod first_come_order;
mod mutual_exclusion;
mod no_empty_seat;
mod no_foreign_release;
mod no_hazard;
mod no_leaked_lock;
mod no_lost_ack;
mod no_lost_update;
mod no_lost_wakeup;
mod no_orphaned_lock;
mod one_at_a_time;
mod progress;
mod rejoin;
mod row_count;
mod sql_invariant;
mod uniqueness;

pub(crate) use capacity::Capacity;
pub(crate) use first_come_order::FirstComeOrder;
pub(crate) use mutual_exclusion::MutualExclusion;
pub(crate) use no_empty_seat::NoEmptySeat;
pub(crate) use no_foreign_release::NoForeignRelease;
pub(crate) use no_hazard::NoHazard;
pub(crate) use no_leaked_lock::NoLeakedLock;
pub(crate) use no_lost_ack::NoLostAck;
pub(crate) use no_lost_update::NoLostUpdate;
pub(crate) use no_lost_wakeup::NoLostWakeup;
pub(crate) use no_orphaned_lock::NoOrphanedLock;
pub(crate) use one_at_a_time::{Aspect, OneAtATime};
pub(crate) use progress::Progress;
pub(crate) use rejoin::Rejoin;
pub(crate) use row_count::RowCount;
pub(crate) use sql_invariant::SqlInvariant;
pub(crate) use uniqueness::Uniqueness;

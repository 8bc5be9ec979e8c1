//! What a flow's text shows of it, by which exhaustive search can be smaller.

use locklab_models::AnyLock;
use locklab_models::Plan;
use locklab_models::flow::{Store, Variable};
use locklab_models::servers::mysql::Statement;
use locklab_sim::Traits;

use super::outline::{Outline, Site};
use super::syntax::File;

pub(super) fn declare(plan: &mut Plan<'_>, file: &File, outline: &Outline, locks: &[&dyn AnyLock]) {
    let mut statements = outline.sites.iter().filter_map(|site| site.statement);
    let has_plain_sessions = locks.iter().all(|lock| lock.is_impartial())
        && !statements.any(Statement::depends_on_session);
    let boots_idle = file.consumer.is_empty() && file.job.is_empty();
    let are_apart = has_plain_sessions
        && boots_idle
        && locks.is_empty()
        && file.process.is_empty()
        && !outline.has(|site| ["async", "publish"].contains(&&*site.key));
    let mut lock_steps = outline.all().filter(|(_, site)| site.key == "lock");
    let waits_only_at_first = !locks.is_empty()
        && locks.iter().all(|lock| lock.waits_as_if_late())
        && lock_steps.all(|(id, lock)| {
            let earlier = outline.sites[..id.0].iter();
            let mut earlier = earlier.filter(|site| site.routine == lock.routine);
            lock.routine < file.request.len()
                && lock.dataflow.sets.is_empty()
                && is_private(lock)
                && earlier.all(|site| ["set", "call"].contains(&&*site.key) && is_private(site))
        });
    let traits = Traits {
        has_plain_sessions,
        boots_idle,
        apart_up_to: if are_apart { u32::MAX } else { 0 },
        waits_only_at_first,
    };
    // A callback, an effect or an open session can each take one beside those of the transactions.
    let transactions = outline.sites.iter().map(|site| site.transactions).max();
    plan.set_traits(traits, transactions.unwrap_or(0) as u32 + 2);
}

/// Whether it does the same at any time, and nobody else can tell that it has run.
fn is_private(site: &Site) -> bool {
    let mut stores = site.dataflow.uses.iter().chain(&site.dataflow.sets);
    !site.dataflow.reads_clock
        && stores.all(|store| matches!(store, Store::Variable(Variable::Local(_))))
}

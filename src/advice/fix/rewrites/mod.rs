//! The changes that are tried. Each looks at the flow's structure, never at a name, and may propose
//! what does not load, does not help or changes the service: the search finds that out.

mod claims;
mod effects;
mod exits;
mod gates;
mod keys;
mod locks;
mod lua;
mod new_locks;
mod order;
mod reads;
mod redis;
mod script;
mod sought;
mod transactions;
mod upserts;
mod writes;

use super::burden::{Burden, NEW_REFUSAL, Waiting};
use super::draft::{Edit, Edits, quoted};
use super::sites::{Flow, Routine};
use super::{Change, advice};
use crate::design::scenario::Framework;

/// What a rewrite proposes: the words for it, and its edits.
type Proposals = Vec<(String, Edits)>;

/// A kind of change: its name, who has to wait for it, how many steps it affects beyond those that it
/// edits, and the parts that it adds.
type Rewrite = (
    &'static str,
    fn(&Flow<'_>) -> Proposals,
    Waiting,
    usize,
    &'static [&'static str],
);

/// Among changes of equal burden, those from the top of this list are preferred.
#[rustfmt::skip]
const REWRITES: &[Rewrite] = {
    use Waiting::*;
    &[
        ("lock-outside",     locks::outside_the_transaction,        Nobody,     0, &[]),
        ("lock-first",       locks::before_the_reads,               Nobody,     0, &[]),
        ("read-again",       locks::read_again,                     Nobody,     0, &[]),
        ("unlock-last",      locks::released_after_the_writes,      Nobody,     0, &[]),
        ("read-primary",     transactions::on_the_primary,          Nobody,     0, &[]),
        ("heed-result",      writes::heeded,                        Nobody,     0, &[]),
        ("one-order",        order::one_order,                      Nobody,     0, &[]),
        ("parent-first",     order::parent_first,                   Nobody,     0, &[]),
        ("weaker-lock",      reads::weaker,                         Nobody,     0, &[]),
        ("lock-alone",       reads::without_the_join,               Nobody,     0, &[]),
        ("upsert",           upserts::upsert,                       Nobody,     0, &[]),
        ("unique-key",       keys::unique,                          Nobody,     0, &[]),
        ("exclusion",        keys::exclusion,                       Nobody,     0, &[]),
        ("catch-duplicate",  keys::duplicate_caught,                Nobody,     0, &[]),
        ("insert-if-absent", upserts::if_absent,                    Nobody,     1, &[]),
        ("skip-locked",      claims::skip_locked,                   Nobody,     0, &[]),
        ("claim-by-key",     claims::by_key,                        Nobody,     3, &[]),
        ("atomic-redis",     redis::increment,                      Nobody,     0, &[]),
        ("best-score",       redis::best_score,                     Nobody,     0, &[]),
        ("claim-in-redis",   redis::claim,                          Nobody,     0, &[]),
        ("one-command",      redis::in_one_command,                 Nobody,     0, &[]),
        ("script",           script::in_one_script,                 Nobody,     1, &[]),
        ("owner-check",      redis::owner_checked,                  Nobody,     1, &[]),
        ("expiry",           redis::expiry,                         Nobody,     0, &[]),
        ("transaction",      transactions::around_the_writes,       Nobody,     0, &[]),
        ("propagation",      transactions::propagation,             Nobody,     1, &[]),
        ("after-commit",     effects::after_the_commit,             Nobody,     0, &[]),
        ("same-transaction", effects::follow_up_in_the_transaction, Nobody,     0, &[]),
        ("swap",             order::swapped,                        Nobody,     1, &[]),
        ("skip-redelivery",  effects::skip_redelivery,              Nobody,     0, &[]),
        ("await-send",       effects::awaited,                      Nobody,     1, &[]),
        ("rethrow",          effects::rethrow,                      Nobody,     0, &[]),
        ("compensate",       redis::compensate,                     Nobody,     2, &[]),
        ("index",            keys::index,                           Nobody,     0, &[]),
        ("read-committed",   transactions::read_committed,          Nobody,     4, &[]),
        ("permit-lease",     locks::leased_permit,                  Nobody,     0, &[]),
        ("for-update",       reads::for_update,                     Rivals,     0, &[]),
        ("for-share",        reads::for_share,                      Rivals,     0, &[]),
        ("guarded-write",    writes::relative_and_guarded,          Rivals,     0, &[]),
        ("lock-row-first",   reads::row_locked_first,               Rivals,     0, &[]),
        ("same-lock",        new_locks::taken_everywhere,           Rivals,     0, &[]),
        ("wider-lock",       new_locks::wider,                      Rivals,     0, &[]),
        ("row-lock-instead", locks::replaced_by_row_locks,          Rivals,     0, &[]),
        ("sounder-lock",     locks::sounder,                        Rivals,     2, &[]),
        ("lock-range",       reads::range_for_update,               Neighbours, 0, &[]),
        ("lock-range",       locks::replaced_by_a_range_lock,       Neighbours, 0, &[]),
        ("retry",            transactions::retry,                   Nobody,     0, &["a retry"]),
        ("retry-deadlock",   transactions::outlast_deadlocks,       Neighbours, 0, &["a retry"]),
        ("unique-and-retry", keys::unique_with_a_retry,             Nobody,     0, &["a retry"]),
        ("advisory-lock",    reads::advisory,                       Rivals,     0, &["an advisory lock"]),
        ("version",          writes::version,                       Nobody,     0, &["a column", "a retry"]),
        ("serializable",     transactions::serializable,            Neighbours, 4, &["a retry"]),
        ("idempotency-key",  effects::once_for_each_subject,        Nobody,     0, &["a table"]),
        ("fence",            locks::fenced,                         Nobody,     0, &["a fencing token", "a table"]),
        ("add-lock",         new_locks::by_key_in_the_database,     Rivals,     0, &["a lock"]),
        ("add-redis-lock",   new_locks::by_key_in_redis,            Rivals,     0, &["a lock"]),
        ("guard-row",        reads::guard_rows,                     Rivals,     0, &["a table"]),
        ("add-lock",         new_locks::for_all_in_the_database,    Everybody,  0, &["a lock"]),
        ("add-redis-lock",   new_locks::for_all_in_redis,           Everybody,  0, &["a lock"]),
        ("guard-row",        reads::guard_row,                      Everybody,  0, &["a table"]),
    ]
};

/// Its rows are there only to be locked.
pub(super) const GUARD_TABLE: &str = "guard_row";

const BEGIN: &str = r#"{ begin = "required" }"#;
const COMMIT: &str = "{ commit = true }";

/// One change that may mend a flow.
pub(super) struct Proposal {
    pub change: Change,
    pub burden: Burden,
    pub edits: Edits,
}

/// Whether some routine is refused after a write that has committed by itself.
fn refuses_after_a_write(flow: &Flow<'_>) -> bool {
    flow.main().any(|(routine, nth, site)| {
        let refuses = |(own, site): (usize, &super::sites::Site)| {
            own > nth && site.has("refuse_if") && !routine.feeds(nth, own)
        };
        site.writes() && site.transaction.is_none() && routine.main().any(refuses)
    })
}

/// To hold a lock for longer counts as no new waiting, unless the flow `can_lose_its_lock`: then the lock is no
/// better a thing to build on than a row's.
pub(super) fn proposals(flow: &Flow<'_>, can_lose_its_lock: bool) -> Vec<Proposal> {
    let (mut all, keeps_writes) = (Vec::new(), refuses_after_a_write(flow));
    for &(rewrite, propose, waiting, reach, parts) in REWRITES {
        let waiting = match rewrite {
            "lock-outside" | "lock-first" | "unlock-last" if can_lose_its_lock => Waiting::Rivals,
            _ => waiting,
        };
        let mut add = |what: String, edits: Edits, reach: usize| {
            let advice = [&[edits.advice.unwrap_or(rewrite)], &edits.notes[..]].concat();
            let change = Change {
                rewrite,
                what,
                how: advice::how(&advice, flow.dialect),
                in_stack: String::new(),
                in_spring: advice::in_stack(&advice, Framework::Spring),
                advice,
            };
            let (mut parts, size) = (parts.to_vec(), edits.size() + reach);
            parts.extend(edits.mention(exits::CONFLICT).then_some(NEW_REFUSAL));
            let burden = Burden {
                parts,
                waiting,
                size,
            };
            all.push(Proposal {
                change,
                burden,
                edits,
            });
        };
        for (what, edits) in propose(flow).into_iter().filter(|own| !own.1.is_empty()) {
            // A new transaction would take back what a refusal leaves behind on purpose.
            let lenient = r#"{ begin = "required", no_rollback_for = ["refused"] }"#;
            let lenient = edits.replacing(BEGIN, lenient).filter(|_| keeps_writes);
            add(what.clone(), edits, reach);
            if let Some(mut edits) = lenient {
                edits.note("commit-on-refusal");
                let what = format!("{what}, and commit that transaction on a refusal too");
                add(what, edits, reach + 1);
            }
        }
    }
    all
}

/// Whether it adds a lock around whole requests.
pub(super) fn is_a_last_resort(change: &Change) -> bool {
    ["guard-row", "add-lock", "add-redis-lock"].contains(&change.rewrite)
}

fn sql_step(statement: &str) -> String {
    format!("{{ sql = {} }}", quoted(statement))
}

/// Puts a transaction around a routine's statements from `first` on, unless `first` is in one. Those that
/// it has already become parts of the new one.
fn ensure_transaction(routine: &Routine, first: usize, edits: &mut Edits) -> Option<()> {
    let last_write = routine.main().rfind(|(_, site)| site.writes())?.0;
    ensure_transaction_to(routine, (first, last_write), edits)
}

/// The same, for a change whose own advice does not speak of a transaction.
fn in_one_transaction(routine: &Routine, first: usize, edits: &mut Edits) {
    ensure_transaction(routine, first, edits);
    if edits.mention(BEGIN) {
        edits.note("transaction");
    }
}

fn ensure_transaction_to(
    routine: &Routine,
    (first, last): (usize, usize),
    edits: &mut Edits,
) -> Option<()> {
    let sites = &routine.sites;
    if sites[first].transaction.is_some() && sites[first].transaction == sites[last].transaction {
        return Some(());
    }
    let end = sites[last].transaction.and_then(|begin| sites[begin].end);
    let first = sites[first].transaction.unwrap_or(first);
    let (first, last) = routine.siblings(first, end.unwrap_or(last))?;
    // A test of what the last write matched must be able to roll the others back.
    let last = routine.tests_of(last).pop().unwrap_or(last);
    edits.add(&sites[first].place, Edit::Before(vec![BEGIN.to_owned()]));
    edits.add(&sites[last].place, Edit::After(vec![COMMIT.to_owned()]));
    Some(())
}

#[cfg(test)]
mod tests {
    use locklab_models::servers::database::Dialect;

    use super::*;

    #[test]
    fn every_rewrite_has_its_advice_and_its_line_in_the_manual() {
        for (name, ..) in REWRITES {
            assert!(advice::how(&[name], Dialect::Postgresql).ends_with('.'));
            for stack in Framework::ALL {
                assert!(advice::in_stack(&[name], stack).ends_with('.'), "{name}");
            }
            let manual = include_str!("../../../../docs/reference/fix.md");
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}

//! Which step of a scenario file each event belongs to.

use std::collections::BTreeMap;

use locklab_models::flow::SiteId;
use locklab_models::notes::{Outcome, Phase};
use locklab_models::servers::mysql::Query;
use locklab_sim::{CallRole, RequestId};

use super::exchange::Exchange;
use super::trace::{Kind, Operation, Recovery, TraceEvent};
use crate::design::scenario::{Outline, Site};

pub(super) struct Sources<'a> {
    outline: &'a Outline,
    /// The steps that each request has reached, in order.
    reached: BTreeMap<RequestId, Vec<SiteId>>,
}

impl<'a> Sources<'a> {
    pub fn new(outline: &'a Outline) -> Sources<'a> {
        Sources {
            outline,
            reached: BTreeMap::new(),
        }
    }

    pub fn reach(&mut self, by: RequestId, site: SiteId) {
        self.reached.entry(by).or_default().push(site);
    }

    /// What has brought a request to `site` after an error.
    pub fn recovery(&self, site: SiteId) -> Recovery {
        let mut around = self.outline.ancestors(site).skip(1);
        if self.outline[site].key.starts_with("catch") {
            Recovery::Catch
        } else if around.any(|outer| self.outline[outer].is_step) {
            Recovery::Retry
        } else {
            Recovery::SameMessage
        }
    }

    /// The `begin` that started the transaction which a request is in at `site`.
    pub fn transaction(&self, by: RequestId, site: SiteId) -> Option<&'a Site> {
        let outer = |site: &SiteId| self.outline[*site].transaction;
        let reached = self.reached.get(&by)?;
        let mut begins = std::iter::successors(outer(&site), outer);
        Some(&self.outline[begins.find(|begin| reached.contains(begin))?])
    }

    fn latest(&self, by: RequestId, fits: impl Fn(&Site) -> bool) -> Option<SiteId> {
        let mut reached = self.reached.get(&by)?.iter().copied();
        reached.rfind(|site| fits(&self.outline[*site]))
    }

    fn current(&self, by: RequestId) -> Option<SiteId> {
        self.latest(by, |_| true)
    }

    /// The step of an event that follows `earlier`.
    pub fn of(&self, event: &TraceEvent, earlier: &[TraceEvent]) -> Option<SiteId> {
        let is_clean_up = |site: &Site| matches!(&*site.key, "commit" | "unlock");
        match (&event.kind, event.by) {
            (Kind::LateReply(_, asked), _) => earlier[*asked].site,
            (Kind::Deadlocked(_, wait), _) => {
                let is_its_call = |call: &&TraceEvent| {
                    call.exchange().is_some_and(|call| call.conn == wait.waiter)
                };
                earlier.iter().rfind(is_its_call)?.site
            }
            (Kind::Dropped(site, _), _) => *site,
            (Kind::Struck(_, _, inside), None) if inside.len() == 1 => self.current(inside[0]),
            (_, None) => None,
            (Kind::Answered(Outcome::Refused(_), _), Some(by)) => {
                self.latest(by, |site| !is_clean_up(site))
            }
            (Kind::Answered(..) | Kind::Settled(_) | Kind::Introduced(_) | Kind::Healed(..), _) => {
                None
            }
            // An exception that leaves a method frees its locks at no step.
            (Kind::Locking(locking, _), Some(by)) if locking.phase == Phase::Releasing => self
                .current(by)
                .filter(|site| is_clean_up(&self.outline[*site])),
            (kind, Some(by)) => match (event.operation, kind) {
                (Some(Operation::Acquire(began) | Operation::Release(began)), _)
                    if began < earlier.len() =>
                {
                    earlier[began].site
                }
                (_, Kind::Call(call)) => self.of_a_call(by, call),
                _ => self.current(by),
            },
        }
    }

    /// A call may arrive after its request has gone on, and a deferred write is sent by a later step.
    fn of_a_call(&self, by: RequestId, call: &Exchange) -> Option<SiteId> {
        let query = (call.message.as_deref()).and_then(|message| message.downcast::<Query>());
        let written =
            query.and_then(|query| self.latest(by, |site| site.statement == Some(query.statement)));
        written.or_else(|| match call.role {
            CallRole::Renew | CallRole::Housekeeping => None,
            CallRole::Begin => self.latest(by, |site| site.key == "begin"),
            CallRole::Commit | CallRole::Rollback => self.latest(by, |site| site.key == "commit"),
            _ if call.is_redis() => self.latest(by, Site::uses_redis),
            _ => self.current(by),
        })
    }
}

//! Where `one-at-a-time` and its kin apply, and in which role.

use locklab_models::flow::{Slot, Variable};
use locklab_models::servers::redis::Redis;
use locklab_models::{Blueprint, MYSQL, REDIS};
use locklab_properties::{NO_UNUSED_STALE_READ, ONE_AT_A_TIME, Property, Reference, Role};
use locklab_sim::Faults;

use super::scenario::Outline;
use super::{Design, Target};

impl Design {
    /// `one-at-a-time` decides for a file that has results and no invariant, and is a hazard for one that
    /// has an invariant. The catalogue's workloads state their own properties, and get it when it is named.
    pub(super) fn properties_of_orders(
        &self,
        blueprint: &Blueprint,
        outline: &Outline,
    ) -> Vec<Property> {
        let is_named = |name: &str| self.named.iter().any(|named| named == name);
        let file = match &self.target {
            // A job's firings belong to no order of requests.
            Ok(Target::File(file)) if outline.has_results() && file.written.job.is_empty() => {
                Some(file)
            }
            Ok(Target::Catalogue(_)) if is_named(ONE_AT_A_TIME) => None,
            _ => return Vec::new(),
        };
        let is_alone = file.is_some_and(|file| !file.has_invariants()) && self.checkers.is_empty();
        let decides = is_named(ONE_AT_A_TIME) || is_alone;
        let uses_redis = file.is_some() && outline.uses_redis();
        // A lock that is left to expire makes the time matter too.
        let leaves_locks = outline.has(|site| site.key == "unlock" && site.is_conditional);
        let redis =
            (blueprint.stack().server::<Redis>(REDIS)).filter(|_| uses_redis || leaves_locks);
        let mysql = outline.sql_reads_clock().then_some(MYSQL.node());
        let asks_for_reads =
            |_: &&_| (decides || is_named(NO_UNUSED_STALE_READ)) && !self.is_unprotected;
        let unused_reads = file.filter(asks_for_reads).map(|file| {
            let reads = outline.unused_reads().into_iter();
            reads
                .map(|site| (site, file.line_of(&outline[site].bytes)))
                .collect()
        });
        let protected = Design {
            is_unprotected: false,
            ..self.clone()
        };
        let reference = Reference {
            build: Box::new(move || {
                Some(
                    protected
                        .blueprint(&protected.settings(), Faults::NONE)
                        .ok()?
                        .0,
                )
            }),
            uses_redis,
            uses_numbers: file.is_none()
                || outline.has(|site| site.uses(Variable::Local(Slot::NUMBER))),
            clocks: mysql
                .into_iter()
                .chain(redis.map(|redis| redis.node()))
                .collect(),
            unused_reads: unused_reads.unwrap_or_default(),
            minds_only_races: self.is_unprotected,
        };
        let matters = |name: &str| {
            is_named(name) || decides && [ONE_AT_A_TIME, NO_UNUSED_STALE_READ].contains(&name)
        };
        let mut properties = Property::of_orders(reference, matters);
        properties.truncate(if file.is_some() { usize::MAX } else { 1 });
        // Only a check of what was read has a limit that so few requests may not reach.
        properties[0].needs_proof_of_risk = file.is_none() || outline.checks_its_data();
        if is_alone {
            properties[0].role = Role::Deciding;
        }
        properties
    }
}

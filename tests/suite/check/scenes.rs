//! A run that begins from a copy of its scene is the run that sets the scene itself, and records its
//! choices.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use locklab::Design;
use locklab_sim::{Choices, Event, EventKind, Observer, Sampler, Schedule, View, run};

use crate::table::effort;

/// A hash of all events, and a count of those that it and its copies were really shown.
#[derive(Clone, Default)]
struct Trace(DefaultHasher, Arc<AtomicU64>);

impl Observer for Trace {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        self.1.fetch_add(1, Ordering::Relaxed);
        (event.at, event.node, event.by).hash(&mut self.0);
        if let EventKind::Served(call, message) | EventKind::Replied(call, message) = event.kind {
            (call, message).hash(&mut self.0);
        }
    }

    fn wants_traffic(&self) -> bool {
        true
    }

    fn is_content(&mut self, _: &dyn View) -> bool {
        true
    }
}

/// Each request leaves something in its process, and the last seat goes by that.
const COUNTED_IN_MEMORY: &str = r#"
setup = ["CREATE TABLE seat (id INT AUTO_INCREMENT PRIMARY KEY, nth INT)"]
process = { served = 0 }
invariant = [{ name = "quota", always = "(SELECT COUNT(*) FROM seat) <= 8" }]
[[request]]
name = "book"
count = 12
with = { tip = [1, 2, 3] }
steps = [
  { refuse_if = ":served >= 4" },
  { sql = "SELECT COUNT(*) AS taken FROM seat" },
  { work = "1ms..5ms" },
  { set = { served = ":served + 1" } },
  { async = [{ sql = "INSERT INTO seat (nth) VALUES (:served + :tip)" }] },
]"#;

#[test]
fn a_copied_scene_makes_no_difference_and_saves_work() {
    let strategies = [
        "redisson-watchdog",
        "named-lock",
        "zookeeper",
        "partitioned-queue",
    ];
    let joins = Design::new("first-come")
        .set("requests", 10)
        .set("capacity", 8);
    let designs = strategies.map(|strategy| joins.clone().strategy(strategy));
    for design in designs
        .into_iter()
        .chain([Design::scenario("flow", COUNTED_IN_MEMORY)])
    {
        let built = design.build().unwrap();
        let (sampler, copied, whole) = (
            Sampler::new(&built.blueprint),
            Trace::default(),
            Trace::default(),
        );
        for seed in 0..effort("LOCKLAB_HELD_SEEDS", 500) {
            let (quick, seen) = sampler.run(seed, copied.clone());
            let (mut choices, mut trace) = (Choices::seeded(seed).recording(), whole.clone());
            let slow = run(&built.blueprint, Schedule::Timed, &mut choices, &mut trace);
            assert_eq!(
                (quick, seen.0.finish()),
                (slow, trace.0.finish()),
                "{design:?}, seed {seed}"
            );
        }
        let [copied, whole] = [copied, whole].map(|trace| trace.1.load(Ordering::Relaxed));
        assert!(copied < whole, "{design:?} never began from a copy");
    }
}

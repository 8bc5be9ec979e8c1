//! Designs on a real PostgreSQL: the model's violations happen there, and its sound designs hold.

use locklab::{Design, Sampling, Verdict};

fn design(file: &str) -> Design {
    Design::new(&format!("tests/data/postgresql/{file}.toml"))
        .set("database", "postgresql")
        .faults("none")
}

#[test]
fn the_models_stories_replay() {
    for (file, property) in [
        ("lock-count-insert", "capacity"),
        ("catch-a-duplicate", "all-counted"),
        ("rails-claim-by-update-all", "delivered-once"),
        ("prisma-delete-many-then-create", "one-preview"),
        ("hibernate-lock-with-join-fetch", "every-handover-counted"),
        ("sqlc-transfer-after-child-rows", "no-deadlock"),
    ] {
        let report = design(file).property(property).check().unwrap();
        let saved = report.violation().unwrap().counterexample.as_ref().unwrap();
        let replay = crate::postgresql().replay(saved, &saved.design()).unwrap();
        // A race inside one statement cannot be forced on a real server.
        let is_inside_a_statement = saved
            .choices
            .iter()
            .any(|choice| choice.label.starts_with("statement held up"));
        assert!(
            replay.verdict == Verdict::Violated || is_inside_a_statement,
            "{file}: {replay}"
        );
    }
}

#[test]
fn the_live_engine_tells_sound_designs_from_broken_ones() {
    let live = crate::postgresql();
    let first_come = |lock| {
        Design::new("first-come")
            .strategy(lock)
            .set("database", "postgresql")
            .set("requests", 4)
            .set("capacity", 2)
            .faults("none")
            .property("capacity")
    };
    for (design, expected) in [
        (
            design("lock-count-insert").property("capacity"),
            Verdict::Violated,
        ),
        (
            design("sqlc-transfer-after-child-rows-fixed").property("total"),
            Verdict::Held,
        ),
        (first_come("none"), Verdict::Violated),
        (first_come("advisory-lock"), Verdict::Held),
        (first_come("advisory-xact-lock"), Verdict::Held),
    ] {
        let design = design.set("arrival", "0s");
        let report = design
            .sample(&Sampling {
                engine: &live,
                ..Sampling::of(0..4)
            })
            .unwrap();
        assert_eq!(
            report.verdict == Verdict::Violated,
            expected == Verdict::Violated,
            "{report}"
        );
        assert_eq!(report.problems, [""; 0], "{report}");
    }
}

//! Claims about all settings, tried on generated ones.

use locklab::model::sim::Faults;
use locklab::{Design, Report, Sampling, Verdict, generate};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::table::effort;

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn sample(design: &Design, seeds: u64) -> Report {
    design
        .sample(&Sampling {
            stories: false,
            ..Sampling::of(0..seeds)
        })
        .unwrap()
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn for_update_keeps_capacity_for_any_setting(
        settings in generate::surroundings(),
        faults in generate::fault_mix(Faults::ALL.difference(Faults::OF_SERVERS)),
        capacity in 1..5,
    ) {
        let design = Design::new("first-come").strategy("for-update").set_all(&settings).faults(&faults.to_string());
        let report = sample(&design.set("requests", 8).set("capacity", capacity), 30);
        let capacity = report.property("capacity").unwrap();
        prop_assert_eq!((capacity.failing_runs, capacity.contended_runs > 0), (0, true));
    }

    /// At most one pause strikes, and the rest of a hold takes well under 200 ms.
    #[test]
    fn a_lease_keeps_exclusion_only_if_it_outlasts_the_longest_stall(pause in 300..5_000_u64, lock in prop::sample::select(&["setnx", "redisson"][..])) {
        let verdict = |lease: u64| {
            let design = Design::new("first-come").strategy(lock).faults("pause").property("mutual-exclusion");
            let design = design.set("requests", 3).set("pause", format!("{pause}ms")).set("lease", format!("{lease}ms"));
            let mut built = design.build().unwrap();
            built.blueprint.setup.max_faults = 1;
            (0..150).any(|seed| {
                let mut monitor = built.monitor();
                locklab::Engine::run(&locklab::Simulator, &built.blueprint, seed, &mut monitor).unwrap();
                let mut findings = built.properties.iter().zip(monitor.breaches());
                findings.any(|(property, breach)| property.name == "mutual-exclusion" && breach.is_some())
            })
        };
        prop_assert_eq!((verdict(pause + 200), verdict(pause / 2)), (false, true));
    }
}

proptest! {
    #![proptest_config(config(effort("LOCKLAB_DESIGNS", 60) as u32))]

    #[test]
    fn any_design_runs_to_its_end_and_every_request_with_it(design in generate::design()) {
        let report = sample(&design, 8);
        prop_assert_eq!(&report.problems, &Vec::<String>::new());
        prop_assert_ne!(report.property("progress").unwrap().verdict, Verdict::Violated);
    }
}

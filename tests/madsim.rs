//! madsim as a second opinion on the table of verdicts.

#[cfg(madsim)]
#[path = "suite/table.rs"]
mod table;

use assert_cmd::cargo::cargo_bin_cmd;

#[cfg(not(madsim))]
#[test]
fn a_build_without_the_engine_says_how_to_get_it() {
    let arguments = ["check", "first-come", "--engine", "madsim"];
    let run = cargo_bin_cmd!().args(arguments).assert().code(2);
    let complaint = String::from_utf8_lossy(&run.get_output().stderr);
    assert!(complaint.contains("RUSTFLAGS"), "{complaint}");
}

#[cfg(madsim)]
mod engine {
    use locklab::model::sim::{Choices, Ending, Faults, Schedule};
    use locklab::{Design, Engine, Madsim, Sampling, Simulator, Verdict};

    use super::cargo_bin_cmd;
    use super::table::{Row, effort, rows};

    fn sample(design: &Design, engine: &dyn Engine, seeds: u64) -> locklab::Report {
        let sampling = Sampling {
            engine,
            stop_early: true,
            stories: false,
            ..Sampling::of(0..seeds)
        };
        design.sample(&sampling).unwrap()
    }

    /// The row's design with fewer requests, unless it is about a pool that they must exhaust.
    fn small(row: &Row) -> Design {
        let design = row.design();
        let needs_a_crowd = row.set.contains("requires-new")
            || ["named-lock-shared-pool", "named-lock-unpinned"].contains(&&*row.strategy);
        match row.target.as_str() {
            _ if needs_a_crowd => design,
            "first-come" => design.set("requests", 10).set("capacity", 4),
            "duplicate-join" | "likes" => design.set("requests", 12),
            "room-entry" => (design.set("requests", 12).set("rooms", 2)).set("capacity", 3),
            _ => design,
        }
    }

    fn assert_both_find(expected: Verdict, name: &str, seeds: u64) {
        let mut shared = rows(name);
        shared.retain(|row| !row.faults.contains("clock"));
        assert!(shared.len() > 50, "only {} rows", shared.len());
        let mut wrong = Vec::new();
        for row in shared {
            for engine in [&Madsim as &dyn Engine, &Simulator] {
                let report = sample(&small(&row), engine, seeds);
                if report.verdict != expected {
                    wrong.push(format!("{} on {row:?}\n{report}", engine.name()));
                }
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }

    #[test]
    fn madsim_breaks_what_the_default_engine_breaks() {
        assert_both_find(Verdict::Violated, "violated", 3_000);
    }

    #[test]
    fn madsim_keeps_what_the_default_engine_keeps() {
        assert_both_find(Verdict::Held, "held", effort("LOCKLAB_HELD_SEEDS", 40));
    }

    #[test]
    fn madsim_strikes_with_every_fault_that_it_claims_and_all_runs_end() {
        let design = Design::new("first-come").strategy("redisson-watchdog");
        let design = design.faults(&Madsim.faults().to_string());
        let blueprint = design.set("requests", 6).build().unwrap().blueprint;
        let mut struck = Faults::NONE;
        for seed in 0..300 {
            let run = Madsim.run(&blueprint, seed, &mut ()).unwrap();
            assert_ne!(run.ending, Ending::CutShort, "seed {seed}");
            struck = struck.union(run.struck);
        }
        assert_eq!(struck, Madsim.faults());
    }

    /// A lone request meets no race, so the two networks must carry the same messages.
    #[test]
    fn madsim_counts_messages_as_the_default_engine_does() {
        let design = Design::new("first-come")
            .strategy("redisson")
            .faults("none");
        let blueprint = design.set("requests", 1).build().unwrap().blueprint;
        let own =
            locklab::model::sim::run(&blueprint, Schedule::Timed, &mut Choices::plain(), &mut ());
        assert_eq!(Madsim.run(&blueprint, 0, &mut ()).unwrap(), own);
    }

    #[test]
    fn madsim_tells_a_story_that_its_seed_repeats_with_any_number_of_jobs() {
        let check = |options: &str| {
            let design = "check first-come --engine madsim --strategy redisson --faults pause \
                          --set requests=6 --property mutual-exclusion --json";
            let words = design.split_whitespace().chain(options.split_whitespace());
            let run = cargo_bin_cmd!().args(words).assert().code(1);
            let report: serde_json::Value =
                serde_json::from_slice(&run.get_output().stdout).unwrap();
            let mut properties = report["properties"].as_array().unwrap().iter();
            let broken = properties.find(|property| property["name"] == "mutual-exclusion");
            broken.unwrap().clone()
        };
        let found = check("--seeds 100 --jobs 1");
        assert!(found["story"].to_string().contains("pauses"), "{found}");
        assert_eq!(check("--seeds 100 --jobs 3"), found);
        let again = check(&format!("--seed {}", found["seed"]));
        assert_eq!(again["story"], found["story"]);
    }

    #[test]
    fn madsim_refuses_a_clock_fault_by_name() {
        let words = "check first-come --engine madsim --faults clock-jump".split(' ');
        let run = cargo_bin_cmd!().args(words).assert().code(2);
        let complaint = String::from_utf8_lossy(&run.get_output().stderr);
        assert!(complaint.contains("clock-jump"), "{complaint}");
    }
}

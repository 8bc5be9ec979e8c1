//! Exhaustive search over the catalogue's own models.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use locklab::model::notes::{Life, Outcome};
use locklab::model::sim::{
    Choices, Ending, Event, EventKind, Explorer, Hints, Observer, Reductions, Schedule, Setup,
    Traits, View, run,
};
use locklab::{Design, Exploring, Verdict};

use crate::table::rows;

fn alone() -> Exploring<'static> {
    Exploring {
        seeds: 0,
        ..Exploring::default()
    }
}

fn joins(strategy: &str, faults: &str) -> Design {
    let design = Design::new("first-come").strategy(strategy).faults(faults);
    design.set("requests", 2).set("capacity", 1)
}

#[test]
fn a_violation_needs_no_seed_and_its_story_replays() {
    let report = joins("redisson", "pause")
        .property("capacity")
        .explore_within(&alone())
        .unwrap();
    let violation = report.violation().unwrap();
    assert_eq!(
        (
            violation.seed,
            violation.story.as_ref().unwrap().size().as_str()
        ),
        (None, "2 requests, 1 fault")
    );
    assert_eq!(
        violation.counterexample.as_ref().unwrap().replay().verdict,
        Verdict::Violated
    );
}

#[test]
fn fencing_holds_in_every_schedule_and_its_flawed_twin_does_not() {
    let report = joins("redisson-fenced", "slow")
        .property("no-lost-update")
        .explore_within(&alone())
        .unwrap();
    assert_eq!(
        (report.verdict, report.exploration.unwrap().complete),
        (Verdict::Held, true)
    );
    let flawed = joins("redisson-fenced-write-only", "slow").property("no-lost-update");
    assert_eq!(
        flawed.explore_within(&alone()).unwrap().verdict,
        Verdict::Violated
    );
}

#[test]
fn a_search_that_is_cut_short_is_undecided() {
    let bounds = Exploring {
        timeout: Duration::ZERO,
        ..Exploring::default()
    };
    assert_eq!(
        joins("for-update", "all")
            .explore_within(&bounds)
            .unwrap()
            .verdict,
        Verdict::Undecided
    );
}

#[test]
fn a_named_fault_that_the_bound_keeps_out_is_undecided() {
    let bounds = Exploring {
        max_faults: 0,
        ..Exploring::default()
    };
    assert_eq!(
        joins("redisson", "pause")
            .explore_within(&bounds)
            .unwrap()
            .verdict,
        Verdict::Undecided
    );
}

/// What the requests were told, in no order: symmetry swaps their parts.
#[derive(Clone, Default)]
struct Answers(Vec<String>);

impl Observer for Answers {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        if let EventKind::Noted(note) = event.kind
            && let Some(answer @ Life::Answered(_)) = note.downcast()
        {
            self.0.push(answer.to_string());
            self.0.sort_unstable();
        }
    }

    fn hash_state(&self, mut hasher: &mut dyn Hasher) {
        self.0.hash(&mut hasher);
    }

    /// A set is the same in any order.
    fn names_parts(&self) -> bool {
        true
    }
}

type Outcomes = BTreeSet<(Vec<String>, Vec<bool>)>;

fn outcomes(design: &Design, reductions: Reductions, hints: Hints) -> Outcomes {
    outcomes_with(design, reductions, |setup| setup.hints = hints)
}

fn outcomes_with(design: &Design, reductions: Reductions, change: impl Fn(&mut Setup)) -> Outcomes {
    let mut built = design.build().unwrap();
    built.blueprint.setup.max_faults = 1;
    change(&mut built.blueprint.setup);
    built.retain(|_, decides| decides);
    let (mut outcomes, fresh) = (BTreeSet::new(), (Answers::default(), built.monitor()));
    for mut piece in Explorer::in_pieces(&built.blueprint, reductions) {
        piece.run_while(&fresh, |_, run, (answers, monitor)| {
            if run.ending != Ending::Known {
                let broken = monitor.breaches().map(|breach| breach.is_some());
                outcomes.insert((answers.0.clone(), broken.collect()));
            }
            true
        });
    }
    outcomes
}

/// Redisson's waiters tidy up, which the search does within a step and a replay as a step of its own.
#[test]
fn every_schedule_replays_from_its_tape() {
    let design = joins("redisson", "slow")
        .set("requests", 2)
        .set("capacity", 1);
    let mut built = design.build().unwrap();
    built.blueprint.setup.max_faults = 1;
    let (mut explorer, mut whole_runs) = (Explorer::new(&built.blueprint, Reductions::ALL), 0);
    explorer.run_while(&Answers::default(), |explorer, explored, answers| {
        if explored.ending != Ending::Known {
            let (mut tape, mut again) = (Choices::replaying(&explorer.tape()), Answers::default());
            let replayed = run(&built.blueprint, Schedule::Ordered, &mut tape, &mut again);
            assert_eq!((replayed, &again.0), (explored, &answers.0));
            whole_runs += 1;
        }
        true
    });
    assert!(whole_runs > 10);
}

fn assert_traits_lose_nothing(designs: &[Design]) {
    for design in designs {
        let with_none = |setup: &mut Setup| setup.traits = Traits::default();
        let all = outcomes(design, Reductions::ALL, Hints::ALL);
        assert_eq!(
            all,
            outcomes_with(design, Reductions::ALL, with_none),
            "{design:?}"
        );
    }
}

#[test]
fn what_a_flows_text_shows_loses_no_outcome() {
    assert_traits_lose_nothing(&[joins("none", "drop,crash,cancel")]);
}

#[test]
#[ignore = "takes a minute; CI runs it"]
fn the_search_loses_no_outcome_by_what_a_flows_text_shows() {
    let strategies = ["none", "for-update", "optimistic", "monitor", "redisson"];
    assert_traits_lose_nothing(&strategies.map(|strategy| joins(strategy, "all")));
}

/// How many got in, and what broke. Without waits more requests give up, and they have done nothing.
fn assert_waits_add_nothing(design: &Design) {
    let courses = |skips_waits| {
        let all = outcomes_with(design, Reductions::ALL, |setup| {
            setup.skips_waits = skips_waits
        });
        let succeeded = Life::Answered(Outcome::Succeeded).to_string();
        let served = |answers: Vec<String>| answers.iter().filter(|own| **own == succeeded).count();
        BTreeSet::from_iter(
            all.into_iter()
                .map(|(answers, broken)| (served(answers), broken)),
        )
    };
    assert!(
        design
            .build()
            .unwrap()
            .blueprint
            .setup
            .traits
            .waits_only_at_first,
        "{design:?}"
    );
    let (real, ideal) = (courses(false), courses(true));
    assert!(
        real.len() > 1 && real.is_subset(&ideal),
        "{design:?}\n{real:?}\n{ideal:?}"
    );
}

#[test]
fn to_wait_is_to_arrive_later() {
    assert_waits_add_nothing(&joins("redisson", "slow"));
    let inside = joins("redisson", "none").set("placement", "inside");
    assert!(
        !inside
            .build()
            .unwrap()
            .blueprint
            .setup
            .traits
            .waits_only_at_first
    );
}

#[test]
#[ignore = "takes a minute; CI runs it"]
fn the_search_without_waits_has_every_course_of_each_lock_flawed_or_not() {
    let sound = [
        "redisson",
        "redisson-watchdog",
        "redisson-fenced",
        "pubsub-no-recheck",
        "redisson-fenced-write-only",
    ];
    let spinning = [
        "redisson-spin",
        "setnx",
        "setnx-bare-delete",
        "setnx-then-expire",
    ];
    // With `LOCKLAB_WAIT_FAULTS=all` it takes well over five minutes.
    let faults = std::env::var("LOCKLAB_WAIT_FAULTS").unwrap_or("slow,crash,evict".into());
    let designs = sound.map(|strategy| joins(strategy, &faults)).into_iter();
    let designs =
        designs.chain(spinning.map(|strategy| joins(strategy, &faults).set("wait", "20ms")));
    designs.for_each(|design| assert_waits_add_nothing(&design.set("capacity", 2)));
}

#[test]
fn a_search_without_waits_says_so_and_a_violation_is_found_on_the_real_lock() {
    let three = |faults| joins("redisson", faults).set("requests", 3);
    let held = three("none").explore_within(&alone()).unwrap();
    assert_eq!(held.verdict, Verdict::Held);
    assert!(
        held.to_string().contains("is like arriving later"),
        "{held}"
    );
    assert_eq!(
        held.property("no-lost-wakeup").unwrap().verdict,
        Verdict::Undecided
    );
    let broken = three("slow")
        .property("capacity")
        .explore_within(&alone())
        .unwrap();
    let found = broken.violation().unwrap().counterexample.as_ref().unwrap();
    assert_eq!(found.replay().verdict, Verdict::Violated);
    assert!(!broken.exploration.unwrap().skips_waits);
}

/// Twelve requests for five places.
fn quota(read: &str, update: &str, invariant: &str) -> Design {
    let text = format!(
        "setup = ['CREATE TABLE t (id INT PRIMARY KEY, v INT)', 'INSERT INTO t VALUES (1, 0)', 'CREATE TABLE log (who INT)']
         [[request]]\nname = 'claim'\ncount = 12
         steps = [{{ begin = 'required' }}, {{ sql = 'SELECT v FROM t WHERE id = 1 {read}' }}, {{ refuse_if = ':v >= 5' }},
           {{ sql = 'UPDATE t SET v = {update} WHERE id = 1' }}, {{ sql = 'INSERT INTO log VALUES (:n)' }}, {{ commit = true }}]
         [[invariant]]\nname = 'quota'\n{invariant}"
    );
    Design::scenario("quota", &text).faults("none")
}

const AT_MOST_FIVE: &str = "always = '(SELECT COUNT(*) FROM log) <= 5'";

fn least() -> Exploring<'static> {
    Exploring {
        more_schedules: 0,
        ..alone()
    }
}

#[test]
fn it_chooses_an_instance_in_which_the_property_could_break_and_says_which() {
    let broken = quota("", "v + 1", AT_MOST_FIVE)
        .explore_within(&least())
        .unwrap();
    let found = broken.violation().unwrap().counterexample.as_ref().unwrap();
    assert_eq!(found.replay().verdict, Verdict::Violated);

    let sound = quota("FOR UPDATE", "v + 1", AT_MOST_FIVE);
    let held = sound.explore_within(&least()).unwrap();
    assert_eq!(held.verdict, Verdict::Held);
    let text = held
        .to_string()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(
        text.contains("only 2 of them race, at the start or after 4 that come one by one"),
        "{held}"
    );
    let more = sound
        .explore_within(&Exploring {
            more_schedules: 5000,
            ..alone()
        })
        .unwrap();
    assert!(
        more.exploration
            .unwrap()
            .covered
            .iter()
            .any(|one| one.racers == 3)
    );
    let given = sound.set("requests", 3).explore_within(&least()).unwrap();
    assert_eq!(
        (given.verdict, given.exploration.unwrap().covered),
        (Verdict::Undecided, vec![])
    );
}

/// A lost update at the start lets a sixth in, long after the race.
#[test]
fn the_other_requests_come_after_the_race_if_the_end_needs_them() {
    let exactly = "finally = '(SELECT COUNT(*) FROM log) = 5'";
    let explored = |read| {
        quota(read, ":v + 1", exactly)
            .explore_within(&least())
            .unwrap()
    };
    assert_eq!(explored("FOR UPDATE").verdict, Verdict::Held);
    let broken = explored("");
    let found = broken.violation().unwrap().counterexample.as_ref().unwrap();
    assert_eq!(found.replay().verdict, Verdict::Violated);
}

const FINGERPRINTS: Reductions = Reductions {
    fingerprints: true,
    ..Reductions::NONE
};

/// Each property is judged by itself, so that no checker keeps steps in order for another.
fn assert_same_outcomes(design: &Design, properties: &[&str], fewer: Reductions) {
    for property in properties {
        let design = design.clone().property(property);
        println!("{design:?}");
        let all = outcomes(&design, Reductions::ALL, Hints::ALL);
        assert!(!all.is_empty(), "{design:?}");
        assert_eq!(all, outcomes(&design, fewer, Hints::ALL), "{design:?}");
    }
}

/// Alone, each must make no difference. With all off, none can hide another's mistake.
#[test]
fn no_hint_loses_an_outcome_of_the_real_models() {
    for design in [
        joins("redisson", "none")
            .set("wait", "50ms")
            .property("no-lost-wakeup"),
        joins("setnx", "none")
            .set("wait", "20ms")
            .property("no-orphaned-lock"),
    ] {
        let all = outcomes(&design, Reductions::ALL, Hints::ALL);
        assert!(!all.is_empty());
        for hints in Hints::each_off().into_iter().chain([Hints::NONE]) {
            assert_eq!(
                all,
                outcomes(&design, Reductions::ALL, hints),
                "{design:?} {hints:?}"
            );
        }
    }
}

#[test]
fn what_jobs_and_consumers_forget_loses_no_outcome() {
    let steps = "steps = [{ sql = 'SELECT v FROM t' }, { sql = 'UPDATE t SET v = :v + 1' }]";
    let job = format!("[[job]]\nname = 'add'\nevery = '1s'\nticks = 2\n{steps}");
    let consumer = format!(
        "[[request]]\nname = 'ask'\ncount = 2\nsteps = [{{ publish = 'adds' }}]
        [[consumer]]\nname = 'add'\ntopic = 'adds'\n{steps}"
    );
    for work in [job, consumer] {
        let is_not =
            |v| format!("[[invariant]]\nname = 'not-{v}'\nfinally = '(SELECT v FROM t) <> {v}'\n");
        let text = format!(
            "setup = ['CREATE TABLE t (v INT)', 'INSERT INTO t VALUES (0)']\n{work}\n{}",
            String::from_iter((1..=4).map(is_not))
        );
        let design = Design::scenario("flow", &text).faults("none");
        let mut remembering = Hints::ALL;
        remembering.forget_since = false;
        let all = outcomes(&design, Reductions::ALL, Hints::ALL);
        assert!(all.len() > 1);
        assert_eq!(all, outcomes(&design, Reductions::ALL, remembering));
    }
}

#[test]
fn the_reductions_lose_no_outcome_of_the_real_models() {
    let on_one = |design: Design| design.set("instances", 1);
    let inside = on_one(joins("monitor", "none").set("placement", "inside"));
    assert_same_outcomes(&inside, &["no-lost-update"], Reductions::NONE);
    assert_same_outcomes(
        &on_one(joins("for-update", "none")),
        &["capacity"],
        Reductions::NONE,
    );
    assert_same_outcomes(
        &joins("none", "cancel"),
        &["no-deadlock", "no-empty-seat"],
        FINGERPRINTS,
    );
    let impatient = joins("setnx", "throw").set("wait", "20ms");
    assert_same_outcomes(&impatient, &["mutual-exclusion"], FINGERPRINTS);
    assert_same_outcomes(
        &joins("pubsub-no-recheck", "none"),
        &["no-lost-wakeup"],
        FINGERPRINTS,
    );
}

#[test]
#[ignore = "takes a minute; CI runs it"]
fn the_search_loses_no_outcome_by_the_symmetry_of_three_requests() {
    let apart = Hints {
        interchangeable: false,
        ..Hints::ALL
    };
    for design in [
        joins("for-update", "throw"),
        joins("optimistic", "none"),
        joins("monitor", "throw"),
        joins("redisson", "none").set("instances", 1),
        joins("setnx", "none").set("wait", "20ms"),
    ] {
        let design = design.set("requests", 3).set("capacity", 2);
        assert!(
            design.build().unwrap().blueprint.setup.are_interchangeable,
            "{design:?}"
        );
        let [all, with_none] =
            [Hints::ALL, apart].map(|hints| outcomes(&design, Reductions::ALL, hints));
        assert_eq!(all, with_none, "{design:?}");
    }
}

#[test]
#[ignore = "takes minutes; CI runs it"]
fn the_search_loses_no_outcome_of_the_real_models_under_faults() {
    let cases: [(Design, &[&str]); 9] = [
        (
            joins("redisson", "pause"),
            &["mutual-exclusion", "first-come-order"],
        ),
        (
            joins("redisson", "drop"),
            &["no-lost-wakeup", "no-orphaned-lock"],
        ),
        (joins("redisson", "evict"), &["capacity"]),
        (joins("redisson", "cancel"), &["no-leaked-lock"]),
        (
            joins("redisson-fenced-write-only", "slow"),
            &["no-lost-update"],
        ),
        (
            joins("setnx-bare-delete", "restart").set("wait", "20ms"),
            &["no-foreign-release"],
        ),
        (joins("named-lock", "drop"), &["mutual-exclusion"]),
        (joins("for-update", "partition,delay"), &["no-lock-timeout"]),
        (
            joins("lock-table", "crash").set("wait", "20ms"),
            &["no-lost-ack"],
        ),
    ];
    for (design, properties) in cases {
        assert_same_outcomes(&design, properties, FINGERPRINTS);
    }
}

#[test]
#[ignore = "takes half a minute; CI runs it"]
fn the_search_covers_three_fenced_requests_and_a_pause() {
    let bounds = Exploring {
        timeout: Duration::from_secs(1800),
        ..Exploring::default()
    };
    let design = joins("redisson-fenced", "pause")
        .property("capacity")
        .set("requests", 3);
    let report = design.explore_within(&bounds).unwrap();
    assert_eq!(report.verdict, Verdict::Held);
    assert!(report.exploration.unwrap().schedules < 100_000);
}

#[test]
#[ignore = "takes minutes; CI runs it"]
fn the_search_alone_finds_the_violated_rows_that_have_small_stories() {
    let missed = rows("violated").into_iter().filter_map(|row| {
        let report = row
            .design()
            .sample(&locklab::Sampling {
                stop_early: true,
                ..locklab::Sampling::of(0..2000)
            })
            .unwrap();
        let found = report.violation().unwrap().counterexample.clone().unwrap();
        let bounds = Exploring {
            max_faults: found.story.faults.len() as u32,
            timeout: Duration::from_secs(900),
            ..alone()
        };
        if found.story.requests > 3 || bounds.max_faults > 2 {
            return None;
        }
        let report = row
            .design()
            .set_all(&found.scenario.settings)
            .explore_within(&bounds)
            .unwrap();
        println!("{:?} {:?}", row.design(), report.exploration);
        (report.verdict != Verdict::Violated).then(|| format!("{row:?}\n{}\n{report}", found.story))
    });
    assert_eq!(missed.collect::<Vec<_>>().join("\n"), "");
}

#[test]
#[ignore = "takes minutes; CI runs it"]
fn the_search_contradicts_no_held_row() {
    let contradicted = rows("held").into_iter().filter_map(|row| {
        let report = row
            .design()
            .explore_within(&Exploring {
                timeout: Duration::from_secs(2),
                more_schedules: 0,
                ..alone()
            })
            .unwrap();
        println!(
            "{:?} {:?} {:?}",
            report.verdict,
            row.design(),
            report.exploration
        );
        (report.verdict == Verdict::Violated).then(|| format!("{row:?}\n{report}"))
    });
    assert_eq!(contradicted.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn a_statement_that_can_stall_at_each_of_many_rows_does_not_double_the_schedules_with_each() {
    let schedules = |rows: u32| {
        let values = Vec::from_iter((0..rows).map(|id| format!("({id}, 0)"))).join(", ");
        let text = format!(
            r#"setup = ["CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES {values}"]
            request = [{{ name = "add", count = 2, steps = [{{ sql = "UPDATE t SET v = v + 1" }}] }}]"#
        );
        let bounds = Exploring {
            seeds: 0,
            ..Exploring::default()
        };
        let report = Design::scenario("flow", &text)
            .faults("none")
            .explore_within(&bounds);
        let exploration = report.unwrap().exploration.unwrap();
        assert!(exploration.complete);
        exploration.schedules
    };
    assert!(schedules(24) < 8 * schedules(12));
}

//! A violation is not blamed on a fault that it can do without.

use locklab::model::sim::Fault;
use locklab::{Design, Exploring, Report};

fn design(name: &str) -> Design {
    let path = format!("{}/tests/data/rare/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    Design::scenario("flow", &std::fs::read_to_string(path).unwrap()).property("bug")
}

fn needs(report: &Report) -> &[Vec<Fault>] {
    &report.property("bug").unwrap().needs
}

#[test]
fn one_kind_that_persists_is_enough_to_use_up_the_tries() {
    let design = design("retry-runs-out").faults("drop,throw");
    let report = design.seeds(1000).check().unwrap();
    assert_eq!(needs(&report), [[Fault::Drop], [Fault::Throw]]);
}

#[test]
fn explore_names_more_than_the_first_fault_that_it_met() {
    let design = design("stock-given-back").faults("drop,failover");
    let report = design.explore().unwrap();
    assert_eq!(needs(&report), [[Fault::Drop], [Fault::Failover]]);
}

#[test]
fn explore_tries_every_schedule_with_no_fault_before_it_blames_one() {
    let text = r#"
        setup = ["CREATE TABLE t (v INT)", "INSERT INTO t VALUES (0)"]
        [[request]]
        name = "add"
        count = 2
        steps = [{ sql = "SELECT v FROM t" }, { sql = "UPDATE t SET v = :v + 1" }]
        [[invariant]]
        name = "bug"
        finally = "(SELECT v FROM t) = 2"
    "#;
    let bounds = Exploring {
        seeds: 0,
        ..Exploring::default()
    };
    let design = Design::scenario("flow", text).property("bug");
    let report = design.explore_within(&bounds).unwrap();
    assert_eq!(needs(&report), [Vec::<Fault>::new()]);
    assert!(
        report
            .told()
            .unwrap()
            .story
            .as_ref()
            .unwrap()
            .faults
            .is_empty()
    );
}

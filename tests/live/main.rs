//! Tests on real servers, named by LOCKLAB_MYSQL, LOCKLAB_POSTGRESQL and LOCKLAB_REDIS. `.ci/live` starts some.

mod cases;
mod designs;
mod differential_mysql;
mod differential_mysql_moves;
mod differential_mysql_themes;
mod differential_postgresql;
mod differential_postgresql_themes;
mod differential_redis;
mod mysql_client;
mod mysql_expression_forms;
mod mysql_expressions;
mod mysql_letters;
mod mysql_locks;
mod mysql_plans;
mod mysql_races;
mod postgresql_designs;
mod race;
mod real_code;
mod safety;

use locklab::live::Live;
use proptest::test_runner::{Config, RngSeed, TestRunner};

fn url(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run .ci/live"))
}

fn live() -> Live {
    Live::new(Some(&url("LOCKLAB_MYSQL")), Some(&url("LOCKLAB_REDIS"))).unwrap()
}

fn postgresql() -> Live {
    Live::new(None, None)
        .unwrap()
        .with_postgresql(&url("LOCKLAB_POSTGRESQL"))
        .unwrap()
}

/// How many cases a differential test generates: LOCKLAB_CASES, or a small batch.
fn generated_cases(small_batch: u32) -> u32 {
    std::env::var("LOCKLAB_CASES").map_or(small_batch, |count| count.parse().unwrap())
}

/// LOCKLAB_SEED, or else 1.
fn seed() -> u64 {
    std::env::var("LOCKLAB_SEED").map_or(1, |seed| seed.parse().unwrap())
}

fn seeded_runner() -> TestRunner {
    TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed()),
        failure_persistence: None,
        ..Config::default()
    })
}

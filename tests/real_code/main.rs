//! Real code, written on `redis` and `tokio`, under locklab.

#[path = "../../examples/real_client/lock.rs"]
mod lock;

mod cancelling;
mod connections;
mod properties;
mod repeating;
mod stories;
mod time;

use std::error::Error;
use std::time::Duration;

use locklab::real_code::Request;
use locklab::{Design, Exploring, Story, Verdict};

type Outcome = Result<(), Box<dyn Error>>;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Two requests, a few seeds and no faults.
fn small(code: impl AsyncFn(Request) -> Outcome + Send + Sync + 'static) -> Design {
    let design = Design::real_code("test", code).set("requests", 2);
    design.faults("none").seeds(40)
}

/// The example's lock.
async fn locked(request: Request) -> Outcome {
    let mut redis = request.connect().await?;
    let work = request.critical_section("lock", async {});
    lock::with_lock(&mut redis, "lock", work).await?;
    Ok(())
}

/// The verdict of exhaustive search, with no help from sampling.
fn explored(design: &Design) -> Verdict {
    let unsampled = Exploring {
        seeds: 0,
        ..Default::default()
    };
    design.explore_within(&unsampled).unwrap().verdict
}

#[track_caller]
fn assert_tells(story: &Story, phrases: &[&str]) {
    let text = story.to_string();
    let mut rest = text.as_str();
    for phrase in phrases {
        let found = rest.split_once(phrase);
        rest = found
            .unwrap_or_else(|| panic!("no {phrase:?} in\n{text}"))
            .1;
    }
}

#[track_caller]
fn assert_undecided(design: Design, reason: &str) {
    let report = design.check().unwrap();
    let problems = report.problems.concat();
    assert_eq!(report.verdict, Verdict::Undecided, "{report}");
    assert!(problems.contains(reason), "{report}");
    assert!(problems.contains("docs/reference/rust.md"), "{report}");
}

//! How a failing run is told.

mod causes;
mod constructs;
mod folding;
mod own_bugs;
mod telling;
mod whole_truth;

use locklab::{Design, Sampling, Story};

/// `first-come` with few requests, which is quick.
fn joining(strategy: &str, faults: &str) -> Design {
    let design = Design::new("first-come").strategy(strategy).faults(faults);
    design.set("requests", 4).set("capacity", 1)
}

/// The story of the first seed from `first` on that breaks the property.
fn story_from(first: u64, design: Design, property: &str) -> Story {
    let sampling = Sampling {
        stop_early: true,
        ..Sampling::of(first..first + 10_000)
    };
    let report = design.property(property).sample(&sampling).unwrap();
    report
        .violation()
        .expect("it breaks")
        .story
        .clone()
        .unwrap()
}

fn story(design: Design, property: &str) -> Story {
    story_from(0, design, property)
}

#[track_caller]
fn assert_tells(story: &Story, in_order: &[&str]) {
    let text = story.to_string();
    in_order
        .iter()
        .fold(&text[..], |rest, phrase| match rest.split_once(phrase) {
            Some((_, rest)) => rest,
            None => panic!("{phrase:?} is missing or out of order in:\n{text}"),
        });
}

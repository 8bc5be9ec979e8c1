//! Stories, lessons and pages. `tests/browser` opens the pages in a real browser.

mod hostile;
mod lessons;
mod pages;
mod site;
mod stories;

use std::path::Path;

use locklab::{Design, Sampling, Story};

struct Ran {
    code: i32,
    out: String,
    err: String,
}

/// Runs a command line, whose words have single spaces between, in a folder.
fn locklab(folder: &Path, line: &str) -> Ran {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_locklab"))
        .current_dir(folder)
        .args(line.split(' '))
        .output()
        .unwrap();
    Ran {
        code: output.status.code().unwrap(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

fn read(folder: &Path, name: &str) -> String {
    std::fs::read_to_string(folder.join(name)).unwrap()
}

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

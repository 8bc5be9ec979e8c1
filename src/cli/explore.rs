//! `locklab explore`.

use std::time::Duration;

use clap::Args;

use super::again::Search;
use super::options::{DesignOptions, JobOptions, ReportOptions};
use super::output;
use crate::base::Error;
use crate::check::{Exploring, Verdict};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    design: DesignOptions,
    /// The most faults in one schedule
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = clap::value_parser!(u32).range(..=16))]
    max_faults: u32,
    /// When to give up; what is not violated by then is undecided. If given, it is spent on larger instances [default: 60s]
    #[arg(long, value_name = "D", value_parser = locklab_models::settings::positive_duration)]
    timeout: Option<Duration>,
    /// Seeds to sample first, within the same bounds; 0 leaves only the exhaustive search
    #[arg(long, value_name = "N", default_value_t = 1000)]
    seeds: u64,
    #[command(flatten)]
    jobs: JobOptions,
    #[command(flatten)]
    report: ReportOptions,
}

pub(super) fn run(arguments: &Arguments) -> Result<Verdict, Error> {
    let design = arguments.design.design()?;
    arguments.report.check(&design)?;
    let report = output::watched(None, |progress| {
        arguments.jobs.run(|| {
            let usual = Exploring::default();
            design.explore_within(&Exploring {
                max_faults: arguments.max_faults,
                timeout: arguments.timeout.unwrap_or(usual.timeout),
                more_schedules: arguments.timeout.map_or(usual.more_schedules, |_| u64::MAX),
                seeds: arguments.seeds,
                progress,
                ..usual
            })
        })
    })?;
    let mut options = Vec::new();
    let mut add = |option: &str, value: String| options.extend([option.to_owned(), value]);
    let usual = Exploring::default();
    if arguments.max_faults != usual.max_faults {
        add("--max-faults", arguments.max_faults.to_string());
    }
    if arguments.seeds != usual.seeds {
        add("--seeds", arguments.seeds.to_string());
    }
    if let Some(timeout) = arguments.timeout {
        add("--timeout", format!("{}ms", timeout.as_millis()));
    }
    let search = Search {
        subcommand: "explore",
        options,
        seeds: None,
        repeats: true,
    };
    output::deliver(&design, &report, &arguments.report, &search)
}

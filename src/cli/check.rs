//! `locklab check`.

use std::ops::Range;

use clap::Args;

use super::engines::{EngineName, EngineOptions};
use super::options::{DesignOptions, JobOptions, ReportOptions};
use super::output;
use crate::base::Error;
use crate::check::{Sampling, Verdict};
use crate::design::{Design, Reruns};

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    design: DesignOptions,
    /// Judge each kind of request against itself, and each pair that touches the same data
    #[arg(long, conflicts_with_all = ["seed", "engine", "save", "html", "hazards", "coverage", "format"])]
    each: bool,
    /// How many seeds to run, or which: A..B leaves B out [default: 10000; 1000 with --each; 10 on real servers]
    #[arg(long, value_name = "N|A..B", value_parser = seed_range)]
    seeds: Option<Range<u64>>,
    /// Run this seed alone
    #[arg(long, value_name = "S", conflicts_with = "seeds", value_parser = clap::value_parser!(u64).range(..u64::MAX))]
    seed: Option<u64>,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    jobs: JobOptions,
    #[command(flatten)]
    report: ReportOptions,
}

fn seed_range(text: &str) -> Result<Range<u64>, String> {
    let (first, end) = text.split_once("..").unwrap_or(("0", text));
    let seeds = first.trim().parse().ok().zip(end.trim().parse().ok());
    (seeds
        .map(|(first, end)| first..end)
        .filter(|seeds| !seeds.is_empty()))
    .ok_or_else(|| "expected a count above 0, or a range such as 10000..20000".to_owned())
}

fn run_each(arguments: &Arguments, design: &Design) -> Result<Verdict, Error> {
    let each = output::watched(None, |progress| {
        arguments.jobs.run(|| {
            design.check_each(&Sampling {
                progress,
                ..Sampling::of(arguments.seeds.clone().unwrap_or(0..1000))
            })
        })
    })?;
    let format = arguments.report.show.format();
    output::show(format, &each, &each.to_string(), None)?;
    Ok(each.verdict)
}

pub(super) fn run(arguments: &Arguments) -> Result<Verdict, Error> {
    let design = arguments.design.design()?;
    arguments.report.check(&design)?;
    if arguments.each {
        return run_each(arguments, &design);
    }
    let engine = arguments.engine.engine()?;
    let engine = engine.as_ref();
    if arguments.report.save.is_some() && engine.reruns() != Reruns::ByChoices {
        return Err(Error::new(format!(
            "--save needs the default engine: {} cannot repeat a run's choices",
            engine.name()
        )));
    }
    let one_seed = arguments.seed.map(|seed| seed..seed + 1);
    // Runs on real servers take real time, and side by side they would use up the connections.
    let (count, jobs) = match arguments.engine.engine {
        EngineName::Live => (10, arguments.jobs.jobs.or(Some(1))),
        _ => (10_000, arguments.jobs.jobs),
    };
    let seeds = one_seed.or(arguments.seeds.clone()).unwrap_or(0..count);
    let report = output::watched(Some(seeds.end - seeds.start), |progress| {
        JobOptions { jobs }.run(|| {
            design.sample(&Sampling {
                engine,
                progress,
                hazard_stories: arguments.report.shows_hazards(),
                ..Sampling::of(seeds)
            })
        })
    })?;
    let seed = report
        .told()
        .and_then(|violation| violation.seed)
        .or(report.problem_seed);
    let again = seed
        .filter(|_| engine.reruns() != Reruns::Never)
        .map(|seed| {
            let mut words = vec!["check".to_owned()];
            words.extend(design.arguments());
            if engine.reruns() != Reruns::ByChoices {
                words.extend(["--engine", engine.name()].map(str::to_owned));
            }
            words.extend(["--seed".to_owned(), seed.to_string()]);
            words
        });
    output::deliver(&design, &report, &arguments.report, again)
}

//! `locklab check`.

use std::ops::Range;

use clap::Args;

use super::again::Search;
use super::engines::{EngineName, EngineOptions};
use super::options::{DesignOptions, Format, JobOptions, ReportOptions};
use super::{output, several};
use crate::base::Error;
use crate::check::{Progress, Report, Sampling, Verdict};
use crate::design::{Design, Engine, Reruns};

#[derive(Args)]
#[command(mut_args(|arg| match arg.get_id().as_str() {
    "target" => arg.help("A workload's name, a scenario file, or a folder of them"),
    _ => arg,
}))]
pub(super) struct Arguments {
    #[command(flatten)]
    design: DesignOptions,
    /// More scenario files, or folders of them; all get one summary
    #[arg(value_name = "MORE")]
    more: Vec<String>,
    /// Judge each kind of request against itself, and each pair that touches the same data
    #[arg(long, conflicts_with_all = ["seed", "engine", "save", "html", "verbose", "hazards", "coverage", "format"])]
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

impl Arguments {
    fn seeds(&self) -> Range<u64> {
        // Runs on real servers take real time.
        let count = match self.engine.engine {
            EngineName::Live => 10,
            _ => 10_000,
        };
        let one_seed = self.seed.map(|seed| seed..seed + 1);
        one_seed.or(self.seeds.clone()).unwrap_or(0..count)
    }

    fn sample(
        &self,
        design: &Design,
        engine: &dyn Engine,
        progress: &Progress,
    ) -> Result<Report, Error> {
        // Side by side, runs on real servers would use up the connections.
        let jobs = match self.engine.engine {
            EngineName::Live => self.jobs.jobs.or(Some(1)),
            _ => self.jobs.jobs,
        };
        JobOptions { jobs }.run(|| {
            design.sample(&Sampling {
                engine,
                progress,
                hazard_stories: self.report.shows_hazards(),
                ..Sampling::of(self.seeds())
            })
        })
    }

    fn search(&self, engine: &dyn Engine) -> Search {
        let seeds = self
            .seeds
            .iter()
            .map(|seeds| ["--seeds".to_owned(), format!("{seeds:?}")]);
        Search {
            subcommand: "check",
            options: match engine.reruns() {
                Reruns::ByChoices => Vec::new(),
                _ => vec!["--engine".to_owned(), engine.name().to_owned()],
            },
            seeds: Some(seeds.flatten().collect()),
            repeats: engine.reruns() != Reruns::Never,
        }
    }
}

fn run_several(arguments: &Arguments, files: &[String]) -> Result<Verdict, Error> {
    if arguments.each || arguments.report.takes_one_report() {
        return Err(Error::new(
            "--each, --save, --html and --format mermaid take one file",
        ));
    }
    let (engine, seeds) = (arguments.engine.engine()?, arguments.seeds());
    let runs = (seeds.end - seeds.start).saturating_mul(files.len() as u64);
    let results = output::watched(Some(runs), |progress| {
        let check = |file: &String| {
            let design = arguments.design.design_of(file)?;
            arguments.report.check(&design)?;
            let report = arguments.sample(&design, engine.as_ref(), progress)?;
            Ok((design, report))
        };
        Vec::from_iter(files.iter().map(check))
    });
    several::deliver(
        files,
        &results,
        &arguments.report,
        &arguments.search(engine.as_ref()),
    )
}

pub(super) fn run(arguments: &Arguments) -> Result<Verdict, Error> {
    let target = &arguments.design.target;
    if !arguments.more.is_empty() || several::is_a_folder(target) {
        let files = several::files([target].into_iter().chain(&arguments.more))?;
        return run_several(arguments, &files);
    }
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
    let seeds = arguments.seeds();
    let report = output::watched(Some(seeds.end - seeds.start), |progress| {
        arguments.sample(&design, engine, progress)
    });
    let report = report.or_else(|error| {
        // CI must learn of the error from the file that it reads.
        if let format @ (Format::Junit | Format::Github) = arguments.report.show.format() {
            output::show_all(format, &[(target, Err(&error))])?;
        }
        Err(error)
    })?;
    output::deliver(
        &design,
        &report,
        &arguments.report,
        &arguments.search(engine),
    )
}

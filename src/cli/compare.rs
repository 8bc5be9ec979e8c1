//! `locklab compare`.

use clap::{Args, ValueEnum};

use super::options::{JobOptions, PageOptions, SettingOptions};
use super::output;
use crate::advice::compare::Comparing;
use crate::base::Error;
use crate::check::Verdict;
use crate::design::Design;

#[derive(Args)]
pub(super) struct Arguments {
    /// A workload's name, or a scenario file whose lock steps take each lock in turn
    target: String,
    /// Compare only these; may be repeated, or have commas between [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    strategy: Vec<String>,
    /// Compare MySQL with PostgreSQL, each at each isolation level, in place of the strategies
    #[arg(long)]
    databases: bool,
    /// The kinds to try, each alone: none, all, or names with commas between
    #[arg(long, value_name = "KINDS", default_value = "all")]
    faults: String,
    #[command(flatten)]
    settings: SettingOptions,
    /// Seeds for each strategy and fault with a few requests; a hundredth as many run at full size
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    #[command(flatten)]
    jobs: JobOptions,
    /// How to print the tables
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Print one JSON object
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    page: PageOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
}

pub(super) fn run(arguments: &Arguments) -> Result<Verdict, Error> {
    arguments.page.check()?;
    let design = Design::new(&arguments.target).faults(&arguments.faults);
    let design = arguments.settings.apply(design)?;
    let comparing = Comparing {
        strategies: arguments.strategy.clone(),
        databases: arguments.databases,
        ..Comparing::with_seeds(arguments.seeds)
    };
    let comparison = output::watched(Some(design.runs_to_compare(&comparing)?), |progress| {
        (arguments.jobs).run(|| {
            design.compare(&Comparing {
                progress,
                ..comparing
            })
        })
    })?;
    match (arguments.json, arguments.format) {
        (true, _) | (_, Format::Json) => output::print_json(&comparison)?,
        (_, Format::Markdown) => output::print(&comparison.markdown())?,
        (_, Format::Text) => output::print_verdicts(&comparison.to_string())?,
    }
    arguments.page.write(|| comparison.html())?;
    Ok(comparison.completeness())
}

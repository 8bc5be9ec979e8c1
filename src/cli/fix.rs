//! `locklab fix`.

use std::path::PathBuf;

use clap::Args;

use super::options::{JobOptions, PageOptions, SettingOptions};
use super::output;
use crate::advice::fix::{Fixing, Outcome};
use crate::base::Error;
use crate::base::text::shell_line;
use crate::check::Verdict;
use crate::design::Design;
use crate::design::scenario::Framework;

#[derive(Args)]
#[command(
    after_help = "Exit codes: 0 a fix, or nothing is broken; 1 no fix, or none that survives the faults named; 2 wrong usage or input; 3 cut short"
)]
pub(super) struct Arguments {
    /// A scenario file
    file: String,
    /// Of a scenario file, take only these kinds of request, with commas between
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    only: Vec<String>,
    /// What the fix must survive: none, all (every kind that applies), or names with commas between
    #[arg(long, value_name = "KINDS", default_value = "all")]
    faults: String,
    /// Mend only this property; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    property: Vec<String>,
    /// Give the advice for spring, django, rails, sqlalchemy, prisma or go, whatever the file's `stack` says
    #[arg(long, value_name = "NAME")]
    stack: Option<Framework>,
    #[command(flatten)]
    settings: SettingOptions,
    /// Seeds for the check of the file, and as many fresh ones for each fix
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..1 << 32))]
    seeds: u64,
    /// Write the best fix here; a file that exists is never overwritten
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    jobs: JobOptions,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    page: PageOptions,
}

pub(super) fn run(arguments: &Arguments) -> Result<Verdict, Error> {
    let mut design = arguments
        .settings
        .apply(Design::new(&arguments.file).faults(&arguments.faults))?;
    design = design.only_kinds(&arguments.only);
    for name in &arguments.property {
        design = design.property(name);
    }
    if let Some(path) = &arguments.out {
        design.check_place_for_fix(path)?;
    }
    arguments.page.check()?;
    let found = output::watched(None, |progress| {
        arguments.jobs.run(|| {
            design.fix(&Fixing {
                seeds: arguments.seeds,
                stack: arguments.stack,
                progress,
                ..Fixing::default()
            })
        })
    })?;
    if arguments.json {
        output::print_json(&found)?;
    } else {
        output::print(&found.to_string())?;
    }
    if let Some(path) = &arguments.out {
        let file = shell_line(&[path.display().to_string()]);
        match found.fixes.first() {
            Some(best) => {
                best.save(path)?;
                if !arguments.json {
                    output::print(&format!("\nWrote fix 1 to {file}.\n"))?;
                }
            }
            None => output::remark(&format!("There is no fix, so {file} was not written.")),
        }
    }
    arguments.page.write(|| found.html(&design))?;
    Ok(match found.outcome {
        Outcome::NothingBroken | Outcome::Fixed => Verdict::Held,
        // A fault that was asked for by name must be survived.
        Outcome::PartlyFixed if arguments.faults.trim() == "all" => Verdict::Held,
        Outcome::PartlyFixed | Outcome::NoneFound => Verdict::Violated,
        Outcome::CutShort => Verdict::Undecided,
    })
}

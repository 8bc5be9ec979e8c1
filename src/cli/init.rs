//! `locklab init`.

use std::path::PathBuf;

use clap::Args;

use super::options::SettingOptions;
use super::output;
use crate::base::Error;
use crate::base::files::{self, FileKind};
use crate::base::text::shell_line;
use crate::check::Verdict;
use crate::design::Design;
use crate::design::scenario::{SCHEMA, SCHEMA_FILE, STARTER};

/// Any release's copy may be replaced.
const SCHEMA_COPY: FileKind = FileKind {
    noun: "the schema of scenario files",
    is_own: |_, text| {
        serde_json::from_str::<serde_json::Value>(text)
            .is_ok_and(|schema| schema["title"] == "locklab scenario")
    },
};

#[derive(Args)]
pub(super) struct Arguments {
    /// Where to write it; a file that exists is never overwritten
    #[arg(
        default_value = "scenario.toml",
        default_value_if("race", "true", "race.toml")
    )]
    file: PathBuf,
    /// Write a race file, for `locklab race`
    #[arg(long, conflicts_with_all = ["from", "set"])]
    race: bool,
    /// Start from this workload of `locklab list`, in place of the commented starter
    #[arg(long, value_name = "WORKLOAD")]
    from: Option<String>,
    /// A lock, or one of that workload's own strategies [default: none]
    #[arg(long, value_name = "NAME", requires = "from")]
    strategy: Option<String>,
    #[command(flatten)]
    settings: SettingOptions,
}

pub(super) fn run(arguments: &Arguments) -> Result<Verdict, Error> {
    let file = shell_line(&[arguments.file.display().to_string()]);
    if arguments.race {
        files::write_new(
            &arguments.file,
            &crate::race::STARTER.replace("THIS_FILE", &file),
        )?;
        output::print(&format!(
            "Wrote {file}. Fill it in, and then: locklab race {file} -- YOUR COMMAND\n"
        ))?;
        return Ok(Verdict::Held);
    }
    let text = match &arguments.from {
        Some(workload) => {
            let design = Design::of_the_catalogue(workload)
                .strategy(arguments.strategy.as_deref().unwrap_or("none"));
            arguments.settings.apply(design)?.to_scenario()?
        }
        None if arguments.settings.set.is_empty() => STARTER.to_owned(),
        None => {
            return Err(Error::new(
                "--set needs --from: the starter has its settings in its text",
            ));
        }
    };
    let schema = arguments.file.with_file_name(SCHEMA_FILE);
    SCHEMA_COPY.check(&schema)?;
    files::write_new(
        &arguments.file,
        &format!("#:schema ./{SCHEMA_FILE}\n{text}"),
    )?;
    SCHEMA_COPY.write(&schema, SCHEMA)?;
    output::print(&format!(
        "Wrote {file}, and {SCHEMA_FILE} for your editor. Next: locklab check {file}\n"
    ))?;
    Ok(Verdict::Held)
}

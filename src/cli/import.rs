//! `locklab import`.

use std::path::PathBuf;

use clap::Args;

use super::options::PageOptions;
use super::output;
use crate::advice::import::Importing;
use crate::base::text::shell_line;
use crate::base::{Error, files};
use crate::check::Verdict;

#[derive(Args)]
pub(super) struct Arguments {
    /// MySQL's general log, PostgreSQL's log, Hibernate's SQL log or p6spy's; and the output of Redis's MONITOR, if any
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// The tables, best with their rows from before the log, as mysqldump or pg_dump writes them; may be repeated
    #[arg(long, value_name = "FILE")]
    schema: Vec<PathBuf>,
    /// mysql or postgresql [default: told from the log and the schema]
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// The isolation level of the transactions whose own the log does not show [default: unconfirmed]
    #[arg(long, value_name = "LEVEL")]
    isolation: Option<String>,
    /// Write the scenario here; a file that exists is never overwritten [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    page: PageOptions,
}

pub(super) fn run(arguments: &Arguments) -> Result<Verdict, Error> {
    arguments.page.check()?;
    if let Some(path) = &arguments.out {
        files::check_new(path)?;
    }
    let (logs, schemas) = (arguments.logs.clone(), arguments.schema.clone());
    let imported = Importing {
        logs,
        schemas,
        database: arguments.database.clone(),
        isolation: arguments.isolation.clone(),
        progress: output::interruptible(),
    }
    .import()?;
    if let Some(path) = &arguments.out {
        imported.save(path)?;
    }
    match &arguments.out {
        _ if arguments.json => output::print_json(&imported)?,
        Some(path) => {
            let file = shell_line(&[path.display().to_string()]);
            let each = if imported.kinds.len() > 1 {
                " --each"
            } else {
                ""
            };
            output::print(&format!(
                "{imported}Wrote {file}. Next: locklab check {file}{each}\n"
            ))?;
        }
        None => {
            output::print(&imported.text)?;
            output::remark(imported.to_string().trim_end());
        }
    }
    arguments.page.write(|| imported.html())?;
    Ok(Verdict::Held)
}

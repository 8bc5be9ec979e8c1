//! `locklab check` with several files, or with folders of them.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use serde_json::json;

use super::again::{Commands, Search};
use super::options::{Format, ReportOptions};
use super::output;
use crate::base::Error;
use crate::base::text::counted;
use crate::check::{Report, Verdict};
use crate::design::Design;

/// A workload's name wins over a folder's, as it does over a file's.
pub(super) fn is_a_folder(target: &str) -> bool {
    Path::new(target).is_dir() && Design::of_the_catalogue(target).target.is_err()
}

/// The targets, each once, with a folder's `.toml` files in its place.
pub(super) fn files<'a>(targets: impl Iterator<Item = &'a String>) -> Result<Vec<String>, Error> {
    let mut files = Vec::new();
    for target in targets {
        if !is_a_folder(target) {
            files.push(target.clone());
            continue;
        }
        let own = files_under(Path::new(target))
            .map_err(|error| Error::new(format!("cannot read {target}: {error}")))?;
        if own.is_empty() {
            return Err(Error::new(format!("there is no .toml file under {target}")));
        }
        files.extend(own);
    }
    let mut seen = BTreeSet::new();
    files.retain(|file| seen.insert(file.clone()));
    Ok(files)
}

/// It leaves out what is hidden, and follows no link to a folder.
fn files_under(folder: &Path) -> io::Result<BTreeSet<String>> {
    let mut files = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if entry.file_type()?.is_dir() {
            files.extend(files_under(&path)?);
        } else if path
            .extension()
            .is_some_and(|extension| extension == "toml")
        {
            files.insert(path.display().to_string());
        }
    }
    Ok(files)
}

/// Prints all results. The verdict is the worst, and an error if any file could not be checked.
pub(super) fn deliver(
    files: &[String],
    results: &[Result<(Design, Report), Error>],
    options: &ReportOptions,
    search: &Search,
) -> Result<Verdict, Error> {
    let reports = Vec::from_iter(results.iter().flatten().map(|(_, report)| report));
    let errors = files.iter().zip(results);
    let errors =
        Vec::from_iter(errors.filter_map(|(file, result)| Some((file, result.as_ref().err()?))));
    let unchecked = errors.iter().map(|_| Verdict::Undecided);
    let worst = reports
        .iter()
        .map(|report| report.verdict)
        .chain(unchecked)
        .max();
    errors.iter().for_each(|(_, error)| output::complain(error));
    if options.show.format() == Format::Json {
        let errors = errors
            .iter()
            .map(|(file, error)| json!({ "target": file, "error": error.to_string() }));
        output::print_json(
            &json!({ "verdict": worst, "reports": reports, "errors": Vec::from_iter(errors) }),
        )?;
    } else {
        let commands = results.iter().map(|result| {
            result
                .as_ref()
                .map(|(design, report)| Commands::new(design, report, search))
        });
        let commands = Vec::from_iter(commands);
        let shown = commands.iter().map(|result| {
            result
                .as_ref()
                .map(|own| own.present(options))
                .map_err(|error| *error)
        });
        output::show_all(
            options.show.format(),
            &Vec::from_iter(files.iter().map(String::as_str).zip(shown)),
        )?;
    }
    match worst.filter(|_| errors.is_empty()) {
        Some(worst) => Ok(worst),
        None => Err(Error::new(format!(
            "{} could not be checked",
            counted(errors.len(), "file")
        ))),
    }
}

//! The terminal: results on standard output, progress and complaints on standard error.

use std::io::{ErrorKind, Write};
use std::sync::mpsc;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, NamedSource, miette};
use serde::Serialize;

use super::again::{Commands, Search};
use super::options::{Format, ReportOptions};
use crate::base::Error;
use crate::check::{Progress, Report, Verdict};
use crate::design::Design;
use crate::render::{Checked, Presented, Summary, github, junit};
use crate::story::Story;

/// Prints text. Colour is dropped for a pipe and under `NO_COLOR`, and a closed pipe is no error.
pub(super) fn print(text: &str) -> Result<(), Error> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn print_json(value: &impl Serialize) -> Result<(), Error> {
    print(&(serde_json::to_string_pretty(value).map_err(Error::new)? + "\n"))
}

/// Prints text with the verdicts in colour that open a report or stand in a table.
pub(super) fn print_verdicts(text: &str) -> Result<(), Error> {
    let colours = [
        (Verdict::Violated, AnsiColor::Red),
        (Verdict::Undecided, AnsiColor::Yellow),
        (Verdict::Held, AnsiColor::Green),
    ];
    let colour = |line: &str| {
        let openings = ["VIOLATED", "Undecided", "Held"].into_iter().zip(colours);
        let mut coloured = line.to_owned();
        for (opening, (verdict, colour)) in openings {
            let style = Style::new().bold().fg_color(Some(colour.into()));
            coloured = match line
                .strip_prefix(opening)
                .filter(|rest| rest.starts_with(':'))
            {
                Some(rest) => return format!("{style}{opening}{style:#}{rest}"),
                None => coloured.replace(
                    &format!("  {verdict}  "),
                    &format!("  {style}{verdict}{style:#}  "),
                ),
            };
        }
        coloured
    };
    print(&String::from_iter(text.split_inclusive('\n').map(colour)))
}

pub(super) fn remark(text: &str) {
    let _nowhere_else_to_say_it = writeln!(anstream::stderr(), "{text}");
}

/// Prints an error, with the lines of the file that it points at.
pub(super) fn complain(error: &Error) {
    let Some(place) = &error.place else {
        return remark(&format!("error: {error}"));
    };
    let labels = [LabeledSpan::underline(place.bytes.clone())];
    let source = NamedSource::new(&place.file, place.text.clone());
    let report = miette!(labels = labels, "{error}").with_source_code(source);
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none()).with_wrap_lines(false);
    let mut shown = String::new();
    match handler.render_report(&mut shown, report.as_ref()) {
        Ok(()) => remark(shown.trim_end()),
        Err(_) => remark(&format!("error: {error}")),
    }
}

/// What Ctrl-C stops from now on. A second one exits.
pub(super) fn interruptible() -> &'static Progress {
    static PROGRESS: Progress = Progress::new();
    let _default_stays_if_it_fails = ctrlc::set_handler(|| match PROGRESS.is_stopped() {
        true => std::process::exit(130),
        false => PROGRESS.stop(),
    });
    &PROGRESS
}

/// Runs a search with a progress bar on a terminal. Ctrl-C stops it.
pub(super) fn watched<T>(runs: Option<u64>, search: impl FnOnce(&Progress) -> T) -> T {
    let progress = interruptible();
    let (bar, template) = match runs {
        Some(runs) => (
            ProgressBar::new(runs),
            "{wide_bar} {human_pos}/{human_len} runs, {eta} left",
        ),
        None => (
            ProgressBar::no_length(),
            "{spinner} {human_pos} runs in {elapsed}",
        ),
    };
    bar.set_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    );
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(100))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                bar.set_position(progress.runs());
            }
            bar.finish_and_clear();
        });
        let _running = running;
        search(progress)
    })
}

/// Prints a result. With no story to draw, Mermaid output is empty and standard error says why.
pub(super) fn show(
    format: Format,
    result: &impl Serialize,
    text: &str,
    story: Option<&Story>,
) -> Result<(), Error> {
    match (format, story) {
        (Format::Text, _) => print_verdicts(text),
        (Format::Json, _) => print_json(result),
        (Format::Junit | Format::Github, _) => {
            Err(Error::new("only a search has a report in this format"))
        }
        (Format::Mermaid, Some(story)) => print(&format!("```mermaid\n{}```\n", story.mermaid())),
        (Format::Mermaid, None) => {
            remark(&format!("{text}\nThere is no story to draw."));
            Ok(())
        }
    }
}

/// Prints one report, or several with a summary, in a format that has room for several.
pub(super) fn show_all(format: Format, all: &[Checked<'_>]) -> Result<(), Error> {
    match format {
        Format::Junit => print(&junit::xml(all)?),
        Format::Github => print(&github::annotations(all)),
        _ => {
            let reports = all.iter().filter_map(|(_, result)| result.ok());
            let reports = String::from_iter(reports.map(|shown| format!("{shown}\n")));
            print_verdicts(&format!("{reports}{}", Summary(all)))
        }
    }
}

pub(super) fn present(format: Format, presented: Presented<'_>) -> Result<(), Error> {
    let report = presented.report;
    let story = report.told().and_then(|violation| violation.story.as_ref());
    match format {
        Format::Junit | Format::Github => show_all(format, &[(&report.target, Ok(presented))]),
        _ => show(format, report, &presented.to_string(), story),
    }
}

/// Prints a report, and writes its files.
pub(super) fn deliver(
    design: &Design,
    report: &Report,
    options: &ReportOptions,
    search: &Search,
) -> Result<Verdict, Error> {
    let commands = Commands::new(design, report, search);
    let presented = commands.present(options);
    present(options.show.format(), presented)?;
    if let Some(path) = &options.save {
        match report
            .violation()
            .and_then(|violation| violation.counterexample.as_ref())
        {
            Some(counterexample) => counterexample.save(path)?,
            None => remark(&format!(
                "There is no counterexample, so {} was not written.",
                path.display()
            )),
        }
    }
    options.show.page.write(|| presented.html(design))?;
    Ok(report.verdict)
}

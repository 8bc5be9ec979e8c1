//! The terminal: results on standard output, progress and complaints on standard error.

use std::io::{ErrorKind, Write};
use std::sync::mpsc;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, NamedSource, miette};
use serde::Serialize;

use super::next;
use super::options::{Format, ReportOptions};
use crate::base::Error;
use crate::base::text::shell_line;
use crate::check::{Progress, Report, Verdict};
use crate::design::Design;
use crate::render::Presented;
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

/// Prints text with the verdicts of its table in colour.
pub(super) fn print_verdicts(text: &str) -> Result<(), Error> {
    let colours = [
        (Verdict::Violated, AnsiColor::Red),
        (Verdict::Undecided, AnsiColor::Yellow),
        (Verdict::Held, AnsiColor::Green),
    ];
    print(
        &colours
            .iter()
            .fold(text.to_owned(), |text, (verdict, colour)| {
                let style = Style::new().bold().fg_color(Some((*colour).into()));
                text.replace(
                    &format!("  {verdict}  "),
                    &format!("  {style}{verdict}{style:#}  "),
                )
            }),
    )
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
        (Format::Mermaid, Some(story)) => print(&format!("```mermaid\n{}```\n", story.mermaid())),
        (Format::Mermaid, None) => {
            remark(&format!("{text}\nThere is no story to draw."));
            Ok(())
        }
    }
}

/// Prints a report, and writes its files. `again` is the command that shows its story again.
pub(super) fn deliver(
    design: &Design,
    report: &Report,
    options: &ReportOptions,
    again: Option<Vec<String>>,
) -> Result<Verdict, Error> {
    let again = again.map(|words| format!("locklab {}", shell_line(&words)));
    let next = next::after(design, report);
    let presented = Presented {
        report,
        next: next.as_deref(),
        again: again.as_deref(),
        lists_hazards: options.hazards,
        lists_steps: options.coverage,
    };
    let text = presented.to_string();
    let story = report.told().and_then(|violation| violation.story.as_ref());
    show(options.show.format(), report, &text, story)?;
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

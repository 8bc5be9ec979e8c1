//! Reports as JUnit XML: a suite for each file, and a case for each property that decides.

use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;

use super::causes::likeliest;
use super::{Checked, Presented};
use crate::base::Error;
use crate::base::text::printable;
use crate::check::{PropertyReport, Verdict};

#[derive(Serialize)]
struct Suite {
    name: String,
    cases: Vec<Case>,
    output: String,
}

#[derive(Default, Serialize)]
struct Case {
    name: String,
    line: Option<usize>,
    /// The element that says how it did not pass: `failure`, `error` or `skipped`.
    element: Option<&'static str>,
    message: String,
    text: String,
}

pub(crate) fn xml(all: &[Checked<'_>]) -> Result<String, Error> {
    let suite = |(name, result): &Checked<'_>| match result {
        Ok(shown) => Suite {
            name: shown.report.subject(),
            cases: cases(shown),
            output: shown.to_string(),
        },
        Err(error) => Suite {
            name: (*name).to_owned(),
            cases: vec![whole(error.to_string())],
            output: String::new(),
        },
    };
    let mut environment = Environment::new();
    // XML has no way to write most control characters, nor these two.
    environment.add_filter("legal", |text: &str| {
        Vec::from_iter(text.split('\n').map(printable))
            .join("\n")
            .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
    });
    #[derive(Serialize)]
    struct Suites {
        suites: Vec<Suite>,
    }
    let suites = Serde(Suites {
        suites: all.iter().map(suite).collect(),
    });
    let xml = environment.render_named_str("junit.xml", include_str!("junit.xml"), suites);
    Ok(xml.map_err(Error::new)? + "\n")
}

/// The case of a file that has not held, although none of its properties says so.
fn whole(message: String) -> Case {
    Case {
        name: "verdict".to_owned(),
        element: Some("error"),
        message,
        ..Case::default()
    }
}

fn cases(shown: &Presented<'_>) -> Vec<Case> {
    let report = shown.report;
    let case = |property: &PropertyReport| {
        let (element, message, text) = match property.verdict {
            _ if !property.decides => (
                Some("skipped"),
                format!("tolerated; {}", property.verdict),
                String::new(),
            ),
            Verdict::Held => (None, String::new(), String::new()),
            // A skipped case would look like a pass.
            Verdict::Undecided => (
                Some("error"),
                format!(
                    "undecided: {}",
                    property.reason.as_deref().unwrap_or_default()
                ),
                String::new(),
            ),
            Verdict::Violated => (
                Some("failure"),
                format!("{} breaks {}", property.name, likeliest(property)),
                shown.account_of(property),
            ),
        };
        Case {
            name: property.name.clone(),
            line: property.line,
            element,
            message,
            text,
        }
    };
    let listed = (report.properties.iter())
        .filter(|own| own.decides || report.tolerated.properties.contains(&own.name));
    let mut cases = Vec::from_iter(listed.map(case));
    if report.verdict != Verdict::Held && report.deciding(report.verdict).is_empty() {
        cases.push(whole(report.answer().join(" ")));
    }
    cases
}

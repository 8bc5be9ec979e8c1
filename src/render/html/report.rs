//! The pages of `check`, `explore` and `replay`.

use serde::Serialize;

use super::flow::{self, Routine};
use super::render;
use super::story::Drawn;
use crate::base::Error;
use crate::check::{Counterexample, PropertyReport, Replay, Report, Scenario};
use crate::design::Design;
use crate::render::text::Presented;

#[derive(Serialize)]
struct Finding<'a> {
    property: &'a PropertyReport,
    detail: String,
    story: Option<Drawn<'a>>,
    /// The command that tells that story again.
    again: Option<String>,
}

/// How the requests of one kind ended.
#[derive(Serialize)]
struct Kind<'a> {
    name: &'a str,
    ends: [(&'static str, u64); 4],
    shares: String,
    why: String,
}

impl Report {
    /// One self-contained page: the answer, the verdicts, and each story as a diagram to step through.
    /// `design` is the one that was searched; its stories are run again for their states.
    pub fn html(&self, design: &Design) -> Result<String, Error> {
        Presented::plain(self).html(design)
    }
}

impl<'a> Presented<'a> {
    /// As [`Report::html`], with the commands.
    pub fn html(&self, design: &Design) -> Result<String, Error> {
        self.page(Some(design))
    }

    /// A race has no design, so its page shows no flow and no states.
    pub fn page(&self, design: Option<&Design>) -> Result<String, Error> {
        #[derive(Serialize)]
        struct Page<'a> {
            report: &'a Report,
            subject: String,
            answer: Vec<String>,
            next: Option<&'a str>,
            checked: String,
            causes: Vec<(String, Option<String>)>,
            findings: Vec<Finding<'a>>,
            aside: Option<String>,
            searched: Option<String>,
            assumed: Option<String>,
            kinds: Vec<Kind<'a>>,
            caveat: Option<&'a str>,
            routines: Vec<Routine>,
            faults: Vec<(&'a str, &'a str)>,
        }
        let report = self.report;
        let told = report.told();
        let finding = |property: &'a PropertyReport| Finding {
            again: match told.is_some_and(|told| told.name == property.name) {
                true => self.again.map(str::to_owned),
                false => (self.teller)(property, None),
            },
            property,
            detail: report.detail(property),
            story: match design {
                Some(design) => Drawn::of(property, design),
                None => property.story.as_ref().map(|story| Drawn::new(story, None)),
            },
        };
        let properties = [true, false].map(|decides| report.worst_first(decides));
        let kinds = report.outcomes.iter().map(|(name, ends)| Kind {
            name,
            ends: ends.ends(),
            shares: ends.shares(),
            why: ends.why(),
        });
        let faults = report.faults.iter();
        let page = Page {
            report,
            subject: report.subject(),
            answer: report.answer(),
            next: self.next,
            checked: report.checked(),
            causes: self.other_causes(),
            findings: properties.into_iter().flatten().map(finding).collect(),
            aside: report.aside(),
            searched: report.searched(),
            assumed: report.assumed(),
            kinds: kinds.collect(),
            caveat: report.caveat(),
            routines: match design {
                Some(design) => flow::marked(design, told.and_then(|told| told.story.as_ref()))?,
                None => Vec::new(),
            },
            faults: faults.map(|fault| (fault.name(), fault.about())).collect(),
        };
        render("report.html", page)
    }
}

impl Replay {
    /// One self-contained page. `saved` is the counterexample that was replayed.
    pub fn html(&self, saved: &Counterexample, design: &Design) -> Result<String, Error> {
        self.page(&saved.scenario.target, Some((saved, design)), None)
    }

    /// As [`Replay::html`], with the command that reruns it. A saved race has no `run` on the models.
    pub(crate) fn page(
        &self,
        target: &str,
        run: Option<(&Counterexample, &Design)>,
        again: Option<&str>,
    ) -> Result<String, Error> {
        #[derive(Serialize)]
        struct Page<'a> {
            replay: &'a Replay,
            target: &'a str,
            scenario: Option<&'a Scenario>,
            again: Option<&'a str>,
            story: Drawn<'a>,
            routines: Vec<Routine>,
        }
        // A saved scenario may no longer build.
        let routines = run.and_then(|(_, design)| flow::marked(design, Some(&self.story)).ok());
        let page = Page {
            replay: self,
            scenario: run.map(|(saved, _)| &saved.scenario),
            story: Drawn::new(&self.story, run),
            routines: routines.unwrap_or_default(),
            target,
            again,
        };
        render("replay.html", page)
    }
}

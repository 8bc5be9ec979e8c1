//! What a report says in words, for a terminal and for a page alike.

use std::cmp::Reverse;

use locklab_properties::NO_RACE_ERROR;

use super::causes::{either, likeliest, needs};
use crate::base::text::{counted, listed};
use crate::check::{KindOutcomes, PropertyReport, Report, Severity, Verdict};
use crate::design::EXCLUSION;

const REASONS_NAMED: usize = 3;

fn names<'a>(properties: impl IntoIterator<Item = &'a &'a PropertyReport>) -> String {
    listed(properties.into_iter().map(|property| &property.name))
}

impl KindOutcomes {
    fn total(&self) -> u64 {
        self.succeeded + self.refused + self.failed + self.unknown
    }

    /// Only none is 0%, and only all is 100%.
    fn share(&self, count: u64) -> String {
        let percent = (count as f64 * 100.0 / self.total() as f64).round();
        match percent as u64 {
            0 if count > 0 => "under 1%".to_owned(),
            100 if count < self.total() => "over 99%".to_owned(),
            percent => format!("{percent}%"),
        }
    }

    /// Each way of ending, with its count.
    pub(super) fn ends(&self) -> [(&'static str, u64); 4] {
        [
            ("succeeded", self.succeeded),
            ("refused", self.refused),
            ("failed", self.failed),
            ("died or may be half done", self.unknown),
        ]
    }

    /// As `44% succeeded, 56% refused`.
    pub(super) fn shares(&self) -> String {
        let [succeeded, others @ ..] = self.ends();
        let met = others.into_iter().filter(|(_, count)| *count > 0);
        let shares = [succeeded].into_iter().chain(met);
        let shares = shares.map(|(end, count)| format!("{} {end}", self.share(count)));
        shares.collect::<Vec<_>>().join(", ")
    }

    fn commonest_reasons(&self) -> Vec<(&String, u64)> {
        let mut reasons: Vec<_> = self
            .reasons
            .iter()
            .map(|(why, count)| (why, *count))
            .collect();
        reasons.sort_by_key(|(_, count)| Reverse(*count));
        reasons
    }

    /// As `no seat is left (55%); connection reset (1%)`. Empty if all succeeded.
    pub(super) fn why(&self) -> String {
        let reasons = self.commonest_reasons();
        let named = reasons.iter().take(REASONS_NAMED);
        let mut parts: Vec<_> = named
            .map(|(why, count)| format!("{why} ({})", self.share(*count)))
            .collect();
        if parts.len() < reasons.len() {
            parts.push(counted(reasons.len() - parts.len(), "rarer reason"));
        }
        parts.join("; ")
    }
}

impl Report {
    /// As `first-come with redisson`.
    pub(super) fn subject(&self) -> String {
        match &self.strategy {
            Some(strategy) => format!("{} with {strategy}", self.target),
            None => self.target.clone(),
        }
    }

    /// The properties that decide, or those that do not. What has the most ordinary cause comes first, and
    /// what held comes last.
    pub(super) fn worst_first(&self, decides: bool) -> Vec<&PropertyReport> {
        let mut properties: Vec<_> = self.properties.iter().collect();
        properties.retain(|property| property.decides == decides);
        properties.sort_by_key(|property| (Reverse(property.verdict), property.precedence()));
        properties
    }

    pub(super) fn deciding(&self, verdict: Verdict) -> Vec<&PropertyReport> {
        let mut properties = self.worst_first(true);
        properties.retain(|property| property.verdict == verdict);
        properties
    }

    /// The sentences that a report opens with. The first follows the verdict's name.
    pub(super) fn answer(&self) -> Vec<String> {
        let mut sentences = match self.verdict {
            Verdict::Violated => self.what_breaks(),
            Verdict::Undecided => vec![self.why_undecided()],
            Verdict::Held => self.what_held(),
        };
        sentences.extend(
            self.unconfirmed
                .iter()
                .map(|point| format!("Line {}: {}. {}.", point.line, point.text, point.advice)),
        );
        sentences.extend(self.two_holders());
        sentences.extend(self.what_is_tolerated());
        let caveats = self.caveats.iter();
        sentences.extend(caveats.map(|caveat| format!("Caveat: {caveat}.")));
        let loser = self.property(NO_RACE_ERROR).filter(|hazard| {
            // A failure that decides is the same news.
            let is_told = self.violation().is_some_and(|told| told.hazard);
            !(hazard.decides || is_told || self.tolerated.properties.contains(&hazard.name))
        });
        sentences.extend(
            loser
                .and_then(|hazard| hazard.breach.as_ref())
                .map(|breach| {
                    format!("The loser of a race can get an error ({NO_RACE_ERROR}): {breach}.")
                }),
        );
        sentences
    }

    fn what_breaks(&self) -> Vec<String> {
        let violated = self.deciding(Verdict::Violated);
        let first = self.violation().expect("the verdict is violated");
        let (same, others): (Vec<_>, Vec<_>) = violated
            .into_iter()
            .partition(|property| likeliest(property) == likeliest(first));
        let mut sentences = vec![format!(
            "{} breaks {} {}.",
            self.subject(),
            names(&same),
            likeliest(first)
        )];
        if !others.is_empty() {
            sentences[0] += &format!(" It also breaks {}.", names(&others));
        }
        let cause = first.story.as_ref().and_then(|story| story.cause.as_ref());
        sentences.extend(cause.map(|cause| format!("In the story below, {cause}.")));
        sentences
    }

    /// Whether its answer says of any failure that it does not decide.
    pub(super) fn has_remarks(&self) -> bool {
        self.two_holders().is_some()
            || !self.what_is_tolerated().is_empty()
            || !self.caveats.is_empty()
    }

    fn two_holders(&self) -> Option<String> {
        let exclusion = self
            .property(EXCLUSION)
            .filter(|_| !self.unharmed_by_two_holders.is_empty())?;
        Some(format!(
            "Two requests can hold one lock {} ({EXCLUSION}), but no run broke {}.",
            likeliest(exclusion),
            self.unharmed_by_two_holders.join(" or ")
        ))
    }

    fn what_is_tolerated(&self) -> Vec<String> {
        let tolerated = &self.tolerated;
        let properties = tolerated
            .properties
            .iter()
            .filter_map(|name| self.property(name));
        let mut sentences = Vec::from_iter(properties.map(|own| match own.verdict {
            Verdict::Violated => format!("Tolerated: {} breaks {}.", own.name, likeliest(own)),
            _ => format!("Tolerated: {}, which did not break.", own.name),
        }));
        if !tolerated.faults.is_empty() {
            let faults = either(&Vec::from_iter(
                tolerated.faults.iter().map(|fault| vec![*fault]),
            ));
            sentences.push(match &tolerated.broken_by_faults[..] {
                [] => format!("Tolerated, and left out of this verdict: {faults}."),
                broken => format!(
                    "Tolerated, and left out of this verdict: {faults}. That can break {}.",
                    listed(broken)
                ),
            });
        }
        sentences
    }

    fn why_undecided(&self) -> String {
        let undecided = self.deciding(Verdict::Undecided);
        let own = undecided.first().and_then(|first| first.reason.as_ref());
        let subject = self.subject();
        if let Some(problem) = self.problems.first() {
            return format!("the search of {subject} is not complete: {problem}.");
        }
        match (&self.reason, own) {
            _ if !self.unconfirmed.is_empty() => {
                let points = counted(self.unconfirmed.len(), "unconfirmed point");
                format!("nothing broke in {subject}, but {points} could change that.")
            }
            (Some(reason), _) => format!("nothing broke in {subject}, but {reason}."),
            (None, Some(reason)) => {
                let alike = undecided
                    .iter()
                    .filter(|other| other.reason.as_ref() == own);
                let alike = names(alike);
                format!("nothing broke in {subject}, but that shows nothing for {alike}: {reason}.")
            }
            (None, None) => format!("no property of {subject} was put to the test."),
        }
    }

    fn what_held(&self) -> Vec<String> {
        let (subject, held) = (self.subject(), names(&self.deciding(Verdict::Held)));
        let mut sentences = vec![match self.exploration {
            Some(_) => format!("{subject} keeps {held} in every schedule within the bounds below."),
            None if self.raced.is_some() => {
                format!("{subject} kept {held} in each schedule within the bounds below.")
            }
            None => format!(
                "{subject} kept {held} in {}. That is evidence, and no proof.",
                counted(self.runs, "seed")
            ),
        }];
        let least_served = self
            .outcomes
            .iter()
            .filter(|(_, ends)| ends.succeeded * 2 < ends.total())
            .min_by_key(|(_, ends)| ends.succeeded * 1000 / ends.total());
        if let Some((kind, ends)) = least_served
            && let Some((why, _)) = ends.commonest_reasons().first()
        {
            let share = ends.share(ends.succeeded);
            sentences.push(format!(
                "Only {share} of the {kind} requests succeeded. The commonest reason: {why}."
            ));
        }
        sentences
    }

    /// What a property's verdict rests on.
    pub(super) fn detail(&self, property: &PropertyReport) -> String {
        let runs = counted(
            self.runs,
            if self.raced.is_some() {
                "schedule"
            } else {
                "seed"
            },
        );
        match (property.verdict, &self.exploration) {
            (Verdict::Held, Some(_)) => "in every schedule within the bounds".to_owned(),
            (Verdict::Held, None) => {
                let tested = format!(
                    "in {runs}, of which {} put it to the test",
                    property.contended_runs
                );
                match property.unjudged_runs {
                    0 => tested,
                    count => format!("{tested}, and {count} were too large to judge"),
                }
            }
            (Verdict::Undecided, _) => match &property.reason {
                Some(reason) if self.answer()[0].contains(reason) => {
                    "for the reason above".to_owned()
                }
                reason => reason.clone().unwrap_or_default(),
            },
            (Verdict::Violated, exploration) => {
                let mut detail = needs(property);
                if exploration.is_none() {
                    detail += &format!(" (in {} of {runs})", property.failing_runs);
                }
                if let Some(reason) = &property.reason {
                    detail += &format!("; {reason}");
                }
                detail
            }
        }
    }

    /// The properties that decide nothing, in a line.
    pub(super) fn aside(&self) -> Option<String> {
        let others = self.worst_first(false);
        let among = |verdict| others.iter().filter(move |other| other.verdict == verdict);
        let (faultless, faulted): (Vec<_>, Vec<_>) =
            among(Verdict::Violated).partition(|other| other.severity() == Some(Severity::NoFault));
        let mut parts = Vec::new();
        for (broken, how) in [(faultless, "with no fault"), (faulted, "under faults")] {
            if !broken.is_empty() {
                parts.push(format!("{} broke {how}", names(broken)));
            }
        }
        for verdict in [Verdict::Undecided, Verdict::Held] {
            match among(verdict).count() {
                0 => {}
                count => parts.push(format!("{count} {verdict}")),
            }
        }
        let what = if others.iter().all(|other| other.hazard) {
            "Hazards"
        } else {
            "Other properties"
        };
        (!others.is_empty()).then(|| format!("{what}, which decide nothing: {}", parts.join("; ")))
    }

    /// A warning against reading the counts of failing seeds as odds, if there are any.
    pub(super) fn caveat(&self) -> Option<&'static str> {
        let is_aimed = self.exploration.is_none() && !self.is_on_real_servers() && self.runs > 1;
        (is_aimed && self.violation().is_some()).then_some(
            "Faults and arrivals are aimed at weak spots, so these shares are no odds for production.",
        )
    }
}

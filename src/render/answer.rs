//! What a report says in words, for a terminal and for a page alike.

use std::cmp::Reverse;

use locklab_models::settings;
use locklab_properties::NO_RACE_ERROR;
use locklab_sim::Fault;

use crate::base::text::{assignments, counted, listed};
use crate::check::{Exploration, KindOutcomes, PropertyReport, Report, Verdict};

/// A long list of faults is counted, and not spelt out.
const FAULTS_NAMED: usize = 4;
/// Of the sets with several faults. The JSON has them all.
const COMBINATIONS_NAMED: usize = 2;
const REASONS_NAMED: usize = 3;

/// The settings that bound what the runs met with, beside a file's own parameters.
const BOUNDS: [&str; 9] = [
    settings::CAPACITY.name,
    settings::MEMBERS.name,
    settings::ROOMS.name,
    settings::ITEMS.name,
    settings::POOL.name,
    settings::WORK.name,
    settings::PAUSE.name,
    settings::DRIFT.name,
    settings::SKEW.name,
];

/// One occurrence, as `a slow call`.
fn occurrence(fault: Fault) -> String {
    match fault {
        Fault::Drop => "a dropped connection".to_owned(),
        Fault::Slow => "a slow call".to_owned(),
        Fault::Cancel => "a cancelled request".to_owned(),
        Fault::Throw => "a thrown exception".to_owned(),
        Fault::ClockSkew => "clock skew".to_owned(),
        Fault::ClockDrift => "clock drift".to_owned(),
        Fault::ClockJump => "a clock jump".to_owned(),
        Fault::Evict => "an eviction".to_owned(),
        _ => format!("a {fault}"),
    }
}

/// As `needs a pause, a partition or a slow call`.
pub(super) fn needs(property: &PropertyReport) -> String {
    if needs_no_fault(property) {
        return "with no fault".to_owned();
    }
    let singles = property.needs.iter().filter(|set| set.len() == 1).count();
    let named = property.needs.iter().take(singles + COMBINATIONS_NAMED);
    let mut ways: Vec<String> = named
        .map(|set| {
            let faults: Vec<_> = set.iter().copied().map(occurrence).collect();
            faults.join(" with ")
        })
        .collect();
    if ways.len() < property.needs.len() {
        ways.push(counted(
            property.needs.len() - ways.len(),
            "other combination",
        ));
    }
    match ways.split_last() {
        Some((last, [])) => format!("needs {last}"),
        Some((last, rest)) => format!("needs {} or {last}", rest.join(", ")),
        None => unreachable!("a violation has at least one set of faults"),
    }
}

fn needs_no_fault(property: &PropertyReport) -> bool {
    property.needs.iter().any(Vec::is_empty)
}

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

impl Exploration {
    /// As `only 2 of them race, at the start or after 2 or 4 that come one by one`.
    fn limits(&self) -> Vec<String> {
        let sizes = self
            .covered
            .chunk_by(|one, other| one.racers == other.racers);
        let races = sizes.map(|alike| {
            let mut lengths: Vec<_> = alike.iter().map(|one| one.after.to_string()).collect();
            lengths.dedup();
            let is_at_start = lengths.extract_if(.., |length| length == "0").count() > 0;
            let after = format!("after {} that come one by one", lengths.join(" or "));
            let whens = [
                is_at_start.then_some("at the start"),
                (!lengths.is_empty()).then_some(&after),
            ];
            let when: Vec<_> = whens.into_iter().flatten().collect();
            format!("{} of them race, {}", alike[0].racers, when.join(" or "))
        });
        let races: Vec<_> = races.collect();
        let races = (!races.is_empty()).then(|| format!("only {}", races.join(", or ")));
        let waits = "to wait for the lock is like arriving later";
        races
            .into_iter()
            .chain(self.skips_waits.then(|| waits.to_owned()))
            .collect()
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

    /// As `first-come with redisson: 45 requests, faults: pause`.
    pub(super) fn heading(&self) -> String {
        let engine = match self.engine {
            "sim" => String::new(),
            other => format!(", on {other}"),
        };
        let requests = self.load();
        format!(
            "{}: {requests}, {}{engine}",
            self.subject(),
            self.faults_tried()
        )
    }

    fn load(&self) -> String {
        match self.requests {
            0 => "background work only".to_owned(),
            requests => counted(requests, "request"),
        }
    }

    fn faults_tried(&self) -> String {
        let names: Vec<_> = self.faults.iter().map(|fault| fault.name()).collect();
        match names.len() {
            0 => "no faults".to_owned(),
            1 => format!("the fault {}", names[0]),
            2..=FAULTS_NAMED => format!("the faults {}", listed(names)),
            count => format!("{count} kinds of fault"),
        }
    }

    /// The properties that decide, or those that do not. What breaks with no fault comes first, and
    /// what held comes last.
    pub(super) fn worst_first(&self, decides: bool) -> Vec<&PropertyReport> {
        let mut properties: Vec<_> = self.properties.iter().collect();
        properties.retain(|property| property.decides == decides);
        properties.sort_by_key(|property| (Reverse(property.verdict), !needs_no_fault(property)));
        properties
    }

    fn deciding(&self, verdict: Verdict) -> Vec<&PropertyReport> {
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
        let caveats = self.caveats.iter();
        sentences.extend(caveats.map(|caveat| format!("Caveat: {caveat}.")));
        let loser = self
            .property(NO_RACE_ERROR)
            .filter(|hazard| !hazard.decides);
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
            .partition(|property| property.needs == first.needs);
        let (subject, same, needs) = (self.subject(), names(&same), needs(first));
        let mut sentences = vec![if needs_no_fault(first) {
            format!("{subject} breaks {same} {needs}.")
        } else {
            format!("{subject} breaks {same}. That {needs}.")
        }];
        if !others.is_empty() {
            sentences[0] += &format!(" With faults it also breaks {}.", names(&others));
        }
        let cause = first.story.as_ref().and_then(|story| story.cause.as_ref());
        sentences.extend(cause.map(|cause| format!("In the story below, {cause}.")));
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
        let runs = counted(self.runs, "seed");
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
            among(Verdict::Violated).partition(|other| needs_no_fault(other));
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

    /// The work of an exhaustive search.
    pub(super) fn searched(&self) -> Option<String> {
        let search = self.exploration.as_ref()?;
        Some(format!(
            "Searched: {}, then {} and {}, with at most {} in each schedule; {}.",
            counted(search.sampled_seeds, "seed"),
            counted(search.schedules, "schedule"),
            counted(search.states, "state"),
            counted(search.max_faults, "fault"),
            if search.complete {
                "complete"
            } else {
                "not complete"
            }
        ))
    }

    /// The sizes, the faults, the longest delay and the topology, if any deciding property held.
    pub(super) fn assumed(&self) -> Option<String> {
        if self.deciding(Verdict::Held).is_empty() {
            return None;
        }
        let setting = |name: &str| self.settings.get(name);
        let mut load = self.load();
        match setting(settings::INSTANCES.name).map(String::as_str) {
            Some("1") => load += " on 1 process",
            Some(count) => load += &format!(" on {count} processes"),
            None => {}
        }
        let mut parts = vec![load];
        parts.extend(self.exploration.iter().flat_map(Exploration::limits));
        let is_a_parameter =
            |key: &str| !key.contains('.') && settings::ALL.iter().all(|(name, _)| *name != key);
        let mut bounds = self.settings.clone();
        bounds.retain(|key, _| BOUNDS.contains(&key.as_str()) || is_a_parameter(key));
        if !bounds.is_empty() {
            parts.push(assignments(&bounds));
        }
        parts.push(match &self.exploration {
            Some(search) if !self.faults.is_empty() => {
                format!(
                    "{}, at most {} in a schedule",
                    self.faults_tried(),
                    search.max_faults
                )
            }
            _ => self.faults_tried(),
        });
        match setting(settings::LONGEST_DELAY.name) {
            Some(longest) => parts.push(format!("no delay over {longest}")),
            None if self.engine == "live" => {}
            None => parts.push("delays past every deadline".to_owned()),
        }
        parts.extend(setting(settings::TOPOLOGY.name).map(|name| format!("Redis topology {name}")));
        let clients = [
            settings::REDIS_CLIENT,
            settings::REDIS_CONNECTION,
            settings::DATABASE_CONNECTION,
            settings::OPEN_IN_VIEW,
        ];
        let stated = |name| Some(format!("{name}={}", setting(name)?));
        parts.extend(clients.iter().filter_map(|client| stated(client.name)));
        let database = self
            .settings
            .get(settings::DATABASE.name)
            .and_then(|name| (settings::DATABASE.parse)(name).ok());
        parts.extend(database.map(|database| database.release().to_owned()));
        parts.extend(stated(settings::POOLER.name));
        let lag = setting(settings::MYSQL_REPLICA.name);
        parts.extend(lag.map(|lag| format!("a MySQL replica at most {lag} behind")));
        Some(format!("Held assumes: {}.", parts.join("; ")))
    }

    /// A warning against reading the counts of failing seeds as odds, if there are any.
    pub(super) fn caveat(&self) -> Option<&'static str> {
        let is_aimed = self.exploration.is_none() && self.engine != "live" && self.runs > 1;
        (is_aimed && self.violation().is_some()).then_some(
            "Faults and arrivals are aimed at weak spots, so these shares are no odds for production.",
        )
    }
}

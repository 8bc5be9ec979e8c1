//! Who is in a story, and where each runs.

use std::collections::{BTreeMap, BTreeSet};

use locklab_models::flow::Origin;
use locklab_properties::Ledger;
use locklab_sim::{NodeId, RequestId, Setup};

use super::trace::TraceEvent;
use crate::base::text::listed;

/// The requests that a story tells of.
pub(super) struct Participants<'a> {
    pub setup: &'a Setup,
    /// The processes on which each request acts. Queued work may run on several.
    pub hosts: BTreeMap<RequestId, BTreeSet<NodeId>>,
    /// What set each going, if it says.
    pub origins: BTreeMap<RequestId, Origin>,
}

impl<'a> Participants<'a> {
    pub fn of<'e>(
        events: impl Iterator<Item = &'e TraceEvent>,
        setup: &'a Setup,
    ) -> Participants<'a> {
        let mut hosts: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        let mut origins = BTreeMap::new();
        for event in events.filter(|event| !setup.is_server(event.node)) {
            if let Some(request) = event.by {
                hosts.entry(request).or_default().insert(event.node);
                origins.extend(event.introduction().map(|own| (request, own.origin)));
            }
        }
        Participants {
            setup,
            hosts,
            origins,
        }
    }

    /// The subject of a sentence.
    pub fn name(&self, by: Option<RequestId>, node: NodeId) -> String {
        let roams = |request| self.hosts.get(&request).is_some_and(|on| on.len() > 1);
        match by.filter(|_| !self.setup.is_server(node)) {
            Some(request) if roams(request) => format!("{request} on {}", self.setup.name(node)),
            Some(request) => request.to_string(),
            None => self.setup.name(node),
        }
    }

    /// As `A and B run on app-1; C runs on app-2. A and C are the same user.`
    pub fn opening(&self, ledger: &Ledger, absent: &[RequestId]) -> String {
        let mut places = Vec::new();
        for node in self.setup.processes() {
            let here = self
                .hosts
                .iter()
                .filter(|(_, hosts)| hosts.iter().eq([&node]));
            let here: Vec<_> = here.map(|(request, _)| request).collect();
            let verb = if here.len() == 1 { "runs" } else { "run" };
            if !here.is_empty() {
                places.push(format!(
                    "{} {verb} on {}",
                    listed(here),
                    self.setup.name(node)
                ));
            }
        }
        for (request, hosts) in self.hosts.iter().filter(|(_, hosts)| hosts.len() > 1) {
            let hosts = listed(hosts.iter().map(|host| self.setup.name(*host)));
            places.push(format!("{request} runs on {hosts}"));
        }
        if places.is_empty() {
            return "No request plays a part.".to_owned();
        }
        let mut opening = format!("{}.", places.join("; "));
        for (origin, one, many) in [
            (
                Origin::Message,
                "is a consumer's run",
                "are runs of a consumer",
            ),
            (Origin::Timer, "is a job's run", "are runs of a job"),
            (Origin::AsyncStep, "is async work", "are async work"),
        ] {
            let alike = self.origins.iter().filter(|(_, own)| **own == origin);
            match &alike.map(|(request, _)| request).collect::<Vec<_>>()[..] {
                [] => {}
                [only] => opening += &format!(" {only} {one}."),
                all => opening += &format!(" {} {many}.", listed(all)),
            }
        }
        let mut users: BTreeMap<i64, Vec<RequestId>> = BTreeMap::new();
        for request in self.hosts.keys() {
            if let Some(user) = ledger.user_of(*request) {
                users.entry(user).or_default().push(*request);
            }
        }
        for requests in users.values().filter(|requests| requests.len() > 1) {
            opening += &format!(" {} come from the same user.", listed(requests));
        }
        match absent {
            [] => opening,
            [only] => format!("{opening} {only} plays no part."),
            all => format!("{opening} {} other requests play no part.", all.len()),
        }
    }
}

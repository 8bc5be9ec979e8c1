//! Who is in a story, and where each runs.

use std::collections::{BTreeMap, BTreeSet};

use locklab_properties::Ledger;
use locklab_sim::{NodeId, RequestId, Setup};

use super::beat::Beat;
use super::words::listed;

pub(super) struct Cast<'a> {
    pub setup: &'a Setup,
    /// The processes on which each request acts. Queued work may run on several.
    pub hosts: BTreeMap<RequestId, BTreeSet<NodeId>>,
}

impl<'a> Cast<'a> {
    pub fn of(beats: &[Beat], setup: &'a Setup) -> Cast<'a> {
        let mut hosts: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for beat in beats.iter().filter(|beat| !setup.is_server(beat.node)) {
            if let Some(request) = beat.by {
                hosts.entry(request).or_default().insert(beat.node);
            }
        }
        Cast { setup, hosts }
    }

    /// The subject of a sentence.
    pub fn name(&self, by: Option<RequestId>, node: NodeId) -> String {
        let roams = |request| {
            self.hosts
                .get(&request)
                .is_some_and(|hosts| hosts.len() > 1)
        };
        match by.filter(|_| !self.setup.is_server(node)) {
            Some(request) if roams(request) => format!("{request} on {}", self.setup.name(node)),
            Some(request) => request.to_string(),
            None => self.setup.name(node),
        }
    }

    /// As `A and B run on app-1; C runs on app-2. A and C are the same user.`
    pub fn opening(&self, ledger: &Ledger) -> String {
        let on = |node| {
            let requests = self
                .hosts
                .iter()
                .filter(|(_, hosts)| hosts.iter().eq([&node]));
            let requests: Vec<_> = requests.map(|(request, _)| request).collect();
            let verb = if requests.len() == 1 { "runs" } else { "run" };
            (!requests.is_empty())
                .then(|| format!("{} {verb} on {}", listed(requests), self.setup.name(node)))
        };
        let roamers =
            self.hosts
                .iter()
                .filter(|(_, hosts)| hosts.len() > 1)
                .map(|(request, hosts)| {
                    format!(
                        "{request} runs on {}",
                        listed(hosts.iter().map(|host| self.setup.name(*host)))
                    )
                });
        let places: Vec<_> = self
            .setup
            .processes()
            .filter_map(on)
            .chain(roamers)
            .collect();
        let mut opening = match places.is_empty() {
            true => "No request has acted yet.".to_owned(),
            false => format!("{}.", places.join("; ")),
        };
        let mut users: BTreeMap<i64, Vec<RequestId>> = BTreeMap::new();
        for request in self.hosts.keys() {
            if let Some(user) = ledger.user_of(*request) {
                users.entry(user).or_default().push(*request);
            }
        }
        for requests in users.values().filter(|requests| requests.len() > 1) {
            opening += &format!(" {} come from the same user.", listed(requests));
        }
        opening
    }
}

//! What a search covered, in words. Its verdict says nothing of anything else.

use locklab_models::settings;
use locklab_sim::Fault;

use crate::base::text::{assignments, counted, listed};
use crate::check::{Exploration, Raced, Report, Verdict};

/// A long list of faults is counted, and not spelt out.
const FAULTS_NAMED: usize = 4;

/// The settings that bound what the runs met with, beside a file's own parameters.
const SIZES: [&str; 4] = [
    settings::CAPACITY.name,
    settings::MEMBERS.name,
    settings::ROOMS.name,
    settings::ITEMS.name,
];

/// These do too, but their defaults seldom play a part.
const BOUNDS: [&str; 5] = [
    settings::POOL.name,
    settings::WORK.name,
    settings::PAUSE.name,
    settings::DRIFT.name,
    settings::SKEW.name,
];

const CLIENTS: [&str; 6] = [
    settings::INTERRUPTS.name,
    settings::REDIS_CLIENT.name,
    settings::REDIS_CONNECTION.name,
    settings::OPEN_IN_VIEW.name,
    settings::POOLER.name,
    settings::DATABASE_CONNECTION.name,
];

/// These have words of their own.
const WORDED: [&str; 8] = [
    settings::REQUESTS.name,
    settings::INSTANCES.name,
    settings::DATABASE.name,
    settings::ISOLATION.name,
    settings::FORCE_ISOLATION.name,
    settings::MYSQL_REPLICA.name,
    settings::TOPOLOGY.name,
    settings::LONGEST_DELAY.name,
];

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

impl Raced {
    /// As `2 requests with up to 2 preemptions, and 2 after 4 others with 1`.
    fn limits(&self) -> Option<String> {
        let sizes = self.covered.iter().enumerate().map(|(nth, size)| {
            let after =
                (size.after > 0).then(|| format!(" after {}", counted(size.after, "other")));
            match nth {
                0 => format!(
                    "every order of {} requests with up to {}",
                    size.racers,
                    counted(size.preemptions, "preemption")
                ),
                _ => format!(
                    "of {}{} with up to {}",
                    size.racers,
                    after.unwrap_or_default(),
                    size.preemptions
                ),
            }
        });
        (!self.covered.is_empty()).then(|| listed(sizes))
    }
}

impl Report {
    pub(super) fn is_on_real_servers(&self) -> bool {
        self.engine == "live" || self.raced.is_some()
    }

    pub(super) fn load(&self) -> String {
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

    /// The work of an exhaustive search, or of a race.
    pub(super) fn searched(&self) -> Option<String> {
        if let Some(raced) = &self.raced {
            let faults = if self.faults.is_empty() {
                ""
            } else {
                "; each fault alone, in the first of two requests"
            };
            let limits = raced.limits().map(|limits| format!(": {limits}{faults}"));
            let loose = (!raced.loose.is_empty()).then(|| {
                format!(
                    " Compared loosely, as ids or times: {}.",
                    listed(&raced.loose)
                )
            });
            let schedules = counted(self.runs, "schedule");
            return Some(format!(
                "Searched: {schedules}{}.{}",
                limits.unwrap_or_default(),
                loose.unwrap_or_default()
            ));
        }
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

    /// Even the topology `single` has a replica, if a failover may promote one.
    fn redis(&self) -> Option<&'static str> {
        Some(match self.settings.get(settings::TOPOLOGY.name)?.as_str() {
            "single" if self.faults.contains(&Fault::Failover) => "Redis with a replica",
            "single" => "one Redis",
            _ => "Redis with Sentinel",
        })
    }

    fn scope(&self, with_defaults: bool) -> String {
        let setting = |name: &str| self.settings.get(name);
        let mut load = self.load();
        match setting(settings::INSTANCES.name).map(String::as_str) {
            Some("1") => load += " on 1 process",
            Some(count) => load += &format!(" on {count} processes"),
            None => {}
        }
        let mut parts = vec![load];
        parts.extend(self.exploration.iter().flat_map(Exploration::limits));
        parts.extend(self.database.clone());
        let lag = setting(settings::MYSQL_REPLICA.name);
        parts.extend(lag.map(|lag| format!("a MySQL replica at most {lag} behind")));
        parts.extend(self.redis().map(str::to_owned));
        let is_a_parameter =
            |key: &str| !key.contains('.') && settings::ALL.iter().all(|(name, _)| *name != key);
        let mut bounds = self.settings.clone();
        bounds.retain(|key, _| {
            let is_a_bound = BOUNDS.iter().chain(&CLIENTS).any(|name| name == key);
            let is_worded = WORDED.contains(&key.as_str()) || key.starts_with("count.");
            SIZES.contains(&key.as_str())
                || is_a_parameter(key)
                || is_a_bound && with_defaults
                || self.stated.contains(key) && !is_worded
        });
        if !bounds.is_empty() {
            parts.push(assignments(&bounds));
        }
        parts.push(match &self.exploration {
            Some(search) if !self.faults.is_empty() => format!(
                "{}, at most {} in a schedule",
                self.faults_tried(),
                search.max_faults
            ),
            _ => self.faults_tried(),
        });
        match setting(settings::LONGEST_DELAY.name) {
            Some(longest) => parts.push(format!("no delay over {longest}")),
            None if with_defaults && !self.is_on_real_servers() => {
                parts.push("delays past every deadline".to_owned())
            }
            None => {}
        }
        parts.join("; ")
    }

    /// The load, the servers, the faults, and the bounds that somebody chose.
    pub(super) fn checked(&self) -> String {
        match self.engine {
            "sim" => format!("Checked: {}.", self.scope(false)),
            _ if self.raced.is_some() => format!("Raced: {}.", self.scope(false)),
            other => format!("Checked on {other}: {}.", self.scope(false)),
        }
    }

    /// The same with the defaults, if any deciding property held.
    pub(super) fn assumed(&self) -> Option<String> {
        (!self.deciding(Verdict::Held).is_empty())
            .then(|| format!("Held assumes: {}.", self.scope(true)))
    }
}

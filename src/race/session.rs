//! An application that has been started, and what can be asked of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::call::Role;
use super::harness::Harness;
use super::judge::Court;
use super::likeness::Likeness;
use super::proxy::Instance;
use super::search::{Search, Searched};
use super::terms::Terms;
use super::{Race, SavedRace};
use crate::advice::import::Imported;
use crate::base::Error;
use crate::check::{Each, EachRow, Replay, Report, Verdict};

/// The application, running against throw-away servers.
pub struct Session<'a> {
    race: &'a Race,
    court: Court<'a>,
    terms: Terms,
    /// Those that take part, by their places in the file.
    kinds: Vec<usize>,
    /// For each kind that has run alone, why a race of it would show nothing.
    checked: BTreeMap<usize, Option<String>>,
    violation: Option<SavedRace>,
    log: PathBuf,
}

impl<'a> Session<'a> {
    pub(super) fn start(race: &'a Race) -> Result<Session<'a>, Error> {
        let file = race.file()?;
        let terms = Terms::new(
            file,
            race.faults.clone()?,
            &race.named,
            race.seed,
            race.schedules,
        )?;
        let names = || file.kinds.iter().map(|kind| kind.name.as_str());
        if let Some(name) = race
            .only
            .iter()
            .find(|name| !names().any(|own| own == *name))
        {
            return Err(Error::unknown("request", name, names()));
        }
        let takes_part = |nth: &usize| {
            file.kinds[*nth].count > 0
                && (race.only.is_empty() || race.only.contains(&file.kinds[*nth].name))
        };
        let log = match &race.log {
            Some(path) => path.clone(),
            None => {
                let made = tempfile::Builder::new()
                    .prefix("locklab-race-")
                    .suffix(".log")
                    .disable_cleanup(true)
                    .tempfile();
                made.map_err(Error::new)?.path().to_owned()
            }
        };
        let harness = Harness::start(file, &race.command, &race.urls, &log, race.progress);
        let harness = harness.inspect_err(|_| remove_if_empty(race, &log))?;
        let mut court = Court {
            harness,
            likeness: Likeness::ignoring(&file.ignore),
        };
        court.watch_idle()?;
        let (kinds, checked) = (
            (0..file.kinds.len()).filter(takes_part).collect(),
            BTreeMap::new(),
        );
        Ok(Session {
            race,
            court,
            terms,
            kinds,
            checked,
            violation: None,
            log,
        })
    }

    /// The file that has the application's output. A temporary one is kept unless it stays empty.
    pub fn log(&self) -> &Path {
        &self.log
    }

    /// The first reason why a race of these kinds would show nothing.
    fn self_check(
        &mut self,
        kinds: impl IntoIterator<Item = usize>,
    ) -> Result<Option<String>, Error> {
        for kind in kinds {
            if !self.checked.contains_key(&kind) {
                self.checked.insert(kind, self.court.self_check(kind)?);
            }
            if let Some(doubt) = &self.checked[&kind] {
                return Ok(Some(doubt.clone()));
            }
        }
        Ok(None)
    }

    /// Each kind comes with its count. Two requests cannot pass a limit of two, so a kind that meets itself gets one more.
    fn search_of(&mut self, counts: &[(usize, u32)], is_mixed: bool) -> Result<Report, Error> {
        let kinds = Vec::from_iter(
            counts
                .iter()
                .map(|(kind, count)| (*kind, count + u32::from(*count > 1))),
        );
        let searched = match self.self_check(counts.iter().map(|(kind, _)| *kind))? {
            Some(doubt) => Searched {
                doubts: vec![doubt],
                ..Searched::default()
            },
            None => Search::run(&mut self.court, &self.terms, &kinds, is_mixed)?,
        };
        let report = self.court.report(&self.terms, &searched);
        let finding = report.violation().and_then(|told| {
            searched
                .findings
                .iter()
                .find(|own| own.breach.property == told.name)
        });
        self.violation =
            finding.map(|finding| SavedRace::of(&self.court, finding, &self.race.given));
        Ok(report)
    }

    /// Races the file's requests.
    pub fn search(&mut self) -> Result<Report, Error> {
        let kinds = &self.court.harness.file.kinds;
        self.search_of(
            &Vec::from_iter(self.kinds.iter().map(|nth| (*nth, kinds[*nth].count))),
            false,
        )
    }

    /// Races one kind against itself, or the named kinds against each other.
    pub fn search_only(&mut self, names: &[&str]) -> Result<Report, Error> {
        let kinds = &self.court.harness.file.kinds;
        let count = |name: &&str| {
            let nth = kinds.iter().position(|kind| kind.name == *name);
            let nth = nth.ok_or_else(|| {
                Error::unknown("request", name, kinds.iter().map(|kind| kind.name.as_str()))
            })?;
            Ok((
                nth,
                if names.len() == 1 {
                    kinds[nth].count.max(2)
                } else {
                    1
                },
            ))
        };
        self.search_of(
            &names.iter().map(count).collect::<Result<Vec<_>, Error>>()?,
            false,
        )
    }

    /// The violation of the last search, to save or replay.
    pub fn violation(&self) -> Option<&SavedRace> {
        self.violation.as_ref()
    }

    /// The command that makes the same search.
    pub fn command_line(&self) -> String {
        (self.race).command_line(
            &self.court.harness.file.name,
            &self.race.only,
            &self.race.given,
        )
    }

    fn row(&mut self, counts: &[(usize, u32)]) -> Result<EachRow, Error> {
        let (race, file) = (self.race, self.court.harness.file);
        let kinds = Vec::from_iter(
            counts
                .iter()
                .map(|(kind, _)| file.kinds[*kind].name.clone()),
        );
        let mut given = race.given.clone();
        let unlike = counts
            .iter()
            .filter(|(kind, count)| file.kinds[*kind].count != *count);
        given.extend(unlike.map(|(kind, count)| {
            (
                format!("count.{}", file.kinds[*kind].name),
                count.to_string(),
            )
        }));
        let command = race.command_line(&file.name, &kinds, &given);
        Ok(EachRow {
            report: self.search_of(counts, counts.len() > 1)?,
            fix: None,
            kinds,
            command,
        })
    }

    /// As `race --each`: a verdict for each kind against itself, and for each pair that touches the same data.
    pub fn each(&mut self) -> Result<Each, Error> {
        let (file, kinds, mut rows) = (self.court.harness.file, self.kinds.clone(), Vec::new());
        let mut is_sound = Vec::new();
        for kind in &kinds {
            let row = self.row(&[(*kind, file.kinds[*kind].count.max(2))])?;
            // One that only reads can race only another.
            let calls = || self.court.harness.habits.calls_of(*kind);
            let only_reads =
                self.checked[kind].is_none() && calls().all(|call| call.role != Role::Write);
            is_sound.push(only_reads || row.report.verdict == Verdict::Held);
            rows.extend((!only_reads || kinds.len() == 1).then_some(row));
        }
        for (one, other) in
            (0..kinds.len()).flat_map(|other| (0..other).map(move |one| (one, other)))
        {
            let pair = [kinds[one], kinds[other]];
            if self.court.meet(pair[0], pair[1]) && self.self_check(pair)?.is_none() {
                // What one of them breaks by itself is in its own row already.
                let count = if is_sound[one] && is_sound[other] {
                    2
                } else {
                    1
                };
                rows.push(self.row(&pair.map(|kind| (kind, count)))?);
            }
        }
        rows.sort_by_key(|row| Reverse((row.report.verdict, row.is_a_race())));
        let worst = rows
            .first()
            .ok_or(Error::new("no request writes anything"))?;
        Ok(Each {
            verdict: worst.report.verdict,
            target: file.name.clone(),
            rows,
        })
    }

    /// Lets the application's calls through in a saved order, and judges what comes of it.
    pub fn replay(&mut self, saved: &SavedRace) -> Result<Replay, Error> {
        let doubt = self.self_check(
            saved
                .lineup(&self.court)?
                .racers
                .iter()
                .map(|member| member.kind),
        )?;
        saved.replay(&mut self.court, doubt)
    }

    /// Puts back the data of the set-up, and holds no calls until the next search. Returns the address of the
    /// first instance, for calls of your own.
    pub fn reset(&mut self) -> Result<SocketAddr, Error> {
        let harness = &mut self.court.harness;
        harness.revive()?;
        harness.write(&harness.origin.clone())?;
        harness.proxy.hub.lock().open();
        Ok(harness.application.address(Instance(0)))
    }

    /// What the application does, as a scenario file for `check` and `fix`.
    pub fn flow(&mut self) -> Result<Imported, Error> {
        self.self_check(self.kinds.clone())?;
        self.court.harness.flow(&self.kinds)
    }
}

fn remove_if_empty(race: &Race, log: &Path) {
    if race.log.is_none() && log.metadata().is_ok_and(|found| found.len() == 0) {
        let _left_if_it_fails = std::fs::remove_file(log);
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        remove_if_empty(self.race, &self.log);
    }
}

//! A violation of the real application's that can be saved, and replayed on it later.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::judge::{Court, Judge};
use super::schedule::{Lineup, Move};
use super::search::Finding;
use super::wording::short;
use crate::base::Error;
use crate::base::files::{self, FileKind};
use crate::check::{Replay, Verdict};
use crate::story::Story;

/// The version of the format that this release writes. It reads all up to this one.
const FORMAT: u32 = 1;
/// A replay that breaks nothing and does not go as saved is tried so often.
const TRIES: usize = 3;

/// A file with anything more than a saved race in it has been added to by its user.
pub(crate) const SAVED_RACE: FileKind = FileKind {
    noun: "a saved race",
    is_own: |_, text| {
        let known = serde_json::from_str::<SavedRace>(text).map(serde_json::to_value);
        matches!(known, Ok(Ok(known)) if Some(&known) == serde_json::from_str(text).ok().as_ref())
    },
};

/// All that is needed to make the application go the same way again. It has no command and no address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SavedRace {
    /// The version of the file's format.
    pub race_format: u32,
    /// The release that wrote it.
    pub locklab: String,
    /// The property that the run breaks.
    pub property: String,
    /// The name of the race file.
    pub target: String,
    pub(super) file: String,
    pub(super) includes: BTreeMap<String, String>,
    pub(super) settings: BTreeMap<String, String>,
    /// The names of the file's kinds, which the lineup refers to by their places.
    kinds: Vec<String>,
    lineup: Lineup,
    moves: Vec<Move>,
    /// The run in sentences.
    pub story: Story,
}

impl SavedRace {
    pub(super) fn of(
        court: &Court<'_>,
        finding: &Finding,
        settings: &BTreeMap<String, String>,
    ) -> SavedRace {
        let file = court.harness.file;
        SavedRace {
            race_format: FORMAT,
            locklab: env!("CARGO_PKG_VERSION").to_owned(),
            property: finding.breach.property.clone(),
            target: file.name.clone(),
            file: file.text.clone(),
            includes: file.includes.clone(),
            settings: settings.clone(),
            kinds: file.kinds.iter().map(|kind| kind.name.clone()).collect(),
            lineup: finding.stage.lineup.clone(),
            moves: finding.run.moves(),
            story: finding.story(&court.harness),
        }
    }

    /// Writes it as JSON, whole or not at all. It replaces nothing but another saved race.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let json = serde_json::to_string_pretty(self).map_err(Error::new)?;
        SAVED_RACE.write(path.as_ref(), &(json + "\n"))
    }

    /// Reads a saved file. `None` if it is not of a race.
    pub fn load(path: impl AsRef<Path>) -> Result<Option<SavedRace>, Error> {
        let text = files::read_text(path.as_ref())?;
        let json = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
        let read = match json["race_format"].as_u64() {
            None => return Ok(None),
            Some(format) if format == u64::from(FORMAT) => {
                serde_json::from_value(json).map_err(Error::new)
            }
            Some(format) => Err(Error::new(format!(
                "it has format {format}, which only a newer release reads"
            ))),
        };
        read.map(Some)
            .map_err(|cause| files::failed("read", path.as_ref(), cause))
    }

    /// Its lineup in terms of the file that is in use, which may have changed since.
    pub(super) fn lineup(&self, court: &Court<'_>) -> Result<Lineup, Error> {
        let (mut lineup, kinds) = (self.lineup.clone(), &court.harness.file.kinds);
        for member in lineup.earlier.iter_mut().chain(&mut lineup.racers) {
            let name = self.kinds.get(member.kind).map_or("", String::as_str);
            let kind = kinds
                .iter()
                .position(|own| own.name == name && member.draw < own.draws.len());
            member.kind = kind.ok_or_else(|| {
                Error::new(format!(
                    "the race file no longer has the request {name:?} with those values"
                ))
            })?;
        }
        match (1..=3).contains(&lineup.racers.len()) {
            true => Ok(lineup),
            false => Err(Error::new("a saved race has two or three requests")),
        }
    }

    /// `doubt` is what the self-check has found.
    pub(super) fn replay(
        &self,
        court: &mut Court<'_>,
        doubt: Option<String>,
    ) -> Result<Replay, Error> {
        let replay = Replay {
            verdict: Verdict::Violated,
            engine: super::ENGINE,
            property: self.property.clone(),
            divergence: None,
            story: self.story.clone(),
        };
        if doubt.is_some() {
            return Ok(replay.on(super::ENGINE, doubt));
        }
        let (lineup, mut why) = (self.lineup(court)?, String::new());
        let mut judge = Judge::new(court.harness.stage_of(&lineup)?);
        for _ in 0..TRIES {
            let run = court.race(&judge.stage, &self.moves)?;
            let judgement = judge.judge(court, &run)?;
            if let Some(breach) = judgement
                .breaches
                .into_iter()
                .find(|own| own.property == self.property)
            {
                let finding = Finding {
                    breach,
                    stage: judge.stage,
                    run,
                    stale: judgement.stale,
                };
                return Ok(Replay {
                    story: finding.story(&court.harness),
                    ..replay
                });
            }
            let instead = run.divergence.and_then(|at| {
                let next = run
                    .trace
                    .iter()
                    .skip(run.points.get(at)?.entry)
                    .find_map(|entry| Some((entry.racer, entry.call()?)))?;
                Some(format!(
                    " It now goes another way, with {}'s {}.",
                    super::schedule::letter(next.0),
                    short(next.1)
                ))
            });
            why = judgement.doubt.unwrap_or(format!(
                "the saved order no longer breaks {}.{} `locklab race` tries all the others",
                self.property,
                instead.unwrap_or_default()
            ));
            if run.divergence.is_none() {
                break;
            }
        }
        Ok(replay.on(super::ENGINE, Some(why)))
    }
}

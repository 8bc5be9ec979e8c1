//! Runs each kind of request alone, to see that it works, reaches the proxy and repeats.

use std::time::Duration;

use locklab_models::promise::OutcomeKind;

use super::call::{Role, Server};
use super::judge::{Court, TICK};
use super::likeness::does_not_repeat;
use super::schedule::{Member, Run, Stage, What};
use super::wording::short;
use crate::base::Error;
use crate::base::text::printable;

/// Background work can make a run differ until it is known as such.
const TRIES: usize = 5;
/// How long to listen after a response, beyond what lone requests were seen to need.
const LINGER: Duration = Duration::from_millis(20);

/// The longest that a lone request was silent between two calls after its response.
fn late_gap(run: &Run) -> Duration {
    let after = Vec::from_iter(
        run.trace
            .iter()
            .skip_while(|entry| !matches!(entry.what, What::Responds)),
    );
    after
        .windows(2)
        .map(|pair| pair[1].at - pair[0].at)
        .max()
        .unwrap_or_default()
}

impl Court<'_> {
    /// Learns the application's background work, before any request.
    pub fn watch_idle(&mut self) -> Result<(), Error> {
        self.harness.watch_idle(TICK)
    }

    fn alone(&mut self, stage: &Stage) -> Result<Run, Error> {
        let (run, kind) = (
            self.harness.one_by_one(stage, &[0])?,
            stage.lineup.racers[0].kind,
        );
        self.harness
            .habits
            .linger
            .insert(kind, LINGER + 2 * late_gap(&run));
        Ok(run)
    }

    /// Stops an application that may be at work on its usual database.
    fn require_the_proxy(&self, stage: &Stage, first: &Run) -> Result<(), Error> {
        let (harness, habits) = (&self.harness, &self.harness.habits);
        let has_reached = harness.proxy.hub.lock().reached.contains(&Server::Database);
        let keeps_data = (habits.all_calls())
            .any(|call| call.role == Role::Write && !habits.is_on_a_lease(call));
        let has_talked = habits.all_calls().next().is_some() || first.needed_background.is_some();
        // One that is turned away has done no harm, wherever it has been.
        let is_refused =
            first.outcome(0) == Some(OutcomeKind::Refused) && first.exchanges(0).next().is_none();
        if is_refused
            || has_talked && (harness.stores.database.is_none() || has_reached || keeps_data)
        {
            return Ok(());
        }
        let (name, complaint) = (
            &harness.file.kinds[stage.lineup.racers[0].kind].name,
            harness.complaint(),
        );
        let answer = first.ends[0]
            .as_ref()
            .map_or("has not answered".to_owned(), |(_, own)| {
                printable(&own.to_string())
            });
        Err(Error::new(format!(
            "{complaint}{name} {answer}, and the application has not talked to locklab's proxy. It may be using its usual \
             database, so nothing more was sent. See that it reads the variables of `env`. {}",
            harness.application.output()
        )))
    }

    /// Returns why a race of this kind would show nothing.
    pub fn self_check(&mut self, kind: usize) -> Result<Option<String>, Error> {
        let file = self.harness.file;
        let name = &file.kinds[kind].name;
        let stage = self.harness.stage(
            None,
            &[Member {
                kind,
                n: file.kinds[kind].first,
                draw: 0,
            }],
        )?;
        let first = self.alone(&stage)?;
        self.require_the_proxy(&stage, &first)?;
        let Some((outcome, response)) = &first.ends[0] else {
            return Ok(first.doubt);
        };
        if first.exchanges(0).next().is_none() && first.needed_background.is_none() {
            return Ok(Some(format!(
                "{name} {response}, and touches no table or key. See that its path, its method and its login are right"
            )));
        }
        if matches!(outcome, OutcomeKind::Failed | OutcomeKind::Unknown) {
            let error = first
                .exchanges(0)
                .find_map(|(_, own)| Some((short(&own.call), own.reply.error.clone()?.1)));
            let error = error.map_or(String::new(), |(call, message)| {
                format!(", after {call} gave \"{message}\"")
            });
            return Ok(Some(format!(
                "{name} fails when it is sent alone: it {response}{error}. Mend the call or the set-up"
            )));
        }
        // The first run has warmed up pools and caches, so its ways are not the usual ones.
        self.harness
            .habits
            .places
            .retain(|place, _| place.kind != kind);
        let mut runs = vec![self.alone(&stage)?];
        while runs.len() < TRIES
            && !matches!(&runs[..], [.., one, other] if one.path(0) == other.path(0))
        {
            runs.push(self.alone(&stage)?);
        }
        let [.., one, other] = &runs[..] else {
            unreachable!("there are at least two runs");
        };
        if let Some(call) = one
            .needed_background
            .as_ref()
            .and(other.needed_background.as_ref())
        {
            return Ok(Some(format!(
                "{} has no sure owner: the application sends it while idle too, and {name} waits for it. Turn that background work off",
                short(call)
            )));
        }
        let (usual, habits) = (other.path(0).1, &self.harness.habits);
        let is_written = |read: &super::call::Call| {
            habits
                .all_calls()
                .any(|own| own.role == Role::Write && own.overlaps(read))
        };
        let before_the_response = first
            .trace
            .iter()
            .take_while(|entry| !matches!(entry.what, What::Responds));
        let mut reads = before_the_response.filter_map(|entry| Some(&entry.exchange()?.call));
        let cached = reads.find(|call| {
            call.role == Role::Read && is_written(call) && !usual.contains(&call.shape.as_str())
        });
        let difference = match cached {
            Some(read) => Err(format!("only the first time does it send {}", short(read))),
            None if one.path(0) != other.path(0) => {
                Err("it sends other statements each time".to_owned())
            }
            None => self
                .learn(&stage, one, other)
                .and_then(|()| self.learn(&stage, &first, other)),
        };
        Ok(other
            .doubt
            .clone()
            .or(difference.err().map(|what| does_not_repeat(name, &what))))
    }
}

//! Watches a run, and tells what broke in it.

use locklab_models::custody::Change;
use locklab_models::promise::{Input, Promise};
use locklab_properties::{Breach, Focus, Monitor};
use locklab_sim::{Event, Message, Observer, Setup, Time, View};

use super::diagram::Diagram;
use super::participants::Participants;
use super::recorder::Recorder;
use super::trace::{CustodyChange, Kind, TraceEvent};
use super::{Step, Story, fold, words};
use crate::design::Built;

/// An observer that judges a run and can then tell the story of each property that broke.
pub(crate) struct Narrator<'a> {
    built: &'a Built,
    pub monitor: Monitor<'a>,
    recorder: Recorder<'a>,
    /// For each broken property, the events that came before its breach, and its time unless it
    /// was found only at the end.
    cuts: Vec<Option<(usize, Option<Time>)>>,
}

impl<'a> Narrator<'a> {
    pub fn new(built: &'a Built) -> Narrator<'a> {
        Narrator {
            built,
            monitor: built.monitor(),
            recorder: Recorder::new(built),
            cuts: vec![None; built.properties.len()],
        }
    }

    /// One that also keeps the servers' state after every event, for [`Narrator::snapshots`].
    #[cfg(feature = "html")]
    pub fn with_snapshots(mut self) -> Narrator<'a> {
        self.recorder.snapshots = Some(Vec::new());
        self
    }

    fn setup(&self) -> &'a Setup {
        &self.built.blueprint.setup
    }

    /// The Redis keys that the property at `nth` reads, if it is an invariant.
    fn keys_read_by(&self, nth: usize) -> Vec<String> {
        let inputs = self
            .built
            .blueprint
            .promises
            .iter()
            .flat_map(|promise| match promise {
                Promise::Invariant(own) if own.name == self.built.properties[nth].name => {
                    &own.inputs[..]
                }
                _ => &[],
            });
        let keys = inputs.flat_map(|input| match input {
            Input::Redis(command) => command.summary().keys,
            _ => Vec::new(),
        });
        keys.collect()
    }

    fn lines(&self, nth: usize, cut: usize) -> fold::Folded {
        let (events, judged_keys) = (&self.recorder.events[..cut], self.keys_read_by(nth));
        let trace = fold::Trace {
            events,
            judged_keys: &judged_keys.iter().collect(),
            raced_keys: &fold::raced_keys(events),
            intervals: &self.recorder.locks.intervals,
            focus: self.built.properties[nth].focus,
            setup: self.setup(),
        };
        fold::lines(trace, &self.recorder.stale_reads)
    }

    /// The story of the property at `nth`, if it broke.
    pub fn story(&self, nth: usize) -> Option<Story> {
        let (cut, at) = self.cuts[nth]?;
        let Breach(breach) = self.monitor.breaches().nth(nth)??;
        let (events, intervals) = (&self.recorder.events[..cut], &self.recorder.locks.intervals);
        let fold::Folded {
            lines,
            cause,
            absent,
        } = self.lines(nth, cut);
        let is_stuck = at.is_none()
            && matches!(
                self.built.properties[nth].focus,
                Focus::Locks | Focus::Waits
            );
        let cycle = is_stuck
            .then(|| fold::Cycle::find(events, intervals))
            .flatten();
        let why = cycle
            .as_ref()
            .map(|cycle| format!(", because {}", cycle.who()));
        let told = lines.iter().filter(|line| line.mark != fold::Mark::Scene);
        let participants = Participants::of(told.map(|line| &events[line.subject]), self.setup());
        let last_told = lines.iter().flat_map(|line| &line.tells).max();
        let when = if at.is_none() { "in the end, " } else { "" };
        let at = at.or(last_told.map(|event| events[*event].at));
        let (name, breach) = (&self.built.properties[nth].name, words::one_line(breach));
        let ending = (
            at.unwrap_or_default(),
            format!(
                "{when}{name} is broken: {breach}{}",
                why.unwrap_or_default()
            ),
        );
        let diagram = Diagram::draw(&lines, ending, events, intervals, &participants);
        let kinds = events.iter().filter_map(|event| match event.kind {
            Kind::Struck(strike, ..) => Some(strike.kind()),
            _ => None,
        });
        let file = self.built.file.as_ref();
        let sources = file.map(|file| {
            let line_of = |line: &fold::Line| {
                let site = events[line.subject]
                    .site
                    .filter(|_| line.mark != fold::Mark::Scene)?;
                Some(file.line_of(&self.built.outline[site].bytes))
            };
            let invariant = file.invariant(name).map(|(line, _)| line);
            lines.iter().map(line_of).chain([invariant]).collect()
        });
        Some(Story {
            file: file.map(|file| file.short_name().to_owned()),
            lines: sources.unwrap_or_default(),
            requests: self.setup().requests,
            faults: kinds.collect(),
            reduced: Vec::new(),
            opening: participants.opening(self.monitor.ledger(), &absent),
            cause: cycle.map(|cycle| cycle.clause()).or(cause),
            steps: diagram.steps(),
            diagram,
        })
    }

    /// The state after each step of the story of the property at `nth`.
    #[cfg(feature = "html")]
    pub fn snapshots(&self, nth: usize) -> Option<Vec<super::Snapshot>> {
        let (snapshots, (cut, _)) = (self.recorder.snapshots.as_ref()?, self.cuts[nth]?);
        let moments = fold::moments(&self.lines(nth, cut).lines, cut).into_iter();
        moments.map(|event| snapshots.get(event).cloned()).collect()
    }

    /// The calls and expiries up to the breach of the property at `nth`; all of them if it held.
    pub fn steps(&self, nth: usize) -> Vec<Step> {
        let cut = self.cuts[nth].map_or(self.recorder.events.len(), |(cut, _)| cut);
        let step = |event: &TraceEvent| {
            let (server, call, reply) = match (&event.kind, event.exchange()) {
                (_, Some(exchange)) => (
                    exchange.server,
                    exchange.call.clone(),
                    exchange.reply.as_deref().unwrap_or("blocks"),
                ),
                (Kind::Custody(CustodyChange { custody, .. }), _)
                    if custody.change == Change::Expired =>
                {
                    (event.node, format!("expire {}", custody.name), "gone")
                }
                _ => return None,
            };
            Some(Step {
                time: event.at,
                by: event.by.map_or_else(
                    || self.setup().name(event.node),
                    |request| request.to_string(),
                ),
                server: self.setup().name(server),
                call,
                reply: reply.to_owned(),
            })
        };
        self.recorder.events[..cut]
            .iter()
            .filter_map(step)
            .collect()
    }

    fn cut_at_new_breaches(&mut self, at: Option<Time>) {
        for (cut, breach) in self.cuts.iter_mut().zip(self.monitor.breaches()) {
            *cut = cut.or(breach.map(|_| (self.recorder.events.len(), at)));
        }
    }
}

impl Observer for Narrator<'_> {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        self.recorder.record(event, view, self.monitor.custodies());
        self.monitor.observe(event, view);
        self.cut_at_new_breaches(Some(event.at));
    }

    fn call_handled(&mut self, view: &dyn View) {
        self.recorder.call_handled(view);
    }

    fn finish(&mut self, view: &dyn View) {
        self.monitor.finish(view);
        self.cut_at_new_breaches(None);
    }

    fn wants_traffic(&self) -> bool {
        true
    }
}

//! Watches a run, and keeps all that a story might tell.

use std::collections::BTreeMap;

use locklab_models::custody::{Change, Custody};
use locklab_models::notes::{Life, Locking, Mishap, Phase, Pooling};
use locklab_models::servers::mysql::Committed;
use locklab_properties::{Breach, Judge};
use locklab_sim::{
    Call, ConnId, Event, NodeId, Note, Observer, RequestId, Setup, Strike, Time, View, What,
};
use smol_str::SmolStr;

use super::{Step, Story, aligned, fold};
use crate::built::Built;

/// One happening, unabridged.
#[derive(Clone)]
pub(super) struct Beat {
    pub at: Time,
    /// Where it happened; for a call, the process that made it.
    pub node: NodeId,
    pub by: Option<RequestId>,
    pub kind: Kind,
}

#[derive(Clone)]
pub(super) enum Kind {
    Call(Exchange),
    /// The answer to a call that had blocked.
    LateReply(Exchange),
    Locking(Locking),
    /// With the request that had the entry, if it stands for a lock.
    Custody(Custody, Option<RequestId>),
    Life(Life),
    Mishap(Mishap),
    /// Any other note.
    Said(String),
    /// With its length, once it has healed, and the requests that were in the process.
    Struck(Strike, Option<Time>, Vec<RequestId>),
    Healed(Strike),
}

#[derive(Clone)]
pub(super) struct Exchange {
    pub server: NodeId,
    pub conn: ConnId,
    pub call: String,
    pub reply: Option<String>,
    /// Of the call and of the reply.
    pub shapes: (u32, u32),
}

/// An observer that judges a run and can then tell the story of each property that broke.
pub(crate) struct Narrator<'a> {
    built: &'a Built,
    pub judge: Judge<'a>,
    beats: Vec<Beat>,
    /// For each broken property, the beats that came before its breach, and its time.
    cuts: Vec<Option<(usize, Time)>>,
    /// The beat of each call that has no reply yet.
    unanswered: BTreeMap<Call, usize>,
    /// The call that a server is acting on, whose reply would be immediate.
    serving: Option<(Call, Time)>,
    homes: BTreeMap<RequestId, NodeId>,
    running: Vec<RequestId>,
}

impl<'a> Narrator<'a> {
    pub fn new(built: &'a Built) -> Narrator<'a> {
        Narrator {
            built,
            judge: built.judge(),
            beats: Vec::new(),
            cuts: vec![None; built.properties.len()],
            unanswered: BTreeMap::new(),
            serving: None,
            homes: BTreeMap::new(),
            running: Vec::new(),
        }
    }

    fn setup(&self) -> &Setup {
        &self.built.blueprint.setup
    }

    /// The story of the property at `nth`, if it broke.
    pub fn story(&self, nth: usize) -> Option<Story> {
        let (cut, at) = self.cuts[nth]?;
        let Breach(breach) = self.judge.breaches().nth(nth)??;
        let beats = &self.beats[..cut];
        let mut lines = fold::lines(beats, self.setup());
        let text = format!("{} is broken: {breach}", self.built.properties[nth].name);
        lines.push(super::Line {
            at,
            actor: "=>".to_owned(),
            text,
        });
        let kinds = beats.iter().filter_map(|beat| match beat.kind {
            Kind::Struck(strike, ..) => Some(strike.kind()),
            _ => None,
        });
        Some(Story {
            requests: self.setup().requests,
            faults: kinds.collect(),
            reduced: Vec::new(),
            opening: self.opening(beats),
            steps: aligned(&lines),
        })
    }

    fn opening(&self, beats: &[Beat]) -> String {
        let ledger = self.judge.ledger();
        let cast: Vec<_> = self
            .homes
            .iter()
            .filter(|(request, _)| beats.iter().any(|beat| beat.by == Some(**request)))
            .collect();
        let named = |request: RequestId| {
            let user = ledger.user_of(request);
            let shares_user = cast
                .iter()
                .any(|(other, _)| **other != request && ledger.user_of(**other) == user);
            user.filter(|_| shares_user)
                .map_or(request.to_string(), |user| {
                    format!("{request} (user {user})")
                })
        };
        let on = |node| {
            let names: Vec<_> = cast
                .iter()
                .filter(|(_, home)| **home == node)
                .map(|(request, _)| named(**request))
                .collect();
            let verb = if names.len() == 1 { "runs" } else { "run" };
            (!names.is_empty()).then(|| {
                format!(
                    "{} {verb} on {}",
                    super::words::listed(&names),
                    self.setup().name(node)
                )
            })
        };
        format!(
            "{}.",
            self.setup()
                .processes()
                .filter_map(on)
                .collect::<Vec<_>>()
                .join("; ")
        )
    }

    /// The calls and expiries up to the breach of the property at `nth`; all of them if it held.
    pub fn steps(&self, nth: usize) -> Vec<Step> {
        let cut = self.cuts[nth].map_or(self.beats.len(), |(cut, _)| cut);
        let step = |beat: &Beat| {
            let (server, call, reply) = match &beat.kind {
                Kind::Call(exchange) | Kind::LateReply(exchange) => (
                    exchange.server,
                    exchange.call.clone(),
                    exchange.reply.as_deref().unwrap_or("blocks"),
                ),
                Kind::Custody(
                    Custody {
                        name,
                        change: Change::Expired,
                    },
                    _,
                ) => (beat.node, format!("expire {name}"), "gone"),
                _ => return None,
            };
            Some(Step {
                time: beat.at,
                by: beat.actor(self.setup()),
                server: self.setup().name(server),
                call,
                reply: reply.to_owned(),
            })
        };
        self.beats[..cut].iter().filter_map(step).collect()
    }

    fn kind_of_note(&self, node: NodeId, note: &dyn Note) -> Option<Kind> {
        if let Some(custody) = note.downcast::<Custody>() {
            let handover = self.judge.custodies().handover(node, custody);
            return Some(Kind::Custody(
                custody.clone(),
                handover.and_then(|handover| handover.from),
            ));
        }
        let unsaid = note.downcast::<Committed>().is_some()
            || note
                .downcast::<Pooling>()
                .is_some_and(|pooling| *pooling != Pooling::Waits);
        let kind = (note.downcast().cloned().map(Kind::Locking))
            .or_else(|| note.downcast().cloned().map(Kind::Life))
            .or_else(|| note.downcast().copied().map(Kind::Mishap));
        kind.or_else(|| (!unsaid).then(|| Kind::Said(note.to_string())))
    }

    /// Fills in the reply of the call that is being served, or returns a late one.
    fn replied(&mut self, call: Call, reply: &dyn locklab_sim::Message, at: Time) -> Option<Kind> {
        let Kind::Call(exchange) = &mut self.beats[self.unanswered.remove(&call)?].kind else {
            return None;
        };
        let answered = Exchange {
            reply: Some(reply.to_string()),
            shapes: (exchange.shapes.0, reply.shape()),
            ..exchange.clone()
        };
        if self.serving == Some((call, at)) {
            *exchange = answered;
            return None;
        }
        Some(Kind::LateReply(answered))
    }

    fn record(
        &mut self,
        &Event {
            at,
            mut node,
            by,
            what,
        }: &Event<'_>,
    ) {
        let kind = match what {
            What::Arrived => {
                self.homes.extend(by.map(|request| (request, node)));
                self.running.extend(by);
                None
            }
            What::Ended | What::Killed => {
                self.running.retain(|request| Some(*request) != by);
                None
            }
            What::Served(call, message) => {
                self.unanswered.insert(call, self.beats.len());
                self.serving = Some((call, at));
                let server = std::mem::replace(&mut node, call.conn.client);
                let shapes = (message.shape(), 0);
                Some(Kind::Call(Exchange {
                    server,
                    conn: call.conn,
                    call: message.to_string(),
                    reply: None,
                    shapes,
                }))
            }
            What::Replied(call, reply) => {
                node = call.conn.client;
                self.replied(call, reply, at)
            }
            What::Noted(note) => self.kind_of_note(node, note),
            What::Struck(strike) => {
                let inside = self
                    .running
                    .iter()
                    .filter(|request| self.homes.get(request) == Some(&node));
                Some(Kind::Struck(strike, None, inside.copied().collect()))
            }
            What::Healed(strike) => {
                let end = self
                    .beats
                    .iter_mut()
                    .rev()
                    .find_map(|beat| match &mut beat.kind {
                        Kind::Struck(struck, end @ None, _) if *struck == strike => Some(end),
                        _ => None,
                    });
                end.into_iter().for_each(|end| *end = Some(at));
                Some(Kind::Healed(strike))
            }
            What::Pushed(..) | What::Disconnected(_) => None,
        };
        self.beats
            .extend(kind.map(|kind| Beat { at, node, by, kind }));
    }

    fn cut_at_new_breaches(&mut self, at: Time) {
        for (cut, breach) in self.cuts.iter_mut().zip(self.judge.breaches()) {
            *cut = cut.or(breach.map(|_| (self.beats.len(), at)));
        }
    }
}

impl Beat {
    pub fn actor(&self, setup: &Setup) -> String {
        self.by
            .map_or_else(|| setup.name(self.node), |request| request.to_string())
    }

    /// The key and phase, if this is a step of `request` with a lock.
    pub fn phase_of(&self, request: Option<RequestId>) -> Option<(&SmolStr, &Phase)> {
        match &self.kind {
            Kind::Locking(Locking { key, phase }) if self.by == request => Some((key, phase)),
            _ => None,
        }
    }
}

impl Observer for Narrator<'_> {
    fn observe(&mut self, event: &Event<'_>, view: &dyn View) {
        self.record(event);
        self.judge.observe(event, view);
        self.cut_at_new_breaches(event.at);
    }

    fn finish(&mut self, view: &dyn View) {
        self.judge.finish(view);
        self.cut_at_new_breaches(view.now());
    }

    fn wants_traffic(&self) -> bool {
        true
    }
}

//! Tells a run of the real application as any other story is told.

use std::collections::{BTreeMap, BTreeSet};

use locklab_sim::{Time, micros};

use super::call::{Call, Role, Server};
use super::data::{Key, text_of};
use super::harness::Harness;
use super::schedule::{Action, Exchange, Racer, What, letter};
use super::search::Finding;
use super::wording::{abridged, shown, verb};
use crate::base::text::{counted, cut, listed};
use crate::story::{Bar, Diagram, Lane, Mark, Row, STALE_READ, Stance, Story};

/// A run with more entries is told only as far as it touches what was read stale.
const LONG: usize = 30;

struct Teller<'a, 'b> {
    harness: &'a Harness<'b>,
    finding: &'a Finding,
    servers: Vec<Server>,
    rows: Vec<Row>,
    bars: Vec<Bar>,
    /// The keys that stand for locks, with who has them.
    holders: BTreeMap<Key, Racer>,
    left_out: usize,
}

impl Teller<'_, '_> {
    /// The servers lie between the first racer and the others.
    fn lane(&self, racer: Racer) -> usize {
        if racer == 0 {
            0
        } else {
            racer + self.servers.len()
        }
    }

    fn add(&mut self, nth: usize, text: String, mark: Mark, call: Option<&Call>) {
        let entry = &self.finding.run.trace[nth];
        let server =
            call.and_then(|call| self.servers.iter().position(|own| *own == call.server()));
        let row = Row {
            time: Time::from_micros(micros(entry.at)),
            actor: letter(entry.racer).to_string(),
            lanes: vec![self.lane(entry.racer)],
            to: Vec::from_iter(server.map(|nth| nth + 1)),
            label: call.map(verb).unwrap_or_default(),
            text,
            mark,
        };
        if self
            .rows
            .last()
            .is_none_or(|last| (&last.actor, &last.text) != (&row.actor, &row.text))
        {
            self.rows.push(row);
        }
    }

    fn begin(&mut self, racer: Racer, stance: Stance, key: String) {
        let (lane, from) = (self.lane(racer), self.rows.len() - 1);
        self.bars.push(Bar {
            lane,
            stance,
            key,
            admits_others: false,
            from,
            to: None,
        });
    }

    fn end(&mut self, is_over: impl Fn(&Bar) -> bool) {
        let row = self.rows.len() - 1;
        self.bars
            .iter_mut()
            .filter(|bar| bar.to.is_none() && is_over(bar))
            .for_each(|bar| bar.to = Some(row));
    }

    /// A call whose first key is a lease is told by what it does to that.
    fn tell_locking(&mut self, nth: usize, call: &Call) {
        let (trace, key) = (&self.finding.run.trace, &call.keys[0]);
        let (racer, name, lane) = (
            trace[nth].racer,
            text_of(&key.name),
            self.lane(trace[nth].racer),
        );
        let mut effects = trace[nth + 1..]
            .iter()
            .take_while(|entry| entry.exchange().is_none());
        let is_held = effects.find_map(|entry| match &entry.what {
            What::Ttl(own, is_set) if own == key => Some(*is_set),
            _ => None,
        });
        let believes = self.bars.iter().any(|bar| {
            (bar.lane, bar.stance, &bar.key, bar.to) == (lane, Stance::Believes, &name, None)
        });
        let holder = self.holders.get(key).copied();
        let text = match (is_held, holder) {
            (Some(true), _) => format!("takes the lock {name}"),
            (Some(false), Some(holder)) if holder == racer => format!("releases {name}"),
            (Some(false), Some(holder)) => {
                format!("removes the lock {name}, which is {}'s", letter(holder))
            }
            (None, holder) if believes && holder != Some(racer) => {
                format!("finds that {name} is no longer its own")
            }
            (None, Some(holder)) if holder != racer => {
                format!("finds {name} taken by {}", letter(holder))
            }
            _ => return,
        };
        self.add(nth, text, Mark::Plain, Some(call));
        match is_held {
            Some(true) => {
                self.holders.insert(key.clone(), racer);
                self.begin(racer, Stance::Believes, name.clone());
                self.begin(racer, Stance::Holds, name);
            }
            Some(false) => {
                self.holders.remove(key);
                self.end(|bar| {
                    bar.key == name && (bar.stance == Stance::Holds || bar.lane == lane)
                });
            }
            None => self.end(|bar| bar.key == name && bar.lane == lane),
        }
    }

    fn tell_call(
        &mut self,
        nth: usize,
        Exchange {
            call,
            reply,
            had_locks,
            ..
        }: &Exchange,
    ) {
        let trace = &self.finding.run.trace;
        let stale = self.finding.stale.as_ref();
        let is_written = |own: &Call| {
            (trace.iter().filter_map(|entry| entry.exchange()))
                .any(|other| other.call.role >= Role::Lock && other.call.overlaps(own))
        };
        let read = stale.and_then(|stale| trace[stale.read].call());
        let is_beside_the_point = trace.len() > LONG
            && read.is_some_and(|read| {
                !call.names.is_empty() && !call.overlaps(read) && reply.error.is_none()
            });
        if self.harness.habits.is_on_a_lease(call) && reply.error.is_none() {
            return self.tell_locking(nth, call);
        } else if is_beside_the_point
            || call.role == Role::Read && !is_written(call)
            || call.ends_a_transaction() && !had_locks
        {
            self.left_out += usize::from(!call.ends_a_transaction());
            return;
        }
        let own = stale.filter(|stale| stale.read == nth);
        let result = shown(call, reply, own.map(|own| &own.fresh));
        let mut text = cut(&abridged(call), 160);
        if !result.is_empty() {
            text += &format!(" -> {result}");
        }
        let mut mark = Mark::Cause;
        match stale {
            Some(stale) if stale.read == nth => {
                let (writer, write) = (
                    letter(trace[stale.write].racer),
                    trace[stale.write].exchange(),
                );
                let (what, fresh) = (
                    write.map(|own| verb(&own.call)).unwrap_or_default(),
                    shown(call, &stale.fresh, Some(reply)),
                );
                text +=
                    &format!(" {STALE_READ} it misses {writer}'s {what}, which makes it {fresh}]");
            }
            Some(stale) if stale.write == nth => {
                text += &format!(
                    " [the write that {} misses]",
                    letter(trace[stale.read].racer)
                )
            }
            _ => mark = Mark::Plain,
        }
        self.add(nth, text, mark, Some(call));
    }

    fn tell(&mut self, nth: usize) {
        let (run, stage) = (&self.finding.run, &self.finding.stage);
        let (racer, lane) = (run.trace[nth].racer, self.lane(run.trace[nth].racer));
        match &run.trace[nth].what {
            What::Starts => {
                let kind = &self.harness.file.kinds[stage.lineup.racers[racer].kind];
                let call = stage.callers[racer].without_secrets(&kind.http.path);
                self.add(
                    nth,
                    format!(
                        "sends {}: {} {}",
                        kind.name,
                        kind.http.method,
                        cut(&call, 100)
                    ),
                    Mark::Plain,
                    None,
                );
            }
            What::Exchange(exchange) => {
                self.tell_call(nth, exchange);
                self.end(|bar| bar.lane == lane && bar.stance == Stance::Stalled);
            }
            What::Blocks(call) => self.add(
                nth,
                format!("{} -> waits", cut(&abridged(call), 160)),
                Mark::Plain,
                Some(call),
            ),
            What::Waits => self.add(nth, "waits".to_owned(), Mark::Plain, None),
            What::Responds => {
                let response = run.ends[racer].as_ref().map(|(_, own)| own.to_string());
                self.add(nth, response.unwrap_or_default(), Mark::Plain, None);
                self.end(|bar| bar.lane == lane && bar.stance != Stance::Holds);
            }
            What::Struck(action) => {
                let text = match action {
                    Action::Pause => "is paused, watchdog and all",
                    Action::Slow => "is slow",
                    Action::DropBefore => {
                        "loses its connection, before its next call reaches the server"
                    }
                    Action::DropAfter => "loses its connection, and never gets that reply",
                    _ => "dies with its process",
                };
                self.add(nth, text.to_owned(), Mark::Fault, None);
                if matches!(action, Action::Pause | Action::Slow) {
                    self.begin(racer, Stance::Stalled, String::new());
                }
            }
            What::Expires(key) => {
                let name = text_of(&key.name);
                self.add(
                    nth,
                    format!("loses {name}: its lease runs out"),
                    Mark::Loss,
                    None,
                );
                self.holders.remove(key);
                self.end(|bar| bar.key == name && bar.stance == Stance::Holds);
            }
            What::Ttl(..) => {}
        }
    }

    fn opening(&self) -> String {
        let (file, lineup) = (self.harness.file, &self.finding.stage.lineup);
        let on = |instance| {
            (0..lineup.racers.len())
                .filter(move |racer| racer % file.instances == instance)
                .map(letter)
        };
        let places = (0..file.instances.min(lineup.racers.len())).map(|instance| {
            let verb = if on(instance).count() == 1 {
                "runs"
            } else {
                "run"
            };
            format!("{} {verb} on app-{}", listed(on(instance)), instance + 1)
        });
        let mut opening = format!("{}.", Vec::from_iter(places).join("; "));
        if !lineup.earlier.is_empty() {
            opening += &format!(
                " Before them, {} came one by one.",
                counted(lineup.earlier.len(), "request")
            );
        }
        if lineup.leap > 0 {
            opening += &format!(
                " The numbers that those changed were then moved on, as if by {} more.",
                lineup.leap
            );
        }
        opening
    }
}

impl Finding {
    pub fn story(&self, harness: &Harness<'_>) -> Story {
        let (trace, racers) = (&self.run.trace, self.stage.lineup.racers.len());
        let told = &trace[..self.breach.cut.unwrap_or(trace.len())];
        let servers = BTreeSet::from_iter(
            told.iter()
                .filter_map(|entry| Some(entry.exchange()?.call.server())),
        );
        let (rows, bars, holders) = Default::default();
        let mut teller = Teller {
            harness,
            finding: self,
            servers: Vec::from_iter(servers),
            rows,
            bars,
            holders,
            left_out: 0,
        };
        (0..told.len()).for_each(|nth| teller.tell(nth));
        let when = if self.breach.cut.is_none() {
            "in the end, "
        } else {
            ""
        };
        teller.rows.push(Row {
            time: teller.rows.last().map(|row| row.time).unwrap_or_default(),
            actor: "=>".to_owned(),
            text: format!(
                "{when}{} is broken: {}",
                self.breach.property, self.breach.sentence
            ),
            mark: Mark::Violation,
            lanes: Vec::new(),
            to: Vec::new(),
            label: String::new(),
        });
        let request = |racer| Lane {
            name: letter(racer).to_string(),
            host: Some(format!("app-{}", racer % harness.file.instances + 1)),
            role: None,
        };
        let server = |server: &Server| {
            let name = if *server == Server::Redis {
                "redis"
            } else {
                harness.file.database.name()
            };
            Lane {
                name: name.to_owned(),
                host: None,
                role: None,
            }
        };
        let lanes = [request(0)]
            .into_iter()
            .chain(teller.servers.iter().map(server))
            .chain((1..racers).map(request));
        let cause = self
            .stale
            .as_ref()
            .filter(|stale| stale.read.max(stale.write) < told.len())
            .and_then(|stale| {
                let [reader, writer] =
                    [stale.read, stale.write].map(|nth| letter(trace[nth].racer));
                let (read, write) = (
                    verb(&trace[stale.read].exchange()?.call),
                    verb(&trace[stale.write].exchange()?.call),
                );
                Some(format!(
                    "{reader} acts on a stale read: its {read} misses {writer}'s {write}"
                ))
            });
        let left_out = (teller.left_out > 0)
            .then(|| format!("without {} on other data", counted(teller.left_out, "call")));
        let (opening, lanes) = (teller.opening(), lanes.collect());
        let diagram = Diagram {
            lanes,
            rows: teller.rows,
            bars: teller.bars,
        };
        Story {
            requests: racers as u32,
            faults: Vec::from_iter(self.run.fault().map(|(fault, _)| fault)),
            reduced: Vec::from_iter(left_out),
            steps: diagram.steps(),
            file: None,
            lines: Vec::new(),
            opening,
            cause,
            diagram,
        }
    }
}

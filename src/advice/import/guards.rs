//! Finds the conditions on which a request stops. A log shows no `if`: at best it has requests that
//! stopped, and then the guard is what sets them apart. Otherwise the usual guard for the pattern is guessed.

use std::cmp::Reverse;

use locklab_models::servers::mysql::{ColumnKind, Value, Verb};
use rust_decimal::Decimal;

use super::dataflow::{Flow, OPERANDS_MAX, Term};
use super::kinds::Sample;
use super::logs::Position;
use super::outline::{Column, Role};
use super::shape::{Call, Form, Outcome};
use super::values::{distinct, is_a_word, number, same};
use super::variables::Origin;

const IF_ABSENT: &str = "it writes only when this read finds nothing.";
/// Unless the log has such a request, or the write tests a version, the code may as well go on.
pub(super) const IF_MATCHED: &str = "it gives up when no row matched.";

/// A `refuse_if` step.
pub(super) struct Guard {
    /// The call after which it stands.
    pub after: usize,
    /// `None` if requests stopped here for a reason that the log does not show.
    pub condition: Option<String>,
    pub reason: String,
}

/// A kind's guards, and what it takes to bring their limits within reach.
#[derive(Default)]
pub(super) struct Guards {
    pub all: Vec<Guard>,
    /// The last request that a limit let through, where the check should start.
    pub brink: Option<Position>,
    /// A quantity that is far from its limit, and the value at which one more request fits.
    pub lowered: Vec<(Column, Value)>,
}

type Test<'a> = Box<dyn Fn(&Sample<'_>) -> Option<bool> + 'a>;

/// A condition that may be why requests stopped.
struct Candidate<'a> {
    condition: String,
    test: Test<'a>,
    is_a_limit: bool,
}

impl<'a> Candidate<'a> {
    fn new(
        condition: String,
        is_a_limit: bool,
        test: impl Fn(&Sample<'_>) -> Option<bool> + 'a,
    ) -> Candidate<'a> {
        Candidate {
            condition,
            test: Box::new(test),
            is_a_limit,
        }
    }
}

impl<'a> Flow<'a> {
    fn is_count(&self, variable: usize) -> bool {
        self.function(variable) == Some("COUNT")
    }

    fn function(&self, variable: usize) -> Option<&str> {
        let Origin::Output { call, nth } = self.variables.all[variable].origin else {
            return None;
        };
        self.kind.calls()[call].outline().outputs[nth]
            .function
            .as_deref()
    }

    /// That a read found something, and that it found nothing.
    fn presence(&'a self, call: usize) -> Option<[Candidate<'a>; 2]> {
        let outputs = &self.kind.calls()[call].outline().outputs;
        let nth = outputs
            .iter()
            .position(|output| output.column.as_ref().is_some_and(|column| column.is_id))
            .unwrap_or(0);
        let variable = self.variables.find(Origin::Output { call, nth })?;
        // As `COUNT(*) > 0`, which gives a row whatever it finds.
        let is_computed = outputs[nth].column.is_none()
            && !matches!(self.function(variable), Some("MAX" | "MIN"))
            && (self.kind.samples.iter())
                .all(|sample| sample.calls[call].output(nth).and_then(number).is_some());
        let is_a_number = match self.kind.calls()[call].shape.form {
            Form::Redis(_) => matches!(
                self.function(variable),
                Some("EXISTS" | "SISMEMBER" | "SETNX" | "SADD" | "HSETNX")
            ),
            _ => is_computed && outputs[nth].expression.contains('('),
        };
        let found = move |sample: &Sample<'_>| match &sample.calls.get(call)?.outcome {
            Outcome::Read(rows) => Some(rows.first().is_some_and(|row| {
                if is_a_number {
                    row[nth].is_true()
                } else {
                    !row[nth].is_null()
                }
            })),
            _ => None,
        };
        let (name, tests) = (
            self.variables.written(variable),
            if is_a_number {
                ["> 0", "= 0"]
            } else {
                ["IS NOT NULL", "IS NULL"]
            },
        );
        Some([
            Candidate::new(format!("{name} {}", tests[0]), false, found),
            Candidate::new(format!("{name} {}", tests[1]), false, move |sample| {
                found(sample).map(|found| !found)
            }),
        ])
    }

    /// The conditions that the first `calls` calls could show, the most usual first.
    fn candidates(&'a self, calls: usize, stopped: &[&Sample<'_>]) -> Vec<Candidate<'a>> {
        let mut candidates: Vec<_> = (0..calls)
            .rev()
            .filter_map(|call| self.presence(call))
            .flatten()
            .collect();
        let variables = &self.variables;
        let known = (0..variables.all.len()).rev().filter(|variable| {
            let own = &variables.all[*variable];
            own.call() < calls && !matches!(own.origin, Origin::Picked { .. })
        });
        let known: Vec<_> = known
            .filter(|variable| {
                !variables.all[*variable]
                    .column
                    .as_ref()
                    .is_some_and(|column| column.is_id)
            })
            .collect();
        // JPA also writes the columns that it has not changed.
        let is_copied = |variable: usize| {
            self.terms
                .iter()
                .flatten()
                .any(|term| *term == Term::Variable(variable))
        };
        let is_written = |variable: usize| {
            let mut writes = self
                .kind
                .calls()
                .iter()
                .flat_map(|call| &call.outline().assigned);
            !is_copied(variable)
                && writes.any(|column| variables.all[variable].column.as_ref() == Some(column))
        };
        // What changes as requests are served: a count, a sum, or a column that they write.
        let moving: Vec<_> = known
            .iter()
            .copied()
            .filter(|variable| self.function(*variable).is_some() || is_written(*variable))
            .collect();
        let number = move |variable: usize, sample: &Sample<'_>| variables.number(variable, sample);
        let fixed = known.iter().filter(|variable| !moving.contains(variable));
        let fixed: Vec<_> = fixed.take(OPERANDS_MAX).collect();
        // Another kind may have changed it.
        let states = fixed.iter().filter(|variable| {
            (variables.all[***variable].column.as_ref()).is_some_and(Column::is_a_state)
        });
        candidates.extend(states.filter_map(|variable| self.state(**variable)));
        for &left in moving.iter().take(OPERANDS_MAX) {
            for &&right in &fixed {
                let (one, other) = (variables.written(left), variables.written(right));
                candidates.push(Candidate::new(
                    format!("{one} >= {other}"),
                    true,
                    move |sample| Some(number(left, sample)? >= number(right, sample)?),
                ));
                candidates.push(Candidate::new(
                    format!("{one} < {other}"),
                    true,
                    move |sample| Some(number(left, sample)? < number(right, sample)?),
                ));
            }
        }
        for &variable in &moving {
            let (name, seen) = (
                variables.written(variable),
                stopped.iter().filter_map(|sample| number(variable, sample)),
            );
            if variables.all[variable]
                .column
                .as_ref()
                .is_some_and(|column| !column.is_quantity())
            {
                candidates.extend(self.state(variable));
            } else if let (Some(least), Some(most)) = (seen.clone().min(), seen.max()) {
                candidates.push(Candidate::new(
                    format!("{name} >= {least}"),
                    true,
                    move |sample| Some(number(variable, sample)? >= least),
                ));
                candidates.push(Candidate::new(
                    format!("{name} <= {most}"),
                    true,
                    move |sample| Some(number(variable, sample)? <= most),
                ));
            }
        }
        candidates
    }

    /// That a variable has another value than the one which all served requests found.
    fn state(&'a self, variable: usize) -> Option<Candidate<'a>> {
        let found: Vec<_> = self
            .kind
            .samples
            .iter()
            .filter_map(|sample| self.variables.value(variable, sample))
            .collect();
        let [only] = distinct(&found)[..] else {
            return None;
        };
        let (name, only) = (self.variables.written(variable), only.clone());
        let condition = if only.is_null() {
            format!("{name} IS NOT NULL")
        } else {
            format!("{name} <> {only}")
        };
        Some(Candidate::new(condition, false, move |sample| {
            Some(!same(&self.variables.value(variable, sample)?, &only))
        }))
    }

    fn lets_all_through(&self, candidate: &Candidate<'_>) -> bool {
        let results = self
            .kind
            .samples
            .iter()
            .filter_map(|sample| (candidate.test)(sample));
        results.fold(None, |all, stops| Some(all.unwrap_or(true) && !stops)) == Some(true)
    }

    /// Whether a later INSERT stores what a read asks for.
    fn looks_for_duplicate(&self, read: usize) -> bool {
        let calls = self.kind.calls();
        let stores_it = |insert: &&Call| {
            calls[read].outline().compared().all(|(hole, column)| {
                let stored = insert
                    .outline()
                    .holes
                    .iter()
                    .position(|role| role.column() == Some(column));
                stored.is_none_or(|stored| same(&insert.values[stored], &calls[read].values[hole]))
            })
        };
        let is_into_its_table = |call: &&&Call| {
            call.outline().verb == Verb::Insert
                && call.outline().table() == calls[read].outline().table()
        };
        calls[read].reads()
            && calls[read + 1..]
                .iter()
                .filter(is_into_its_table)
                .any(stores_it)
    }

    /// The guards that the usual patterns have, each with a test for the requests that stopped.
    fn usual(&'a self, guards: &mut Guards) -> Vec<(usize, Candidate<'a>, String)> {
        let (calls, mut usual) = (self.kind.calls(), Vec::new());
        for (nth, call) in calls.iter().enumerate() {
            let outline = call.outline();
            let later = |verb| {
                calls[nth + 1..].iter().any(|later| {
                    later.outline().verb == verb && later.outline().table() == outline.table()
                })
            };
            let is_redis = matches!(call.shape.form, Form::Redis(_));
            if let Some([found, absent]) = self.presence(nth) {
                let is_needed = call.reads() && later(Verb::Update) && !is_redis;
                let overview = self.overview;
                let may_be_absent = [&overview.growing, &overview.shrinking]
                    .iter()
                    .any(|tables| tables.contains(outline.table()))
                    && outline.outputs.iter().all(|output| output.column.is_some())
                    && outline.compared().any(|(_, column)| column.is_id)
                    && calls[nth..].iter().any(|later| later.writes())
                    && self.lets_all_through(&absent);
                if (self.looks_for_duplicate(nth)
                    || is_redis && call.reads() && later(Verb::Update))
                    && self.lets_all_through(&found)
                {
                    // Of several such reads, the last is the check.
                    usual.retain(|(earlier, _, reason): &(usize, _, String)| {
                        reason != IF_ABSENT || calls[*earlier].outline().table() != outline.table()
                    });
                    usual.push((nth, found, IF_ABSENT.to_owned()));
                } else if outline.is_guarded && self.lets_all_through(&absent) {
                    usual.push((
                        nth,
                        absent,
                        "it goes on only if it was the first to set this.".to_owned(),
                    ));
                } else if may_be_absent
                    || is_needed
                        && self
                            .kind
                            .stopped
                            .iter()
                            .any(|sample| (absent.test)(sample) == Some(true))
                {
                    usual.push((
                        nth,
                        absent,
                        "it goes on only if the row is there.".to_owned(),
                    ));
                }
            }
            let counts = self
                .variables
                .find(Origin::Output { call: nth, nth: 0 })
                .filter(|variable| self.is_count(*variable));
            if let Some(count) = counts.filter(|_| {
                later(Verb::Insert) && usual.last().is_none_or(|(after, ..)| *after != nth)
            }) {
                let counted = self.kind.samples.iter().filter_map(|sample| {
                    Some((self.variables.number(count, sample)?, sample.request.at()))
                });
                // In a log of a race, later requests have read that count too, and passed the limit.
                if let Some((most, at)) = counted.max_by_key(|(count, at)| (*count, Reverse(*at))) {
                    guards.brink = Some(at);
                    let candidate = Candidate::new(
                        format!(
                            "{} >= {}",
                            self.variables.written(count),
                            most + Decimal::ONE
                        ),
                        true,
                        |_| None,
                    );
                    usual.push((nth, candidate, "rows are counted to keep a limit. The log shows none, so this is the count it reached.".to_owned()));
                }
            }
            let deletes_what_it_read =
                outline.verb == Verb::Delete && (0..nth).any(|read| self.is_same_row(read, nth));
            if (outline.is_guarded || deletes_what_it_read) && !is_redis {
                let is_versioned = outline.compared().any(|(_, column)| {
                    outline.assigned.contains(column)
                        && self.read_before(nth, column).is_some()
                        && (column.is_quantity() || column.is_bookkeeping())
                });
                let missed = Candidate::new(":changed = 0".to_owned(), true, move |sample| {
                    Some(sample.calls.get(nth)?.matched()? == 0)
                });
                if self
                    .kind
                    .samples
                    .iter()
                    .any(|sample| (missed.test)(sample) == Some(false))
                {
                    usual.push((
                        nth,
                        missed,
                        match is_versioned {
                            true => "it gives up when the version has changed.".to_owned(),
                            false => IF_MATCHED.to_owned(),
                        },
                    ));
                }
            }
            for (hole, role) in outline
                .holes
                .iter()
                .enumerate()
                .filter(|_| outline.verb == Verb::Update)
            {
                usual.extend(self.floor(nth, hole, role, guards));
                usual.extend(self.transition(nth, hole, role));
            }
        }
        usual
    }

    /// A quantity that is read and then lowered is not lowered below 0.
    fn floor(
        &'a self,
        call: usize,
        hole: usize,
        role: &Role,
        guards: &mut Guards,
    ) -> Option<(usize, Candidate<'a>, String)> {
        let (read, amount) = match (role, &self.terms[call][hole]) {
            (Role::Stored(_), Term::Less(read, amount)) => (*read, &**amount),
            (Role::Subtracted(column), amount) => (self.read_before(call, column)?, amount),
            _ => return None,
        };
        let needed = move |sample: &Sample<'_>| match amount {
            Term::Constant(value) => number(value),
            Term::Variable(variable) => self.variables.number(*variable, sample),
            _ => None,
        };
        let condition = format!(
            "{} < {}",
            self.variables.written(read),
            self.written(amount)
        );
        let candidate = Candidate::new(condition, true, move |sample| {
            Some(self.variables.number(read, sample)? < needed(sample)?)
        });
        if !self.lets_all_through(&candidate) {
            return None;
        }
        // The UPDATE itself loses nothing, so only the last unit shows whether the check before it is safe.
        if let Role::Subtracted(column) = role {
            let most = self.kind.samples.iter().filter_map(needed).max()?;
            guards
                .lowered
                .push((column.clone(), super::values::of_number(most)));
        }
        let known = if let Term::Variable(variable) = amount {
            Some(&self.variables.all[*variable])
        } else {
            None
        };
        let after = known
            .filter(|amount| !amount.is_input())
            .map_or(0, |amount| amount.call())
            .max(self.variables.all[read].call());
        Some((
            after,
            candidate,
            format!("{} may not fall below 0.", role.column()?.name),
        ))
    }

    /// A state that is read and then changed is changed only from the state that the log shows.
    fn transition(
        &'a self,
        call: usize,
        hole: usize,
        role: &Role,
    ) -> Option<(usize, Candidate<'a>, String)> {
        let Role::Stored(column) = role else {
            return None;
        };
        let read = self
            .read_before(call, column)
            .filter(|read| self.terms[call][hole] != Term::Variable(*read))?;
        let found = self
            .kind
            .samples
            .iter()
            .find_map(|sample| self.variables.value(read, sample))?;
        let is_a_state = match (&self.terms[call][hole], column.kind) {
            (_, ColumnKind::Time) => found.is_null() && !column.is_bookkeeping(),
            (Term::Constant(_), ColumnKind::Flag | ColumnKind::Enum) => true,
            (Term::Constant(new), ColumnKind::Text) => is_a_word(new) && is_a_word(&found),
            _ => found.is_null() && column.is_id,
        };
        let candidate = self.state(read).filter(|_| is_a_state)?;
        Some((
            self.variables.all[read].call(),
            candidate,
            format!("{} is changed only from {found}.", column.name),
        ))
    }

    pub fn guards(&'a self) -> Guards {
        let mut guards = Guards::default();
        let mut usual = self.usual(&mut guards);
        let mut learnt = Vec::new();
        for calls in 1..=self.kind.calls().len() {
            let here = self
                .kind
                .stopped
                .iter()
                .filter(|sample| sample.calls.len() == calls);
            // A statement that failed needs no guard to stop its request.
            let mut stopped: Vec<_> = here
                .filter(|sample| !matches!(sample.calls[calls - 1].outcome, Outcome::Failed))
                .collect();
            for (_, candidate, reason) in usual.iter_mut().filter(|(after, ..)| *after < calls) {
                let explained = stopped
                    .extract_if(.., |sample| (candidate.test)(sample) == Some(true))
                    .collect::<Vec<_>>();
                if let Some(first) = explained.first() {
                    reason.push_str(" Requests in the log stopped so.");
                    guards.brink = self
                        .brink(first)
                        .filter(|_| candidate.is_a_limit)
                        .or(guards.brink);
                }
            }
            if stopped.is_empty() {
                continue;
            }
            let stops = |candidate: &Candidate<'_>| {
                stopped
                    .iter()
                    .filter(|sample| (candidate.test)(sample) == Some(true))
                    .count()
            };
            let candidates = self.candidates(calls, &stopped);
            let best = candidates.iter().find(|candidate| {
                self.lets_all_through(candidate) && stops(candidate) * 2 > stopped.len()
            });
            // An amount that a request never got to send can be why it stopped.
            let may_be_usual = usual.iter().any(|(after, candidate, _)| {
                *after < calls
                    && candidate.condition.contains(" < ")
                    && stopped
                        .iter()
                        .all(|sample| (candidate.test)(sample).is_none())
            });
            let is_refusal = stopped.iter().any(|sample| sample.request.is_rolled_back());
            match best {
                _ if may_be_usual => {}
                Some(best) => {
                    let first = stopped
                        .iter()
                        .find(|sample| (best.test)(sample) == Some(true));
                    guards.brink = first
                        .and_then(|first| self.brink(first))
                        .filter(|_| best.is_a_limit)
                        .or(guards.brink);
                    let subject = best.condition.split(' ').next();
                    usual.retain(|(_, other, _)| other.condition.split(' ').next() != subject);
                    let reason = "this sets apart the requests that stopped here.".to_owned();
                    learnt.push(Guard {
                        after: calls - 1,
                        condition: Some(best.condition.clone()),
                        reason,
                    });
                }
                None if is_refusal => {
                    let reason = "requests rolled back here. The log does not show why, so no `refuse_if` stands for it.".to_owned();
                    learnt.push(Guard {
                        after: calls - 1,
                        condition: None,
                        reason,
                    });
                }
                None => {}
            }
        }
        let usual = usual.into_iter().map(|(after, candidate, reason)| Guard {
            after,
            condition: Some(candidate.condition),
            reason,
        });
        for guard in usual.chain(learnt) {
            if !guards
                .all
                .iter()
                .any(|other| (other.after, &other.condition) == (guard.after, &guard.condition))
            {
                guards.all.push(guard);
            }
        }
        guards
    }

    /// The last served request before one that stopped, of those that began with the same values, or else
    /// asked the same at that point.
    fn brink(&self, stopped: &Sample<'_>) -> Option<Position> {
        let earlier = self
            .kind
            .samples
            .iter()
            .filter(|sample| sample.request.at() < stopped.request.at());
        let last = earlier.max_by_key(|sample| {
            let agrees = |call: usize| sample.calls[call].values == stopped.calls[call].values;
            (
                agrees(0),
                agrees(0) || agrees(stopped.calls.len() - 1),
                sample.request.at(),
            )
        });
        last.map(|sample| sample.request.at())
    }
}

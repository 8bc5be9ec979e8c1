//! An SQL expression over committed data is true: after every change, at rest, at the end, or at some moment.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use locklab_models::flow::{Defect, sql_text, value_of};
use locklab_models::notes::{Life, Outcome};
use locklab_models::promise::{Input, Invariant, When};
use locklab_models::servers::mysql::{Params, Query, Reply, Statement, Value};
use locklab_models::servers::redis::{self, Redis};
use locklab_models::{Error, MYSQL, REDIS};

use crate::{Breach, Checker, Custodies, Fact, Ledger, Scene, Topic};

#[derive(Clone)]
pub(crate) struct SqlInvariant {
    rule: Arc<Rule>,
    /// The value of each [`Input::Count`], by its place among the inputs.
    counts: Vec<u64>,
    /// A fault has put this run outside what the invariant speaks of.
    is_excused: bool,
    /// Until then NULL is no breach after a commit: the SUM of a table that is still empty is NULL.
    has_been_true: bool,
    defect: Option<Defect>,
}

struct Rule {
    invariant: Invariant,
    /// The parts of its text whose values a breach shows.
    operands: Vec<(Range<usize>, Statement)>,
    topics: &'static [Topic],
}

impl SqlInvariant {
    pub fn new(invariant: &Invariant) -> SqlInvariant {
        use Topic::*;
        let text = invariant.expression.text();
        let operand = |bytes: Range<usize>| {
            Some((
                bytes.clone(),
                invariant
                    .expression
                    .dialect()
                    .expression(&text[bytes])
                    .ok()?,
            ))
        };
        let counts = invariant
            .inputs
            .iter()
            .any(|input| matches!(input, Input::Count(..)));
        let topics: &[Topic] = match (invariant.when, counts || invariant.is_without_faults) {
            (When::AfterEveryCommit | When::Sometimes, false) => &[Commit, RedisData],
            (When::AfterEveryCommit | When::Sometimes, true) => {
                &[Commit, RedisData, Answer, Death, Fault]
            }
            (When::AtRest, false) => &[Rest],
            (When::AtRest, true) => &[Rest, Answer, Death, Fault],
            (When::AtTheEnd, false) => &[],
            (When::AtTheEnd, true) => &[Answer, Death, Fault],
            (When::AtAnUnharmedEnd, _) => &[Answer, Death],
        };
        SqlInvariant {
            counts: vec![0; if counts { invariant.inputs.len() } else { 0 }],
            rule: Arc::new(Rule {
                invariant: invariant.clone(),
                operands: sql_text::operands(text)
                    .into_iter()
                    .filter_map(operand)
                    .collect(),
                topics,
            }),
            is_excused: false,
            has_been_true: false,
            defect: None,
        }
    }

    fn inputs(&self, scene: &Scene<'_>) -> Result<Params, String> {
        let value = |(nth, input): (usize, &Input)| match input {
            Input::Constant(value) => Ok(value.clone()),
            Input::Count(..) => Ok(Value::Int(self.counts[nth] as i64)),
            Input::Redis(command) => {
                let server = scene
                    .stack
                    .server::<Redis>(REDIS)
                    .expect("a design that reads Redis has one");
                match scene.view.peek(server, command) {
                    Some(redis::Reply::Error(line)) => Err(line.into()),
                    Some(reply) => Ok(value_of(&reply)),
                    None => Err(format!("{command} cannot be read")),
                }
            }
        };
        self.rule
            .invariant
            .inputs
            .iter()
            .enumerate()
            .map(value)
            .collect()
    }

    fn judge(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        let invariant = &self.rule.invariant;
        if self.is_excused
            || self.defect.is_some()
            || invariant.when == When::Sometimes && self.has_been_true
        {
            return Ok(());
        }
        let judged = self.inputs(scene).and_then(|inputs| {
            let value = value_in(scene, invariant.expression, inputs.clone())?;
            Ok((value, inputs))
        });
        match judged {
            Ok((value, _)) if value.is_true() => self.has_been_true = true,
            Ok(_) if invariant.when == When::Sometimes => {}
            Ok((Value::Null, _)) if self.awaits_a_value() => {}
            Ok((value, inputs)) => return Err(self.breach(&value, &inputs, scene)),
            Err(error) => {
                self.defect = Some(Defect {
                    message: format!("the invariant {} cannot be judged: {error}", invariant.name),
                    bytes: invariant
                        .written
                        .as_ref()
                        .map_or(0..0, |(_, bytes)| bytes.clone()),
                });
            }
        }
        Ok(())
    }

    /// As `4 <= 3 is false, in (SELECT ...) <= :quota`.
    fn breach(&self, value: &Value, inputs: &[Value], scene: &Scene<'_>) -> Breach {
        let Rule {
            invariant,
            operands,
            ..
        } = &*self.rule;
        if let Some(meaning) = invariant.meaning {
            return Breach(meaning.to_owned());
        }
        let (text, names) = (
            invariant.expression.text(),
            invariant.expression.parameters(),
        );
        let (mut shown, mut written) = (String::new(), 0);
        for (bytes, operand) in operands {
            let input = |name| {
                names
                    .iter()
                    .position(|own| own == name)
                    .map(|nth| inputs[nth].clone())
            };
            if let Ok(value) = value_in(
                scene,
                *operand,
                operand.parameters().iter().filter_map(input).collect(),
            ) {
                shown += &format!("{}{value}", &text[written..bytes.start]);
                written = bytes.end;
            }
        }
        let whole = invariant
            .written
            .as_ref()
            .map_or(text, |(written, _)| written);
        let result = if value.is_null() { "NULL" } else { "false" };
        let sentence = match written {
            0 => format!("{whole} is {result}"),
            _ => format!("{shown}{} is {result}, in {whole}", &text[written..]),
        };
        Breach(sentence.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    fn awaits_a_value(&self) -> bool {
        matches!(
            self.rule.invariant.when,
            When::AfterEveryCommit | When::Sometimes
        ) && !self.has_been_true
    }
}

fn value_in(scene: &Scene<'_>, expression: Statement, inputs: Params) -> Result<Value, String> {
    match scene.view.peek(MYSQL, &Query::new(expression, inputs)) {
        Some(Reply::Rows(rows)) => Ok(rows[0][0].clone()),
        Some(reply) => Err(format!("it gives {reply}")),
        None => Err("it cannot be read".to_owned()),
    }
}

impl Hash for SqlInvariant {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let awaits_a_value = self.awaits_a_value();
        (&self.counts, self.is_excused, awaits_a_value).hash(hasher);
    }
}

impl Checker for SqlInvariant {
    fn heeds(&self) -> &'static [Topic] {
        self.rule.topics
    }

    fn observe(&mut self, fact: Fact<'_>, scene: &Scene<'_>) -> Result<(), Breach> {
        let invariant = &self.rule.invariant;
        // With no protection it is only asked whether the expression can be false at all.
        let is_struck = !scene.ledger.struck.is_empty() && !scene.stack.is_unprotected;
        self.is_excused |= invariant.is_without_faults && is_struck;
        if invariant.when == When::AtAnUnharmedEnd {
            let is_harm = |outcome: &Outcome| {
                matches!(
                    outcome,
                    Outcome::Failed(Error::Host(_)) | Outcome::Unknown(_)
                )
            };
            self.is_excused |= fact.killed().is_some()
                || matches!(fact, Fact::Life(_, Life::Answered(outcome)) if is_harm(outcome));
        }
        for (count, input) in self.counts.iter_mut().zip(&invariant.inputs) {
            if let Input::Count(kind, outcome) = input {
                *count = scene.ledger.outcomes().count(*kind, *outcome);
            }
        }
        let reads_redis = || {
            invariant
                .inputs
                .iter()
                .any(|input| matches!(input, Input::Redis(_)))
        };
        match (invariant.when, Topic::of(fact)) {
            (When::AtTheEnd | When::AtAnUnharmedEnd, _) | (_, Topic::Fault) => Ok(()),
            (When::AtRest, topic) if topic != Topic::Rest => Ok(()),
            (_, Topic::RedisData) if !reads_redis() => Ok(()),
            _ => self.judge(scene),
        }
    }

    fn finish(&mut self, scene: &Scene<'_>) -> Result<(), Breach> {
        match self.rule.invariant.when {
            // By now its keys may have expired.
            When::AtRest => Ok(()),
            _ => self.judge(scene),
        }
    }

    fn witnessed(&self, ledger: &Ledger, _: &Custodies) -> bool {
        match self.rule.invariant.when {
            When::Sometimes => self.has_been_true,
            _ => ledger.was_at_risk() && !self.is_excused && !self.awaits_a_value(),
        }
    }

    fn defect(&self) -> Option<&Defect> {
        self.defect.as_ref()
    }
}

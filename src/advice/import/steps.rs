//! Writes one kind of request as a `[[request]]` table.

use std::time::Duration;

use locklab_models::servers::database::{Dialect, Value, Verb};

use super::dataflow::{Flow, Term};
use super::doubts::{self, Changes, Doubt};
use super::guards::{Guards, IF_MATCHED};
use super::inputs::Inputs;
use super::logs::{Begin, Evidence};
use super::named_locks::FOR_EVER;
use super::recording::Recording;
use super::shape::{Form, LockKind, filled};
use super::statements::{self, idle_holes, operand};
use super::timeline::Action;
use super::variables::{Origin, Pick};
use crate::base::text::printable;

/// What begins each comment that asks the user to confirm something.
pub(super) const GUESS: &str = "# Guess: ";

/// A text as TOML writes it.
pub(super) fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

pub(super) fn toml_value(value: &Value) -> String {
    match value {
        Value::Int(_) | Value::Decimal(_) | Value::Double(_) => value.to_string(),
        other => quoted(&other.to_text().unwrap_or_default()),
    }
}

/// A kind of request, ready to be written.
pub(super) struct Draft<'a> {
    pub flow: &'a Flow<'a>,
    pub guards: Guards,
    pub inputs: Inputs,
}

/// As the keys of a step.
fn keys_of(Doubt(text, other): &Doubt) -> String {
    let other = other.as_ref().map(|keys| format!(", or = {{ {keys} }}"));
    format!(
        "unconfirmed = {}{}",
        quoted(text),
        other.unwrap_or_default()
    )
}

fn key(name: &str) -> String {
    if name.is_ascii() {
        name.to_owned()
    } else {
        quoted(name)
    }
}

struct Writer<'a> {
    flow: &'a Flow<'a>,
    changes: &'a Changes,
    /// All SQL of the kind's terms and guards, to look for variables in.
    uses: String,
    lines: Vec<String>,
}

impl Writer<'_> {
    /// The name of a variable, if anything uses it.
    fn used(&self, origin: Origin) -> Option<&str> {
        let variables = &self.flow.variables;
        let variable = variables.find(origin)?;
        (variables.is_used_in(variable, &self.uses)).then_some(&variables.all[variable].name)
    }

    fn step(&mut self, keys: String, doubt: Option<&Doubt>) {
        let all = Some(keys)
            .filter(|keys| !keys.is_empty())
            .into_iter()
            .chain(doubt.map(keys_of));
        self.lines
            .push(format!("{{ {} }},", Vec::from_iter(all).join(", ")));
    }

    fn guess(&mut self, text: &str) {
        self.lines.push(format!("{GUESS}{}", printable(text)));
    }

    fn template(&self, call: usize, word: &str) -> String {
        quoted(&filled(word, |hole| {
            match self.flow.terms[call].get(hole) {
                Some(Term::Constant(value)) => value.to_text().unwrap_or_default().to_string(),
                Some(term) => format!("{{{}}}", self.flow.written(term).replace(':', "")),
                None => String::new(),
            }
        }))
    }

    /// The variables in use that a loop over a read's rows must set, each with its row and its result.
    /// There are none if only the first row is used.
    fn picks(&self, read: usize) -> Vec<(Pick, usize, &str)> {
        let picks = self.flow.variables.all.iter().filter_map(|variable| {
            let (row, nth) = match variable.origin {
                Origin::Output { call, nth } if call == read => (Pick::Nth(0), nth),
                Origin::Picked { call, nth, row } if call == read => (row, nth),
                _ => return None,
            };
            Some((row, nth, self.used(variable.origin)?))
        });
        let picks = Vec::from_iter(picks);
        let needs_a_loop = picks.iter().any(|(row, ..)| *row != Pick::Nth(0));
        if needs_a_loop { picks } else { Vec::new() }
    }

    /// What a result is called in a loop over the rows.
    fn each(&self, call: usize, nth: usize) -> String {
        let first = self.flow.variables.find(Origin::Output { call, nth });
        format!(
            "each_{}",
            first.map_or("", |first| &self.flow.variables.all[first].name)
        )
    }

    fn rows(&self, read: usize) -> String {
        quoted(&format!("rows_{}", read + 1))
    }

    /// The loops that set the variables which are first known after a call.
    fn pick_rows(&mut self, after: usize) {
        for read in 0..=after {
            let (picks, mut steps) = (self.picks(read), Vec::new());
            for of_a_row in picks.chunk_by(|one, other| one.0 == other.0) {
                let condition = match of_a_row[0].0 {
                    Pick::Nth(place) if read == after => format!(":nth_row = {}", place + 1),
                    Pick::Written { write, hole, key } if write == after + 1 => {
                        format!(
                            ":{} = {}",
                            self.each(read, key),
                            operand(self.flow, write, hole)
                        )
                    }
                    _ => continue,
                };
                let assignment = |(_, nth, name): &(Pick, usize, &str)| {
                    format!("{} = \":{}\"", key(name), self.each(read, *nth))
                };
                let assignments = Vec::from_iter(of_a_row.iter().map(assignment)).join(", ");
                steps.push(format!(
                    "{{ set = {{ {assignments} }}, if = {} }}",
                    quoted(&condition)
                ));
            }
            if steps.iter().any(|step| step.contains(":nth_row")) {
                self.step("set = { nth_row = 0 }".to_owned(), None);
                steps.insert(0, "{ set = { nth_row = \":nth_row + 1\" } }".to_owned());
            }
            if !steps.is_empty() {
                let body = steps.join(",\n    ");
                self.step(
                    format!("for_each = {}, do = [\n    {body},\n  ]", self.rows(read)),
                    None,
                );
            }
        }
    }

    fn lock(&mut self, nth: usize, kind: &LockKind, key: &str) -> String {
        if kind.wait_seconds.is_none() {
            self.guess("how long it waits, which Redis is not told.");
        }
        let time =
            |millis| quoted(&humantime::format_duration(Duration::from_millis(millis)).to_string());
        let wait = match kind.wait_seconds {
            Some(FOR_EVER) => quoted("forever"),
            seconds => time(seconds.unwrap_or(10).min(3600) * 1000),
        };
        let lease = kind
            .lease_millis
            .map(|lease| format!(", lease = {}", time(lease)));
        let (name, key) = (quoted(kind.name), self.template(nth, key));
        format!(
            "lock = {name}, key = {key}, wait = {wait}{}",
            lease.unwrap_or_default()
        )
    }

    fn call(&mut self, nth: usize, doubt: Option<&Doubt>) {
        let call = self.flow.kind.calls()[nth];
        for guess in &self.flow.guesses[nth] {
            self.guess(guess);
        }
        for reading in &self.flow.readings {
            let variable = &self.flow.variables.all[reading.variable];
            if let Some(column) = variable.column.as_ref().filter(|_| variable.call() == nth) {
                let (name, value) = (key(&variable.name), self.flow.written(&reading.otherwise));
                let doubt = Doubt::or(
                    &format!("whether the new {} follows from the old", column.name),
                    &format!("set = {{ {name} = {} }}", quoted(&value)),
                );
                self.step(String::new(), Some(&doubt));
            }
        }
        let generated = self
            .used(Origin::Generated { call: nth })
            .filter(|_| call.outline().verb == Verb::Insert)
            .map(str::to_owned);
        let returned_key = call.outline().returned_key.filter(|_| generated.is_some());
        let variables = &self.flow.variables;
        let returned = returned_key.and_then(|key| {
            variables.find(Origin::Output {
                call: nth,
                nth: key,
            })
        });
        let returned = returned.map(|variable| &variables.all[variable].name);
        let keys = match &call.shape.form {
            Form::Sql(sql, _) => {
                let picks = self.picks(nth);
                let name = |output: usize| {
                    let is_picked = |(row, own, _): &(Pick, usize, &str)| {
                        *own == output || matches!(row, Pick::Written { key, .. } if *key == output)
                    };
                    match picks.is_empty() {
                        true if returned_key == Some(output) => returned.cloned(),
                        true => self
                            .used(Origin::Output {
                                call: nth,
                                nth: output,
                            })
                            .map(str::to_owned),
                        false => picks.iter().any(is_picked).then(|| self.each(nth, output)),
                    }
                };
                let names = Vec::from_iter((0..call.outline().outputs.len()).map(name));
                let text = statements::written(self.flow, nth, sql, &names, self.changes);
                let rows = picks
                    .first()
                    .map(|_| format!(", rows = {}", self.rows(nth)));
                format!("sql = {}{}", quoted(&text), rows.unwrap_or_default())
            }
            Form::Redis(words) => {
                let words: Vec<_> = words.iter().map(|word| self.template(nth, word)).collect();
                let into = self.used(Origin::Output { call: nth, nth: 0 });
                let into = into.map(|name| format!(", into = {}", quoted(name)));
                format!("redis = [{}]{}", words.join(", "), into.unwrap_or_default())
            }
            Form::Lock(kind, key) => self.lock(nth, kind, key),
            Form::LeftOut => String::new(),
        };
        self.step(keys, doubt);
        if let Some(name) = generated {
            let source = returned.map_or("generated_key", String::as_str);
            self.step(format!("set = {{ {} = \":{source}\" }}", key(&name)), None);
        }
        self.pick_rows(nth);
    }

    fn begin(&mut self, begin: &Begin, is_inner: bool, recording: &Recording) {
        let doubt = match begin.evidence {
            Evidence::Nothing => Some(Doubt::of(
                "the log shows no transactions. Set org.springframework.orm.jpa.JpaTransactionManager to DEBUG",
            )),
            _ if begin.isolation.is_some() => None,
            _ if recording.schema.server.dialect() == Dialect::Mysql => Some(Doubt::or(
                "the isolation level",
                "isolation = \"read-committed\"",
            )),
            // PostgreSQL's own log has each level that a client sets.
            _ => (recording
                .formats
                .iter()
                .any(|format| format.is_the_applications()))
            .then(|| Doubt::or("the isolation level", "isolation = \"repeatable-read\"")),
        };
        if begin.evidence != Evidence::BothEnds {
            self.guess("a transaction begins here. The log does not show it.");
        }
        let isolation = begin
            .isolation
            .map(|level| format!(", isolation = {}", quoted(level)));
        let propagation = if is_inner { "requires-new" } else { "required" };
        let keys = format!(
            "begin = {}{}",
            quoted(propagation),
            isolation.unwrap_or_default()
        );
        self.step(keys, doubt.as_ref());
    }

    fn inputs(&mut self, draft: &Draft<'_>) {
        for (name, expression) in &draft.inputs.fresh {
            self.guess(&format!("each request makes up a new {name}."));
            self.step(
                format!("set = {{ {} = {} }}", key(name), quoted(expression)),
                None,
            );
        }
        for text in &draft.inputs.untried {
            self.step(String::new(), Some(&Doubt::of(text)));
        }
        if let Some(pair) = draft.inputs.ordered {
            let [one, other] = pair.map(|variable| &self.flow.variables.all[variable].name);
            let swap = format!(
                "set = {{ swapped = \":{one}\", {} = \"IF(:n % 2, :{other}, :{one})\", {} = \"IF(:n % 2, :swapped, :{other})\" }}",
                key(one),
                key(other)
            );
            let text = format!(
                "whether the code keeps {one} and {other} in the one order that the log has"
            );
            self.step(String::new(), Some(&Doubt::or(&text, &swap)));
        }
    }
}

/// The keys `with` and `together`.
fn draws(draft: &Draft<'_>) -> String {
    let (mut lists, mut groups, mut text) = (Vec::new(), Vec::new(), String::new());
    for group in &draft.inputs.drawn {
        let names = Vec::from_iter(
            group
                .variables
                .iter()
                .map(|own| &draft.flow.variables.all[*own].name),
        );
        for (nth, name) in names.iter().enumerate() {
            let values =
                Vec::from_iter(group.choices.iter().map(|choice| toml_value(&choice[nth])));
            lists.push(format!("{} = [{}]", key(name), values.join(", ")));
        }
        if names.len() > 1 && group.choices.len() > 1 {
            groups.push(format!(
                "[{}]",
                Vec::from_iter(names.iter().map(|name| quoted(name))).join(", ")
            ));
        }
    }
    if !lists.is_empty() {
        text += &format!("with = {{ {} }}\n", lists.join(", "));
    }
    if !groups.is_empty() {
        text += &format!("together = [{}]\n", groups.join(", "));
    }
    text
}

/// The table of a kind that has no steps but the word of why.
pub(super) fn table_left_out(name: &str, cause: &str) -> String {
    let doubt = keys_of(&Doubt::of(&format!("all of it is left out: {cause}")));
    format!(
        "[[request]]\nname = {}\ncount = 1\nsteps = [{{ {doubt} }}]\n",
        quoted(name)
    )
}

/// The table of one kind, of which `count` requests run. `setup` is that key.
pub(super) fn table(
    draft: &Draft<'_>,
    (count, setup): (usize, &str),
    changes: &Changes,
    recording: &Recording,
) -> String {
    let (flow, guards) = (draft.flow, &draft.guards.all);
    let mut uses = Vec::from_iter(guards.iter().filter_map(|guard| guard.condition.clone()));
    for (call, terms) in flow.terms.iter().enumerate() {
        let idle = idle_holes(flow, call, changes);
        let holes = terms
            .iter()
            .enumerate()
            .filter(|(hole, term)| !idle.contains(hole) && !matches!(term, Term::Constant(_)));
        uses.extend(holes.map(|(_, term)| flow.written(term)));
    }
    uses.extend(flow.readings.iter().map(|own| flow.written(&own.otherwise)));
    let (uses, lines) = (uses.join(" "), Vec::new());
    let mut writer = Writer {
        flow,
        changes,
        uses,
        lines,
    };
    writer.inputs(draft);
    let (kind, doubts, mut calls, mut depth) =
        (flow.kind, doubts::of_calls(flow, changes, recording), 0, 0);
    for op in kind.ops() {
        match &op.action {
            Action::Begin(begin) => {
                writer.begin(begin, depth > 0, recording);
                depth += 1;
            }
            Action::Commit | Action::Rollback => {
                writer.step("commit = true".to_owned(), None);
                depth -= 1;
            }
            Action::Unlock(lock) => {
                let taken = kind.calls()[..calls]
                    .iter()
                    .rposition(|call| call.is_like(lock) && call.values == lock.values);
                if let (Some(taken), Form::Lock(_, key)) = (taken, &lock.shape.form) {
                    writer.step(format!("unlock = {}", writer.template(taken, key)), None);
                }
            }
            Action::Call(call) | Action::Lock(call) => {
                writer.call(calls, doubts[calls].as_ref());
                for doubt in doubts::of_triggers(call.outline(), recording) {
                    writer.step(String::new(), Some(&doubt));
                }
                for guard in guards.iter().filter(|guard| guard.after == calls) {
                    writer.guess(&guard.reason);
                    let doubt = Doubt::or(
                        "whether the code tests how many rows matched",
                        "if = \"FALSE\"",
                    );
                    if let Some(condition) = &guard.condition {
                        let doubt = Some(&doubt).filter(|_| guard.reason == IF_MATCHED);
                        writer.step(format!("refuse_if = {}", quoted(condition)), doubt);
                    }
                }
                calls += 1;
            }
        }
    }
    let (name, draws, steps) = (quoted(&kind.name), draws(draft), writer.lines.join("\n  "));
    format!("[[request]]\nname = {name}\ncount = {count}\n{draws}{setup}steps = [\n  {steps}\n]\n")
}

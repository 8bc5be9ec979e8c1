//! Writes one kind of request as a `[[request]]` table.

use std::fmt::Write;
use std::sync::LazyLock;
use std::time::Duration;

use locklab_models::servers::mysql::{Value, Verb};
use regex::{Captures, Regex};
use sqlparser::ast::{Expr, Ident, SelectItem};

use super::dataflow::{Flow, Term};
use super::guards::Guards;
use super::inputs::Inputs;
use super::logs::pattern;
use super::outline::Role;
use super::shape::{Form, filled};
use super::timeline::Action;
use super::variables::Origin;
use crate::advice::sql::Sql;
use crate::base::text::{counted, printable};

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

struct Writer<'a> {
    flow: &'a Flow<'a>,
    /// All SQL of the kind's terms and guards, to look for variables in.
    uses: String,
    lines: Vec<String>,
}

impl Writer<'_> {
    /// The name of a variable, if anything uses it.
    fn used(&self, origin: Origin) -> Option<&str> {
        let name = &self.flow.variables.all[self.flow.variables.find(origin)?].name;
        let mut words = self
            .uses
            .split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
        words
            .any(|word| word.strip_prefix(':') == Some(name))
            .then_some(name)
    }

    fn step(&mut self, keys: String) {
        self.lines.push(format!("{{ {keys} }},"));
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

    fn statement(&self, call: usize, sql: &Sql) -> String {
        static HOLE: LazyLock<Regex> = LazyLock::new(|| pattern(r":p(\d{1,4})\b"));
        let (outline, mut sql) = (self.flow.kind.calls()[call].outline(), sql.clone());
        let before = sql.to_string();
        for (nth, output) in outline.outputs.iter().enumerate() {
            let name = self
                .used(Origin::Output { call, nth })
                .filter(|name| !output.label.eq_ignore_ascii_case(name));
            let (Some(name), Some(select)) = (name, sql.select_mut()) else {
                continue;
            };
            let is_reserved =
                sqlparser::keywords::ALL_KEYWORDS.contains(&name.to_uppercase().as_str());
            let alias = if is_reserved {
                Ident::with_quote('`', name)
            } else {
                Ident::new(name)
            };
            let item = SelectItem::ExprWithAlias {
                expr: Expr::Identifier(Ident::new(&output.expression)),
                alias,
            };
            // ORDER BY may name the alias that the item has now.
            let is_free = |nth: &usize| {
                matches!(select.projection[*nth], SelectItem::UnnamedExpr(_))
                    || before.matches(output.label.as_str()).count() == 1
            };
            match output.item.filter(is_free) {
                Some(nth) => select.projection[nth] = item,
                None => select.projection.push(item),
            }
        }
        let text = sql.to_string();
        let filled = HOLE.replace_all(&text, |found: &Captures<'_>| {
            let hole: usize = found[1].parse().unwrap_or_default();
            let Some(term) = self.flow.terms[call].get(hole) else {
                return found[0].to_owned();
            };
            let written = self.flow.written(term);
            let is_operand = matches!(outline.holes[hole], Role::Subtracted(_) | Role::Other);
            if is_operand && !matches!(term, Term::Constant(_)) && written.contains(' ') {
                format!("({written})")
            } else {
                written
            }
        });
        filled.into_owned()
    }

    fn call(&mut self, nth: usize) {
        let call = self.flow.kind.calls()[nth];
        for guess in &self.flow.guesses[nth] {
            self.guess(guess);
        }
        match &call.shape.form {
            Form::Sql(sql, _) => self.step(format!("sql = {}", quoted(&self.statement(nth, sql)))),
            Form::Redis(words) => {
                let words: Vec<_> = words.iter().map(|word| self.template(nth, word)).collect();
                let into = self
                    .used(Origin::Output { call: nth, nth: 0 })
                    .map(|name| format!(", into = {}", quoted(name)));
                if into.is_none()
                    && ["\"DECR\"", "\"DECRBY\"", "\"INCR\"", "\"INCRBY\""]
                        .contains(&words[0].as_str())
                {
                    self.guess(
                        "nothing tests the reply. If your code does, add `into` and a `refuse_if`.",
                    );
                }
                self.step(format!(
                    "redis = [{}]{}",
                    words.join(", "),
                    into.unwrap_or_default()
                ));
            }
            Form::Lock(kind, key) => {
                if kind.wait_seconds.is_none() {
                    self.guess("how long it waits, which Redis is not told.");
                }
                let time = |millis| {
                    quoted(&humantime::format_duration(Duration::from_millis(millis)).to_string())
                };
                let wait = time(kind.wait_seconds.unwrap_or(10).min(3600) * 1000);
                let lease = kind
                    .lease_millis
                    .map(|lease| format!(", lease = {}", time(lease)));
                self.step(format!(
                    "lock = {}, key = {}, wait = {wait}{}",
                    quoted(kind.name),
                    self.template(nth, key),
                    lease.unwrap_or_default()
                ));
            }
        }
        if let Some(name) = self
            .used(Origin::Generated { call: nth })
            .filter(|_| call.outline().verb == Verb::Insert)
        {
            self.step(format!("set = {{ {name} = \":generated_key\" }}"));
        }
    }
}

/// The table of one kind, of which `count` requests run.
pub(super) fn table(flow: &Flow<'_>, guards: &Guards, inputs: &Inputs, count: usize) -> String {
    let terms = flow
        .terms
        .iter()
        .flatten()
        .filter(|term| !matches!(term, Term::Constant(_)))
        .map(|term| flow.written(term));
    let uses: Vec<_> = terms
        .chain(
            guards
                .all
                .iter()
                .filter_map(|guard| guard.condition.clone()),
        )
        .collect();
    let mut writer = Writer {
        flow,
        uses: uses.join(" "),
        lines: Vec::new(),
    };
    for (name, expression) in &inputs.fresh {
        writer.guess(&format!("each request makes up a new {name}."));
        writer.step(format!("set = {{ {name} = {} }}", quoted(expression)));
    }
    let (kind, mut calls, mut depth) = (flow.kind, 0, 0);
    for op in kind.ops() {
        match &op.action {
            Action::Begin(begin) => {
                if begin.is_guess {
                    writer.guess("a transaction begins here. The log does not show it.");
                }
                let isolation = begin
                    .isolation
                    .filter(|level| *level != "repeatable-read")
                    .map(|level| format!(", isolation = {}", quoted(level)));
                let propagation = if depth == 0 {
                    "required"
                } else {
                    "requires-new"
                };
                writer.step(format!(
                    "begin = {}{}",
                    quoted(propagation),
                    isolation.unwrap_or_default()
                ));
                depth += 1;
            }
            Action::Commit | Action::Rollback => {
                writer.step("commit = true".to_owned());
                depth -= 1;
            }
            Action::Unlock(lock) => {
                let taken = kind.calls()[..calls]
                    .iter()
                    .rposition(|call| call.is_like(lock) && call.values == lock.values);
                if let (Some(taken), Form::Lock(_, key)) = (taken, &lock.shape.form) {
                    writer.step(format!("unlock = {}", writer.template(taken, key)));
                }
            }
            Action::Call(_) | Action::Lock(_) => {
                writer.call(calls);
                for guard in guards.all.iter().filter(|guard| guard.after == calls) {
                    writer.guess(&guard.reason);
                    if let Some(condition) = &guard.condition {
                        writer.step(format!("refuse_if = {}", quoted(condition)));
                    }
                }
                calls += 1;
            }
        }
    }

    let first = kind
        .ops()
        .iter()
        .find(|op| op.call().is_some())
        .map_or(0, |op| op.at.line);
    let mut text = format!(
        "# {} in the log, such as the one at line {first}.\n",
        counted(kind.seen, "such request")
    );
    let _ = writeln!(
        text,
        "[[request]]\nname = {}\ncount = {count}",
        quoted(&kind.name)
    );
    let drawn = inputs.drawn.iter().map(|(name, values)| {
        let name = if name.is_ascii() {
            name.clone()
        } else {
            quoted(name)
        };
        format!(
            "{name} = [{}]",
            values.iter().map(toml_value).collect::<Vec<_>>().join(", ")
        )
    });
    if !inputs.drawn.is_empty() {
        let _ = writeln!(
            text,
            "with = {{ {} }}",
            drawn.collect::<Vec<_>>().join(", ")
        );
    }
    text + &format!("steps = [\n  {}\n]\n", writer.lines.join("\n  "))
}

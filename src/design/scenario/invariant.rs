//! Resolves an `[[invariant]]`: its expression, and the values in it that are not in the database.

use locklab_models::flow::sql_text::{FunctionCall, calls_in};
use locklab_models::nearest::suggest;
use locklab_models::promise::{Input, Invariant, OutcomeKind};
use locklab_models::servers::database::{Dialect, SqlServer, Statement, Value};
use locklab_models::servers::redis::{Command, Word};
use locklab_models::settings::one_of;
use locklab_properties::DESCRIPTIONS;
use smol_str::SmolStr;

use super::flaw::Flaw;
use super::names::constant;
use super::params::Params;
use super::syntax;

/// The built-in properties that only catalogue workloads have, so that a file may use their names.
const FREE_NAMES: [&str; 8] = [
    "capacity",
    "uniqueness",
    "no-lost-update",
    "rejoin",
    "allocated-xor-cancelled",
    "batch-completes",
    "no-empty-seat",
    "first-come-order",
];
/// The placeholder that takes the place of a call, before its number.
const CALL: &str = "locklab_call_";

/// An invariant's expression, with a placeholder for each of its calls of REDIS and REQUESTS.
pub(super) fn parse(
    text: &str,
    dialect: Dialect,
) -> Result<(Statement, Vec<FunctionCall>), String> {
    let (calls, mut sql) = (calls_in(text, &["REDIS", "REQUESTS"]), text.to_owned());
    for (nth, call) in calls.iter().enumerate().rev() {
        sql.replace_range(call.bytes.clone(), &format!(":{CALL}{nth}"));
    }
    let expression = dialect
        .expression(&sql)
        .map_err(|error| match dialect.statement(&sql) {
            Ok(_) => format!("{error}. Write an expression, as (SELECT ...) <= 1"),
            Err(_) => error.to_string(),
        })?;
    Ok((expression, calls))
}

/// What an invariant can speak of.
pub(super) struct Vocabulary<'a> {
    pub mysql: &'a SqlServer,
    pub params: &'a Params,
    /// Each routine's name, and for a kind of request its count.
    pub kinds: &'a [(SmolStr, Option<u32>)],
}

impl Vocabulary<'_> {
    pub fn read(&self, written: &syntax::Invariant) -> Result<Invariant, Flaw> {
        let name = &written.name;
        if DESCRIPTIONS.iter().any(|(known, ..)| known == &**name)
            && !FREE_NAMES.contains(&name.as_str())
        {
            return Err(name.flaw("a built-in property has this name; choose another"));
        }
        let [(text, when)] = written.expressions().collect::<Vec<_>>()[..] else {
            return Err(
                name.flaw("an invariant has one of `always`, `at_rest`, `finally` and `sometimes`")
            );
        };
        let (expression, inputs) = self
            .expression(text)
            .map_err(|complaint| text.flaw(complaint))?;
        Ok(Invariant {
            inputs,
            is_without_faults: written.without_faults == Some(true),
            written: Some(((**text).clone(), text.bytes())),
            ..Invariant::new(name, expression, when)
        })
    }

    fn expression(&self, text: &str) -> Result<(Statement, Vec<Input>), String> {
        let (expression, calls) = parse(text, self.mysql.dialect())?;
        self.mysql
            .check(expression)
            .map_err(|error| error.to_string())?;
        let input = |name: &SmolStr| match name
            .strip_prefix(CALL)
            .and_then(|nth| calls.get(nth.parse::<usize>().ok()?))
        {
            Some(call) if call.name == "REDIS" => self.redis(call),
            Some(call) => self.requests(call),
            None => self.variable(name),
        };
        Ok((
            expression,
            expression
                .parameters()
                .iter()
                .map(input)
                .collect::<Result<_, _>>()?,
        ))
    }

    fn variable(&self, name: &str) -> Result<Input, String> {
        if let Some(value) = self.params.get(name) {
            return Ok(Input::Constant(value.clone()));
        }
        if name.eq_ignore_ascii_case("requests") {
            let all: u32 = self.kinds.iter().filter_map(|(_, count)| *count).sum();
            return Ok(Input::Constant(Value::Int(all.into())));
        }
        let outcome = one_of(&name.to_lowercase(), &OutcomeKind::ALL).map_err(|_| {
            let own = OutcomeKind::ALL
                .map(|(name, _)| name)
                .into_iter()
                .chain(["requests"]);
            let known = own
                .chain(self.params.names())
                .collect::<Vec<_>>()
                .join(", :");
            format!("an invariant has no variable :{name}. It sees committed data, and :{known}")
        })?;
        Ok(Input::Count(None, outcome))
    }

    fn argument(&self, text: &str) -> Result<String, String> {
        match text
            .strip_prefix(':')
            .and_then(|name| self.params.get(name))
        {
            Some(value) => Ok(value.to_text().unwrap_or_default().into()),
            None => constant(self.params, text),
        }
    }

    fn redis(&self, call: &FunctionCall) -> Result<Input, String> {
        let words = call
            .arguments
            .iter()
            .map(|text| Ok(Word::from(SmolStr::from(self.argument(text)?))));
        let command = Command::new(words.collect::<Result<Vec<_>, String>>()?);
        command.check().map_err(|error| error.to_string())?;
        if !command.is_read() || call.arguments.iter().any(|text| text.contains('(')) {
            return Err(
                "REDIS takes a command that only reads, word by word, as REDIS('GET', 'stock')"
                    .to_owned(),
            );
        }
        Ok(Input::Redis(command))
    }

    fn requests(&self, call: &FunctionCall) -> Result<Input, String> {
        let usage =
            "write REQUESTS('buy', 'succeeded'), with succeeded, refused, failed or unknown";
        let name = call.arguments.first().ok_or(usage)?;
        let Some(kind) = self
            .kinds
            .iter()
            .position(|(known, _)| known.eq_ignore_ascii_case(name))
        else {
            let hint = suggest(name, self.kinds.iter().map(|(known, _)| known.as_str()));
            return Err(format!(
                "there is no request, consumer or job {name:?}.{hint}"
            ));
        };
        match (&call.arguments[1..], self.kinds[kind].1) {
            ([], Some(count)) => Ok(Input::Constant(Value::Int(count.into()))),
            ([outcome], _) => Ok(Input::Count(
                Some(kind as u16),
                one_of(&outcome.to_lowercase(), &OutcomeKind::ALL)?,
            )),
            _ => Err(usage.to_owned()),
        }
    }
}

//! A scenario file as it is written. The descriptions here are those of the JSON Schema.

use std::collections::BTreeMap;
use std::fmt;

use locklab_models::promise::When;
use locklab_models::servers::mysql::Value;
use serde::{Deserialize, Serialize};

use super::flaw::At;

pub(crate) type Text = At<String>;
pub(crate) type Steps = Vec<At<Step>>;
pub(crate) type Table<T = Scalar> = BTreeMap<Text, At<T>>;
type Words = At<Vec<At<Scalar>>>;

/// A locklab scenario: tables, the steps of service methods, and what must stay true.
#[derive(Clone, Deserialize)]
#[cfg_attr(
    test,
    derive(schemars::JsonSchema),
    schemars(title = "locklab scenario")
)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    /// A sentence for the file's readers.
    pub about: Option<String>,
    /// What the file may lack. While it stands here, the verdict is never held.
    pub unconfirmed: Option<At<Names>>,
    /// What the application is written with, for the advice of `fix`: spring, django, rails, sqlalchemy, prisma or go.
    pub stack: Option<Text>,
    /// SQL that runs before each run. One string may hold several statements.
    #[serde(default)]
    pub setup: Vec<Text>,
    /// A file of SQL beside this one, such as a dump. It runs before `setup`.
    pub setup_file: Option<Text>,
    /// Commands that give Redis its first data.
    #[serde(default)]
    pub redis_setup: Vec<Words>,
    /// Faults and built-in properties that must not decide the verdict, such as `failover` or `no-deadlock`.
    #[serde(default)]
    pub tolerate: Vec<Text>,
    /// The keys of `--set`, which overrides them.
    #[serde(default)]
    pub settings: Table,
    /// Named values for steps, set-up and invariants. `--set` changes them.
    #[serde(default)]
    pub params: Table,
    /// Variables that a process's requests share, with their first values.
    #[serde(default)]
    pub process: Table,
    /// The kinds of request.
    #[serde(default)]
    pub request: Vec<At<Request>>,
    /// What `call` steps run.
    #[serde(default)]
    pub method: Vec<At<Method>>,
    /// What handles published messages.
    #[serde(default)]
    pub consumer: Vec<At<Consumer>>,
    /// What runs on a timer.
    #[serde(default)]
    pub job: Vec<At<Job>>,
    /// What must stay true.
    #[serde(default)]
    pub invariant: Vec<At<Invariant>>,
}

/// A kind of request.
#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a [[request]] table")]
pub(crate) struct Request {
    pub name: Text,
    /// How many arrive.
    pub count: At<Scalar>,
    /// Lists from each of which every request draws one value.
    #[serde(default)]
    pub with: Table<Vec<Scalar>>,
    /// Groups of variables of `with` whose values go together: the first with the first, and so on.
    #[serde(default)]
    pub together: Vec<Vec<Text>>,
    /// SQL that runs after the file's `setup` in some runs, to give this kind the data that it needs.
    #[serde(default)]
    pub setup: Vec<Text>,
    pub steps: At<Steps>,
}

/// Steps that run with their caller's variables.
#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a [[method]] table")]
pub(crate) struct Method {
    pub name: Text,
    pub steps: At<Steps>,
}

/// One listener in each process, all in one group.
#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a [[consumer]] table")]
pub(crate) struct Consumer {
    pub name: Text,
    pub topic: Text,
    /// How often a message is tried before it is skipped (10), or `forever`.
    pub attempts: Option<At<Scalar>>,
    /// `batch` (the default) after a whole poll, `record` after each message, or `before` each.
    pub ack: Option<Text>,
    pub steps: At<Steps>,
}

/// Work at a fixed rate.
#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a [[job]] table")]
pub(crate) struct Job {
    pub name: Text,
    /// The time between two firings, such as `1s`.
    pub every: At<Scalar>,
    /// `every-process` (the default) or `one-process`.
    pub on: Option<Text>,
    /// How often it fires (3).
    pub ticks: Option<At<Scalar>>,
    pub steps: At<Steps>,
}

/// An SQL expression over committed data. It has one of `always`, `at_rest`, `finally` and `sometimes`.
#[derive(Clone, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "an [[invariant]] table")]
pub(crate) struct Invariant {
    pub name: Text,
    /// Judged after every commit.
    pub always: Option<Text>,
    /// Judged whenever no request or other work is under way, before TTLs run out.
    pub at_rest: Option<Text>,
    /// Judged at the end, once all faults have healed and all TTLs have run out.
    pub finally: Option<Text>,
    /// Must be true at some moment of some run.
    pub sometimes: Option<Text>,
    /// Judged only in runs that no fault struck.
    pub without_faults: Option<bool>,
}

impl Invariant {
    /// Its expressions, of which it should have one, each with the moment at which it is judged.
    pub fn expressions(&self) -> impl Iterator<Item = (&Text, When)> {
        let all = [
            (&self.always, When::AfterEveryCommit),
            (&self.at_rest, When::AtRest),
            (&self.finally, When::AtTheEnd),
            (&self.sometimes, When::Sometimes),
        ];
        (all.into_iter()).filter_map(|(text, when)| Some((text.as_ref()?, when)))
    }
}

macro_rules! step {
    ($(#[doc = $about:literal] $key:literal $field:ident: $type:ty,)*) => {
        /// One step. Which keys go together is checked later, for a better message.
        #[derive(Clone, Default, Deserialize, Serialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema), schemars(description = "One step."))]
        #[serde(deny_unknown_fields, expecting = "a step, such as { sql = \"...\" }")]
        pub(crate) struct Step {
            $(#[doc = $about] #[serde(rename = $key)] pub $field: Option<$type>,)*
        }

        impl Step {
            pub fn keys(&self) -> impl Iterator<Item = &'static str> + Clone {
                [$(self.$field.as_ref().map(|_| $key)),*].into_iter().flatten()
            }

            /// Takes the keys that it lacks from another.
            pub fn fill_from(&mut self, other: Step) {
                $(self.$field = self.$field.take().or(other.$field);)*
            }
        }
    };
}

step! {
    #[doc = "A SELECT, INSERT, UPDATE or DELETE."] "sql" sql: Text,
    #[doc = "A changed JPA entity: the write is sent at the flush."] "deferred" deferred: bool,
    #[doc = "The read loads JPA entities. One that is loaded already keeps its old values."] "entity" entity: bool,
    #[doc = "EntityManager.refresh: the entity gets the values that are read now."] "refresh" refresh: bool,
    #[doc = "@DynamicUpdate: a flush writes only the entity's changed columns."] "dynamic_update" dynamic_update: bool,
    #[doc = "Throws `optimistic` if the write matches no row."] "versioned" versioned: bool,
    #[doc = "The real code does nothing with what this read gives."] "unused" unused: bool,
    #[doc = "Sends the deferred writes now."] "flush" flush: At<bool>,
    #[doc = "One Redis command, word by word."] "redis" redis: Words,
    #[doc = "A Lua script for EVAL."] "lua" lua: Text,
    #[doc = "A Lua script in a file beside this one."] "lua_file" lua_file: Text,
    #[doc = "The script's KEYS."] "keys" script_keys: Vec<At<Scalar>>,
    #[doc = "The script's ARGV."] "args" script_args: Vec<At<Scalar>>,
    #[doc = "Takes a lock of `locklab list`."] "lock" lock: Text,
    #[doc = "The lock's name, or a message's key as an SQL expression."] "key" key: Text,
    #[doc = "How long to try for the lock (2s), or `forever`. On `publish`, false does not wait for the broker."] "wait" wait: At<Scalar>,
    #[doc = "How long the lock lives unless it is released."] "lease" lease: At<Scalar>,
    #[doc = "Releases the lock whose `key` is written the same way."] "unlock" unlock: Text,
    #[doc = "Enters a @Transactional method with this propagation."] "begin" begin: Text,
    #[doc = "read-committed, repeatable-read or serializable."] "isolation" isolation: Text,
    #[doc = "Kinds of error that roll back."] "rollback_for" rollback_for: Vec<Text>,
    #[doc = "Kinds of error that commit."] "no_rollback_for" no_rollback_for: Vec<Text>,
    #[doc = "Spring's readOnly."] "read_only" read_only: bool,
    #[doc = "Spring's timeout, such as `5s`."] "timeout" timeout: At<Scalar>,
    #[doc = "Leaves the innermost `begin`."] "commit" commit: At<bool>,
    #[doc = "Steps that run once the transaction has committed."] "after_commit" after_commit: Steps,
    #[doc = "Steps that run however the transaction has ended."] "after_completion" after_completion: Steps,
    #[doc = "Time passes, such as `5ms..20ms`."] "work" work: At<Scalar>,
    #[doc = "Computes variables from SQL expressions."] "set" set: Table,
    #[doc = "Ends the request as refused if this is true."] "refuse_if" refuse_if: Text,
    #[doc = "What stories give as the reason of the refusal."] "because" because: String,
    #[doc = "What the caller is told, as an SQL expression."] "respond" respond: At<Scalar>,
    #[doc = "Runs `do` once for each row that `rows` has kept under this name."] "for_each" for_each: Text,
    #[doc = "Runs a [[method]]."] "call" call: Text,
    #[doc = "Leaves the method or the request normally."] "return" returns: At<bool>,
    #[doc = "Throws an error of this name."] "throw" throw: Text,
    #[doc = "A checked exception does not roll back."] "checked" checked: bool,
    #[doc = "In a `catch`: throws the error that was caught."] "rethrow" rethrow: At<bool>,
    #[doc = "Runs `do` at most this many times in all."] "retry" retry: At<Scalar>,
    #[doc = "The kinds of error after which it tries again."] "on" on: Vec<Text>,
    #[doc = "It tries again until this is true."] "until" until: Text,
    #[doc = "The pause between two tries."] "backoff" backoff: At<Scalar>,
    #[doc = "Each pause is this many times the one before (1)."] "multiplier" multiplier: At<Scalar>,
    #[doc = "Sends a message to this topic."] "publish" publish: Text,
    #[doc = "The message's values, as SQL expressions."] "with" with: Table,
    #[doc = "A call to the outside, which nothing undoes."] "effect" effect: Text,
    #[doc = "What the effect is about, as an SQL expression."] "subject" subject: At<Scalar>,
    #[doc = "The variable, or variables, for the reply. On `after_completion`, for the status."] "into" into: At<Names>,
    #[doc = "Keeps every row or element under this name."] "rows" rows: Text,
    #[doc = "The step is skipped unless this SQL expression is true."] "if" condition: Text,
    #[doc = "No run is meant to get to this step, or to those inside it."] "unreachable" unreachable: bool,
    #[doc = "What is not known of this step. Alone, it stands for steps that are missing."] "unconfirmed" unconfirmed: Text,
    #[doc = "Beside `unconfirmed`: the keys that the step has in the other reading."] "or" other_reading: Box<At<Step>>,
    #[doc = "Steps that run if `if` is true."] "then" then: Steps,
    #[doc = "Steps that run if it is not."] "else" otherwise: Steps,
    #[doc = "The body of `for_each` or `retry`."] "do" body: Steps,
    #[doc = "Java's try."] "try" attempt: Steps,
    #[doc = "Steps for each kind of error. The narrowest kind wins."] "catch" catch: BTreeMap<Text, Steps>,
    #[doc = "Steps that run however `try` ends."] "finally" finally: Steps,
    #[doc = "Steps that run on another thread."] "async" forked: Steps,
}

/// The key that makes each kind of step, and the others that it takes beside those of any step.
#[rustfmt::skip]
const KINDS_OF_STEP: [(&str, &[&str]); 27] = [
    ("sql", &["rows", "into", "deferred", "versioned", "unused", "entity", "refresh", "dynamic_update"]),
    ("redis", &["into", "rows", "unused"]),
    ("lua", &["keys", "args", "into", "rows"]),
    ("lua_file", &["keys", "args", "into", "rows"]),
    ("lock", &["key", "wait", "lease", "into"]),
    ("unlock", &[]),
    ("begin", &["isolation", "rollback_for", "no_rollback_for", "read_only", "timeout"]),
    ("commit", &[]),
    ("flush", &[]),
    ("after_commit", &[]),
    ("after_completion", &["into"]),
    ("work", &[]),
    ("set", &[]),
    ("refuse_if", &["because"]),
    ("respond", &[]),
    ("then", &["else"]),
    ("for_each", &["do"]),
    ("call", &[]),
    ("return", &[]),
    ("throw", &["checked"]),
    ("rethrow", &[]),
    ("try", &["catch", "finally"]),
    ("retry", &["on", "until", "backoff", "multiplier", "do"]),
    ("async", &[]),
    ("publish", &["with", "key", "wait"]),
    ("effect", &["subject"]),
    ("unconfirmed", &[]),
];
const KEYS_OF_ANY_STEP: [&str; 4] = ["if", "unreachable", "unconfirmed", "or"];

pub(super) fn makes_a_step(key: &str) -> bool {
    KINDS_OF_STEP.iter().any(|(kind, _)| *kind == key) && !KEYS_OF_ANY_STEP.contains(&key)
}

impl Step {
    /// The key that makes it. A step that is not of exactly one kind is refused.
    pub fn kind(&self) -> Result<&'static str, String> {
        if self.other_reading.is_some() && self.unconfirmed.is_none() {
            return Err("`or` goes with `unconfirmed`. Delete both once you know".to_owned());
        }
        let present = self.keys();
        let Some((kind, takes)) = KINDS_OF_STEP
            .iter()
            .find(|(kind, _)| present.clone().any(|key| key == *kind))
        else {
            let kinds = KINDS_OF_STEP.map(|(kind, _)| kind).join(", ");
            return Err(format!("a step needs one of these keys: {kinds}"));
        };
        match present
            .clone()
            .find(|key| key != kind && !takes.contains(key) && !KEYS_OF_ANY_STEP.contains(key))
        {
            Some(key) => {
                let takes = [takes, &["if"][..]].concat().join(", ");
                Err(format!("`{kind}` does not take `{key}`, only: {takes}"))
            }
            None => Ok(kind),
        }
    }

    /// The lists of steps inside it, each with its key. Those of `catch` come under their kinds.
    pub fn blocks(&self) -> impl Iterator<Item = (&str, &Steps)> {
        let own = [
            ("then", &self.then),
            ("else", &self.otherwise),
            ("do", &self.body),
            ("try", &self.attempt),
            ("finally", &self.finally),
            ("after_commit", &self.after_commit),
            ("after_completion", &self.after_completion),
            ("async", &self.forked),
        ];
        let catches = self
            .catch
            .iter()
            .flatten()
            .map(|(kind, steps)| (kind.as_str(), steps));
        own.into_iter()
            .filter_map(|(key, steps)| Some((key, steps.as_ref()?)))
            .chain(catches)
    }

    /// Changes it, and each step inside it.
    fn change(&mut self, change: &impl Fn(&mut Step)) {
        change(self);
        let own = [
            &mut self.then,
            &mut self.otherwise,
            &mut self.body,
            &mut self.attempt,
            &mut self.finally,
            &mut self.after_commit,
            &mut self.after_completion,
            &mut self.forked,
        ];
        let catches = self.catch.iter_mut().flat_map(BTreeMap::values_mut);
        for step in own.into_iter().flatten().chain(catches).flatten() {
            step.change(change);
        }
    }
}

impl File {
    /// The steps of every request, method, consumer and job, nested ones too.
    pub fn all_steps(&self) -> Vec<&At<Step>> {
        let requests = self.request.iter().map(|one| &one.steps);
        let methods = self.method.iter().map(|one| &one.steps);
        let consumers = self.consumer.iter().map(|one| &one.steps);
        let jobs = self.job.iter().map(|one| &one.steps);
        let bodies = requests.chain(methods).chain(consumers).chain(jobs);
        self.reachable(bodies.flat_map(|steps| steps.iter()).collect(), false)
    }

    /// Changes each of [`File::all_steps`].
    pub fn change_steps(&mut self, change: impl Fn(&mut Step)) {
        let requests = self.request.iter_mut().map(|one| &mut one.steps);
        let methods = self.method.iter_mut().map(|one| &mut one.steps);
        let consumers = self.consumer.iter_mut().map(|one| &mut one.steps);
        let jobs = self.job.iter_mut().map(|one| &mut one.steps);
        for steps in requests.chain(methods).chain(consumers).chain(jobs) {
            steps.iter_mut().for_each(|step| step.change(&change));
        }
    }

    /// These steps, those inside them, and those of the methods that they call.
    pub fn steps_under<'a>(&'a self, steps: &'a Steps) -> Vec<&'a At<Step>> {
        self.reachable(steps.iter().collect(), true)
    }

    fn reachable<'a>(
        &'a self,
        mut steps: Vec<&'a At<Step>>,
        follows_calls: bool,
    ) -> Vec<&'a At<Step>> {
        let mut uncalled: Vec<_> = self.method.iter().filter(|_| follows_calls).collect();
        let mut nth = 0;
        while let Some(&step) = steps.get(nth) {
            steps.extend(step.blocks().flat_map(|(_, block)| block));
            let is_called = |method: &mut &At<Method>| {
                step.call
                    .as_ref()
                    .is_some_and(|name| name.eq_ignore_ascii_case(&method.name))
            };
            for method in uncalled.extract_if(.., is_called) {
                steps.extend(method.steps.iter());
            }
            nth += 1;
        }
        steps
    }
}

/// A table's entries in the order written.
pub(super) fn in_order<T>(table: &BTreeMap<Text, T>) -> Vec<(&Text, &T)> {
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(key, _)| key.bytes().start);
    entries
}

/// One text, or several.
#[derive(Clone, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected a text in quotes, or a list of them")]
pub(crate) enum Names {
    One(String),
    Several(Vec<String>),
}

impl Names {
    pub fn all(&self) -> &[String] {
        match self {
            Names::One(name) => std::slice::from_ref(name),
            Names::Several(names) => names,
        }
    }
}

/// Text, a number, true or false.
#[derive(Clone, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected text, a number, true or false")]
pub(crate) enum Scalar {
    Text(String),
    Whole(i64),
    Fraction(f64),
    Flag(bool),
}

impl Scalar {
    pub fn value(&self) -> Option<Value> {
        Some(match self {
            Scalar::Text(text) => text.as_str().into(),
            Scalar::Whole(number) => (*number).into(),
            Scalar::Fraction(number) => Value::Decimal(number.to_string().parse().ok()?),
            Scalar::Flag(flag) => (*flag).into(),
        })
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Text(text) => text.fmt(f),
            Scalar::Whole(number) => number.fmt(f),
            Scalar::Fraction(number) => number.fmt(f),
            Scalar::Flag(flag) => flag.fmt(f),
        }
    }
}

pub(super) fn is_letter(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

pub(super) fn is_name(text: &str) -> bool {
    text.chars().all(is_letter) && text.starts_with(|first: char| !first.is_numeric())
}

pub(super) fn check_variable_name(name: &str) -> Result<(), String> {
    if !is_name(name) {
        return Err(
            "a variable's name is letters, digits and underscores, with no colon".to_owned(),
        );
    }
    Ok(())
}

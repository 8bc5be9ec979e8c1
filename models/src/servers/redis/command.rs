//! What clients send: a command, or a script.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use locklab_sim::{CallResult, CallRole, CallSummary, Message, shape_of};
use smallvec::SmallVec;
use smol_str::{SmolStr, format_smolstr};

use super::commands::{self, Action, Session, Spec, scripting, streams};
use super::keyspace::Keyspace;
use super::reply::{Answer, Refusal};
use super::word::{Quoted, Word};
use crate::lua::{LuaScript, sha1_hex};

/// Builds a [`Command`] from anything that converts to a [`Word`]:
/// `command!["SET", key, token, "NX", "PX", 5000]`.
#[doc(hidden)]
#[macro_export]
macro_rules! __redis_command {
    ($name:literal $(, $word:expr)* $(,)?) => {
        $crate::servers::redis::Command::named(
            const { $crate::servers::redis::CommandName::of($name) },
            [$($crate::servers::redis::Word::from($word)),*],
        )
    };
    ($($word:expr),+ $(,)?) => {
        $crate::servers::redis::Command::new([$($crate::servers::redis::Word::from($word)),+])
    };
}

/// Steps that the server runs with nothing in between: Rust for the model, Lua for real servers.
///
/// ```
/// use locklab_models::servers::redis::{Answer, Keyspace, Script, Word, command};
///
/// struct CountForAMinute;
///
/// impl Script for CountForAMinute {
///     fn name(&self) -> &'static str {
///         "count-for-a-minute"
///     }
///
///     fn lua(&self) -> &'static str {
///         "redis.call('SET', KEYS[1], 0, 'NX', 'EX', 60) return redis.call('INCR', KEYS[1])"
///     }
///
///     fn run(&self, redis: &mut Keyspace, keys: &[Word], _args: &[Word]) -> Answer {
///         redis.call(command!["SET", &keys[0], 0, "NX", "EX", 60])?;
///         redis.call(command!["INCR", &keys[0]])
///     }
/// }
/// ```
pub trait Script: Sync {
    /// A short name for stories. Two scripts in one run must not share it.
    fn name(&self) -> &'static str;

    /// Its source, for real servers.
    fn lua(&self) -> &'static str;

    /// The part that it plays in stories. A lock library's own scripts are put into words.
    fn role(&self) -> CallRole {
        CallRole::Write
    }

    /// An error ends the script and undoes nothing.
    fn run(&self, redis: &mut Keyspace, keys: &[Word], args: &[Word]) -> Answer;
}

/// How many digits of its SHA-1 name a script in a story.
const SHA_SHOWN: usize = 7;

/// A request to Redis.
#[derive(Clone)]
pub struct Command {
    pub(super) kind: Kind,
    /// A command's name and arguments, or a script's keys and arguments.
    pub(super) words: SmallVec<[Word; 6]>,
}

#[derive(Clone)]
pub(super) enum Kind {
    Known(&'static Spec),
    Unknown,
    Eval {
        script: &'static dyn Script,
        keys: usize,
    },
    Lua {
        script: LuaScript,
        keys: usize,
    },
}

/// A command that the model cannot answer truthfully.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the Redis model does not support {0}")]
pub struct Unsupported(pub SmolStr);

/// A command's name, looked up when [`command!`](super::command) is compiled.
#[doc(hidden)]
pub struct CommandName(&'static str, Option<&'static Spec>);

impl CommandName {
    pub const fn of(name: &'static str) -> CommandName {
        CommandName(name, commands::find(name))
    }
}

impl Command {
    #[doc(hidden)]
    #[inline]
    pub fn named<const N: usize>(CommandName(name, spec): CommandName, args: [Word; N]) -> Command {
        let mut words = SmallVec::new();
        words.push(Word::keyword(name));
        args.into_iter().for_each(|word| words.push(word));
        let kind = spec.map_or(Kind::Unknown, Kind::Known);
        Command { kind, words }
    }

    /// The command with these words: its name, and then its arguments.
    pub fn new(words: impl IntoIterator<Item = Word>) -> Command {
        Command::of(words.into_iter().collect())
    }

    pub(crate) fn of(words: SmallVec<[Word; 6]>) -> Command {
        let spec = (words.first()).and_then(|name: &Word| commands::find(&name.text()));
        let kind = spec.map_or(Kind::Unknown, Kind::Known);
        Command { kind, words }
    }

    /// An EVAL of a built-in script.
    #[inline]
    pub fn eval(
        script: &'static dyn Script,
        keys: impl IntoIterator<Item = Word>,
        args: impl IntoIterator<Item = Word>,
    ) -> Command {
        let mut words = SmallVec::new();
        keys.into_iter().for_each(|key| words.push(key));
        let keys = words.len();
        args.into_iter().for_each(|arg| words.push(arg));
        let kind = Kind::Eval { script, keys };
        Command { kind, words }
    }

    pub(crate) fn eval_lua(
        script: LuaScript,
        keys: impl IntoIterator<Item = Word>,
        args: impl IntoIterator<Item = Word>,
    ) -> Command {
        let mut words = SmallVec::from_iter(keys);
        let keys = words.len();
        words.extend(args);
        let kind = Kind::Lua { script, keys };
        Command { kind, words }
    }

    /// Whether the model knows this command. It panics if it is sent one that fails here, since
    /// any reply would be invented. Wrong arguments pass: they get Redis's own error.
    pub fn check(&self) -> Result<(), Unsupported> {
        match (&self.kind, &self.words[..]) {
            (Kind::Unknown, []) => Err(Unsupported("an empty command".into())),
            (Kind::Unknown, [name, ..]) => {
                let name = name.text();
                Err(Unsupported(format_smolstr!(
                    "the command {}",
                    Quoted(&name)
                )))
            }
            (Kind::Known(spec), [_, _, _, options @ ..])
                if let Some(option) = spec.lacking_option(options) =>
            {
                Err(Unsupported(format_smolstr!("{} with {option}", spec.name)))
            }
            (Kind::Known(spec), [_, verb, ..]) if spec.lacks_subcommand(verb) => {
                Err(Unsupported(format_smolstr!("{} {verb}", spec.name)))
            }
            _ => Ok(()),
        }
    }

    /// A known command's name in capitals, a built-in script's name, or `EVAL` for a [`LuaScript`].
    pub fn name(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Known(spec) => Some(spec.name),
            Kind::Eval { script, .. } => Some(script.name()),
            Kind::Lua { .. } => Some("EVAL"),
            Kind::Unknown => None,
        }
    }

    /// A command's name and arguments; a script's keys and arguments.
    pub fn words(&self) -> &[Word] {
        &self.words
    }

    /// The script in Rust, with its keys and its arguments.
    pub fn script(&self) -> Option<(&'static dyn Script, &[Word], &[Word])> {
        let Kind::Eval { script, keys } = self.kind else {
            return None;
        };
        let (keys, args) = self.words.split_at(keys);
        Some((script, keys, args))
    }

    /// The [`LuaScript`], with its keys and its arguments.
    pub fn lua_script(&self) -> Option<(&LuaScript, &[Word], &[Word])> {
        let Kind::Lua { script, keys } = &self.kind else {
            return None;
        };
        let (keys, args) = self.words.split_at(*keys);
        Some((script, keys, args))
    }

    /// Whether `words()[at]` is a key or a channel.
    pub fn names_at(&self, at: usize) -> bool {
        match self.kind {
            Kind::Known(spec) => spec.names.include(at, &self.words),
            Kind::Eval { keys, .. } | Kind::Lua { keys, .. } => at < keys,
            Kind::Unknown => false,
        }
    }

    /// As `Display`, but with all of a script's keys and arguments.
    pub fn in_full(&self) -> String {
        let (script, words) = match self.as_script() {
            Some((name, keys, args)) => (Some(format!("script {name}")), [keys, args]),
            None => (None, [self.words(), &[]]),
        };
        let words = words.into_iter().flatten();
        let words = words.map(|word| Quoted(&word.text()).to_string());
        let all: Vec<_> = script.into_iter().chain(words).collect();
        all.join(" ")
    }

    /// A script of any kind, with what stories call it. One sent as text goes by the start of its
    /// SHA-1, whether by EVAL or by EVALSHA.
    fn as_script(&self) -> Option<(SmolStr, &[Word], &[Word])> {
        if let Some((script, keys, args)) = self.script() {
            return Some((script.name().into(), keys, args));
        }
        if let Some((script, keys, args)) = self.lua_script() {
            return Some((script.name().into(), keys, args));
        }
        let sha = match (self.name()?, self.words()) {
            ("EVAL" | "EVAL_RO", [_, source, _, ..]) => source.with_bytes(sha1_hex).into(),
            ("EVALSHA" | "EVALSHA_RO", [_, sha, _, ..]) => sha.text(),
            _ => return None,
        };
        let (keys, args) = scripting::keys_and_args(&self.words[2..]).ok()?;
        Some((sha.chars().take(SHA_SHOWN).collect(), keys, args))
    }

    /// Whether it only reads keys, so that `peek` answers it.
    pub fn is_read(&self) -> bool {
        matches!(self.action(), Some(Action::Read(_)))
    }

    /// Whether the server may hold its reply back: WAIT, a blocking pop, or a read of streams with
    /// `BLOCK`. Inside MULTI none of them does.
    pub fn blocks(&self) -> bool {
        self.blocks_for().is_some()
    }

    /// For how long at most, if it [`blocks`](Command::blocks). Zero is for ever.
    pub fn blocks_for(&self) -> Option<Duration> {
        if self.session() == Some(Session::Wait) {
            return commands::timeout_in_millis(self.words.get(2)?).ok();
        }
        self.wait_for_data()
    }

    /// The same command, but one that waits for data does so for ever.
    pub fn without_timeout(&self) -> Command {
        let mut patient = self.clone();
        if self.wait_for_data().is_some() {
            let option = self
                .words
                .windows(2)
                .position(|pair| pair[0].is("BLOCK") && pair[1].as_int().is_some());
            let is_pop = matches!(self.action(), Some(Action::Pop(_)));
            let at = option
                .filter(|_| !is_pop)
                .map_or(self.words.len() - 1, |at| at + 1);
            patient.words[at] = 0.into();
        }
        patient
    }

    /// How long it waits if it finds no data: as [`Command::blocks_for`], but not for WAIT.
    pub fn wait_for_data(&self) -> Option<Duration> {
        match self.action()? {
            Action::Pop(_) => commands::timeout(self.words.last()?).ok(),
            _ => streams::block_option(self),
        }
    }

    /// Whether a read-only script may not call it.
    #[cfg(feature = "lua")]
    pub(crate) fn writes(&self) -> bool {
        matches!(self.action(), Some(Action::Write(_)))
    }

    /// The checks that Redis makes before it runs a script's command.
    pub(crate) fn admit_in_script(self) -> Result<Command, Refusal> {
        const FORBIDDEN: Refusal =
            Refusal::new("ERR This Redis command is not allowed from script");
        let Kind::Known(spec) = self.kind else {
            return Err(FORBIDDEN);
        };
        spec.check_arity(&self.words).or(Err(Refusal::new(
            "ERR Wrong number of args calling Redis command from script",
        )))?;
        match spec.action {
            Action::Read(_) | Action::Write(_) if self.blocks() => Err(Refusal(format_smolstr!(
                "ERR {} command is not allowed with BLOCK option from scripts",
                self.words[0]
            ))),
            Action::Read(_)
            | Action::Draw(_)
            | Action::Write(_)
            | Action::Session(Session::Ping) => Ok(self),
            _ => Err(FORBIDDEN),
        }
    }

    pub(super) fn session(&self) -> Option<Session> {
        self.action().and_then(Action::session)
    }

    pub(super) fn action(&self) -> Option<Action> {
        match self.kind {
            Kind::Known(spec) => Some(spec.action),
            _ => None,
        }
    }

    pub(super) fn insist_on_support(&self) {
        if let Err(unsupported) = self.check() {
            panic!("{unsupported}");
        }
    }

    fn identity(&self) -> (Option<(&str, usize)>, &[Word]) {
        let script = match &self.kind {
            Kind::Eval { script, keys } => Some((script.name(), *keys)),
            Kind::Lua { script, keys } => Some((script.source(), *keys)),
            Kind::Known(_) | Kind::Unknown => None,
        };
        (script, &self.words)
    }
}

impl FromIterator<Word> for Command {
    fn from_iter<I: IntoIterator<Item = Word>>(words: I) -> Command {
        Command::new(words)
    }
}

impl PartialEq for Command {
    fn eq(&self, other: &Command) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Command {}

impl Hash for Command {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.identity().hash(hasher);
    }
}

impl Message for Command {
    fn shape(&self) -> u32 {
        // Each script plays its own part. Its length tells it from others at no cost.
        let script = match (&self.kind, self.words.get(1)) {
            (Kind::Lua { script, .. }, _) => script.source().len() as u32,
            (Kind::Known(spec), Some(source)) if matches!(spec.name, "EVAL" | "EVAL_RO") => {
                source.with_bytes(<[u8]>::len) as u32
            }
            (Kind::Known(spec), Some(sha)) if spec.name.starts_with("EVALSHA") => {
                shape_of(&sha.text())
            }
            _ => 0,
        };
        self.name().map_or(0, shape_of) ^ script
    }

    fn only_reads(&self) -> bool {
        self.is_read()
    }

    fn keys(&self, keys: &mut locklab_sim::Keys) {
        for (nth, word) in self.words().iter().enumerate().skip(1) {
            word.with_bytes(|bytes| keys.add((self.shape(), nth), bytes));
        }
    }

    fn summary(&self) -> CallSummary {
        super::role::summary(self)
    }

    fn result(&self, reply: &dyn Message) -> CallResult {
        super::role::result(self, reply)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut gap, mut words) = ("", self.words());
        if let [name, verb, source] = words
            && self.name() == Some("SCRIPT")
            && verb.is("LOAD")
        {
            return write!(
                f,
                "{name} {verb} {:.SHA_SHOWN$}",
                source.with_bytes(sha1_hex)
            );
        }
        if let Some((name, keys, _)) = self.as_script() {
            write!(f, "script {name}")?;
            (gap, words) = (" ", keys.get(..1).unwrap_or_default());
        }
        for word in words {
            write!(f, "{gap}{}", Quoted(&word.text()))?;
            gap = " ";
        }
        Ok(())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity().fmt(f)
    }
}

//! The user's own Lua, run as Redis 7.0 runs it: in real Lua 5.1, with the libraries that Redis adds,
//! and with no files, no clock and no state that outlives a call.
//!
//! ```
//! # #[cfg(feature = "lua")] {
//! use locklab_models::lua::{LuaScript, Progress};
//! use locklab_models::servers::redis::{Reply, command};
//!
//! let script = LuaScript::compile("double", "return 2 * redis.call('INCR', KEYS[1])").unwrap();
//! let keys = ["n".into()];
//! assert_eq!(script.step(&keys, &[], &[]), Progress::Calls(command!["INCR", "n"]));
//! assert_eq!(script.step(&keys, &[], &[Reply::Int(4)]), Progress::Returns(Reply::Int(8)));
//! # }
//! ```

#[cfg(feature = "lua")]
mod budget;
#[cfg(feature = "lua")]
mod convert;
#[cfg(feature = "lua")]
mod flags;
#[cfg(feature = "lua")]
mod libraries;
#[cfg(all(test, feature = "lua"))]
mod tests;
#[cfg_attr(not(feature = "lua"), path = "absent.rs")]
mod vm;
#[cfg(feature = "lua")]
mod watch;

use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use crate::servers::redis::{Answer, Command, Refusal, Reply, Word};

pub(crate) use vm::{check_syntax, run};

/// The longest source that is compiled, in bytes.
pub const SOURCE_MAX: usize = 1 << 20;
/// Lua compiles a chain of conditions in quadratic time.
const BRANCHES_MAX: usize = 10_000;

/// A script that is known to compile. Clones share its text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LuaScript(Arc<Named>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Named {
    name: SmolStr,
    source: String,
}

/// Why a script cannot run at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CompileError {
    /// It is not Lua 5.1.
    #[error("line {line} of the script: {message}")]
    Syntax {
        /// Counted from 1.
        line: usize,
        /// In Lua's words.
        message: String,
    },
    /// It is longer than [`SOURCE_MAX`].
    #[error("a script may have at most {SOURCE_MAX} bytes")]
    TooLong,
    /// It has so many conditions that compiling it could take minutes.
    #[error("a script may have `and`, `or`, `elseif` and `break` at most {BRANCHES_MAX} times")]
    TooManyBranches,
    /// Its first line starts with `#!`, and Redis would refuse the rest of that line, in these words.
    #[error("line 1 of the script: {0}")]
    Flags(String),
    /// The feature `lua` is off.
    #[error("this build of locklab runs no Lua: turn on its feature `lua`")]
    NoLua,
}

/// What a script does next. See [`LuaScript::step`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It wants the reply to this command.
    Calls(Command),
    /// It has ended, perhaps with an error.
    Returns(Reply),
}

/// One call of a script.
#[cfg_attr(not(feature = "lua"), expect(dead_code))]
pub(crate) struct Invocation<'a> {
    pub source: &'a [u8],
    pub keys: &'a [Word],
    pub args: &'a [Word],
    /// Of `math.random`.
    pub seed: u32,
    /// As with EVAL_RO.
    pub read_only: bool,
}

/// Answers a script's commands. With `None` it stops the script.
pub(crate) type Callback<'a> = &'a mut dyn FnMut(Command) -> Option<Answer>;

impl LuaScript {
    /// Checks `source`. Stories call the script by `name`.
    pub fn compile(name: &str, source: &str) -> Result<LuaScript, CompileError> {
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        check_syntax(source.as_bytes())?;
        let (name, source) = (name.into(), source.into());
        Ok(LuaScript(Arc::new(Named { name, source })))
    }

    /// What stories call it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The Lua text.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// The command that runs it, as EVAL does. If the script runs away, or needs what the model
    /// lacks, [`Reply::beyond_the_model`] says so.
    pub fn command(
        &self,
        keys: impl IntoIterator<Item = Word>,
        args: impl IntoIterator<Item = Word>,
    ) -> Command {
        Command::eval_lua(self.clone(), keys, args)
    }

    /// Takes the script apart: what it does once its first calls have had these `replies`. An error
    /// is passed as a [`Reply::Error`].
    pub fn step(&self, keys: &[Word], args: &[Word], replies: &[Reply]) -> Progress {
        let (mut replies, mut next) = (replies.iter(), None);
        let invocation = Invocation {
            source: self.source().as_bytes(),
            keys,
            args,
            seed: 0,
            read_only: false,
        };
        let answer = run(&invocation, &mut |command| match replies.next() {
            Some(Reply::Error(line)) => Some(Err(Refusal(line.clone()))),
            Some(reply) => Some(Ok(reply.clone())),
            None => {
                next = Some(command);
                None
            }
        });
        next.map_or_else(|| Progress::Returns(answer.into()), Progress::Calls)
    }
}

/// The name by which EVALSHA calls a script.
pub fn sha1_hex(source: &[u8]) -> String {
    sha1_smol::Sha1::from(source).digest().to_string()
}

impl CompileError {
    /// The reply to an EVAL of such a script.
    pub(crate) fn refusal(self) -> Refusal {
        Refusal(match self {
            CompileError::Syntax { line, message } => format_smolstr!(
                "ERR Error compiling script (new function): user_script:{line}: {message}"
            ),
            CompileError::Flags(message) => format_smolstr!("ERR {message}"),
            _ => return Refusal::beyond_the_model(self),
        })
    }
}

//! One Lua state for each thread, with the scripts that it has compiled.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use mlua::chunk::ChunkMode;
use mlua::{Function, HookTriggers, Lua, LuaOptions, MultiValue, StdLib, Table, Value, VmState};
use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::budget::{Budget, MEBIBYTES_MAX, TICK, failure, out_of_memory};
use super::convert::Fields;
use super::flags::{self, Writes};
use super::libraries::{libraries, meters};
use super::{
    BRANCHES_MAX, Callback, CompileError, Invocation, SOURCE_MAX, convert, sha1_hex, watch,
};
use crate::servers::redis::{Answer, Command, Refusal};

/// Garbage is collected between calls only, so that a script never sees a collection, and so that
/// the limit on memory also ends a loop that copies ever longer strings.
const GARBAGE_MAX: usize = 256 << 10;
/// Code that writes its arguments into its scripts makes a new one for each call.
const COMPILED_MAX: usize = 256;
/// Compiled scripts count towards the limit on memory.
const LIVE_MAX: usize = 8 << 20;

/// Each tail call counts as a level of the stack, so there can be millions.
const LEVELS_SEARCHED: usize = 20;

const CHUNK_NAME: &str = "@user_script";

thread_local! {
    static VM: Vm = Vm::new().expect("the sandbox is valid Lua");
}

pub(crate) fn check_syntax(source: &[u8]) -> Result<(), CompileError> {
    VM.with(|vm| vm.compile(source).map(drop))
}

/// If `callback` stops the script, the answer is an error that means nothing.
pub(crate) fn run(invocation: &Invocation, callback: Callback) -> Answer {
    VM.with(|vm| {
        let reporting = locklab_sim::watch::is_on().then(|| watch::reporting(invocation.source));
        let script = (reporting.and_then(|source| vm.compile(&source).ok()))
            .map_or_else(|| vm.compile(invocation.source), Ok)
            .map_err(CompileError::refusal)?;
        let outcome = vm.call(&script, invocation, callback);
        vm.collect_garbage();
        match vm.budget.take_halt() {
            Some(refusal) => Err(refusal),
            None => outcome.unwrap_or_else(|error| Err(failure(&error))),
        }
    })
}

#[derive(Clone)]
struct Compiled {
    function: Function,
    writes: Writes,
}

struct Vm {
    lua: Lua,
    globals: Table,
    run: Function,
    compiled: RefCell<FxHashMap<Box<[u8]>, Compiled>>,
    budget: Rc<Budget>,
    fields: Fields,
    /// The memory in use after the last collection.
    live: Cell<usize>,
}

impl Vm {
    fn new() -> mlua::Result<Vm> {
        let standard = StdLib::STRING | StdLib::TABLE | StdLib::MATH;
        let lua = Lua::new_with(standard, LuaOptions::default())?;
        let budget = Rc::default();
        let metering = lua.load(include_str!("metering.lua")).set_name("=sandbox");
        let sandbox = lua.load(include_str!("sandbox.lua")).set_name("=sandbox");
        let (native, libraries) = (natives(&lua, &budget)?, libraries(&lua, &budget)?);
        let (globals, run) = sandbox.call((native, libraries, metering.into_function()?))?;
        lua.gc_stop();
        lua.set_memory_limit(MEBIBYTES_MAX << 20)?;
        Ok(Vm {
            fields: Fields::new(&lua)?,
            live: Cell::new(lua.used_memory()),
            lua,
            globals,
            run,
            compiled: RefCell::default(),
            budget,
        })
    }

    fn compile(&self, source: &[u8]) -> Result<Compiled, CompileError> {
        let mut compiled = self.compiled.borrow_mut();
        if let Some(script) = compiled.get(source) {
            return Ok(script.clone());
        }
        if source.len() > SOURCE_MAX {
            return Err(CompileError::TooLong);
        }
        let words = source.split(|byte| !byte.is_ascii_alphabetic());
        let branches = words.filter(|word| matches!(*word, b"and" | b"or" | b"elseif" | b"break"));
        if branches.count() > BRANCHES_MAX {
            return Err(CompileError::TooManyBranches);
        }
        let (writes, text) = flags::split(source)?;
        if compiled.len() == COMPILED_MAX || self.live.get() > LIVE_MAX {
            compiled.clear();
            self.live.set(0);
        }
        self.collect_garbage();
        let chunk = self.lua.load(text).set_name(CHUNK_NAME);
        let chunk = chunk.set_mode(ChunkMode::Text);
        let function = chunk.set_environment(self.globals.clone()).into_function();
        let function = function.map_err(syntax_error)?;
        let script = Compiled { function, writes };
        compiled.insert(source.into(), script.clone());
        Ok(script)
    }

    fn call(
        &self,
        script: &Compiled,
        invocation: &Invocation,
        callback: Callback,
    ) -> mlua::Result<Answer> {
        if invocation.read_only && script.writes == Writes::Declared {
            return Ok(Err(Refusal::new(
                "ERR Can not execute a script with write flag using *_ro command.",
            )));
        }
        let may_write = !invocation.read_only && script.writes != Writes::Never;
        let (lua, budget) = (&self.lua, self.budget.clone());
        budget.renew(lua.used_memory(), invocation.source);
        // Setting the hook starts its count afresh.
        let triggers = HookTriggers::new().every_nth_instruction(TICK);
        lua.set_global_hook(triggers, move |lua, _| {
            budget.tick(lua.used_memory()).and(Ok(VmState::Continue))
        })?;
        let (ok, result): (bool, Value) = lua.scope(|scope| {
            let host = scope.create_function_mut(|_, words: MultiValue| {
                self.serve(&words, may_write, callback)
            })?;
            let keys = convert::strings(lua, invocation.keys)?;
            let args = convert::strings(lua, invocation.args)?;
            self.run
                .call((&script.function, host, keys, args, invocation.seed))
        })?;
        if ok {
            return convert::answer(&self.budget, &self.fields, &result);
        }
        // Lua calls no handler when memory runs out, and a handler can itself be halted.
        let Value::Table(located) = result else {
            return self.budget.halt(out_of_memory());
        };
        let (problem, line): (Value, usize) = (located.raw_get(1)?, located.raw_get(2)?);
        self.budget.persist(&problem)?;
        let (problem, sha) = (
            convert::problem(lua, &self.fields, problem)?,
            sha1_hex(invocation.source),
        );
        Ok(Err(Refusal(format_smolstr!(
            "{problem} script: {sha}, on {CHUNK_NAME}:{line}."
        ))))
    }

    /// Answers `redis.call` or `redis.pcall`, and says whether the answer is an error.
    fn serve(
        &self,
        words: &MultiValue,
        may_write: bool,
        callback: Callback,
    ) -> mlua::Result<(Value, bool)> {
        let budget = &*self.budget;
        budget.count_call()?;
        let command = convert::command(budget, words)?;
        if let Ok(Err(unsupported)) = command.as_ref().map(Command::check) {
            return budget.refuse(unsupported);
        }
        let answer = match command.and_then(Command::admit_in_script) {
            Ok(command) if !may_write && command.writes() => Some(Err(Refusal::new(
                "ERR Write commands are not allowed from read-only scripts.",
            ))),
            Ok(command) => callback(command),
            Err(refusal) => Some(Err(refusal)),
        };
        let answer = match answer {
            None => return budget.halt(Refusal::new("ERR stopped")),
            Some(Err(refusal)) if refusal.is_beyond_the_model() => return budget.halt(refusal),
            Some(answer) => answer,
        };
        let failed = answer.is_err();
        Ok((convert::value(&self.lua, budget, &answer.into())?, failed))
    }

    fn collect_garbage(&self) {
        if self.lua.used_memory() > self.live.get() + GARBAGE_MAX {
            // The first pass runs finalizers, and the second frees what they held.
            for _ in 0..2 {
                self.lua
                    .gc_collect()
                    .expect("no script can set a finalizer");
            }
            self.lua.gc_stop();
            self.live.set(self.lua.used_memory());
        }
    }
}

/// The Rust functions that the sandbox is built on.
fn natives(lua: &Lua, budget: &Rc<Budget>) -> mlua::Result<Table> {
    let native = meters(lua, budget)?;
    native.set("null", Value::NULL)?;
    native.set("watched", watch::operators(lua)?)?;
    native.set("line", lua.create_function(|lua, ()| Ok(line(lua)))?)?;
    let (persisting, lacking) = (budget.clone(), budget.clone());
    let stay_halted = move |_: &Lua, problem: Value| persisting.persist(&problem);
    native.set("stay_halted", lua.create_function(stay_halted)?)?;
    let lack = move |_: &Lua, name: String| {
        lacking.refuse::<()>(format_args!("the Redis model's Lua has no {name}"))
    };
    native.set("lack", lua.create_function(lack)?)?;
    Ok(native)
}

/// The line of the script that is running. A tail call leaves none, and then it is the first.
fn line(lua: &Lua) -> usize {
    let line_at = |level| {
        lua.inspect_stack(level, |frame| {
            let in_script = frame.source().source.as_deref() == Some(CHUNK_NAME);
            frame.current_line().filter(|_| in_script)
        })
    };
    (0..LEVELS_SEARCHED)
        .map_while(line_at)
        .flatten()
        .next()
        .unwrap_or(1)
}

fn syntax_error(error: mlua::Error) -> CompileError {
    let whole = match error {
        mlua::Error::SyntaxError { message, .. } => message,
        other => other.to_string(),
    };
    let located = whole.strip_prefix("user_script:").and_then(|rest| {
        let (line, message) = rest.split_once(": ")?;
        Some((line.parse().ok()?, message))
    });
    let (line, message) = located.unwrap_or((1, &whole));
    let message = message.to_owned();
    CompileError::Syntax { line, message }
}

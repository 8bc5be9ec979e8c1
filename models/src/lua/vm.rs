//! One Lua state for each thread, with the scripts that it has compiled.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::rc::Rc;

use mlua::chunk::ChunkMode;
use mlua::{Function, HookTriggers, Lua, LuaOptions, LuaString, MultiValue, StdLib, Table, Value};
use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::{Callback, CompileError, Invocation, SOURCE_MAX, cjson, convert, sha1_hex};
use crate::servers::redis::{Answer, Command, Refusal};

/// What one call of a script may use.
const INSTRUCTIONS_MAX: u32 = 5_000_000;
const CALLS_MAX: u32 = 20_000;
const MEBIBYTES_MAX: usize = 64;

/// Garbage is collected between calls only, so that a script never sees a collection, and so that
/// the limit on memory also ends a loop that copies ever longer strings.
const GARBAGE_MAX: usize = 256 << 10;
/// Code that writes its arguments into its scripts makes a new one for each call.
const COMPILED_MAX: usize = 256;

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
        let script = vm
            .compile(invocation.source)
            .map_err(CompileError::refusal)?;
        let outcome = vm.call(&script, invocation, callback);
        vm.collect_garbage();
        match (vm.halt.0.take(), outcome) {
            (Some(refusal), _) => Err(refusal),
            (None, Ok(answer)) => answer,
            (None, Err(mlua::Error::MemoryError(_))) => Err(out_of_memory()),
            (None, Err(error)) => Err(Refusal::beyond_the_model(error)),
        }
    })
}

fn out_of_memory() -> Refusal {
    Refusal::beyond_the_model(format_args!(
        "the script allocated more than {MEBIBYTES_MAX} MiB: look for a loop that does not end"
    ))
}

/// Why the script under way must not go on, whatever it catches.
#[derive(Clone, Default)]
struct Halt(Rc<RefCell<Option<Refusal>>>);

impl Halt {
    fn with<T>(&self, refusal: Refusal) -> mlua::Result<T> {
        self.0.borrow_mut().get_or_insert(refusal);
        Err(mlua::Error::runtime("halted"))
    }

    fn because<T>(&self, reason: impl Display) -> mlua::Result<T> {
        self.with(Refusal::beyond_the_model(reason))
    }

    /// Raises a caught `problem` again if it was a halt, or Lua's own lack of memory.
    fn persist(&self, problem: &Value) -> mlua::Result<()> {
        let lacks_memory = match problem {
            Value::String(text) => *text == "not enough memory",
            Value::Error(error) => error.to_string().contains("not enough memory"),
            _ => false,
        };
        if lacks_memory {
            return self.with(out_of_memory());
        }
        let halted = self.0.borrow().clone();
        halted.map_or(Ok(()), |refusal| self.with(refusal))
    }
}

struct Vm {
    lua: Lua,
    globals: Table,
    run: Function,
    compiled: RefCell<FxHashMap<Box<[u8]>, Function>>,
    halt: Halt,
    /// The memory in use after the last collection.
    live: Cell<usize>,
}

impl Vm {
    fn new() -> mlua::Result<Vm> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH;
        let lua = Lua::new_with(libraries, LuaOptions::default())?;
        let halt = Halt::default();
        let sandbox = lua.load(include_str!("sandbox.lua")).set_name("=sandbox");
        let (globals, run) = sandbox.call(natives(&lua, &halt)?)?;
        lua.gc_stop();
        lua.set_memory_limit(MEBIBYTES_MAX << 20)?;
        Ok(Vm {
            live: Cell::new(lua.used_memory()),
            lua,
            globals,
            run,
            compiled: RefCell::default(),
            halt,
        })
    }

    fn compile(&self, source: &[u8]) -> Result<Function, CompileError> {
        let mut compiled = self.compiled.borrow_mut();
        if let Some(script) = compiled.get(source) {
            return Ok(script.clone());
        }
        if source.len() > SOURCE_MAX {
            return Err(CompileError::TooLong);
        }
        if compiled.len() == COMPILED_MAX {
            compiled.clear();
        }
        self.collect_garbage();
        // Redis reads flags from such a first line. As a comment it keeps the lines' numbers.
        let text = match source.strip_prefix(b"#!lua") {
            Some(rest) => [b"--", rest].concat(),
            None => source.to_vec(),
        };
        let chunk = self.lua.load(text).set_name(CHUNK_NAME);
        let chunk = chunk.set_mode(ChunkMode::Text);
        let script = chunk.set_environment(self.globals.clone()).into_function();
        let script = script.map_err(syntax_error)?;
        compiled.insert(source.into(), script.clone());
        Ok(script)
    }

    fn call(
        &self,
        script: &Function,
        invocation: &Invocation,
        callback: Callback,
    ) -> mlua::Result<Answer> {
        let (lua, halt) = (&self.lua, self.halt.clone());
        // Setting the hook starts its count afresh.
        let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_MAX);
        lua.set_global_hook(triggers, move |_, _| {
            halt.because(format_args!(
                "the script ran more than {INSTRUCTIONS_MAX} Lua instructions: look for a loop that does not end"
            ))
        })?;
        let mut calls = 0;
        let (ok, result): (bool, Value) = lua.scope(|scope| {
            let host = scope.create_function_mut(|lua, words: MultiValue| {
                calls += 1;
                if calls > CALLS_MAX {
                    return self.halt.because(format_args!(
                        "the script made more than {CALLS_MAX} calls to Redis: look for a loop that does not end"
                    ));
                }
                self.serve(lua, &words, callback)
            })?;
            let keys = convert::strings(lua, invocation.keys)?;
            let args = convert::strings(lua, invocation.args)?;
            self.run.call((script, host, keys, args, invocation.seed))
        })?;
        if ok {
            return convert::answer(&result);
        }
        // Lua calls no handler when memory runs out.
        let Value::Table(located) = result else {
            return self.halt.with(out_of_memory());
        };
        let (problem, line): (Value, usize) = (located.raw_get(1)?, located.raw_get(2)?);
        self.halt.persist(&problem)?;
        let (problem, sha) = (convert::problem(lua, problem)?, sha1_hex(invocation.source));
        Ok(Err(Refusal(format_smolstr!(
            "{problem} script: {sha}, on {CHUNK_NAME}:{line}."
        ))))
    }

    /// Answers `redis.call` or `redis.pcall`, and says whether the answer is an error.
    fn serve(
        &self,
        lua: &Lua,
        words: &MultiValue,
        callback: Callback,
    ) -> mlua::Result<(Value, bool)> {
        let command = convert::command(words);
        if let Ok(Err(unsupported)) = command.as_ref().map(Command::check) {
            return self.halt.because(unsupported);
        }
        let answer = match command.and_then(Command::admit_in_script) {
            Ok(command) => callback(command),
            Err(refusal) => Some(Err(refusal)),
        };
        let Some(answer) = answer else {
            return self.halt.with(Refusal::new("ERR stopped"));
        };
        let failed = answer.is_err();
        Ok((convert::value(lua, &answer.into())?, failed))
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
fn natives(lua: &Lua, halt: &Halt) -> mlua::Result<Table> {
    let native = lua.create_table()?;
    native.set("null", Value::NULL)?;
    native.set("encode", lua.create_function(cjson::encode)?)?;
    native.set("decode", lua.create_function(cjson::decode)?)?;
    let sha1hex = |_: &Lua, text: LuaString| Ok(sha1_hex(&text.as_bytes()));
    native.set("sha1hex", lua.create_function(sha1hex)?)?;
    native.set("line", lua.create_function(|lua, ()| Ok(line(lua)))?)?;
    let (persisting, lacking) = (halt.clone(), halt.clone());
    let stay_halted = move |_: &Lua, problem: Value| persisting.persist(&problem);
    native.set("stay_halted", lua.create_function(stay_halted)?)?;
    let lack = move |_: &Lua, name: String| {
        lacking.because::<()>(format_args!("the Redis model's Lua has no {name}"))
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
    (0..).map_while(line_at).flatten().next().unwrap_or(1)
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

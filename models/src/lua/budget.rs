//! What one call of a script may use. Work is counted and never timed, so a seed names one run on
//! every machine.

use std::cell::{Cell, RefCell};
use std::fmt::Display;

use mlua::Value;

use crate::servers::redis::Refusal;

const INSTRUCTIONS_MAX: usize = 5_000_000;
const CALLS_MAX: usize = 20_000;
pub(super) const MEBIBYTES_MAX: usize = 64;
/// A step is about what one of Lua's C functions spends on a byte: a nanosecond or two.
const STEPS_MAX: usize = 200_000_000;

/// The steps for one value that passes between Lua and Rust.
pub(super) const VALUE: usize = 100;
/// How many instructions run between two calls of [`Budget::tick`].
pub(super) const TICK: u32 = 100;

#[derive(Default)]
pub(super) struct Budget {
    instructions: Cell<usize>,
    calls: Cell<usize>,
    steps: Cell<usize>,
    /// The memory in use at the last tick.
    memory: Cell<usize>,
    /// No string or table is much larger than this, in bytes.
    largest: Cell<usize>,
    /// Why the script must not go on, whatever it catches.
    halt: RefCell<Option<Refusal>>,
}

impl Budget {
    /// Starts a call. Its source may hold long strings.
    pub fn renew(&self, memory: usize, source: &[u8]) {
        for count in [&self.instructions, &self.calls, &self.steps] {
            count.set(0);
        }
        self.memory.set(memory);
        self.largest.set(source.len());
    }

    /// One instruction can join or compare the longest string, or walk the largest table, and Lua does
    /// not say when it does. So each is charged by the size of the largest thing there is. That came
    /// into being between two ticks, and nothing is freed during a call.
    pub fn tick(&self, memory: usize) -> mlua::Result<()> {
        let grown = memory.saturating_sub(self.memory.replace(memory));
        self.largest.update(|largest| largest.max(grown));
        if add(&self.instructions, TICK as usize) > INSTRUCTIONS_MAX {
            return self.refuse(format_args!(
                "the script ran more than {INSTRUCTIONS_MAX} Lua instructions: look for a loop that does not end"
            ));
        }
        self.spend(self.largest.get())
    }

    pub fn count_call(&self) -> mlua::Result<()> {
        if add(&self.calls, 1) > CALLS_MAX {
            return self.refuse(format_args!(
                "the script made more than {CALLS_MAX} calls to Redis: look for a loop that does not end"
            ));
        }
        Ok(())
    }

    #[inline]
    pub fn spend(&self, steps: usize) -> mlua::Result<()> {
        if add(&self.steps, steps) > STEPS_MAX {
            return self.refuse(
                "the script does too much work: look for a very long string, a very large table or reply, or a pattern that backtracks",
            );
        }
        Ok(())
    }

    #[cold]
    pub fn halt<T>(&self, refusal: Refusal) -> mlua::Result<T> {
        self.halt.borrow_mut().get_or_insert(refusal);
        Err(mlua::Error::external("halted"))
    }

    #[cold]
    pub fn refuse<T>(&self, reason: impl Display) -> mlua::Result<T> {
        self.halt(Refusal::beyond_the_model(reason))
    }

    /// Raises a caught `problem` again unless real Redis would have raised it too.
    pub fn persist(&self, problem: &Value) -> mlua::Result<()> {
        match problem {
            Value::String(text) if *text == "not enough memory" => self.halt(out_of_memory()),
            Value::Error(error) => self.halt(failure(error)),
            _ => {
                let halted = self.halt.borrow().clone();
                halted.map_or(Ok(()), |refusal| self.halt(refusal))
            }
        }
    }

    pub fn take_halt(&self) -> Option<Refusal> {
        self.halt.take()
    }
}

fn add(count: &Cell<usize>, more: usize) -> usize {
    count.update(|count| count.saturating_add(more));
    count.get()
}

pub(super) fn out_of_memory() -> Refusal {
    Refusal::beyond_the_model(format_args!(
        "the script allocated more than {MEBIBYTES_MAX} MiB: look for a loop that does not end"
    ))
}

/// An error of the bridge to Lua, and not of the script.
pub(super) fn failure(error: &mlua::Error) -> Refusal {
    match error {
        mlua::Error::CallbackError { cause, .. } => failure(cause),
        mlua::Error::MemoryError(_) => out_of_memory(),
        other => Refusal::beyond_the_model(other),
    }
}

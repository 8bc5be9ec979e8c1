//! The inputs that bring a new process to the state of an earlier one.

use super::{Kernel, ProcessNode};
use crate::ids::NodeId;
use crate::process::{Input, Process};
use crate::rng::Rng;
use crate::time::Now;

/// An input, with all else that the process could see then.
struct Logged {
    input: Input,
    now: Now,
    rng: Option<Rng>,
    requests_begun: u32,
}

#[derive(Default)]
pub(crate) struct InputLog {
    inputs: Vec<Logged>,
    /// Hashes of the process's state, each with the number of inputs by then.
    states: Vec<(u128, usize)>,
}

fn real(process: &mut ProcessNode) -> &mut Process {
    match process {
        ProcessNode::Real(real) => real,
        ProcessNode::Cached(_) => unreachable!("only real processes are logged"),
    }
}

impl Kernel<'_> {
    #[cold]
    pub(super) fn log_input(&mut self, node: NodeId, input: &Input, now: Now) {
        let mut choices = self.choices.borrow_mut();
        let log = &mut self.input_logs[node.index() - self.world.nodes.len()];
        log.inputs.push(Logged {
            input: input.clone(),
            now,
            rng: choices.rng().cloned(),
            requests_begun: choices.requests_begun,
        });
    }

    /// Notes each process's state, if inputs are being logged.
    pub fn log_states(&mut self) {
        for (log, process) in self.input_logs.iter_mut().zip(&mut self.processes) {
            log.states
                .push((real(process).exact_state(), log.inputs.len()));
        }
    }

    /// Ends the logging. Each log goes only as far as its process's first visit to its present state.
    pub fn take_input_logs(&mut self) -> Vec<InputLog> {
        self.log_states();
        let mut logs = std::mem::take(&mut self.input_logs);
        for InputLog { inputs, states } in &mut logs {
            let states = std::mem::take(states);
            let present = states.last().map(|(state, _)| *state);
            let first = states.iter().find(|(state, _)| Some(*state) == present);
            inputs.truncate(first.map_or(0, |(_, count)| *count));
            inputs.shrink_to_fit();
        }
        logs
    }

    /// For processes that have not booted. What they ask for has been done already, and is dropped.
    pub fn repeat_inputs(&mut self, logs: &[InputLog]) {
        for (log, process) in logs.iter().zip(&mut self.processes) {
            let process = real(process);
            for logged in &log.inputs {
                let mut choices = self.choices.borrow_mut();
                choices.swap_rng(logged.rng.clone());
                choices.requests_begun = logged.requests_begun;
                drop(choices);
                process.take(logged.input.clone(), &self.program);
                process.run(logged.now, &mut self.budget, &mut self.commands);
                self.commands.clear();
            }
        }
    }
}

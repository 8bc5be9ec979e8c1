//! `--engine`, and the options that an engine needs.

use clap::{Args, ValueEnum};

use crate::engine::Simulator;
use crate::{Engine, Error};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum EngineName {
    /// locklab's own simulator
    Sim,
}

#[derive(Args)]
pub(super) struct EngineOptions {
    /// What runs the models
    #[arg(long, value_enum, default_value_t = EngineName::Sim)]
    pub engine: EngineName,
}

impl EngineOptions {
    pub fn engine(&self) -> Result<Box<dyn Engine>, Error> {
        match self.engine {
            EngineName::Sim => Ok(Box::new(Simulator)),
        }
    }
}

//! Flows: service methods as a tree of steps, and the one interpreter that runs them on every engine.
//!
//! Scenario files and the built-in workloads are both compiled to a [`Flow`]. So is a
//! [`Guard`](crate::Guard), whose work is Rust code in a [`Action::Native`] step.

mod background;
mod calls;
mod dataflow;
mod entity;
mod exception;
mod interpreter;
mod locking;
mod messaging;
mod notes;
mod scopes;
mod session;
pub mod sql_text;
mod tree;
mod variables;

use std::sync::Arc;

use futures::future::LocalBoxFuture;

pub use self::background::{EFFECT_TABLE, EFFECTS};
pub use self::calls::value_of;
pub use self::dataflow::{Dataflow, Store};
pub use self::entity::{EntityStep, Loading};
pub use self::exception::ErrorKind;
use self::interpreter::Interpreter;
pub use self::messaging::BROKER;
pub use self::notes::{
    Defect, DropsWrite, Introduction, LeavesEffect, Origin, Results, Visit, WritesKey,
};
pub use self::tree::{
    Ack, Action, Begin, Block, Callback, Consumer, Destination, Draw, Flow, Frame, Job, LockStep,
    Moment, PairId, Publish, Retry, Routine, Script, SiteId, SqlStep, Step, TURNS_MAX, Trigger,
    Try,
};
use self::variables::Variables;
pub use self::variables::{Bound, ListSlot, Piece, Slot, Template, Variable};
use crate::app::App;
use crate::error::Result;
use crate::servers::mysql::Value;
use crate::workload::Workload;

/// The label of the choices by which a request draws its `with` values.
pub const DRAW: &str = "with";

/// Rust code that stands in a flow as a step.
pub(crate) type Native<'a> = &'a dyn Fn() -> LocalBoxFuture<'a, Result<()>>;

impl Workload for Arc<Flow> {
    async fn serve(&self, app: &App) -> Result<()> {
        let (kind, number) = self.requests[app.number() as usize - 1];
        let routine = &self.routines[usize::from(kind)];
        let Trigger::Request(draws) = &routine.trigger else {
            unreachable!("requests run the routines of requests");
        };
        let mut variables = Variables::new(routine, number);
        let (mut drawn, mut places) = (Vec::new(), Vec::new());
        let mut place = 0;
        for draw in draws {
            let varies = draw.values.len() > 1 && self.is_introduced;
            if !draw.is_tied {
                place = app.host().random(DRAW, draw.values.len());
                places.extend(varies.then_some(place as u16));
            }
            let value = &draw.values[place];
            variables.put(draw.slot, value.clone());
            if varies {
                drawn.push((draw.name.clone(), value.clone()));
            }
        }
        if self.is_introduced && (self.routines.len() > 1 || !drawn.is_empty()) {
            let mut introduction = Introduction::of(kind, routine, drawn);
            introduction.draws = places;
            app.host().note(introduction);
        }
        let mut interpreter = Interpreter::new(self, app, variables, &[]);
        interpreter.view = app.stack().is_open_in_view.then(Default::default);
        interpreter.run(&routine.frame).await
    }

    async fn background(&self, app: &App) {
        background::start(self, app);
    }
}

impl Flow {
    /// Runs the first routine for Rust code that stands around it. `inputs` take the place of its draws.
    pub async fn call(self: &Arc<Flow>, app: &App, inputs: &[Value]) -> Result<()> {
        self.call_with(app, inputs, &[]).await
    }

    pub(crate) async fn call_with<'a>(
        self: &'a Arc<Flow>,
        app: &'a App,
        inputs: &[Value],
        natives: &'a [Native<'a>],
    ) -> Result<()> {
        let routine = &self.routines[0];
        let mut variables = Variables::new(routine, app.number());
        if let Trigger::Request(draws) = &routine.trigger {
            assert_eq!(draws.len(), inputs.len());
            for (draw, input) in draws.iter().zip(inputs) {
                variables.put(draw.slot, input.clone());
            }
        }
        Interpreter::new(self, app, variables, natives)
            .run(&routine.frame)
            .await
    }
}

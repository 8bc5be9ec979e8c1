//! Puts any lock in any place against the transaction, around work that is written in Rust.

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use crate::app::App;
use crate::error::Result;
use crate::flow::{
    Action, Begin, Draw, Flow, Frame, LockStep, Native, PairId, Piece, Routine, Slot, Step,
    Template, Trigger, Variable,
};
use crate::placement::{Part, Placement};
use crate::plan::{Plan, PlanError};
use crate::servers::mysql::Value;
use crate::{settings, sql};

const KEY: Slot = Slot(1);

/// A lock, or none, with its terms and its placement.
pub struct Guard {
    flow: Arc<Flow>,
    /// How long a request tries to get the lock.
    pub wait: Duration,
    /// How long the lock may live.
    pub lease: Duration,
}

impl Plan<'_> {
    /// The strategy's lock in its placement, with the workload's defaults for `wait` and `lease`.
    pub fn guard(&mut self, wait: &str, lease: &str) -> Result<Guard, PlanError> {
        let placement = self.settings.get(&settings::PLACEMENT, "outside")?;
        let lock = self.take_strategy();
        let profile = lock.as_ref().map(|lock| lock.profile());
        let (wait, lease) = self.terms(profile, wait, lease)?;
        self.allow_for(wait);
        self.expect_lease(lease);
        let lockers = Vec::from_iter(lock.map(|lock| self.install(lock)).transpose()?);
        let key = || Template(vec![Piece::Variable(Variable::Local(KEY))]);
        let (pair, mut depth, mut actions) = (PairId(0), 0, Vec::new());
        for part in placement.parts(profile.is_some_and(|profile| profile.released_inside)) {
            match part {
                Part::Begin(propagation) => {
                    actions.push(Action::Begin(Begin::new(depth, propagation)));
                    depth += 1;
                }
                Part::Commit => {
                    depth -= 1;
                    actions.push(Action::Commit { depth });
                }
                Part::Lock => actions.push(Action::Lock(LockStep {
                    pair,
                    locker: profile.map(|_| 0),
                    key: key(),
                    wait,
                    lease,
                    is_for_one_process: false,
                    into: None,
                })),
                Part::Work => actions.push(Action::Native(0)),
                Part::Unlock => {
                    actions.extend([Action::Native(1), Action::Unlock { pair, key: key() }])
                }
                Part::ReadSomethingElse => {
                    Placement::OTHER_TABLE
                        .into_iter()
                        .for_each(|sql| self.setup_once(sql));
                    actions.push(Action::Native(2));
                }
            }
        }
        let step = |(shape, action)| Step {
            action,
            condition: None,
            shape,
            bytes: 0..0,
            site: None,
        };
        let routine = Routine {
            name: SmolStr::default(),
            trigger: Trigger::Request(vec![Draw {
                name: "key".into(),
                slot: KEY,
                values: Vec::new(),
                is_tied: false,
            }]),
            variables: vec![Value::Null; 2],
            lists: 0,
            frame: Frame {
                steps: (1..).zip(actions).map(step).collect(),
                unlocks: vec![pair],
            },
        };
        let flow = Arc::new(Flow {
            routines: vec![routine],
            lockers,
            ..Flow::default()
        });
        Ok(Guard { flow, wait, lease })
    }
}

impl Guard {
    /// Runs `work` under the lock `key` and in a transaction, as the placement orders them.
    pub async fn run(
        &self,
        app: &App,
        key: SmolStr,
        work: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        self.run_then(app, key, work, async || Ok(())).await
    }

    /// As [`Guard::run`], with `then` run last thing before the unlock.
    pub async fn run_then(
        &self,
        app: &App,
        key: SmolStr,
        work: impl AsyncFn() -> Result<()>,
        then: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let read = async || app.sql(sql!(Placement::OTHER_READ), []).await.map(drop);
        let natives: [Native<'_>; 3] = [&|| Box::pin(work()), &|| Box::pin(then()), &|| {
            Box::pin(read())
        }];
        self.flow.call_with(app, &[key.into()], &natives).await
    }
}

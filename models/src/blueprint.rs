//! A design, built: all that an engine needs to run it and that checkers need to judge it.

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use locklab_sim::{AnyServer, Choice, Choices, Host, Job, Program, Series, Setup, Survey, System};
use smol_str::SmolStr;

use crate::app::App;
use crate::clients::Pool;
use crate::lock::Profile;
use crate::notes::Life;
use crate::promise::Promise;
use crate::servers::database::SqlServer;
use crate::servers::redis::Command;
use crate::stack::Stack;
use crate::workload::AnyWorkload;

pub(crate) type Factory = Box<dyn Fn() -> Box<dyn AnyServer> + Send + Sync>;

const SOMETIMES: Series = Series::new("earlier history", Series::NODES);

/// The database as a run finds it.
pub struct Database {
    /// What a real server must run to get there.
    pub statements: Vec<String>,
    /// The server with its tables and first rows, which each run copies.
    pub mysql: SqlServer,
}

/// Made by [`Plan::finish`](crate::Plan::finish).
pub struct Blueprint {
    /// The processes, the load and the faults.
    pub setup: Setup,
    /// The data that each run starts from.
    pub database: Database,
    pub(crate) sometimes: Vec<(String, Database)>,
    /// What a real server must run to start as the main Redis does.
    pub redis_setup: Vec<Command>,
    /// Whether the main Redis notes [`DataChanged`](crate::servers::redis::DataChanged).
    pub watches_redis: bool,
    /// See [`Plan::do_without_sql`](crate::Plan::do_without_sql).
    pub uses_sql: bool,
    /// The names of the kinds of request, consumer and job.
    pub kinds: Vec<SmolStr>,
    pub(crate) survey: OnceLock<Survey>,
    /// What the workload says must stay true.
    pub promises: Vec<Promise>,
    /// One for each lock in use.
    pub locks: Vec<Profile>,
    /// The tables in which locks keep their entries and their fencing tokens.
    pub tables_of_locks: Vec<SmolStr>,
    pub(crate) servers: Vec<Factory>,
    pub(crate) deployment: Arc<Deployment>,
}

pub(crate) struct Deployment {
    pub stack: Stack,
    pub workload: Box<dyn AnyWorkload>,
}

impl Blueprint {
    /// The servers and client settings.
    pub fn stack(&self) -> &Stack {
        &self.deployment.stack
    }

    /// Chooses the data that a run begins with. It is the first choice of every run.
    pub fn choose_database(&self, choices: &mut Choices) -> &Database {
        if self.sometimes.is_empty() {
            return &self.database;
        }
        let other = choices
            .pick(SOMETIMES, self.sometimes.len() + 1)
            .checked_sub(1);
        other.map_or(&self.database, |nth| &self.sometimes[nth].1)
    }

    /// For each of the data that a run can begin with, the choices that lead to it.
    pub fn beginnings(&self) -> Vec<Vec<Choice>> {
        let other = (1..=self.sometimes.len() as u64).map(|value| {
            vec![Choice {
                label: SOMETIMES.label.into(),
                owner: SOMETIMES.owner,
                site: SOMETIMES.site,
                nth: 0,
                value,
            }]
        });
        [Vec::new()].into_iter().chain(other).collect()
    }

    /// What had happened before a recorded run began, if anything.
    pub fn prologue(&self, tape: &[Choice]) -> Option<&str> {
        let chosen = tape.iter().find(|choice| choice.label == SOMETIMES.label)?;
        let (meaning, _) = self
            .sometimes
            .get((chosen.value as usize).checked_sub(1)?)?;
        Some(meaning)
    }
}

impl System for Blueprint {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn servers(&self, choices: &mut Choices) -> Vec<Box<dyn AnyServer>> {
        let database = self.choose_database(choices).mysql.erased();
        let others = self.servers.iter().map(|make| make());
        std::iter::once(database).chain(others).collect()
    }

    fn program(&self) -> Rc<dyn Program> {
        Rc::new(Deployed(self.deployment.clone()))
    }

    fn survey(&self) -> &Survey {
        self.survey.get_or_init(|| locklab_sim::scout(self))
    }
}

/// Threads count their references to this, and not to the `Arc`, which all cores share.
struct Deployed(Arc<Deployment>);

impl AsRef<Stack> for Deployed {
    fn as_ref(&self) -> &Stack {
        &self.0.stack
    }
}

impl Program for Deployed {
    fn boot(self: Rc<Self>, host: Host) -> Option<Job> {
        Some(Box::pin(async move {
            let app = App::new(host, self.clone());
            // Made now, so that no request's timing decides its name.
            app.permits(Pool::Work);
            self.0.workload.background(&app).await;
        }))
    }

    fn serve(self: Rc<Self>, host: Host) -> Job {
        Box::pin(async move {
            let app = App::new(host, self.clone());
            app.take_thread();
            let result = self.0.workload.serve(&app).await;
            app.return_thread();
            app.host().note(Life::Answered(app.outcome(result)));
        })
    }
}

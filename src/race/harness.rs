//! The application with its servers and the proxy between them, and the data that its runs begin with.

use std::collections::BTreeMap;
use std::path::Path;

use super::application::{Application, DATABASE_NAMES, REDIS_NAMES};
use super::call::{Call, Role};
use super::data::Data;
use super::file::RaceFile;
use super::habits::Habits;
use super::http::{Caller, placeholders};
use super::proxy::{Instance, Proxy};
use super::schedule::{Lineup, Member, Stage};
use super::stores::{Stores, Urls};
use crate::base::Error;
use crate::base::text::printable;
use crate::check::Progress;

/// Data, and the callers whose calls of `before` have led to them.
#[derive(Clone, Default)]
pub(super) struct Scene {
    pub data: Data,
    callers: BTreeMap<Member, Caller>,
}

/// The fields are dropped in their order: the application is gone before its database.
pub(super) struct Harness<'a> {
    pub application: Application,
    pub proxy: Proxy,
    pub stores: Stores,
    pub file: &'a RaceFile,
    pub progress: &'a Progress,
    pub habits: Habits,
    /// The data after the set-up.
    pub origin: Data,
    /// The same, after the calls of `before` that have been needed so far.
    scene: Scene,
    /// For each invariant, whether it has been true in any run.
    pub has_been_true: Vec<bool>,
}

impl Scene {
    pub fn of(data: Data) -> Scene {
        Scene {
            data,
            callers: BTreeMap::new(),
        }
    }
}

impl<'a> Harness<'a> {
    pub fn start(
        file: &'a RaceFile,
        command: &[String],
        urls: &Urls,
        log: &Path,
        progress: &'a Progress,
    ) -> Result<Harness<'a>, Error> {
        let texts = || command.iter().chain(file.env.values());
        let names = Vec::from_iter(texts().flat_map(|text| placeholders(text)));
        let uses = |any: &[&str]| names.iter().any(|name| any.contains(name));
        if command.is_empty() {
            return Err(Error::new(
                "give the application's command after --, as `-- java -jar shop.jar`",
            ));
        } else if !uses(&["port"]) {
            return Err(Error::new(
                "the application is not told its port. Use {port} in `env` or in its command",
            ));
        } else if !uses(&DATABASE_NAMES) && !uses(&REDIS_NAMES) {
            return Err(Error::new(
                "the application is not told where its servers are, and would use its usual ones. Use {database_url}, \
                 {jdbc_url}, {db_port} or {redis_url} in `env` or in its command",
            ));
        }
        let stores = Stores::open(
            uses(&DATABASE_NAMES).then_some(file.database),
            uses(&REDIS_NAMES),
            urls,
        )?;
        let proxy = Proxy::start().map_err(Error::new)?;
        let mut harness = Harness {
            application: Application::new(file, command, &stores, &proxy, log)?,
            habits: Habits::default(),
            origin: Data::default(),
            scene: Scene::default(),
            has_been_true: vec![false; file.invariants.len()],
            proxy,
            stores,
            file,
            progress,
        };
        for (name, script) in &file.includes {
            harness.set_up(script).map_err(|error| error.after(name))?;
        }
        harness
            .stores
            .database
            .iter_mut()
            .try_for_each(|database| database.end_set_up())?;
        for instance in harness.application.instances() {
            harness.start_instance(instance)?;
        }
        for script in &file.setup {
            harness
                .set_up(script)
                .map_err(|error| file.error_at(script, error))?;
        }
        for words in file.redis_setup.iter().filter(|words| !words.is_empty()) {
            if let Some(redis) = &mut harness.stores.redis {
                let sent = redis.ask::<()>(0, redis::cmd(&words[0]).arg(&words[1..]));
                sent.map_err(|error| Error::new(error).after(printable(&words.join(" "))))?;
            }
        }
        harness.origin = harness.stores.survey()?;
        harness.proxy.hub.lock().catalog = harness.stores.catalog.clone();
        harness.scene = Scene::of(harness.origin.clone());
        Ok(harness)
    }

    fn set_up(&mut self, script: &str) -> Result<(), Error> {
        for statement in self.file.database.split(script) {
            self.go_on()?;
            let database = self
                .stores
                .database
                .as_mut()
                .ok_or(Error::new("the application is given no database"))?;
            let head = || printable(&String::from_iter(statement.chars().take(60)));
            database
                .set_up(statement)
                .map_err(|error| Error::new(error).after(head()))?;
        }
        Ok(())
    }

    fn start_instance(&mut self, instance: Instance) -> Result<(), Error> {
        let started = self.application.start(instance, self.progress);
        started.map_err(|error| Error::new(format!("{}{error}", self.complaint())))
    }

    /// Why the proxy last refused a connection, as the start of a message.
    pub fn complaint(&self) -> String {
        let complaint = self.proxy.hub.lock().complaint.clone();
        complaint.map_or(String::new(), |why| {
            format!("a connection of the application's was closed: {why}. Then ")
        })
    }

    /// Whether any request has been seen to write what a call may read.
    pub fn is_written(&self, read: &Call) -> bool {
        let (mut calls, mut tables) = (self.habits.all_calls(), self.stores.catalog.tables.iter());
        calls.any(|own| own.role == Role::Write && (own.overlaps(read) || read.names.is_empty()))
            || tables.any(|table| table.is_indirect && read.names.contains(&table.name))
    }

    pub fn go_on(&self) -> Result<(), Error> {
        match self.progress.is_stopped() {
            true => Err(Error::new("interrupted")),
            false => Ok(()),
        }
    }

    /// Starts the instances that have died. What they do to the data as they start is undone.
    pub fn revive(&mut self) -> Result<(), Error> {
        for instance in self.application.instances() {
            if !self.application.is_up(instance) {
                self.proxy.hub.lock().cut_all_of(instance);
                let data = self.read()?;
                self.proxy.hub.lock().open();
                self.start_instance(instance)?;
                self.proxy.hub.lock().hold();
                self.stores.survey()?;
                self.stores.write(&data)?;
            }
        }
        Ok(())
    }

    pub fn read(&mut self) -> Result<Data, Error> {
        let written = std::mem::take(&mut self.proxy.hub.lock().written);
        self.stores.read(&written)
    }

    pub fn write(&mut self, data: &Data) -> Result<(), Error> {
        self.read()?;
        self.stores.write(data)
    }

    /// The caller of a request. If it is new to the scene, it makes its calls of `before` there.
    pub fn caller(&mut self, scene: &mut Scene, member: Member) -> Result<Caller, Error> {
        let kind = &self.file.kinds[member.kind];
        let is_drawn = kind.uses(false, |name| kind.draws[0].contains_key(name));
        let key = Member {
            draw: if is_drawn { member.draw } else { 0 },
            ..member
        };
        let mut caller = scene.callers.get(&key).cloned().unwrap_or_default();
        caller.values.extend(kind.draws[member.draw].clone());
        caller.values.insert("n".to_owned(), member.n.into());
        if kind.before.is_empty() || scene.callers.contains_key(&key) {
            return Ok(caller);
        }
        self.revive()?;
        self.write(&scene.data)?;
        self.proxy.hub.lock().open();
        for http in &kind.before {
            self.go_on()?;
            let outgoing = caller.prepare(http)?;
            let response = outgoing.send(
                self.application.address(Instance(0)),
                Some(self.file.timeout),
            );
            let learnt = match response.status {
                Some(..400) => caller.learn(http, &response),
                _ => Err(format!("it {response}")),
            };
            learnt.map_err(|why| {
                let (name, n, complaint) = (&kind.name, member.n, self.complaint());
                let call = printable(&format!(
                    "{} {}, before {name} {n}, goes wrong: {why}",
                    outgoing.method, outgoing.path
                ));
                Error::new(format!("{complaint}{call}. {}", self.application.output()))
            })?;
        }
        self.await_quiet();
        scene.data = self.read()?;
        scene.callers.insert(key, caller.clone());
        Ok(caller)
    }

    /// Lets work that goes on after a response come to its end.
    pub fn await_quiet(&self) {
        const POLLS_MAX: usize = 200;
        let mut calls = None;
        for _ in 0..POLLS_MAX {
            let hub = self.proxy.hub.lock();
            if calls.replace(hub.calls) == Some(hub.calls) && !hub.is_at_work() {
                return;
            }
            drop(hub);
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }

    /// Makes racers ready in a scene, or else in the one that all share.
    pub fn stage(&mut self, scene: Option<&mut Scene>, racers: &[Member]) -> Result<Stage, Error> {
        let mut shared = std::mem::take(&mut self.scene);
        let scene = scene.unwrap_or(&mut shared);
        let callers: Result<Vec<_>, _> = racers
            .iter()
            .map(|member| self.caller(scene, *member))
            .collect();
        let data = scene.data.clone();
        self.scene = shared;
        let lineup = Lineup {
            racers: racers.to_vec(),
            ..Default::default()
        };
        Ok(Stage {
            lineup,
            data,
            callers: callers?,
            outcomes: Vec::new(),
            excused: Vec::new(),
        })
    }
}

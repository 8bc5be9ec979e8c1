//! Turns a [`Design`] into something that can run, and refuses what would be silently ignored.

use std::collections::BTreeSet;
use std::sync::Arc;

use locklab_models::clients::Isolation;
use locklab_models::flow::Defect;
use locklab_models::nearest::suggest;
use locklab_models::settings::{self, Settings, Size, Values};
use locklab_models::{Blueprint, Plan, PlanError};
use locklab_properties::{
    DESCRIPTIONS, Finding, Monitor, Needs, ONE_AT_A_TIME, Property, Role, properties_of,
};
use locklab_sim::{Arrivals, Choices, Faults, Observer, Schedule, Variant};

use crate::base::Error;
use crate::base::text::listed;
use crate::design::catalogue::{LOCKS, WORKLOADS};
use crate::design::scenario::{self, Access, Outline, ScenarioFile, Site, Starts};
use crate::design::{Design, Engine, Simulator, Strategy, Target};

pub(crate) const EXCLUSION: &str = "mutual-exclusion";

/// In a scenario file these decide the verdict if they need no fault, unless the file tolerates them.
const FAILURES_OF_A_FILE: [&str; 2] = ["no-deadlock", "no-pool-timeout"];

/// A design, ready to run: for driving the kernel yourself.
pub struct Built {
    /// The system that each run starts from.
    pub blueprint: Blueprint,
    /// The properties that apply to it.
    pub properties: Vec<Property>,
    /// For each property, whether it decides the verdict.
    pub(crate) decides: Vec<bool>,
    /// The faults that were asked for by name. Each must strike for anything to count as held.
    pub(crate) named_faults: Faults,
    /// Every setting in use, defaults included.
    pub settings: Values,
    /// The names of all settings that the design takes.
    pub(crate) consulted: Vec<String>,
    pub(crate) sizes: Vec<(String, Size, u32)>,
    /// Empty for a workload that is written in Rust.
    pub(crate) outline: Outline,
    pub(crate) file: Option<Arc<ScenarioFile>>,
    /// The faults that would apply, and that its file tolerates. They do not strike.
    pub(crate) tolerated_faults: Faults,
}

impl Built {
    /// An observer that judges one run by all the properties.
    pub fn monitor(&self) -> Monitor<'_> {
        // Naming one property must not end a run sooner, or a failing seed would not fail again.
        let pairs = self.properties.iter().zip(&self.decides);
        let wanted = pairs.map(|(property, decides)| *decides || property.role == Role::Deciding);
        Monitor::new(&self.blueprint, &self.properties).finishing_for(&wanted.collect::<Vec<_>>())
    }

    /// The database with the levels of its transactions, as `MySQL 8.4 at repeatable read`.
    pub(crate) fn database(&self) -> Option<String> {
        let is_sql = |site: &Site| matches!(site.access, Access::ReadsSql | Access::WritesSql);
        if !self.blueprint.uses_sql || self.outline.uses_redis() && !self.outline.has(is_sql) {
            return None;
        }
        let dialect = self.blueprint.database.mysql.dialect();
        let own = Isolation::default_of(dialect);
        let begins = (self.outline.sites.iter()).filter(|site| site.starts != Starts::Never);
        let mut levels = BTreeSet::from_iter(begins.map(|site| self.level(site.isolation).name()));
        if self.outline.sites.is_empty() {
            levels.insert(self.level(None).name());
        }
        // A statement that is in no transaction runs at the server's own level.
        let is_bare = self
            .outline
            .has(|site| is_sql(site) && site.transaction.is_none());
        let outside = match levels.is_empty() {
            true => own.name().to_owned(),
            false if is_bare && !levels.contains(own.name()) => {
                format!(", and at {} outside transactions", own.name())
            }
            false => String::new(),
        };
        let levels = (listed(levels) + &outside).replace('-', " ");
        Some(format!("{} at {levels}", dialect.release()))
    }

    /// The level of a transaction whose `begin` names this one.
    pub(crate) fn level(&self, named: Option<Isolation>) -> Isolation {
        let setting = |name: &str| Isolation::parse(self.settings.get(name)?).ok();
        let level = setting(settings::FORCE_ISOLATION.name).or(named);
        (level.or_else(|| setting(settings::ISOLATION.name))).unwrap_or(Isolation::default_of(
            self.blueprint.database.mysql.dialect(),
        ))
    }

    /// Whether what one run says of a property makes the verdict "violated".
    pub(crate) fn is_decided_by(&self, nth: usize, finding: &Finding) -> bool {
        let is_faultless = self.properties[nth].decides_without_faults && finding.struck.is_empty();
        finding.breach.is_some() && (self.decides[nth] || is_faultless)
    }

    /// Whether some properties compare orders, and none of those decides.
    pub(crate) fn has_orders_as_hazards(&self) -> bool {
        let pairs = self.properties.iter().zip(&self.decides);
        let of_orders = pairs.filter(|(property, _)| property.compares_orders());
        of_orders.map(|(_, decides)| *decides).max() == Some(false)
    }

    /// Runs the requests one after another, with no fault.
    pub(crate) fn run_one_by_one(&self, observer: &mut dyn Observer) {
        self.run_all_but(0, &mut Choices::seeded(0), observer);
    }

    /// As [`Built::run_one_by_one`], without so many of the last requests.
    pub(crate) fn run_all_but(
        &self,
        left_out: u32,
        choices: &mut Choices,
        observer: &mut dyn Observer,
    ) {
        let calm = Variant::new(&self.blueprint, |setup| {
            (setup.arrivals, setup.faults) = (Arrivals::OneByOne, Faults::NONE);
            setup.requests -= left_out;
        });
        locklab_sim::run(&calm, Schedule::Timed, choices, observer);
    }

    /// Drops the properties for which `keep` is false, given each and whether it decides.
    pub fn retain(&mut self, keep: impl Fn(&Property, bool) -> bool) {
        let pairs = self.properties.drain(..).zip(self.decides.drain(..));
        (self.properties, self.decides) = pairs
            .filter(|(property, decides)| keep(property, *decides))
            .unzip();
        Property::ask_for_notes(&self.properties, &mut self.blueprint.setup);
    }
}

/// The deciding properties that say what a file's locks are for, even under faults.
pub(crate) fn guarantees<'p>(file: &ScenarioFile, properties: &'p [Property]) -> Vec<&'p str> {
    let deciding = properties.iter().filter(|own| own.role == Role::Deciding);
    deciding
        .map(|own| own.name.as_str())
        .filter(|name| {
            *name == ONE_AT_A_TIME || file.invariants_under_faults().any(|own| own == *name)
        })
        .collect()
}

/// Makes hazards of what the file tolerates, and of two holders under a fault if it says what its locks are for.
fn weigh_for_a_file(file: &ScenarioFile, properties: &mut [Property]) {
    for property in properties
        .iter_mut()
        .filter(|own| file.tolerates(&own.name))
    {
        property.role = Role::Hazard;
    }
    let has_guarantees = !guarantees(file, properties).is_empty();
    for property in properties
        .iter_mut()
        .filter(|own| !file.tolerates(&own.name))
    {
        let is_a_means =
            has_guarantees && property.name == EXCLUSION && property.role == Role::Deciding;
        if is_a_means || FAILURES_OF_A_FILE.contains(&&*property.name) {
            (property.role, property.decides_without_faults) = (Role::Hazard, true);
        }
    }
}

impl Design {
    /// Checks all names and values, and runs the set-up SQL.
    pub fn build(&self) -> Result<Built, Error> {
        self.build_for(&Simulator)
    }

    pub(crate) fn build_for(&self, engine: &dyn Engine) -> Result<Built, Error> {
        let asked = self.faults.clone()?;
        if let Some(kind) = asked.and_then(|asked| asked.difference(engine.faults()).iter().next())
        {
            let (name, own) = (engine.name(), engine.faults());
            return Err(Error::new(format!(
                "the {name} engine cannot inject the fault {kind}. It has: {own}"
            )));
        }
        let mut built = self.assemble(asked.unwrap_or(engine.faults()))?;
        engine.admit(&built.blueprint)?;
        built.named_faults = asked.unwrap_or_default();
        if let (None, Some(file)) = (asked, self.file()) {
            let faults = &mut built.blueprint.setup.faults;
            built.tolerated_faults = faults.intersection(file.tolerated_faults());
            *faults = faults.difference(built.tolerated_faults);
        }
        if let Some(kind) = built
            .named_faults
            .difference(built.blueprint.setup.faults)
            .iter()
            .next()
        {
            return Err(Error::new(format!(
                "the fault {kind} does not apply to {}: it has no server that can suffer it",
                self.title()
            )));
        }
        if let Some(key) = self.given.keys().find(|key| !built.consulted.contains(key)) {
            return Err(self.unused_setting(key, &built));
        }
        for name in &self.named {
            match built
                .properties
                .iter()
                .find(|property| property.name == *name)
            {
                Some(property) if engine.can_judge(property) => {}
                Some(_) => {
                    return Err(Error::new(format!(
                        "the {} engine cannot judge {name}",
                        engine.name()
                    )));
                }
                None => return Err(self.missing_property(name, &built)),
            }
        }
        let is_beyond =
            |property: &&Property| property.needs == Needs::Rest && !engine.can_judge(property);
        if let Some(property) = built
            .properties
            .iter()
            .find(is_beyond)
            .filter(|_| self.named.is_empty())
        {
            return Err(Error::new(format!(
                "the {} engine cannot judge {}, which is `at_rest`. Name the others with --property",
                engine.name(),
                property.name
            )));
        }
        built.retain(|property, _| engine.can_judge(property));
        Ok(built)
    }

    pub(super) fn settings(&self) -> Settings {
        Settings::new(
            self.defaults
                .clone()
                .into_iter()
                .chain(self.given.clone())
                .collect(),
        )
    }

    /// Builds without asking whether all that was given is used.
    pub(crate) fn assemble(&self, faults: Faults) -> Result<Built, Error> {
        let settings = self.settings();
        let (mut blueprint, outline) = self.blueprint(&settings, faults)?;
        blueprint.setup.max_faults = self.max_faults;
        if let Some(Strategy::Custom(..)) = self.strategy {
            // The flow's text does not show whether that lock reads the clock.
            blueprint.setup.reads_clock = blueprint.setup.reads_clock.filter(|reads| *reads);
            (
                blueprint.setup.has_opaque_code,
                blueprint.setup.requests_give_up,
            ) = (true, false);
        }
        // A checker of the user's own may tell requests apart.
        blueprint.setup.are_interchangeable &= self.checkers.is_empty();
        let mut properties = self.checkers.clone();
        properties.extend(properties_of(&blueprint)?);
        for property in self.properties_of_orders(&blueprint, &outline) {
            let place = if property.role == Role::Deciding {
                0
            } else {
                properties.len()
            };
            properties.insert(place, property);
        }
        let file = match &self.target {
            Ok(Target::File(file)) => Some(file.clone()),
            _ => None,
        };
        if let Some(file) = file.as_ref().filter(|_| self.named.is_empty()) {
            weigh_for_a_file(file, &mut properties);
        }
        for property in &mut properties {
            property.needs_proof_of_risk &= !self.needs_no_risk;
        }
        Property::ask_for_notes(&properties, &mut blueprint.setup);
        let decides = |property: &Property| {
            self.named.contains(&property.name)
                || self.named.is_empty() && property.role == Role::Deciding
        };
        Ok(Built {
            decides: properties.iter().map(decides).collect(),
            blueprint,
            properties,
            named_faults: Faults::NONE,
            settings: settings.in_effect(),
            consulted: settings.consulted(),
            sizes: settings.sizes(),
            outline,
            file,
            tolerated_faults: Faults::NONE,
        })
    }

    /// Under those of `faults` that can strike it, and without the settings that it would ignore.
    pub(crate) fn only_what_applies(&self, faults: Faults) -> Result<Design, Error> {
        let built = self.assemble(faults)?;
        let mut design = self.clone();
        design.given.retain(|key, _| built.consulted.contains(key));
        design.faults = Ok(Some(built.blueprint.setup.faults));
        Ok(design)
    }

    /// What is known of its steps.
    #[cfg(feature = "html")]
    pub(crate) fn outline(&self) -> Result<Outline, Error> {
        Ok(self.blueprint(&self.settings(), Faults::ALL)?.1)
    }

    /// The strategy's lock. A workload's own strategies have none.
    fn lock_of_the_strategy(
        &self,
        target: &Target,
        settings: &Settings,
    ) -> Result<scenario::Strategy, Error> {
        let name = self.strategy_name().unwrap_or("none");
        match (
            &self.strategy,
            target,
            LOCKS.iter().find(|lock| lock.name == name),
        ) {
            (Some(Strategy::Custom(_, lock)), ..) => Ok(Some(lock.clone())),
            (_, _, Some(entry)) => Ok((entry.make)(settings).map_err(PlanError::from)?),
            (_, Target::Catalogue(entry), None)
                if entry.strategies().any(|known| known == name) =>
            {
                Ok(None)
            }
            _ => Err(self.wrong_strategy(name, target)),
        }
    }

    pub(super) fn blueprint(
        &self,
        settings: &Settings,
        faults: Faults,
    ) -> Result<(Blueprint, Outline), Error> {
        let (target, name) = (self.target.clone()?, self.strategy_name().unwrap_or("none"));
        let lock = self.lock_of_the_strategy(&target, settings)?;
        let (mut plan, mut outline) = (Plan::new(settings, lock.clone())?, Outline::default());
        if self.is_unprotected {
            plan.unprotect();
        }
        if self.keeps_error_handling {
            plan.keep_error_handling();
        }
        let workload = match &target {
            Target::Catalogue(entry) => {
                let workload;
                (workload, outline) = entry.plan(&mut plan, name, lock)?;
                workload
            }
            Target::File(file) => {
                let flow;
                (flow, outline) =
                    file.plan(&mut plan, self.strategy.as_ref().map(|_| lock), &self.spare)?;
                Box::new(Arc::new(flow))
            }
            Target::Custom(planner) => {
                let workload = planner(&mut plan)?;
                if lock.is_some() && !plan.uses_the_strategys_lock() {
                    return Err(Error::new(format!(
                        "{} takes no strategy, and would ignore {name}",
                        self.name
                    )));
                }
                workload
            }
        };
        let mut blueprint = plan.finish(workload, faults)?;
        blueprint.setup.stop = self.stop.clone();
        Ok((blueprint, outline))
    }

    /// A design of the catalogue as the text of a scenario file, to start one's own from.
    ///
    /// ```
    /// let text = locklab::Design::new("first-come").strategy("redisson").to_scenario()?;
    /// assert!(text.contains(r#"lock = "redisson""#));
    /// # Ok::<(), locklab::Error>(())
    /// ```
    pub fn to_scenario(&self) -> Result<String, Error> {
        self.build()?;
        let target = self.target.clone()?;
        let (Target::Catalogue(entry), None | Some(Strategy::Named(_))) = (&target, &self.strategy)
        else {
            return Err(Error::new(
                "only a workload and a strategy of the catalogue can be written as a file",
            ));
        };
        let settings = Settings::new(self.given.clone());
        let lock = self.lock_of_the_strategy(&target, &settings)?;
        entry.to_toml(&settings, self.strategy_name().unwrap_or("none"), lock)
    }

    /// A mistake that a run has shown, pointed at its line if it has one.
    pub(crate) fn error_of(&self, defect: &Defect) -> Error {
        match &self.target {
            Ok(Target::File(file)) => file.error(defect.bytes.clone(), &defect.message),
            _ => Error::new(&defect.message),
        }
    }

    /// As `first-come with redisson`.
    pub(crate) fn title(&self) -> String {
        match self.strategy_name() {
            Some(strategy) => format!("{} with {strategy}", self.name),
            None => self.name.clone(),
        }
    }

    fn wrong_strategy(&self, name: &str, target: &Target) -> Error {
        let valid: Vec<&str> = match target {
            Target::Catalogue(entry) => entry.strategies_on(self.database()).collect(),
            Target::File(_) | Target::Custom(_) => self.locks().collect(),
        };
        let complaint = match WORKLOADS
            .iter()
            .any(|entry| entry.strategies().any(|known| known == name))
        {
            true => Error::new(format!(
                "the strategy {name} does not go with this workload."
            )),
            false => Error::unknown("strategy", name, valid.iter().copied()),
        };
        Error::new(format!(
            "{complaint}\n{} takes: {}",
            self.name,
            valid.join(", ")
        ))
    }

    fn unused_setting(&self, key: &str, built: &Built) -> Error {
        let taken = built.consulted.iter().map(String::as_str);
        let known = settings::ALL.iter().map(|(name, _)| *name);
        if !known.clone().any(|name| name == key) {
            return Error::unknown("setting", key, taken.chain(known));
        }
        let why = match key {
            "pause" => " without the fault pause",
            "drift" => " without the fault clock-drift",
            "skew" => " without the fault clock-skew",
            _ => "",
        };
        let taken = built.consulted.join(", ");
        Error::new(format!(
            "{} would ignore the setting {key}{why}.\nIt takes: {taken}",
            self.title()
        ))
    }

    fn missing_property(&self, name: &str, built: &Built) -> Error {
        let own: Vec<&str> = built
            .properties
            .iter()
            .map(|property| property.name.as_str())
            .collect();
        let complaint = match DESCRIPTIONS.iter().any(|(known, ..)| *known == name) {
            true => format!("the property {name} does not apply to {}.", self.title()),
            false => format!(
                "there is no property {name:?}.{}",
                suggest(name, own.iter().copied())
            ),
        };
        Error::new(format!("{complaint}\nThese apply: {}", own.join(", ")))
    }
}

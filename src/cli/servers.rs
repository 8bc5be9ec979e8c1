//! `--mysql`, `--postgresql` and `--redis`, and what `--engine live` does with them.

use clap::{Args, ValueEnum};

use crate::base::Error;
use crate::check::{Counterexample, Replay};
use crate::design::Engine;
use crate::live::script::{Case, Line};
use crate::live::{Kind, Live};

#[derive(Args)]
pub(super) struct ServerOptions {
    /// The MySQL for `race` and --engine live: mysql://USER:PASSWORD@HOST:PORT [env: LOCKLAB_MYSQL]
    #[arg(long, value_name = "URL")]
    mysql: Option<String>,
    /// The PostgreSQL for `race` and --engine live: postgresql://USER:PASSWORD@HOST:PORT/DATABASE [env: LOCKLAB_POSTGRESQL]
    #[arg(long, value_name = "URL")]
    postgresql: Option<String>,
    /// The Redis for `race` and --engine live: redis://[USER:PASSWORD@]HOST:PORT[/DB] [env: LOCKLAB_REDIS]
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

impl ServerOptions {
    /// Whoever names a server must not take the models' answer for that server's.
    pub fn refuse_if_named(&self) -> Result<(), Error> {
        match self.named().next().is_some() {
            true => Err(Error::new(
                "--postgresql, --mysql and --redis need --engine live",
            )),
            false => Ok(()),
        }
    }

    /// Those that an option names.
    pub fn named(&self) -> impl Iterator<Item = (Kind, &str)> {
        let all = [
            (Kind::Mysql, &self.mysql),
            (Kind::Postgresql, &self.postgresql),
            (Kind::Redis, &self.redis),
        ];
        all.into_iter()
            .filter_map(|(kind, url)| Some((kind, url.as_deref()?)))
    }

    fn live(&self) -> Result<Live, Error> {
        let url = |given: &Option<String>, variable| {
            given
                .clone()
                .or_else(|| std::env::var(variable).ok().filter(|url| !url.is_empty()))
        };
        let (mysql, redis) = (
            url(&self.mysql, "LOCKLAB_MYSQL"),
            url(&self.redis, "LOCKLAB_REDIS"),
        );
        let mut live = Live::new(mysql.as_deref(), redis.as_deref())?;
        if let Some(url) = url(&self.postgresql, "LOCKLAB_POSTGRESQL") {
            live = live.with_postgresql(&url)?;
        }
        Ok(live.stopped_by(super::output::interruptible()))
    }

    pub fn engine(&self) -> Result<Box<dyn Engine>, Error> {
        Ok(Box::new(self.live()?))
    }

    fn play(&self, case: &Case) -> Result<Vec<Line>, Error> {
        Ok(self.live()?.play(case)?)
    }

    fn replay(&self, saved: &Counterexample) -> Result<Replay, Error> {
        self.live()?.replay(saved, &saved.design())
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Place {
    /// locklab's models
    Sim,
    /// Real MySQL, PostgreSQL and Redis servers
    Live,
}

/// Where given steps are played.
#[derive(Args)]
pub(super) struct Venue {
    /// What answers the steps
    #[arg(long, value_enum, default_value_t = Place::Sim)]
    engine: Place,
    #[command(flatten)]
    pub servers: ServerOptions,
}

impl Venue {
    pub fn name(&self) -> &'static str {
        match self.engine {
            Place::Sim => "the models",
            Place::Live => "the real servers",
        }
    }

    pub fn play(&self, case: &Case) -> Result<Vec<Line>, Error> {
        match self.engine {
            Place::Sim => self
                .servers
                .refuse_if_named()
                .and_then(|()| case.play().map_err(Error::new)),
            Place::Live => self.servers.play(case),
        }
    }

    pub fn replay(&self, saved: &Counterexample) -> Result<Replay, Error> {
        match self.engine {
            Place::Sim => self.servers.refuse_if_named().map(|()| saved.replay()),
            Place::Live => self.servers.replay(saved),
        }
    }
}

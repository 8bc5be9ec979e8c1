//! The copies of the user's application: how they are told where their servers are, started and stopped.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use locklab_models::servers::database::Dialect;

use super::file::RaceFile;
use super::http::{self, fill};
use super::process::{Group, free_port, last_lines};
use super::proxy::{Instance, Proxy};
use super::stores::Stores;
use crate::base::Error;
use crate::check::Progress;

pub(super) const DATABASE_NAMES: [&str; 7] = [
    "database_url",
    "jdbc_url",
    "db_host",
    "db_port",
    "db_name",
    "db_user",
    "db_password",
];
pub(super) const REDIS_NAMES: [&str; 3] = ["redis_url", "redis_host", "redis_port"];

const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

struct Copy {
    /// The values of the placeholders, but for its port.
    names: BTreeMap<&'static str, String>,
    process: Option<Group>,
    address: SocketAddr,
}

pub(super) struct Application {
    command: Vec<String>,
    env: BTreeMap<String, String>,
    pub ready: Option<String>,
    startup: Duration,
    copies: Vec<Copy>,
    log: PathBuf,
    password: String,
}

impl Application {
    /// Opens the proxy's ports. Nothing runs yet.
    pub fn new(
        file: &RaceFile,
        command: &[String],
        stores: &Stores,
        proxy: &Proxy,
        log: &Path,
    ) -> Result<Application, Error> {
        let (name, password) = (&stores.account.name, &stores.account.password);
        let copy = |nth| {
            let (mut names, host) = (BTreeMap::new(), Ipv4Addr::LOCALHOST.to_string());
            if let Some(database) = &stores.database {
                let port = proxy.listen(&database.upstream(), Instance(nth))?;
                let scheme = file.database.name();
                let options = match file.database {
                    Dialect::Mysql => "&allowPublicKeyRetrieval=true",
                    Dialect::Postgresql => "",
                };
                names.extend(DATABASE_NAMES.into_iter().zip([
                    format!("{scheme}://{name}:{password}@{host}:{port}/{name}"),
                    format!("jdbc:{scheme}://{host}:{port}/{name}?user={name}&password={password}{options}"),
                    host.clone(),
                    port.to_string(),
                    name.clone(),
                    name.clone(),
                    password.clone(),
                ]));
            }
            if let Some(redis) = &stores.redis {
                let port = proxy.listen(&redis.upstream(), Instance(nth))?;
                names.extend(REDIS_NAMES.into_iter().zip([
                    format!("redis://{host}:{port}"),
                    host,
                    port.to_string(),
                ]));
            }
            Ok(Copy {
                names,
                process: None,
                address: SocketAddr::new(LOOPBACK[0], 0),
            })
        };
        Ok(Application {
            command: command.to_vec(),
            env: file.env.clone(),
            ready: file.ready.clone(),
            startup: file.startup,
            copies: (0..file.instances)
                .map(copy)
                .collect::<std::io::Result<_>>()
                .map_err(Error::new)?,
            log: log.to_owned(),
            password: password.clone(),
        })
    }

    pub fn instances(&self) -> impl Iterator<Item = Instance> + use<> {
        (0..self.copies.len()).map(Instance)
    }

    pub fn address(&self, instance: Instance) -> SocketAddr {
        self.copies[instance.0].address
    }

    /// The end of what it has printed.
    pub fn output(&self) -> String {
        let lines = last_lines(&self.log).replace(&self.password, "***");
        match lines.is_empty() {
            true => "It has printed nothing.".to_owned(),
            false => format!(
                "Its output ends so, and is kept in {}:\n{lines}",
                self.log.display()
            ),
        }
    }

    /// Starts an instance that does not run, and waits until it is ready.
    pub fn start(&mut self, instance: Instance, progress: &Progress) -> Result<(), Error> {
        let (port, copy) = (free_port()?, &mut self.copies[instance.0]);
        let filled = |text: &String| {
            fill(text, &mut |name| match name {
                "port" => Some(port.to_string()),
                name => copy
                    .names
                    .get(name)
                    .cloned()
                    .or_else(|| http::from_the_environment(name)),
            })
        };
        let words = Vec::from_iter(self.command.iter().map(filled));
        let mut command = Command::new(&words[0]);
        let is_ours = |name: &std::ffi::OsString| name.to_string_lossy().starts_with("LOCKLAB_");
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_ours(name)) {
            command.env_remove(name);
        }
        command
            .args(&words[1..])
            .envs(self.env.iter().map(|(name, value)| (name, filled(value))));
        let started = Group::start(&mut command, &self.log);
        let mut process = started
            .map_err(|cause| Error::new(format!("cannot start {}: {cause}", self.command[0])))?;

        let (start, mut last) = (Instant::now(), "nothing listens on its port".to_owned());
        loop {
            let mut addresses = LOOPBACK.map(|ip| SocketAddr::new(ip, port)).into_iter();
            if let Some(address) = addresses.find(|address| TcpStream::connect(address).is_ok()) {
                let answer = self
                    .ready
                    .as_ref()
                    .map(|path| (path, http::get(address, path, Duration::from_secs(10))));
                match answer {
                    Some((path, answer)) if answer.status.is_none_or(|status| status >= 400) => {
                        last = format!("{path} {answer}");
                    }
                    _ => {
                        (copy.process, copy.address) = (Some(process), address);
                        return Ok(());
                    }
                }
            }
            let why = if progress.is_stopped() {
                return Err(Error::new("interrupted"));
            } else if process.has_ended() {
                "the application ended before it was ready".to_owned()
            } else if start.elapsed() > self.startup {
                format!(
                    "the application is not ready after {}: {last}",
                    humantime::format_duration(self.startup)
                )
            } else {
                std::thread::sleep(Duration::from_millis(30));
                continue;
            };
            return Err(Error::new(format!("{why}. {}", self.output())));
        }
    }

    pub fn kill(&mut self, instance: Instance) {
        self.copies[instance.0].process = None;
    }

    pub fn is_up(&mut self, instance: Instance) -> bool {
        (self.copies[instance.0].process.as_mut()).is_some_and(|process| !process.has_ended())
    }

    pub fn is_at_work(&self) -> bool {
        self.copies
            .iter()
            .flat_map(|copy| &copy.process)
            .any(Group::is_at_work)
    }
}

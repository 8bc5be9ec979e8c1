//! A server that is started from `PATH`, on loopback and in a temporary folder.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::base::Error;
use crate::live::Kind;
use crate::race::process::{Group, free_port, last_lines};

const STARTUP: Duration = Duration::from_secs(120);

pub(super) struct LocalServer {
    pub url: String,
    /// First, so that it is gone before its folder.
    _process: Group,
    _folder: TempDir,
}

/// PostgreSQL will not run as root, so root gives it and its folder to `nobody`.
#[cfg(unix)]
fn leave_root(folder: &Path, commands: &mut [Command]) -> std::io::Result<()> {
    use std::os::unix::process::CommandExt;
    const NOBODY: u32 = 65534;
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(folder, Some(NOBODY), None)?;
        for command in commands {
            command.uid(NOBODY).gid(NOBODY);
        }
    }
    Ok(())
}

#[cfg(not(unix))]
fn leave_root(_: &Path, _: &mut [Command]) -> std::io::Result<()> {
    Ok(())
}

impl LocalServer {
    pub fn start(kind: Kind, password: &str) -> Result<LocalServer, Error> {
        let (folder, port) = (tempfile::tempdir().map_err(Error::new)?, free_port()?);
        let (data, login, log) = ["data", "login", "log"]
            .map(|name| folder.path().join(name))
            .into();
        let command = |program: &str, options: &str, paths: &[(&str, &Path)]| {
            let mut command = Command::new(program);
            command
                .current_dir(folder.path())
                .args(options.split_whitespace());
            command.args(
                paths
                    .iter()
                    .map(|(option, path)| format!("{option}{}", path.display())),
            );
            command
        };
        let (secret, mut commands, ready, url) = match kind {
            Kind::Mysql => {
                let common = "--no-defaults --user=root --innodb-flush-log-at-trx-commit=0 --sync-binlog=0 \
                    --innodb-doublewrite=OFF --innodb-flush-method=nosync";
                let serving = format!(
                    "{common} --bind-address=127.0.0.1 --port={port} --socket=mysql.sock --mysqlx=OFF \
                     --max-connections=1000 --log-bin-trust-function-creators"
                );
                let commands = vec![
                    command(
                        "mysqld",
                        &format!("{common} --initialize-insecure"),
                        &[("--datadir=", &data)],
                    ),
                    command(
                        "mysqld",
                        &serving,
                        &[("--datadir=", &data), ("--init-file=", &login)],
                    ),
                ];
                let secret = format!("ALTER USER root@localhost IDENTIFIED BY '{password}';");
                (
                    secret,
                    commands,
                    "ready for connections",
                    format!("mysql://root:{password}@127.0.0.1:{port}"),
                )
            }
            Kind::Postgresql => {
                let making =
                    "--username=postgres --auth=scram-sha-256 --locale=C --encoding=UTF8 --no-sync";
                let serving = format!(
                    "-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off -c max_connections=300"
                );
                let mut commands = vec![
                    command(
                        "initdb",
                        making,
                        &[("--pgdata=", &data), ("--pwfile=", &login)],
                    ),
                    command("postgres", &serving, &[("-D", &data)]),
                ];
                leave_root(folder.path(), &mut commands).map_err(Error::new)?;
                let url = format!("postgresql://postgres:{password}@127.0.0.1:{port}/postgres");
                (
                    password.to_owned(),
                    commands,
                    "ready to accept connections",
                    url,
                )
            }
            Kind::Redis => {
                let secret =
                    format!("requirepass {password}\nbind 127.0.0.1\nport {port}\nsave \"\"");
                let commands = vec![command("redis-server", "", &[("", &login)])];
                (
                    secret,
                    commands,
                    "Ready to accept connections",
                    format!("redis://:{password}@127.0.0.1:{port}"),
                )
            }
        };
        std::fs::write(&login, secret).map_err(Error::new)?;
        let failed =
            |why: &str| Error::new(format!("the {kind} from PATH {why}:\n{}", last_lines(&log)));
        let mut process: Option<Group> = None;
        for command in &mut commands {
            if process.take().is_some_and(|mut first| !first.succeeds()) {
                return Err(failed("could not make its data"));
            }
            let program = command.get_program().display().to_string();
            process = Some(Group::start(command, &log).map_err(|cause| match cause.kind() {
                ErrorKind::NotFound => Error::new(format!(
                    "{program} is not on PATH. Install {kind}, as with `{}`, or name a server: {}",
                    kind.how_to_install(),
                    kind.how_to_name()
                )),
                _ => Error::new(format!("cannot start {program}: {cause}")),
            })?);
        }
        let (mut process, start) = (process.expect("a server has a command"), Instant::now());
        while !last_lines(&log).contains(ready) {
            if process.has_ended() || start.elapsed() > STARTUP {
                return Err(failed("did not start"));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(LocalServer {
            url,
            _process: process,
            _folder: folder,
        })
    }
}

impl Kind {
    fn how_to_install(self) -> &'static str {
        match self {
            Kind::Mysql => "micromamba install -c conda-forge mysql-server=8.4",
            Kind::Postgresql => "micromamba install -c conda-forge postgresql",
            Kind::Redis => "apt install redis-server",
        }
    }
}

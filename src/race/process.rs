//! The processes that a race starts, each with all that it starts in turn.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::proxy::THREAD;
use crate::base::Error;
use crate::base::text::printable;

/// A process group. All of it is killed with this value.
pub(super) struct Group(Child);

pub(super) fn free_port() -> Result<u16, Error> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    Ok(listener
        .and_then(|own| own.local_addr())
        .map_err(Error::new)?
        .port())
}

/// The end of a log, indented.
pub(super) fn last_lines(log: &Path) -> String {
    const LINES: usize = 20;
    const LETTERS: usize = 240;
    let text = String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned();
    // The frames of a Java stack trace would crowd out its message.
    let lines = Vec::from_iter(text.lines().filter(|line| !line.starts_with("\tat ")));
    let last = lines[lines.len().saturating_sub(LINES)..].iter();
    let shown = last.map(|line| {
        format!(
            "  {}",
            printable(&String::from_iter(line.chars().take(LETTERS)))
        )
    });
    Vec::from_iter(shown).join("\n")
}

/// Whether a thread of this process, or of one that it has started, wants the CPU. Only Linux tells;
/// elsewhere, waiting goes by the clock alone.
fn is_running(process: &str, counts: &dyn Fn(&str) -> bool, with_children: bool) -> bool {
    let threads = fs::read_dir(format!("/proc/{process}/task"))
        .into_iter()
        .flatten();
    threads.flatten().any(|thread| {
        let read = |name| fs::read_to_string(thread.path().join(name)).unwrap_or_default();
        let stat = read("stat");
        let is_own = (stat.rsplit_once(") "))
            .is_some_and(|(name, state)| state.starts_with(['R', 'D']) && counts(name));
        is_own
            || with_children
                && read("children")
                    .split_whitespace()
                    .any(|child| is_running(child, counts, true))
    })
}

/// Whether the proxy or an HTTP call has work to do.
pub(super) fn is_traffic_under_way() -> bool {
    is_running("self", &|name| name.ends_with(THREAD), false)
}

impl Group {
    /// Its output is added to `log`.
    pub fn start(command: &mut Command, log: &Path) -> io::Result<Group> {
        let log = File::options().create(true).append(true).open(log)?;
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        command.spawn().map(Group)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Waits for its end.
    pub fn succeeds(&mut self) -> bool {
        self.0.wait().is_ok_and(|status| status.success())
    }

    /// A JVM's compilers work for seconds on end, and no request waits for them.
    pub fn is_at_work(&self) -> bool {
        is_running(
            &self.0.id().to_string(),
            &|name| !name.contains("CompilerThre"),
            true,
        )
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Each fails only if there is nothing left to end.
        #[cfg(unix)]
        let _ = rustix::process::kill_process_group(
            rustix::process::Pid::from_child(&self.0),
            rustix::process::Signal::KILL,
        );
        let _ = (self.0.kill(), self.0.wait());
    }
}

//! The user's own questions: does my flow hold, which strategy, which wait and lease?

mod bad_input;
mod compare;
mod scenario;
mod strategies;
mod tune;

use std::path::Path;

/// What a command printed, and its exit code.
struct Output {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Output {
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.stderr))
    }
}

fn locklab_in(folder: &Path, line: &str) -> Output {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_locklab"));
    let output = command.current_dir(folder).args(line.split_whitespace());
    let output = output.output().unwrap();
    Output {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn locklab(line: &str) -> Output {
    locklab_in(Path::new(env!("CARGO_MANIFEST_DIR")), line)
}

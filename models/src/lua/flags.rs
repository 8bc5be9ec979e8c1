//! The first line of a script, as in `#!lua flags=no-writes`.

use super::CompileError;

/// The others concern memory limits, replicas and clusters, which the model does not have.
const KNOWN: [&str; 5] = [
    "no-writes",
    "allow-oom",
    "allow-stale",
    "no-cluster",
    "allow-cross-slot-keys",
];

/// What a script says about its writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writes {
    /// It has no such line.
    Undeclared,
    Declared,
    Never,
}

/// Also returns the Lua text, whose lines keep their numbers.
pub(super) fn split(source: &[u8]) -> Result<(Writes, &[u8]), CompileError> {
    if !source.starts_with(b"#!") {
        return Ok((Writes::Undeclared, source));
    }
    let refuse = |message: String| Err(CompileError::Flags(message));
    let Some(end) = source.iter().position(|byte| *byte == b'\n') else {
        return refuse("Invalid script shebang".into());
    };
    let line = String::from_utf8_lossy(&source[..end]);
    let mut writes = Writes::Declared;
    for (nth, word) in line.split_whitespace().enumerate() {
        let flags = match (nth, word.strip_prefix("flags=")) {
            (0, _) if word == "#!lua" => continue,
            (0, _) => return refuse(format!("Unexpected engine in script shebang: {word}")),
            (_, None) => return refuse(format!("Unknown lua shebang option: {word}")),
            (_, Some("")) => continue,
            (_, Some(flags)) => flags,
        };
        for flag in flags.split(',') {
            if !KNOWN.contains(&flag) {
                return refuse(format!("Unexpected flag in script shebang: {flag}"));
            }
            if flag == "no-writes" {
                writes = Writes::Never;
            }
        }
    }
    Ok((writes, &source[end..]))
}

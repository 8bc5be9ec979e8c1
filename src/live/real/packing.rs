//! Turns a command into what is sent to a real Redis, so that it stays inside one prefix.

use std::collections::BTreeSet;

use locklab_models::lua::sha1_hex;
use locklab_models::servers::redis::{Command, Names, Word, known_commands};
use redis::Cmd;

/// Packs the commands of all connections into one prefix.
pub(super) struct Packer {
    prefix: String,
    prelude: String,
    /// The scripts sent so far: the SHA-1 of each, and that of its confined form. The server's own
    /// cache is shared with others, so it is never flushed; this is.
    scripts: BTreeSet<(String, String)>,
}

/// The SHA-1 of no script.
const NO_SCRIPT: &str = "0000000000000000000000000000000000000000";

impl Packer {
    pub fn new(prefix: &str) -> Packer {
        let places = known_commands().map(|(command, names)| {
            let place = match names {
                // Scripts cannot call the commands of the last two kinds.
                Names::None | Names::AllButLast | Names::Counted => "first = 2, last = 1",
                Names::First => "first = 2, last = 2",
                Names::All => "first = 2",
                Names::EveryOther => "first = 2, step = 2",
                Names::Second => "first = 3, last = 3",
                Names::FirstTwo => "first = 2, last = 3",
                Names::CountedFirst => "first = 3, count = 2",
                Names::TargetAndCounted => "first = 4, count = 3, target = 2",
                Names::Streams => "",
            };
            format!("{command} = {{{place}}}")
        });
        let places = places.collect::<Vec<_>>().join(", ");
        let lines = include_str!("confine.lua").lines();
        let code = lines.filter(|line| !line.starts_with("--"));
        let prelude: String = code.map(|line| format!("{} ", line.trim())).collect();
        Packer {
            prefix: prefix.into(),
            prelude: prelude.replace("PLACES", &places).replace("PREFIX", prefix),
            scripts: BTreeSet::new(),
        }
    }

    pub fn pack(&mut self, command: &Command) -> Cmd {
        let bytes = |word: &Word| word.with_bytes(<[u8]>::to_vec);
        let mut words: Vec<_> = command.words().iter().map(bytes).collect();
        let in_rust = command
            .script()
            .map(|(script, keys, _)| (script.lua(), keys));
        let in_lua = command
            .lua_script()
            .map(|(script, keys, _)| (script.source(), keys));
        if let Some((source, keys)) = in_rust.or(in_lua) {
            let head = [
                "EVAL".into(),
                self.confine(source.as_bytes()),
                keys.len().to_string().into(),
            ];
            words.splice(..0, head);
        } else {
            self.rewrite(command, &mut words);
        }
        let mut packed = Cmd::new();
        for word in &words {
            packed.arg(&word[..]);
        }
        packed
    }

    fn rewrite(&mut self, command: &Command, words: &mut Vec<Vec<u8>>) {
        let verb = |name| command.words()[1].is(name);
        match (command.name(), &mut words[1..]) {
            (Some("EVAL" | "EVAL_RO"), [source, ..]) => *source = self.cache(source),
            (Some("EVALSHA" | "EVALSHA_RO"), [sha, ..]) => *sha = self.confined_sha(sha),
            (Some("SCRIPT"), [_, source]) if verb("LOAD") => *source = self.cache(source),
            (Some("SCRIPT"), [_, shas @ ..]) if verb("EXISTS") => {
                for sha in shas {
                    *sha = self.confined_sha(sha);
                }
            }
            (Some("SCRIPT"), [_, ..]) if verb("FLUSH") => {
                self.scripts.clear();
                let says_ok = ["EVAL", "return redis.status_reply('OK')", "0"];
                *words = says_ok.map(Vec::from).into();
            }
            (Some("KEYS"), [pattern, ..]) => drop(pattern.splice(..0, self.prefix.bytes())),
            (Some("SCAN"), [_, options @ ..]) => {
                for option in options.chunks_exact_mut(2) {
                    if option[0].eq_ignore_ascii_case(b"MATCH") {
                        option[1].splice(..0, self.prefix.bytes());
                    }
                }
                // A later MATCH overrides this one.
                words.splice(2..2, ["MATCH".into(), format!("{}*", self.prefix).into()]);
            }
            _ => {
                for (at, word) in words.iter_mut().enumerate() {
                    if command.names_at(at) {
                        word.splice(..0, self.prefix.bytes());
                    }
                }
            }
        }
    }

    /// A line of flags must stay the first.
    fn confine(&self, source: &[u8]) -> Vec<u8> {
        let first_line = source.split_inclusive(|byte| *byte == b'\n').next();
        let flags = first_line
            .filter(|line| line.starts_with(b"#!"))
            .unwrap_or_default();
        [flags, self.prelude.as_bytes(), &source[flags.len()..]].concat()
    }

    fn cache(&mut self, source: &[u8]) -> Vec<u8> {
        let confined = self.confine(source);
        self.scripts.insert((sha1_hex(source), sha1_hex(&confined)));
        confined
    }

    /// A script that somebody else has loaded must not run, since it would leave the prefix.
    fn confined_sha(&self, sha: &[u8]) -> Vec<u8> {
        if sha.len() != NO_SCRIPT.len() {
            return sha.into();
        }
        let known = self
            .scripts
            .iter()
            .find(|(own, _)| own.as_bytes().eq_ignore_ascii_case(sha));
        known.map_or(NO_SCRIPT, |(_, confined)| confined).into()
    }

    /// A value in a reply, without the traces of packing.
    pub fn unpack<'a>(&'a self, value: &'a [u8]) -> &'a [u8] {
        match self
            .scripts
            .iter()
            .find(|(_, confined)| confined.as_bytes() == value)
        {
            Some((own, _)) => own.as_bytes(),
            None => value.strip_prefix(self.prefix.as_bytes()).unwrap_or(value),
        }
    }
}

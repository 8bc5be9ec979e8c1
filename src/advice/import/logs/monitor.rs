//! The output of Redis's MONITOR. What a script runs has the session `lua`.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::super::words::pattern;
use super::{Event, Flaw, Parser, Record, record};

static ENTRY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^\+?(\d{9,10})\.(\d{6}) \[(\d+) (\S+)\] ""#));
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r#""((?:[^"\\]|\\.)*)""#));

pub(super) fn is_own(line: &str) -> bool {
    ENTRY.is_match(line)
}

fn unescaped(word: &str) -> String {
    static ESCAPE: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
        regex::bytes::Regex::new(r"\\(x[0-9a-f]{2}|.)").expect("the pattern is valid")
    });
    let bytes =
        ESCAPE.replace_all(
            word.as_bytes(),
            |escape: &regex::bytes::Captures<'_>| match &escape[1] {
                b"n" => b"\n".to_vec(),
                b"r" => b"\r".to_vec(),
                b"t" => b"\t".to_vec(),
                [b'x', digits @ ..]
                    if let Ok(byte) = u8::from_str_radix(&String::from_utf8_lossy(digits), 16) =>
                {
                    vec![byte]
                }
                other => other.to_vec(),
            },
        );
    String::from_utf8_lossy(&bytes).into_owned()
}

#[derive(Default)]
pub(super) struct MonitorLog {
    first_database: Option<String>,
}

impl Parser for MonitorLog {
    fn line(&mut self, number: u64, text: &str, out: &mut Vec<Record>) -> Result<(), Flaw> {
        let Some(entry) = ENTRY.captures(text) else {
            return Ok(());
        };
        let time = format!("{}{}", &entry[1], &entry[2]).parse();
        let time = time.map_err(|_| Flaw(number, "this line's time is no number"))?;
        let words = WORD
            .captures_iter(text)
            .map(|word: Captures<'_>| unescaped(&word[1]));
        let mut words: Vec<_> = words.collect();
        let is_a_script =
            (words.first()).is_some_and(|name| name.to_uppercase().starts_with("EVAL"));
        // The model has one database, so the keys of any other get its number.
        if let Some(key) = words.get_mut(if is_a_script { 3 } else { 1 })
            && *self.first_database.get_or_insert(entry[3].to_owned()) != entry[3]
        {
            key.insert_str(0, &format!("db{}.", &entry[3]));
        }
        if !words.is_empty() {
            out.push(record(number, time, &entry[4], Event::Redis(words)));
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Vec<Record>) -> Result<(), Flaw> {
        Ok(())
    }
}

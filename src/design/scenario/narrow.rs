//! A file with only some of its kinds of request. Its text keeps every line at its number.

use std::ops::Range;

use super::ScenarioFile;
use super::includes::Beside;
use super::read::entries;
use crate::base::Error;

/// These may be about the kinds that are taken out, and are then refused.
const DEPENDENTS: [&str; 3] = ["consumer", "invariant", "settings"];

/// Makes a table a comment, and an entry of a list or a table blank.
fn take_out(text: &mut String, Range { start, mut end }: Range<usize>) {
    let without = if text[start..].starts_with("[[") {
        format!("# {}", text[start..end].replace('\n', "\n# "))
    } else {
        let rest = text[end..].trim_start().strip_prefix(',');
        end = rest.map_or(end, |rest| text.len() - rest.len());
        text[start..end].replace(|letter| !"\r\n".contains(letter), "")
    };
    text.replace_range(start..end, &without);
}

impl ScenarioFile {
    /// What `load` makes of its text without the other kinds, and without what needs those.
    pub fn narrowed<T>(
        &self,
        kinds: &[String],
        load: impl Fn(&str, Beside<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if let Some(name) = kinds
            .iter()
            .find(|name| self.kinds().all(|own| own != *name))
        {
            return Err(Error::unknown("kind of request", name, self.kinds()));
        }
        let mut text = self.text.clone();
        let all = Vec::from_iter(self.kinds().zip(entries(&text, "request")));
        for (name, bytes) in all.into_iter().rev() {
            if kinds.iter().all(|kept| kept != name) {
                take_out(&mut text, bytes);
            }
        }
        loop {
            let error = match load(&text, Beside::Texts(&self.includes)) {
                Ok(loaded) => return Ok(loaded),
                Err(error) => error,
            };
            let at = error.place.as_ref().map(|place| place.bytes.start);
            let mut dependents = DEPENDENTS.iter().flat_map(|key| entries(&text, key));
            let refused = dependents.find(|bytes| at.is_some_and(|at| bytes.contains(&at)));
            take_out(&mut text, refused.ok_or(error)?);
        }
    }
}

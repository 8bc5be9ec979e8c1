//! The command that races again, as reports give it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::Race;
use crate::advice::import::words::pattern;
use crate::base::text::shell_line;

/// The application's command. Reports are passed on, so what looks like a password in it is hidden.
pub(crate) fn shown_command(words: &[String]) -> String {
    static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)(://[^:/@\s]*:)[^@{\s]+(@)|((?:password|secret|token)\w*=)[^&{\s]+")
    });
    shell_line(&Vec::from_iter(
        words
            .iter()
            .map(|word| PASSWORD.replace_all(word, "$1$3***$2").into_owned()),
    ))
}

impl Race {
    pub(super) fn command_line(
        &self,
        file: &str,
        only: &[String],
        given: &BTreeMap<String, String>,
    ) -> String {
        let mut options = Vec::from_iter((!only.is_empty()).then(|| ("--only", only.join(","))));
        options.extend(
            given
                .iter()
                .map(|(key, value)| ("--set", format!("{key}={value}"))),
        );
        options.extend(
            self.faults
                .iter()
                .flatten()
                .map(|faults| ("--faults", faults.to_string())),
        );
        options.extend(self.named.iter().map(|name| ("--property", name.clone())));
        options.extend((self.seed != 0).then(|| ("--seed", self.seed.to_string())));
        let options = options
            .into_iter()
            .flat_map(|(option, value)| [option.to_owned(), value]);
        let words = Vec::from_iter([file.to_owned()].into_iter().chain(options));
        format!(
            "locklab race {} -- {}",
            shell_line(&words),
            shown_command(&self.command)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_hidden_and_a_placeholder_is_not() {
        let words = [
            "--mail=smtp://me:hunter2@mail",
            "API_TOKEN=abc",
            "--password={db_password}",
        ];
        let shown = shown_command(&words.map(str::to_owned));
        assert_eq!(
            shown,
            "'--mail=smtp://me:***@mail' 'API_TOKEN=***' '--password={db_password}'"
        );
    }
}

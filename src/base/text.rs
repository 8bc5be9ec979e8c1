//! Plain text for terminals.

use comfy_table::{Table, presets};
use locklab_models::settings::Values;

/// Escapes control characters, so that a user's text cannot move the cursor or break a line.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The first so many letters, with `...` if there are more.
pub(crate) fn cut(text: &str, letters: usize) -> String {
    match text.char_indices().nth(letters) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// As `A, B and C`.
pub(crate) fn listed(names: impl IntoIterator<Item = impl ToString>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    match &names[..] {
        [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => names.concat(),
    }
}

/// As `1 seed` or `2 seeds`.
pub(crate) fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// As `lease=5s wait=2s`.
pub(crate) fn assignments(settings: &Values) -> String {
    let pairs = settings.iter().map(|(key, value)| format!("{key}={value}"));
    printable(&pairs.collect::<Vec<_>>().join(" "))
}

/// Lines up cells, wide characters included, with two spaces between columns.
pub(crate) fn columns<R: IntoIterator<Item = impl AsRef<str>>>(
    rows: impl IntoIterator<Item = R>,
) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.into_iter().map(|cell| printable(cell.as_ref())));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table
        .lines()
        .map(|line| line.trim_end().to_owned())
        .collect()
}

/// A command line that a shell reads back as these words.
pub(crate) fn shell_line(words: &[String]) -> String {
    let quoted = |word: &String| {
        // shlex also quotes `=`, `,` and `%`, which a shell leaves alone in an argument.
        let is_plain = !word.is_empty()
            && word
                .chars()
                .all(|c| c.is_alphanumeric() || "-_.,:/=%".contains(c));
        let shown = printable(word);
        shlex::try_quote(&shown)
            .ok()
            .filter(|_| !is_plain)
            .map_or(shown.clone(), Into::into)
    };
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

//! A user's text stays text. `tests/browser` shows the same file to a browser and to Mermaid.

use tempfile::tempdir;
use unicode_width::UnicodeWidthStr;

use crate::binary::{Output, locklab_in, read};

fn check(options: &str) -> (Output, String) {
    let folder = tempdir().unwrap();
    std::fs::write(
        folder.path().join("쿠폰'&.toml"),
        include_str!("hostile.toml"),
    )
    .unwrap();
    let line = format!("check 쿠폰'&.toml --faults none --seeds 300 --html page.html {options}");
    let ran = locklab_in(folder.path(), line.trim());
    assert_eq!(ran.code, 1, "{}", ran.stderr);
    (ran, read(folder.path(), "page.html"))
}

#[test]
fn in_a_page() {
    let (_, page) = check("");
    assert_eq!(
        (
            page.matches("<script").count(),
            page.matches("</script").count()
        ),
        (1, 1)
    );
    for markup in ["<img", "<!--", "<i>\"", "쿠폰'&", "\u{1b}"] {
        assert!(!page.contains(markup), "{markup}");
    }
    assert!(page.contains("쿠폰 &lt;&#x2f;script&gt;&lt;img") && page.contains("따옴표"));
}

#[test]
fn in_mermaid_and_its_markdown_fence() {
    let (ran, _) = check("--format mermaid");
    let inside = ran
        .stdout
        .strip_prefix("```mermaid\n")
        .unwrap()
        .strip_suffix("```\n")
        .unwrap();
    let verbs = [
        "participant L",
        "Note over L",
        "L",
        "activate L",
        "deactivate L",
    ];
    for line in inside.lines().skip(1).map(str::trim) {
        assert!(verbs.iter().any(|verb| line.starts_with(verb)), "{line}");
        let text = line
            .split_once(": ")
            .map_or("", |(_, text)| text)
            .replace("<br/>", "");
        assert!(
            !text.contains(['<', '>', '`', '%', '"', '$', '\u{1b}']),
            "{line}"
        );
        assert_eq!(
            text.matches(';').count(),
            text.matches('#').count(),
            "{line}"
        );
    }
    assert!(inside.contains("따옴표"));
}

#[test]
fn in_junit_xml() {
    let xml = check("--format junit").0.stdout;
    for markup in ["<img", "<script", "<!--", "<i>", "쿠폰'&", "\u{1b}"] {
        assert!(!xml.contains(markup), "{markup} in {xml}");
    }
    assert!(
        xml.contains("name=\"한-장만&lt;i&gt;&quot;하나&quot;"),
        "{xml}"
    );
}

#[test]
fn in_an_annotation() {
    let printed = check("--format github").0.stdout;
    let lines: Vec<_> = printed.lines().collect();
    assert!(
        lines.len() == 2 && lines[0].starts_with("::error file=쿠폰'&.toml,line="),
        "{printed}"
    );
    assert!(
        lines[0].contains("%25%25{init") && !lines[0].contains(char::is_control),
        "{printed}"
    );
}

#[test]
fn at_a_terminal_where_columns_still_line_up() {
    let (ran, _) = check("--verbose");
    assert!(!ran.stdout.contains(|c: char| c.is_control() && c != '\n'));
    let column = |line: &str| {
        ["  VIOLATED  ", "  held  "]
            .iter()
            .find_map(|word| Some(line[..line.find(word)?].width()))
    };
    let rows: Vec<_> = ran
        .stdout
        .lines()
        .filter_map(|line| Some((column(line)?, line)))
        .collect();
    assert!(rows.iter().any(|(_, line)| line.starts_with("한-장만")) && rows.len() > 3);
    assert!(
        rows.iter().all(|(column, _)| *column == rows[0].0),
        "{}",
        ran.stdout
    );
}

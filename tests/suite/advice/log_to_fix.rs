//! The commands that the guide shows, from a log to a fix, give the output shown.

use std::path::Path;

use crate::binary::{locklab_in, read};

/// Fewer seeds are run here than the page shows, and a story may have other letters and values.
fn outline(line: &str) -> String {
    let words = line
        .split_whitespace()
        .map(|word| word.trim_end_matches([',', '.']));
    let kept = words
        .filter(|word| word.len() > 1 && !word.starts_with(|letter: char| letter.is_ascii_digit()));
    kept.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_tutorial() {
    let (root, folder) = (
        Path::new(env!("CARGO_MANIFEST_DIR")),
        tempfile::tempdir().unwrap(),
    );
    for name in ["wallet.log", "dump.sql"] {
        std::fs::copy(
            root.join("examples/logs").join(name),
            folder.path().join(name),
        )
        .unwrap();
    }
    let page = read(root, "docs/guide/4-from-a-log.md");
    let blocks = page
        .split("```console\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    let blocks = blocks.filter(|block| block.contains("flow.toml"));
    for session in blocks.flat_map(|block| block.split("$ ").skip(1)) {
        let (command, shown) = session.split_once('\n').unwrap();
        let printed = match command.split_once(' ').unwrap() {
            ("cat", file) => read(folder.path(), file),
            (_, line) if line.starts_with("import") => locklab_in(folder.path(), line).stdout,
            (_, line) => locklab_in(folder.path(), &format!("{line} --seeds 200")).stdout,
        };
        let mut lines = printed.lines().map(outline);
        for line in shown.lines().filter(|line| *line != "...") {
            assert!(
                lines.any(|own| own == outline(line)),
                "{command} does not print\n{line}\nbut\n{printed}"
            );
        }
    }
    assert_eq!(
        locklab_in(folder.path(), "check fixed.toml --seeds 200").code,
        0
    );
}

//! The manual's links lead somewhere, and its pages can be found.

use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages.sort();
    pages
}

/// A page without its fenced blocks.
fn prose(page: &Path) -> String {
    let text = std::fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// Each file of the repository that a page links to, with the anchor if there is one.
fn links(page: &Path) -> Vec<(PathBuf, Option<String>)> {
    let text = prose(page);
    let targets = text
        .split("](")
        .skip(1)
        .filter_map(|rest| rest.split(')').next());
    let resolve = |target: &str| {
        let mut parts = target.split('#');
        let file = match parts.next().unwrap() {
            "" => page.to_owned(),
            file => page.parent().unwrap().join(file),
        };
        let file = file
            .canonicalize()
            .unwrap_or_else(|_| panic!("{} links to {target}", page.display()));
        (file, parts.next().map(str::to_owned))
    };
    targets
        .filter(|target| !target.contains("://"))
        .map(resolve)
        .collect()
}

fn links_to(page: &Path, other: &Path) -> bool {
    let other = other.canonicalize().unwrap();
    links(page).iter().any(|(file, _)| *file == other)
}

/// As GitHub names a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    words
        .replace(' ', "-")
        .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(ROOT);
    let mut pages = pages_under(&root.join("docs"));
    pages.extend(
        ["README.md", "CHANGELOG.md", "tests/recorder/README.md"].map(|name| root.join(name)),
    );
    for page in pages {
        for (file, wanted) in links(&page) {
            let Some(wanted) = wanted else { continue };
            assert!(
                prose(&file)
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == wanted),
                "{} links to {}#{wanted}",
                page.display(),
                file.display()
            );
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let root = Path::new(ROOT);
    for page in pages_under(&root.join("docs")) {
        assert!(
            links_to(&root.join("README.md"), &page),
            "{}",
            page.display()
        );
    }
}

#[test]
fn each_page_of_the_guide_leads_to_the_next() {
    for pair in pages_under(&Path::new(ROOT).join("docs/guide")).windows(2) {
        assert!(links_to(&pair[0], &pair[1]), "{}", pair[0].display());
    }
}

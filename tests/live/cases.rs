//! Real servers still give every recorded result.

use std::fs;

use locklab::live::Live;
use locklab::script::Case;

fn all_agree(live: &Live, folder: &str, at_least: usize) {
    let files = fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().path());
    let files: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|end| end == "toml"))
        .collect();
    assert!(files.len() >= at_least);
    let mut differences = Vec::new();
    for path in files {
        let case = Case::parse(&fs::read_to_string(&path).unwrap()).unwrap();
        let difference = || {
            let mut lines = live.play(&case).unwrap().into_iter();
            lines.find(|line| !line.unmet.is_empty())
        };
        // On a loaded machine a server's background thread can get into the midst of a commit.
        let repeated = difference().and_then(|_| difference());
        differences.extend(repeated.map(|line| (path, line)));
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn redis() {
    all_agree(&crate::live(), "tests/cases/redis", 36);
}

#[test]
fn mysql() {
    all_agree(&crate::live(), "tests/cases/mysql", 90);
    all_agree(&crate::live(), "tests/cases/mysql/plans", 2);
}

#[test]
fn postgresql() {
    all_agree(&crate::postgresql(), "tests/cases/postgresql", 58);
}

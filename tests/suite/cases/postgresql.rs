//! The PostgreSQL model gives every result that was recorded from a real server.

use std::fs;

use locklab::script::Case;

#[test]
fn every_recorded_case_agrees() {
    let files: Vec<_> = fs::read_dir("tests/cases/postgresql").unwrap().collect();
    assert!(files.len() >= 58);
    for file in files {
        let path = file.unwrap().path();
        let case = Case::parse(&fs::read_to_string(&path).unwrap());
        let lines = case.and_then(|case| case.play());
        for line in lines.unwrap_or_else(|error| panic!("{path:?}: {error}")) {
            assert!(line.judged && line.unmet.is_empty(), "{path:?}: {line:?}");
        }
    }
}

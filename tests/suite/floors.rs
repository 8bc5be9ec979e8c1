//! The layout of `src/`: floors that import only from below, and no circle between modules.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// From the bottom up.
const FLOORS: [&str; 13] = [
    "base",
    "design",
    "real_code",
    "story",
    "check",
    "live",
    "advice",
    "race",
    "lessons",
    "render",
    "assertions",
    "model",
    "cli",
];

type Module = Vec<String>;

/// Each module's code, without its comments.
fn read_modules(folder: &Path, module: &[String], found: &mut BTreeMap<Module, String>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let mut inner = module.to_vec();
        if name != "mod" {
            inner.push(name);
        }
        if path.is_dir() {
            read_modules(&path, &inner, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(path).unwrap();
            // Within a file's tests, `super` is the file itself.
            let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let code = product
                .lines()
                .filter(|line| !line.trim().starts_with("//"));
            found.insert(inner, code.collect());
        }
    }
}

/// Every path in a module's code that starts with `crate` or `super`, from the crate's root.
fn imports(module: &Module, code: &str) -> Vec<Module> {
    let is_of_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let mut paths = Vec::new();
    for (at, _) in code
        .match_indices("crate::")
        .chain(code.match_indices("super::"))
    {
        if code[..at].ends_with(is_of_path) {
            continue;
        }
        let after = code[at..].trim_start_matches(is_of_path);
        let stem = &code[at..code.len() - after.len()];
        let group = after
            .strip_prefix('{')
            .and_then(|rest| rest.split_once('}'));
        for member in group.map_or("", |(members, _)| members).split(',') {
            if group.is_some() && member.trim().is_empty() {
                continue;
            }
            let mut path = module.clone();
            for part in format!("{stem}{}", member.trim()).split("::") {
                match part {
                    "crate" => path.clear(),
                    "super" => path.truncate(path.len() - 1),
                    name => path.push(name.to_owned()),
                }
            }
            paths.push(path);
        }
    }
    paths
}

fn modules() -> BTreeMap<Module, String> {
    let mut found = BTreeMap::new();
    read_modules(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &[],
        &mut found,
    );
    found.retain(|module, _| module != &["lib"] && module != &["main"]);
    found
}

#[test]
fn a_floor_imports_only_from_below_and_by_the_floors_own_path() {
    let height = |path: &Module| FLOORS.iter().position(|floor| *floor == path[0]);
    let mut seen = 0;
    for (module, code) in modules() {
        let own = height(&module).unwrap_or_else(|| panic!("{module:?} is on no floor"));
        for path in imports(&module, &code) {
            assert!(
                height(&path).is_some_and(|other| other <= own),
                "{} imports {}, which is above it or goes through lib.rs",
                module.join("::"),
                path.join("::")
            );
            seen += 1;
        }
    }
    assert!(seen > 100, "only {seen} imports were found");
}

/// A folder's `mod.rs` holds what its files share, so only circles between siblings count.
#[test]
fn no_modules_import_each_other_in_a_circle() {
    let modules = modules();
    let mut edges = BTreeSet::new();
    for (module, code) in &modules {
        for path in imports(module, code) {
            if let Some(fork) = module
                .iter()
                .zip(&path)
                .position(|(own, other)| own != other)
                && modules.contains_key(&path[..=fork])
            {
                edges.insert((module[..=fork].join("::"), path[..=fork].join("::")));
            }
        }
    }
    assert!(edges.len() > 30, "only {} edges were found", edges.len());
    // An import of a module that imports nothing is on no circle, nor is one by a module that nothing imports.
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|(next, _)| next == to) && before.iter().any(|(_, last)| last == from)
        });
        if edges == before {
            break;
        }
    }
    assert!(edges.is_empty(), "these imports form circles: {edges:#?}");
}

//! A scenario file cannot reach its reader's other files, and cannot make a search run on.

use std::fs;
use std::time::Duration;

use locklab::{Design, Exploring, Verdict};

use crate::binary::locklab_in;

#[test]
fn a_named_file_is_of_its_kind_and_lies_under_the_folder_or_the_working_directory() {
    let top = tempfile::tempdir().unwrap();
    let (project, flows) = (top.path().join("project"), top.path().join("project/flows"));
    fs::create_dir_all(&flows).unwrap();
    for folder in [top.path(), &project] {
        fs::write(folder.join("count.lua"), "return redis.call('INCR', 'k')").unwrap();
        fs::write(folder.join("settings.env"), "PASSWORD=swordfish").unwrap();
    }
    std::os::unix::fs::symlink(top.path().join("count.lua"), flows.join("link.lua")).unwrap();
    let check = |keys: &str, script: &str| {
        let text = format!(
            "{keys}\n[[request]]\nname = 'a'\ncount = 2\nsteps = [{{ lua_file = '{script}' }}]"
        );
        fs::write(flows.join("flow.toml"), text).unwrap();
        locklab_in(&project, "check flows/flow.toml --faults none --seeds 20")
    };
    assert_eq!(check("", "../count.lua").code, 0);
    let absolute = top.path().join("count.lua");
    for (keys, script, cause) in [
        ("", "../../count.lua", "must lie under"),
        ("", absolute.to_str().unwrap(), "must lie under"),
        ("", "link.lua", "must lie under"),
        ("", "../settings.env", "ends in .lua"),
        (
            "setup_file = '../settings.env'",
            "../count.lua",
            "settings.env",
        ),
    ] {
        let output = check(keys, script);
        assert!(
            output.code == 2 && output.stderr.contains(cause),
            "{}",
            output.stderr
        );
        assert!(!output.stdout.contains("swordfish"));
    }
}

#[test]
fn threads_that_start_threads_without_end_are_refused() {
    let spawn = |steps: &str| {
        format!("{{ retry = 10000, until = 'FALSE', do = [{{ async = [{steps}] }}] }}")
    };
    let steps = spawn(&spawn("{ work = '1ms' }"));
    let text = format!("[[request]]\nname = 'a'\ncount = 2\nsteps = [{steps}]");
    let error = Design::scenario("flow", &text).check().unwrap_err();
    assert!(
        error.to_string().contains("at most 20000 threads"),
        "{error}"
    );
}

#[test]
fn a_time_out_ends_any_search_and_is_no_finding() {
    let text = "setup = ['CREATE TABLE seen (pay INT PRIMARY KEY)']
        request = [{ name = 'pay', count = 6, steps = [{ publish = 'paid', with = { pay = ':n' } }] }]
        consumer = [{ name = 'apply', topic = 'paid', steps = [{ sql = 'INSERT IGNORE INTO seen VALUES (:pay)' }] }]
        invariant = [{ name = 'once', always = '(SELECT COUNT(*) FROM seen) <= 6' }]";
    for millis in [0, 20, 300] {
        let bounds = Exploring {
            timeout: Duration::from_millis(millis),
            ..Exploring::default()
        };
        let design = Design::scenario("flow", text).faults("pause");
        let report = design.explore_within(&bounds).unwrap();
        let is_open = |property: &locklab::PropertyReport| property.verdict == Verdict::Undecided;
        assert!(report.properties.iter().all(is_open), "{report}");
    }
}

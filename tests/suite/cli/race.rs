//! What `locklab race` says before it needs a server. `tests/live/race` has the rest.

use locklab::Race;
use locklab::race::SavedRace;

/// The error for a race file with one request of these keys.
fn refusal(top: &str, request: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        format!("{top}\n[[request]]\nname = \"buy\"\n{request}"),
    )
    .unwrap();
    let race = Race::new(&file).command(["shop", "{port}"]);
    race.run().unwrap_err().to_string()
}

#[test]
fn a_wrong_file_is_refused_with_its_cause_before_anything_starts() {
    let call = "http = { path = \"/buy\" }";
    for (top, request, cause) in [
        (
            "",
            "http = { path = \"http://shop.test/buy\" }",
            "begins with /",
        ),
        (
            "",
            "http = { path = \"/buy/{user}\" }",
            "{user}, which has no value",
        ),
        ("", "", "one of `http` and `curl`"),
        (
            "[application.env]\nLD_PRELOAD = \"x.so\"",
            call,
            "chooses what runs",
        ),
        ("tolerate = [\"no-dedlock\"]", call, "no-deadlock"),
        ("", call, "would use its usual ones"),
    ] {
        let error = refusal(top, request);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_saved_race_of_format_1_opens_whole() {
    let path = "tests/data/saved-race-1.json";
    let saved = SavedRace::load(path).unwrap().unwrap();
    let written: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(serde_json::to_value(saved).unwrap(), written);
}

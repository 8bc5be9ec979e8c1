//! Follows the tutorial: its commands run as they are written, and its diff is applied.

use std::process::Command;

const TUTORIAL: &str = "docs/guide/6-running-application.md";

/// Times, and ids that a counter gives, differ from run to run.
fn without_digits(line: &str) -> String {
    Vec::from_iter(
        line.replace(|letter: char| letter.is_ascii_digit(), "")
            .split_whitespace(),
    )
    .join(" ")
}

#[test]
#[ignore = ".ci/race runs it"]
fn the_tutorial_goes_from_a_story_to_held() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["app.py", "shop.toml"] {
        std::fs::copy(format!("examples/race/{name}"), folder.path().join(name)).unwrap();
    }
    let (text, mut codes) = (std::fs::read_to_string(TUTORIAL).unwrap(), Vec::new());
    for block in text.split("```").skip(1).step_by(2) {
        let lines = Vec::from_iter(block.lines());
        match lines[..] {
            ["toml", ..] => assert_eq!(
                block["toml\n".len()..],
                std::fs::read_to_string("examples/race/shop.toml").unwrap()
            ),
            ["diff", old, new] => {
                let path = folder.path().join("app.py");
                let code = std::fs::read_to_string(&path).unwrap();
                assert!(code.contains(&old[1..]));
                std::fs::write(path, code.replace(&old[1..], &new[1..])).unwrap();
            }
            ["console", command, ref quoted @ ..] => {
                let words = shlex::split(command.strip_prefix("$ locklab ").unwrap()).unwrap();
                let output = Command::new(env!("CARGO_BIN_EXE_locklab"))
                    .args(words)
                    .current_dir(&folder)
                    .output()
                    .unwrap();
                let said =
                    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
                let mut printed = said.lines().map(without_digits);
                for line in quoted.iter().filter(|line| line.trim() != "...") {
                    assert!(
                        printed.any(|own| own == without_digits(line)),
                        "{command} does not print {line:?}:\n{said}"
                    );
                }
                codes.push(output.status.code().unwrap());
            }
            _ => {}
        }
    }
    assert_eq!(codes, [1, 0, 3, 0]);
}

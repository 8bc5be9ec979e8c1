//! Case files as people save, mistype and damage them.

use locklab::script::Case;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

const SAMPLES: [&str; 4] = [
    include_str!("../../cases/redis/watch-multi-exec.toml"),
    include_str!("../../cases/redis/script-reentry-and-latch.toml"),
    include_str!("../../cases/mysql/named-deadlock.toml"),
    include_str!("../../cases/mysql/gap-secondary-next-key.toml"),
];

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let play = |text: &str| Case::parse(text).unwrap().play().unwrap();
    for text in SAMPLES {
        assert_eq!(
            play(&format!("\u{feff}{}", text.replace('\n', "\r\n"))),
            play(text)
        );
    }
}

#[test]
fn a_mistake_is_named_and_pointed_at() {
    let mistakes = [
        (r#"redis = ["FLUSHALL"]"#, "the command FLUSHALL"),
        (r#"redis = ["GEOADD", "k"]"#, "the command GEOADD"),
        (r#"redis = ["COPY", "a", "b", "DB", 1]"#, "COPY with DB"),
        (r#"redis = []"#, "empty command"),
        (
            r#"script = ["acquire", "lock"]"#,
            "takes lock, lease_ms, owner",
        ),
        (r#"expect = "int one""#, "int N"),
        (r#"expcet = "ok""#, "expcet"),
        (r#"wait_ms = -1"#, "-1"),
        (r#"sql = "DELETE FROM shop.stock""#, "no table `stock`"),
        (r#"sql = "DROP DATABASE shop""#, "DROP"),
        (r#"sql = "USE shop""#, "USE"),
        (
            r#"sql = "SET GLOBAL innodb_lock_wait_timeout = 1""#,
            "GLOBAL",
        ),
        (
            r#"sql = "SET GLOBAL TRANSACTION ISOLATION LEVEL SERIALIZABLE""#,
            "GLOBAL",
        ),
        (r#"sql = "SELECT 1; SELECT 2""#, "statement"),
    ];
    for (line, named) in mistakes {
        let text = format!("\u{feff}about = \"실수\"\r\n[[step]]\r\non = \"A\"\r\n{line}\r\n");
        let error = Case::parse(&text).err().expect(line);
        assert!(error.message.contains(named), "{line}: {error}");
        assert_eq!(
            text[..error.span.unwrap().start].matches('\n').count(),
            3,
            "{line}"
        );
    }
}

#[test]
fn a_wrong_reply_or_a_stray_message_is_a_disagreement() {
    let unmet = |steps: &str| {
        let lines = Case::parse(&format!("step = [{steps}]"))
            .unwrap()
            .play()
            .unwrap();
        lines
            .into_iter()
            .flat_map(|line| line.unmet)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        unmet(r#"{ on = "A", redis = ["INCR", "n"], expect = "int 2..3" }"#),
        ["int 2..3"]
    );
    let publish =
        r#"{ on = "B", redis = ["SUBSCRIBE", "c"] }, { on = "A", redis = ["PUBLISH", "c", "m"]"#;
    assert_eq!(
        unmet(&format!(r#"{publish}, expect = "int 1" }}"#)),
        ["no message"]
    );
    assert_eq!(unmet(&format!("{publish} }}")), [""; 0]);
}

#[test]
fn a_wait_that_never_ends_is_an_error() {
    let case = Case::parse(r#"step = [{ on = "A", redis = ["WAIT", 1, 0] }]"#).unwrap();
    assert_eq!(
        case.play().unwrap_err().message,
        "WAIT 1 0 got no reply within 5s"
    );
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_cases_never_panic(
        sample in prop::sample::select(&SAMPLES[..]),
        damage in prop::collection::vec(
            (any::<Index>(), 0..6_usize, prop::sample::select(&["", "\"", "'", "-", "0", "99999999999999999999", "가", "\n", "\0", "(", ",", "A"][..])),
            1..4,
        ),
    ) {
        let mut letters: Vec<char> = sample.chars().collect();
        for (at, removed, inserted) in damage {
            let at = at.index(letters.len());
            letters.splice(at..letters.len().min(at + removed), inserted.chars());
        }
        let text = String::from_iter(letters);
        if let Err(error) = Case::parse(&text).and_then(|case| case.play()) {
            prop_assert!(error.span.is_none_or(|span| span.end <= text.len()));
        }
    }
}

//! The logs that `tests/shop/record` takes from a real Spring Boot application.

use locklab::{Design, Imported, Verdict};

use super::{import, shipped, steps};

const FORMATS: [&str; 3] = ["general", "hibernate", "p6spy"];

fn read(service: &str, format: &str) -> Option<String> {
    let path = match (service, format) {
        ("wallet-racy", "general") => "examples/logs/wallet.log".to_owned(),
        _ => format!("tests/data/logs/{service}.{format}.log"),
    };
    std::fs::read_to_string(shipped(&path)).ok()
}

fn dump() -> String {
    std::fs::read_to_string(shipped("examples/logs/dump.sql")).unwrap()
}

/// Imports a service's log as `change` leaves it, with MONITOR's output if there is any.
fn changed(service: &str, format: &str, change: impl Fn(String) -> Vec<u8>) -> Imported {
    let (log, monitor) = (
        change(read(service, format).unwrap()),
        read(service, "monitor"),
    );
    let logs: Vec<&[u8]> = std::iter::once(&log[..])
        .chain(monitor.as_ref().map(String::as_bytes))
        .collect();
    import(&logs, &dump()).unwrap()
}

fn recorded(service: &str, format: &str) -> Imported {
    changed(service, format, String::into_bytes)
}

#[test]
fn every_format_gives_the_method_as_it_is_written() {
    for format in FORMATS {
        assert_eq!(
            steps(&recorded("wallet-racy", format)),
            [
                r#"begin = "required""#,
                r#"sql = "SELECT w1_0.id, w1_0.balance, w1_0.owner FROM wallet w1_0 WHERE w1_0.id = :wallet_id""#,
                r#"refuse_if = ":balance < :amount""#,
                r#"sql = "INSERT INTO withdrawal (amount, created_at, wallet_id) VALUES (:amount, NOW(6), :wallet_id)""#,
                r#"sql = "UPDATE wallet SET balance = :balance - :amount, owner = :owner WHERE id = :wallet_id""#,
                "commit = true",
            ],
            "{format}"
        );
        let coupon = recorded("coupon-racy", format);
        let mut coupon = steps(&coupon);
        // p6spy's transaction is taken to begin with its first statement.
        if format == "p6spy" {
            coupon.swap(0, 1);
        }
        assert_eq!(
            coupon,
            [
                r#"begin = "required""#,
                r#"lock = "redisson", key = "coupon:7", wait = "10s", lease = "5s""#,
                r#"sql = "SELECT c1_0.id, c1_0.issued, c1_0.quota FROM coupon c1_0 WHERE c1_0.id = 7""#,
                r#"refuse_if = ":issued >= :quota""#,
                r#"sql = "INSERT INTO claim (coupon_id, user_id) VALUES (7, :user_id)""#,
                r#"unlock = "coupon:7""#,
                r#"sql = "UPDATE coupon SET issued = :issued + 1, quota = :quota WHERE id = 7""#,
                "commit = true",
            ],
            "{format}"
        );
    }
}

#[test]
fn with_no_editing_each_racy_service_is_violated_and_each_mended_one_holds() {
    for format in FORMATS {
        // No lease outlasts a pause, so the Redis lock is mended only against the race.
        for (service, faults) in [("wallet", "all"), ("course", "all"), ("coupon", "none")] {
            let verdict = |variant: &str, faults: &str| {
                let text = recorded(&format!("{service}-{variant}"), format).text;
                Design::scenario(service, &text)
                    .faults(faults)
                    .seeds(100)
                    .check()
                    .unwrap()
                    .verdict
            };
            assert_eq!(
                verdict("racy", "none"),
                Verdict::Violated,
                "{service} {format}"
            );
            assert_eq!(
                verdict("mended", faults),
                Verdict::Held,
                "{service} {format}"
            );
        }
    }
}

#[test]
fn a_kind_takes_the_name_of_its_method_where_the_log_has_it() {
    assert_eq!(
        recorded("wallet-mended", "hibernate").kinds[0].name,
        "Wallets.withdrawLocked"
    );
}

#[test]
fn a_log_as_windows_saves_it_gives_the_same_file() {
    for format in FORMATS {
        let plain = recorded("wallet-racy", format).text;
        let windows = |log: String| format!("\u{feff}{}", log.replace('\n', "\r\n"));
        assert_eq!(
            changed("wallet-racy", format, |log| windows(log).into_bytes()).text,
            plain
        );
        let wide = |log| {
            windows(log)
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        };
        assert_eq!(changed("wallet-racy", format, wide).text, plain);
    }
}

#[test]
fn hibernates_log_needs_no_word_of_transactions() {
    let without = |log: String| {
        let kept = log
            .lines()
            .filter(|line| !line.contains("JpaTransactionManager"));
        kept.collect::<Vec<_>>().join("\n").into_bytes()
    };
    for service in [
        "wallet-racy",
        "wallet-mended",
        "course-racy",
        "course-mended",
    ] {
        let guessed = changed(service, "hibernate", without);
        assert_eq!(
            steps(&guessed),
            steps(&recorded(service, "hibernate")),
            "{service}"
        );
        assert!(guessed.text.contains("# Guess: a transaction begins here"));
    }
}

#[test]
fn a_log_in_local_time_is_still_merged_with_monitors() {
    let in_seoul = |log: String| {
        let hour: u32 = log[11..13].parse().unwrap();
        log.replace(
            &format!("T{hour:02}:"),
            &format!(" {:02}:", (hour + 9) % 24),
        )
        .replace("Z ", " ")
        .into_bytes()
    };
    assert_eq!(
        steps(&changed("coupon-mended", "hibernate", in_seoul)),
        steps(&recorded("coupon-mended", "general"))
    );
}

#[test]
fn the_lost_update_shows_with_no_rows_or_with_those_from_after_the_log() {
    let (log, dump) = (read("wallet-racy", "general").unwrap(), dump());
    let bare: Vec<_> = dump
        .lines()
        .filter(|line| !line.starts_with("INSERT"))
        .collect();
    for schema in [
        bare.join("\n"),
        dump.replace(",1000)", ",400)").replace(",500)", ",180)"),
    ] {
        let imported = import(&[log.as_bytes()], &schema).unwrap();
        assert!(
            imported.text.contains("SET balance = :balance - :amount"),
            "{}",
            imported.text
        );
    }
}

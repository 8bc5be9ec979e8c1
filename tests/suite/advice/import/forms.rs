//! Logs and dumps as they come.

use locklab::Imported;

use super::{general_log, import, shipped, steps};

fn read(name: &str) -> String {
    std::fs::read_to_string(shipped("tests/data/logs/forms").join(name)).unwrap()
}

fn of(logs: &[&str]) -> Imported {
    let logs = Vec::from_iter(logs.iter().map(|name| read(name)));
    import(
        &Vec::from_iter(logs.iter().map(String::as_bytes)),
        &read("shop.sql"),
    )
    .unwrap()
}

#[test]
fn each_form_of_the_general_log_gives_the_same_file() {
    let (plain, rows) = (
        of(&["decrease.general.log"]).text,
        read("table.general.log"),
    );
    let each_row = |write: fn(Vec<&str>) -> String| {
        String::from_iter(
            rows.lines()
                .map(|row| write(row.split('\t').collect()) + "\n"),
        )
    };
    let in_json = read("decrease.general.log");
    let in_json = in_json
        .lines()
        .map(|line| format!("{}\n", serde_json::json!({ "message": line })));
    for log in [
        read("cloudwatch.general.log"),
        read("no-tab.general.log"),
        in_json.collect(),
        each_row(|cells| cells.join("\t").replace(" where", "\\nwhere")),
        each_row(|cells| format!("\"{}\"", cells.join("\",\""))),
        each_row(|cells| {
            let hex = String::from_iter(cells[5].bytes().map(|byte| format!("{byte:02X}")));
            format!("| {} | 0x{hex} |", cells[..5].join(" | "))
        }),
    ] {
        assert_eq!(
            import(&[log.as_bytes()], &read("shop.sql")).unwrap().text,
            plain,
            "{log}"
        );
    }
}

#[test]
fn an_applications_log_gives_its_statements_whatever_stands_around_them() {
    let ecs = read("json.hibernate.log")
        .replace("\"logger_name\":", "\"log.logger\":")
        .replace(
            "\"thread_name\":\"exec-1\"",
            "\"process\":{\"thread\":{\"name\":\"exec-1\"}}",
        );
    let printing = read("println.hibernate.log").replace("id=?\n", "id=?\nstock is: [low]\n");
    for log in [ecs, printing, read("tracing.hibernate.log")] {
        let imported = import(&[log.as_bytes()], &read("shop.sql")).unwrap();
        assert_eq!(
            (imported.kinds.len(), imported.left_out.len()),
            (1, 0),
            "{}",
            imported.text
        );
        assert!(
            imported.text.contains("SET stock = :stock - "),
            "{}",
            imported.text
        );
    }
    assert!(
        of(&["limit.hibernate.log"])
            .text
            .contains("LIMIT 3 FOR UPDATE")
    );
    let batched = of(&["batch-shown.p6spy.log"]);
    let verbs = steps(&batched)
        .into_iter()
        .filter_map(|step| step.strip_prefix("sql = \"")?.get(..6));
    assert_eq!(Vec::from_iter(verbs), ["SELECT", "UPDATE", "INSERT"]);
}

#[test]
fn a_lock_is_known_by_what_its_scripts_do() {
    for (monitor, lock) in [
        ("read-lock", "redisson-read"),
        ("lua-bare-delete", "setnx-bare-delete"),
        ("registry", "setnx"),
    ] {
        let text = of(&["decrease.general.log", &format!("{monitor}.monitor.log")]).text;
        assert!(text.contains(&format!("lock = \"{lock}\"")), "{text}");
    }
}

#[test]
fn a_uuid_finds_its_row_however_it_is_spelt() {
    let digits = "8f14e45fceea467fa0e69c27b5d0a1b2";
    let raw = u128::from_str_radix(digits, 16).unwrap().to_be_bytes();
    let escaped = Vec::from_iter(raw.split(|byte| *byte == b'\'')).join(&b"\\'"[..]);
    for key in [
        format!("x'{digits}'").into_bytes(),
        format!("'{digits}'").into_bytes(),
        b"'8f14e45f-ceea-467f-a0e6-9c27b5d0a1b2'".to_vec(),
        [b"_binary'", &escaped[..], b"'"].concat(),
    ] {
        let log = general_log(
            "1 SELECT balance FROM wallet WHERE id = KEY\n1 UPDATE wallet SET balance = 700 WHERE id = KEY",
        );
        let log = Vec::from_iter(log.split("KEY").map(str::as_bytes)).join(&key[..]);
        let text = import(&[&log], &read("uuid.sql")).unwrap().text;
        assert!(
            text.contains(":balance - 300")
                && text.contains(":new_balance WHERE id = UUID_TO_BIN('8f14e45f-ceea"),
            "{text}"
        );
    }
}

#[test]
fn a_dumps_oddities_are_taken_out_and_named() {
    for (column, options, note) in [
        (
            "`at` datetime DEFAULT '0000-00-00 00:00:00',",
            "",
            "date of zeros",
        ),
        (
            "",
            "/*!50100 PARTITION BY HASH (`id`)\nPARTITIONS 4 */",
            "partitions",
        ),
        (
            "`n` int DEFAULT NULL /*!80023 INVISIBLE */,",
            "",
            "invisible",
        ),
        ("`n` uuid DEFAULT NULL,", "", "UUID"),
        (
            "`n` char(9),\n KEY `ix` ((lower(`n`))),",
            "",
            "on an expression",
        ),
        (
            "`n` char(9),\n CONSTRAINT `c` CHECK (regexp_like(`n`,'^a')),",
            "",
            "CHECK",
        ),
    ] {
        let dump = format!(
            "CREATE TABLE `product` (\n `id` int,\n `stock` int,\n {column}\n PRIMARY KEY (`id`)\n) {options};
            INSERT INTO product (id, stock) VALUES (1, 10), (2, 10);"
        );
        let text = import(&[read("decrease.general.log").as_bytes()], &dump)
            .unwrap()
            .text;
        let said = text
            .lines()
            .find(|line| line.contains("unlike in the dump"));
        assert!(said.is_some_and(|line| line.contains(note)), "{text}");
    }
}

#[test]
fn the_tags_of_a_comment_name_a_kind() {
    for comment in [
        "action='buy',controller='orders'",
        "application:Shop,controller:orders,action:buy",
    ] {
        let log = general_log(&format!(
            "1 UPDATE product SET stock = stock - 1 WHERE id = 1 /*{comment}*/"
        ));
        assert_eq!(
            import(&[log.as_bytes()], &read("shop.sql")).unwrap().kinds[0].name,
            "orders.buy"
        );
    }
}

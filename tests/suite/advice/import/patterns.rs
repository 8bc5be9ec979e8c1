//! What other frameworks and other habits leave in a log.

use locklab::Imported;

use super::{general_log, import, steps};

const SHOP: &str = "
    CREATE TABLE item (id INT PRIMARY KEY, stock INT NOT NULL, state VARCHAR(10) NOT NULL);
    CREATE TABLE sale (id INT AUTO_INCREMENT PRIMARY KEY, item_id INT NOT NULL, buyer VARCHAR(20));
    CREATE TABLE line (id INT AUTO_INCREMENT PRIMARY KEY, sale_id INT NOT NULL, FOREIGN KEY (sale_id) REFERENCES sale (id));
    CREATE TABLE place (id INT PRIMARY KEY, spot POINT);
    INSERT INTO item VALUES (1, 50, 'OPEN'), (2, 30, 'OPEN');";

fn of(lines: &str) -> Imported {
    import(&[general_log(lines).as_bytes()], SHOP).unwrap()
}

#[test]
fn statements_outside_a_transaction_make_one_request() {
    let imported = of("
        1 SELECT stock FROM item WHERE id = '1'
        1 UPDATE item SET stock = '49' WHERE id = '1'
        1 INSERT INTO sale (item_id) VALUES ('1')
        1 SELECT stock FROM item WHERE id = '2'
        1 UPDATE item SET stock = '29' WHERE id = '2'
        1 INSERT INTO sale (item_id) VALUES ('2')");
    assert_eq!(imported.kinds[0].requests, 2);
    assert_eq!(
        steps(&imported),
        [
            r#"sql = "SELECT stock FROM item WHERE id = :item_id""#,
            r#"refuse_if = ":stock < 1""#,
            r#"sql = "UPDATE item SET stock = :stock - 1 WHERE id = :item_id""#,
            r#"sql = "INSERT INTO sale (item_id) VALUES (:item_id)""#,
        ]
    );
}

#[test]
fn a_find_and_a_save_in_two_transactions_are_one_request() {
    let request = |id, stock| {
        format!(
            "1 SET autocommit=0\n1 SELECT stock FROM item WHERE id = {id}\n1 commit\n1 SET autocommit=1
            1 SET autocommit=0\n1 SELECT stock FROM item WHERE id = {id}
            1 UPDATE item SET stock = {stock} WHERE id = {id}\n1 commit\n1 SET autocommit=1\n"
        )
    };
    let imported = of(&[request(1, 52), request(1, 54), request(2, 32)].concat());
    let steps = steps(&imported);
    assert_eq!(
        (imported.kinds.len(), steps.len()),
        (1, 7),
        "{}",
        imported.text
    );
    assert!(
        steps[1].contains("stock AS item_stock ") && steps[5].contains("stock = :item_stock + 2"),
        "{steps:#?}"
    );
}

#[test]
fn each_row_of_a_transfer_is_computed_from_its_own_read() {
    let request = |from, to, left, got| {
        format!(
            "1 BEGIN\n1 SELECT * FROM item WHERE id = {from}\n1 SELECT * FROM item WHERE id = {to}
            1 UPDATE item SET stock = {left} WHERE id = {from}\n1 UPDATE item SET stock = {got} WHERE id = {to}\n1 COMMIT\n"
        )
    };
    let text = of(&[
        request(1, 2, 45, 35),
        request(2, 1, 28, 52),
        request(1, 2, 49, 31),
    ]
    .concat())
    .text;
    assert!(
        text.contains("SET stock = :item_stock - :stock_change WHERE id = :item_id\""),
        "{text}"
    );
    assert!(
        text.contains("SET stock = :item_stock_2 + :stock_change WHERE id = :item_id_2\""),
        "{text}"
    );
}

#[test]
fn reads_in_a_race_are_as_stale_as_they_were() {
    let text = of("
        1 BEGIN\n2 BEGIN\n3 BEGIN
        1 SELECT stock FROM item WHERE id = 1\n2 SELECT stock FROM item WHERE id = 1\n3 SELECT stock FROM item WHERE id = 1
        1 UPDATE item SET stock = 47 WHERE id = 1\n2 UPDATE item SET stock = 47 WHERE id = 1\n3 UPDATE item SET stock = 47 WHERE id = 1
        1 COMMIT\n2 COMMIT\n3 COMMIT")
    .text;
    assert!(text.contains("SET stock = :stock - 3 "), "{text}");
}

#[test]
fn the_usual_guards_are_guessed_and_marked() {
    let guard = |lines: &str| {
        let text = of(&format!("1 BEGIN\n{lines}\n1 COMMIT")).text;
        let (before, after) = text
            .split_once("{ refuse_if = ")
            .unwrap_or_else(|| panic!("{text}"));
        assert!(
            before
                .trim_end()
                .lines()
                .last()
                .unwrap()
                .contains("# Guess: ")
        );
        after.split('"').nth(1).unwrap().to_owned()
    };
    let insert = "1 INSERT INTO sale (item_id, buyer) VALUES (1, 'ann')";
    assert_eq!(
        guard(&format!(
            "1 SELECT id FROM sale WHERE buyer = 'ann' LIMIT 1\n{insert}"
        )),
        ":id IS NOT NULL"
    );
    assert_eq!(
        guard(&format!(
            "1 UPDATE item SET stock = stock - 1 WHERE id = 1 AND stock > 0\n{insert}"
        )),
        ":changed = 0"
    );
    assert_eq!(
        guard(
            "1 SELECT state FROM item WHERE id = 1\n1 UPDATE item SET state = 'SOLD' WHERE id = 1"
        ),
        ":state <> 'OPEN'"
    );
}

#[test]
fn a_child_gets_the_id_of_its_new_parent_whatever_the_dumps_counter() {
    let request = |id| {
        format!(
            "1 BEGIN\n1 INSERT INTO sale (item_id) VALUES (1)\n1 INSERT INTO line (sale_id) VALUES ({id})\n1 COMMIT\n"
        )
    };
    assert_eq!(
        steps(&of(&(request(71) + &request(72))))[2..4],
        [
            r#"set = { new_sale_id = ":generated_key" }"#,
            r#"sql = "INSERT INTO line (sale_id) VALUES (:new_sale_id)""#
        ]
    );
}

#[test]
fn a_named_lock_on_its_own_connection_goes_around_the_work() {
    let imported = of("
        9 SELECT GET_LOCK('item_1', 3)
        1 BEGIN\n1 UPDATE item SET stock = stock + 1 WHERE id = 1\n1 COMMIT
        9 SELECT RELEASE_LOCK('item_1')");
    let steps = steps(&imported);
    assert_eq!(
        steps[0],
        r#"lock = "named-lock", key = "item_1", wait = "3s""#
    );
    assert_eq!(steps[4], r#"unlock = "item_1""#);
}

#[test]
fn an_old_general_log_has_few_times_and_long_statements() {
    let log = "/usr/sbin/mysqld, Version: 5.5.50 started with:\nTcp port: 3306\nTime                 Id Command    Argument\n\
        160630  3:52:40\t   12 Connect\troot@localhost on shop\n\t\t   12 Query\tSET NAMES utf8\n\
        \t\t   12 Query\tSET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED\n\t\t   12 Query\tSTART TRANSACTION\n\
        \t\t   12 Prepare\tSELECT stock FROM item WHERE id = ?\n\t\t   12 Execute\tSELECT stock\n\t\t\tFROM item\nWHERE id = 1 LOCK IN SHARE MODE\n\
        160630  3:52:41\t   12 Query\tUPDATE item SET stock = 51 WHERE id = 1\n\t\t   12 Query\tCOMMIT\n\t\t   12 Quit\t\n";
    assert_eq!(
        steps(&import(&[log.as_bytes()], SHOP).unwrap()),
        [
            r#"begin = "required", isolation = "read-committed""#,
            r#"sql = "SELECT stock FROM item WHERE id = 1 FOR SHARE""#,
            r#"sql = "UPDATE item SET stock = :stock + 1 WHERE id = 1""#,
            "commit = true",
        ]
    );
}

#[test]
fn hibernate_5_with_show_sql_and_p6spy_in_several_lines_say_the_same() {
    let bind = |nth, value| {
        format!(
            "2020-01-05 10:00:00.120 TRACE 7 --- [ exec-1] o.h.type.descriptor.sql.BasicBinder      : binding parameter [{nth}] as [INTEGER] - [{value}]\n"
        )
    };
    let (read, write) = (
        "select i0_.stock as stock2_0_ from item i0_ where i0_.id=? limit ?",
        "update item set stock=? where id=?",
    );
    let hibernate = format!(
        "Hibernate: {read}\n{}Hibernate: {write}\n{}{}",
        bind(1, 1),
        bind(1, 51),
        bind(2, 1)
    );
    let entry = |category, body: String| {
        format!(
            "2024-01-05T10:00:00.120Z  INFO 7 --- [exec-1] p6spy : #1704448800120 | took 1ms | {category} | connection 4| url jdbc:mysql://db/shop\n{body};\n"
        )
    };
    let p6spy = [
        entry("statement", format!("{read}\n{}", read.replace('?', "1"))),
        entry(
            "statement",
            format!("{write}\nupdate item set stock=51 where id=1"),
        ),
        entry("commit", "\n".to_owned()),
    ];
    for log in [hibernate, p6spy.concat()] {
        assert_eq!(
            steps(&import(&[log.as_bytes()], SHOP).unwrap())[1..3],
            [
                r#"sql = "SELECT i0_.stock AS stock FROM item i0_ WHERE i0_.id = 1 LIMIT 1""#,
                r#"sql = "UPDATE item SET stock = :stock + 1 WHERE id = 1""#
            ]
        );
    }
}

#[test]
fn the_tables_may_come_from_the_log_itself() {
    let log = general_log("
        1 drop table if exists seat\n1 create table seat (id int primary key, price int)
        1 BEGIN\n1 SELECT price FROM seat WHERE id = 4\n1 UPDATE seat SET price = 70 WHERE id = 4\n1 COMMIT");
    let text = import(&[log.as_bytes()], "").unwrap().text;
    assert!(
        text.contains("create table seat") && text.contains("SET price = :new_price"),
        "{text}"
    );
    assert!(text.contains("# Guess: rows of seat"));
}

#[test]
fn a_lock_by_set_nx_and_other_commands_come_from_monitor() {
    let log = general_log(
        "1 SELECT 1\n1 BEGIN\n1 UPDATE item SET stock = stock + 1 WHERE id = 1\n1 COMMIT",
    );
    let monitor = r#"OK
1740819600.005000 [0 10.0.0.1:5000] "SET" "lock:1" "t0k\xc3\xa9n" "NX" "PX" "3000"
1740819600.025000 [0 10.0.0.1:5000] "SADD" "seen" "1"
1740819600.035000 [0 10.0.0.1:5000] "DEL" "lock:1"
"#;
    let imported = import(&[log.as_bytes(), monitor.as_bytes()], SHOP).unwrap();
    let steps = steps(&imported);
    assert_eq!(
        steps[0],
        r#"lock = "setnx-bare-delete", key = "lock:1", wait = "10s", lease = "3s""#
    );
    assert_eq!(
        steps[3..5],
        [
            r#"redis = ["SADD", "seen", "1"], into = "reply""#,
            r#"refuse_if = ":reply = 0""#
        ]
    );
}

#[test]
fn a_kind_that_first_comes_after_megabytes_of_another_is_found() {
    let padding = "x".repeat(100_000);
    let early = (0..100).map(|nth| {
        format!("{nth} /* {padding} */ DELETE FROM line WHERE id = {nth}\n{nth} Quit\n")
    });
    let imported =
        of(&(early.collect::<String>() + "1 UPDATE item SET stock = stock + 1 WHERE id = 1"));
    assert_eq!(imported.statements, 101);
    assert!(imported.kinds[0].requests < 100, "all of the log was kept");
    assert_eq!(imported.kinds[1].name, "update-item");
}

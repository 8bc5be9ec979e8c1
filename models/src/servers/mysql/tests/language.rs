use std::time::Duration;

use locklab_sim::{Choices, Rig, Server};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::{STOCK, stock};
use crate::servers::mysql::{ErrorCode, Mysql, Query, Statement, Value};

fn refusal(sql: &str) -> String {
    let checked = Statement::parse(sql).and_then(|statement| stock().server.check(statement));
    checked.expect_err(sql).message
}

#[test]
fn placeholders_are_numbered_and_shown_with_their_values() {
    let text = "\u{feff}UPDATE stock /* ? */\r\nSET name = :이름, qty = ? WHERE name <> '가?:x' AND name = :이름 LIMIT ?;";
    let statement = Statement::parse(text).unwrap();
    assert_eq!(statement.parameters(), ["이름", "?", "?"]);
    assert_eq!(
        Query::new(statement, ["it's \\".into(), Value::Null, 1.into()]).to_string(),
        "UPDATE stock /* ? */\r\nSET name = 'it''s \\\\', qty = NULL WHERE name <> '가?:x' AND name = 'it''s \\\\' LIMIT 1;"
    );
}

#[test]
fn columns_and_expressions_are_known_without_a_server() {
    let select = Statement::parse("select s.`qty`, id + 1 AS next, s.* from STOCK s").unwrap();
    assert_eq!(select.column_names(), ["qty", "next", "*"]);
    assert_eq!(
        stock().server.column_names(select).unwrap(),
        ["qty", "next", "id", "qty", "name"]
    );
    let full = Statement::expression(":order >= :limit OR :order IS NULL").unwrap();
    assert_eq!(full.evaluate(&[2.into(), 3.into()]), Ok(false.into()));
    assert_eq!(full.evaluate(&[Value::Null, 3.into()]), Ok(true.into()));
    assert_eq!(full.evaluate(&[]), Err(ErrorCode::WRONG_ARGUMENTS));
}

#[test]
fn what_is_outside_the_subset_is_refused_by_name() {
    for (sql, named) in [
        (
            "SELECT * FROM stock a FULL JOIN stock b ON a.id = b.id",
            "FULL JOIN",
        ),
        ("SELECT * FROM stock a NATURAL JOIN stock b", "NATURAL"),
        ("SELECT id FROM stock a, stock b", "more than one table"),
        ("SELECT qty FROM stock GROUP BY qty WITH ROLLUP", "ROLLUP"),
        ("SELECT 1 EXCEPT SELECT 2", "EXCEPT"),
        (
            "WITH RECURSIVE s AS (SELECT 1) SELECT * FROM s",
            "RECURSIVE",
        ),
        (
            "SELECT * FROM stock FORCE INDEX (nam)",
            "the nearest is `name`",
        ),
        ("SELECT /*+ NO_ICP(stock) */ * FROM stock", "hint"),
        ("SELECT qty INTO OUTFILE 'f' FROM stock", "'f'"),
        ("SELECT SLEEP(1)", "SLEEP"),
        ("SELECT @@version", "@@version"),
        ("SELECT COUNT(*) OVER () FROM stock", "OVER"),
        ("SELECT GET_LOCK(name, 0) FROM stock", "GET_LOCK"),
        ("SELECT id, COUNT(*) FROM stock", "aggregate"),
        ("SELECT IF(@a, GET_LOCK('k', 0), 0)", "under a condition"),
        ("SELECT GET_LOCK('a', 0), GET_LOCK('b', 0)", "another call"),
        (
            "SELECT (SELECT MAX(a.qty) FROM stock b) FROM stock a",
            "outer columns",
        ),
        (
            "UPDATE stock a JOIN stock b ON b.id = a.id + 1 SET a.qty = b.qty, b.qty = a.qty",
            "joined UPDATE",
        ),
        (
            "UPDATE stock a JOIN stock b ON b.id = a.id + 1 SET a.qty = 0, a.name = a.qty",
            "joined UPDATE",
        ),
        (
            "SELECT qty FROM stock\nUPDATE stock SET qty = 1",
            "`;` is missing between two statements, before the UPDATE in line 2",
        ),
        (
            "INSERT INTO stock SELECT * FROM stock\nDELETE FROM stock COMMIT",
            "before the DELETE",
        ),
        (
            "CREATE TABLE a (id INT) CREATE TABLE b (id INT)",
            "`;` is missing",
        ),
        ("SELECT * FROM stock WHERE name REGEXP 'a'", "REGEXP"),
        (
            "UPDATE stock SET qty = (SELECT MAX(qty) FROM stock)",
            "1093",
        ),
        (
            "SELECT * FROM stock WHERE id IN (SELECT id, qty FROM stock)",
            "one column",
        ),
        ("SET sql_mode = 'ANSI_QUOTES'", "ANSI_QUOTES"),
        ("SET time_zone = '+09:00'", "+09:00"),
        (
            "INSERT INTO stock VALUES (1, 1, 'a') RETURNING id",
            "RETURNING is PostgreSQL's",
        ),
        (
            "INSERT INTO stock VALUES (1, 1, 'a') ON CONFLICT DO NOTHING",
            "PostgreSQL's dialect",
        ),
        ("SELECT * FROM stock WHERE id = $1", "PostgreSQL"),
        ("SELECT * FROM \"stock\"", "PostgreSQL"),
        ("SELECT id::text FROM stock", "PostgreSQL"),
        ("SELECT * FROM stock FOR NO KEY UPDATE", "PostgreSQL"),
        ("SELECT pg_advisory_xact_lock(1)", "PostgreSQL"),
        ("SELECT NOW() - INTERVAL '5 minutes'", "PostgreSQL"),
        ("CREATE TABLE t (id BIGSERIAL PRIMARY KEY)", "PostgreSQL"),
        ("SELECT 1 = 1 XOR 2 = 2", "add brackets"),
        ("SELECT 2 & 1 << 2", "add brackets"),
        (
            "UPDATE stock SET qty = COALESCE(CAST('1.5' AS JSON), JSON_OBJECT())",
            "a choice of JSON",
        ),
        (
            "SELECT JSON_QUOTE(SUBSTRING(2.5e0, 2))",
            "JSON_QUOTE of such types",
        ),
        (
            "SELECT LEFT(name, 1) LIKE UNHEX('1e2') FROM stock",
            "computed bytes",
        ),
        ("COMMIT AND CHAIN", "CHAIN"),
        (
            "SET GLOBAL TRANSACTION ISOLATION LEVEL SERIALIZABLE",
            "GLOBAL",
        ),
        ("SET @@global.autocommit = 0", "global"),
        ("LOCK TABLES stock WRITE", "LOCK TABLES"),
        ("CREATE TABLE t (id INT) ENGINE=MyISAM", "MyISAM"),
        ("CREATE TEMPORARY TABLE t (id INT)", "TEMPORARY"),
        ("CREATE TABLE t (s TEXT, KEY ((LOWER(s))))", "LOWER(s)"),
        ("DROP TABLE stock", "after the set-up"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("SELECT qty FROM stocks", "the nearest is `stock`"),
        ("UPDATE stock SET qyt = 1", "the nearest is `qty`"),
    ] {
        assert!(refusal(sql).contains(named), "{sql}: {}", refusal(sql));
    }
}

#[test]
fn a_constraint_added_later_must_hold_for_the_rows_there() {
    let with = |more: &[&str]| {
        Mysql::with_setup(STOCK.iter().chain(more))
            .err()
            .map(|error| (error.code, error.setup_index))
    };
    let unique = "CREATE UNIQUE INDEX u ON stock (qty)";
    assert_eq!(with(&[unique]), None);
    assert_eq!(
        with(&["UPDATE stock SET qty = 1", unique]),
        Some((ErrorCode::DUPLICATE_KEY, Some(3)))
    );
    let foreign = "ALTER TABLE stock ADD FOREIGN KEY (qty) REFERENCES stock (id)";
    assert_eq!(with(&[foreign]), Some((ErrorCode::NO_PARENT_ROW, Some(2))));
}

#[test]
fn nesting_is_limited() {
    let shapes = [
        ("(", ")"),
        ("- ", ""),
        ("NOT ", ""),
        ("1 + ", ""),
        ("ABS(", ")"),
        ("(SELECT ", ")"),
        ("", " IS NULL"),
        ("CASE WHEN ", " THEN 1 END"),
        ("LEAST(1, 2) + ", ""),
    ];
    for (before, after) in shapes {
        let nested = |depth| {
            format!(
                "SELECT {}1{} FROM stock",
                before.repeat(depth),
                after.repeat(depth)
            )
        };
        assert!(
            refusal(&nested(20_000)).contains("too deeply"),
            "{before}{after}"
        );
        // Whatever is accepted must also run within a thread's stack.
        let accepted = (1..200).map_while(|depth| Statement::parse(&nested(depth)).ok());
        let (depth, deepest) = accepted.enumerate().last().unwrap();
        assert!(depth >= 8, "{before}{after}");
        stock().send(0, Query::new(deepest, []));
    }
}

const TABLES: [&str; 4] = [
    "CREATE TABLE a ( id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY , n DECIMAL ( 5 , 2 ) DEFAULT 1 , s VARCHAR ( 4 ) UNIQUE , d DATETIME ( 3 ) , e ENUM ( 'x' , 'y' ) , KEY ( n , d ) , KEY ( e ) , CHECK ( n <> 3 ) ) AUTO_INCREMENT = 2",
    "CREATE TABLE b ( id TINYINT , n BIGINT UNSIGNED , s INT GENERATED ALWAYS AS ( id + 1 ) STORED , FOREIGN KEY ( n ) REFERENCES a ( id ) ON DELETE CASCADE )",
    "INSERT INTO a VALUES ( 1 , 1.5 , '가' , NOW ( 3 ) , 'x' ) , ( NULL , 2 , 'b' , NULL , NULL )",
    "INSERT INTO b ( id , n ) VALUES ( 1 , 1 ) , ( 2 , 2 )",
];

const STATEMENTS: [&str; 12] = [
    "SELECT id , n * 2 FROM a WHERE n BETWEEN 1 AND ? AND d IS NOT NULL OR s IN ( 'b' , ? ) ORDER BY n DESC , 1 LIMIT 1 , 2 FOR UPDATE",
    "SELECT SUM( n / ? ) , COUNT( DISTINCT s , e ) , MAX( d + INTERVAL ? DAY ) FROM a WHERE e = 'x' FOR SHARE",
    "SELECT ( SELECT MIN( id ) FROM b ) % ? , CASE ? WHEN 1 THEN CONCAT( 'a' , 2 ) END , EXISTS ( SELECT * FROM a )",
    "SELECT * FROM a WHERE n = ? AND d > ? ORDER BY d DESC FOR UPDATE",
    "INSERT IGNORE INTO a ( id , n , s ) VALUES ( ? , ? , 'b' ) , ( 0 , 1 , ? ) ON DUPLICATE KEY UPDATE n = GREATEST( n , VALUES( n ) )",
    "INSERT INTO b ( id , n ) VALUES ( ? , 1 )",
    "UPDATE a SET id = id + ? , n = - n DIV 2 , d = ? WHERE id <> 1 ORDER BY s LIMIT 2",
    "DELETE FROM a WHERE id >= ? AND NOT s = 'c'",
    "SELECT GET_LOCK( ? , ? )",
    "SET innodb_lock_wait_timeout = ?",
    "BEGIN",
    "ROLLBACK",
];

const ODD_WORDS: [&str; 22] = [
    "",
    "0",
    "-1",
    "9223372036854775807",
    "-9223372036854775808",
    "79228162514264337593543950335",
    "0.0000000000000000000000000001",
    "1e400",
    "NULL",
    "DEFAULT",
    "''",
    "'9999-12-31 23:59:59.9999'",
    "'",
    "`",
    "(",
    ")",
    "*",
    "?",
    ":x",
    "\0",
    "한",
    "/*",
];

/// A statement with a few of its words replaced.
fn damaged(texts: &'static [&'static str]) -> impl Strategy<Value = String> {
    let words: Vec<_> = (TABLES.iter().chain(&STATEMENTS))
        .flat_map(|text| text.split(' '))
        .collect();
    let edit = (
        any::<Index>(),
        prop_oneof![select(&ODD_WORDS[..]), select(words)],
    );
    (select(texts), prop::collection::vec(edit, 0..3)).prop_map(|(text, edits)| {
        let mut words: Vec<_> = text.split(' ').collect();
        edits
            .into_iter()
            .for_each(|(at, word)| *at.get_mut(&mut words) = word);
        words.join(" ")
    })
}

fn odd_value() -> impl Strategy<Value = Value> {
    let values = ODD_WORDS.iter().chain(&["1", "2", "'b'", "1.5"]);
    select(
        values
            .filter_map(|word| Statement::expression(word).ok()?.evaluate(&[]).ok())
            .collect::<Vec<_>>(),
    )
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_set_up_is_an_error_or_a_server(sql in damaged(&TABLES), at in 0..4_usize) {
        let mut setup = TABLES;
        setup[at] = &sql;
        if let Err(error) = Mysql::with_setup(setup) {
            prop_assert!(error.setup_index >= Some(at) && !error.message.is_empty());
        }
    }

    #[test]
    fn every_damaged_statement_is_refused_or_answered(
        steps in prop::collection::vec((0..3_u32, damaged(&STATEMENTS), odd_value(), odd_value()), 1..24),
        seed: u64,
    ) {
        let mut rig = Rig::new(Mysql::with_setup(TABLES).unwrap(), Choices::seeded(seed));
        let mut sent = 0;
        for (conn, sql, first, rest) in steps {
            let Ok(statement) = Statement::parse(&sql) else { continue };
            let params = std::iter::once(first).chain(std::iter::repeat(rest));
            let query = Query::new(statement, params.take(statement.parameters().len()));
            prop_assert!(!query.to_string().is_empty());
            rig.server.peek(&query, rig.now());
            rig.send(conn, query);
            sent += 1;
        }
        rig.server.show(rig.now());
        rig.wait(Duration::from_secs(1 << 40));
        // Only a GET_LOCK with no limit can still be waiting.
        prop_assert!(rig.take_sent().len() == sent || rig.server.lock_waits().iter().any(|wait| wait.wanted.contains("named")));
    }
}

#[test]
fn a_statement_tells_its_verb_its_tables_and_whether_it_reads_the_clock() {
    use crate::servers::mysql::Verb;
    for (sql, verb, tables, written, clock) in [
        (
            "SELECT (SELECT 1 FROM a), (SELECT 1 FROM A) FROM b",
            Verb::Select,
            &["a", "b"][..],
            None,
            false,
        ),
        (
            "INSERT INTO a VALUES (CURRENT_TIMESTAMP)",
            Verb::Insert,
            &["a"],
            Some("a"),
            true,
        ),
        (
            "UPDATE a SET x = 1 WHERE d < NOW(3)",
            Verb::Update,
            &["a"],
            Some("a"),
            true,
        ),
        ("DELETE FROM a", Verb::Delete, &["a"], Some("a"), false),
        ("SELECT GET_LOCK('k', 1)", Verb::Other, &[], None, false),
    ] {
        let statement = Statement::parse(sql).unwrap();
        assert_eq!(
            (statement.verb(), statement.reads_clock()),
            (verb, clock),
            "{sql}"
        );
        let mut named = statement.tables().to_vec();
        named.sort();
        assert_eq!(named, tables, "{sql}");
        assert_eq!(
            statement.written_table().map(|name| name.as_str()),
            written,
            "{sql}"
        );
    }
}

#[test]
fn unix_milliseconds_beside_a_datetime_are_that_moment() {
    let setup = [
        "CREATE TABLE hold (id INT PRIMARY KEY, plain DATETIME(3), keyed DATETIME(3), KEY (keyed))",
        "INSERT INTO hold VALUES (1, NOW(), NOW()), (2, 1735689605000, 1735689605000)",
    ];
    let mut rig = Rig::new(Mysql::with_setup(setup).unwrap(), Choices::plain());
    let steps = [
        "A: SELECT id FROM hold WHERE plain < 1735689600000 + 1",
        "A: SELECT id FROM hold WHERE 1735689600000 < keyed FOR UPDATE",
        "A: SELECT plain FROM hold WHERE keyed = 1735689605000",
    ];
    assert_eq!(
        super::run(&mut rig, &steps),
        ["A: 1", "A: 2", "A: '2025-01-01 00:00:05'"]
    );
}

#[test]
fn an_insert_tells_the_first_key_that_it_generated() {
    let setup = ["CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, code INT UNIQUE)"];
    let mut rig = Rig::new(Mysql::with_setup(setup).unwrap(), Choices::plain());
    for (sql, key) in [
        ("INSERT INTO t (code) VALUES (1), (2)", Some(1)),
        ("INSERT IGNORE INTO t (code) VALUES (1)", None),
        ("INSERT INTO t (code) VALUES (3)", Some(4)),
    ] {
        rig.send(0, super::query(sql));
        let sent = rig.take_sent();
        let [
            (
                _,
                locklab_sim::Sent::Reply(crate::servers::mysql::Reply::Done {
                    generated_key, ..
                }),
            ),
        ] = &sent[..]
        else {
            panic!("{sql} gave {sent:?}")
        };
        assert_eq!(*generated_key, key, "{sql}");
    }
}

#[test]
fn a_divisor_that_is_too_small_for_the_model_is_not_taken_for_zero() {
    let answers = super::run(
        &mut stock(),
        &["A: SELECT 0 DIV 1e-38", "A: SELECT 0 DIV 0e0"],
    );
    assert!(answers[0].contains("more digits"), "{answers:?}");
    assert_eq!(answers[1], "A: NULL");
}

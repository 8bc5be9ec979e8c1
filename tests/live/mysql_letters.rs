//! Among the characters that the model agrees to compare, it takes the same ones for equal as MySQL does.

use locklab::live::Live;
use locklab_models::servers::mysql::{Mysql, Query, Statement};
use locklab_sim::{Choices, Rig, Server};

use crate::mysql_client::{Answer, Client};

#[test]
fn known_characters_are_equal_where_the_server_says_so() {
    let live = Live::new(Some(&crate::url("LOCKLAB_MYSQL")), None).unwrap();
    let probe = Statement::expression("CONCAT(?, 'a') = 'a'").unwrap();
    let is_known = |letter: &char| {
        probe
            .evaluate(&[letter.to_string().as_str().into()])
            .is_ok()
    };
    let letters = Vec::from_iter((' '..'\u{20000}').filter(is_known));
    assert!(letters.len() > 30_000);
    let row = |letter: &char| {
        format!(
            "({}, x'{}')",
            u32::from(*letter),
            String::from_iter(
                format!("{letter}|")
                    .bytes()
                    .map(|byte| format!("{byte:02x}"))
            )
        )
    };
    let inserts = letters.chunks(5000).map(|some| {
        format!(
            "INSERT INTO t VALUES {}",
            Vec::from_iter(some.iter().map(row)).join(", ")
        )
    });
    let setup = Vec::from_iter(
        ["CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(2))".to_owned()]
            .into_iter()
            .chain(inserts),
    );
    let database = live
        .database(&Vec::from_iter(
            setup.iter().map(|sql| Statement::parse(sql).unwrap()),
        ))
        .unwrap();
    let (mut server, model) = (
        Client::open(database.name()),
        Rig::new(Mysql::with_setup(&setup).unwrap(), Choices::plain()),
    );
    let mut differences = Vec::new();
    for collation in [
        "0900_ai_ci",
        "0900_as_ci",
        "0900_as_cs",
        "general_ci",
        "unicode_ci",
        "bin",
    ] {
        let sql = format!(
            "SELECT MIN(id), COUNT(*), SUM(id) FROM t GROUP BY s COLLATE utf8mb4_{collation} HAVING COUNT(*) > 1"
        );
        let ours = model
            .server
            .peek(
                &Query::new(Statement::parse(&sql).unwrap(), []),
                model.now(),
            )
            .unwrap();
        let (Answer::Rows(ours), Answer::Rows(theirs)) = (Answer::of(&ours), server.run(&sql))
        else {
            panic!("{sql} failed")
        };
        for (side, these, those) in [("model", &ours, &theirs), ("server", &theirs, &ours)] {
            for class in these.iter().filter(|class| !those.contains(class)) {
                let [first, count] =
                    [0, 1].map(|at| class[at].as_ref().unwrap().parse::<u32>().unwrap());
                differences.push(format!(
                    "{collation}: on the {side}, {count} equal U+{first:04X} {}",
                    char::from_u32(first).unwrap()
                ));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

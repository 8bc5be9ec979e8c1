//! What recorded cases cannot show: notes, hashes, refusals and damaged input.

mod language;
mod limits;
mod plans;
mod races;
mod server;
mod setup;
mod unguarded;

use locklab_sim::{Choices, Rig, Sent};

use super::{Mysql, Query, Statement};

const STOCK: [&str; 2] = [
    "CREATE TABLE stock (id INT PRIMARY KEY, qty INT NOT NULL, name VARCHAR(9), UNIQUE KEY (name))",
    "INSERT INTO stock VALUES (1, 5, 'a'), (2, 6, 'b')",
];

fn stock() -> Rig<Mysql> {
    Rig::new(Mysql::with_setup(STOCK).unwrap(), Choices::plain())
}

fn query(sql: &str) -> Query {
    Query::new(Statement::parse(sql).unwrap(), [])
}

/// Runs steps such as `A: BEGIN`, and returns what was sent back in the same form.
fn run(rig: &mut Rig<Mysql>, steps: &[&str]) -> Vec<String> {
    for step in steps {
        rig.send(u32::from(step.as_bytes()[0] - b'A'), query(&step[3..]));
    }
    let spell = |(conn, sent)| {
        let on = char::from(b'A' + conn as u8);
        match sent {
            Sent::Reply(reply) | Sent::Push(reply) => format!("{on}: {reply}"),
            Sent::Close => format!("{on} is closed"),
        }
    };
    rig.take_sent().into_iter().map(spell).collect()
}

//! A live run leaves nothing behind, touches nothing else, and tells no password.

use std::net::TcpListener;

use locklab::live::{Error, Live};
use locklab::script::Case;
use mysql_async::prelude::Queryable;
use redis::cmd;

use crate::url;

/// Somebody else's database, key, subscription and named lock, all under the names that the cases
/// below use.
pub struct Bystander {
    name: String,
    runtime: tokio::runtime::Runtime,
    mysql: mysql_async::Conn,
    redis: redis::Connection,
}

impl Bystander {
    pub fn new(test: &str) -> Bystander {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let options =
            mysql_async::OptsBuilder::from_opts(url("LOCKLAB_MYSQL").as_str()).prefer_socket(false);
        let mut bystander = Bystander {
            name: format!("bystander_{test}_{}", std::process::id()),
            mysql: runtime.block_on(mysql_async::Conn::new(options)).unwrap(),
            redis: connect_redis(),
            runtime,
        };
        let name = bystander.name.clone();
        bystander.sql(&format!(
            "CREATE DATABASE {name}; USE {name}; CREATE TABLE stock (id INT PRIMARY KEY);
             INSERT INTO stock VALUES (7); DO GET_LOCK('{name}', 0)"
        ));
        cmd("SET")
            .arg(&name)
            .arg("mine")
            .exec(&mut bystander.redis)
            .unwrap();
        bystander
    }

    fn sql(&mut self, sql: &str) {
        self.runtime.block_on(self.mysql.query_drop(sql)).unwrap();
    }

    /// Its own data, and the names of all databases, named locks and keys.
    pub fn sees(&mut self) -> Vec<String> {
        let all = "SELECT schema_name FROM information_schema.schemata
            UNION ALL SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()
            UNION ALL SELECT CONCAT('row ', id) FROM stock
            UNION ALL SELECT CONCAT('lock ', object_name) FROM performance_schema.metadata_locks
                WHERE object_type = 'USER LEVEL LOCK'";
        let mut seen: Vec<String> = self.runtime.block_on(self.mysql.query(all)).unwrap();
        seen.extend(
            cmd("KEYS")
                .arg("*")
                .query::<Vec<String>>(&mut self.redis)
                .unwrap(),
        );
        seen.push(cmd("GET").arg(&self.name).query(&mut self.redis).unwrap());
        seen.sort();
        seen
    }

    fn case(&self, text: &str) -> Case {
        Case::parse(&text.replace("NAME", &self.name)).unwrap()
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        self.sql(&format!("DROP DATABASE {}", self.name));
        cmd("DEL").arg(&self.name).exec(&mut self.redis).unwrap();
    }
}

fn connect_redis() -> redis::Connection {
    redis::Client::open(url("LOCKLAB_REDIS"))
        .unwrap()
        .get_connection()
        .unwrap()
}

const ON_MYSQL: &str = r#"
setup = ["CREATE TABLE stock (id INT PRIMARY KEY)", "INSERT INTO stock VALUES (1)"]
step = [
  { on = "A", sql = "SELECT GET_LOCK('NAME', 0)", expect = "rows [[1]]" },
  { on = "A", sql = "BEGIN", expect = "ok 0" },
  { on = "A", sql = "DELETE FROM stock", expect = "ok 1" },
  { on = "B", sql = "UPDATE stock SET id = 2", expect = "blocks" },
  { on = "C", sql = "SELECT GET_LOCK('NAME', -1)", expect = "blocks" },
  # LAST
]"#;

const ON_REDIS: &str = r#"
step = [
  { on = "A", redis = ["MGET", "x", "NAME"], expect = "list [null, null]" },
  { on = "A", script = ["compare-and-delete", "NAME", "mine"], expect = "int 0" },
  { on = "A", redis = ["KEYS", "*"], expect = "list []" },
  { on = "A", redis = ["SCAN", 0, "COUNT", 100000], expect = 'list ["0", []]' },
  { on = "A", redis = ["EVAL", "return {redis.call('KEYS', '*'), redis.call('SCAN', 0, 'COUNT', 100000)[2]}", 0], expect = "list [[], []]" },
  { on = "A", redis = ["EVAL", "return redis.call('ZUNIONSTORE', 'NAME', 1, 'NAME')", 0], expect = "int 0" },
  { on = "A", redis = ["PUBLISH", "NAME", "hello"], expect = "int 0" },
  { on = "A", script = ["acquire", "NAME", 60000, "a"], expect = "nil" },
  { on = "A", script = ["release", "NAME", "latch", "NAME", 60000, "a", 60000], expect = "int 1" },
  { on = "A", redis = ["MSET", "x", "1", "NAME", "theirs"], expect = "ok" },
  { on = "A", redis = ["MULTI"], expect = "ok" },
  # LAST
]"#;

#[test]
fn a_run_touches_nothing_else_even_in_the_database_that_its_url_names() {
    let mut bystander = Bystander::new("run");
    let before = bystander.sees();
    let mut subscriber = connect_redis();
    let mut subscription = subscriber.as_pubsub();
    subscription.subscribe(&bystander.name).unwrap();

    let theirs = format!("{}/{}", url("LOCKLAB_MYSQL"), bystander.name);
    let live = Live::new(Some(&theirs), Some(&url("LOCKLAB_REDIS"))).unwrap();
    for text in [ON_MYSQL, ON_REDIS] {
        for line in live.play(&bystander.case(text)).unwrap() {
            assert!(line.unmet.is_empty(), "{line:?}");
        }
    }

    assert_eq!(bystander.sees(), before);
    cmd("PUBLISH")
        .arg(&bystander.name)
        .arg("first")
        .exec(&mut bystander.redis)
        .unwrap();
    assert_eq!(
        subscription.get_message().unwrap().get_payload_bytes(),
        b"first"
    );
}

#[test]
fn a_run_that_fails_or_is_interrupted_cleans_up() {
    let mut bystander = Bystander::new("failure");
    let before = bystander.sees();

    let faulty = ON_MYSQL.replace("# LAST", r#"{ on = "B", sql = "COMMIT" }"#);
    assert!(matches!(
        crate::live().play(&bystander.case(&faulty)),
        Err(Error::Case(_))
    ));
    assert_eq!(bystander.sees(), before);

    for text in [ON_MYSQL, ON_REDIS] {
        let stop = &*Box::leak(Box::new(locklab::Progress::new()));
        let live = crate::live().stopped_by(stop);
        let case = bystander.case(&text.replace("# LAST", "{ wait_ms = 3600000 }"));
        let run = std::thread::spawn(move || live.play(&case));
        while bystander.sees().len() < before.len() + 2 {
            assert!(!run.is_finished());
        }
        stop.stop();
        assert!(matches!(run.join().unwrap(), Err(Error::Interrupted)));
        assert_eq!(bystander.sees(), before);
    }
}

#[test]
fn an_error_names_the_server_but_not_the_password() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = |variable| url(variable).rsplit(['@', '/']).next().unwrap().to_owned();
    let silent_address = silent.local_addr().unwrap().to_string();
    for (mysql, redis) in [
        (address("LOCKLAB_MYSQL"), address("LOCKLAB_REDIS")),
        (silent_address.clone(), silent_address),
    ] {
        let urls = (
            format!("mysql://root:s3cret@{mysql}"),
            format!("redis://:s3cret@{redis}"),
        );
        let live = Live::new(Some(&urls.0), Some(&urls.1)).unwrap();
        for (text, address) in [(ON_MYSQL, mysql), (ON_REDIS, redis)] {
            let error = live.play(&Case::parse(text).unwrap()).unwrap_err();
            let told = format!("{error} {error:?}");
            assert!(
                told.contains(&address) && !told.contains("s3cret"),
                "{told}"
            );
        }
    }
    for (mysql, redis) in [
        (Some("mysql://u:s3cret@h?x=s3cret"), None),
        (None, Some("s3cret://:s3cret@h")),
    ] {
        let error = Live::new(mysql, redis).err().unwrap();
        assert!(!format!("{error} {error:?}").contains("s3cret"));
    }
}

//! A race harms nothing, and leaves nothing behind.

use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use redis::Commands;

use super::{NODE, node};
use crate::url;

fn mysql(sql: &str) -> Vec<String> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let mut conn = mysql_async::Conn::from_url(url("LOCKLAB_MYSQL"))
            .await
            .unwrap();
        conn.query(sql).await.unwrap()
    })
}

fn redis() -> redis::Connection {
    redis::Client::open(url("LOCKLAB_REDIS"))
        .unwrap()
        .get_connection()
        .unwrap()
}

fn assert_nothing_is_left() {
    let names =
        "SELECT schema_name FROM information_schema.schemata UNION SELECT user FROM mysql.user";
    assert!(
        mysql(names)
            .iter()
            .all(|name| !name.starts_with("locklab_"))
    );
    assert_eq!(redis().keys::<_, Vec<String>>("*").unwrap(), [""; 0]);
}

fn race(options: &[&str], command: &[&str]) -> Command {
    let mut race = Command::new(env!("CARGO_BIN_EXE_locklab"));
    race.args(["race", "tests/apps/node/race.toml"])
        .args(options)
        .arg("--")
        .args(command);
    race
}

fn all_of(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr[..]].concat()).into_owned()
}

#[test]
#[ignore = ".ci/race runs it"]
fn neither_the_dump_nor_the_application_reaches_another_database() {
    // The dump begins with `USE shop`.
    mysql(
        "DROP DATABASE IF EXISTS shop; CREATE DATABASE shop; CREATE TABLE shop.wallet AS SELECT 7 AS balance",
    );
    let race = node()
        .command([&["env", "OTHER_DATABASE=shop"], &NODE[..]].concat())
        .only(["reach-out"]);
    let said = race
        .run()
        .map_or_else(|error| error.to_string(), |report| report.to_string());
    assert!(said.contains("answers 500"), "{said}");
    assert_eq!(mysql("SELECT balance FROM shop.wallet"), ["7"]);
    assert_eq!(mysql("SHOW TABLES FROM shop"), ["wallet"]);
    mysql("DROP DATABASE shop");
    assert_nothing_is_left();
}

#[test]
#[ignore = ".ci/race runs it"]
fn a_redis_with_keys_is_refused_and_keeps_them() {
    let mut redis = redis();
    redis::cmd("SELECT").arg(5).exec(&mut redis).unwrap();
    redis.set::<_, _, ()>("mine", 1).unwrap();
    assert!(node().run().unwrap_err().to_string().contains("has keys"));
    assert_eq!(redis.del::<_, u32>("mine").unwrap(), 1);
    assert_nothing_is_left();
}

#[test]
#[ignore = ".ci/race runs it"]
fn an_application_that_goes_past_the_proxy_gets_one_request() {
    mysql("DROP DATABASE IF EXISTS usual; CREATE DATABASE usual; USE usual; CREATE TABLE item AS SELECT 1 AS id, 5 AS stock, 1 AS price;
           CREATE TABLE sale (item_id INT, price INT)");
    let usual = format!("DATABASE_URL={}/usual", url("LOCKLAB_MYSQL"));
    let error = node()
        .command([&["env", &usual], &NODE[..]].concat())
        .run()
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("has not talked to locklab's proxy"),
        "{error}"
    );
    assert_eq!(mysql("SELECT stock FROM usual.item"), ["4"]);
    mysql("DROP DATABASE usual");
}

#[test]
#[ignore = ".ci/race runs it"]
fn a_failed_start_shows_the_output_without_a_password() {
    let output = race(
        &[],
        &[
            "sh",
            "-c",
            "env | grep ^LOCKLAB_; echo no tables at {database_url}",
        ],
    )
    .output()
    .unwrap();
    let said = all_of(&output);
    assert_eq!(output.status.code(), Some(2));
    assert!(
        said.contains("no tables at mysql://locklab_")
            && said.contains(":***@")
            && !said.contains("LOCKLAB_"),
        "{said}"
    );
    assert_nothing_is_left();
}

#[test]
#[ignore = ".ci/race runs it"]
fn a_signal_ends_the_application_with_its_children_and_removes_its_database() {
    for signal in ["-INT", "-TERM"] {
        let folder = tempfile::tempdir().unwrap();
        let pid = folder.path().join("pid");
        let script = format!("{} & echo $! > {}; wait", NODE.join(" "), pid.display());
        let mut command = race(&["--each", "--faults", "none"], &["sh", "-c", &script]);
        let running = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let start = Instant::now();
        while redis().keys::<_, Vec<String>>("*").unwrap().is_empty() {
            assert!(start.elapsed() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_millis(50));
        }
        assert!(
            Command::new("kill")
                .args([signal, &running.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
        assert!(matches!(
            running.wait_with_output().unwrap().status.code(),
            Some(2 | 3)
        ));
        let stat = Path::new("/proc")
            .join(std::fs::read_to_string(pid).unwrap().trim())
            .join("stat");
        assert!(!std::fs::read_to_string(stat).is_ok_and(|stat| !stat.contains(") Z ")));
        assert_nothing_is_left();
    }
}

#[test]
#[ignore = ".ci/race runs it"]
fn no_report_or_file_has_a_password() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["story.json", "story.html", "flow.toml"]
        .map(|name| folder.path().join(name).display().to_string());
    let options = [
        "--only", "order", "--json", "--save", &paths[0], "--html", &paths[1], "--out", &paths[2],
    ];
    let output = race(&options, &NODE).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", all_of(&output));
    let url = url("LOCKLAB_MYSQL");
    let password = url.split([':', '@']).nth(2).unwrap();
    for text in paths
        .iter()
        .map(|path| std::fs::read_to_string(path).unwrap())
        .chain([all_of(&output)])
    {
        assert!(text.contains("stock") && !text.contains(password) && !text.contains("mysql://"));
    }
}

#[test]
#[ignore = ".ci/race runs it"]
fn servers_that_are_not_named_come_from_the_path_and_end_with_the_run() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = race(&["--only", "order", "--faults", "none"], &NODE);
    command
        .env_remove("LOCKLAB_MYSQL")
        .env_remove("LOCKLAB_REDIS")
        .env("TMPDIR", folder.path());
    let said = all_of(&command.env("PATH", folder.path()).output().unwrap());
    assert!(said.contains("is not on PATH. Install"), "{said}");
    let programs = format!("{}bin", mysql("SELECT @@basedir")[0]);
    let output = command
        .env("PATH", format!("{}:{programs}", url("PATH")))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", all_of(&output));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

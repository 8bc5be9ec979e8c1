//! JSON lines, as Logstash's and ECS's layouts, Logback, Log4j, Docker and CloudWatch write them.

use locklab_models::servers::mysql::DateTime;
use serde_json::Value;

/// The line that Spring Boot's plain layout would have written.
pub(super) fn as_plain(line: &str) -> Option<String> {
    let object: Value =
        serde_json::from_str(Some(line).filter(|line| line.starts_with('{'))?).ok()?;
    // A name with dots is one key in some layouts, and a path in others.
    let field = |name: &str| {
        let path = format!("/{}", name.replace('.', "/"));
        object.get(name).or_else(|| object.pointer(&path))
    };
    let text = |names: &[&str]| names.iter().find_map(|name| field(name)?.as_str());
    let message = text(&["formattedMessage", "message", "short_message", "msg", "log"])?;
    let loggers = [
        "logger_name",
        "loggerName",
        "log.logger",
        "logger",
        "_log_logger",
    ];
    let Some(logger) = text(&loggers) else {
        return Some(as_plain(message).unwrap_or_else(|| message.to_owned()));
    };
    let threads = [
        "thread_name",
        "threadName",
        "process.thread.name",
        "thread",
        "_process_thread_name",
    ];
    let number = |name: &str| field(name)?.as_i64();
    let millis = number("timestamp").or(number("timeMillis")).or_else(|| {
        let fraction = number("instant.nanoOfSecond")? / 1_000_000;
        number("instant.epochSecond")?
            .checked_mul(1000)?
            .checked_add(fraction)
    });
    let time = match millis.and_then(|millis| DateTime::from_micros(millis.checked_mul(1000)?)) {
        Some(at) => at.to_string(),
        None => text(&["@timestamp", "timestamp", "time"])
            .unwrap_or_default()
            .to_owned(),
    };
    let thread = text(&threads).unwrap_or_default();
    Some(format!("{time} DEBUG [{thread}] {logger} : {message}"))
}

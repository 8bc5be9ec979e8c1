//! Sorts a log's records by connection, marks every transaction's two ends, and drops drivers'
//! chatter. Memory is bounded: after the start of a log, only what has a new shape is kept.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hasher};
use std::sync::LazyLock;

use regex::Regex;
use smol_str::SmolStr;

use super::authors::Clues;
use super::logs::{Begin, Event, Evidence, Format, Position, Record, isolation_in};
use super::named_locks::{OF_A_TRANSACTION, named_lock};
use super::words::pattern;

/// A connection that is silent for longer, outside a transaction, has ended its request.
pub(super) const SILENCE_MICROS: i64 = 1_500_000;
/// This much of a log is kept whole.
const WHOLE_BYTES: usize = 8 << 20;
const KEPT_BYTES_MAX: usize = 32 << 20;
const PENDING_BYTES_MAX: usize = 32 << 20;
/// What a record or a session costs beyond its text.
const OVERHEAD_BYTES: usize = 128;
const BURST_RECORDS_MAX: usize = 2000;
/// Later in a log, a shape is kept until it has been seen this often.
const SAMPLES: u32 = 8;
const SHAPES_MAX: usize = 100_000;

/// What one connection did with no long silence: one request or many.
pub(super) struct Burst {
    pub records: Vec<(Position, Event)>,
    /// It runs from a connection's opening to its close.
    pub is_whole_connection: bool,
}

#[derive(Default)]
struct Session {
    records: Vec<(Position, Event)>,
    bytes: usize,
    is_early: bool,
    is_from_connect: bool,
    last_time: i64,
    /// How many transactions are open.
    depth: usize,
    named_locks: usize,
    /// `autocommit` is off, since this position.
    manual: Option<Position>,
    isolation: Option<&'static str>,
    next_isolation: Option<&'static str>,
    /// Where the statements begin that are in no known transaction.
    loose: usize,
}

/// All connections of all logs.
#[derive(Default)]
pub(super) struct Sessions {
    open: BTreeMap<(usize, SmolStr), Session>,
    pub bursts: Vec<Burst>,
    /// The definitions of tables among the statements.
    pub definitions: Vec<(Position, String)>,
    pub statements: u64,
    pub clues: Clues,
    shapes: HashMap<u64, u32>,
    read_bytes: usize,
    kept_bytes: usize,
    pending_bytes: usize,
}

/// What a statement means for its session.
enum Meaning {
    Work,
    Event(Event),
    Autocommit(bool),
    Isolation { level: &'static str, lasts: bool },
    Definition,
    Chatter,
}

fn meaning(statement: &str, format: Format) -> Meaning {
    static COMMENTS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?s:\s|\(|/\*.*?\*/|(?:-- |#)[^\n]*\n)*"));
    static FROM: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i-u)\bfrom\b\s*`?(dual\b|(information_schema|performance_schema|mysql|sys)`?\.)?",
        )
    });
    static LOCK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i-u)\b(get|release)_lock\b|\bpg_(try_)?advisory_(xact_)?(un)?lock(_shared)?\b")
    });
    static CATALOG: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?i-u)\b(from|join)\s+"?(pg_\w+|information_schema)\b"#));
    // What a function of the application's own does is unknown, so a call of it must not pass unseen.
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i-u)^select\s+(?:\w+\.)?(pg_\w+|current_\w+|\w+val|set_config|version|now|\w+_timestamp|cast|exists",
            r#"|coalesce|database|schema|user|last_insert_id|uuid\w*|gen_random_uuid|txid_\w+|to_reg\w+|(\w+|"\w+"))\s*\("#
        ))
    });
    static AUTOCOMMIT: LazyLock<Regex> = LazyLock::new(|| pattern(r"autocommit *= *'?(\w+)"));

    let code = &statement[COMMENTS
        .find(statement)
        .map_or(0, |comments| comments.end())..];
    let verb = code
        .split(|letter: char| !letter.is_ascii_alphabetic())
        .next()
        .unwrap_or_default();
    let is_of_the_application = || {
        FROM.captures_iter(code).any(|from| from.get(1).is_none()) && !CATALOG.is_match(code)
            || LOCK.is_match(code)
            || format != Format::General
                && CALL
                    .captures(code)
                    .is_some_and(|call| call.get(2).is_some())
    };
    match verb.to_lowercase().as_str() {
        "select" | "do" | "set" if is_of_the_application() => Meaning::Work,
        "with" | "insert" | "update" | "delete" | "replace" | "merge" | "call" | "lock" => {
            Meaning::Work
        }
        "do" | "copy" if format == Format::Postgresql => Meaning::Work,
        "begin" | "start" => Meaning::Event(Event::Begin(Begin {
            isolation: isolation_in(code),
            ..Begin::default()
        })),
        "commit" | "end" => Meaning::Event(Event::Commit),
        "rollback" if code.to_lowercase().contains(" to ") => Meaning::Work,
        "rollback" | "abort" => Meaning::Event(Event::Rollback),
        "create" | "alter" | "drop" => Meaning::Definition,
        "set" => {
            let code = code.to_lowercase();
            if let Some(found) = AUTOCOMMIT.captures(&code) {
                return Meaning::Autocommit(["1", "on", "true"].contains(&&found[1]));
            }
            let level = isolation_in(&code)
                .filter(|_| code.contains("isolation") && !code.contains("global"));
            let lasts = !code.contains("set transaction ") && !code.starts_with("set local");
            level.map_or(Meaning::Chatter, |level| Meaning::Isolation {
                level,
                lasts,
            })
        }
        _ => Meaning::Chatter,
    }
}

/// Equal for statements that differ only in their values. It is rough, and cheaper than a tokenizer.
fn fingerprint(statement: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    for outside_quotes in statement.split('\'').step_by(2) {
        for word in outside_quotes
            .split(|letter: char| !letter.is_ascii_alphabetic())
            .filter(|word| !word.is_empty())
        {
            hasher.write(word.as_bytes());
        }
    }
    hasher.finish()
}

impl Session {
    fn begin(&mut self, at: Position, mut begin: Begin) {
        begin.isolation = begin
            .isolation
            .or(self.next_isolation.take())
            .or(self.isolation);
        self.records.push((at, Event::Begin(begin)));
        self.depth += 1;
    }

    fn end(&mut self, at: Position, event: Event, format: Format) {
        if self.depth == 0
            && let Some((first, _)) = self.records.get(self.loose)
        {
            // p6spy logs no beginning, and a pool may have turned `autocommit` off before the log began.
            let begin = Begin {
                isolation: self.isolation,
                method: None,
                evidence: Evidence::OnlyItsEnd,
            };
            self.records
                .insert(self.loose, (*first, Event::Begin(begin)));
            self.depth = 1;
            self.manual = (format == Format::General).then_some(at);
        }
        if self.depth > 0 {
            self.depth -= 1;
            self.records.push((at, event));
        }
        self.manual = self.manual.map(|_| Position::default());
        self.loose = self.records.len();
    }

    fn work(&mut self, at: Position, statement: String) {
        let named = named_lock(&statement)
            .filter(|lock| lock.name != OF_A_TRANSACTION)
            .map(|lock| lock.takes);
        if let Some(since) = self.manual.filter(|_| self.depth == 0 && named.is_none()) {
            let is_fresh = at.time - since.time < SILENCE_MICROS && since.line > 0;
            self.begin(if is_fresh { since } else { at }, Begin::default());
        }
        match named {
            Some(true) => self.named_locks += 1,
            Some(false) => self.named_locks = self.named_locks.saturating_sub(1),
            None => {}
        }
        self.records.push((at, Event::Sql(statement)));
    }

    fn is_idle(&self) -> bool {
        self.depth == 0 && self.named_locks == 0
    }
}

impl Sessions {
    pub fn add(&mut self, format: Format, Record { at, session, event }: Record) {
        let key = (at.file, session);
        let mut session = self.open.remove(&key).unwrap_or_default();
        self.pending_bytes -= session.bytes;
        let is_silent = at.time - session.last_time > SILENCE_MICROS;
        // A commit after a silence tells that the statements before it were a transaction.
        let may_end_one = format == Format::P6spy
            && session.loose < session.records.len()
            && !matches!(event, Event::Sql(_));
        if session.is_idle()
            && !may_end_one
            && (is_silent || session.records.len() >= BURST_RECORDS_MAX)
        {
            self.close_burst(&mut session, false);
        }
        if session.records.is_empty() {
            session.is_early = self.read_bytes < WHOLE_BYTES;
        }
        session.last_time = at.time;
        match event {
            Event::Connect => {
                self.close_burst(&mut session, false);
                session = Session {
                    is_from_connect: true,
                    last_time: at.time,
                    ..Session::default()
                };
            }
            Event::Quit => return self.close_burst(&mut session, true),
            Event::Sql(statement) => self.statement(&mut session, at, statement, format),
            Event::Begin(begin) => session.begin(at, begin),
            ending => session.end(at, ending, format),
        }
        session.bytes += OVERHEAD_BYTES;
        self.pending_bytes += session.bytes;
        self.open.insert(key, session);
        if self.pending_bytes > PENDING_BYTES_MAX {
            self.close_all();
        }
    }

    fn statement(
        &mut self,
        session: &mut Session,
        at: Position,
        statement: String,
        format: Format,
    ) {
        self.clues.add(format, &statement);
        match meaning(&statement, format) {
            Meaning::Work => {
                self.statements += 1;
                self.read_bytes += statement.len() + OVERHEAD_BYTES;
                session.bytes += statement.len();
                session.work(at, statement);
            }
            // PostgreSQL only warns of it.
            Meaning::Event(Event::Begin(_))
                if session.depth > 0 && format == Format::Postgresql => {}
            Meaning::Event(Event::Begin(begin)) => {
                if session.depth > 0 {
                    session.end(at, Event::Commit, format);
                }
                session.begin(at, begin);
            }
            // PostgreSQL logs each BEGIN, and SQLAlchemy and others end what they have not begun.
            Meaning::Event(_) if session.depth == 0 && format == Format::Postgresql => {}
            Meaning::Event(ending) => session.end(at, ending, format),
            Meaning::Autocommit(is_on) => {
                if is_on && session.depth > 0 {
                    session.end(at, Event::Commit, format);
                }
                session.manual = (!is_on).then_some(at);
                session.loose = session.records.len();
            }
            Meaning::Isolation { level, lasts: true } => session.isolation = Some(level),
            Meaning::Isolation {
                level,
                lasts: false,
            } => match session.records.last_mut() {
                // In PostgreSQL it follows the BEGIN.
                Some((_, Event::Begin(begin))) => begin.isolation = Some(level),
                _ => session.next_isolation = Some(level),
            },
            Meaning::Definition if self.kept_bytes < WHOLE_BYTES => {
                self.kept_bytes += statement.len() + OVERHEAD_BYTES;
                self.definitions.push((at, statement));
            }
            Meaning::Definition | Meaning::Chatter => {}
        }
    }

    /// Ends the burst. A transaction that is still open is left out, since its outcome is unknown.
    fn close_burst(&mut self, session: &mut Session, has_quit: bool) {
        let mut records = std::mem::take(&mut session.records);
        while session.depth > 0
            && let Some((_, event)) = records.pop()
        {
            match event {
                Event::Begin(_) => session.depth -= 1,
                Event::Commit | Event::Rollback => session.depth += 1,
                _ => {}
            }
        }
        let mut has_rare_shape = false;
        for (_, event) in &records {
            if let Event::Sql(statement) = event
                && self.shapes.len() < SHAPES_MAX
            {
                let seen = self.shapes.entry(fingerprint(statement)).or_default();
                has_rare_shape |= *seen < SAMPLES;
                *seen = seen.saturating_add(1);
            }
        }
        if !records.is_empty() {
            let is_whole_connection = std::mem::take(&mut session.is_from_connect) && has_quit;
            if (session.is_early || has_rare_shape) && self.kept_bytes < KEPT_BYTES_MAX {
                self.kept_bytes += session.bytes;
                self.bursts.push(Burst {
                    records,
                    is_whole_connection,
                });
            }
        }
        (session.bytes, session.loose) = (0, 0);
    }

    /// Ends every burst, and forgets the connections.
    pub fn close_all(&mut self) {
        for mut session in std::mem::take(&mut self.open).into_values() {
            self.close_burst(&mut session, false);
        }
        self.pending_bytes = 0;
    }
}

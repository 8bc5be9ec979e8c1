//! Redis cases, and running them on the model or on anything else that speaks Redis.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use locklab_models::scripts;
use locklab_models::servers::redis::{Command, Redis, Reply, Word};
use locklab_sim::{Choices, Rig, Sent};
use serde::Deserialize;
use serde_json::Value as Json;
use toml::Spanned;

use super::{CaseError, Connections, Line};

/// A command that gets no reply within this long never will: nothing else in a case runs meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);

/// What comes of a command that waits for data.
const BLOCKS: &str = "blocks";

/// Steps on named connections to a server that starts empty.
#[derive(Clone, Debug, Default)]
pub struct Case {
    /// What the case shows.
    pub about: String,
    /// Its steps, in order.
    pub steps: Vec<Step>,
}

/// One action, and what is expected of it.
#[derive(Clone, Debug)]
pub struct Step {
    /// What is done.
    pub action: Action,
    /// The reply that it must have.
    pub expect: Option<Expect>,
    /// What other connections must get meanwhile.
    pub receives: Inboxes,
}

/// What a step does.
#[derive(Clone, Debug)]
pub enum Action {
    /// Sends a command.
    Call {
        /// The connection's name.
        on: String,
        /// The command.
        command: Box<Command>,
    },
    /// The next step on this name opens a new connection.
    Disconnect {
        /// The connection's name.
        on: String,
    },
    /// Lets time pass.
    Wait(Duration),
}

/// By connection, the messages that it got, each as `channel payload`, and then the reply that
/// ended its blocking, as `expect` writes it.
pub type Inboxes = BTreeMap<String, Vec<String>>;

/// What came of one step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    /// None if the step is no command, or one that now blocks.
    pub reply: Option<Reply>,
    /// What the connections got meanwhile.
    pub received: Inboxes,
}

/// An expected reply, with the text that it was written as.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Expect(String, Pattern);

#[derive(Clone, Debug)]
enum Pattern {
    Text,
    Between(i64, i64),
    List(Vec<Json>),
}

impl TryFrom<String> for Expect {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Expect, Self::Error> {
        let pattern = match text.split_once(' ') {
            None if text == "ok" || text == "nil" || text == BLOCKS => Some(Pattern::Text),
            Some(("str" | "bytes" | "error", _)) => Some(Pattern::Text),
            Some(("int", range)) => {
                let (low, high) = range.split_once("..").unwrap_or((range, range));
                (low.parse().ok().zip(high.parse().ok()))
                    .map(|(low, high)| Pattern::Between(low, high))
            }
            Some(("list", json)) => serde_json::from_str(json).ok().map(Pattern::List),
            _ => None,
        };
        let forms = "expected ok, nil, int N, int LOW..HIGH, str TEXT, bytes ESCAPED, list [JSON], error WORD or blocks";
        Ok(Expect(text, pattern.ok_or(forms)?))
    }
}

impl Expect {
    fn admits(&self, reply: &Reply, command: &Command) -> bool {
        match (&self.1, reply) {
            (Pattern::Between(low, high), Reply::Int(number)) => (low..=high).contains(&number),
            (Pattern::List(expected), Reply::List(items)) => {
                let mut lists = [expected.clone(), items.iter().map(json).collect()];
                // A real server lists sets and keys in an order that changes with each start.
                if let Some("SMEMBERS" | "SUNION" | "SINTER" | "SDIFF" | "SPOP" | "KEYS") =
                    command.name()
                {
                    lists
                        .iter_mut()
                        .for_each(|list| list.sort_by_key(Json::to_string));
                }
                lists[0] == lists[1]
            }
            _ => self.0 == describe(reply),
        }
    }
}

/// A reply as `expect` writes it.
pub fn describe(reply: &Reply) -> String {
    match reply {
        Reply::Ok | Reply::Nil => reply.to_string().to_lowercase(),
        Reply::Int(number) => format!("int {number}"),
        Reply::Status(text) | Reply::Text(text) => format!("str {text}"),
        Reply::Bytes(bytes) => format!("bytes {}", bytes.escape_ascii()),
        Reply::List(_) => format!("list {}", json(reply)),
        Reply::Error(line) => format!("error {}", line.split(' ').next().unwrap_or(line)),
        Reply::Message { channel, payload } => format!("{channel} {payload}"),
    }
}

fn json(reply: &Reply) -> Json {
    match reply {
        Reply::Nil => Json::Null,
        Reply::Int(number) => (*number).into(),
        Reply::Status(text) | Reply::Text(text) | Reply::Error(text) => text.as_str().into(),
        Reply::Bytes(bytes) => bytes.to_vec().into(),
        Reply::List(items) => items.iter().map(json).collect(),
        Reply::Ok | Reply::Message { .. } => reply.to_string().into(),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenCase {
    #[serde(default)]
    about: String,
    step: Vec<Spanned<WrittenStep>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    on: Option<String>,
    redis: Option<Spanned<Vec<Argument>>>,
    script: Option<Spanned<Vec<Argument>>>,
    #[serde(default)]
    disconnect: bool,
    wait_ms: Option<u32>,
    expect: Option<Expect>,
    #[serde(default)]
    receives: Inboxes,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected text in quotes, a whole number, or a list of bytes"
)]
enum Argument {
    Text(String),
    Int(i64),
    Bytes(Vec<u8>),
}

fn command_of(
    written: Spanned<Vec<Argument>>,
    build: fn(Vec<Word>) -> Result<Command, String>,
) -> Result<Box<Command>, CaseError> {
    let span = written.span();
    let words = written
        .into_inner()
        .into_iter()
        .map(|argument| match argument {
            Argument::Text(text) => Word::from(text),
            Argument::Int(number) => Word::from(number),
            Argument::Bytes(bytes) => Word::from(&bytes[..]),
        });
    build(words.collect())
        .map(Box::new)
        .map_err(|message| CaseError::at(span, message))
}

fn plain_command(words: Vec<Word>) -> Result<Command, String> {
    let command = Command::new(words);
    command.check().map_err(|refusal| refusal.to_string())?;
    Ok(command)
}

/// A built-in script's name, its keys, then its arguments.
fn script_command(words: Vec<Word>) -> Result<Command, String> {
    let named = |name: &Word| scripts::ALL.into_iter().find(|script| name.is(script.name));
    let Some(script) = words.first().and_then(named) else {
        let names = scripts::ALL.map(|script| script.name).join(", ");
        return Err(format!("expected the name of a script: {names}"));
    };
    let wanted = [script.keys, script.args].concat();
    if words.len() != 1 + wanted.len() {
        return Err(format!("{} takes {}", script.name, wanted.join(", ")));
    }
    let (keys, args) = words[1..].split_at(script.keys.len());
    Ok(Command::eval(script, keys.to_vec(), args.to_vec()))
}

impl Step {
    fn read(written: Spanned<WrittenStep>) -> Result<Step, CaseError> {
        let (span, step) = (written.span(), written.into_inner());
        let call = |on, command| Action::Call { on, command };
        let action = match (
            step.on,
            step.redis,
            step.script,
            step.disconnect,
            step.wait_ms,
        ) {
            (Some(on), Some(words), None, false, None) => {
                call(on, command_of(words, plain_command)?)
            }
            (Some(on), None, Some(words), false, None) => {
                call(on, command_of(words, script_command)?)
            }
            (Some(on), None, None, true, None) => Action::Disconnect { on },
            (None, None, None, false, Some(ms)) => Action::Wait(Duration::from_millis(ms.into())),
            _ => {
                let forms = "a step is `on` with one of `sql`, `redis`, `script` and `disconnect = true`, or `wait_ms` alone";
                return Err(CaseError::at(span, forms));
            }
        };
        if step.expect.is_some() && !matches!(action, Action::Call { .. }) {
            return Err(CaseError::at(
                span,
                "only a command has a reply to `expect`",
            ));
        }
        let (expect, mut receives) = (step.expect, step.receives);
        receives.retain(|_, messages| !messages.is_empty());
        Ok(Step {
            action,
            expect,
            receives,
        })
    }

    fn expects_anything(&self) -> bool {
        self.expect.is_some() || !self.receives.is_empty()
    }

    /// In a `strict` case, a step that names no message must cause none.
    fn judge(&self, seen: &Seen, strict: bool) -> Line {
        let listed = |inboxes: &Inboxes| -> Vec<String> {
            let each = inboxes.iter().flat_map(|(on, messages)| {
                (messages.iter()).map(move |message| format!("{on} receives {message}"))
            });
            each.collect()
        };
        let mut line = match &self.action {
            Action::Call { on, command } => Line::new(on, command.in_full()),
            Action::Disconnect { on } => Line::disconnect(on),
            Action::Wait(duration) => Line::wait(*duration),
        };
        let is_call = matches!(self.action, Action::Call { .. });
        line.result = match &seen.reply {
            Some(Reply::Error(whole)) => Some(format!("error {whole}")),
            Some(reply) => Some(describe(reply)),
            None => is_call.then(|| BLOCKS.into()),
        };
        line.effects = listed(&seen.received);
        if let (Action::Call { command, .. }, Some(expect)) = (&self.action, &self.expect)
            && !seen
                .reply
                .as_ref()
                .map_or(expect.0 == BLOCKS, |reply| expect.admits(reply, command))
        {
            line.unmet.push(expect.0.clone());
        }
        line.judged = self.expects_anything() || strict && !is_call;
        if line.judged && seen.received != self.receives {
            line.unmet.push(match listed(&self.receives) {
                none if none.is_empty() => "no message".into(),
                messages => messages.join("; "),
            });
        }
        line
    }
}

/// A Redis that a case can run on. A connection opens when its number is first used.
pub trait Stage {
    /// What can go wrong with the server itself.
    type Error;

    /// None if the command waits for data. Its connection then takes no other until it has its reply.
    fn call(&mut self, conn: u32, command: &Command) -> Result<Option<Reply>, Self::Error>;
    /// The replies that blocked commands have had since the last time.
    fn take_late_replies(&mut self) -> Result<Vec<(u32, Reply)>, Self::Error>;
    /// Returns once the server has noticed.
    fn disconnect(&mut self, conn: u32) -> Result<(), Self::Error>;
    /// Lets time pass.
    fn wait(&mut self, duration: Duration) -> Result<(), Self::Error>;
    /// Every message pushed since the last time, with the connection that got it.
    fn take_messages(&mut self) -> Result<Vec<(u32, Reply)>, Self::Error>;
}

impl Case {
    /// Reads a case from its TOML.
    pub fn parse(text: &str) -> Result<Case, CaseError> {
        let WrittenCase { about, step } = toml::from_str(text)?;
        let steps = step.into_iter().map(Step::read).collect::<Result<_, _>>()?;
        Ok(Case { about, steps })
    }

    /// Plays the steps on the model or on a real server.
    pub fn play_on<S: Stage>(&self, stage: &mut S) -> Result<Vec<Seen>, S::Error> {
        let mut connections = Connections::default();
        let play = |step: &Step| {
            let mut seen = Seen::default();
            match &step.action {
                Action::Call { on, command } => {
                    seen.reply = stage.call(connections.number(on), command)?
                }
                Action::Disconnect { on } => stage.disconnect(connections.number(on))?,
                Action::Wait(duration) => stage.wait(*duration)?,
            }
            let late = stage.take_late_replies()?;
            for (conn, message) in stage.take_messages()?.into_iter().chain(late) {
                seen.received
                    .entry(connections.name(conn))
                    .or_default()
                    .push(describe(&message));
            }
            Ok(seen)
        };
        self.steps.iter().map(play).collect()
    }

    /// Runs on the model of a server without replicas, on which commands take no time.
    pub fn play(&self) -> Result<Vec<Seen>, CaseError> {
        self.play_on(&mut Model {
            rig: Rig::new(Redis::independent(), Choices::plain()),
            messages: Vec::new(),
            replies: Vec::new(),
            blocked: BTreeSet::new(),
        })
    }

    /// Sets what was seen against what each step expects.
    pub fn judge(&self, seen: &[Seen]) -> Vec<Line> {
        let strict = self.steps.iter().any(Step::expects_anything);
        (self.steps.iter().zip(seen))
            .map(|(step, seen)| step.judge(seen, strict))
            .collect()
    }
}

struct Model {
    rig: Rig<Redis>,
    messages: Vec<(u32, Reply)>,
    replies: Vec<(u32, Reply)>,
    blocked: BTreeSet<u32>,
}

impl Model {
    fn collect(&mut self) {
        for (conn, sent) in self.rig.take_sent() {
            match sent {
                Sent::Reply(reply) => {
                    self.blocked.remove(&conn);
                    self.replies.push((conn, reply));
                }
                Sent::Push(push) => self.messages.push((conn, push)),
                Sent::Close => {}
            }
        }
    }
}

impl Stage for Model {
    type Error = CaseError;

    fn call(&mut self, conn: u32, command: &Command) -> Result<Option<Reply>, CaseError> {
        if !self.blocked.insert(conn) {
            return Err(CaseError::new(format!(
                "{command} is on a connection that still blocks"
            )));
        }
        self.rig.send(conn, command.clone());
        for _ in 0..=PATIENCE.as_millis() {
            self.collect();
            if let Some(at) = self.replies.iter().position(|(to, _)| *to == conn) {
                return Ok(Some(self.replies.remove(at).1));
            }
            if command.wait_for_data().is_some() {
                return Ok(None);
            }
            self.rig.wait(Duration::from_millis(1));
        }
        Err(CaseError::new(format!(
            "{command} got no reply within {PATIENCE:?}"
        )))
    }

    fn take_late_replies(&mut self) -> Result<Vec<(u32, Reply)>, CaseError> {
        self.collect();
        Ok(std::mem::take(&mut self.replies))
    }

    fn disconnect(&mut self, conn: u32) -> Result<(), CaseError> {
        self.blocked.remove(&conn);
        self.rig.disconnect(conn);
        Ok(())
    }

    fn wait(&mut self, duration: Duration) -> Result<(), CaseError> {
        self.rig.wait(duration);
        Ok(())
    }

    fn take_messages(&mut self) -> Result<Vec<(u32, Reply)>, CaseError> {
        Ok(std::mem::take(&mut self.messages))
    }
}

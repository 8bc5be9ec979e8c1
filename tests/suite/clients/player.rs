//! Plays a case on the models: a small engine whose only faults are the case's own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use locklab::model::mysql::{self, ErrorCode, Query};
use locklab::model::notes::{Life, Locking, Outcome, Phase};
use locklab::model::sim::{
    AnyServer, Call, Choice, Choices, Command, ConnId, Failure, Faults, Inbound, Message, NodeId,
    Note, Now, Options, Output, Parts, Process, RequestId, System, Ticket, Turn,
};
use locklab::model::{Blueprint, Error, MYSQL, REDIS, redis, sql};

use super::case::{Case, Fault, Harm, Recording};
use super::wire;

const LATENCY: Duration = Duration::from_micros(200);

enum Event<'a> {
    Arrives(RequestId),
    Strikes(&'a Fault),
    Fires(Ticket),
    ReachesServer(ConnId, Option<(Call, Box<dyn Message>)>),
    ReachesClient(ConnId, Inbound),
}

struct Link<'a> {
    server: NodeId,
    is_cut: bool,
    /// Nothing overtakes what is delayed.
    requests_wait_until: Duration,
    replies_wait_until: Duration,
    reply_fault: Option<&'a Fault>,
}

struct App {
    process: Process,
    sent: Vec<String>,
    cut_off_until: Duration,
    paused_until: Duration,
}

struct Player<'a> {
    case: &'a Case,
    blueprint: &'a Blueprint,
    now: Duration,
    /// By time and then by age, each with its process.
    agenda: BTreeMap<(Duration, u64), (usize, Event<'a>)>,
    events: u64,
    apps: Vec<App>,
    servers: Vec<Box<dyn AnyServer>>,
    links: BTreeMap<ConnId, Link<'a>>,
    /// For each fault, how many commands it has matched.
    matches: Vec<usize>,
    running: usize,
    recording: Recording,
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// Where the models choose and the case says what was so.
fn choices(case: &Case) -> Choices {
    let mut tape = Vec::new();
    let is_reset = case
        .faults
        .iter()
        .any(|fault| fault.does == Harm::ResetReply);
    for (owner, request) in (0..).zip(case.requests.values()) {
        for (label, is_so) in [
            ("thread", request.thread_of.is_some()),
            ("fails at a reset", is_reset),
        ] {
            tape.push(Choice {
                label: label.into(),
                owner,
                site: 0,
                nth: 0,
                value: is_so.into(),
            });
        }
    }
    Choices::replaying(&tape)
}

pub fn play(case: &Case, blueprint: &Blueprint) -> Recording {
    let choices = Rc::new(RefCell::new(choices(case)));
    let app = |node| {
        let mut process = Process::new(node, choices.clone(), Options::default());
        process.start(None, |host| blueprint.program().boot(host));
        App {
            process,
            sent: Vec::new(),
            cut_off_until: Duration::ZERO,
            paused_until: Duration::ZERO,
        }
    };
    let mut player = Player {
        case,
        blueprint,
        now: Duration::ZERO,
        agenda: BTreeMap::new(),
        events: 0,
        apps: blueprint.setup.processes().map(app).collect(),
        servers: blueprint.servers(&mut Choices::plain()),
        links: BTreeMap::new(),
        matches: vec![0; case.faults.len()],
        running: case.requests.len(),
        recording: Recording::default(),
    };
    for (number, request) in (0..).zip(case.requests.values()) {
        player.plan(
            seconds(request.at),
            request.app - 1,
            Event::Arrives(RequestId(number)),
        );
    }
    for fault in &case.faults {
        if let Some(at) = fault.at {
            player.plan(seconds(at), fault.app - 1, Event::Strikes(fault));
        }
    }
    while player.running > 0 {
        assert!(
            player.step(Duration::from_secs(600)),
            "a request never ends"
        );
    }
    let end = player.now + seconds(case.linger.unwrap_or(0.3));
    while player.step(end) {}
    player.now = end;
    player.finish()
}

impl<'a> Player<'a> {
    fn plan(&mut self, at: Duration, app: usize, event: Event<'a>) {
        self.events += 1;
        self.agenda.insert((at, self.events), (app, event));
    }

    fn app_of(&self, conn: ConnId) -> usize {
        conn.client.index() - self.servers.len()
    }

    /// Returns false if nothing is due before `end`.
    fn step(&mut self, end: Duration) -> bool {
        let next = self
            .agenda
            .keys()
            .next()
            .map_or(end, |(at, _)| end.min(*at));
        let due = (0..).zip(&self.servers).filter_map(|(nth, server)| {
            let left = server.deadline()?.left(Now::after(self.now));
            Some((self.now + left, NodeId(nth)))
        });
        if let Some((at, node)) = due.min().filter(|(at, _)| *at <= next) {
            self.now = at;
            self.turn(node, |server, turn| server.wake(turn));
            return true;
        }
        if next == end {
            return false;
        }
        let (_, (app, event)) = self.agenda.pop_first().unwrap();
        self.now = next;
        let App {
            cut_off_until,
            paused_until,
            ..
        } = self.apps[app];
        let blocked_until = match event {
            Event::Strikes(_) => Duration::ZERO,
            Event::Arrives(_) | Event::Fires(_) => paused_until,
            Event::ReachesServer(..) | Event::ReachesClient(..) => paused_until.max(cut_off_until),
        };
        if blocked_until > self.now {
            self.plan(blocked_until, app, event);
        } else {
            self.happen(app, event);
            self.run(app);
        }
        true
    }

    fn happen(&mut self, app: usize, event: Event<'a>) {
        let process = &mut self.apps[app].process;
        match event {
            Event::Arrives(request) => process.start(Some(request), |host| {
                Some(self.blueprint.program().serve(host))
            }),
            Event::Fires(ticket) => process.resolve(ticket, Ok(())),
            Event::ReachesClient(conn, inbound) => process.receive(conn, inbound),
            Event::ReachesServer(conn, call) => {
                self.turn(self.links[&conn].server, |server, turn| match call {
                    Some((call, message)) => server.handle(call, message, turn),
                    None => server.disconnected(conn, turn),
                })
            }
            Event::Strikes(fault) => self.strike(app, fault),
        }
    }

    fn strike(&mut self, app: usize, fault: &Fault) {
        let until = self.now + seconds(fault.length);
        match fault.does {
            Harm::Pause => self.apps[app].paused_until = until,
            Harm::Partition => self.apps[app].cut_off_until = until,
            Harm::Cut => {
                let own: Vec<_> = self
                    .links
                    .keys()
                    .copied()
                    .filter(|conn| self.app_of(*conn) == app)
                    .collect();
                own.into_iter().for_each(|conn| self.cut(conn));
            }
            Harm::Interrupt => {
                let name = fault.request.as_ref().unwrap();
                let number = self
                    .case
                    .requests
                    .keys()
                    .position(|own| own == name)
                    .unwrap();
                let app = self.case.requests[name].app - 1;
                self.apps[app].process.interrupt(RequestId(number as u32));
                self.run(app);
            }
            _ => panic!("this fault needs `on`, and not `at`"),
        }
    }

    fn cut(&mut self, conn: ConnId) {
        self.toward_client(conn, Inbound::Reset);
        self.toward_server(conn, None);
        self.links.get_mut(&conn).unwrap().is_cut = true;
    }

    fn toward_server(&mut self, conn: ConnId, call: Option<(Call, Box<dyn Message>)>) {
        if let Some(link) = self.links.get(&conn).filter(|link| !link.is_cut) {
            let at = link.requests_wait_until.max(self.now + LATENCY);
            self.plan(at, self.app_of(conn), Event::ReachesServer(conn, call));
        }
    }

    fn toward_client(&mut self, conn: ConnId, inbound: Inbound) {
        if let Some(link) = self.links.get(&conn).filter(|link| !link.is_cut) {
            let at = link.replies_wait_until.max(self.now + LATENCY);
            self.plan(at, self.app_of(conn), Event::ReachesClient(conn, inbound));
        }
    }

    fn turn(&mut self, node: NodeId, act: impl FnOnce(&mut dyn AnyServer, Turn<'_>)) {
        let mut outputs = Vec::new();
        let turn = Turn {
            node,
            now: Now::after(self.now),
            faults: Faults::NONE,
            parts: Parts::default(),
            choices: &mut Choices::plain(),
            outputs: &mut outputs,
        };
        act(&mut *self.servers[node.index()], turn);
        for output in outputs {
            match output {
                Output::Reply(call, reply) => {
                    let link = self.links.get_mut(&call.conn).unwrap();
                    match link.reply_fault.take() {
                        Some(fault) if fault.does == Harm::DelayReply => {
                            link.replies_wait_until = self.now + seconds(fault.length)
                        }
                        Some(_) => self.cut(call.conn),
                        None => {}
                    }
                    self.toward_client(call.conn, Inbound::Reply(call, reply));
                }
                Output::Push(conn, message) => self.toward_client(conn, Inbound::Push(message)),
                Output::Close(conn) => self.toward_client(conn, Inbound::Reset),
                Output::Note(_) => {}
            }
        }
    }

    fn run(&mut self, app: usize) {
        let mut commands = Vec::new();
        self.apps[app].process.run(
            Now::after(self.now),
            &mut self.blueprint.setup.step_budget(),
            &mut commands,
        );
        for command in commands {
            match command {
                Command::Send {
                    call,
                    server,
                    message,
                    ..
                } => self.send(app, call, server, message),
                Command::Close(conn) => self.toward_server(conn, None),
                Command::Timer { ticket, after } => {
                    self.plan(self.now + after, app, Event::Fires(ticket))
                }
                Command::Note { by: Some(by), note } => self.hear(by, &*note),
                Command::Ended(_) => self.running -= 1,
                _ => {}
            }
        }
    }

    fn send(&mut self, app: usize, call: Call, server: NodeId, message: Box<dyn Message>) {
        let link = self.links.entry(call.conn).or_insert(Link {
            server,
            is_cut: false,
            requests_wait_until: Duration::ZERO,
            replies_wait_until: Duration::ZERO,
            reply_fault: None,
        });
        let mut is_dropped = false;
        if let Some(command) = wire::command(&*message) {
            for (fault, matches) in self.case.faults.iter().zip(&mut self.matches) {
                if fault.app != app + 1
                    || fault
                        .on
                        .as_ref()
                        .is_none_or(|start| !command.starts_with(start))
                {
                    continue;
                }
                *matches += 1;
                match fault.does {
                    _ if !(fault.nth..fault.nth + fault.times).contains(matches) => {}
                    Harm::DelayRequest => {
                        link.requests_wait_until = self.now + seconds(fault.length)
                    }
                    Harm::DropRequest => is_dropped = true,
                    _ => link.reply_fault = Some(fault),
                }
            }
            let is_sql = server == MYSQL.node();
            self.apps[app].sent.push(if is_sql {
                format!("#{} {command}", call.conn.serial)
            } else {
                command
            });
        }
        if is_dropped {
            self.cut(call.conn);
        }
        self.toward_server(call.conn, Some((call, message)));
    }

    fn hear(&mut self, by: RequestId, note: &dyn Note) {
        let saw = match (note.downcast(), note.downcast()) {
            (
                Some(Locking {
                    key,
                    phase: Phase::Won { .. },
                }),
                _,
            ) => format!("takes {key}"),
            (_, Some(Life::Catches(error))) => format!("catches {}", kind(error)),
            (_, Some(Life::Answered(Outcome::Failed(error) | Outcome::Unknown(error)))) => {
                format!("fails: {}", kind(error))
            }
            (_, Some(Life::Answered(outcome))) => outcome.to_string(),
            _ => return,
        };
        let seen = self.recording.requests.entry(by.to_string()).or_default();
        seen.saw.push(saw);
        seen.ends = self.now.as_secs_f64();
    }

    fn finish(mut self) -> Recording {
        let now = Now::after(self.now);
        for look in &self.case.look {
            let node = self
                .blueprint
                .stack()
                .server::<redis::Redis>(REDIS)
                .unwrap()
                .node();
            let command: redis::Command = look.split(' ').map(Into::into).collect();
            let reply = self.servers[node.index()].peek(&command, now).unwrap();
            self.recording
                .left
                .push(format!("{look}: {}", elements(reply.downcast().unwrap())));
        }
        let text = self.case.scenario();
        if ["sql = ", "begin = ", "named-lock"]
            .iter()
            .any(|step| text.contains(step))
        {
            for query in [
                sql!("SELECT CONCAT('item ', id, ': ', stock) FROM item"),
                sql!("SELECT CONCAT('log ', id) FROM log"),
            ] {
                let reply = self.servers[0].peek(&Query::new(query, []), now).unwrap();
                let Some(mysql::Reply::Rows(rows)) = reply.downcast() else {
                    panic!("{reply}")
                };
                self.recording
                    .left
                    .extend(rows.iter().map(|row| row[0].to_string().replace('\'', "")));
            }
        }
        self.recording.second_sent = self.apps.pop().unwrap().sent;
        self.recording.first_sent = self.apps.pop().unwrap().sent;
        self.recording
    }
}

fn elements(reply: &redis::Reply) -> String {
    match reply {
        redis::Reply::List(items) => items.iter().map(elements).collect::<Vec<_>>().join(" "),
        redis::Reply::Status(text) | redis::Reply::Text(text) => text.to_string(),
        redis::Reply::Int(number) => number.to_string(),
        _ => String::new(),
    }
}

/// In the recorder's words.
fn kind(error: &Error) -> &str {
    match error {
        Error::Thrown { name, .. } => name,
        Error::Host(Failure::Interrupted) => "interrupted",
        Error::Host(_) => "no-reply",
        Error::Sql(ErrorCode::DUPLICATE_KEY) => "duplicate-key",
        Error::Sql(ErrorCode::DEADLOCK) => "deadlock",
        Error::Sql(_) => "sql",
        Error::LockTimeout => "lock-not-acquired",
        Error::LockNotHeld => "lock-not-held",
        Error::PoolTimeout => "pool-timeout",
        Error::VersionConflict => "optimistic",
        Error::UnexpectedRollback => "unexpected-rollback",
        Error::IllegalTransactionState => "illegal-transaction-state",
        Error::TransactionTimeout => "transaction-timeout",
        Error::Other(_) => "redis",
        _ => panic!("no case ends in {error}"),
    }
}

//! A real Redis as a server of the live engine.

use locklab_models::custody::{Change, Custody};
use locklab_models::servers::redis::{Command, DataChanged, Reply};
use locklab_sim::{Call, ConnId, Context, Deadline, Mono, NodeId, Now, Server};

use super::Error;
use super::servers::Servers;
use super::shared::Shared;

#[derive(Clone, Hash)]
pub(super) struct RealRedis {
    shared: Shared,
    node: NodeId,
    /// The expiries up to here have been told.
    now: Mono,
    /// Whether it notes [`DataChanged`]. It does so after whatever may have written.
    watched: bool,
    /// The calls that wait for data, each with its time-out in the run.
    blocked: Vec<(Call, Option<Mono>)>,
}

impl RealRedis {
    pub fn new(shared: Shared, node: NodeId, watched: bool) -> RealRedis {
        RealRedis {
            shared,
            node,
            now: Mono::default(),
            watched,
            blocked: Vec::new(),
        }
    }

    /// Passes on what a write or a time-out has set off.
    fn follow_up(
        &mut self,
        servers: &mut Servers,
        cx: &mut Context<'_, Self>,
    ) -> Result<(), Error> {
        for (conn, reply) in servers.take_late_replies(self.node)? {
            let at = self.blocked.iter().position(|(call, _)| call.conn == conn);
            let (call, _) = self
                .blocked
                .remove(at.expect("only a blocked call is late"));
            cx.reply(call, reply);
        }
        if self.watched {
            cx.note(DataChanged);
        }
        Ok(())
    }
}

impl Server for RealRedis {
    type Request = Command;
    type Reply = Reply;

    fn start(&mut self, cx: &mut Context<'_, Self>) {
        self.shared
            .clone()
            .with(|servers| self.follow_up(servers, cx));
    }

    fn handle(&mut self, call: Call, command: Command, cx: &mut Context<'_, Self>) {
        let (node, now) = (self.node, cx.now().mono);
        self.shared.clone().with(|servers| {
            let reply = servers.call(node, call.conn, &command, now)?;
            if !command.is_read() {
                servers.follow_ttls(node, &command, now)?;
                for (conn, message) in servers.take_messages(node)? {
                    cx.push(conn, message);
                }
            }
            if let Some(reply) = reply {
                cx.reply(call, reply);
            } else {
                let limit = command.wait_for_data().filter(|limit| !limit.is_zero());
                self.blocked.push((call, limit.map(|limit| now + limit)));
            }
            if command.is_read() {
                return Ok(());
            }
            self.follow_up(servers, cx)
        });
    }

    fn disconnected(&mut self, conn: ConnId, _: &mut Context<'_, Self>) {
        self.blocked.retain(|(call, _)| call.conn != conn);
        self.shared
            .with(|servers| servers.disconnect(self.node, conn));
    }

    /// The kernel aims faults and late arrivals at deadlines.
    fn deadline(&self) -> Option<Deadline> {
        let next = |servers: &mut Servers| {
            let dues = servers.expiries.of(self.node).map(|(_, due)| due);
            let timeouts = self.blocked.iter().filter_map(|(_, timeout)| *timeout);
            Ok(dues.filter(|due| *due > self.now).chain(timeouts).min())
        };
        self.shared.with(next)?.map(Deadline::Mono)
    }

    fn wake(&mut self, cx: &mut Context<'_, Self>) {
        let now = cx.now().mono;
        let since = std::mem::replace(&mut self.now, now);
        self.shared.clone().with(|servers| {
            for (key, due) in servers.expiries.of(self.node) {
                if since < due && due <= now {
                    let (name, change) = (key.text(), Change::Expired);
                    cx.note(Custody { name, change });
                }
            }
            for (call, timeout) in &self.blocked {
                if timeout.is_some_and(|timeout| timeout <= now) {
                    servers.time_out(self.node, call.conn)?;
                }
            }
            self.follow_up(servers, cx)
        });
    }

    fn peek(&self, command: &Command, now: Now) -> Option<Reply> {
        self.shared
            .with(|servers| servers.peek_redis(self.node, command, now.mono))?
    }
}

//! The live engine: the kernel runs the clients and the network, and real servers give every reply.

use std::rc::Rc;
use std::time::Duration;

use locklab_models::flow::BROKER;
use locklab_models::servers::mysql::{self, Query};
use locklab_models::servers::redis::Redis;
use locklab_models::{Blueprint, DATABASE, REDIS};
use locklab_properties::{Needs, Property};
use locklab_sim::{
    AnyServer, Call, Choices, ConnId, Context, Deadline, Erased, Fault, Faults, Mono, NodeId, Now,
    Observer, Program, Run, Schedule, Server, Setup, System,
};

use super::redis_node::RealRedis;
use super::servers::Servers;
use super::shared::Shared;
use super::{Error, Live};
use crate::design::{Engine, Reruns};

/// How often a blocked statement is looked at, to see whether it has timed out.
const GLANCE: Duration = Duration::from_millis(100);

impl Engine for Live {
    fn name(&self) -> &'static str {
        "live"
    }

    /// Those that strike clients or their connections, and so ask nothing of a server.
    fn faults(&self) -> Faults {
        use Fault::*;
        Faults::of(&[Delay, Drop, Partition, Pause, Slow, Crash, Cancel, Throw])
    }

    fn admit(&self, blueprint: &Blueprint) -> Result<(), crate::base::Error> {
        let stack = blueprint.stack();
        let mut others = blueprint
            .setup
            .servers
            .iter()
            .skip(1)
            .filter(|name| *name != BROKER);
        let refusal = match others.find(|name| stack.server::<Redis>(name).is_none()) {
            Some(name) => {
                format!("the live engine has only MySQL and Redis, and this design needs {name}")
            }
            None if stack.replicas > 0 => {
                "the live engine has no replicas, so it cannot run topology=sentinel".into()
            }
            None if stack.mysql_replica.is_some() => {
                "the live engine has no replicas, so it cannot run mysql-replica".into()
            }
            None if stack.is_pooled => {
                "the live engine has no pooler, so it cannot run pooler=transaction".into()
            }
            None => return Ok(()),
        };
        Err(crate::base::Error::new(refusal))
    }

    /// A real server does not say whose command made or removed an entry.
    fn can_judge(&self, property: &Property) -> bool {
        property.needs != Needs::Custody
    }

    /// A seed settles arrivals, latencies and faults, but not the servers' own races.
    fn reruns(&self) -> Reruns {
        Reruns::Never
    }

    fn run(
        &self,
        blueprint: &Blueprint,
        seed: u64,
        observer: &mut dyn Observer,
    ) -> Result<Run, crate::base::Error> {
        let choices = &mut Choices::seeded(seed);
        let shared = Shared::new(Servers::new(self, blueprint, choices)?);
        let system = OnRealServers { blueprint, shared };
        let run = locklab_sim::run(&system, Schedule::Timed, choices, observer);
        system.shared.error().map_or(Ok(run), Err)
    }
}

struct OnRealServers<'a> {
    blueprint: &'a Blueprint,
    shared: Shared,
}

impl System for OnRealServers<'_> {
    fn setup(&self) -> &Setup {
        &self.blueprint.setup
    }

    fn servers(&self, _: &mut Choices) -> Vec<Box<dyn AnyServer>> {
        let server = |(node, model): (NodeId, Box<dyn AnyServer>)| -> Box<dyn AnyServer> {
            // A flow's broker stands for no product, so there is no real one.
            if self.blueprint.setup.name(node) == BROKER {
                return model;
            }
            let shared = self.shared.clone();
            if node == DATABASE.node() {
                let glance = None;
                return Box::new(Erased(RealDatabase { shared, glance }));
            }
            let main = self.blueprint.stack().server::<Redis>(REDIS);
            let watched =
                self.blueprint.watches_redis && main.is_some_and(|main| main.node() == node);
            Box::new(Erased(RealRedis::new(shared, node, watched)))
        };
        (0..self.blueprint.stack().server_count())
            .map(NodeId)
            .zip(self.blueprint.servers(&mut Choices::plain()))
            .map(server)
            .collect()
    }

    fn program(&self) -> Rc<dyn Program> {
        self.blueprint.program()
    }
}

#[derive(Clone, Hash)]
struct RealDatabase {
    shared: Shared,
    glance: Option<Mono>,
}

impl RealDatabase {
    fn act(
        &mut self,
        cx: &mut Context<'_, Self>,
        act: impl FnOnce(&mut Servers) -> Result<(), Error>,
    ) {
        let blocked = self.shared.with(|servers| {
            act(servers)?;
            let settled = servers.settle()?;
            settled
                .committed
                .into_iter()
                .for_each(|committed| cx.note(committed));
            settled
                .replies
                .into_iter()
                .for_each(|(call, reply)| cx.reply(call, reply));
            Ok(servers.any_blocked())
        });
        self.glance =
            (blocked == Some(true)).then(|| self.glance.unwrap_or(cx.now().mono + GLANCE));
    }
}

impl Server for RealDatabase {
    type Request = Query;
    type Reply = mysql::Reply;

    fn start(&mut self, cx: &mut Context<'_, Self>) {
        self.act(cx, |_| Ok(()));
    }

    fn handle(&mut self, call: Call, query: Query, cx: &mut Context<'_, Self>) {
        let now = cx.now().mono;
        self.act(cx, |servers| servers.send(call, query, now));
    }

    fn disconnected(&mut self, conn: ConnId, cx: &mut Context<'_, Self>) {
        self.act(cx, |servers| servers.disconnect(DATABASE.node(), conn));
    }

    fn deadline(&self) -> Option<Deadline> {
        self.glance.map(Deadline::Mono)
    }

    fn wake(&mut self, cx: &mut Context<'_, Self>) {
        let now = cx.now().mono;
        self.glance = None;
        self.act(cx, |servers| servers.catch_up_with_waits(now));
    }

    fn peek(&self, query: &Query, _: Now) -> Option<mysql::Reply> {
        self.shared.with(|servers| servers.peek_sql(query))?
    }
}

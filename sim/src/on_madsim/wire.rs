//! Each connection is one of madsim's own: two ordered streams, which a clog stalls and which end
//! when their sender is dropped. A task at each end reads it.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use madsim::net::{Endpoint, Payload, Receiver, Sender};
use madsim::task::yield_now;
use madsim::time::sleep;

use super::faults::{ON_ARRIVAL, ON_DEPARTURE};
use super::{World, address, with};
use crate::choices::Series;
use crate::choices::{HOLD_UP_MICROS, HOLD_UP_ODDS};
use crate::event::EventKind;
use crate::faults::{Place, Site, Targets};
use crate::given::Given;
use crate::ids::{Call, ConnId, NodeId, RequestId};
use crate::message::Message;
use crate::process::Inbound;
use crate::relay::Relay;
use crate::sample::Entrance;
use crate::survey::shape_of_reply;
use crate::time::Span;

/// madsim retries a clogged stream after pauses that double from the first of these to the second.
pub(super) const RETRIES: Span = Span::millis(1, 10_000);

struct Request {
    call: Call,
    message: Box<dyn Message>,
    /// The server's own time for it, and any hold-up of the thread that sent it.
    dwell: Duration,
}

enum Outlet {
    Connecting { backlog: Vec<Request>, closed: bool },
    Open(Sender),
    Closed,
}

pub(super) struct Link {
    pub server: NodeId,
    toward_server: Outlet,
    /// `None` before the server has read from the connection, and after it has closed it.
    toward_client: Option<Sender>,
    /// Whether the server takes the connection to be open.
    served: bool,
    /// After a reset, what is still on the wire is lost.
    lost: bool,
    /// The request that last used it, and the shape of what it sent.
    pub last_by: Option<RequestId>,
    last_shape: u32,
}

impl Link {
    pub fn is_intact(&self) -> bool {
        self.served && !self.lost && !matches!(self.toward_server, Outlet::Closed)
    }

    fn site_of(&self, conn: ConnId, inbound: &Inbound) -> Site {
        let (by, shape) = match inbound {
            Inbound::Reply(call, reply) => {
                (call.by, shape_of_reply(self.last_shape, reply.shape()))
            }
            Inbound::Push(message) => (None, !message.shape()),
            Inbound::Reset => (None, 0),
        };
        site_on(conn, self.server, false, by, shape)
    }
}

/// Sending never waits, and fails only if the reader is gone, whose end will be seen to close.
fn post(sender: &Sender, payload: Payload) {
    let _sent = pin!(sender.send(payload)).poll(&mut Context::from_waker(Waker::noop()));
}

async fn next<T: 'static>(stream: &mut Receiver) -> Option<T> {
    let payload = stream.recv().await.ok()?.downcast();
    Some(*payload.expect("a stream carries one type"))
}

async fn client_end(conn: ConnId, endpoint: Endpoint, server: NodeId) {
    let mut pause = RETRIES.min;
    let (sender, mut stream) = loop {
        match endpoint.connect1(address(server)).await {
            Ok(connection) => break connection,
            Err(_clogged) => sleep(pause).await,
        }
        pause = RETRIES.max.min(pause * 2);
    };
    with(|world| world.connected(conn, sender));
    while let Some(inbound) = next(&mut stream).await {
        if with(|world| world.offer_before_inbound(conn, &inbound)) {
            yield_now().await;
        }
        with(|world| world.take_inbound(conn, inbound));
    }
    with(|world| {
        world.close_client_end(conn);
        world
            .process(conn.client)
            .process
            .receive(conn, Inbound::Reset);
        world.pump(conn.client);
    });
}

async fn server_end(endpoint: Endpoint) {
    let Ok((sender, mut stream, _)) = endpoint.accept1().await else {
        return;
    };
    let (mut sender, mut conn) = (Some(sender), None);
    while let Some(request) = next::<Request>(&mut stream).await {
        conn = Some(request.call.conn);
        if !request.dwell.is_zero() {
            sleep(request.dwell).await;
        }
        with(|world| world.take_request(request, sender.take()));
    }
    conn.inspect(|conn| with(|world| world.disconnect(*conn)));
}

impl World {
    pub(super) fn link(&mut self, conn: ConnId) -> &mut Link {
        (self.links.get_mut(&conn)).expect("a connection's first message opens its link")
    }

    /// In a fixed order.
    pub(super) fn conns(&self, wanted: impl Fn(ConnId, &Link) -> bool) -> Vec<ConnId> {
        let links = self
            .links
            .iter()
            .filter(|(conn, link)| wanted(**conn, link));
        let mut conns: Vec<ConnId> = links.map(|(conn, _)| *conn).collect();
        conns.sort_unstable();
        conns
    }

    fn open(&mut self, conn: ConnId, server: NodeId) {
        let own = self.process(conn.client).endpoint.clone();
        let own = own.expect("a process runs only once its node has started");
        (self.machine(conn.client)).spawn(client_end(conn, own, server));
        // Accepting takes madsim a millisecond, so a single loop would make a burst queue up.
        let listener = self.servers.nodes[server.index()].endpoint.clone();
        self.machine(server).spawn(server_end(listener));
        let link = Link {
            server,
            toward_server: Outlet::Connecting {
                backlog: Vec::new(),
                closed: false,
            },
            toward_client: None,
            served: true,
            lost: false,
            last_by: None,
            last_shape: 0,
        };
        self.links.insert(conn, link);
    }

    fn connected(&mut self, conn: ConnId, sender: Sender) {
        let outlet = &mut self.link(conn).toward_server;
        if let Outlet::Connecting { backlog, closed } = std::mem::replace(outlet, Outlet::Closed) {
            for request in backlog {
                post(&sender, Box::new(request));
            }
            if !closed {
                *outlet = Outlet::Open(sender);
            }
        }
    }

    pub(super) fn send_request(
        &mut self,
        call: Call,
        server: NodeId,
        message: Box<dyn Message>,
        service: Span,
    ) {
        if !self.links.contains_key(&call.conn) {
            self.open(call.conn, server);
        }
        self.link(call.conn).last_by = call.by;
        if self.may_strike() {
            let shape = message.shape();
            self.link(call.conn).last_shape = shape;
            let site = site_on(call.conn, server, true, call.by, shape);
            self.offer(site, ON_DEPARTURE);
        }
        let service = (self.choices.borrow_mut()).jitter(Series::new("service", 0), service);
        let held_up = self.rng.one_in(HOLD_UP_ODDS);
        let hold_up = u64::from(held_up) * self.rng.up_to(HOLD_UP_MICROS);
        let request = Request {
            call,
            message,
            dwell: service + Duration::from_micros(hold_up),
        };
        match &mut self.link(call.conn).toward_server {
            Outlet::Connecting { backlog, .. } => backlog.push(request),
            Outlet::Open(sender) => post(sender, Box::new(request)),
            Outlet::Closed => {}
        }
    }

    /// `way_back` comes with a connection's first request.
    fn take_request(&mut self, request: Request, way_back: Option<Sender>) {
        let Request { call, message, .. } = request;
        let node = self.link(call.conn).server;
        if self.may_strike() && !self.link(call.conn).lost {
            let site = site_on(call.conn, node, true, call.by, message.shape());
            self.offer(site, ON_ARRIVAL);
        }
        if self.is_down(node) {
            self.stop_serving(call.conn);
        }
        let link = self.link(call.conn);
        if link.lost || !link.served {
            return;
        }
        if way_back.is_some() {
            link.toward_client = way_back;
        }
        if !self.spend() {
            return;
        }
        self.messages += 1;
        if let Some(by) = call.by.filter(|_| self.setup.noted_clocks.contains(&node)) {
            let given = Given::time_of(by, node, &*message, self.servers.clocks().wall);
            self.emit(node, call.by, EventKind::Noted(&given));
        }
        if self.traffic {
            self.emit(node, call.by, EventKind::Served(call, &*message));
        }
        self.servers.nodes[node.index()].asked_at = self.now();
        self.serve(node, |server, turn| server.handle(call, message, turn));
        if self.traffic {
            super::OBSERVER.with(|observer| observer.call_handled(&self.servers));
        }
    }

    pub(super) fn send_answer(&mut self, conn: ConnId, inbound: Inbound) {
        if self.may_strike() && self.link(conn).is_intact() {
            let site = self.link(conn).site_of(conn, &inbound);
            self.offer(site, ON_DEPARTURE);
        }
        if let Some(sender) = &self.link(conn).toward_client {
            post(sender, Box::new(inbound));
        }
    }

    fn offer_before_inbound(&mut self, conn: ConnId, inbound: &Inbound) -> bool {
        self.may_strike() && !self.link(conn).lost && {
            let site = self.link(conn).site_of(conn, inbound);
            self.offer(site, ON_ARRIVAL)
        }
    }

    fn take_inbound(&mut self, conn: ConnId, inbound: Inbound) {
        if !self.link(conn).lost && self.spend() {
            self.messages += 1;
            self.process(conn.client).process.receive(conn, inbound);
            self.pump(conn.client);
        }
    }

    /// The client closes its end. What it already sent still arrives.
    pub(super) fn close_client_end(&mut self, conn: ConnId) {
        match self
            .links
            .get_mut(&conn)
            .map(|link| &mut link.toward_server)
        {
            Some(Outlet::Connecting { closed, .. }) => *closed = true,
            Some(outlet) => *outlet = Outlet::Closed,
            None => {}
        }
    }

    /// The server closes its end. Returns whether it took the connection to be open.
    pub(super) fn stop_serving(&mut self, conn: ConnId) -> bool {
        let link = self.link(conn);
        link.toward_client = None;
        std::mem::take(&mut link.served)
    }

    /// Tells a server that a connection has ended, unless it knows.
    pub(super) fn disconnect(&mut self, conn: ConnId) {
        if !self.stop_serving(conn) {
            return;
        }
        let (node, by) = (self.link(conn).server, self.link(conn).last_by);
        if self.traffic {
            self.emit(node, by, EventKind::Disconnected(conn));
        }
        self.serve(node, |server, turn| server.disconnected(conn, turn));
    }

    /// A server's outage. Replies that it has sent still arrive.
    pub(super) fn cut_off(&mut self, node: NodeId) {
        let open = self.conns(|_, link| link.server == node && link.served);
        // All close first, so that the end of one grants nothing to another.
        for conn in &open {
            self.link(*conn).toward_client = None;
        }
        for conn in open {
            self.disconnect(conn);
        }
    }

    /// Loses what is on the wire. Both readers then see their stream end.
    pub(super) fn reset(&mut self, conn: ConnId) {
        let link = self.link(conn);
        (link.lost, link.toward_server, link.toward_client) = (true, Outlet::Closed, None);
    }
}

fn site_on(
    conn: ConnId,
    server: NodeId,
    toward_server: bool,
    by: Option<RequestId>,
    shape: u32,
) -> Site {
    let place = Place::Message {
        conn,
        server,
        toward_server,
    };
    Site {
        process: conn.client,
        by,
        shape,
        place,
    }
}

//! W on turmoil, over UDP, with its default tick of 1 ms.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::time::Duration;

use turmoil::net::UdpSocket;

use super::{LATENCY, NODES, REQUESTS, Ran, TERMS, gather};
use crate::problem::{Client, Request, Store, contend};

const PORT: u16 = 1;

fn encode(request: Request) -> [u8; 2] {
    match request {
        Request::Acquire(token) => [0, token],
        Request::Release(token) => [1, token],
        Request::Read => [2, 0],
        Request::Write(count) => [3, count],
    }
}

fn decode(bytes: [u8; 2]) -> Request {
    match bytes {
        [0, token] => Request::Acquire(token),
        [1, token] => Request::Release(token),
        [2, _] => Request::Read,
        [_, count] => Request::Write(count),
    }
}

async fn serve() -> turmoil::Result {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?;
    let (mut store, mut bytes) = (Store::default(), [0; 2]);
    loop {
        let (_, from) = socket.recv_from(&mut bytes).await?;
        let reply = store.apply(decode(bytes), turmoil::elapsed());
        socket.send_to(&[reply], from).await?;
    }
}

struct Socket(UdpSocket, [IpAddr; 2]);

impl Client for Socket {
    async fn call(&mut self, request: Request) -> u8 {
        let Socket(socket, servers) = self;
        let (server, mut reply) = ((servers[request.server()], PORT), [0]);
        socket.send_to(&encode(request), server).await.unwrap();
        socket.recv_from(&mut reply).await.unwrap();
        reply[0]
    }

    async fn sleep(&mut self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

pub fn run(seed: u64) -> Ran {
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .min_message_latency(LATENCY.start)
        .max_message_latency(LATENCY.end)
        .build();
    let servers = ["lock", "count"].map(|name| {
        sim.host(name, serve);
        sim.lookup(name)
    });
    let ended = Rc::new(RefCell::new(Vec::new()));
    for node in 0..NODES {
        let request = move |token| async move {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await.unwrap();
            contend(Socket(socket, servers), token, TERMS).await
        };
        let ended = ended.clone();
        sim.client(format!("app-{node}"), async move {
            let tokens = (node..REQUESTS).step_by(NODES.into());
            let tasks: Vec<_> = tokens.map(request).map(tokio::task::spawn_local).collect();
            for task in tasks {
                let result = task.await?;
                ended.borrow_mut().push(result);
            }
            Ok(())
        });
    }
    sim.run().unwrap();
    gather(ended.take())
}

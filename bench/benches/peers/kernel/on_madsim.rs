//! W on madsim, in both of its ways to carry a typed message. Datagrams are its documented way, and
//! streams the cheaper one, which its gRPC and TCP stand on.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use madsim::net::{Endpoint, Payload, Receiver, Sender};
use madsim::runtime::{Handle, Runtime};
use madsim::task::spawn;
use madsim::time::{TimeHandle, sleep};

use super::{LATENCY, NODES, REQUESTS, Ran, TERMS, gather};
use crate::problem::{Client, Request, Store, contend};

/// The servers are nodes 0 and 1.
fn address(node: usize) -> SocketAddr {
    ([10, 0, 0, node as u8 + 1], 1).into()
}

#[derive(Clone)]
struct Server {
    endpoint: Endpoint,
    store: Arc<Mutex<Store>>,
    clock: TimeHandle,
}

impl Server {
    fn answer(&self, request: Request) -> Payload {
        Box::new((self.store.lock().unwrap()).apply(request, self.clock.elapsed()))
    }
}

/// A send, a receive and an accept each take madsim 1 ms, so a server has a loop for each request.
fn run<S, C>(seed: u64, serve: fn(Server) -> S, request: fn(Endpoint, u8) -> C) -> Ran
where
    S: Future<Output = Option<()>> + Send + 'static,
    C: Future<Output = (crate::problem::Fate, u64)> + Send + 'static,
{
    let mut config = madsim::Config::default();
    config.net.send_latency = LATENCY;
    Runtime::with_seed_and_config(seed, config).block_on(async {
        let (madsim, mut nodes, mut requests) = (Handle::current(), Vec::new(), Vec::new());
        for nth in 0..2 + usize::from(NODES) {
            let node = madsim.create_node().ip(address(nth).ip()).build();
            let endpoint = node.spawn(Endpoint::bind(address(nth))).await;
            nodes.push((node, endpoint.unwrap().unwrap()));
        }
        for (node, endpoint) in &nodes[..2] {
            let server = Server {
                endpoint: endpoint.clone(),
                store: Arc::default(),
                clock: TimeHandle::current(),
            };
            node.spawn(async move {
                for _ in 0..REQUESTS {
                    spawn(serve(server.clone()));
                }
            });
        }
        for (token, (node, endpoint)) in (0..REQUESTS).zip(nodes[2..].iter().cycle()) {
            requests.push(node.spawn(request(endpoint.clone(), token)));
        }
        let ended = join_all(requests).await;
        // Tasks that still wait would never be freed.
        nodes.iter().for_each(|(node, _)| madsim.kill(node.id()));
        sleep(Duration::ZERO).await;
        gather(ended.into_iter().map(Result::unwrap).collect())
    })
}

/// Replies find their request by this tag.
struct Datagrams(Endpoint, u64);

impl Client for Datagrams {
    async fn call(&mut self, request: Request) -> u8 {
        let Datagrams(endpoint, tag) = self;
        let (server, payload) = (address(request.server()), Box::new((*tag, request)));
        endpoint.send_to_raw(server, 0, payload).await.unwrap();
        *endpoint
            .recv_from_raw(*tag)
            .await
            .unwrap()
            .0
            .downcast()
            .unwrap()
    }

    async fn sleep(&mut self, duration: Duration) {
        sleep(duration).await;
    }
}

pub fn over_datagrams(seed: u64) -> Ran {
    async fn serve(server: Server) -> Option<()> {
        loop {
            let (payload, from) = server.endpoint.recv_from_raw(0).await.ok()?;
            let (tag, request) = *payload.downcast().ok()?;
            (server
                .endpoint
                .send_to_raw(from, tag, server.answer(request))
                .await)
                .ok()?;
        }
    }
    run(seed, serve, |endpoint, token| {
        contend(Datagrams(endpoint, token.into()), token, TERMS)
    })
}

struct Streams([(Sender, Receiver); 2]);

impl Client for Streams {
    async fn call(&mut self, request: Request) -> u8 {
        let (sender, receiver) = &mut self.0[request.server()];
        sender.send(Box::new(request)).await.unwrap();
        *receiver.recv().await.unwrap().downcast().unwrap()
    }

    async fn sleep(&mut self, duration: Duration) {
        sleep(duration).await;
    }
}

pub fn over_streams(seed: u64) -> Ran {
    async fn serve(server: Server) -> Option<()> {
        let (sender, mut receiver, _) = server.endpoint.accept1().await.ok()?;
        loop {
            let request = *receiver.recv().await.ok()?.downcast().ok()?;
            sender.send(server.answer(request)).await.ok()?;
        }
    }
    run(seed, serve, |endpoint, token| async move {
        let lock = endpoint.connect1(address(0)).await.unwrap();
        let count = endpoint.connect1(address(1)).await.unwrap();
        contend(Streams([lock, count]), token, TERMS).await
    })
}

//! Stands between the application and its servers, on loopback. It can hold each call that touches data,
//! and each reply to one.

mod codec;
mod hub;
mod link;
mod mysql;
mod postgresql;
mod postgresql_values;
mod redis;

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::BytesMut;
use locklab_models::servers::database::Dialect;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use self::codec::Codec;
pub(super) use self::hub::Hub;
use self::link::Link;
use super::call::{Call, Reply, Server};
use super::http::Response;

/// The threads that carry the application's traffic have this name.
pub(super) const THREAD: &str = "locklab-race";

/// Names a call with its reply, or a pushed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LinkId(pub u64);

/// A copy of the application, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Instance(pub usize);

/// A call that is held.
#[derive(Clone, Debug)]
pub(super) struct Arrival {
    pub ticket: Ticket,
    pub link: LinkId,
    pub instance: Instance,
    pub session: u64,
    /// It goes on with a transaction that has touched data.
    pub continues: bool,
    /// What came before it on its connection, such as BEGIN.
    pub chatter: Vec<Call>,
    pub call: Arc<Call>,
}

pub(super) enum Event {
    Arrived(Arrival),
    Replied(Ticket, Reply),
    Pushed(Ticket, Instance),
    Closed(LinkId),
    /// The answer to the HTTP request with this number.
    Responded(u64, Response),
}

/// A real server.
#[derive(Clone)]
pub(super) struct Upstream {
    pub host: String,
    pub port: u16,
    pub protocol: Protocol,
}

#[derive(Clone)]
pub(super) enum Protocol {
    /// With the one account that may log in.
    Sql(Dialect, String),
    /// With the command that logs in, if one is needed. So the application needs no password.
    Redis(Option<Vec<u8>>),
}

/// The hub, as its threads share it.
#[derive(Clone, Default)]
pub(super) struct Shared(Arc<(Mutex<Hub>, Condvar)>);

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, Hub> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the hub, and wakes the one who waits for events.
    pub fn change<T>(&self, change: impl FnOnce(&mut Hub) -> T) -> T {
        let changed = change(&mut self.lock());
        self.0.1.notify_all();
        changed
    }

    /// The events so far, once there is any or `limit` has passed.
    pub fn events(&self, limit: Duration) -> Vec<Event> {
        let waited = (self.0.1).wait_timeout_while(self.lock(), limit, |hub| hub.events.is_empty());
        let (mut hub, _) = waited.unwrap_or_else(PoisonError::into_inner);
        hub.events.drain(..).collect()
    }
}

pub(super) struct Proxy {
    pub hub: Shared,
    runtime: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Proxy {
    pub fn start() -> io::Result<Proxy> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name(THREAD.to_owned());
        let thread = thread.spawn(move || drop(runtime.block_on(stopped)))?;
        Ok(Proxy {
            hub: Shared::default(),
            runtime: handle,
            running: Some((stop, thread)),
        })
    }

    /// Opens a port for one instance, so that its calls are known to be its own.
    pub fn listen(&self, upstream: &Upstream, instance: Instance) -> io::Result<u16> {
        let _within = self.runtime.enter();
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (port, listener) = (
            listener.local_addr()?.port(),
            TcpListener::from_std(listener)?,
        );
        let (hub, upstream) = (self.hub.clone(), upstream.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                if let Err(error) = join(client, &upstream, instance, &hub).await {
                    hub.lock().complaint = Some(error.to_string());
                }
            }
        });
        Ok(port)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn join(
    client: TcpStream,
    upstream: &Upstream,
    instance: Instance,
    hub: &Shared,
) -> io::Result<()> {
    static LINKS: AtomicU64 = AtomicU64::new(0);
    let mut server = TcpStream::connect((upstream.host.as_str(), upstream.port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (kind, codec): (_, Box<dyn Codec>) = match &upstream.protocol {
        Protocol::Sql(Dialect::Mysql, user) => {
            (Server::Database, Box::new(mysql::MysqlCodec::new(user)))
        }
        Protocol::Sql(Dialect::Postgresql, user) => (
            Server::Database,
            Box::new(postgresql::PostgresqlCodec::new(user)),
        ),
        Protocol::Redis(login) => {
            if let Some(login) = login {
                server.write_all(login).await?;
                server.read_exact(&mut [0; b"+OK\r\n".len()]).await?;
            }
            (Server::Redis, Box::<redis::RedisCodec>::default())
        }
    };
    let id = LinkId(LINKS.fetch_add(1, Ordering::Relaxed));
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let readers = [
        tokio::spawn(read(from_client, hub.clone(), id, Hub::read_client)),
        tokio::spawn(read(from_server, hub.clone(), id, Hub::read_server)),
    ];
    let link = Link {
        server: kind,
        instance,
        codec,
        to_server: writer(to_server),
        to_client: writer(to_client),
        readers: readers.iter().map(|task| task.abort_handle()).collect(),
        outgoing: Default::default(),
        awaited: Default::default(),
        incoming: Default::default(),
        is_at_work: false,
        chatter: Vec::new(),
        isolation: None,
    };
    let mut hub = hub.lock();
    hub.reached.insert(kind);
    hub.links.insert(id, link);
    Ok(())
}

async fn read(
    mut socket: OwnedReadHalf,
    hub: Shared,
    id: LinkId,
    take: fn(&mut Hub, LinkId, &mut BytesMut) -> io::Result<()>,
) {
    let mut input = BytesMut::new();
    loop {
        input.reserve(16 << 10);
        if !matches!(socket.read_buf(&mut input).await, Ok(1..)) {
            break;
        }
        if let Err(error) = hub.change(|hub| take(hub, id, &mut input)) {
            if error.kind() != io::ErrorKind::NotConnected {
                hub.lock().complaint = Some(error.to_string());
            }
            break;
        }
    }
    hub.change(|hub| hub.close(id));
}

/// Writing has a task of its own, so that a full socket never holds up the hub.
fn writer(mut socket: OwnedWriteHalf) -> UnboundedSender<BytesMut> {
    let (sender, mut queue) = unbounded_channel::<BytesMut>();
    tokio::spawn(async move {
        while let Some(bytes) = queue.recv().await
            && socket.write_all(&bytes).await.is_ok()
        {}
    });
    sender
}

//! Connections to a real Redis, kept inside one prefix of keys and channels.
//!
//! They speak RESP2 on a plain socket, as the cases were recorded: the `redis` crate's own
//! connections either hide pushed messages or change the shape of replies.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use locklab_models::servers::redis::{Command, Reply, Word};
use redis::{Cmd, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, Value, cmd};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::mpsc;

use super::packing::Packer;
use super::{Error, Kind, promptly};

/// Where a Redis is. It has no `Debug`, because it holds the password.
#[derive(Clone)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
    pub login: RedisConnectionInfo,
}

impl Address {
    pub fn parse(url: &str) -> Result<Address, Error> {
        let info = url
            .into_connection_info()
            .or(Err(Error::BadUrl(Kind::Redis)))?;
        let ConnectionAddr::Tcp(host, port) = info.addr().clone() else {
            return Err(Error::BadUrl(Kind::Redis));
        };
        let login = info.redis_settings().clone();
        Ok(Address { host, port, login })
    }
}

/// A prefix that no other run uses, on one server.
#[derive(Clone)]
pub(super) struct Space {
    address: Address,
    pub prefix: Arc<str>,
    packer: Arc<Mutex<Packer>>,
}

impl Space {
    pub fn new(address: Address, name: &str) -> Space {
        let prefix = format!("{name}:");
        Space {
            address,
            packer: Arc::new(Mutex::new(Packer::new(&prefix))),
            prefix: prefix.into(),
        }
    }

    fn packer(&self) -> std::sync::MutexGuard<'_, Packer> {
        self.packer.lock().expect("packing does not panic")
    }

    pub async fn connect(&self) -> Result<Link, Error> {
        let Address { host, port, login } = &self.address;
        let opening = async {
            let stream = TcpStream::connect((host.as_str(), *port))
                .await
                .map_err(broken)?;
            stream.set_nodelay(true).map_err(broken)?;
            let mut link = Link::over(stream, self.clone());
            if let Some(password) = login.password() {
                link.manage(cmd("AUTH").arg(login.username()).arg(password))
                    .await?;
            }
            link.manage(cmd("SELECT").arg(login.db())).await?;
            Ok(link)
        };
        (promptly(Kind::Redis, opening).await).map_err(|error| error.at(host, *port))
    }

    fn pack(&self, command: &Command) -> Result<Cmd, Error> {
        command
            .check()
            .map_err(|refusal| Error::Refused(refusal.to_string()))?;
        Ok(self.packer().pack(command))
    }

    /// The channel and the last item, if this is a pub/sub frame of that kind. No stored value can
    /// pass for one, since none holds the prefix.
    fn frame<'v>(&self, kind: &str, value: &'v Value) -> Option<(&'v [u8], &'v Value)> {
        let [Value::BulkString(first), channel, last] = value.as_sequence()? else {
            return None;
        };
        let channel = match channel {
            Value::BulkString(channel) => channel.strip_prefix(self.prefix.as_bytes())?,
            Value::Nil if matches!(last, Value::Int(_)) => &[],
            _ => return None,
        };
        (first == kind.as_bytes()).then_some((channel, last))
    }

    /// How many subscriptions a connection has, if this confirms a change to them.
    fn confirmation(&self, value: &Value) -> Option<i64> {
        match self
            .frame("subscribe", value)
            .or(self.frame("unsubscribe", value))?
        {
            (_, Value::Int(count)) => Some(*count),
            _ => None,
        }
    }

    fn reply(&self, value: &Value) -> Reply {
        if let Some((channel, Value::BulkString(payload))) = self.frame("message", value) {
            let (channel, payload) = (Word::from(channel).text(), Word::from(&payload[..]));
            return Reply::Message { channel, payload };
        }
        match value {
            _ if self.confirmation(value).is_some() => Reply::Ok,
            Value::Okay => Reply::Ok,
            Value::Nil => Reply::Nil,
            Value::Int(number) => Reply::Int(*number),
            Value::BulkString(bytes) => Reply::from(&Word::from(self.packer().unpack(bytes))),
            Value::SimpleString(status) => Reply::Status(status.into()),
            Value::Array(items) => Reply::List(items.iter().map(|item| self.reply(item)).collect()),
            Value::ServerError(error) => {
                // Some errors quote a key.
                let details = error.details().unwrap_or_default();
                let details = details.replace(&*self.prefix, "");
                Reply::Error(format!("{} {details}", error.code()).into())
            }
            other => Reply::Error(format!("ERR not a RESP2 reply: {other:?}").into()),
        }
    }
}

fn broken(error: impl ToString) -> Error {
    Error::Server(Kind::Redis, error.to_string())
}

/// One connection. Dropping it closes it.
pub(super) struct Link {
    space: Space,
    writer: OwnedWriteHalf,
    values: mpsc::UnboundedReceiver<Value>,
    subscriptions: i64,
    /// The server's id for it, while a command of its own waits for data.
    blocked: Option<i64>,
    /// From CLIENT ID. See [`Link::identify`].
    id: Option<i64>,
    /// Messages that came in ahead of a reply.
    pub messages: VecDeque<Reply>,
}

impl Link {
    fn over(stream: TcpStream, space: Space) -> Link {
        let (mut reader, writer) = stream.into_split();
        let (sender, values) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut decoder = Default::default();
            while let Ok(value) = redis::parse_redis_value_async(&mut decoder, &mut reader).await
                && sender.send(value).is_ok()
            {}
        });
        Link {
            space,
            writer,
            values,
            subscriptions: 0,
            blocked: None,
            id: None,
            messages: VecDeque::new(),
        }
    }

    async fn next_reply(&mut self) -> Result<Value, Error> {
        loop {
            let value =
                (self.values.recv().await).ok_or_else(|| broken("it closed the connection"))?;
            if self.space.frame("message", &value).is_none() {
                return Ok(value);
            }
            self.messages.push_back(self.space.reply(&value));
        }
    }

    async fn exchange(&mut self, packed: &Cmd) -> Result<Value, Error> {
        (self.writer.write_all(&packed.get_packed_command()).await).map_err(broken)?;
        self.next_reply().await
    }

    /// Sends one of locklab's own commands, which must succeed.
    async fn manage(&mut self, packed: &Cmd) -> Result<Value, Error> {
        let value = promptly(Kind::Redis, self.exchange(packed)).await?;
        value.extract_error().map_err(broken)
    }

    pub async fn call(&mut self, command: &Command) -> Result<Reply, Error> {
        let mut value = self.exchange(&self.space.pack(command)?).await?;
        // Each channel is confirmed apart; with none named, each that the connection had.
        let mut more = command.words().len().checked_sub(2);
        while let Some(count) = self.space.confirmation(&value) {
            self.subscriptions = count;
            if more.map_or(count == 0, |more| more == 0) {
                break;
            }
            more = more.map(|more| more - 1);
            value = self.next_reply().await?;
        }
        if let Some(count) = (value.as_sequence().into_iter().flatten().rev())
            .find_map(|queued| self.space.confirmation(queued))
        {
            self.subscriptions = count;
        }
        Ok(self.space.reply(&value))
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    /// Sends a command that may wait for data. [`Link::late_reply`] tells what comes of it.
    pub async fn send_blocking(&mut self, command: &Command) -> Result<(), Error> {
        let packed = self.space.pack(command)?.get_packed_command();
        self.writer.write_all(&packed).await.map_err(broken)?;
        self.blocked = Some(self.id.expect("the link was identified"));
        Ok(())
    }

    /// Asks for the server's id of this connection. It must come before any MULTI or SUBSCRIBE.
    pub async fn identify(mut self) -> Result<Link, Error> {
        let id = self.manage(cmd("CLIENT").arg("ID")).await?;
        self.id = Some(redis::from_redis_value(id).map_err(broken)?);
        Ok(self)
    }

    /// The reply to its blocking command, or none once `monitor` has seen that it still waits.
    pub async fn late_reply(&mut self, monitor: &mut Link) -> Result<Option<Reply>, Error> {
        let Some(id) = self.blocked else {
            return Ok(None);
        };
        while self.values.is_empty() {
            let listed = monitor
                .manage(cmd("CLIENT").arg("LIST").arg("ID").arg(id))
                .await?;
            let listed: String = redis::from_redis_value(listed).map_err(broken)?;
            let flags = listed
                .split(' ')
                .find_map(|field| field.strip_prefix("flags="));
            if flags
                .ok_or_else(|| broken("it closed the connection"))?
                .contains('b')
            {
                return Ok(None);
            }
        }
        self.blocked = None;
        let value = self.next_reply().await?;
        Ok(Some(self.space.reply(&value)))
    }

    /// Ends its blocking, if that still goes on, as a time-out would.
    pub async fn time_out(&self, monitor: &mut Link) -> Result<(), Error> {
        if let Some(id) = self.blocked {
            monitor.manage(cmd("CLIENT").arg("UNBLOCK").arg(id)).await?;
        }
        Ok(())
    }

    /// Brings in every message that the server has published to this connection so far.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        if self.subscriptions > 0 {
            self.manage(&cmd("PING")).await?;
        }
        Ok(())
    }

    /// Returns once the server has dealt with the closing, which it shows by closing its own end.
    pub async fn close(mut self) -> Result<(), Error> {
        self.writer.shutdown().await.map_err(broken)?;
        let draining = async {
            while self.values.recv().await.is_some() {}
            Ok(())
        };
        promptly(Kind::Redis, draining).await
    }

    /// Removes every key under the prefix.
    pub async fn clear(&mut self) -> Result<(), Error> {
        let (pattern, mut cursor) = (format!("{}*", self.space.prefix), 0_u64);
        loop {
            let mut scan = cmd("SCAN");
            scan.arg(cursor)
                .arg("MATCH")
                .arg(&pattern)
                .arg("COUNT")
                .arg(1000);
            let keys: Vec<Vec<u8>>;
            (cursor, keys) = redis::from_redis_value(self.manage(&scan).await?).map_err(broken)?;
            if !keys.is_empty() {
                self.manage(cmd("DEL").arg(keys)).await?;
            }
            if cursor == 0 {
                return Ok(());
            }
        }
    }
}

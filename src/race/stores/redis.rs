//! A real Redis that was empty, and is left empty.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::{
    Client, Cmd, Connection, ConnectionAddr, FromRedisValue, IntoConnectionInfo, cmd, pipe,
};

use crate::live::redis::Address;
use crate::live::{Error, Kind, PROMPT};
use crate::race::data::{Key, KeyValue, text_of};
use crate::race::proxy::{Protocol, Upstream};

/// The name of its connection, by which a second race knows that the server is taken.
const CLIENT: &str = "locklab-race";

pub(in crate::race) struct Redis {
    address: Address,
    connection: Connection,
    db: u32,
    /// Until it is known to have been empty, nothing may be removed from it.
    is_ours: bool,
}

fn broken(error: redis::RedisError) -> Error {
    Error::Server(Kind::Redis, error.to_string())
}

fn connect(address: &Address) -> Result<Connection, Error> {
    let place = ConnectionAddr::Tcp(address.host.clone(), address.port).into_connection_info();
    place
        .and_then(|place| Client::open(place.set_redis_settings(address.login.clone().set_db(0))))
        .and_then(|client| client.get_connection_with_timeout(PROMPT))
        .map_err(|error| broken(error).at(&address.host, address.port))
}

/// The commands that a server runs, as MONITOR tells them.
pub(in crate::race) struct Monitor {
    connection: Connection,
    /// The address that locklab's own commands come from.
    own: String,
}

impl Monitor {
    /// The application's so far.
    pub fn lines(&mut self) -> String {
        let lines = std::iter::from_fn(|| {
            String::from_redis_value(self.connection.recv_response().ok()?).ok()
        });
        lines
            .filter(|line| !line.contains(&self.own))
            .map(|line| line + "\n")
            .collect()
    }
}

impl Redis {
    pub fn monitor(&mut self) -> Result<Monitor, Error> {
        let info: String = self.ask(self.db, cmd("CLIENT").arg("INFO"))?;
        let own = info
            .split(' ')
            .find_map(|field| field.strip_prefix("addr="))
            .unwrap_or_default();
        let mut connection = connect(&self.address)?;
        cmd("MONITOR").exec(&mut connection).map_err(broken)?;
        connection
            .set_read_timeout(Some(Duration::from_millis(200)))
            .map_err(broken)?;
        Ok(Monitor {
            connection,
            own: format!(" {own}] "),
        })
    }

    pub fn open(url: &str) -> Result<Redis, Error> {
        let address = Address::parse(url)?;
        let connection = connect(&address)?;
        let mut redis = Redis {
            address,
            connection,
            db: 0,
            is_ours: false,
        };
        redis.ask::<()>(0, cmd("CLIENT").arg("SETNAME").arg(CLIENT))?;
        let clients: String = redis.ask(0, cmd("CLIENT").arg("LIST"))?;
        let refusal = match (
            clients.matches(&format!(" name={CLIENT} ")).count(),
            redis.databases()?.is_empty(),
        ) {
            (2.., _) => "another race is using this Redis",
            (_, false) => "this Redis has keys, and a race removes all keys between its runs",
            _ => {
                redis.is_ours = true;
                return Ok(redis);
            }
        };
        Err(Error::Refused(format!(
            "{refusal}. Name an empty one, or none, so that locklab starts one from PATH"
        )))
    }

    pub fn upstream(&self) -> Upstream {
        let Address { host, port, login } = self.address.clone();
        let login = (login.password()).map(|password| {
            cmd("AUTH")
                .arg(login.username())
                .arg(password)
                .get_packed_command()
        });
        Upstream {
            host,
            port,
            protocol: Protocol::Redis(login),
        }
    }

    pub fn ask<T: FromRedisValue>(&mut self, db: u32, command: &Cmd) -> Result<T, Error> {
        if std::mem::replace(&mut self.db, db) != db {
            cmd("SELECT")
                .arg(db)
                .exec(&mut self.connection)
                .map_err(broken)?;
        }
        command.query(&mut self.connection).map_err(broken)
    }

    /// The numbers of those that have keys.
    fn databases(&mut self) -> Result<Vec<u32>, Error> {
        let info: String = self.ask(self.db, cmd("INFO").arg("keyspace"))?;
        let number = |line: &str| line.strip_prefix("db")?.split(':').next()?.parse().ok();
        Ok(info.lines().filter_map(number).collect())
    }

    /// `None` if there is no such key, or it has no TTL.
    pub fn ttl(&mut self, key: &Key) -> Result<Option<Duration>, Error> {
        let millis: i64 = self.ask(key.db, cmd("PTTL").arg(&key.name))?;
        Ok(u64::try_from(millis).ok().map(Duration::from_millis))
    }

    /// Removes a key as if its TTL had run out. Those who wait on a channel with its name would look again
    /// by then, so they are woken as an unlock would wake them.
    pub fn expire(&mut self, key: &Key) -> Result<(), Error> {
        self.ask::<()>(key.db, cmd("DEL").arg(&key.name))?;
        for channel in self.ask::<Vec<Vec<u8>>>(key.db, cmd("PUBSUB").arg("CHANNELS"))? {
            if text_of(&channel).contains(&text_of(&key.name)) {
                self.ask::<()>(key.db, cmd("PUBLISH").arg(channel).arg(0))?;
            }
        }
        Ok(())
    }

    /// `None` if it has expired meanwhile.
    fn value(&mut self, key: &Key) -> Result<Option<KeyValue>, Error> {
        let (name, db) = (&key.name, key.db);
        let asked = pipe()
            .cmd("TYPE")
            .arg(name)
            .pttl(name)
            .cmd("DUMP")
            .arg(name)
            .query(&mut self.connection);
        let (kind, ttl, dump): (String, i64, Option<Vec<u8>>) = asked.map_err(broken)?;
        let unnamed = |members: Vec<Vec<u8>>| {
            Vec::from_iter(members.into_iter().map(|own| (Vec::new(), own)))
        };
        let mut items = match kind.as_str() {
            "none" => return Ok(None),
            "string" => unnamed(Vec::from_iter(
                self.ask::<Option<_>>(db, cmd("GET").arg(name))?,
            )),
            "list" => unnamed(self.ask(db, cmd("LRANGE").arg(name).arg(0).arg(-1))?),
            "set" => unnamed(self.ask(db, cmd("SMEMBERS").arg(name))?),
            "hash" => self.ask(db, cmd("HGETALL").arg(name))?,
            "zset" => self.ask(db, cmd("ZRANGE").arg(name).arg(0).arg(-1).arg("WITHSCORES"))?,
            "stream" => {
                let entries: Vec<[redis::Value; 2]> =
                    self.ask(db, cmd("XRANGE").arg(name).arg("-").arg("+"))?;
                let fields = entries
                    .into_iter()
                    .filter_map(|[_, fields]| Vec::from_redis_value(fields).ok());
                fields.flatten().collect()
            }
            _ => unnamed(Vec::from_iter(dump.clone())),
        };
        if ["set", "hash"].contains(&kind.as_str()) {
            items.sort();
        }
        let (ttl, dump) = (u64::try_from(ttl).ok(), dump.filter(|_| kind != "string"));
        Ok((dump.is_some() || !items.is_empty()).then_some(KeyValue { ttl, dump, items }))
    }

    pub fn read(&mut self) -> Result<BTreeMap<Key, KeyValue>, Error> {
        let mut keys = BTreeMap::new();
        for db in self.databases()? {
            for name in self.ask::<Vec<Vec<u8>>>(db, cmd("KEYS").arg("*"))? {
                let key = Key { db, name };
                keys.extend(self.value(&key)?.map(|value| (key, value)));
            }
        }
        Ok(keys)
    }

    pub fn write(
        &mut self,
        now: &BTreeMap<Key, KeyValue>,
        wanted: &BTreeMap<Key, KeyValue>,
    ) -> Result<(), Error> {
        for key in now.keys().filter(|key| !wanted.contains_key(key)) {
            self.ask::<()>(key.db, cmd("DEL").arg(&key.name))?;
        }
        for (key, value) in wanted {
            let ttl = value.ttl.map(|millis| millis.max(1));
            match &value.dump {
                _ if ttl.is_none() && now.get(key) == Some(value) => {}
                Some(dump) => self.ask(
                    key.db,
                    cmd("RESTORE")
                        .arg(&key.name)
                        .arg(ttl.unwrap_or(0))
                        .arg(dump)
                        .arg("REPLACE"),
                )?,
                None => {
                    let expiry = ttl.map(|millis| ("PX", millis));
                    self.ask(
                        key.db,
                        cmd("SET").arg(&key.name).arg(&value.items[0].1).arg(expiry),
                    )?
                }
            }
        }
        Ok(())
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        if self.is_ours
            && let Err(error) = self
                .read()
                .and_then(|keys| self.write(&keys, &BTreeMap::new()))
        {
            eprintln!("warning: keys may be left behind: {error}");
        }
    }
}

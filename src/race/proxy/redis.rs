//! Redis's protocol, in versions 2 and 3.

use std::collections::VecDeque;
use std::io;

use bytes::BytesMut;
use redis::{PushKind, Value};
use redis_protocol::{resp2, resp3};

use super::codec::{Codec, ROWS_MAX, Received, Sent};
use crate::race::call::{Content, Reply, name_of};
use crate::race::data::text_of;

#[derive(Default)]
pub(super) struct RedisCodec {
    db: u32,
    /// The commands since MULTI. They take effect at EXEC, so they are told as part of that.
    queued: Option<Vec<Vec<Vec<u8>>>>,
    /// For each call that has no reply yet, whether it subscribes or unsubscribes.
    due: VecDeque<bool>,
    has_subscribed: bool,
}

/// A frame as it was sent, and its value.
fn frame(input: &mut BytesMut) -> io::Result<Option<(BytesMut, Value)>> {
    let length = match resp2::decode::decode_range(input) {
        Ok(found) => found.map(|(_, length)| length),
        Err(_) => (resp3::decode::complete::decode_range(input))
            .map_err(|_| io::Error::other("it does not speak Redis's protocol. Turn TLS off"))?
            .map(|(_, length)| length),
    };
    let Some(bytes) = length.map(|length| input.split_to(length)) else {
        return Ok(None);
    };
    let value = redis::parse_redis_value(&bytes).map_err(io::Error::other)?;
    Ok(Some((bytes, value)))
}

fn flatten(value: Value, words: &mut Vec<Option<Vec<u8>>>) {
    match value {
        Value::Nil => words.push(None),
        Value::BulkString(bytes) => words.push(Some(bytes)),
        Value::Array(items) | Value::Set(items) => {
            items.into_iter().for_each(|item| flatten(item, words))
        }
        Value::Map(pairs) => {
            let items = pairs.into_iter().flat_map(<[Value; 2]>::from);
            items.for_each(|item| flatten(item, words))
        }
        other => words.push(redis::from_redis_value(other).ok().map(String::into_bytes)),
    }
}

impl Codec for RedisCodec {
    fn read_client(&mut self, input: &mut BytesMut) -> io::Result<Option<Sent>> {
        let Some((bytes, value)) = frame(input)? else {
            return Ok(None);
        };
        let mut words = Vec::new();
        flatten(value, &mut words);
        let words = Vec::from_iter(words.into_iter().flatten());
        let name = name_of(&words);
        let subscribes = name.ends_with("SUBSCRIBE");
        self.has_subscribed |= subscribes;
        self.due.push_back(subscribes);
        if let ("SELECT", [_, number]) = (name.as_str(), &words[..]) {
            self.db = text_of(number).parse().unwrap_or(self.db);
        }
        let commands = match (name.as_str(), self.queued.take()) {
            ("MULTI", _) => {
                self.queued = Some(vec![words]);
                Vec::new()
            }
            ("DISCARD", _) | (_, None) => vec![words],
            ("EXEC", Some(queued)) => [queued, vec![words]].concat(),
            (_, Some(mut queued)) => {
                queued.push(words);
                self.queued = Some(queued);
                Vec::new()
            }
        };
        Ok(Some(Sent::Call(bytes, Content::Redis(commands, self.db))))
    }

    fn read_server(&mut self, input: &mut BytesMut) -> io::Result<Option<Received>> {
        let Some((bytes, value)) = frame(input)? else {
            return Ok(None);
        };
        let pushed = match &value {
            Value::Push {
                kind: PushKind::Message | PushKind::PMessage | PushKind::SMessage,
                ..
            } => Some("message".to_owned()),
            Value::Push { kind, .. } => Some(kind.to_string()),
            Value::Array(items) if self.has_subscribed => match items.first() {
                Some(Value::BulkString(kind)) => Some(text_of(kind))
                    .filter(|kind| kind.ends_with("message") || kind.ends_with("subscribe")),
                _ => None,
            },
            _ => None,
        };
        match pushed {
            Some(kind) if kind.ends_with("message") => return Ok(Some(Received::Pushed(bytes))),
            // Each channel is confirmed, and the first confirmation counts as the reply.
            Some(kind) if !kind.ends_with("subscribe") || self.due.front() != Some(&true) => {
                return Ok(Some(Received::Relayed(bytes)));
            }
            _ if self.due.pop_front().is_none() => return Ok(Some(Received::Relayed(bytes))),
            _ => {}
        }
        let mut reply = Reply::default();
        if let Value::ServerError(error) = &value {
            reply.error = Some((
                error.code().to_owned(),
                error.details().unwrap_or_default().to_owned(),
            ));
        } else {
            let mut words = Vec::new();
            flatten(value, &mut words);
            let cells = words
                .iter()
                .take(ROWS_MAX)
                .map(|word| word.as_deref().map(text_of));
            reply.rows = Some(vec![cells.collect()]);
        }
        Ok(Some(Received::Reply(bytes, reply)))
    }
}

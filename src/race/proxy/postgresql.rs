//! PostgreSQL's protocol. A call is a query, or a batch of messages up to its Sync or Flush.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use bytes::{Buf, BytesMut};
use locklab_models::servers::database::Dialect;
use pgwire::messages::data::DataRow;
use pgwire::messages::response::TransactionStatus;
use pgwire::messages::{
    DecodeContext, PgWireBackendMessage as Back, PgWireFrontendMessage as Front, ProtocolVersion,
    SslNegotiationMetaMessage,
};

use super::codec::{Codec, ROWS_MAX, Received, Sent, refuse_another};
use super::postgresql_values::{literal, text};
use crate::race::call::{Content, Reply, with_values};

/// A message of the client's that the server has yet to answer.
enum Due {
    Acknowledgement,
    /// Of this statement.
    Description(String),
    /// Of this statement, in these formats.
    Rows(String, Vec<i16>),
    Ready,
    /// The call ends here.
    Flushed,
}

#[derive(Default)]
struct Prepared {
    sql: String,
    parameters: Vec<u32>,
    columns: Vec<u32>,
}

#[derive(Clone, Default)]
struct Portal {
    statement: String,
    sql: String,
    formats: Vec<i16>,
}

pub(super) struct PostgresqlCodec {
    /// Of the account, and of its database.
    name: String,
    context: DecodeContext,
    is_ready: bool,
    session: u64,
    statements: BTreeMap<String, Prepared>,
    portals: BTreeMap<String, Portal>,
    due: VecDeque<Due>,
    batch: (BytesMut, Vec<String>),
    answer: (BytesMut, Reply),
}

/// A message as it was sent. Those before the login have no tag.
fn frame(input: &mut BytesMut, tag_length: usize) -> Option<BytesMut> {
    let end = tag_length + (input.get(tag_length..)?.try_get_u32().ok()? as usize).max(4);
    (input.len() >= end).then(|| input.split_to(end))
}

/// A list of formats may have one for all values, or none for text.
fn is_binary(formats: &[i16], nth: usize) -> bool {
    formats.get(nth).or(formats.first()) == Some(&1)
}

fn cells(mut row: DataRow, types: &[u32], formats: &[i16]) -> Vec<Option<String>> {
    let cell = |nth: usize| {
        let length = usize::try_from(row.data.try_get_i32().ok()?).ok()?;
        let bytes = row.data.split_to(length.min(row.data.len()));
        Some(text(
            &bytes,
            types.get(nth).copied(),
            is_binary(formats, nth),
        ))
    };
    (0..row.field_count as usize).map(cell).collect()
}

impl PostgresqlCodec {
    pub fn new(name: &str) -> PostgresqlCodec {
        PostgresqlCodec {
            name: name.to_owned(),
            context: DecodeContext::new(ProtocolVersion::PROTOCOL3_2),
            is_ready: false,
            session: 0,
            statements: BTreeMap::new(),
            portals: BTreeMap::new(),
            due: VecDeque::new(),
            batch: Default::default(),
            answer: Default::default(),
        }
    }

    fn open(&mut self, bytes: BytesMut) -> io::Result<Sent> {
        self.context.awaiting_frontend_ssl = true;
        let asked = Front::decode(&mut bytes.clone(), &self.context).map_err(io::Error::other)?;
        self.context.awaiting_frontend_ssl = false;
        if !matches!(
            asked,
            Some(Front::SslNegotiation(SslNegotiationMetaMessage::None))
        ) {
            return Ok(Sent::Declined(b"N"));
        }
        let first = Front::decode(&mut bytes.clone(), &self.context).map_err(io::Error::other)?;
        if let Some(Front::Startup(startup)) = first {
            let given = |key: &str| {
                startup
                    .parameters
                    .get(key)
                    .or(startup.parameters.get("user"))
            };
            for key in ["user", "database"] {
                refuse_another(given(key).map_or("", String::as_str), &self.name)?;
            }
        }
        self.context.awaiting_frontend_startup = false;
        Ok(Sent::Relayed(bytes))
    }

    /// Takes in a message of a batch, and returns what the server owes for it.
    fn add(&mut self, message: Front) -> Option<Due> {
        Some(match message {
            Front::Query(query) => {
                self.batch.1.push(query.query);
                Due::Ready
            }
            Front::Parse(parse) => {
                let (sql, parameters, columns) = (parse.query, parse.type_oids, Vec::new());
                let name = parse.name.unwrap_or_default();
                self.statements.insert(
                    name,
                    Prepared {
                        sql,
                        parameters,
                        columns,
                    },
                );
                Due::Acknowledgement
            }
            Front::Bind(bind) => {
                let statement = bind.statement_name.unwrap_or_default();
                let prepared = self.statements.entry(statement.clone()).or_default();
                let values = bind.parameters.iter().enumerate().map(|(nth, value)| {
                    let kind = prepared.parameters.get(nth).copied();
                    literal(
                        value.as_deref(),
                        kind,
                        is_binary(&bind.parameter_format_codes, nth),
                    )
                });
                let sql = with_values(&prepared.sql, Dialect::Postgresql, &Vec::from_iter(values));
                let formats = bind.result_column_format_codes;
                (self.portals).insert(
                    bind.portal_name.unwrap_or_default(),
                    Portal {
                        statement,
                        sql,
                        formats,
                    },
                );
                Due::Acknowledgement
            }
            Front::Describe(describe) => {
                let name = describe.name.unwrap_or_default();
                let portal = self
                    .portals
                    .get(&name)
                    .filter(|_| describe.target_type == b'P');
                Due::Description(portal.map_or(name, |portal| portal.statement.clone()))
            }
            Front::Execute(execute) => {
                let portal = self
                    .portals
                    .entry(execute.name.unwrap_or_default())
                    .or_default();
                // A second Execute only fetches more rows.
                self.batch.1.push(std::mem::take(&mut portal.sql));
                Due::Rows(portal.statement.clone(), portal.formats.clone())
            }
            Front::Close(_) => Due::Acknowledgement,
            Front::Sync(_) => Due::Ready,
            _ => return None,
        })
    }

    /// Takes in a message of a reply, and returns whether that ends it.
    fn follow(&mut self, message: Back) -> bool {
        let reply = &mut self.answer.1;
        let described = match self.due.front() {
            Some(Due::Description(name) | Due::Rows(name, _)) => self.statements.get_mut(name),
            _ => None,
        };
        let mut is_answered = true;
        match (message, described) {
            (Back::ReadyForQuery(ready), _) => {
                reply.in_transaction = ready.status != TransactionStatus::Idle;
                while !matches!(self.due.pop_front(), Some(Due::Ready) | None) {}
                return true;
            }
            (Back::ErrorResponse(error), _) => {
                let field = |tag| error.fields.iter().find(|(own, _)| *own == tag);
                let [code, text] = [b'C', b'M'].map(|tag| field(tag).map(|(_, text)| text.clone()));
                reply.error = code.zip(text);
                // The server skips the rest of the batch.
                while self
                    .due
                    .pop_front_if(|due| !matches!(due, Due::Ready | Due::Flushed))
                    .is_some()
                {}
            }
            (Back::ParameterDescription(described), Some(statement)) => {
                (statement.parameters, is_answered) = (described.types, false);
            }
            (Back::RowDescription(described), statement) => {
                let types = described.fields.iter().map(|field| field.type_id);
                statement
                    .into_iter()
                    .for_each(|own| own.columns = types.clone().collect());
            }
            (Back::DataRow(row), statement) => {
                let formats = match self.due.front() {
                    Some(Due::Rows(_, formats)) => &formats[..],
                    _ => &[],
                };
                let rows = reply.rows.get_or_insert_default();
                if rows.len() < ROWS_MAX {
                    rows.push(cells(
                        row,
                        statement.map_or(&[], |own| &own.columns),
                        formats,
                    ));
                }
                is_answered = false;
            }
            (Back::CommandComplete(complete), _) => match complete.tag.rsplit_once(' ') {
                Some(("SELECT", _)) => drop(reply.rows.get_or_insert_default()),
                Some((_, count)) => reply.changed += count.parse().unwrap_or(0),
                None => {}
            },
            (message, _) => {
                is_answered = matches!(
                    message,
                    Back::ParseComplete(_)
                        | Back::BindComplete(_)
                        | Back::CloseComplete(_)
                        | Back::NoData(_)
                        | Back::PortalSuspended(_)
                        | Back::EmptyQueryResponse(_)
                )
            }
        }
        (self.due).pop_front_if(|due| is_answered && !matches!(due, Due::Ready | Due::Flushed));
        self.due
            .pop_front_if(|due| matches!(due, Due::Flushed))
            .is_some()
    }
}

impl Codec for PostgresqlCodec {
    fn read_client(&mut self, input: &mut BytesMut) -> io::Result<Option<Sent>> {
        if self.context.awaiting_frontend_startup {
            return frame(input, 0).map(|bytes| self.open(bytes)).transpose();
        }
        while let Some(bytes) = frame(input, 1) {
            let (tag, is_first) = (bytes[0], self.batch.0.is_empty());
            match tag {
                // A password, or the rows of a COPY.
                b'p' | b'd' | b'c' | b'f' => return Ok(Some(Sent::Relayed(bytes))),
                b'X' | b'H' if is_first => return Ok(Some(Sent::Unanswered(bytes))),
                b'F' => self.due.push_back(Due::Ready),
                _ => {
                    let message = Front::decode(&mut bytes.clone(), &self.context);
                    let due = message
                        .map_err(io::Error::other)?
                        .and_then(|own| self.add(own));
                    self.due.extend(due);
                }
            }
            self.batch.0.unsplit(bytes);
            let is_flushed = tag == b'H' && input.first() != Some(&b'S');
            if is_flushed {
                self.due.push_back(Due::Flushed);
            }
            if is_flushed || b"QSF".contains(&tag) {
                let (bytes, statements) = std::mem::take(&mut self.batch);
                return Ok(Some(Sent::Call(bytes, Content::Sql(statements))));
            }
        }
        Ok(None)
    }

    fn read_server(&mut self, input: &mut BytesMut) -> io::Result<Option<Received>> {
        while let Some(bytes) = frame(input, 1) {
            // One that the crate does not know ends no reply.
            let message = Back::decode(&mut bytes.clone(), &self.context)
                .ok()
                .flatten();
            match &message {
                Some(Back::BackendKeyData(key)) => self.session = key.pid as u64,
                Some(Back::ReadyForQuery(_)) if !self.is_ready => {
                    self.is_ready = true;
                    return Ok(Some(Received::Relayed(bytes)));
                }
                _ => {}
            }
            self.answer.0.unsplit(bytes);
            if self.due.is_empty() || matches!(message, Some(Back::CopyInResponse(_))) {
                return Ok(Some(Received::Relayed(self.answer.0.split())));
            }
            if message.is_some_and(|message| self.follow(message)) {
                let (bytes, reply) = std::mem::take(&mut self.answer);
                self.answer.1.in_transaction = reply.in_transaction;
                return Ok(Some(Received::Reply(bytes, reply)));
            }
        }
        Ok(None)
    }

    fn session(&self) -> u64 {
        self.session
    }

    fn is_logging_in(&self) -> bool {
        !self.is_ready
    }
}

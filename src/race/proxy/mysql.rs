//! MySQL's protocol, with text and prepared statements.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use locklab_models::servers::database::Dialect;
use mysql_common::constants::{
    CapabilityFlags as Can, ColumnFlags, ColumnType, Command, MAX_PAYLOAD_LEN, StatusFlags,
};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{
    Column, CommonOkPacket, ErrPacket, HandshakePacket, NullBitmap, OkPacket, OkPacketDeserializer,
    OldEofPacket, StmtPacket,
};
use mysql_common::proto::{Binary, Text};
use mysql_common::row::{Row, RowDeserializer};
use mysql_common::value::{BinValue, ClientSide, ServerSide, Value, ValueDeserializer};

use super::codec::{Codec, ROWS_MAX, Received, Sent, refuse_another};
use crate::race::call::{Content, Reply, with_values};
use crate::race::data::text_of;

const OK: u8 = 0x00;
const EOF: u8 = 0xfe;
const ERROR: u8 = 0xff;
/// The proxy could not read what these make of the bytes.
const HIDDEN: Can = Can::CLIENT_SSL
    .union(Can::CLIENT_COMPRESS)
    .union(Can::CLIENT_ZSTD_COMPRESSION_ALGORITHM)
    .union(Can::CLIENT_LOCAL_FILES)
    .union(Can::CLIENT_OPTIONAL_RESULTSET_METADATA);

#[derive(PartialEq)]
enum Phase {
    Greeting,
    Naming,
    Login,
    Commands,
}

/// What the server will send next for a call.
enum Due {
    OnePacket,
    Prepared(String),
    Skipped(usize),
    Result {
        is_binary: bool,
    },
    Columns {
        is_binary: bool,
        count: usize,
        read: Vec<Column>,
    },
    EndOfColumns {
        is_binary: bool,
        columns: Arc<[Column]>,
    },
    Rows {
        is_binary: bool,
        columns: Arc<[Column]>,
    },
}

#[derive(Default)]
struct Prepared {
    sql: String,
    parameters: usize,
    /// A client sends them only when they change.
    types: Vec<(ColumnType, ColumnFlags)>,
}

pub(super) struct MysqlCodec {
    user: String,
    phase: Phase,
    can: Can,
    session: u64,
    statements: BTreeMap<u32, Prepared>,
    due: VecDeque<Due>,
    bytes: BytesMut,
    reply: Reply,
}

/// A packet as it was sent, and its payload.
fn packet(input: &mut BytesMut) -> Option<(BytesMut, Vec<u8>)> {
    let (mut end, mut payload) = (0, Vec::new());
    loop {
        let length = ParseBuf(input.get(end..end + 4)?).eat_u24_le() as usize;
        payload.extend(input.get(end + 4..end + 4 + length)?);
        end += 4 + length;
        if length < MAX_PAYLOAD_LEN {
            return Some((input.split_to(end), payload));
        }
    }
}

fn cut_short() -> io::Error {
    io::Error::other("a packet of MySQL's protocol is cut short")
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

/// The values of a statement's parameters, or of a query's attributes, as literals.
fn literals(
    input: &mut ParseBuf<'_>,
    count: usize,
    are_named: bool,
    types: &mut Vec<(ColumnType, ColumnFlags)>,
) -> io::Result<Vec<String>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    let nulls: NullBitmap<ClientSide, _> = input.parse(count)?;
    if input.checked_eat_u8() == Some(1) {
        types.clear();
        for _ in 0..count {
            let [kind, sign] = input
                .checked_eat_u16_le()
                .ok_or_else(cut_short)?
                .to_le_bytes();
            let flags = if sign == 0 {
                ColumnFlags::empty()
            } else {
                ColumnFlags::UNSIGNED_FLAG
            };
            types.push((kind.try_into().map_err(io::Error::other)?, flags));
            if are_named {
                input.checked_eat_lenenc_str();
            }
        }
    }
    let literal = |(nth, &(kind, flags)): (usize, &(ColumnType, ColumnFlags))| {
        if nth >= count || nulls.is_null(nth) {
            return "NULL".to_owned();
        }
        // A value that was sent ahead, as long data, is missing here.
        match input
            .parse::<ValueDeserializer<BinValue>>((kind, flags))
            .map(|value| value.0)
        {
            Ok(Value::Bytes(digits)) if kind == ColumnType::MYSQL_TYPE_NEWDECIMAL => {
                text_of(&digits)
            }
            Ok(value) => value.as_sql(false),
            Err(_) => "?".to_owned(),
        }
    };
    Ok(types.iter().enumerate().map(literal).collect())
}

fn cells(row: Row) -> Vec<Option<String>> {
    let cell = |value: Value| match value {
        Value::NULL => None,
        Value::Bytes(bytes) => Some(text_of(&bytes)),
        other => Some(other.as_sql(true).trim_matches('\'').to_owned()),
    };
    row.unwrap().into_iter().map(cell).collect()
}

impl MysqlCodec {
    pub fn new(user: &str) -> MysqlCodec {
        MysqlCodec {
            user: user.to_owned(),
            phase: Phase::Greeting,
            can: Can::empty(),
            session: 0,
            statements: BTreeMap::new(),
            due: VecDeque::new(),
            bytes: BytesMut::new(),
            reply: Reply::default(),
        }
    }

    fn greet(&mut self, bytes: &mut [u8], payload: &[u8]) -> io::Result<()> {
        let greeting: HandshakePacket<'_> = ParseBuf(payload).parse(())?;
        (self.can, self.session) = (
            greeting.capabilities() - HIDDEN,
            greeting.connection_id().into(),
        );
        // The two halves of the flags follow the version, the id and the scramble.
        let at = 4 + 1 + greeting.server_version_ref().len() + 1 + 4 + 8 + 1;
        let flags = self.can.bits().to_le_bytes();
        bytes[at..at + 2].copy_from_slice(&flags[..2]);
        bytes[at + 5..at + 7].copy_from_slice(&flags[2..]);
        Ok(())
    }

    fn execution(&mut self, mut input: ParseBuf<'_>) -> io::Result<String> {
        const SENDS_A_COUNT: u8 = 8;
        let mut head = input.checked_eat_buf(9).ok_or_else(cut_short)?;
        let statement = self.statements.entry(head.eat_u32_le()).or_default();
        let are_named = self.can.contains(Can::CLIENT_QUERY_ATTRIBUTES);
        let mut count = statement.parameters;
        if are_named && (count > 0 || head.eat_u8() & SENDS_A_COUNT != 0) {
            count = input.checked_eat_lenenc_int().ok_or_else(cut_short)? as usize;
        }
        let values = literals(&mut input, count, are_named, &mut statement.types)?;
        Ok(with_values(&statement.sql, Dialect::Mysql, &values))
    }

    fn command(&mut self, bytes: BytesMut, payload: &[u8]) -> io::Result<Sent> {
        let (code, rest) = payload.split_first().ok_or_else(cut_short)?;
        let (is, mut input) = (|command: Command| *code == command as u8, ParseBuf(rest));
        let (due, sql) = if is(Command::COM_QUERY) {
            if self.can.contains(Can::CLIENT_QUERY_ATTRIBUTES) {
                let count = input.checked_eat_lenenc_int().ok_or_else(cut_short)?;
                input.checked_eat_lenenc_int();
                literals(&mut input, count as usize, true, &mut Vec::new())?;
            }
            let sql = String::from_utf8_lossy(input.0).into_owned();
            (Due::Result { is_binary: false }, Some(sql))
        } else if is(Command::COM_STMT_EXECUTE) {
            (
                Due::Result { is_binary: true },
                Some(self.execution(input)?),
            )
        } else if is(Command::COM_STMT_PREPARE) {
            (
                Due::Prepared(String::from_utf8_lossy(rest).into_owned()),
                None,
            )
        } else if is(Command::COM_STMT_FETCH) || is(Command::COM_FIELD_LIST) {
            let (is_binary, columns) = (true, Arc::default());
            (Due::Rows { is_binary, columns }, None)
        } else if is(Command::COM_CHANGE_USER) {
            refuse_another(&text_of(until_nul(rest)), &self.user)?;
            self.phase = Phase::Login;
            return Ok(Sent::Relayed(bytes));
        } else if is(Command::COM_STMT_CLOSE) {
            self.statements
                .remove(&input.checked_eat_u32_le().unwrap_or_default());
            return Ok(Sent::Unanswered(bytes));
        } else if is(Command::COM_QUIT) || is(Command::COM_STMT_SEND_LONG_DATA) {
            return Ok(Sent::Unanswered(bytes));
        } else {
            (Due::OnePacket, None)
        };
        self.due.push_back(due);
        Ok(Sent::Call(bytes, Content::Sql(Vec::from_iter(sql))))
    }

    /// Takes in an OK or EOF packet, and returns its flags.
    fn status(&mut self, payload: &[u8]) -> io::Result<StatusFlags> {
        let is_old = payload[0] == EOF && !self.can.contains(Can::CLIENT_DEPRECATE_EOF);
        // What follows the flags depends on the session's tracking, and is of no use here.
        let can = self.can - Can::CLIENT_SESSION_TRACK;
        let ok: OkPacket<'_> = match is_old {
            true => ParseBuf(payload)
                .parse::<OkPacketDeserializer<'_, OldEofPacket>>(can)?
                .into(),
            false => {
                let as_ok = [&[OK], &payload[1..]].concat();
                let ok = ParseBuf(&as_ok).parse::<OkPacketDeserializer<'_, CommonOkPacket>>(can)?;
                ok.into_inner().into_owned()
            }
        };
        self.reply.changed += ok.affected_rows();
        self.reply.in_transaction = ok
            .status_flags()
            .contains(StatusFlags::SERVER_STATUS_IN_TRANS);
        Ok(ok.status_flags())
    }

    /// Takes in a packet of a reply, and returns what is due after it.
    fn follow(&mut self, due: Due, payload: &[u8]) -> io::Result<Option<Due>> {
        let (first, mut input) = (*payload.first().ok_or_else(cut_short)?, ParseBuf(payload));
        let has_eofs = !self.can.contains(Can::CLIENT_DEPRECATE_EOF);
        let more = |flags: StatusFlags, is_binary| {
            (flags.contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS))
                .then_some(Due::Result { is_binary })
        };
        Ok(match due {
            _ if first == ERROR => {
                if let ErrPacket::Error(error) = input.parse(self.can)? {
                    self.reply.error =
                        Some((error.error_code().to_string(), error.message_str().into()));
                    self.reply.in_transaction &= !self.reply.is_deadlock();
                }
                None
            }
            Due::OnePacket if first == OK => self.status(payload).map(|_| None)?,
            Due::OnePacket => None,
            Due::Prepared(sql) => {
                let head: StmtPacket = input.parse(())?;
                let counts = [head.num_params(), head.num_columns()].map(usize::from);
                let (parameters, types) = (counts[0], Vec::new());
                (self.statements).insert(
                    head.statement_id(),
                    Prepared {
                        sql,
                        parameters,
                        types,
                    },
                );
                let packets = counts.map(|count| count + usize::from(has_eofs && count > 0));
                (packets != [0, 0]).then_some(Due::Skipped(packets[0] + packets[1]))
            }
            Due::Skipped(left) => (left > 1).then(|| Due::Skipped(left - 1)),
            Due::Result { is_binary } if first == OK => more(self.status(payload)?, is_binary),
            Due::Result { is_binary } => {
                self.reply.rows.get_or_insert_default();
                let count = input.checked_eat_lenenc_int().ok_or_else(cut_short)? as usize;
                Some(Due::Columns {
                    is_binary,
                    count,
                    read: Vec::new(),
                })
            }
            Due::Columns {
                is_binary,
                count,
                mut read,
            } => {
                read.push(input.parse(())?);
                Some(match (read.len() < count, has_eofs) {
                    (true, _) => Due::Columns {
                        is_binary,
                        count,
                        read,
                    },
                    (false, true) => Due::EndOfColumns {
                        is_binary,
                        columns: read.into(),
                    },
                    (false, false) => Due::Rows {
                        is_binary,
                        columns: read.into(),
                    },
                })
            }
            Due::EndOfColumns { is_binary, columns } => {
                let has_a_cursor = self
                    .status(payload)?
                    .contains(StatusFlags::SERVER_STATUS_CURSOR_EXISTS);
                (!has_a_cursor).then_some(Due::Rows { is_binary, columns })
            }
            Due::Rows { is_binary, .. } if first == EOF && payload.len() < MAX_PAYLOAD_LEN => {
                more(self.status(payload)?, is_binary)
            }
            Due::Rows { is_binary, columns } => {
                let row = match is_binary {
                    true => input
                        .parse::<RowDeserializer<ServerSide, Binary>>(columns.clone())
                        .map(Row::from),
                    false => input
                        .parse::<RowDeserializer<(), Text>>(columns.clone())
                        .map(Row::from),
                };
                let rows = self.reply.rows.get_or_insert_default();
                rows.extend(row.ok().filter(|_| rows.len() < ROWS_MAX).map(cells));
                Some(Due::Rows { is_binary, columns })
            }
        })
    }
}

impl Codec for MysqlCodec {
    fn read_client(&mut self, input: &mut BytesMut) -> io::Result<Option<Sent>> {
        let Some((bytes, payload)) = packet(input) else {
            return Ok(None);
        };
        match self.phase {
            Phase::Commands => return self.command(bytes, &payload).map(Some),
            Phase::Login => {}
            Phase::Greeting | Phase::Naming => {
                let (head, user) = payload.split_at_checked(32).ok_or_else(cut_short)?;
                let asked = Can::from_bits_truncate(ParseBuf(head).eat_u32_le());
                if asked.intersects(Can::CLIENT_SSL | Can::CLIENT_COMPRESS) {
                    return Err(io::Error::other(
                        "it requires TLS or compression. Turn them off",
                    ));
                }
                refuse_another(&text_of(until_nul(user)), &self.user)?;
                (self.can, self.phase) = (self.can & asked, Phase::Login);
            }
        }
        Ok(Some(Sent::Relayed(bytes)))
    }

    fn read_server(&mut self, input: &mut BytesMut) -> io::Result<Option<Received>> {
        while let Some((mut bytes, payload)) = packet(input) {
            match (&self.phase, payload.first().copied()) {
                (Phase::Greeting, first) if first != Some(ERROR) => {
                    self.greet(&mut bytes, &payload)?;
                    self.phase = Phase::Naming;
                }
                (Phase::Login, Some(OK)) => self.phase = Phase::Commands,
                (Phase::Commands, _) if let Some(due) = self.due.pop_front() => {
                    self.bytes.unsplit(bytes);
                    if let Some(next) = self.follow(due, &payload)? {
                        self.due.push_front(next);
                        continue;
                    }
                    let reply = std::mem::take(&mut self.reply);
                    // An error does not say whether a transaction is open.
                    self.reply.in_transaction = reply.in_transaction;
                    return Ok(Some(Received::Reply(self.bytes.split(), reply)));
                }
                _ => {}
            }
            return Ok(Some(Received::Relayed(bytes)));
        }
        Ok(None)
    }

    fn session(&self) -> u64 {
        self.session
    }

    fn is_logging_in(&self) -> bool {
        self.phase != Phase::Commands
    }
}

//! The functions that ask the server: for the time, for a sequence's value, for an advisory lock.

use super::super::functions::{self, Coerce, Typed, apply, strict};
use super::super::types::cast::Coercion;
use super::super::types::{Type, int, text};
use super::Result;
use super::binder::Binder;
use crate::servers::database::Statement;
use crate::sql::datetime::MICROS_PER_DAY;
use crate::sql::functions::Function;
use crate::sql::sqlstate::UNDEFINED_FUNCTION;
use crate::sql::tree::{Expr, Op};
use crate::sql::{Dialect, SqlError, Value};

/// The functions that give rows.
pub const PRODUCERS: [&str; 2] = ["unnest", "generate_series"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Its arguments are the key's one or two numbers, and then what stories call it.
    Advisory(Advisory),
    UnlockAll,
    NextValue(usize),
    CurrentValue(usize),
    LastValue,
    SetValue(usize),
    /// A number that the server has not given before, below its salt.
    Serial,
    Random,
    StatementTime,
    ClockTime,
    SetConfig,
    CurrentSetting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advisory {
    pub unlocks: bool,
    pub waits: bool,
    pub is_shared: bool,
    pub ends_with_transaction: bool,
}

impl Advisory {
    fn named(name: &str) -> Option<Advisory> {
        let (rest, is_shared) = name
            .strip_suffix("_shared")
            .map_or((name, false), |rest| (rest, true));
        let (unlocks, waits, ends_with_transaction) = match rest.strip_prefix("pg_")? {
            "advisory_lock" => (false, true, false),
            "try_advisory_lock" => (false, false, false),
            "advisory_xact_lock" => (false, true, true),
            "try_advisory_xact_lock" => (false, false, true),
            "advisory_unlock" => (true, false, false),
            _ => return None,
        };
        Some(Advisory {
            unlocks,
            waits,
            is_shared,
            ends_with_transaction,
        })
    }
}

fn exists(name: &str) -> bool {
    let call = Expr::call(name, []);
    let others = ["pg_advisory_unlock_all", "pg_get_serial_sequence"];
    functions::exists(name)
        || call.is_the_time()
        || call.is_random()
        || call.calls_the_session() && !name.contains("advisory")
        || Advisory::named(name).is_some()
        || others.contains(&name)
        || PRODUCERS.contains(&name)
}

fn unknown(name: &str) -> SqlError {
    let upper = name.to_uppercase();
    let others = [
        "GET_LOCK",
        "RELEASE_LOCK",
        "IFNULL",
        "IF",
        "LAST_INSERT_ID",
        "UUID",
        "RAND",
        "CURDATE",
        "DATE_ADD",
        "DATE_SUB",
        "GROUP_CONCAT",
        "ROW_COUNT",
    ];
    let is_of_mysql = ["JSON_", "DATE", "UNIX_", "FROM_"]
        .iter()
        .any(|start| upper.starts_with(start))
        && Function::named(&upper).is_some();
    match name.chars().next() {
        _ if is_of_mysql || others.contains(&upper.as_str()) => {
            SqlError::of_dialect(Dialect::Mysql, upper)
        }
        Some('`') => SqlError::unsupported(name),
        Some(first) if first.is_alphabetic() => {
            SqlError::unsupported(format!("the function {name}"))
        }
        _ => SqlError::unsupported(format!("the operator {name}")),
    }
}

/// It comes before any other complaint, so that no such call is ever sent to a real server.
pub fn refuse_unknown(statement: Statement) -> Result<()> {
    let mut first = None;
    statement.walk(&mut |expr| first = first.or(expr.called().filter(|name| !exists(name))));
    first.map_or(Ok(()), |name| Err(unknown(name)))
}

/// A name within a text, such as `public."Order_id_seq"`, without its schema.
fn name_in(written: &str) -> String {
    match written
        .strip_suffix('"')
        .and_then(|rest| rest.rsplit_once('"'))
    {
        Some((_, quoted)) => quoted.to_owned(),
        None => written
            .rsplit('.')
            .next()
            .unwrap_or_default()
            .to_lowercase(),
    }
}

fn constant(arg: &Typed) -> Result<&str> {
    match &arg.expr {
        Expr::Value(Value::Text(text)) => Ok(text),
        _ => Err(SqlError::unsupported("a computed name of a sequence")),
    }
}

impl Binder<'_> {
    fn hosted(&mut self, call: Call, args: impl Into<Vec<Expr>>, kind: Type) -> Typed {
        self.calls.push(call);
        self.effects += 1;
        Typed::new(apply(Op::Hosted(self.calls.len() as u16 - 1), args), kind)
    }

    fn sequence(&self, name: &Typed) -> Result<usize> {
        let sequence = self.schema.catalog.sequence(&name_in(constant(name)?))?;
        match self.schema.catalog.sequences[sequence].is_cached {
            true => Err(SqlError::unsupported(
                "a sequence with a CACHE of more than 1",
            )),
            false => Ok(sequence),
        }
    }

    fn arguments(&mut self, args: &[Typed], kinds: &[Type]) -> Result<Vec<Expr>> {
        let each = args
            .iter()
            .zip(kinds)
            .map(|(arg, kind)| self.coerce(arg.clone(), *kind, Coercion::Implicit));
        each.collect::<Result<_>>().map_err(|error| SqlError {
            code: UNDEFINED_FUNCTION,
            ..error
        })
    }

    pub fn call(&mut self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        // A default is bound again for each row of a long INSERT.
        if self.calls.len() > usize::from(u16::MAX) {
            return Err(SqlError::invalid("this statement has too many calls"));
        }
        let now = |resolution, kind| Typed::new(apply(Op::Now { resolution }, []), kind);
        Ok(match (name, &args[..]) {
            ("now" | "transaction_timestamp" | "current_timestamp", []) => {
                now(1, Type::TIMESTAMPTZ)
            }
            ("localtimestamp", []) => now(1, Type::TIMESTAMP),
            (
                "current_timestamp" | "localtimestamp",
                [
                    Typed {
                        expr: Expr::Value(places),
                        ..
                    },
                ],
            ) => {
                let kind = Type::Timestamp {
                    is_zoned: name == "current_timestamp",
                    places: int(places).try_into().ok(),
                };
                Typed::new(
                    self.coerce(now(1, Type::TIMESTAMPTZ), kind, Coercion::Explicit)?,
                    kind,
                )
            }
            ("current_date", []) => now(MICROS_PER_DAY, Type::Date),
            ("statement_timestamp", []) => self.hosted(Call::StatementTime, [], Type::TIMESTAMPTZ),
            ("clock_timestamp", []) => self.hosted(Call::ClockTime, [], Type::TIMESTAMPTZ),
            ("random", []) => self.hosted(Call::Random, [], Type::DOUBLE),
            ("gen_random_uuid" | "uuid_generate_v4" | "uuidv4" | "uuidv7", []) => {
                // Version 7 counts up, and the others are scattered.
                let (version, factor) = if name == "uuidv7" {
                    (7, 1)
                } else {
                    (4, 0x9e37_79b1_u32)
                };
                let spell = move |args: &[Value]| {
                    let (salt, serial) = (int(&args[0]) >> 32, int(&args[0]) as u32);
                    text::uuid(&format!(
                        "{:08x}{:04x}{version}{:03x}8000{serial:012x}",
                        serial.wrapping_mul(factor),
                        salt >> 12,
                        salt & 0xfff
                    ))
                };
                Typed::new(
                    strict(
                        name,
                        [self.hosted(Call::Serial, [], Type::BIGINT).expr],
                        spell,
                    ),
                    Type::Uuid,
                )
            }
            ("nextval", [sequence]) => {
                self.hosted(Call::NextValue(self.sequence(sequence)?), [], Type::BIGINT)
            }
            ("currval", [sequence]) => self.hosted(
                Call::CurrentValue(self.sequence(sequence)?),
                [],
                Type::BIGINT,
            ),
            ("lastval", []) => self.hosted(Call::LastValue, [], Type::BIGINT),
            ("setval", [sequence, rest @ ..]) if matches!(rest.len(), 1 | 2) => {
                let rest = self.arguments(rest, &[Type::BIGINT, Type::Bool])?;
                self.hosted(
                    Call::SetValue(
                        self.schema
                            .catalog
                            .sequence(&name_in(constant(sequence)?))?,
                    ),
                    rest,
                    Type::BIGINT,
                )
            }
            ("pg_get_serial_sequence", [table, column]) => {
                let table = self
                    .schema
                    .table(self.schema.catalog.table(&name_in(constant(table)?))?);
                let sequence = table.columns[table.column(constant(column)?)?]
                    .sequence
                    .as_ref();
                Typed::new(
                    Expr::Value(
                        sequence
                            .map(|name| Value::from(Dialect::Postgresql.quote(name).as_str()))
                            .into(),
                    ),
                    Type::TEXT,
                )
            }
            ("set_config", [_, _, _]) => {
                let args = self.arguments(&args, &[Type::TEXT, Type::TEXT, Type::Bool])?;
                self.hosted(Call::SetConfig, args, Type::TEXT)
            }
            ("current_setting", [_]) => {
                let args = self.arguments(&args, &[Type::TEXT])?;
                self.hosted(Call::CurrentSetting, args, Type::TEXT)
            }
            ("pg_advisory_unlock_all", []) => self.hosted(Call::UnlockAll, [], Type::Void),
            (_, [_] | [_, _]) if let Some(advisory) = Advisory::named(name) => {
                self.advisory(advisory, &args)?
            }
            _ if PRODUCERS.contains(&name) => {
                return Err(SqlError::unsupported(format!("{name} in this place")));
            }
            _ if functions::exists(name) => functions::call(self, name, args)?,
            _ if exists(name) => {
                return Err(SqlError::new(
                    UNDEFINED_FUNCTION,
                    format!("wrong arguments for {name}"),
                ));
            }
            _ => return Err(unknown(name)),
        })
    }

    fn advisory(&mut self, advisory: Advisory, args: &[Typed]) -> Result<Typed> {
        let kinds = if args.len() == 1 {
            &[Type::BIGINT][..]
        } else {
            &[Type::INT, Type::INT]
        };
        let mut key = self.arguments(args, kinds)?;
        // A key that is the hash of a name goes by that name.
        let name = match &key[..] {
            [Expr::Apply(Op::Native(function), hashed, _)]
                if function.name().starts_with("hashtext") && !hashed[0].has_effects() =>
            {
                hashed[0].clone()
            }
            _ => Expr::NULL,
        };
        key.push(name);
        Ok(self.hosted(
            Call::Advisory(advisory),
            key,
            if advisory.waits {
                Type::Void
            } else {
                Type::Bool
            },
        ))
    }
}

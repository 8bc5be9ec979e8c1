//! Transaction modes, SET, SHOW and LOCK.

use smol_str::SmolStr;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::super::{Reader, Result, each};
use super::{eat, eat_any};
use crate::sql::SqlError;
use crate::sql::tree::{Control, Expr, Isolation, TableMode, Utility};

/// The isolation level, whether it only reads, and whether it waits for a safe snapshot.
fn modes(parser: &mut Parser<'_>) -> Result<(Option<Isolation>, Option<bool>, Option<bool>)> {
    let (mut isolation, mut read_only, mut deferrable) = (None, None, None);
    loop {
        if eat(parser, "ISOLATION LEVEL") {
            let levels = [
                "READ UNCOMMITTED",
                "READ COMMITTED",
                "REPEATABLE READ",
                "SERIALIZABLE",
            ];
            let level = eat_any(parser, &levels)
                .ok_or_else(|| SqlError::invalid("there is no such isolation level"))?;
            isolation = Isolation::named(&level.replace(' ', "-"));
        } else if let Some(access) = eat_any(parser, &["READ ONLY", "READ WRITE"]) {
            read_only = Some(access == "READ ONLY");
        } else if let Some(words) = eat_any(parser, &["DEFERRABLE", "NOT DEFERRABLE"]) {
            deferrable = Some(words == "DEFERRABLE");
        } else if !parser.consume_token(&Token::Comma) {
            return Ok((isolation, read_only, deferrable));
        }
    }
}

fn setting_name(parser: &mut Parser<'_>) -> Result<SmolStr> {
    Ok(
        match eat_any(
            parser,
            &["TIME ZONE", "NAMES", "TRANSACTION ISOLATION LEVEL"],
        ) {
            Some("TIME ZONE") => "timezone".into(),
            Some("NAMES") => "client_encoding".into(),
            Some(_) => "transaction_isolation".into(),
            None => parser
                .parse_object_name(false)?
                .to_string()
                .replace('"', "")
                .to_lowercase()
                .into(),
        },
    )
}

impl Reader {
    pub(super) fn utility(&mut self, parser: &mut Parser<'_>) -> Result<Option<Control>> {
        #[rustfmt::skip]
        let openings = [
            "BEGIN", "START TRANSACTION", "END", "ABORT", "SET TRANSACTION", "SET SESSION CHARACTERISTICS AS TRANSACTION",
            "SET CONSTRAINTS", "SET", "RESET", "SHOW", "LOCK",
        ];
        let Some(opening) = eat_any(parser, &openings) else {
            return Ok(None);
        };
        let utility = match opening {
            "BEGIN" | "START TRANSACTION" | "END" | "ABORT" => {
                eat_any(parser, &["WORK", "TRANSACTION"]);
                let (isolation, read_only, deferrable) = modes(parser)?;
                return Ok(Some(match opening {
                    "END" => Control::Commit,
                    "ABORT" => Control::Rollback,
                    _ => Control::Begin {
                        isolation,
                        read_only,
                        deferrable,
                        snapshot: false,
                    },
                }));
            }
            "SET CONSTRAINTS" => Utility::Constraints {
                names: if eat(parser, "ALL") {
                    Vec::new()
                } else {
                    self.names(parser)?
                },
                are_deferred: eat_any(parser, &["DEFERRED", "IMMEDIATE"]) == Some("DEFERRED"),
            },
            "SET" => {
                let is_local = eat_any(parser, &["LOCAL", "SESSION"]) == Some("LOCAL");
                let name = setting_name(parser)?;
                let _either = eat(parser, "TO") || parser.consume_token(&Token::Eq);
                self.skips_locks |= name.ends_with("_timeout");
                Utility::Set {
                    name,
                    value: self.setting_value(parser)?,
                    is_local,
                }
            }
            "RESET" => Utility::Set {
                name: setting_name(parser)?,
                value: None,
                is_local: false,
            },
            "SHOW" => Utility::Show(setting_name(parser)?),
            "LOCK" => self.lock_table(parser)?,
            _ => {
                let (isolation, read_only, deferrable) = modes(parser)?;
                let session = opening != "SET TRANSACTION";
                return Ok(Some(Control::SetTransaction {
                    session,
                    isolation,
                    read_only,
                    deferrable,
                }));
            }
        };
        Ok(Some(Control::Utility(utility)))
    }

    pub(super) fn names(&mut self, parser: &mut Parser<'_>) -> Result<Vec<SmolStr>> {
        let names = parser.parse_comma_separated(|parser| parser.parse_object_name(false))?;
        each(&names, |name| self.table_name(name))
    }

    fn setting_value(&mut self, parser: &mut Parser<'_>) -> Result<Option<Expr>> {
        if eat(parser, "DEFAULT") {
            return Ok(None);
        }
        if matches!(parser.peek_token().token, Token::Placeholder(_)) {
            return self.expr(parser.parse_expr()?).map(Some);
        }
        let mut value = String::new();
        while !matches!(parser.peek_token().token, Token::EOF | Token::SemiColon) {
            value += &match parser.next_token().token {
                Token::SingleQuotedString(text) => text,
                Token::Word(word) => word.value,
                other => other.to_string(),
            };
        }
        Ok(Some(Expr::Value(value.as_str().into())))
    }

    fn lock_table(&mut self, parser: &mut Parser<'_>) -> Result<Utility> {
        eat(parser, "TABLE");
        let tables = self.names(parser)?;
        tables.iter().for_each(|table| self.note_table(table));
        let mut modes = TableMode::NAMES.iter();
        let mode = modes.find(|(name, _)| eat(parser, &format!("IN {name} MODE")));
        // Under it even a plain read may have to wait.
        self.skips_locks = true;
        Ok(Utility::Lock {
            tables,
            mode: mode.map_or(TableMode::AccessExclusive, |(_, mode)| *mode),
            waits: !eat(parser, "NOWAIT"),
        })
    }
}

//! `cjson.decode`. No JSON library reads what it does: any bytes in a string, and any number that C
//! reads. Fields go into their table in the order of the text, which decides the order of `pairs`.

use mlua::{MultiValue, Value};

use super::{Call, DEPTH_MAX, VALUE, complaint};

pub(super) fn decode(call: &Call) -> mlua::Result<MultiValue> {
    if call.args.len() != 1 {
        return call.bad_argument(1, "expected 1 argument");
    }
    let whole = call.string(1)?.as_bytes();
    if let [0, _, ..] | [_, 0, ..] = whole[..] {
        return complaint("JSON parser does not support UTF-16 or UTF-32");
    }
    let text = whole.split(|byte| *byte == 0).next().unwrap_or_default();
    let mut decoder = Decoder {
        call,
        text,
        at: 0,
        token_at: 0,
    };
    let first = decoder.token()?;
    let value = decoder.value(first, 0)?;
    match decoder.token()? {
        Token::End => call.gives(value),
        other => decoder.expected("the end", &other),
    }
}

enum Token {
    Mark(u8),
    Scalar(Value),
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    call: &'a Call<'a>,
    text: &'a [u8],
    at: usize,
    /// Where the latest token starts, or where it goes wrong.
    token_at: usize,
}

impl Decoder<'_> {
    fn expected<T>(&self, wanted: &str, found: &Token) -> mlua::Result<T> {
        let found = match found {
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(_) => "T_COMMA",
            Token::Scalar(Value::String(_)) => "T_STRING",
            Token::Scalar(Value::Number(_)) => "T_NUMBER",
            Token::Scalar(Value::Boolean(_)) => "T_BOOLEAN",
            Token::Scalar(_) => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(why) => why,
        };
        let place = self.token_at + 1;
        complaint(format_args!(
            "Expected {wanted} but found {found} at character {place}"
        ))
    }

    fn value(&mut self, first: Token, depth: usize) -> mlua::Result<Value> {
        let (close, ending) = match first {
            Token::Scalar(value) => return Ok(value),
            Token::Mark(b'[' | b'{') if depth == DEPTH_MAX => return self.call.too_deep(),
            Token::Mark(b'[') => (b']', "comma or array end"),
            Token::Mark(b'{') => (b'}', "comma or object end"),
            other => return self.expected("value", &other),
        };
        let table = self.call.lua.create_table()?;
        for nth in 1.. {
            let mut token = self.token()?;
            match token {
                Token::Mark(mark) if mark == close => break,
                _ if nth == 1 => {}
                Token::Mark(b',') => token = self.token()?,
                _ => return self.expected(ending, &token),
            }
            let mut key = Value::Integer(nth);
            if close == b'}' {
                key = self.key(token)?;
                token = self.token()?;
            }
            table.raw_set(key, self.value(token, depth + 1)?)?;
        }
        Ok(Value::Table(table))
    }

    fn key(&mut self, token: Token) -> mlua::Result<Value> {
        let Token::Scalar(key @ Value::String(_)) = token else {
            return self.expected("object key string", &token);
        };
        match self.token()? {
            Token::Mark(b':') => Ok(key),
            other => self.expected("colon", &other),
        }
    }

    fn skip(&mut self, expected: &[u8]) -> bool {
        let is_there = self.text[self.at..].starts_with(expected);
        self.at += if is_there { expected.len() } else { 0 };
        is_there
    }

    fn token(&mut self) -> mlua::Result<Token> {
        self.call.budget.spend(VALUE)?;
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.text.get(self.at) {
            self.at += 1;
        }
        self.token_at = self.at;
        Ok(match self.text.get(self.at) {
            None => Token::End,
            Some(&mark @ (b'{' | b'}' | b'[' | b']' | b':' | b',')) => {
                self.at += 1;
                Token::Mark(mark)
            }
            _ if self.skip(b"\"") => match self.string() {
                Ok(bytes) => Token::Scalar(Value::String(self.call.lua.create_string(bytes)?)),
                Err(why) => Token::Invalid(why),
            },
            _ if self.skip(b"true") => Token::Scalar(Value::Boolean(true)),
            _ if self.skip(b"false") => Token::Scalar(Value::Boolean(false)),
            _ if self.skip(b"null") => Token::Scalar(Value::NULL),
            Some(b'+' | b'-' | b'0'..=b'9') => self.number("invalid number")?,
            Some(b'i' | b'I' | b'n' | b'N') => self.number("invalid token")?,
            Some(_) => Token::Invalid("invalid token"),
        })
    }

    /// The longest number that starts here.
    fn number(&mut self, otherwise: &'static str) -> mlua::Result<Token> {
        let (lua, rest) = (self.call.lua, &self.text[self.at..]);
        let fits = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        for len in (1..=rest.iter().take_while(fits).count()).rev() {
            self.call.budget.spend(VALUE + len)?;
            let text = Value::String(lua.create_string(&rest[..len])?);
            if let Some(number) = lua.coerce_number(text)? {
                self.at += len;
                return Ok(Token::Scalar(Value::Number(number)));
            }
        }
        Ok(Token::Invalid(otherwise))
    }

    fn string(&mut self) -> Result<Vec<u8>, &'static str> {
        let (mut bytes, start) = (Vec::new(), self.token_at);
        loop {
            self.token_at = self.at;
            let (byte, len) = match self.text[self.at..] {
                [] => return Err("unexpected end of string"),
                [b'"', ..] => break,
                [b'\\', b'u', ..] => {
                    let letter = self.code_point().ok_or("invalid unicode escape code")?;
                    bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes());
                    continue;
                }
                [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => (byte, 2),
                [b'\\', b'b', ..] => (b'\x08', 2),
                [b'\\', b'f', ..] => (b'\x0c', 2),
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', ..] => return Err("invalid escape code"),
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            self.at += len;
        }
        (self.at, self.token_at) = (self.at + 1, start);
        Ok(bytes)
    }

    /// One `\u` escape, or two that make a surrogate pair.
    fn code_point(&mut self) -> Option<char> {
        let units = std::iter::from_fn(|| {
            let digits = self.text[self.at..].strip_prefix(b"\\u")?.get(..4)?;
            self.at += 6;
            let mut digits = digits.iter().map(|digit| char::from(*digit).to_digit(16));
            digits.try_fold(0, |unit, digit| Some(unit << 4 | digit? as u16))
        });
        char::decode_utf16(units).next()?.ok()
    }
}

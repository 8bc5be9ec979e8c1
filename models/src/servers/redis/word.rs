//! One argument of a command.

use std::fmt;
use std::sync::Arc;

use smol_str::{SmolStr, ToSmolStr};

use super::reply::Reply;

/// An argument, key or stored value: any bytes. An integer equals its decimal text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Word(Form);

/// Text that Redis would read as an integer is always held as one, and valid UTF-8 as text, so the
/// derives are canonical.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    Int(i64),
    Text(SmolStr),
    Bytes(Arc<[u8]>),
}

impl Word {
    /// The integer that Redis reads here: no plus sign, spaces or leading zeros.
    pub fn as_int(&self) -> Option<i64> {
        match self.0 {
            Form::Int(number) => Some(number),
            Form::Text(_) | Form::Bytes(_) => None,
        }
    }

    /// Bytes that are not UTF-8 come escaped, as `\xff`.
    pub fn text(&self) -> SmolStr {
        match &self.0 {
            Form::Int(number) => number.to_smolstr(),
            Form::Text(text) => text.clone(),
            Form::Bytes(bytes) => bytes.escape_ascii().to_smolstr(),
        }
    }

    /// Lends out exactly what Redis stores.
    pub fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        match &self.0 {
            Form::Int(number) => read(number.to_smolstr().as_bytes()),
            Form::Text(text) => read(text.as_bytes()),
            Form::Bytes(bytes) => read(bytes),
        }
    }

    /// Its length in bytes, or 0 if it is held as an integer.
    #[inline]
    pub(super) fn stored_len(&self) -> usize {
        match &self.0 {
            Form::Int(_) => 0,
            Form::Text(text) => text.len(),
            Form::Bytes(bytes) => bytes.len(),
        }
    }

    /// Redis's order. The derived one is cheaper, and puts integers first.
    pub(super) fn cmp_bytes(&self, other: &Word) -> std::cmp::Ordering {
        self.with_bytes(|mine| other.with_bytes(|theirs| mine.cmp(theirs)))
    }

    /// A command's name, which is no integer.
    #[inline]
    pub(super) const fn keyword(name: &'static str) -> Word {
        Word(Form::Text(SmolStr::new_static(name)))
    }

    /// Whether this is the keyword, in any case.
    pub fn is(&self, keyword: &str) -> bool {
        matches!(&self.0, Form::Text(text) if text.eq_ignore_ascii_case(keyword))
    }
}

impl From<SmolStr> for Word {
    #[inline(always)]
    fn from(text: SmolStr) -> Word {
        let number = match text.as_bytes() {
            [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => text.parse().ok(),
            _ => None,
        };
        match number {
            Some(number) => Word(Form::Int(number)),
            None => Word(Form::Text(text)),
        }
    }
}

impl From<&SmolStr> for Word {
    fn from(text: &SmolStr) -> Word {
        text.clone().into()
    }
}

impl From<&str> for Word {
    #[inline]
    fn from(text: &str) -> Word {
        SmolStr::new(text).into()
    }
}

impl From<String> for Word {
    fn from(text: String) -> Word {
        SmolStr::from(text).into()
    }
}

impl From<&[u8]> for Word {
    fn from(bytes: &[u8]) -> Word {
        str::from_utf8(bytes).map_or_else(|_| Word(Form::Bytes(bytes.into())), Word::from)
    }
}

impl From<&Word> for Reply {
    fn from(word: &Word) -> Reply {
        match &word.0 {
            Form::Bytes(bytes) => Reply::Bytes(bytes.clone()),
            _ => Reply::Text(word.text()),
        }
    }
}

impl From<&Word> for Word {
    fn from(word: &Word) -> Word {
        word.clone()
    }
}

impl From<i64> for Word {
    fn from(number: i64) -> Word {
        Word(Form::Int(number))
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Int(number) => number.fmt(f),
            Form::Text(text) => f.pad(text),
            Form::Bytes(_) => f.pad(&self.text()),
        }
    }
}

/// Shows text bare, or in quotes where a reader could not tell where it ends.
pub(super) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unclear = |c: char| c.is_whitespace() || c.is_control() || c == '"';
        if self.0.is_empty() || self.0.contains(unclear) {
            write!(f, "{:?}", self.0)
        } else {
            f.write_str(self.0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_canonical_decimals_are_integers() {
        for number in [0, 7, -7, i64::MIN, i64::MAX] {
            assert_eq!(Word::from(number.to_string()), Word::from(number));
        }
        for text in [
            "",
            "-",
            "-0",
            "07",
            "+7",
            "7 ",
            "7.0",
            "9223372036854775808",
        ] {
            let word = Word::from(text);
            assert_eq!((word.as_int(), word.text().as_str()), (None, text));
        }
    }
}

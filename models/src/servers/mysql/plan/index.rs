//! Indexes, and the keys by which their entries sort.

use smol_str::SmolStr;

use super::schema::{IndexId, TableId};
use crate::servers::mysql::Value;
use crate::sql::collation::Key;
use crate::sql::tree::Action;
use crate::sql::types::{Type, VALUE_TAG};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Index {
    pub name: SmolStr,
    pub table: TableId,
    pub clustered: bool,
    pub unique: bool,
    /// The declared columns, then those of the clustered index that are not among them.
    pub parts: Vec<IndexPart>,
    pub declared: usize,
    /// Foreign keys from this index.
    pub parents: Vec<ForeignKey>,
    /// Foreign keys to this index.
    pub children: Vec<ForeignKey>,
}

/// Ties the first `width` parts of two indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ForeignKey {
    pub child: IndexId,
    pub parent: IndexId,
    pub width: usize,
    pub on_delete: Action,
    pub on_update: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IndexPart {
    pub column: usize,
    pub kind: Type,
    /// How many characters of the column are indexed, if not all.
    pub prefix: Option<usize>,
    pub descending: bool,
}

impl IndexPart {
    /// As [`Type::encode`].
    #[inline]
    pub fn encode(&self, value: &Value, key: &mut Key) -> bool {
        let start = key.len();
        let is_found = match self.prefix {
            Some(_) => self.kind.encode(&self.indexed(value), key),
            None => self.kind.encode(value, key),
        };
        if self.descending {
            key[start] = VALUE_TAG + u8::from(value.is_null());
            key[start + 1..].iter_mut().for_each(|byte| *byte = !*byte);
        }
        is_found
    }

    /// Whether a value is longer than what is indexed.
    pub fn cuts(&self, value: &Value) -> bool {
        matches!((value, self.prefix), (Value::Text(text), Some(length)) if text.chars().count() > length)
    }

    /// What the index keeps of a value.
    pub fn indexed(&self, value: &Value) -> Value {
        match (value, self.prefix) {
            (Value::Text(text), Some(length)) => Value::Text(text.chars().take(length).collect()),
            _ => value.clone(),
        }
    }
}

impl Index {
    pub fn columns(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        self.parts.iter().map(|part| part.column)
    }

    pub fn key(&self, row: &[Value]) -> Key {
        let mut key = Key::new();
        for part in &self.parts {
            part.encode(&row[part.column], &mut key);
        }
        key
    }

    /// The key of the first `width` parts, unless one is NULL and so equal to nothing.
    pub fn prefix(&self, row: &[Value], width: usize) -> Option<Key> {
        let mut key = Key::new();
        let mut parts = self.parts[..width].iter();
        parts
            .all(|part| !row[part.column].is_null() && part.encode(&row[part.column], &mut key))
            .then_some(key)
    }

    pub fn differs(&self, left: &[Value], right: &[Value], width: usize) -> bool {
        self.parts[..width].iter().any(|part| {
            let (left, right) = (&left[part.column], &right[part.column]);
            left != right && (part.prefix.is_none() || part.indexed(left) != part.indexed(right))
        })
    }
}

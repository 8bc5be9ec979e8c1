//! Tells whether the order of two values, which the model takes from code points, is that of en_US too.

use std::cmp::Ordering;

use super::types::elements;
use crate::sql::Value;

pub fn has_sure_order(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => is_sure(left, right),
        (Value::Json(_), Value::Json(_)) => elements(left)
            .zip(elements(right))
            .find(|(left, right)| left != right)
            .is_none_or(|(left, right)| has_sure_order(left, right)),
        _ => true,
    }
}

/// Some libraries of collations pass over punctuation at first, and the others put it before the digits.
fn is_sure(left: &str, right: &str) -> bool {
    left.starts_with(right)
        || right.starts_with(left)
        || [false, true].into_iter().all(|skips_punctuation| {
            by_letters(left, right, skips_punctuation) == Some(left.cmp(right))
        })
}

/// The order without regard to case. `None` if that is a tie, or turns on characters whose order is not known here.
fn by_letters(left: &str, right: &str, skips_punctuation: bool) -> Option<Ordering> {
    let counts =
        |letter: &char| !skips_punctuation || !letter.is_ascii() || letter.is_ascii_alphanumeric();
    let [mut left, mut right] = [left, right].map(|text| {
        text.chars()
            .filter(counts)
            .map(|letter| letter.to_ascii_lowercase())
    });
    loop {
        match (left.next(), right.next()) {
            (None, None) => return None,
            (one, other) if one == other => {}
            (one, other) => {
                let rank = |letter: Option<char>| match letter {
                    None => Some(0),
                    Some(letter) if letter.is_ascii_alphanumeric() => Some(u32::from(letter)),
                    Some(letter) => (letter == ' ' || letter.is_ascii_punctuation()).then_some(1),
                };
                return Some(rank(one)?.cmp(&rank(other)?)).filter(|order| order.is_ne());
            }
        }
    }
}

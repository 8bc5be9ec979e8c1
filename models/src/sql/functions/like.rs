//! The patterns of LIKE.

use crate::sql::Value;
use crate::sql::collation::Collation;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Piece {
    Letter(char),
    One,
    Any,
}

pub fn read(pattern: &str, escape: &Value) -> Vec<Piece> {
    let escape = escape.to_text().and_then(|text| text.chars().next());
    let (mut letters, mut pieces) = (pattern.chars(), Vec::new());
    while let Some(letter) = letters.next() {
        pieces.push(match letter {
            _ if Some(letter) == escape => Piece::Letter(letters.next().unwrap_or(letter)),
            '%' => Piece::Any,
            '_' => Piece::One,
            _ => Piece::Letter(letter),
        });
    }
    pieces
}

/// The letters before the first wildcard.
pub fn prefix(pattern: &[Piece]) -> String {
    let letters = pattern.iter().map_while(|piece| match piece {
        Piece::Letter(letter) => Some(*letter),
        Piece::One | Piece::Any => None,
    });
    letters.collect()
}

pub fn matches(text: &str, pattern: &[Piece], collation: Collation) -> bool {
    let same = |left: char, right: char| {
        let (mut a, mut b) = ([0; 4], [0; 4]);
        collation
            .unpadded()
            .compare(left.encode_utf8(&mut a), right.encode_utf8(&mut b))
            .is_eq()
    };
    let letters: Vec<char> = text.chars().collect();
    let (mut at, mut piece) = (0, 0);
    // Only the last `%` ever needs to take more.
    let mut retry = None;
    while at < letters.len() {
        match (pattern.get(piece), retry) {
            (Some(Piece::Any), _) => {
                piece += 1;
                retry = Some((at + 1, piece));
            }
            (Some(Piece::One), _) => (at, piece) = (at + 1, piece + 1),
            (Some(Piece::Letter(letter)), _) if same(*letter, letters[at]) => {
                (at, piece) = (at + 1, piece + 1);
            }
            (_, Some((later, after))) => {
                (at, piece, retry) = (later, after, Some((later + 1, after)))
            }
            (_, None) => return false,
        }
    }
    pattern[piece..].iter().all(|piece| *piece == Piece::Any)
}

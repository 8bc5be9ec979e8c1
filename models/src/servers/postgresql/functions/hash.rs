//! `hashtext`, by which applications turn a name into the key of an advisory lock. It is Bob Jenkins's
//! lookup3, with PostgreSQL's starting values.

use super::super::types::{Type, int, string};
use super::Body::Own;
use super::Overload;

pub(super) const ALL: &[Overload] = &[
    Overload(
        "hashtext",
        &[Type::TEXT],
        Type::INT,
        Own(|args| Ok(i64::from(hash(string(&args[0]), 0) as i32).into())),
    ),
    Overload(
        "hashtextextended",
        &[Type::TEXT, Type::BIGINT],
        Type::BIGINT,
        Own(|args| Ok(hash(string(&args[0]), int(&args[1])).into())),
    ),
];

fn mix(state: &mut [u32; 3]) {
    for (round, turn) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
        let [own, next, last] = [0, 1, 2].map(|offset| (round + offset) % 3);
        state[own] = state[own].wrapping_sub(state[last]) ^ state[last].rotate_left(turn);
        state[last] = state[last].wrapping_add(state[next]);
    }
}

fn absorb(state: &mut [u32; 3], bytes: &[u8]) {
    for (word, bytes) in state.iter_mut().zip(bytes.chunks_exact(4)) {
        *word = word.wrapping_add(
            bytes
                .iter()
                .rev()
                .fold(0, |sum, byte| sum << 8 | u32::from(*byte)),
        );
    }
}

fn hash(text: &str, seed: i64) -> i64 {
    let mut state = [(text.len() as u32).wrapping_add(0x9e37_79b9 + 3_923_095); 3];
    if seed != 0 {
        absorb(&mut state, &seed.rotate_left(32).to_le_bytes());
        mix(&mut state);
    }
    let blocks = text.as_bytes().chunks_exact(12);
    let mut last = blocks.remainder().to_vec();
    for block in blocks {
        absorb(&mut state, block);
        mix(&mut state);
    }
    // The lowest byte of the third word stays free.
    last.resize(11, 0);
    last.insert(8, 0);
    absorb(&mut state, &last);
    for (round, turn) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (own, other) = ((round + 2) % 3, (round + 1) % 3);
        state[own] = (state[own] ^ state[other]).wrapping_sub(state[other].rotate_left(turn));
    }
    i64::from(state[1]) << 32 | i64::from(state[2])
}

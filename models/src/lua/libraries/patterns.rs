//! Pays for a pattern match before Lua makes it. Lua's matcher can take exponential time and overflow
//! the C stack, and nothing can interrupt it, so the same search is made here first, on a budget.
//! The script gets only Lua's result. Where Lua would find a pattern malformed, this finds no match.

use mlua::Value;

use super::{Budget, Call, VALUE};

/// Lua's matcher calls itself for each capture and each repetition in a pattern.
const DEPTH_MAX: usize = 200;
/// Each `gsub` that is under way has a buffer of 8 KiB on the C stack, and takes three of these.
const LEVELS_MAX: usize = 150;

/// Takes the arguments of the function that it is named after.
pub(super) fn pay(call: &Call) -> mlua::Result<()> {
    let (Ok(text), Ok(pattern)) = (call.string(1), call.string(2)) else {
        return Ok(());
    };
    let (text, whole) = (text.as_bytes(), pattern.as_bytes());
    call.budget.spend(VALUE + whole.len())?;
    let pattern = whole.split(|byte| *byte == 0).next().unwrap_or_default();
    let mut search = Search {
        budget: call.budget,
        text: &text,
        captures: Vec::new(),
    };
    match call.name {
        "gmatch" => search.all(pattern, VALUE),
        "gsub" => {
            let each = match call.arg(3) {
                Value::String(replacement) => replacement.as_bytes().len(),
                _ if call.lua.inspect_stack(LEVELS_MAX, |_| ()).is_none() => 0,
                _ => return call.budget.refuse("the script nests gsub too deeply"),
            };
            match pattern {
                [b'^', ..] => search.first(0, pattern).map(drop),
                _ => search.all(pattern, VALUE / 4 + each),
            }
        }
        name => {
            let len = text.len() as i64;
            let start = match call.integer_or(3, 1).unwrap_or(1) {
                // C's cast of a number that is too large is negative.
                i64::MAX => 0,
                back @ ..0 => (len + back).max(0),
                place => (place - 1).clamp(0, len),
            } as usize;
            let is_plain = !matches!(call.arg(4), Value::Nil | Value::Boolean(false))
                || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte));
            if name == "find" && is_plain {
                return search.plain(start, &whole);
            }
            search.first(start, pattern).map(drop)
        }
    }
}

#[derive(Clone, Copy)]
enum Capture {
    Open(usize),
    Closed(usize, usize),
    Position,
}

struct Search<'a> {
    budget: &'a Budget,
    text: &'a [u8],
    captures: Vec<Capture>,
}

impl Search<'_> {
    fn plain(&self, start: usize, needle: &[u8]) -> mlua::Result<()> {
        for at in start..self.text.len() {
            let pairs = self.text[at..].iter().zip(needle);
            let same = pairs.take_while(|(one, other)| one == other).count();
            self.budget.spend(1 + same)?;
            if same == needle.len() {
                break;
            }
        }
        Ok(())
    }

    /// Where the first match ends.
    fn first(&mut self, start: usize, pattern: &[u8]) -> mlua::Result<Option<usize>> {
        if let [b'^', rest @ ..] = pattern {
            return self.end(start, rest, 0);
        }
        for at in start..=self.text.len() {
            if let Some(end) = self.end(at, pattern, 0)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn all(&mut self, pattern: &[u8], steps_each: usize) -> mlua::Result<()> {
        let mut at = 0;
        while at <= self.text.len() {
            let end = self.end(at, pattern, 0)?;
            if end.is_some() {
                self.budget.spend(steps_each)?;
            }
            at = end.unwrap_or(0).max(at + 1);
        }
        Ok(())
    }

    /// Where a match that starts at `at` ends. It leaves the captures as it found them.
    fn end(
        &mut self,
        mut at: usize,
        mut pattern: &[u8],
        depth: usize,
    ) -> mlua::Result<Option<usize>> {
        if depth > DEPTH_MAX {
            return self.budget.refuse(format_args!(
                "the script matches a pattern with more than {DEPTH_MAX} repetitions and captures"
            ));
        }
        loop {
            self.budget.spend(4)?;
            let taken;
            (taken, pattern) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', rest @ ..] => return self.open(Capture::Position, at, rest, depth),
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close)?, rest),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.again(at, *digit)?, rest),
                [b'%', b'f', rest @ ..] => {
                    let (set, rest) = split_class(rest);
                    let byte = |at: usize| self.text.get(at).copied().unwrap_or(0);
                    self.budget.spend(3 * set.len())?;
                    let is_edge = !admits(set, byte(at.wrapping_sub(1))) && admits(set, byte(at));
                    (is_edge.then_some(0), rest)
                }
                _ => match split_class(pattern) {
                    (class, [sign @ (b'?' | b'*' | b'+' | b'-'), rest @ ..]) => {
                        return self.repeat(at, (class, *sign), rest, depth);
                    }
                    (class, rest) => (self.has(at, class)?.then_some(1), rest),
                },
            };
            let Some(taken) = taken else {
                return Ok(None);
            };
            at += taken;
        }
    }

    fn has(&self, at: usize, class: &[u8]) -> mlua::Result<bool> {
        self.budget.spend(2 * class.len())?;
        Ok(self.text.get(at).is_some_and(|byte| admits(class, *byte)))
    }

    fn repeat(
        &mut self,
        at: usize,
        (class, sign): (&[u8], u8),
        rest: &[u8],
        depth: usize,
    ) -> mlua::Result<Option<usize>> {
        let mut count = 0;
        loop {
            if sign == b'-'
                && let Some(end) = self.end(at + count, rest, depth + 1)?
            {
                return Ok(Some(end));
            }
            if (sign, count) == (b'?', 1) || !self.has(at + count, class)? {
                break;
            }
            count += 1;
        }
        let fewest = match sign {
            b'-' => return Ok(None),
            b'+' => 1,
            _ => 0,
        };
        for count in (fewest..=count).rev() {
            if let Some(end) = self.end(at + count, rest, depth + 1)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn open(
        &mut self,
        capture: Capture,
        at: usize,
        rest: &[u8],
        depth: usize,
    ) -> mlua::Result<Option<usize>> {
        self.captures.push(capture);
        let end = self.end(at, rest, depth + 1);
        self.captures.pop();
        end
    }

    fn close(&mut self, at: usize, rest: &[u8], depth: usize) -> mlua::Result<Option<usize>> {
        self.budget.spend(self.captures.len())?;
        for nth in (0..self.captures.len()).rev() {
            if let Capture::Open(start) = self.captures[nth] {
                self.captures[nth] = Capture::Closed(start, at);
                let end = self.end(at, rest, depth + 1);
                self.captures[nth] = Capture::Open(start);
                return end;
            }
        }
        Ok(None)
    }

    /// The length of a capture whose text comes again here.
    fn again(&self, at: usize, digit: u8) -> mlua::Result<Option<usize>> {
        let nth = usize::from(digit.wrapping_sub(b'1'));
        let Some(&Capture::Closed(start, end)) = self.captures.get(nth) else {
            return Ok(None);
        };
        self.budget.spend((end - start) / 8)?;
        let comes_again = self.text[at..].starts_with(&self.text[start..end]);
        Ok(comes_again.then_some(end - start))
    }

    /// The length of the text from an `open` here to the `close` that answers it.
    fn balanced(&self, at: usize, open: u8, close: u8) -> mlua::Result<Option<usize>> {
        let Some(inside) = self.text[at..].strip_prefix(&[open]) else {
            return Ok(None);
        };
        let mut unclosed = 1;
        let last = inside.iter().position(|byte| {
            unclosed += if *byte == close {
                -1
            } else {
                i64::from(*byte == open)
            };
            unclosed == 0
        });
        self.budget.spend(last.unwrap_or(inside.len()))?;
        Ok(last.map(|last| last + 2))
    }
}

/// Splits off what stands for one byte: itself, `.`, `%a` or a set in brackets.
fn split_class(pattern: &[u8]) -> (&[u8], &[u8]) {
    let width = |at: usize| 1 + usize::from(pattern.get(at) == Some(&b'%'));
    let mut len = width(0);
    if pattern.first() == Some(&b'[') {
        len += usize::from(pattern.get(1) == Some(&b'^'));
        // The first member may be `]`.
        len += width(len);
        while pattern.get(len).is_some_and(|byte| *byte != b']') {
            len += width(len);
        }
        len += 1;
    }
    pattern.split_at(len.min(pattern.len()))
}

fn admits(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', letter] => is_of_class(*letter, byte),
        [b'[', b'^', members @ .., b']'] => !is_among(members, byte),
        [b'[', members @ .., b']'] => is_among(members, byte),
        _ => class == [byte],
    }
}

fn is_among(mut members: &[u8], byte: u8) -> bool {
    loop {
        let is_it;
        (is_it, members) = match members {
            [] => return false,
            [b'%', letter, rest @ ..] => (is_of_class(*letter, byte), rest),
            // A range may have taken the first of two `%`, and then this one escapes the bracket.
            [b'%'] => return byte == b']',
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if is_it {
            return true;
        }
    }
}

fn is_of_class(letter: u8, byte: u8) -> bool {
    let is_in = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => byte.is_ascii_whitespace() || byte == b'\x0b',
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return letter == byte,
    };
    is_in != letter.is_ascii_uppercase()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::*;

    /// A search that ended before Lua's would leave the rest of Lua's unpaid.
    #[test]
    fn a_match_ends_where_luas_does() {
        let pieces: Vec<&str> = "a a b . . %a %W %s %% [ab] [^a] []a] [a-c] [%d-] [ ] % ^ $ * * + - - ? ( ( ) ) () %1 %2 %bab %f[a] %f[%z]"
            .split(' ')
            .collect();
        let cases = (
            vec(select(pieces), 1..7),
            vec(select(&b"aaabbc1 ]-%"[..]), 0..8),
        );
        let lua = mlua::Lua::new();
        let find: mlua::Function = lua.load("string.find").eval().unwrap();
        let mut runner = TestRunner::new(Config {
            cases: 20_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        });
        let agreed = runner.run(&cases, |(pieces, text)| {
            let pattern = pieces.concat();
            let is_plain = !pattern.contains(|letter| "^$*+?.([%-".contains(letter));
            let mut search = Search {
                budget: &Budget::default(),
                text: &text,
                captures: Vec::new(),
            };
            let end = search.first(0, pattern.as_bytes()).unwrap();
            let found = find.call((lua.create_string(&text).unwrap(), pattern));
            if let (Ok::<(Value, Option<usize>), _>((_, luas)), false) = (found, is_plain) {
                prop_assert_eq!(end, luas);
            }
            Ok(())
        });
        agreed.unwrap_or_else(|failure| panic!("{failure}"));
    }
}

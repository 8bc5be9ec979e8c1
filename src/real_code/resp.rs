//! The server's side of RESP2, the protocol that redis-rs speaks.

use std::io::Write;

use locklab_models::servers::redis::{Reply, Word};

/// The bytes are not the start of a command.
pub(super) struct Malformed;

/// Takes the first command off `input`, if all of it is there.
pub(super) fn take_command(input: &mut &[u8]) -> Result<Option<Vec<Word>>, Malformed> {
    let mut rest = *input;
    let Some(count) = take_length(&mut rest, b'*')? else {
        return Ok(None);
    };
    let mut words = Vec::with_capacity(count.min(rest.len()));
    for _ in 0..count {
        let length = take_length(&mut rest, b'$')?;
        let Some((word, [_, _, after @ ..])) = length.and_then(|at| rest.split_at_checked(at))
        else {
            return Ok(None);
        };
        words.push(Word::from(word));
        rest = after;
    }
    *input = rest;
    Ok(Some(words))
}

fn take_length(input: &mut &[u8], marker: u8) -> Result<Option<usize>, Malformed> {
    let Some(end) = input.iter().position(|byte| *byte == b'\n') else {
        return Ok(None);
    };
    let digits = input[..end].strip_prefix(&[marker]).ok_or(Malformed)?;
    let digits = str::from_utf8(digits.trim_ascii_end()).or(Err(Malformed))?;
    *input = &input[end + 1..];
    digits.parse().map(Some).or(Err(Malformed))
}

/// Appends a reply. Each string in it is first given to `rewrite`, which may offer another.
pub(super) fn write_reply(
    reply: &Reply,
    rewrite: &mut impl FnMut(&[u8]) -> Option<Vec<u8>>,
    out: &mut Vec<u8>,
) {
    let mut string = |bytes: &[u8], out: &mut Vec<u8>| {
        let rewritten = rewrite(bytes);
        let bytes = rewritten.as_deref().unwrap_or(bytes);
        write_line('$', bytes.len(), out);
        out.extend(bytes);
        out.extend(b"\r\n");
    };
    match reply {
        Reply::Ok => out.extend(b"+OK\r\n"),
        Reply::Status(status) => write_line('+', status, out),
        Reply::Nil => out.extend(b"$-1\r\n"),
        Reply::Int(number) => write_line(':', number, out),
        Reply::Error(line) => write_line('-', line.replace(['\r', '\n'], " "), out),
        Reply::Text(text) => string(text.as_bytes(), out),
        Reply::Bytes(bytes) => string(bytes, out),
        Reply::Message { channel, payload } => {
            out.extend(b"*3\r\n$7\r\nmessage\r\n");
            string(channel.as_bytes(), out);
            payload.with_bytes(|payload| string(payload, out));
        }
        Reply::List(items) => {
            write_line('*', items.len(), out);
            for item in items {
                write_reply(item, rewrite, out);
            }
        }
    }
}

fn write_line(marker: char, value: impl std::fmt::Display, out: &mut Vec<u8>) {
    write!(out, "{marker}{value}\r\n").expect("a Vec takes all bytes");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_taken_only_when_it_is_whole() {
        let packed = redis::cmd("SET").arg("k").arg(b"\r\n\xff").arg(7).clone();
        let packed = packed.get_packed_command();
        for cut in 0..packed.len() {
            let mut part = &packed[..cut];
            assert!(matches!(take_command(&mut part), Ok(None)));
            assert_eq!(part.len(), cut);
        }
        let words = take_command(&mut &packed[..]).ok().flatten().unwrap();
        let binary = Word::from(&b"\r\n\xff"[..]);
        assert_eq!(words, ["SET".into(), "k".into(), binary, 7.into()]);
        assert!(take_command(&mut &b"PING\r\n"[..]).is_err());
    }
}

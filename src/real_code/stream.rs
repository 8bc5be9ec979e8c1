//! A connection to the model's Redis, as the byte stream that redis-rs expects.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::mailbox::{Inbox, Mailbox, Output};
use super::resp::{self, Malformed};

/// What a `TcpStream` to a real Redis would be. See [`Request::stream`](super::Request::stream).
pub struct Stream {
    pub(super) mailbox: Mailbox,
    conn: usize,
    /// The start of a command whose end has not been written yet.
    unsent: Vec<u8>,
}

impl Stream {
    pub(super) fn open(mailbox: &Mailbox, server: usize) -> Stream {
        let mut contents = mailbox.open();
        contents.outputs.push(Output::Connect { server });
        contents.inboxes.push(Inbox::default());
        Stream {
            mailbox: mailbox.clone(),
            conn: contents.inboxes.len() - 1,
            unsent: Vec::new(),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let inbox = &mut self.mailbox.open().inboxes[self.conn];
        if !inbox.bytes.is_empty() {
            let length = inbox.bytes.len().min(buffer.remaining());
            buffer.put_slice(inbox.bytes.drain(..length).as_slice());
            return Poll::Ready(Ok(()));
        }
        if inbox.is_reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        inbox.reader = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Stream {
            mailbox,
            conn,
            unsent,
        } = self.get_mut();
        if mailbox.open().inboxes[*conn].is_reset {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        unsent.extend(bytes);
        let mut rest = &unsent[..];
        loop {
            match resp::take_command(&mut rest) {
                Ok(Some(words)) => mailbox.post(Output::Send { conn: *conn, words }),
                Ok(None) => break,
                Err(Malformed) => {
                    mailbox.complain("it sent Redis something that is not a RESP command");
                    return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
                }
            }
        }
        unsent.drain(..unsent.len() - rest.len());
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.mailbox.post(Output::Close { conn: self.conn });
    }
}

//! One connection's buffers and the order of its replies.

use std::io;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use bytes::BufMut;
use proto::{OpCode, Put};

use super::error::Error;
use super::frame_reader::FrameReader;
use super::message::{ClientSession, PING_XID, ServerMessage, ZkRequest};
use crate::security::tls::Records;

/// What one read may bring over TLS.
const CIPHER_BYTES: usize = 32 << 10;

/// Any number of requests may be in flight. Only `flush` and `fill` touch the stream.
pub struct ZkConnection<S = TcpStream> {
    stream: S,
    tls: Option<Box<Records>>,
    session: ClientSession,
    frames: FrameReader,
    outbox: Vec<u8>,
    /// With TLS, this is sent, and `outbox` holds what is not yet encrypted.
    sealed: Vec<u8>,
    /// How much the stream has taken.
    written: usize,
    last_sent: i32,
    last_answered: i32,
}

/// Negative xids have special meanings, so the count wraps before them.
fn xid_after(xid: i32) -> i32 {
    xid.checked_add(1).unwrap_or(1)
}

/// Not inlined, so that a plain connection does not pay for the stack buffer.
#[inline(never)]
fn open(tls: &mut Records, stream: &mut impl Read, frames: &mut FrameReader) -> io::Result<usize> {
    let mut cipher = [0; CIPHER_BYTES];
    let count = stream.read(&mut cipher)?;
    tls.open(&cipher[..count], frames).map(|_| count)
}

impl<S: Read + Write> ZkConnection<S> {
    /// Opens or resumes `session` over a blocking stream.
    pub(super) fn handshake(
        stream: S,
        tls: Option<Box<Records>>,
        session: ClientSession,
    ) -> Result<Self, Error> {
        let mut outbox = Vec::new();
        outbox.put_framed(|out| session.encode_connect_request(out));
        let frames = FrameReader::new();
        let sealed = Vec::new();
        let mut this =
            Self { stream, tls, session, frames, outbox, sealed, written: 0, last_sent: 0, last_answered: 0 };
        this.await_frame()?;
        this.session.accept_connect_response(this.frames.pop()?.expect("a frame was awaited"))?;
        Ok(this)
    }

    pub fn stream(&self) -> &S {
        &self.stream
    }

    pub fn session(&self) -> &ClientSession {
        &self.session
    }

    #[inline]
    pub fn queue(&mut self, request: &ZkRequest<'_>) {
        self.last_sent = xid_after(self.last_sent);
        self.outbox.put_framed(|out| request.encode(self.last_sent, out));
    }

    pub fn queue_ping(&mut self) {
        self.outbox.put_framed(|out| {
            out.put_i32(PING_XID);
            out.put_i32(OpCode::Ping as i32);
        });
    }

    pub fn unsent_bytes(&self) -> usize {
        self.outbox.len() + self.sealed.len() - self.written
    }

    /// Sends as much as the stream takes, and says whether that was all.
    pub fn flush(&mut self) -> Result<bool, Error> {
        let out = match &mut self.tls {
            None => &mut self.outbox,
            Some(tls) => {
                tls.seal(&self.outbox, &mut self.sealed);
                self.outbox.clear();
                &mut self.sealed
            }
        };
        while self.written < out.len() {
            match self.stream.write(&out[self.written..]) {
                Ok(0) => return Err(Error::Closed),
                Ok(count) => self.written += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        // Moving the rest only once it is the smaller part keeps the copying linear.
        if self.written >= out.len() - self.written {
            out.drain(..std::mem::take(&mut self.written));
        }
        Ok(out.is_empty())
    }

    /// Reads once, and says whether anything came. Call it when `pop` has nothing left.
    pub fn fill(&mut self) -> Result<bool, Error> {
        loop {
            return match self.read() {
                Ok(0) => Err(Error::Closed),
                Ok(_) => Ok(true),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
                Err(error) => Err(error.into()),
            };
        }
    }

    /// The TLS layer buffers no readable bytes, so polling the socket shows whether there is more to
    /// read.
    fn read(&mut self) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.frames.fill(&mut self.stream) };
        open(tls, &mut self.stream, &mut self.frames)
    }

    /// The next message that has already been read. A reply is to the oldest open request.
    #[inline]
    pub fn pop(&mut self) -> Result<Option<ServerMessage<'_>>, Error> {
        let Some(frame) = self.frames.pop()? else { return Ok(None) };
        let message = ServerMessage::decode(frame)?;
        if let ServerMessage::Reply(reply) = &message {
            if self.last_answered == self.last_sent || reply.xid != xid_after(self.last_answered) {
                return Err(Error::OutOfOrder(reply.xid));
            }
            self.last_answered = reply.xid;
            self.session.last_zxid = self.session.last_zxid.max(reply.zxid);
        }
        Ok(Some(message))
    }

    /// On a blocking stream: sends what is queued and waits for a message.
    pub fn receive(&mut self) -> Result<ServerMessage<'_>, Error> {
        self.await_frame()?;
        Ok(self.pop()?.expect("a frame was awaited"))
    }

    fn await_frame(&mut self) -> Result<(), Error> {
        while self.frames.ready()?.is_none() {
            if !(self.flush()? && self.fill()?) {
                return Err(Error::TimedOut);
            }
        }
        Ok(())
    }
}

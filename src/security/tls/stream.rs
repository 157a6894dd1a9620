//! A blocking connection, with or without TLS, for threads that may wait.

use std::io;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustls::Connection;

use super::failure::explain;
use super::records::Records;
use super::{FIRST_BYTE, TlsContext, TlsListenerConfig};

/// It reads no further ahead than TLS must, so it can be taken apart between any two messages.
#[derive(Debug)]
pub struct BlockingStream {
    socket: DeadlineSocket,
    tls: Option<Box<Records>>,
}

#[derive(Debug)]
struct DeadlineSocket {
    socket: TcpStream,
    /// Without one, the socket's own timeouts apply.
    deadline: Option<Instant>,
}

impl BlockingStream {
    /// Everything fails once the deadline has passed, however the bytes trickle.
    pub fn new(socket: TcpStream, deadline: Option<Instant>) -> Self {
        Self { socket: DeadlineSocket { socket, deadline }, tls: None }
    }

    /// Does the TLS handshake as the client of `host`.
    pub fn dial_tls(&mut self, context: &TlsContext, host: &str) -> io::Result<()> {
        let connection = context.dial(host, self.socket().peer_addr()?.ip())?;
        self.handshake(context, connection, Some(host))
    }

    /// Does the TLS handshake as the server, unless the caller is plain and the listener allows that.
    pub fn accept_tls(&mut self, listener: &TlsListenerConfig) -> io::Result<()> {
        let mut first = [0];
        match self.socket.within(|socket| socket.peek(&mut first))? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ if first == [FIRST_BYTE] => self.handshake(&listener.context, listener.context.accept()?, None),
            _ if listener.allows_plain => Ok(()),
            _ => Err(io::Error::new(ErrorKind::InvalidData, "it does not speak TLS")),
        }
    }

    fn handshake(
        &mut self,
        context: &TlsContext,
        mut connection: Connection,
        dialled: Option<&str>,
    ) -> io::Result<()> {
        let ip = self.socket().peer_addr()?.ip().to_canonical();
        while connection.is_handshaking() || connection.wants_write() {
            if connection.complete_io(&mut self.socket).map_err(explain)? == (0, 0) {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        context.identify(&connection, ip, dialled)?;
        self.tls = Some(Records::new(connection));
        Ok(())
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket.socket
    }

    /// What TLS has read ahead comes out of the first [`Records::open`].
    pub fn into_parts(self) -> io::Result<(TcpStream, Option<Box<Records>>)> {
        let DeadlineSocket { socket, deadline } = self.socket;
        if deadline.is_some() {
            socket.set_read_timeout(None)?;
            socket.set_write_timeout(None)?;
        }
        Ok((socket, self.tls))
    }
}

impl Read for BlockingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        loop {
            match tls.connection.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Java often closes without a last record, and our protocols mark their own ends.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                result => return result,
            }
            tls.connection.read_tls(&mut self.socket)?;
            tls.connection
                .process_new_packets()
                .map_err(|error| explain(io::Error::new(ErrorKind::InvalidData, error)))?;
        }
    }
}

impl Write for BlockingStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.write(bytes) };
        let plain = &bytes[..bytes.len().min(64 << 10)];
        let mut cipher = Vec::new();
        tls.seal(plain, &mut cipher);
        self.socket.write_all(&cipher).map(|()| plain.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl DeadlineSocket {
    fn within(&mut self, call: impl FnOnce(&mut TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        if let Some(deadline) = self.deadline {
            let left = deadline.saturating_duration_since(Instant::now());
            if left == Duration::ZERO {
                return Err(ErrorKind::TimedOut.into());
            }
            self.socket.set_read_timeout(Some(left))?;
            self.socket.set_write_timeout(Some(left))?;
        }
        call(&mut self.socket).map_err(|error| {
            if error.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { error }
        })
    }
}

impl Read for DeadlineSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.within(|socket| socket.read(buffer))
    }
}

impl Write for DeadlineSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.within(|socket| socket.write(bytes))
    }

    fn write_vectored(&mut self, pieces: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.within(|socket| socket.write_vectored(pieces))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

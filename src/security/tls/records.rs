//! A connection whose handshake is over: bytes in, bytes out. No I/O, and nothing that waits.

use std::io;
use std::io::{BufRead, Write};

use rustls::Connection;

#[derive(Debug)]
pub struct Records {
    pub(super) connection: Connection,
}

impl Records {
    pub fn new(mut connection: Connection) -> Box<Self> {
        // Callers limit how much they encrypt at a time.
        connection.set_buffer_limit(None);
        Box::new(Self { connection })
    }

    /// Appends all that is now readable to `plain`, beginning with what came along with the handshake.
    /// Returns whether the other side has said that no more will come.
    pub fn open(&mut self, mut cipher: &[u8], plain: &mut impl Write) -> io::Result<bool> {
        loop {
            let state = self.connection.process_new_packets().map_err(io::Error::other)?;
            let mut reader = self.connection.reader();
            while let Ok(piece @ [_, ..]) = reader.fill_buf() {
                let len = piece.len();
                plain.write_all(piece)?;
                reader.consume(len);
            }
            if cipher.is_empty() || state.peer_has_closed() {
                return Ok(state.peer_has_closed());
            }
            self.connection.read_tls(&mut cipher)?;
        }
    }

    /// Appends as few records as can hold `plain`.
    pub fn seal(&mut self, plain: &[u8], cipher: &mut Vec<u8>) {
        self.connection.writer().write_all(plain).expect("there is no limit");
        self.drain(cipher);
    }

    /// Appends the record that ends our side.
    pub fn close(&mut self, cipher: &mut Vec<u8>) {
        self.connection.send_close_notify();
        self.drain(cipher);
    }

    fn drain(&mut self, cipher: &mut Vec<u8>) {
        while self.connection.wants_write() {
            self.connection.write_tls(cipher).expect("writing to memory cannot fail");
        }
    }
}

//! TLS between a connection's socket and the shard. No I/O: the event loop brings and takes the bytes.

use proto::time::Moment;
use shard::Shard;
use state::tree::LookupHint;

use crate::security::tls::Records;

/// How much is encrypted for one send, and so the most that waits beside a connection's output.
const SEAL_LEN: usize = 64 << 10;

pub struct Tls {
    records: Box<Records>,
    /// Encrypted bytes that the socket has not taken yet.
    unsent: Vec<u8>,
    /// How much of the shard's output they complete.
    sealed: usize,
}

impl Tls {
    pub fn new(records: Box<Records>) -> Box<Self> {
        Box::new(Self { records, unsent: Vec::new(), sealed: 0 })
    }

    /// In place of [`Shard::receive`]. Call it once with no bytes, for those that came with the handshake.
    pub fn receive(
        &mut self,
        shard: &mut Shard,
        slot: usize,
        cipher: &[u8],
        scratch: &mut Vec<u8>,
        now: Moment,
    ) {
        scratch.clear();
        let outcome = self.records.open(cipher, scratch);
        if !scratch.is_empty() {
            shard.receive(slot, scratch, LookupHint::default(), now);
        }
        match outcome {
            Ok(true) => shard.on_tls_closed(slot),
            Ok(false) => {}
            Err(error) => shard.on_tls_failed(slot, &error, now),
        }
    }

    /// Stands between [`Shard::flush`] and `send`. Output counts as taken only once all of its records
    /// are, so the shard's limits and its orderly close work as they do without TLS.
    pub fn send(
        &mut self,
        plain: &[u8],
        scratch: &mut Vec<u8>,
        mut send: impl FnMut(&[u8]) -> usize,
    ) -> usize {
        if self.sealed == 0 {
            self.sealed = plain.len().min(SEAL_LEN);
            scratch.clear();
            self.records.seal(&plain[..self.sealed], scratch);
            self.unsent = offer(scratch, &mut send).to_vec();
        } else {
            self.unsent = offer(&self.unsent, &mut send).to_vec();
        }
        if self.unsent.is_empty() { std::mem::take(&mut self.sealed) } else { 0 }
    }

    /// The last bytes before a shutdown. A full socket may go without them.
    pub fn close_notify(&mut self) -> Vec<u8> {
        let mut cipher = Vec::new();
        self.records.close(&mut cipher);
        cipher
    }
}

/// Offers bytes until none are left or `send` takes none, and returns the rest.
fn offer(mut bytes: &[u8], mut send: impl FnMut(&[u8]) -> usize) -> &[u8] {
    while !bytes.is_empty()
        && let taken @ 1.. = send(bytes)
    {
        bytes = &bytes[taken..];
    }
    bytes
}

//! Carries four-letter words from a shard to the threads that answer them, and the answers back.

use std::io;
use std::time::Duration;

use ahash::AHashMap;
use crossbeam_channel::{Receiver, Sender, TryRecvError};
use shard::{DisconnectReason, FourLetterWord, Shard};
use state::messages::ConnId;

use crate::runtime::client_io::messages::{ShardMessage, ShardSender};

/// Chunks of an answer that may wait to be sent.
const CHUNKS_MAX: usize = 4;
/// How long a caller may leave a chunk of its answer unread.
const SEND_TIMEOUT: Duration = Duration::from_secs(2);

pub struct WordRequest {
    pub word: [u8; 4],
    /// What follows `stmk`.
    pub argument: Option<i64>,
    /// Its place among the listeners that the shards were given.
    pub listener: usize,
    pub reply: WordReply,
}

/// Dropping this closes the connection, once all that was sent has been written.
pub struct WordReply {
    // Dropped first, so that the shard finds the channel closed when it is woken.
    chunks: Sender<Vec<u8>>,
    wake: WakeOnDrop,
}

struct WakeOnDrop {
    /// `None` if the request never left its shard, which must never wait for its own channel.
    shard: Option<ShardSender>,
    conn: ConnId,
}

impl WakeOnDrop {
    fn send(&self) {
        if let Some(shard) = &self.shard {
            shard.post(ShardMessage::WordProgress(self.conn));
        }
    }
}

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.send();
    }
}

impl WordReply {
    /// Waits while a few chunks are unsent, and fails if the caller has gone or does not read.
    /// Chunks of about 64 KiB suit it best.
    pub fn send(&self, chunk: impl Into<Vec<u8>>) -> io::Result<()> {
        self.chunks.send_timeout(chunk.into(), SEND_TIMEOUT).map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.wake.send();
        Ok(())
    }
}

/// The words of one shard that are being answered.
pub struct OpenWords {
    requests: Sender<WordRequest>,
    own_shard: ShardSender,
    /// By slot.
    answers: AHashMap<usize, Receiver<Vec<u8>>>,
}

impl OpenWords {
    pub fn new(requests: Sender<WordRequest>, own_shard: ShardSender) -> Self {
        Self { requests, own_shard, answers: AHashMap::new() }
    }

    pub fn begin(
        &mut self,
        shard: &mut Shard,
        FourLetterWord { conn, word, argument, listener }: FourLetterWord,
    ) {
        let (chunks, answer) = crossbeam_channel::bounded(CHUNKS_MAX);
        let reply = WordReply { chunks, wake: WakeOnDrop { shard: Some(self.own_shard.clone()), conn } };
        match self.requests.try_send(WordRequest { word, argument, listener, reply }) {
            Ok(()) => drop(self.answers.insert(conn.slot as usize, answer)),
            Err(refused) => {
                refused.into_inner().reply.wake.shard = None;
                shard.close(conn, DisconnectReason::WordsBusy);
            }
        }
    }

    /// Returns whether the shard was given a chunk, or the end.
    pub fn pass_chunk(&self, shard: &mut Shard, slot: usize) -> bool {
        match self.answers.get(&slot).map(Receiver::try_recv) {
            Some(Ok(chunk)) => shard.on_word_chunk(slot, chunk),
            Some(Err(TryRecvError::Disconnected)) => shard.end_word(slot),
            Some(Err(TryRecvError::Empty)) | None => return false,
        }
        true
    }

    pub fn forget(&mut self, slot: usize) {
        self.answers.remove(&slot);
    }
}

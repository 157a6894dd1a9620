//! Carries four-letter words from a shard to the threads that answer them, and the answers back.

use std::io;

use ahash::AHashMap;
use bytes::Bytes;
use crossbeam_channel::Sender;
use shard::{DisconnectReason, FourLetterWord, Shard};
use state::messages::ConnId;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TryRecvError;

use crate::runtime::client_io::messages::{ShardMessage, ShardSender};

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
    chunks: mpsc::Sender<Vec<u8>>,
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
    /// Never waits for the caller.
    pub fn send_whole(self, answer: Vec<u8>) {
        // A caller that has gone needs no answer.
        let _ = self.chunks.try_send(answer);
    }

    /// Takes each chunk only once there is room for it. Fails if the caller has gone, or has been closed
    /// for reading nothing.
    pub async fn send_chunks(self, mut chunks: impl Iterator<Item = io::Result<Bytes>>) -> io::Result<()> {
        loop {
            let room = self.chunks.reserve().await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            let Some(chunk) = chunks.next() else { return Ok(()) };
            room.send(chunk?.into());
            self.wake.send();
        }
    }
}

/// The words of one shard that are being answered.
pub struct OpenWords {
    requests: Sender<WordRequest>,
    own_shard: ShardSender,
    /// By slot.
    answers: AHashMap<usize, mpsc::Receiver<Vec<u8>>>,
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
        let (chunks, answer) = mpsc::channel(1);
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
    pub fn pass_chunk(&mut self, shard: &mut Shard, slot: usize) -> bool {
        match self.answers.get_mut(&slot).map(mpsc::Receiver::try_recv) {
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

//! How other threads look into the shards. Every call here blocks only its caller.

use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::Sender;
use state::messages::ConnId;
use state::tree::TreeView;

use super::accept::Accepted;
use crate::host::clock;
use crate::runtime::bus::ShardWaker;
use crate::shard::connection::Conn;
use crate::shard::disconnect_reason::DisconnectReason;
use crate::shard::sampler::Sampler;
use crate::shard::shard::{Shard, ShardState};
use crate::shard::stats::{ConnectionInfo, Stats, Traffic, WatchInfo};
use crate::shard::watches::Watch;

/// How long a word's caller may leave a chunk of its reply unread.
const WORD_SEND_TIMEOUT: Duration = Duration::from_secs(2);
/// A page of watches ends once its paths, and a little for each watch, come to this.
const PAGE_BYTES: usize = 256 << 10;

/// A connection that began with four lower-case letters.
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
    // Dropped first, so that the shard finds the channel closed when it is nudged.
    chunks: Sender<Vec<u8>>,
    wake: WakeOnDrop,
}

struct WakeOnDrop {
    /// `None` if the request never left its shard, which must never wait for its own mailbox.
    shard: Option<ShardSender>,
    conn: ConnId,
}

impl WakeOnDrop {
    fn send(&self) {
        let conn = self.conn;
        if let Some(shard) = &self.shard {
            shard
                .post(ShardMessage::Inspect(Box::new(move |shard| shard.with(conn, ShardState::mark_dirty))));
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
        self.chunks.send_timeout(chunk.into(), WORD_SEND_TIMEOUT).map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.wake.send();
        Ok(())
    }
}

/// A word that a shard has read and not yet passed on.
pub(crate) struct Word {
    pub conn: ConnId,
    pub word: [u8; 4],
    pub argument: Option<i64>,
    pub listener: usize,
    pub chunks: Sender<Vec<u8>>,
}

pub enum ShardMessage {
    Accepted(Accepted),
    /// The acceptor has turned a connection away.
    Rejected,
    Inspect(Box<dyn FnOnce(&mut Shard) + Send>),
}

/// The way in to one shard from threads that may wait.
#[derive(Clone)]
pub struct ShardSender {
    messages: Sender<ShardMessage>,
    pub waker: ShardWaker,
    /// Kept up by the shard's greeter.
    pub unfinished_handshakes: Arc<AtomicUsize>,
    /// Held during a costly look, and for as long again.
    costly_turn: Arc<Mutex<()>>,
}

impl ShardSender {
    pub fn new(messages: Sender<ShardMessage>, waker: ShardWaker) -> Self {
        Self { messages, waker, unfinished_handshakes: Arc::default(), costly_turn: Arc::default() }
    }

    pub fn post(&self, message: ShardMessage) {
        self.messages.send(message).expect("a shard lives as long as the process");
        self.waker.wake();
    }

    fn ask<T: Send + 'static>(&self, look: impl FnOnce(&mut Shard) -> T + Send + 'static) -> T {
        let (sender, answer) = crossbeam_channel::bounded(1);
        self.post(ShardMessage::Inspect(Box::new(move |shard| drop(sender.send(look(shard))))));
        answer.recv().expect("a shard answers every query")
    }

    /// However many callers there are, such looks come one at a time and take at most half of the shard.
    fn ask_sparingly<T: Send + 'static>(&self, look: impl FnOnce(&mut Shard) -> T + Send + 'static) -> T {
        let _turn = self.costly_turn.lock().expect("a panic ends the process");
        let (answer, cost) = self.ask(|shard| {
            let before = clock::thread_time();
            (look(shard), clock::thread_time() - before)
        });
        thread::sleep(cost);
        answer
    }
}

#[derive(Clone)]
pub struct Inspector {
    shards: Vec<ShardSender>,
}

impl Inspector {
    pub(crate) fn new(shards: Vec<ShardSender>) -> Self {
        Self { shards }
    }

    /// The latest tree that clients can see, if one has been published.
    pub fn view(&self) -> Option<TreeView> {
        self.shards[0].ask(|shard| shard.state.view.as_deref().cloned())
    }

    /// Returns once every shard has acted on all that is published.
    pub fn catch_up(&self) {
        self.shards.iter().for_each(|shard| shard.ask(|_| ()));
    }

    pub fn stats_by_shard(&self) -> Vec<Stats> {
        self.shards.iter().map(|shard| shard.ask(|shard| shard.stats())).collect()
    }

    pub fn stats(&self) -> Stats {
        let mut total = Stats::default();
        self.stats_by_shard().iter().for_each(|stats| total.merge(stats));
        total
    }

    /// For each shard, as of one moment: its totals, its meter and the processor time it has used.
    pub fn readings(&self) -> Vec<(Stats, Sampler, Duration)> {
        let read = |shard: &mut Shard| (shard.stats(), shard.state.sampler.clone(), clock::thread_time());
        self.shards.iter().map(|shard| shard.ask(read)).collect()
    }

    pub fn unfinished_handshakes(&self) -> usize {
        self.shards.iter().map(|shard| shard.unfinished_handshakes.load(Relaxed)).sum()
    }

    pub fn connections(&self) -> Vec<ConnectionInfo> {
        let list = |shard: &mut Shard| shard.open_connections().map(Conn::info).collect::<Vec<_>>();
        self.shards.iter().flat_map(|shard| shard.ask_sparingly(list)).collect()
    }

    /// Every watch, with those of a connection together. They are fetched a page at a time, so a
    /// watch that comes or goes meanwhile may or may not be listed.
    pub fn watches(&self) -> impl Iterator<Item = WatchInfo> {
        self.shards.iter().flat_map(|shard| {
            let page = move |after| shard.ask_sparingly(move |shard| shard.page_of_watches(after));
            std::iter::successors(Some(page(None)), move |(_, next)| next.map(|after| page(Some(after))))
                .flat_map(|(watches, _)| watches)
        })
    }

    /// `srst`
    pub fn reset_counters(&self) {
        let reset = |shard: &mut Shard| (shard.state.counters, shard.state.sampler) = Default::default();
        self.shards.iter().for_each(|shard| shard.ask(reset));
    }

    /// `crst`
    pub fn reset_connections(&self) {
        let reset = |shard: &mut Shard| {
            shard.conns.iter_mut().for_each(|(_, conn)| conn.traffic = Traffic::default())
        };
        self.shards.iter().for_each(|shard| shard.ask(reset));
    }
}

impl Shard {
    fn open_connections(&self) -> impl Iterator<Item = &Conn> {
        self.conns.iter().map(|(_, conn)| conn).filter(|conn| !conn.is_closed())
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats {
            counters: self.state.counters,
            connections: self.open_connections().count(),
            outstanding: self.state.outstanding,
            buffered_bytes: self.state.held.total(),
            watches: self.state.watches.counts(),
        }
    }

    /// Returns where to go on from, if there may be more.
    pub(crate) fn page_of_watches(&self, after: Option<Watch>) -> (Vec<WatchInfo>, Option<Watch>) {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (watch, path) in self.state.watches.after(after) {
            let conn = self.conns.get(watch.conn.slot as usize);
            if let Some(conn) = conn.filter(|conn| conn.id == watch.conn && conn.has_session()) {
                page.push(WatchInfo { session: conn.session, path: path.to_owned(), kind: watch.kind });
            }
            bytes += path.len() + size_of::<WatchInfo>();
            if bytes >= PAGE_BYTES {
                return (page, Some(watch));
            }
        }
        (page, None)
    }

    pub(crate) fn count_plain_connection(&mut self, peer: SocketAddr) {
        match peer.ip().to_canonical().is_loopback() {
            true => self.state.counters.plain_local_connections += 1,
            false => self.state.counters.plain_remote_connections += 1,
        }
    }

    pub(crate) fn count_rejection(&mut self) {
        self.state.counters.connections_rejected += 1;
    }

    pub(crate) fn pass_words(&mut self, sender: &ShardSender, words: &Sender<WordRequest>) {
        for Word { conn, word, argument, listener, chunks } in std::mem::take(&mut self.state.words) {
            let reply = WordReply { chunks, wake: WakeOnDrop { shard: Some(sender.clone()), conn } };
            if let Err(refused) = words.try_send(WordRequest { word, argument, listener, reply }) {
                refused.into_inner().reply.wake.shard = None;
                self.with(conn, |core, conn| core.close(conn, DisconnectReason::WordsBusy));
            }
        }
    }
}

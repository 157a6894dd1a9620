//! How other threads look into the shards. Every call here blocks only its caller.

use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use proto::SessionId;
use shard::samples::Sample;
use shard::stats::{ClientInfo, ConnectionInfo, Stats, WatchInfo, WatchedPath};
use shard::{Sampler, Settings, Shard, SlotPage};
use state::tree::TreeView;

use crate::host::clock;
use crate::runtime::client_io::messages::{OperatorConnection, ShardMessage, ShardSender};

/// One shard, as of one moment.
pub struct ShardReading {
    pub stats: Stats,
    pub sampler: Sampler,
    /// The processor time that its thread has used.
    pub cpu: Duration,
}

#[derive(Clone)]
pub struct Inspector {
    pub(super) shards: Vec<ShardSender>,
}

impl Inspector {
    pub(crate) fn new(shards: Vec<ShardSender>) -> Self {
        Self { shards }
    }

    /// A client connection with the super user's rights, which has yet to send its handshake.
    pub fn connect_operator(&self, peer: SocketAddr, name: String) -> io::Result<UnixStream> {
        let (ours, stream) = UnixStream::pair()?;
        stream.set_nonblocking(true)?;
        self.shards[0].post(ShardMessage::Operator(OperatorConnection { stream, peer, name }));
        Ok(ours)
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// See [`Shard::end_session`].
    pub fn end_sessions(&self, sessions: Vec<SessionId>) {
        self.shards[0].ask(|shard| sessions.into_iter().for_each(|session| shard.end_session(session)));
    }

    /// The latest tree that clients can see, if one has been published.
    pub fn view(&self) -> Option<TreeView> {
        self.shards[0].ask(|shard| shard.view().map(|view| TreeView::clone(view)))
    }

    /// Returns once every shard has acted on all that is published.
    pub fn catch_up(&self) {
        self.shards.iter().for_each(|shard| shard.ask(|_| ()));
    }

    /// See [`Shard::change_settings`].
    pub fn change_settings(&self, settings: &Settings) {
        for shard in &self.shards {
            let settings = settings.clone();
            shard.ask(|shard| shard.change_settings(settings));
        }
    }

    pub fn stats_by_shard(&self) -> Vec<Stats> {
        self.shards.iter().map(|shard| shard.ask(|shard| shard.stats())).collect()
    }

    pub fn stats(&self) -> Stats {
        let mut total = Stats::default();
        self.stats_by_shard().iter().for_each(|stats| total.merge(stats));
        total
    }

    pub fn readings(&self) -> Vec<ShardReading> {
        let read = |shard: &mut Shard| ShardReading {
            stats: shard.stats(),
            sampler: shard.sampler().clone(),
            cpu: clock::thread_time(),
        };
        self.shards.iter().map(|shard| shard.ask(read)).collect()
    }

    pub fn unfinished_handshakes(&self) -> usize {
        self.shards.iter().map(|shard| shard.unfinished_handshakes.load(Relaxed)).sum()
    }

    pub fn connections(&self) -> Vec<ConnectionInfo> {
        self.shards.iter().flat_map(|shard| shard.ask_sparingly(|shard| shard.connections())).collect()
    }

    /// Every watch, with those of a connection together. They are fetched a page at a time, so a
    /// watch that comes or goes meanwhile may or may not be listed.
    pub fn watches(&self) -> impl Iterator<Item = WatchInfo> {
        self.shards.iter().flat_map(|shard| {
            let page = move |after| shard.ask_sparingly(move |shard| shard.page_of_watches(after));
            std::iter::successors(Some(page(None)), move |last| {
                last.next_after.map(|after| page(Some(after)))
            })
            .flat_map(|page| page.watches)
        })
    }

    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        self.shards.iter().flat_map(|shard| shard.ask(|shard| shard.samples()))
    }

    pub fn clients(&self) -> impl Iterator<Item = ClientInfo> {
        self.by_page(Shard::page_of_clients)
    }

    /// A path comes once for each shard that watches it.
    pub fn watched_paths(&self) -> impl Iterator<Item = WatchedPath> {
        self.by_page(Shard::page_of_watched_paths)
    }

    fn by_page<T: Send + 'static>(&self, page: fn(&Shard, usize) -> SlotPage<T>) -> impl Iterator<Item = T> {
        self.shards.iter().flat_map(move |shard| {
            let page = move |first| shard.ask_sparingly(move |shard| page(shard, first));
            std::iter::successors(Some(page(0)), move |last| last.next_slot.map(page))
                .flat_map(|page| page.items)
        })
    }

    /// `srst`
    pub fn reset_counters(&self) {
        self.shards.iter().for_each(|shard| shard.ask(Shard::reset_counters));
    }

    /// `crst`
    pub fn reset_connections(&self) {
        self.shards.iter().for_each(|shard| shard.ask(Shard::reset_traffic));
    }
}

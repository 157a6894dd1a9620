//! What operators can ask of a shard, and the counts that only its driver knows.

use std::net::SocketAddr;
use std::time::Duration;

use super::Shard;
use crate::connection::Conn;
use crate::sampler::Sampler;
use crate::samples::{Sample, shown_path};
use crate::stats::{ClientInfo, ConnectionInfo, Counters, Stats, Traffic, WatchInfo, WatchedPath};
use crate::watches::Watch;

/// A page of watches ends once its paths, and a little for each watch, come to this.
const PAGE_BYTES: usize = 256 << 10;

pub struct WatchPage {
    pub watches: Vec<WatchInfo>,
    /// Where to go on from, if there may be more.
    pub next_after: Option<Watch>,
}

/// The slots of connections, or of watched paths, that one page covers.
const PAGE_SLOTS: usize = 2048;

pub struct SlotPage<T> {
    pub items: Vec<T>,
    /// Where to go on from, if there may be more.
    pub next_slot: Option<usize>,
}

impl<T> SlotPage<T> {
    fn of(first: usize, slots: usize, item_in: impl Fn(usize) -> Option<T>) -> Self {
        let end = slots.min(first + PAGE_SLOTS);
        Self { items: (first..end).filter_map(item_in).collect(), next_slot: (end < slots).then_some(end) }
    }
}

impl Shard {
    fn open_connections(&self) -> impl Iterator<Item = &Conn> {
        self.conns.iter().map(|(_, conn)| conn).filter(|conn| !conn.is_closed())
    }

    pub fn stats(&self) -> Stats {
        Stats {
            counters: self.state.counters,
            connections: self.open_connections().count(),
            outstanding: self.state.in_flight.requests(),
            buffered_bytes: self.state.memory.total_len(),
            watches: self.state.watches.counts(),
        }
    }

    pub fn page_of_watches(&self, after: Option<Watch>) -> WatchPage {
        let mut page = Vec::new();
        let mut bytes = 0;
        for (watch, path) in self.state.watches.after(after) {
            let conn = self.conns.get(watch.conn.slot as usize);
            if let Some(conn) = conn.filter(|conn| conn.id == watch.conn && conn.has_session()) {
                page.push(WatchInfo { session: conn.session, path: path.to_owned(), kind: watch.kind });
            }
            bytes += path.len() + size_of::<WatchInfo>();
            if bytes >= PAGE_BYTES {
                return WatchPage { watches: page, next_after: Some(watch) };
            }
        }
        WatchPage { watches: page, next_after: None }
    }

    pub fn page_of_clients(&self, first: usize) -> SlotPage<ClientInfo> {
        SlotPage::of(first, self.conns.capacity(), |slot| {
            self.conns.get(slot).filter(|conn| conn.has_session()).map(|conn| ClientInfo {
                peer: conn.peer,
                session: conn.session,
                identities: conn.identities.clone(),
                watches: self.state.watches.kinds_of(conn.id),
            })
        })
    }

    pub fn page_of_watched_paths(&self, first: usize) -> SlotPage<WatchedPath> {
        let all = &self.state.watches;
        SlotPage::of(first, all.path_slots(), |slot| {
            all.path_in(slot).map(|(path, watches)| WatchedPath { path: shown_path(path), watches })
        })
    }

    /// Those of the last [`WINDOW`](crate::samples::WINDOW), and perhaps some older ones.
    pub fn samples(&self) -> Vec<Sample> {
        self.state.samples.recent()
    }

    pub fn count_plain_connection(&mut self, peer: SocketAddr) {
        match peer.ip().to_canonical().is_loopback() {
            true => self.state.counters.plain_local_connections += 1,
            false => self.state.counters.plain_remote_connections += 1,
        }
    }

    pub fn count_rejection(&mut self) {
        self.state.counters.connections_rejected += 1;
    }

    pub fn count_failed_tls_handshake(&mut self) {
        self.state.counters.failed_tls_handshakes += 1;
    }

    pub fn count_excess_tls_handshake(&mut self) {
        self.state.counters.excess_tls_handshakes += 1;
    }

    /// From the sequencer's publishing a batch until its replies were sent.
    pub fn record_reply_delay(&mut self, delay: Duration) {
        self.state.sampler.reply_us.record_micros(delay);
    }

    pub fn connections(&self) -> Vec<ConnectionInfo> {
        self.open_connections().map(Conn::info).collect()
    }

    pub fn sampler(&self) -> &Sampler {
        &self.state.sampler
    }

    pub fn reset_counters(&mut self) {
        self.state.counters = Counters::default();
        self.state.sampler = Sampler::new(self.state.index.into());
    }

    pub fn reset_traffic(&mut self) {
        self.conns.iter_mut().for_each(|(_, conn)| conn.traffic = Traffic::default());
    }
}

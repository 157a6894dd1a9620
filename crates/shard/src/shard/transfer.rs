//! Transferring a connection to another shard, unnoticed by its client.
//!
//! | Step | The giving shard | The taking shard |
//! |---|---|---|
//! | 1 | [`Shard::begin_transfer`]: takes no more requests | |
//! | 2 | [`Shard::offer`], once all is answered: copies the watches | |
//! | 3 | | [`Shard::expect`]: sets those watches, and keeps their events |
//! | 4 | [`Shard::release`], unless a watch has fired since step 2 | |
//! | 5 | | [`Shard::adopt`], or else [`Shard::stop_expecting`] |
//!
//! Before each step, the shard must have applied every batch that the other had applied at the step before.
//! So the giving shard vouches for all events up to step 3, and the taking shard has all later ones.

use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;

use proto::SessionId;
use proto::time::Moment;
use state::acl::Identities;
use state::messages::{ConnId, ServingState, Submission};

use super::{Shard, ShardState, find};
use crate::client_places::ClientPlace;
use crate::connection::{Conn, ConnPhase, Pause, SaslState};
use crate::stats::{Traffic, WatchKind};

/// Copying more would hold up the shards' other clients.
const WATCH_BYTES_MAX: usize = 256 << 10;

pub struct Offer {
    peer: SocketAddr,
    listener: usize,
    session: SessionId,
    timeout_ms: i32,
    identities: Arc<Identities>,
    watches: Vec<(String, WatchKind)>,
}

/// What a connection has besides its offer.
pub struct Released {
    from: ConnId,
    input: Vec<u8>,
    place: Option<ClientPlace>,
    sasl: Option<Box<SaslState>>,
    is_resumed: bool,
    identities_logged: usize,
    established: Moment,
    traffic: Traffic,
}

impl Shard {
    /// Returns whether the connection is one that can be transferred. If so, end with [`Shard::release`].
    pub fn begin_transfer(&mut self, id: ConnId) -> bool {
        let Some(conn) = find(&mut self.conns, id) else { return false };
        let can_go = matches!(conn.phase, ConnPhase::Established)
            && !conn.is_operator
            && !conn.is_socket_full
            && conn.limited.is_none()
            && conn.reserved == 0
            && conn.multi_check.is_none()
            && !conn.has_input_ended
            && conn.pause != Some(Pause::NotReady)
            && self.state.watches.bytes_of(id) <= WATCH_BYTES_MAX;
        if can_go {
            conn.phase = ConnPhase::Transferring;
            conn.is_offer_valid = false;
        }
        can_go
    }

    /// `None` while the connection has anything to be answered or sent.
    pub fn offer(&mut self, id: ConnId) -> Option<Offer> {
        let state = &self.state;
        let conn = find(&mut self.conns, id).filter(|conn| state.is_ready_to_go(conn))?;
        conn.is_offer_valid = true;
        Some(Offer {
            peer: conn.peer,
            listener: conn.listener,
            session: conn.session,
            timeout_ms: conn.timeout_ms,
            identities: conn.identities.clone(),
            watches: state.watches.all_of(id).map(|(path, kind)| (path.to_owned(), kind)).collect(),
        })
    }

    /// Returns the connection's name here. The driver must not flush it until it is adopted.
    pub fn expect(&mut self, offer: Offer, now: Moment) -> Option<ConnId> {
        if !self.state.may_transfer() {
            return None;
        }
        let id = self.open(offer.peer, offer.listener, now);
        let (state, conn) = (&mut self.state, &mut self.conns[id.slot as usize]);
        state.set_deadline(conn, None);
        conn.phase = ConnPhase::Transferring;
        conn.session = offer.session;
        conn.timeout_ms = offer.timeout_ms;
        conn.identities = offer.identities;
        for (path, kind) in offer.watches {
            assert!(state.watches.try_add(id, &path, kind, false).is_ok(), "only a limit refuses a watch");
        }
        state.apply_limits(conn);
        Some(id)
    }

    /// If the connection `is_expected` and is as it was offered, the shard forgets it. Otherwise it stays.
    pub fn release(&mut self, id: ConnId, is_expected: bool, now: Moment) -> Option<Released> {
        let state = &mut self.state;
        state.now = now;
        let conn = find(&mut self.conns, id).filter(|conn| matches!(conn.phase, ConnPhase::Transferring))?;
        if !(is_expected && conn.is_offer_valid && state.is_ready_to_go(conn)) {
            conn.phase = ConnPhase::Established;
            state.resume(conn);
            return None;
        }
        let input = mem::take(&mut conn.input);
        let Conn { place, sasl, is_resumed, identities_logged, established, traffic, .. } = self.forget(id);
        Some(Released { from: id, input, place, sasl, is_resumed, identities_logged, established, traffic })
    }

    pub fn adopt(&mut self, id: ConnId, released: Released, now: Moment) {
        // The client may have seen a view that is held here.
        self.apply_all_held();
        let (state, conn) = (&mut self.state, &mut self.conns[id.slot as usize]);
        state.now = now;
        state.mark_dirty(conn);
        if conn.is_closed() {
            return state.outbox.submit(Submission::Disconnected { conn: released.from });
        }
        state.outbox.submit(Submission::Transferred { from: released.from, to: id });
        state.counters.connections_adopted += 1;
        conn.phase = ConnPhase::Established;
        conn.input = released.input;
        conn.place = released.place;
        conn.sasl = released.sasl;
        conn.is_resumed = released.is_resumed;
        conn.identities_logged = released.identities_logged;
        conn.established = released.established;
        conn.traffic = Traffic {
            packets_sent: conn.traffic.packets_sent + released.traffic.packets_sent,
            ..released.traffic
        };
        state.note_arrival(conn);
        state.resume(conn);
    }

    pub fn stop_expecting(&mut self, id: ConnId) {
        self.forget(id);
    }

    fn forget(&mut self, id: ConnId) -> Conn {
        let (state, mut conn) = (&mut self.state, self.conns.remove(id.slot as usize));
        state.activity.collect(conn.session, &mut conn.heard);
        state.drop_limits(&mut conn);
        state.watches.abandon(id);
        state.set_deadline(&mut conn, None);
        state.memory.update(&mut conn.charge, Default::default());
        conn
    }
}

impl ShardState {
    fn may_transfer(&self) -> bool {
        self.serving == ServingState::Serving && self.held.is_empty()
    }

    fn is_ready_to_go(&self, conn: &Conn) -> bool {
        matches!(conn.phase, ConnPhase::Transferring)
            && self.may_transfer()
            && conn.limited.is_none()
            // Otherwise the exchange is on another thread, which answers to this shard.
            && conn.sasl.as_ref().is_none_or(|sasl| sasl.exchange.is_some())
            && conn.queue.is_empty()
            && conn.deferred.is_empty()
            && conn.output.len() == 0
    }
}

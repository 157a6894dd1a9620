//! A model of a shard: it follows the commit stream, checks it, and reports activity.

use proto::time::{Millis, Moment};
use proto::{SessionId, Zxid};
use state::messages::{Batch, CloseReason, Item, ServingState, Submission};
use state::tree::TreeView;

use super::client::Parting;
use super::layout::TICK;
use super::server::Input;
use super::{Node, Sim, id_of};
use crate::checker::EventSum;

const ACTIVITY_INTERVAL: Millis = Millis(TICK.0);

pub struct Shard {
    pub service: ServingState,
    /// The last root that was published as committed.
    pub view: Option<TreeView>,
    /// Its last txn.
    zxid: Zxid,
    pub heard: Vec<(SessionId, Moment)>,
    reported_at: Moment,
    /// The events that led to `view`, and those that a watcher has been told of, if one can exist.
    events_due: EventSum,
    events_told: Option<EventSum>,
}

impl Default for Shard {
    fn default() -> Self {
        Self::new(Moment::ZERO)
    }
}

impl Shard {
    pub fn new(now: Moment) -> Self {
        Self {
            service: ServingState::Down,
            view: None,
            zxid: Zxid::NONE,
            heard: Vec::new(),
            reported_at: now,
            events_due: EventSum::default(),
            events_told: None,
        }
    }

    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    pub fn is_serving(&self) -> bool {
        self.service == ServingState::Serving
    }

    pub fn report_due(&self) -> Moment {
        self.reported_at + ACTIVITY_INTERVAL
    }
}

impl Sim {
    pub fn on_batch(&mut self, node: Node, batch: &Batch) {
        self.on_items(node, batch);
        self.end_step(node);
    }

    fn on_items(&mut self, node: Node, batch: &Batch) {
        for (index, item) in batch.items.iter().enumerate() {
            match item {
                // Read-only mode may show an older state, but only a committed one.
                Item::View(view)
                    if matches!(
                        batch.items.get(index + 1),
                        Some(Item::ServingState(ServingState::ReadOnly))
                    ) =>
                {
                    if !self.servers[node].holds_backup {
                        self.checker.on_published(node, view);
                    }
                }
                Item::View(view) => self.begin_step(node, view),
                Item::Event { zxid, kind, path, .. } => {
                    let told = self.servers[node].shard.events_told.as_mut();
                    told.into_iter().for_each(|told| told.add(*zxid, *kind, &batch.bytes[path.clone()]));
                }
                Item::Reply { conn, zxid, err, body } => {
                    self.on_reply(*conn, self.checker.last_txn_at(*zxid), *err, &batch.bytes[body.clone()]);
                }
                Item::Connected { conn, session, password } => self.on_connected(*conn, *session, *password),
                Item::WrongPassword { conn, session } => self.on_wrong_password(*conn, *session),
                Item::Expired { conn } => self.part(*conn, Parting::Expired),
                Item::Close { conn, reason } => match reason {
                    CloseReason::SessionClosed | CloseReason::SessionExpired => {
                        self.part(*conn, Parting::Expired)
                    }
                    CloseReason::SessionMoved | CloseReason::NotServing => self.part(*conn, Parting::Closed),
                },
                Item::Slice(events) => self.on_items(node, events),
                Item::Orphans { .. } => {}
                Item::ServingState(service) => self.change_service(node, *service),
            }
        }
    }

    fn begin_step(&mut self, node: Node, view: &TreeView) {
        self.end_step(node);
        let (shard, zxid) = (&mut self.servers[node].shard, self.checker.last_txn_at(view.zxid()));
        assert!(zxid >= shard.zxid(), "server {} goes back from {} to {view:?}", id_of(node), shard.zxid());
        assert!(
            !matches!(shard.service, ServingState::Suspended { .. }),
            "server {} publishes in a hold",
            id_of(node)
        );
        shard.events_due = self.checker.on_published(node, view);
        (shard.view, shard.zxid) = (Some(view.clone()), zxid);
    }

    fn end_step(&mut self, node: Node) {
        let shard = &self.servers[node].shard;
        let is_whole = shard.events_told.is_none_or(|told| told == shard.events_due);
        assert!(is_whole, "server {} has told the wrong events up to {}", id_of(node), shard.zxid());
        if shard.is_serving() {
            (0..self.clients.len()).for_each(|client| self.answer_reads(client, node));
        }
    }

    fn change_service(&mut self, node: Node, service: ServingState) {
        tracing::info!("clients see {service:?}");
        let server = &mut self.servers[node];
        server.shard.service = service;
        match service {
            ServingState::Down => self.close_shard(node),
            ServingState::Serving => {
                (server.has_served, server.holds_backup) = (true, false);
                server.shard.events_told.get_or_insert(server.shard.events_due);
                if let Some(status) = server.status().filter(|status| status.leading.is_some()) {
                    self.checker.on_leader(status.epoch, (node, server.starts));
                }
            }
            ServingState::Suspended { .. } | ServingState::ReadOnly => {}
        }
    }

    pub fn close_shard(&mut self, node: Node) {
        let shard = &mut self.servers[node].shard;
        (shard.service, shard.events_told) = (ServingState::Down, None);
        let conns = self.clients.iter().filter_map(|client| client.conn.as_ref());
        for conn in conns.filter(|conn| conn.node == node).map(|conn| conn.id).collect::<Vec<_>>() {
            self.part(conn, Parting::Closed);
        }
    }

    pub fn report_activity(&mut self, node: Node) {
        let (now, server) = (self.events.time().now, &mut self.servers[node]);
        if now < server.shard.report_due() {
            return;
        }
        let mut last_heard = std::mem::take(&mut server.shard.heard);
        // A client that waits for the server counts as heard.
        last_heard.extend(self.clients.iter().filter_map(|client| {
            let conn = client.conn.as_ref().filter(|conn| conn.node == node && conn.is_established)?;
            (!server.shard.is_serving() || !conn.queue.is_empty()).then_some((client.session?, now))
        }));
        let through = now.min(server.shard.report_due() + ACTIVITY_INTERVAL);
        server.shard.reported_at = now;
        server.inbox.push_back(Input::Submitted(Submission::Activity { shard: 0, through, last_heard }));
    }
}

//! Checks each server's commit stream as it is published, against the one committed history.

use proto::SessionId;
use replica::LocalSessions;
use state::messages::{Batch, CloseReason, ConnId, Item, ServingState};
use state::tree::TreeView;

use crate::checker::Author;
use crate::ids::{ServerIndex, id_of};
use crate::sim::Sim;

impl Sim {
    pub fn check_batch(&mut self, node: ServerIndex, batch: &Batch) {
        self.check_items(node, batch);
        self.check_events(node);
    }

    fn check_items(&mut self, node: ServerIndex, batch: &Batch) {
        for (index, item) in batch.items.iter().enumerate() {
            match *item {
                // Read-only mode may show an older state, but only a committed one.
                Item::View(ref view)
                    if matches!(
                        batch.items.get(index + 1),
                        Some(Item::ServingState(ServingState::ReadOnly))
                    ) =>
                {
                    if !self.servers[node].holds_backup {
                        self.checker.on_published(node, view);
                    }
                }
                Item::View(ref view) => self.check_view(node, view),
                Item::Event { zxid, kind, ref path, .. } => {
                    if let Some(told) = &mut self.servers[node].published.events_told {
                        told.add(zxid, kind, &batch.bytes[path.clone()]);
                    }
                }
                Item::Reply { zxid, .. } => {
                    let shown = self.servers[node].published.zxid;
                    assert!(
                        self.checker.last_txn_at(zxid) <= shown,
                        "a reply has {zxid}, but reads see {shown}"
                    );
                }
                Item::Connected { conn, session, .. } => self.check_connected(node, conn, session),
                Item::WrongPassword { conn, session } => self.check_wrong_password(node, conn, session),
                Item::Expired { conn }
                | Item::Close { conn, reason: CloseReason::SessionClosed | CloseReason::SessionExpired } => {
                    self.check_session_over(node, conn)
                }
                Item::ServingState(serving) => self.on_serving_state(node, serving),
                Item::Close { .. } | Item::Proven(_) | Item::DeletedEphemerals { .. } => {}
            }
            if index == 0 {
                // The first view says which events are due.
                batch.slices.iter().for_each(|events| self.check_items(node, events));
            }
        }
    }

    fn check_view(&mut self, node: ServerIndex, view: &TreeView) {
        self.check_events(node);
        let published = &mut self.servers[node].published;
        let zxid = self.checker.last_txn_at(view.zxid());
        assert!(
            zxid >= published.zxid,
            "server {} goes back from {} to {view:?}",
            id_of(node),
            published.zxid
        );
        assert!(
            !matches!(published.serving, ServingState::Suspended { .. }),
            "server {} publishes while it is suspended",
            id_of(node)
        );
        published.events_due = self.checker.on_published(node, view);
        published.view = Some(view.clone());
        published.zxid = zxid;
    }

    fn check_events(&self, node: ServerIndex) {
        let published = &self.servers[node].published;
        let is_whole = published.events_told.is_none_or(|told| told == published.events_due);
        assert!(is_whole, "server {} has told the wrong events up to {}", id_of(node), published.zxid);
    }

    fn check_connected(&mut self, node: ServerIndex, conn: ConnId, session: SessionId) {
        let Some(client) = self.owner_of(node, conn) else { return };
        let view = self.servers[node].published.view.as_ref();
        let is_open = view.and_then(|view| view.session_timeout(session)).is_some();
        assert!(
            is_open || self.layout.local_sessions != LocalSessions::Off,
            "{session} is accepted, but closed"
        );
        if is_open {
            self.checker.on_renewed(session, self.clients[client].conn().opened_wall_ms);
        }
    }

    fn check_wrong_password(&mut self, node: ServerIndex, conn: ConnId, session: SessionId) {
        let Some(client) = self.owner_of(node, conn) else { return };
        let is_live = self.checker.tree.session_timeout(session).is_some();
        // A ZooKeeper that joins unannounced waits only a moment for clients to change their passwords.
        let is_excused = self.layout.disguised != 0 || self.clients[client].is_impostor;
        assert!(!is_live || is_excused, "the password that {session} was given is refused");
    }

    fn check_session_over(&mut self, node: ServerIndex, conn: ConnId) {
        let session = self.owner_of(node, conn).and_then(|client| self.clients[client].session);
        // A local session that was becoming global may look expired elsewhere.
        if let Some(session) = session.filter(|_| self.layout.local_sessions == LocalSessions::Off) {
            assert_eq!(
                self.checker.tree.session_timeout(session),
                None,
                "{session} is wrongly called expired"
            );
        }
    }

    fn on_serving_state(&mut self, node: ServerIndex, serving: ServingState) {
        tracing::info!("clients see {serving:?}");
        let server = &mut self.servers[node];
        server.published.serving = serving;
        match serving {
            ServingState::Down => server.published.events_told = None,
            ServingState::Serving => {
                server.has_served = true;
                server.holds_backup = false;
                server.published.events_told.get_or_insert(server.published.events_due);
                if let Some(status) = server.status().filter(|status| status.leading.is_some()) {
                    self.checker.on_leader(status.epoch, Author { node, start: server.starts });
                }
            }
            ServingState::Suspended { .. } | ServingState::ReadOnly => {}
        }
    }

    pub fn on_process_ended(&mut self, node: ServerIndex) {
        let published = &mut self.servers[node].published;
        published.serving = ServingState::Down;
        published.events_told = None;
        let conns = self.clients.iter().filter_map(|client| client.conn.as_ref());
        for conn in Vec::from_iter(conns.filter(|conn| conn.node == node).map(|conn| conn.id)) {
            self.disconnect(node, conn);
        }
    }
}

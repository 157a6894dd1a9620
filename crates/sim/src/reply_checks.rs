//! Checks all that a client receives: ZooKeeper's guarantees of order, as the client can see them.

use proto::connect::ConnectResponse;
use proto::read::PING_XID;
use proto::txn::Change;
use proto::{ErrorCode, EventKind, Reader, Stat, Zxid};
use replica::LocalSessions;
use state::messages::ConnId;
use state::session::Password;
use testkit::frames::{ServerFrame, split_frames};

use crate::event_queue::MS;
use crate::ids::ServerIndex;
use crate::model::client::SentRequest;
use crate::op::{Op, serial_in};
use crate::sim::Sim;

impl Sim {
    pub fn on_bytes_from_server(&mut self, node: ServerIndex, conn: ConnId, bytes: &[u8]) {
        // A client that has timed out is not listening any more.
        self.owner_of(node, conn).into_iter().for_each(|client| self.give_up_if_overdue(client));
        for frame in split_frames(bytes) {
            let Some(client) = self.owner_of(node, conn) else { return };
            self.clients[client].conn().answered_at = self.events.now;
            if !self.clients[client].conn().is_established {
                self.on_connect_response(client, ConnectResponse::decode(&frame).unwrap());
                continue;
            }
            match ServerFrame::decode(&frame) {
                ServerFrame::Reply { xid, zxid, err, body } => {
                    self.on_reply(client, xid, Zxid(zxid), err, &body)
                }
                ServerFrame::Event(kind, path, zxid) => {
                    let watched =
                        self.clients[client].conn().watched_mzxid.take().expect("an event has a watch");
                    assert_eq!((kind, &*path), (EventKind::DataChanged, "/"));
                    assert!(
                        Zxid(zxid) > watched,
                        "a watch that was set at {watched} fires at {}",
                        Zxid(zxid)
                    );
                }
            }
        }
    }

    fn on_connect_response(&mut self, client: usize, response: ConnectResponse<'_>) {
        let session = response.session;
        if response.timeout_ms == 0 {
            return self.desert(client);
        }
        tracing::info!("client {client} has session {session}");
        let own = &mut self.clients[client];
        assert_eq!(*own.session.get_or_insert(session), session, "a resume gives another session");
        own.password = Password::offered(response.password);
        own.conn().is_established = true;
        self.check_alive(client);
        self.plan_turn(client, 5 * MS);
    }

    /// A client that is answered takes itself for the holder of its locks.
    fn check_alive(&self, client: usize) {
        let session = self.clients[client].session.expect("it is established");
        assert!(!self.checker.expired.contains(&session), "{session} has expired, but is answered");
    }

    fn on_reply(&mut self, client: usize, xid: i32, raw_zxid: Zxid, err: ErrorCode, body: &[u8]) {
        let own = &mut self.clients[client];
        let sent = own.conn().queue.pop_front().expect("a reply answers a request");
        assert_eq!(xid, if sent.op == Op::Ping { PING_XID } else { sent.xid }, "replies are out of order");
        let zxid = self.checker.last_txn_at(raw_zxid);
        let last_seen = self.checker.last_txn_at(own.last_seen);
        own.last_seen = own.last_seen.max(raw_zxid);
        own.answers.extend((sent.op != Op::Ping).then_some((err, zxid)));
        let conn = own.conn();
        let root_mzxid = self.checker.root_mzxid_at(zxid);
        assert!(
            conn.watched_mzxid.is_none_or(|watched| root_mzxid <= watched),
            "client {client} sees {zxid} before the event of {root_mzxid}"
        );
        match sent.op {
            Op::Ping => self.check_alive(client),
            Op::Read => {
                let floor = last_seen.max(conn.synced_to).max(sent.local_floor);
                let floor = if self.layout.has_linearizable_reads { floor.max(sent.floor) } else { floor };
                assert!(zxid >= floor, "client {client} reads {zxid}, though {floor} came first");
                let input = &mut Reader::new(body);
                let stat = input.buffer().and_then(|_| Stat::decode(input)).unwrap();
                assert_eq!(stat.mzxid, root_mzxid, "a read at {zxid} shows another state");
                conn.watched_mzxid = Some(root_mzxid);
            }
            Op::Sync => {
                let shown = self.servers[conn.node].published.zxid;
                assert!(shown >= sent.floor, "after a sync, {shown} is read, not {}", sent.floor);
                conn.synced_to = sent.floor;
            }
            Op::Close if self.layout.local_sessions != LocalSessions::Off => {}
            _ => {
                let floor = sent.floor.max(last_seen);
                assert!(zxid > floor, "write {} is placed at {zxid}, though {floor} came first", sent.serial);
                self.check_result(&sent, zxid, err, body);
            }
        }
        if sent.op == Op::Close {
            self.desert(client);
        }
    }

    fn check_result(&self, sent: &SentRequest, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        let txn = self.checker.committed(zxid);
        let write = &self.checker.writes[sent.serial];
        assert_eq!(txn.header.session, write.session, "{:?} is answered by another's txn", sent.op);
        match &txn.change {
            Change::Error(code) => assert_eq!(err as i32, *code),
            _ => assert_eq!(err, ErrorCode::Ok),
        }
        assert_eq!(write.committed_at, serial_in(&txn.change).map(|_| zxid), "write {}", sent.serial);
        if let (Op::Set(_), ErrorCode::Ok) = (&sent.op, err) {
            assert_eq!(body[8..16], zxid.0.to_be_bytes(), "a setData is answered with another's Stat");
        }
    }
}

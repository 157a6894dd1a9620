//! Several shards fed by one stream, which a stand-in for the replica makes over a real tree.

mod handshake;
mod limits;
mod order;
mod reads;
mod sockets;
mod waiting;
mod watches;

use std::borrow::Cow;

use bytes::BufMut;
use proto::connect::{ConnectRequest, ConnectResponse};
use proto::time::{Millis, Moment};
use proto::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
use proto::write::Write;
use proto::{Acl, ErrorCode, EventKind, OpCode, Put, Reader, SessionId, Stat, Zxid};
use state::acl::AclList;
use state::messages::{Batch, ConnId, Item, Request, ServingState, Submission};
use state::session::Password;
use state::tree::{ApplyListener, LookupHint, Tree, TreeOptions};

use super::{Settings, ShardConfig};
use crate::shard::shard::Shard;

const TIMEOUT_MS: i32 = 30_000;
const START: Moment = Moment(1_000_000);

/// Commits every write unchecked.
struct Replica {
    tree: Tree,
    sessions: i64,
    /// The items of the step that is being made.
    step: Vec<Item>,
    batch: Batch,
    zxid: Zxid,
}

struct Events<'a>(&'a mut Vec<Item>, &'a mut Vec<u8>, Zxid);

impl ApplyListener for Events<'_> {
    fn event(&mut self, kind: EventKind, path: &str, acl: Option<&AclList>) {
        let start = self.1.len();
        self.1.extend_from_slice(path.as_bytes());
        self.0.push(Item::Event { zxid: self.2, kind, path: start..self.1.len(), acl: acl.cloned() });
    }

    fn applied(&mut self, _: &Change<'_>, _: Option<Stat>) {}
}

impl Replica {
    fn new() -> Self {
        let tree = Tree::new(TreeOptions::default());
        Self { tree, sessions: 0, step: Vec::new(), batch: Batch::default(), zxid: Zxid::ZERO }
    }

    fn take(&mut self, submission: Submission) {
        match submission {
            Submission::Connect { conn, resume: Some((session, offered)), .. }
                if offered != Password::public(session) =>
            {
                self.step.push(Item::WrongPassword { conn, session });
            }
            Submission::Connect { conn, resume: Some((session, _)), .. } if session.0 > self.sessions => {
                self.step.push(Item::Expired { conn });
            }
            Submission::Connect { conn, resume, .. } => {
                self.sessions += i64::from(resume.is_none());
                let session = resume.map_or(SessionId(self.sessions), |(session, _)| session);
                self.step.push(Item::Connected { conn, session, password: Password::public(session) });
            }
            Submission::Request(request) => self.write(&request),
            Submission::Disconnected { .. } | Submission::Activity { .. } => {}
        }
    }

    fn write(&mut self, request: &Request) {
        if request.follows_read {
            self.end_segment();
        }
        let change = match Write::decode(request.opcode, &request.body) {
            Ok(Write::Create(create)) => {
                let kind = NewKind::Plain { ephemeral: create.is_ephemeral(), with_stat: false };
                let (path, data, acl) = (create.path, create.data, create.acl);
                Some(Change::Create(NewNode { path, data, acl, kind, parent_cversion: -1 }))
            }
            Ok(Write::SetData { path, data, .. }) => Some(Change::SetData { path, data, version: 1 }),
            Ok(Write::Delete { path, .. }) => Some(Change::Delete { path, reaped: false }),
            _ => None,
        };
        if let Some(change) = change {
            self.zxid.0 += 1;
            let header = TxnHeader { session: request.session, cxid: request.xid, zxid: self.zxid, time: 1 };
            let events = &mut Events(&mut self.step, &mut self.batch.bytes, self.zxid);
            self.tree.apply(&Txn { header, change, digest: None }, events);
        }
        self.step.push(Item::Reply { conn: request.conn, zxid: self.zxid, err: ErrorCode::Ok, body: 0..0 });
    }

    fn end_segment(&mut self) {
        self.batch.items.push(Item::View(self.tree.freeze()));
        self.batch.items.append(&mut self.step);
    }

    fn finish(&mut self) -> Batch {
        self.end_segment();
        std::mem::take(&mut self.batch)
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Message {
    Reply { xid: i32, zxid: i64, err: ErrorCode, body: Vec<u8> },
    Event(EventKind, String, i64),
}

impl Message {
    fn decode(frame: &[u8]) -> Self {
        let input = &mut Reader::new(frame);
        let (xid, zxid, err) = (input.i32().unwrap(), input.i64().unwrap(), input.i32().unwrap());
        if xid != -1 {
            return Self::Reply {
                xid,
                zxid,
                err: ErrorCode::from_code(err).unwrap(),
                body: input.rest().to_vec(),
            };
        }
        let kind = EventKind::from_code(input.i32().unwrap()).unwrap();
        assert_eq!((err, input.i32()), (0, Ok(3)));
        Self::Event(kind, input.text().unwrap().into_owned(), zxid)
    }

    fn outcome(&self) -> (i32, ErrorCode) {
        let Self::Reply { xid, err, .. } = self else { panic!("{self:?} is not a reply") };
        (*xid, *err)
    }

    fn body(&self) -> Reader<'_> {
        let Self::Reply { err: ErrorCode::Ok, body, .. } = self else { panic!("{self:?} is not a success") };
        Reader::new(body)
    }

    fn data(&self) -> &[u8] {
        self.body().buffer().unwrap().unwrap()
    }
}

fn split_frames(bytes: &[u8]) -> Vec<Vec<u8>> {
    let input = &mut Reader::new(bytes);
    std::iter::from_fn(|| (!input.is_empty()).then(|| input.buffer().unwrap().unwrap().to_vec())).collect()
}

fn request(xid: i32, opcode: OpCode, body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_framed(|out| {
        out.put_i32(xid);
        out.put_i32(opcode as i32);
        body(out);
    });
    frame
}

fn read(xid: i32, opcode: OpCode, path: &str, watch: bool) -> Vec<u8> {
    request(xid, opcode, |out| {
        out.put_text(path);
        out.put_bool(watch);
    })
}

fn get(xid: i32, path: &str) -> Vec<u8> {
    read(xid, OpCode::GetData, path, false)
}

/// The shape of addWatch, checkWatches, removeWatches and delete.
fn with_number(xid: i32, opcode: OpCode, path: &str, number: i32) -> Vec<u8> {
    request(xid, opcode, |out| {
        out.put_text(path);
        out.put_i32(number);
    })
}

fn create_with(path: &str, data: &[u8], acl: &[Acl], flags: i32) -> Vec<u8> {
    request(1, OpCode::Create, |out| {
        out.put_text(path);
        out.put_buffer(Some(data));
        Acl::encode_list(acl, out);
        out.put_i32(flags);
    })
}

fn create(path: &str, data: &[u8]) -> Vec<u8> {
    create_with(path, data, Acl::OPEN, 0)
}

fn set(xid: i32, path: &str, data: &[u8]) -> Vec<u8> {
    let write = Write::SetData { path: Cow::Borrowed(path), data: Some(data), version: -1 };
    request(xid, OpCode::SetData, |out| write.encode(out))
}

fn delete(path: &str) -> Vec<u8> {
    with_number(1, OpCode::Delete, path, -1)
}

fn ping() -> Vec<u8> {
    request(-2, OpCode::Ping, |_| {})
}

fn auth(scheme: &str, credential: &str) -> Vec<u8> {
    request(-4, OpCode::Auth, |out| {
        out.put_i32(0);
        out.put_text(scheme);
        out.put_text(credential);
    })
}

const HELLO: ConnectRequest<'static> = ConnectRequest {
    last_zxid_seen: Zxid::ZERO,
    timeout_ms: TIMEOUT_MS,
    session: SessionId::NONE,
    password: &[0; 16],
    read_only: Some(false),
};

fn hello(request: ConnectRequest<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_framed(|out| request.encode(out));
    frame
}

struct Rig {
    shards: Vec<Shard>,
    replica: Replica,
    now: Moment,
}

impl Rig {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let mut config = ShardConfig::default();
        change(&mut config.settings);
        let shards = (0..3).map(|index| Shard::new(index, 3, config.clone(), START)).collect();
        let mut rig = Self { shards, replica: Replica::new(), now: START };
        rig.commit();
        rig.serve(ServingState::Serving);
        rig
    }

    fn shard(&mut self, client: ConnId) -> &mut Shard {
        &mut self.shards[usize::from(client.shard)]
    }

    fn open(&mut self, shard: usize) -> ConnId {
        let slot = self.shards[shard].open(([127, 0, 0, 1], 4000).into(), 0, self.now);
        self.shards[shard].conns[slot].id
    }

    fn connect(&mut self, shard: usize) -> ConnId {
        self.connect_with(shard, HELLO)
    }

    fn connect_with(&mut self, shard: usize, request: ConnectRequest<'_>) -> ConnId {
        let client = self.open(shard);
        self.send(client, &hello(request));
        self.commit();
        let response = split_frames(&self.bytes(client)).remove(0);
        assert!(ConnectResponse::decode(&response).unwrap().timeout_ms > 0);
        client
    }

    /// Sends as much as the shard will take, and returns the rest.
    fn offer<'a>(&mut self, client: ConnId, mut bytes: &'a [u8]) -> &'a [u8] {
        let (now, slot) = (self.now, client.slot as usize);
        let shard = self.shard(client);
        while let len @ 1.. = shard.receive_len(slot).min(bytes.len()) {
            shard.receive(slot, bytes.split_off(..len).unwrap(), LookupHint::default(), now);
            while shard.has_work() {
                shard.work(now);
            }
        }
        bytes
    }

    fn send(&mut self, client: ConnId, bytes: &[u8]) {
        assert_eq!(self.offer(client, bytes).len(), 0, "bytes were left unread");
    }

    fn submissions(&mut self) -> Vec<Submission> {
        let mut all = Vec::new();
        for shard in &mut self.shards {
            shard.submit(|submissions| {
                all.extend(submissions);
                Ok(())
            });
        }
        all
    }

    fn publish(&mut self, batch: &Batch) {
        self.shards.iter_mut().for_each(|shard| shard.apply(batch, self.now));
        self.work();
    }

    fn work(&mut self) {
        for shard in &mut self.shards {
            while shard.has_work() {
                shard.work(self.now);
            }
        }
    }

    fn announce(&mut self, item: Item) {
        self.publish(&Batch { items: vec![item], bytes: Vec::new() });
    }

    fn serve(&mut self, serving: ServingState) {
        self.announce(Item::ServingState(serving));
    }

    fn commit_these(&mut self, submissions: impl IntoIterator<Item = Submission>) {
        submissions.into_iter().for_each(|submission| self.replica.take(submission));
        let batch = self.replica.finish();
        self.publish(&batch);
    }

    /// Commits all that has been submitted, as one batch.
    fn commit(&mut self) {
        let submissions = self.submissions();
        self.commit_these(submissions);
    }

    fn pass(&mut self, ms: u64) {
        self.now = self.now + Millis(ms);
        self.shards.iter_mut().for_each(|shard| shard.tick(self.now));
        self.work();
    }

    fn bytes(&mut self, client: ConnId) -> Vec<u8> {
        let mut all = Vec::new();
        loop {
            let before = all.len();
            self.shard(client).flush(client.slot as usize, |bytes| {
                all.extend_from_slice(bytes);
                bytes.len()
            });
            self.work();
            if all.len() == before {
                return all;
            }
        }
    }

    fn messages(&mut self, client: ConnId) -> Vec<Message> {
        split_frames(&self.bytes(client)).iter().map(|frame| Message::decode(frame)).collect()
    }

    fn outcomes(&mut self, client: ConnId) -> Vec<(i32, ErrorCode)> {
        self.messages(client).iter().map(Message::outcome).collect()
    }

    fn call(&mut self, client: ConnId, request: &[u8]) -> Message {
        self.send(client, request);
        self.commit();
        let [reply] = self.messages(client).try_into().unwrap();
        reply
    }

    fn is_closed(&mut self, client: ConnId) -> bool {
        self.shard(client).conns.get(client.slot as usize).is_none_or(|conn| conn.is_closed())
    }
}

fn ok(xid: i32) -> (i32, ErrorCode) {
    (xid, ErrorCode::Ok)
}

fn event(kind: EventKind, path: &str, zxid: i64) -> Message {
    Message::Event(kind, path.to_owned(), zxid)
}

//! Following the commit stream: roots, events, replies and changes of service, in order.

use std::mem;

use proto::read::put_event;
use proto::time::Millis;
use proto::{Acl, ErrorCode, EventKind, Perms, Zxid};
use state::messages::{Batch, ConnId, Item, Service};
use state::tree::Guesses;

use super::connection::{Conn, Pause, Pending, Phase};
use super::limits;
use crate::shard::close_reason::Cause;
use crate::shard::prefetch;
use crate::shard::shard::{Core, Shard, find};

impl Shard {
    pub fn apply(&mut self, batch: &Batch, now: Millis) {
        self.core.now = now;
        self.apply_items(batch);
        self.end_step();
    }

    fn apply_items(&mut self, batch: &Batch) {
        for item in &batch.items {
            match item {
                Item::Step(root) => {
                    self.end_step();
                    self.core.root = Some(root.clone().into());
                }
                Item::Event { .. } | Item::Slice(_) if self.core.watches.is_empty() => {}
                Item::Slice(events) => self.apply_items(events),
                Item::Event { zxid, kind, path, acl } => {
                    self.fire(*zxid, *kind, &batch.bytes[path.clone()], acl.as_deref());
                }
                Item::Reply { conn, zxid, err, body } => {
                    self.with(*conn, |core, conn| {
                        core.take_reply(conn, *zxid, *err, &batch.bytes[body.clone()])
                    });
                }
                Item::Connected { conn, session, password } => {
                    self.with(*conn, |core, conn| core.on_connected(conn, *session, *password));
                }
                Item::Expired { conn } => {
                    self.with(*conn, |core, conn| core.on_expired(conn, Cause::SessionExpired))
                }
                Item::WrongPassword { conn, session } => {
                    self.with(*conn, |core, conn| core.on_expired(conn, Cause::WrongPassword(*session)))
                }
                Item::Close { conn, reason } => {
                    self.with(*conn, |core, conn| core.close(conn, (*reason).into()))
                }
                Item::Service(service) => self.change_service(*service),
                Item::Orphans { session, paths } => {
                    self.core.audit_orphans(*session, &batch.bytes[paths.clone()])
                }
            }
        }
    }

    /// Acts on a connection if it is this shard's and still open.
    #[inline]
    pub(crate) fn with(&mut self, id: ConnId, act: impl FnOnce(&mut Core, &mut Conn)) {
        if id.shard == self.core.index
            && let Some(conn) = find(&mut self.conns, id).filter(|conn| !conn.is_closed())
        {
            act(&mut self.core, conn);
        }
    }

    /// Answers the reads that this step's replies have brought to the head of their queues.
    fn end_step(&mut self) {
        if self.core.is_holding() {
            return;
        }
        while let Some(id) = self.core.unblocked.pop() {
            self.with(id, Core::answer_unblocked);
            self.shed_if_urgent();
        }
    }

    fn fire(&mut self, zxid: Zxid, kind: EventKind, path: &[u8], acl: Option<&[Acl]>) {
        let mut fired = mem::take(&mut self.core.fired);
        self.core.watches.fire(kind, str::from_utf8(path).expect("the tree's paths are text"), &mut fired);
        if !fired.is_empty() {
            self.core.counters.watches_fired[kind as usize - 1].record(fired.len() as u64);
        }
        for &id in &fired {
            self.with(id, |core, conn| {
                if acl.is_none_or(|acl| core.rules.policy.allows(acl, Perms::READ, &conn.identities)) {
                    core.notify(conn, zxid, kind, path);
                }
            });
            self.shed_if_urgent();
        }
        self.core.fired = fired;
    }

    fn change_service(&mut self, service: Service) {
        let core = &mut self.core;
        let was_holding = core.is_holding();
        core.service = service;
        for (_, conn) in &mut self.conns {
            let is_held_handshake = matches!(conn.phase, Phase::Greeting) && conn.pause.is_some();
            if !conn.is_known_to_replica() && !is_held_handshake {
                continue;
            }
            match service {
                Service::Down => core.close(conn, Cause::NotServing),
                Service::Holding { since } => {
                    core.hold(conn, since);
                    core.activity.hear(conn, core.now);
                }
                Service::Serving | Service::ReadOnly if was_holding => core.end_hold(conn),
                Service::Serving | Service::ReadOnly => {}
            }
        }
    }
}

impl Core {
    fn take_reply(&mut self, conn: &mut Conn, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        if conn.output.len() == 0 {
            conn.progress_at = self.now;
        }
        self.on_reply(conn, zxid, err, body);
        if conn.has_local_head() {
            self.unblocked.push(conn.id);
        }
        if conn.pause == Some(Pause::Replies) {
            self.resume(conn);
        }
        if self.rules.settings.throttle.max_requests > 0 {
            self.review_at = self.now;
        }
    }

    /// A read with a write behind it must be answered from this root, whatever the limits. Others
    /// can wait for the connection's next turn.
    fn answer_unblocked(&mut self, conn: &mut Conn) {
        let may_wait = !conn.queue.iter().any(Pending::is_forwarded);
        let mut cost = 0;
        let (root, mut guesses) = (self.root.clone(), Guesses::default());
        while conn.has_local_head() {
            if may_wait && (cost >= limits::TURN || conn.output.len() >= limits::OUTPUT_PAUSE) {
                self.resume(conn);
                break;
            }
            prefetch::refill(&mut guesses, root.as_deref(), conn, &[]);
            cost += self.answer_head(conn, guesses.take_next());
        }
        self.recharge(conn);
    }

    fn notify(&mut self, conn: &mut Conn, zxid: Zxid, kind: EventKind, path: &[u8]) {
        let before = conn.output.len();
        if before > limits::OUTPUT_LIMIT {
            return self.abort(conn, Cause::OutputLimit(limits::OUTPUT_LIMIT));
        } else if before == 0 {
            conn.progress_at = self.now;
        }
        put_event(zxid, kind, path, conn.output.borrow_from(&mut self.buffers));
        self.counters.watch_bytes += (conn.output.len() - before) as u64;
        self.count_packet(conn);
        self.recharge(conn);
    }

    fn end_hold(&mut self, conn: &mut Conn) {
        let sessionless = (!conn.has_session()).then(|| self.now + self.rules.settings.sessionless_timeout);
        self.set_deadline(conn, sessionless);
        self.activity.hear(conn, self.now);
        if conn.pause == Some(Pause::Service) {
            self.resume(conn);
        }
    }
}

//! Replays the writes of a server's logs, with reads among them.
//!
//! Every znode is open to all, so its data is replaced by random bytes of the same length.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use proto::write::{ANY_VERSION, Create, Write};
use proto::{Acl, OpCode};

use super::measurements::{Measurements, TimedOperation};
use super::plan::{BenchPlan, ReplayPlan};
use super::pool::{ConnectionPool, PendingOperation};
use super::recording::{RecordedChange, RecordedKind, RecordedWrite};
use super::shared::BenchRun;
use crate::client::{ZkClient, ZkRequest};

/// A read is of a znode that one of so many earlier writes changed.
const READ_RANGE: usize = 10_000;
/// A replay that is behind still reads its replies after this many requests.
const MAX_BURST: usize = 1024;

/// Where a write is among all that its connection was sent.
struct SentWrite {
    connection: usize,
    place: u64,
}

struct Player<'a> {
    plan: &'a BenchPlan,
    replay: &'a ReplayPlan,
    root: &'a str,
    start: Instant,
    value: Vec<u8>,
    random: fastrand::Rng,
    /// The requests that each connection was sent.
    sent: Vec<u64>,
    /// From the oldest write that is unanswered, up to `next`.
    open_writes: VecDeque<SentWrite>,
    next: usize,
    /// In hundredths of a request: each write adds to it, and each read takes from it.
    reads_owed: u32,
}

pub(super) fn play(
    run: &BenchRun<'_>,
    replay: &ReplayPlan,
    clients: Vec<ZkClient>,
) -> io::Result<Measurements> {
    let mut pool = ConnectionPool::new(run, clients)?;
    let mut player = Player {
        plan: run.plan,
        replay,
        root: run.keyspace.root(),
        start: pool.now(),
        value: run.plan.value(),
        random: fastrand::Rng::with_seed(0),
        sent: vec![0; pool.len()],
        open_writes: VecDeque::new(),
        next: 0,
        reads_owed: 0,
    };
    // Later writes build on those that a lost connection took with it.
    while pool.is_running()
        && player.next < replay.recording.writes.len()
        && pool.measurements().connections_lost == 0
    {
        let wake = player.send_due(&mut pool);
        pool.poll(wake, |_, _| {})?;
    }
    pool.settle()?;
    // The window ends before its last instant, and must hold the last reply.
    pool.poll(Some(pool.now()), |_, _| {})?;
    pool.finish()
}

impl Player<'_> {
    /// Returns when to go on, or `None` if that takes a reply.
    fn send_due(&mut self, pool: &mut ConnectionPool<'_>) -> Option<Instant> {
        let now = Instant::now();
        let read_percent = u32::from(self.plan.read_percent);
        for _ in 0..MAX_BURST {
            let Some(write) = self.replay.recording.writes.get(self.next) else { break };
            let due = self.due(write).unwrap_or(now);
            if due > now {
                return Some(due);
            } else if self.reads_owed >= 100 - read_percent {
                self.send_read(pool, due)?;
                self.reads_owed -= 100 - read_percent;
            } else {
                self.send_write(pool, write, due)?;
                self.reads_owed += read_percent;
            }
        }
        Some(now)
    }

    fn due(&self, write: &RecordedWrite) -> Option<Instant> {
        let seconds = write.at_ms as f64 / 1e3 / self.replay.speed?;
        // A pause that outlasts the run need not be exact.
        let longest = (self.plan.warm_up + self.plan.duration).as_secs_f64();
        Some(self.start + Duration::from_secs_f64(seconds.min(longest)))
    }

    fn send_read(&mut self, pool: &mut ConnectionPool<'_>, since: Instant) -> Option<()> {
        let first = self.random.usize(..pool.len());
        let connection = (first..pool.len()).chain(0..first).find(|&index| pool.room(index) > Some(0))?;
        let write =
            &self.replay.recording.writes[self.random.usize(self.next.saturating_sub(READ_RANGE)..self.next)];
        let path = format!("{}{}", self.root, write.changes[self.random.usize(..write.changes.len())].path);
        let watch = self.random.u8(..100) < self.replay.watch_percent;
        let pending = PendingOperation { operation: TimedOperation::Read, since };
        pool.send(connection, &ZkRequest::GetData { path: &path, watch }, Some(pending));
        self.sent[connection] += 1;
        Some(())
    }

    fn send_write(
        &mut self,
        pool: &mut ConnectionPool<'_>,
        write: &RecordedWrite,
        since: Instant,
    ) -> Option<()> {
        let connection = write.session % pool.len();
        if pool.room(connection)? == 0 || !self.has_what_it_needs(pool, write, connection) {
            return None;
        }
        let mut parts = write.changes.iter().map(|change| self.request_for(change));
        let (operation, request) = match write.is_multi {
            true => (TimedOperation::Multi, Write::Multi(parts.collect())),
            false => (TimedOperation::Write, parts.next().expect("a write has a change")),
        };
        pool.send(connection, &ZkRequest::Write(request), Some(PendingOperation { operation, since }));
        self.open_writes.push_back(SentWrite { connection, place: self.sent[connection] });
        self.sent[connection] += 1;
        self.next += 1;
        Some(())
    }

    /// A server keeps the order of one connection's writes, so only the others' must have been answered.
    fn has_what_it_needs(
        &mut self,
        pool: &ConnectionPool<'_>,
        write: &RecordedWrite,
        connection: usize,
    ) -> bool {
        let is_answered = |sent: &SentWrite| {
            let unanswered = self.plan.depth - pool.room(sent.connection).unwrap_or(0);
            sent.place + (unanswered as u64) < self.sent[sent.connection]
        };
        while self.open_writes.pop_front_if(|sent| is_answered(sent)).is_some() {}
        let needed = write.needs.saturating_sub(self.next - self.open_writes.len());
        self.open_writes.iter().take(needed).all(|sent| sent.connection == connection || is_answered(sent))
    }

    fn request_for(&self, change: &RecordedChange) -> Write<'_> {
        let path = format!("{}{}", self.root, change.path).into();
        let data = Some(&self.value[..change.data_len]);
        let acl = Acl::OPEN.into();
        match change.kind {
            RecordedKind::Create { owner } => {
                let flags = if owner.is_some() { Create::EPHEMERAL } else { 0 };
                Write::Create(Create { opcode: OpCode::Create, path, data, acl, flags, ttl_ms: -1 })
            }
            RecordedKind::Delete => Write::Delete { path, version: ANY_VERSION },
            RecordedKind::SetData => Write::SetData { path, data, version: ANY_VERSION },
            RecordedKind::SetAcl => Write::SetAcl { path, acl, version: ANY_VERSION },
            RecordedKind::Check => Write::Check { path, version: ANY_VERSION },
        }
    }
}

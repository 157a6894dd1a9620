//! What one thread sends, and when.

use std::io;
use std::time::{Duration, Instant};

use super::keyspace::KeyPaths;
use super::measurements::{Measurements, TimedOperation};
use super::plan::{BenchPlan, Workload};
use super::pool::{ConnectionPool, PendingOperation};
use super::schedule::SendSchedule;
use super::shared::BenchRun;
use crate::client::{ZkClient, ZkRequest};

/// An open-loop request is late if it goes out this long after it could have.
pub(super) const LATE: Duration = Duration::from_millis(1);
/// An open loop that is behind still reads its replies after this many requests.
const MAX_BURST: usize = 1024;

pub(super) fn apply(run: &BenchRun<'_>, thread: usize, clients: Vec<ZkClient>) -> io::Result<Measurements> {
    let plan = run.plan;
    let mut pool = ConnectionPool::new(run, clients)?;
    let mut generator = RequestGenerator {
        plan,
        paths: run.keyspace.paths(),
        value: plan.value(),
        random: fastrand::Rng::with_seed(thread as u64),
        own_key: thread as u64,
    };
    let outcome = match (plan.workload, plan.rate) {
        (Workload::Fanout, _) => fan_out(&mut pool, &mut generator),
        (_, None) => closed_loop(&mut pool, &mut generator),
        (_, Some(rate)) => {
            let schedule = SendSchedule::new(run.start, rate, thread, plan.threads);
            open_loop(&mut pool, &mut generator, schedule, run.measure_from())
        }
    };
    if plan.workload == Workload::Create {
        run.keyspace.note_keys_below(generator.own_key);
    }
    outcome.and_then(|()| pool.finish())
}

struct RequestGenerator<'a> {
    plan: &'a BenchPlan,
    paths: KeyPaths,
    value: Vec<u8>,
    random: fastrand::Rng,
    /// A key that no other thread uses: the next to create, or the one to watch.
    own_key: u64,
}

impl RequestGenerator<'_> {
    #[inline]
    fn send(&mut self, pool: &mut ConnectionPool<'_>, index: usize, since: Instant) {
        let (operation, request) = if self.plan.workload == Workload::Create {
            let path = self.paths.of(self.own_key);
            self.own_key += self.plan.threads as u64;
            (TimedOperation::Create, ZkRequest::create(path, &self.value))
        } else {
            let path = self.paths.of(self.random.u64(..self.plan.keys));
            if self.random.u8(..100) < self.plan.read_percent {
                (TimedOperation::Read, ZkRequest::GetData { path, watch: false })
            } else {
                (TimedOperation::Write, ZkRequest::set(path, &self.value))
            }
        };
        pool.send(index, &request, Some(PendingOperation { operation, since }));
    }
}

/// Each reply makes room for the next request.
fn closed_loop(pool: &mut ConnectionPool<'_>, generator: &mut RequestGenerator<'_>) -> io::Result<()> {
    let mut refill = |pool: &mut ConnectionPool<'_>, index| {
        for _ in 0..pool.room(index).filter(|_| pool.is_running()).unwrap_or(0) {
            generator.send(pool, index, pool.now());
        }
    };
    (0..pool.len()).for_each(|index| refill(pool, index));
    while pool.is_running() {
        pool.poll(None, &mut refill)?;
    }
    Ok(())
}

/// Sends on schedule, to each connection in turn. A request whose connection is full waits, and the
/// wait counts as latency.
fn open_loop(
    pool: &mut ConnectionPool<'_>,
    generator: &mut RequestGenerator<'_>,
    mut schedule: SendSchedule,
    measure_from: Instant,
) -> io::Result<()> {
    let mut index = 0;
    let mut is_held_up = false;
    // Until this instant the server, and not the generator, delayed the requests.
    let mut held_up_until = pool.now();
    while pool.is_running() {
        let now = Instant::now();
        if std::mem::take(&mut is_held_up) {
            held_up_until = now;
        }
        for _ in 0..MAX_BURST {
            let due = schedule.due();
            match pool.room(index) {
                _ if due > now => break,
                Some(0) => {
                    is_held_up = true;
                    break;
                }
                Some(_) => {
                    let is_late = due >= measure_from && now - due.max(held_up_until) > LATE;
                    pool.measurements().sent_late += u64::from(is_late);
                    generator.send(pool, index, due);
                    schedule.advance();
                }
                None => {}
            }
            index = (index + 1) % pool.len();
        }
        pool.poll((!is_held_up).then(|| schedule.due()), |_, _| {})?;
    }
    Ok(())
}

/// Connection 0 writes and the others watch. Watches are set between writes, so that setting them
/// delays no event. The first error ends the loop, as every later round would wait for missing events.
fn fan_out(pool: &mut ConnectionPool<'_>, generator: &mut RequestGenerator<'_>) -> io::Result<()> {
    let path = generator.paths.of(generator.own_key);
    let watchers = 1..pool.len();
    while pool.is_running() && pool.measurements().faults.is_empty() {
        watchers.clone().for_each(|index| pool.send(index, &ZkRequest::GetData { path, watch: true }, None));
        pool.settle()?;
        if pool.measurements().faults.is_empty() {
            watchers.clone().for_each(|index| pool.expect_event(index));
            pool.send(0, &ZkRequest::set(path, &generator.value), None);
            pool.settle()?;
        }
    }
    Ok(())
}

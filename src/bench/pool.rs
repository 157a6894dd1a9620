//! One thread's connections: polls them, checks and times what arrives, keeps their sessions alive.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use proto::write::MultiHeader;
use proto::{ErrorCode, EventKind, OpCode, Reader, Stat};
use rustix::buffer::spare_capacity;
use rustix::event::epoll;
use rustix::event::epoll::{EventData, EventFlags};
use rustix::time;
use rustix::time::{ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::measurements::{BenchFault, Measurements, TimedOperation};
use super::progress::TICK;
use super::shared::BenchRun;
use crate::client::{Error, ServerMessage, ZkClient, ZkConnection, ZkRequest};

const TIMER: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub(super) struct PendingOperation {
    pub operation: TimedOperation,
    /// The latency counts from here.
    pub since: Instant,
}

struct PooledConnection {
    connection: ZkConnection,
    /// `None` for a request that is no part of the measurement.
    in_flight: VecDeque<Option<PendingOperation>>,
    awaited_event: Option<PendingOperation>,
    /// Since when an answer has been owed without any arriving.
    silent_since: Instant,
    awaits_room: bool,
}

impl PooledConnection {
    fn owed(&self) -> usize {
        self.in_flight.len() + usize::from(self.awaited_event.is_some())
    }
}

/// Decides what falls within the measurement.
struct MeasurementWindow {
    measurements: Measurements,
    from: Instant,
    until: Instant,
    /// `None` in a replay, whose znodes differ in size, and come and go.
    value_size: Option<usize>,
}

impl MeasurementWindow {
    /// An answer after the end adds nothing to the rate, but its latency counts: to leave it out
    /// would hide a stall.
    #[inline]
    fn complete(&mut self, PendingOperation { operation, since }: PendingOperation, now: Instant) {
        if now >= self.from {
            self.measurements.record(operation, now - since);
            self.measurements.operations += u64::from(now < self.until);
        }
    }

    #[inline]
    fn check(&mut self, pending: PendingOperation, body: &[u8], now: Instant) -> Result<(), Error> {
        let body = &mut Reader::new(body);
        match pending.operation {
            TimedOperation::Multi if MultiHeader::decode(body)?.code == OpCode::Error as i32 => {
                self.measurements.count(BenchFault::MultiFailed, 1);
                return Ok(());
            }
            _ if self.value_size.is_none() => {}
            TimedOperation::Read if Some(body.buffer()?.unwrap_or_default().len()) != self.value_size => {
                self.measurements.count(BenchFault::WrongValueSize, 1);
                return Ok(());
            }
            TimedOperation::Read | TimedOperation::Write => drop(Stat::decode(body)?),
            _ => drop(body.buffer()?),
        }
        self.complete(pending, now);
        Ok(())
    }
}

pub(super) struct ConnectionPool<'a> {
    run: &'a BenchRun<'a>,
    /// `None` once lost or closed.
    connections: Vec<Option<PooledConnection>>,
    open_count: usize,
    /// Replies and events still to come, over all connections.
    owed: usize,
    /// Connections with requests queued since the last poll.
    unsent: Vec<usize>,
    epoll: OwnedFd,
    ready: Vec<epoll::Event>,
    /// epoll's own timeout counts whole milliseconds, too coarse for an open loop.
    timer: OwnedFd,
    timer_due: Option<Instant>,
    now: Instant,
    next_tick: Instant,
    next_sweep: Instant,
    window: MeasurementWindow,
    published: u64,
    /// Taken early in the measurement.
    cpu_mark: Option<CpuMark>,
}

/// The wall clock and this thread's CPU clock, read together.
#[derive(Clone, Copy)]
struct CpuMark {
    wall: Instant,
    cpu: Duration,
}

impl<'a> ConnectionPool<'a> {
    pub(super) fn new(run: &'a BenchRun<'a>, clients: Vec<ZkClient>) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(&epoll, &timer, EventData::new_u64(TIMER), EventFlags::IN)?;
        let now = Instant::now();
        let mut connections = Vec::new();
        for connection in clients.into_iter().map(ZkClient::into_connection) {
            connection.stream().set_nonblocking(true)?;
            epoll::add(
                &epoll,
                connection.stream(),
                EventData::new_u64(connections.len() as u64),
                EventFlags::IN,
            )?;
            let in_flight = VecDeque::new();
            let pooled = PooledConnection {
                connection,
                in_flight,
                awaited_event: None,
                silent_since: now,
                awaits_room: false,
            };
            connections.push(Some(pooled));
        }
        let from = run.measure_from();
        let until = run.end();
        let value_size = run.plan.replay.is_none().then_some(run.plan.value_size);
        Ok(Self {
            run,
            open_count: connections.len(),
            ready: Vec::with_capacity(connections.len() + 1),
            connections,
            owed: 0,
            unsent: Vec::new(),
            epoll,
            timer,
            timer_due: None,
            now,
            next_tick: now,
            next_sweep: now,
            window: MeasurementWindow { measurements: Measurements::default(), from, until, value_size },
            published: 0,
            cpu_mark: None,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.connections.len()
    }

    /// The time of the latest arrival or wake-up.
    pub(super) fn now(&self) -> Instant {
        self.now
    }

    pub(super) fn measurements(&mut self) -> &mut Measurements {
        &mut self.window.measurements
    }

    pub(super) fn is_running(&self) -> bool {
        self.now < self.window.until && self.open_count > 0 && !self.run.is_stopped()
    }

    /// How many more requests the connection may have in flight; `None` if it is lost.
    pub(super) fn room(&self, index: usize) -> Option<usize> {
        self.connections[index]
            .as_ref()
            .map(|pooled| self.run.plan.depth.saturating_sub(pooled.in_flight.len()))
    }

    /// Queues a request for the next poll. A lost connection takes none.
    #[inline]
    pub(super) fn send(&mut self, index: usize, request: &ZkRequest<'_>, pending: Option<PendingOperation>) {
        let Some(pooled) = &mut self.connections[index] else { return };
        if pooled.owed() == 0 {
            pooled.silent_since = self.now;
        }
        if pooled.connection.unsent_bytes() == 0 {
            self.unsent.push(index);
        }
        pooled.connection.queue(request);
        pooled.in_flight.push_back(pending);
        self.owed += 1;
    }

    pub(super) fn expect_event(&mut self, index: usize) {
        if let Some(pooled) = &mut self.connections[index] {
            pooled.awaited_event =
                Some(PendingOperation { operation: TimedOperation::Event, since: self.now });
            pooled.silent_since = self.now;
            self.owed += 1;
        }
    }

    /// Sends what is queued, sleeps until something arrives or until `wake`, and reads each ready
    /// connection once. What `refill` then queues for that connection goes out at once.
    pub(super) fn poll(
        &mut self,
        wake: Option<Instant>,
        mut refill: impl FnMut(&mut Self, usize),
    ) -> io::Result<()> {
        if self.now >= self.next_tick {
            self.tick();
        }
        self.flush_unsent();
        self.sleep(wake.map_or(self.next_tick, |wake| wake.min(self.next_tick)))?;
        for position in 0..self.ready.len() {
            let epoll::Event { flags, data, .. } = self.ready[position];
            if data.u64() == TIMER {
                self.timer_due = None;
                self.now = Instant::now();
                continue;
            }
            let index = data.u64() as usize;
            if flags.contains(EventFlags::OUT) {
                self.unsent.push(index);
            }
            if let Err(error) = self.receive(index) {
                self.lose(index, &error);
            }
            refill(self, index);
            self.flush_unsent();
        }
        Ok(())
    }

    /// Waits until nothing is owed. A connection that stays silent for its session's timeout is lost.
    pub(super) fn settle(&mut self) -> io::Result<()> {
        while self.owed > 0 {
            self.poll(None, |_, _| {})?;
        }
        Ok(())
    }

    /// Ends the measurement, collects the last answers and closes the sessions.
    pub(super) fn finish(mut self) -> io::Result<Measurements> {
        self.window.until = self.window.until.min(self.now);
        self.window.measurements.measured = self.window.until.saturating_duration_since(self.window.from);
        if let Some(CpuMark { wall, cpu }) = self.cpu_mark.filter(|mark| mark.wall.elapsed() >= TICK) {
            self.window.measurements.cpu_share = (cpu_time() - cpu).div_duration_f64(wall.elapsed());
        }
        self.settle()?;
        // What goes wrong from here on says nothing about the load: servers hang up after a close.
        let measurements = std::mem::take(&mut self.window.measurements);
        self.published = 0;
        (0..self.len()).for_each(|index| self.send(index, &ZkRequest::CLOSE, None));
        self.settle()?;
        Ok(measurements)
    }

    fn sleep(&mut self, until: Instant) -> io::Result<()> {
        if self.timer_due != Some(until) {
            // Zero would disarm the timer. Setting it also clears an earlier expiry.
            let wait = until.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
            let it_value = Timespec::try_from(wait).expect("no wait is longer than a tick");
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
            self.timer_due = Some(until);
        }
        self.ready.clear();
        rustix::io::retry_on_intr(|| epoll::wait(&self.epoll, spare_capacity(&mut self.ready), None))?;
        Ok(())
    }

    fn receive(&mut self, index: usize) -> Result<(), Error> {
        let Some(pooled) = &mut self.connections[index] else { return Ok(()) };
        pooled.connection.fill()?;
        let now = Instant::now();
        self.now = now;
        while let Some(message) = pooled.connection.pop()? {
            match message {
                ServerMessage::Reply(reply) => {
                    let pending = pooled.in_flight.pop_front().expect("the connection checks the order");
                    self.owed -= 1;
                    pooled.silent_since = now;
                    match (reply.outcome, pending) {
                        (Ok(body), Some(pending)) => self.window.check(pending, body, now)?,
                        (Ok(_), None) => {}
                        (
                            Err(ErrorCode::NoNode),
                            Some(read @ PendingOperation { operation: TimedOperation::Read, .. }),
                        ) if self.run.plan.replay.is_some() => self.window.complete(read, now),
                        (Err(code), _) => self.window.measurements.count(BenchFault::Code(code), 1),
                    }
                }
                ServerMessage::Event(_) if self.run.plan.replay.is_some() => {
                    self.window.measurements.events += 1
                }
                ServerMessage::Event(event) => {
                    let awaited = pooled.awaited_event.take().inspect(|_| self.owed -= 1);
                    match awaited.filter(|_| event.kind == EventKind::DataChanged) {
                        Some(pending) => self.window.complete(pending, now),
                        None => self.window.measurements.count(BenchFault::UnexpectedEvent, 1),
                    }
                }
                ServerMessage::Pong => {}
            }
        }
        Ok(())
    }

    fn flush_unsent(&mut self) {
        for position in 0..self.unsent.len() {
            let index = self.unsent[position];
            if let Err(error) = self.flush(index) {
                self.lose(index, &error);
            }
        }
        self.unsent.clear();
    }

    fn flush(&mut self, index: usize) -> Result<(), Error> {
        let Some(pooled) = &mut self.connections[index] else { return Ok(()) };
        let is_full = !pooled.connection.flush()?;
        if is_full != pooled.awaits_room {
            let flags = if is_full { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
            epoll::modify(&self.epoll, pooled.connection.stream(), EventData::new_u64(index as u64), flags)
                .map_err(io::Error::from)?;
            pooled.awaits_room = is_full;
        }
        Ok(())
    }

    /// Every answer that the connection was owed counts as an error. Closing it takes it out of epoll.
    fn lose(&mut self, index: usize, why: &Error) {
        let Some(pooled) = self.connections[index].take() else { return };
        self.open_count -= 1;
        self.owed -= pooled.owed();
        self.window.measurements.connections_lost += 1;
        self.window.measurements.count(why.into(), pooled.owed().max(1) as u64);
    }

    fn tick(&mut self) {
        self.next_tick = self.now + TICK;
        let operations = self.window.measurements.operations;
        self.run.progress.fetch_add(operations - self.published, Ordering::Relaxed);
        self.published = operations;
        if self.now >= self.window.from {
            self.cpu_mark.get_or_insert_with(|| CpuMark { wall: Instant::now(), cpu: cpu_time() });
        }
        if self.now >= self.next_sweep {
            self.sweep();
        }
    }

    /// Pings the connections with no request in flight, and gives up on those that have gone silent.
    fn sweep(&mut self) {
        let mut shortest_timeout = self.run.plan.session_timeout;
        for index in 0..self.len() {
            let Some(pooled) = &mut self.connections[index] else { continue };
            let timeout = pooled.connection.session().timeout;
            shortest_timeout = shortest_timeout.min(timeout);
            if pooled.owed() > 0 && self.now - pooled.silent_since > timeout {
                self.lose(index, &Error::TimedOut);
            } else if pooled.in_flight.is_empty() {
                pooled.connection.queue_ping();
                self.unsent.push(index);
            }
        }
        self.next_sweep = self.now + shortest_timeout / 4;
    }
}

fn cpu_time() -> Duration {
    time::clock_gettime(ClockId::ThreadCPUTime).try_into().expect("CPU time is not negative")
}

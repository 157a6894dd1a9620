//! One turn of the loop: take in what has happened, let the replica act, and start what it asks for.

use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use proto::time::{Millis, Moment, Time};
use replica::{Effects, LinkEvent, Replica};
use storage::{LogWrite, Store};
use zab::{LinkId, NetCommand, SaveMembers};

use super::handle::Control;
use super::ring::{Operation, Ring};
use crate::disk::Workers;
use crate::host::clock;
use crate::runtime::bus::SequencerEnd;
use crate::runtime::sequencer_io::idle_spin::IdleSpin;
use crate::runtime::sequencer_io::peer_connector::ConnectorCommand;
use crate::runtime::sequencer_io::peer_sockets::PeerSockets;
use crate::runtime::sequencer_io::stage_metrics::StageMetrics;

/// So many submissions take about as long as a quick disk's write, whose end goes unseen meanwhile.
const SUBMISSIONS_PER_TURN: usize = 128;
const LONGEST_SLEEP: Millis = Millis(60_000);
/// A stop does not wait longer than this for a disk or a peer.
const STOPPING_MAX: Millis = Millis(3000);

pub(super) struct Helpers {
    pub control: Receiver<Control>,
    pub disk: Workers,
    pub connector: Option<Sender<ConnectorCommand>>,
    pub members: Option<Sender<SaveMembers>>,
    pub metrics: StageMetrics,
}

pub(super) struct Sequencer {
    replica: Replica,
    store: Store,
    ring: Ring,
    bus: SequencerEnd,
    helpers: Helpers,
    peers: PeerSockets,
    effects: Effects,
    now: Moment,
    idle_spin: IdleSpin,
    purge_interval: Millis,
    purge_at: Moment,
    record_at: Moment,
    stop_by: Moment,
}

pub(super) fn time() -> Time {
    Time { now: clock::now(), wall_ms: clock::wall_ms() }
}

impl Sequencer {
    pub fn new(
        replica: Replica,
        store: Store,
        ring: Ring,
        bus: SequencerEnd,
        helpers: Helpers,
        purge_interval: Option<Duration>,
        idle_spin: IdleSpin,
    ) -> Self {
        let now = clock::now();
        Self {
            replica,
            store,
            ring,
            bus,
            helpers,
            peers: PeerSockets::default(),
            effects: Effects::default(),
            now,
            idle_spin,
            purge_interval: purge_interval
                .map_or(Millis::FOREVER, |interval| Millis(interval.as_millis() as u64)),
            purge_at: purge_interval.map_or(Moment::NEVER, |_| now),
            record_at: Moment::NEVER,
            stop_by: Moment::NEVER,
        }
    }

    pub fn run(mut self) -> Result<()> {
        self.ring.start(Operation::Wake { fd: self.bus.wake_fd(), count: Box::new(0) })?;
        while !(self.now >= self.stop_by || self.has_stopped()) {
            let time = time();
            self.now = time.now;
            self.replica.set_time(time);
            if self.helpers.members.is_some() {
                self.bus.report_alive(time.now);
            }
            self.helpers.metrics.begin_turn(time);
            self.take_completions()?;
            self.take_control()?;
            self.take_submissions();
            self.replica.poll(&mut self.effects);
            self.helpers.metrics.on_polled(self.replica.progress(), &self.effects);
            self.carry_out()?;
            self.wait()?;
        }
        // The tree is left to the end of the process, which frees it at once.
        std::mem::forget((self.replica, self.store));
        Ok(())
    }

    fn has_stopped(&mut self) -> bool {
        self.replica.has_stopped() && self.store.close() && self.peers.has_sent_all()
    }

    fn on_written(&mut self, write: LogWrite, result: io::Result<usize>) -> Result<()> {
        self.helpers.metrics.on_written(write.bytes().len());
        Ok(self.store.on_written(write, result)?)
    }

    fn take_completions(&mut self) -> Result<()> {
        while let Some((operation, result)) = self.ring.next_completed() {
            match operation {
                Operation::Wake { .. } => self.ring.start(operation)?,
                // On a thread that is there already, as the ring may be unable to start one.
                Operation::Log(write) if write.must_repeat(&result) => self.helpers.disk.write(write),
                Operation::Log(write) => self.on_written(write, result)?,
                _ => self.peers.on_completed(operation, result, &mut self.ring, &mut self.replica)?,
            }
        }
        self.take_finished_jobs()?;
        self.report_stored();
        // Replies leave before the next writes are looked at.
        self.replica.take_batches(&mut self.effects);
        self.helpers.metrics.on_applied(&self.effects);
        self.publish();
        Ok(())
    }

    /// Returns whether there were any.
    fn take_finished_jobs(&mut self) -> Result<bool> {
        let mut any = false;
        if let Some((write, result)) = self.helpers.disk.next_written() {
            self.on_written(write, result)?;
            any = true;
        }
        while let Some(done) = self.helpers.disk.next_done() {
            self.store.on_job_done(done)?;
            self.helpers.metrics.on_job_done(self.store.stats());
            any = true;
        }
        Ok(any)
    }

    /// Returns whether there was anything to report.
    fn report_stored(&mut self) -> bool {
        let completions = std::iter::from_fn(|| self.store.next_completion());
        completions.map(|completion| self.replica.on_stored(completion)).count() > 0
    }

    fn take_control(&mut self) -> Result<()> {
        for _ in 0..self.helpers.control.len() {
            match self.helpers.control.try_recv()? {
                Control::Accepted(port, socket) => {
                    if let Some(link) = self.replica.on_accepted(port) {
                        self.peers.expect(link);
                        let received = self.peers.attach(link, socket, &mut self.ring)?;
                        self.pass_on(link, &received.unwrap_or_default());
                    }
                }
                Control::Dialled(link, Some(socket)) => {
                    if let Some(received) = self.peers.attach(link, socket, &mut self.ring)? {
                        self.replica.on_link(link, LinkEvent::Connected);
                        self.pass_on(link, &received);
                    }
                }
                Control::Dialled(link, None) => {
                    self.peers.abandon(link);
                    self.replica.on_link(link, LinkEvent::Closed);
                }
                Control::MembersSaved => self.replica.on_members_saved(),
                Control::Ask(query) => query(&mut self.replica, &mut self.store),
                Control::ReadTimings(reply) => drop(reply.send(self.helpers.metrics.read())),
                Control::ResetTimings => self.helpers.metrics.reset(),
                Control::Stop => {
                    self.stop_by = self.stop_by.min(self.now + STOPPING_MAX);
                    self.store.cancel_background();
                    self.replica.stop();
                }
                Control::Failed(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn pass_on(&mut self, link: LinkId, received: &[u8]) {
        if !received.is_empty() {
            self.replica.on_link(link, LinkEvent::Received(received));
        }
    }

    fn take_submissions(&mut self) {
        let mut taken = 0;
        while taken < SUBMISSIONS_PER_TURN && !self.bus.is_backed_up() {
            let Some((submissions, sent)) = self.bus.try_receive() else { return };
            self.helpers.metrics.on_taken(&submissions, sent);
            taken += submissions.len();
            submissions.into_iter().for_each(|submission| self.replica.submit(submission));
        }
    }

    fn publish(&mut self) {
        for batch in self.effects.batches.drain(..) {
            self.bus.publish(batch, self.helpers.metrics.now);
        }
    }

    fn carry_out(&mut self) -> Result<()> {
        self.publish();
        // Peers get a proposal while we are still writing it.
        for command in self.effects.net.drain(..) {
            let connector_command = match command {
                NetCommand::Send { link, bytes } => {
                    self.peers.send(link, bytes, &mut self.ring).map(|()| None)?
                }
                NetCommand::Close { link } => {
                    self.peers.close(link, self.now, &mut self.ring).map(|()| None)?
                }
                NetCommand::Rebind(own) => Some(ConnectorCommand::Listen(own)),
                NetCommand::Dial { link, addresses, greeting } => {
                    self.peers.expect(link);
                    Some(ConnectorCommand::Dial { link, addresses, greeting })
                }
            };
            connector_command
                .into_iter()
                .for_each(|connector_command| hand_to(self.helpers.connector.as_ref(), connector_command));
        }
        self.effects.member_saves.drain(..).for_each(|save| hand_to(self.helpers.members.as_ref(), save));
        self.idle_spin.on_storing(&self.effects.storage, self.helpers.metrics.now);
        self.effects.storage.drain(..).for_each(|command| self.store.submit(command));
        if self.now >= self.purge_at {
            self.purge_at = self.now + self.purge_interval;
            self.store.request_purge();
        }
        let appended = self.store.stats().txns_appended;
        if let Some(write) = self.store.next_write() {
            self.helpers.metrics.on_writing(appended);
            if write.needs_flush() {
                self.helpers.disk.write(write)
            } else {
                self.ring.start(Operation::Log(write))?
            }
        }
        if self.replica.has_stopped() {
            self.store.close();
        }
        self.record_at = self.store.record_progress(self.now);
        while let Some(job) = self.store.next_job() {
            self.helpers.metrics.on_job(job.lane());
            self.helpers.disk.submit(job);
        }
        if self.bus.is_backed_up() {
            self.replica.on_not_reading();
        } else {
            self.peers.receive_more(&mut self.ring)?;
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let deadline = self
            .replica
            .deadline()
            .min(self.peers.end_lingering(self.now))
            .min(self.purge_at)
            .min(self.record_at)
            .min(self.stop_by);
        let timeout = (deadline - self.now).min(LONGEST_SLEEP);
        let is_busy = self.report_stored()
            || timeout == Millis::ZERO
            || self.replica.has_work()
            || self.has_stopped()
            || self.finds_work_by_spinning()?;
        if is_busy || !self.bus.announce_parking() {
            // A kernel thread on this core finishes each durable write, and may not preempt us.
            if self.ring.awaits_log() {
                thread::yield_now();
            }
            return Ok(self.ring.enter(None)?);
        }
        // Whoever queues work from here on wakes us.
        let is_idle = self.helpers.control.is_empty()
            && !self.take_finished_jobs()?
            && (self.bus.is_backed_up() || !self.peers.has_idle());
        let entered = self.ring.enter(is_idle.then(|| Duration::from_millis(timeout.0)));
        self.bus.unparked();
        Ok(entered?)
    }

    fn finds_work_by_spinning(&mut self) -> Result<bool> {
        if !self.idle_spin.is_wanted() {
            return Ok(false);
        }
        self.ring.enter(None)?;
        Ok(self.idle_spin.finds_work(|| {
            self.ring.has_completions() || self.bus.has_submissions() || !self.helpers.control.is_empty()
        }))
    }
}

fn hand_to<T>(helper: Option<&Sender<T>>, work: T) {
    let is_taken = helper.is_some_and(|helper| helper.send(work).is_ok());
    assert!(is_taken, "a member of an ensemble has its helper threads");
}

//! The sequencer's thread: turns of the [`Sequencer`], with the ring, the bus and the helper threads as its I/O.

use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use proto::time::{Millis, Moment, Time};
use replica::{Effects, LinkEvent, Replica};
use sequencer::{Sequencer, SequencerIo};
use state::messages::{Batch, Submission};
use storage::{Job, LogWrite, Store};
use zab::{LinkId, NetCommand, SaveMembers};

use super::handle::Control;
use super::open_write;
use super::operation::Operation;
use super::report_queues::ReportSender;
use super::ring::Ring;
use crate::disk::Workers;
use crate::host::clock;
use crate::host::memory_release::PageCollector;
use crate::runtime::bus::{SequencerEnd, SubmissionGroup};
use crate::runtime::sequencer_io::idle_spin::IdleSpin;
use crate::runtime::sequencer_io::peer_connector::ConnectorCommand;
use crate::runtime::sequencer_io::peer_sockets::PeerSockets;
use crate::runtime::sequencer_io::stage_metrics::StageMetrics;

const LONGEST_SLEEP: Millis = Millis(60_000);

pub(super) struct Helpers {
    pub control: Receiver<Control>,
    pub disk: Workers,
    pub reports: ReportSender,
    pub connector: Option<Sender<ConnectorCommand>>,
    pub members: Option<Sender<SaveMembers>>,
}

pub(super) struct RingIo {
    ring: Ring,
    bus: SequencerEnd,
    helpers: Helpers,
    peers: PeerSockets,
    idle_spin: IdleSpin,
    metrics: StageMetrics,
    page_collector: PageCollector,
    now: Moment,
}

pub(super) fn time() -> Time {
    Time { now: clock::now(), wall_ms: clock::wall_ms() }
}

impl RingIo {
    pub fn new(
        ring: Ring,
        bus: SequencerEnd,
        helpers: Helpers,
        idle_spin: IdleSpin,
        metrics: StageMetrics,
    ) -> Self {
        Self {
            ring,
            bus,
            helpers,
            peers: PeerSockets::default(),
            idle_spin,
            metrics,
            page_collector: PageCollector::default(),
            now: clock::now(),
        }
    }

    pub fn run(mut self, mut sequencer: Sequencer) -> Result<()> {
        while !(sequencer.is_stop_overdue() || self.has_stopped(&mut sequencer)) {
            let time = time();
            self.now = time.now;
            if self.helpers.members.is_some() {
                self.bus.report_alive(time.now);
            }
            self.metrics.begin_turn(time);
            sequencer.turn(time, &mut self)?;
            if self.bus.is_backed_up() {
                sequencer.replica_mut().on_not_reading();
            } else {
                self.peers.receive_more(&mut self.ring)?;
            }
            self.wait(&mut sequencer)?;
        }
        // The tree is left to the end of the process, which frees it at once.
        std::mem::forget(sequencer);
        Ok(())
    }

    fn has_stopped(&self, sequencer: &mut Sequencer) -> bool {
        sequencer.has_stopped() && self.peers.has_sent_all()
    }

    fn on_written(&mut self, store: &mut Store, write: LogWrite, result: io::Result<usize>) -> Result<()> {
        self.metrics.on_written(write.bytes().len());
        Ok(store.on_written(write, result)?)
    }

    /// Returns whether there were any.
    fn take_finished_jobs(&mut self, store: &mut Store) -> Result<bool> {
        let mut any = false;
        if let Some((write, result)) = self.helpers.disk.next_written() {
            self.on_written(store, write, result)?;
            any = true;
        }
        while let Some(done) = self.helpers.disk.next_done() {
            store.on_job_done(done)?;
            self.metrics.on_job_done(store.stats());
            any = true;
        }
        Ok(any)
    }

    fn on_control(&mut self, sequencer: &mut Sequencer, control: Control) -> Result<()> {
        let replica = sequencer.replica_mut();
        match control {
            Control::Accepted(port, stream) => {
                if let Some(link) = replica.on_accepted(port) {
                    self.peers.expect(link);
                    let received = self.peers.attach(link, stream, &mut self.ring)?;
                    pass_on(replica, link, &received.unwrap_or_default());
                }
            }
            Control::Dialled(link, Some(stream)) => {
                if let Some(received) = self.peers.attach(link, stream, &mut self.ring)? {
                    replica.on_link(link, LinkEvent::Connected);
                    pass_on(replica, link, &received);
                }
            }
            Control::Dialled(link, None) => {
                self.peers.abandon(link);
                replica.on_link(link, LinkEvent::Closed);
            }
            Control::MembersSaved => replica.on_members_saved(),
            Control::Ask(query) => query(sequencer),
            Control::ReadTimings(reply) => drop(reply.send(self.metrics.read())),
            Control::ReadOpenWrite(reply) => drop(reply.send(open_write::oldest(replica, &self.metrics))),
            Control::ResetTimings => self.metrics.reset(),
            Control::Stop => sequencer.stop(),
            Control::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn wait(&mut self, sequencer: &mut Sequencer) -> Result<()> {
        let deadline = sequencer.deadline().min(self.peers.end_lingering(self.now));
        let timeout = (deadline - self.now).min(LONGEST_SLEEP);
        let is_busy = sequencer.has_work(self)
            || timeout == Millis::ZERO
            || self.has_stopped(sequencer)
            || self.finds_work_by_spinning()?;
        if is_busy || !self.bus.announce_parking() {
            return Ok(self.enter_without_waiting()?);
        }
        self.page_collector.run_if_due(self.now);
        // Whoever queues work from here on wakes us.
        let is_idle = self.helpers.control.is_empty()
            && !self.take_finished_jobs(sequencer.store_mut())?
            && (self.bus.is_backed_up() || !self.peers.has_idle());
        let entered = self.ring.enter(is_idle.then(|| Duration::from_millis(timeout.0)));
        self.bus.unparked();
        Ok(entered?)
    }

    /// Each durable write needs another thread on this core, the kernel's or `disk-log`, which may not
    /// preempt the sequencer.
    fn enter_without_waiting(&mut self) -> io::Result<()> {
        match &mut self.ring {
            Ring::IoUring(ring) => {
                if ring.awaits_log() {
                    thread::yield_now();
                }
                ring.enter(None)?;
            }
            Ring::Epoll(ring) => {
                ring.enter(None);
                if self.helpers.disk.is_writing() {
                    thread::yield_now();
                }
            }
        }
        Ok(())
    }

    fn finds_work_by_spinning(&mut self) -> Result<bool> {
        if !self.idle_spin.is_wanted() {
            return Ok(false);
        }
        self.ring.enter(None)?;
        Ok(self.idle_spin.finds_work(|| {
            self.helpers.disk.has_written()
                || self.ring.has_completions()
                || self.bus.has_submissions()
                || !self.helpers.control.is_empty()
        }))
    }
}

impl SequencerIo for RingIo {
    type Error = anyhow::Error;

    fn deliver_completions(&mut self, sequencer: &mut Sequencer) -> Result<()> {
        while let Some((operation, result)) = self.ring.next_completed() {
            match operation {
                Operation::Wake { .. } => self.ring.start(operation)?,
                // On a thread that is there already, as the ring may be unable to start one.
                Operation::Log(write) if write.must_repeat(&result) => self.helpers.disk.write(write),
                Operation::Log(write) => self.on_written(sequencer.store_mut(), write, result)?,
                _ => self.peers.on_completed(operation, result, &mut self.ring, sequencer.replica_mut())?,
            }
        }
        self.take_finished_jobs(sequencer.store_mut()).map(drop)
    }

    fn deliver_control(&mut self, sequencer: &mut Sequencer) -> Result<()> {
        for _ in 0..self.helpers.control.len() {
            self.on_control(sequencer, self.helpers.control.try_recv()?)?;
        }
        Ok(())
    }

    fn next_submissions(&mut self) -> Option<Vec<Submission>> {
        if self.bus.is_backed_up() {
            return None;
        }
        let SubmissionGroup { submissions, sent_at } = self.bus.try_receive()?;
        self.metrics.on_taken(&submissions, sent_at);
        Some(submissions)
    }

    fn publish(&mut self, batch: Batch) {
        self.bus.publish(batch, self.metrics.now());
    }

    fn carry_out(&mut self, command: NetCommand) -> Result<()> {
        let connector = self.helpers.connector.as_ref();
        match command {
            NetCommand::Send { link, bytes } => self.peers.send(link, bytes, &mut self.ring)?,
            NetCommand::Close { link } => self.peers.close(link, self.now, &mut self.ring)?,
            NetCommand::Rebind(own) => hand_to(connector, ConnectorCommand::Listen(own)),
            NetCommand::PassOn(event) => self.helpers.reports.pass_on(event),
            NetCommand::Dial { link, addresses, greeting } => {
                self.peers.expect(link);
                hand_to(connector, ConnectorCommand::Dial { link, addresses, greeting });
            }
        }
        Ok(())
    }

    fn save_members(&mut self, save: SaveMembers) {
        hand_to(self.helpers.members.as_ref(), save);
    }

    fn write_log(&mut self, write: LogWrite, txns_appended: u64) -> Result<()> {
        self.metrics.on_writing(txns_appended);
        if write.needs_flush() || !self.ring.writes_files() {
            self.helpers.disk.write(write)
        } else {
            self.ring.start(Operation::Log(write))?
        }
        Ok(())
    }

    fn run_job(&mut self, job: Job) {
        self.metrics.on_job(job.lane());
        self.helpers.disk.submit(job);
    }

    fn on_applied(&mut self, effects: &Effects) {
        self.metrics.on_applied(effects);
    }

    fn on_polled(&mut self, replica: &Replica, effects: &Effects) {
        self.metrics.on_polled(replica.progress(), effects);
        self.idle_spin.on_storing(&effects.storage, self.metrics.now());
    }
}

fn pass_on(replica: &mut Replica, link: LinkId, received: &[u8]) {
    if !received.is_empty() {
        replica.on_link(link, LinkEvent::Received(received));
    }
}

fn hand_to<T>(helper: Option<&Sender<T>>, work: T) {
    let is_taken = helper.is_some_and(|helper| helper.send(work).is_ok());
    assert!(is_taken, "a member of an ensemble has its helper threads");
}

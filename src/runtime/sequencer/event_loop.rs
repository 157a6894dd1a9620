//! One turn of the loop: take in what has happened, let the replica act, and start what it asks for.

use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use proto::time::Millis;
use replica::{Effects, LinkEvent, Replica, Time};
use storage::{LogWrite, Store};
use zab::{LinkId, NetCommand, SaveMembers};

use super::handle::Mail;
use super::ring::{Operation, Ring};
use crate::disk::Workers;
use crate::host::clock;
use crate::runtime::bus::SequencerEnd;
use crate::runtime::sequencer::idle_spin::Lookout;
use crate::runtime::sequencer::peer_connector::Order;
use crate::runtime::sequencer::peer_sockets::Peers;
use crate::runtime::sequencer::stage_metrics::Stopwatch;

/// So many submissions take about as long as a quick disk's write, whose end goes unseen meanwhile.
const SUBMISSIONS_PER_TURN: usize = 128;
const LONGEST_SLEEP: Millis = Millis(60_000);
/// A stop does not wait longer than this for a disk or a peer.
const STOPPING_MAX: Millis = Millis(3000);

pub(super) struct Helpers {
    pub mail: Receiver<Mail>,
    pub disk: Workers,
    pub switchboard: Option<Sender<Order>>,
    pub members: Option<Sender<SaveMembers>>,
    pub stopwatch: Stopwatch,
}

pub(super) struct Sequencer {
    replica: Replica,
    store: Store,
    ring: Ring,
    bus: SequencerEnd,
    helpers: Helpers,
    peers: Peers,
    effects: Effects,
    now: Millis,
    lookout: Lookout,
    purge_interval: Millis,
    purge_at: Millis,
    record_at: Millis,
    stop_by: Millis,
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
        lookout: Lookout,
    ) -> Self {
        let now = clock::now();
        Self {
            replica,
            store,
            ring,
            bus,
            helpers,
            peers: Peers::default(),
            effects: Effects::default(),
            now,
            lookout,
            purge_interval: purge_interval
                .map_or(Millis::NEVER, |interval| Millis(interval.as_millis() as u64)),
            purge_at: purge_interval.map_or(Millis::NEVER, |_| now),
            record_at: Millis::NEVER,
            stop_by: Millis::NEVER,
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
            self.helpers.stopwatch.begin_turn(time);
            self.take_completions()?;
            self.take_mail()?;
            self.take_submissions();
            self.replica.poll(&mut self.effects);
            self.helpers.stopwatch.on_polled(self.replica.progress(), &self.effects);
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
        self.helpers.stopwatch.on_written(write.bytes().len());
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
        self.helpers.stopwatch.on_applied(&self.effects);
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
            self.helpers.stopwatch.on_job_done(self.store.stats());
            any = true;
        }
        Ok(any)
    }

    /// Returns whether there was anything to report.
    fn report_stored(&mut self) -> bool {
        let completions = std::iter::from_fn(|| self.store.next_completion());
        completions.map(|completion| self.replica.on_stored(completion)).count() > 0
    }

    fn take_mail(&mut self) -> Result<()> {
        for _ in 0..self.helpers.mail.len() {
            match self.helpers.mail.try_recv()? {
                Mail::Accepted(port, socket) => {
                    if let Some(link) = self.replica.on_accepted(port) {
                        self.peers.expect(link);
                        let received = self.peers.attach(link, socket, &mut self.ring)?;
                        self.pass_on(link, &received.unwrap_or_default());
                    }
                }
                Mail::Dialled(link, Some(socket)) => {
                    if let Some(received) = self.peers.attach(link, socket, &mut self.ring)? {
                        self.replica.on_link(link, LinkEvent::Connected);
                        self.pass_on(link, &received);
                    }
                }
                Mail::Dialled(link, None) => {
                    self.peers.abandon(link);
                    self.replica.on_link(link, LinkEvent::Closed);
                }
                Mail::MembersSaved => self.replica.on_members_saved(),
                Mail::Ask(question) => question(&mut self.replica, &mut self.store),
                Mail::ReadTimings(reply) => drop(reply.send(self.helpers.stopwatch.read())),
                Mail::ResetTimings => self.helpers.stopwatch.reset(),
                Mail::Stop => {
                    self.stop_by = self.stop_by.min(self.now + STOPPING_MAX);
                    self.store.cancel_background();
                    self.replica.stop();
                }
                Mail::Failed(error) => return Err(error),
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
            self.helpers.stopwatch.on_taken(&submissions, sent);
            taken += submissions.len();
            submissions.into_iter().for_each(|submission| self.replica.submit(submission));
        }
    }

    fn publish(&mut self) {
        for batch in self.effects.batches.drain(..) {
            self.bus.publish(batch, self.helpers.stopwatch.now);
        }
    }

    fn carry_out(&mut self) -> Result<()> {
        self.publish();
        // Peers get a proposal while we are still writing it.
        for command in self.effects.net.drain(..) {
            let order = match command {
                NetCommand::Send { link, bytes } => {
                    self.peers.send(link, bytes, &mut self.ring).map(|()| None)?
                }
                NetCommand::Close { link } => {
                    self.peers.close(link, self.now, &mut self.ring).map(|()| None)?
                }
                NetCommand::Rebind(own) => Some(Order::Listen(own)),
                NetCommand::Dial { link, addresses, greeting } => {
                    self.peers.expect(link);
                    Some(Order::Dial { link, addresses, greeting })
                }
            };
            order.into_iter().for_each(|order| hand_to(self.helpers.switchboard.as_ref(), order));
        }
        self.effects.member_saves.drain(..).for_each(|save| hand_to(self.helpers.members.as_ref(), save));
        self.lookout.on_storing(&self.effects.storage, self.helpers.stopwatch.now);
        self.effects.storage.drain(..).for_each(|command| self.store.submit(command));
        if self.now >= self.purge_at {
            self.purge_at = self.now + self.purge_interval;
            self.store.request_purge();
        }
        let appended = self.store.stats().txns_appended;
        if let Some(write) = self.store.next_write() {
            self.helpers.stopwatch.on_writing(appended);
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
            self.helpers.stopwatch.on_job(job.lane());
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
        let patience = (deadline - self.now).min(LONGEST_SLEEP);
        let is_busy = self.report_stored()
            || patience == Millis(0)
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
        let is_idle = self.helpers.mail.is_empty()
            && !self.take_finished_jobs()?
            && (self.bus.is_backed_up() || !self.peers.has_idle());
        let entered = self.ring.enter(is_idle.then(|| Duration::from_millis(patience.0)));
        self.bus.unparked();
        Ok(entered?)
    }

    fn finds_work_by_spinning(&mut self) -> Result<bool> {
        if !self.lookout.is_wanted() {
            return Ok(false);
        }
        self.ring.enter(None)?;
        Ok(self
            .lookout
            .finds(|| self.ring.has_news() || self.bus.has_submissions() || !self.helpers.mail.is_empty()))
    }
}

fn hand_to<T>(helper: Option<&Sender<T>>, work: T) {
    let is_taken = helper.is_some_and(|helper| helper.send(work).is_ok());
    assert!(is_taken, "a member of an ensemble has its helper threads");
}

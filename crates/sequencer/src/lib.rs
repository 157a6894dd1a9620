//! One turn of the sequencer: take in what has happened, let the replica act, and start what it asks for.
//! The server runs this over io_uring, and the simulator over its models, so both keep the same order.
#![forbid(unsafe_code)]

use proto::time::{Millis, Moment, Time};
use replica::{Effects, Replica};
use state::messages::{Batch, Submission};
use storage::{Job, LogWrite, Store};
use zab::storage_commands::Completion;
use zab::{NetCommand, SaveMembers};

/// So many submissions take about as long as a quick disk's write, whose end goes unseen meanwhile.
const SUBMISSIONS_PER_TURN: usize = 128;
/// A stop does not wait longer than this for a disk or a peer.
const STOPPING_MAX: Millis = Millis(3000);

/// The disks, peers and shards around a sequencer. No method may block.
pub trait SequencerIo {
    type Error;

    /// Reports finished log writes and jobs to the store, and traffic on links to the replica.
    fn deliver_completions(&mut self, sequencer: &mut Sequencer) -> Result<(), Self::Error>;
    /// Passes on what operators and helper threads have sent.
    fn deliver_control(&mut self, sequencer: &mut Sequencer) -> Result<(), Self::Error>;
    /// One shard's group. `None` if there is none, or if a shard is too far behind.
    fn next_submissions(&mut self) -> Option<Vec<Submission>>;

    /// To every shard.
    fn publish(&mut self, batch: Batch);
    fn carry_out(&mut self, command: NetCommand) -> Result<(), Self::Error>;
    fn save_members(&mut self, save: SaveMembers);
    /// `txns_appended` counts every txn since the start, up to the end of this write.
    fn write_log(&mut self, write: LogWrite, txns_appended: u64) -> Result<(), Self::Error>;
    fn run_job(&mut self, job: Job);

    /// For metrics and checks: the replica is about to hear of this.
    fn on_stored(&mut self, _completion: &Completion) {}
    /// For metrics and checks: these batches follow from the completions alone.
    fn on_applied(&mut self, _effects: &Effects) {}
    /// For metrics and checks: these effects are about to be carried out.
    fn on_polled(&mut self, _replica: &Replica, _effects: &Effects) {}
}

pub struct Sequencer {
    replica: Replica,
    store: Store,
    /// Empty between turns.
    effects: Effects,
    now: Moment,
    purge_interval: Millis,
    purge_at: Moment,
    record_at: Moment,
    stop_by: Moment,
}

impl Sequencer {
    /// The first purge runs at once.
    pub fn new(replica: Replica, store: Store, purge_interval: Option<Millis>, now: Moment) -> Self {
        Self {
            replica,
            store,
            effects: Effects::default(),
            now,
            purge_interval: purge_interval.unwrap_or(Millis::FOREVER),
            purge_at: purge_interval.map_or(Moment::NEVER, |_| now),
            record_at: Moment::NEVER,
            stop_by: Moment::NEVER,
        }
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub fn replica_mut(&mut self) -> &mut Replica {
        &mut self.replica
    }

    pub fn store_mut(&mut self) -> &mut Store {
        &mut self.store
    }

    /// If the interval is new, the first purge runs at once.
    pub fn change_purging(&mut self, interval: Option<Millis>, snap_retain_count: usize, when_short: bool) {
        self.store.set_purging(snap_retain_count, when_short);
        if interval.unwrap_or(Millis::FOREVER) != self.purge_interval {
            self.purge_interval = interval.unwrap_or(Millis::FOREVER);
            self.purge_at = interval.map_or(Moment::NEVER, |_| self.now);
        }
    }

    /// After an error, the process must end.
    pub fn turn<Io: SequencerIo>(&mut self, time: Time, io: &mut Io) -> Result<(), Io::Error> {
        self.now = time.now;
        self.replica.set_time(time);
        io.deliver_completions(self)?;
        self.report_stored(io);
        // Replies leave before the next writes are looked at.
        self.replica.take_batches(&mut self.effects);
        io.on_applied(&self.effects);
        self.publish(io);

        io.deliver_control(self)?;
        self.take_submissions(io);
        self.replica.poll(&mut self.effects);
        io.on_polled(&self.replica, &self.effects);
        self.publish(io);
        // Peers get a proposal while we are still writing it.
        self.effects.net.drain(..).try_for_each(|command| io.carry_out(command))?;
        self.effects.member_saves.drain(..).for_each(|save| io.save_members(save));
        self.drive_store(io)
    }

    /// Returns whether there was anything to report.
    fn report_stored(&mut self, io: &mut impl SequencerIo) -> bool {
        let mut any = false;
        while let Some(completion) = self.store.next_completion() {
            io.on_stored(&completion);
            self.replica.on_stored(completion);
            any = true;
        }
        any
    }

    fn take_submissions(&mut self, io: &mut impl SequencerIo) {
        let mut taken = 0;
        while taken < SUBMISSIONS_PER_TURN
            && let Some(submissions) = io.next_submissions()
        {
            taken += submissions.len();
            submissions.into_iter().for_each(|submission| self.replica.submit(submission));
        }
    }

    fn publish(&mut self, io: &mut impl SequencerIo) {
        self.effects.batches.drain(..).for_each(|batch| io.publish(batch));
    }

    fn drive_store<Io: SequencerIo>(&mut self, io: &mut Io) -> Result<(), Io::Error> {
        self.effects.storage.drain(..).for_each(|command| self.store.submit(command));
        if self.now >= self.purge_at {
            self.purge_at = self.now + self.purge_interval;
            self.store.request_purge();
        }
        let appended = self.store.stats().txns_appended;
        if let Some(write) = self.store.next_write() {
            io.write_log(write, appended)?;
        }
        if self.replica.has_stopped() {
            self.store.close();
        }
        self.record_at = self.store.record_progress(self.now);
        while let Some(job) = self.store.next_job() {
            io.run_job(job);
        }
        Ok(())
    }

    /// When the next turn is due, unless something happens first.
    pub fn deadline(&self) -> Moment {
        self.replica.deadline().min(self.purge_at).min(self.record_at).min(self.stop_by)
    }

    /// Whether the next turn should come at once. Ask before each wait.
    pub fn has_work(&mut self, io: &mut impl SequencerIo) -> bool {
        self.report_stored(io) || self.replica.has_work()
    }

    /// Finishes what is open, and a leader hands over. Take turns until `has_stopped` or `is_stop_overdue`.
    pub fn stop(&mut self) {
        self.stop_by = self.stop_by.min(self.now + STOPPING_MAX);
        self.store.cancel_background();
        self.replica.stop();
    }

    pub fn has_stopped(&mut self) -> bool {
        self.replica.has_stopped() && self.store.close()
    }

    pub fn is_stop_overdue(&self) -> bool {
        self.now >= self.stop_by
    }
}

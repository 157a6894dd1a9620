//! How other threads reach the sequencer.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use proto::ServerId;
use proto::election::ReportDetail;
use proto::time::{Millis, Moment};
use replica::status::{Deadline, Status};
use sequencer::Sequencer;
use storage;
use zab::{LinkId, Port};

use crate::runtime::bus::SequencerWaker;
use crate::runtime::sequencer_io::open_write::OpenWrite;
use crate::runtime::sequencer_io::peer_handshake::PeerStream;
use crate::runtime::sequencer_io::report_queues::ReportQueues;
use crate::runtime::sequencer_io::stage_metrics::Timings;

/// Senders wait when this many are unread.
const CONTROL_MAX: usize = 256;

type Query = Box<dyn FnOnce(&mut Sequencer) + Send>;

pub(super) enum Control {
    Accepted(Port, PeerStream),
    Dialled(LinkId, Option<PeerStream>),
    MembersSaved,
    Ask(Query),
    ReadTimings(Sender<Timings>),
    ReadOpenWrite(Sender<Option<OpenWrite>>),
    ResetTimings,
    Stop,
    Failed(anyhow::Error),
}

#[derive(Clone)]
pub(super) struct ControlSender {
    sender: Sender<Control>,
    waker: SequencerWaker,
}

impl ControlSender {
    pub fn new(waker: SequencerWaker) -> (Self, Receiver<Control>) {
        let (sender, control) = crossbeam_channel::bounded(CONTROL_MAX);
        (Self { sender, waker }, control)
    }

    /// A message to a sequencer that has stopped is dropped.
    pub fn send(&self, control: Control) {
        if self.sender.send(control).is_ok() {
            self.waker.wake();
        }
    }
}

/// Each call blocks only its caller. Answers are `None`, or empty, once the sequencer has stopped.
#[derive(Clone)]
pub struct Handle {
    pub(super) control: ControlSender,
    pub reports: ReportQueues,
}

impl Handle {
    fn ask<R: Send + 'static>(&self, query: impl FnOnce(&mut Sequencer) -> R + Send + 'static) -> Option<R> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        self.control.send(Control::Ask(Box::new(move |sequencer| _ = reply.send(query(sequencer)))));
        answer.recv().ok()
    }

    pub fn status(&self) -> Option<Status> {
        self.ask(|sequencer| sequencer.replica_mut().status())
    }

    pub fn deadlines(&self) -> Vec<Deadline> {
        self.ask(|sequencer| sequencer.replica_mut().deadlines()).unwrap_or_default()
    }

    pub fn storage_stats(&self) -> Option<storage::StorageStats> {
        self.ask(|sequencer| sequencer.store_mut().stats().clone())
    }

    /// With [`replica::Replica::confirmed_at`]. `None` unless this server is part of a quorum, or standalone.
    pub fn log_extent(&self) -> Option<(storage::LogExtent, Moment)> {
        let query = |sequencer: &mut Sequencer| {
            sequencer.replica_mut().confirmed_at().map(|at| (sequencer.store_mut().log_extent(), at))
        };
        self.ask(query).flatten()
    }

    pub fn timings(&self) -> Option<Timings> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        self.control.send(Control::ReadTimings(reply));
        answer.recv().ok()
    }

    pub fn oldest_open_write(&self) -> Option<OpenWrite> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        self.control.send(Control::ReadOpenWrite(reply));
        answer.recv().ok().flatten()
    }

    /// Returns the members that may answer, in `reports.answers`.
    pub fn ask_for_reports(&self, detail: ReportDetail) -> Vec<ServerId> {
        self.ask(move |sequencer| sequencer.replica_mut().ask_for_reports(detail)).unwrap_or_default()
    }

    pub fn send_report(&self, link: LinkId, report: Vec<u8>) {
        self.ask(move |sequencer| sequencer.replica_mut().send_report(link, &report));
    }

    pub fn reset_timings(&self) {
        self.control.send(Control::ResetTimings);
    }

    /// Returns the counts from before the snapshot.
    pub fn request_snapshot(&self) -> Option<storage::StorageStats> {
        self.ask(|sequencer| {
            let store = sequencer.store_mut();
            store.request_snapshot();
            store.stats().clone()
        })
    }

    pub fn request_manual_purge(&self, keep: usize) -> Result<(), &'static str> {
        self.ask(move |sequencer| sequencer.store_mut().request_manual_purge(keep))
            .unwrap_or(Err("this server is stopping"))
    }

    pub fn manual_purge(&self) -> Option<storage::ManualPurge> {
        self.ask(|sequencer| sequencer.store_mut().manual_purge().cloned()).flatten()
    }

    pub fn change_purging(&self, interval: Option<Duration>, snap_retain_count: usize, when_short: bool) {
        let interval = interval.map(|interval| Millis(interval.as_millis() as u64));
        self.ask(move |sequencer| sequencer.change_purging(interval, snap_retain_count, when_short));
    }

    /// Asks a leader to hand over, to `successor` or to any follower that has everything.
    pub fn hand_over(&self, successor: Option<ServerId>) -> Result<(), &'static str> {
        self.ask(move |sequencer| sequencer.replica_mut().hand_over(successor))
            .unwrap_or(Err("this server is stopping"))
    }

    /// See [`replica::Replica::prepare_swap_back`].
    pub fn prepare_swap_back(&self) -> Option<usize> {
        self.ask(|sequencer| sequencer.replica_mut().prepare_swap_back()).flatten()
    }

    /// See [`replica::Replica::finish_migration`].
    pub fn finish_migration(&self) -> Result<bool, &'static str> {
        self.ask(|sequencer| sequencer.replica_mut().finish_migration()).unwrap_or(Ok(false))
    }

    /// The sequencer finishes what is open, a leader hands over, and its thread ends.
    pub fn stop(&self) {
        self.control.send(Control::Stop);
    }
}

//! Carries members' reports, and requests for ours, from the sequencer to the admin threads.

use crossbeam_channel::{Receiver, Sender, bounded};
use proto::ServerId;
use proto::election::ReportDetail;
use zab::{LinkId, ReportEvent};

/// One for each member that an ensemble can have.
const QUEUED_MAX: usize = 1024;

#[derive(Clone)]
pub struct ReportQueues {
    pub asks: Receiver<(LinkId, ReportDetail)>,
    pub answers: Receiver<(ServerId, Vec<u8>)>,
}

pub(super) struct ReportSender {
    asks: Sender<(LinkId, ReportDetail)>,
    answers: Sender<(ServerId, Vec<u8>)>,
}

impl ReportSender {
    pub fn new() -> (Self, ReportQueues) {
        let (asks, answers) = (bounded(QUEUED_MAX), bounded(QUEUED_MAX));
        (Self { asks: asks.0, answers: answers.0 }, ReportQueues { asks: asks.1, answers: answers.1 })
    }

    /// What finds no room is dropped, and whoever still looks asks again.
    pub fn pass_on(&self, event: ReportEvent) {
        match event {
            ReportEvent::Asked { link, detail } => _ = self.asks.try_send((link, detail)),
            ReportEvent::Answered { from, report } => _ = self.answers.try_send((from, report)),
        }
    }
}

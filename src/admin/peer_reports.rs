//! Asks the other members for their reports, and waits for them. Callers that come together share one round.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use proto::ServerId;
use proto::election::ReportDetail;

use crate::runtime::sequencer_io::Handle;

/// A member that takes longer is not waited for again until it has answered.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// However many callers there are, the other members are asked no more often than this.
const ROUND_GAP: Duration = Duration::from_millis(250);
/// After so long without a round, a silent member may well be back, and is waited for again.
const FORGET_SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub(super) struct PeerAnswer {
    /// From an earlier round, if the member has not answered this one.
    pub report: Option<Arc<[u8]>>,
    pub unanswered_since: Option<Instant>,
}

#[derive(Default)]
struct Rounds {
    answers: BTreeMap<ServerId, PeerAnswer>,
    /// When the last round ended.
    last: Option<(Instant, ReportDetail)>,
}

#[derive(Default)]
pub(super) struct PeerReports(Mutex<Rounds>);

impl PeerReports {
    /// Members that are known to give no reports are left out.
    pub fn gather(&self, sequencer: &Handle, detail: ReportDetail) -> BTreeMap<ServerId, PeerAnswer> {
        let called_at = Instant::now();
        let mut rounds = self.0.lock().expect("a panic ends the process");
        if !rounds.last.is_some_and(|(ended_at, had)| had >= detail && called_at < ended_at + ROUND_GAP) {
            // Reports from the start of a long wait would contradict what is known at its end.
            if rounds.run(sequencer, detail) >= ANSWER_TIMEOUT {
                rounds.run(sequencer, detail);
            }
        }
        rounds.answers.clone()
    }
}

impl Rounds {
    /// Returns how long it waited.
    fn run(&mut self, sequencer: &Handle, detail: ReportDetail) -> Duration {
        let inbox = &sequencer.reports.answers;
        inbox.try_iter().for_each(|answer| self.on_answer(answer));
        let asked = sequencer.ask_for_reports(detail);
        let now = Instant::now();
        let is_continued = self.last.is_some_and(|(ended_at, _)| now < ended_at + FORGET_SILENCE);
        self.answers.retain(|id, _| asked.contains(id));
        for id in asked {
            let since = &mut self.answers.entry(id).or_default().unanswered_since;
            *since = since.filter(|_| is_continued).or(Some(now));
        }
        while let Some(asked_at) = self.answers.values().filter_map(|answer| answer.unanswered_since).max()
            && let Ok(answer) = inbox.recv_deadline(asked_at + ANSWER_TIMEOUT)
        {
            self.on_answer(answer);
        }
        self.last = Some((Instant::now(), detail));
        now.elapsed()
    }

    fn on_answer(&mut self, (from, report): (ServerId, Vec<u8>)) {
        self.answers.insert(from, PeerAnswer { report: Some(report.into()), unanswered_since: None });
    }
}

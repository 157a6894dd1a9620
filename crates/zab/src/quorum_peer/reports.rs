//! What a member does for an operator who looks at the whole ensemble.

use proto::election::{REPORT_BYTES_MAX, ReportDetail, ReportMessage};
use proto::txn::TxnHeader;
use proto::{Reader, ServerId, SessionId, Zxid};

use crate::election::contacts;
use crate::links::LinkId;
use crate::quorum_peer::QuorumPeer;

/// The oldest request is among the oldest proposals, if it is among them at all.
const PROPOSALS_SEARCHED: usize = 10_000;

impl QuorumPeer {
    /// Asks each other member for its report. Returns those that are not known to give none.
    pub fn ask_for_reports(&mut self, detail: ReportDetail) -> Vec<ServerId> {
        let peer = &mut self.state;
        for id in Vec::from_iter(peer.members.others()) {
            if self.election.contacts.ask(peer, id, detail) {
                self.election.send_vote(peer, id);
            }
        }
        let contacts = self.election.contacts.status(peer).into_iter();
        contacts.filter(|contact| contact.takes_reports != Some(false)).map(|contact| contact.id).collect()
    }

    /// Answers [`ReportEvent::Asked`](crate::ReportEvent::Asked).
    pub fn send_report(&mut self, link: LinkId, report: &[u8]) {
        if report.len() <= REPORT_BYTES_MAX {
            contacts::send(&mut self.state, link, ReportMessage::Answer(report));
        }
    }

    pub fn durable(&self) -> Zxid {
        self.state.history.durable()
    }

    /// Whether a txn after `applied` answers that request.
    pub fn is_proposed(&self, applied: Zxid, session: SessionId, cxid: i32) -> bool {
        let log = self.state.history.log();
        (log.position_after(applied)..log.end()).take(PROPOSALS_SEARCHED).any(|position| {
            TxnHeader::decode(&mut Reader::new(&log.at(position).txn))
                .is_ok_and(|header| (header.session, header.cxid) == (session, cxid))
        })
    }
}

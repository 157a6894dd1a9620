//! What a shard has for others, in order: submissions for the replica, and tasks for its driver.

use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ahash::AHashMap;
use bytes::Bytes;
use proto::{ErrorCode, OpCode, SessionId, Zxid};
use state::acl::Identities;
use state::messages::{ConnId, Request, Submission};

use crate::rules::Kick;
use crate::sasl::SaslExchange;

/// Work that needs another thread.
pub enum DriverTask {
    /// Answered by `Shard::on_word_chunk` and `Shard::end_word`.
    Word(FourLetterWord),
    /// A step that may block. Answered by `Shard::on_sasl_answer`.
    Sasl {
        conn: ConnId,
        exchange: Box<dyn SaslExchange>,
        token: Vec<u8>,
    },
    AuditWrite(AuditedWrite),
    /// The ephemerals that went with a session, a path to a line.
    AuditDeletedEphemerals {
        session: SessionId,
        paths: Vec<u8>,
    },
    /// Every shard reports on every kick.
    Kicked(KickedConnections),
}

/// The connections that one shard has closed for a kick.
pub struct KickedConnections {
    pub rule_path: String,
    /// The zxid that created the rule.
    pub created: Zxid,
    pub kick: Kick,
    /// The session is `NONE` for a connection that was in its handshake.
    pub connections: Vec<(SocketAddr, SessionId)>,
}

/// A connection began with four lower-case letters.
pub struct FourLetterWord {
    pub conn: ConnId,
    pub word: [u8; 4],
    /// What follows `stmk`.
    pub argument: Option<i64>,
    pub listener: usize,
}

pub struct AuditedWrite {
    pub session: SessionId,
    pub address: IpAddr,
    pub who: Arc<Identities>,
    pub opcode: OpCode,
    pub request: Bytes,
    /// `None` if the connection ended first, which does not keep the write from taking effect.
    pub reply: Option<(ErrorCode, Vec<u8>)>,
}

#[derive(Default)]
pub struct Outbox {
    submissions: Vec<Submission>,
    /// The sequencer has refused the submissions.
    is_congested: bool,
    /// Empty between calls of `interleave`.
    turns: AHashMap<ConnId, u32>,
    tasks: Vec<DriverTask>,
}

impl Outbox {
    #[inline]
    pub fn submit(&mut self, submission: Submission) {
        self.submissions.push(submission);
    }

    pub fn is_congested(&self) -> bool {
        self.is_congested
    }

    /// What `send` gives back is offered again, ahead of later submissions.
    pub fn send_submissions(&mut self, send: impl FnOnce(Vec<Submission>) -> Result<(), Vec<Submission>>) {
        if !self.submissions.is_empty() {
            self.interleave();
            let refused = send(mem::take(&mut self.submissions)).err();
            self.is_congested = refused.is_some();
            self.submissions = refused.unwrap_or_default();
        }
    }

    /// A write that follows a read begins a new segment, unless one has begun since its connection's last
    /// write. So with the connections taking turns, they share segments, and the tree is frozen less often.
    fn interleave(&mut self) {
        let requests = self.submissions.iter().map(|submission| match submission {
            Submission::Request(request) => Some(request),
            _ => None,
        });
        // Other submissions keep their places among the requests.
        let after_reads =
            requests.clone().try_fold(0, |count, it| Some(count + usize::from(it?.follows_read)));
        if after_reads.is_none_or(|count| count < 2) {
            return;
        }
        let turn_of = |request: &Request| {
            let turn =
                self.turns.entry(request.conn).and_modify(|turn| *turn += u32::from(request.follows_read));
            *turn.or_insert(0)
        };
        let turns = Vec::from_iter(requests.flatten().map(turn_of));
        self.turns.clear();
        let mut ordered = Vec::from_iter(turns.into_iter().zip(self.submissions.drain(..)));
        ordered.sort_by_key(|&(turn, _)| turn);
        self.submissions.extend(ordered.into_iter().map(|(_, submission)| submission));
    }

    pub fn ask_driver(&mut self, task: DriverTask) {
        self.tasks.push(task);
    }

    #[inline]
    pub fn take_tasks(&mut self) -> Vec<DriverTask> {
        mem::take(&mut self.tasks)
    }
}

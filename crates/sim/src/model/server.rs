//! One machine: its disk, and the process that may run on it.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;

use bytes::Bytes;
use proto::Zxid;
use proto::membership::{Membership, PeerAddress};
use proto::time::Moment;
use replica::status::Status;
use sequencer::Sequencer;
use shard::Shard;
use state::messages::{Batch, ConnId, ServingState, Submission};
use state::tree::TreeView;
use storage::{Job, JobDone, Lane, LogWrite, SimDisk};
use zab::{LinkId, Port, SaveMembers};

use crate::checker::EventSum;
use crate::event_queue::Micros;
use crate::ids::{ServerIndex, SimSocket, id_of};
use crate::layout::{Layout, QUORUM_PORT, SHARDS, member_line};

pub enum Input {
    Accepted(SimSocket, Port),
    Connected(SimSocket),
    Received(SimSocket, Vec<u8>),
    Sent(SimSocket, usize),
    Closed(SimSocket),
    Written(LogWrite, io::Result<usize>),
    JobDone(JobDone),
    MembersSaved,
    Stop,
    HandOver(Option<ServerIndex>),
    SwapBack,
}
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    Kill,
    PowerCut,
}

pub struct Server {
    pub disk: SimDisk,
    /// The dynamic config file, and its `.next`.
    pub members: Membership,
    pub next_members: Option<Membership>,
    pub process: Option<Box<Process>>,
    pub published: Published,
    pub inbox: VecDeque<Input>,
    pub listens: Option<PeerAddress>,
    pub has_power: bool,
    pub paused_until: Micros,
    pub stalled_until: Micros,
    /// Only the dynamic config files are not being written.
    pub are_saves_stalled: bool,
    /// Whether its files have ever been damaged or replaced on purpose.
    pub was_damaged: bool,
    /// Whether it has ever served. Until then it may be taken for a wiped one.
    pub has_served: bool,
    /// Its files are a restored backup, which only an operator can make it give up.
    pub holds_backup: bool,
    /// The txns that its log has been reported to hold.
    pub logged: Vec<Bytes>,
    /// The process dies after so many more effects.
    pub crash_after_effects: Option<(u32, Crash)>,
    /// Set while the disk may fail: how the process then dies.
    pub disk_fault: Option<Crash>,
    /// How many asks for a report, and answers, Zab has passed on to its driver.
    pub report_events: usize,
    pub starts: u32,
    pub wake_at: Micros,
}

pub struct Process {
    pub sequencer: Sequencer,
    pub io: ProcessIo,
    pub shards: Vec<ShardThread>,
    /// When the sequencer last took a turn.
    pub alive_at: Moment,
}

#[derive(Default)]
pub struct ProcessIo {
    pub sockets: BTreeMap<LinkId, SimSocket>,
    /// By shard.
    pub submissions: [VecDeque<Vec<Submission>>; SHARDS],
    pub write: Option<LogWrite>,
    pub jobs: [Option<Job>; Lane::ALL.len()],
    pub member_saves: VecDeque<SaveMembers>,
    /// The end of the log, and what it was at each command that awaits `Done`.
    pub log_end: Zxid,
    pub awaited: VecDeque<Zxid>,
    pub unlogged: VecDeque<(Zxid, Bytes)>,
}

pub struct ShardThread {
    pub shard: Shard,
    /// Published, and not yet taken.
    pub batches: Vec<Rc<Batch>>,
    pub sockets: BTreeMap<ConnId, ClientSocket>,
    pub wake_at: Micros,
}

/// A shard's end of a client's connection.
#[derive(Default)]
pub struct ClientSocket {
    pub unread: Vec<u8>,
    /// The client has closed its end.
    pub has_fin: bool,
    /// It is on its way from another shard.
    pub is_expected: bool,
}

impl ShardThread {
    pub fn catch_up(&mut self, now: Moment) {
        self.shard.apply(self.batches.iter().map(|batch| &**batch), now);
        self.batches.clear();
    }
}

/// What a server's commit stream has shown so far.
pub struct Published {
    pub serving: ServingState,
    /// The last view that was published as committed.
    pub view: Option<TreeView>,
    /// The last txn of that view.
    pub zxid: Zxid,
    /// The events that led to `view`, and those that were published, if a watcher can exist.
    pub events_due: EventSum,
    pub events_told: Option<EventSum>,
}

impl Default for Published {
    fn default() -> Self {
        Self {
            serving: ServingState::Down,
            view: None,
            zxid: Zxid::NONE,
            events_due: EventSum::default(),
            events_told: None,
        }
    }
}

impl Published {
    pub fn is_serving(&self) -> bool {
        self.serving == ServingState::Serving
    }
}

impl Server {
    pub fn new(layout: &Layout, node: ServerIndex, seed: u64) -> Self {
        Self {
            disk: SimDisk::new(seed),
            members: with_own_line(layout.members(), node),
            next_members: None,
            process: None,
            published: Published::default(),
            inbox: VecDeque::new(),
            listens: None,
            has_power: true,
            paused_until: 0,
            stalled_until: 0,
            are_saves_stalled: false,
            was_damaged: false,
            has_served: false,
            holds_backup: false,
            logged: Vec::new(),
            crash_after_effects: None,
            disk_fault: None,
            report_events: 0,
            starts: 0,
            wake_at: Micros::MAX,
        }
    }

    pub fn status(&self) -> Option<Status> {
        self.process.as_ref().map(|process| process.sequencer.replica().status())
    }

    pub fn save(&mut self, save: SaveMembers) {
        match save {
            SaveMembers::Proposed(members) => self.next_members = Some(members),
            SaveMembers::Committed(members) => {
                self.next_members.take_if(|next| next.version <= members.version);
                self.members = members;
            }
        }
    }
}

/// A server starts only if its configuration names it, so the operator adds one that is no member.
pub fn with_own_line(members: Membership, node: ServerIndex) -> Membership {
    if members.member(id_of(node)).is_some() {
        return members;
    }
    Membership::parse(&format!("{members}\n{}", member_line(node, QUORUM_PORT, false))).unwrap()
}

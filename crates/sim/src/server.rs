//! One machine, and the loop that feeds its replica and carries out the effects.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use bytes::Bytes;
use proto::Zxid;
use proto::membership::{Membership, PeerAddress};
use replica::status::Status;
use replica::{Effects, LinkEvent, Replica};
use state::messages::Submission;
use storage::{self, Job, JobDone, Lane, LogWrite, SimDisk, StorageError, Store};
use zab::storage_commands::{Command, Completion};
use zab::{LinkId, NetCommand, Port, SaveMembers};

use super::layout::{Layout, QUORUM_PORT, member_line};
use super::net::Socket;
use super::shard::Shard;
use super::{Node, Sim, id_of};
use crate::event_queue::{Event, MS, Micros};

const DISK_LATENCY: Micros = 800;
/// For one slice of a large txn.
const SLICE_TIME: Micros = 3000;
const WAKE_LATENCY: Micros = 200;

pub enum Input {
    Submitted(Submission),
    Accepted(Socket, Port),
    Connected(Socket),
    Received(Socket, Vec<u8>),
    Sent(Socket, usize),
    Closed(Socket),
    Written(LogWrite, io::Result<usize>),
    JobDone(JobDone),
    MembersSaved,
    Stop,
    HandOver(Option<Node>),
    SwapBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskTask {
    Write,
    Job(usize),
    SaveMembers,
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
    pub shard: Shard,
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
    pub starts: u32,
    wake_at: Micros,
}

pub struct Process {
    pub replica: Replica,
    pub store: Store,
    sockets: BTreeMap<LinkId, Socket>,
    write: Option<LogWrite>,
    jobs: [Option<Job>; Lane::ALL.len()],
    member_saves: VecDeque<SaveMembers>,
    /// The end of the log, and what it was at each command that awaits `Done`.
    log_end: Zxid,
    awaited: VecDeque<Zxid>,
    unlogged: VecDeque<(Zxid, Bytes)>,
}

impl Server {
    pub fn new(layout: &Layout, node: Node, seed: u64) -> Self {
        Self {
            disk: SimDisk::new(seed),
            members: with_own_line(layout.members(), node),
            next_members: None,
            process: None,
            shard: Shard::default(),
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
            starts: 0,
            wake_at: Micros::MAX,
        }
    }

    pub fn status(&self) -> Option<Status> {
        self.process.as_ref().map(|process| process.replica.status())
    }

    fn save(&mut self, save: SaveMembers) {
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
fn with_own_line(members: Membership, node: Node) -> Membership {
    if members.member(id_of(node)).is_some() {
        return members;
    }
    Membership::parse(&format!("{members}\n{}", member_line(node, QUORUM_PORT, false))).unwrap()
}

impl Sim {
    pub fn process(&mut self, node: Node) -> &mut Process {
        self.servers[node].process.as_mut().expect("the server runs")
    }

    pub fn is_running(&self, node: Node) -> bool {
        self.servers[node].process.is_some()
    }

    pub fn start(&mut self, node: Node) {
        if self.is_running(node) {
            return;
        }
        let _span = tracing::info_span!("server", id = id_of(node).0).entered();
        if !std::mem::replace(&mut self.servers[node].has_power, true) {
            self.retransmit();
        }
        let (server, time) = (&mut self.servers[node], self.events.time());
        let (store, recovered) =
            match storage::open(server.disk.shared(), self.layout.storage(self.random.u64(..))) {
                Ok(opened) => opened,
                Err(error) => return self.on_disk_error(node, &error),
            };
        let is_whole = recovered.digest_mismatches == 0 && recovered.loss.is_none();
        assert!(
            is_whole || server.was_damaged || !server.has_served,
            "server {} has lost its own data",
            id_of(node)
        );
        let log_end =
            if server.holds_backup { Zxid::ZERO } else { self.checker.last_txn_at(recovered.tree.zxid()) };
        self.checker.on_durable(node, log_end);
        let members = with_own_line(server.members.clone(), node);
        server.listens = members.member(id_of(node)).map(|own| own.addresses[0].clone());
        let settings = self.layout.replica(node, &members, &server.next_members, self.random.u64(..));
        server.process = Some(Box::new(Process {
            replica: Replica::new(settings, recovered, time),
            store,
            sockets: BTreeMap::new(),
            write: None,
            jobs: Default::default(),
            member_saves: VecDeque::new(),
            log_end,
            awaited: VecDeque::new(),
            unlogged: VecDeque::new(),
        }));
        server.shard = Shard::new(time.now);
        server.starts += 1;
        self.turn(node);
    }

    /// What the disk was doing is left at any point.
    pub fn kill(&mut self, node: Node, crash: Crash) {
        tracing::info!("server {} ends by {crash:?}", id_of(node));
        let server = &mut self.servers[node];
        if let Some(mut process) = server.process.take() {
            if server.stalled_until <= self.events.now {
                server.disk.crash_after(self.random.u64(..6));
                drop(process.write.take().filter(|_| self.random.bool()).map(|write| write.perform()));
                process.jobs.into_iter().flatten().for_each(|job| drop(job.run()));
                process
                    .member_saves
                    .pop_front_if(|_| !server.are_saves_stalled && self.random.bool())
                    .into_iter()
                    .for_each(|save| server.save(save));
            }
            server.inbox.clear();
        }
        (server.listens, server.crash_after_effects, server.paused_until, server.wake_at) =
            (None, None, 0, Micros::MAX);
        match crash {
            Crash::Kill => server.disk.restart(),
            Crash::PowerCut => server.disk.power_cut(),
        }
        server.has_power &= crash == Crash::Kill;
        for socket in self.net.open_sockets(node) {
            self.abandon(socket, crash == Crash::Kill);
        }
        self.close_shard(node);
        if self.restarts {
            let longest = [2 * MS, 50 * MS, 600 * MS, 2000 * MS][self.random.usize(..4)];
            self.events.after(self.random.u64(..longest), Event::Start(node));
        }
    }

    fn on_disk_error(&mut self, node: Node, error: &StorageError) {
        let is_injected = matches!(error, StorageError::Io { .. });
        let crash = self.servers[node].disk_fault.filter(|_| is_injected);
        tracing::info!("{error}");
        self.kill(node, crash.unwrap_or_else(|| panic!("server {}: {error}", id_of(node))));
    }

    /// The server takes it up soon, perhaps together with more.
    pub fn post(&mut self, node: Node, input: Input) {
        self.servers[node].inbox.push_back(input);
        let delay = self.delay(WAKE_LATENCY);
        self.wake_by(node, self.events.now + delay);
    }

    pub fn wake_by(&mut self, node: Node, time: Micros) {
        let server = &mut self.servers[node];
        let time = time.max(server.paused_until);
        if time < server.wake_at && server.process.is_some() {
            server.wake_at = time;
            self.events.at(time, Event::Wake(node));
        }
    }

    pub fn on_wake(&mut self, node: Node) {
        let server = &mut self.servers[node];
        if server.wake_at != self.events.now {
            return;
        }
        server.wake_at = Micros::MAX;
        if server.paused_until > self.events.now {
            return self.wake_by(node, 0);
        }
        let _span = tracing::info_span!("server", id = id_of(node).0).entered();
        self.turn(node);
    }

    fn turn(&mut self, node: Node) {
        let time = self.events.time();
        self.process(node).replica.set_time(time);
        self.report_activity(node);
        while let Some(input) = self.servers[node].inbox.pop_front() {
            if let Err(error) = self.feed(node, input) {
                return self.on_disk_error(node, &error);
            }
        }
        let mut effects = Effects::default();
        let replica = &mut self.process(node).replica;
        replica.poll(&mut effects);
        let (deadline, has_work) = (replica.deadline(), replica.has_work());
        assert!(deadline > time.now, "server {} would spin: {:?}", id_of(node), replica.status());
        if let Err(crash) = self.carry_out(node, effects) {
            return self.kill(node, crash);
        }
        let Process { replica, store, .. } = self.process(node);
        if replica.has_stopped() && store.close() {
            self.net.open_sockets(node).into_iter().for_each(|socket| self.close(socket));
            return self.kill(node, Crash::Kill);
        }
        let record_at = store.record_progress(time.now);
        self.drain_store(node);
        let due = deadline.min(record_at).min(self.servers[node].shard.report_due()).0 * MS;
        self.wake_by(node, if has_work { due.min(self.events.now + SLICE_TIME) } else { due });
    }

    fn feed(&mut self, node: Node, input: Input) -> Result<(), StorageError> {
        let process = self.servers[node].process.as_mut().expect("the server runs");
        let mut on_link = |socket, event| {
            if let Some(link) = self.net.end(socket).link {
                process.replica.on_link(link, event);
            }
        };
        match input {
            Input::Connected(socket) => on_link(socket, LinkEvent::Connected),
            Input::Received(socket, ref bytes) => on_link(socket, LinkEvent::Received(bytes)),
            Input::Sent(socket, len) => on_link(socket, LinkEvent::Sent(len)),
            Input::Closed(socket) => on_link(socket, LinkEvent::Closed),
            Input::Accepted(socket, port) => match process.replica.on_accepted(port) {
                Some(link) => self.name_socket(node, link, socket),
                None => self.close(socket),
            },
            Input::Submitted(submission) => process.replica.submit(submission),
            Input::Written(write, result) => process.store.on_written(write, result)?,
            Input::JobDone(done) => process.store.on_job_done(done)?,
            Input::MembersSaved => process.replica.on_members_saved(),
            Input::SwapBack => drop(process.replica.prepare_swap_back()),
            Input::Stop => process.replica.stop(),
            Input::HandOver(successor) => drop(process.replica.hand_over(successor.map(id_of))),
        }
        let Server { process, logged, .. } = &mut self.servers[node];
        let process = process.as_mut().expect("the server runs");
        while let Some(completion) = process.store.next_completion() {
            let durable = match &completion {
                &Completion::Logged(zxid) => {
                    let is_logged = |(first, _): &mut (Zxid, Bytes)| *first <= zxid;
                    logged.extend(
                        std::iter::from_fn(|| process.unlogged.pop_front_if(is_logged)).map(|(_, txn)| txn),
                    );
                    zxid
                }
                Completion::Done => process.awaited.pop_front().expect("a command awaits it"),
                Completion::Reloaded(recovered) => {
                    process.log_end = self.checker.last_txn_at(recovered.tree.zxid());
                    process.log_end
                }
                Completion::Read(..) | Completion::PasswordsSaved => Zxid::ZERO,
            };
            self.checker.on_durable(node, durable);
            process.replica.on_stored(completion);
        }
        Ok(())
    }

    fn name_socket(&mut self, node: Node, link: LinkId, socket: Socket) {
        self.net.end(socket).link = Some(link);
        self.process(node).sockets.insert(link, socket);
    }

    fn carry_out(&mut self, node: Node, effects: Effects) -> Result<(), Crash> {
        effects.storage.into_iter().for_each(|command| self.give_to_store(node, command));
        for save in effects.member_saves {
            self.process(node).member_saves.push_back(save);
            self.plan_disk(node, DiskTask::SaveMembers);
        }
        // Clients may hear of a commit before the other servers do, or after.
        let (mut batches, mut net) = (effects.batches.into_iter(), effects.net.into_iter());
        while batches.len() + net.len() > 0 {
            self.count_towards_crash(node)?;
            if self.random.usize(..batches.len() + net.len()) < batches.len() {
                batches.next().into_iter().for_each(|batch| self.on_batch(node, &batch));
            } else {
                net.next().into_iter().for_each(|command| self.give_to_net(node, command));
            }
        }
        Ok(())
    }

    fn count_towards_crash(&mut self, node: Node) -> Result<(), Crash> {
        let Some((left, crash)) = &mut self.servers[node].crash_after_effects else { return Ok(()) };
        *left = left.checked_sub(1).ok_or(*crash)?;
        Ok(())
    }

    fn give_to_store(&mut self, node: Node, command: Command) {
        let server = &mut self.servers[node];
        let process = server.process.as_mut().expect("the server runs");
        process.log_end = match &command {
            Command::Append { zxid, txn } => {
                self.checker.on_append((node, server.starts), process.log_end, *zxid, txn);
                process.unlogged.push_back((*zxid, txn.clone()));
                *zxid
            }
            Command::Truncate { keep } => self.checker.cut_back(process.log_end, *keep),
            Command::InstallSnapshot(view) | Command::ReplaceHistory(view) => {
                self.checker.last_txn_at(view.zxid())
            }
            Command::SetCurrentEpoch(epoch, _) => {
                self.checker.on_epoch_entered(*epoch, process.log_end);
                process.log_end
            }
            _ => process.log_end,
        };
        use Command::{Append, Committed, ReadLog, Reload, SavePasswords};
        if !matches!(command, Append { .. } | Committed(_) | Reload | ReadLog(_) | SavePasswords(_)) {
            process.awaited.push_back(process.log_end);
        }
        process.store.submit(command);
    }

    fn give_to_net(&mut self, node: Node, command: NetCommand) {
        match command {
            NetCommand::Dial { link, addresses, greeting } => match addresses.first() {
                Some(address) => {
                    let socket = self.dial(node, address);
                    self.net.end(socket).greeting_left = greeting.len();
                    self.transmit(socket, &greeting);
                    self.name_socket(node, link, socket);
                }
                None => panic!("server {} dials nobody", id_of(node)),
            },
            NetCommand::Send { link, bytes } => {
                let socket = self.process(node).sockets[&link];
                if !self.net.end(socket).is_closed {
                    self.transmit(socket, &bytes);
                }
            }
            NetCommand::Close { link } => {
                let socket = self.process(node).sockets.remove(&link).expect("a link is closed once");
                if !self.net.end(socket).is_closed {
                    self.close(socket);
                }
            }
            NetCommand::Rebind(own) => self.servers[node].listens = Some(own.addresses[0].clone()),
        }
    }

    fn drain_store(&mut self, node: Node) {
        if let Some(write) = self.process(node).store.next_write() {
            self.process(node).write = Some(write);
            self.plan_disk(node, DiskTask::Write);
        }
        while let Some(job) = self.process(node).store.next_job() {
            let lane = job.lane() as usize;
            self.process(node).jobs[lane] = Some(job);
            self.plan_disk(node, DiskTask::Job(lane));
        }
    }

    fn plan_disk(&mut self, node: Node, task: DiskTask) {
        let delay = self.delay(DISK_LATENCY);
        self.events.after(delay, Event::Disk(node, self.servers[node].starts, task));
    }

    pub fn on_disk(&mut self, node: Node, life: u32, task: DiskTask) {
        let server = &mut self.servers[node];
        let Some(process) = server.process.as_mut().filter(|_| server.starts == life) else { return };
        if server.stalled_until > self.events.now || server.are_saves_stalled && task == DiskTask::SaveMembers
        {
            return self.events.after(20 * MS, Event::Disk(node, life, task));
        }
        let input = match task {
            DiskTask::Write => {
                let write = process.write.take().expect("a write is in flight");
                let result = write.perform();
                Input::Written(write, result)
            }
            DiskTask::Job(lane) => Input::JobDone(process.jobs[lane].take().expect("a job is out").run()),
            DiskTask::SaveMembers => {
                let save = process.member_saves.pop_front().expect("a save is out");
                server.save(save);
                Input::MembersSaved
            }
        };
        match self.count_towards_crash(node) {
            Ok(()) => self.post(node, input),
            Err(crash) => self.kill(node, crash),
        }
    }
}

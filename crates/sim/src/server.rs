//! Starting, waking and ending a server's process, and its disk's work.

use std::collections::BTreeMap;

use proto::Zxid;
use replica::Replica;
use sequencer::Sequencer;
use shard::Shard;
use storage::{self, StorageError};

use crate::event_queue::{DiskTask, Event, MS, Micros};
use crate::ids::{ServerIndex, id_of};
use crate::layout::{SHARDS, shard_config};
use crate::model::server::{Crash, Input, Process, ProcessIo, Published, ShardThread, with_own_line};
use crate::sim::Sim;

const DISK_LATENCY: Micros = 800;

pub const WAKE_LATENCY: Micros = 200;

impl Sim {
    pub fn process(&mut self, node: ServerIndex) -> &mut Process {
        self.servers[node].process.as_mut().expect("the server runs")
    }

    pub fn is_running(&self, node: ServerIndex) -> bool {
        self.servers[node].process.is_some()
    }

    pub fn start(&mut self, node: ServerIndex) {
        if self.is_running(node) {
            return;
        }
        let _span = tracing::info_span!("server", id = id_of(node).0).entered();
        if !std::mem::replace(&mut self.servers[node].has_power, true) {
            self.retransmit();
        }
        let server = &mut self.servers[node];
        let time = self.events.time();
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
        let log_end = if server.holds_backup && !recovered.tree.zxid().is_txn() {
            Zxid::ZERO
        } else {
            self.checker.last_txn_at(recovered.tree.zxid())
        };
        self.checker.on_durable(node, log_end);
        let members = with_own_line(server.members.clone(), node);
        server.listens = members.member(id_of(node)).map(|own| own.addresses[0].clone());
        let settings = self.layout.replica(node, &members, &server.next_members, self.random.u64(..));
        let new_shard = |index| ShardThread {
            shard: Shard::new(index as u16, SHARDS, shard_config(&self.layout), time.now),
            batches: Vec::new(),
            sockets: BTreeMap::new(),
            wake_at: Micros::MAX,
        };
        server.process = Some(Box::new(Process {
            sequencer: Sequencer::new(Replica::new(settings, recovered, time), store, None, time.now),
            io: ProcessIo { log_end, ..ProcessIo::default() },
            shards: (0..SHARDS).map(new_shard).collect(),
            alive_at: time.now,
        }));
        server.published = Published::default();
        server.starts += 1;
        (0..SHARDS).for_each(|index| self.wake_shard_soon(node, index));
        self.turn(node);
    }

    /// What the disk was doing is left at any point.
    pub fn kill(&mut self, node: ServerIndex, crash: Crash) {
        tracing::info!("server {} ends by {crash:?}", id_of(node));
        let server = &mut self.servers[node];
        if let Some(mut process) = server.process.take() {
            if server.stalled_until <= self.events.now {
                server.disk.crash_after(self.random.u64(..6));
                drop(process.io.write.take().filter(|_| self.random.bool()).map(|write| write.perform()));
                process.io.jobs.into_iter().flatten().for_each(|job| drop(job.run()));
                process
                    .io
                    .member_saves
                    .pop_front_if(|_| !server.are_saves_stalled && self.random.bool())
                    .into_iter()
                    .for_each(|save| server.save(save));
            }
            server.inbox.clear();
        }
        server.listens = None;
        server.crash_after_effects = None;
        server.paused_until = 0;
        server.wake_at = Micros::MAX;
        match crash {
            Crash::Kill => server.disk.restart(),
            Crash::PowerCut => server.disk.power_cut(),
        }
        server.has_power &= crash == Crash::Kill;
        for socket in self.net.open_sockets(node) {
            self.abandon(socket, crash == Crash::Kill);
        }
        self.on_process_ended(node);
        if self.restarts {
            let longest = [2 * MS, 50 * MS, 600 * MS, 2000 * MS][self.random.usize(..4)];
            self.events.after(self.random.u64(..longest), Event::Start(node));
        }
    }

    pub fn on_disk_error(&mut self, node: ServerIndex, error: &StorageError) {
        let is_injected = matches!(error, StorageError::Io { .. });
        let crash = self.servers[node].disk_fault.filter(|_| is_injected);
        tracing::info!("{error}");
        self.kill(node, crash.unwrap_or_else(|| panic!("server {}: {error}", id_of(node))));
    }

    /// The server takes it up soon, perhaps together with more.
    pub fn post(&mut self, node: ServerIndex, input: Input) {
        self.servers[node].inbox.push_back(input);
        self.wake_soon(node);
    }

    pub fn wake_soon(&mut self, node: ServerIndex) {
        let delay = self.delay(WAKE_LATENCY);
        self.wake_by(node, self.events.now + delay);
    }

    pub fn wake_by(&mut self, node: ServerIndex, time: Micros) {
        let server = &mut self.servers[node];
        let time = time.max(server.paused_until);
        if time < server.wake_at && server.process.is_some() {
            server.wake_at = time;
            self.events.at(time, Event::Wake(node));
        }
    }

    pub fn on_wake(&mut self, node: ServerIndex) {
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

    pub fn count_towards_crash(&mut self, node: ServerIndex) -> Result<(), Crash> {
        let Some((left, crash)) = &mut self.servers[node].crash_after_effects else { return Ok(()) };
        *left = left.checked_sub(1).ok_or(*crash)?;
        Ok(())
    }

    pub fn plan_disk(&mut self, node: ServerIndex, task: DiskTask) {
        let delay = self.delay(DISK_LATENCY);
        self.events.after(delay, Event::Disk(node, self.servers[node].starts, task));
    }

    pub fn on_disk(&mut self, node: ServerIndex, life: u32, task: DiskTask) {
        let server = &mut self.servers[node];
        let Some(process) = server.process.as_mut().filter(|_| server.starts == life) else { return };
        if server.stalled_until > self.events.now || server.are_saves_stalled && task == DiskTask::SaveMembers
        {
            return self.events.after(20 * MS, Event::Disk(node, life, task));
        }
        let input = match task {
            DiskTask::Write => {
                let write = process.io.write.take().expect("a write is in flight");
                let result = write.perform();
                Input::Written(write, result)
            }
            DiskTask::Job(lane) => Input::JobDone(process.io.jobs[lane].take().expect("a job is out").run()),
            DiskTask::SaveMembers => {
                let save = process.io.member_saves.pop_front().expect("a save is out");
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

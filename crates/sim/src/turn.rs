//! A turn of the real sequencer, with the simulator as its I/O.

use proto::Zxid;
use replica::{Effects, LinkEvent, Replica};
use sequencer::{Sequencer, SequencerIo};
use state::messages::{Batch, Submission};
use storage::{Job, LogWrite, StorageError};
use zab::storage_commands::{Command, Completion};
use zab::{NetCommand, SaveMembers};

use crate::checker::Author;
use crate::event_queue::{DiskTask, MS, Micros};
use crate::ids::{ServerIndex, SimSocket, id_of};
use crate::model::server::{Crash, Input, Process, ProcessIo};
use crate::sim::Sim;

/// For one slice of a large txn.
const SLICE_TIME: Micros = 3000;

struct TurnIo<'a> {
    sim: &'a mut Sim,
    node: ServerIndex,
    process: &'a mut ProcessIo,
    control: Vec<Input>,
    /// These leave after the turn, so that the process can end between any two.
    batches: Vec<Batch>,
    net: Vec<NetCommand>,
}

impl Sim {
    pub fn turn(&mut self, node: ServerIndex) {
        let time = self.events.time();
        let mut process = self.servers[node].process.take().expect("the server runs");
        process.alive_at = time.now;
        let mut io = TurnIo {
            sim: self,
            node,
            process: &mut process.io,
            control: Vec::new(),
            batches: Vec::new(),
            net: Vec::new(),
        };
        let outcome = process.sequencer.turn(time, &mut io);
        let has_work = outcome.is_ok() && process.sequencer.has_work(&mut io);
        let TurnIo { batches, net, .. } = io;
        self.servers[node].process = Some(process);
        if let Err(error) = outcome {
            return self.on_disk_error(node, &error);
        }
        if let Err(crash) = self.send_effects(node, batches, net) {
            return self.kill(node, crash);
        }
        let Process { sequencer, io, .. } = self.process(node);
        if sequencer.has_stopped() || sequencer.is_stop_overdue() {
            self.net.open_sockets(node).into_iter().for_each(|socket| self.close(socket));
            return self.kill(node, Crash::Kill);
        }
        let deadline = sequencer.deadline();
        assert!(deadline > time.now, "server {} would spin: {:?}", id_of(node), sequencer.replica().status());
        if io.submissions.iter().any(|groups| !groups.is_empty()) {
            self.wake_soon(node);
        }
        let due = deadline.0.saturating_mul(MS);
        self.wake_by(node, if has_work { due.min(self.events.now + SLICE_TIME) } else { due });
    }

    fn send_effects(
        &mut self,
        node: ServerIndex,
        batches: Vec<Batch>,
        net: Vec<NetCommand>,
    ) -> Result<(), Crash> {
        // Clients may hear of a commit before the other servers do, or after.
        let mut batches = batches.into_iter();
        let mut net = net.into_iter();
        while batches.len() + net.len() > 0 {
            self.count_towards_crash(node)?;
            if self.random.usize(..batches.len() + net.len()) < batches.len() {
                batches.next().into_iter().for_each(|batch| self.publish(node, batch));
            } else {
                net.next().into_iter().for_each(|command| self.give_to_net(node, command));
            }
        }
        Ok(())
    }

    fn give_to_net(&mut self, node: ServerIndex, command: NetCommand) {
        match command {
            NetCommand::Dial { link, addresses, greeting } => match addresses.first() {
                Some(address) => {
                    let socket = self.dial(node, address);
                    self.net.end(socket).greeting_left = greeting.len();
                    self.transmit(socket, &greeting);
                    self.net.end(socket).link = Some(link);
                    self.process(node).io.sockets.insert(link, socket);
                }
                None => panic!("server {} dials nobody", id_of(node)),
            },
            NetCommand::Send { link, bytes } => {
                let socket = self.process(node).io.sockets[&link];
                if !self.net.end(socket).is_closed {
                    self.transmit(socket, &bytes);
                }
            }
            NetCommand::Close { link } => {
                let socket = self.process(node).io.sockets.remove(&link).expect("a link is closed once");
                if !self.net.end(socket).is_closed {
                    self.close(socket);
                }
            }
            NetCommand::Rebind(own) => self.servers[node].listens = Some(own.addresses[0].clone()),
            NetCommand::PassOn(_) => self.servers[node].report_events += 1,
        }
    }
}

impl TurnIo<'_> {
    fn on_link(&mut self, sequencer: &mut Sequencer, socket: SimSocket, event: LinkEvent<'_>) {
        if let Some(link) = self.sim.net.end(socket).link {
            sequencer.replica_mut().on_link(link, event);
        }
    }

    /// Tells the checker what a command does to the log.
    fn follow_command(&mut self, command: &Command) {
        let checker = &mut self.sim.checker;
        let log_end = self.process.log_end;
        self.process.log_end = match command {
            Command::Append { zxid, txn } => {
                checker.on_append(
                    Author { node: self.node, start: self.sim.servers[self.node].starts },
                    log_end,
                    *zxid,
                    txn,
                );
                self.process.unlogged.push_back((*zxid, txn.clone()));
                *zxid
            }
            Command::Truncate { keep } => checker.cut_back(log_end, *keep),
            Command::InstallSnapshot(view) | Command::ReplaceHistory(view) => {
                checker.last_txn_at(view.zxid())
            }
            Command::SetCurrentEpoch(epoch, _) => {
                checker.on_epoch_entered(*epoch, log_end);
                log_end
            }
            _ => log_end,
        };
        if !matches!(
            command,
            Command::Append { .. }
                | Command::Committed(_)
                | Command::Reload
                | Command::ReadLog(_)
                | Command::SavePasswords(_)
                | Command::SaveWayBack(_)
        ) {
            self.process.awaited.push_back(self.process.log_end);
        }
    }
}

impl SequencerIo for TurnIo<'_> {
    type Error = StorageError;

    fn deliver_completions(&mut self, sequencer: &mut Sequencer) -> Result<(), StorageError> {
        while let Some(input) = self.sim.servers[self.node].inbox.pop_front() {
            match input {
                Input::Accepted(socket, port) => match sequencer.replica_mut().on_accepted(port) {
                    Some(link) => {
                        self.sim.net.end(socket).link = Some(link);
                        self.process.sockets.insert(link, socket);
                    }
                    None => self.sim.close(socket),
                },
                Input::Connected(socket) => self.on_link(sequencer, socket, LinkEvent::Connected),
                Input::Received(socket, bytes) => {
                    self.on_link(sequencer, socket, LinkEvent::Received(&bytes))
                }
                Input::Sent(socket, len) => self.on_link(sequencer, socket, LinkEvent::Sent(len)),
                Input::Closed(socket) => self.on_link(sequencer, socket, LinkEvent::Closed),
                Input::Written(write, result) => sequencer.store_mut().on_written(write, result)?,
                Input::JobDone(done) => sequencer.store_mut().on_job_done(done)?,
                Input::MembersSaved | Input::Stop | Input::HandOver(_) | Input::SwapBack => {
                    self.control.push(input)
                }
            }
        }
        Ok(())
    }

    fn deliver_control(&mut self, sequencer: &mut Sequencer) -> Result<(), StorageError> {
        for input in self.control.drain(..) {
            match input {
                Input::MembersSaved => sequencer.replica_mut().on_members_saved(),
                Input::Stop => sequencer.stop(),
                Input::HandOver(successor) => drop(sequencer.replica_mut().hand_over(successor.map(id_of))),
                Input::SwapBack => drop(sequencer.replica_mut().prepare_swap_back()),
                _ => unreachable!("the rest are completions"),
            }
        }
        Ok(())
    }

    fn next_submissions(&mut self) -> Option<Vec<Submission>> {
        let waiting = Vec::from_iter(self.process.submissions.iter_mut().filter(|groups| !groups.is_empty()));
        self.sim.random.choice(waiting)?.pop_front()
    }

    fn publish(&mut self, batch: Batch) {
        self.batches.push(batch);
    }

    fn carry_out(&mut self, command: NetCommand) -> Result<(), StorageError> {
        self.net.push(command);
        Ok(())
    }

    fn save_members(&mut self, save: SaveMembers) {
        self.process.member_saves.push_back(save);
        self.sim.plan_disk(self.node, DiskTask::SaveMembers);
    }

    fn write_log(&mut self, write: LogWrite, _: u64) -> Result<(), StorageError> {
        self.process.write = Some(write);
        self.sim.plan_disk(self.node, DiskTask::Write);
        Ok(())
    }

    fn run_job(&mut self, job: Job) {
        let lane = job.lane() as usize;
        self.process.jobs[lane] = Some(job);
        self.sim.plan_disk(self.node, DiskTask::Job(lane));
    }

    fn on_stored(&mut self, completion: &Completion) {
        let durable = match completion {
            &Completion::Logged(zxid) => {
                while let Some((_, txn)) = self.process.unlogged.pop_front_if(|(first, _)| *first <= zxid) {
                    self.sim.servers[self.node].logged.push(txn);
                }
                zxid
            }
            Completion::Done => self.process.awaited.pop_front().expect("a command awaits it"),
            Completion::Reloaded(recovered) => {
                self.process.log_end = self.sim.checker.last_txn_at(recovered.tree.zxid());
                self.process.log_end
            }
            Completion::Read(..) | Completion::PasswordsSaved | Completion::WayBackSaved => Zxid::ZERO,
        };
        self.sim.checker.on_durable(self.node, durable);
    }

    fn on_polled(&mut self, _: &Replica, effects: &Effects) {
        effects.storage.iter().for_each(|command| self.follow_command(command));
    }
}

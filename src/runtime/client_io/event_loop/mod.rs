//! Drives a shard from its sockets and the bus.
//!
//! One loop serves all of a shard's connections, in rounds. So the shard needs no cell or lock, and replies
//! and submissions gather into batches.

mod messages;
mod sends;

use std::collections::VecDeque;
use std::mem;
use std::task::{Poll, Waker};

use crossbeam_channel::{Receiver, Sender};
use proto::time::{Moment, Time};
use shard::{DisconnectReason, DriverTask, KickedConnections, Shard};

use super::connection_counts::Permit;
use super::load_share::LoadShare;
use super::messages::{ShardMessage, ShardSender};
use super::poller::{ClientStream, Poller};
use super::recv_batch::RecvBatch;
use super::sasl::KerberosThread;
use super::shard_spin::ShardSpin;
use super::tls::Tls;
use super::words::OpenWords;
use crate::host::clock;
use crate::host::memory_release::PageCollector;
use crate::host::sockets::limit_unsent;
use crate::logging::audit::{AuditEvent, AuditLog};
use crate::runtime::bus::ShardEnd;

/// How long a shard may rest after a round. A ready socket or a wake ends any pause.
pub enum Pause {
    /// Work is left, or is expected at any moment.
    None,
    Until(Moment),
    UntilWoken,
}

pub(crate) struct Driver {
    pub shard: Shard,
    pub bus: ShardEnd,
    pub messages: Receiver<ShardMessage>,
    pub words: OpenWords,
    pub sender: ShardSender,
    pub kerberos: KerberosThread,
    pub audit: Option<AuditLog>,
    pub kicked: Sender<KickedConnections>,
    pub load: LoadShare,
    pub spin: ShardSpin,
}

struct Socket {
    stream: ClientStream,
    tls: Option<Box<Tls>>,
    permit: Permit,
    /// It is among the unfinished, and is sent no more until its next turn.
    is_unfinished: bool,
    is_postponed: bool,
}

/// The slots of the sockets whose output is left for later.
#[derive(Default)]
struct WaitingSends {
    /// Their replies wait for more to join them, while the shard has other work.
    corked: Vec<usize>,
    uncork_at: Moment,
    /// They have had their turn, and may have room for more.
    unfinished: Vec<usize>,
    /// Too many had output at once. Oldest first.
    postponed: VecDeque<usize>,
}

pub struct EventLoop {
    driver: Driver,
    pub poller: Poller,
    /// Ends a pause, from any thread.
    waker: Waker,
    /// By slot.
    sockets: Vec<Option<Socket>>,
    ready: Vec<usize>,
    sends: WaitingSends,
    page_collector: PageCollector,
    /// What TLS makes of one receive or one send.
    scratch: Vec<u8>,
}

impl EventLoop {
    pub fn new(driver: Driver, poller: Poller, waker: Waker) -> Self {
        Self {
            driver,
            poller,
            waker,
            sockets: Vec::new(),
            ready: Vec::new(),
            sends: WaitingSends::default(),
            page_collector: PageCollector::default(),
            scratch: Vec::new(),
        }
    }

    /// Let the poller wait before each round.
    pub fn run_round(&mut self, received: &mut RecvBatch) -> Pause {
        self.driver.bus.unparked();
        let mut now = clock::now();
        self.catch_up(now);
        self.flush_dirty();

        let mut ready = mem::take(&mut self.ready);
        self.poller.take_ready(&mut ready);
        let ready_count = ready.len();
        for slot in ready.drain(..) {
            self.receive(slot, received);
            if received.is_full() {
                now = self.serve(received);
            }
        }
        if !received.is_empty() {
            now = self.serve(received);
        }
        self.ready = ready;
        if ready_count > 0 {
            self.driver.spin.on_served(ready_count);
        }

        self.take_messages(now);
        self.flush_unfinished();
        if self.driver.shard.is_report_due(now) {
            self.page_collector.run_if_due(now);
            self.driver.shard.set_wall_time(Time { now, wall_ms: clock::wall_ms() });
            self.driver.shard.watch_sequencer(self.driver.bus.sequencer_alive_at(), now);
        }
        self.driver.shard.tick(now);
        self.driver.shard.work(now);
        self.submit();
        self.carry_out_tasks();
        self.flush_dirty();
        self.uncork_if_due(now);
        self.exchange_load();
        self.next_pause()
    }

    fn next_pause(&mut self) -> Pause {
        if self.driver.shard.has_work() || self.has_more_to_send() || self.poller.expects_input() {
            self.driver.spin.on_work();
            return Pause::None;
        }
        let Driver { shard, bus, messages, spin, .. } = &mut self.driver;
        let is_idle = !spin.should_spin()
            && {
                shard.report_watched(|index, word| bus.set_watched(index, word));
                bus.announce_parking(&self.waker, shard.has_watches())
            }
            && messages.is_empty();
        if is_idle { shard.next_deadline().map_or(Pause::UntilWoken, Pause::Until) } else { Pause::None }
    }

    fn catch_up(&mut self, now: Moment) {
        let Driver { shard, bus, spin, .. } = &mut self.driver;
        if bus.catch_up(|batches| shard.apply(batches, now)) {
            spin.on_work();
        }
        self.carry_out_tasks();
        self.exchange_load();
    }

    fn submit(&mut self) {
        let Driver { shard, bus, spin, .. } = &mut self.driver;
        let writes = shard.load().writes;
        shard.submit(|submissions| bus.submit(submissions).inspect(|()| spin.on_submitted(writes)));
        self.exchange_load();
    }

    fn exchange_load(&mut self) {
        self.driver.load.exchange(&mut self.driver.shard);
    }

    #[inline]
    fn carry_out_tasks(&mut self) {
        let Driver { shard, words, sender, kerberos, audit, kicked, .. } = &mut self.driver;
        let record = |event| audit.as_ref().expect("only an audited shard reports writes").record(event);
        for task in shard.take_tasks() {
            match task {
                DriverTask::Word(word) => {
                    self.sockets[word.conn.slot as usize]
                        .iter()
                        .for_each(|socket| limit_unsent(&socket.stream));
                    words.begin(shard, word)
                }
                DriverTask::Sasl { conn, exchange, token } => {
                    if !kerberos.try_step(conn, exchange, token, sender.clone()) {
                        // Unlike a refusal, a close makes the client try again.
                        shard.close(conn, DisconnectReason::KerberosBusy);
                    }
                }
                // Without room, the member does not report, which the operator is told.
                DriverTask::Kicked(connections) => drop(kicked.try_send(connections)),
                DriverTask::AuditWrite(write) => record(AuditEvent::Write(write)),
                DriverTask::AuditDeletedEphemerals { session, paths } => {
                    record(AuditEvent::DeletedEphemerals(session, paths))
                }
            }
        }
    }

    fn receive(&mut self, slot: usize, received: &mut RecvBatch) {
        let Some(socket) = &mut self.sockets[slot] else { return };
        // It may have been woken because it has room to send.
        self.driver.shard.mark_dirty(slot);
        if !self.poller.on_ready(&mut socket.stream) {
            // It was listed twice. Until its first bytes are served, it is not known if more are wanted.
            return;
        }
        let room = &mut received.room()[..self.driver.shard.receive_len(slot)];
        if !room.is_empty()
            && let Poll::Ready(result) = self.poller.receive(&socket.stream, room)
        {
            received.add(slot, result.unwrap_or(0));
        }
    }

    /// Returns the time afterwards.
    fn serve(&mut self, received: &mut RecvBatch) -> Moment {
        let received_at = clock::precise();
        self.driver.shard.set_receipt_time(received_at);
        let mut now = received_at.moment;
        // Whatever the clients had heard of when they sent these bytes has been released by now.
        self.catch_up(now);
        let view = self.driver.shard.view().cloned();
        let mut hints = shard::first_hints(view.as_deref(), received.iter().map(|(_, bytes)| bytes));
        for (slot, bytes) in received.iter() {
            let hint = hints.take_next();
            let (Some(socket), shard) = (&mut self.sockets[slot], &mut self.driver.shard) else { continue };
            match &mut socket.tls {
                _ if bytes.is_empty() => shard.hang_up(slot),
                None => shard.receive(slot, bytes, hint, now),
                Some(tls) => tls.receive(shard, slot, bytes, &mut self.scratch, now),
            }
            // Replies that are slow to make, or large, do not wait for the rest of the group.
            if mem::replace(&mut now, clock::now()) != now || !shard.buffers_little() {
                self.flush_dirty();
            }
        }
        received.clear();
        self.submit();
        self.flush_dirty();
        now
    }
}

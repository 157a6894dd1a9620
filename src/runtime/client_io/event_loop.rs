//! Drives a shard from its sockets and the bus, on either [`Reactor`].
//!
//! One loop serves all of a shard's connections, in rounds, and returns to the reactor after each.
//! So the shard needs no cell or lock, and replies and submissions gather into batches.

use std::mem;
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::task::Poll;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use proto::time::{Millis, Moment, Time};
use rustix::net::Shutdown;
use shard::{DisconnectReason, DriverTask, KickedConnections, Next, Shard};
use state::messages::ConnId;

use super::connection_counts::Permit;
use super::messages::ShardSender;
use super::reactor::{Pause, Reactor};
use super::recv_batch::RecvBatch;
use super::sasl::KerberosThread;
use super::tls::Tls;
use crate::host::allocator::MemoryRelease;
use crate::host::clock;
use crate::host::sockets::limit_unsent;
use crate::logging::audit::{AuditEvent, AuditLog};
use crate::runtime::bus::ShardEnd;
use crate::runtime::client_io::load_share::LoadShare;
use crate::runtime::client_io::messages::{
    Accepted, OperatorConnection, ReleasedSocket, ShardMessage, TransferStep,
};
use crate::runtime::client_io::words::OpenWords;
use crate::runtime::spin::CommitSpin;

/// A round with this many ready sockets is a busy one.
const BUSY_FROM: usize = 8;
/// The longest that replies are corked, on a clock of whole milliseconds.
const CORK: Millis = Millis(2);
/// What one connection is sent before the others have a turn. The kernel would take megabytes, for a millisecond or more.
const SENT_PER_TURN: usize = 256 << 10;
/// Queries and new connections that are taken in one round.
const MESSAGES_PER_ROUND: usize = 256;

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
    pub commit_spin: CommitSpin,
}

struct Socket<Stream> {
    stream: Stream,
    tls: Option<Box<Tls>>,
    permit: Permit,
    /// It is among the unfinished, and is sent no more until its next turn.
    is_unfinished: bool,
}

pub struct EventLoop<R: Reactor> {
    driver: Driver,
    reactor: R,
    /// By slot.
    sockets: Vec<Option<Socket<R::Stream>>>,
    ready: Vec<usize>,
    /// Sockets whose replies wait for more to join them, while the shard has other work.
    corked: Vec<usize>,
    uncork_at: Moment,
    /// Sockets that have had their turn, and may have room for more.
    unfinished: Vec<usize>,
    memory_release: MemoryRelease,
    /// Counts the rounds.
    round: u64,
    /// What TLS makes of one receive or one send.
    scratch: Vec<u8>,
}

impl<R: Reactor> EventLoop<R> {
    pub fn new(driver: Driver, reactor: R) -> Self {
        Self {
            driver,
            reactor,
            sockets: Vec::new(),
            ready: Vec::new(),
            corked: Vec::new(),
            uncork_at: Moment::ZERO,
            unfinished: Vec::new(),
            memory_release: MemoryRelease::default(),
            round: 0,
            scratch: Vec::new(),
        }
    }

    /// Runs one round, and asks the reactor for the pause before the next.
    pub fn run_round(&mut self, received: &mut RecvBatch) {
        self.run_one(received);
        let pause = self.next_pause();
        self.reactor.pause(pause);
    }

    fn run_one(&mut self, received: &mut RecvBatch) {
        self.driver.bus.unparked();
        self.round += 1;
        let mut now = clock::now();
        self.catch_up(now);
        self.flush_dirty();

        let mut ready = mem::take(&mut self.ready);
        self.reactor.take_ready(&mut ready);
        let is_busy = ready.len() >= BUSY_FROM;
        for slot in ready.drain(..) {
            self.receive(slot, is_busy, received);
            if received.is_full() {
                now = self.serve(received);
            }
        }
        if !received.is_empty() {
            now = self.serve(received);
        }
        self.ready = ready;

        self.take_messages(now);
        mem::take(&mut self.unfinished).into_iter().for_each(|slot| self.flush_more(slot));
        if self.driver.shard.is_report_due(now) {
            self.memory_release.run_if_due(now);
            self.driver.shard.set_wall_time(Time { now, wall_ms: clock::wall_ms() });
            self.driver.shard.watch_sequencer(self.driver.bus.sequencer_alive_at(), now);
        }
        self.driver.shard.tick(now);
        self.driver.shard.work(now);
        self.submit();
        self.carry_out_tasks();
        self.flush_dirty();
        if !self.reactor.expects_input() || now >= self.uncork_at {
            self.uncork_at = now + CORK;
            while let Some(slot) = self.corked.pop().or_else(|| self.driver.shard.next_dirty()) {
                self.flush(slot);
            }
        }
        self.exchange_load();
    }

    fn next_pause(&mut self) -> Pause {
        let Driver { shard, bus, messages, commit_spin, .. } = &mut self.driver;
        let is_idle = !shard.has_work()
            && self.unfinished.is_empty()
            && !self.reactor.expects_input()
            && !commit_spin.should_spin()
            && {
                shard.report_watched(|index, word| bus.set_watched(index, word));
                bus.announce_parking(self.reactor.waker(), shard.has_watches())
            }
            && messages.is_empty();
        if is_idle { shard.next_deadline().map_or(Pause::UntilWoken, Pause::Until) } else { Pause::Brief }
    }

    fn catch_up(&mut self, now: Moment) {
        let Driver { shard, bus, .. } = &mut self.driver;
        bus.catch_up(|batch| shard.apply(batch, now));
        self.carry_out_tasks();
        self.exchange_load();
    }

    fn submit(&mut self) {
        let Driver { shard, bus, commit_spin, .. } = &mut self.driver;
        let writes = shard.load().writes;
        shard.submit(|submissions| {
            bus.submit(submissions).inspect(|()| commit_spin.on_writes(writes, Instant::now()))
        });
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

    fn receive(&mut self, slot: usize, is_busy: bool, received: &mut RecvBatch) {
        let Some(socket) = &mut self.sockets[slot] else { return };
        // It may have been woken because it has room to send.
        self.driver.shard.mark_dirty(slot);
        if !self.reactor.on_ready(&mut socket.stream, self.round) {
            // It was listed twice. Until its first bytes are served, it is not known if more are wanted.
            return;
        }
        let room = &mut received.room()[..self.driver.shard.receive_len(slot)];
        if !room.is_empty()
            && let Poll::Ready(result) = self.reactor.receive(&mut socket.stream, room, is_busy)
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

    fn flush_dirty(&mut self) {
        while let Some(slot) = self.driver.shard.next_dirty() {
            if self.driver.shard.expects_more_output(slot) {
                self.corked.push(slot);
            } else {
                self.flush(slot);
            }
        }
        if let Some(published) = self.driver.bus.take_published_at() {
            self.driver.shard.record_reply_delay(published.elapsed());
        }
    }

    fn flush_more(&mut self, slot: usize) {
        self.sockets[slot].iter_mut().for_each(|socket| socket.is_unfinished = false);
        self.flush(slot);
    }

    fn flush(&mut self, slot: usize) {
        // A connection that is expected from another shard has no socket yet.
        let Some(Some(socket)) = self.sockets.get_mut(slot) else { return };
        let mut is_broken = false;
        let mut turn_left = if socket.is_unfinished { 0 } else { SENT_PER_TURN };
        let mut send = |bytes: &[u8]| {
            if turn_left == 0 {
                self.unfinished.extend((!mem::replace(&mut socket.is_unfinished, true)).then_some(slot));
                return 0;
            }
            let sent = self.reactor.send(&mut socket.stream, &bytes[..bytes.len().min(turn_left)]);
            is_broken |= matches!(sent, Poll::Ready(Err(_)));
            let len = if let Poll::Ready(Ok(len)) = sent { len } else { 0 };
            turn_left -= len;
            len
        };
        let Driver { shard, words, .. } = &mut self.driver;
        let next = loop {
            let next = match &mut socket.tls {
                None => shard.flush(slot, &mut send),
                Some(tls) => shard.flush(slot, |bytes| tls.send(bytes, &mut self.scratch, &mut send)),
            };
            if next != Next::WordChunk || !words.pass_chunk(shard, slot) {
                break next;
            }
        };
        if next == Next::Linger && socket.permit.end() {
            if let Some(tls) = &mut socket.tls {
                let _ = self.reactor.send(&mut socket.stream, &tls.close_notify());
            }
            is_broken |= rustix::net::shutdown(&socket.stream, Shutdown::Write).is_err();
        }
        match next {
            Next::Drop(conn) => self.forget(conn),
            _ if is_broken => self.driver.shard.hang_up(slot),
            Next::Receive | Next::Linger => self.reactor.listen(&mut socket.stream, slot),
            Next::Wait | Next::WordChunk => {}
        }
    }

    fn forget(&mut self, conn: ConnId) {
        // A task that the connection has left must not meet the slot's next connection.
        self.carry_out_tasks();
        self.sockets[conn.slot as usize] = None;
        self.driver.words.forget(conn.slot as usize);
    }

    fn take_messages(&mut self, now: Moment) {
        for _ in 0..MESSAGES_PER_ROUND {
            if self.driver.messages.is_empty() {
                return;
            }
            let message = self.driver.messages.try_recv();
            self.catch_up(now);
            match message {
                Ok(ShardMessage::Accepted(accepted)) => self.open(accepted, now),
                Ok(ShardMessage::Operator(connection)) => self.open_for_operator(connection, now),
                Ok(ShardMessage::Rejected) => self.driver.shard.count_rejection(),
                Ok(ShardMessage::TlsHandshakeFailed) => {
                    self.driver.shard.count_rejection();
                    self.driver.shard.count_failed_tls_handshake();
                }
                Ok(ShardMessage::WordProgress(conn)) => self.driver.shard.on_word_progress(conn),
                Ok(ShardMessage::SaslStepped { conn, exchange, answer }) => {
                    self.driver.shard.on_sasl_answer(conn, exchange, answer)
                }
                Ok(ShardMessage::Transfer(TransferStep::Release { conn, is_expected, reply })) => {
                    drop(reply.send(self.release(conn, is_expected, now)))
                }
                Ok(ShardMessage::Transfer(TransferStep::Adopt { conn, released })) => {
                    let ReleasedSocket { state, stream, tls, permit } = *released;
                    self.driver.shard.adopt(conn, state, now);
                    self.add_socket(conn.slot as usize, stream, tls, permit);
                }
                Ok(ShardMessage::Inspect(look)) => look(&mut self.driver.shard),
                Err(_) => return,
            }
        }
    }

    fn open(&mut self, accepted: Accepted, now: Moment) {
        let slot = self.driver.shard.open(accepted.peer, accepted.listener, now).slot as usize;
        if let Some(subject) = accepted.subject {
            self.driver.shard.certify(slot, subject);
        }
        if accepted.tls.is_none() {
            self.driver.shard.count_plain_connection(accepted.peer);
        }
        let mut tls = accepted.tls.map(Tls::new);
        if let Some(tls) = &mut tls {
            self.driver.shard.set_receipt_time(clock::precise());
            tls.receive(&mut self.driver.shard, slot, &[], &mut self.scratch, now);
        }
        self.add_socket(slot, accepted.stream, tls, accepted.permit);
    }

    fn open_for_operator(&mut self, connection: OperatorConnection, now: Moment) {
        let slot = self.driver.shard.open(connection.peer, 0, now).slot as usize;
        self.driver.shard.admit_operator(slot, connection.name);
        // The reactors only poll, receive, send and shut down, which every stream socket does alike.
        self.add_socket(slot, OwnedFd::from(connection.stream).into(), None, Permit::for_operator());
    }

    fn release(&mut self, conn: ConnId, is_expected: bool, now: Moment) -> Option<Box<ReleasedSocket>> {
        let place = &mut self.sockets[conn.slot as usize];
        // glommio does not give a descriptor back. Without a second one, the connection stays.
        let copy = place.as_ref().and_then(|socket| socket.stream.as_fd().try_clone_to_owned().ok());
        let state = self.driver.shard.release(conn, is_expected && copy.is_some(), now)?;
        let (Socket { stream, tls, permit, .. }, copy) =
            place.take().zip(copy).expect("a released connection has a socket");
        self.reactor.forget(stream);
        Some(Box::new(ReleasedSocket { state, stream: copy.into(), tls, permit }))
    }

    fn add_socket(&mut self, slot: usize, stream: TcpStream, tls: Option<Box<Tls>>, permit: Permit) {
        if slot >= self.sockets.len() {
            self.sockets.resize_with(slot + 1, || None);
        }
        self.sockets[slot] =
            Some(Socket { stream: self.reactor.open(stream, slot), tls, permit, is_unfinished: false });
    }
}

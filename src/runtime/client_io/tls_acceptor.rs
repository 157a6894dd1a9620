//! The threads that do TLS handshakes, and then pass the connections to their shards.
//!
//! One handshake costs as much as thousands of reads, and may wait for a name server or a revocation
//! list. Here, at a lower priority than the shards, no number of them can hold up a session.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender};
use proto::SessionId;
use proto::time::{Millis, Moment};
use rustix::event::epoll::{EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};
use rustls::Connection;
use shard::{DisconnectLog, Shard};

use crate::host::clock;
use crate::runtime::client_io::messages::{Accepted, ShardMessage, ShardSender};
use crate::security::tls::{FIRST_BYTE, Records, TlsListenerConfig, explain};

/// Unfinished handshakes of one TLS acceptor. Past it the oldest goes, so idle callers keep nobody out.
const HANDSHAKES_MAX: usize = 4096;
/// A busy shard on the same core keeps three quarters of it.
const NICENESS: i32 = 5;
/// The key of the eventfd. Handshakes count from 1.
const WAKE_KEY: u64 = 0;

/// The acceptor's end of one shard's TLS acceptor.
pub struct TlsAcceptor {
    callers: Sender<(Accepted, TlsListenerConfig)>,
    wake_fd: OwnedFd,
    unwanted_through: Arc<AtomicU64>,
}

struct Handshake {
    accepted: Accepted,
    listener_tls: TlsListenerConfig,
    /// `None` until the first byte has come.
    tls: Option<Connection>,
    deadline: Moment,
}

struct HandshakeLoop {
    callers: Receiver<(Accepted, TlsListenerConfig)>,
    epoll: OwnedFd,
    shard: ShardSender,
    timeout: Millis,
    /// Oldest first.
    handshakes: BTreeMap<u64, Handshake>,
    last_key: u64,
    /// Handshakes that began by this moment must make way for other callers.
    unwanted_through: Arc<AtomicU64>,
    log: DisconnectLog,
}

impl TlsAcceptor {
    pub fn start(shard: ShardSender, timeout: Millis) -> io::Result<Self> {
        let (sender, callers) = crossbeam_channel::bounded(HANDSHAKES_MAX);
        let wake_fd = eventfd(0, EventfdFlags::CLOEXEC)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &wake_fd, EventData::new_u64(WAKE_KEY), EventFlags::IN | EventFlags::ET)?;
        let unwanted_through = Arc::<AtomicU64>::default();
        let tls_acceptor = Self { callers: sender, wake_fd, unwanted_through: unwanted_through.clone() };
        let (handshakes, log) = Default::default();
        let handshake_loop = HandshakeLoop {
            callers,
            epoll,
            shard,
            timeout,
            handshakes,
            last_key: WAKE_KEY,
            unwanted_through,
            log,
        };
        thread::Builder::new().name("tls-handshake".into()).spawn(move || handshake_loop.run())?;
        Ok(tls_acceptor)
    }

    pub fn add(&self, accepted: Accepted, listener_tls: TlsListenerConfig) -> io::Result<()> {
        self.callers
            .try_send((accepted, listener_tls))
            .map_err(|_| io::Error::other("too many TLS handshakes are waiting"))?;
        self.wake()
    }

    pub fn close_unfinished(&self, opened_by: Moment) {
        self.unwanted_through.store(opened_by.0, Relaxed);
        // The acceptor asks again while it has no room.
        _ = self.wake();
    }

    fn wake(&self) -> io::Result<()> {
        Ok(rustix::io::write(&self.wake_fd, &1u64.to_ne_bytes()).map(drop)?)
    }
}

impl HandshakeLoop {
    fn run(mut self) {
        self.shard.node.run_here();
        // On Linux this concerns the calling thread alone. Raising it is always allowed.
        _ = rustix::process::nice(NICENESS);
        let mut events = [MaybeUninit::uninit(); 64];
        loop {
            let wait = self.handshakes.values().next().map(|oldest| oldest.deadline - clock::now());
            let wait = wait.and_then(|wait| Timespec::try_from(Duration::from_millis(wait.0)).ok());
            // It fails only when a signal interrupts it.
            if let Ok((ready, _)) = epoll::wait(&self.epoll, &mut events, wait.as_ref()) {
                ready.iter().for_each(|event| self.advance({ event.data }.u64()));
            }
            for _ in 0..self.callers.len() {
                let (accepted, listener_tls) = self.callers.recv().expect("only this thread receives");
                self.admit(accepted, listener_tls);
            }
            self.drop_overdue();
            self.shard.unfinished_handshakes.store(self.handshakes.len(), Relaxed);
        }
    }

    fn admit(&mut self, accepted: Accepted, listener_tls: TlsListenerConfig) {
        self.last_key += 1;
        let key = EventData::new_u64(self.last_key);
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        if let Err(error) = epoll::add(&self.epoll, &accepted.stream, key, flags) {
            return self.refuse(&accepted, &error.into());
        }
        let deadline = clock::now() + self.timeout;
        self.handshakes.insert(self.last_key, Handshake { accepted, listener_tls, tls: None, deadline });
    }

    fn advance(&mut self, key: u64) {
        let Some(mut handshake) = self.handshakes.remove(&key) else { return };
        match handshake.advance() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                drop(self.handshakes.insert(key, handshake))
            }
            // A check that the port is open.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && handshake.tls.is_none() => {}
            Err(error) => self.refuse(&handshake.accepted, &error),
            Ok(()) => {
                let Handshake { mut accepted, tls, .. } = handshake;
                epoll::delete(&self.epoll, &accepted.stream).expect("it was added, and is still open");
                accepted.tls = tls.map(Records::new);
                self.shard.post(ShardMessage::Accepted(accepted));
            }
        }
    }

    fn drop_overdue(&mut self) {
        let now = clock::now();
        loop {
            let unwanted = Moment(self.unwanted_through.load(Relaxed)) + self.timeout;
            let is_crowded = self.handshakes.len() > HANDSHAKES_MAX
                || self.handshakes.values().next().is_some_and(|oldest| oldest.deadline <= unwanted);
            let oldest = self.handshakes.first_entry();
            let Some(oldest) = oldest.filter(|oldest| is_crowded || oldest.get().deadline <= now) else {
                return;
            };
            let accepted = oldest.remove().accepted;
            if is_crowded {
                self.shard.post(ShardMessage::Inspect(Box::new(Shard::count_excess_tls_handshake)));
            }
            self.refuse(
                &accepted,
                &io::Error::other(if is_crowded { "too many are unfinished" } else { "it took too long" }),
            );
        }
    }

    fn refuse(&mut self, accepted: &Accepted, error: &io::Error) {
        let cause = format_args!("its TLS handshake failed: {error}");
        self.log.record(accepted.peer, SessionId::NONE, cause, clock::now());
        self.shard.post(ShardMessage::TlsHandshakeFailed);
    }
}

impl Handshake {
    /// Goes on until it is done, has failed, or would block.
    fn advance(&mut self) -> io::Result<()> {
        let Accepted { stream, peer, subject, .. } = &mut self.accepted;
        let tls = match &mut self.tls {
            Some(tls) => tls,
            None => {
                let mut first = [0];
                match stream.peek(&mut first)? {
                    0 => return Err(ErrorKind::UnexpectedEof.into()),
                    _ if first == [FIRST_BYTE] => self.tls.insert(self.listener_tls.context.accept()?),
                    _ if self.listener_tls.allows_plain => return Ok(()),
                    _ => return Err(io::Error::other("it does not speak TLS")),
                }
            }
        };
        while tls.is_handshaking() || tls.wants_write() {
            if tls.wants_write() {
                tls.write_tls(stream)?;
            } else if tls.read_tls(stream)? == 0 {
                return Err(io::Error::other("the client hung up"));
            } else if let Err(error) = tls.process_new_packets() {
                // The alert tells the client why, if it is still listening.
                _ = tls.write_tls(stream);
                return Err(explain(io::Error::other(error)));
            }
        }
        *subject = self.listener_tls.context.identify(tls, peer.ip(), None)?;
        Ok(())
    }
}

//! The thread that accepts connections and assigns them to the shards.
//!
//! It also wakes the shards for their activity reports. A timer of a shard's own would be armed and
//! cancelled around every sleep, which is two more system calls for each request.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender};
use proto::SessionId;
use proto::time::{Millis, Moment};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use shard::{DisconnectLog, Settings, Shard};
use socket2::SockRef;

use super::tls_acceptor::TlsAcceptor;
use crate::host::clock;
use crate::runtime::client_io::connection_counts::ConnectionCounts;
use crate::runtime::client_io::messages::{Accepted, ShardMessage, ShardSender};
use crate::security::tls::TlsListenerConfig;
use crate::spare_descriptors;

/// How long to leave the listeners alone when descriptors or memory have run out.
const BACK_OFF: Duration = Duration::from_millis(50);
/// Connections taken from one listener before the others, and the clock, are looked at.
const BURST: usize = 256;
/// While the ports are full, callers wait in the backlog. At each check idle callers of half the last
/// age are closed, until there is room: so the oldest go first, whichever thread has them.
const FULL_CHECK: Duration = Duration::from_millis(4);
const MAX_IDLE: Millis = Millis(4096);
const MIN_IDLE: Millis = Millis(64);

pub struct Listener {
    /// `None` while the port is closed. The socket must not block.
    pub socket: Option<TcpListener>,
    pub tls: Option<TlsListenerConfig>,
}

/// Replaces a listener's socket, within one activity interval.
pub struct Rebind {
    pub listener: usize,
    pub socket: Option<TcpListener>,
    /// Answered once the old socket is closed.
    pub done: Sender<()>,
}

/// A reload changes them.
pub type SharedSettings = Arc<Mutex<Settings>>;

pub struct Acceptor {
    shards: Vec<ShardSender>,
    /// By shard, if any listener has TLS.
    tls_acceptors: Vec<TlsAcceptor>,
    settings: SharedSettings,
    counts: ConnectionCounts,
    /// Of all listeners together.
    max_sockets: usize,
    idle_limit: Millis,
    log: DisconnectLog,
    is_failing: bool,
}

impl Acceptor {
    pub fn start(
        listeners: Vec<Listener>,
        rebinds: Receiver<Rebind>,
        shards: Vec<ShardSender>,
        settings: SharedSettings,
        max_sockets: usize,
    ) -> io::Result<()> {
        let sessionless_timeout = lock(&settings).sessionless_timeout;
        let has_tls = listeners.iter().any(|listener| listener.tls.is_some());
        let tls_acceptor = |shard: &ShardSender| TlsAcceptor::start(shard.clone(), sessionless_timeout);
        let tls_acceptors = shards.iter().filter(|_| has_tls).map(tls_acceptor).collect::<io::Result<_>>()?;
        let counts = ConnectionCounts::new(shards.len(), listeners.len());
        let acceptor = Self {
            shards,
            tls_acceptors,
            settings,
            counts,
            max_sockets,
            idle_limit: MAX_IDLE,
            log: DisconnectLog::default(),
            is_failing: false,
        };
        thread::Builder::new()
            .name("accept".into())
            .spawn(move || acceptor.run(listeners, &rebinds))
            .map(drop)
    }

    fn run(mut self, mut listeners: Vec<Listener>, rebinds: &Receiver<Rebind>) {
        loop {
            let rebind = self.accept_until_rebind(&listeners, rebinds);
            listeners[rebind.listener].socket = rebind.socket;
            rebind.done.send(()).expect("the sender waits for this");
        }
    }

    fn accept_until_rebind(&mut self, listeners: &[Listener], rebinds: &Receiver<Rebind>) -> Rebind {
        let sockets = listeners.iter().flat_map(|listener| &listener.socket);
        let mut polled: Vec<_> = sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        let mut report_at = clock::now();
        let mut first = 0;
        loop {
            if let Ok(rebind) = rebinds.try_recv() {
                return rebind;
            }
            let now = clock::now();
            if now >= report_at {
                // This also ends a sleep that glommio should not have begun (`executor.rs`, assumption 4).
                self.shards.iter().for_each(|shard| shard.waker.wake_even_if_running());
                self.log.report_left_out(now);
                report_at = now.next_multiple(lock(&self.settings).activity_interval);
            }
            let timeout = Timespec::try_from(Duration::from_millis((report_at - now).0)).ok();
            match poll(&mut polled, timeout.as_ref()) {
                Ok(0) | Err(Errno::INTR) => {}
                Ok(_) => {
                    // The listeners take turns at being first, for when there is room for few.
                    first = (first + 1) % listeners.len();
                    match self.has_room() {
                        true => (first..listeners.len())
                            .chain(0..first)
                            .for_each(|index| self.drain(index, &listeners[index])),
                        false => self.make_room(FULL_CHECK),
                    }
                }
                Err(error) => self.back_off(&error.into()),
            }
        }
    }

    fn drain(&mut self, index: usize, listener: &Listener) {
        let Some(socket) = &listener.socket else { return };
        for _ in 0..BURST {
            if !self.has_room() {
                return;
            }
            match spare_descriptors::replenish().and_then(|()| socket.accept()) {
                Ok((stream, peer)) => {
                    self.idle_limit = MAX_IDLE;
                    self.is_failing = false;
                    self.assign(
                        stream,
                        SocketAddr::new(peer.ip().to_canonical(), peer.port()),
                        index,
                        listener.tls.as_ref(),
                    );
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => return self.back_off(&error),
            }
        }
    }

    fn back_off(&mut self, error: &io::Error) {
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!("cannot accept client connections for now: {error}");
        }
        self.make_room(BACK_OFF);
    }

    fn has_room(&self) -> bool {
        self.counts.sockets() < self.max_sockets
    }

    fn make_room(&mut self, pause: Duration) {
        let opened_by = Moment(clock::now().0.saturating_sub(self.idle_limit.0));
        self.idle_limit = Millis(self.idle_limit.0 / 2).max(MIN_IDLE);
        for shard in &self.shards {
            shard.post(ShardMessage::Inspect(Box::new(move |shard| shard.close_idle_callers(opened_by))));
        }
        self.tls_acceptors.iter().for_each(|tls_acceptor| tls_acceptor.close_unfinished(opened_by));
        thread::sleep(pause);
    }

    fn assign(
        &mut self,
        stream: TcpStream,
        peer: SocketAddr,
        listener: usize,
        listener_tls: Option<&TlsListenerConfig>,
    ) {
        let permit = match self
            .configure(&stream)
            .and_then(|()| self.counts.admit(listener, peer.ip(), &lock(&self.settings)))
        {
            Ok(permit) => permit,
            // The stream closes after this, so whoever sees that finds the rejection counted.
            Err(cause) => return self.reject(peer, cause),
        };
        let shard = permit.shard();
        let accepted = Accepted { stream, peer, listener, permit, tls: None, subject: None };
        let Some(listener_tls) = listener_tls else {
            return self.shards[shard].post(ShardMessage::Accepted(accepted));
        };
        if let Err(cause) = self.tls_acceptors[shard].add(accepted, listener_tls.clone()) {
            self.shards[shard].post(ShardMessage::Inspect(Box::new(Shard::count_excess_tls_handshake)));
            self.reject(peer, cause);
        }
    }

    fn reject(&mut self, peer: SocketAddr, cause: io::Error) {
        self.log.record(peer, SessionId::NONE, cause, clock::now());
        self.shards[0].post(ShardMessage::Rejected);
    }

    fn configure(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        SockRef::from(stream).set_keepalive(lock(&self.settings).tcp_keep_alive)
    }
}

fn lock(settings: &SharedSettings) -> MutexGuard<'_, Settings> {
    settings.lock().expect("a panic ends the process")
}

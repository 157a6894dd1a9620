//! The thread that accepts connections and deals them to the shards.
//!
//! It also wakes the shards for their activity reports. A timer of a shard's own would be armed and
//! cancelled around every sleep, which is two more system calls for each request.

use std::collections::hash_map::Entry;
use std::io::{
    ErrorKind, {self},
};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ahash::AHashMap;
use crossbeam_channel::Receiver;
use proto::SessionId;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::SockRef;

use crate::host::clock;
use crate::runtime::client_io::admin_queries::{ShardMessage, ShardSender};
use crate::runtime::client_io::tls_acceptor::TlsAcceptor;
use crate::security::tls::{Records, TlsListenerConfig};
use crate::shard::Settings;
use crate::shard::disconnect_log::DisconnectLog;

/// How long to leave the listeners alone when descriptors or memory have run out.
const BACK_OFF: Duration = Duration::from_millis(50);
/// Connections taken from one listener before the others, and the clock, are looked at.
const BURST: usize = 256;

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<TlsListenerConfig>,
}

/// Replaces the socket of the first listener, within one activity interval.
pub type Rebind = Box<dyn FnOnce(TcpListener) -> io::Result<TcpListener> + Send>;

pub struct Accepted {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub listener: usize,
    pub permit: Permit,
    pub tls: Option<Box<Records>>,
    /// That of the client's certificate.
    pub subject: Option<String>,
}

/// Who is connected. Shards lock it only when a connection ends.
struct ConnectionCounts {
    by_shard: Vec<usize>,
    by_listener: Vec<usize>,
    by_address: AHashMap<(usize, IpAddr), usize>,
}

/// A connection's place in the census.
pub struct Permit {
    counts: Arc<Mutex<ConnectionCounts>>,
    shard: usize,
    address: (usize, IpAddr),
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.counts.lock().expect("a panic ends the process");
        counts.by_shard[self.shard] -= 1;
        counts.by_listener[self.address.0] -= 1;
        if let Entry::Occupied(mut count) = counts.by_address.entry(self.address) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

pub struct Acceptor {
    shards: Vec<ShardSender>,
    /// By shard, if any listener has TLS.
    tls_acceptors: Vec<TlsAcceptor>,
    settings: Settings,
    counts: Arc<Mutex<ConnectionCounts>>,
    /// Where the search for the least busy shard starts, so that equals take turns.
    next_shard: usize,
    log: DisconnectLog,
    is_failing: bool,
}

impl Acceptor {
    pub fn start(
        listeners: Vec<Listener>,
        rebinds: Receiver<Rebind>,
        shards: Vec<ShardSender>,
        settings: Settings,
    ) -> io::Result<()> {
        listeners.iter().try_for_each(|listener| listener.socket.set_nonblocking(true))?;
        let has_tls = listeners.iter().any(|listener| listener.tls.is_some());
        let tls_acceptor =
            |shard: &ShardSender| TlsAcceptor::start(shard.clone(), settings.sessionless_timeout);
        let tls_acceptors = shards.iter().filter(|_| has_tls).map(tls_acceptor).collect::<io::Result<_>>()?;
        let counts = Arc::new(Mutex::new(ConnectionCounts {
            by_shard: vec![0; shards.len()],
            by_listener: vec![0; listeners.len()],
            by_address: AHashMap::new(),
        }));
        let acceptor = Self {
            shards,
            tls_acceptors,
            settings,
            counts,
            next_shard: 0,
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
            let Listener { socket, tls } = listeners.remove(0);
            let socket = rebind(socket).and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
            listeners
                .insert(0, Listener { socket: socket.expect("the client port was lost in a move"), tls });
        }
    }

    fn accept_until_rebind(&mut self, listeners: &[Listener], rebinds: &Receiver<Rebind>) -> Rebind {
        let mut polled: Vec<_> =
            listeners.iter().map(|listener| PollFd::new(&listener.socket, PollFlags::IN)).collect();
        let mut report_at = clock::now();
        loop {
            if let Ok(rebind) = rebinds.try_recv() {
                return rebind;
            }
            let now = clock::now();
            if now >= report_at {
                self.shards.iter().for_each(|shard| shard.waker.wake());
                self.log.report_left_out(now);
                report_at = now.next_multiple(self.settings.activity_interval);
            }
            let timeout = Timespec::try_from(Duration::from_millis((report_at - now).0)).ok();
            match poll(&mut polled, timeout.as_ref()) {
                Ok(0) | Err(Errno::INTR) => {}
                Ok(_) => {
                    listeners.iter().enumerate().for_each(|(index, listener)| self.drain(index, listener))
                }
                Err(error) => self.back_off(&error.into()),
            }
        }
    }

    fn drain(&mut self, index: usize, listener: &Listener) {
        for _ in 0..BURST {
            match listener.socket.accept() {
                Ok((stream, peer)) => {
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
        thread::sleep(BACK_OFF);
    }

    fn assign(
        &mut self,
        stream: TcpStream,
        peer: SocketAddr,
        listener: usize,
        listener_tls: Option<&TlsListenerConfig>,
    ) {
        let permit = match self.configure(&stream).and_then(|()| self.admit(listener, peer.ip())) {
            Ok(permit) => permit,
            // The stream closes after this, so whoever sees that finds the rejection counted.
            Err(cause) => return self.reject(peer, cause),
        };
        let shard = permit.shard;
        let accepted = Accepted { stream, peer, listener, permit, tls: None, subject: None };
        let Some(listener_tls) = listener_tls else {
            return self.shards[shard].post(ShardMessage::Accepted(accepted));
        };
        if let Err(cause) = self.tls_acceptors[shard].add(accepted, listener_tls.clone()) {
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
        SockRef::from(stream).set_keepalive(self.settings.tcp_keep_alive)
    }

    fn admit(&mut self, listener: usize, ip: IpAddr) -> io::Result<Permit> {
        let mut counts = self.counts.lock().expect("a panic ends the process");
        let address = (listener, ip);
        let from_address = counts.by_address.get(&address).copied().unwrap_or(0);
        for (name, limit, count) in [
            ("maxCnxns", self.settings.max_connections, counts.by_listener[listener]),
            ("maxClientCnxns", self.settings.max_connections_per_address, from_address),
        ] {
            if limit > 0 && count >= limit {
                return Err(io::Error::other(format!("{name} is {limit}, and has been reached")));
            }
        }
        let shards = self.shards.len();
        let in_turn = (0..shards).map(|offset| (self.next_shard + offset) % shards);
        let shard = in_turn.min_by_key(|&shard| counts.by_shard[shard]).expect("there is a shard");
        self.next_shard = shard + 1;
        counts.by_shard[shard] += 1;
        counts.by_listener[listener] += 1;
        counts.by_address.insert(address, from_address + 1);
        Ok(Permit { counts: self.counts.clone(), shard, address })
    }
}

//! The client ports, which move when a reconfig gives this member others or its name changes.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use proto::membership::{Address, Member};

use super::exit::ServerFailure;
use crate::config::{ClientAddresses, Config, LINEARIZABLE_LISTENER, PLAIN_LISTENER, SECURE_LISTENER};
use crate::host::listen;
use crate::host::ports::{BindOutcome, PortUse};
use crate::runtime::client_io::{Listener, Rebind};

/// Where a listener is now, if anywhere.
type SharedAddress = Arc<Mutex<Option<Address>>>;

/// The ports as they were bound at the start.
pub struct ClientPorts {
    plain: ClientPort,
    /// `None` without a key store.
    secure: Option<ClientPort>,
    /// A reconfig does not move it.
    linearizable: ClientPort,
    /// The addresses that apply when this member's line has none.
    from_keys: ClientAddresses,
}

#[derive(Clone)]
pub struct ClientPortsHandle {
    pub plain: SharedAddress,
    pub secure: SharedAddress,
    own_lines: Sender<Member>,
}

struct ClientPort {
    listener: usize,
    backlog: Option<i32>,
    wanted: Option<Address>,
    bound: Option<SocketAddr>,
    shown: SharedAddress,
    /// Why `wanted` is not bound. Each cause is logged once.
    failure: Option<String>,
}

impl ClientPorts {
    pub fn bind(config: &Config) -> Result<(Self, Vec<Listener>), ServerFailure> {
        let addresses = &config.client_addresses;
        let (plain, socket) = ClientPort::bind(config, PLAIN_LISTENER, addresses.plain.clone())?;
        let mut listeners = vec![Listener { socket, tls: config.tls.unified.clone() }];
        let mut secure = None;
        if let Some(tls) = &config.tls.secure {
            let (port, socket) = ClientPort::bind(config, SECURE_LISTENER, addresses.secure.clone())?;
            listeners.push(Listener { socket, tls: Some(tls.clone()) });
            secure = Some(port);
        }
        listeners.resize_with(LINEARIZABLE_LISTENER, || Listener { socket: None, tls: None });
        let (linearizable, socket) =
            ClientPort::bind(config, LINEARIZABLE_LISTENER, config.linearizable_address.clone())?;
        let tls = if addresses.plain.is_some() { &config.tls.unified } else { &config.tls.secure };
        listeners.push(Listener { socket, tls: tls.clone() });
        let from_keys = config.ensemble.as_ref().map(|ensemble| ensemble.addresses_from_keys.clone());
        Ok((Self { plain, secure, linearizable, from_keys: from_keys.unwrap_or_default() }, listeners))
    }

    /// Starts the thread that moves the ports, unless no port can ever move.
    pub fn follow(self, config: &Config, rebinds: Sender<Rebind>) -> io::Result<ClientPortsHandle> {
        // A line is sent for each committed reconfig, and the thread keeps only the last.
        let (own_lines, inbox) = crossbeam_channel::unbounded();
        let secure = self.secure.as_ref().map(|port| port.shown.clone()).unwrap_or_default();
        let handle = ClientPortsHandle { plain: self.plain.shown.clone(), secure, own_lines };
        if config.ensemble.is_some() || self.needs_checks() {
            let keep_open = handle.own_lines.clone();
            let work = move || {
                self.run(&inbox, &rebinds);
                drop(keep_open);
            };
            thread::Builder::new().name("client-ports".into()).spawn(work)?;
        }
        Ok(handle)
    }

    fn run(mut self, own_lines: &Receiver<Member>, rebinds: &Sender<Rebind>) {
        let mut since = Instant::now();
        loop {
            let gap = if self.needs_checks() { listen::look_up_gap(since) } else { Duration::MAX };
            match own_lines.recv_timeout(gap) {
                Ok(own) => {
                    self.take_line(&own_lines.try_iter().last().unwrap_or(own), rebinds);
                    since = Instant::now();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.plain.check(rebinds);
            self.linearizable.check(rebinds);
            self.secure.iter_mut().for_each(|port| port.check(rebinds));
        }
    }

    fn needs_checks(&self) -> bool {
        let has_name = |port: &ClientPort| port.wanted.as_ref().is_some_and(|wanted| wanted.ip().is_none());
        [&self.plain, &self.linearizable]
            .into_iter()
            .chain(&self.secure)
            .any(|port| has_name(port) || port.failure.is_some())
    }

    fn take_line(&mut self, own: &Member, rebinds: &Sender<Rebind>) {
        // ZooKeeper 3.9 closes no port, and drops both addresses from a line that has a secure one.
        if own.client.is_none() && own.secure_client.is_none() {
            return;
        }
        self.from_keys.drop_those_in(own);
        let wanted = self.from_keys.with_line(own);
        // A port that is now the other listener's is given up, whether or not a new one can be bound.
        self.plain.give_up(wanted.secure.as_ref(), wanted.plain.as_ref(), rebinds);
        if let Some(secure) = &mut self.secure {
            secure.give_up(wanted.plain.as_ref(), wanted.secure.as_ref(), rebinds);
            secure.wanted = wanted.secure;
        } else if let Some(address) = wanted.secure {
            tracing::error!(
                "cannot listen for TLS clients on {address}: there is no key store; set ssl.keyStore.location and restart"
            );
        }
        self.plain.wanted = wanted.plain;
    }
}

impl ClientPortsHandle {
    /// Open connections stay. Until a new address can be bound, the old one is kept.
    pub fn move_to(&self, own: &Member) {
        self.own_lines.send(own.clone()).expect("a member's thread lives as long as the process");
    }
}

impl ClientPort {
    fn bind(
        config: &Config,
        listener: usize,
        wanted: Option<Address>,
    ) -> Result<(Self, Option<TcpListener>), ServerFailure> {
        let backlog = config.listen_backlog;
        let shown = Arc::new(Mutex::new(wanted.clone()));
        let mut port = Self { listener, backlog, wanted: wanted.clone(), bound: None, shown, failure: None };
        let Some(address) = wanted else { return Ok((port, None)) };
        let bind = |resolved| Ok((resolved, listen::bind_resolved(resolved, backlog)?));
        let error: io::Error = match listen::resolve(&address).and_then(bind) {
            Ok((resolved, socket)) => {
                port.bound = Some(resolved);
                return Ok((port, Some(socket)));
            }
            Err(error) => error,
        };
        let usage = [PortUse::Clients, PortUse::SecureClients, PortUse::LinearizableClients][listener];
        if usage.outcome(config, &address, &error) == BindOutcome::Stops {
            return Err(ServerFailure::unexpected(usage.explain(&address, &error)));
        }
        port.report(&address, &error);
        Ok((port, None))
    }

    fn give_up(&mut self, others: Option<&Address>, own: Option<&Address>, rebinds: &Sender<Rebind>) {
        let is_bound_port = |address: &Address| self.bound.is_some_and(|bound| bound.port() == address.port);
        if others.is_some_and(is_bound_port) && !own.is_some_and(is_bound_port) {
            self.close(rebinds);
        }
    }

    fn check(&mut self, rebinds: &Sender<Rebind>) {
        let Some(wanted) = self.wanted.clone() else {
            self.failure = None;
            return self.close(rebinds);
        };
        match self.move_to(&wanted, rebinds) {
            Ok(()) => self.failure = None,
            Err(error) => self.report(&wanted, &error),
        }
    }

    fn move_to(&mut self, wanted: &Address, rebinds: &Sender<Rebind>) -> io::Result<()> {
        let resolved = listen::resolve_again(wanted, self.bound)?;
        if Some(resolved) == self.bound {
            self.show(Some(wanted.clone()));
            return Ok(());
        }
        let socket = match (listen::bind_once(resolved, self.backlog), self.bound) {
            // The old socket may be what is in the way. It is closed for one try only, since its
            // waiting callers are lost.
            (Err(error), Some(old))
                if listen::overlap(old, resolved) && self.failure != Some(failure_text(wanted, &error)) =>
            {
                self.replace(None, rebinds);
                self.bound = None;
                listen::bind_once(resolved, self.backlog).or_else(|error| {
                    self.replace(Some(listen::bind_once(old, self.backlog)?), rebinds);
                    self.bound = Some(old);
                    Err(error)
                })?
            }
            (socket, _) => socket?,
        };
        self.show(Some(wanted.clone()));
        self.replace(Some(socket), rebinds);
        self.bound = Some(resolved);
        tracing::info!("listening for {} on {resolved}", self.callers());
        Ok(())
    }

    fn close(&mut self, rebinds: &Sender<Rebind>) {
        self.show(None);
        if let Some(old) = self.bound.take() {
            self.replace(None, rebinds);
            tracing::info!("no longer listening for {} on {old}", self.callers());
        }
    }

    /// Returns once the old socket is closed.
    fn replace(&self, socket: Option<TcpListener>, rebinds: &Sender<Rebind>) {
        let (done, awaited) = crossbeam_channel::bounded(1);
        let rebind = Rebind { listener: self.listener, socket, done };
        rebinds.send(rebind).expect("the acceptor lives as long as the process");
        awaited.recv().expect("the acceptor lives as long as the process");
    }

    fn show(&self, address: Option<Address>) {
        *self.shown.lock().expect("a panic ends the process") = address;
    }

    fn callers(&self) -> &'static str {
        ["clients", "TLS clients", "clients of linearizable reads"][self.listener]
    }

    fn report(&mut self, wanted: &Address, error: &io::Error) {
        let failure = failure_text(wanted, error);
        if self.failure.as_ref() != Some(&failure) {
            match self.bound {
                Some(old) => {
                    tracing::warn!("cannot move the client port to {failure}; keeping {old} for now")
                }
                None => tracing::warn!("cannot listen for {} on {failure}; will keep trying", self.callers()),
            }
        }
        self.failure = Some(failure);
    }
}

fn failure_text(wanted: &Address, error: &io::Error) -> String {
    format!("{wanted}: {error}")
}

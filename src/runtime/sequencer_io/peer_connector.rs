//! Makes peer connections, on threads of its own: name look-ups, dialling and listening may block.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender};
use proto::membership::{Address, Member};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{SockRef, TcpKeepalive};
use zab::{LinkId, Port};

use super::handle::{Control, ControlSender};
use crate::host::listen;
use crate::logging::throttled::warn_throttled;
use crate::runtime::sequencer_io::network::Network;
use crate::runtime::sequencer_io::peer_callers::PeerCallers;
use crate::runtime::sequencer_io::peer_handshake;

/// Dials that wait for a name server or a silent host, each on a thread.
const DIALS_MAX: usize = 256;
/// With several addresses to try, a dead one must not use up the handshake's timeout.
const TIMEOUT_WITH_ALTERNATIVES: Duration = Duration::from_secs(1);
const RETRY_GAP: Duration = Duration::from_millis(500);
/// How soon a listener that is no longer wanted notices.
const LISTENER_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };

pub(super) enum ConnectorCommand {
    Dial { link: LinkId, addresses: Vec<Address>, greeting: Vec<u8> },
    Listen(Member),
}

struct PeerConnector {
    network: Arc<Network>,
    control_sender: ControlSender,
    /// Dropping an entry ends its listener.
    listeners: BTreeMap<(Port, String, u16), Arc<()>>,
    dials: Arc<()>,
}

/// The replica has at most one dial open for each of its links, which bounds the channel.
pub(super) fn spawn(network: Network, control_sender: ControlSender) -> io::Result<Sender<ConnectorCommand>> {
    let (commands, inbox) = crossbeam_channel::unbounded();
    let own = network.own.clone();
    let mut connector = PeerConnector {
        network: Arc::new(network),
        control_sender,
        listeners: BTreeMap::new(),
        dials: Arc::new(()),
    };
    connector.listen(&own)?;
    let work = move || {
        for connector_command in inbox {
            let done = match connector_command {
                ConnectorCommand::Dial { link, addresses, greeting } => {
                    connector.dial(link, addresses, greeting)
                }
                ConnectorCommand::Listen(own) => connector.listen(&own),
            };
            if let Err(error) = done {
                connector.control_sender.send(Control::Failed(
                    anyhow::Error::new(error).context("cannot start a thread for a peer port"),
                ));
            }
        }
    };
    thread::Builder::new().name("peer-connector".into()).spawn(work)?;
    Ok(commands)
}

impl PeerConnector {
    fn dial(&self, link: LinkId, addresses: Vec<Address>, greeting: Vec<u8>) -> io::Result<()> {
        if Arc::strong_count(&self.dials) > DIALS_MAX {
            self.control_sender.send(Control::Dialled(link, None));
            return Ok(());
        }
        let network = self.network.clone();
        let control_sender = self.control_sender.clone();
        let counted = self.dials.clone();
        let work = move || {
            let timeout =
                if addresses.len() > 1 { TIMEOUT_WITH_ALTERNATIVES } else { network.connect_timeout };
            let attempt = |address: &Address| {
                let socket = connect(address, timeout, &network)
                    .inspect_err(|error| tracing::debug!("cannot reach {address}: {error}"))
                    .ok()?;
                peer_handshake::dialled(socket, address, &greeting, &network)
                    .inspect_err(|error| {
                        warn_throttled(format_args!("cannot secure the link to {address}: {error:#}"))
                    })
                    .ok()
            };
            control_sender.send(Control::Dialled(link, addresses.iter().find_map(attempt)));
            drop(counted);
        };
        thread::Builder::new().name("dial".into()).spawn(work).map(drop)
    }

    fn listen(&mut self, own: &Member) -> io::Result<()> {
        let mut old = std::mem::take(&mut self.listeners);
        for addresses in &own.addresses {
            let observer_master = self.network.observer_master_port.filter(|_| own.is_voter());
            let observer_master =
                observer_master.map(|port| (Port::ObserverMaster, &addresses.quorum.host, port));
            let election = &addresses.election;
            let quorum = &addresses.quorum;
            for (port, host, number) in
                [(Port::Election, &election.host, election.port), (Port::Quorum, &quorum.host, quorum.port)]
                    .into_iter()
                    .chain(observer_master)
            {
                let key = (
                    port,
                    if self.network.listen_on_all_ips { "0.0.0.0".to_owned() } else { host.clone() },
                    number,
                );
                if !self.listeners.contains_key(&key) {
                    let wanted = old.remove(&key).map_or_else(
                        || self.start_listener(port, Address { host: key.1.clone(), port: number }),
                        Ok,
                    )?;
                    self.listeners.insert(key, wanted);
                }
            }
        }
        Ok(())
    }

    fn start_listener(&self, port: Port, address: Address) -> io::Result<Arc<()>> {
        let network = self.network.clone();
        let control_sender = self.control_sender.clone();
        let wanted = Arc::new(());
        let watched = Arc::downgrade(&wanted);
        let work = move || {
            let Some(listener) = bind(port, &address, &network, &watched, &control_sender) else { return };
            match follow_name(port, address, &listener, watched.clone()) {
                Ok(moves) => accept(port, listener, &moves, &network, &watched, &control_sender),
                Err(error) => control_sender.send(Control::Failed(
                    anyhow::Error::new(error).context("cannot start a thread for a peer port"),
                )),
            }
        };
        thread::Builder::new().name("peer-accept".into()).spawn(work)?;
        Ok(wanted)
    }
}

fn connect(address: &Address, timeout: Duration, network: &Network) -> io::Result<TcpStream> {
    let mut candidates: Vec<_> = (&*address.host, address.port).to_socket_addrs()?.collect();
    // A server listens on its name's IPv4 address if there is one, as Java does.
    candidates.sort_by_key(|candidate| candidate.is_ipv6());
    let mut outcome = Err(ErrorKind::NotFound.into());
    for candidate in candidates {
        outcome = outcome.or_else(|_: io::Error| TcpStream::connect_timeout(&candidate, timeout));
    }
    tune(outcome?, network)
}

fn tune(socket: TcpStream, network: &Network) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_user_timeout(Some(network.delivery_timeout))?;
    if network.keep_alive {
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new())?;
    }
    Ok(socket)
}

/// Our own name may not resolve yet, or its address not be ours yet, so this tries for ever.
fn bind(
    port: Port,
    address: &Address,
    network: &Network,
    wanted: &Weak<()>,
    control_sender: &ControlSender,
) -> Option<TcpListener> {
    let began = Instant::now();
    let has_timed_out = || port != Port::ObserverMaster && began.elapsed() >= network.port_timeout;
    for attempt in (0u64..).take_while(|_| wanted.strong_count() > 0) {
        match listen::bind(address, None) {
            Ok(listener) => return Some(listener),
            Err(error) if error.kind() == ErrorKind::AddrInUse && has_timed_out() => {
                let doing = format!("cannot listen on {address}, the {port:?} port");
                control_sender.send(Control::Failed(anyhow::Error::new(error).context(doing)));
                break;
            }
            Err(error) if attempt % 60 == 0 => {
                tracing::warn!("cannot listen on {address} yet, and will keep trying: {error}")
            }
            Err(_) => {}
        }
        thread::sleep(RETRY_GAP);
    }
    None
}

/// Gives a new listener each time the name has moved to another address of this machine. The
/// look-ups have a thread of their own, so that a silent name server keeps no peer waiting.
fn follow_name(
    port: Port,
    address: Address,
    first: &TcpListener,
    wanted: Weak<()>,
) -> io::Result<Receiver<TcpListener>> {
    let (moves, inbox) = crossbeam_channel::bounded(0);
    if address.ip().is_some() {
        return Ok(inbox);
    }
    let mut bound = first.local_addr()?;
    let address = Address { port: bound.port(), ..address };
    let since = Instant::now();
    let work = move || {
        let mut refused = None;
        while wanted.strong_count() > 0 {
            thread::sleep(listen::look_up_gap(since));
            let found = listen::resolve_again(&address, Some(bound));
            let Some(resolved) = found.ok().filter(|&resolved| resolved != bound) else { continue };
            match listen::bind_once(resolved, None).map(|listener| moves.send(listener)) {
                Ok(Ok(())) => {
                    tracing::info!(
                        "{address} is now {resolved}, and the {port:?} port has moved from {bound}"
                    );
                    bound = resolved;
                }
                Ok(Err(_no_longer_wanted)) => return,
                Err(error) if refused.replace(resolved) != Some(resolved) => tracing::warn!(
                    "{address} is now {resolved}, but the {port:?} port stays on {bound} for now: {error}"
                ),
                Err(_) => {}
            }
        }
    };
    thread::Builder::new().name("peer-name".into()).spawn(work)?;
    Ok(inbox)
}

fn accept(
    port: Port,
    mut listener: TcpListener,
    moves: &Receiver<TcpListener>,
    network: &Arc<Network>,
    wanted: &Weak<()>,
    control_sender: &ControlSender,
) {
    let mut callers = PeerCallers::new(network.max_callers);
    while wanted.strong_count() > 0 {
        listener = moves.try_recv().unwrap_or(listener);
        match listener.accept() {
            Ok((socket, caller)) => {
                if let Err(error) = admit(socket, caller, port, network, &mut callers, control_sender) {
                    refuse(caller, port, &error);
                }
            }
            // However the wait ends, the next turn finds out what there is.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                _ = poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&LISTENER_CHECK))
            }
            Err(error) => {
                tracing::warn!("cannot accept on the {port:?} port: {error}");
                thread::sleep(RETRY_GAP);
            }
        }
    }
}

fn admit(
    socket: TcpStream,
    caller: SocketAddr,
    port: Port,
    network: &Arc<Network>,
    callers: &mut PeerCallers,
    control_sender: &ControlSender,
) -> io::Result<()> {
    let socket = tune(socket, network)?;
    let place = callers.admit(&socket)?;
    let network = network.clone();
    let control_sender = control_sender.clone();
    let work = move || {
        if !place.await_first_byte() {
            return;
        }
        let accepted = peer_handshake::accepted(socket, port, &network);
        drop(place);
        match accepted {
            Ok(stream) => control_sender.send(Control::Accepted(port, stream)),
            Err(error) => refuse(caller, port, &error),
        }
    };
    thread::Builder::new().name("peer-handshake".into()).spawn(work).map(drop)
}

fn refuse(caller: SocketAddr, port: Port, error: &dyn Display) {
    warn_throttled(format_args!("refused {caller} on the {port:?} port: {error:#}"));
}

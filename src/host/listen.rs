//! Binding ports, and finding where a name says to listen.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::{Duration, Instant};
use std::{io, thread};

use proto::membership::Address;
use socket2::{Domain, Socket, Type};

use crate::spare_descriptors::open_or_wait;

/// The kernel releases a killed server's io_uring, and with it the server's sockets, a little late.
const BIND_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// A name that is wrong at the start is usually corrected within this time.
const EARLY_PERIOD: Duration = Duration::from_secs(60);
const EARLY_LOOK_UP_GAP: Duration = Duration::from_secs(1);
const LOOK_UP_GAP: Duration = Duration::from_secs(5);

/// Without a `backlog`, the kernel's own limit applies.
pub fn bind(address: &Address, backlog: Option<i32>) -> io::Result<TcpListener> {
    bind_resolved(resolve(address)?, backlog)
}

/// Waits a moment for a port that is in use.
pub fn bind_resolved(resolved: SocketAddr, backlog: Option<i32>) -> io::Result<TcpListener> {
    let deadline = Instant::now() + BIND_TIMEOUT;
    loop {
        match bind_once(resolved, backlog) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(RETRY_INTERVAL);
            }
            result => return result,
        }
    }
}

/// Does not wait for a port that is in use.
pub fn bind_at_once(address: &Address) -> io::Result<TcpListener> {
    bind_once(resolve(address)?, None)
}

/// As in Java, a name's IPv4 address comes first, and a wildcard covers both families.
pub fn resolve(address: &Address) -> io::Result<SocketAddr> {
    resolve_again(address, None)
}

/// Prefers `bound` among equals, since a name server may rotate a name's addresses.
pub fn resolve_again(address: &Address, bound: Option<SocketAddr>) -> io::Result<SocketAddr> {
    let candidates = (&*address.host, address.port).to_socket_addrs()?;
    let best = candidates.min_by_key(|&candidate| (candidate.is_ipv6(), Some(candidate) != bound));
    let mut resolved = best.ok_or(ErrorKind::NotFound)?;
    if resolved.ip().is_unspecified() {
        resolved.set_ip(match open_or_wait(|| Socket::new(Domain::IPV6, Type::STREAM, None)) {
            Ok(_) => Ipv6Addr::UNSPECIFIED.into(),
            Err(_) => Ipv4Addr::UNSPECIFIED.into(),
        });
    }
    Ok(resolved)
}

/// How long to wait before looking up a listener's name again. The name was first used at `since`.
pub fn look_up_gap(since: Instant) -> Duration {
    if since.elapsed() < EARLY_PERIOD { EARLY_LOOK_UP_GAP } else { LOOK_UP_GAP }
}

/// Whether a listener on one address keeps another from being bound.
pub fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    a.port() == b.port() && (a.ip().is_unspecified() || b.ip().is_unspecified())
}

/// Fails as a listener would. Nothing listens meanwhile, so no caller and no other server notices.
pub fn check_free(address: SocketAddr) -> io::Result<()> {
    bound_socket(address).map(drop)
}

/// The listener does not block.
pub fn bind_once(address: SocketAddr, backlog: Option<i32>) -> io::Result<TcpListener> {
    let socket = bound_socket(address)?;
    socket.listen(backlog.unwrap_or(i32::MAX))?;
    socket.set_nonblocking(true)?;
    Ok(socket.into())
}

fn bound_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = open_or_wait(|| Socket::new(Domain::for_address(address), Type::STREAM, None))?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

//! Binding ports.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::{Duration, Instant};
use std::{io, thread};

use proto::membership::Address;
use socket2::{Domain, Socket, Type};

/// The kernel releases a killed server's io_uring, and with it the server's sockets, a little late.
const BIND_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Without a `backlog`, the kernel's own limit applies.
pub fn bind(address: &Address, backlog: Option<i32>) -> io::Result<TcpListener> {
    let resolved = resolve(address)?;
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
    let candidates = (&*address.host, address.port).to_socket_addrs()?;
    let mut resolved = candidates.min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::NotFound)?;
    if resolved.ip().is_unspecified() {
        resolved.set_ip(match Socket::new(Domain::IPV6, Type::STREAM, None) {
            Ok(_) => Ipv6Addr::UNSPECIFIED.into(),
            Err(_) => Ipv4Addr::UNSPECIFIED.into(),
        });
    }
    Ok(resolved)
}

pub fn bind_once(address: SocketAddr, backlog: Option<i32>) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(backlog.unwrap_or(i32::MAX))?;
    Ok(socket.into())
}

//! Connect strings.

use std::fmt;
use std::io::ErrorKind;
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use super::error::Error;
use crate::security::tls::{BlockingStream, TlsContext};

const DEFAULT_PORT: u16 = 2181;

/// The servers of a connect string such as `zk1:2181,zk2,[::1]:2182`. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts(Vec<Host>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl Hosts {
    /// Every host once, starting at `first` modulo their number.
    pub fn starting_at(&self, first: usize) -> impl Iterator<Item = &Host> {
        self.0.iter().cycle().skip(first % self.0.len()).take(self.0.len())
    }
}

impl Host {
    pub fn is_wildcard(&self) -> bool {
        self.name.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
    }

    /// Looks the name up.
    pub fn is_loopback(&self) -> bool {
        let found = (self.name.as_str(), self.port).to_socket_addrs();
        found.is_ok_and(|mut found| found.any(|address| address.ip().is_loopback()))
    }

    /// Where to dial a listener with this address on the machine `name`.
    pub fn or_on(self, name: &str) -> Self {
        if self.is_wildcard() { Self { name: name.into(), ..self } } else { self }
    }

    /// Opens a blocking stream, on which each step may take `step_timeout`.
    pub fn open(&self, tls: Option<&TlsContext>, step_timeout: Duration) -> Result<BlockingStream, Error> {
        let socket = self.dial(step_timeout)?;
        socket.set_read_timeout(Some(step_timeout))?;
        socket.set_write_timeout(Some(step_timeout))?;
        let mut stream = BlockingStream::new(socket, None);
        match tls.map(|context| stream.dial_tls(context, &self.name)) {
            Some(Err(error))
                if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) =>
            {
                Err(Error::NoTls)
            }
            Some(Err(error)) => Err(error.into()),
            _ => Ok(stream),
        }
    }

    /// Looks the name up afresh, as addresses change when servers are replaced.
    fn dial(&self, step_timeout: Duration) -> Result<TcpStream, Error> {
        let mut dialled = Err(std::io::Error::other("the name has no address"));
        for address in (self.name.as_str(), self.port).to_socket_addrs()? {
            dialled = dialled.or_else(|_| TcpStream::connect_timeout(&address, step_timeout));
        }
        let stream = dialled?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

impl FromStr for Hosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('/') {
            return Err("expected host:port,host:port with no path or scheme".into());
        }
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let hosts: Vec<Host> = entries.map(str::parse).collect::<Result<_, _>>()?;
        if hosts.is_empty() { Err("expected at least one host".into()) } else { Ok(Self(hosts)) }
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !text.ends_with(']') => (name, port.parse().ok()),
            _ => (text, Some(DEFAULT_PORT)),
        };
        let name = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
            Some(ipv6) => Some(ipv6),
            None => Some(name).filter(|name| !name.contains([':', '[', ']', ' '])),
        };
        match (name, port) {
            (Some(name), Some(port @ 1..)) if !name.is_empty() => Ok(Self { name: name.into(), port }),
            _ => Err(format!("{text:?} is not host, host:port or [IPv6 address]:port")),
        }
    }
}

impl From<Host> for Hosts {
    fn from(host: Host) -> Self {
        Self(vec![host])
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Host::to_string).collect::<Vec<_>>().join(","))
    }
}

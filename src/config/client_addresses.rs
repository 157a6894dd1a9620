//! Where a server listens for clients, from its keys and from its own `server.N` line.

use std::net::{IpAddr, ToSocketAddrs};

use proto::membership::{Address, Member};

use super::error::ConfigError;
use super::source::ConfigSource;

/// The places of the client ports among a server's listeners.
pub const PLAIN_LISTENER: usize = 0;
pub const SECURE_LISTENER: usize = 1;
pub const LINEARIZABLE_LISTENER: usize = 2;

pub const LINEARIZABLE_PORT_KEY: &str = "ringkeeper.linearizableClientPort";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientAddresses {
    pub plain: Option<Address>,
    pub secure: Option<Address>,
}

impl ClientAddresses {
    pub(super) fn read(source: &mut ConfigSource) -> Result<Self, ConfigError> {
        Ok(Self { plain: address(source, "clientPort")?, secure: address(source, "secureClientPort")? })
    }

    /// The addresses in force: those of the line, and else these. A port that is given as both is secure.
    pub fn with_line(&self, own: &Member) -> Self {
        let plain = own.client.clone().or_else(|| self.plain.clone());
        let secure = own.secure_client.clone().or_else(|| self.secure.clone());
        let mut addresses = Self { plain, secure };
        if addresses.share_a_port() {
            addresses.plain = None;
        }
        addresses
    }

    /// The port for linearizable reads, which is on the address of the plain port, or else of the secure one.
    pub(super) fn read_linearizable(
        &self,
        source: &mut ConfigSource,
    ) -> Result<Option<Address>, ConfigError> {
        let Some(port) = source.ours(LINEARIZABLE_PORT_KEY).number::<u16>(1..=65535)? else {
            return Ok(None);
        };
        let others = || self.plain.iter().chain(&self.secure);
        let first = others().next().ok_or(ConfigError::Missing("clientPort"))?;
        if others().any(|other| other.port == port) {
            let allowed = "a port of its own; for the usual ports, set ringkeeper.linearizableReads=true";
            return Err(ConfigError::bad_value(LINEARIZABLE_PORT_KEY, &port.to_string(), allowed));
        }
        Ok(Some(Address { port, ..first.clone() }))
    }

    pub fn drop_those_in(&mut self, own: &Member) {
        self.plain.take_if(|_| own.client.is_some());
        self.secure.take_if(|_| own.secure_client.is_some());
    }

    pub(super) fn share_a_port(&self) -> bool {
        let (Some(plain), Some(secure)) = (&self.plain, &self.secure) else { return false };
        let share_a_host = plain.host == secure.host || is_wildcard(plain) || is_wildcard(secure);
        plain.port == secure.port && plain.port != 0 && share_a_host
    }

    pub(super) fn check_against(&self, own: &Member, source: &mut ConfigSource) -> Result<(), ConfigError> {
        if let (Some(by_key), Some(in_line)) = (&self.plain, &own.client) {
            check_agreement("clientPort", by_key, in_line, source)?;
        }
        if let (Some(by_key), Some(in_line)) = (&self.secure, &own.secure_client) {
            check_agreement("secureClientPort", by_key, in_line, source)?;
        }
        Ok(())
    }
}

fn address(source: &mut ConfigSource, port_key: &str) -> Result<Option<Address>, ConfigError> {
    let host_key = format!("{port_key}Address");
    match (source.key(&host_key).text(), source.key(port_key).number(0..=65535)?) {
        (host, Some(port)) => listen_address(&host_key, host.as_deref().unwrap_or("0.0.0.0"), port).map(Some),
        (Some(_), None) => Err(ConfigError::Invalid(format!(
            "{host_key} is set, but {port_key} is not; set both or neither"
        ))),
        (None, None) => Ok(None),
    }
}

pub(super) fn listen_address(key: &str, host: &str, port: u16) -> Result<Address, ConfigError> {
    // Java takes an empty name for the loopback address.
    let bare = if host.is_empty() { "127.0.0.1" } else { host.trim_start_matches('[').trim_end_matches(']') };
    Address::new(bare, port).ok_or_else(|| ConfigError::bad_value(key, host, "a host name or an IP address"))
}

fn check_agreement(
    key: &str,
    by_key: &Address,
    in_line: &Address,
    source: &mut ConfigSource,
) -> Result<(), ConfigError> {
    if by_key == in_line || by_key.port == in_line.port && is_wildcard(by_key) {
        return Ok(());
    }
    let conflict =
        format!("{key} and {key}Address say {by_key}, but this server's server.N line says {in_line}");
    let refusal = format!("{conflict}; make them agree, or remove the keys");
    if by_key.port != in_line.port || is_wildcard(in_line) || by_key.ip().and(in_line.ip()).is_some() {
        return Err(ConfigError::Invalid(refusal));
    }
    let of_key = look_up(by_key);
    let of_line = look_up(in_line);
    if of_key.is_empty() || of_line.is_empty() {
        source.warnings.push(format!("{conflict}, and a name does not resolve yet; using the line"));
    } else if !of_key.iter().any(|ip| of_line.contains(ip)) {
        return Err(ConfigError::NamesDiffer(refusal));
    }
    Ok(())
}

fn is_wildcard(address: &Address) -> bool {
    address.ip().is_some_and(|ip| ip.is_unspecified())
}

fn look_up(address: &Address) -> Vec<IpAddr> {
    (&*address.host, 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect()
}

//! The ip scheme: an address, with an optional prefix length.

use std::net::IpAddr;

use ipnet::IpNet;

/// As Java prints an address, which never shortens IPv6.
pub fn java_text(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|segment| format!("{segment:x}")).join(":"),
    }
}

pub fn network(text: &str) -> Option<IpNet> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()
}

pub fn covers(subject: &str, address: &str) -> bool {
    network(subject)
        .zip(address.parse::<IpAddr>().ok())
        .is_some_and(|(network, address)| network.contains(&address))
}

//! Values formatted as Java formats them, because monitoring tools parse that form.

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;

/// Begins with the ZooKeeper release whose behaviour ringkeeper has, because tools parse the start.
pub fn version() -> String {
    let built = utc(env!("RINGKEEPER_BUILT_AT").parse().unwrap_or(0));
    format!("3.9.5-ringkeeper-{}, built on {}", env!("CARGO_PKG_VERSION"), built.strftime("%F %R UTC"))
}

/// Rounds to four decimal places.
pub fn rounded(number: f64) -> f64 {
    (number * 1e4).round() / 1e4
}

pub fn decimal(number: f64) -> String {
    let number = rounded(number);
    if number == 0.0 || (1e-3..1e7).contains(&number) {
        return format!("{number:?}");
    }
    let text = format!("{number:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}

pub fn date(wall_ms: i64) -> String {
    utc(wall_ms / 1000).strftime("%a %b %d %T UTC %Y").to_string()
}

pub fn address(address: SocketAddr) -> String {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => format!("/{ip}:{}", address.port()),
        IpAddr::V6(ip) => {
            let groups = ip.segments().map(|group| format!("{group:x}"));
            format!("/[{}]:{}", groups.join(":"), address.port())
        }
    }
}

fn utc(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::UNIX_EPOCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_formatted_as_in_java() {
        let decimals = [0.0, 1.45214, 3.0, 0.0002, 1e7, 12_345_678.0].map(decimal);
        assert_eq!(decimals, ["0.0", "1.4521", "3.0", "2.0E-4", "1.0E7", "1.2345678E7"]);
        assert_eq!(date(1_000_000_000_999), "Sun Sep 09 01:46:40 UTC 2001");
        let addresses = ["[::ffff:127.0.0.1]:1", "[::1]:2"].map(|a| address(a.parse().unwrap()));
        assert_eq!(addresses, ["/127.0.0.1:1", "/[0:0:0:0:0:0:0:1]:2"]);
    }
}

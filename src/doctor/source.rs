//! Which ZooKeeper a server is being moved from, and what its clients would see change.

use std::io::ErrorKind;
use std::time::Duration;

use proto::release::{Release, WayBack};
use storage::Examined;

use super::diagnosis::{Diagnosis, Severity};
use crate::admin::SUMMARY_WORD;
use crate::client::{ConnectOptions, Host};
use crate::config::Config;
use crate::host::listen;

const TIMEOUT: Duration = Duration::from_secs(2);
const TOPIC: &str = "migration";

/// Major, minor and patch.
type Version = [u32; 3];

pub(super) fn check(config: &Config, examined: &Examined, diagnosis: &mut Diagnosis) {
    if let Some(release) = examined.zookeeper_release() {
        let running = running_version(config);
        let text = match running {
            Some([major, minor, patch]) => {
                format!("the source is ZooKeeper {major}.{minor}.{patch}, which is running")
            }
            None => format!("by its files, the source is ZooKeeper {release}"),
        };
        diagnosis.add(Severity::Ok, TOPIC, text);
        for change in changes(config, running.unwrap_or(first_version_of(release))) {
            diagnosis.add(Severity::Advice, TOPIC, change);
        }
    }
    if examined.way_back == WayBack::Open {
        let text = "the way back to ZooKeeper 3.4 stays open, so containers, TTL znodes and reconfig are refused; \
                    once 3.4 is gone for good, run `ringkeeper finish-migration`";
        diagnosis.add(Severity::Advice, TOPIC, text);
    }
}

/// Files do not show the patch, so every change since this version is possible.
fn first_version_of(release: Release) -> Version {
    match release {
        Release::V3_4 => [3, 4, 0],
        Release::V3_5 => [3, 5, 0],
        Release::V3_6 => [3, 6, 0],
        Release::V3_9 => [3, 9, 0],
    }
}

fn running_version(config: &Config) -> Option<Version> {
    version_in(&ask_own_port(config, "srvr")?)
}

pub(super) fn is_zookeeper_running(config: &Config) -> bool {
    // Without a quorum, both programs give the same answer to `srvr`.
    let is_ringkeeper = || ask_own_port(config, SUMMARY_WORD).is_some_and(|answer| !answer.is_empty());
    ask_own_port(config, "srvr").is_some_and(|answer| {
        version_in(&answer).is_some() || answer.contains("not currently serving") && !is_ringkeeper()
    })
}

fn ask_own_port(config: &Config, word: &str) -> Option<String> {
    let address = config.client_addresses.plain.as_ref()?;
    let resolved = listen::resolve(address).ok()?;
    listen::check_free(resolved).err().filter(|error| error.kind() == ErrorKind::AddrInUse)?;
    let host = Host { name: address.host.clone(), port: address.port }.or_on("localhost");
    ConnectOptions::new(host.clone().into()).ask(&host, word, TIMEOUT).ok()
}

fn version_in(srvr: &str) -> Option<Version> {
    let line =
        srvr.lines().next()?.strip_prefix("Zookeeper version: ").filter(|it| !it.contains("ringkeeper"))?;
    let mut numbers = line.split(['.', '-', ',']).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

fn changes(config: &Config, source: Version) -> Vec<&'static str> {
    let checks_exists = source >= [3, 9, 2] || ([3, 8, 4]..[3, 9, 0]).contains(&source);
    let checks_get_acl = source >= [3, 5, 5] || ([3, 4, 14]..[3, 5, 0]).contains(&source);
    let has_own_whitelist = config.whitelist.iter().any(|word| !["srvr", "isro"].contains(&word.as_str()));
    [
        (!checks_exists, "`exists` will need the READ right, as from 3.8.4 and 3.9.2; grant it to clients that test for guarded znodes"),
        (!checks_get_acl, "`getACL` will need the READ or ADMIN right, and hide digests without ADMIN, as from 3.4.14 and 3.5.5"),
        (
            source < [3, 5, 3] && !has_own_whitelist,
            "of the four-letter words, only `srvr` will be answered; name the words of your probes and monitors in 4lw.commands.whitelist",
        ),
        (
            source < [3, 5, 0] && config.monitoring.admin_address.is_some(),
            "an admin port will open, which 3.4 lacks; admin.serverPort moves it, and admin.enableServer=false closes it",
        ),
        (source < [3, 5, 0] && config.ensemble.is_some(), "clients will see the new znode /zookeeper/config, which they cannot change"),
    ]
    .into_iter()
    .filter_map(|(applies, change)| applies.then_some(change))
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_read_as_zookeeper_and_its_vendors_give_it() {
        for (line, version) in [
            ("Zookeeper version: 3.4.6-1569965, built on 02/20/2014 09:09 GMT", Some([3, 4, 6])),
            ("Zookeeper version: 3.4.5-cdh5.16.2--1, built on 06/03/2019", Some([3, 4, 5])),
            ("Zookeeper version: 3.9.5-ringkeeper-0.1.0, built on 2026", None),
            ("This ZooKeeper instance is not currently serving requests", None),
        ] {
            assert_eq!(version_in(line), version, "{line}");
        }
    }
}

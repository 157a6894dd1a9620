//! Settings that are allowed, but unwise, or that do not fit this machine.

use proto::membership::Address;

use super::diagnosis::{Diagnosis, Severity};
use crate::config::Config;
use crate::host::listen;

pub(super) fn check(config: &Config, diagnosis: &mut Diagnosis) {
    diagnosis.add(Severity::Ok, "config", "ringkeeper accepts it");
    config.warnings.iter().for_each(|warning| diagnosis.add(Severity::Advice, "config", warning));
    let purging = config.purge_interval.map_or(
        "old snapshots and logs stay until the disk is nearly full".into(),
        |interval| match interval.as_secs() {
            seconds if seconds % 3600 == 0 => format!("it runs every {} h", seconds / 3600),
            seconds => format!("it runs every {seconds} s"),
        },
    );
    diagnosis.advise_unless(
        "autopurge",
        config.purge_interval.is_some(),
        purging,
        "set autopurge.purgeInterval=1",
    );
    let Some(ensemble) = &config.ensemble else { return };
    let voters = ensemble.membership.voters().count();
    let remedy =
        "an even number survives no more failures than one fewer; add a voter, or make one an observer";
    diagnosis.advise_unless("voters", voters % 2 == 1, format!("the ensemble has {voters}"), remedy);
}

/// Looks up names, so it may block.
pub(super) fn check_addresses(config: &Config, diagnosis: &mut Diagnosis) {
    let mut check = |key: &str, address: &Address, is_awaited: bool| {
        // Any free port shows whether the host is this machine, even while the server runs.
        let Err(error) = listen::bind_at_once(&Address { port: 0, ..address.clone() }) else { return };
        let severity = if is_awaited { Severity::Advice } else { Severity::Problem };
        let outcome = if is_awaited { "the server will keep trying" } else { "the server will not start" };
        let text = format!(
            "cannot listen on {address}: {error}, so {outcome}; {key} must give an address of this machine, or a name for one"
        );
        diagnosis.add(severity, "addresses", text);
    };
    let own = config.ensemble.as_ref().and_then(|ensemble| ensemble.membership.member(ensemble.id));
    let clients = &config.client_addresses;
    for (key, address) in
        [("clientPortAddress", &clients.plain), ("secureClientPortAddress", &clients.secure)]
    {
        if let Some(address) = address {
            check(key, address, own.is_some() && address.ip().is_none());
        }
    }
    if let Some(own) = own.filter(|_| !config.replication.listen_on_all_ips) {
        own.addresses.iter().for_each(|peer| check(&format!("server.{}", own.id), &peer.quorum, true));
    }
}

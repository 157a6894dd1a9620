//! Whether the server could listen on each of its ports.

use std::io::ErrorKind;
use std::net::SocketAddr;

use proto::membership::{Address, Membership};

use super::diagnosis::{Diagnosis, Severity};
use super::running::RunningServer;
use crate::admin::ServerSummary;
use crate::client::Host;
use crate::config::Config;
use crate::host::listen;
use crate::host::ports::{BindOutcome, PortUse, planned};

const TOPIC: &str = "addresses";

/// Looks up names, so it may block.
pub(super) fn check(config: &Config, running: &RunningServer, diagnosis: &mut Diagnosis) {
    let mut earlier: Vec<(PortUse, SocketAddr)> = Vec::new();
    let mut of_running = Vec::new();
    for (port, address) in planned(config) {
        let resolved = listen::resolve(&address);
        let is_in_the_way = |&&(_, other): &&(PortUse, SocketAddr)| {
            let overlaps = |&ours| ours == other || listen::overlap(ours, other);
            address.port != 0 && resolved.as_ref().is_ok_and(overlaps)
        };
        if let Some((other, _)) = earlier.iter().find(is_in_the_way) {
            let cause =
                format!("{} and {} are both {}; change one", other.setting(), port.setting(), address.port);
            add_failure(port.outcome(config, &address, &ErrorKind::AddrInUse.into()), cause, diagnosis);
            continue;
        }
        earlier.extend(resolved.as_ref().ok().map(|&resolved| (port, resolved)));
        let Err(error) = resolved.and_then(listen::check_free) else { continue };
        if error.kind() == ErrorKind::AddrInUse && may_hold(running, port, &address) {
            of_running.push(address.port.to_string());
        } else {
            add_failure(port.outcome(config, &address, &error), port.explain(&address, &error), diagnosis);
        }
    }
    if !of_running.is_empty() && !matches!(running, RunningServer::Answers(_)) {
        let text =
            format!("taken to be in use by the server that is running: port {}", of_running.join(", "));
        diagnosis.add(Severity::Unknown, TOPIC, text);
    }
}

fn add_failure(outcome: BindOutcome, cause: String, diagnosis: &mut Diagnosis) {
    let (level, effect) = match outcome {
        BindOutcome::Stops => (Severity::Problem, "The server will not start"),
        BindOutcome::KeepsTrying => (Severity::Advice, "The server will keep trying"),
        BindOutcome::GoesWithout => (Severity::Advice, "The server will go on without that port"),
    };
    diagnosis.add(level, TOPIC, format!("{cause}. {effect}"));
}

/// Whether the port may be free once the server that runs on these files has stopped.
fn may_hold(running: &RunningServer, port: PortUse, address: &Address) -> bool {
    match (running, port) {
        (RunningServer::None, _) => false,
        (RunningServer::Presumed, _) => true,
        // The summary does not have these ports.
        (
            _,
            PortUse::Metrics
            | PortUse::SecureMetrics
            | PortUse::ObserverMaster
            | PortUse::LinearizableClients,
        ) => true,
        (RunningServer::Answers(summary), _) => ports_of(summary).contains(&address.port),
    }
}

fn ports_of(summary: &ServerSummary) -> Vec<u16> {
    let addresses = summary.client_address.iter().chain(summary.admin_port.iter().map(|port| &port.address));
    let mut ports = Vec::from_iter(addresses.filter_map(|address| Some(address.parse::<Host>().ok()?.port)));
    ports.extend(summary.secure_port);
    let membership = Membership::parse(&summary.membership).ok();
    let own =
        membership.iter().flat_map(Membership::members).filter(|member| Some(member.id.0) == summary.id);
    ports.extend(own.flat_map(|own| &own.addresses).flat_map(|peer| [peer.quorum.port, peer.election.port]));
    ports
}

//! The ports of a configuration, and what a start makes of one that cannot be bound. For the server and
//! for `ringkeeper doctor`.

use std::io;
use std::io::ErrorKind;

use proto::membership::Address;

use crate::config::{Config, LINEARIZABLE_PORT_KEY};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortUse {
    Clients,
    SecureClients,
    LinearizableClients,
    Admin,
    Metrics,
    SecureMetrics,
    Election,
    Quorum,
    ObserverMaster,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BindOutcome {
    Stops,
    KeepsTrying,
    GoesWithout,
}

/// In the order in which a start binds them.
pub fn planned(config: &Config) -> Vec<(PortUse, Address)> {
    let clients = &config.client_addresses;
    let single = [
        (PortUse::Clients, &clients.plain),
        (PortUse::SecureClients, &clients.secure),
        (PortUse::LinearizableClients, &config.linearizable_address),
        (PortUse::Admin, &config.monitoring.admin_address),
    ];
    let mut all =
        Vec::from_iter(single.into_iter().filter_map(|(port, address)| Some((port, address.clone()?))));
    let metrics = config.monitoring.prometheus_ports.iter();
    all.extend(metrics.map(|port| (PortUse::of_metrics(port.has_tls), port.address.clone())));
    let Some(own) = config.ensemble.as_ref().and_then(|ensemble| ensemble.membership.member(ensemble.id))
    else {
        return all;
    };
    for peer in &own.addresses {
        let for_observers = config.replication.observer_master_port.filter(|_| own.is_voter());
        let for_observers =
            for_observers.map(|port| (PortUse::ObserverMaster, Address { port, ..peer.quorum.clone() }));
        let of_peer = [(PortUse::Election, peer.election.clone()), (PortUse::Quorum, peer.quorum.clone())];
        for (port, mut address) in of_peer.into_iter().chain(for_observers) {
            if config.replication.listen_on_all_ips {
                address.host = "0.0.0.0".into();
            }
            if !all.contains(&(port, address.clone())) {
                all.push((port, address));
            }
        }
    }
    all
}

impl PortUse {
    pub fn of_metrics(has_tls: bool) -> Self {
        if has_tls { Self::SecureMetrics } else { Self::Metrics }
    }

    pub fn setting(self) -> &'static str {
        match self {
            Self::Clients => "clientPort",
            Self::SecureClients => "secureClientPort",
            Self::LinearizableClients => LINEARIZABLE_PORT_KEY,
            Self::Admin => "admin.serverPort",
            Self::Metrics => "metricsProvider.httpPort",
            Self::SecureMetrics => "metricsProvider.httpsPort",
            Self::Election => "the election port of this server's server.N line",
            Self::Quorum => "the quorum port of this server's server.N line",
            Self::ObserverMaster => "observerMasterPort",
        }
    }

    pub fn outcome(self, config: &Config, address: &Address, error: &io::Error) -> BindOutcome {
        let is_refused = matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied);
        match self {
            // A pod's name often exists only once the pod runs.
            Self::Clients | Self::SecureClients | Self::LinearizableClients
                if !is_refused && config.ensemble.is_some() && address.ip().is_none() =>
            {
                BindOutcome::KeepsTrying
            }
            Self::Admin if !config.needs_admin_port() => BindOutcome::GoesWithout,
            Self::Election | Self::Quorum if error.kind() != ErrorKind::AddrInUse => BindOutcome::KeepsTrying,
            Self::ObserverMaster => BindOutcome::KeepsTrying,
            _ => BindOutcome::Stops,
        }
    }

    /// The cause and the remedy.
    pub fn explain(self, address: &Address, error: &io::Error) -> String {
        let key = self.setting();
        let remedy = match (self, error.kind()) {
            (Self::Admin, _) => {
                return format!(
                    "the admin server cannot listen on {address}: {error}; change {key}, or set admin.enableServer=false"
                );
            }
            (Self::Metrics | Self::SecureMetrics, _) => format!("change {key} or metricsProvider.httpHost"),
            (_, ErrorKind::AddrInUse) => format!("stop the program that has the port, or change {key}"),
            (_, ErrorKind::PermissionDenied) => format!("grant CAP_NET_BIND_SERVICE, or change {key}"),
            (Self::Clients | Self::SecureClients, _) => {
                format!("{key}Address must give an address of this machine, or a name for one")
            }
            _ => "this server's server.N line must give an address of this machine, or a name for one".into(),
        };
        format!("cannot listen on {address}: {error}; {remedy}")
    }
}

//! The HTTP ports and the control socket.

use std::fmt::Write as _;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use proto::membership::Address;

use super::exit::{ServerExit, ServerFailure};
use crate::admin;
use crate::admin::control_socket::SocketFile;
use crate::admin::{AdminPort, Monitor, PortKind, PortSecurity, control_socket};
use crate::config::Config;
use crate::host::descriptors::DescriptorBudget;
use crate::host::listen;
use crate::host::ports::PortUse;

pub struct HttpListeners {
    ports: Vec<BoundPort>,
    control: Option<UnixListener>,
}

struct BoundPort {
    kind: PortKind,
    security: PortSecurity,
    listener: TcpListener,
}

impl HttpListeners {
    /// Lock the data directory first, since the control socket is in it.
    pub fn bind(config: &Config) -> Result<(Self, Option<SocketFile>), ServerFailure> {
        let mut ports = Vec::new();
        if let Some(address) = &config.monitoring.admin_address {
            let is_needed = config.needs_admin_port();
            let bound = if is_needed { listen::bind(address, None) } else { listen::bind_at_once(address) };
            match bound.map_err(|error| PortUse::Admin.explain(address, &error)) {
                Ok(listener) => {
                    let tls = config.tls.admin.clone();
                    let sasl = config.sasl.clients.clone();
                    let security = PortSecurity { tls, sasl, ..port_security(config, address, &listener)? };
                    ports.push(BoundPort { kind: PortKind::Admin, security, listener });
                }
                Err(reason) if is_needed => {
                    return Err(ServerFailure::new(ServerExit::AdminPortTaken, reason));
                }
                Err(reason) => tracing::warn!("{reason}. Going on without it"),
            }
        }
        for port in &config.monitoring.prometheus_ports {
            let address = &port.address;
            let listener = listen::bind(address, None).map_err(|error| {
                ServerFailure::unexpected(PortUse::of_metrics(port.has_tls).explain(address, &error))
            })?;
            let tls = config.tls.prometheus.clone().filter(|_| port.has_tls);
            let security = PortSecurity { tls, ..port_security(config, address, &listener)? };
            ports.push(BoundPort { kind: PortKind::Prometheus, security, listener });
        }
        let (control, file) = bind_control_socket(config).unzip();
        Ok((Self { ports, control }, file))
    }

    pub fn admin_port(&self, config: &Config) -> Option<AdminPort> {
        let bound = self.ports.iter().find(|port| port.kind == PortKind::Admin)?;
        let port = bound.listener.local_addr().ok()?.port();
        Some(AdminPort {
            address: Address { port, ..config.monitoring.admin_address.clone()? }.to_string(),
            needs_tls: bound.security.tls.as_ref().is_some_and(|tls| !tls.allows_plain),
            command_url: config.monitoring.http.command_url.clone(),
        })
    }

    /// Returns lines for the banner.
    pub fn serve(self, monitor: &Arc<Monitor>, descriptors: DescriptorBudget) -> std::io::Result<String> {
        let mut lines = String::new();
        for BoundPort { kind, security, listener } in self.ports {
            let address = listener.local_addr()?;
            let scheme = if security.tls.is_some() { "https" } else { "http" };
            match kind {
                PortKind::Admin => writeln!(lines, "  status page   {scheme}://{address}/"),
                PortKind::Prometheus => writeln!(lines, "  metrics       {scheme}://{address}/metrics"),
            }
            .expect("a string takes any text");
            admin::serve_port(monitor.clone(), kind, security, listener, descriptors.http)?;
        }
        if let Some(listener) = self.control {
            admin::serve_control_socket(monitor.clone(), listener, descriptors.control)?;
        }
        Ok(lines)
    }
}

fn port_security(
    config: &Config,
    address: &Address,
    listener: &TcpListener,
) -> std::io::Result<PortSecurity> {
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut host_names = vec![machine, address.host.clone()];
    let own = config.ensemble.iter().filter_map(|ensemble| ensemble.membership.member(ensemble.id));
    host_names.extend(own.flat_map(|own| &own.addresses).map(|address| address.quorum.host.clone()));
    let is_on_loopback = listener.local_addr()?.ip().to_canonical().is_loopback();
    Ok(PortSecurity { is_on_loopback, host_names, ..PortSecurity::default() })
}

/// Some file systems cannot hold a socket. The server then serves clients without one.
fn bind_control_socket(config: &Config) -> Option<(UnixListener, SocketFile)> {
    let warn = |error: &_| {
        let path = control_socket::path(&config.storage.data_dir);
        tracing::warn!(
            "cannot make the control socket {path:?}: {error}. Until a start that can, commands need the admin port and a credential"
        );
    };
    control_socket::bind(&config.storage.data_dir).inspect_err(warn).ok()
}

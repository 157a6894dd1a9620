//! The checks of the machine that come before serving, for the server and for `ringkeeper doctor`.

use std::io;

use super::cpu_layout::{AvailableCores, CpuLayout};
use super::descriptors::{DescriptorBudget, DescriptorNeeds, raise_limit};
use super::io_driver::IoDrivers;
use super::requirements;
use crate::config::{Config, ConfigError};

/// What this machine can give a server.
pub struct Preflight {
    pub layout: CpuLayout,
    pub drivers: IoDrivers,
    pub descriptors: DescriptorBudget,
}

#[derive(Debug, thiserror::Error)]
pub enum PreflightError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The kernel or a resource limit falls short. The text includes the remedy.
    #[error("{0}")]
    Requirement(String),
}

/// Also raises this process's soft limits to the hard ones.
pub fn preflight(config: &Config) -> Result<Preflight, PreflightError> {
    let layout = CpuLayout::plan(&config.cores, &AvailableCores::probe(config)?, config.id())?;
    let needs = descriptor_needs(config, layout.shards.len());
    let descriptors = DescriptorBudget::divide(raise_limit(), needs).map_err(PreflightError::Requirement)?;
    let drivers =
        IoDrivers::choose(config.io_driver, layout.shards.len(), requirements::raise_locked_memory())?;
    Ok(Preflight { layout, drivers, descriptors })
}

fn descriptor_needs(config: &Config, shards: usize) -> DescriptorNeeds {
    let monitoring = &config.monitoring;
    let http_ports = monitoring.admin_address.iter().len() + monitoring.prometheus_ports.len();
    let standalone = DescriptorNeeds { shards, http_ports, ..DescriptorNeeds::default() };
    let Some(ensemble) = &config.ensemble else { return standalone };
    let addresses = ensemble.membership.member(ensemble.id).map_or(1, |own| own.addresses.len());
    let peer_ports = addresses * (2 + usize::from(config.replication.observer_master_port.is_some()));
    DescriptorNeeds { members: ensemble.membership.members().len(), peer_ports, ..standalone }
}

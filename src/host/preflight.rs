//! The checks of the machine that come before serving, for the server and for `ringkeeper doctor`.

use std::io;

use super::cpu_layout::{AvailableCores, CpuLayout};
use super::io_driver::IoDrivers;
use super::requirements;
use crate::config::{Config, ConfigError};

/// What this machine can give a server.
pub struct Preflight {
    pub layout: CpuLayout,
    pub drivers: IoDrivers,
    /// How many clients there are file descriptors for.
    pub max_clients: usize,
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
    let members = config.ensemble.as_ref().map_or(0, |ensemble| ensemble.membership.members().len());
    let max_clients =
        requirements::prepare(layout.shards.len(), members).map_err(PreflightError::Requirement)?;
    let drivers =
        IoDrivers::choose(config.io_driver, layout.shards.len(), requirements::raise_locked_memory())?;
    Ok(Preflight { layout, drivers, max_clients })
}

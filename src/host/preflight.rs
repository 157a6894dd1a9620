//! The checks of the machine that come before serving, for the server and for `ringkeeper doctor`.

use super::cpu_layout::{AvailableCores, CpuLayout};
use super::requirements;
use crate::config::Config;

/// Makes the checks of the machine that serving begins with. Gives the cores of the pinned threads,
/// the sequencer's first, and how many clients there are descriptors for.
pub fn preflight(config: &Config) -> Result<(Vec<usize>, usize), String> {
    let available = AvailableCores::probe(config).map_err(|error| error.to_string())?;
    let layout =
        CpuLayout::plan(&config.cores, &available, config.id()).map_err(|error| error.to_string())?;
    let members = config.ensemble.as_ref().map_or(0, |ensemble| ensemble.membership.members().len());
    let room = requirements::prepare(layout.shards.len(), members)?;
    Ok((layout.hot_cores(), room))
}

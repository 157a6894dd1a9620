//! The option that leads a command to the control socket of a server on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::admin::control_socket;
use crate::config::locate;
use crate::tools::admin_client::control;
use crate::tools::admin_client::http::AdminClient;

#[derive(Debug, clap::Args)]
pub struct LocalServer {
    /// The configuration of a server on this machine, whose control socket needs no credential
    /// [default: zoo.cfg in $ZOOCFGDIR, or in the usual places]
    #[arg(long, short, value_name = "ZOO.CFG")]
    pub config: Option<PathBuf>,
}

impl LocalServer {
    /// Fails if the server named by `--config` cannot be reached. Without that option, a server whose
    /// socket denies this user is passed over.
    pub fn find(&self) -> Result<Option<AdminClient>> {
        match &self.config {
            Some(zoo_cfg) => reach(zoo_cfg).map(Some),
            None => Ok(locate::usual_data_dirs().iter().find_map(|dir| control::reach(dir).ok()?)),
        }
    }
}

pub fn reach(zoo_cfg: &Path) -> Result<AdminClient> {
    let data_dir = locate::existing_data_dir(zoo_cfg)?;
    control::reach(&data_dir)?.with_context(|| {
        let socket = control_socket::path(&data_dir);
        format!(
            "no ringkeeper listens at {socket:?}: it is stopped, or is still loading its data; see its log"
        )
    })
}

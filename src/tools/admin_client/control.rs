//! Calls to the control socket of a server on this machine.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use super::connector::WHO_MAY;
use super::http::AdminClient;
use crate::admin::control_socket;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// `None` if no server listens in `data_dir`.
pub fn reach(data_dir: &Path) -> Result<Option<AdminClient>> {
    let socket = control_socket::path(data_dir);
    match control_socket::connect(data_dir, CONNECT_TIMEOUT) {
        Ok(_) => Ok(Some(AdminClient::of_control_socket(data_dir))),
        Err(error) if control_socket::is_absent(&error) => Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("cannot use the control socket {socket:?}: {error}; {WHO_MAY}")
        }
        Err(error) => bail!("cannot use the control socket {socket:?}: {error}"),
    }
}

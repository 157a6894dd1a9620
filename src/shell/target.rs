//! Where and how the shell opens its session.

use std::time::Duration;

use state::tree::path;

use super::syntax;
use crate::client;

/// Where and how to open a session.
#[derive(Clone)]
pub struct ConnectTarget {
    pub client: client::ConnectOptions,
    /// Empty for the root.
    pub chroot: String,
    pub timeout: Duration,
    pub read_only: bool,
}

impl ConnectTarget {
    /// Takes `host:port,host:port/chroot`.
    pub fn set_connect_string(&mut self, connect_string: &str) -> Result<(), String> {
        let (hosts, root) = connect_string.split_at(connect_string.find('/').unwrap_or(connect_string.len()));
        let servers = hosts.parse()?;
        self.chroot = chroot(root)?;
        self.client.servers = servers;
        Ok(())
    }
}

pub fn chroot(text: &str) -> Result<String, String> {
    syntax::check_path(path::shown(text)).map(|()| path::stored(text).to_owned())
}

//! A session that the server opens with itself, for work of its own.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use super::monitor::Monitor;
use crate::client::{ClientSession, Error, ZkClient};

impl Monitor {
    /// It has an operator's rights, under `name`. Close it when done.
    pub(super) fn own_session(&self, name: &str) -> Result<ZkClient, Error> {
        let stream = self.shards.connect_operator((Ipv4Addr::LOCALHOST, 0).into(), name.into())?;
        ZkClient::over(OwnedFd::from(stream).into(), None, &ClientSession::operator())
    }
}

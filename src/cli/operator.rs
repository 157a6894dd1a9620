//! The options that lead a command to a server as its operator.

use anyhow::{Context, Result};

use super::local::LocalServer;
use crate::client::Login;
use crate::tools::admin_client::http;
use crate::tools::admin_client::http::AdminClient;

#[derive(Debug, clap::Args)]
pub struct OperatorArgs {
    #[command(flatten)]
    pub local: LocalServer,
    /// A server's admin port, in place of a control socket on this machine
    #[arg(long, conflicts_with = "config", value_name = "URL", value_parser = http::parse_url)]
    pub admin: Option<String>,
    #[command(flatten)]
    pub login: Login,
}

impl OperatorArgs {
    pub fn admin(&self) -> Result<AdminClient> {
        match &self.admin {
            Some(url) => AdminClient::new(url, &self.login),
            None => self.local.find()?.context(
                "found no server of this user on this machine; give its --config, or a server's --admin URL",
            ),
        }
    }
}

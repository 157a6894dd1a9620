//! `ringkeeper backup`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::local::LocalServer;
use super::report;
use super::report::EXIT_FOUND_FAULTS;
use crate::client::Login;
use crate::tools::admin_client::http;
use crate::tools::admin_client::http::AdminClient;
use crate::tools::backup;

const USUAL_URL: &str = "http://127.0.0.1:8080/commands";

const AFTER_HELP: &str = "\
Examples:
  sudo -u zookeeper ringkeeper backup --config /etc/ringkeeper/zoo.cfg /srv/backups
  RINGKEEPER_AUTH=digest:admin:secret ringkeeper backup --admin http://zk1:8080 /srv/backups

Over the admin port, the caller must be the super user, or be named by the ACL of / with every
permission. The file is loaded and checked before it gets its name.

Exit status: 0 success, 1 no backup, 2 bad options, 3 saved, but the tree does not match its digest.";

/// Save a checked snapshot of a running server, ringkeeper or ZooKeeper 3.9
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The directory that gets snapshot.<zxid>
    directory: PathBuf,
    #[command(flatten)]
    local: LocalServer,
    /// A server's admin port [default: this machine's control socket, or else http://127.0.0.1:8080]
    #[arg(long, conflicts_with = "config", value_name = "URL", value_parser = http::parse_url)]
    admin: Option<String>,
    #[command(flatten)]
    login: Login,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn reach(Args { local, admin, login, .. }: &Args) -> anyhow::Result<AdminClient> {
    match admin {
        Some(url) => AdminClient::new(url, login),
        None => local.find()?.map_or_else(|| AdminClient::new(USUAL_URL, login), Ok),
    }
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(reach(args).and_then(|admin| backup::backup(&admin, &args.directory)).and_then(
        |saved| {
            report::print(&saved, args.json)?;
            Ok(if saved.digest_matches == Some(false) { EXIT_FOUND_FAULTS } else { 0 })
        },
    ))
}

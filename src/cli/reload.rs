//! `ringkeeper reload`.

use std::process::ExitCode;

use anyhow::{Context as _, Result};

use super::local::LocalServer;
use super::report;
use super::report::EXIT_FOUND_FAULTS;
use crate::admin::ReloadReport;

const AFTER_HELP: &str = "\
SIGHUP does the same, and reports in the server's log. No client is disconnected.

Example:
  sudo -u zookeeper ringkeeper reload --config /etc/ringkeeper/zoo.cfg

Exit status: 0 every change is in force, 1 nothing was changed, 2 bad options, 3 some changes need a restart.";

/// Make a running server apply the changes to its zoo.cfg, JAAS passwords and certificates
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    server: LocalServer,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(reload(args))
}

fn reload(args: &Args) -> Result<u8> {
    let outcome: ReloadReport =
        serde_json::from_value(args.server.require()?.post("reload")?).context("the answer is no report")?;
    report::print(&outcome, args.json)?;
    Ok(if outcome.needs_restart.is_empty() { 0 } else { EXIT_FOUND_FAULTS })
}

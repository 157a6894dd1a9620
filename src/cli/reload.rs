//! `ringkeeper reload`.

use std::process::ExitCode;

use anyhow::{Context as _, Result};

use super::operator::OperatorArgs;
use super::report;
use super::report::EXIT_FOUND_FAULTS;
use crate::admin::ReloadReport;

const AFTER_HELP: &str = "\
SIGHUP does the same, and reports in the server's log. No client is disconnected.

Examples:
  sudo -u zookeeper ringkeeper reload --config /etc/ringkeeper/zoo.cfg
  RINGKEEPER_AUTH=digest:admin:secret ringkeeper reload --admin http://zk1:8080

Exit status: 0 every change is in force, 1 nothing was changed, 2 bad options, 3 some changes need a restart,
or are ignored.";

/// Make a running server apply the changes to its zoo.cfg, JAAS passwords and certificates
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    server: OperatorArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(reload(args))
}

fn reload(args: &Args) -> Result<u8> {
    let outcome: ReloadReport =
        serde_json::from_value(args.server.admin()?.post("reload")?).context("the answer is no report")?;
    report::print(&outcome, args.json)?;
    Ok(if outcome.is_all_in_force() { 0 } else { EXIT_FOUND_FAULTS })
}

//! `ringkeeper finish-migration`: closes the way back to ZooKeeper 3.4.

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::operator::OperatorArgs;
use super::report;

const POLL_GAP: Duration = Duration::from_millis(50);

const AFTER_HELP: &str = "\
After a migration from ZooKeeper 3.4, ringkeeper writes only what 3.4 can read, and so refuses
containers, TTL znodes and reconfig. This command allows them, and cannot be undone. Going back to
ZooKeeper 3.5 or later stays possible. After a migration from those releases, the command is not needed.

Example:
  sudo -u zookeeper ringkeeper finish-migration --config /etc/ringkeeper/zoo.cfg

Exit status: 0 done, 1 refused or failed, 2 bad options.";

/// Give up going back to ZooKeeper 3.4, and allow what 3.4 lacks. Run it once, on any member
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    server: OperatorArgs,
    /// How long to wait for a leader
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(finish(args))
}

fn finish(args: &Args) -> Result<u8> {
    let server = args.server.admin()?;
    let deadline = Instant::now() + Duration::from_secs(args.timeout.into());
    while server.post("finish_migration")?["finished"] != true {
        ensure!(Instant::now() < deadline, "no leader has stored the change; see `ringkeeper status`");
        thread::sleep(POLL_GAP);
    }
    report::print_done("The way back to ZooKeeper 3.4 is closed.", json!({ "finished": true }), args.json)
}

//! `ringkeeper finish-migration`: closes the way back to ZooKeeper 3.4.

use std::io::Write as _;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, ensure};

use super::local::LocalServer;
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
    server: LocalServer,
    /// How long to wait for a leader
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u32,
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(finish(args).map(|()| 0))
}

fn finish(args: &Args) -> Result<()> {
    let server = args.server.require()?;
    let deadline = Instant::now() + Duration::from_secs(args.timeout.into());
    while server.post("finish_migration")?["finished"] != true {
        ensure!(Instant::now() < deadline, "no leader has stored the change; see `ringkeeper status`");
        thread::sleep(POLL_GAP);
    }
    Ok(writeln!(io::stdout(), "The way back to ZooKeeper 3.4 is closed.")?)
}

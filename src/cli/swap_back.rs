//! `ringkeeper swap-back`: gives every session the password that ZooKeeper will check.

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::json;

use super::operator::OperatorArgs;
use super::report;
use crate::terminal::progress;

const POLL_GAP: Duration = Duration::from_millis(200);

const AFTER_HELP: &str = "\
Each client reconnects once, and keeps its session. Passwords then stay public for at least an hour,
and for as long as a ZooKeeper is a member.

Example:
  sudo -u zookeeper ringkeeper swap-back --config /etc/ringkeeper/zoo.cfg

Exit status: 0 ready, 1 not ready in time or failed, 2 bad options.";

/// Prepare the sessions for going back to ZooKeeper. Run it once, on any member
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    server: OperatorArgs,
    /// How long to wait for the last client. One that is away counts until its session expires
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    timeout: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    let done = "Every session has ZooKeeper's password. Begin the swap within an hour.";
    report::exit_code(
        prepare(args).and_then(|()| report::print_done(done, json!({ "sessions_left": 0 }), args.json)),
    )
}

fn prepare(args: &Args) -> Result<()> {
    let server = args.server.admin()?;
    let deadline = Instant::now() + Duration::from_secs(args.timeout.into());
    let _spinner = progress::spinner("waiting for clients to reconnect");
    loop {
        match server.post("swap_back")?["sessions_left"].as_u64() {
            Some(0) => return Ok(()),
            _ if Instant::now() < deadline => thread::sleep(POLL_GAP),
            Some(left) => {
                bail!("{left} sessions may still have a secret password; run this again to go on waiting")
            }
            None => bail!("no leader has taken the request; see `ringkeeper status`"),
        }
    }
}

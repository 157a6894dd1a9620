//! `ringkeeper swap-back`: gives every session the password that ZooKeeper will check.

use std::io::Write as _;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, bail};

use super::local::LocalServer;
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
    server: LocalServer,
    /// How long to wait for the last client. One that is away counts until its session expires
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    timeout: u32,
}

pub fn run(args: &Args) -> ExitCode {
    let outcome = prepare(args);
    // The exit status gives the outcome even if the text cannot be printed.
    let _ = match &outcome {
        Ok(()) => {
            writeln!(io::stdout(), "Every session has ZooKeeper's password. Begin the swap within an hour.")
        }
        Err(error) => writeln!(io::stderr(), "ringkeeper: {error:#}"),
    };
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn prepare(args: &Args) -> Result<()> {
    let server = args.server.require()?;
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

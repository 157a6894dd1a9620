//! `ringkeeper purge`.

use std::io::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};
use std::{io, thread};

use anyhow::{Context as _, Result, bail, ensure};
use storage::{ManualPurge, PurgedFile};

use super::report;
use crate::config::locate;
use crate::disk::RealDisk;
use crate::terminal::{progress, text};
use crate::tools::admin_client::control;
use crate::tools::admin_client::http::AdminClient;

const POLL_GAP: Duration = Duration::from_millis(50);

const AFTER_HELP: &str = "\
A running ringkeeper does the purge itself. Otherwise the data is loaded first, to check it.
Nothing is deleted from a server that has lost data.

Example:
  sudo -u zookeeper ringkeeper purge --config /etc/ringkeeper/zoo.cfg --keep 5

Exit status: 0 success, 1 refused or failed, 2 bad options.";

/// Delete old snapshots and logs, as autopurge does. The server may be running
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The server's configuration file
    #[arg(long, short, value_name = "ZOO.CFG")]
    config: PathBuf,
    /// How many valid snapshots to keep, with their logs: 3 or more
    #[arg(long, short = 'n', value_name = "COUNT", value_parser = clap::value_parser!(u32).range(3..))]
    keep: u32,
    /// A property, as `serve` takes it
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    properties: Vec<String>,
}

#[derive(serde::Deserialize)]
struct ReportedFile {
    path: PathBuf,
    /// Seconds since 1970.
    modified: u32,
}

pub fn run(args: &Args) -> ExitCode {
    report::show_warnings();
    report::exit_code(purge(args).map(|removed| {
        for PurgedFile { path, modified } in removed {
            let ms = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
            let time = text::local_time(ms, "%b %-d, %Y, %-I:%M:%S %p");
            // ZooKeeper's line. The exit status gives the outcome even if the line cannot be printed.
            let _ = writeln!(io::stdout(), "Removing file: {time}\t{}", path.display());
        }
        0
    }))
}

fn purge(Args { config, keep, properties }: &Args) -> Result<Vec<PurgedFile>> {
    let _spinner = progress::spinner("purging");
    if let Some(server) = control::reach(&locate::existing_data_dir(config)?)? {
        return ask(&server, *keep);
    }
    let settings = locate::storage_settings(config, properties)?;
    ensure!(
        settings.data_dir.is_dir(),
        "the dataDir {:?} does not exist; a relative one needs the server's working directory",
        settings.data_dir
    );
    match storage::purge_stopped(Arc::new(RealDisk), settings, *keep as usize)? {
        ManualPurge::Done(removed) => Ok(removed),
        ManualPurge::Failed(cause) => bail!("nothing was deleted: {cause}"),
        unfinished => unreachable!("the purge of a stopped server returned {unfinished:?}"),
    }
}

fn ask(server: &AdminClient, keep: u32) -> Result<Vec<PurgedFile>> {
    let mut answer = server.post(&format!("purge?keep={keep}"))?;
    while answer["removed"].is_null() {
        thread::sleep(POLL_GAP);
        answer = server.post("purge")?;
    }
    let reported: Vec<ReportedFile> =
        serde_json::from_value(answer["removed"].take()).context("the server's answer is malformed")?;
    let convert = |ReportedFile { path, modified }| PurgedFile {
        path,
        modified: UNIX_EPOCH + Duration::from_secs(modified.into()),
    };
    Ok(reported.into_iter().map(convert).collect())
}

//! `ringkeeper undelete`.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::report;
use super::subtree::{ApplyArgs, EndpointArgs, FilesArgs};
use crate::terminal::text;
use crate::tools::subtree::{AsOf, ExportSource, Subtree};

const AFTER_HELP: &str = "\
Examples:
  ringkeeper undelete /app                       # when was it deleted?
  ringkeeper undelete /app --as-of 0x10000002a
  ringkeeper undelete /app --as-of '2026-03-01 14:30' --admin http://zk1:8080 --auth digest:admin:secret
  ringkeeper undelete /app --as-of '2h ago' --from s3://backups/zk
  ringkeeper undelete /app --as-of latest --from /srv/backups/snapshot.10000002a

The znodes come from the server's own snapshots and logs, or from --from. The plan is shown before
anything is written. Nothing is ever deleted, and ephemeral znodes are not put back. After an
interruption, run the same command again.

Exit status: 0 success, 1 failed or not confirmed, 2 bad options, 3 znodes that differ were kept.";

/// Put a subtree back as it was, with data and ACLs, while the ensemble serves
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The top of the subtree
    #[arg(value_parser = text::parse_path)]
    path: String,
    /// A zxid, a time that is local unless it ends in Z or an offset, "10m ago", or latest.
    /// Without this option, the deletions in the logs are listed
    #[arg(long, value_name = "TIME|ZXID")]
    as_of: Option<AsOf>,
    #[command(flatten)]
    files: FilesArgs,
    #[command(flatten)]
    how: ApplyArgs,
    #[command(flatten)]
    server: EndpointArgs,
}

pub fn run(args: &Args) -> ExitCode {
    report::show_warnings();
    report::exit_code(undelete(args))
}

fn undelete(Args { path, as_of, files, how, server }: &Args) -> Result<u8> {
    let past = files.open()?;
    let has_files = past.is_some();
    let running;
    let source = match past {
        Some(past) => ExportSource::Files(past),
        None => {
            running = server.endpoint()?;
            ExportSource::Running { endpoint: &running, skips_unreadable: false }
        }
    };
    let Some(as_of) = *as_of else {
        report::print(&source.deletions(path)?, how.json)?;
        ensure!(!how.yes, "nothing was changed; --as-of says which state to put back");
        return Ok(0);
    };
    ensure!(has_files || as_of != AsOf::Latest, "`--as-of latest` is for a backup, which --from names");
    let endpoint = server.endpoint()?;
    let mut exported = Vec::new();
    source.export(path, as_of, true, &mut exported)?;
    let subtree = Subtree::read(&exported[..], how.to.as_deref())?;
    drop(exported);
    how.apply(&subtree, &endpoint)
}

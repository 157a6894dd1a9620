//! `ringkeeper restore`.

use std::path::PathBuf;
use std::process::ExitCode;

use proto::Zxid;

use super::inspect::StopArgs;
use super::report;
use crate::terminal::text;
use crate::tools::object_store::S3Options;
use crate::tools::past::Past;
use crate::tools::restore;
use crate::tools::restore::RestorePlan;

const AFTER_HELP: &str = "\
Examples:
  ringkeeper restore backups/snapshot.10000002a --into /var/lib/zookeeper-new
  ringkeeper restore /var/lib/zookeeper --log-dir /mnt/txlog --to-time '2026-03-01 14:30' --into new
  ringkeeper restore s3://backups/zk --to-time 2026-03-01T14:30:00Z --into new

Sessions and their ephemeral znodes are left out. The result starts 1000 epochs after the last one
in the source, or in --above, so that clients do not find the server behind them.

Exit status: 0 success, 1 nothing was restored, 2 bad options.";

/// Make a new data directory from a backup, or from a snapshot and logs up to a zxid or time
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A dataDir, a folder of backups, one snapshot file, or s3://bucket/prefix
    source: PathBuf,
    /// Where the logs are, if elsewhere: the dataLogDir
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
    #[command(flatten)]
    s3: S3Options,
    /// The new dataDir. It must hold no version-2 with files in it
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    #[command(flatten)]
    when: StopArgs,
    /// The highest zxid that clients have seen, if the source may be far behind it
    #[arg(long, value_name = "ZXID", value_parser = text::parse_zxid)]
    above: Option<Zxid>,
    /// Go on although the tree does not match the digests in the source
    #[arg(long)]
    ignore_digest: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    report::show_warnings();
    let plan = RestorePlan {
        into: &args.into,
        stop_at: args.when.stop_at(),
        above: args.above,
        ignore_digest: args.ignore_digest,
    };
    let restored = Past::open(&args.source, args.log_dir.as_deref(), &args.s3)
        .and_then(|past| restore::restore(&past, &plan));
    report::exit_code(restored.and_then(|restored| report::print(&restored, args.json)).map(|()| 0))
}

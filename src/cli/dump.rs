//! `ringkeeper dump`.

use std::io;
use std::io::{BufWriter, Write as _};
use std::path::PathBuf;
use std::process::ExitCode;

use super::report;
use crate::tools::dump::snapshot::SnapshotLayout;
use crate::tools::dump::{log, snapshot};

const AFTER_HELP: &str = "\
This is for programs that parse ZooKeeper's output. `ringkeeper inspect` can filter, and print JSON.

Examples:
  ringkeeper dump log /var/lib/zookeeper/version-2/log.100000001
  ringkeeper dump snapshot --data /var/lib/zookeeper/version-2/snapshot.10000002a

Exit status: 0 the file was read to its end, 1 it was not, 2 bad options.";

/// Print one log or snapshot as ZooKeeper's toolkits do
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    kind: DumpCommand,
}

#[derive(Debug, clap::Subcommand)]
enum DumpCommand {
    /// As zkTxnLogToolkit.sh
    #[command(after_help = "Example:\n  ringkeeper dump log version-2/log.100000001")]
    Log {
        /// The log
        file: PathBuf,
    },
    /// As zkSnapShotToolkit.sh
    #[command(after_help = "Example:\n  ringkeeper dump snapshot version-2/snapshot.10000002a")]
    Snapshot {
        /// The snapshot
        file: PathBuf,
        /// Show each znode's data, in base64
        #[arg(long, conflicts_with = "ncdu")]
        data: bool,
        /// Show the sizes, in the JSON that ncdu reads
        #[arg(long)]
        ncdu: bool,
    },
}

pub fn run(args: &Args) -> ExitCode {
    let mut out = BufWriter::new(io::stdout());
    let outcome = match args.kind {
        DumpCommand::Log { ref file } => log::dump(file, &mut out),
        DumpCommand::Snapshot { ref file, ncdu: true, .. } => {
            snapshot::dump(file, SnapshotLayout::Ncdu, &mut out)
        }
        DumpCommand::Snapshot { ref file, data, .. } => {
            snapshot::dump(file, SnapshotLayout::Text { with_data: data }, &mut out)
        }
    };
    let flushed = out.flush();
    report::exit_code(match outcome.and_then(|()| Ok(flushed?)) {
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => Ok(0),
        outcome => outcome.map(|()| 0),
    })
}

//! `ringkeeper inspect`.

use std::io;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use proto::Zxid;

use super::report;
use super::report::EXIT_FOUND_FAULTS;
use crate::terminal::text;
use crate::tools::archive::{Archive, LoadedTree, StopAt};
use crate::tools::{txns, verify, znodes};

const AFTER_HELP: &str = "\
Examples:
  ringkeeper inspect log /var/lib/zookeeper --path /app --since '2026-03-01 14:00'
  ringkeeper inspect tree /var/lib/zookeeper --path /app --to-zxid 0x10000002a --data
  ringkeeper inspect largest backups/snapshot.10000002a
  ringkeeper inspect verify /var/lib/zookeeper --log-dir /mnt/txlog

Exit status: 0 success, 1 could not read, 2 bad options, 3 found damage.";

/// Look into logs and snapshots, ringkeeper's or ZooKeeper's, without changing them
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    view: InspectCommand,
    /// Print JSON; `log` and `tree` print one object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum InspectCommand {
    /// List transactions
    #[command(after_help = "Example:\n  ringkeeper inspect log /var/lib/zookeeper --path /app --data")]
    Log {
        #[command(flatten)]
        source: SourceArgs,
        #[command(flatten)]
        filter: txns::TxnFilter,
        /// Show the data that was written
        #[arg(long)]
        data: bool,
    },
    /// List znodes
    #[command(after_help = "Example:\n  ringkeeper inspect tree /var/lib/zookeeper --depth 2")]
    Tree {
        #[command(flatten)]
        part: SubtreeArgs,
        /// Levels to show below --path [default: all]
        #[arg(long)]
        depth: Option<usize>,
        /// Show each znode's data
        #[arg(long)]
        data: bool,
    },
    /// Rank subtrees by size
    #[command(after_help = "Example:\n  ringkeeper inspect largest /var/lib/zookeeper --by znodes")]
    Largest {
        #[command(flatten)]
        part: SubtreeArgs,
        /// How many to show
        #[arg(long, default_value_t = 20)]
        top: usize,
        /// What to rank by
        #[arg(long, default_value = "bytes")]
        by: znodes::RankBy,
    },
    /// Check every checksum, and the digests that a server would check as it starts
    #[command(after_help = "Example:\n  ringkeeper inspect verify /var/lib/zookeeper")]
    Verify {
        #[command(flatten)]
        source: SourceArgs,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct SourceArgs {
    /// A dataDir, a directory of snapshots and logs, or one such file
    source: PathBuf,
    /// Where the logs are, if elsewhere: the dataLogDir
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub(super) struct StopArgs {
    /// Stop after this transaction [default: the last]
    #[arg(long, value_name = "ZXID", value_parser = text::parse_zxid, conflicts_with = "to_time")]
    to_zxid: Option<Zxid>,
    /// Stop before the first transaction later than this; local unless it ends in Z or an offset
    #[arg(long, value_name = "TIME", value_parser = text::parse_time)]
    to_time: Option<i64>,
}

#[derive(Debug, clap::Args)]
struct SubtreeArgs {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    when: StopArgs,
    /// Only this znode and those below it
    #[arg(long, default_value = "/", value_parser = text::parse_path)]
    path: String,
}

impl SourceArgs {
    pub(super) fn open(&self) -> anyhow::Result<Archive> {
        Archive::open(&self.source, self.log_dir.as_deref())
    }
}

impl StopArgs {
    pub(super) fn stop_at(&self) -> StopAt {
        self.to_zxid.map(StopAt::Zxid).or(self.to_time.map(StopAt::Time)).unwrap_or(StopAt::Latest)
    }
}

impl SubtreeArgs {
    fn load(&self, faults: &mut Vec<String>) -> anyhow::Result<state::tree::Tree> {
        report::show_warnings();
        let archive = self.source.open()?;
        archive.require_logs(self.when.stop_at())?;
        let LoadedTree { tree, digest_mismatches, fuzzy_until, .. } =
            archive.state_at(self.when.stop_at())?;
        if digest_mismatches > 0 {
            faults.push("this tree does not match its digests; `ringkeeper inspect verify` says more".into());
        }
        if let Some(later) = fuzzy_until {
            eprintln!("warning: this tree has parts of txns up to {later}; --log-dir adds the rest of them");
        }
        tree.get(&self.path)
            .with_context(|| format!("there is no znode {:?} at {}", self.path, tree.zxid()))?;
        Ok(tree)
    }
}

pub fn run(args: &Args) -> ExitCode {
    let is_unread = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    report::exit_code(show(args).or_else(|error| if is_unread(&error) { Ok(0) } else { Err(error) }))
}

fn show(&Args { ref view, json }: &Args) -> anyhow::Result<u8> {
    let mut out = BufWriter::new(io::stdout());
    let mut faults = Vec::new();
    match view {
        InspectCommand::Log { source, filter, data } => {
            faults = txns::list(&source.open()?, filter, *data, |entry| print_line(entry, json, &mut out))?;
        }
        InspectCommand::Tree { part, depth, data } => {
            let tree = part.load(&mut faults)?;
            znodes::list(&tree, &part.path, *depth, *data)
                .try_for_each(|node| print_line(&node, json, &mut out))?;
        }
        InspectCommand::Largest { part, top, by } => {
            report::print(&znodes::largest(&part.load(&mut faults)?, &part.path, *top, *by), json)?;
        }
        InspectCommand::Verify { source } => {
            let verified = verify::verify(&source.open()?)?;
            report::print(&verified, json)?;
            return Ok(if verified.sound { 0 } else { EXIT_FOUND_FAULTS });
        }
    }
    out.flush()?;
    faults.iter().for_each(|fault| eprintln!("error: {fault}"));
    Ok(if faults.is_empty() { 0 } else { EXIT_FOUND_FAULTS })
}

fn print_line(
    item: &(impl std::fmt::Display + serde::Serialize),
    json: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    if json { writeln!(out, "{}", serde_json::to_string(item)?) } else { writeln!(out, "{item}") }
}

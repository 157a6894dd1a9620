//! `ringkeeper export`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::report;
use super::report::EXIT_FOUND_FAULTS;
use super::subtree::{EndpointArgs, FilesArgs};
use crate::terminal::text;
use crate::tools::subtree::{AsOf, ExportSource, Exported};

const AFTER_HELP: &str = "\
Examples:
  ringkeeper export /app app.jsonl --config /etc/ringkeeper/zoo.cfg
  ringkeeper export /kafka kafka.jsonl --servers zookeeper1:2181 --jaas client.conf
  ringkeeper export /app app.jsonl --from /var/lib/zookeeper --as-of '2026-03-01 14:30'

The file has each znode's data, ACL, kind and counter of sequential children. Ephemeral znodes, zxids,
times and versions are not carried. Only its owner may read the file. A client port does not tell a
container or a TTL znode from a persistent one; the other sources do.

Exit status: 0 success, 1 no export, 2 bad options, 3 unreadable znodes were left out.";

/// Save a subtree to a file, from ringkeeper or ZooKeeper
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The top of the subtree
    #[arg(value_parser = text::parse_path)]
    path: String,
    /// The file to write; - is standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// An earlier state: a zxid, a time that is local unless it ends in Z or an offset, or "10m ago"
    #[arg(long, default_value = "latest", conflicts_with = "servers", value_name = "TIME|ZXID")]
    as_of: AsOf,
    /// Leave out the znodes that this login may not read, and name them
    #[arg(long, requires = "servers")]
    skip_unreadable: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// For a server that reads its own history: add the znodes above the subtree, and print no report
    #[arg(long, hide = true)]
    for_server: bool,
    #[command(flatten)]
    files: FilesArgs,
    #[command(flatten)]
    server: EndpointArgs,
}

pub fn run(args: &Args) -> ExitCode {
    report::show_warnings();
    report::exit_code(export(args))
}

fn export(args: &Args) -> Result<u8> {
    let write = |out: &mut dyn io::Write| {
        let endpoint;
        let source = match args.files.open()? {
            Some(past) => ExportSource::Files(past),
            None => {
                endpoint = args.server.endpoint()?;
                ExportSource::Running { endpoint: &endpoint, skips_unreadable: args.skip_unreadable }
            }
        };
        source.export(&args.path, args.as_of, args.for_server, out)
    };
    let exported = if args.file == Path::new("-") {
        let exported = write(&mut io::stdout().lock())?;
        if !args.for_server {
            eprintln!(
                "{}",
                if args.json { serde_json::to_string_pretty(&exported)? } else { exported.to_string() }
            );
        }
        exported
    } else {
        let exported = save(&args.file, args.force, write)?;
        report::print(&exported, args.json)?;
        exported
    };
    Ok(if exported.trailer.unreadable.is_empty() { 0 } else { EXIT_FOUND_FAULTS })
}

/// The file is private, and gets its name only once it is whole and on the disk.
fn save(
    file: &Path,
    replaces: bool,
    write: impl FnOnce(&mut dyn io::Write) -> Result<Exported>,
) -> Result<Exported> {
    if let Ok(existing) = file.symlink_metadata() {
        ensure!(existing.is_file(), "{file:?} is not a plain file; name one, or - for standard output");
        ensure!(replaces, "{file:?} exists; --force replaces it");
    }
    let unwritable = || format!("cannot write {file:?}");
    let whole_path = std::path::absolute(file).with_context(unwritable)?;
    let dir = whole_path.parent().with_context(unwritable)?;
    let mut partial =
        tempfile::Builder::new().prefix(".export-").tempfile_in(dir).with_context(unwritable)?;
    let exported = write(&mut partial)?;
    partial.as_file().sync_all().with_context(unwritable)?;
    if replaces { partial.persist(file) } else { partial.persist_noclobber(file) }
        .with_context(unwritable)?;
    File::open(dir).and_then(|dir| dir.sync_all()).with_context(unwritable)?;
    Ok(exported)
}

//! `ringkeeper backup`.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;

use super::local::LocalServer;
use super::report::EXIT_FOUND_FAULTS;
use super::{report, stop_signals};
use crate::admin::rules::parse_duration;
use crate::client::Login;
use crate::tools::admin_client::http;
use crate::tools::admin_client::http::AdminClient;
use crate::tools::continuous::Servers;
use crate::tools::object_store::{ObjectStore, S3Options};
use crate::tools::{backup, continuous, object_store};

const USUAL_URL: &str = "http://127.0.0.1:8080/commands";

const AFTER_HELP: &str = "\
Examples:
  sudo -u zookeeper ringkeeper backup --config /etc/ringkeeper/zoo.cfg /srv/backups
  RINGKEEPER_AUTH=digest:admin:secret ringkeeper backup --admin http://zk1:8080 /srv/backups
  ringkeeper backup --follow --config /etc/ringkeeper/zoo.cfg /srv/continuous --keep 30d
  ringkeeper backup --follow --config /etc/ringkeeper/zoo.cfg s3://backups/zk

Over the admin port, the caller must be the super user, or be named by the ACL of / with every
permission. The file is loaded and checked before it gets its name.

--follow runs until it is stopped, and waits for a server or a store that is down. Started again, it
goes on where it was. `ringkeeper restore DESTINATION` brings back any moment that is kept. For S3, set
AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.

Exit status: 0 success, 1 no backup, 2 bad options, 3 saved, but the tree does not match its digest.";

/// Save a checked snapshot of a running server, ringkeeper or ZooKeeper 3.9; or every txn, with --follow
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A directory or, with --follow, s3://bucket/prefix
    destination: PathBuf,
    /// Keep running, and store snapshots and every committed txn. Needs a ringkeeper server
    #[arg(long)]
    follow: bool,
    /// How far back --follow keeps every moment, such as 12h or 30d. Older files are deleted
    #[arg(long, requires = "follow", default_value = "7d", value_name = "DURATION", value_parser = parse_keep)]
    keep: Duration,
    #[command(flatten)]
    s3: S3Options,
    #[command(flatten)]
    local: LocalServer,
    /// A server's admin port [default: this machine's control socket, or else http://127.0.0.1:8080].
    /// --follow takes several members, with commas, and moves on when one fails
    #[arg(value_delimiter = ',')]
    #[arg(long, conflicts_with = "config", value_name = "URL", value_parser = http::parse_url)]
    admin: Vec<String>,
    #[command(flatten)]
    login: Login,
    /// Print JSON; --follow prints one object a line
    #[arg(long)]
    json: bool,
}

fn reach(Args { local, admin, login, .. }: &Args, index: usize) -> anyhow::Result<AdminClient> {
    match admin.get(index) {
        Some(url) => AdminClient::new(url, login),
        None => local.find()?.map_or_else(|| AdminClient::new(USUAL_URL, login), Ok),
    }
}

fn parse_keep(text: &str) -> Result<Duration, &'static str> {
    Some(parse_duration(text)?).filter(|keep| keep.as_secs() > 0).ok_or("expected a second or more")
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(if args.follow { follow(args).map(|()| 0) } else { save_one(args) })
}

fn save_one(args: &Args) -> anyhow::Result<u8> {
    ensure!(
        !object_store::is_url(&args.destination),
        "only --follow writes to a bucket; add it, or name a directory"
    );
    ensure!(args.admin.len() <= 1, "only --follow takes several servers");
    let saved = backup::backup(&reach(args, 0)?, &args.destination)?;
    report::print(&saved, args.json)?;
    Ok(if saved.digest_matches == Some(false) { EXIT_FOUND_FAULTS } else { 0 })
}

fn follow(args: &Args) -> anyhow::Result<()> {
    let log = tracing_subscriber::fmt().with_target(false).with_max_level(tracing::Level::INFO);
    if args.json {
        log.json().flatten_event(true).init()
    } else {
        log.with_writer(io::stderr).init()
    }
    // No waiting would cure options that do not fit together.
    (0..args.admin.len()).try_for_each(|index| reach(args, index).map(drop))?;
    let stop = stop_signals::register(1)?;
    let store = ObjectStore::open(&args.destination, &args.s3)?;
    let reach = |index| reach(args, index);
    continuous::follow(&Servers::new(args.admin.len().max(1), &reach), &store, args.keep, &stop)
}

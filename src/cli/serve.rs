//! `ringkeeper serve`

use std::path::PathBuf;
use std::process::ExitCode;

use crate::host::huge_pages::HugePages;
use crate::server;

const AFTER_HELP: &str = "\
Examples:
  ringkeeper serve
  ringkeeper serve --config /etc/zookeeper/conf/zoo.cfg -Djute.maxbuffer=4194304

Exit status: 0 stopped by a signal, 1 failure, 2 bad settings, 3 unusable data directory, 4 the admin
port is taken, 14 a peer port is taken.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A ZooKeeper configuration file. Without one: a standalone server on 127.0.0.1:2181, with
    /// its data in ./ringkeeper-data
    #[arg(long, short, value_name = "ZOO.CFG")]
    config: Option<PathBuf>,
    /// A property, as ZooKeeper's JVM takes it, or a ringkeeper.* key. Without --config, also any
    /// key of zoo.cfg
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// The least severe messages to log: error, warn, info, debug or trace [default: ringkeeper.logLevel,
    /// or else info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<tracing::Level>,
}

pub fn run(mut args: Args, huge_pages: HugePages) -> ExitCode {
    args.properties.extend(args.log_level.map(|level| format!("ringkeeper.logLevel={level}")));
    server::run(args.config.as_deref(), &args.properties, huge_pages)
}

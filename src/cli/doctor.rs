//! `ringkeeper doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::report;
use super::report::EXIT_FOUND_FAULTS;
use crate::config::Config;
use crate::doctor;
use crate::doctor::Severity;

const EXIT_ADVICE: u8 = 4;

const AFTER_HELP: &str = "\
Example:
  sudo -u zookeeper ringkeeper doctor --config /etc/zookeeper/conf/zoo.cfg -Djute.maxbuffer=4194304

Run it as the server's user, with the server's flags. It changes nothing.

Exit status: 0 the server will work, 2 bad options, 3 it will not, 4 there is advice (with --strict).";

/// Say whether a configuration, its data and this machine will work, and what to change
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The configuration file, as for `serve`
    #[arg(long, short, value_name = "ZOO.CFG")]
    config: Option<PathBuf>,
    /// A property, as for `serve`
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// Do not load the data, which takes as much memory as a server does
    #[arg(long)]
    skip_data: bool,
    /// Where /proc and /sys are, such as a host's in a container
    #[arg(long, default_value = "/", value_name = "DIR")]
    root: PathBuf,
    /// Fail on advice too
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    let config = Config::load(args.config.as_deref(), &args.properties);
    let diagnosis = doctor::examine(config.as_ref(), &args.root, !args.skip_data);
    report::exit_code(report::print(&diagnosis, args.json).map(|()| match diagnosis.worst() {
        Severity::Problem => EXIT_FOUND_FAULTS,
        Severity::Advice if args.strict => EXIT_ADVICE,
        _ => 0,
    }))
}

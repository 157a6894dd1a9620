//! `ringkeeper status`.

use std::process::ExitCode;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

use super::local::LocalServer;
use super::report;
use super::report::EXIT_FOUND_FAULTS;
use crate::client;
use crate::tools::admin_client::http;
use crate::tools::status::{EnsembleStatus, Health, StatusQuery, hand_over};

const EXIT_DOWN: u8 = 4;

const AFTER_HELP: &str = "\
Examples:
  ringkeeper status --servers zk1:2181
  sudo -u zookeeper ringkeeper status --config /etc/ringkeeper/zoo.cfg --hand-over 3

Exit status: 0 every member serves, 1 the hand-over failed, 2 bad options, 3 some member is not
known to serve or the servers are not one ensemble, 4 none serves.";

/// Show every member of an ensemble, ringkeeper or ZooKeeper, from the address of one
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    local: LocalServer,
    // Before `client`, which takes the argument away.
    #[command(flatten)]
    has_servers: HasServers,
    #[command(flatten)]
    client: client::ConnectOptions,
    /// Ask only the servers that are named, and look for no other members
    #[arg(long, conflicts_with = "hand_over")]
    given_only: bool,
    /// First make the leader, a ringkeeper, give way to this member, or to any that is up to date
    #[arg(long, value_name = "ID")]
    hand_over: Option<Option<i64>>,
    /// The leader's admin port [default: its control socket if it is on this machine, or else the port that it names]
    #[arg(long, value_name = "URL", requires = "hand_over", value_parser = http::parse_url)]
    admin: Option<String>,
    /// Use TLS for the admin port alone
    #[arg(long, requires_all = ["hand_over", "trust_store"])]
    plain_client_port: bool,
    /// How long to wait for each answer
    #[arg(long, default_value_t = 5, value_name = "SECONDS", value_parser = clap::value_parser!(u16).range(1..))]
    timeout: u16,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

/// Whether `--servers` was typed, which its default value hides.
#[derive(Debug)]
struct HasServers(bool);

impl clap::FromArgMatches for HasServers {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.value_source("servers") == Some(ValueSource::CommandLine)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|read| *self = read)
    }
}

impl clap::Args for HasServers {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

fn query(args: &Args) -> anyhow::Result<EnsembleStatus> {
    let client = client::ConnectOptions { stays_plain: args.plain_client_port, ..args.client.clone() };
    // Servers that are named may belong to another ensemble than this machine's.
    let starts_here = args.local.config.is_some() || !args.has_servers.0;
    let may_hand_over_here = args.hand_over.is_some() && args.admin.is_none();
    let control = if starts_here || may_hand_over_here { args.local.find()? } else { None };
    let local = control.as_ref().filter(|_| starts_here);
    let hosts = match local.is_none() || args.has_servers.0 {
        true => client.servers.starting_at(0).cloned().collect(),
        false => Vec::new(),
    };
    let query =
        StatusQuery { client: &client, hosts, local, timeout: Duration::from_secs(args.timeout.into()) };
    match args.hand_over {
        Some(successor) => hand_over(&query, successor, args.admin.as_deref(), control.as_ref()),
        None if args.given_only => Ok(query.ask_given_only()),
        None => Ok(query.ask_all()),
    }
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(query(args).and_then(|status| {
        report::print(&status, args.json)?;
        Ok(match status.health {
            Health::Whole => 0,
            Health::Partial => EXIT_FOUND_FAULTS,
            Health::Down => EXIT_DOWN,
        })
    }))
}

//! `ringkeeper limit`.

use std::num::NonZeroU64;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use shard::rules::Subject;

use super::operator::OperatorArgs;
use super::report;
use crate::admin::rules::{LimitList, parse_bytes};

const AFTER_HELP: &str = "\
A SUBJECT is an address (10.0.0.7), a network (10.0.0.0/24), a subtree (/app), or an identity (digest:USER,
sasl:NAME or x509:SUBJECT).

A limit reaches every member at once, and outlasts restarts. Each member counts for itself, over all of the
subject's connections to that member. A client over a rate is slowed, and keeps its session. A new watch or
ephemeral past a limit is refused with QuotaExceeded, and those that exist stay.

Examples:
  ringkeeper limit set 10.0.0.7 --requests 100 --bytes 1M
  ringkeeper limit set digest:crawler --watches 10000 --ephemerals 50
  ringkeeper limit set /app/config --requests 500 --admin http://zk1:8080 --auth digest:super:secret
  ringkeeper limit list
  ringkeeper limit lift 10.0.0.7

Exit status: 0 done, 1 failed or no such limit, 2 bad options.";

/// Set, list and lift limits on an address, an identity or a subtree
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set figures of a subject's limit. Its other figures stay
    #[command(after_help = AFTER_HELP)]
    Set {
        /// An address, a network, a subtree or an identity
        subject: Subject,
        #[command(flatten)]
        figures: Figures,
        #[command(flatten)]
        common: Common,
    },
    /// List the limits
    List(Common),
    /// Lift a subject's limit, or only the figures that are named
    Lift {
        /// As `limit list` shows it
        subject: Subject,
        /// Lift the rate of requests
        #[arg(long)]
        requests: bool,
        /// Lift the rate of bytes
        #[arg(long)]
        bytes: bool,
        /// Lift the limit on watches
        #[arg(long)]
        watches: bool,
        /// Lift the limit on ephemerals
        #[arg(long)]
        ephemerals: bool,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Figures {
    /// Requests a second. Each operation of a multi is one
    #[arg(long, value_name = "N")]
    requests: Option<NonZeroU64>,
    /// Bytes of requests and replies a second, such as 500K or 2M
    #[arg(long, value_name = "N", value_parser = parse_bytes)]
    bytes: Option<NonZeroU64>,
    /// Watches of all kinds
    #[arg(long, value_name = "N")]
    watches: Option<usize>,
    /// Ephemeral znodes
    #[arg(long, value_name = "N")]
    ephemerals: Option<usize>,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    server: OperatorArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(limit(&args.action))
}

fn limit(action: &Action) -> Result<u8> {
    let mut query = form_urlencoded::Serializer::new(String::new());
    let (command, common) = match action {
        Action::List(common) => ("limits", common),
        Action::Set { subject, figures, common } => {
            let figures = [
                ("requests", figures.requests.map(|n| n.to_string())),
                ("bytes", figures.bytes.map(|n| n.to_string())),
                ("watches", figures.watches.map(|n| n.to_string())),
                ("ephemerals", figures.ephemerals.map(|n| n.to_string())),
            ];
            query.append_pair("subject", &subject.to_string());
            query.extend_pairs(figures.into_iter().filter_map(|(name, figure)| Some((name, figure?))));
            ("set_limit", common)
        }
        Action::Lift { subject, requests, bytes, watches, ephemerals, common } => {
            let named =
                [("requests", requests), ("bytes", bytes), ("watches", watches), ("ephemerals", ephemerals)];
            query.append_pair("subject", &subject.to_string());
            query.extend_pairs(named.map(|(name, is_named)| (name, is_named.to_string())));
            ("lift_limit", common)
        }
    };
    let answer = common.server.admin()?.post(&format!("{command}?{}", query.finish()))?;
    let limits: LimitList = serde_json::from_value(answer).context("the answer is no list of limits")?;
    report::print(&limits, common.json)?;
    Ok(0)
}

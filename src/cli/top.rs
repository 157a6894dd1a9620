//! `ringkeeper top`.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use anyhow::Result;

use super::operator::OperatorArgs;
use super::report;
use super::report::EXIT_FOUND_FAULTS;
use crate::admin::traffic::Column;
use crate::tools::top;
use crate::tools::top::{Layout, TopReport, View};

const AFTER_HELP: &str = "\
One member is enough: that member asks the others. Rates cover the last 5 s, and are estimates under load.
Without --sort, the leaders of every column are listed, so an idle client with many watches shows.

Keys: q quits, and space pauses. c, h, s and z show clients, hosts, subtrees or znodes, and b both clients
and subtrees. r, i, o, l, w and e sort by requests, bytes in, bytes out, latency, watches or ephemerals;
< and > move to the next column, and a lists the leaders of all columns again.

Examples:
  sudo -u zookeeper ringkeeper top
  ringkeeper top --admin zk1:8080 --auth digest:admin:password --once --by client --sort watches

Exit status: 0 done, 1 no figures could be had, 2 bad options, 3 a single report lacks some member's figures.";

/// Show which clients and subtrees load the ensemble: requests, bytes, latency, watches and ephemerals
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    server: OperatorArgs,
    /// The lists to show [default: client,subtree; in a single report, all]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    by: Vec<View>,
    /// List only the leaders of this column, greatest first
    #[arg(long, value_name = "COLUMN")]
    sort: Option<Column>,
    /// The most rows in each list [default: as many as fit; 10 in a single report; all in JSON]
    #[arg(long, short = 'n')]
    rows: Option<NonZeroUsize>,
    /// The time between refreshes
    #[arg(long, default_value = "1", value_name = "SECONDS", value_parser = parse_interval)]
    interval: Duration,
    /// Print a single report, as is done anyway when the output is no terminal
    #[arg(long)]
    once: bool,
    /// Print a single report as JSON, with every list
    #[arg(long)]
    json: bool,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    match text.strip_suffix('s').unwrap_or(text).parse() {
        Ok(seconds @ 0.1..=3600.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected seconds, from 0.1 to 3600"),
    }
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(show(args))
}

fn show(args: &Args) -> Result<u8> {
    let server = args.server.admin()?;
    let layout = Layout { views: args.by.clone(), sort: args.sort, rows: args.rows.map(usize::from) };
    let can_redraw = io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
    if can_redraw && !args.once && !args.json {
        return top::watch(server, layout, args.interval).map(|()| 0);
    }
    let figures = TopReport::take(&server, layout)?;
    report::print(&figures, args.json)?;
    Ok(if figures.is_complete() { 0 } else { EXIT_FOUND_FAULTS })
}

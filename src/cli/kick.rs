//! `ringkeeper kick`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::de::DeserializeOwned;
use shard::rules::{KickTarget, Network};

use super::operator::OperatorArgs;
use super::report;
use super::report::EXIT_FOUND_FAULTS;
use crate::admin::rules::{BanList, KickReport, parse_duration};

const AFTER_HELP: &str = "\
Any member takes the command, and every member carries it out. A client whose connection is closed reconnects,
and keeps its session. A ban holds on every member, outlasts restarts, and ends by itself.

Examples:
  ringkeeper kick 0x1000a3f29c40001 --end-session
  ringkeeper kick 10.0.0.7 --ban 10m
  ringkeeper kick 10.0.0.7:53124 --admin http://zk1:8080 --auth digest:super:secret
  ringkeeper kick --list
  ringkeeper kick --lift 10.0.0.7

Exit status: 0 done, 1 failed or nothing matched, 2 bad options, 3 a member did not report or a session did not end.";

/// Close a client's connections or end its sessions, on whichever member, and keep an address out
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A session (0x1000a3f29c40001), an address (10.0.0.7), one connection (10.0.0.7:53124) or a network
    /// (10.0.0.0/24)
    #[arg(required_unless_present_any = ["list", "lift"], allow_negative_numbers = true)]
    target: Option<KickTarget>,
    /// End the sessions too, which deletes their ephemerals
    #[arg(long)]
    end_session: bool,
    /// Keep the address or network out for a time, such as 90s, 10m, 2h or 7d
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    ban: Option<Duration>,
    /// List the bans
    #[arg(long, conflicts_with_all = ["target", "end_session", "ban", "lift"])]
    list: bool,
    /// Lift a ban
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["target", "end_session", "ban"])]
    lift: Option<Network>,
    #[command(flatten)]
    server: OperatorArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(match args.target {
        Some(target) => kick(args, target),
        None => list_or_lift(args),
    })
}

fn kick(args: &Args, target: KickTarget) -> Result<u8> {
    let mut arguments = vec![("target", target.to_string()), ("end_session", args.end_session.to_string())];
    arguments.extend(args.ban.map(|time| ("ban", format!("{}ms", time.as_millis()))));
    let outcome: KickReport = ask(args, "kick", arguments)?;
    report::print(&outcome, args.json)?;
    Ok(if outcome.is_complete() { 0 } else { EXIT_FOUND_FAULTS })
}

fn list_or_lift(args: &Args) -> Result<u8> {
    let bans: BanList = match args.lift {
        Some(address) => ask(args, "lift_ban", vec![("address", address.to_string())])?,
        None => ask(args, "bans", Vec::new())?,
    };
    report::print(&bans, args.json)?;
    Ok(0)
}

fn ask<T: DeserializeOwned>(args: &Args, command: &str, arguments: Vec<(&str, String)>) -> Result<T> {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(arguments).finish();
    let answer = args.server.admin()?.post(&format!("{command}?{query}"))?;
    serde_json::from_value(answer).context("the answer is no report")
}

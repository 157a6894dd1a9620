//! `ringkeeper member`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use proto::ServerId;
use proto::membership::{Member, PeerType};

use super::operator::OperatorArgs;
use super::report;
use super::report::EXIT_FOUND_FAULTS;
use crate::tools::members;
use crate::tools::members::{ChangeOptions, MemberChange, Roster};

const AFTER_HELP: &str = "\
Examples:
  ringkeeper member list --config /etc/ringkeeper/zoo.cfg
  ringkeeper member add 'server.4=zk4:2888:3888;2181'
  ringkeeper member promote 4
  RINGKEEPER_AUTH=digest:admin:secret ringkeeper member remove 1 --admin http://zk2:8080

Ask any member. Every member needs reconfigEnabled=true. A change that would lose the quorum is
refused. A command whose work is done already succeeds, so each can be run again.

Exit status: 0 done, 1 refused or not done in time, 2 bad options, 3 `list` found a member out of sync.";

/// List, add, promote and remove the members of a running ensemble
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    command: MemberCommand,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum MemberCommand {
    /// Show each member's role, and whether it is in sync
    #[command(after_help = "Example:\n  ringkeeper member list --config /etc/ringkeeper/zoo.cfg")]
    List {
        #[command(flatten)]
        server: OperatorArgs,
    },
    /// Add a server as an observer, and wait until it is in sync. It may start before or after
    #[command(after_help = "Example:\n  ringkeeper member add --voter 'server.4=zk4:2888:3888;2181'")]
    Add {
        /// Its line, in quotes: 'server.4=zk4:2888:3888;2181'
        #[arg(value_parser = members::parse_line)]
        line: Member,
        /// Then promote it, as does :participant in the line
        #[arg(long)]
        voter: bool,
        /// Return once the server is listed, though it has yet to start
        #[arg(long, conflicts_with = "voter")]
        no_wait: bool,
        #[command(flatten)]
        how: ChangeArgs,
    },
    /// Make an observer a voter, once it is in sync
    #[command(after_help = "Example:\n  ringkeeper member promote 4")]
    Promote {
        /// The N of its server.N line
        id: i64,
        #[command(flatten)]
        how: ChangeArgs,
    },
    /// Remove a voter or an observer, running or not. A leader hands over
    #[command(after_help = "Example:\n  ringkeeper member remove 1")]
    Remove {
        /// The N of its server.N line
        id: i64,
        #[command(flatten)]
        how: ChangeArgs,
    },
}

#[derive(Debug, clap::Args)]
struct ChangeArgs {
    /// How long to wait until the change is done
    #[arg(long, default_value_t = 300, value_name = "SECONDS")]
    timeout: u32,
    /// Check the quorum, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    server: OperatorArgs,
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(perform(args))
}

fn perform(Args { command, json }: &Args) -> Result<u8> {
    let (change, how, waits) = match command {
        MemberCommand::List { server } => {
            let roster = Roster::ask(&server.admin()?, &server.login)?;
            report::print(&roster, *json)?;
            return Ok(if roster.is_whole() { 0 } else { EXIT_FOUND_FAULTS });
        }
        MemberCommand::Add { line, voter, no_wait, how } => {
            let role = if *voter { PeerType::Participant } else { line.role };
            (MemberChange::Add(Member { role, ..line.clone() }), how, !no_wait)
        }
        MemberCommand::Promote { id, how } => (MemberChange::Promote(ServerId(*id)), how, true),
        MemberCommand::Remove { id, how } => (MemberChange::Remove(ServerId(*id)), how, true),
    };
    let options = ChangeOptions {
        admin: &how.server.admin()?,
        login: &how.server.login,
        timeout: Duration::from_secs(how.timeout.into()),
        waits,
        is_dry_run: how.dry_run,
    };
    report::print(&members::change(change, &options)?, *json).map(|()| 0)
}

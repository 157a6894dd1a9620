//! `ringkeeper repair`: what an operator can do for a stopped server that has lost data.

use std::io;
use std::io::{ErrorKind, Write as _};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use storage;

use crate::config::{Config, EnsembleConfig};
use crate::disk::RealDisk;

const AFTER_HELP: &str = "\
Example:
  sudo -u zookeeper ringkeeper repair refill --config /etc/ringkeeper/zoo.cfg

Exit status: 0 success, 1 refused or failed, 2 bad options.";

/// Repair a stopped server. Run it as the server's user
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    action: RepairCommand,
}

#[derive(clap::Subcommand)]
enum RepairCommand {
    /// Make a member give up its history for the leader's. Its files are set aside once it has that
    #[command(after_help = "Example:\n  ringkeeper repair refill --config /etc/ringkeeper/zoo.cfg")]
    Refill(MemberArgs),
    /// Let a server that has lost data go on with the sound part of its history. Acknowledged writes may be lost
    #[command(after_help = "Example:\n  ringkeeper repair overrule --config /etc/ringkeeper/zoo.cfg")]
    Overrule(MemberArgs),
}

#[derive(clap::Args)]
struct MemberArgs {
    /// The member's configuration file
    #[arg(long, short, value_name = "ZOO.CFG")]
    config: PathBuf,
    /// A property, as `serve` takes it
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    properties: Vec<String>,
}

pub fn run(args: &Args) -> ExitCode {
    let outcome = match &args.action {
        RepairCommand::Refill(member) => refill(member),
        RepairCommand::Overrule(member) => overrule(member),
    };
    // The exit status gives the outcome even if the text cannot be printed.
    let _ = match &outcome {
        Ok(report) => writeln!(io::stdout(), "{report}"),
        Err(error) => writeln!(io::stderr(), "ringkeeper: {error:#}"),
    };
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn refill(member: &MemberArgs) -> Result<String> {
    let Config { ensemble, storage, .. } = member.load()?;
    let EnsembleConfig { id, membership, .. } =
        ensemble.context("this is a standalone server, which has no other member to copy from")?;
    ensure!(membership.voters().any(|other| other != id), "server {id} has no other voter to copy from");
    let place = std::path::absolute(&storage.data_dir)?;
    storage::request_refill(Arc::new(RealDisk), storage)?;
    Ok(format!(
        "Server {id}, in {place:?}, will give up its history for the leader's. Start it with ringkeeper, not ZooKeeper.\n\
         Once it has the leader's data, it renames its own files set-aside.*, and votes again.\n\
         Until then, `ringkeeper repair overrule` takes this back."
    ))
}

fn overrule(member: &MemberArgs) -> Result<String> {
    let Config { ensemble, storage, .. } = member.load()?;
    let place = std::path::absolute(&storage.data_dir)?;
    let last = storage::overrule_loss(Arc::new(RealDisk), storage)?.with_context(|| {
        format!("the server in {place:?} has lost no data, so there is nothing to overrule")
    })?;
    let warning = match ensemble {
        Some(_) => {
            "An acknowledged write that no member of the next quorum holds is then lost for good.\n\
             Start every member that still has its data first."
        }
        None => "Any acknowledged write after that is lost for good.",
    };
    Ok(format!(
        "WARNING: the server will go on from zxid {last}. Its old files are now named set-aside.*.\n{warning}"
    ))
}

impl MemberArgs {
    fn load(&self) -> Result<Config> {
        let config = Config::load(Some(&self.config), &self.properties)?;
        let Some(ensemble) = &config.ensemble else { return Ok(config) };
        // ZooKeeper does not lock its directories, but it holds this port.
        for own in ensemble.membership.member(ensemble.id).iter().flat_map(|own| &own.addresses) {
            let bound = TcpListener::bind((&*own.election.host, own.election.port));
            ensure!(
                !bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse),
                "the election port {} is in use; stop server {} first",
                own.election,
                ensemble.id
            );
        }
        Ok(config)
    }
}

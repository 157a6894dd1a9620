//! What `export`, `import` and `undelete` share.

use std::io;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::operator::OperatorArgs;
use super::report;
use super::report::EXIT_FOUND_FAULTS;
use crate::client::{ConnectOptions, Hosts};
use crate::terminal::text;
use crate::tools::object_store::S3Options;
use crate::tools::past::Past;
use crate::tools::subtree::{Endpoint, ImportOptions, Importer, Subtree};

#[derive(Debug, clap::Args)]
pub struct EndpointArgs {
    /// Client ports, of ringkeeper or ZooKeeper, in place of a control socket or an admin port
    #[arg(short, long, alias = "server", conflicts_with_all = ["config", "admin"], value_name = "HOST:PORT,...")]
    servers: Option<Hosts>,
    #[command(flatten)]
    operator: OperatorArgs,
}

impl EndpointArgs {
    pub fn endpoint(&self) -> Result<Endpoint> {
        Ok(match self.servers.clone() {
            Some(hosts) => Endpoint::Clients(ConnectOptions {
                login: self.operator.login.clone(),
                ..ConnectOptions::new(hosts)
            }),
            None => Endpoint::Operator(
                self.operator
                    .admin()
                    .context("without --servers, this needs a ringkeeper's control socket or admin port")?,
            ),
        })
    }
}

#[derive(Debug, clap::Args)]
pub struct FilesArgs {
    /// Read this, and not the server: a folder of backups, s3://bucket/prefix, a snapshot or a dataDir
    #[arg(long, value_name = "SOURCE")]
    from: Option<PathBuf>,
    /// Where the logs of --from are, if elsewhere: the dataLogDir
    #[arg(long, requires = "from", value_name = "DIR")]
    log_dir: Option<PathBuf>,
    #[command(flatten)]
    s3: S3Options,
}

impl FilesArgs {
    pub fn open(&self) -> Result<Option<Past>> {
        self.from.as_ref().map(|source| Past::open(source, self.log_dir.as_deref(), &self.s3)).transpose()
    }
}

#[derive(Debug, clap::Args)]
pub struct ApplyArgs {
    /// Put the subtree at this path instead
    #[arg(long, value_name = "PATH", value_parser = text::parse_path)]
    pub to: Option<String>,
    /// Replace the data and the ACL of znodes that exist and differ
    #[arg(long)]
    overwrite: bool,
    /// Leave the counters of sequential children as they come, so numbers may repeat
    #[arg(long)]
    no_counters: bool,
    /// Show the plan, and change nothing
    #[arg(long, short = 'n', conflicts_with = "yes")]
    dry_run: bool,
    /// Carry out the plan without asking
    #[arg(long, short)]
    pub yes: bool,
    /// List every znode in the plan
    #[arg(long, short)]
    verbose: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl ApplyArgs {
    /// Shows the plan, asks, and writes. Gives the exit status.
    pub fn apply(&self, subtree: &Subtree, endpoint: &Endpoint) -> Result<u8> {
        let options = ImportOptions { overwrites: self.overwrite, raises_counters: !self.no_counters };
        let importer = Importer::new(subtree, endpoint, options);
        let mut plan = importer.plan()?;
        plan.shows_all = self.verbose;
        let must_ask = !self.dry_run && !self.yes && plan.writes() > 0;
        if !self.json {
            report::print(&plan, false)?;
        } else if must_ask {
            eprintln!("{plan}");
        }
        let is_declined = must_ask && !is_confirmed()?;
        if !self.dry_run && !is_declined {
            importer.apply(&mut plan)?;
        }
        match (self.json, plan.applied) {
            (true, _) => report::print(&plan, true)?,
            (false, true) => report::print(&plan.outcome(), false)?,
            (false, false) if self.dry_run => report::print(&"Nothing was changed.", false)?,
            (false, false) => {}
        }
        if is_declined {
            bail!("nothing was changed; --yes carries out this plan");
        }
        Ok(if plan.applied && plan.keeps_differences() { EXIT_FOUND_FAULTS } else { 0 })
    }
}

fn is_confirmed() -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    write!(io::stderr(), "Carry out this plan? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

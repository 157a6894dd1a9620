//! `ringkeeper import`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::report;
use super::subtree::{ApplyArgs, EndpointArgs};
use crate::tools::subtree::Subtree;

const AFTER_HELP: &str = "\
Examples:
  ringkeeper import app.jsonl --config /etc/ringkeeper/zoo.cfg
  ringkeeper import app.jsonl --to /staging/app --servers zookeeper1:2181 --yes

The whole file is checked, and the plan is shown, before anything is written. Nothing is ever deleted.
After an interruption, run the same command again.

Exit status: 0 success, 1 failed or not confirmed, 2 bad options, 3 znodes that differ were kept.";

/// Write a file of `export` into ringkeeper or ZooKeeper
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The file to read; - is standard input
    file: PathBuf,
    #[command(flatten)]
    how: ApplyArgs,
    #[command(flatten)]
    server: EndpointArgs,
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(import(args))
}

fn import(Args { file, how, server }: &Args) -> Result<u8> {
    let to = how.to.as_deref();
    let subtree = match file == Path::new("-") {
        true => Subtree::read(io::stdin(), to),
        false => File::open(file).map_err(Into::into).and_then(|file| Subtree::read(file, to)),
    };
    how.apply(&subtree.with_context(|| format!("cannot import {file:?}"))?, &server.endpoint()?)
}

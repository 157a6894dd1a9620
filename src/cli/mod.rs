//! The command line. Each subcommand has a file, with its `Args` and its `run`.

mod backup;
mod bench;
mod doctor;
mod generate;
mod inspect;
mod local;
mod locate;
mod repair;
mod report;
mod restore;
mod serve;
mod shell;
mod status;
mod swap_back;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server
    Serve(serve::Args),
    Shell(shell::Args),
    Status(status::Args),
    Inspect(inspect::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Doctor(doctor::Args),
    Bench(bench::Args),
    Repair(repair::Args),
    SwapBack(swap_back::Args),
    #[command(hide = true)]
    Generate(generate::Args),
    #[command(hide = true)]
    Locate(locate::Args),
}

pub fn run() -> ExitCode {
    // Before the first allocations, which would each take a huge page.
    let is_withholding = crate::host::huge_pages::withhold();
    match Cli::parse().command {
        Command::Serve(args) => serve::run(args, is_withholding),
        Command::Shell(args) => shell::run(&args),
        Command::Status(args) => status::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Backup(args) => backup::run(&args),
        Command::Restore(args) => restore::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Repair(args) => repair::run(&args),
        Command::SwapBack(args) => swap_back::run(&args),
        Command::Generate(args) => generate::run(&args),
        Command::Locate(args) => locate::run(&args),
    }
}

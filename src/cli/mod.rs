//! The command line. Each subcommand has a file, with its `Args` and its `run`.

mod backup;
mod bench;
mod doctor;
mod dump;
mod export;
mod finish_migration;
mod generate;
mod import;
mod inspect;
mod kick;
mod limit;
mod local;
mod locate;
mod member;
mod operator;
mod purge;
mod reload;
mod repair;
mod report;
mod restore;
mod serve;
mod shell;
mod status;
mod stop_signals;
mod subtree;
mod swap_back;
mod tail;
mod top;
mod undelete;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run a server
    Serve(serve::Args),
    Shell(shell::Args),
    Status(status::Args),
    Top(top::Args),
    Inspect(inspect::Args),
    Dump(dump::Args),
    Purge(purge::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Tail(tail::Args),
    Undelete(undelete::Args),
    Export(export::Args),
    Import(import::Args),
    Doctor(doctor::Args),
    Bench(bench::Args),
    Kick(kick::Args),
    Limit(limit::Args),
    Reload(reload::Args),
    Member(member::Args),
    Repair(repair::Args),
    SwapBack(swap_back::Args),
    FinishMigration(finish_migration::Args),
    #[command(hide = true)]
    Generate(generate::Args),
    #[command(hide = true)]
    Locate(locate::Args),
}

pub fn run() -> ExitCode {
    // Before the first allocations, which would each take a huge page.
    let huge_pages = crate::host::huge_pages::HugePages::disable();
    crate::host::allocator::release_in_small_pieces();
    match Cli::parse().command {
        CliCommand::Serve(args) => serve::run(args, huge_pages),
        CliCommand::Shell(args) => shell::run(&args),
        CliCommand::Status(args) => status::run(&args),
        CliCommand::Top(args) => top::run(&args),
        CliCommand::Inspect(args) => inspect::run(&args),
        CliCommand::Dump(args) => dump::run(&args),
        CliCommand::Purge(args) => purge::run(&args),
        CliCommand::Backup(args) => backup::run(&args),
        CliCommand::Restore(args) => restore::run(&args),
        CliCommand::Tail(args) => tail::run(&args),
        CliCommand::Undelete(args) => undelete::run(&args),
        CliCommand::Export(args) => export::run(&args),
        CliCommand::Import(args) => import::run(&args),
        CliCommand::Doctor(args) => doctor::run(&args),
        CliCommand::Bench(args) => bench::run(&args),
        CliCommand::Kick(args) => kick::run(&args),
        CliCommand::Limit(args) => limit::run(&args),
        CliCommand::Reload(args) => reload::run(&args),
        CliCommand::Member(args) => member::run(&args),
        CliCommand::Repair(args) => repair::run(&args),
        CliCommand::SwapBack(args) => swap_back::run(&args),
        CliCommand::FinishMigration(args) => finish_migration::run(&args),
        CliCommand::Generate(args) => generate::run(&args, Cli::command()),
        CliCommand::Locate(args) => locate::run(&args),
    }
}

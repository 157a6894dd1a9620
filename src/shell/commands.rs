//! The table of commands.

use super::failure::ShellResult;
use super::session::ShellSession;
use super::syntax::{CommandLine, CommandSyntax};
use super::{admin, nodes, quotas};

type CommandHandler = fn(&mut ShellSession, &CommandLine<'_>) -> ShellResult;

pub(super) struct ShellCommand {
    pub syntax: CommandSyntax,
    pub run: CommandHandler,
}

const fn command(
    name: &'static str,
    usage: &'static str,
    options: &'static str,
    operands: usize,
    run: CommandHandler,
) -> ShellCommand {
    ShellCommand { syntax: CommandSyntax { name, usage, options, operands }, run }
}

const RECONFIG_USAGE: &str =
    "[-s] [-v version] [-file path | -members server.N=...,... | [-add server.N=...,...] [-remove N,...]]";

const ON_THE_SERVER: &[ShellCommand] = &[
    command("addWatch", "[-m PERSISTENT|PERSISTENT_RECURSIVE] path", "m=", 1, admin::add_watch),
    command("addauth", "scheme auth", "", 1, admin::add_auth),
    command("config", "[-c] [-w] [-s]", "c w s", 0, admin::config),
    command("create", "[-s] [-e] [-c] [-t ttl] path [data] [acl]", "s e c t=", 1, nodes::create),
    command("delete", "[-v version] path", "v=", 1, nodes::delete),
    command("deleteall", "path [-b batch size]", "b=", 1, nodes::delete_all),
    command("delquota", "[-n|-b|-N|-B] path", "n b N B", 1, quotas::delete),
    command("get", "[-s] [-w] [-b] [-x] path", "s w b x", 1, nodes::get),
    command("getAcl", "[-s] path", "s", 1, nodes::get_acl),
    command("getAllChildrenNumber", "path", "", 1, nodes::count_descendants),
    command("getEphemerals", "[path]", "", 0, nodes::ephemerals),
    command("listquota", "path", "", 1, quotas::list),
    command("ls", "[-s] [-w] [-R] path", "s w R", 1, nodes::ls),
    command("ls2", "path [watch]", "", 1, nodes::ls2),
    command("reconfig", RECONFIG_USAGE, "s v= file= members= add= remove=", 0, admin::reconfig),
    command("removewatches", "path [-c|-d|-p|-r|-a] [-l]", "c d p r a l", 1, admin::remove_watches),
    command("rmr", "path", "", 1, nodes::delete_all),
    command("set", "path data [-s] [-v version] [-b]", "s v= b", 2, nodes::set),
    command("setAcl", "[-s] [-v version] [-R] path acl", "s v= R", 2, nodes::set_acl),
    command("setquota", "-n|-b|-N|-B val path", "n= b= N= B=", 1, quotas::set),
    command("stat", "[-w] path", "w", 1, nodes::stat),
    command("sync", "path", "", 1, admin::sync),
    command("whoami", "", "", 0, admin::who_am_i),
];

const OF_THE_SHELL: [(&str, &str); 8] = [
    ("close", ""),
    ("connect", "[host:port]"),
    ("help", ""),
    ("history", ""),
    ("printwatches", "[on|off]"),
    ("quit", ""),
    ("redo", "cmdno"),
    ("version", ""),
];

pub(super) fn find(name: &str) -> Option<&'static ShellCommand> {
    ON_THE_SERVER.iter().find(|command| command.syntax.name == name)
}

/// Names and usages, in order.
pub(super) fn all() -> Vec<(&'static str, &'static str)> {
    let mut all: Vec<_> = ON_THE_SERVER
        .iter()
        .map(|command| (command.syntax.name, command.syntax.usage))
        .chain(OF_THE_SHELL)
        .collect();
    all.sort_unstable();
    all
}

pub(super) fn help() -> String {
    all().iter().fold("Commands:".into(), |text, (name, usage)| format!("{text}\n\t{name} {usage}"))
}

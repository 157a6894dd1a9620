//! An interactive and scriptable client with zkCli's commands and output.

mod admin;
mod commands;
mod editor;
mod failure;
mod format;
mod interpreter;
mod nodes;
mod quotas;
mod session;
mod syntax;
mod target;
mod watches;

use std::collections::VecDeque;
use std::io;
use std::io::IsTerminal;

pub use target::{ConnectTarget, chroot};

use self::interpreter::Shell;
use self::session::{SharedSession, ShellSession};

/// Gives the exit status of the last command.
pub fn run(target: ConnectTarget, command: &[String]) -> u8 {
    let session = SharedSession::new(ShellSession::new(target));
    let mut shell = Shell { session, history: VecDeque::new(), count: 0, status: 0, has_quit: false };
    let outcome = if command.is_empty() && io::stdin().is_terminal() {
        editor::run_prompt(&mut shell)
    } else {
        shell.run_script(command)
    };
    if outcome.is_err() {
        shell.record_result(outcome);
    }
    shell.session.lock().close();
    shell.status
}

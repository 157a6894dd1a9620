//! An interactive and scriptable client with zkCli's commands and output.

mod admin;
mod commands;
mod editor;
mod failure;
mod format;
mod link;
mod nodes;
mod quotas;
mod syntax;
mod watches;

use std::collections::VecDeque;
use std::io;
use std::io::BufRead;
use std::io::IsTerminal;
use std::io::Read;
use std::time::Duration;

use state::tree::path;

use self::failure::ShellFailure;
use self::failure::ShellResult;
use self::format::print;
use self::format::print_error;
use self::link::SharedSession;
use self::link::ShellSession;
use crate::client;

/// Far above a znode's data in base64.
const MAX_LINE_BYTES: u64 = 128 << 20;
const MAX_HISTORY: usize = 1000;

/// Where and how to open a session.
#[derive(Clone)]
pub struct ConnectTarget {
    pub client: client::ConnectOptions,
    /// Empty for the root.
    pub chroot: String,
    pub timeout: Duration,
    pub read_only: bool,
}

impl ConnectTarget {
    /// Takes `host:port,host:port/chroot`.
    pub fn set_connect_string(&mut self, connect_string: &str) -> Result<(), String> {
        let (hosts, root) = connect_string.split_at(connect_string.find('/').unwrap_or(connect_string.len()));
        (self.client.servers, self.chroot) = (hosts.parse()?, chroot(root)?);
        Ok(())
    }
}

pub fn chroot(text: &str) -> Result<String, String> {
    syntax::check_path(path::shown(text)).map(|()| path::stored(text).to_owned())
}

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

struct Shell {
    session: SharedSession,
    /// The latest lines, of which there have been `count`.
    history: VecDeque<String>,
    count: usize,
    status: u8,
    has_quit: bool,
}

impl Shell {
    fn run_script(&mut self, command: &[String]) -> ShellResult {
        if command.first().is_none_or(|name| commands::find(name).is_some()) {
            self.session.lock().open()?;
        }
        if !command.is_empty() {
            return self.dispatch(command);
        }
        while !self.has_quit {
            let mut line = String::new();
            match io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line) {
                Ok(0) => break,
                Ok(len) if len as u64 == MAX_LINE_BYTES => return Err("A line is longer than 128 MiB".into()),
                Ok(_) => {
                    for line in line.trim_start_matches('\u{feff}').split('\r') {
                        if !self.has_quit {
                            self.execute(line);
                        }
                    }
                }
                Err(error) => return Err(format!("Cannot read the commands: {error}").into()),
            }
        }
        Ok(())
    }

    fn execute(&mut self, line: &str) {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            return;
        }
        if self.history.len() == MAX_HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(line.to_owned());
        self.count += 1;
        let outcome = syntax::split(line).and_then(|words| self.dispatch(&words));
        if !self.has_quit {
            self.record_result(outcome);
        }
    }

    fn record_result(&mut self, outcome: ShellResult) {
        self.status = outcome.map_or_else(
            |ShellFailure { message, status }| {
                print_error(message);
                status
            },
            |()| 0,
        );
    }

    fn dispatch(&mut self, words: &[String]) -> ShellResult {
        let argument = words.get(1).map(String::as_str);
        match (words[0].as_str(), argument) {
            ("quit" | "exit", _) => self.has_quit = true,
            ("help", _) => print(commands::help()),
            ("version", _) => print(concat!("ringkeeper CLI version: ", env!("CARGO_PKG_VERSION"))),
            ("history", _) => self.numbered_history().rev().take(11).rev().for_each(|(number, line)| {
                print(format_args!("{number} - {line}"));
            }),
            ("redo", _) => return self.redo(argument.and_then(|number| number.parse().ok())),
            ("connect", _) => return self.session.lock().connect(argument),
            ("close", _) => self.session.lock().close(),
            ("printwatches", Some(switch)) => self.session.lock().prints_watches = switch == "on",
            ("printwatches", None) => {
                print(format_args!(
                    "printwatches is {}",
                    if self.session.lock().prints_watches { "on" } else { "off" }
                ));
            }
            (name, _) => {
                let Some(command) = commands::find(name) else {
                    print_error(commands::help());
                    let message = format!("Command not found: Command not found {name}");
                    return Err(ShellFailure { message, status: 127 });
                };
                let line = syntax::CommandLine::parse(command, &words[1..])?;
                return (command.run)(&mut self.session.lock(), &line);
            }
        }
        Ok(())
    }

    fn numbered_history(&self) -> impl DoubleEndedIterator<Item = (usize, &String)> + ExactSizeIterator {
        (self.count - self.history.len()..self.count).zip(&self.history)
    }

    fn redo(&mut self, wanted: Option<usize>) -> ShellResult {
        let earlier = self.numbered_history().rev().skip(1).find(|(number, _)| Some(*number) == wanted);
        let line = earlier.ok_or("Command index out of range")?.1.clone();
        let words = syntax::split(&line)?;
        if words[0] == "redo" {
            return Err("No redoing redos".into());
        }
        self.history.pop_back();
        self.history.push_back(line);
        self.dispatch(&words)
    }
}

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
use std::io::{
    BufRead, IsTerminal, Read, {self},
};
use std::time::Duration;

use state::tree::path;

use self::failure::{Failure, Outcome};
use self::format::{complain, say};
use self::link::{Link, SharedLink};
use crate::client;

/// Far above a znode's data in base64.
const MAX_LINE_BYTES: u64 = 128 << 20;
const MAX_HISTORY: usize = 1000;

/// Where and how to open a session.
#[derive(Clone)]
pub struct Target {
    pub client: client::Options,
    /// Empty for the root.
    pub chroot: String,
    pub timeout: Duration,
    pub read_only: bool,
}

impl Target {
    /// Takes `host:port,host:port/chroot`.
    pub fn aim_at(&mut self, connect_string: &str) -> Result<(), String> {
        let (hosts, root) = connect_string.split_at(connect_string.find('/').unwrap_or(connect_string.len()));
        (self.client.servers, self.chroot) = (hosts.parse()?, chroot(root)?);
        Ok(())
    }
}

pub fn chroot(text: &str) -> Result<String, String> {
    syntax::check_path(path::shown(text)).map(|()| path::stored(text).to_owned())
}

/// Gives the exit status of the last command.
pub fn run(target: Target, command: &[String]) -> u8 {
    let link = SharedLink::new(Link::new(target));
    let mut shell = Shell { link, history: VecDeque::new(), count: 0, status: 0, has_quit: false };
    let outcome = if command.is_empty() && io::stdin().is_terminal() {
        editor::converse(&mut shell)
    } else {
        shell.run_script(command)
    };
    if outcome.is_err() {
        shell.conclude(outcome);
    }
    shell.link.lock().close();
    shell.status
}

struct Shell {
    link: SharedLink,
    /// The latest lines, of which there have been `count`.
    history: VecDeque<String>,
    count: usize,
    status: u8,
    has_quit: bool,
}

impl Shell {
    fn run_script(&mut self, command: &[String]) -> Outcome {
        if command.first().is_none_or(|name| commands::find(name).is_some()) {
            self.link.lock().open()?;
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
            self.conclude(outcome);
        }
    }

    fn conclude(&mut self, outcome: Outcome) {
        self.status = outcome.map_or_else(
            |Failure { message, status }| {
                complain(message);
                status
            },
            |()| 0,
        );
    }

    fn dispatch(&mut self, words: &[String]) -> Outcome {
        let argument = words.get(1).map(String::as_str);
        match (words[0].as_str(), argument) {
            ("quit" | "exit", _) => self.has_quit = true,
            ("help", _) => say(commands::help()),
            ("version", _) => say(concat!("ringkeeper CLI version: ", env!("CARGO_PKG_VERSION"))),
            ("history", _) => self.numbered_history().rev().take(11).rev().for_each(|(number, line)| {
                say(format_args!("{number} - {line}"));
            }),
            ("redo", _) => return self.redo(argument.and_then(|number| number.parse().ok())),
            ("connect", _) => return self.link.lock().connect(argument),
            ("close", _) => self.link.lock().close(),
            ("printwatches", Some(switch)) => self.link.lock().prints_watches = switch == "on",
            ("printwatches", None) => {
                say(format_args!(
                    "printwatches is {}",
                    if self.link.lock().prints_watches { "on" } else { "off" }
                ));
            }
            (name, _) => {
                let Some(command) = commands::find(name) else {
                    complain(commands::help());
                    let message = format!("Command not found: Command not found {name}");
                    return Err(Failure { message, status: 127 });
                };
                let line = syntax::Line::parse(command, &words[1..])?;
                return (command.run)(&mut self.link.lock(), &line);
            }
        }
        Ok(())
    }

    fn numbered_history(&self) -> impl DoubleEndedIterator<Item = (usize, &String)> + ExactSizeIterator {
        (self.count - self.history.len()..self.count).zip(&self.history)
    }

    fn redo(&mut self, wanted: Option<usize>) -> Outcome {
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

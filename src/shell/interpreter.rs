//! Runs one line after another, and keeps the history and the exit status.

use std::collections::VecDeque;
use std::io;
use std::io::{BufRead, Read};

use super::failure::{ShellFailure, ShellResult};
use super::format::{print, print_error};
use super::session::SharedSession;
use super::{commands, syntax};

/// Far above a znode's data in base64.
const MAX_LINE_BYTES: u64 = 128 << 20;

pub(super) const MAX_HISTORY: usize = 1000;

pub(super) struct Shell {
    pub session: SharedSession,
    /// The latest lines, of which there have been `count`.
    pub history: VecDeque<String>,
    pub count: usize,
    pub status: u8,
    pub has_quit: bool,
}

impl Shell {
    pub fn run_script(&mut self, command: &[String]) -> ShellResult {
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

    pub fn execute(&mut self, line: &str) {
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

    pub fn record_result(&mut self, outcome: ShellResult) {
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
                let line = syntax::CommandLine::parse(&command.syntax, &words[1..])?;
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

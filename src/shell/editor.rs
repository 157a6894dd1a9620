//! The prompt: line editing, history and completion.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::mpsc::TrySendError;

use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::Validator;
use rustyline::{CompletionType, Config, Context, Editor, ExternalPrinter, Helper};
use state::tree::path;

use super::commands;
use super::failure::{ShellFailure, ShellResult};
use super::format::{print, print_error};
use super::interpreter::{MAX_HISTORY, Shell};
use super::nodes::child_of;
use super::session::SharedSession;
use crate::terminal::text::for_terminal;

/// Further events are printed across the prompt.
const MAX_UNPRINTED_EVENTS: usize = 1024;

struct Completions(SharedSession);

impl Completer for Completions {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        let start = start_of_word(&line[..cursor]);
        let word = &line[start..cursor];
        let pair = |display: &str, replacement| Pair { display: display.into(), replacement };
        if line[..start].trim().is_empty() {
            let names = commands::all().into_iter().filter(|(name, _)| name.starts_with(word));
            return Ok((start, names.map(|(name, _)| pair(name, format!("{name} "))).collect()));
        }
        let Some((parent, begun)) = path::split(word.trim_start_matches(['"', '\''])) else {
            return Ok((start, Vec::new()));
        };
        let (mut names, _) = self.0.lock().children(path::shown(parent), false).unwrap_or_default();
        names.retain(|name| name.starts_with(begun));
        let needs_quotes = word.starts_with(['"', '\'']) || names.iter().any(|name| name.contains(' '));
        let quote = match word.starts_with('\'') {
            true => "'",
            false if needs_quotes => "\"",
            false => "",
        };
        let candidates =
            names.iter().map(|name| pair(name, format!("{quote}{}{quote}", child_of(parent, name))));
        Ok((start, candidates.collect()))
    }
}

/// Where the last word begins. It may be quoted and hold blanks.
fn start_of_word(line: &str) -> usize {
    let mut start = 0;
    let mut quote = None;
    for (index, c) in line.char_indices() {
        match (quote, c) {
            (None, ' ') => start = index + 1,
            (None, '"' | '\'') if index == start => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
    }
    start
}

impl Hinter for Completions {
    type Hint = String;
}
impl Highlighter for Completions {}
impl Validator for Completions {}
impl Helper for Completions {}

impl From<ReadlineError> for ShellFailure {
    fn from(error: ReadlineError) -> Self {
        format!("Cannot use the terminal: {error}").into()
    }
}

fn history_file() -> Option<PathBuf> {
    std::env::home_dir().map(|quota_node| quota_node.join(".ringkeeper_history"))
}

pub(super) fn run_prompt(shell: &mut Shell) -> ShellResult {
    shell.session.lock().open()?;
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(MAX_HISTORY)?;
    let mut editor = Editor::<Completions, FileHistory>::with_config(config.build())?;
    editor.set_helper(Some(Completions(shell.session.clone())));
    // A dumb terminal has no such printer, and no line to protect.
    if let Ok(mut printer) = editor.create_external_printer() {
        // The printer blocks until the editor takes its text, while the editor may be waiting for the session.
        let (sender, texts) = std::sync::mpsc::sync_channel::<String>(MAX_UNPRINTED_EVENTS);
        std::thread::spawn(move || {
            texts.iter().try_for_each(|text| printer.print(for_terminal(&text) + "\n"))
        });
        shell.session.lock().print_event = Box::new(move |text| {
            if let Err(TrySendError::Full(text) | TrySendError::Disconnected(text)) = sender.try_send(text) {
                print(text);
            }
        });
    }
    let mut file = history_file();
    match file.as_ref().map(|file| editor.load_history(file)) {
        Some(Err(ReadlineError::Io(error))) if error.kind() == ErrorKind::NotFound => {}
        Some(Err(error)) => print_error(format_args!("Cannot read the history: {error}")),
        _ => {}
    }
    print("Tab completes commands and paths; `help` lists the commands.");
    while !shell.has_quit {
        let prompt = format!("[zk: {} {}] ", shell.session.lock().describe(), shell.count);
        let typed = match editor.readline(&prompt) {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            typed => typed?,
        };
        // A paste may hold many lines.
        for line in typed.lines() {
            if !line.contains("addauth") {
                editor.add_history_entry(line)?;
            }
            if !shell.has_quit {
                shell.execute(line);
            }
        }
        if let Some(Err(error)) = file.as_ref().map(|file| editor.append_history(file)) {
            print_error(format_args!("Cannot save the history: {error}"));
            file = None;
        }
    }
    Ok(())
}

//! How the operator's commands print and end.

use std::fmt::Display;
use std::io;
use std::io::Write;
use std::process::ExitCode;

use serde::Serialize;

/// The command ran, and found something wrong.
pub const EXIT_FOUND_FAULTS: u8 = 3;

pub fn print(report: &(impl Display + Serialize), as_json: bool) -> anyhow::Result<()> {
    let text =
        if as_json { without_controls(&serde_json::to_string_pretty(report)?) } else { report.to_string() };
    match writeln!(io::stdout(), "{text}") {
        // The exit status still tells what was found.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

/// For a command whose report is one sentence. Gives the exit status.
pub fn print_done(sentence: &str, fields: serde_json::Value, as_json: bool) -> anyhow::Result<u8> {
    if as_json { print(&fields, true) } else { print(&sentence, false) }.map(|()| 0)
}

/// JSON need not escape the controls from DEL up, but a terminal obeys some of them.
fn without_controls(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        if c.is_control() && c > '~' { text += &format!("\\u{:04x}", c as u32) } else { text.push(c) }
    }
    text
}

/// Prints the storage layer's warnings, such as those for skipped files.
pub fn show_warnings() {
    let format = tracing_subscriber::fmt().with_writer(io::stderr).without_time().with_target(false);
    format.with_max_level(tracing::Level::WARN).init();
}

pub fn exit_code(outcome: anyhow::Result<u8>) -> ExitCode {
    match outcome {
        Ok(status) => status.into(),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

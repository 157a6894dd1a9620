//! Where log lines end up: standard error, or a file that can be rotated. Every write here may block.

use std::fmt::Write as _;
use std::fs::File;
use std::io;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde_json::{Map, json};
use tracing::Level;

#[derive(Clone)]
pub struct LogFile {
    /// `None` is standard error.
    named: Option<Arc<NamedFile>>,
    is_json: bool,
}

struct NamedFile {
    path: PathBuf,
    /// Never locked during a write, so a stalled one does not hold up reopening.
    file: Mutex<Arc<File>>,
}

impl LogFile {
    pub fn open(path: Option<&Path>, is_json: bool) -> io::Result<Self> {
        let named =
            |path: &Path| append_to(path).map(|file| NamedFile { path: path.into(), file: file.into() });
        Ok(Self { named: path.map(named).transpose()?.map(Arc::new), is_json })
    }

    /// If this fails, lines go on to the old file.
    pub fn reopen(&self) -> io::Result<()> {
        if let Some(named) = &self.named {
            let file = append_to(&named.path)?;
            *named.file.lock().expect("a panic ends the process") = file;
        }
        Ok(())
    }

    pub fn is_stderr(&self) -> bool {
        self.named.is_none()
    }

    pub fn is_json(&self) -> bool {
        self.is_json
    }

    pub fn lines(&self) -> LogLines<'_> {
        LogLines { file: self, text: String::new() }
    }

    fn append(&self, lines: &[u8]) -> io::Result<()> {
        let Some(named) = &self.named else { return io::stderr().write_all(lines) };
        let mut file = named.file.lock().expect("a panic ends the process").clone();
        file.write_all(lines)
    }
}

fn append_to(path: &Path) -> io::Result<Arc<File>> {
    let file = File::options().append(true).create(true).mode(0o640).open(path);
    file.map(Arc::new).map_err(|error| io::Error::new(error.kind(), format!("cannot open {path:?}: {error}")))
}

impl Write for LogFile {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        self.append(lines).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Lines in the form of `tracing`'s, for what must bypass its level and its queue.
pub struct LogLines<'a> {
    file: &'a LogFile,
    text: String,
}

impl LogLines<'_> {
    pub fn add(&mut self, wall_ms: i64, level: Level, thread: &str, fields: &[(&str, &str)]) {
        let time = format!("{:.6}", Timestamp::from_millisecond(wall_ms).unwrap_or_default());
        let line = if self.file.is_json {
            let mut line = Map::from_iter(fields.iter().map(|&(key, value)| (key.into(), value.into())));
            let own = [("timestamp", &*time), ("level", level.as_str()), ("threadName", thread)];
            line.extend(own.map(|(key, value)| (key.into(), value.into())));
            json!(line).to_string()
        } else {
            let field = |&(key, value): &(&str, &str)| match key {
                "message" => escaped(value),
                _ => format!("{key}={}", escaped(value)),
            };
            format!("{time} {level:>5} {thread} {}", Vec::from_iter(fields.iter().map(field)).join("\t"))
        };
        writeln!(self.text, "{line}").expect("a string takes any text");
    }

    pub fn size(&self) -> usize {
        self.text.len()
    }

    pub fn write(self) -> io::Result<()> {
        self.file.append(self.text.as_bytes())
    }
}

/// Escapes control characters, so that a client cannot forge lines or fields in the log.
fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') {
            true => escaped.extend(c.escape_default()),
            false => escaped.push(c),
        }
    }
    escaped
}

//! Where log lines end up: standard error, or a file that can be rotated. Every write here may block.

use std::fmt::Write as _;
use std::fs::{File, OpenOptions};
use std::io;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use rustix::fs::Access;
use serde_json::{Map, json};
use tracing::Level;

/// Clones follow each change of the target. The lock is never held during a write, so a stalled write
/// holds up no change.
#[derive(Clone)]
pub struct LogFile(Arc<Mutex<Arc<LogTarget>>>);

struct LogTarget {
    /// `None` is standard error.
    named: Option<(PathBuf, File)>,
    is_json: bool,
}

impl LogFile {
    pub fn open(path: Option<&Path>, is_json: bool) -> io::Result<Self> {
        let named = |path: &Path| match appending().create(true).open(path) {
            Ok(file) => Ok((path.into(), file)),
            Err(error) => Err(cannot_open(path, &error)),
        };
        Ok(Self(Arc::new(Mutex::new(LogTarget { named: path.map(named).transpose()?, is_json }.into()))))
    }

    /// If this fails, lines go on to the old file.
    pub fn reopen(&self) -> io::Result<()> {
        let target = self.target();
        let reopened = Self::open(target.named.as_ref().map(|(path, _)| &**path), target.is_json)?.target();
        let mut current = self.0.lock().expect("a panic ends the process");
        // A reload may have named another file meanwhile.
        if Arc::ptr_eq(&current, &target) {
            *current = reopened;
        }
        Ok(())
    }

    pub fn switch_to(&self, other: &Self) {
        *self.0.lock().expect("a panic ends the process") = other.target();
    }

    pub fn is_stderr(&self) -> bool {
        self.target().named.is_none()
    }

    pub fn is_json(&self) -> bool {
        self.target().is_json
    }

    pub fn lines(&self) -> LogLines<'_> {
        LogLines { file: self, is_json: self.is_json(), text: String::new() }
    }

    fn target(&self) -> Arc<LogTarget> {
        self.0.lock().expect("a panic ends the process").clone()
    }

    fn append(&self, lines: &[u8]) -> io::Result<()> {
        match self.target().named.as_ref().map(|(_, file)| file) {
            Some(mut file) => file.write_all(lines),
            None => io::stderr().write_all(lines),
        }
    }
}

/// Fails as [`LogFile::open`] would, but makes no file.
pub fn check_usable(path: &Path) -> io::Result<()> {
    let may_write = |path: &Path, also| Ok(rustix::fs::access(path, Access::WRITE_OK | also)?);
    let outcome = match path.metadata() {
        // Opening and closing a pipe would end its reader.
        Ok(found) if found.file_type().is_fifo() => may_write(path, Access::empty()),
        Err(error)
            if error.kind() == ErrorKind::NotFound
                && !path.as_os_str().as_encoded_bytes().ends_with(b"/") =>
        {
            let created = path.read_link().map_or(path.into(), |target| path.with_file_name(target));
            may_write(&created.with_file_name("."), Access::EXEC_OK)
        }
        _ => appending().open(path).map(drop),
    };
    outcome.map_err(|error| cannot_open(path, &error))
}

fn appending() -> OpenOptions {
    File::options().append(true).mode(0o640).clone()
}

fn cannot_open(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot open {path:?}: {error}"))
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
    is_json: bool,
    text: String,
}

impl LogLines<'_> {
    pub fn add(&mut self, wall_ms: i64, level: Level, thread: &str, fields: &[(&str, &str)]) {
        let time = format!("{:.6}", Timestamp::from_millisecond(wall_ms).unwrap_or_default());
        let line = if self.is_json {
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

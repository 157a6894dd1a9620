//! A reply, and the JSON form of a command's result.

use std::io;
use std::io::Write;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::HeaderMap;

use super::json::{Json, JsonFields};
use super::tunnel::Tunnel;

pub(super) type WriteBody<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

pub(super) struct HttpReply<'a> {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: HttpBody<'a>,
}

pub(super) enum HttpBody<'a> {
    /// Kept whole in memory until it has been sent.
    Short(WriteBody<'a>),
    Long(LongBody),
    Tunnel(Tunnel),
    /// Of no stated length. A thread of its own makes the chunks, each when the one before has been taken.
    Endless(Box<dyn Iterator<Item = Bytes> + Send>),
}

pub(super) struct LongBody {
    pub len: u64,
    /// Each step may wait for the disk.
    pub chunks: Box<dyn Iterator<Item = io::Result<Bytes>> + Send>,
    pub holds_descriptor: bool,
}

impl<'a> HttpReply<'a> {
    pub fn new(content_type: &'static str, body: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'a) -> Self {
        Self::with_body(content_type, HttpBody::Short(Box::new(body)))
    }

    pub fn with_body(content_type: &'static str, body: HttpBody<'a>) -> Self {
        Self { status: StatusCode::OK, headers: HeaderMap::new(), body }
            .with_header("content-type", content_type)
    }

    pub fn text(status: StatusCode, text: impl std::fmt::Display + 'a) -> Self {
        Self { status, ..Self::new("text/plain; charset=utf-8", move |out| writeln!(out, "{text}")) }
    }

    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, value.parse().expect("our own header values are plain text"));
        self
    }
}

/// Most of ZooKeeper's errors come with status 200.
pub(super) struct CommandError {
    pub status: StatusCode,
    pub message: String,
}

impl CommandError {
    pub fn new(status: StatusCode, message: String) -> Self {
        Self { status, message }
    }

    pub fn plain(error: impl Into<String>) -> Self {
        Self::new(StatusCode::OK, error.into())
    }
}

pub(super) type CommandResult<'a> = Result<JsonFields<'a>, CommandError>;

pub(super) const JSON_TYPE: &str = "application/json";

pub(super) fn command_reply<'a>(name: &str, outcome: CommandResult<'a>) -> HttpReply<'a> {
    let status = outcome.as_ref().map_or_else(|error| error.status, |_| StatusCode::OK);
    let json = command_json(name, outcome);
    HttpReply { status, ..HttpReply::new(JSON_TYPE, |out| json.write(out)) }
}

pub(super) fn command_json<'a>(name: &str, outcome: CommandResult<'a>) -> Json<'a> {
    let (mut fields, error) = match outcome {
        Ok(fields) => (fields, None),
        Err(error) => (Vec::new(), Some(error.message)),
    };
    fields.extend([("command".into(), Json::of(name)), ("error".into(), Json::of(error))]);
    Json::map(fields.into_iter())
}

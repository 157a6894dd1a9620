//! A reply, and the JSON form of a command's result.

use std::io;
use std::io::Write;

use hyper::StatusCode;
use hyper::header::HeaderMap;

use super::json::{Json, JsonFields};

pub(super) type WriteBody<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

pub(super) struct HttpReply<'a> {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: WriteBody<'a>,
}

impl<'a> HttpReply<'a> {
    pub fn new(content_type: &'static str, body: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'a) -> Self {
        let reply = Self { status: StatusCode::OK, headers: HeaderMap::new(), body: Box::new(body) };
        reply.with_header("content-type", content_type)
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

pub(super) fn command_reply<'a>(name: &str, outcome: CommandResult<'a>) -> HttpReply<'a> {
    let (status, mut fields, error) = match outcome {
        Ok(fields) => (StatusCode::OK, fields, None),
        Err(CommandError { status, message }) => (status, Vec::new(), Some(message)),
    };
    fields.extend([("command".into(), Json::of(name)), ("error".into(), Json::of(error))]);
    HttpReply { status, ..HttpReply::new("application/json", |out| Json::map(fields.into_iter()).write(out)) }
}

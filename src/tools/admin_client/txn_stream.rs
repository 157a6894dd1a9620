//! The reading end of the commands `tail` and `txns`.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use proto::Zxid;
use ureq::BodyReader;

use super::http::AdminClient;
use crate::admin::history::{FaultReason, HistoryName, StreamFault, StreamLine};
use crate::terminal::text;

/// A txn is far shorter, even when JSON has escaped each of its bytes.
const MAX_LINE_BYTES: u64 = 2 << 30;

#[derive(Clone, Default)]
pub struct StreamQuery {
    /// With a path, the stream has changes. Without one, it has the log's records.
    pub path: Option<String>,
    pub from: Option<Zxid>,
    /// Of the txn before `from`.
    pub previous_time_ms: Option<i64>,
    pub to: Option<Zxid>,
    pub history: Option<HistoryName>,
}

pub struct StreamReader(BufReader<BodyReader<'static>>);

impl StreamReader {
    pub fn open(admin: &AdminClient, query: &StreamQuery) -> Result<Self> {
        let arguments = [
            ("path", query.path.clone()),
            ("from_zxid", query.from.map(|zxid| zxid.to_string())),
            ("previous_time_ms", query.previous_time_ms.map(|time| time.to_string())),
            ("to_zxid", query.to.map(|zxid| zxid.to_string())),
            ("history", query.history.map(String::from)),
        ];
        let given = arguments.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let arguments = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let command = if query.path.is_some() { "tail" } else { "txns" };
        Ok(Self(BufReader::new(admin.lines(&format!("{command}?{arguments}"))?.into_reader())))
    }

    /// The server's error line becomes a [`StreamFault`]. The end of the stream is an error too.
    pub fn next_line(&mut self) -> Result<StreamLine> {
        let mut line = Vec::new();
        self.0.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).context("the stream broke off")?;
        ensure!(line.ends_with(b"\n"), "the server ended the stream");
        match serde_json::from_slice(&line).context("the stream has a line that cannot be read")? {
            StreamLine::Error(fault) => {
                Err(StreamFault::new(fault.reason, text::escape(&fault.error)).into())
            }
            line => Ok(line),
        }
    }
}

/// `None` if the server gave no reason, as when the connection failed.
pub fn reason_of(error: &anyhow::Error) -> Option<FaultReason> {
    error.downcast_ref::<StreamFault>().map(|fault| fault.reason)
}

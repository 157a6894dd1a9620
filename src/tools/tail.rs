//! Following the changes under a path, across lost connections.

use std::time::Duration;
use std::{fmt, io, thread};

use anyhow::Result;
use proto::Zxid;

use super::admin_client::http::AdminClient;
use super::admin_client::txn_stream::{StreamQuery, StreamReader, reason_of};
use crate::admin::history::{ChangingTxn, FaultReason, Mark, StreamLine, ZnodeChange};
use crate::terminal::text;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Returns when `query.to` is reached. The first connection must succeed, and later ones are waited for.
pub fn tail(
    admin: &AdminClient,
    mut query: StreamQuery,
    mut show: impl FnMut(&StreamLine) -> io::Result<()>,
) -> Result<()> {
    let mut has_begun = false;
    let mut is_connected = false;
    loop {
        let mut read = || -> Result<io::Result<()>> {
            let mut stream = StreamReader::open(admin, &query)?;
            loop {
                let line = stream.next_line()?;
                let reached = match &line {
                    StreamLine::Heartbeat(Mark { zxid, history, .. }) => {
                        query.history = Some(*history);
                        *zxid
                    }
                    StreamLine::Txn(txn) => txn.zxid,
                    _ => continue,
                };
                let next = Zxid(reached.0.saturating_add(1));
                query.from = Some(next);
                if !is_connected {
                    eprintln!("following from {next}");
                    (has_begun, is_connected) = (true, true);
                }
                let shown = show(&line);
                if shown.is_err() || query.to.is_some_and(|last| reached >= last) {
                    return Ok(shown);
                }
            }
        };
        let error = match read() {
            Ok(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            Ok(shown) => return Ok(shown?),
            Err(error) => error,
        };
        let Some(next) = query.from.filter(|_| has_begun) else { return Err(error) };
        use FaultReason::{BadRequest, HistoryGone, OtherHistory, Unreadable};
        if matches!(reason_of(&error), Some(BadRequest | HistoryGone | OtherHistory | Unreadable)) {
            return Err(error.context(format!("cannot go on from {next}")));
        }
        if std::mem::take(&mut is_connected) {
            eprintln!("warning: {error:#}; trying again. On another member, give --from-zxid {next}");
        }
        thread::sleep(RETRY_INTERVAL);
    }
}

/// One line for each change.
impl fmt::Display for ChangingTxn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = text::escape(&format!("{} {} session {}", self.zxid, self.time, self.session));
        self.changes.iter().try_for_each(|change| writeln!(f, "{head} {change}"))?;
        if self.incomplete {
            writeln!(f, "{head} closeSession, which may have deleted ephemerals that the log does not name")?;
        }
        Ok(())
    }
}

impl fmt::Display for ZnodeChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let acl = self.acl.as_ref().map(|acl| {
            Vec::from_iter(acl.iter().map(|entry| format!("{}:{}:{}", entry.scheme, entry.id, entry.perms)))
                .join(",")
        });
        let details = [
            ("kind", self.kind.clone()),
            ("ttl_ms", self.ttl_ms.map(|ttl| ttl.to_string())),
            ("version", self.version.map(|version| version.to_string())),
            ("cause", self.cause.clone()),
            ("acl", acl),
        ];
        write!(f, "{} {}", text::escape(&self.op), text::escape(&self.path))?;
        for (name, value) in details {
            value.iter().try_for_each(|value| write!(f, " {name}={}", text::escape(value)))?;
        }
        self.data.iter().try_for_each(|data| write!(f, " data={data}"))
    }
}

//! Sessions on the ensemble that is read or written, and trying again when one is lost.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use proto::ErrorCode;

use crate::client::{ClientSession, ConnectOptions, Error, ZkClient};
use crate::tools::admin_client::http::AdminClient;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long work that has begun waits for a server to serve again.
const OUTAGE_LIMIT: Duration = Duration::from_secs(60);
/// Before any work, a wrong address is likelier than an election.
const FIRST_OUTAGE_LIMIT: Duration = Duration::from_secs(3);
const RETRY_GAP: Duration = Duration::from_millis(200);
/// Sessions in a row that may get nothing done.
const FRUITLESS_MAX: usize = 5;

pub enum Endpoint {
    /// A ringkeeper's control socket or admin port, whose sessions no ACL stops.
    Operator(AdminClient),
    /// Client ports, of ringkeeper or ZooKeeper.
    Clients(ConnectOptions),
}

/// Another client has changed what was about to be written.
#[derive(Debug, thiserror::Error)]
#[error("another client keeps changing {0}")]
pub(super) struct Raced(pub String);

impl Endpoint {
    /// A session that sees all that has been committed.
    fn open(&self, attempt: usize) -> Result<ZkClient> {
        let mut session = match self {
            Self::Operator(admin) => admin.session()?,
            Self::Clients(options) => {
                ZkClient::connect(options, attempt, &ClientSession::operator(), CONNECT_TIMEOUT)
                    .with_context(|| format!("cannot open a session on {}", options.servers))?
            }
        };
        session.sync("/")?;
        Ok(session)
    }

    /// Runs `work` until it succeeds, in a new session after each interruption. `work` sets its flag
    /// once it has got further than before.
    pub(super) fn persevere<T>(
        &self,
        mut has_begun: bool,
        mut work: impl FnMut(&mut ZkClient, &mut bool) -> Result<T>,
    ) -> Result<T> {
        let mut served_at = Instant::now();
        let mut fruitless = 0;
        let mut attempt = 0;
        loop {
            match self.open(attempt) {
                Ok(mut session) => {
                    let mut has_advanced = false;
                    let outcome = work(&mut session, &mut has_advanced);
                    if !outcome.as_ref().is_err_and(is_lost) {
                        _ = session.close();
                    }
                    fruitless = if has_advanced { 0 } else { fruitless + 1 };
                    match outcome {
                        Err(error)
                            if fruitless < FRUITLESS_MAX && (is_lost(&error) || error.is::<Raced>()) => {}
                        outcome => return outcome,
                    }
                    has_begun = true;
                    served_at = Instant::now();
                }
                Err(error) => {
                    let limit = if has_begun { OUTAGE_LIMIT } else { FIRST_OUTAGE_LIMIT };
                    if AdminClient::is_denial(&error) || served_at.elapsed() > limit {
                        return Err(error);
                    }
                }
            }
            attempt += 1;
            thread::sleep(RETRY_GAP);
        }
    }
}

pub(super) fn is_lost(error: &anyhow::Error) -> bool {
    use ErrorCode::{ConnectionLoss, OperationTimeout, SessionExpired, SessionMoved, ThrottledOp};
    matches!(
        error.downcast_ref(),
        Some(
            Error::Io(_)
                | Error::Closed
                | Error::TimedOut
                | Error::Expired
                | Error::Refused(
                    ConnectionLoss | OperationTimeout | SessionExpired | SessionMoved | ThrottledOp
                )
        )
    )
}

/// A refusal, with the znode that it is about.
pub(super) fn refusal(code: ErrorCode, doing: &str, path: &str) -> anyhow::Error {
    let advice = match code {
        ErrorCode::NoAuth => ", for lack of permission; log in with --auth, --jaas or --key-store",
        ErrorCode::QuotaExceeded => ", as a hard quota is reached; raise the quota",
        _ => "",
    };
    anyhow::Error::new(Error::Refused(code)).context(format!("cannot {doing} {path}{advice}"))
}

//! Keeps asking the leader whether this member has all that is committed.
//!
//! That a learner hears from its leader proves nothing: the packets may have waited for long, behind
//! others or while this process stood still. Only the answer to a question is known to be recent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Duration;

use replica::status::Mode;
use tokio::sync::OwnedSemaphorePermit;

use crate::admin::monitor::Monitor;
use crate::client::{Error, ZkClient};
use crate::host::clock;

const SYNC_INTERVAL: Duration = Duration::from_millis(100);

/// Its thread ends when this is dropped.
pub struct LeaderSyncs(Arc<AtomicI64>);

impl LeaderSyncs {
    /// The thread may outlast its stream by a session's timeout, so it shares the stream's `permit`.
    pub fn start(monitor: Arc<Monitor>, permit: Arc<OwnedSemaphorePermit>) -> io::Result<Self> {
        let synced_at_ms = Arc::new(AtomicI64::new(0));
        let shared = Arc::downgrade(&synced_at_ms);
        thread::Builder::new().name("leader-syncs".into()).spawn(move || {
            let (_permit, mut session) = (permit, None);
            while let Some(synced_at_ms) = shared.upgrade() {
                let asked_at_ms = clock::wall_ms();
                let has_all = match monitor.sequencer.status().and_then(|status| status.mode) {
                    Some(Mode::Standalone | Mode::Leader) => true,
                    Some(Mode::Follower | Mode::Observer) => {
                        session = sync(&monitor, session).ok();
                        session.is_some()
                    }
                    Some(Mode::ReadOnly) | None => false,
                };
                if has_all {
                    synced_at_ms.store(asked_at_ms, Release);
                }
                thread::sleep(SYNC_INTERVAL);
            }
            // A session that cannot be closed expires.
            session.map(ZkClient::close);
        })?;
        Ok(Self(synced_at_ms))
    }

    /// This member has committed all that its leader had at that time. 0 before the first answer.
    pub fn synced_at_ms(&self) -> i64 {
        self.0.load(Acquire)
    }
}

fn sync(monitor: &Monitor, session: Option<ZkClient>) -> Result<ZkClient, Error> {
    let mut session = session.map_or_else(|| monitor.own_session("a continuous backup"), Ok)?;
    session.sync("/").map(|()| session)
}

//! Counts watches and ephemerals on a thread of its own, and only when somebody asks. Callers share a
//! count, and none waits long for one.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use state::acl::AclPolicy;

use super::holdings::Holdings;
use crate::runtime::client_io::Inspector;

/// After this long, a caller takes the count before.
const WAIT: Duration = Duration::from_millis(200);
/// The thread rests so many times as long as a count took.
const REST_FACTOR: u32 = 4;
/// A count that nobody has asked for in this time is forgotten.
const KEEP: Duration = Duration::from_secs(15);
const WAITING_MAX: usize = 64;

type Latest = Arc<Mutex<Option<Arc<Holdings>>>>;

pub struct Census {
    pub(super) shards: Inspector,
    /// A caller's channel is closed when the count is as fresh as it may be.
    callers: Sender<Sender<()>>,
    latest: Latest,
}

impl Census {
    pub fn start(shards: Inspector, policy: AclPolicy) -> io::Result<Self> {
        let (callers, waiting) = crossbeam_channel::bounded(WAITING_MAX);
        let census = Self { shards: shards.clone(), callers, latest: Latest::default() };
        let latest = census.latest.clone();
        let count = move || Holdings::count(&shards, &policy);
        thread::Builder::new().name("admin-census".into()).spawn(move || serve(&waiting, &latest, count))?;
        Ok(census)
    }

    /// `None` until the first count is done.
    pub(super) fn holdings(&self) -> Option<Arc<Holdings>> {
        let (caller, done) = crossbeam_channel::bounded(0);
        if self.callers.try_send(caller).is_ok() {
            done.recv_timeout(WAIT).ok();
        }
        self.latest.lock().expect("a panic ends the process").clone()
    }
}

fn serve(waiting: &Receiver<Sender<()>>, latest: &Latest, count: impl Fn() -> Holdings) {
    let publish =
        |holdings| std::mem::replace(&mut *latest.lock().expect("a panic ends the process"), holdings);
    let mut rests_until = None;
    loop {
        let first = match waiting.recv_timeout(KEEP) {
            Ok(caller) => caller,
            Err(RecvTimeoutError::Timeout) => {
                publish(None);
                rests_until = None;
                let Ok(caller) = waiting.recv() else { return };
                caller
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let callers = Vec::from_iter(iter::once(first).chain(waiting.try_iter().take(WAITING_MAX)));
        let began = Instant::now();
        if rests_until.is_none_or(|until| began >= until) {
            publish(Some(Arc::new(count())));
            rests_until = Some(Instant::now() + began.elapsed() * REST_FACTOR);
        }
        drop(callers);
    }
}

//! The znodes of one run: numbered children of a root with a random name, and whatever an
//! application's workload adds.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use proto::ErrorCode;

use super::plan::{BenchPlan, connect};
use super::progress::{TICK, progress_bar};
use crate::client::{Error, ZkClient, ZkRequest};

/// How long removal keeps trying, since an ensemble may be in an election just then.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Keyspace {
    root: String,
    /// No key from here on has been asked for. Removal needs no listing, which could be huge.
    limit: AtomicU64,
}

/// Makes keys' paths without allocating.
pub(super) struct KeyPaths {
    path: String,
    prefix_len: usize,
}

impl KeyPaths {
    #[inline]
    pub(super) fn of(&mut self, key: u64) -> &str {
        self.path.truncate(self.prefix_len);
        write!(self.path, "{key}").expect("a string takes any text");
        &self.path
    }
}

impl Keyspace {
    pub(super) fn create(client: &mut ZkClient, parent: &str) -> anyhow::Result<Self> {
        let root = format!("{}/bench-{:08x}", parent.trim_end_matches('/'), fastrand::u32(..));
        client.create(&root, b"").with_context(|| format!("cannot create a znode under {parent:?}"))?;
        Ok(Self { root, limit: AtomicU64::new(0) })
    }

    pub(super) fn root(&self) -> &str {
        &self.root
    }

    pub(super) fn paths(&self) -> KeyPaths {
        KeyPaths { path: format!("{}/", self.root), prefix_len: self.root.len() + 1 }
    }

    pub(super) fn note_keys_below(&self, limit: u64) {
        self.limit.fetch_max(limit, Ordering::Relaxed);
    }

    /// Creates the keys or, for a replay, the znodes that there were before its first write.
    pub(super) fn fill(&self, client: ZkClient, plan: &BenchPlan, stop: &AtomicBool) -> anyhow::Result<()> {
        let value = plan.value();
        if let Some(replay) = &plan.replay {
            let znodes = &replay.recording.first_znodes;
            let creates = znodes
                .iter()
                .map(|(path, len)| ZkRequest::create(format!("{}{path}", self.root), &value[..*len]));
            return create_all(client, creates, znodes.len() as u64, stop)
                .context("cannot create the recording's first znodes");
        }
        let mut paths = self.paths();
        let creates = (0..plan.keys)
            .inspect(|key| self.note_keys_below(key + 1))
            .map(|key| ZkRequest::create(paths.of(key).to_owned(), &value));
        create_all(client, creates, plan.keys, stop)
            .with_context(|| format!("cannot create znodes of {} bytes", plan.value_size))
    }

    pub(super) fn remove(&self, plan: &BenchPlan) -> Result<(), Error> {
        let give_up = Instant::now() + REMOVAL_TIMEOUT;
        loop {
            match connect(plan, 0).and_then(|client| self.remove_through(client)) {
                Err(_) if Instant::now() < give_up => std::thread::sleep(TICK),
                outcome => return outcome,
            }
        }
    }

    fn remove_through(&self, mut client: ZkClient) -> Result<(), Error> {
        let limit = self.limit.load(Ordering::Relaxed);
        let bar = progress_bar("removing znodes", limit);
        let mut paths = self.paths();
        client.pipeline((0..limit).map(|key| ZkRequest::delete(paths.of(key).to_owned())), |_| bar.inc(1))?;
        let mut outcome = client.delete(&self.root);
        if matches!(outcome, Err(Error::Refused(ErrorCode::NotEmpty))) {
            remove_below(&mut client, std::slice::from_ref(&self.root))?;
            outcome = client.delete(&self.root);
        }
        match outcome {
            Ok(()) | Err(Error::Refused(ErrorCode::NoNode)) => client.close(),
            Err(error) => Err(error),
        }
    }
}

/// Stops at the first refusal, and closes the session.
fn create_all<'a>(
    mut client: ZkClient,
    creates: impl Iterator<Item = ZkRequest<'a>>,
    count: u64,
    stop: &AtomicBool,
) -> Result<(), Error> {
    let bar = progress_bar("creating znodes", count);
    let refusal = std::cell::Cell::new(None);
    let creates = creates.take_while(|_| refusal.get().is_none() && !stop.load(Ordering::Relaxed));
    client.pipeline(creates, |code| match code {
        ErrorCode::Ok => bar.inc(1),
        _ => refusal.set(refusal.get().or(Some(code))),
    })?;
    client.close()?;
    refusal.get().map_or(Ok(()), |code| Err(Error::Refused(code)))
}

/// Lists only the znodes that turn out to have children.
fn remove_below(client: &mut ZkClient, parents: &[String]) -> Result<(), Error> {
    let mut children = Vec::new();
    let mut occupied = Vec::new();
    for path in parents {
        client.call(&ZkRequest::GetChildren { path, watch: false }, |body| {
            (0..body.i32()?).try_for_each(|_| body.text().map(|name| children.push(format!("{path}/{name}"))))
        })?;
    }
    let mut answered = children.iter();
    client.pipeline(children.iter().map(ZkRequest::delete), |code| {
        occupied.extend(answered.next().filter(|_| code == ErrorCode::NotEmpty).cloned())
    })?;
    if !occupied.is_empty() {
        remove_below(client, &occupied)?;
    }
    client.pipeline(occupied.iter().map(ZkRequest::delete), |_| {})
}

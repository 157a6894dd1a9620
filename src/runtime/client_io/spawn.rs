//! Starting the shards' threads.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use crossbeam_channel::{Receiver, Sender};
use rustix::process::{Resource, getrlimit};

use super::accept::{Acceptor, Listener, Rebind};
use super::executor;
use crate::host::{clock, time_slice};
use crate::runtime::bus::ShardEnd;
use crate::runtime::client_io::admin_queries::{Inspector, ShardSender, WordRequest};
use crate::runtime::client_io::event_loop::Driver;
use crate::runtime::client_io::idle_poller::IdlePoller;
use crate::runtime::spin::CommitSpin;
use crate::shard::ShardConfig;
use crate::shard::shard::Shard;

/// Four-letter words that may wait for an answer.
const WORDS_WAITING: usize = 256;
/// Queries and new connections that may wait for a shard. Their senders wait beyond that.
const MESSAGES_WAITING: usize = 1024;

/// Where a shard runs.
pub struct ShardPlacement {
    pub bus: ShardEnd,
    pub core: Option<usize>,
    /// How long it polls for work before it sleeps, if it has a core.
    pub spin: Duration,
    /// How long it stays awake after each of a run of single writes.
    pub commit_spin: Duration,
}

pub struct Running {
    pub inspector: Inspector,
    /// If this is dropped, four-letter words are closed unanswered.
    pub words: Receiver<WordRequest>,
    pub rebinds: Sender<Rebind>,
}

/// Starts a thread for each shard, in the order that the bus gave their ends, and one that accepts.
/// They run until the process ends.
pub fn spawn(
    config: &ShardConfig,
    listeners: Vec<Listener>,
    placements: Vec<ShardPlacement>,
) -> anyhow::Result<Running> {
    let count = placements.len();
    ensure!((1..=usize::from(u16::MAX)).contains(&count), "there cannot be {count} shards");
    let (word_sender, words) = crossbeam_channel::bounded(WORDS_WAITING);
    let kerberos =
        crate::shard::shard::sasl::Worker::start(config.sasl.as_ref()).context("cannot start a thread")?;
    let depth = executor::ring_depth(count, getrlimit(Resource::Memlock).current);
    let (total_load, mut senders) = (Arc::default(), Vec::new());
    for (index, ShardPlacement { bus, core, spin, commit_spin }) in (0..).zip(placements) {
        let (query_sender, messages) = crossbeam_channel::bounded(MESSAGES_WAITING);
        let sender = ShardSender::new(query_sender, bus.waker());
        senders.push(sender.clone());
        let (config, words, total_load) = (config.clone(), word_sender.clone(), Arc::clone(&total_load));
        let kerberos = kerberos.clone();
        let (report, started) = crossbeam_channel::bounded(1);
        let run =
            move || match executor::make(core, spin, depth).and_then(|made| Ok((made, IdlePoller::new()?))) {
                Err(error) => drop(report.send(Err(error))),
                Ok((executor, idle_poller)) => {
                    drop(report.send(Ok(())));
                    time_slice::shorten();
                    let shard = Shard::new(index, count, config, clock::now());
                    let commit_spin = CommitSpin::new(commit_spin);
                    let driver = Driver {
                        shard,
                        bus,
                        messages,
                        sender,
                        words,
                        kerberos,
                        total_load,
                        commit_spin,
                        idle_poller,
                    };
                    executor.run(driver.run());
                }
            };
        thread::Builder::new().name(format!("shard-{index}")).spawn(run).context("cannot start a thread")?;
        started.recv()?.with_context(|| format!("cannot start shard {index}"))?;
    }
    let (rebinds, awaited_rebinds) = crossbeam_channel::bounded(1);
    Acceptor::start(listeners, awaited_rebinds, senders.clone(), config.settings.clone())
        .context("cannot start accepting")?;
    Ok(Running { inspector: Inspector::new(senders), words, rebinds })
}

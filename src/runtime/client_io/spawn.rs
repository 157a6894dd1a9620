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
use crate::runtime::client_io::admin_queries::{Inspector, Mailbox, WordRequest};
use crate::runtime::client_io::event_loop::Driver;
use crate::runtime::client_io::idle_poller::WaitSet;
use crate::runtime::spin::Vigil;
use crate::shard::Rules;
use crate::shard::shard::Shard;

/// Four-letter words that may wait for an answer.
const WORDS_WAITING: usize = 256;
/// Queries and new connections that may wait for a shard. Their senders wait beyond that.
const QUERIES_WAITING: usize = 1024;

/// Where a shard runs.
pub struct Seat {
    pub bus: ShardEnd,
    pub core: Option<usize>,
    /// How long it polls for work before it sleeps, if it has a core.
    pub spin: Duration,
    /// How long it stays awake after each of a run of single writes.
    pub vigil: Duration,
}

pub struct Running {
    pub inspector: Inspector,
    /// If this is dropped, four-letter words are closed unanswered.
    pub words: Receiver<WordRequest>,
    pub rebinds: Sender<Rebind>,
}

/// Starts a thread for each shard, in the order that the bus gave their ends, and one that accepts.
/// They run until the process ends.
pub fn spawn(rules: &Rules, listeners: Vec<Listener>, seats: Vec<Seat>) -> anyhow::Result<Running> {
    let count = seats.len();
    ensure!((1..=usize::from(u16::MAX)).contains(&count), "there cannot be {count} shards");
    let (word_sender, words) = crossbeam_channel::bounded(WORDS_WAITING);
    let kerberos = crate::shard::sasl::Worker::start(rules.sasl.as_ref()).context("cannot start a thread")?;
    let depth = executor::ring_depth(count, getrlimit(Resource::Memlock).current);
    let (total_load, mut mailboxes) = (Arc::default(), Vec::new());
    for (index, Seat { bus, core, spin, vigil }) in (0..).zip(seats) {
        let (query_sender, queries) = crossbeam_channel::bounded(QUERIES_WAITING);
        let mailbox = Mailbox::new(query_sender, bus.waker());
        mailboxes.push(mailbox.clone());
        let (rules, words, total_load) = (rules.clone(), word_sender.clone(), Arc::clone(&total_load));
        let kerberos = kerberos.clone();
        let (report, started) = crossbeam_channel::bounded(1);
        let run = move || match executor::make(core, spin, depth).and_then(|made| Ok((made, WaitSet::new()?)))
        {
            Err(error) => drop(report.send(Err(error))),
            Ok((executor, wait_set)) => {
                drop(report.send(Ok(())));
                time_slice::shorten();
                let shard = Shard::new(index, count, rules, clock::now());
                let vigil = Vigil::new(vigil);
                let driver =
                    Driver { shard, bus, queries, mailbox, words, kerberos, total_load, vigil, wait_set };
                executor.run(driver.run());
            }
        };
        thread::Builder::new().name(format!("shard-{index}")).spawn(run).context("cannot start a thread")?;
        started.recv()?.with_context(|| format!("cannot start shard {index}"))?;
    }
    let (rebinds, awaited_rebinds) = crossbeam_channel::bounded(1);
    Acceptor::start(listeners, awaited_rebinds, mailboxes.clone(), rules.settings.clone())
        .context("cannot start accepting")?;
    Ok(Running { inspector: Inspector::new(mailboxes), words, rebinds })
}

//! Starting the shards' threads.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, ensure};
use crossbeam_channel::{Receiver, Sender};
use proto::time::Time;
use shard::{KickedConnections, Shard, ShardConfig};

use super::accept::{Acceptor, Listener, Rebind, SharedSettings};
use super::balancer;
use super::event_loop::Driver;
use super::sasl::KerberosThread;
use super::shard_spin::{ShardSpin, SpinLengths};
use super::shard_thread::ShardThread;
use crate::host::clock;
use crate::host::io_driver::DriverChoice;
use crate::host::numa::NumaNode;
use crate::logging::audit::AuditLog;
use crate::runtime::bus::ShardEnd;
use crate::runtime::client_io::load_share::LoadShare;
use crate::runtime::client_io::messages::ShardSender;
use crate::runtime::client_io::words::OpenWords;
use crate::runtime::client_io::{Inspector, WordRequest};

/// Four-letter words that may wait for an answer.
const WORDS_WAITING: usize = 2048;
/// Queries and new connections that may wait for a shard. Their senders wait beyond that.
const MESSAGES_WAITING: usize = 1024;

/// Kicks that may wait for this member's report.
const KICKS_WAITING: usize = 64;

/// Where a shard runs.
pub struct ShardPlacement {
    pub bus: ShardEnd,
    pub core: Option<usize>,
    pub node: Arc<NumaNode>,
    pub spin: SpinLengths,
    pub driver: DriverChoice,
}

pub struct Running {
    pub inspector: Inspector,
    /// If this is dropped, four-letter words are closed unanswered.
    pub words: Receiver<WordRequest>,
    /// Each shard's part in each kick.
    pub kicked: Receiver<KickedConnections>,
    pub rebinds: Sender<Rebind>,
    pub acceptor_settings: SharedSettings,
    /// The driver that each shard uses.
    pub drivers: Vec<DriverChoice>,
}

/// Starts a thread for each shard, in the order that the bus gave their ends, and one that accepts.
/// They run until the process ends.
pub fn spawn(
    config: &ShardConfig,
    audit: Option<AuditLog>,
    listeners: Vec<Listener>,
    max_sockets: usize,
    placements: Vec<ShardPlacement>,
    balances: bool,
) -> anyhow::Result<Running> {
    let count = placements.len();
    ensure!((1..=usize::from(u16::MAX)).contains(&count), "there cannot be {count} shards");
    let (word_sender, words) = crossbeam_channel::bounded(WORDS_WAITING);
    let (kicked_sender, kicked) = crossbeam_channel::bounded(KICKS_WAITING * count);
    let kerberos = KerberosThread::start(config.sasl.as_deref()).context("cannot start a thread")?;
    let mut senders = Vec::new();
    let mut drivers = Vec::new();
    for ((index, placement), load) in (0..).zip(placements).zip(LoadShare::for_each_of(count)) {
        let ShardPlacement { bus, core, node, spin, mut driver } = placement;
        let (message_sender, messages) = crossbeam_channel::bounded(MESSAGES_WAITING);
        let sender = ShardSender::new(message_sender, bus.waker(), Arc::clone(&node));
        senders.push(sender.clone());
        let config = config.clone();
        let words = OpenWords::new(word_sender.clone(), sender.clone());
        let kerberos = kerberos.clone();
        let audit = audit.clone();
        let kicked = kicked_sender.clone();
        let (report, started) = crossbeam_channel::bounded(1);
        let run = move || match ShardThread::prepare(&mut driver, core, &node) {
            Err(error) => drop(report.send(Err(error))),
            Ok(thread) => {
                drop(report.send(Ok(driver)));
                let mut shard = Shard::new(index, count, config, clock::now());
                shard.set_wall_time(Time { now: clock::now(), wall_ms: clock::wall_ms() });
                let spin = ShardSpin::new(spin);
                thread.run(Driver {
                    shard,
                    bus,
                    messages,
                    words,
                    sender,
                    kerberos,
                    audit,
                    kicked,
                    load,
                    spin,
                });
            }
        };
        thread::Builder::new().name(format!("shard-{index}")).spawn(run).context("cannot start a thread")?;
        drivers.push(started.recv()?.with_context(|| format!("cannot start shard {index}"))?);
    }
    if balances {
        balancer::start(&senders).context("cannot start a thread")?;
    }
    let (rebinds, awaited_rebinds) = crossbeam_channel::bounded(1);
    let acceptor_settings = SharedSettings::new(config.settings.clone().into());
    Acceptor::start(listeners, awaited_rebinds, senders.clone(), acceptor_settings.clone(), max_sockets)
        .context("cannot start accepting")?;
    Ok(Running { inspector: Inspector::new(senders), words, kicked, rebinds, acceptor_settings, drivers })
}

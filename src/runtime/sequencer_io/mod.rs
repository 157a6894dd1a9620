//! The one thread that writes: a loop over a ring that feeds the replica and carries out its effects.
//! It never blocks on anything but that ring.

mod epoll_ring;
mod event_loop;
mod handle;
mod idle_spin;
mod network;
mod open_write;
mod operation;
mod peer_callers;
mod peer_connector;
mod peer_handshake;
mod peer_sockets;
mod report_queues;
mod ring;
mod stage_metrics;
#[cfg(test)]
mod tests;
mod uring;

use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, thread};

use anyhow::Context as _;
use crossbeam_channel::Sender;
use event_loop::{Helpers, RingIo};
pub use handle::Handle;
use handle::{Control, ControlSender};
pub use network::Network;
pub use open_write::WriteStage;
use proto::time::Millis;
use replica::{self, Replica};
use report_queues::ReportSender;
use ring::Ring;
use sequencer::Sequencer;
use stage_metrics::StageMetrics;
pub use stage_metrics::Timings;
use storage::Store;
use zab::SaveMembers;
use zab::storage_commands::Recovered;

use crate::disk::Workers;
use crate::host::io_driver::DriverChoice;
use crate::host::time_slice;
use crate::runtime::bus::SequencerEnd;
use crate::runtime::sequencer_io::idle_spin::IdleSpin;

/// Writes a dynamic config file durably. It runs on a thread of its own.
pub type MembersWriter = Box<dyn FnMut(&SaveMembers) -> io::Result<()> + Send>;

pub struct Settings {
    pub replica: replica::Settings,
    /// Present exactly if `replica.ensemble` is.
    pub ensemble: Option<(Network, MembersWriter)>,
    /// The first purge runs at once.
    pub purge_interval: Option<Duration>,
    pub core: Option<usize>,
    /// How long to look for more work before sleeping.
    pub spin: Duration,
    /// How long it looks after each of a run of single writes.
    pub commit_spin: Duration,
    /// A log write that takes longer is warned of.
    pub slow_flush: Duration,
}

/// The sequencer pins itself; its helper threads keep the caller's affinity. Its thread ends after
/// [`Handle::stop`], or with an error that must end the process. `driver` becomes the one in use.
pub fn spawn(
    settings: Settings,
    store: Store,
    recovered: Recovered,
    bus: SequencerEnd,
    driver: &mut DriverChoice,
) -> io::Result<(Handle, JoinHandle<anyhow::Result<()>>)> {
    let Settings { replica, ensemble, purge_interval, core, spin, commit_spin, slow_flush } = settings;
    let (control_sender, control) = ControlSender::new(bus.waker());
    let waker = bus.waker();
    let metrics = StageMetrics::new(slow_flush, replica.ensemble.is_some());
    let is_epoll = driver.is_epoll();
    // On epoll every write passes through `disk-log`. Beside the sequencer, that thread is woken without
    // an interrupt between cores, and waits behind no snapshot.
    let place_log_thread = move || {
        if is_epoll {
            time_slice::shorten();
            if let Some(id) = core {
                core_affinity::set_for_current(core_affinity::CoreId { id });
            }
        }
    };
    let disk = Workers::start(move || waker.wake(), place_log_thread)?;
    let (reports, report_queues) = ReportSender::new();
    let mut helpers = Helpers { control, disk, reports, connector: None, members: None };
    if let Some((network, write)) = ensemble {
        helpers.connector = Some(peer_connector::spawn(network, control_sender.clone())?);
        helpers.members = Some(spawn_members_writer(write, control_sender.clone())?);
    }
    let mut choice = driver.clone();
    let (report, chosen) = crossbeam_channel::bounded(1);
    let run = move || {
        if let Some(id) = core {
            anyhow::ensure!(
                core_affinity::set_for_current(core_affinity::CoreId { id }),
                "cannot pin the sequencer to core {id}"
            );
        }
        time_slice::shorten();
        let ring = Ring::new(&mut choice, bus.wake_fd()).context("cannot start the sequencer")?;
        drop(report.send(choice));
        let time = event_loop::time();
        let purge_interval = purge_interval.map(|interval| Millis(interval.as_millis() as u64));
        let sequencer =
            Sequencer::new(Replica::new(replica, recovered, time), store, purge_interval, time.now);
        RingIo::new(ring, bus, helpers, IdleSpin::new(spin, commit_spin), metrics).run(sequencer)
    };
    let thread = thread::Builder::new().name("sequencer".into()).spawn(run)?;
    // A thread that reports nothing has ended with an error, which the caller gets by joining.
    if let Ok(choice) = chosen.recv() {
        *driver = choice;
    }
    Ok((Handle { control: control_sender, reports: report_queues }, thread))
}

/// Nothing is acknowledged until a save is answered, which bounds the channel.
fn spawn_members_writer(
    mut write: MembersWriter,
    control_sender: ControlSender,
) -> io::Result<Sender<SaveMembers>> {
    let (saves, inbox) = crossbeam_channel::unbounded();
    let work = move || {
        for save in inbox {
            let written = write(&save).context("cannot write the dynamic configuration");
            control_sender.send(written.map_or_else(Control::Failed, |()| Control::MembersSaved));
        }
    };
    thread::Builder::new().name("members".into()).spawn(work)?;
    Ok(saves)
}

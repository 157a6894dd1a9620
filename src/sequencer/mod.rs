//! The one thread that writes: a loop over an io_uring that feeds the replica and carries out its
//! effects. It never blocks on anything but that ring.

mod handle;
mod lookout;
mod peers;
mod ring;
mod secure;
mod stopwatch;
mod switchboard;
mod turn;

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context as _;
use crossbeam_channel::Sender;
pub use handle::Handle;
use handle::{Mail, Post};
use lookout::Lookout;
use ring::Ring;
use stopwatch::Stopwatch;
pub use stopwatch::Timings;
pub use switchboard::Network;
use turn::{Helpers, Sequencer};

use crate::bus::SequencerEnd;
use crate::replica::{self, Replica};
use crate::storage::{Recovered, Store, Workers};
use crate::zab::SaveMembers;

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
    pub vigil: Duration,
    /// A log write that takes longer is warned of.
    pub slow_flush: Duration,
}

/// The sequencer pins itself; its helper threads keep the caller's affinity. Its thread ends after
/// [`Handle::stop`], or with an error that must end the process.
pub fn spawn(
    settings: Settings,
    store: Store,
    recovered: Recovered,
    bus: SequencerEnd,
) -> io::Result<(Handle, JoinHandle<anyhow::Result<()>>)> {
    let Settings { replica, ensemble, purge_interval, core, spin, vigil, slow_flush } = settings;
    let (post, mail) = Post::new(bus.waker());
    let waker = bus.waker();
    let mut helpers = Helpers {
        mail,
        disk: Workers::start(move || waker.wake())?,
        switchboard: None,
        members: None,
        stopwatch: Stopwatch::new(slow_flush, replica.ensemble.is_some()),
    };
    if let Some((network, write)) = ensemble {
        helpers.switchboard = Some(switchboard::spawn(network, post.clone())?);
        helpers.members = Some(spawn_members_writer(write, post.clone())?);
    }
    let run = move || {
        if let Some(id) = core {
            anyhow::ensure!(
                core_affinity::set_for_current(core_affinity::CoreId { id }),
                "cannot pin the sequencer to core {id}"
            );
        }
        crate::time_slice::shorten();
        let ring = Ring::new().context("cannot make the sequencer's io_uring")?;
        let replica = Replica::new(replica, recovered, turn::time());
        Sequencer::new(replica, store, ring, bus, helpers, purge_interval, Lookout::new(spin, vigil)).run()
    };
    Ok((Handle(post), thread::Builder::new().name("sequencer".into()).spawn(run)?))
}

/// Nothing is acknowledged until a save is answered, which bounds the channel.
fn spawn_members_writer(mut write: MembersWriter, post: Post) -> io::Result<Sender<SaveMembers>> {
    let (saves, inbox) = crossbeam_channel::unbounded();
    let work = move || {
        for save in inbox {
            let written = write(&save).context("cannot write the dynamic configuration");
            post.send(written.map_or_else(Mail::Failed, |()| Mail::MembersSaved));
        }
    };
    thread::Builder::new().name("members".into()).spawn(work)?;
    Ok(saves)
}

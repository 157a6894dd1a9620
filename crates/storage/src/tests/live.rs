//! Reading the files of a server that goes on writing them.

use state::tree::serialize::{Task, run_in_turn};
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::*;

/// Lets a server take a step before each call of a tool.
struct BusyDisk<F> {
    disk: SimDisk,
    step: Mutex<F>,
}

impl<F: FnMut(&Path)> BusyDisk<F> {
    fn at(&self, path: &Path) -> &SimDisk {
        self.step.lock().unwrap()(path);
        &self.disk
    }
}

macro_rules! after_a_step {
    ($($method:ident($path:ident $(, $name:ident: $kind:ty)*) -> $result:ty;)*) => {$(
        fn $method(&self, $path: &Path $(, $name: $kind)*) -> io::Result<$result> {
            self.at($path).$method($path $(, $name)*)
        }
    )*};
}

impl<F: FnMut(&Path) + Send> Disk for BusyDisk<F> {
    after_a_step! {
        exists(path) -> bool;
        absolute(path) -> PathBuf;
        create_dir(path) -> ();
        is_same_dir(path, other: &Path) -> bool;
        is_same_file_system(path, other: &Path) -> bool;
        lock_dir(path) -> Arc<dyn LockedDir>;
        sync_dir(path) -> ();
        list(path) -> Vec<String>;
        free_bytes(path) -> u64;
        read(path) -> Bytes;
        hold(path) -> Option<HeldFile>;
        metadata(path) -> Metadata;
        create(path, access: Access) -> Arc<dyn DiskFile>;
        truncate_and_sync(path, len: Option<u64>) -> ();
        rename(path, to: &Path) -> ();
        remove(path) -> ();
    }

    fn run_all(&self, tasks: Vec<Task<'_>>) {
        run_in_turn(tasks);
    }
}

impl<F> Timing for BusyDisk<F> {}

fn busy(disk: &SimDisk, step: impl FnMut(&Path) + Send + 'static) -> Arc<dyn Disk> {
    Arc::new(BusyDisk { disk: disk.clone(), step: Mutex::new(step) })
}

/// The log has `early` when it is held and first copied, and `late` from then on.
fn load_changing_log(chain: &Chain, early: Vec<u8>, late: Vec<u8>) -> Result<Zxid, StorageError> {
    let disk = SimDisk::new(1);
    chain.put_snapshot(&disk, 0);
    let log = chain.put_log(&disk, 0..1);
    put(&disk, &log, &early);
    let written = disk.clone();
    let mut reads = 0;
    let disk = busy(&disk, move |path| {
        reads += usize::from(path == log);
        if reads == 3 {
            put(&written, &log, &late);
        }
    });
    Ok(Files::new(disk, standalone()).captured()?.load(Zxid::MAX)?.tree.zxid())
}

#[test]
fn a_copy_that_overtakes_the_writer_ends_at_its_last_whole_record() {
    let chain = Chain::of(9, 20);
    let whole = log_file(&chain.txns);
    let end_of = |count: usize| log_file(&chain.txns[..count]).len();
    for from in end_of(3)..end_of(4) - 1 {
        let mut early = whole.clone();
        early[from..end_of(6) + 5].fill(0);
        assert_eq!(load_changing_log(&chain, early, whole.clone()).unwrap(), zxid(1, 3));
    }
}

#[test]
fn damage_in_a_log_that_grows_is_still_damage() {
    let chain = Chain::of(9, 20);
    let mut late = log_file(&chain.txns);
    let end_of = |count: usize| log_file(&chain.txns[..count]).len();
    late[end_of(2) - 10] ^= 1;
    let mut early = late.clone();
    early[end_of(5)..end_of(7)].fill(0);
    let refusal = load_changing_log(&chain, early, late).unwrap_err();
    assert!(
        matches!(refusal, StorageError::Damage(Damage::Corrupt { offset, .. }) if offset == end_of(1) as u64)
    );
}

#[test]
fn a_snapshot_that_is_finished_after_the_capture_is_not_used() {
    let chain = Chain::of(9, 20);
    let disk = SimDisk::new(1);
    chain.put_snapshot(&disk, 0);
    chain.put_log(&disk, 0..5);
    put(&disk, &chain.put_snapshot(&disk, 4), &snapshot_file(&chain.views[4], PLAIN)[..100]);
    let files = Files::new(disk.shared(), standalone()).captured().unwrap();
    chain.put_snapshot(&disk, 4);
    chain.put_log(&disk, 5..9);
    let history = files.load(Zxid::MAX).unwrap();
    assert_eq!((history.snapshot.unwrap().zxid, history.tree.zxid()), (Zxid::ZERO, zxid(1, 5)));
}

#[test]
fn a_server_that_logs_rolls_takes_snapshots_and_purges_has_lost_nothing() {
    for seed in 1..=8 {
        let disk = SimDisk::new(seed);
        let settings = Settings { seed, ..standalone() };
        let mut driver = TestDriver::open(&disk, &settings).unwrap().0;
        let mut chain = Chain::new();
        let mut random = fastrand::Rng::with_seed(seed);
        let logged = Arc::new(AtomicUsize::new(0));
        let acknowledged = logged.clone();
        let disk = busy(&disk, move |_| {
            match random.u8(..16) {
                0 => driver.store.request_snapshot(),
                1 => driver.store.request_purge(),
                2..8 => driver.store.submit(chain.push_next(&[7; 600])),
                _ => {}
            }
            driver.store.submit(Command::Committed(chain.views[driver.logged().0 as usize].clone()));
            (0..random.usize(..6)).for_each(|_| _ = driver.step().unwrap());
            logged.store(driver.logged().0 as usize, Relaxed);
        });
        for _ in 0..2 {
            let least = acknowledged.load(Relaxed);
            let Examined { history, loss, .. } = examine(disk.clone(), settings.clone()).unwrap();
            assert!(loss.is_none() && history.tree.zxid().0 as usize >= least, "seed {seed}");
        }
    }
}

//! What happens to the files of a stopped server: any bit flips, any sector is zeroed, any file is lost,
//! and operators wipe, restore and misconfigure.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use proto::txn::Txn;
use proto::{Epoch, Zxid};
use state::tree::{Tree, TreeOptions};
use storage::{self, Access, Compression, Disk, Files, PROGRESS_INTERVAL, SnapshotFormat};

use crate::event_queue::MS;
use crate::ids::{ServerIndex, id_of};
use crate::model::server::{Crash, Input};
use crate::sim::Sim;

const SECTOR: usize = 512;
/// Within the checksum of a log's first record.
const FIRST_CHECKSUM: usize = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    FlipBit,
    ZeroSector,
    LoseFile,
    LoseLogs,
    Wipe,
    Restore,
    Refill,
}

impl Harm {
    /// Those that a disk does by itself.
    pub const OF_DISKS: [Self; 4] = [Self::FlipBit, Self::ZeroSector, Self::LoseFile, Self::LoseLogs];

    pub fn random(sim: &mut Sim) -> Self {
        let of_operators =
            [Self::Wipe, Self::Restore, Self::Refill].into_iter().filter(|_| sim.layout.voters > 0);
        sim.random.choice(Vec::from_iter(Self::OF_DISKS.into_iter().chain(of_operators))).unwrap()
    }
}

fn name_of(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

impl Sim {
    /// Ends a server, in one of the ways after which this harm can be told from an interrupted write.
    pub fn stop_for(&mut self, node: ServerIndex, harm: Harm) {
        let restarts = std::mem::take(&mut self.restarts);
        if matches!(harm, Harm::ZeroSector | Harm::LoseFile | Harm::LoseLogs) {
            // Nothing can show that zeros were once the last moment's writes, so there are none.
            let server = &mut self.servers[node];
            server.crash_after_effects = None;
            server.stalled_until = 0;
            server.paused_until = 0;
            server.disk.restart();
            server.disk.set_capacity(u64::MAX);
            self.start(node);
            if self.layout.voters == 0 || self.random.bool() {
                self.stop_cleanly(&[node]);
            } else {
                self.split(&[node]);
                self.run_for(4 * PROGRESS_INTERVAL.0 * MS);
            }
        }
        self.restarts = restarts;
        self.kill(node, Crash::PowerCut);
    }

    pub fn stop_cleanly(&mut self, nodes: &[ServerIndex]) {
        self.await_that("they stop", |sim| {
            let running = Vec::from_iter(nodes.iter().copied().filter(|&node| sim.is_running(node)));
            running.iter().for_each(|&node| sim.post(node, Input::Stop));
            running.is_empty()
        });
    }

    /// The files of a stopped server whose names begin so.
    fn files_of(&self, node: ServerIndex, prefix: &str) -> Vec<(PathBuf, Bytes)> {
        let disk = self.servers[node].disk.fork(0);
        disk.restart();
        let files = disk.files().into_iter().filter(|path| name_of(path).starts_with(prefix));
        files.map(|path| (path.clone(), disk.read(&path).unwrap())).collect()
    }

    pub fn bytes_on_disk(&self, node: ServerIndex, prefix: &str) -> Vec<u8> {
        Vec::from_iter(self.files_of(node, prefix).into_iter().map(|(_, bytes)| bytes)).concat()
    }

    /// A standalone server that refuses to start gets its files back.
    pub fn harm(&mut self, node: ServerIndex, harm: Harm) {
        let saved = self.servers[node].disk.fork(self.random.u64(..));
        self.harm_files(node, harm);
        if self.layout.voters == 0 && self.is_start_refused(node, self.layout.log_dir) {
            self.servers[node].disk = saved;
        }
    }

    fn harm_files(&mut self, node: ServerIndex, harm: Harm) {
        self.servers[node].was_damaged = true;
        let disk = self.servers[node].disk.clone();
        let all = self.files_of(node, "");
        let has_running_peers = self.layout.nodes().any(|node| self.is_running(node));
        let in_use = all.iter().filter(|(path, bytes)| {
            // The secret of the passwords is no write, and is kept only as long as a quorum has it.
            let is_spared =
                path.ends_with("ringkeeper.passwords") && harm == Harm::LoseFile && !has_running_peers;
            !name_of(path).starts_with("set-aside.") && !bytes.is_empty() && !is_spared
        });
        // The newest logs matter most.
        let newest = self.files(node).logs().unwrap().into_iter().rev().take(2).map(|log| log.path);
        let paths = Vec::from_iter(
            in_use.map(|(path, _)| path.clone()).chain(newest.flat_map(|path| [path.clone(), path])),
        );
        let Some(path) = self.random.choice(paths) else { return };
        let bytes = disk.read(&path).unwrap();
        let written = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let at = self.random.usize(..(written + 20).min(bytes.len()).max(1));
        tracing::info!("{harm:?} on server {}, perhaps at {at} of {path:?}", id_of(node));
        match harm {
            Harm::FlipBit => disk.edit(&path, |bytes| bytes[at] ^= 1 << self.random.u8(..8)),
            Harm::ZeroSector => {
                disk.edit(&path, |bytes| bytes.chunks_mut(SECTOR).nth(at / SECTOR).unwrap().fill(0))
            }
            Harm::LoseFile => disk.lose(&path),
            Harm::LoseLogs => self.files_of(node, "log.").iter().for_each(|(path, _)| disk.lose(path)),
            Harm::Refill => self.ask_for_refill(node),
            Harm::Wipe | Harm::Restore => all.iter().for_each(|(path, _)| disk.lose(path)),
        }
        if harm == Harm::Restore {
            self.restore_empty_backup(node);
        }
    }

    fn files(&self, node: ServerIndex) -> Files {
        Files::new(self.servers[node].disk.shared(), self.layout.storage(0))
    }

    /// As `ringkeeper restore` leaves a backup from before the first write.
    pub fn restore_empty_backup(&mut self, node: ServerIndex) {
        let mut tree = Tree::new(TreeOptions::default());
        let mut file = Vec::new();
        tree.set_zxid(Zxid::new(Epoch(1001), 0));
        let format =
            SnapshotFormat { compression: Compression::None, with_digest: false, with_last_zxid: false };
        storage::write_snapshot(tree.freeze(), format, &mut file).unwrap();
        let server = &mut self.servers[node];
        let dir = Path::new("/d/version-2");
        server.disk.set_capacity(u64::MAX);
        let snapshot = server.disk.create(&dir.join(format!("snapshot.{:x}", tree.zxid().0)), Access::Cached);
        snapshot.and_then(|snapshot| snapshot.write_at(&file, 0, true)).unwrap();
        server.disk.sync_dir(dir).unwrap();
        server.holds_backup = true;
    }

    /// Checks that a refusal changes no file.
    fn is_start_refused(&mut self, node: ServerIndex, log_dir: &str) -> bool {
        let disk = self.servers[node].disk.clone();
        let before = self.files_of(node, "");
        disk.set_capacity(u64::MAX);
        let settings = storage::Settings { log_dir: log_dir.into(), ..self.layout.storage(0) };
        let refusal = storage::open(disk.shared(), settings).err().inspect(|error| tracing::info!("{error}"));
        assert!(refusal.is_none() || self.files_of(node, "") == before, "a refused start has changed files");
        refusal.is_some()
    }

    /// The mistake is corrected before the server has done anything but recover.
    pub fn start_once_with_wrong_log_dir(&mut self, node: ServerIndex, crash: Crash) {
        self.kill(node, crash);
        if !self.servers[node].was_damaged {
            self.is_start_refused(node, "/typo");
        }
    }

    /// Whether some voter's snapshot loads, and each committed txn after it is whole in some member's log.
    /// So must be those that several have logged since, as no member can know that they were not acknowledged.
    pub fn has_sound_copy_of_all(&self) -> bool {
        let logs = Vec::from_iter(
            (0..self.layout.voters + self.layout.observers).map(|node| self.bytes_on_disk(node, "log.")),
        )
        .concat();
        let is_logged = |txn: &Bytes| {
            let prefix = [
                &[0; 4][..],
                &simd_adler32::adler32(&&txn[..]).to_be_bytes(),
                &(txn.len() as u32).to_be_bytes(),
            ];
            memchr::memmem::find(&logs, &[&prefix.concat(), &txn[..], b"B"].concat()).is_some()
        };
        let holders = |txn: &Bytes| self.servers.iter().filter(|server| server.logged.contains(txn)).count();
        let is_open =
            |txn: &&Bytes| Txn::decode(txn).unwrap().header.zxid > self.checker.tip() && holders(txn) > 1;
        if !self.servers.iter().flat_map(|server| &server.logged).filter(is_open).all(is_logged) {
            return false;
        }
        (0..self.layout.voters).any(|node| {
            self.files(node).snapshots().unwrap().iter().any(|file| {
                let bytes = self.servers[node].disk.read(&file.path).unwrap();
                storage::load_snapshot(&file.path, &bytes, file.zxid, TreeOptions::default()).is_ok()
                    && self.checker.committed_after(file.zxid).all(is_logged)
            })
        })
    }

    pub fn corrupt_log(&mut self, node: ServerIndex) {
        self.servers[node].was_damaged = true;
        let newest = self.files(node).logs().unwrap().pop().unwrap();
        self.servers[node].disk.edit(&newest.path, |bytes| bytes[FIRST_CHECKSUM] ^= 1);
    }

    pub fn corrupt_txn(&mut self, node: ServerIndex, txn: &[u8]) {
        self.servers[node].was_damaged = true;
        let logs = self.files_of(node, "log.");
        let (path, at) =
            logs.iter().find_map(|(path, bytes)| Some((path, memchr::memmem::find(bytes, txn)?))).unwrap();
        self.servers[node].disk.edit(path, |bytes| bytes[at] ^= 1);
    }

    /// As `ringkeeper repair refill` does.
    pub fn ask_for_refill(&mut self, node: ServerIndex) {
        self.servers[node].was_damaged = true;
        self.servers[node].disk.set_capacity(u64::MAX);
        storage::request_refill(self.servers[node].disk.shared(), self.layout.storage(0)).unwrap();
    }
}

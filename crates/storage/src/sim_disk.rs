//! A disk in memory that forgets, fails and fills up as a real one may, all from a seed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use state::tree::serialize::Task;

use super::disk::{Access, Disk, DiskFile, HeldFile, LockedDir, Metadata, SECTOR, Timing};

/// Paths must be absolute. Clones are handles to the same disk. Faults are counted in
/// operations that change or flush something.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<SimDiskState>>);

#[derive(Clone, Copy, PartialEq)]
enum DirEntry {
    Dir,
    File(usize),
}

/// One atomic change to a directory.
#[derive(Clone)]
struct DirChange {
    dir: PathBuf,
    remove: Option<PathBuf>,
    add: Option<(PathBuf, DirEntry)>,
}

type Names = BTreeMap<PathBuf, DirEntry>;

#[derive(Clone, Default)]
struct FileContent {
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// The count of operations at the last write.
    modified: u64,
}

#[derive(Clone, Copy)]
enum DiskFault {
    Error,
    Crash,
}

#[derive(Clone, Copy)]
struct PlannedFault {
    at_operation: u64,
    kind: DiskFault,
}

#[derive(Clone)]
struct SimDiskState {
    random: fastrand::Rng,
    names: Names,
    durable_names: Names,
    unflushed: Vec<DirChange>,
    contents: BTreeMap<usize, FileContent>,
    next_file: usize,
    capacity: u64,
    operations: u64,
    fault: Option<PlannedFault>,
    crashed: bool,
}

struct SimFile {
    disk: SimDisk,
    id: usize,
    access: Access,
}

/// Keeps nobody out.
struct SimLockedDir {
    disk: SimDisk,
    dir: PathBuf,
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        let names = Names::from([("/".into(), DirEntry::Dir)]);
        Self(Arc::new(Mutex::new(SimDiskState {
            random: fastrand::Rng::with_seed(seed),
            durable_names: names.clone(),
            names,
            unflushed: Vec::new(),
            contents: BTreeMap::new(),
            next_file: 0,
            capacity: u64::MAX,
            operations: 0,
            fault: None,
            crashed: false,
        })))
    }

    /// For [`super::open`].
    pub fn shared(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    /// An independent copy, unflushed changes included, that makes other random choices.
    pub fn fork(&self, seed: u64) -> Self {
        let state = SimDiskState { random: fastrand::Rng::with_seed(seed), ..self.state().clone() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Lets `count` operations pass, and fails the next, which may have had its effect.
    pub fn fail_after(&self, count: u64) {
        self.plan(count, DiskFault::Error);
    }

    /// The same, but then everything fails until a restart or a power cut. With a count of 0, this
    /// is how to interrupt a write that is in flight.
    pub fn crash_after(&self, count: u64) {
        self.plan(count, DiskFault::Crash);
    }

    fn plan(&self, count: u64, fault: DiskFault) {
        let mut state = self.state();
        state.fault = Some(PlannedFault { at_operation: state.operations + count, kind: fault });
    }

    pub fn operations(&self) -> u64 {
        self.state().operations
    }

    /// Files together cannot grow beyond this.
    pub fn set_capacity(&self, bytes: u64) {
        self.state().capacity = bytes;
    }

    pub fn used_bytes(&self) -> u64 {
        self.state().used_bytes()
    }

    /// The process has ended, and its store and jobs are dropped. The cache survives.
    pub fn restart(&self) {
        let mut state = self.state();
        state.fault = None;
        state.crashed = false;
    }

    /// As a restart, but any subset of the unflushed sectors and directory changes is lost.
    pub fn power_cut(&self) {
        self.restart();
        let SimDiskState { random, names, durable_names, unflushed, contents, .. } = &mut *self.state();
        // All and nothing are likely in life, and would be rare by chance.
        let odds = [0, 4, 4, 7, 8][random.usize(..5)];
        let mut survives = || random.u8(..8) < odds;
        unflushed.drain(..).filter(|_| survives()).for_each(|change| change.apply(durable_names));
        names.clear();
        for (path, entry) in &*durable_names {
            if path.parent().is_none_or(|dir| names.contains_key(dir)) {
                names.insert(path.clone(), *entry);
            }
        }
        durable_names.clone_from(names);
        contents.retain(|id, _| names.values().any(|entry| *entry == DirEntry::File(*id)));
        contents.values_mut().for_each(|content| content.lose_some(&mut survives));
    }

    /// Every file, in order.
    pub fn files(&self) -> Vec<PathBuf> {
        self.state()
            .names
            .iter()
            .filter(|(_, entry)| **entry != DirEntry::Dir)
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// Changes a file behind the server's back, durably.
    pub fn edit(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let mut state = self.state();
        let content = state.content(path).expect("the file exists");
        change(&mut content.cached);
        content.flush();
    }

    /// Takes a file away behind the server's back, durably.
    pub fn lose(&self, path: &Path) {
        let SimDiskState { names, durable_names, unflushed, .. } = &mut *self.state();
        unflushed.drain(..).for_each(|change| change.apply(durable_names));
        names.remove(path);
        durable_names.remove(path);
    }

    /// Gives one byte another value.
    pub fn corrupt(&self, path: &Path, offset: usize) {
        let flipped = self.state().random.u8(1..);
        self.edit(path, |bytes| bytes[offset] ^= flipped);
    }

    fn state(&self) -> MutexGuard<'_, SimDiskState> {
        self.0.lock().unwrap()
    }

    fn running(&self) -> io::Result<MutexGuard<'_, SimDiskState>> {
        Some(self.state()).filter(|state| !state.crashed).ok_or_else(fault)
    }

    /// Counts an operation. One that fails has its whole effect or none.
    fn operate<T>(&self, effect: impl FnOnce(&mut SimDiskState) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.running()?;
        if !state.fails_now() {
            return effect(&mut state);
        }
        if state.random.bool() {
            effect(&mut state)?;
        }
        Err(fault())
    }
}

fn fault() -> io::Error {
    io::Error::other("simulated disk fault")
}

impl DirChange {
    fn apply(&self, names: &mut Names) {
        if let Some(path) = &self.remove {
            names.remove(path);
        }
        names.extend(self.add.clone());
    }
}

impl FileContent {
    fn flush(&mut self) {
        self.durable.clone_from(&self.cached);
    }

    /// As on ext4 from Linux 5.5 to 6.6, a direct write does not flush the file's new length.
    fn flush_range(&mut self, range: Range<usize>, access: Access) {
        if access != Access::Direct {
            self.durable.resize(self.cached.len(), 0);
        }
        let range = range.start.min(self.durable.len())..range.end.min(self.durable.len());
        self.durable[range.clone()].copy_from_slice(&self.cached[range]);
    }

    fn lose_some(&mut self, survives: &mut impl FnMut() -> bool) {
        if self.cached == self.durable {
            return;
        }
        if survives() {
            self.durable.resize(self.cached.len(), 0);
        }
        for (old, new) in self.durable.chunks_mut(SECTOR).zip(self.cached.chunks(SECTOR)) {
            let len = old.len().min(new.len());
            if old != new && survives() {
                old[..len].copy_from_slice(&new[..len]);
            }
        }
        self.cached.clone_from(&self.durable);
    }
}

impl SimDiskState {
    fn fails_now(&mut self) -> bool {
        let fault = self.fault.take_if(|fault| fault.at_operation == self.operations);
        self.operations += 1;
        self.crashed = matches!(fault, Some(PlannedFault { kind: DiskFault::Crash, .. }));
        fault.is_some()
    }

    fn entry(&self, path: &Path) -> io::Result<DirEntry> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn content(&mut self, path: &Path) -> io::Result<&mut FileContent> {
        match self.entry(path)? {
            DirEntry::File(id) => self.content_of(id),
            DirEntry::Dir => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn content_of(&mut self, id: usize) -> io::Result<&mut FileContent> {
        self.contents.get_mut(&id).ok_or(ErrorKind::StaleNetworkFileHandle.into())
    }

    fn change(&mut self, remove: Option<&Path>, add: Option<(&Path, DirEntry)>) -> io::Result<()> {
        let dir = remove.or(add.map(|(path, _)| path)).and_then(Path::parent).expect("the path is absolute");
        self.entry(dir)?;
        let add = add.map(|(path, entry)| (path.into(), entry));
        let change = DirChange { dir: dir.into(), remove: remove.map(Into::into), add };
        change.apply(&mut self.names);
        self.unflushed.push(change);
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        let len = |entry: &DirEntry| match entry {
            DirEntry::File(id) => self.contents[id].cached.len() as u64,
            DirEntry::Dir => 0,
        };
        self.names.values().map(len).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.used_bytes())
    }
}

impl Disk for SimDisk {
    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.running()?.names.contains_key(path))
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.into())
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.operate(|state| state.change(None, Some((dir, DirEntry::Dir))))
    }

    fn is_same_dir(&self, one: &Path, other: &Path) -> io::Result<bool> {
        Ok(one == other)
    }

    fn is_same_file_system(&self, _: &Path, _: &Path) -> io::Result<bool> {
        Ok(true)
    }

    fn lock_dir(&self, dir: &Path) -> io::Result<Arc<dyn LockedDir>> {
        self.running()?.entry(dir)?;
        Ok(Arc::new(SimLockedDir { disk: self.clone(), dir: dir.into() }))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.operate(|SimDiskState { unflushed, durable_names, .. }| {
            unflushed
                .extract_if(.., |change| change.dir == dir)
                .for_each(|change| change.apply(durable_names));
            Ok(())
        })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let state = self.running()?;
        state.entry(dir)?;
        let inside = state.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(self.running()?.free_bytes())
    }

    fn read(&self, path: &Path) -> io::Result<Bytes> {
        Ok(self.running()?.content(path)?.cached.clone().into())
    }

    fn hold(&self, path: &Path) -> io::Result<Option<HeldFile>> {
        let bytes = self.read(path)?;
        Ok(Some(Box::new(move || Ok(bytes.clone()))))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let mut state = self.running()?;
        let content = state.content(path)?;
        let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(content.modified);
        Ok(Metadata { len: content.cached.len() as u64, modified })
    }

    fn create(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        let id = self.operate(|state| {
            if let Ok(DirEntry::File(id)) = state.entry(path) {
                state.content_of(id)?.cached.clear();
                return Ok(id);
            }
            let id = state.next_file;
            state.change(None, Some((path, DirEntry::File(id))))?;
            state.contents.insert(id, FileContent::default());
            state.next_file += 1;
            Ok(id)
        })?;
        Ok(Arc::new(SimFile { disk: self.clone(), id, access }))
    }

    fn truncate_and_sync(&self, path: &Path, len: Option<u64>) -> io::Result<()> {
        if let Some(len) = len {
            self.operate(|state| state.content(path).map(|content| content.cached.resize(len as usize, 0)))?;
        }
        self.operate(|state| state.content(path).map(FileContent::flush))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent());
        self.operate(|state| state.change(Some(from), Some((to, state.entry(from)?))))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.running()?.entry(path)?;
        self.operate(|state| state.change(Some(path), None))
    }

    fn run_all(&self, tasks: Vec<Task<'_>>) {
        tasks.into_iter().rev().for_each(|task| task());
    }
}

impl Timing for SimDisk {}

impl LockedDir for SimLockedDir {
    fn map(&self, name: &OsStr) -> io::Result<Bytes> {
        self.disk.read(&self.dir.join(name))
    }
}

impl DiskFile for SimFile {
    fn write_at(&self, bytes: &[u8], offset: u64, durable: bool) -> io::Result<()> {
        let start = offset as usize;
        if self.access == Access::Direct {
            assert_eq!((start | bytes.len() | bytes.as_ptr().addr()) % SECTOR, 0, "O_DIRECT needs alignment");
        }
        let mut state = self.disk.running()?;
        let room = state.free_bytes().saturating_add(state.content_of(self.id)?.cached.len() as u64);
        let fits = room.saturating_sub(offset).min(bytes.len() as u64) as usize;
        let (len, result) = if state.fails_now() {
            // Mostly all of it reaches the cache, for a power cut to choose from.
            (state.random.usize(..=3 * fits).min(fits), Err(fault()))
        } else {
            (fits, if fits < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) })
        };
        let end = start + if len < bytes.len() { len - len % SECTOR } else { len };
        let now = state.operations;
        let content = state.content_of(self.id)?;
        content.modified = now;
        if end > start {
            content.cached.resize(content.cached.len().max(end), 0);
            content.cached[start..end].copy_from_slice(&bytes[..end - start]);
            if durable && result.is_ok() {
                content.flush_range(start..end, self.access);
            }
        }
        result
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.operate(|state| state.content_of(self.id).map(FileContent::flush))
    }

    fn block_size(&self) -> usize {
        SECTOR
    }

    fn raw_fd(&self) -> RawFd {
        -1
    }
}

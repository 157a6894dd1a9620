//! Long lists and counts. Each is made in slices from one view, with other connections served
//! between the slices, and all connections that ask for the same one share it.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use ahash::AHashMap;
use proto::{Put, SessionId, Stat, Zxid};
use state::tree::{TreeView, WalkPosition};

use crate::child_order::in_zookeeper_order;
use crate::shared::{ByteTotal, CountedBytes, SharedValue};

/// A slice visits about this many znodes.
pub const SLICE_ZNODES: usize = 2048;
/// A long name counts for more.
const BYTES_PER_ZNODE: usize = 32;
const COUNT_LEN: usize = 4;

/// Names one result, in whichever views have it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ScanKey {
    Children { path: Box<str>, czxid: Zxid, pzxid: Zxid, cversion: i32, count: i32 },
    Descendants { path: Box<str>, zxid: Zxid },
    Ephemerals { session: SessionId, prefix: Box<str>, zxid: Zxid },
}

impl ScanKey {
    pub fn children(path: &str, stat: &Stat) -> Self {
        Self::Children {
            path: path.into(),
            czxid: stat.czxid,
            pzxid: stat.pzxid,
            cversion: stat.cversion,
            count: stat.num_children,
        }
    }
}

/// A result that is being encoded: a count, and then the names if it is a list.
pub struct Walk {
    encoded: Vec<u8>,
    count: usize,
    position: WalkPosition,
    /// For a count of descendants: the parent that is being walked, and those that are left.
    parent: Option<Box<str>>,
    parents_left: Vec<Box<str>>,
}

impl Walk {
    pub fn new(key: &ScanKey, capacity: usize) -> Self {
        let mut encoded = Vec::with_capacity(capacity);
        encoded.resize(COUNT_LEN, 0);
        let parent = match key {
            ScanKey::Descendants { path, .. } => Some(path.clone()),
            _ => None,
        };
        Self { encoded, count: 0, position: WalkPosition::default(), parent, parents_left: Vec::new() }
    }

    /// Does one slice, whose cost it adds to `visited`. Gives the result after the last.
    pub fn advance(&mut self, key: &ScanKey, view: &TreeView, visited: &mut usize) -> Option<Vec<u8>> {
        let mut goes_on = |name: &str| {
            *visited += 1 + name.len() / BYTES_PER_ZNODE;
            *visited < SLICE_ZNODES
        };
        let mut list = |name: &str| {
            self.encoded.put_text(name);
            self.count += 1;
        };
        let is_done = match key {
            ScanKey::Children { path, count, .. } => match in_zookeeper_order(view, path, *count as usize) {
                Some(children) => {
                    for child in children {
                        list(child.name());
                        goes_on(child.name());
                    }
                    true
                }
                None => view.walk_children(path, &mut self.position, |child| {
                    list(child.name());
                    goes_on(child.name())
                }),
            },
            ScanKey::Ephemerals { session, prefix, .. } => {
                view.walk_ephemerals(*session, &mut self.position, |path| {
                    if path.starts_with(&**prefix) {
                        list(path);
                    }
                    goes_on(path)
                })
            }
            ScanKey::Descendants { .. } => self.count_descendants(view, goes_on),
        };
        is_done.then(|| {
            self.encoded[..COUNT_LEN].copy_from_slice(&(self.count as i32).to_be_bytes());
            std::mem::take(&mut self.encoded)
        })
    }

    fn count_descendants(&mut self, view: &TreeView, mut goes_on: impl FnMut(&str) -> bool) -> bool {
        while let Some(parent) = &self.parent {
            let mut has_time = true;
            let is_walked = view.walk_children(parent, &mut self.position, |child| {
                self.count += 1;
                if child.stat().num_children > 0 {
                    self.parents_left.push(child.path().into());
                }
                has_time = goes_on(child.path());
                has_time
            });
            if is_walked {
                self.parent = self.parents_left.pop();
                self.position = WalkPosition::default();
            }
            if !has_time {
                break;
            }
        }
        self.parent.is_none()
    }
}

enum ScanState {
    Running {
        view: Rc<TreeView>,
        walk: Walk,
        _reserved: CountedBytes,
    },
    /// Kept for the reads that waited for it.
    Done {
        _result: Rc<SharedValue>,
    },
}

pub struct Scan {
    key: ScanKey,
    state: RefCell<ScanState>,
}

impl Scan {
    pub fn is_done(&self) -> bool {
        matches!(*self.state.borrow(), ScanState::Done { .. })
    }
}

enum KnownScan {
    Running(Weak<Scan>),
    Done(Weak<SharedValue>),
}

pub enum FoundScan {
    Running(Rc<Scan>),
    Done(Rc<SharedValue>),
}

/// A scan lasts while a read waits for it, and its result while some connection has yet to send that.
pub struct Scans {
    known: AHashMap<ScanKey, KnownScan>,
    /// Kept a little longer, for the rest of a herd whose first members read quickly.
    latest: Option<Rc<SharedValue>>,
    total: ByteTotal,
}

impl Scans {
    pub fn new(total: ByteTotal) -> Self {
        Self { known: AHashMap::new(), latest: None, total }
    }

    pub fn find(&self, key: &ScanKey) -> Option<FoundScan> {
        match self.known.get(key)? {
            KnownScan::Running(scan) => scan.upgrade().map(FoundScan::Running),
            KnownScan::Done(result) => result.upgrade().map(FoundScan::Done),
        }
    }

    /// `expected_len` is counted from now on, so that many scans cannot begin within the same room.
    pub fn start(&mut self, key: ScanKey, view: &Rc<TreeView>, expected_len: usize) -> Rc<Scan> {
        let state = ScanState::Running {
            view: view.clone(),
            walk: Walk::new(&key, expected_len),
            _reserved: self.total.count(expected_len),
        };
        let scan = Rc::new(Scan { key: key.clone(), state: state.into() });
        self.known.insert(key, KnownScan::Running(Rc::downgrade(&scan)));
        scan
    }

    /// Does one slice. Returns how many znodes it visited.
    pub fn advance(&mut self, scan: &Scan) -> usize {
        let mut state = scan.state.borrow_mut();
        let mut visited = 0;
        if let ScanState::Running { view, walk, .. } = &mut *state
            && let Some(mut encoded) = walk.advance(&scan.key, view, &mut visited)
        {
            encoded.shrink_to_fit();
            let result = SharedValue::new(encoded.into(), &self.total);
            self.known.insert(scan.key.clone(), KnownScan::Done(Rc::downgrade(&result)));
            self.latest = Some(result.clone());
            *state = ScanState::Done { _result: result };
        }
        visited
    }

    pub fn release_latest(&mut self) {
        self.latest = None;
    }

    pub fn prune(&mut self) {
        self.release_latest();
        self.known.retain(|_, known| match known {
            KnownScan::Running(scan) => scan.strong_count() > 0,
            KnownScan::Done(result) => result.strong_count() > 0,
        });
        self.known.shrink_to_fit();
    }

    /// For a new tree, which may use the same zxids for other txns.
    pub fn forget_all(&mut self) {
        self.release_latest();
        self.known.clear();
    }
}

//! Percentiles, and the bytes that are read and written under each top-level znode.

use ahash::HashMap;
use measure::{Distribution, MAX_NAMESPACES, NonZeroHistogram, Summary};
use proto::time::Moment;
use proto::write::Write;
use proto::{OpCode, Reader};
use state::tree::{Node, TreeView, path};

use crate::long_multi::MultiCheck;
use crate::pacing::Pacing;

const MAX_NAME_BYTES: usize = 256;
/// What ZooKeeper counts for the `Stat` in a reply.
const STAT_BYTES: usize = 68;
/// The length of a list of children is estimated from this many.
const CHILDREN_MEASURED: usize = 16;

#[derive(Clone, Debug)]
pub struct Sampler {
    pub read_ms: NonZeroHistogram,
    pub write_ms: NonZeroHistogram,
    /// From the sequencer's publishing a batch until its replies were sent.
    pub reply_us: Distribution,
    pub namespaces: HashMap<String, Usage>,
    pub(crate) requests: Pacing,
    pub(crate) logins: Pacing,
    pub(crate) events: Pacing,
}

/// The bytes of each request under one top-level znode.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub read: Summary,
    pub written: Summary,
}

impl Sampler {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            read_ms: NonZeroHistogram::default(),
            write_ms: NonZeroHistogram::default(),
            reply_us: Distribution::default(),
            namespaces: HashMap::default(),
            requests: Pacing::new(seed),
            logins: Pacing::new(seed),
            events: Pacing::new(seed),
        }
    }

    pub(crate) fn rest(&mut self, now: Moment) {
        [&mut self.requests, &mut self.logins, &mut self.events]
            .into_iter()
            .for_each(|pacing| pacing.rest(now));
    }

    pub(crate) fn count_usage(&mut self, opcode: OpCode, body: &[u8], view: &TreeView, weight: u64) {
        use OpCode::*;
        match opcode {
            _ if opcode.reads_one_znode() => {
                if let Ok(path) = Reader::new(body).text() {
                    self.count_read(view, opcode, &path, weight);
                }
            }
            _ if MultiCheck::is_needed_for(opcode, body) => {}
            Create | Create2 | CreateContainer | CreateTtl | Delete | SetData | SetAcl | Multi => {
                if let Ok(write) = Write::decode(opcode, body) {
                    self.count_write(view, &write, weight);
                }
            }
            _ => {}
        }
    }

    fn usage(&mut self, path: &str) -> Option<&mut Usage> {
        let name = path::namespace(path);
        let is_countable =
            (1..=MAX_NAME_BYTES).contains(&name.len()) && self.namespaces.len() < MAX_NAMESPACES;
        if is_countable && !self.namespaces.contains_key(name) {
            self.namespaces.insert(name.to_owned(), Usage::default());
        }
        self.namespaces.get_mut(name)
    }

    fn count_read(&mut self, view: &TreeView, opcode: OpCode, path: &str, weight: u64) {
        let Some(node) = view.get(path) else { return };
        let content = match opcode {
            OpCode::GetData => node.data_len(),
            OpCode::GetChildren | OpCode::GetChildren2 => children_bytes(view, node),
            _ => 0,
        };
        if let Some(usage) = self.usage(path) {
            usage.read.merge(repeated(path.len() + content + STAT_BYTES, weight));
        }
    }

    pub(crate) fn count_write(&mut self, view: &TreeView, write: &Write<'_>, weight: u64) {
        let (path, data) = match write {
            Write::Create(create) => (&create.path, create.data),
            Write::SetData { path, data, .. } => (path, *data),
            Write::Delete { path, .. } | Write::SetAcl { path, .. } => (path, None),
            Write::Multi(parts) => {
                return parts.iter().for_each(|part| self.count_write(view, part, weight));
            }
            _ => return,
        };
        // Names that will never be znodes must not fill the table.
        let top = path.get(..=path::namespace(path).len()).unwrap_or_default();
        let is_new_top = matches!(write, Write::Create(create) if !create.is_sequential()) && top == path;
        let is_real = self.namespaces.contains_key(path::namespace(path))
            || view.get(top).is_some()
            || is_new_top && path::is_valid(path);
        if let Some(usage) = is_real.then(|| self.usage(path)).flatten() {
            usage.written.merge(repeated(path.len() + data.map_or(0, <[u8]>::len), weight));
        }
    }
}

fn repeated(bytes: usize, count: u64) -> Summary {
    let bytes = bytes as u64;
    Summary { count, sum: bytes * count, min: bytes, max: bytes, last: bytes }
}

fn children_bytes(view: &TreeView, parent: Node<'_>) -> usize {
    let count = parent.stat().num_children as usize;
    let bytes: usize =
        view.children(parent.path()).take(CHILDREN_MEASURED).map(|child| child.name().len()).sum();
    bytes * count / count.clamp(1, CHILDREN_MEASURED)
}

//! Batches that a shard has been given and has yet to apply. The events of a very large closeSession or multi are
//! looked up a slice in each round, and the rest of the commit stream waits behind them.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use proto::{OpCode, Reader, text_of};
use state::messages::{Batch, Item};
use state::tree::{Node, TreeView, path};

#[derive(Default)]
pub struct HeldBatches {
    /// Each comes after its own slices, and does not list them.
    batches: VecDeque<HeldBatch>,
    memory_len: usize,
    newest_view: Option<TreeView>,
}

pub enum HeldBatch {
    Slice(Arc<Batch>),
    Items(Batch),
}

impl HeldBatches {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn memory_len(&self) -> usize {
        self.memory_len
    }

    pub fn newest_view(&self) -> Option<&TreeView> {
        self.newest_view.as_ref()
    }

    pub fn push(&mut self, batch: &Batch) {
        let mut batch = batch.clone();
        if let Some(Item::View(view)) = batch.items.iter().rfind(|item| matches!(item, Item::View(_))) {
            self.newest_view = Some(view.clone());
        }
        self.memory_len += batch.memory_len();
        self.batches.extend(batch.slices.drain(..).map(HeldBatch::Slice));
        self.batches.push_back(HeldBatch::Items(batch));
    }

    pub fn pop(&mut self) -> Option<HeldBatch> {
        let oldest = self.batches.pop_front()?;
        if let HeldBatch::Items(batch) = &oldest {
            self.memory_len -= batch.memory_len();
        }
        if self.batches.is_empty() {
            *self = Self::default();
        }
        Some(oldest)
    }

    /// Whether the held batches would change neither the answer from `view`, nor a watch that the request sets.
    #[cold]
    pub fn leave_alone(&self, view: &TreeView, opcode: OpCode, body: &[u8]) -> bool {
        let is_unchanged =
            |path: &[u8]| self.newest_view().is_none_or(|newest| is_same_in(view, newest, &text_of(path)));
        opcode == OpCode::Ping
            || opcode.reads_one_znode() && Reader::new(body).buffer().ok().flatten().is_some_and(is_unchanged)
    }
}

/// Any change of a znode's data, ACL or children shows in its Stat. A znode that came and went shows in its parent's.
fn is_same_in(old: &TreeView, new: &TreeView, path: &str) -> bool {
    let mut paths = iter::once(path).chain(path::split(path).map(|(parent, _)| parent));
    let nearest = paths.find(|path| old.get(path).or(new.get(path)).is_some());
    nearest.is_some_and(|path| old.get(path).map(Node::stat) == new.get(path).map(Node::stat))
}

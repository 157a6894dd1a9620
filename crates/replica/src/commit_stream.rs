//! Builds the commit stream: items are gathered into segments, sealed into batches, and released
//! at commit. The zxid of the committed view only rises.

use std::collections::VecDeque;
use std::mem;

use proto::Zxid;
use state::messages::{Batch, Item};
use state::tree::{Tree, TreeView};

#[derive(Default)]
pub(crate) struct BatchBuilder {
    open: Batch,
    /// Where in `open` the current segment begins, once it has begun.
    segment_start: Option<usize>,
    segments_ended: u64,
    last_view: Option<TreeView>,
    sealed: VecDeque<(TreeView, Batch)>,
    /// The newest view that is known to be committed.
    committed: Option<TreeView>,
    /// Whether storage has yet to hear of that view.
    commit_unreported: bool,
    /// For the shards.
    ready: Vec<Batch>,
}

impl BatchBuilder {
    /// Names the current segment.
    pub fn segment(&self) -> u64 {
        self.segments_ended
    }

    /// Makes the next seal end a segment, even an empty one.
    pub fn begin_segment(&mut self) {
        self.segment_start.get_or_insert(self.open.items.len());
    }

    /// The batch that is being built, within a segment.
    pub fn staged(&mut self) -> &mut Batch {
        self.begin_segment();
        &mut self.open
    }

    /// The open batch must hold the events of one multi, and nothing else.
    #[cold]
    pub fn move_events_to_slices(&mut self, events_per_slice: usize) {
        let Batch { items, bytes, .. } = mem::take(&mut self.open);
        for events in items.chunks(events_per_slice) {
            let mut slice = Batch { items: Vec::with_capacity(events.len()), ..Batch::default() };
            for mut event in events.iter().cloned() {
                let Item::Event { path, .. } = &mut event else { unreachable!("the txn begins its batch") };
                *path = slice.keep(&bytes[path.clone()]);
                slice.items.push(event);
            }
            self.open.multi_slices_len += slice.memory_len();
            self.open.slices.push(slice.into());
        }
    }

    pub fn end_segment(&mut self, tree: &mut Tree) {
        let Some(start) = self.segment_start.take() else { return };
        let view = tree.freeze();
        self.open.items.insert(start, Item::View(view.clone()));
        self.last_view = Some(view);
        self.segments_ended += 1;
    }

    pub fn seal(&mut self, tree: &mut Tree) {
        self.end_segment(tree);
        let Some(view) = self.last_view.take() else { return };
        // The next batch is seldom over twice this one.
        let like_this = Batch {
            items: Vec::with_capacity((2 * self.open.items.len()).min(1024)),
            bytes: Vec::with_capacity((2 * self.open.bytes.len()).min(64 * 1024)),
            ..Batch::default()
        };
        self.sealed.push_back((view, mem::replace(&mut self.open, like_this)));
    }

    pub fn oldest_sealed(&self) -> Option<Zxid> {
        self.sealed.front().map(|(view, _)| view.zxid())
    }

    pub fn commit_oldest(&mut self) {
        let (view, batch) = self.sealed.pop_front().expect("a batch is sealed");
        let before = self.committed.as_ref().map(|view| view.zxid());
        assert!(before <= Some(view.zxid()), "{} is committed after {before:?}", view.zxid());
        self.committed = Some(view);
        self.commit_unreported = true;
        self.ready.push(batch);
    }

    pub fn committed(&self) -> Option<&TreeView> {
        self.committed.as_ref()
    }

    /// The committed view, if storage has not been given it yet.
    pub fn take_unreported(&mut self) -> Option<TreeView> {
        if mem::take(&mut self.commit_unreported) { self.committed.clone() } else { None }
    }

    /// For a new tree, whose zxid may be lower.
    pub fn forget_committed(&mut self) {
        self.committed = None;
        self.commit_unreported = false;
    }

    pub fn take_ready(&mut self, batches: &mut Vec<Batch>) {
        batches.append(&mut self.ready);
    }

    /// Forgets all that is uncommitted, as nobody is left to be told of it.
    pub fn discard(&mut self) {
        self.open = Batch::default();
        self.segment_start = None;
        self.last_view = None;
        self.sealed.clear();
    }

    /// Sends an item ahead of all that is uncommitted.
    pub fn send_now(&mut self, item: Item) {
        match self.ready.last_mut() {
            Some(batch) => batch.items.push(item),
            None => self.ready.push(Batch { items: vec![item], ..Batch::default() }),
        }
    }
}

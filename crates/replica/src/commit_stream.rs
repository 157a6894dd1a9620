//! Builds the commit stream: steps are gathered, sealed into batches, and published at commit.

use std::collections::VecDeque;
use std::mem;

use proto::Zxid;
use state::messages::{Batch, Item};
use state::tree::{Root, Tree};

#[derive(Default)]
pub(super) struct Stream {
    open: Batch,
    /// Where in `open` the current step begins, once it has begun.
    step_start: Option<usize>,
    steps_ended: u64,
    last_root: Option<Root>,
    sealed: VecDeque<(Root, Batch)>,
    /// The newest root that is known to be committed.
    pub published: Option<Root>,
    /// Whether storage has yet to hear of it.
    pub has_news: bool,
    pub ready: Vec<Batch>,
}

impl Stream {
    /// Names the current step.
    pub fn step(&self) -> u64 {
        self.steps_ended
    }

    /// The batch that is being built. Using it begins a step.
    pub fn staged(&mut self) -> &mut Batch {
        self.step_start.get_or_insert(self.open.items.len());
        &mut self.open
    }

    pub fn end_step(&mut self, tree: &mut Tree) {
        let Some(start) = self.step_start.take() else { return };
        let root = tree.publish();
        self.open.items.insert(start, Item::Step(root.clone()));
        self.last_root = Some(root);
        self.steps_ended += 1;
    }

    pub fn seal(&mut self, tree: &mut Tree) {
        self.end_step(tree);
        let Some(root) = self.last_root.take() else { return };
        // The next batch is seldom over twice this one.
        let like_this = Batch {
            items: Vec::with_capacity((2 * self.open.items.len()).min(1024)),
            bytes: Vec::with_capacity((2 * self.open.bytes.len()).min(64 * 1024)),
        };
        self.sealed.push_back((root, mem::replace(&mut self.open, like_this)));
    }

    pub fn oldest_sealed(&self) -> Option<Zxid> {
        self.sealed.front().map(|(root, _)| root.zxid())
    }

    pub fn publish_oldest(&mut self) {
        let (root, batch) = self.sealed.pop_front().expect("a batch is sealed");
        let before = self.published.as_ref().map(|root| root.zxid());
        assert!(before <= Some(root.zxid()), "{} is published after {before:?}", root.zxid());
        (self.published, self.has_news) = (Some(root), true);
        self.ready.push(batch);
    }

    /// Forgets all that is unpublished, as nobody is left to be told of it.
    pub fn discard(&mut self) {
        (self.open, self.step_start, self.last_root) = (Batch::default(), None, None);
        self.sealed.clear();
    }

    /// Sends an item ahead of all that is unpublished.
    pub fn announce(&mut self, item: Item) {
        match self.ready.last_mut() {
            Some(batch) => batch.items.push(item),
            None => self.ready.push(Batch { items: vec![item], bytes: Vec::new() }),
        }
    }
}

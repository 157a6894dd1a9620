//! Reading a tree. Nodes are decoded in runs, side by side, while those of the runs before are linked in order.

use std::mem;
use std::sync::Mutex;

use ahash::HashMap;
use proto::{Acl, DecodeError, Reader, SessionId, Zxid};

use super::nodes::{DecodedNodes, NodeRun, OPEN_ACL_KEY};
use crate::tree::acl_table::AclId;
use crate::tree::{Tree, TreeOptions, path};

const RUN_LEN: usize = 128 << 10;
/// So many bytes of nodes are decoded side by side. Shorter pieces keep fewer cores busy.
pub const WINDOW_LEN: usize = 64 * RUN_LEN;

/// Work that may run on any thread.
pub type Task<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Is shown each byte that a decoder uses, in order, while the byte is in the cache.
pub type OnUsed<'a> = &'a mut (dyn FnMut(&[u8]) + Send);

pub fn run_in_turn(tasks: Vec<Task<'_>>) {
    tasks.into_iter().for_each(|task| task());
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TreeDecodeError {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("the node {0:?} comes before its parent, or has none")]
    Orphan(String),
    #[error("the node {0:?} appears twice")]
    Repeated(String),
    #[error("there is no root node")]
    NoRoot,
    #[error("the node {0:?} has an ACL that is defined nowhere")]
    UndefinedAcl(String),
}

pub struct TreeDecoder {
    builder: TreeBuilder,
    field_limit: usize,
    expecting: Expecting,
    unlinked: Vec<DecodedNodes>,
}

struct TreeBuilder {
    tree: Tree,
    acl_ids: HashMap<i64, AclId>,
    /// The parent of the latest nodes.
    parent: String,
    /// How many of those nodes are not yet counted among its children.
    uncounted_children: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Expecting {
    SessionCount,
    Sessions(i32),
    Acls(i32),
    Nodes,
    Nothing,
}

impl TreeDecoder {
    pub fn new(options: TreeOptions, field_limit: usize) -> Self {
        let builder = TreeBuilder {
            tree: Tree::without_nodes(options),
            acl_ids: HashMap::default(),
            parent: String::new(),
            uncounted_children: 0,
        };
        Self { builder, field_limit, expecting: Expecting::SessionCount, unlinked: Vec::new() }
    }

    /// Returns how many bytes were used. Give the rest again, with more behind it.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<usize, TreeDecodeError> {
        self.feed_with(bytes, &run_in_turn, &mut |_| {})
    }

    /// As `feed`. `run_all` returns once it has run every task, in any order.
    pub fn feed_with(
        &mut self,
        bytes: &[u8],
        run_all: &dyn Fn(Vec<Task<'_>>),
        on_used: OnUsed<'_>,
    ) -> Result<usize, TreeDecodeError> {
        let mut input = Reader::with_field_limit(bytes, self.field_limit);
        loop {
            let read = match self.expecting {
                Expecting::Nothing => break,
                Expecting::Nodes => self.read_window(&mut input, run_all, on_used),
                _ => showing_used(&mut input, on_used, |input| self.read_item(input)).map_err(Into::into),
            };
            match read {
                Err(TreeDecodeError::Decode(DecodeError::Truncated)) => break,
                read => read?,
            }
        }
        Ok(bytes.len() - input.rest().len())
    }

    pub fn is_done(&self) -> bool {
        self.expecting == Expecting::Nothing
    }

    /// The tree may be fuzzy: replay what follows, then call [`Tree::finish_replay`].
    pub fn finish(self, zxid: Zxid) -> Tree {
        assert!(self.is_done(), "the serialized tree is incomplete");
        let TreeBuilder { mut tree, acl_ids, .. } = self.builder;
        acl_ids.into_values().for_each(|id| tree.release_acl(id));
        tree.set_zxid(zxid);
        tree
    }

    /// Changes nothing unless the whole item is there.
    fn read_item(&mut self, rest: &mut Reader<'_>) -> Result<(), DecodeError> {
        let (mut input, TreeBuilder { tree, acl_ids, .. }) = (rest.clone(), &mut self.builder);
        self.expecting = match self.expecting {
            Expecting::SessionCount => Expecting::Sessions(input.i32()?),
            Expecting::Sessions(..=0) => Expecting::Acls(input.i32()?),
            Expecting::Sessions(left) => {
                tree.add_session(SessionId(input.i64()?), input.i32()?);
                Expecting::Sessions(left - 1)
            }
            Expecting::Acls(..=0) => Expecting::Nodes,
            Expecting::Acls(left) => {
                let (key, acl) = (input.i64()?, Acl::decode_list(&mut input)?.ok_or(DecodeError::Null)?);
                acl_ids.entry(key).or_insert_with(|| tree.acquire_acl(&acl));
                Expecting::Acls(left - 1)
            }
            other => other,
        };
        *rest = input;
        Ok(())
    }

    fn read_window(
        &mut self,
        input: &mut Reader<'_>,
        run_all: &dyn Fn(Vec<Task<'_>>),
        on_used: OnUsed<'_>,
    ) -> Result<(), TreeDecodeError> {
        let runs = input.rest().len().min(WINDOW_LEN) / RUN_LEN + 1;
        let earlier = mem::replace(&mut self.unlinked, (0..runs).map(|_| Vec::new()).collect());
        let (mut linked, mut is_end) = (Ok(()), Ok(false));
        // Whoever finds the end of a run decodes that run, so each byte comes from memory once.
        let shared = Mutex::new((input, on_used, self.unlinked.iter_mut(), &mut is_end));
        let take_run = || {
            let (input, on_used, places, is_end) = &mut *shared.lock().expect("a panic ends the process");
            let place = places.next().filter(|_| **is_end == Ok(false))?;
            let run;
            (run, **is_end) = showing_used(input, on_used, |input| NodeRun::take(input, RUN_LEN));
            Some((run, place))
        };
        let decode_run = || take_run().into_iter().for_each(|(run, place)| *place = run.decode());
        let mut tasks: Vec<Task<'_>> = vec![Box::new(|| linked = self.builder.link(earlier))];
        tasks.extend((0..runs).map(|_| Box::new(decode_run) as Task<'_>));
        run_all(tasks);
        linked?;
        if is_end? {
            self.builder.link(mem::take(&mut self.unlinked))?;
            self.builder.count_children();
            self.builder.tree.get("").ok_or(TreeDecodeError::NoRoot)?;
            self.expecting = Expecting::Nothing;
        }
        Ok(())
    }
}

fn showing_used<'a, T>(
    input: &mut Reader<'a>,
    on_used: OnUsed<'_>,
    read: impl FnOnce(&mut Reader<'a>) -> T,
) -> T {
    let before = input.rest();
    let result = read(input);
    on_used(&before[..before.len() - input.rest().len()]);
    result
}

impl TreeBuilder {
    fn link(&mut self, runs: Vec<DecodedNodes>) -> Result<(), TreeDecodeError> {
        for (node, acl_key) in runs.into_iter().flatten() {
            if !node.path().is_empty() {
                self.attach_to_parent(node.path())?;
            }
            let acl = self.acl_for(acl_key);
            self.tree.insert_detached(node, acl).map_err(TreeDecodeError::Repeated)?;
        }
        Ok(())
    }

    fn attach_to_parent(&mut self, path: &str) -> Result<(), TreeDecodeError> {
        let orphan = || TreeDecodeError::Orphan(path.to_owned());
        let (parent, _) = path::split(path).filter(|(parent, _)| *parent != "/").ok_or_else(orphan)?;
        if self.uncounted_children == 0 || self.parent != parent {
            self.count_children();
            self.tree.get(parent).ok_or_else(orphan)?;
            parent.clone_into(&mut self.parent);
        }
        self.uncounted_children += 1;
        Ok(())
    }

    fn count_children(&mut self) {
        let added = mem::take(&mut self.uncounted_children);
        self.tree.edit(&self.parent, |parent| parent.children += added);
    }

    fn acl_for(&mut self, key: i64) -> AclId {
        if key == OPEN_ACL_KEY {
            return AclId::OPEN;
        }
        self.tree.share_acl(self.acl_ids.get(&key).copied())
    }
}

impl Tree {
    /// Ends the replay over a snapshot, from which point the tree is exact.
    pub fn finish_replay(&mut self) -> Result<(), TreeDecodeError> {
        self.recount_quotas();
        // Over a fuzzy snapshot, the digests along the way were not those of their zxids.
        self.clear_digest_log();
        let Some(undefined) = self.release_undefined_acl() else { return Ok(()) };

        match self.subtree("/").find(|node| node.meta().acl == undefined) {
            Some(node) => Err(TreeDecodeError::UndefinedAcl(path::shown(node.path()).to_owned())),
            None => Ok(()),
        }
    }
}

//! A whole tree as bytes: sessions, ACLs, then nodes. It is the body of a snapshot file, and what
//! a leader sends after SNAP. Both directions work a piece at a time.

use ahash::HashMap;
use bytes::BufMut;
use proto::{Acl, DecodeError, Put, Reader, SessionId, Zxid};

use super::acl_table::AclId;
use super::map::RecordRef;
use super::meta::Meta;
use super::node::Node;
use super::{Tree, TreeOptions, TreeView, path};

const OPEN_ACL_KEY: i64 = -1;
/// No node has this path, since the root's is empty.
const END_OF_NODES: &str = "/";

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

pub struct TreeEncoder {
    view: TreeView,
    phase: EncoderPhase,
    /// Where to go on in the map that is being written.
    next_key: u64,
    /// Nodes that are written, while their children are not yet.
    parents: Vec<Box<str>>,
}

enum EncoderPhase {
    Start,
    Sessions,
    Acls,
    ChildrenOf(Box<str>),
    Done,
}

/// Writes entries until `out` reaches `until`, and returns the key to go on from, if any are left.
fn write_some<T>(
    entries: impl Iterator<Item = (u64, T)>,
    out: &mut Vec<u8>,
    until: usize,
    mut write: impl FnMut(u64, T, &mut Vec<u8>),
) -> Option<u64> {
    let mut last_key = None;
    for (key, entry) in entries {
        // Equal keys stay together, since a key is all that is remembered.
        if out.len() >= until && last_key != Some(key) {
            return Some(key);
        }
        write(key, entry, out);
        last_key = Some(key);
    }
    None
}

impl TreeEncoder {
    pub fn new(view: TreeView) -> Self {
        Self { view, phase: EncoderPhase::Start, next_key: 0, parents: Vec::new() }
    }

    /// Appends `about` bytes, or one node more. Returns whether the whole tree has been written.
    pub fn fill(&mut self, out: &mut Vec<u8>, about: usize) -> bool {
        let until = out.len().saturating_add(about.max(1));
        while out.len() < until && !matches!(self.phase, EncoderPhase::Done) {
            match self.continue_phase(out, until) {
                Some(key) => self.next_key = key,
                None => self.begin_next_phase(out),
            }
        }
        matches!(self.phase, EncoderPhase::Done)
    }

    fn continue_phase(&mut self, out: &mut Vec<u8>, until: usize) -> Option<u64> {
        let (view, from) = (&self.view, self.next_key);
        match &self.phase {
            EncoderPhase::Start | EncoderPhase::Done => None,
            EncoderPhase::Sessions => {
                write_some(view.sessions.iter_from(from), out, until, |id, timeout, out| {
                    out.put_u64(id);
                    out.put_i32(*timeout.head());
                })
            }
            EncoderPhase::Acls => {
                write_some(view.acls.iter_from(from), out, until, |key, list: RecordRef<'_, _>, out| {
                    out.put_u64(key);
                    Acl::encode_list(list.head(), out);
                })
            }
            EncoderPhase::ChildrenOf(parent) => {
                write_some(view.children_from(parent, from), out, until, |_, node, out| {
                    encode_node(node, out);
                    if node.meta().children > 0 {
                        self.parents.push(node.path().into());
                    }
                })
            }
        }
    }

    fn begin_next_phase(&mut self, out: &mut Vec<u8>) {
        if matches!(self.phase, EncoderPhase::Acls) {
            encode_node(self.view.get("").expect("every tree has a root"), out);
            self.parents.push("".into());
        }
        self.next_key = 0;
        self.phase = match (&self.phase, self.parents.pop()) {
            (EncoderPhase::Start, _) => {
                out.put_len(self.view.sessions.len());
                EncoderPhase::Sessions
            }
            (EncoderPhase::Sessions, _) => {
                out.put_len(self.view.acls.len());
                EncoderPhase::Acls
            }
            (_, Some(parent)) => {
                self.next_key = path::first_child_key(&parent);
                EncoderPhase::ChildrenOf(parent)
            }
            (_, None) => {
                out.put_text(END_OF_NODES);
                EncoderPhase::Done
            }
        };
    }
}

fn encode_node(node: Node<'_>, out: &mut Vec<u8>) {
    let meta = node.meta();
    out.put_text(node.path());
    out.put_buffer(node.data());
    let acl_key = if node.has_open_acl() { OPEN_ACL_KEY } else { meta.acl.0.into() };
    for field in [acl_key, meta.czxid.0, meta.mzxid.0, meta.ctime, meta.mtime] {
        out.extend_from_slice(&field.to_be_bytes());
    }
    for field in [meta.version, meta.cversion, meta.aversion] {
        out.extend_from_slice(&field.to_be_bytes());
    }
    for field in [meta.owner, meta.pzxid.0] {
        out.extend_from_slice(&field.to_be_bytes());
    }
}

pub struct TreeDecoder {
    tree: Tree,
    field_limit: usize,
    expecting: Expecting,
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
        Self {
            tree: Tree::without_nodes(options),
            field_limit,
            expecting: Expecting::SessionCount,
            acl_ids: HashMap::default(),
            parent: String::new(),
            uncounted_children: 0,
        }
    }

    /// Returns how many bytes were used. Give the rest again, with more behind it.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<usize, TreeDecodeError> {
        let mut input = Reader::with_field_limit(bytes, self.field_limit);
        while !self.is_done() {
            let mut attempt = input.clone();
            match self.read_item(&mut attempt) {
                Ok(next) => {
                    input = attempt;
                    self.expecting = next;
                }
                Err(TreeDecodeError::Decode(DecodeError::Truncated)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(bytes.len() - input.rest().len())
    }

    pub fn is_done(&self) -> bool {
        self.expecting == Expecting::Nothing
    }

    /// The tree may be fuzzy: replay what follows, then call [`Tree::finish_replay`].
    pub fn finish(mut self, zxid: Zxid) -> Tree {
        assert!(self.is_done(), "the serialized tree is incomplete");
        for id in self.acl_ids.into_values() {
            self.tree.release_acl(id);
        }
        self.tree.set_zxid(zxid);
        self.tree
    }

    /// Changes nothing unless the whole item is there.
    fn read_item(&mut self, input: &mut Reader<'_>) -> Result<Expecting, TreeDecodeError> {
        Ok(match self.expecting {
            Expecting::SessionCount => Expecting::Sessions(input.i32()?),
            Expecting::Sessions(..=0) => Expecting::Acls(input.i32()?),
            Expecting::Sessions(left) => {
                self.tree.add_session(SessionId(input.i64()?), input.i32()?);
                Expecting::Sessions(left - 1)
            }
            Expecting::Acls(..=0) => Expecting::Nodes,
            Expecting::Acls(left) => {
                let (key, acl) = (input.i64()?, Acl::decode_list(input)?.ok_or(DecodeError::Null)?);

                self.acl_ids.entry(key).or_insert_with(|| self.tree.acquire_acl(&acl));
                Expecting::Acls(left - 1)
            }
            Expecting::Nodes => self.read_node(input)?,
            Expecting::Nothing => Expecting::Nothing,
        })
    }

    fn read_node(&mut self, input: &mut Reader<'_>) -> Result<Expecting, TreeDecodeError> {
        let path = input.text()?;
        if path == END_OF_NODES {
            self.count_children();
            return self.tree.get("").map(|_| Expecting::Nothing).ok_or(TreeDecodeError::NoRoot);
        }
        let (data, acl_key) = (input.buffer()?, input.i64()?);
        let mut meta = Meta {
            czxid: Zxid(input.i64()?),
            mzxid: Zxid(input.i64()?),
            ctime: input.i64()?,
            mtime: input.i64()?,
            version: input.i32()?,
            cversion: input.i32()?,
            aversion: input.i32()?,
            owner: input.i64()?,
            pzxid: Zxid(input.i64()?),
            ..Meta::default()
        };
        if !path.is_empty() {
            self.attach_to_parent(&path)?;
        }
        meta.acl = self.acl_for(acl_key);
        let before = self.tree.node_count();
        self.tree.insert(&path, meta, data);
        if self.tree.node_count() == before {
            return Err(TreeDecodeError::Repeated(path.into_owned()));
        }
        Ok(Expecting::Nodes)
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
        let added = std::mem::take(&mut self.uncounted_children);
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

//! Writing a view.

use bytes::BufMut;
use proto::{Acl, Put};

use super::nodes::{END_OF_NODES, encode_node};
use crate::tree::map::RecordRef;
use crate::tree::{TreeView, path};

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

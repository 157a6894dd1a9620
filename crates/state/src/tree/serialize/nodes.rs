//! One znode as bytes, and runs of them, which need no tree to be decoded.

use proto::{DecodeError, Put, Reader, Zxid};

use crate::tree::acl_table::AclId;
use crate::tree::meta::Meta;
use crate::tree::node::{DetachedNode, Node};
use crate::tree::packed_stat::{PackedStat, Packer};

pub const OPEN_ACL_KEY: i64 = -1;
/// No node has this path, since the root's is empty.
pub const END_OF_NODES: &str = "/";
/// The ACL's key and the Stat, which follow the path and the data.
const FIXED_LEN: usize = 68;

/// Each with the key of its ACL.
pub type DecodedNodes = Vec<(DetachedNode, i64)>;

/// Whole nodes, one after another.
pub struct NodeRun<'a> {
    bytes: &'a [u8],
    count: usize,
}

pub fn encode_node(node: Node<'_>, out: &mut Vec<u8>) {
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

impl<'a> NodeRun<'a> {
    /// Takes nodes off `input` until they have `about` bytes. Also returns whether the end of all nodes
    /// followed, which is taken too, or why the next node cannot be taken.
    pub fn take(input: &mut Reader<'a>, about: usize) -> (Self, Result<bool, DecodeError>) {
        let start = input.rest();
        let mut run = Self { bytes: &[], count: 0 };
        while run.bytes.len() < about {
            let mut attempt = input.clone();
            let is_end = skip_node(&mut attempt);
            if is_end.is_ok() {
                *input = attempt;
            }
            if is_end != Ok(false) {
                return (run, is_end);
            }
            run = Self { bytes: &start[..start.len() - input.rest().len()], count: run.count + 1 };
        }
        (run, Ok(false))
    }

    pub fn decode(&self) -> DecodedNodes {
        let (input, packer) = (&mut Reader::new(self.bytes), &mut Packer::default());
        (0..self.count).map(|_| decode_node(input, packer).expect("a run has whole nodes")).collect()
    }
}

/// Returns whether it was the end of all nodes.
#[inline]
fn skip_node(input: &mut Reader<'_>) -> Result<bool, DecodeError> {
    if input.buffer()?.ok_or(DecodeError::Null)? == END_OF_NODES.as_bytes() {
        return Ok(true);
    }
    input.buffer()?;
    input.take(FIXED_LEN).map(|_| false)
}

fn decode_node(input: &mut Reader<'_>, packer: &mut Packer) -> Result<(DetachedNode, i64), DecodeError> {
    let (path, data, acl_key) = (input.text()?, input.buffer()?, input.i64()?);
    let meta = Meta {
        czxid: Zxid(input.i64()?),
        mzxid: Zxid(input.i64()?),
        ctime: input.i64()?,
        mtime: input.i64()?,
        version: input.i32()?,
        cversion: input.i32()?,
        aversion: input.i32()?,
        owner: input.i64()?,
        pzxid: Zxid(input.i64()?),
        children: 0,
        acl: if acl_key == OPEN_ACL_KEY { AclId::OPEN } else { PackedStat::ACL_NOT_YET_KNOWN },
    };
    Ok((DetachedNode::new(&path, &meta, data, packer), acl_key))
}

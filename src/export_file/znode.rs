//! What is carried of a znode.

use std::borrow::Cow;

use proto::Acl;
use state::tree::path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ZnodeKind {
    Persistent,
    Container,
    Ttl { ttl_ms: i64 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Znode {
    pub path: String,
    pub data: Option<Vec<u8>>,
    pub acl: Cow<'static, [Acl]>,
    pub kind: ZnodeKind,
    /// The number that the next sequential child gets.
    pub next_sequence: i32,
}

/// Whether `path` is `top`, or below it.
pub fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(path::stored(top)).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// `/zookeeper` describes one ensemble. Its quotas are carried only if `root` names them.
pub fn is_carried(path: &str, root: &str) -> bool {
    !is_within(path, "/zookeeper") || is_within(root, path::QUOTA)
}

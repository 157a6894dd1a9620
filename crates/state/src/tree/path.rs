//! Znode paths, and where they sort in the maps.

use std::hash::{BuildHasher, Hasher};
use std::sync::OnceLock;

use ahash::RandomState;
use proto::SessionId;

pub(crate) const SYSTEM: &str = "/zookeeper";
pub const QUOTA: &str = "/zookeeper/quota";
pub const CONFIG: &str = "/zookeeper/config";
/// The super user's create of `<N>.ringkeeper-counter` raises the parent's next sequence number to N.
pub const COUNTER_SUFFIX: &str = ".ringkeeper-counter";

/// The name of the top-level znode that `path` lies under. Empty for the root.
pub fn namespace(path: &str) -> &str {
    path.split('/').nth(1).unwrap_or_default()
}

pub fn is_valid(path: &str) -> bool {
    let banned =
        |c| matches!(c, '\0'..='\u{1f}' | '\u{7f}'..='\u{9f}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    let Some(rest) = path.strip_prefix('/') else { return false };
    // Without a branch for each byte, this is a few vector instructions.
    let is_plain = rest.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'));
    rest.is_empty()
        || (is_plain || !rest.contains(banned))
            && rest.as_bytes().split(|&byte| byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."))
}

/// The text before and after the last slash. The root, as a parent, is empty.
#[inline]
pub fn split(path: &str) -> Option<(&str, &str)> {
    last_slash(path.as_bytes()).map(|slash| (&path[..slash], &path[slash + 1..]))
}

#[inline]
fn last_slash(path: &[u8]) -> Option<usize> {
    memchr::memrchr(b'/', path)
}

/// The tree keeps the root under the empty path, as snapshots do.
#[inline]
pub fn stored(path: &str) -> &str {
    if path == "/" { "" } else { path }
}

pub fn shown(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}

/// Has a secret key, because clients choose the paths and could otherwise make them collide.
static HASHER: OnceLock<RandomState> = OnceLock::new();

#[inline]
#[expect(clippy::disallowed_methods, reason = "the key orders siblings only, and seeded tests fix it")]
fn hasher() -> &'static RandomState {
    HASHER.get_or_init(|| if cfg!(test) { fixed_hasher() } else { RandomState::new() })
}

fn fixed_hasher() -> RandomState {
    RandomState::with_seeds(1, 2, 3, 4)
}

/// For seeded tests, which replay only if siblings keep their order. Call it before any tree is made.
pub fn use_fixed_hash_key() {
    let is_fixed = HASHER.get_or_init(fixed_hasher).hash_one(0) == fixed_hasher().hash_one(0);
    assert!(is_fixed, "a tree has been made with a random key");
}

/// `hash_one` would spend a round on the length, which `write` mixes in anyway.
#[inline]
fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = hasher().build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

/// The low half of a key tells apart the members of the group named by its high half.
const MEMBER: u64 = u32::MAX as u64;

/// Siblings are neighbours in the map, so a parent needs no list of its children.
#[inline]
pub(super) fn node_key(path: &str) -> u64 {
    key_of_bytes(path.as_bytes())
}

#[inline]
pub(super) fn key_of_bytes(path: &[u8]) -> u64 {
    let (parent, name) = path.split_at(last_slash(path).unwrap_or(0));
    hash(parent) & !MEMBER | hash(name) & MEMBER
}

#[inline]
pub(super) fn first_child_key(parent: &str) -> u64 {
    hash(parent.as_bytes()) & !MEMBER
}

pub(super) fn ephemeral_key(owner: SessionId, path: &str) -> u64 {
    first_ephemeral_key(owner) | hasher().hash_one(path) & MEMBER
}

pub(super) fn first_ephemeral_key(owner: SessionId) -> u64 {
    hasher().hash_one(owner) & !MEMBER
}

pub(super) fn same_group(key: u64, other: u64) -> bool {
    key ^ other <= MEMBER
}

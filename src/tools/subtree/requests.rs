//! The requests of an import, and what their replies mean.

use std::borrow::Cow;

use proto::write::{ANY_VERSION, Create, MultiHeader, Write};
use proto::{Acl, DecodeError, ErrorCode, Identity, OpCode, Perms, Reader, Stat};
use state::acl::DigestAlgorithm;
use state::tree::path;

use crate::client::{Credential, ZkRequest};
use crate::export_file::{Znode, ZnodeKind};

const MARK_USER: &str = "ringkeeper-import";
/// Small enough for any `jute.maxbuffer` in use, and for other clients' writes to come between.
const MULTI_BYTES: usize = 32 << 10;

/// ACL entries that an unfinished znode has besides its own. They let the importer go on where the
/// znode's own ACL would not, and tell a later attempt that the znode is its to finish.
pub(super) struct UnfinishedMark {
    pub credential: Credential,
    entries: [Acl; 3],
}

impl UnfinishedMark {
    pub fn new(password: &str) -> Self {
        let secret = format!("{MARK_USER}:{password}");
        // The server's digestAlg is not known.
        let entries =
            [DigestAlgorithm::Sha1, DigestAlgorithm::Sha256, DigestAlgorithm::Sha3_256].map(|algorithm| {
                Acl { perms: Perms::ALL, who: Identity::new("digest", algorithm.identity(&secret)) }
            });
        Self { credential: Credential { scheme: "digest".into(), secret }, entries }
    }

    pub fn added_to(&self, acl: &[Acl]) -> Cow<'static, [Acl]> {
        [acl, &self.entries].concat().into()
    }

    pub fn is_on(&self, acl: &[Acl]) -> bool {
        self.entries.iter().all(|entry| acl.contains(entry))
    }

    /// Whether the ACL has the mark of any import, whatever its file.
    pub fn is_any_on(acl: &[Acl]) -> bool {
        acl.iter()
            .any(|Acl { who, .. }| who.scheme == "digest" && who.id.split(':').next() == Some(MARK_USER))
    }
}

/// Servers hide a digest's hash from those who may not change the ACL.
pub(super) fn is_redacted(acl: &[Acl]) -> bool {
    acl.iter().any(|Acl { who, .. }| who.scheme == "digest" && who.id.ends_with(":x"))
}

/// A Stat counts each creation of a child, and each deletion.
pub(super) fn next_sequence(stat: &Stat) -> i32 {
    (stat.cversion.wrapping_add(stat.num_children) as u32 / 2) as i32
}

pub(super) fn create<'a>(
    path: impl Into<Cow<'a, str>>,
    data: Option<&'a [u8]>,
    acl: Cow<'static, [Acl]>,
    kind: ZnodeKind,
) -> Write<'a> {
    let (opcode, flags, ttl_ms) = match kind {
        ZnodeKind::Persistent => (OpCode::Create, 0, -1),
        ZnodeKind::Container => (OpCode::CreateContainer, Create::CONTAINER, -1),
        ZnodeKind::Ttl { ttl_ms } => (OpCode::CreateTtl, Create::TTL, ttl_ms),
    };
    Write::Create(Create { opcode, path: path.into(), data, acl, flags, ttl_ms })
}

pub(super) fn set_data(znode: &Znode, version: i32) -> ZkRequest<'_> {
    ZkRequest::Write(Write::SetData {
        path: znode.path.as_str().into(),
        data: znode.data.as_deref(),
        version,
    })
}

pub(super) fn set_data_bytes(znode: &Znode) -> usize {
    20 + znode.path.len() + znode.data.as_ref().map_or(0, Vec::len)
}

pub(super) fn create_bytes(znode: &Znode) -> usize {
    let entry_bytes = |Acl { who, .. }: &Acl| 12 + who.scheme.len() + who.id.len();
    set_data_bytes(znode) + 12 + znode.acl.iter().map(entry_bytes).sum::<usize>()
}

/// Multis that create a child and delete it, `count` times in all. Nobody can see the child. If the super
/// user sends them to ringkeeper, the first child takes the counter all the way.
pub(super) fn raise_counter(znode: &Znode, count: usize) -> impl Iterator<Item = ZkRequest<'static>> + use<> {
    let child = format!("{}/{}{}", path::stored(&znode.path), znode.next_sequence, path::COUNTER_SUFFIX);
    let per_multi = (MULTI_BYTES / (2 * child.len() + 80)).max(1);
    let pair = [
        create(child.clone(), None, Acl::OPEN.into(), ZnodeKind::Persistent),
        Write::Delete { path: child.into(), version: ANY_VERSION },
    ];
    (0..count).step_by(per_multi).map(move |done| {
        let parts = pair.iter().cycle().take(2 * per_multi.min(count - done));
        ZkRequest::Write(Write::Multi(parts.cloned().collect()))
    })
}

/// A multi that fails has only errors as its results: `Ok` for each part before the one that failed.
pub(super) fn multi_error(body: &mut Reader<'_>) -> Result<Option<ErrorCode>, DecodeError> {
    loop {
        let header = MultiHeader::decode(body)?;
        if header.done || header.code != OpCode::Error as i32 {
            return Ok(None);
        }
        match body.i32()? {
            0 => {}
            code => return Ok(Some(ErrorCode::from_code(code).unwrap_or(ErrorCode::SystemError))),
        }
    }
}

//! How long the txn for a write may be. It can be far longer than the request, since an `auth` entry
//! stands for all the caller's identities, and a Java leader logs what it cannot read back.

use proto::txn::Txn;
use proto::write::Write;
use proto::{Acl, Identity};

use crate::acl::{AclPolicy, Identities};

const HEADER_AND_DIGEST: usize = Txn::HEADER_LEN + Txn::DIGEST_LEN;
const LENGTH: usize = 4;
/// Ten digits, and a sign once the counter has wrapped.
const SEQUENCE_SUFFIX: usize = 11;

/// As Java would write it, if the write succeeds. Reconfigs and session changes have their own bounds.
#[inline]
pub fn longest_txn(write: &Write<'_>, policy: &AclPolicy, who: &Identities) -> usize {
    let data_len = |data: &Option<&[u8]>| LENGTH + data.map_or(0, <[u8]>::len);
    let change = match write {
        Write::Create(node) => {
            let suffix = if node.is_sequential() { SEQUENCE_SUFFIX } else { 0 };
            let ttl_or_flag = if node.has_ttl_flags() { 8 } else { 1 };
            let path = LENGTH + node.path.len() + suffix;
            path + data_len(&node.data) + acl_len(&node.acl, policy, who) + 4 + ttl_or_flag
        }
        Write::Delete { path, .. } => LENGTH + path.len(),
        Write::SetData { path, data, .. } => LENGTH + path.len() + data_len(data) + 4,
        Write::SetAcl { path, acl, .. } => LENGTH + path.len() + acl_len(acl, policy, who) + 4,
        Write::Check { path, .. } => LENGTH + path.len() + 4,
        Write::Multi(parts) => {
            LENGTH + parts.iter().map(|part| longest_part(part, policy, who)).sum::<usize>()
        }
        Write::Reconfig(_) | Write::CreateSession { .. } | Write::CloseSession => 0,
    };
    HEADER_AND_DIGEST + change
}

/// What one part adds to the `longest_txn` of a multi.
pub fn longest_part(part: &Write<'_>, policy: &AclPolicy, who: &Identities) -> usize {
    4 + LENGTH + longest_txn(part, policy, who) - HEADER_AND_DIGEST
}

fn acl_len(acl: &[Acl], policy: &AclPolicy, who: &Identities) -> usize {
    let mut expanded = None;
    let entries = acl.iter().map(|entry| match entry.who.scheme == "auth" {
        true => *expanded.get_or_insert_with(|| policy.authenticated(who).map(entry_len).sum()),
        false => entry_len(&entry.who),
    });
    LENGTH + entries.sum::<usize>()
}

fn entry_len(who: &Identity) -> usize {
    // Java spends six bytes on a character that takes four in UTF-8.
    let widened = 2 * who.id.bytes().filter(|&byte| byte >= 0xF0).count();
    4 + LENGTH + who.scheme.len() + LENGTH + who.id.len() + widened
}

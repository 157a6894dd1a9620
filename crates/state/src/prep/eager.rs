//! `enableEagerACLCheck`: a member refuses a forbidden write itself, so that it costs the leader
//! nothing and is not logged. The member's tree may be behind, as it may be for a read.

use proto::write::Write;
use proto::{ErrorCode, Perms};

use crate::acl::{AclPolicy, Identities};
use crate::tree::{TreeData, path};

/// Every other fault, and every multi, is left to the leader.
pub fn eager_refusal(
    write: &Write<'_>,
    tree: &TreeData,
    policy: &AclPolicy,
    who: &Identities,
) -> Option<ErrorCode> {
    let parent_of = |path| path::split(path).map(|(parent, _)| parent);
    let (guarded, wanted, new_acl) = match write {
        Write::Create(node) => (parent_of(&node.path)?, Perms::CREATE, Some(&node.acl)),
        Write::Delete { path, .. } => (parent_of(path)?, Perms::DELETE, None),
        Write::SetData { path, .. } => (&**path, Perms::WRITE, None),
        Write::SetAcl { path, acl, .. } => (&**path, Perms::ADMIN, Some(acl)),
        _ => return None,
    };
    if let Some(Err(error)) = new_acl.map(|acl| policy.fix_up(acl, who)) {
        return Some(error);
    }
    (!policy.allows(tree.acl_of(tree.get(guarded)?), wanted, who)).then_some(ErrorCode::NoAuth)
}

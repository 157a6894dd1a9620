//! What txns change under one path.

use proto::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
use proto::{Acl, Zxid};
use state::tree::{TreeView, path};

use super::ephemerals::EphemeralOwners;
use super::lines::{AclEntry, ChangingTxn, ZnodeChange};
use crate::terminal::text;
use crate::terminal::text::ZnodeData;

/// A leader cuts a closeSession's list at half of `jute.maxbuffer`, so a list this short is whole.
const WHOLE_LIST_BYTES: usize = 256 << 10;

pub struct SubtreeChanges {
    top: String,
    ephemerals: EphemeralOwners,
}

impl SubtreeChanges {
    /// It must then be given every txn after `after`, which `view` has reached.
    pub fn new(top: &str, view: &TreeView, after: Zxid) -> Self {
        let top = path::stored(top).to_owned();
        Self { ephemerals: EphemeralOwners::new(view, after, |path| is_within(path, &top)), top }
    }

    /// `None` if the txn changes nothing there.
    pub fn of(&mut self, Txn { header, change, .. }: &Txn<'_>) -> Option<ChangingTxn> {
        let (mut changes, mut incomplete) = (Vec::new(), false);
        let op = match change {
            Change::CreateSession { .. } => {
                self.ephemerals.on_session_opened(header.session, header.zxid);
                return None;
            }
            Change::CloseSession { ephemerals: listed } => {
                let (mut paths, is_known) = self.ephemerals.on_session_closed(header.session, header.zxid);
                let wanted = listed.iter().flatten().filter(|path| is_within(path, &self.top));
                paths.extend(wanted.map(|path| path[..].into()));
                let list_bytes = listed.as_ref().map(|paths| paths.iter().map(|path| 4 + path.len()).sum());
                incomplete = !is_known && list_bytes.is_none_or(|bytes: usize| bytes > WHOLE_LIST_BYTES);
                let cause = || Some("sessionClosed".into());
                changes
                    .extend(paths.iter().map(|path| ZnodeChange { cause: cause(), ..plain("delete", path) }));
                "closeSession".into()
            }
            Change::Multi(parts) if parts.iter().any(|part| matches!(part, Change::Error(_))) => return None,
            Change::Multi(parts) => {
                changes.extend(parts.iter().filter_map(|part| self.of_part(header, part)));
                "multi".into()
            }
            single => {
                changes.push(self.of_part(header, single)?);
                changes[0].op.clone()
            }
        };
        (incomplete || !changes.is_empty()).then(|| ChangingTxn {
            zxid: header.zxid,
            time: text::time(header.time),
            session: header.session.to_string(),
            op,
            changes,
            incomplete,
        })
    }

    fn of_part(&mut self, header: &TxnHeader, change: &Change<'_>) -> Option<ZnodeChange> {
        let is_wanted = |path: &str| is_within(path, &self.top);
        Some(match change {
            Change::Create(node) if is_wanted(&node.path) => {
                if matches!(node.kind, NewKind::Plain { ephemeral: true, .. }) {
                    self.ephemerals.on_created(&node.path, header.session);
                }
                created(node)
            }
            Change::Delete { path, reaped } if is_wanted(path) => {
                self.ephemerals.on_deleted(path);
                ZnodeChange { cause: reaped.then(|| "reaped".into()), ..plain("delete", path) }
            }
            Change::SetData { path, data, version } if is_wanted(path) => ZnodeChange {
                data: data.map(ZnodeData::new),
                version: Some(*version),
                ..plain("setData", path)
            },
            Change::Reconfig { path, data, .. } if is_wanted(path) => {
                ZnodeChange { data: data.map(ZnodeData::new), ..plain("reconfig", path) }
            }
            Change::SetAcl { path, acl, version } if is_wanted(path) => {
                ZnodeChange { acl: Some(entries(acl)), version: Some(*version), ..plain("setAcl", path) }
            }
            _ => return None,
        })
    }
}

fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn plain(op: &str, path: &str) -> ZnodeChange {
    ZnodeChange { op: op.into(), path: path::shown(path).into(), ..ZnodeChange::default() }
}

fn created(node: &NewNode<'_>) -> ZnodeChange {
    let (kind, ttl_ms) = match node.kind {
        NewKind::Plain { ephemeral: false, .. } => ("persistent", None),
        NewKind::Plain { ephemeral: true, .. } => ("ephemeral", None),
        NewKind::Container => ("container", None),
        NewKind::Ttl { ttl_ms } => ("ttl", Some(ttl_ms)),
    };
    let (acl, data) = (Some(entries(&node.acl)), node.data.map(ZnodeData::new));
    ZnodeChange { kind: Some(kind.into()), ttl_ms, acl, data, ..plain("create", &node.path) }
}

fn entries(acl: &[Acl]) -> Vec<AclEntry> {
    let entry = |Acl { who, perms }: &Acl| AclEntry {
        scheme: who.scheme.to_string(),
        id: who.id.to_string(),
        perms: text::perms(*perms),
    };
    acl.iter().map(entry).collect()
}

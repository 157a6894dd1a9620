//! Applying a txn. Nothing is checked, and what does not fit is skipped as ZooKeeper skips it, so
//! the same rules replay a log over a fuzzy snapshot.

use proto::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
use proto::{Acl, EventKind, Stat, Zxid};

use super::meta::{Lifetime, Meta};
use super::{Tree, path};
use crate::acl::AclList;

/// Is told each effect of a txn, as the txn is applied.
pub trait ApplyListener {
    /// `acl` says who may be told, and is `None` for anyone.
    fn event(&mut self, kind: EventKind, path: &str, acl: Option<&AclList>);

    /// One change, or one part of a multi that succeeded, with the Stat that it left.
    fn applied(&mut self, change: &Change<'_>, stat: Option<Stat>);
}

impl ApplyListener for () {
    fn event(&mut self, _: EventKind, _: &str, _: Option<&AclList>) {}

    fn applied(&mut self, _: &Change<'_>, _: Option<Stat>) {}
}

impl Tree {
    pub fn apply(&mut self, txn: &Txn<'_>, listener: &mut impl ApplyListener) {
        self.apply_change(&txn.header, &txn.change, listener);
        self.finish_txn(txn.header.zxid);
    }

    fn apply_change(&mut self, header: &TxnHeader, change: &Change<'_>, listener: &mut impl ApplyListener) {
        let mut stat = None;
        match change {
            Change::Multi(parts) => {
                if !parts.iter().any(|part| matches!(part, Change::Error(_))) {
                    parts.iter().for_each(|part| self.apply_change(header, part, listener));
                }
                return;
            }
            Change::Create(node) => stat = self.create(header, node, listener),
            Change::Delete { path, .. } => self.delete(path, header.zxid, listener),
            Change::SetData { path, data, version } | Change::Reconfig { path, data, version } => {
                stat = self.set_data(path::stored(path), *data, *version, header, listener);
            }
            Change::SetAcl { path, acl, version } => {
                self.set_acl(path::stored(path), acl, Some(*version));
                stat = self.get(path).map(|node| node.stat());
            }
            Change::CreateSession { timeout_ms } => self.add_session(header.session, *timeout_ms),
            Change::CloseSession { ephemerals } => {
                for path in ephemerals.iter().flatten() {
                    self.delete(path, header.zxid, listener);
                }
                self.delete_ephemerals(header, usize::MAX, listener);
                self.remove_session(header.session);
            }
            Change::Error(_) | Change::Check { .. } => {}
        }
        listener.applied(change, stat);
    }

    /// Does part of a closeSession in advance. The tree must not be read by clients until that txn is applied.
    pub fn delete_ephemerals(&mut self, close: &TxnHeader, count: usize, listener: &mut impl ApplyListener) {
        for path in self.ephemerals_of(close.session).take(count).map(str::to_owned).collect::<Vec<_>>() {
            self.delete(&path, close.zxid, listener);
        }
    }

    /// Stores a membership in `/zookeeper/config`, without a txn. The digest leaves that node out.
    pub fn set_config(&mut self, text: &str, version: Zxid, time: i64, listener: &mut impl ApplyListener) {
        match self.get(path::CONFIG) {
            Some(node) if node.data() == Some(text.as_bytes()) && node.meta().mzxid == version => return,
            Some(_) => {}
            None => self.add_config_node(),
        }
        let header = TxnHeader { zxid: version, time, ..TxnHeader::default() };
        self.set_data(path::CONFIG, Some(text.as_bytes()), -1, &header, listener);
    }

    fn create(
        &mut self,
        header: &TxnHeader,
        new: &NewNode<'_>,
        listener: &mut impl ApplyListener,
    ) -> Option<Stat> {
        let (path, zxid) = (&*new.path, header.zxid);
        let (parent, _) = path::split(path).filter(|(parent, name)| !name.is_empty() && *parent != "/")?;
        let advance = |parent: &mut Meta| {
            let cversion = match new.parent_cversion {
                -1 => parent.cversion.wrapping_add(1),
                cversion => cversion,
            };
            if cversion > parent.cversion {
                parent.cversion = cversion;
                parent.pzxid = zxid;
            }
        };
        if self.get(path).is_some() {
            self.set_acl(path, &new.acl, None);
            if matches!(new.kind, NewKind::Plain { with_stat: false, .. }) {
                self.edit(parent, advance);
            }
            return None;
        }
        let parent_acl = self.edit(parent, |parent| {
            advance(parent);
            parent.children += 1;
            parent.acl
        })?;
        let lifetime = match new.kind {
            NewKind::Plain { ephemeral: true, .. } => Lifetime::Ephemeral(header.session),
            NewKind::Plain { ephemeral: false, .. } => Lifetime::Persistent,
            NewKind::Container => Lifetime::Container,
            NewKind::Ttl { ttl_ms } => Lifetime::Ttl { ttl_ms },
        };
        let acl = self.acquire_acl(&new.acl);
        let meta = Meta {
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: header.time,
            mtime: header.time,
            owner: lifetime.owner(),
            acl,
            ..Meta::default()
        };
        let data_len = new.data.map_or(0, <[u8]>::len);
        let stat = meta.stat(data_len, self.options);
        self.insert(path, meta, new.data);
        self.note_if_rule(path, zxid);
        self.on_quota_node_created(path);
        self.charge_quota(path, 1, data_len as i64);
        listener.event(EventKind::Created, path, self.acl_list(acl));
        listener.event(EventKind::ChildrenChanged, path::shown(parent), self.acl_list(parent_acl));
        Some(stat)
    }

    fn delete(&mut self, path: &str, zxid: Zxid, listener: &mut impl ApplyListener) {
        let Some((parent, _)) = path::split(path).filter(|(_, name)| !name.is_empty()) else { return };
        let deleted = self.get(path).map(|node| (node.meta().acl, node.meta().children));
        let parent_acl = self.edit(parent, |parent| {
            parent.children -= u32::from(deleted.is_some());
            parent.pzxid = parent.pzxid.max(zxid);
            parent.acl
        });
        let (Some((acl, children)), Some(parent_acl)) = (deleted, parent_acl) else { return };
        listener.event(EventKind::Deleted, path, self.acl_list(acl));
        listener.event(EventKind::ChildrenChanged, path::shown(parent), self.acl_list(parent_acl));
        if children > 0 {
            // Only in a replay: the children belong to a later znode of this path, and the log creates them again.
            for below in self.subtree(path).skip(1).map(|node| node.path().to_owned()).collect::<Vec<_>>() {
                self.remove(&below);
            }
        }
        let data_len = self.remove(path).unwrap_or_default();
        self.note_if_rule(path, zxid);
        self.on_quota_node_deleted(path);
        self.charge_quota(path, -1, -(data_len as i64));
    }

    fn set_data(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        version: i32,
        header: &TxnHeader,
        listener: &mut impl ApplyListener,
    ) -> Option<Stat> {
        let (data_len, options) = (data.map_or(0, <[u8]>::len), self.options);
        let (old_len, stat, acl) = self.replace_data(path, data, |meta, old_len| {
            meta.version = version;
            meta.mzxid = header.zxid;
            meta.mtime = header.time;
            (old_len, meta.stat(data_len, options), meta.acl)
        })?;
        self.note_if_rule(path, header.zxid);
        self.charge_quota(path, 0, data_len as i64 - old_len as i64);
        listener.event(EventKind::DataChanged, path::shown(path), self.acl_list(acl));
        Some(stat)
    }

    fn set_acl(&mut self, path: &str, acl: &[Acl], aversion: Option<i32>) {
        let new = self.acquire_acl(acl);
        let old = self.edit(path, |meta| {
            meta.aversion = aversion.unwrap_or(meta.aversion);
            std::mem::replace(&mut meta.acl, new)
        });
        self.release_acl(old.unwrap_or(new));
    }
}

//! Carrying out a read: its checks, its watch and its reply are one step against one view.

use std::rc::Rc;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use proto::read::{Read, WatcherType};
use proto::write::MultiHeader;
use proto::{Acl, ErrorCode, OpCode, Perms, Put, SessionId};
use state::acl::{AclPolicy, Identities};
use state::messages::ConnId;
use state::tree::{LookupHint, Node, TreeView, path};

use super::output::Output;
use super::stats::WatchKind;
use super::watches::{Watch, Watches};
use crate::child_order::in_zookeeper_order;
use crate::client_limits::Account;
use crate::limits::{OUTPUT_PAUSE, REPLY_LIMIT, SMALL_REPLY, WATCH_COST};
use crate::scans::{FoundScan, SLICE_ZNODES, Scan, ScanKey, Scans, Walk};
use crate::shared::SharedData;

/// Shorter values are cheaper to copy than to share, which writes to a count that all cores use.
const SHARE_FROM: usize = SMALL_REPLY;
/// A longer list is made by a scan.
const LIST_LEN_MAX: usize = 64 << 10;
/// The same, in a multiRead that has copied much.
const LATE_LIST_LEN_MAX: usize = 1 << 10;
/// The length of a list of children is estimated from this many.
const CHILDREN_MEASURED: usize = 16;
/// So that one odd name does not multiply the estimate.
const MEASURED_NAME_MAX: usize = 1024;

/// Why a read has no body.
pub enum Unanswered {
    Error(ErrorCode),
    /// The reply would be long, and there is no room.
    NoRoom,
    /// One of `ReadHandler::scans` is not done, or a multiRead has too many parts for one turn.
    InSlices,
    TooLong,
    /// The operator's limit has no room for its watch.
    WatchRefused(Arc<Account>),
}

impl From<ErrorCode> for Unanswered {
    fn from(err: ErrorCode) -> Self {
        Self::Error(err)
    }
}

impl From<Arc<Account>> for Unanswered {
    fn from(account: Arc<Account>) -> Self {
        Self::WatchRefused(account)
    }
}

/// The parts of a shard that reads share.
pub struct SharedReplies {
    pub data: SharedData,
    pub scans: Scans,
}

pub struct ReadHandler<'a> {
    pub view: &'a Rc<TreeView>,
    pub hint: LookupHint<'a>,
    pub policy: &'a AclPolicy,
    pub watches: &'a mut Watches,
    pub shared: &'a mut SharedReplies,
    pub conn: ConnId,
    pub session: SessionId,
    pub who: &'a Identities,
    pub out: &'a mut Output,
    /// Whether the reply may take more than `SMALL_REPLY` of the budget.
    pub has_room: bool,
    /// A deferred read has set its watch already.
    pub is_deferred: bool,
    /// Whether the operator's limits on watches apply.
    pub is_limited: bool,
    /// Those that the reply waits for.
    pub scans: Vec<Rc<Scan>>,
    /// Work done that the length of the reply does not show.
    pub cost: usize,
    /// What a multiRead's earlier parts have put in the reply, other than shared bytes.
    pub copied_len: usize,
}

/// Whether a read can wait with its view. The others change or test the connection's watches, and have short replies.
pub fn can_be_deferred(read: &Read<'_>) -> bool {
    !matches!(
        read,
        Read::Ping
            | Read::Exists { .. }
            | Read::AddWatch { .. }
            | Read::CheckWatches { .. }
            | Read::RemoveWatches { .. }
    )
}

impl<'a> ReadHandler<'a> {
    /// Writes the body of the reply. After an error, nothing is written. If it is unanswered for another
    /// reason, no watch is set, and the caller takes back what is written.
    #[inline]
    pub fn answer(&mut self, read: &Read<'_>) -> Result<(), Unanswered> {
        match read {
            Read::Ping => {}
            Read::Exists { path, watch } => self.exists(path, *watch)?,
            Read::GetData { path, watch } => self.get_data(path, *watch)?,
            Read::GetChildren { path, watch, with_stat } => self.get_children(path, *watch, *with_stat)?,
            Read::GetAcl { path } => {
                let node = self.node(path, Perms::READ_OR_ADMIN)?;
                let start = self.out.own_len();
                Acl::encode_list(&self.policy.shown_to(self.view.acl_of(node), self.who), self.out.tail());
                node.stat().encode(self.out.tail());
                self.check_room(start)?;
            }
            Read::GetAllChildrenNumber { path } => {
                self.node(path, Perms::READ)?;
                if path::stored(path).is_empty() {
                    // The count of nodes has the root twice.
                    self.out.tail().put_len(self.view.node_count() - 2);
                } else {
                    self.put_walked(ScanKey::Descendants { path: (**path).into(), zxid: self.view.zxid() })?;
                }
            }
            Read::GetEphemerals { prefix } => {
                let prefix = if matches!(prefix.trim(), "" | "/") { "" } else { prefix };
                self.put_walked(ScanKey::Ephemerals {
                    session: self.session,
                    prefix: prefix.into(),
                    zxid: self.view.zxid(),
                })?;
            }
            Read::WhoAmI => {
                let start = self.out.own_len();
                self.out.tail().put_vector(self.who.as_slice(), |identity, out| {
                    out.put_text(&identity.scheme);
                    out.put_java_text(self.policy.user_name(identity));
                });
                self.check_room(start)?;
            }
            Read::Multi(parts) => {
                self.put_parts(parts)?;
                MultiHeader::END.encode(self.out.tail());
            }
            Read::AddWatch { path, recursive } => {
                self.watch(path, if *recursive { WatchKind::Recursive } else { WatchKind::Persistent })?;
                self.out.tail().put_i32(0);
            }
            Read::CheckWatches { path, which } => drop(self.find_watches(path, *which)?),
            Read::RemoveWatches { path, which } => {
                self.find_watches(path, *which)?.into_iter().for_each(|watch| self.watches.remove(watch));
            }
        }
        Ok(())
    }

    /// For a read that is being deferred: the watch belongs to this view.
    pub fn set_watch(&mut self, read: &Read<'_>) -> Result<(), Arc<Account>> {
        let (path, kind) = match read {
            Read::GetData { path, watch: true } => (path, WatchKind::Data),
            Read::GetChildren { path, watch: true, .. } => (path, WatchKind::Child),
            _ => return Ok(()),
        };
        if self.node(path, Perms::READ).is_ok() { self.watch(path, kind) } else { Ok(()) }
    }

    fn check_room(&self, start: usize) -> Result<(), Unanswered> {
        if self.has_room || self.out.own_len() - start <= SMALL_REPLY {
            Ok(())
        } else {
            Err(Unanswered::NoRoom)
        }
    }

    #[inline]
    fn node(&self, path: &str, wanted: Perms) -> Result<Node<'a>, ErrorCode> {
        let node = self.view.get_hinted(path, self.hint).ok_or(ErrorCode::NoNode)?;
        let is_allowed =
            node.has_open_acl() || self.policy.allows_at(path, self.view.acl_of(node), wanted, self.who);
        if is_allowed { Ok(node) } else { Err(ErrorCode::NoAuth) }
    }

    fn watch(&mut self, path: &str, kind: WatchKind) -> Result<(), Arc<Account>> {
        if self.is_deferred {
            return Ok(());
        }
        self.cost += WATCH_COST;
        self.watches.try_add(self.conn, path, kind, self.is_limited)
    }

    fn exists(&mut self, path: &str, watch: bool) -> Result<(), Unanswered> {
        if path.contains('\0') {
            return Err(ErrorCode::BadArguments.into());
        }
        let node = self.node(path, Perms::READ);
        if watch && !matches!(node, Err(ErrorCode::NoAuth)) {
            self.watch(path, WatchKind::Data)?;
        }
        node?.stat().encode(self.out.tail());
        Ok(())
    }

    #[inline]
    fn get_data(&mut self, path: &str, watch: bool) -> Result<(), Unanswered> {
        let node = self.node(path, Perms::READ)?;
        // A long multiRead shares whatever the tree keeps apart from its znode.
        match node.shared_data().filter(|data| data.len() >= SHARE_FROM || self.copied_len > OUTPUT_PAUSE) {
            Some(data) => self.put_shared(data)?,
            None => self.out.tail().put_buffer(node.data()),
        }
        node.stat().encode(self.out.tail());
        if watch {
            self.watch(path, WatchKind::Data)?;
        }
        Ok(())
    }

    fn put_shared(&mut self, data: &Bytes) -> Result<(), Unanswered> {
        let value = match self.shared.data.find(data) {
            Some(value) => value,
            None if self.has_room || data.len() < SMALL_REPLY => self.shared.data.add(data),
            None => return Err(Unanswered::NoRoom),
        };
        self.out.tail().put_len(data.len());
        self.out.splice(value);
        Ok(())
    }

    fn get_children(&mut self, path: &str, watch: bool, with_stat: bool) -> Result<(), Unanswered> {
        let stat = self.node(path, Perms::READ)?.stat();
        let count = stat.num_children as usize;
        if self.cost + count > SLICE_ZNODES || !self.try_put_children(path, count) {
            let measured = self
                .view
                .children(path)
                .take(CHILDREN_MEASURED)
                .map(|child| 4 + child.name().len().min(MEASURED_NAME_MAX));
            let expected_len = 4 + measured.sum::<usize>() * count / count.clamp(1, CHILDREN_MEASURED);
            self.put_scanned(ScanKey::children(path, &stat), expected_len)?;
        }
        if with_stat {
            stat.encode(self.out.tail());
        }
        if watch {
            self.watch(path, WatchKind::Child)?;
        }
        Ok(())
    }

    /// False, with nothing written, if the list is long.
    fn try_put_children(&mut self, path: &str, count: usize) -> bool {
        match in_zookeeper_order(self.view, path, count) {
            Some(children) => self.try_put_names(children),
            None => self.try_put_names(self.view.children(path)),
        }
    }

    fn try_put_names(&mut self, children: impl Iterator<Item = Node<'a>>) -> bool {
        let out = self.out.tail();
        let start = out.len();
        let len_max = match self.has_room {
            _ if self.copied_len > OUTPUT_PAUSE => LATE_LIST_LEN_MAX,
            true => LIST_LEN_MAX,
            false => SMALL_REPLY,
        };
        let end_max = start + len_max;
        out.put_i32(0);
        let mut count = 0;
        for child in children {
            if out.len() + child.name().len() > end_max {
                out.truncate(start);
                return false;
            }
            out.put_text(child.name());
            count += 1;
        }
        out[start..start + 4].copy_from_slice(&(count as i32).to_be_bytes());
        self.cost += count;
        true
    }

    /// Writes at once a result that takes only one slice.
    fn put_walked(&mut self, key: ScanKey) -> Result<(), Unanswered> {
        let mut visited = 0;
        let encoded = self
            .shared
            .scans
            .find(&key)
            .is_none()
            .then(|| Walk::new(&key, 0).advance(&key, self.view, &mut visited))
            .flatten();
        self.cost += visited;
        let Some(encoded) = encoded else { return self.put_scanned(key, 0) };
        let start = self.out.own_len();
        self.out.tail().extend_from_slice(&encoded);
        self.check_room(start)
    }

    fn put_scanned(&mut self, key: ScanKey, expected_len: usize) -> Result<(), Unanswered> {
        let scan = match self.shared.scans.find(&key) {
            Some(FoundScan::Done(result)) => {
                self.out.splice(result);
                return Ok(());
            }
            Some(FoundScan::Running(scan)) => scan,
            None if self.has_room || matches!(key, ScanKey::Descendants { .. }) => {
                self.shared.scans.start(key, self.view, expected_len)
            }
            None => return Err(Unanswered::NoRoom),
        };
        self.scans.push(scan);
        Err(Unanswered::InSlices)
    }

    /// Goes on past a part that is not ready, to start all the scans that the reply needs.
    pub fn put_parts(&mut self, parts: &[(OpCode, Read<'_>)]) -> Result<(), Unanswered> {
        let (own_start, copied_before) = (self.out.own_len(), self.copied_len);
        let len_max = self.out.len() + REPLY_LIMIT;
        for (opcode, part) in parts {
            self.cost += 1;
            let start = self.out.mark();
            MultiHeader::entry(*opcode, 0).encode(self.out.tail());
            match self.answer(part) {
                Err(Unanswered::Error(err)) => {
                    self.out.truncate(start);
                    MultiHeader::encode_error(err as i32, self.out.tail());
                }
                Ok(()) | Err(Unanswered::InSlices) => {}
                unanswered => return unanswered,
            }
            self.copied_len = copied_before + self.out.own_len() - own_start;
            self.check_room(own_start)?;
            if self.out.len() > len_max {
                return Err(Unanswered::TooLong);
            }
        }
        if self.scans.is_empty() { Ok(()) } else { Err(Unanswered::InSlices) }
    }

    fn find_watches(&self, path: &str, which: WatcherType) -> Result<Vec<Watch>, ErrorCode> {
        use WatchKind::*;
        let kinds: &[WatchKind] = match which {
            WatcherType::Children => &[Child],
            WatcherType::Data => &[Data],
            WatcherType::Any => &[Data, Child, Persistent, Recursive],
            WatcherType::Persistent => &[Persistent],
            WatcherType::PersistentRecursive => &[Recursive],
        };
        let found: Vec<_> =
            kinds.iter().filter_map(|&kind| self.watches.find(self.conn, path, kind)).collect();
        if found.is_empty() { Err(ErrorCode::NoWatcher) } else { Ok(found) }
    }
}

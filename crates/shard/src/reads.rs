//! Carrying out a read: its checks, its watch and its reply are one step against one view.

use bytes::BufMut;
use proto::read::{Read, WatcherType};
use proto::write::MultiHeader;
use proto::{Acl, ErrorCode, OpCode, Perms, Put, SessionId};
use state::acl::{AclPolicy, Identities};
use state::messages::ConnId;
use state::tree::{LookupHint, Node, TreeView};

use super::limits::OUTPUT_LIMIT;
use super::output::Output;
use super::stats::WatchKind;
use super::watches::{Watch, Watches};

/// Shorter values are cheaper to copy than to share, which writes to a count that all cores use.
const SHARE_FROM: usize = 16 << 10;

pub struct ReadHandler<'a> {
    pub view: &'a TreeView,
    pub hint: LookupHint<'a>,
    pub policy: &'a AclPolicy,
    pub watches: &'a mut Watches,
    pub conn: ConnId,
    pub session: SessionId,
    pub who: &'a Identities,
    pub out: &'a mut Output,
    /// Work done that the length of the reply does not show.
    pub cost: usize,
}

impl<'a> ReadHandler<'a> {
    /// Writes the body of the reply, and nothing if there is an error.
    #[inline]
    pub fn answer(&mut self, read: &Read<'_>) -> Result<(), ErrorCode> {
        match read {
            Read::Ping => {}
            Read::Exists { path, watch } => self.exists(path, *watch)?,
            Read::GetData { path, watch } => self.get_data(path, *watch)?,
            Read::GetChildren { path, watch, with_stat } => self.get_children(path, *watch, *with_stat)?,
            Read::GetAcl { path } => {
                let node = self.node(path, Perms::READ_OR_ADMIN)?;
                Acl::encode_list(&self.policy.shown_to(self.view.acl_of(node), self.who), self.out.tail());
                node.stat().encode(self.out.tail());
            }
            Read::GetAllChildrenNumber { path } => {
                self.node(path, Perms::READ)?;
                let count = self.view.descendant_count(path);
                self.cost += count;
                self.out.tail().put_len(count);
            }
            Read::GetEphemerals { prefix } => {
                let prefix = if matches!(prefix.trim(), "" | "/") { "" } else { prefix };
                let owned = self.view.ephemerals_of(self.session).inspect(|_| self.cost += 1);
                put_texts(owned.filter(|path| path.starts_with(prefix)), self.out.tail());
            }
            Read::WhoAmI => self.out.tail().put_vector(self.who.as_slice(), |identity, out| {
                out.put_text(&identity.scheme);
                out.put_java_text(self.policy.user_name(identity));
            }),
            Read::Multi(parts) => self.multi(parts),
            Read::AddWatch { path, recursive } => {
                self.watch(path, if *recursive { WatchKind::Recursive } else { WatchKind::Persistent });
                self.out.tail().put_i32(0);
            }
            Read::CheckWatches { path, which } => drop(self.find_watches(path, *which)?),
            Read::RemoveWatches { path, which } => {
                self.find_watches(path, *which)?.into_iter().for_each(|watch| self.watches.remove(watch));
            }
        }
        Ok(())
    }

    #[inline]
    fn node(&self, path: &str, wanted: Perms) -> Result<Node<'a>, ErrorCode> {
        let node = self.view.get_hinted(path, self.hint).ok_or(ErrorCode::NoNode)?;
        let is_allowed = node.has_open_acl() || self.policy.allows(self.view.acl_of(node), wanted, self.who);
        if is_allowed { Ok(node) } else { Err(ErrorCode::NoAuth) }
    }

    fn watch(&mut self, path: &str, kind: WatchKind) {
        self.cost += 2;
        self.watches.add(self.conn, path, kind);
    }

    fn exists(&mut self, path: &str, watch: bool) -> Result<(), ErrorCode> {
        if path.contains('\0') {
            return Err(ErrorCode::BadArguments);
        }
        let node = self.node(path, Perms::READ);
        if watch && !matches!(node, Err(ErrorCode::NoAuth)) {
            self.watch(path, WatchKind::Data);
        }
        node?.stat().encode(self.out.tail());
        Ok(())
    }

    #[inline]
    fn get_data(&mut self, path: &str, watch: bool) -> Result<(), ErrorCode> {
        let node = self.node(path, Perms::READ)?;
        if watch {
            self.watch(path, WatchKind::Data);
        }
        match node.shared_data() {
            Some(value) if value.len() >= SHARE_FROM => {
                self.out.tail().put_len(value.len());
                self.out.splice(value.clone());
            }
            _ => self.out.tail().put_buffer(node.data()),
        }
        node.stat().encode(self.out.tail());
        Ok(())
    }

    fn get_children(&mut self, path: &str, watch: bool, with_stat: bool) -> Result<(), ErrorCode> {
        let node = self.node(path, Perms::READ)?;
        if watch {
            self.watch(path, WatchKind::Child);
        }
        put_texts(self.view.children(path).map(Node::name), self.out.tail());
        if with_stat {
            node.stat().encode(self.out.tail());
        }
        Ok(())
    }

    /// Stops short past the limit on output, for which the connection is then dropped.
    fn multi(&mut self, parts: &[(OpCode, Read<'_>)]) {
        self.cost += parts.len();
        for (opcode, part) in parts {
            if self.out.len() > OUTPUT_LIMIT {
                return;
            }
            let start = self.out.mark();
            MultiHeader::entry(*opcode, 0).encode(self.out.tail());
            if let Err(err) = self.answer(part) {
                self.out.truncate(start);
                MultiHeader::encode_error(err as i32, self.out.tail());
            }
        }
        MultiHeader::END.encode(self.out.tail());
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

fn put_texts<'a>(texts: impl Iterator<Item = &'a str>, out: &mut Vec<u8>) {
    let count_at = out.len();
    out.put_i32(0);
    let count = texts.fold(0, |count: i32, text| {
        out.put_text(text);
        count + 1
    });
    out[count_at..count_at + 4].copy_from_slice(&count.to_be_bytes());
}

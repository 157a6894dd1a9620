//! The checks of each type of write, in the order of ZooKeeper's `PrepRequestProcessor`.

use std::borrow::Cow;
use std::sync::Arc;

use proto::txn::{Change, NewKind, NewNode};
use proto::write::{ANY_VERSION, Create, Reconfig, Write};
use proto::{ErrorCode, OpCode, Perms, SessionId};

use super::multi_overlay::{MultiOverlay, NodeInfo};
use super::size::longest_txn;
use crate::acl::{AclPolicy, Identities};
use crate::rules::is_in_rules;
use crate::tree::quota::{LIMITS, QuotaStats, QuotaViolation, split_quota_node};
use crate::tree::{TTL_MAX_MS, Tree, path};

/// The settings that decide what a write may do.
#[derive(Clone, Debug)]
pub struct PrepConfig {
    pub policy: Arc<AclPolicy>,
    pub enforce_quota: bool,
    pub reconfig_enabled: bool,
    /// `closeSessionTxn.enabled`: whether a closeSession lists its ephemerals.
    pub list_closed_ephemerals: bool,
    /// The longest txn that ZooKeeper, with the same `jute.maxbuffer`, reads from a log or a peer.
    pub txn_limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionScope {
    Global,
    /// Known only to the server that the client is connected to.
    Local,
}

pub struct WriteOrigin<'a> {
    pub session: SessionId,
    /// An error if the session is gone, or has moved.
    pub scope: Result<SessionScope, ErrorCode>,
    pub identities: &'a Identities,
}

/// Makes the text of the membership that a reconfig asks for.
pub type Reconfigure<'a> = &'a dyn Fn(&Reconfig<'_>) -> Result<String, ErrorCode>;

pub struct Prep<'t> {
    overlay: MultiOverlay<'t>,
    config: &'t PrepConfig,
    origin: WriteOrigin<'t>,
    /// The last quota that was exceeded, or was set in vain, for the server's log.
    pub quota_warning: Option<String>,
    /// The top-level znode under which a hard quota refused the write.
    pub refused_by_quota: Option<String>,
}

type PrepResult<'a> = Result<Change<'a>, ErrorCode>;

impl<'t> Prep<'t> {
    pub fn new(tree: &'t Tree, config: &'t PrepConfig, origin: WriteOrigin<'t>) -> Self {
        Self { overlay: MultiOverlay::new(tree), config, origin, quota_warning: None, refused_by_quota: None }
    }

    /// `members_text` receives the data of a reconfig, which the change borrows.
    pub fn prepare<'a>(
        &mut self,
        write: Write<'a>,
        reconfigure: Reconfigure<'_>,
        members_text: &'a mut String,
    ) -> Change<'a> {
        let longest = longest_txn(&write, &self.config.policy, self.origin.identities);
        let result = match write {
            _ if longest > self.config.txn_limit => Err(ErrorCode::BadArguments),
            Write::Multi(parts) => Ok(self.multi(parts)),
            Write::Reconfig(request) => self.reconfig(&request, reconfigure, members_text),
            Write::CreateSession { timeout_ms } => Ok(Change::CreateSession { timeout_ms }),
            Write::CloseSession => Ok(self.close_session()),
            write => self.node_write(write),
        };
        result.unwrap_or_else(|error| Change::Error(error as i32))
    }

    #[inline]
    fn node_write<'a>(&mut self, write: Write<'a>) -> PrepResult<'a> {
        let (Write::Create(Create { path, .. })
        | Write::Delete { path, .. }
        | Write::SetData { path, .. }
        | Write::SetAcl { path, .. }
        | Write::Check { path, .. }) = &write
        else {
            return Err(ErrorCode::MarshallingError);
        };
        let is_system = path.starts_with(path::SYSTEM);
        if is_system && is_in_rules(path) && !self.origin.identities.is_super() {
            return Err(ErrorCode::NoAuth);
        }
        let change = self.change_of(write);
        if is_system && let Ok(change) = &change {
            self.warn_of_unenforced_quota(change);
        }
        change
    }

    #[cold]
    fn warn_of_unenforced_quota(&mut self, change: &Change<'_>) {
        if let Change::Create(NewNode { path, data, .. }) | Change::SetData { path, data, .. } = change
            && let Some((quota_path, LIMITS)) = split_quota_node(path)
            && !self.config.enforce_quota
            && QuotaStats::parse(*data).has_hard_limit()
        {
            self.quota_warning = Some(format!(
                "the hard quota on {quota_path:?} is not enforced, as enforceQuota is not true"
            ));
        }
    }

    #[inline]
    fn change_of<'a>(&mut self, write: Write<'a>) -> PrepResult<'a> {
        match write {
            Write::Create(create) => self.create(create),
            Write::Delete { path, version } => self.delete(path, version),
            Write::SetData { path, data, version } => {
                let node = self.existing(&path, Perms::WRITE)?;
                let (old_len, old_version) = (node.data_len, node.version);
                self.check_quota(&path, 0, data.map_or(0, <[u8]>::len) as i64 - old_len as i64)?;
                Ok(Change::SetData { path, data, version: next_version(old_version, version)? })
            }
            Write::SetAcl { path, acl, version } => {
                self.check_session_and_path(&path)?;
                let acl = self.config.policy.fix_up(&acl, self.origin.identities)?;
                let version = next_version(self.permitted(&path, Perms::ADMIN)?.aversion, version)?;
                Ok(Change::SetAcl { path, acl, version })
            }
            Write::Check { path, version } => {
                let version = next_version(self.existing(&path, Perms::READ)?.version, version)?;
                Ok(Change::Check { path, version })
            }
            _ => Err(ErrorCode::MarshallingError),
        }
    }

    fn multi<'a>(&mut self, parts: Vec<Write<'a>>) -> Change<'a> {
        let (count, mut changes) = (parts.len(), Vec::with_capacity(parts.len()));
        for part in parts {
            match self.node_write(part) {
                Ok(mut change) => {
                    // ZooKeeper 3.8.0 skips the rest of a multi at a create2, as a follower and in replay.
                    if let Change::Create(NewNode { kind: NewKind::Plain { with_stat, .. }, .. }) =
                        &mut change
                    {
                        *with_stat = false;
                    }
                    if changes.len() + 1 < count {
                        self.overlay.record(&change);
                    }
                    changes.push(change);
                }
                Err(error) => {
                    changes.push(Change::Error(error as i32));
                    changes.resize(count, Change::Error(ErrorCode::RuntimeInconsistency as i32));
                    break;
                }
            }
        }
        Change::Multi(changes)
    }

    fn create<'a>(&mut self, create: Create<'a>) -> PrepResult<'a> {
        let kind = self.kind_of(&create)?;
        if self.origin.scope? == SessionScope::Local && create.is_ephemeral() {
            return Err(ErrorCode::EphemeralOnLocalSession);
        }
        let parent_path = parent_of(&create.path)?;
        let acl = self.config.policy.fix_up(&create.acl, self.origin.identities)?;
        let parent = self.permitted(parent_path, Perms::CREATE)?;
        let (sequence, parent_is_ephemeral) = (parent.children_created, parent.is_ephemeral);
        let path = if create.is_sequential() {
            format!("{}{sequence:010}", create.path).into()
        } else {
            create.path
        };
        if !path::is_valid(&path) {
            return Err(ErrorCode::BadArguments);
        }
        if self.overlay.info(&path).is_some() {
            return Err(ErrorCode::NodeExists);
        }
        if parent_is_ephemeral {
            return Err(ErrorCode::NoChildrenForEphemerals);
        }
        self.check_quota(&path, 1, create.data.map_or(0, <[u8]>::len) as i64)?;
        let mut parent_cversion = sequence.wrapping_add(1);
        if let Some(stem) = path.strip_suffix(path::COUNTER_SUFFIX) {
            parent_cversion = self.raised_counter(stem, parent_cversion);
        }
        Ok(Change::Create(NewNode { path, data: create.data, acl, kind, parent_cversion }))
    }

    /// Lets an import restore a counter in one txn, which ZooKeeper applies alike.
    #[cold]
    fn raised_counter(&self, stem: &str, next: i32) -> i32 {
        let wanted = path::split(stem).and_then(|(_, name)| name.parse::<i32>().ok());
        wanted.filter(|&wanted| wanted > next && self.origin.identities.is_super()).unwrap_or(next)
    }

    fn kind_of(&self, create: &Create<'_>) -> Result<NewKind, ErrorCode> {
        if create.has_ttl_flags() {
            if !self.overlay.tree.options().extended_types {
                return Err(ErrorCode::Unimplemented);
            }
            let is_valid = (1..=TTL_MAX_MS).contains(&create.ttl_ms);
            return if is_valid {
                Ok(NewKind::Ttl { ttl_ms: create.ttl_ms })
            } else {
                Err(ErrorCode::BadArguments)
            };
        }
        match create.opcode {
            _ if !create.has_known_flags() || create.ttl_ms >= 0 => Err(ErrorCode::BadArguments),
            OpCode::CreateContainer => Ok(NewKind::Container),
            opcode => {
                Ok(NewKind::Plain { ephemeral: create.is_ephemeral(), with_stat: opcode != OpCode::Create })
            }
        }
    }

    fn delete<'a>(&mut self, path: Cow<'a, str>, version: i32) -> PrepResult<'a> {
        self.origin.scope?;
        if ["/", path::SYSTEM, path::QUOTA, path::CONFIG].contains(&&*path) {
            return Err(ErrorCode::BadArguments);
        }
        self.permitted(parent_of(&path)?, Perms::DELETE)?;
        let node = self.overlay.info(&path).ok_or(ErrorCode::NoNode)?;
        next_version(node.version, version)?;
        if node.children > 0 {
            return Err(ErrorCode::NotEmpty);
        }
        Ok(Change::Delete { path, reaped: false })
    }

    fn reconfig<'a>(
        &self,
        request: &Reconfig<'_>,
        reconfigure: Reconfigure<'_>,
        members_text: &'a mut String,
    ) -> PrepResult<'a> {
        if !self.config.reconfig_enabled {
            return Err(ErrorCode::ReconfigDisabled);
        }
        self.origin.scope?;
        *members_text = reconfigure(request)?;
        self.permitted(path::CONFIG, Perms::WRITE)?;
        Ok(Change::Reconfig { path: path::CONFIG.into(), data: Some(members_text.as_bytes()), version: -1 })
    }

    /// Applying it removes all that the session owns, listed or not, here and in ZooKeeper. The list
    /// only helps a replay over a fuzzy snapshot, so it stops where the record would grow too long.
    fn close_session(&self) -> Change<'static> {
        let mut room = self.config.txn_limit / 2;
        let owned = self.overlay.tree.ephemerals_of(self.origin.session);
        let listed =
            owned.take_while(|path| room.checked_sub(4 + path.len()).map(|left| room = left).is_some());
        let ephemerals =
            self.config.list_closed_ephemerals.then(|| listed.map(|path| path.to_owned().into()).collect());
        Change::CloseSession { ephemerals }
    }

    fn check_session_and_path(&self, path: &str) -> Result<(), ErrorCode> {
        self.origin.scope?;
        if path::is_valid(path) { Ok(()) } else { Err(ErrorCode::BadArguments) }
    }

    #[inline]
    fn existing(&self, path: &str, wanted: Perms) -> Result<NodeInfo<'_>, ErrorCode> {
        self.origin.scope?;
        // The path of a znode is valid, so only another needs the check. The root is stored under the empty path.
        match self.permitted(path, wanted) {
            Ok(node) if !path.is_empty() => Ok(node),
            other => self.check_session_and_path(path).and(other),
        }
    }

    #[inline]
    fn permitted(&self, path: &str, wanted: Perms) -> Result<NodeInfo<'_>, ErrorCode> {
        let node = self.overlay.info(path).ok_or(ErrorCode::NoNode)?;
        let allowed = self.config.policy.allows(&node.acl, wanted, self.origin.identities);
        if allowed { Ok(node) } else { Err(ErrorCode::NoAuth) }
    }

    fn check_quota(&mut self, path: &str, count: i64, bytes: i64) -> Result<(), ErrorCode> {
        // Any client may set a quota, and must not keep the operator from making rules.
        let is_enforced = self.config.enforce_quota && !is_in_rules(path);
        let violation = is_enforced.then(|| self.overlay.tree.quota_violation(path, count, bytes));
        let Some(QuotaViolation { quota_path, stat, limit, is_hard }) = violation.flatten() else {
            return Ok(());
        };
        let kind = if is_hard { "hard" } else { "soft" };
        self.quota_warning =
            Some(format!("Quota exceeded: {quota_path:?} has a {kind} {stat} limit of {limit}"));
        self.refused_by_quota = is_hard.then(|| path::namespace(quota_path).to_owned());
        if is_hard { Err(ErrorCode::QuotaExceeded) } else { Ok(()) }
    }
}

fn parent_of(path: &str) -> Result<&str, ErrorCode> {
    path::split(path)
        .filter(|_| !path.contains('\0'))
        .map(|(parent, _)| parent)
        .ok_or(ErrorCode::BadArguments)
}

fn next_version(current: i32, expected: i32) -> Result<i32, ErrorCode> {
    if expected == ANY_VERSION || expected == current {
        Ok(current.wrapping_add(1))
    } else {
        Err(ErrorCode::BadVersion)
    }
}

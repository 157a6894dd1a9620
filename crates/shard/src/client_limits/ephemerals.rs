//! The ephemerals that count against one limit: those in the tree, and those that are being created.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard};

use ahash::AHashSet;
use proto::SessionId;
use proto::write::Write;
use state::tree::{Lifetime, Node, TreeView};

use crate::rules::Subject;

/// Ended sessions are not looked for among fewer than this.
const PRUNE_FROM: usize = 64;

pub struct EphemeralCount {
    subject: Subject,
    max: usize,
    counted: Mutex<Counted>,
}

struct Counted {
    /// The newest that any shard has. Paths are judged by it, so a shard that is behind undoes nothing.
    view: TreeView,
    paths: AHashSet<Box<str>>,
    /// For a client's limit. A session counts until it ends, with or without a connection.
    sessions: AHashSet<SessionId>,
    prune_at: usize,
    reserved: usize,
}

/// Room for the ephemerals of a write, from when it is taken until it is answered.
#[derive(Default)]
pub struct ReservedEphemerals(Vec<(Arc<EphemeralCount>, usize)>);

/// What a write would do to ephemerals.
#[derive(Default)]
pub struct EphemeralChanges<'a> {
    /// Each path, and whether it is sequential.
    created: Vec<(Cow<'a, str>, bool)>,
    deleted: AHashSet<Cow<'a, str>>,
}

impl<'a> EphemeralChanges<'a> {
    pub fn of(write: Write<'a>) -> Self {
        let mut changes = Self::default();
        changes.add(write);
        changes
    }

    fn add(&mut self, write: Write<'a>) {
        match write {
            Write::Create(create) if create.is_ephemeral() => {
                let is_sequential = create.is_sequential();
                self.created.push((create.path, is_sequential));
            }
            Write::Delete { path, .. } => drop(self.deleted.insert(path)),
            Write::Multi(parts) => parts.into_iter().for_each(|part| self.add(part)),
            _ => {}
        }
    }
}

impl EphemeralCount {
    pub fn new(subject: &Subject, max: usize, view: &TreeView) -> Self {
        let mut paths = AHashSet::new();
        if subject.is_subtree() {
            let within = view.ephemerals().map(|(_, path)| path).filter(|path| subject.has_path(path));
            paths.extend(within.map(Box::from));
        }
        let counted = Counted {
            view: view.clone(),
            paths,
            sessions: AHashSet::new(),
            prune_at: PRUNE_FROM,
            reserved: 0,
        };
        Self { subject: subject.clone(), max, counted: counted.into() }
    }

    fn lock(&self) -> MutexGuard<'_, Counted> {
        self.counted.lock().expect("a panic ends the process")
    }

    fn may_have(&self, path: &str) -> bool {
        !self.subject.is_subtree() || self.subject.has_path(path)
    }

    /// Call this with each view, before its events.
    pub fn on_view(&self, view: &TreeView) {
        let mut counted = self.lock();
        if view.zxid() > counted.view.zxid() {
            counted.view = view.clone();
        }
    }

    pub fn on_created_or_deleted(&self, path: &str) {
        if !self.may_have(path) {
            return;
        }
        let mut counted = self.lock();
        match counted.view.get(path).map(Node::lifetime) {
            Some(Lifetime::Ephemeral(owner))
                if self.subject.is_subtree() || counted.sessions.contains(&owner) =>
            {
                counted.paths.insert(path.into())
            }
            _ => counted.paths.remove(path),
        };
    }

    /// The session's connection is under this limit.
    pub fn add_session(&self, session: SessionId) {
        if self.subject.is_subtree() {
            return;
        }
        let Counted { view, paths, sessions, prune_at, .. } = &mut *self.lock();
        if sessions.len() >= *prune_at {
            sessions.retain(|&session| view.session_timeout(session).is_some());
            *prune_at = PRUNE_FROM.max(2 * sessions.len());
        }
        if sessions.insert(session) {
            paths.extend(view.ephemerals_of(session).map(Box::from));
        }
    }

    /// Whether the write would leave no more ephemerals than there are now: it replaces some, or must fail.
    pub fn is_kept_by(&self, changes: &EphemeralChanges<'_>) -> bool {
        let counted = self.lock();
        let is_new = |(path, is_sequential): &&(Cow<'_, str>, bool)| {
            *is_sequential || changes.deleted.contains(path) || counted.view.get(path).is_none()
        };
        let created = changes.created.iter().filter(|(path, _)| self.may_have(path)).filter(is_new);
        created.count() <= changes.deleted.iter().filter(|path| counted.paths.contains(&***path)).count()
    }
}

impl ReservedEphemerals {
    /// Returns whether the limit has room for all that the write creates.
    pub fn reserve(
        &mut self,
        limit: &Arc<EphemeralCount>,
        session: SessionId,
        changes: &EphemeralChanges<'_>,
    ) -> bool {
        let count = changes.created.iter().filter(|(path, _)| limit.may_have(path)).count();
        if count == 0 {
            return true;
        }
        // A local session is not in the tree, and may have been taken for one that has ended.
        limit.add_session(session);
        let mut counted = limit.lock();
        let has_room = counted.paths.len() + counted.reserved + count <= limit.max;
        if has_room {
            counted.reserved += count;
            self.0.push((limit.clone(), count));
        }
        has_room
    }
}

impl Drop for ReservedEphemerals {
    fn drop(&mut self) {
        self.0.iter().for_each(|(limit, count)| limit.lock().reserved -= count);
    }
}

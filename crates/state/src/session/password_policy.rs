//! Which kind of password sessions get: a secret one, or ZooKeeper's public one.
//!
//! The leader decides, and every member stores the decision. A session changes kind when it resumes, as
//! clients take the password from each connect reply. A secret password is always accepted. A public one
//! is refused once the session is known to hold a secret one.

use std::collections::BTreeSet;
use std::{fmt, mem};

use bytes::Bytes;
use proto::time::{Millis, Moment};
use proto::{Epoch, SessionId};

use super::ids::tag_of;
use super::password::{Password, SecretKey};
use super::password_format::{
    PasswordMessage, PasswordPolicy, PolicyVersion, SECRET_BYTES, TAGS, copies_differ, decode_file,
    encode_file,
};
use crate::tree::TreeData;

/// Every member should accept public passwords again before any gives one out.
const PUBLIC_DELAY: Millis = Millis(1000);
/// Time for the connected clients to resume after that.
const RESUME_TIME: Millis = Millis(2500);
/// Clients that still hold public passwords are made to resume after this delay, by which time a migration from ZooKeeper is over.
const SECRET_DELAY: Millis = Millis(60_000);
/// Slow enough to leave time for other work.
const RESUMES_PER_MS: u64 = 4;
const RESUME_GAP: Millis = Millis(250);
const SAVE_GAP: Millis = Millis(1000);
const SESSIONS_PER_MESSAGE: usize = 8192;

#[derive(Clone)]
pub struct PasswordSettings {
    /// From `ringkeeper.sessionSecretFile`.
    pub configured: Option<SecretKey>,
    /// Random. It becomes the ensemble's secret if there is none when this server leads.
    pub new_secret: [u8; SECRET_BYTES],
}

pub struct IssuedPassword {
    pub password: Password,
    pub is_secret: bool,
}

pub struct Passwords {
    settings: PasswordSettings,
    policy: PasswordPolicy,
    /// Older sessions that are known to hold the policy's kind of password, and those yet to be passed on.
    changed: BTreeSet<SessionId>,
    newly_changed: Vec<SessionId>,
    /// A request that the leader has yet to act on.
    public_wanted_until_ms: Option<i64>,
    /// When passwords were last made public.
    public_since: Option<Moment>,
    /// When connected clients that hold the other kind are made to resume.
    resume_at: Moment,
    save_at: Moment,
    saved_version: PolicyVersion,
    saving_version: Option<PolicyVersion>,
    now: Moment,
    wall_ms: i64,
}

impl Passwords {
    /// `saved` is from [`Passwords::take_save`].
    pub fn new(settings: PasswordSettings, saved: Option<&[u8]>) -> Self {
        let decoded = saved.and_then(decode_file);
        if saved.is_some() && decoded.is_none() {
            tracing::error!(
                "ringkeeper.passwords is damaged; unless another member has the secret, sessions will end"
            );
        }
        // The next fault could take the one sound copy.
        let needs_rewrite = decoded.is_some() && saved.is_some_and(copies_differ);
        let (policy, changed) = decoded.unwrap_or_default();
        Self {
            settings,
            policy,
            changed,
            newly_changed: Vec::new(),
            public_wanted_until_ms: None,
            public_since: None,
            resume_at: Moment::NEVER,
            save_at: if needs_rewrite { Moment::ZERO } else { Moment::NEVER },
            saved_version: policy.version,
            saving_version: None,
            now: Moment::ZERO,
            wall_ms: 0,
        }
    }

    pub fn set_time(&mut self, now: Moment, wall_ms: i64) {
        self.now = now;
        self.wall_ms = wall_ms;
    }

    pub fn policy(&self) -> PasswordPolicy {
        self.policy
    }

    /// For the ids of new sessions.
    pub fn tag(&self) -> u8 {
        self.policy.tag
    }

    /// A configured secret holds for every session, until an operator asks for public passwords.
    fn is_fixed(&self) -> bool {
        self.settings.configured.is_some() && self.policy.public_until_ms == 0
    }

    pub fn are_secret(&self) -> bool {
        self.policy.is_secret || self.is_fixed()
    }

    fn secret_password(&self, session: SessionId) -> Option<Password> {
        let shared = || self.policy.has_secret().then(|| SecretKey::new(&self.policy.secret));
        self.settings.configured.clone().or_else(shared).map(|key| key.password(session))
    }

    fn holds_current_kind(&self, session: SessionId) -> bool {
        self.policy.tag == 0 || tag_of(session) == self.policy.tag || self.changed.contains(&session)
    }

    /// Whether `offered` is the secret password rather than the public one. `None` if it is neither, or outdated.
    pub fn check(&self, session: SessionId, offered: Password) -> Option<bool> {
        if self.secret_password(session) == Some(offered) {
            return Some(true);
        }
        let is_outdated = self.is_fixed() || self.policy.is_secret && self.holds_current_kind(session);
        (offered == Password::public(session) && !is_outdated).then_some(false)
    }

    /// Whether the leader, last known to lead at `confirmed_at`, may have given out this password since.
    pub fn may_be_newly_issued(
        &self,
        session: SessionId,
        offered: Password,
        confirmed_at: Option<Moment>,
    ) -> bool {
        offered == Password::public(session)
            && confirmed_at.is_none_or(|at| self.now >= at + Millis(PUBLIC_DELAY.0 / 2))
    }

    /// The password for a connect reply. `had_secret` is `None` for a new session.
    pub fn issue(&mut self, session: SessionId, had_secret: Option<bool>) -> IssuedPassword {
        let may_switch =
            self.is_stored() && self.public_since.is_none_or(|since| self.now >= since + PUBLIC_DELAY);
        let is_secret = match had_secret {
            Some(had_secret) if !may_switch => had_secret,
            Some(_) => self.are_secret(),
            // An id from before this policy may have committed before any voter stored the policy. If the
            // policy were then lost, a public password would be refused.
            None => self.are_secret() || !self.holds_current_kind(session),
        };
        if is_secret != self.are_secret() {
            self.plan_resume();
        }
        match self.secret_password(session).filter(|_| is_secret) {
            Some(password) => IssuedPassword { password, is_secret: true },
            None => IssuedPassword { password: Password::public(session), is_secret: false },
        }
    }

    /// The session's client has certainly received a password of this kind.
    pub fn on_received(&mut self, session: SessionId, is_secret: bool) {
        if is_secret == self.policy.is_secret && !self.holds_current_kind(session) {
            self.add_changed(&[session]);
        }
    }

    fn add_changed(&mut self, sessions: &[SessionId]) {
        for &session in sessions {
            if self.changed.insert(session) {
                self.newly_changed.push(session);
                self.save_at = self.save_at.min(self.now + SAVE_GAP);
            }
        }
    }

    /// Takes the leader's policy.
    pub fn adopt(&mut self, policy: PasswordPolicy) {
        if policy == self.policy {
            return;
        }
        let was_secret = self.are_secret();
        if policy.tag != self.policy.tag {
            self.changed.clear();
            self.newly_changed.clear();
        }
        self.policy = policy;
        self.save_at = self.now;
        if was_secret != self.are_secret() {
            tracing::info!(
                "sessions now get {} passwords",
                if was_secret { "ZooKeeper's public" } else { "unguessable" }
            );
            self.public_since = was_secret.then_some(self.now);
            self.resume_at = Moment::NEVER;
            self.plan_resume();
        }
    }

    fn issue_policy(&mut self, epoch: Epoch, policy: PasswordPolicy) {
        let version = self.policy.version.next_in(epoch);
        let secret = if self.policy.has_secret() { policy.secret } else { self.settings.new_secret };
        self.adopt(PasswordPolicy { version, secret, ..policy });
    }

    fn unused_tag(&self, tree: &TreeData) -> u8 {
        let used: BTreeSet<_> = tree.sessions().map(|(session, _)| tag_of(session)).collect();
        // Members that make this change each by itself, under a ZooKeeper, should pick the same.
        let mut tags = (self.policy.tag.max(TAGS.start - 1) + 1..TAGS.end).chain(TAGS);
        tags.find(|tag| !used.contains(tag)).unwrap_or(TAGS.start)
    }

    /// For a new leader. A public policy is issued anew, so that a secret one which an earlier leader
    /// left on a minority cannot come back.
    pub fn begin_leading(&mut self, epoch: Epoch) {
        if !self.policy.is_secret {
            self.issue_policy(epoch, self.policy);
        }
    }

    /// For a leader whose every voter has the policy on disk, and for a standalone server.
    pub fn make_secret(&mut self, epoch: Epoch, tree: &TreeData) {
        if !self.are_secret() && self.wall_ms >= self.policy.public_until_ms {
            self.issue_policy(
                epoch,
                PasswordPolicy { is_secret: true, tag: self.unused_tag(tree), ..self.policy },
            );
        }
    }

    /// A server that knows only public passwords has joined, or leads.
    pub fn make_public(&mut self, epoch: Epoch, tree: &TreeData) {
        if self.policy.is_secret && self.settings.configured.is_none() {
            self.issue_policy(
                epoch,
                PasswordPolicy { is_secret: false, tag: self.unused_tag(tree), ..self.policy },
            );
        }
    }

    /// Asks the leader for public passwords during at least half of `span`.
    pub fn want_public_for(&mut self, span: Millis) {
        if !self.stays_public_for(Millis(span.0 / 2)) {
            self.public_wanted_until_ms = Some(self.wall_ms + span.0 as i64);
        }
    }

    pub fn stays_public_for(&self, span: Millis) -> bool {
        self.policy.public_until_ms >= self.wall_ms + span.0 as i64
    }

    pub fn has_configured_secret(&self) -> bool {
        self.settings.configured.is_some()
    }

    /// For a learner to pass on.
    pub fn take_wanted(&mut self) -> Option<PasswordMessage> {
        self.public_wanted_until_ms.take().map(PasswordMessage::MakePublic)
    }

    /// For a leader or a standalone server.
    pub fn grant_wanted(&mut self, epoch: Epoch, tree: &TreeData) {
        if let Some(until) =
            self.public_wanted_until_ms.take().filter(|&until| until > self.policy.public_until_ms)
        {
            let tag = if self.are_secret() { self.unused_tag(tree) } else { self.policy.tag };
            self.issue_policy(
                epoch,
                PasswordPolicy { is_secret: false, tag, public_until_ms: until, ..self.policy },
            );
        }
    }

    /// Handles the messages that either a leader or a learner may send.
    pub fn on_message(&mut self, message: &PasswordMessage) {
        match message {
            PasswordMessage::Changed { tag, sessions } if *tag == self.policy.tag => {
                self.add_changed(sessions)
            }
            &PasswordMessage::MakePublic(until) => {
                self.public_wanted_until_ms = self.public_wanted_until_ms.max(Some(until))
            }
            _ => {}
        }
    }

    /// All that a learner must know.
    pub fn describe(&self) -> Vec<PasswordMessage> {
        let changed = self.as_messages(&Vec::from_iter(self.changed.iter().copied()));
        [PasswordMessage::Policy(self.policy)].into_iter().chain(changed).collect()
    }

    /// For the leader and for every learner of this server.
    pub fn take_messages(&mut self) -> Vec<PasswordMessage> {
        let sessions = mem::take(&mut self.newly_changed);
        self.as_messages(&sessions)
    }

    fn as_messages(&self, sessions: &[SessionId]) -> Vec<PasswordMessage> {
        sessions
            .chunks(SESSIONS_PER_MESSAGE)
            .map(|part| PasswordMessage::Changed { tag: self.policy.tag, sessions: part.into() })
            .collect()
    }

    /// The sessions that ZooKeeper might refuse.
    pub fn secret_sessions(&self, tree: &TreeData) -> impl Iterator<Item = SessionId> {
        tree.sessions()
            .map(|(session, _)| session)
            .filter(|&session| self.are_secret() || !self.holds_current_kind(session))
    }

    /// Whether a server that knows only public passwords should be kept waiting, as clients are changing theirs.
    pub fn are_changing(&self, tree: &TreeData) -> bool {
        let wait = PUBLIC_DELAY + RESUME_TIME + Millis(tree.session_count() as u64 / RESUMES_PER_MS);
        let is_recent = self.public_since.is_some_and(|since| self.now < since + wait);
        (is_recent || self.policy.is_secret && !self.has_configured_secret())
            && self.secret_sessions(tree).next().is_some()
    }

    fn plan_resume(&mut self) {
        self.resume_at =
            self.resume_at.min(self.now + if self.are_secret() { SECRET_DELAY } else { PUBLIC_DELAY });
    }

    /// How many clients with the other kind of password to disconnect now. If that limit was reached, call
    /// [`Passwords::resume_more`].
    pub fn take_resumes(&mut self) -> Option<usize> {
        let is_due = self.now >= self.resume_at && self.is_stored();
        is_due.then(|| {
            self.resume_at = Moment::NEVER;
            // A ZooKeeper may be waiting for public ones.
            if self.are_secret() { (RESUME_GAP.0 * RESUMES_PER_MS) as usize } else { usize::MAX }
        })
    }

    pub fn resume_more(&mut self) {
        self.resume_at = self.now + RESUME_GAP;
    }

    pub fn deadline(&self) -> Moment {
        let resume_at = if self.is_stored() { self.resume_at } else { Moment::NEVER };
        resume_at.min(if self.saving_version.is_some() { Moment::NEVER } else { self.save_at })
    }

    /// What to write to disk, if that is due. [`Passwords::on_saved`] must follow.
    #[inline]
    pub fn take_save(&mut self, tree: &TreeData) -> Option<Bytes> {
        if self.now < self.save_at || self.saving_version.is_some() {
            return None;
        }
        self.save_at = Moment::NEVER;
        self.saving_version = Some(self.policy.version);
        self.changed.retain(|&session| tree.session_timeout(session).is_some());
        Some(encode_file(&self.describe()))
    }

    pub fn on_saved(&mut self) {
        self.saved_version = self.saving_version.take().expect("a save was under way");
    }

    pub fn is_stored(&self) -> bool {
        self.saved_version == self.policy.version
    }
}

impl fmt::Debug for PasswordSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordSettings")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::Tree;

    #[test]
    fn a_session_that_opens_across_a_swap_back_keeps_its_password_if_the_public_policy_is_lost() {
        let settings = PasswordSettings { configured: None, new_secret: [1; SECRET_BYTES] };
        let (mut passwords, tree) = (Passwords::new(settings.clone(), None), Tree::new(Default::default()));
        let new_id = |passwords: &Passwords| SessionId(i64::from(passwords.tag()) << 48 | 7);
        passwords.make_secret(Epoch(0), &tree);
        let (stored, before) = (passwords.take_save(&tree).unwrap(), new_id(&passwords));
        passwords.make_public(Epoch(0), &tree);
        let restarted = Passwords::new(settings, Some(&stored));
        for (session, is_secret) in [(before, true), (new_id(&passwords), false)] {
            assert_eq!(restarted.check(session, passwords.issue(session, None).password), Some(is_secret));
        }
    }

    #[test]
    fn the_secret_outlasts_any_damaged_byte_of_its_file() {
        let settings = |byte| PasswordSettings { configured: None, new_secret: [byte; SECRET_BYTES] };
        let (mut passwords, tree) = (Passwords::new(settings(1), None), Tree::new(Default::default()));
        passwords.make_secret(Epoch(0), &tree);
        let session = SessionId(i64::from(passwords.tag()) << 48 | 7);
        let (file, password) = (passwords.take_save(&tree).unwrap(), passwords.issue(session, None).password);
        assert_eq!(Passwords::new(settings(2), Some(&file)).take_save(&tree), None);
        for at in 0..file.len() {
            let mut damaged = file.to_vec();
            damaged[at] ^= 1;
            let mut loaded = Passwords::new(settings(2), Some(&damaged));
            assert_eq!(loaded.take_save(&tree).as_ref(), Some(&file), "{at}");
            assert_eq!(loaded.check(session, password), Some(true), "{at}");
            assert_eq!(loaded.check(session, Password::public(session)), None, "{at}");
            assert_eq!(loaded.check(SessionId(session.0 + 1), password), None, "{at}");
        }
    }
}

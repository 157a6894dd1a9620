//! The schemes that are in use, and permission checks.

use std::borrow::Cow;
use std::sync::Arc;

use ahash::HashSet;
use proto::{Acl, ErrorCode, Identity, Perms};

use super::digest::DigestAlgorithm;
use super::identities::Identities;
use super::{digest, ip, x500};
use crate::rules::is_in_rules;

pub type AclList = Arc<[Acl]>;

/// A connection's identities are sent to the leader with every write, so they are bounded.
pub(super) const IDENTITIES_MAX: usize = 1024;
const IDENTITY_BYTES_MAX: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    #[error("no provider takes credentials of this scheme")]
    UnknownScheme,
    #[error("the client expects another ensemble")]
    WrongEnsemble,
    #[error("a connection may have {IDENTITIES_MAX} identities, of {IDENTITY_BYTES_MAX} bytes together")]
    TooManyIdentities,
}

/// The schemes in use, and their settings.
#[derive(Clone)]
pub struct AclPolicy {
    pub skip_acl: bool,
    /// `None` switches the digest scheme off.
    pub digest: Option<DigestAlgorithm>,
    /// `user:base64` of the superuser.
    pub super_digest: Option<String>,
    /// `Some` registers the ensemble scheme, with the names it accepts: any, if there are none.
    pub ensemble_names: Option<Vec<String>>,
    /// Whether ACLs may name `sasl` identities.
    pub sasl: bool,
    /// The `sasl` id that stands for every SASL user in an ACL.
    pub any_sasl_user: Option<String>,
    /// Whether ACLs may name `x509` identities.
    pub x509: bool,
    /// The subject of the superuser's certificate.
    pub super_subject: Option<String>,
}

impl std::fmt::Debug for AclPolicy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AclPolicy").field("skip_acl", &self.skip_acl).finish_non_exhaustive()
    }
}

impl Default for AclPolicy {
    fn default() -> Self {
        Self {
            skip_acl: false,
            digest: Some(DigestAlgorithm::Sha1),
            super_digest: None,
            ensemble_names: None,
            sasl: false,
            any_sasl_user: None,
            x509: false,
            super_subject: None,
        }
    }
}

impl AclPolicy {
    pub fn is_registered(&self, scheme: &str) -> bool {
        match scheme {
            "ip" => true,
            "digest" => self.digest.is_some(),
            "ensemble" => self.ensemble_names.is_some(),
            "sasl" => self.sasl,
            "x509" => self.x509,
            _ => false,
        }
    }

    #[inline]
    pub fn allows(&self, acl: &[Acl], wanted: Perms, who: &Identities) -> bool {
        std::ptr::eq(acl, Acl::OPEN)
            || self.skip_acl
            || acl.is_empty()
            || acl.iter().any(|entry| entry.perms.intersects(wanted) && self.covers(&entry.who, who))
            || who.is_super()
    }

    /// As `allows`, for the znode at `path`. `skipACL` does not open the operator's rules.
    #[inline]
    pub fn allows_at(&self, path: &str, acl: &[Acl], wanted: Perms, who: &Identities) -> bool {
        if is_in_rules(path) { who.is_super() } else { self.allows(acl, wanted, who) }
    }

    /// Whether the entries that name `who` give every permission. `skipACL` and entries for
    /// everybody give none.
    pub fn grants_all_by_name(&self, acl: &[Acl], who: &Identities) -> bool {
        let is_everybody = |subject: &Identity| {
            *subject == Identity::ANYONE
                || subject.scheme == "ip" && ip::network(&subject.id).is_some_and(|all| all.prefix_len() == 0)
        };
        let named = acl.iter().filter(|entry| !is_everybody(&entry.who) && self.covers(&entry.who, who));
        named.fold(0, |perms, entry| perms | entry.perms.0) & Perms::ALL.0 == Perms::ALL.0
    }

    fn covers(&self, subject: &Identity, who: &Identities) -> bool {
        let matches = |identity: &Identity| match &*subject.scheme {
            "ip" => ip::covers(&subject.id, &identity.id),
            "sasl" if identity.id == "super" || self.any_sasl_user.as_deref() == Some(&subject.id) => true,
            "digest" => digest::is_same(&identity.id, &subject.id),
            _ => identity.id == subject.id,
        };
        *subject == Identity::ANYONE
            || self.is_registered(&subject.scheme)
                && who.iter().any(|identity| identity.scheme == subject.scheme && matches(identity))
    }

    /// Adds the identities of a client whose certificate is trusted.
    pub fn certify(&self, subject: String, who: &mut Identities) {
        if self.super_subject.as_ref() == Some(&subject) {
            who.add(Identity::new("super", subject.clone()));
        }
        who.add(Identity::new("x509", subject));
    }

    /// Handles an auth packet.
    pub fn authenticate(
        &self,
        scheme: &str,
        credential: &[u8],
        who: &mut Identities,
    ) -> Result<(), AuthError> {
        let credential = String::from_utf8_lossy(credential);
        match (scheme, self.digest, &self.ensemble_names) {
            // The address is an identity already.
            ("ip", ..) => Ok(()),
            // So is a certificate.
            ("x509", ..) if who.has_scheme("x509") => Ok(()),
            ("digest", Some(algorithm), _) => {
                let id = algorithm.identity(&credential);
                let bytes: usize = who.iter().map(|identity| identity.id.len()).sum();
                if who.as_slice().len() >= IDENTITIES_MAX || bytes + id.len() > IDENTITY_BYTES_MAX {
                    return Err(AuthError::TooManyIdentities);
                }
                if self.super_digest.as_ref().is_some_and(|known| digest::is_same(known, &id)) {
                    who.add(Identity::new("super", ""));
                }
                who.add(Identity::new("digest", id));
                Ok(())
            }
            ("ensemble", _, Some(names)) => {
                let is_ours =
                    credential.is_empty() || names.is_empty() || names.iter().any(|name| *name == credential);
                if is_ours { Ok(()) } else { Err(AuthError::WrongEnsemble) }
            }
            _ => Err(AuthError::UnknownScheme),
        }
    }

    /// The identities that an `auth` entry stands for.
    pub(crate) fn authenticated<'a>(&'a self, who: &'a Identities) -> impl Iterator<Item = &'a Identity> {
        who.iter().filter(|identity| identity.scheme != "ip" && self.is_registered(&identity.scheme))
    }

    /// Checks the ACL of a create or setACL, drops repeats, and puts the caller in place of `auth`.
    pub fn fix_up(&self, acl: &[Acl], who: &Identities) -> Result<Cow<'static, [Acl]>, ErrorCode> {
        if acl == Acl::OPEN {
            return Ok(Cow::Borrowed(Acl::OPEN));
        }
        let (mut seen, mut fixed) = (HashSet::default(), Vec::new());
        for entry in acl.iter().filter(|&entry| seen.insert(entry)) {
            let before = fixed.len();
            if entry.who.scheme == "auth" {
                let authenticated = self.authenticated(who);
                fixed.extend(authenticated.map(|identity| Acl { perms: entry.perms, who: identity.clone() }));
            } else if self.is_valid_subject(&entry.who) {
                fixed.push(entry.clone());
            }
            // The second test stops many `auth` entries times many identities from filling memory.
            if fixed.len() == before || fixed.len() > acl.len() + 32 * IDENTITIES_MAX {
                return Err(ErrorCode::InvalidAcl);
            }
        }
        if fixed.is_empty() { Err(ErrorCode::InvalidAcl) } else { Ok(Cow::Owned(fixed)) }
    }

    fn is_valid_subject(&self, subject: &Identity) -> bool {
        let id = &*subject.id;
        match &*subject.scheme {
            "world" => id == "anyone",
            scheme if !self.is_registered(scheme) => false,
            "ip" => ip::network(id).is_some(),
            "digest" => id.trim_end_matches(':').split(':').count() == 2,
            // A Kerberos name with a realm has at most a service and a host before it.
            "sasl" => id
                .split_once('@')
                .is_none_or(|(name, realm)| name.matches('/').count() < 2 && !realm.contains(['/', '@'])),
            "x509" => x500::is_name(id),
            _ => false,
        }
    }

    /// What getACL shows: only an admin sees password hashes.
    pub fn shown_to<'a>(&self, acl: &'a [Acl], who: &Identities) -> Cow<'a, [Acl]> {
        if self.allows(acl, Perms::ADMIN, who) {
            return Cow::Borrowed(acl);
        }
        let redact = |entry: &Acl| match entry.who.id.split_once(':') {
            Some((user, _)) if entry.who.scheme == "digest" => {
                Acl { perms: entry.perms, who: Identity::new("digest", format!("{user}:x")) }
            }
            _ => entry.clone(),
        };
        acl.iter().map(redact).collect()
    }

    /// The name in whoAmI and in logs.
    pub fn user_name<'a>(&self, identity: &'a Identity) -> &'a str {
        match &*identity.scheme {
            scheme if !self.is_registered(scheme) => "",
            "digest" => identity.id.split(':').next().unwrap_or_default(),
            _ => &identity.id,
        }
    }

    /// As the text log shows an identity. A digest credential without a colon is all password, and its
    /// identity begins with that password.
    pub fn logged_name(&self, identity: &Identity) -> String {
        let name = match identity.scheme == "digest" {
            true => self.user_name(identity),
            false => &identity.id,
        };
        let is_password = identity.scheme == "digest"
            && self.digest.is_some_and(|digest| digest.identity(name) == identity.id);
        format!("{}:{}", identity.scheme, if is_password { "" } else { name })
    }
}

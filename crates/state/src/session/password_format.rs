//! The policy for session passwords, as members send it and as `ringkeeper.passwords` holds it.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::{BufMut, Bytes};
use proto::{DecodeError, Epoch, Put, Reader, SessionId};

pub(super) const SECRET_BYTES: usize = 32;
/// No id of ZooKeeper's has these below 8 years of uptime, nor one from a wall clock before 2048.
pub(super) const TAGS: Range<u8> = 0x40..0x80;

/// Orders policies: the epoch of the leader that made the policy, then a count. The default means no secret yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyVersion(i64);

impl PolicyVersion {
    pub(super) fn next_in(self, epoch: Epoch) -> Self {
        Self(self.0.max(i64::from(epoch.0) << 32) + 1)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PasswordPolicy {
    pub version: PolicyVersion,
    pub(super) secret: [u8; SECRET_BYTES],
    pub(super) is_secret: bool,
    /// In the id of each session that was opened under this policy. 0 until passwords have been secret.
    pub(super) tag: u8,
    /// Passwords stay public until this wall-clock time.
    pub(super) public_until_ms: i64,
}

impl PasswordPolicy {
    pub(super) fn has_secret(&self) -> bool {
        self.version != PolicyVersion::default()
    }
}

/// The data of a `Passwords` packet.
#[derive(Clone, PartialEq)]
pub enum PasswordMessage {
    /// From a leader, or to a leader that is not established yet.
    Policy(PasswordPolicy),
    /// To the leader: this version is on disk.
    Stored(PolicyVersion),
    /// Either way: these sessions now hold the kind of password that the policy with this tag gives.
    Changed { tag: u8, sessions: Vec<SessionId> },
    /// To the leader: make passwords public until this wall-clock time.
    MakePublic(i64),
}

const FILE_ALIGNMENT: usize = 512;

pub(super) fn encode_file(messages: &[PasswordMessage]) -> Bytes {
    let mut file = Vec::new();
    messages.iter().for_each(|message| message.encode(&mut file));
    file.put_u32(crc32fast::hash(&file));
    // Twice, so that one damaged sector does not end the sessions of a standalone server.
    file.resize(file.len().next_multiple_of(FILE_ALIGNMENT), 0);
    file.repeat(2).into()
}

pub(super) fn copies_differ(file: &[u8]) -> bool {
    let (first, second) = file.split_at(file.len() / 2);
    first != second
}

pub(super) fn decode_file(file: &[u8]) -> Option<(PasswordPolicy, BTreeSet<SessionId>)> {
    let decode_copy = |copy: &[u8]| {
        let (input, mut changed) = (&mut Reader::new(copy), BTreeSet::new());
        let Ok(PasswordMessage::Policy(policy)) = PasswordMessage::decode(input) else { return None };
        loop {
            let (body, rest) = copy.split_at(copy.len() - input.rest().len());
            if rest.len() < FILE_ALIGNMENT + 4 && rest.starts_with(&crc32fast::hash(body).to_be_bytes()) {
                return Some((policy, changed));
            }
            let Ok(PasswordMessage::Changed { sessions, .. }) = PasswordMessage::decode(input) else {
                return None;
            };
            changed.extend(sessions);
        }
    };
    let (first, second) = file.split_at(file.len() / 2);
    decode_copy(first).or_else(|| decode_copy(second))
}

impl PasswordMessage {
    pub fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(match input.i32()? {
            1 => Self::Policy(PasswordPolicy {
                version: PolicyVersion(input.i64()?.clamp(0, i64::MAX / 2)),
                secret: *input.take(SECRET_BYTES)?.first_chunk().expect("so many were taken"),
                is_secret: input.bool()?,
                tag: input.take(1)?[0].min(TAGS.end - 1),
                public_until_ms: input.i64()?,
            }),
            2 => Self::Stored(PolicyVersion(input.i64()?)),
            3 => Self::Changed {
                tag: input.take(1)?[0],
                sessions: input.vector(|input| input.i64().map(SessionId))?.unwrap_or_default(),
            },
            4 => Self::MakePublic(input.i64()?),
            other => return Err(DecodeError::BadValue("the type of a password message", other.into())),
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Policy(policy) => {
                out.put_i32(1);
                out.put_i64(policy.version.0);
                out.put_slice(&policy.secret);
                out.put_bool(policy.is_secret);
                out.put_u8(policy.tag);
                out.put_i64(policy.public_until_ms);
            }
            Self::Stored(version) => {
                out.put_i32(2);
                out.put_i64(version.0);
            }
            Self::Changed { tag, sessions } => {
                out.put_i32(3);
                out.put_u8(*tag);
                out.put_vector(sessions, |session, out| out.put_i64(session.0));
            }
            Self::MakePublic(until) => {
                out.put_i32(4);
                out.put_i64(*until);
            }
        }
    }
}

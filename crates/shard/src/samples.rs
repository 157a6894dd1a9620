//! The requests, replies and events that a shard has sampled lately. The shard only keeps them:
//! whoever asks for them adds them up, on its own thread.

use std::collections::VecDeque;
use std::iter;
use std::net::SocketAddr;
use std::sync::Arc;

use proto::read::{Read, SetWatches};
use proto::time::{Millis, Moment};
use proto::write::Write;
use proto::{OpCode, Reader, SessionId};
use state::acl::{AclPolicy, Identities};
use state::messages::ConnId;

/// Samples are kept for this long.
pub const WINDOW: Millis = Millis(5000);
/// Pacing keeps the count below this, unless a stall ends and its replies come all at once.
const SAMPLES_MAX: usize = 1 << 15;
/// A longer path is cut.
const PATH_BYTES_MAX: usize = 512;
/// A request is counted under at most so many of its paths, and of so many bytes together.
const PATHS_MAX: usize = 16;
const PATHS_BYTES_MAX: usize = 2048;
const NAMES_MAX: usize = 4;
const NAME_CHARS_MAX: usize = 256;

#[derive(Clone, Debug)]
pub struct Sample {
    pub at: Moment,
    /// How many it stands for, itself included.
    pub weight: u64,
    pub subject: Arc<Subject>,
    pub message: Message,
    /// Of the whole frame.
    pub bytes: usize,
}

/// Whom and what a sample concerns.
#[derive(Debug)]
pub struct Subject {
    pub conn: ConnId,
    pub peer: SocketAddr,
    /// `NONE` for a handshake.
    pub session: SessionId,
    pub identities: Arc<[String]>,
    pub paths: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// `CreateSession` for a handshake.
    Request(OpCode),
    Reply {
        opcode: OpCode,
        latency_us: u64,
    },
    Event,
}

/// A sampled request whose reply has not been sent.
pub(crate) struct OpenSample {
    pub xid: i32,
    pub opcode: OpCode,
    pub received_us: u64,
    pub weight: u64,
    pub subject: Arc<Subject>,
}

/// What a connection keeps for its samples.
#[derive(Default)]
pub(crate) struct ConnSamples {
    /// Oldest first.
    pub unanswered: VecDeque<OpenSample>,
    /// With the count of the identities that they were made from.
    names: Option<(usize, Arc<[String]>)>,
}

#[derive(Default)]
pub(crate) struct Samples {
    /// Oldest first.
    recent: VecDeque<Sample>,
    /// Each with the length of its reply, which is yet to be flushed.
    answered: Vec<(OpenSample, usize)>,
}

impl ConnSamples {
    pub fn names(&mut self, identities: &Identities, policy: &AclPolicy) -> Arc<[String]> {
        let count = identities.as_slice().len();
        self.names.take_if(|(made_from, _)| *made_from != count);
        self.names.get_or_insert_with(|| (count, shown_names(identities, policy).into())).1.clone()
    }

    /// The reply to a ping has an xid of its own.
    pub fn take_answered(&mut self, xid: i32, opcode: OpCode) -> Option<OpenSample> {
        let is_answered =
            |open: &OpenSample| open.opcode == opcode && (open.xid == xid || opcode == OpCode::Ping);
        let open = self.unanswered.remove(self.unanswered.iter().position(is_answered)?);
        if self.unanswered.is_empty() {
            self.unanswered = VecDeque::new();
        }
        open
    }
}

impl Samples {
    pub fn add(&mut self, sample: Sample) {
        self.forget_old(sample.at);
        if self.recent.len() == SAMPLES_MAX {
            self.recent.pop_front();
        }
        self.recent.push_back(sample);
    }

    pub fn add_answered(&mut self, open: OpenSample, reply_len: usize) {
        if self.answered.len() < SAMPLES_MAX {
            self.answered.push((open, reply_len));
        }
    }

    #[inline]
    pub fn has_answered(&self) -> bool {
        !self.answered.is_empty()
    }

    pub fn on_flushed(&mut self, at: Moment, now_us: u64) {
        while let Some((OpenSample { opcode, received_us, weight, subject, .. }, bytes)) = self.answered.pop()
        {
            let message = Message::Reply { opcode, latency_us: now_us.saturating_sub(received_us) };
            self.add(Sample { at, weight, subject, message, bytes });
        }
    }

    pub fn forget_old(&mut self, now: Moment) {
        while self.recent.pop_front_if(|sample| now - sample.at >= WINDOW).is_some() {}
    }

    pub fn recent(&self) -> Vec<Sample> {
        self.recent.iter().cloned().collect()
    }
}

/// The first few, as `scheme:name`: without the address, and with no password or digest.
pub fn shown_names(identities: &Identities, policy: &AclPolicy) -> Vec<String> {
    let shown = identities.iter().filter(|identity| identity.scheme != "ip").take(NAMES_MAX);
    shown.map(|identity| policy.logged_name(identity).chars().take(NAME_CHARS_MAX).collect()).collect()
}

/// A long path is cut, and ends in `…`.
pub fn shown_path(path: &str) -> String {
    match path.len() > PATH_BYTES_MAX {
        true => format!("{}…", &path[..path.floor_char_boundary(PATH_BYTES_MAX)]),
        false => path.into(),
    }
}

/// The first paths that a request names, each once, as far as it decodes.
pub(crate) fn paths_of(opcode: OpCode, body: &[u8]) -> Vec<String> {
    use OpCode::*;
    let input = &mut Reader::new(body);
    match opcode {
        Multi => {
            let parts = Vec::from_iter(iter::from_fn(|| Write::decode_part(input).ok()?).take(PATHS_MAX));
            first_paths(parts.iter().filter_map(written_path))
        }
        MultiRead => {
            let parts = Read::decode_parts(input, PATHS_MAX).unwrap_or_default();
            first_paths(parts.iter().filter_map(|(_, part)| read_path(part)))
        }
        SetWatches | SetWatches2 => first_restored_paths(opcode, body),
        Create | Create2 | CreateContainer | CreateTtl | Delete | SetData | SetAcl | Sync | Exists
        | GetData | GetChildren | GetChildren2 | GetAcl | GetAllChildrenNumber | GetEphemerals | AddWatch
        | CheckWatches | RemoveWatches => first_paths(input.text()),
        Ping | WhoAmI | Auth | Sasl | Reconfig | CreateSession | CloseSession | DeleteContainer | Check
        | Error => Vec::new(),
    }
}

fn written_path<'a>(part: &'a Write<'_>) -> Option<&'a str> {
    match part {
        Write::Create(create) => Some(&create.path),
        Write::Delete { path, .. }
        | Write::SetData { path, .. }
        | Write::SetAcl { path, .. }
        | Write::Check { path, .. } => Some(path),
        _ => None,
    }
}

fn read_path<'a>(part: &'a Read<'_>) -> Option<&'a str> {
    match part {
        Read::GetData { path, .. } | Read::GetChildren { path, .. } => Some(path),
        _ => None,
    }
}

fn first_restored_paths(opcode: OpCode, body: &[u8]) -> Vec<String> {
    let lists = SetWatches::decode(opcode, body).map(|set| set.lists).unwrap_or_default();
    first_paths(lists.into_iter().filter_map(|(_, list)| list).flat_map(|list| {
        let mut input = Reader::new(list);
        iter::from_fn(move || input.text().ok())
    }))
}

fn first_paths(paths: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut first = Vec::new();
    let mut bytes = 0;
    for path in paths.into_iter().take(PATHS_MAX) {
        let path = shown_path(path.as_ref());
        if path.starts_with('/') && bytes < PATHS_BYTES_MAX && !first.contains(&path) {
            bytes += path.len();
            first.push(path);
        }
    }
    first
}

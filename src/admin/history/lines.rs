//! The lines of JSON in a stream, as the server writes them and the commands read them.

use std::fmt;
use std::str::FromStr;

use proto::{HistoryId, Zxid};
use serde::{Deserialize, Serialize};

use crate::terminal::text::ZnodeData;

pub const JSON_LINES_TYPE: &str = "application/x-ndjson";

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum StreamLine {
    /// The first line, and one whenever nothing else has been sent for a while.
    Heartbeat(Mark),
    /// In `tail`.
    Txn(ChangingTxn),
    /// In `txns`: the next records of the log, in base64.
    Records {
        records: String,
        #[serde(flatten)]
        mark: Mark,
    },
    /// The last line.
    Error(StreamFault),
}

/// How far a stream has come.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Mark {
    #[serde(with = "zxid_in_hex")]
    pub zxid: Zxid,
    /// The server had committed nothing after `zxid` by this time.
    pub complete_until_ms: Option<i64>,
    pub history: HistoryName,
}

#[derive(Serialize, Deserialize)]
pub struct ChangingTxn {
    #[serde(with = "zxid_in_hex")]
    pub zxid: Zxid,
    pub time: String,
    pub session: String,
    pub op: String,
    pub changes: Vec<ZnodeChange>,
    /// A closed session may have had more ephemerals than are listed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ZnodeChange {
    pub op: String,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<i32>,
    /// Why the server deleted a znode by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acl: Option<Vec<AclEntry>>,
    #[serde(flatten)]
    pub data: Option<ZnodeData>,
}

#[derive(Serialize, Deserialize)]
pub struct AclEntry {
    pub scheme: String,
    pub id: String,
    pub perms: String,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{error}")]
pub struct StreamFault {
    pub reason: FaultReason,
    pub error: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultReason {
    BadRequest,
    HistoryGone,
    OtherHistory,
    /// The zxid is later than any that the server has.
    Ahead,
    NotServing,
    TooManyStreams,
    Unreadable,
}

impl StreamFault {
    pub fn new(reason: FaultReason, error: impl Into<String>) -> Self {
        Self { reason, error: error.into() }
    }
}

/// The parts of a [`HistoryId`] that every member has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct HistoryName {
    restored_epoch: u32,
    nonce: u64,
}

impl HistoryName {
    /// The nonce may be chosen as late as the first txn.
    pub fn may_change(self) -> bool {
        self.nonce == 0
    }

    /// Whether a history that had this name at `zxid` may have the name `later` now.
    pub fn may_become(self, later: Self, zxid: Zxid) -> bool {
        self == later || self.may_change() && !zxid.is_txn() && self.restored_epoch == later.restored_epoch
    }
}

impl From<HistoryId> for HistoryName {
    fn from(id: HistoryId) -> Self {
        Self { restored_epoch: id.restored_epoch.0, nonce: id.nonce }
    }
}

impl fmt::Display for HistoryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.nonce, self.restored_epoch)
    }
}

impl FromStr for HistoryName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(nonce, epoch): (&str, &str)| {
            Some(Self { nonce: u64::from_str_radix(nonce, 16).ok()?, restored_epoch: epoch.parse().ok()? })
        };
        text.split_once('-')
            .and_then(parse)
            .ok_or("expected a heartbeat's history, such as 3f2a9c0d11e6b742-0")
    }
}

impl From<HistoryName> for String {
    fn from(name: HistoryName) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for HistoryName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// For `#[serde(with)]`.
pub mod zxid_in_hex {
    use serde::{Deserialize, Deserializer};

    use crate::terminal::text;
    pub use crate::terminal::text::shown as serialize;

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<proto::Zxid, D::Error> {
        text::parse_zxid(&String::deserialize(input)?).map_err(serde::de::Error::custom)
    }
}

impl StreamLine {
    pub fn write_to(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("a line has only text and numbers");
        out.push(b'\n');
    }
}

//! The JSON form of each line.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use proto::{Acl, Identity, Perms, Zxid};
use serde::{Deserialize, Serialize};
use state::tree::{TTL_MAX_MS, path};

use super::znode::{Znode, ZnodeKind};
use crate::host::clock;
use crate::terminal::text;

pub(super) const FORMAT: &str = "ringkeeper-export";
pub(super) const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportHeader {
    pub format: String,
    pub version: u32,
    pub root: String,
    /// When the file was made.
    pub time: String,
    /// The state that the file shows. `None` if the znodes were read one after another.
    pub zxid: Option<String>,
    /// What a user of the file should know.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl ExportHeader {
    pub fn new(root: &str, zxid: Option<Zxid>) -> Self {
        Self {
            format: FORMAT.into(),
            version: VERSION,
            root: root.into(),
            time: text::time(clock::wall_ms()),
            zxid: zxid.map(|zxid| zxid.to_string()),
            notes: Vec::new(),
        }
    }
}

/// Shows that the file is whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExportTrailer {
    pub znodes: u64,
    #[serde(default)]
    pub ephemerals_left_out: u64,
    /// These are missing, with all that is below them.
    #[serde(default)]
    pub unreadable: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct EndLine<'a> {
    pub end: &'a ExportTrailer,
}

/// A znode, or else the trailer.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct BodyLine<'a> {
    path: Cow<'a, str>,
    /// Null data has neither this nor `data_base64`.
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
    acl: Vec<AclEntry<'a>>,
    #[serde(skip_serializing_if = "is_default")]
    container: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_ms: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    next_sequence: i32,
    #[serde(skip_serializing)]
    pub end: Option<ExportTrailer>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct AclEntry<'a> {
    scheme: Cow<'a, str>,
    id: Cow<'a, str>,
    perms: PermsField,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum PermsField {
    Letters(String),
    /// Servers keep bits that have no letter.
    Bits(i32),
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl<'a> BodyLine<'a> {
    pub fn of(znode: &'a Znode) -> Self {
        let is_printable = |text: &&str| !text.contains(|c: char| c.is_control() && !"\t\r\n".contains(c));
        let bytes = znode.data.as_deref();
        let data = bytes.and_then(|bytes| str::from_utf8(bytes).ok()).filter(is_printable);
        Self {
            path: znode.path.as_str().into(),
            data: data.map(Cow::from),
            data_base64: bytes.filter(|_| data.is_none()).map(|bytes| BASE64_STANDARD.encode(bytes)),
            acl: znode.acl.iter().map(AclEntry::of).collect(),
            container: znode.kind == ZnodeKind::Container,
            ttl_ms: if let ZnodeKind::Ttl { ttl_ms } = znode.kind { Some(ttl_ms) } else { None },
            next_sequence: znode.next_sequence,
            end: None,
        }
    }

    pub fn into_znode(self) -> Result<Znode> {
        ensure!(path::is_valid(&self.path), "{:?} is not a znode's path", self.path);
        let data = match (self.data, self.data_base64) {
            (Some(_), Some(_)) => bail!("it has both data and data_base64"),
            (None, Some(text)) => Some(BASE64_STANDARD.decode(text).context("data_base64 is not base64")?),
            (text, None) => text.map(|text| text.into_owned().into_bytes()),
        };
        let kind = match (self.container, self.ttl_ms) {
            (false, None) => ZnodeKind::Persistent,
            (true, None) => ZnodeKind::Container,
            (false, Some(ttl_ms @ 1..=TTL_MAX_MS)) => ZnodeKind::Ttl { ttl_ms },
            _ => bail!("ttl_ms must be from 1 to {TTL_MAX_MS}, and a container has none"),
        };
        ensure!(!self.acl.is_empty(), "it has no acl");
        ensure!(self.next_sequence >= 0, "next_sequence is negative");
        let acl: Vec<Acl> = self.acl.into_iter().map(AclEntry::into_acl).collect::<Result<_>>()?;
        let acl = if acl == Acl::OPEN { Acl::OPEN.into() } else { acl.into() };
        Ok(Znode { path: self.path.into_owned(), data, acl, kind, next_sequence: self.next_sequence })
    }
}

impl<'a> AclEntry<'a> {
    fn of(Acl { perms, who }: &'a Acl) -> Self {
        let perms = match perms.0 & !Perms::ALL.0 {
            0 => PermsField::Letters(text::perms(*perms)),
            _ => PermsField::Bits(perms.0),
        };
        Self { scheme: Cow::Borrowed(&who.scheme), id: Cow::Borrowed(&who.id), perms }
    }

    fn into_acl(self) -> Result<Acl> {
        ensure!(self.scheme != "auth", "the scheme `auth` names nobody in a file; name the identity");
        let add = |bits, letter| {
            let known = text::PERM_LETTERS.iter().find(|(known, _)| *known == letter);
            known.map(|(_, bit)| bits | bit.0).context("perms takes the letters of cdrwa")
        };
        let bits = match self.perms {
            PermsField::Letters(letters) => letters.chars().try_fold(0, add)?,
            PermsField::Bits(bits) => bits,
        };
        Ok(Acl { perms: Perms(bits), who: Identity::new(self.scheme.into_owned(), self.id.into_owned()) })
    }
}

//! What the operator has ordered about clients. Each rule is a child of [`RULES`], with JSON as its data, so
//! rules reach every member, and outlast restarts, as any znode does.

mod subject;

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use state::rules::RULES;
use state::tree::{Node, TreeData};
pub use subject::{KickTarget, Network, Subject};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Limit(Limit),
    Ban(Ban),
    Kick(Kick),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub subject: Subject,
    pub requests_per_second: Option<NonZeroU64>,
    pub bytes_per_second: Option<NonZeroU64>,
    pub watches: Option<usize>,
    pub ephemerals: Option<usize>,
}

/// Keeps an address out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ban {
    pub address: Network,
    /// Since 1970.
    pub until_ms: i64,
}

/// Each member carries it out once, and reports in a child of the rule's znode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kick {
    pub target: KickTarget,
    pub ends_sessions: bool,
}

impl Limit {
    /// With no figure yet.
    pub fn new(subject: Subject) -> Self {
        Self { subject, requests_per_second: None, bytes_per_second: None, watches: None, ephemerals: None }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::new(self.subject.clone())
    }
}

impl Rule {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a rule is plain data")
    }

    pub fn decode(data: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(data)
    }

    /// Every rule's znode, in no particular order.
    pub fn all_in(tree: &TreeData) -> impl Iterator<Item = (Node<'_>, serde_json::Result<Self>)> {
        tree.children(RULES).map(|node| (node, Self::decode(node.data().unwrap_or_default())))
    }
}

//! Quotas. Clients set the limits, and the server keeps the usage, in nodes under `/zookeeper/quota`.

use std::collections::BTreeMap;
use std::fmt;

use ahash::HashSet;

use super::path;

pub const LIMITS: &str = "zookeeper_limits";
pub const USAGE: &str = "zookeeper_stats";

/// The data of a limits or usage node, such as `count=5,bytes=-1`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuotaStats(BTreeMap<String, i64>);

impl QuotaStats {
    pub const COUNT: &str = "count";
    pub const BYTES: &str = "bytes";
    pub const HARD_COUNT: &str = "countHardLimit";
    pub const HARD_BYTES: &str = "byteHardLimit";

    /// Any client may write these nodes, so what does not parse counts as absent.
    pub fn parse(data: Option<&[u8]>) -> Self {
        let text = String::from_utf8_lossy(data.unwrap_or_default());
        let pairs = text.split([',', ';']).filter_map(|pair| {
            let mut pieces = pair.split('=');
            Some((pieces.next()?.to_owned(), pieces.next()?.parse().ok()?))
        });
        Self(pairs.collect())
    }

    pub fn has_hard_limit(&self) -> bool {
        self.get(Self::HARD_COUNT) >= 0 || self.get(Self::HARD_BYTES) >= 0
    }

    /// -1 if absent.
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(-1)
    }

    pub fn set(&mut self, name: &str, value: i64) {
        self.0.insert(name.to_owned(), value);
    }
}

impl fmt::Display for QuotaStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "count={},bytes={}", self.get(Self::COUNT), self.get(Self::BYTES))?;
        let others = self.0.iter().filter(|(name, _)| ![Self::COUNT, Self::BYTES].contains(&name.as_str()));
        for (index, (name, value)) in others.enumerate() {
            // The stray `=` keeps the first two figures readable for clients before 3.7.
            write!(f, "{};{name}={value}", if index == 0 { "=" } else { "" })?;
        }
        Ok(())
    }
}

/// A limit that a write would exceed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaViolation<'a> {
    pub quota_path: &'a str,
    pub stat: &'static str,
    pub limit: i64,
    pub is_hard: bool,
}

/// The paths that have a limits node.
#[derive(Default)]
pub(super) struct QuotaPaths {
    paths: HashSet<Box<str>>,
    /// Spares a very deep path from having each of its prefixes looked up.
    longest: usize,
}

impl QuotaPaths {
    pub fn add(&mut self, path: &str) {
        self.longest = self.longest.max(path.len());
        self.paths.insert(path.into());
    }

    pub fn remove(&mut self, path: &str) {
        self.paths.remove(path);
    }

    #[inline]
    pub fn deepest_covering<'a>(&self, path: &'a str) -> Option<&'a str> {
        if self.paths.is_empty() {
            return None;
        }
        std::iter::successors(Some(path), |path| path::split(path).map(|(parent, _)| parent))
            .find(|prefix| (1..=self.longest).contains(&prefix.len()) && self.paths.contains(*prefix))
    }
}

/// For `/zookeeper/quota/a/name`, gives `/a` and `name`.
pub(crate) fn split_quota_node(path: &str) -> Option<(&str, &str)> {
    path::split(path.strip_prefix(path::QUOTA).filter(|rest| rest.starts_with('/'))?)
}

pub fn limits_path(quota_path: &str) -> String {
    format!("{}{quota_path}/{LIMITS}", path::QUOTA)
}

pub fn usage_path(quota_path: &str) -> String {
    format!("{}{quota_path}/{USAGE}", path::QUOTA)
}

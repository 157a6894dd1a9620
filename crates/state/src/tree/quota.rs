//! Quotas. Clients set the limits, and the server keeps the usage, in nodes under `/zookeeper/quota`.

use std::collections::BTreeMap;
use std::fmt;

use ahash::HashSet;
use proto::OpCode;

use super::{Tree, path};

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
    fn add(&mut self, path: &str) {
        self.longest = self.longest.max(path.len());
        self.paths.insert(path.into());
    }

    #[inline]
    fn deepest_covering<'a>(&self, path: &'a str) -> Option<&'a str> {
        if self.paths.is_empty() {
            return None;
        }
        std::iter::successors(Some(path), |path| path::split(path).map(|(parent, _)| parent))
            .find(|prefix| (1..=self.longest).contains(&prefix.len()) && self.paths.contains(*prefix))
    }
}

/// For `/zookeeper/quota/a/name`, gives `/a` and `name`.
fn split_quota_node(path: &str) -> Option<(&str, &str)> {
    path::split(path.strip_prefix(path::QUOTA).filter(|rest| rest.starts_with('/'))?)
}

pub fn limits_path(quota_path: &str) -> String {
    format!("{}{quota_path}/{LIMITS}", path::QUOTA)
}

pub fn usage_path(quota_path: &str) -> String {
    format!("{}{quota_path}/{USAGE}", path::QUOTA)
}

impl Tree {
    /// The limit, a hard one if any, that growing `path` by this much would exceed.
    pub fn quota_violation<'a>(&self, path: &'a str, count: i64, bytes: i64) -> Option<QuotaViolation<'a>> {
        let quota_path = self.quotas.deepest_covering(path)?;
        let limits = QuotaStats::parse(self.get(&limits_path(quota_path))?.data());
        let usage = QuotaStats::parse(self.get(&usage_path(quota_path))?.data());
        let changes = [
            (QuotaStats::COUNT, QuotaStats::HARD_COUNT, count),
            (QuotaStats::BYTES, QuotaStats::HARD_BYTES, bytes),
        ];
        let violations = changes.into_iter().filter_map(|(stat, hard, change)| {
            let is_hard = limits.get(hard) > -1;
            let limit = limits.get(if is_hard { hard } else { stat });
            (change != 0 && limit > -1 && usage.get(stat).saturating_add(change) > limit)
                .then_some(QuotaViolation { quota_path, stat, limit, is_hard })
        });
        violations.min_by_key(|violation| !violation.is_hard)
    }

    #[inline]
    pub(super) fn charge_quota(&mut self, path: &str, count: i64, bytes: i64) {
        let Some(quota_path) = self.quotas.deepest_covering(path) else { return };
        let usage_path = usage_path(quota_path);
        let Some(node) = self.get(&usage_path) else { return };
        let mut usage = QuotaStats::parse(node.data());
        for (stat, change) in [(QuotaStats::COUNT, count), (QuotaStats::BYTES, bytes)] {
            usage.set(stat, usage.get(stat).wrapping_add(change));
        }
        self.store_usage(&usage_path, &usage);
    }

    pub(super) fn on_quota_node_created(&mut self, path: &str) {
        match split_quota_node(path) {
            Some((quota_path, LIMITS)) => self.quotas.add(quota_path),
            Some((quota_path, USAGE)) => self.recount(quota_path),
            _ => {}
        }
    }

    /// Whether this request may set a quota on so many znodes that counting them delays heartbeats.
    #[inline]
    pub fn may_start_long_quota_count(&self, opcode: i32, body: &[u8]) -> bool {
        const QUICK_COUNT: usize = if cfg!(test) { 100 } else { 100_000 };
        self.node_count() > QUICK_COUNT
            && opcode != OpCode::SetData as i32
            && memchr::memmem::find(body, USAGE.as_bytes()).is_some()
    }

    pub(super) fn on_quota_node_deleted(&mut self, path: &str) {
        if let Some((quota_path, LIMITS)) = split_quota_node(path) {
            self.quotas.paths.remove(quota_path);
        }
    }

    pub(super) fn recount_quotas(&mut self) {
        let limits = self
            .subtree(path::QUOTA)
            .filter_map(|node| split_quota_node(node.path()).filter(|found| found.1 == LIMITS));
        let quota_paths: Vec<String> = limits.map(|(quota_path, _)| quota_path.to_owned()).collect();
        self.quotas = QuotaPaths::default();
        for quota_path in quota_paths {
            self.quotas.add(&quota_path);
            self.recount(&quota_path);
        }
    }

    fn recount(&mut self, quota_path: &str) {
        let (count, bytes) = self
            .subtree(quota_path)
            .fold((0, 0), |(count, bytes), node| (count + 1, bytes + node.data_len()));
        let mut usage = QuotaStats::default();
        usage.set(QuotaStats::COUNT, count);
        usage.set(QuotaStats::BYTES, bytes as i64);
        self.store_usage(&usage_path(quota_path), &usage);
    }

    /// In place: no version, zxid or event.
    fn store_usage(&mut self, usage_path: &str, usage: &QuotaStats) {
        self.replace_data(usage_path, Some(usage.to_string().as_bytes()), |_| ());
    }
}

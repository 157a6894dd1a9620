//! Keeps each quota's usage node up to date, and checks writes against the limits.

use proto::OpCode;

use super::quota::{
    LIMITS, QuotaPaths, QuotaStats, QuotaViolation, USAGE, limits_path, split_quota_node, usage_path,
};
use super::{Tree, path};

impl Tree {
    /// The limit, a hard one if any, that growing `path` by this much would exceed.
    pub(crate) fn quota_violation<'a>(
        &self,
        path: &'a str,
        count: i64,
        bytes: i64,
    ) -> Option<QuotaViolation<'a>> {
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

    /// Whether this request may set a quota on more than `quick_count` znodes, whose counting delays heartbeats.
    #[inline]
    pub fn may_start_long_quota_count(&self, opcode: i32, body: &[u8], quick_count: usize) -> bool {
        self.node_count() > quick_count
            && opcode != OpCode::SetData as i32
            && memchr::memmem::find(body, USAGE.as_bytes()).is_some()
    }

    pub(super) fn on_quota_node_deleted(&mut self, path: &str) {
        if let Some((quota_path, LIMITS)) = split_quota_node(path) {
            self.quotas.remove(quota_path);
        }
    }

    pub(super) fn recount_quotas(&mut self) {
        let limits = self
            .subtree(path::QUOTA)
            .filter_map(|node| split_quota_node(node.path()).filter(|&(_, name)| name == LIMITS));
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
        self.replace_data(usage_path, Some(usage.to_string().as_bytes()), |_, _| ());
    }
}

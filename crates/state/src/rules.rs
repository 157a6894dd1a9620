//! Where the operator's limits, bans and kicks are kept. Only the super user has access.

/// It exists only while there are rules.
pub const RULES: &str = "/zookeeper/ringkeeper";

#[inline]
pub fn is_in_rules(path: &str) -> bool {
    path.strip_prefix(RULES).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

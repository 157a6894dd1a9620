//! The budgets of buffers and queues, which follow the memory that the process may use.

use zab::LogBudget;

use crate::config::Config;

const MIB: u64 = 1 << 20;
/// As much as a leader may have proposed and not committed.
const UNCOMMITTED_BYTES: u64 = 32 * MIB;

/// Only the clients' budget goes on growing above 1 GiB of memory.
#[derive(Clone, Copy)]
pub struct Budgets {
    pub memory: u64,
}

impl Budgets {
    /// Sets the budgets that are part of the configuration.
    pub fn apply(self, config: &mut Config) {
        let clients = &mut config.clients;
        clients.buffer_budget = config.client_buffer_bytes.unwrap_or(self.client_buffer_bytes());
        clients.outstanding_bytes_limit = self.share(32, 4, 32) as usize;
        config.storage.recent_bytes = self.share(16, 4, 64) as usize;
    }

    pub fn audit_queue_bytes(self) -> usize {
        self.share(16, 4, 64) as usize
    }

    pub fn recent_log(self, txn_limit: usize) -> LogBudget {
        let most = LogBudget::default();
        // A follower that keeps up can be this far behind, and must not be given up.
        let healthy_lag = UNCOMMITTED_BYTES + 4 * txn_limit as u64;
        LogBudget {
            diff_bytes: (self.memory / 32).clamp(4 * MIB, most.diff_bytes),
            lag_bytes: (self.memory / 4).max(healthy_lag).min(most.lag_bytes),
        }
    }

    fn client_buffer_bytes(self) -> usize {
        self.share(8, 16, 1024) as usize
    }

    fn share(self, divisor: u64, least_mib: u64, most_mib: u64) -> u64 {
        (self.memory / divisor).clamp(least_mib * MIB, most_mib * MIB)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_mib(memory: u64) -> Budgets {
        Budgets { memory: memory * MIB }
    }

    #[test]
    fn clients_get_an_eighth_of_the_memory_within_bounds() {
        let budgets = [64, 256, 4096, 65_536].map(|memory| with_mib(memory).client_buffer_bytes() >> 20);
        assert_eq!(budgets, [16, 32, 512, 1024]);
    }

    #[test]
    fn the_recent_log_shrinks_with_the_memory_but_holds_the_longest_txns() {
        assert_eq!(with_mib(1024).recent_log(2 << 20), LogBudget::default());
        assert_eq!(with_mib(256).recent_log(2 << 20), LogBudget { diff_bytes: 8 * MIB, lag_bytes: 64 * MIB });
        assert_eq!(with_mib(256).recent_log(20 << 20).lag_bytes, 112 * MIB);
    }
}

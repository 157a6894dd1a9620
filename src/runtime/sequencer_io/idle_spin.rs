//! Looking for more work before the sequencer sleeps.

use std::time::{Duration, Instant};

use zab::storage_commands::Command;

use crate::runtime::spin::RunSpin;

pub(super) struct IdleSpin {
    /// It always looks for this long.
    spin: Duration,
    commit_spin: RunSpin,
}

impl IdleSpin {
    pub fn new(spin: Duration, commit_spin: Duration) -> Self {
        Self { spin, commit_spin: RunSpin::new(commit_spin) }
    }

    pub fn on_storing(&mut self, commands: &[Command], now: Instant) {
        let appends = commands.iter().filter(|command| matches!(command, Command::Append { .. }));
        self.commit_spin.on_requests(appends.count(), now);
    }

    pub fn is_wanted(&self) -> bool {
        !self.spin.is_zero() || self.commit_spin.is_active()
    }

    /// Whether work came in time.
    pub fn finds_work(&mut self, mut has_work: impl FnMut() -> bool) -> bool {
        let until = Instant::now() + self.spin;
        while Instant::now() < until || self.commit_spin.should_spin() {
            if has_work() {
                return true;
            }
            std::hint::spin_loop();
        }
        false
    }
}

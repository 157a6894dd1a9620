//! Looking for more work before the sequencer sleeps.

use std::time::{Duration, Instant};

use zab::storage_commands::Command;

use crate::runtime::spin::Vigil;

pub(super) struct Lookout {
    /// It always looks for this long.
    spin: Duration,
    vigil: Vigil,
}

impl Lookout {
    pub fn new(spin: Duration, vigil: Duration) -> Self {
        Self { spin, vigil: Vigil::new(vigil) }
    }

    pub fn on_storing(&mut self, commands: &[Command], now: Instant) {
        let appends = commands.iter().filter(|command| matches!(command, Command::Append { .. }));
        self.vigil.on_writes(appends.count(), now);
    }

    pub fn is_wanted(&self) -> bool {
        !self.spin.is_zero() || self.vigil.is_kept()
    }

    /// Whether work came in time.
    pub fn finds(&mut self, mut has_work: impl FnMut() -> bool) -> bool {
        let until = Instant::now() + self.spin;
        while Instant::now() < until || self.vigil.goes_on() {
            if has_work() {
                return true;
            }
            std::hint::spin_loop();
        }
        false
    }
}

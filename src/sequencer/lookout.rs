//! Looking for more work before the sequencer sleeps.

use std::time::{Duration, Instant};

use crate::replica::messages::{Batch, Item};
use crate::vigil::{FEW_WRITES, Vigil};

pub(super) struct Lookout {
    /// It always looks for this long.
    spin: Duration,
    vigil: Vigil,
}

impl Lookout {
    pub fn new(spin: Duration, vigil: Duration) -> Self {
        Self { spin, vigil: Vigil::new(vigil) }
    }

    pub fn on_publishing(&mut self, batch: &Batch) {
        let replies = batch.items.iter().filter(|item| matches!(item, Item::Reply { .. }));
        self.vigil.begin(replies.take(FEW_WRITES + 1).count());
    }

    pub fn is_wanted(&self) -> bool {
        !self.spin.is_zero() || self.vigil.is_kept()
    }

    /// Whether work came in time.
    pub fn finds(&mut self, mut has_work: impl FnMut() -> bool) -> bool {
        let until = Instant::now() + self.spin;
        while Instant::now() < until || self.vigil.goes_on(0) {
            if has_work() {
                return true;
            }
            std::hint::spin_loop();
        }
        false
    }
}

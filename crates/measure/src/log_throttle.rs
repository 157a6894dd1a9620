//! Keeps a repeated warning from flooding the log.

use proto::time::{Millis, Moment};

/// Allows so many lines in a window, which begins with its first line.
pub struct LogThrottle {
    lines_max: u32,
    window: Millis,
    window_ends_at: Moment,
    lines: u32,
}

impl LogThrottle {
    pub const fn new(lines_max: u32, window: Millis) -> Self {
        Self { lines_max, window, window_ends_at: Moment::ZERO, lines: 0 }
    }

    /// Counts a line, and says whether to write it.
    pub fn allows(&mut self, now: Moment) -> bool {
        if now >= self.window_ends_at {
            self.window_ends_at = now + self.window;
            self.lines = 0;
        }
        self.lines = self.lines.saturating_add(1);
        self.lines <= self.lines_max
    }

    /// How many lines were left out of a window that is over. Each is counted once.
    pub fn take_left_out(&mut self, now: Moment) -> u32 {
        if now < self.window_ends_at {
            return 0;
        }
        std::mem::take(&mut self.lines).saturating_sub(self.lines_max)
    }
}

/// One line in ten seconds.
impl Default for LogThrottle {
    fn default() -> Self {
        Self::new(1, Millis(10_000))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_window_has_its_own_allowance_and_count_of_lines_left_out() {
        let mut throttle = LogThrottle::new(2, Millis(1000));
        assert_eq!([5, 6, 7, 1004].map(|at| throttle.allows(Moment(at))), [true, true, false, false]);
        assert_eq!([1004, 1005, 1005].map(|at| throttle.take_left_out(Moment(at))), [0, 2, 0]);
        assert_eq!([1005; 3].map(|at| throttle.allows(Moment(at))), [true, true, false]);
    }
}

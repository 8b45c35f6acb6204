//! A timeout that excludes time during which the process is suspended.

use std::time::{Duration, Instant};

/// Maximum duration of one wait. A wait that overruns by more than `OVERRUN_TOLERANCE` indicates a suspension.
const MAX_WAIT_INTERVAL: Duration = Duration::from_secs(1);
const OVERRUN_TOLERANCE: Duration = Duration::from_millis(500);

/// The remaining time of a timeout. Call `compute_next_deadline` before each wait.
pub struct Countdown {
    remaining: Duration,
    last_checked: Instant,
}

impl Countdown {
    pub fn new(timeout: Duration) -> Countdown {
        Countdown { remaining: timeout, last_checked: Instant::now() }
    }

    /// Excludes the time since the last wait, for example the duration of a user prompt.
    pub fn resume_countdown(&mut self) {
        self.last_checked = Instant::now();
    }

    /// Returns the deadline for the next wait, or `None` if the timeout has expired.
    pub fn compute_next_deadline(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let elapsed = now - self.last_checked;
        self.last_checked = now;
        if elapsed <= self.remaining.min(MAX_WAIT_INTERVAL) + OVERRUN_TOLERANCE {
            self.remaining = self.remaining.saturating_sub(elapsed);
        }
        if self.remaining.is_zero() { None } else { Some(now + self.remaining.min(MAX_WAIT_INTERVAL)) }
    }
}

//! Telling a silent peer from a busy node.

use crate::{Duration, Instant};

/// A timeout that counts only the time in which the node was listening. The answer to a node that has stalled may be
/// in its socket already, or its request may not have left.
#[derive(Clone, Copy, Debug)]
pub struct Watchdog {
    deadline: Instant,
    looked_at: Instant,
    /// How often it wants to look. A gap of twice that is a stall.
    interval: Duration,
}

impl Watchdog {
    /// One that expires after `timeout`.
    pub fn new(now: Instant, timeout: Duration) -> Self {
        let interval = Duration::from_micros(timeout.as_micros().div_ceil(8));
        Self { deadline: now + timeout, looked_at: now, interval }
    }

    /// When to [look](Self::has_expired) next.
    pub fn due(&self) -> Instant {
        self.deadline.min(self.looked_at + self.interval)
    }

    /// Call this only from a timer, so that the node has had a chance to read its sockets since the last time.
    pub fn has_expired(&mut self, now: Instant) -> bool {
        let gap = now - self.looked_at;
        if gap > self.interval + self.interval {
            self.deadline = self.deadline + (gap - self.interval);
        }
        self.looked_at = now;
        now >= self.deadline
    }
}

//! Conversions to and from embassy-time's `Duration`. They saturate, where embassy's own would overflow.

use embassy_time::TICK_HZ;

use crate::Duration;
use crate::math::{scale_ceil, scale_floor};

const MICROS_PER_SECOND: u64 = 1_000_000;

impl From<Duration> for embassy_time::Duration {
    /// Rounds up to a tick, so that a wait is never too short.
    fn from(span: Duration) -> Self {
        Self::from_ticks(scale_ceil(span.as_micros(), TICK_HZ, MICROS_PER_SECOND))
    }
}

impl From<embassy_time::Duration> for Duration {
    /// Drops any part of a microsecond.
    fn from(span: embassy_time::Duration) -> Self {
        Self::from_micros(scale_floor(span.as_ticks(), MICROS_PER_SECOND, TICK_HZ))
    }
}

//! What the work is told.

use crate::Duration;

/// What a shared guard's `run` tells the work about one attempt.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Attempt {
    pub(super) number: u32,
    pub(super) time_left: Duration,
    pub(super) should_recover: bool,
}

impl Attempt {
    /// Which attempt this is, from 1.
    pub const fn number(&self) -> u32 {
        self.number
    }

    /// How long it may take, or [`Duration::MAX`]. Blocking work cannot be cut short from outside, so pass
    /// this on as the timeout of its socket or bus.
    pub const fn time_left(&self) -> Duration {
        self.time_left
    }

    /// Whether it is a retry or a probe, and so a good moment to reconnect, or to set a device up again.
    pub const fn should_recover(&self) -> bool {
        self.should_recover
    }
}

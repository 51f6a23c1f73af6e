//! The timeout.

use crate::error::{or_panic, require};
use crate::policy::Terms;
use crate::{Call, ConfigError, Duration, Instant, Policy, Refusal, Setting, Tuning, Verdict};

/// Gives each call a deadline, counted from its start. A call that is cut short there has failed.
///
/// The core runs no timer: it names the deadline, and whoever makes the call keeps it.
/// A blocking call cannot be cut short, so one that succeeds late is a success, and perhaps a slow one.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Timeout(Duration);

impl Timeout {
    /// Each call may take this long.
    ///
    /// # Panics
    /// If that is zero or over 3,000 days.
    pub const fn new(timeout: Duration) -> Self {
        or_panic!(Self::try_new(timeout))
    }

    /// The same, with an error for a time that is out of range.
    pub const fn try_new(timeout: Duration) -> Result<Self, ConfigError> {
        require!(timeout.is_setting(), "timeout", "timeout must be from 1us to 3000d");
        Ok(Self(timeout))
    }
}

impl Policy for Timeout {
    type Claim = ();

    const FOLLOWS_CALLS: bool = false;
    const ONLY_REFUSES: bool = true;

    #[inline]
    fn check(&mut self, _: Instant, _: &Call<'_>) -> Verdict {
        Ok(Duration::ZERO)
    }

    #[inline]
    fn commit(&mut self, _: Instant, _: &Call<'_>, _: Duration) -> Result<(), Refusal> {
        Ok(())
    }

    #[inline]
    fn terms(&self, (): &()) -> Terms {
        Terms { timeout: self.0, ..Terms::NONE }
    }

    fn tune(&mut self, _: Instant, tuning: Tuning) -> Result<(), ConfigError> {
        let Tuning { policy: 0, setting: Setting::Timeout(timeout) } = tuning else {
            return Err(Tuning::MISPLACED);
        };
        *self = Self::try_new(timeout)?;
        Ok(())
    }
}

crate::snapshot::no_state!(Timeout);

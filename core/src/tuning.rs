//! One setting changed while a guard runs, by someone who may get it wrong.

use crate::{ConfigError, Duration, Rate};

/// A setting that can be changed with [`Policy::tune`](crate::Policy::tune).
// Messages store these by position, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Setting {
    /// A limiter's rate. A token bucket keeps its burst.
    Rate(Rate),
    /// A token bucket's rate and burst.
    RateAndBurst(Rate, u32),
    /// A bulkhead's size.
    MaxConcurrent(u32),
    /// The length of a [`Timeout`](crate::Timeout).
    Timeout(Duration),
    /// How long a breaker stays open.
    OpenFor(Duration),
    /// The rate of the named key at this position in an [`Overrides`](crate::Overrides).
    OverrideRate(u8, Rate),
    /// That key's rate and burst.
    OverrideRateAndBurst(u8, Rate, u32),
}

/// A new setting for one policy of a guard.
///
/// ```
/// use weir_core::{Bulkhead, Instant, Policy, Rate, Setting, TokenBucket, Tuning};
///
/// let mut guard = (Bulkhead::new(1), TokenBucket::new(Rate::per_second(10), 5));
/// let slower = Setting::Rate(Rate::per_second(2));
/// assert!(guard.tune(Instant::ZERO, Tuning::new(1, slower)).is_ok());
/// assert!(guard.tune(Instant::ZERO, Tuning::new(0, slower)).is_err());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Tuning {
    pub(crate) policy: u8,
    pub(crate) setting: Setting,
}

impl Tuning {
    pub(crate) const MISPLACED: ConfigError =
        ConfigError::new("policy", "the guard has no policy in that position with that setting");

    /// Gives `setting` to the policy at this position in the guard's tuple, or at 0 to a policy that is alone.
    pub const fn new(policy: u8, setting: Setting) -> Self {
        Self { policy, setting }
    }

    /// The policy's position.
    pub const fn policy(&self) -> usize {
        self.policy as usize
    }

    /// The setting.
    pub const fn setting(&self) -> Setting {
        self.setting
    }
}

//! The settings of a limit that holds across machines. The `fleet` module, which needs a heap, enforces them.

use crate::ConfigError;
use crate::error::require;
use crate::limiter::rule::{LimitRule, Method};

/// What calls do while the store is slow or down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenDown {
    /// Each node allows its share: the rule divided by the last known number of nodes.
    #[default]
    Local,
    /// They all pass.
    Admit,
    /// They are all refused.
    Refuse,
}

impl LimitRule {
    /// This rule, if Redis's script can count it exactly. Lua's numbers are doubles, and debt can double the level.
    pub const fn for_cluster(self) -> Result<Self, ConfigError> {
        let is_bucket = matches!(self.method(), Method::TokenBucket);
        require!(
            is_bucket || self.has_grid(),
            "cluster",
            "only a token_bucket, a fixed_window or a sliding_window can be shared by a cluster"
        );
        require!(
            !is_bucket || self.extent <= 1 << 51,
            "cluster",
            "this burst is too large for Redis to count exactly at this rate; lower it, or use a rounder rate"
        );
        require!(
            self.period.saturating_mul(self.size as u64) <= 1 << 52,
            "cluster",
            "Redis cannot count exactly with this many buckets in so long a period; use fewer"
        );
        Ok(self)
    }
}

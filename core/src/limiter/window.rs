//! Arithmetic for the limiters that count what was spent. A charge's mark is the time it was made.

use super::meter::{Demand, Meter};
use super::rule::LimitRule;
use crate::grid::{Grid, Position};
use crate::math::clamp_u32;
use crate::{Duration, Instant, Refusal};

impl LimitRule {
    #[inline]
    pub(crate) fn grid(&self) -> Grid {
        Grid { period: self.period, buckets: self.size.into(), offset: self.extent }
    }
}

impl Meter<'_> {
    pub(crate) fn position(&self) -> Position {
        self.rule.grid().locate(self.head.seen)
    }

    pub(crate) fn age_of(&self, mark: u64) -> Duration {
        self.head.seen - Instant::from_micros(mark)
    }

    /// How much of `spent` must expire before the demand fits.
    #[inline]
    pub(crate) fn overdraft(&self, spent: u64, demand: Demand) -> Result<u64, Refusal> {
        let room_for_others = self.rule.limit.wrapping_sub(demand.room_needed(self.rule)?);
        Ok(spent.saturating_sub(room_for_others.into()))
    }

    pub(crate) fn unspent(&self, spent: u64) -> u32 {
        self.rule.limit.saturating_sub(clamp_u32(spent))
    }
}

//! The results that a closed breaker remembers: the last so many, or those of the last so long.

use bytemuck::{Pod, Zeroable};

use super::circuit::Circuit;
use super::rule::BreakerRule;
use crate::Instant;
use crate::grid::Grid;

/// One call's result, as a count window stores it. Zero is an empty place.
#[derive(Clone, Copy)]
pub(super) struct Mark(pub u8);

impl Mark {
    #[inline]
    pub fn new(failed: bool, slow: bool) -> Self {
        Self(1 | u8::from(failed) << 1 | u8::from(slow) << 2)
    }

    #[inline]
    pub fn tally(self) -> Tally {
        let bits = u32::from(self.0);
        Tally { calls: bits & 1, failures: bits >> 1 & 1, slow: bits >> 2 & 1 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Tally {
    pub(super) calls: u32,
    pub(super) failures: u32,
    pub(super) slow: u32,
}

impl Tally {
    pub(super) const EMPTY: Self = Self { calls: 0, failures: 0, slow: 0 };

    #[inline]
    fn combine(self, other: Self, operation: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            calls: operation(self.calls, other.calls),
            failures: operation(self.failures, other.failures),
            slow: operation(self.slow, other.slow),
        }
    }

    #[inline]
    pub(super) fn plus(self, other: Self) -> Self {
        self.combine(other, u32::wrapping_add)
    }

    #[inline]
    fn minus(self, other: Self) -> Self {
        self.combine(other, u32::wrapping_sub)
    }
}

impl BreakerRule {
    pub(super) fn grid(&self) -> Grid {
        Grid { period: self.window.get().as_micros(), buckets: self.size.into(), offset: 0 }
    }
}

/// A kind of window. The head's tally is the sum of what it holds.
pub trait Window {
    fn is_timed(rule: &BreakerRule) -> bool;
}

/// Whichever window the rule names.
#[derive(Debug)]
pub(crate) struct AnyWindow;

impl Window for AnyWindow {
    #[inline]
    fn is_timed(rule: &BreakerRule) -> bool {
        rule.window.is_set()
    }
}

impl Circuit<'_> {
    #[inline(always)]
    pub(super) fn remember<W: Window>(&mut self, mark: Mark) {
        if W::is_timed(self.rule) {
            self.roll_buckets();
            self.add_to_bucket(self.head.cursor.into(), mark.tally());
        } else {
            self.push_mark(mark);
        }
    }

    /// The cursor is the place of the oldest result, which this one replaces.
    #[inline(always)]
    pub(super) fn push_mark(&mut self, mark: Mark) {
        let Some(place) = self.history.get_mut(usize::from(self.head.cursor)) else { return };
        let oldest = core::mem::replace(place, mark.0);
        if oldest != mark.0 {
            self.head.tally = self.head.tally.minus(Mark(oldest).tally()).plus(mark.tally());
        }
        let next = self.head.cursor.wrapping_add(1);
        self.head.cursor = if next < self.rule.size { next } else { 0 };
    }

    #[inline]
    fn bucket(&mut self, place: usize) -> Option<&mut Tally> {
        let bytes = self.history.as_chunks_mut::<{ size_of::<Tally>() }>().0.get_mut(place)?;
        bytemuck::try_from_bytes_mut(bytes).ok()
    }

    /// A window that already holds 2³² results takes no more until some expire.
    #[inline]
    pub(super) fn add_to_bucket(&mut self, place: usize, tally: Tally) {
        let fits = self.head.tally.calls.checked_add(tally.calls).is_some();
        if let Some(bucket) = self.bucket(place).filter(|_| fits) {
            *bucket = bucket.plus(tally);
            self.head.tally = self.head.tally.plus(tally);
        }
    }

    /// The cursor is the current bucket, and the timer is when it ends, so most calls need no division.
    #[inline]
    pub(super) fn roll_buckets(&mut self) {
        if self.head.seen >= self.timer() {
            self.begin_bucket();
        }
    }

    fn begin_bucket(&mut self) {
        let now = self.head.seen;
        let position = self.rule.grid().locate(now);
        let last_counted = Instant::from_micros(self.timer().as_micros().saturating_sub(1));
        for place in position.renewed_within(now - last_counted) {
            let expired = self.bucket(place).map_or(Tally::EMPTY, core::mem::take);
            self.head.tally = self.head.tally.minus(expired);
        }
        self.head.cursor = position.bucket as u16;
        self.set_timer(now + position.until(1));
    }
}

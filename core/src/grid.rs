//! A period cut into aligned buckets, for the windows of limiters and breakers.
//!
//! The buckets need not be a whole number of microseconds wide: bucket `i` of each period begins at
//! `i * period / buckets`, rounded up, so the grid never drifts.

use crate::math::{div_ceil, div_floor, div_rem, saturating_mul};
use crate::{Duration, Instant};

#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub period: u64,
    pub buckets: u32,
    /// How far into a period the clock's zero lies.
    pub offset: u64,
}

/// Where an instant lies on a [`Grid`].
#[derive(Clone, Copy)]
pub(crate) struct Position {
    grid: Grid,
    /// Microseconds into the period.
    phase: u64,
    /// Which of the period's buckets, and so which place in a ring of them.
    pub bucket: usize,
}

impl Grid {
    /// How many microseconds into its period an instant lies.
    #[inline]
    pub fn phase_of(self, at: Instant) -> u64 {
        let phase = div_rem(at.as_micros(), self.period).1.wrapping_add(self.offset);
        phase.checked_sub(self.period).unwrap_or(phase)
    }

    pub fn locate(self, at: Instant) -> Position {
        let phase = self.phase_of(at);
        Position { grid: self, phase, bucket: self.bucket_at(phase) as usize }
    }

    /// Counts on past the last bucket, for a phase beyond one period.
    fn bucket_at(self, phase: u64) -> u64 {
        div_floor(saturating_mul(phase, self.buckets), self.period)
    }

    fn start_of(self, bucket: u64) -> u64 {
        div_ceil(self.period.saturating_mul(bucket), self.buckets.into())
    }
}

impl Position {
    /// The time until the bucket `ahead` places after this one begins.
    pub fn until(self, ahead: usize) -> Duration {
        let bucket = (self.bucket as u64).wrapping_add(ahead as u64);
        Duration::from_micros(self.grid.start_of(bucket).saturating_sub(self.phase))
    }

    /// How many buckets before this one lies the instant `age` ago, if that is still inside the window.
    pub fn buckets_back(self, age: Duration) -> Option<usize> {
        let Grid { period, buckets, .. } = self.grid;
        // One period is added to both sides, so that neither is negative.
        let then = self.phase.wrapping_add(period).checked_sub(age.as_micros())?;
        let back = (self.bucket as u64).wrapping_add(buckets.into()).wrapping_sub(self.grid.bucket_at(then));
        (back < buckets.into()).then_some(back as usize)
    }

    /// The ring place of the bucket `back` before this one.
    pub fn place(self, back: usize) -> usize {
        let wrapped = self.bucket.wrapping_add(self.grid.buckets as usize).wrapping_sub(back);
        self.bucket.checked_sub(back).unwrap_or(wrapped)
    }

    /// How long ago the last instant of the bucket `back` before this one was; zero for this one.
    pub fn age_of(self, back: usize) -> Duration {
        let buckets = self.grid.buckets as usize;
        let until_it_expires = self.until(buckets.wrapping_sub(back).wrapping_add(1));
        Duration::from_micros(self.grid.period.wrapping_add(1)) - until_it_expires
    }

    /// The ring places whose buckets have begun anew in the last `elapsed`.
    pub fn renewed_within(self, elapsed: Duration) -> impl Iterator<Item = usize> {
        let count = self.buckets_back(elapsed).unwrap_or(self.grid.buckets as usize);
        (0..count).map(move |back| self.place(back))
    }
}

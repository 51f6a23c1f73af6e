//! Successes that reach a breaker late and in a batch, from a worker that shares it with others.

use super::BreakerState;
use super::circuit::{Circuit, Pass};
use super::history::Tally;
use crate::Instant;

impl Circuit<'_> {
    /// Whether it is closed, and so far from opening that successes can wait: twice the failures would not do it.
    pub fn is_healthy(&self) -> bool {
        let (rule, tally) = (self.rule, self.head.tally);
        let is_spotless = tally.failures | tally.slow == 0;
        if self.head.state() != BreakerState::Closed || self.head.forced != 0 {
            return false;
        }
        // Order matters in a count window, unless it is full of successes: then one more changes nothing.
        if !rule.window.is_set() {
            return is_spotless && tally.calls == rule.size.into();
        }
        let [failures, slow] = [tally.failures, tally.slow].map(|count| count.saturating_mul(2));
        (self.head.streak == 0 || rule.consecutive_failures == 0)
            && (is_spotless
                || rule.has_enough_calls(tally) && !rule.rates_reached(Tally { failures, slow, ..tally }))
    }

    /// When a closed breaker's present bucket ends. A count window has none.
    pub fn bucket_end(&self) -> Instant {
        if self.rule.window.is_set() { self.timer() } else { Instant::MAX }
    }

    /// Adds successes to the bucket of the instant `at`. They came while the breaker was [healthy](Self::is_healthy).
    pub fn record_late_successes(&mut self, pass: Pass, at: Instant, calls: u32) {
        if pass.epoch() != self.head.epoch || !self.rule.window.is_set() {
            return;
        }
        self.roll_buckets();
        let position = self.rule.grid().locate(self.head.seen);
        if let Some(back) = position.buckets_back(self.head.seen - at) {
            self.add_to_bucket(position.place(back), Tally { calls, ..Tally::EMPTY });
        }
        // Where failures in a row count, those in the cell came after these successes.
        if self.rule.consecutive_failures == 0 {
            self.head.streak = 0;
        }
        if self.rule.trips(self.head.tally, self.head.streak) {
            self.open(self.head.seen);
        }
    }
}

//! A line is written when its request ends. This puts requests back in the order that they arrived.

use std::collections::BTreeMap;

use weir_core::Instant;

use crate::replay::arrival::Arrival;

/// Twice nginx's default timeouts, so that a request that ran into one is still in time.
pub const WINDOW_SECONDS: u64 = 120;
pub const MAX_HELD: usize = 1_000_000;
const SECOND: u64 = 1_000_000;

#[derive(Default)]
pub struct Window {
    /// By the second of their arrival, and then in the log's order.
    seconds: BTreeMap<u64, Vec<Arrival>>,
    held: usize,
}

impl Window {
    pub fn push(&mut self, arrival: Arrival) {
        self.seconds.entry(arrival.at.as_micros() / SECOND).or_default().push(arrival);
        self.held += 1;
    }

    /// Whether the oldest second has waited as long as it may.
    pub fn is_full(&self) -> bool {
        let ends = self.seconds.first_key_value().zip(self.seconds.last_key_value());
        self.held >= MAX_HELD
            || ends.is_some_and(|((oldest, _), (newest, _))| newest - oldest > WINDOW_SECONDS)
    }

    /// The oldest second's arrivals, in order. `spread` spaces them evenly, for a log that has no finer times.
    pub fn pop(&mut self, spread: bool) -> Option<Vec<Arrival>> {
        let (second, mut arrivals) = self.seconds.pop_first()?;
        self.held -= arrivals.len();
        if spread {
            let count = arrivals.len() as u64;
            for (index, arrival) in (0..).zip(&mut arrivals) {
                arrival.at = Instant::from_micros(second * SECOND + index * SECOND / count);
            }
        } else {
            arrivals.sort_by_key(|arrival| arrival.at);
        }
        Some(arrivals)
    }
}

//! The last good value, as a fallback.

use heapless::Vec;

use crate::{Duration, Instant};

/// Remembers the last good value for each of `N` call keys, for up to a maximum age.
///
/// Keys are compared whole, so one caller never gets another's value. For a single value, use `()` as the key.
///
/// ```
/// use weir_core::{Duration, Instant, LastGood};
///
/// let mut prices = LastGood::<&str, u32, 8>::new(Duration::from_secs(60));
/// prices.remember(Instant::ZERO, "tea", 250);
/// assert_eq!(prices.recall(Instant::from_millis(60_000), &"tea"), Some(&250));
/// assert_eq!(prices.recall(Instant::from_millis(60_001), &"tea"), None);
/// ```
#[derive(Clone, Debug)]
pub struct LastGood<K, V, const N: usize> {
    max_age: Duration,
    seen: Instant,
    entries: Vec<(K, V, Instant), N>,
}

impl<K: PartialEq, V, const N: usize> LastGood<K, V, N> {
    /// An empty memory whose values are good for `max_age`.
    pub const fn new(max_age: Duration) -> Self {
        Self { max_age, seen: Instant::ZERO, entries: Vec::new() }
    }

    /// Remembers a value. When there is no room, the oldest is forgotten.
    pub fn remember(&mut self, now: Instant, key: K, value: V) {
        self.seen = self.seen.max(now);
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.0 == key) {
            *entry = (key, value, self.seen);
        } else if let Err(entry) = self.entries.push((key, value, self.seen))
            && let Some(oldest) = self.entries.iter_mut().min_by_key(|entry| entry.2)
        {
            *oldest = entry;
        }
    }

    /// The key's last value, unless it is too old.
    pub fn recall(&mut self, now: Instant, key: &K) -> Option<&V> {
        self.seen = self.seen.max(now);
        let (_, value, stored_at) = self.entries.iter().find(|entry| entry.0 == *key)?;
        (self.seen - *stored_at <= self.max_age).then_some(value)
    }
}

#[cfg(feature = "defmt")]
impl<K, V, const N: usize> defmt::Format for LastGood<K, V, N> {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::write!(out, "LastGood {{ len: {}, max_age: {} }}", self.entries.len(), self.max_age);
    }
}
